/* GEMV: deciding what a product means, and getting the vectors ready for it. */
#include <membound/gemv.h>

#include <float.h>

#include "codec/rounding.h"
#include "table/overflow.h"
#include "table/product.h"
#include "table/resident.h"
#include "table/wide.h"

typedef struct gemv_call {
    const mbd_table *table;
    mbd_vectors x;
    mbd_gemv_options options;
    /* The 4- or 8-bit format that the vectors' values must fit, or MBD_FORMAT_AUTO. */
    mbd_format small_integers;
    bool rounds;
    mbd_result result;
    void *out;
} gemv_call;

/* The greatest length at which no sum of products can leave int32. */
static int64_t longest_exact(mbd_format table, mbd_format x) {
    const mbd_codes a = mbd_codes_of(table);
    const mbd_codes b = mbd_codes_of(x);
    const int64_t highest =
        mbd_max(mbd_code_min(a) * mbd_code_min(b), mbd_code_max(a) * mbd_code_max(b));
    const int64_t lowest =
        mbd_min(mbd_code_min(a) * mbd_code_max(b), mbd_code_max(a) * mbd_code_min(b));
    return mbd_min(INT32_MAX / mbd_max(highest, 1), INT32_MIN / mbd_min(lowest, -1));
}

static mbd_status check_shape(const gemv_call *call, mbd_error *error) {
    const mbd_table_info *info = &call->table->info;
    const bool transpose = call->options.transpose;
    const int64_t length = transpose ? info->rows : info->width;
    if (!mbd_is_plain(call->x.format))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "vectors cannot be stored as %s: give one value to an element, and name a "
                        "4-bit range with x_format",
                        mbd_format_name(call->x.format));
    if (call->x.count < 0)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "there cannot be %" PRId64 " vectors",
                        call->x.count);
    if (call->x.length != length)
        return MBD_FAIL(
            error, MBD_ERROR_ARGUMENT, "x has length %" PRId64 ", but the table %s %" PRId64 "%s%s",
            call->x.length, transpose ? "has" : "has width", length, transpose ? " rows" : "",
            call->x.length != (transpose ? info->width : info->rows) ? ""
            : transpose ? "; it would fit without transpose"
                        : "; it would fit with transpose");
    return MBD_OK;
}

static mbd_status plan(gemv_call *call, const mbd_gemv_options *given, mbd_error *error) {
    const mbd_table *table = call->table;
    MBD_REQUIRE(table, error);
    call->options = (mbd_gemv_options)MBD_GEMV_OPTIONS_INIT;
    MBD_READ_OPTIONS(call->options, given, error);
    MBD_TRY(check_shape(call, error));
    const mbd_format named = call->options.x_format;
    if (named != MBD_FORMAT_AUTO && named != call->x.format && named != MBD_F32 &&
        named != MBD_I8 && named != MBD_U8 && named != MBD_I4 && named != MBD_U4)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "x_format must be i8, u8, i4, u4 or f32, not %s",
                        mbd_format_name(named));

    const mbd_format format = table->info.format;
    const mbd_format values = named == MBD_FORMAT_AUTO ? call->x.format : named;
    const bool integers = mbd_is_integer(values);
    call->small_integers = mbd_has_small_codes(values) ? values : MBD_FORMAT_AUTO;
    call->rounds =
        !integers && !call->options.exact && !call->options.transpose && mbd_rounds_vectors(format);
    call->result =
        (mbd_result){call->x.count, call->options.transpose ? table->info.width : table->info.rows,
                     mbd_is_wide(format) ? MBD_F64 : MBD_F32};
    if (!integers || !mbd_is_integer(format) || table->scale)
        return MBD_OK;
    call->result.format = mbd_has_small_codes(format) ? MBD_I32 : MBD_I64;
    if (call->result.format == MBD_I64)
        return MBD_OK;
    if (call->small_integers == MBD_FORMAT_AUTO)
        call->small_integers = MBD_I8;
    const int64_t longest = longest_exact(format, call->small_integers);
    if (call->x.length > longest)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a sum of %" PRId64
                        " products of %s and %s could overflow int32 (the most is %" PRId64
                        "); give x as floats",
                        call->x.length, mbd_format_name(format),
                        mbd_format_name(call->small_integers), longest);
    return MBD_OK;
}

