/* Floats narrower than f32, one value at a time. The code has no branches that a compiler cannot
 * turn into selects, so loops over it vectorise, and it does not depend on flush-to-zero modes. */
#ifndef MBD_CODEC_FLOATS_H
#define MBD_CODEC_FLOATS_H

#include "codec/formats.h"

enum { MBD_F32_INFINITY = 0x7f800000, MBD_F32_NAN = 0x7fc00000, MBD_F32_MAGNITUDE = 0x7fffffff };

MBD_INLINE uint32_t mbd_float_bits(float value) {
    return mbd_load_u32(&value);
}

MBD_INLINE float mbd_bits_float(uint32_t bits) {
    return mbd_load_f32(&bits);
}

typedef struct mbd_minifloat {
    int exponent_bits;
    int mantissa_bits;
    bool has_infinity; /* without it, only the all-ones code is special, and is NaN */
} mbd_minifloat;

MBD_INLINE mbd_minifloat mbd_minifloat_of(mbd_format format) {
    switch (format) {
    case MBD_F16:
        return (mbd_minifloat){5, 10, true};
    case MBD_BF16:
        return (mbd_minifloat){8, 7, true};
    case MBD_FP8_E5M2:
        return (mbd_minifloat){5, 2, true};
    default:
        return (mbd_minifloat){4, 3, false};
    }
}

/* The least code that is not finite. */
MBD_INLINE uint32_t mbd_minifloat_limit(mbd_minifloat type) {
    const uint32_t top_exponent = ((1U << type.exponent_bits) - 1) << type.mantissa_bits;
    return type.has_infinity ? top_exponent : top_exponent | ((1U << type.mantissa_bits) - 1);
}

/* What turns this type's exponent field into f32's, in f32's position. */
MBD_INLINE uint32_t mbd_minifloat_rebias(mbd_minifloat type) {
    return (128U - (1U << (type.exponent_bits - 1))) << 23;
}

MBD_INLINE uint32_t mbd_choose_bits(bool first, uint32_t a, uint32_t b) {
    return (a & -(uint32_t)first) | (b & ~-(uint32_t)first);
}

MBD_INLINE float mbd_minifloat_decode(mbd_minifloat type, uint32_t code) {
    const int shift = 23 - type.mantissa_bits;
    if (type.exponent_bits == 8)
        return mbd_bits_float(code << shift);
    const int sign_bit = type.exponent_bits + type.mantissa_bits;
    const uint32_t magnitude = code & ((1U << sign_bit) - 1);
    const uint32_t normal = (magnitude << shift) + mbd_minifloat_rebias(type);
    /* A subnormal is read as if it had the least normal exponent, less that leading one. */
    const float subnormal = mbd_bits_float(normal + (1U << 23)) -
                            mbd_bits_float(mbd_minifloat_rebias(type) + (1U << 23));
    uint32_t bits =
        mbd_choose_bits(magnitude >> type.mantissa_bits, normal, mbd_float_bits(subnormal));
    bits = mbd_choose_bits(magnitude >= mbd_minifloat_limit(type),
                           type.has_infinity ? MBD_F32_INFINITY | magnitude << shift : MBD_F32_NAN,
                           bits);
    return mbd_bits_float(bits | code >> sign_bit << 31);
}

/* Rounds to nearest even. A finite value that is too large sets bits in *overflow. */
MBD_INLINE uint32_t mbd_minifloat_encode(mbd_minifloat type, float value, uint32_t *overflow) {
    const int shift = 23 - type.mantissa_bits;
    const int sign_bit = type.exponent_bits + type.mantissa_bits;
    const uint32_t rebias = mbd_minifloat_rebias(type);
    const uint32_t limit = mbd_minifloat_limit(type);
    const uint32_t bits = mbd_float_bits(value) & MBD_F32_MAGNITUDE;
    uint32_t code = (bits - rebias + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
    if (rebias) {
        /* Adding a number whose last place is the least subnormal makes the FPU do the rounding. */
        const uint32_t pivot = rebias + ((uint32_t)(shift + 1) << 23);
        const uint32_t subnormal =
            mbd_float_bits(mbd_bits_float(bits) + mbd_bits_float(pivot)) - pivot;
        code = mbd_choose_bits(bits < rebias + (1U << 23), subnormal, code);
    }
    *overflow |= (code >= limit) & (bits < MBD_F32_INFINITY);
    code = mbd_choose_bits(code >= limit, limit, code);
    code |= mbd_choose_bits(bits > MBD_F32_INFINITY, 1U << (type.mantissa_bits - 1), 0);
    return code | mbd_float_bits(value) >> 31 << sign_bit;
}

MBD_INLINE float mbd_load_f16(const void *at) {
    return mbd_minifloat_decode(mbd_minifloat_of(MBD_F16), mbd_load_u16(at));
}

/* Returns false if a finite value is too large. */
MBD_INLINE bool mbd_store_f16(void *at, float value) {
    uint32_t overflow = 0;
    mbd_store_u16(at, (uint16_t)mbd_minifloat_encode(mbd_minifloat_of(MBD_F16), value, &overflow));
    return !overflow;
}

/* 2^(code - 127). Code 0 is an f32 subnormal, not zero, and 255 is NaN. */
MBD_INLINE float mbd_e8m0_decode(uint32_t code) {
    return mbd_bits_float(code << 23 | mbd_choose_bits(code == 0 || code == 255, 1U << 22, 0));
}

#endif
