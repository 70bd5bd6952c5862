#include "layout/recode.h"

#include <inttypes.h>

static mbd_form form_of_type(mbd_scalar type) {
    const mbd_scalar_info *info = mbd_scalar_describe(type);
    return (mbd_form){.size = info->bytes,
                      .bits = 8 * info->bytes,
                      .is_signed = info->is_signed && !info->exponent_bits,
                      .exponent_bits = info->exponent_bits,
                      .mantissa_bits = info->mantissa_bits};
}

static mbd_form form_of_codes(const mbd_column *column) {
    const mbd_field *field = column->field;
    return (mbd_form){.size = column->size,
                      .bits = field->bits,
                      .is_signed = form_of_type(field->stored).is_signed,
                      .exponent_bits = field->exponent_bits,
                      .mantissa_bits = field->mantissa_bits,
                      .rounding = field->rounding,
                      .overflow = field->overflow};
}

static bool same_values(mbd_form a, mbd_form b) {
    return a.bits == b.bits && a.is_signed == b.is_signed && a.exponent_bits == b.exponent_bits;
}

static int64_t least_of(mbd_form form) {
    return form.is_signed ? -(int64_t)mbd_low_bits(form.bits - 1) - 1 : 0;
}

static uint64_t most_of(mbd_form form) {
    return mbd_low_bits(form.bits - form.is_signed);
}

typedef struct builder {
    mbd_recoding *recoding;
    mbd_form now;
} builder;

static void add(builder *at, mbd_step_kind kind, mbd_form to) {
    mbd_recoding *recoding = at->recoding;
    recoding->steps[recoding->count++] = (mbd_step){kind, at->now, to};
    recoding->widest = (int)mbd_max(recoding->widest, to.size);
    if (kind != MBD_STEP_CHECK && kind != MBD_STEP_CLAMP)
        at->now = to;
}

static void resize(builder *at, int size) {
    mbd_form resized = at->now;
    resized.size = size;
    if (size != at->now.size)
        add(at, MBD_STEP_RESIZE, resized);
}

static void convert_integers(builder *at, mbd_form to) {
    if (least_of(at->now) >= least_of(to) && most_of(at->now) <= most_of(to))
        return;
    if (to.overflow == MBD_OVERFLOW_ERROR)
        add(at, MBD_STEP_CHECK, to);
    else if (to.overflow == MBD_OVERFLOW_SATURATE)
        add(at, MBD_STEP_CLAMP, to);
    else if (to.overflow == MBD_OVERFLOW_KEEP_SIGN)
        add(at, MBD_STEP_KEEP_SIGN, to);
}

static bool fits_f32(mbd_form form) {
    return form.exponent_bits <= 8 && form.mantissa_bits <= 23;
}

/* By way of f32 where that gives the same result as f64, since it is the quicker. */
static void convert_floats(builder *at, mbd_form to) {
    const mbd_form f32 = form_of_type(MBD_SCALAR_F32);
    const mbd_form f64 = form_of_type(MBD_SCALAR_F64);
    const bool needs_f64 = at->now.rounding == MBD_ROUND_TRUNCATE || at->now.size == 8;
    const mbd_form decoded = fits_f32(at->now) && (fits_f32(to) || !needs_f64) ? f32 : f64;
    resize(at, decoded.size);
    if (!same_values(at->now, decoded))
        add(at, MBD_STEP_DECODE, decoded);
    const bool is_plain = to.rounding == MBD_ROUND_NEAREST && to.overflow != MBD_OVERFLOW_SATURATE;
    if (decoded.size == 4 && !fits_f32(to))
        add(at, MBD_STEP_CAST, f64);
    else if (decoded.size == 8 && same_values(to, f32) && is_plain)
        add(at, MBD_STEP_CAST, f32);
    to.size = at->now.size;
    if (!same_values(at->now, to))
        add(at, MBD_STEP_ENCODE, to);
}

static void convert(builder *at, mbd_form to) {
    if (!same_values(at->now, to))
        (to.exponent_bits ? convert_floats : convert_integers)(at, to);
    resize(at, to.size);
    at->now = to;
}