mbd_status mbd_gemv_result(const mbd_table *table, mbd_vectors x, const mbd_gemv_options *options,
                           mbd_result *result, mbd_error *error) {
    MBD_REQUIRE(result, error);
    gemv_call call = {.table = table, .x = x};
    MBD_TRY(plan(&call, options, error));
    *result = call.result;
    return MBD_OK;
}

static mbd_status refuse_x(const gemv_call *call, int64_t position, mbd_format format,
                           mbd_error *error) {
    char refusal[MBD_REFUSAL_SIZE];
    mbd_explain_refusal(call->x.format, call->x.data, position, format, refusal);
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                    "x at position %" PRId64 " of vector %" PRId64 " is %s",
                    position % call->x.length, position / call->x.length, refusal);
}

static mbd_status cast_x(const gemv_call *call, mbd_format format, void *out, mbd_error *error) {
    const int64_t count = call->x.count * call->x.length;
    const int64_t good = mbd_cast_row(call->x.format, call->x.data, format, out, count);
    return good == count ? MBD_OK : refuse_x(call, good, format, error);
}

static mbd_status read_small_integers(const gemv_call *call, int16_t *out, mbd_error *error) {
    const int64_t count = call->x.count * call->x.length;
    const mbd_codes codes = mbd_codes_of(call->small_integers);
    const int64_t cast = mbd_cast_row(call->x.format, call->x.data, MBD_I16, (uint8_t *)out, count);
    int16_t least = 0;
    int16_t most = 0;
    for (int64_t i = 0; cast == count && i < count; i++) {
        least = out[i] < least ? out[i] : least;
        most = out[i] > most ? out[i] : most;
    }
    if (cast == count && least >= mbd_code_min(codes) && most <= mbd_code_max(codes))
        return MBD_OK;
    int64_t bad = 0;
    for (uint8_t code[1]; bad + 1 < count; bad++)
        if (!mbd_cast_row(call->x.format,
                          (const uint8_t *)call->x.data + bad * mbd_value_bytes(call->x.format),
                          call->small_integers, code, 1))
            break;
    return refuse_x(call, bad, call->small_integers, error);
}

/* Leaves floats with the values that the integer kernels would use. A group with a value that is
 * not finite stays as it is, so that the value reaches the result. */
static void round_in_place(float *x, int64_t vectors, int64_t length) {
    for (int64_t v = 0; v < vectors; v++) {
        for (int64_t first = 0; first < length; first += MBD_GROUP) {
            float *values = x + v * length + first;
            const int64_t count = mbd_min(MBD_GROUP, length - first);
            int32_t codes[MBD_GROUP];
            const float scale = mbd_round_x_group(values, (int)count, codes);
            for (int64_t i = 0; __builtin_isfinite(scale) && i < count; i++) {
                /* 127 steps of the very largest floats round up past them. */
                const float value = scale * (float)codes[i];
                values[i] = value > FLT_MAX ? FLT_MAX : value < -FLT_MAX ? -FLT_MAX : value;
            }
        }
    }
}

typedef struct prepare_job {
    const mbd_gemv_kernels *kernels;
    const int16_t *integers; /* or NULL, to round the floats */
    const float *floats;
    int64_t length;
    uint8_t *prepared;
} prepare_job;

static mbd_status prepare_vectors(const void *context, int64_t first, int64_t end,
                                  mbd_error *error) {
    const prepare_job *job = context;
    for (int64_t v = first; v < end; v++) {
        uint8_t *prepared = job->prepared + v * mbd_x_bytes(job->length);
        const float *floats = job->integers ? NULL : job->floats + v * job->length;
        const int16_t *integers = job->integers ? job->integers + v * job->length : NULL;
        if (!job->kernels->prepare_x(floats, integers, job->length, prepared))
            return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "these kernels cannot take the vector");
    }
    return MBD_OK;
}

