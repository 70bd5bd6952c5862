/* Encoding rows, and casts between the float and integer formats. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/options.h"
#include "codec/scaling.h"

/* Values pass through buffers of this many, which is a whole number of every format's blocks. */
enum { CHUNK = 256 };

static void encode_scaled(const mbd_scaled_row *row, uint8_t *out) {
    mbd_encode_scaled(row->format, row, out);
}

const mbd_converters mbd_portable_converters = {mbd_measure_blocks, encode_scaled, mbd_widen_floats,
                                                mbd_narrow_doubles};

static int64_t encode_e8m0(const float *values, int64_t width, uint8_t *row) {
    for (int64_t i = 0; i < width; i++)
        if (!mbd_e8m0_encode(values[i], &row[i]))
            return i;
    return width;
}

/* Takes at most CHUNK values. */
static int64_t encode_integers(mbd_format format, const int64_t *values, int64_t count,
                               uint8_t *row) {
    const mbd_codes codes = mbd_codes_of(format);
    for (int64_t i = 0; i < count; i++)
        if (values[i] < mbd_code_min(codes) || values[i] > mbd_code_max(codes))
            return i;
    if (codes.bits == 64)
        memcpy(row, values, (size_t)count * sizeof *values);
    for (int64_t i = 0; codes.bits == 32 && i < count; i++)
        mbd_store_u32(row + 4 * i, (uint32_t)values[i]);
    for (int64_t i = 0; codes.bits == 16 && i < count; i++)
        mbd_store_u16(row + 2 * i, (uint16_t)values[i]);
    for (int64_t i = 0; codes.bits == 8 && i < count; i++)
        row[i] = (uint8_t)values[i];
    for (int64_t first = 0; codes.bits == 4 && first < count; first += MBD_GROUP) {
        const int in_group = (int)mbd_min(MBD_GROUP, count - first);
        uint8_t levels[MBD_GROUP];
        for (int i = 0; i < in_group; i++)
            levels[i] = (uint8_t)(values[first + i] - mbd_code_min(codes));
        mbd_write_levels(format, levels, in_group, row + mbd_column_bytes(format, first));
    }
    return count;
}

static int64_t encode_whole_numbers(mbd_format format, const double *values, int64_t count,
                                    uint8_t *row) {
    int64_t whole[CHUNK];
    int64_t good = 0;
    if (format == MBD_U64) {
        for (; good < count && values[good] >= 0 && values[good] < 0x1p64 &&
               (double)(uint64_t)values[good] == values[good];
             good++)
            mbd_store_u64(row + 8 * good, (uint64_t)values[good]);
        return good;
    }
    for (; good < count && values[good] >= -0x1p63 && values[good] < 0x1p63; good++) {
        whole[good] = (int64_t)values[good];
        if ((double)whole[good] != values[good])
            break;
    }
    return encode_integers(format, whole, good, row);
}

static int64_t encode_doubles(mbd_format format, const double *values, int64_t count,
                              uint8_t *row) {
    if (mbd_is_integer(format))
        return encode_whole_numbers(format, values, count, row);
    if (format == MBD_F32)
        return mbd_portable_converters.narrow((const uint8_t *)values, count, row);
    float narrow[CHUNK];
    for (int64_t i = 0; i < count; i++) {
        narrow[i] = mbd_round_to_odd(values[i]);
        if (isinf(narrow[i]) && !isinf(values[i]))
            return i;
    }
    return mbd_encode_row(format, narrow, count, row);
}

int64_t mbd_encode_row_f64(mbd_format format, const double *values, int64_t width, uint8_t *row) {
    if (format == MBD_F64) {
        memcpy(row, values, (size_t)width * sizeof *values);
        return width;
    }
    for (int64_t first = 0; first < width; first += CHUNK) {
        const int64_t count = mbd_min(CHUNK, width - first);
        const int64_t good =
            encode_doubles(format, values + first, count, row + mbd_column_bytes(format, first));
        if (good < count)
            return first + good;
    }
    return width;
}

int64_t mbd_encode_row(mbd_format format, const float *values, int64_t width, uint8_t *row) {
    switch (format) {
    case MBD_F32:
        memcpy(row, values, (size_t)width * sizeof *values);
        return width;
#define X(encoded, name) \
    case encoded:        \
        return mbd_encode_floats(encoded, values, width, row);
        MBD_ENCODED_FORMATS(X)
#undef X
    case MBD_E8M0:
        return encode_e8m0(values, width, row);
    default:
        return mbd_cast_row(MBD_F32, (const uint8_t *)values, format, row, width);
    }
}

