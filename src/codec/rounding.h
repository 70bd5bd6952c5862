/* The two steps that every quantiser shares, written so that compilers vectorise them. */
#ifndef MBD_CODEC_ROUNDING_H
#define MBD_CODEC_ROUNDING_H

#include "codec/floats.h"

/* As bits, which order as the magnitudes do and put infinity and NaN above all finite values. */
MBD_INLINE uint32_t mbd_largest_magnitude(const float *values, int64_t count) {
    int32_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        const int32_t bits = (int32_t)(mbd_float_bits(values[i]) & MBD_F32_MAGNITUDE);
        largest = bits > largest ? bits : largest;
    }
    return (uint32_t)largest;
}

/* The nearest integer, ties to even, for a magnitude below 2^22. */
MBD_INLINE int32_t mbd_round_small(float value) {
    const float no_fraction_bits = 0x1.8p23F;
    return (int32_t)(mbd_float_bits(value + no_fraction_bits) - mbd_float_bits(no_fraction_bits));
}

/* How the values of a vector's group become 8-bit codes, given their largest magnitude. */
typedef struct mbd_x_rounding {
    float boost; /* the reciprocal of a tiny value would overflow, so it is scaled up first */
    float factor;
} mbd_x_rounding;

#define MBD_X_TINY 0x1p-100F
#define MBD_X_BOOST 0x1p64F

MBD_INLINE mbd_x_rounding mbd_x_rounding_for(float largest) {
    const float boost = largest < MBD_X_TINY ? MBD_X_BOOST : 1;
    return (mbd_x_rounding){boost, largest == 0 ? 0 : 127 / (largest * boost)};
}

MBD_INLINE int32_t mbd_x_code(mbd_x_rounding rounding, float value) {
    return mbd_round_small(value * rounding.boost * rounding.factor);
}

/* Returns the group's scale, which is not finite if one of its values is not. */
MBD_INLINE float mbd_round_x_group(const float *values, int count, int32_t *codes) {
    const float largest = mbd_bits_float(mbd_largest_magnitude(values, count));
    const mbd_x_rounding rounding = mbd_x_rounding_for(largest);
    for (int i = 0; i < count; i++)
        codes[i] = mbd_x_code(rounding, values[i]);
    return largest / 127;
}

#endif
