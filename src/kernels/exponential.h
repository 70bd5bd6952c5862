/* The exponential of a vector. Include an instruction set's vector.h first. */
#ifndef MBD_KERNELS_EXPONENTIAL_H
#define MBD_KERNELS_EXPONENTIAL_H

#include "base/arith.h"

/* e^x = 2^n * e^r, with |r| <= ln(2) / 2, where the series to r^7 is exact to f32's last place. */
MBD_INLINE vfloat exponential(vfloat x) {
    /* Adding this rounds to an integer, and leaves n's biased exponent in the low bits. */
    const float rounder = 0x1.8p23F + 127;
    const float ln2_high = 0x1.62e4p-1F;
    const float ln2_low = 0x1.7f7d1cp-20F;
    x = vf_clamp(x, -87, 89);
    const vfloat shifted = vf_fma(x, vf_all(0x1.715476p0F), vf_all(rounder));
    const vfloat n = vf_add(shifted, vf_all(-rounder));
    const vfloat r = vf_fma(n, vf_all(-ln2_low), vf_fma(n, vf_all(-ln2_high), x));
    /* In pairs of terms, which shortens the chain of steps that wait on one another. */
    const vfloat r2 = vf_multiply(r, r);
    const vfloat low = vf_fma(r2, vf_fma(r, vf_all(1.0F / 6), vf_all(0.5F)), vf_add(r, vf_all(1)));
    const vfloat high = vf_fma(r2, vf_fma(r, vf_all(1.0F / 5040), vf_all(1.0F / 720)),
                               vf_fma(r, vf_all(1.0F / 120), vf_all(1.0F / 24)));
    const vfloat series = vf_fma(vf_multiply(r2, r2), high, low);
    return vf_multiply(series, vf_from_bits(vi_shift_left(vf_bits(shifted), 23)));
}

#endif