/* Returns the best set whose integer kernels take these vectors, or NULL. */
static const mbd_isa_kernels *prepare_for_codes(const gemv_call *call, prepare_job job) {
    for (const mbd_isa_kernels *isa = call->table->isa; isa; isa = isa->base) {
        job.kernels = &isa->gemv[call->table->info.format];
        /* Each slice prepares every vector, on its own thread. */
        const mbd_work work = {prepare_vectors,
                               &job,
                               call->x.count,
                               16 * job.length,
                               {0, call->options.slice.count != 0}};
        if (job.kernels->codes && mbd_run_work(work, NULL) == MBD_OK)
            return isa;
    }
    return NULL;
}

/* Which of the buffers for converted vectors a call needs, and their addresses. */
enum { INTEGERS, VALUES, PREPARED, BUFFERS };

static mbd_status multiply(const gemv_call *call, bool try_codes, void *const buffers[BUFFERS],
                           mbd_error *error) {
    const mbd_slice slice = call->options.slice;
    const bool small = call->small_integers != MBD_FORMAT_AUTO;
    if (small)
        MBD_TRY(read_small_integers(call, buffers[INTEGERS], error));
    if (mbd_value_bytes(call->result.format) == 8) {
        MBD_TRY(cast_x(call, call->result.format, buffers[VALUES], error));
        const mbd_wide_product wide = {call->table, buffers[VALUES], call->options.transpose,
                                       call->result, call->out};
        return mbd_wide_gemv(&wide, slice, error);
    }
    const float *floats = call->x.data;
    if (call->x.format != MBD_F32 && !(small && try_codes)) {
        MBD_TRY(cast_x(call, MBD_F32, buffers[VALUES], error));
        floats = buffers[VALUES];
    }
    mbd_product product = {
        .table = call->table, .x = floats, .result = call->result, .out = call->out};
    if (call->result.format == MBD_F32 && !(small && try_codes) &&
        mbd_may_overflow(call->table, floats, call->x.length, call->result))
        product.risky_x = floats;
    if (call->options.transpose)
        return mbd_multiply_columns(&product, slice, error);
    if (try_codes)
        product.codes =
            prepare_for_codes(call, (prepare_job){NULL, small ? buffers[INTEGERS] : NULL, floats,
                                                  call->x.length, buffers[PREPARED]});
    if (call->result.count == 1 && call->result.format == MBD_I32 &&
        mbd_is_bit_planes(call->table->info.format) &&
        mbd_codes_of(call->small_integers).bits == 4) {
        product.nibbles = buffers[INTEGERS];
        product.signed_nibbles = call->small_integers == MBD_I4;
    }
    if (product.codes) {
        product.x = buffers[PREPARED];
    } else if (call->rounds) {
        /* The prepared vectors are not needed after all, so their room can be used. */
        float *rounded = floats == buffers[VALUES] ? buffers[VALUES] : buffers[PREPARED];
        memmove(rounded, floats, (size_t)(call->x.count * call->x.length) * sizeof *floats);
        round_in_place(rounded, call->x.count, call->x.length);
        product.x = rounded;
    }
    return mbd_multiply_rows(&product, slice, error);
}

static mbd_status run(const gemv_call *call, mbd_error *error) {
    const int64_t values = call->x.count * call->x.length;
    const bool small = call->small_integers != MBD_FORMAT_AUTO;
    const bool try_codes =
        (call->rounds || (small && mbd_has_small_codes(call->table->info.format))) &&
        !call->options.transpose && mbd_scale_suits_kernels(call->table);
    const int64_t value_bytes = mbd_value_bytes(call->result.format);
    const bool casts = value_bytes == 8 || (call->x.format != MBD_F32 && !(small && try_codes));
    const int64_t sizes[BUFFERS] = {
        [INTEGERS] = small ? values * (int64_t)sizeof(int16_t) : 0,
        [VALUES] = casts ? values * value_bytes : 0,
        [PREPARED] = mbd_max(try_codes ? call->x.count * mbd_x_bytes(call->x.length) : 0,
                             call->rounds && !casts ? values * value_bytes : 0),
    };
    void *buffers[BUFFERS];
    mbd_scratch scratch;
    mbd_status status = mbd_scratch_take(&scratch, BUFFERS, sizes, buffers, error);
    if (status == MBD_OK)
        status = multiply(call, try_codes, buffers, error);
    mbd_scratch_free(&scratch);
    return status;
}

