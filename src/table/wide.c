#include "table/wide.h"

#include "kernels/variants.h"

/* Sums of 64-bit integers cannot overflow this. */
__extension__ typedef __int128 big_int;

/* Reads a row into extra[0], or finds it in place. */
static const uint8_t *read_doubles(mbd_reader *reader, int64_t row) {
    if (reader->table->info.format == MBD_F64 && !reader->table->scale)
        return mbd_read_bytes(reader, row);
    mbd_read_f64(reader, row, reader->extra[0]);
    return reader->extra[0];
}

static const int64_t *read_integers(mbd_reader *reader, int64_t row) {
    const mbd_table_info *info = &reader->table->info;
    const uint8_t *bytes = mbd_read_bytes(reader, row);
    (void)mbd_decode_row_i64(info->format == MBD_U64 ? MBD_I64 : info->format, bytes, info->width,
                             reader->extra[0]);
    return reader->extra[0];
}

MBD_INLINE big_int widen(mbd_format format, int64_t bits) {
    return format == MBD_U64 ? (big_int)(uint64_t)bits : bits;
}

static void add_scaled(double *restrict sums, double weight, const uint8_t *restrict row,
                       int64_t count) {
    for (int64_t i = 0; i < count; i++)
        sums[i] += weight * mbd_load_f64(row + i * sizeof(double));
}

/* A core reads several distant rows at once faster than it reads one. */
enum { STREAMS = 4 };
typedef double two_doubles __attribute__((vector_size(16), aligned(1), may_alias));

/* out[r] = dot(rows[r], x). Each row has four sums, which need not wait for one another. */
MBD_INLINE void dot_doubles(int count, const uint8_t *const *rows, const double *x, int64_t width,
                            double *out) {
    two_doubles sums[STREAMS][2] = {0};
    int64_t column = 0;
    for (; column + 4 <= width; column += 4) {
        MBD_UNROLL
        for (int i = 0; i < 2 * count; i++)
            sums[i / 2][i % 2] += ((const two_doubles *)rows[i / 2])[column / 2 + i % 2] *
                                  ((const two_doubles *)x)[column / 2 + i % 2];
    }
    MBD_UNROLL
    for (int r = 0; r < count; r++) {
        const two_doubles halves = sums[r][0] + sums[r][1];
        out[r] = halves[0] + halves[1];
        for (int64_t i = column; i < width; i++)
            out[r] += mbd_load_f64(rows[r] + i * sizeof(double)) * x[i];
    }
}

/* Does as many rows from `first` on as make equal streams, and returns the next. */
static int64_t multiply_f64_in_place(const mbd_wide_product *product, int64_t first, int64_t end) {
    const mbd_table *table = product->table;
    const int64_t width = table->info.width;
    const int64_t most = (end - first) / STREAMS;
    const int64_t spacing = most < 64 ? most : (most - 1) | 1; /* odd, for the caches' sets */
    for (int64_t row = first; row < first + spacing; row++) {
        const uint8_t *rows[STREAMS];
        for (int r = 0; r < STREAMS; r++)
            rows[r] = mbd_row_bytes(table, row + r * spacing, NULL);
        for (int64_t v = 0; v < product->result.count; v++) {
            double dots[STREAMS];
            dot_doubles(STREAMS, rows, (const double *)product->x + v * width, width, dots);
            for (int r = 0; r < STREAMS; r++)
                ((double *)product->out)[v * table->info.rows + row + r * spacing] = dots[r];
        }
    }
    return first + STREAMS * spacing;
}

/* In these two, `first` and `end` count the values of a result: rows, or columns if transposed. */
static void multiply_doubles(mbd_reader *reader, const mbd_wide_product *product, int64_t first,
                             int64_t end) {
    const mbd_table_info *info = &product->table->info;
    const double *x = product->x;
    double *out = product->out;
    const int64_t vectors = product->result.count;
    if (!product->transpose && info->format == MBD_F64 && product->table->rows_in_place &&
        !info->scale)
        first = multiply_f64_in_place(product, first, end);
    for (int64_t v = 0; product->transpose && v < vectors; v++)
        memset(out + v * info->width + first, 0, (size_t)(end - first) * sizeof *out);
    for (int64_t r = product->transpose ? 0 : first; r < (product->transpose ? info->rows : end);
         r++) {
        const uint8_t *row = read_doubles(reader, r);
        for (int64_t v = 0; v < vectors; v++) {
            if (product->transpose)
                add_scaled(out + v * info->width + first, x[v * info->rows + r],
                           row + first * sizeof(double), end - first);
            else
                dot_doubles(1, &row, x + v * info->width, info->width, &out[v * info->rows + r]);
        }
    }
}

static mbd_status refuse_overflow(int64_t vector, int64_t index, mbd_error *error) {
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                    "result %" PRId64 " for vector %" PRId64
                    " overflows i64; give the vectors as floats",
                    index, vector);
}

static mbd_status multiply_integers(mbd_reader *reader, const mbd_wide_product *product,
                                    int64_t first, int64_t end, mbd_error *error) {
    const mbd_table_info *info = &product->table->info;
    const int64_t length = product->transpose ? info->rows : info->width;
    big_int *sums = reader->extra[1];
    for (int64_t v = 0; v < product->result.count; v++) {
        const int64_t *x = (const int64_t *)product->x + v * length;
        if (product->transpose)
            memset(sums + first, 0, (size_t)(end - first) * sizeof *sums);
        for (int64_t r = 0; product->transpose && r < info->rows; r++) {
            const int64_t *row = read_integers(reader, r);
            for (int64_t i = first; i < end; i++)
                if (__builtin_add_overflow(sums[i], widen(info->format, row[i]) * x[r], &sums[i]))
                    return refuse_overflow(v, i, error);
        }
        for (int64_t i = first; i < end; i++) {
            big_int sum = product->transpose ? sums[i] : 0;
            const int64_t *row = product->transpose ? NULL : read_integers(reader, i);
            for (int64_t column = 0; row && column < length; column++)
                if (__builtin_add_overflow(sum, widen(info->format, row[column]) * x[column], &sum))
                    return refuse_overflow(v, i, error);
            if (sum != (int64_t)sum)
                return refuse_overflow(v, i, error);
            ((int64_t *)product->out)[v * product->result.width + i] = (int64_t)sum;
        }
    }
    return MBD_OK;
}

static mbd_status multiply_range(const void *context, int64_t first, int64_t end,
                                 mbd_error *error) {
    const mbd_wide_product *product = context;
    mbd_reader reader;
    const int64_t width = product->table->info.width;
    const mbd_reader_needs row_and_sums = {
        .extra_bytes = {width * (int64_t)sizeof(int64_t), width * (int64_t)sizeof(big_int)}};
    mbd_status status = mbd_reader_open(&reader, product->table, row_and_sums, error);
    if (status == MBD_OK && product->result.format == MBD_F64)
        multiply_doubles(&reader, product, first, end);
    else if (status == MBD_OK)
        status = multiply_integers(&reader, product, first, end, error);
    mbd_reader_close(&reader);
    return status;
}

mbd_status mbd_wide_gemv(const mbd_wide_product *product, mbd_slice slice, mbd_error *error) {
    const int64_t length =
        product->transpose ? product->table->info.rows : product->table->info.width;
    return mbd_run_work((mbd_work){multiply_range, product, product->result.width,
                                   16 * length * product->result.count, slice},
                        error);
}
