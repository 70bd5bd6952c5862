#include <math.h>

#include "codec/codec.h"
#include "codec/codes.h"

MBD_INLINE int64_t load_integer(mbd_format format, const uint8_t *row, int64_t column) {
    switch (format) {
    case MBD_I8:
        return (int8_t)row[column];
    case MBD_U8:
        return row[column];
    case MBD_I16:
        return (int16_t)mbd_load_u16(row + 2 * column);
    case MBD_U16:
        return mbd_load_u16(row + 2 * column);
    case MBD_I32:
        return (int32_t)mbd_load_u32(row + 4 * column);
    case MBD_U32:
        return mbd_load_u32(row + 4 * column);
    default:
        return (int64_t)mbd_load_u64(row + 8 * column);
    }
}

MBD_INLINE double load_wide(mbd_format format, const uint8_t *row, int64_t column) {
    if (format == MBD_F64)
        return mbd_load_f64(row + 8 * column);
    if (format == MBD_U64)
        return (double)mbd_load_u64(row + 8 * column);
    return (double)load_integer(format, row, column);
}

MBD_INLINE float load_plain(mbd_format format, const uint8_t *row, int64_t column) {
    if (mbd_is_wide(format))
        return (float)load_wide(format, row, column);
    if (mbd_is_integer(format))
        return (float)(int32_t)load_integer(format, row, column);
    if (format == MBD_F32)
        return mbd_load_f32(row + 4 * column);
    if (format == MBD_E8M0)
        return mbd_e8m0_decode(row[column]);
    const uint32_t code =
        mbd_value_bytes(format) == 2 ? mbd_load_u16(row + 2 * column) : row[column];
    return mbd_minifloat_decode(mbd_minifloat_of(format), code);
}

/* A group of a block format: value i is scale * codes[i] + bias. */
typedef struct group {
    mbd_affine halves[2]; /* q6_k alone scales the two halves of a group differently */
    int8_t codes[MBD_GROUP];
} group;

/* q4_1, q5_0, q5_1 and iq4_nl: d, then perhaps m, then perhaps the fifth bits, then nibbles. */
MBD_INLINE void read_nibble_block(mbd_format format, const uint8_t *block, group *out) {
    static const int8_t iq4_values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                          1,    13,   25,  38,  53,  69,  89,  113};
    const bool has_minimum = format == MBD_Q4_1 || format == MBD_Q5_1;
    const bool five_bits = format == MBD_Q5_0 || format == MBD_Q5_1;
    const uint8_t *nibbles = block + mbd_formats[format].block_bytes - 16;

    uint8_t levels[MBD_GROUP];
    mbd_split_nibbles(nibbles, levels);
    for (int byte = 0; five_bits && byte < 4; byte++)
        mbd_store_u64(levels + 8 * byte,
                      mbd_load_u64(levels + 8 * byte) | mbd_spread_bits(nibbles[byte - 4]) << 4);
    for (int i = 0; i < MBD_GROUP; i++) {
        const int level = levels[i];
        out->codes[i] = (int8_t)(format == MBD_IQ4_NL ? iq4_values[level]
                                                      : level - (format == MBD_Q5_0 ? 16 : 0));
    }
    out->halves[0] =
        (mbd_affine){mbd_load_f16(block), has_minimum ? mbd_load_f16(block + 2) : -0.0F};
    out->halves[1] = out->halves[0];
}

/* q4_k and q5_k: d, dmin, twelve bytes of 6-bit scales and minima, perhaps fifth bits, nibbles. */
MBD_INLINE void read_k_group(mbd_format format, const uint8_t *block, int index, group *out) {
    const uint8_t *six = block + 4;
    const int scale =
        index < 4 ? six[index] & 63 : (six[index + 4] & 15) | six[index - 4] >> 6 << 4;
    const int least = index < 4 ? six[index + 4] & 63 : six[index + 4] >> 4 | six[index] >> 6 << 4;
    const uint8_t *nibbles = block + mbd_formats[format].block_bytes - 128 + 32 * (index / 2);
    for (int i = 0; i < MBD_GROUP; i++) {
        const int fifth_bit = format == MBD_Q5_K ? block[16 + i] >> index & 1 : 0;
        out->codes[i] = (int8_t)((nibbles[i] >> 4 * (index % 2) & 15) | fifth_bit << 4);
    }
    out->halves[0] =
        (mbd_affine){mbd_load_f16(block) * (float)scale, -(mbd_load_f16(block + 2) * (float)least)};
    out->halves[1] = out->halves[0];
}

