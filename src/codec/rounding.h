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

MBD_INLINE int32_t mbd_round_within(float value, float least, float most) {
    value = value > least ? value : least;
    return mbd_round_small(value < most ? value : most);
}

#endif