/* A column-major matrix is the transpose of one that the kernels can read in place. */
static bool is_column_major(const gemv_call *call) {
    const mbd_table *table = call->table;
    const mbd_piece *piece = &table->pieces[0];
    return piece->layout == MBD_PIECE_SCATTERED && table->info.pieces == 1 && !table->scale &&
           !call->rounds && mbd_is_plain(table->info.format) && piece->scatter.axes == 1 &&
           !piece->scatter.big_endian &&
           piece->scatter.element_bytes == mbd_value_bytes(table->info.format) &&
           piece->rows.stride == piece->scatter.element_bytes;
}

static mbd_status run_flipped(gemv_call call, mbd_error *error) {
    const mbd_piece *piece = &call.table->pieces[0];
    mbd_array array = mbd_matrix(piece->rows.first, call.table->info.format, call.table->info.width,
                                 call.table->info.rows);
    array.strides[0] = piece->scatter.strides[0];
    mbd_table *flipped = NULL;
    MBD_TRY(mbd_table_wrap(&array, NULL, &flipped, error));
    mbd_table_use_kernels(flipped, call.table->isa);
    call.table = flipped;
    call.options.transpose = !call.options.transpose;
    const mbd_status status = run(&call, error);
    mbd_table_close(flipped);
    return status;
}

static mbd_status write_zeros(const void *context, int64_t first, int64_t end, mbd_error *error) {
    const gemv_call *call = context;
    const int64_t size = mbd_value_bytes(call->result.format);
    (void)error;
    memset((uint8_t *)call->out + first * size, 0, (size_t)((end - first) * size));
    return MBD_OK;
}

static mbd_gemv_call for_device(const gemv_call *call) {
    return (mbd_gemv_call){call->x,      call->small_integers,
                           call->rounds, call->options.transpose,
                           call->result, call->out};
}

mbd_status mbd_gemv_workspace(const mbd_table *table, mbd_vectors x,
                              const mbd_gemv_options *options, int64_t *bytes, mbd_error *error) {
    MBD_REQUIRE(bytes, error);
    gemv_call call = {.table = table, .x = x};
    MBD_TRY(plan(&call, options, error));
    const mbd_gemv_call planned = for_device(&call);
    *bytes = mbd_resident_gemv_workspace(table, &planned);
    return MBD_OK;
}

/* Vectors in host memory get the CPU's check, and so its message. */
static mbd_status check_small_integers(const gemv_call *call, mbd_error *error) {
    const int64_t bytes = call->x.count * call->x.length * (int64_t)sizeof(int16_t);
    void *integers = NULL;
    mbd_scratch scratch;
    mbd_status status = mbd_scratch_take(&scratch, 1, &bytes, &integers, error);
    if (status == MBD_OK)
        status = read_small_integers(call, integers, error);
    mbd_scratch_free(&scratch);
    return status;
}

static __attribute__((noinline)) mbd_status run_on_device(const gemv_call *call, mbd_error *error) {
    const mbd_dispatch how = {call->table, call->options.queue, call->options.slice};
    if (call->small_integers != MBD_FORMAT_AUTO && !mbd_arrays_on_device(how.queue))
        MBD_TRY(check_small_integers(call, error));
    return mbd_dispatch_gemv(how, for_device(call), error);
}

mbd_status mbd_gemv(const mbd_table *table, mbd_vectors x, const mbd_gemv_options *options,
                    void *out, mbd_error *error) {
    gemv_call call = {.table = table, .x = x, .out = out};
    MBD_TRY(plan(&call, options, error));
    mbd_buffer output;
    MBD_TRY(mbd_check_output(table, out, call.result, &output, error));
    MBD_TRY(mbd_check_input("x", x.data, x.count, x.length, x.format, output, error));
    if (mbd_is_for_device(table, call.options.queue))
        return run_on_device(&call, error);
    const int64_t results = call.result.count * call.result.width;
    if (x.length == 0 || results == 0)
        return mbd_run_work((mbd_work){write_zeros, &call, results, 1, call.options.slice}, error);
    return mbd_table_conclude(
        table, is_column_major(&call) ? run_flipped(call, error) : run(&call, error), error);
}
