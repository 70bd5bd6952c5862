/* How a value becomes the level of a 4- or 8-bit code, and what is measured to choose its scale. */
#ifndef MBD_CODEC_LEVELS_H
#define MBD_CODEC_LEVELS_H

#include <math.h>

#include "codec/codec.h"
#include "codec/codes.h"
#include "codec/rounding.h"

/* Encoders take a run of values through one step after another. */
enum { MBD_RUN_GROUPS = 16, MBD_RUN = MBD_RUN_GROUPS * MBD_GROUP };

#define MBD_SMALL_INTEGERS(X) \
    X(MBD_I8) X(MBD_U8) X(MBD_I4) X(MBD_U4) X(MBD_BITPLANE_I4) X(MBD_BITPLANE_U4)

/* Adding this to a small number rounds it, and leaves the integer in the low bits. */
#define MBD_NO_FRACTION_BITS 0x1.8p23F

/* Just under a half, so that adding it cannot itself round up to the next integer. */
#define MBD_NEARLY_HALF 0x1.fffffep-2F

MBD_INLINE int32_t mbd_max32(int32_t a, int32_t b) {
    return a > b ? a : b;
}

MBD_INLINE int32_t mbd_min32(int32_t a, int32_t b) {
    return a < b ? a : b;
}

/* Of a narrow float, or of a format with small codes. */
MBD_INLINE float mbd_largest_code(mbd_format format) {
    const mbd_minifloat type = mbd_minifloat_of(format);
    return mbd_has_small_codes(format) ? (float)mbd_code_max(mbd_codes_of(format))
                                       : mbd_minifloat_decode(type, mbd_minifloat_limit(type) - 1);
}

/* The largest magnitudes of each sign, as bits. Each is negative if no value has that sign. */
typedef struct mbd_extremes {
    int32_t positive;
    int32_t negative;
} mbd_extremes;

typedef struct mbd_run_extremes {
    int32_t positive[MBD_RUN_GROUPS];
    int32_t negative[MBD_RUN_GROUPS];
} mbd_run_extremes;

MBD_INLINE mbd_extremes mbd_extremes_of(const float *values, int64_t count) {
    int32_t as_signed = -1;
    uint32_t as_unsigned = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t bits = mbd_float_bits(values[i]);
        as_signed = mbd_max32(as_signed, (int32_t)bits);
        as_unsigned = bits > as_unsigned ? bits : as_unsigned;
    }
    return (mbd_extremes){as_signed, (int32_t)(as_unsigned ^ 1U << 31)};
}

/* A format with its own scales multiplies by the rule's scale, as ggml and FBGEMM do. The others
 * divide by it. */
MBD_INLINE uint8_t mbd_level_of(mbd_format format, float value, mbd_affine rule) {
    if (mbd_has_group_scales(format)) {
        const float scaled = value * rule.scale;
        return (uint8_t)(format == MBD_Q8_0
                             ? 128 + (int32_t)(scaled + copysignf(MBD_NEARLY_HALF, scaled))
                             : mbd_min32((int32_t)(scaled + 8.5F), 15));
    }
    const float scaled =
        mbd_is_rowwise(format) ? (value - rule.bias) * rule.scale : value / rule.scale;
    /* Clamped as bits, since compilers keep comparisons of floats as branches. */
    const int32_t zero = (int32_t)mbd_float_bits(MBD_NO_FRACTION_BITS);
    const int32_t top = (int32_t)mbd_largest_code(format);
    const int32_t least = mbd_codes_of(format).is_signed ? zero - top : zero;
    const int32_t sum = (int32_t)mbd_float_bits(scaled + MBD_NO_FRACTION_BITS);
    return (uint8_t)(mbd_min32(mbd_max32(sum, least), zero + top) - zero + mbd_zero_level(format));
}

/* Writes the codes of a group that has `count` values. */
MBD_INLINE void mbd_round_some(mbd_format format, const float *values, int count, mbd_affine rule,
                               uint8_t *group) {
    uint8_t levels[MBD_GROUP];
    for (int i = 0; i < count; i++)
        levels[i] = mbd_level_of(format, values[i], rule);
    mbd_write_levels(format, levels, count, group);
}

/* Memory would stand idle through the steps that work on what is in cache already. A prefetch may
 * name any address, which C's pointer arithmetic may not. */
MBD_INLINE void mbd_prefetch_later(const float *values, int count) {
    enum { AHEAD_BYTES = 4096 };
    for (uintptr_t at = 0; at < (uintptr_t)count * sizeof *values; at += 64)
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        __builtin_prefetch((const void *)((uintptr_t)values + AHEAD_BYTES + at));
}

#endif