/* A bool takes only 0 and 1. One in the user's memory might hold anything, so it is read as u8. */
static void convert_to_type(builder *at, mbd_scalar type, mbd_overflow overflow) {
    mbd_form to = form_of_type(type);
    to.overflow = overflow;
    if (type == MBD_SCALAR_BOOL) {
        to.bits = 1;
        to.overflow = overflow == MBD_OVERFLOW_ERROR ? overflow : MBD_OVERFLOW_SATURATE;
    }
    convert(at, to);
}

/* The user's functions see only aligned scratch memory. */
static void call_user(builder *at, mbd_step_kind kind, mbd_scalar result) {
    add(at, MBD_STEP_COPY, at->now);
    add(at, kind, form_of_type(result));
    add(at, MBD_STEP_COPY, at->now);
}

static bool leaves_swapping(const mbd_column *column) {
    return column->field->byteswap && column->size > 1 &&
           (column->access == MBD_ACCESS_ARRAY || column->access == MBD_ACCESS_RUNS);
}

static bool has_spare_bits(const mbd_column *column) {
    const mbd_field *field = column->field;
    return !field->exponent_bits && field->bits < 8 * column->size &&
           column->access != MBD_ACCESS_STREAM;
}

/* From the source's codes to values of its type. */
static void plan_load(builder *at, const mbd_field *field) {
    const mbd_overflow overflow = field->exponent_bits ? MBD_OVERFLOW_ERROR : field->overflow;
    const mbd_scalar type = field->codec ? field->stored : field->type;
    if (!field->is_plain || type != field->stored)
        convert_to_type(at, type, overflow);
    else
        convert(at, form_of_type(type));
    if (field->codec)
        call_user(at, MBD_STEP_USER_LOAD, field->type);
}

void mbd_plan_recoding(const mbd_column *to, mbd_column *from, mbd_recoding *recoding) {
    const mbd_form code = form_of_codes(to);
    builder at = {recoding, form_of_codes(from)};
    recoding->count = 0;
    recoding->widest = (int)mbd_max(to->size, from->size);
    recoding->same_code = from->segment && from->field->type == to->field->type &&
                          !from->field->codec && !to->field->codec && same_values(at.now, code) &&
                          at.now.rounding == code.rounding;
    if (!from->segment) {
        add(&at, MBD_STEP_ZERO, form_of_type(to->field->type));
    } else {
        if (leaves_swapping(from))
            add(&at, MBD_STEP_SWAP, at.now);
        if (has_spare_bits(from))
            add(&at, MBD_STEP_KEEP_BITS, at.now);
        if (!recoding->same_code)
            plan_load(&at, from->field);
        if (from->field->type != to->field->type)
            convert_to_type(&at, to->field->type, to->field->overflow);
    }
    if (to->field->codec)
        call_user(&at, MBD_STEP_USER_STORE, to->field->stored);
    convert(&at, code);
    at.now.is_signed = false;
    if (has_spare_bits(to) && to->field->bytes)
        add(&at, MBD_STEP_KEEP_BITS, at.now);
    if (leaves_swapping(to))
        add(&at, MBD_STEP_SWAP, at.now);
    from->decodes = from->access == MBD_ACCESS_STREAM && recoding->count &&
                    recoding->steps[0].kind == MBD_STEP_DECODE;
    if (from->decodes)
        memmove(recoding->steps, recoding->steps + 1, (size_t)--recoding->count * sizeof(mbd_step));
}

/* One integer through the scalar codec. */
static bool encode_one(const mbd_step *step, const uint8_t *in, int64_t i, uint64_t *value,
                       uint64_t *code) {
    const mbd_form to = step->to;
    *value = mbd_get_bytes(in + i * step->from.size, step->from.size, 1, false);
    if (!step->from.is_signed)
        return mbd_encode_unsigned(*value, to.bits, to.is_signed, to.overflow, code);
    *value = (uint64_t)mbd_decode_signed(*value, 8 * step->from.size);
    return mbd_encode_signed((int64_t)*value, to.bits, to.is_signed, to.overflow, code);
}

