/* The gates of the gated mean. Include an instruction set's vector.h first. */
#ifndef MBD_KERNELS_GATE_LOOPS_H
#define MBD_KERNELS_GATE_LOOPS_H

#include "kernels/variants.h"

MBD_INLINE float dot_floats(const float *a, const float *b, int64_t width) {
    vfloat sums[4] = {vf_all(0), vf_all(0), vf_all(0), vf_all(0)};
    int64_t at = 0;
    for (; at + 4 * LANES <= width; at += 4 * LANES) {
        MBD_UNROLL
        for (int v = 0; v < 4; v++)
            sums[v] = vf_fma(vf_load(a + at + v * LANES), vf_load(b + at + v * LANES), sums[v]);
    }
    for (; at + LANES <= width; at += LANES)
        sums[0] = vf_fma(vf_load(a + at), vf_load(b + at), sums[0]);
    if (at < width) {
        const vfloat products = vf_multiply(vf_load(a + width - LANES), vf_load(b + width - LANES));
        sums[1] = vf_add(sums[1], vf_keep_last(products, (int)(width - at)));
    }
    return vf_sum(vf_add(vf_add(sums[0], sums[1]), vf_add(sums[2], sums[3])));
}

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

void MBD_FOR_ISA(mbd_gates)(const mbd_gates *gates, float out[MBD_GATES]) {
    for (int64_t first = 0; first < gates->positions; first += LANES) {
        vfloat dots = vf_all(0);
        for (int64_t p = first; p < mbd_min(first + LANES, gates->positions); p++)
            dots = vf_set_lane(dots, (int)(p - first),
                               dot_floats(gates->hidden + p * gates->width,
                                          gates->gate + p * gates->gate_stride, gates->width));
        const vfloat odds = exponential(vf_fma(dots, vf_all(-1), vf_all(-gates->bias)));
        vf_store(out + first,
                 vf_divide(vf_all(1), vf_fma(odds, vf_all(gates->heads), vf_all(gates->heads))));
    }
}

#endif