/* q6_k: low four bits, high two bits, sixteen 8-bit scales, d. */
MBD_INLINE void read_q6_k_group(const uint8_t *block, int index, group *out) {
    const int quarter = index % 4;
    const uint8_t *low = block + 64 * (index / 4) + 32 * (quarter % 2);
    const uint8_t *high = block + 128 + 32 * (index / 4);
    for (int i = 0; i < MBD_GROUP; i++)
        out->codes[i] =
            (int8_t)(((low[i] >> 4 * (quarter / 2) & 15) | (high[i] >> 2 * quarter & 3) << 4) - 32);
    for (int half = 0; half < 2; half++)
        out->halves[half] = (mbd_affine){
            mbd_load_f16(block + 208) * (float)(int8_t)block[192 + 2 * index + half], -0.0F};
}

MBD_INLINE void decode_blocks(mbd_format format, const uint8_t *row, int64_t width, float *out) {
    const int groups = mbd_formats[format].block_values / MBD_GROUP;
    for (int64_t column = 0; column < width; row += mbd_formats[format].block_bytes) {
        for (int index = 0; index < groups; index++, column += MBD_GROUP) {
            group read;
            if (format == MBD_Q6_K)
                read_q6_k_group(row, index, &read);
            else if (format == MBD_Q4_K || format == MBD_Q5_K)
                read_k_group(format, row, index, &read);
            else
                read_nibble_block(format, row, &read);
            /* A bias of -0 changes no value, not even the sign of a zero. */
            for (int half = 0; half < 2; half++)
                for (int i = 16 * half; i < 16 * half + 16; i++)
                    out[column + i] =
                        read.halves[half].scale * (float)read.codes[i] + read.halves[half].bias;
        }
    }
}

MBD_INLINE void decode_codes(mbd_format format, const uint8_t *group_bytes, int count,
                             mbd_affine affine, float *out) {
    uint8_t levels[MBD_GROUP];
    mbd_read_levels(format, group_bytes, count, levels);
    if (mbd_has_group_scales(format))
        affine.scale = mbd_load_f16(group_bytes);
    for (int i = 0; i < count; i++) {
        const float code = (float)(levels[i] - mbd_zero_level(format));
        out[i] =
            mbd_is_rowwise(format) ? fmaf(affine.scale, code, affine.bias) : affine.scale * code;
    }
}

MBD_INLINE void decode(mbd_format format, const uint8_t *restrict row, int64_t width,
                       float *restrict out) {
    if (mbd_formats[format].plain) {
        for (int64_t column = 0; column < width; column++)
            out[column] = load_plain(format, row, column);
    } else if (mbd_has_small_codes(format)) {
        const mbd_affine affine =
            mbd_is_rowwise(format)
                ? mbd_rowwise_affine(format, row + mbd_column_bytes(format, width))
                : (mbd_affine){1, 0};
        int64_t column = 0;
        for (; column + MBD_GROUP <= width; column += MBD_GROUP)
            decode_codes(format, row + mbd_column_bytes(format, column), MBD_GROUP, affine,
                         out + column);
        if (column < width)
            decode_codes(format, row + mbd_column_bytes(format, column), (int)(width % MBD_GROUP),
                         affine, out + column);
    } else {
        decode_blocks(format, row, width, out);
    }
}

void mbd_decode_row(mbd_format format, const uint8_t *row, int64_t width, float *out) {
    switch (format) {
#define X(constant, ...)                   \
    case constant:                         \
        decode(constant, row, width, out); \
        break;
        MBD_FORMATS(X)
#undef X
    default:
        break;
    }
}

void mbd_decode_row_f64(mbd_format format, const uint8_t *row, int64_t width, double *out) {
    if (format == MBD_F64) {
        memcpy(out, row, (size_t)width * sizeof *out);
    } else if (mbd_is_wide(format)) {
        for (int64_t column = 0; column < width; column++)
            out[column] = load_wide(format, row, column);
    } else {
        /* Decoded into the upper half of the output, which the widening never overtakes. */
        float *narrow = (float *)out + width;
        mbd_decode_row(format, row, width, narrow);
        for (int64_t column = 0; column < width; column++)
            mbd_store_f64(out + column, mbd_load_f32(narrow + column));
    }
}

int64_t mbd_decode_row_i64(mbd_format format, const uint8_t *row, int64_t width, int64_t *out) {
    if (mbd_formats[format].plain) {
        for (int64_t column = 0; column < width; column++) {
            out[column] = load_integer(format, row, column);
            if (format == MBD_U64 && out[column] < 0)
                return column;
        }
        return width;
    }
    for (int64_t column = 0; column < width; column += MBD_GROUP) {
        const int count = (int)mbd_min(MBD_GROUP, width - column);
        uint8_t levels[MBD_GROUP];
        mbd_read_levels(format, row + mbd_column_bytes(format, column), count, levels);
        for (int i = 0; i < count; i++)
            out[column + i] = levels[i] - mbd_zero_level(format);
    }
    return width;
}
