/* Encoding f32 values in the narrow floats and in the formats that carry their own scales. The
 * codec compiles these loops for any CPU, and the kernels for each instruction set. */
#ifndef MBD_CODEC_ENCODERS_H
#define MBD_CODEC_ENCODERS_H

#include "codec/quantisers.h"

/* clang-format off */
#define MBD_ENCODED_FORMATS(X)                                                            \
    X(MBD_F16, f16) X(MBD_BF16, bf16) X(MBD_FP8_E4M3, fp8_e4m3) X(MBD_FP8_E5M2, fp8_e5m2) \
    X(MBD_Q8_0, q8_0) X(MBD_Q4_0, q4_0) X(MBD_ROWWISE_U8, rowwise_u8) X(MBD_ROWWISE_U4, rowwise_u4)
/* clang-format on */

MBD_INLINE void store_minifloat(mbd_format format, uint8_t *row, int64_t column, uint32_t code) {
    if (mbd_value_bytes(format) == 2)
        mbd_store_u16(row + 2 * column, (uint16_t)code);
    else
        row[column] = (uint8_t)code;
}

/* The bits of the largest f32 that is nearer to a finite code than to the next step up. */
MBD_INLINE int32_t mbd_largest_usual(mbd_format format) {
    const uint32_t half_step = 1U << (22 - mbd_minifloat_of(format).mantissa_bits);
    return (int32_t)(mbd_float_bits(mbd_largest_code(format)) + half_step - 1);
}

/* mbd_minifloat_encode for a usual value, in half the steps. Only the code's own bits are right. */
MBD_INLINE uint32_t encode_usual(mbd_minifloat type, uint32_t bits) {
    const int shift = 23 - type.mantissa_bits;
    if (type.exponent_bits == 8)
        return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
    /* Adding a number whose last place is the code's makes the FPU round, and leaves the mantissa,
     * with its leading one, in the low bits. */
    const int32_t least = (int32_t)(mbd_minifloat_rebias(type) + (1U << 23));
    const uint32_t exponent = (uint32_t)mbd_max32((int32_t)(bits & MBD_F32_INFINITY), least);
    const float pivot = mbd_bits_float(exponent + ((uint32_t)shift << 23));
    const uint32_t mantissa = mbd_float_bits(mbd_bits_float(bits & MBD_F32_MAGNITUDE) + pivot);
    const int sign_bit = type.exponent_bits + type.mantissa_bits;
    return mantissa + ((exponent - (uint32_t)least) >> shift) + (bits >> 31 << sign_bit);
}

/* Returns false if a value is not usual, and its code is then wrong. */
MBD_INLINE bool encode_usual_run(mbd_format format, const float *restrict values, int count,
                                 uint8_t *restrict row) {
    int32_t largest = 0;
    for (int i = 0; i < count; i++) {
        const uint32_t bits = mbd_float_bits(values[i]);
        largest = mbd_max32(largest, (int32_t)(bits & MBD_F32_MAGNITUDE));
        store_minifloat(format, row, i, encode_usual(mbd_minifloat_of(format), bits));
    }
    return largest <= mbd_largest_usual(format);
}

/* Takes any values. Returns `count`, or the position of one that is too large. */
MBD_INLINE int mbd_encode_unusual_run(mbd_format format, const float *restrict values, int count,
                                      uint8_t *restrict row) {
    const mbd_minifloat type = mbd_minifloat_of(format);
    uint32_t overflow = 0;
    for (int i = 0; i < count; i++)
        store_minifloat(format, row, i, mbd_minifloat_encode(type, values[i], &overflow));
    for (int i = 0; overflow && i < count; i++) {
        uint32_t this_one = 0;
        (void)mbd_minifloat_encode(type, values[i], &this_one);
        if (this_one)
            return i;
    }
    return count;
}

MBD_INLINE int64_t encode_minifloats(mbd_format format, const float *values, int64_t width,
                                     uint8_t *row) {
    for (int64_t first = 0; first < width; first += MBD_RUN) {
        const int count = (int)mbd_min(MBD_RUN, width - first);
        uint8_t *codes = row + mbd_column_bytes(format, first);
        mbd_prefetch_later(values + first, count);
        if (encode_usual_run(format, values + first, count, codes))
            continue;
        const int good = mbd_encode_unusual_run(format, values + first, count, codes);
        if (good < count)
            return first + good;
    }
    return width;
}

/* mbd_encode_row, for one of MBD_ENCODED_FORMATS. */
MBD_INLINE int64_t mbd_encode_floats(mbd_format format, const float *values, int64_t width,
                                     uint8_t *row) {
    if (mbd_formats[format].kind == MBD_KIND_FLOAT)
        return encode_minifloats(format, values, width, row);
    return mbd_is_rowwise(format) ? mbd_quantise_rowwise(format, values, width, row)
                                  : mbd_quantise_blocks(format, values, width, row);
}

#endif