/* Goes through the narrowest type that changes no value. */
static int64_t cast_chunk(mbd_format from, const uint8_t *in, mbd_format to, uint8_t *out,
                          int64_t count) {
    if (mbd_is_integer(from) && mbd_is_integer(to)) {
        int64_t integers[CHUNK];
        return encode_integers(to, integers, mbd_decode_row_i64(from, in, count, integers), out);
    }
    if (mbd_is_wide(from) || mbd_is_integer(to) || to == MBD_F64) {
        double doubles[CHUNK];
        mbd_decode_row_f64(from, in, count, doubles);
        return mbd_encode_row_f64(to, doubles, count, out);
    }
    float floats[CHUNK];
    mbd_decode_row(from, in, count, floats);
    return mbd_encode_row(to, floats, count, out);
}

int64_t mbd_cast_row(mbd_format from, const uint8_t *in, mbd_format to, uint8_t *out,
                     int64_t count) {
    if (from == to) {
        memcpy(out, in, (size_t)mbd_column_bytes(to, count));
        return count;
    }
    if (mbd_is_integer(from) && mbd_has_small_codes(from) && mbd_is_integer(to) &&
        mbd_has_small_codes(to))
        return mbd_cast_small_integers(from, in, to, out, count);
    for (int64_t first = 0; first < count; first += CHUNK) {
        const int64_t size = mbd_min(CHUNK, count - first);
        const int64_t good = cast_chunk(from, in + mbd_column_bytes(from, first), to,
                                        out + mbd_column_bytes(to, first), size);
        if (good < size)
            return first + good;
    }
    return count;
}

static void describe_range(mbd_format format, char *text, size_t size) {
    const mbd_codes codes = mbd_codes_of(format);
    if (mbd_is_integer(format)) {
        (void)snprintf(text, size, "whole numbers from %" PRId64 " to %" PRIu64,
                       mbd_code_min(codes),
                       format == MBD_U64 ? UINT64_MAX : (uint64_t)mbd_code_max(codes));
    } else if (mbd_formats[format].kind == MBD_KIND_QUANTISED) {
        (void)snprintf(text, size, "finite values, with a scale that fits %s",
                       format == MBD_ROWWISE_U8 ? "f32" : "f16");
    } else if (format == MBD_E8M0) {
        (void)snprintf(text, size, "powers of two from 2^-127 to 2^127");
    } else {
        (void)snprintf(text, size, "magnitudes up to %g",
                       format == MBD_F32 ? FLT_MAX : mbd_largest_code(format));
    }
}

void mbd_explain_refusal(mbd_format from, const uint8_t *row, int64_t column, mbd_format to,
                         char text[MBD_REFUSAL_SIZE]) {
    const int64_t within = column % mbd_formats[from].block_values;
    const uint8_t *block = row + mbd_column_bytes(from, column - within);
    double values[MBD_GROUP];
    mbd_decode_row_f64(from, block, within + 1, values);
    char value[32];
    if (from == MBD_U64)
        (void)snprintf(value, sizeof value, "%" PRIu64, mbd_load_u64(block));
    else if (from == MBD_I64)
        (void)snprintf(value, sizeof value, "%" PRId64, (int64_t)mbd_load_u64(block));
    else
        (void)snprintf(value, sizeof value, "%.*g", mbd_is_wide(from) ? 15 : 7, values[within]);
    char range[96];
    describe_range(to, range, sizeof range);
    (void)snprintf(text, MBD_REFUSAL_SIZE, "%s, which %s cannot hold (it holds %s)", value,
                   mbd_format_name(to), range);
}

mbd_status mbd_cast(mbd_format from, const void *in, mbd_format to, void *out, int64_t count,
                    mbd_error *error) {
    if (!mbd_is_plain(from) || !mbd_is_plain(to))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "cannot cast %s to %s: both must have one value to an element",
                        mbd_format_name(from), mbd_format_name(to));
    if (count < 0)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "cannot cast %" PRId64 " values", count);
    if (count == 0)
        return MBD_OK;
    MBD_REQUIRE(in, error);
    MBD_REQUIRE(out, error);
    const int64_t good = mbd_cast_row(from, in, to, out, count);
    if (good == count)
        return MBD_OK;
    char refusal[MBD_REFUSAL_SIZE];
    mbd_explain_refusal(from, in, good, to, refusal);
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "position %" PRId64 " is %s", good, refusal);
}
