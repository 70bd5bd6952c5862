/* Encoding rows with separate scales, and between f32 and f64. As with encoders.h, the codec
 * compiles these loops for any CPU, and the kernels for each instruction set. */
#ifndef MBD_CODEC_SCALING_H
#define MBD_CODEC_SCALING_H

#include <float.h>

#include "codec/converters.h"
#include "codec/encoders.h"

/* Goes on where the quick look has found something that needs care. */
static inline int64_t measure_unusual(mbd_format format, const float *values, int64_t count,
                                      float *largest) {
    const bool integer = mbd_is_integer(format);
    const bool is_unsigned = integer && !mbd_codes_of(format).is_signed;
    *largest = 0;
    for (int64_t i = 0; i < count; i++) {
        if ((integer && !isfinite(values[i])) || (is_unsigned && values[i] < 0))
            return i;
        if (isfinite(values[i]) && fabsf(values[i]) > *largest)
            *largest = fabsf(values[i]);
    }
    return count;
}

/* Sets the largest magnitudes of a run of blocks, and returns how many it took. */
MBD_INLINE int measure_run(const mbd_scaled_row *row, int64_t first, bool is_unsigned,
                           float *largest, bool *is_usual) {
    const int64_t left = row->width - first;
    const bool in_groups = row->block % MBD_GROUP == 0 && left >= row->block;
    const int count = !in_groups                            ? 1
                      : left >= MBD_RUN_GROUPS * row->block ? MBD_RUN_GROUPS
                                                            : (int)(left / row->block);
    mbd_run_extremes most;
    if (in_groups && !is_unsigned) {
        mbd_measure_groups(row->values + first, row->block, count, false, &most);
    } else {
        for (int i = 0; i < count; i++) {
            const mbd_extremes own =
                mbd_extremes_of(row->values + first + i * row->block, mbd_min(row->block, left));
            most.positive[i] = own.positive;
            most.negative[i] = own.negative;
        }
    }
    int32_t unusual = 0;
    for (int i = 0; i < count; i++) {
        const int32_t bits = mbd_max32(most.positive[i], most.negative[i]);
        largest[i] = mbd_bits_float((uint32_t)bits);
        unusual |= (bits >= MBD_F32_INFINITY) | (is_unsigned & (most.negative[i] > 0));
    }
    *is_usual = !unusual;
    return count;
}

static inline int64_t mbd_measure_blocks(const mbd_scaled_row *row) {
    const bool is_unsigned = mbd_is_integer(row->format) && !mbd_codes_of(row->format).is_signed;
    float *largest = row->scales;
    for (int64_t first = 0; first < row->width;) {
        bool is_usual;
        const int count = measure_run(row, first, is_unsigned, largest, &is_usual);
        for (int i = 0; !is_usual && i < count; i++) {
            const int64_t start = first + i * row->block;
            const int64_t size = mbd_min(row->block, row->width - start);
            const int64_t good =
                measure_unusual(row->format, row->values + start, size, largest + i);
            if (good < size)
                return start + good;
        }
        first += count * row->block;
        largest += count;
    }
    return row->width;
}

/* Never zero or subnormal, so that dividing by it is safe, and never so large that the largest
 * code would decode to infinity. */
MBD_INLINE float mbd_scale_for(float largest, float largest_code) {
    const int32_t bits = mbd_max32((int32_t)mbd_float_bits(largest / largest_code),
                                   (int32_t)mbd_float_bits(FLT_MIN));
    const bool overflows =
        mbd_float_bits(mbd_bits_float((uint32_t)bits) * largest_code) == MBD_F32_INFINITY;
    return mbd_bits_float((uint32_t)bits - overflows);
}

MBD_INLINE void encode_quotients(mbd_format format, const float *quotients, int count,
                                 uint8_t *out) {
    /* None is too large, since its scale came from the largest. */
    if (mbd_is_fp8(format))
        (void)encode_minifloats(format, quotients, count, out);
    else
        mbd_round_values(format, quotients, count, (mbd_affine){1, 0}, out);
}

/* Divides a run of values from `first` on by their scales. */
static inline void divide_run(const mbd_scaled_row *row, int64_t first, int count,
                              float *restrict quotients) {
    const float *values = row->values + first;
    const float *scale = row->scales + first / row->block;
    mbd_prefetch_later(values, count);
    for (int64_t i = 0, end = row->block - first % row->block; i < count; end += row->block) {
        const float divisor = *scale++;
        for (const int64_t stop = mbd_min(end, count); i < stop; i++)
            quotients[i] = values[i] / divisor;
    }
}

MBD_INLINE void mbd_encode_scaled(mbd_format format, const mbd_scaled_row *row, uint8_t *out) {
    if (!mbd_is_fp8(format) && (row->block % MBD_GROUP == 0 || row->block == row->width)) {
        const float *scale = row->scales;
        for (int64_t first = 0; first < row->width; first += row->block)
            mbd_round_values(format, row->values + first, mbd_min(row->block, row->width - first),
                             (mbd_affine){*scale++, 0}, out + mbd_column_bytes(format, first));
        return;
    }
    for (int64_t first = 0; first < row->width; first += MBD_RUN) {
        const int count = (int)mbd_min(MBD_RUN, row->width - first);
        float quotients[MBD_RUN];
        divide_run(row, first, count, quotients);
        encode_quotients(format, quotients, count, out + mbd_column_bytes(format, first));
    }
}

static inline void mbd_widen_floats(const uint8_t *restrict in, int64_t count,
                                    uint8_t *restrict out) {
    for (int64_t i = 0; i < count; i++)
        mbd_store_f64(out + 8 * i, mbd_load_f32(in + 4 * i));
}

/* Returns false if a result is not finite. */
MBD_INLINE bool mbd_narrow_run(const uint8_t *restrict in, int count, uint8_t *restrict out) {
    int32_t largest = 0;
    for (int i = 0; i < count; i++) {
        const float narrow = (float)mbd_load_f64(in + 8 * i);
        largest = mbd_max32(largest, (int32_t)(mbd_float_bits(narrow) & MBD_F32_MAGNITUDE));
        mbd_store_f32(out + 4 * i, narrow);
    }
    return largest < (int32_t)MBD_F32_INFINITY;
}

/* The output may begin where the input does. Only the first run then overlaps its own input. */
static inline int64_t mbd_narrow_doubles(const uint8_t *in, int64_t count, uint8_t *out) {
    uint8_t spare[4 * MBD_RUN];
    for (int64_t first = 0; first < count; first += MBD_RUN) {
        const int size = (int)mbd_min(MBD_RUN, count - first);
        const uint8_t *wide = in + 8 * first;
        uint8_t *narrow = wide == out ? spare : out + 4 * first;
        const bool all_finite = mbd_narrow_run(wide, size, narrow);
        for (int i = 0; !all_finite && i < size; i++)
            if (isinf(mbd_load_f32(narrow + 4 * i)) && !isinf(mbd_load_f64(wide + 8 * i)))
                return first + i;
        if (narrow == spare)
            memcpy(out, spare, 4 * (size_t)size);
    }
    return count;
}

#endif