static mbd_status fail_range(const mbd_step *step, const char *path, const uint8_t *in,
                             int64_t count, int64_t *culprit, mbd_error *error) {
    uint64_t value = 0;
    uint64_t code = 0;
    for (*culprit = 0; encode_one(step, in, *culprit, &value, &code) && *culprit < count - 1;)
        ++*culprit;
    const bool negative = step->from.is_signed && (int64_t)value < 0;
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                    "'%.200s' is %s%" PRIu64 ", which does not fit %d bit%s (%" PRId64
                    " to %" PRIu64 "); its rule could say wrap or saturate",
                    path, negative ? "-" : "", negative ? -value : value, step->to.bits,
                    step->to.bits == 1 ? "" : "s", least_of(step->to), most_of(step->to));
}

static void keep_signs(const mbd_step *step, uint8_t *out, const uint8_t *in, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t value = 0;
        uint64_t code = 0;
        (void)encode_one(step, in, i, &value, &code);
        mbd_put_bytes(out + i * step->to.size, step->to.size, 1, false,
                      step->to.is_signed ? (uint64_t)mbd_decode_signed(code, step->to.bits) : code);
    }
}

static mbd_status run_codec(const mbd_column *column, bool stores, uint8_t *out, const uint8_t *in,
                            int64_t count, mbd_error *error) {
    const mbd_user_codec *codec = &column->view->info.layout->bindings[column->field->rule].codec;
    if (!(stores ? codec->store : codec->load)(codec->context, column->field, in, out, count))
        return MBD_FAIL(error, MBD_ERROR_CANCELLED, "codec=%s could not %s '%.200s'", codec->name,
                        stores ? "store" : "load", column->field->path);
    return MBD_OK;
}

static mbd_float_code float_code(mbd_form form) {
    return (mbd_float_code){form.exponent_bits, form.mantissa_bits, form.rounding, form.overflow};
}

mbd_status mbd_run_step(const mbd_layout_kernels *kernels, const mbd_step *step,
                        const mbd_column *to, const mbd_column *from, uint8_t *out,
                        const uint8_t *in, int64_t count, int64_t *culprit, mbd_error *error) {
    const int size = step->from.size;
    switch ((mbd_step_kind)step->kind) {
    case MBD_STEP_ZERO:
        memset(out, 0, (size_t)(count * step->to.size));
        break;
    case MBD_STEP_COPY:
        memcpy(out, in, (size_t)(count * size));
        break;
    case MBD_STEP_SWAP:
        kernels->swap(out, in, size, count);
        break;
    case MBD_STEP_KEEP_BITS:
        kernels->keep_bits(out, in, size, step->to.bits, step->to.is_signed, count);
        break;
    case MBD_STEP_RESIZE:
        kernels->resize(out, step->to.size, in, size, step->from.is_signed, count);
        break;
    case MBD_STEP_CHECK:
    case MBD_STEP_CLAMP: {
        const uint64_t least = (uint64_t)mbd_max(least_of(step->from), least_of(step->to));
        const uint64_t most = most_of(step->from) & most_of(step->to);
        if (step->kind == MBD_STEP_CLAMP)
            kernels->clamp(out, in, size, step->from.is_signed, least, most, count);
        else if (!kernels->all_within(in, size, least, most, count))
            return fail_range(step, to->field->path, in, count, culprit, error);
        break;
    }
    case MBD_STEP_KEEP_SIGN:
        keep_signs(step, out, in, count);
        break;
    case MBD_STEP_DECODE:
        kernels->decode(out, in, size, float_code(step->from), count);
        break;
    case MBD_STEP_ENCODE:
        kernels->encode(out, in, size, float_code(step->to), count);
        break;
    case MBD_STEP_CAST:
        kernels->cast_floats(out, in, size, count);
        break;
    case MBD_STEP_USER_LOAD:
        return run_codec(from, false, out, in, count, error);
    case MBD_STEP_USER_STORE:
        return run_codec(to, true, out, in, count, error);
    }
    return MBD_OK;
}
