/* Encoding f32 values. These are the codec's own loops over this set's steps,
 * with a short cut where there is an instruction that rounds as they do. */
#include "kernels/group_steps.h"

#include "codec/scaling.h"

MBD_INLINE bool has_instruction(mbd_format format) {
#ifdef MBD_WITH_BF16
    return format == MBD_F16 || format == MBD_BF16;
#else
    return format == MBD_F16;
#endif
}

/* Negative for a value that the instruction for bf16 would flush to zero. */
MBD_INLINE vwords encode_vector(mbd_format format, const float *values, uint8_t *out) {
    const vfloat v = vf_load(values);
#ifdef MBD_WITH_BF16
    if (format == MBD_BF16)
        vf_store_bf16(out, v);
#endif
    if (format == MBD_F16)
        vf_store_f16(out, v);
    const vwords magnitudes = (vwords)vf_bits(v) & MBD_F32_MAGNITUDE;
    return format == MBD_F16 ? (vwords){0} : (magnitudes - (1U << 23)) & -magnitudes;
}

/* The instructions turn a value that is too large into infinity, and keep a NaN's payload. Their
 * results show both, in half the bytes of the values. */
MBD_INLINE bool are_finite(mbd_format format, const uint8_t *row, int count) {
    int16_t largest = 0;
    for (int i = 0; i < count; i++) {
        const int16_t magnitude = (int16_t)(mbd_load_u16(row + 2 * i) & INT16_MAX);
        largest = (int16_t)(magnitude > largest ? magnitude : largest);
    }
    return (uint32_t)largest < mbd_minifloat_limit(mbd_minifloat_of(format));
}

/* Takes at least LANES values. Returns false if it may have got one wrong. */
MBD_INLINE bool encode_by_instruction(mbd_format format, const float *values, int count,
                                      uint8_t *row) {
    vwords marks = encode_vector(format, values + count - LANES, row + 2 * (count - LANES));
    TWO_AT_A_TIME
    for (int at = 0; at < count - LANES; at += LANES)
        marks |= encode_vector(format, values + at, row + 2 * at);
    return are_finite(format, row, count) && !vids_any_negative((vids)marks | (vids)marks << 32);
}

MBD_INLINE int64_t encode(mbd_format format, const float *values, int64_t width, uint8_t *row) {
    if (!has_instruction(format))
        return mbd_encode_floats(format, values, width, row);
    for (int64_t first = 0; first < width; first += MBD_RUN) {
        const int count = (int)mbd_min(MBD_RUN, width - first);
        if (count >= LANES && encode_by_instruction(format, values + first, count, row + 2 * first))
            continue;
        const int good = mbd_encode_unusual_run(format, values + first, count, row + 2 * first);
        if (good < count)
            return first + good;
    }
    return width;
}

#ifdef MBD_WITH_BF16
#define FORMATS(X) X(MBD_BF16, bf16)
#else
#define FORMATS MBD_ENCODED_FORMATS
#endif

#define X(format, name)                                                               \
    static int64_t MBD_FOR_ISA(mbd_encode_##name)(const float *values, int64_t width, \
                                                  uint8_t *row) {                     \
        return encode(format, values, width, row);                                    \
    }
FORMATS(X)
#undef X

#define X(format, name) [format] = MBD_FOR_ISA(mbd_encode_##name),
static const mbd_encoder encoders[MBD_FORMAT_END] = {FORMATS(X)};
#undef X

#ifdef MBD_WITH_BF16
MBD_FAMILY = {.encode = encoders};
#else
static void encode_scaled(const mbd_scaled_row *given, uint8_t *out) {
    const mbd_scaled_row row = *given; /* which no store to `out` can then be taken to change */
#define X(each)               \
    if (row.format == (each)) \
        mbd_encode_scaled(each, &row, out);
    MBD_SMALL_INTEGERS(X)
    X(MBD_FP8_E4M3)
    X(MBD_FP8_E5M2)
#undef X
}

static const mbd_converters converters = {mbd_measure_blocks, encode_scaled, mbd_widen_floats,
                                          mbd_narrow_doubles};
MBD_FAMILY = {.encode = encoders, .converters = &converters};
#endif
