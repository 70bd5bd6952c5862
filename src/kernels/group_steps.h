/* The steps of codec/group_steps.h, in vectors. */
#ifndef MBD_KERNELS_GROUP_STEPS_H
#define MBD_KERNELS_GROUP_STEPS_H

#include "codec/levels.h"
#include "kernels/vector.h"

#ifdef __aarch64__
#include "kernels/neon/narrow.h"
#else
#include "kernels/x86/narrow.h"
#endif

MBD_INLINE vint larger_of_pairs(int size, vint a, vint b, bool is_signed) {
    return vi_larger(vi_interleave(size, a, b, 0), vi_interleave(size, a, b, 1), is_signed);
}

/* Lane i is the largest lane of vector i. */
MBD_INLINE vint largest_of_each(const vint each[LANES], bool is_signed) {
    vint fours[BLOCKS];
    MBD_UNROLL
    for (int b = 0; b < BLOCKS; b++)
        fours[b] = larger_of_pairs(8, larger_of_pairs(4, each[4 * b], each[4 * b + 1], is_signed),
                                   larger_of_pairs(4, each[4 * b + 2], each[4 * b + 3], is_signed),
                                   is_signed);
    vint largest = vi_in_block_order(fours, BLOCKS, 0);
    MBD_UNROLL
    for (int b = 1; b < BLOCKS; b++)
        largest = vi_larger(largest, vi_in_block_order(fours, BLOCKS, b), is_signed);
    return largest;
}

MBD_INLINE vint largest_of_group(const float *values, int32_t kept_bits, bool is_signed) {
    vint largest = vi_and(vi_load(values), vi_all(kept_bits));
    MBD_UNROLL
    for (int at = LANES; at < MBD_GROUP; at += LANES)
        largest = vi_larger(largest, vi_and(vi_load(values + at), vi_all(kept_bits)), is_signed);
    return largest;
}

MBD_INLINE void mbd_measure_groups(const float *values, int64_t block, int count, bool by_sign,
                                   mbd_run_extremes *most) {
    const int32_t kept_bits = by_sign ? -1 : MBD_F32_MAGNITUDE;
    for (int first = 0; first < count; first += LANES) {
        vint as_signed[LANES], as_unsigned[LANES];
        MBD_UNROLL
        for (int i = 0; i < LANES; i++) {
            as_signed[i] = vi_all(by_sign ? -1 : 0);
            as_unsigned[i] = vi_all(0);
            for (int64_t at = 0; first + i < count && at < block; at += MBD_GROUP) {
                const float *group = values + (first + i) * block + at;
                as_signed[i] =
                    vi_larger(as_signed[i], largest_of_group(group, kept_bits, true), true);
                if (by_sign)
                    as_unsigned[i] =
                        vi_larger(as_unsigned[i], largest_of_group(group, -1, false), false);
            }
        }
        vi_store(most->positive + first, largest_of_each(as_signed, true));
        vi_store(most->negative + first,
                 by_sign ? vi_xor(largest_of_each(as_unsigned, false), vi_all(INT32_MIN))
                         : vi_all(-1));
    }
}

MBD_INLINE vint truncated(vfloat v) {
    return (vint) __builtin_convertvector(v, vsigned);
}

/* mbd_level_of, as the codes that are stored. */
MBD_INLINE vint round_vector(mbd_format format, vfloat values, mbd_affine rule) {
    if (mbd_has_group_scales(format)) {
        const vfloat scaled = values * rule.scale;
        if (format == MBD_Q4_0)
            return vi_min_unsigned(truncated(scaled + 8.5F), vi_all(15));
        const vint sign = vi_and(vf_bits(scaled), vi_all(INT32_MIN));
        return truncated(scaled + vf_from_bits(vi_or(sign, vf_bits(vf_all(MBD_NEARLY_HALF)))));
    }
    /* Only a bias, which may have been rounded to f16, takes a value out of range. */
    vfloat scaled;
    if (mbd_is_rowwise(format))
        scaled = vf_clamp((values - rule.bias) * rule.scale, 0, mbd_largest_code(format));
    else
        scaled = values / rule.scale;
    return vi_subtract(vf_bits(scaled + MBD_NO_FRACTION_BITS),
                       vf_bits(vf_all(MBD_NO_FRACTION_BITS)));
}

MBD_INLINE void mbd_round_group(mbd_format format, const float *values, mbd_affine rule,
                                uint8_t *group) {
    const mbd_codes codes = mbd_codes_of(format);
    vint words[MBD_GROUP / LANES];
    MBD_UNROLL
    for (int k = 0; k < MBD_GROUP / LANES; k++)
        words[k] = round_vector(format, vf_load(values + k * LANES), rule);
    if (codes.bits == 8) {
        vi_store_group_as_bytes(group + (format == MBD_Q8_0 ? 2 : 0), words, codes.is_signed);
        return;
    }
    uint8_t bytes[MBD_GROUP];
    vi_store_group_as_bytes(bytes, words, true);
    mbd_write_nibbles(format, bytes, group);
}

#endif
