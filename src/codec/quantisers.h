/* From f32 values to the formats that carry their own scales. These give the same bytes as ggml and
 * FBGEMM do, except where theirs would lose the values. */
#ifndef MBD_CODEC_QUANTISERS_H
#define MBD_CODEC_QUANTISERS_H

/* Kernels bring their own steps. */
#ifndef MBD_KERNELS_GROUP_STEPS_H
#include "codec/group_steps.h"
#endif

/* Writes the codes of values that begin at a group. */
MBD_INLINE void mbd_round_values(mbd_format format, const float *values, int64_t count,
                                 mbd_affine rule, uint8_t *out) {
    for (; count >= MBD_GROUP; count -= MBD_GROUP, values += MBD_GROUP) {
        mbd_prefetch_later(values, MBD_GROUP);
        mbd_round_group(format, values, rule, out);
        out += mbd_column_bytes(format, MBD_GROUP);
    }
    if (count)
        mbd_round_some(format, values, (int)count, rule, out);
}

static inline int64_t position_of_magnitude(const float *values, uint32_t magnitude_bits) {
    int64_t at = 0;
    while ((mbd_float_bits(values[at]) & MBD_F32_MAGNITUDE) != magnitude_bits)
        at++;
    return at;
}

static inline float first_of_magnitude(const float *values, uint32_t magnitude_bits) {
    return values[position_of_magnitude(values, magnitude_bits)];
}

/* Zero where the reciprocal would overflow: the f16 scale is then zero too. */
MBD_INLINE float reciprocal(float scale) {
    const bool is_normal = (mbd_float_bits(scale) & MBD_F32_INFINITY) != 0;
    return mbd_bits_float(mbd_choose_bits(is_normal, mbd_float_bits(1 / scale), 0));
}

/* The largest magnitude of each group, which for q4_0 has the sign of the first value that has it.
 */
MBD_INLINE void find_peaks(mbd_format format, const float *values, int groups,
                           float peaks[MBD_RUN_GROUPS]) {
    mbd_run_extremes most = {{0}, {0}};
    mbd_measure_groups(values, MBD_GROUP, groups, format == MBD_Q4_0, &most);
    int32_t ties = 0;
#pragma GCC unroll 1
    for (int g = 0; g < MBD_RUN_GROUPS; g++) {
        const int32_t positive = most.positive[g], negative = most.negative[g];
        const uint32_t sign = format == MBD_Q4_0 && negative > positive ? 1U << 31 : 0;
        peaks[g] = mbd_bits_float((uint32_t)mbd_max32(positive, negative) | sign);
        ties |= positive == negative;
    }
    for (int g = 0; format == MBD_Q4_0 && ties && g < groups; g++)
        if (most.positive[g] == most.negative[g])
            peaks[g] = first_of_magnitude(values + g * MBD_GROUP, (uint32_t)most.positive[g]);
}

/* The scales of a run's groups are made side by side. */
MBD_INLINE int64_t mbd_quantise_blocks(mbd_format format, const float *values, int64_t width,
                                       uint8_t *row) {
    const mbd_minifloat f16 = mbd_minifloat_of(MBD_F16);
    for (int64_t first = 0; first < width; first += MBD_RUN) {
        const int groups = (int)(mbd_min(MBD_RUN, width - first) / MBD_GROUP);
        float peaks[MBD_RUN_GROUPS], inverses[MBD_RUN_GROUPS];
        uint32_t scales[MBD_RUN_GROUPS];
        find_peaks(format, values + first, groups, peaks);
#pragma GCC unroll 1
        for (int g = 0; g < MBD_RUN_GROUPS; g++) {
            const float scale = format == MBD_Q8_0 ? peaks[g] / 127 : peaks[g] / -8;
            uint32_t overflow = 0;
            scales[g] = mbd_minifloat_encode(f16, scale, &overflow);
            inverses[g] = reciprocal(scale);
        }
        for (int g = 0; g < groups; g++, row += mbd_formats[format].block_bytes) {
            const float *group = values + first + g * MBD_GROUP;
            if ((scales[g] & mbd_minifloat_limit(f16)) == mbd_minifloat_limit(f16))
                return group - values +
                       position_of_magnitude(group, mbd_float_bits(peaks[g]) & MBD_F32_MAGNITUDE);
            mbd_store_u16(row, (uint16_t)scales[g]);
            mbd_round_values(format, group, MBD_GROUP, (mbd_affine){inverses[g], 0}, row);
        }
    }
    return width;
}

/* Each writes the row's trailer and gives the bias and the reciprocal of the scale. */
MBD_INLINE bool choose_u8_trailer(float least, float most, uint8_t *trailer, mbd_affine *inverse) {
    const float range = most - least;
    float scale = range / 255;
    /* Rounded up, it could take the top code past the largest float. */
    if (most > 0x1p127F && isinf(fmaf(scale, 255, least)))
        scale = nextafterf(nextafterf(scale, 0), 0);
    mbd_store_f32(trailer, scale);
    mbd_store_f32(trailer + 4, least);
    /* FBGEMM's guard against a zero range would shift the codes of a row of tiny values. */
    *inverse = (mbd_affine){range > 1e-4F ? 255 / (range + 1e-8F) : reciprocal(scale), least};
    return isfinite(range);
}

MBD_INLINE bool choose_u4_trailer(float least, float most, uint8_t *trailer, mbd_affine *inverse) {
    if (!mbd_store_f16(trailer + 2, least))
        return false;
    const float bias = mbd_load_f16(trailer + 2);
    if (!mbd_store_f16(trailer, (most - bias) / 15))
        return false;
    if (mbd_load_f16(trailer) == 0)
        (void)mbd_store_f16(trailer, 1);
    *inverse = (mbd_affine){1 / mbd_load_f16(trailer), bias};
    return true;
}

/* Turns a float's bits into an integer of the same order, and back. */
MBD_INLINE int32_t in_order(int32_t bits) {
    return bits ^ (int32_t)((uint32_t)(bits >> 31) >> 1);
}

/* Of equal values the first counts, which shows only in the sign of a zero. */
MBD_INLINE float bound_of(const float *values, int32_t ordered) {
    const float bound = mbd_bits_float((uint32_t)in_order(ordered));
    return bound == 0 ? first_of_magnitude(values, 0) : bound;
}

MBD_INLINE int64_t mbd_quantise_rowwise(mbd_format format, const float *restrict values,
                                        int64_t width, uint8_t *restrict row) {
    int32_t lowest = INT32_MAX, highest = INT32_MIN;
    for (int64_t i = 0; i < width; i++) {
        const int32_t ordered = in_order((int32_t)mbd_float_bits(values[i]));
        lowest = mbd_min32(lowest, ordered);
        highest = mbd_max32(highest, ordered);
    }
    const float least = width ? bound_of(values, lowest) : 0;
    const float most = width ? bound_of(values, highest) : 0;
    uint8_t *trailer = row + mbd_column_bytes(format, width);
    mbd_affine inverse;
    if (!isfinite(least) || !isfinite(most) ||
        !(format == MBD_ROWWISE_U8 ? choose_u8_trailer(least, most, trailer, &inverse)
                                   : choose_u4_trailer(least, most, trailer, &inverse)))
        return position_of_magnitude(values, mbd_largest_magnitude(values, width));
    mbd_round_values(format, values, width, inverse, row);
    return width;
}

#endif
