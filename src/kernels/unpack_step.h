/* Decoding the formats whose codes are spread over a block. A span of a row is first unpacked to
 * one byte a code, which takes few instructions because each works on a whole vector of bytes.
 * Loads then widen those for nothing. Include kernels/vector.h first. */
#ifndef MBD_KERNELS_UNPACK_STEP_H
#define MBD_KERNELS_UNPACK_STEP_H

#include "codec/steps.h"
#include "kernels/decode_step.h"
#include "kernels/plane_step.h"

/* The columns of a span, which is one block of a K-quant. */
enum { SPAN = 256, SPAN_GROUPS = SPAN / MBD_GROUP, GROUP_VECTORS = MBD_GROUP / LANES };

typedef struct unpacked {
    _Alignas(VECTOR_BYTES) uint8_t codes[SPAN]; /* where place_of says */
    float scales[16];                           /* only the K-quants' */
    float biases[16];
} unpacked;

MBD_INLINE bool is_k_quant(mbd_format format) {
    return mbd_formats[format].block_values == SPAN;
}

/* The codes of these formats are unsigned, and those of the others signed. */
MBD_INLINE bool has_minimum(mbd_format format) {
    return format == MBD_Q4_1 || format == MBD_Q5_1 || format == MBD_Q4_K || format == MBD_Q5_K;
}

/* With 16 floats to a register, a nibble can pick its value from a table, and is never unpacked. */
MBD_INLINE bool looks_up_values(mbd_format format) {
#ifdef MBD_LOOKS_UP_FLOATS
    return format == MBD_Q4_0 || format == MBD_Q4_1 || format == MBD_IQ4_NL || format == MBD_Q4_K;
#else
    (void)format;
    return false;
#endif
}

/* How many columns share a scale. */
MBD_INLINE int scale_columns(mbd_format format) {
    return format == MBD_Q6_K ? 16 : MBD_GROUP;
}

/* Codes stay in the order of the bytes that they came from: all the low nibbles, then all the high
 * ones. Runs of columns alternate between the two. */
MBD_INLINE size_t place_of(mbd_format format, size_t group, size_t within) {
    if (format == MBD_Q6_K)
        return group / 2 % 2 * (SPAN / 2) + (group / 4 * 2 + group % 2) * MBD_GROUP + within;
    if (is_k_quant(format))
        return group % 2 * (SPAN / 2) + group / 2 * MBD_GROUP + within;
    return within / 16 * (SPAN / 2) + group * 16 + within % 16;
}

/* The K-quants keep high bits in 32 bytes, two bits of which serve each 32 bytes of nibbles. This
 * gives those for the vector of nibbles at `offset`, beginning at bit offset / 32 * 2. */
MBD_INLINE vint load_high_bits(const uint8_t *high, int offset) {
    if (VECTOR_BYTES <= 32)
        return vi_load(high + offset % 32);
    static const int32_t second_pair[16] = {0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -1, -1, -1, -1, -1, -1};
    const uint8_t *blocks[BLOCKS];
    MBD_UNROLL
    for (int b = 0; b < BLOCKS; b++)
        blocks[b] = high + b % 2 * 16;
    const vint twice = vi_from_blocks(blocks);
    return vi_xor(twice, vi_and(vi_xor(twice, vi_shift_right(twice, 2)), vi_load(second_pair)));
}

/* The eight scales, or minima, of mbd_k_affine at once: a byte each, from the integer units. */
MBD_INLINE uint64_t k_sixes(const uint8_t *block, int minima) {
    const uint32_t first = mbd_load_u32(block + 4 + 4 * minima);
    const uint32_t last =
        (mbd_load_u32(block + 12) >> 4 * minima & 0x0f0f0f0f) | (first >> 2 & 0x30303030);
    return (first & 0x3f3f3f3f) | (uint64_t)last << 32;
}

MBD_INLINE void scale_sixes(uint64_t sixes, vfloat factor, float *out) {
    /* Made in a register, since a load cannot take its bytes from two stores without a wait. */
    typedef uint64_t two_longs __attribute__((vector_size(16)));
    const two_longs longs = {sixes, 0};
    const uint8_t *bytes = (const uint8_t *)&longs;
    MBD_UNROLL
    for (int i = 0; i < SPAN_GROUPS; i += LANES)
        vf_store(out + i, vf_multiply(vf_from_int(vi_load_u8(bytes + i)), factor));
}

MBD_INLINE void unpack_k(mbd_format format, const uint8_t *block, unpacked *span) {
    const vfloat factors = vf_load_f16_pairs(block);
    scale_sixes(k_sixes(block, 0), vf_first_of_pairs(factors), span->scales);
    scale_sixes(k_sixes(block, 1), vf_multiply(vf_second_of_pairs(factors), vf_all(-1)),
                span->biases);
    if (looks_up_values(format))
        return;
    MBD_UNROLL
    for (int at = 0; at < SPAN / 2; at += VECTOR_BYTES) {
        const vint nibbles = vi_load(block + mbd_formats[format].block_bytes - SPAN / 2 + at);
        MBD_UNROLL
        for (int half = 0; half < 2; half++) {
            vint codes = move_bits(nibbles, 4 * half, 0, 4);
            if (format == MBD_Q5_K)
                codes = vi_or(codes,
                              move_bits(load_high_bits(block + 16, at), at / 32 * 2 + half, 4, 1));
            vi_store(span->codes + half * (SPAN / 2) + at, codes);
        }
    }
}

/* Six bits at the top of a byte, with the first flipped, are four times the signed code. The scales
 * are a quarter of theirs, which changes no product. */
MBD_INLINE void unpack_q6_k(const uint8_t *block, unpacked *span) {
    const vfloat factor = vf_multiply(vf_all_f16(block + 208), vf_all(0.25F));
    MBD_UNROLL
    for (int i = 0; i < 16; i += LANES)
        vf_store(span->scales + i, vf_multiply(vf_from_int(vi_load_i8(block + 192 + i)), factor));
    MBD_UNROLL
    for (int at = 0; at < SPAN / 2; at += VECTOR_BYTES) {
        const vint nibbles = vi_load(block + at);
        const vint high = vi_xor(load_high_bits(block + 128 + at / 64 * 32, at), all_bytes(0xaa));
        MBD_UNROLL
        for (int half = 0; half < 2; half++)
            vi_store(span->codes + half * (SPAN / 2) + at,
                     vi_or(move_bits(nibbles, 4 * half, 2, 4),
                           move_bits(high, at % 64 / 32 * 2 + 4 * half, 6, 2)));
    }
}

/* Each block of the vector comes from one group, `offset` bytes into it. */
MBD_INLINE vint load_from_groups(const uint8_t *const groups[BLOCKS], int offset) {
    const uint8_t *blocks[BLOCKS];
    MBD_UNROLL
    for (int b = 0; b < BLOCKS; b++)
        blocks[b] = groups[b] + offset;
    return vi_from_blocks(blocks);
}

/* In each block, `value` in byte i if bit i of the first, or the second, 16 bits is clear. */
MBD_INLINE vint where_bit_is_clear(vint words, int half, uint8_t value) {
    static const uint8_t owners[2][16] = {{0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1},
                                          {2, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 3}};
    static const uint8_t bits[16] = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    const vint spread = vi_lookup_bytes(words, vi_repeat_block(owners[half]));
    return vi_and(vi_bytes_without(spread, vi_repeat_block(bits)), all_bytes(value));
}

/* The codes of a group's first, or second, 16 columns. */
MBD_INLINE vint unpack_half(mbd_format format, const uint8_t *const groups[BLOCKS], int half) {
    static const int8_t from_levels[16] = {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};
    static const int8_t from_i4[16] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
    const int last = mbd_formats[format].block_bytes - 16;
    const vint bytes = load_from_groups(groups, last);
    if (mbd_is_bit_planes(format)) {
        const vint nibbles = block_planes_to_nibbles(bytes);
        const vint codes =
            vi_interleave(4, move_bits(nibbles, 0, 0, 4), move_bits(nibbles, 4, 0, 4), half);
        return format == MBD_BITPLANE_I4 ? vi_lookup_bytes(vi_repeat_block(from_i4), codes) : codes;
    }
    const vint nibbles = move_bits(bytes, 4 * half, 0, 4);
    switch (format) {
    case MBD_Q4_0:
        return vi_lookup_bytes(vi_repeat_block(from_levels), nibbles);
    case MBD_IQ4_NL:
        return vi_lookup_bytes(vi_repeat_block(mbd_iq4_values), nibbles);
    case MBD_Q5_0: /* 16 less without the fifth bit */
        return vi_or(nibbles, where_bit_is_clear(load_from_groups(groups, last - 4), half, 0xf0));
    case MBD_Q5_1: {
        const vint inverted = vi_xor(load_from_groups(groups, last - 4), vi_all(-1));
        return vi_or(nibbles, where_bit_is_clear(inverted, half, 16));
    }
    default:
        return nibbles;
    }
}

/* Unpacks the span at `at`, of which only the first `groups` groups need exist. */
MBD_INLINE void unpack_span(mbd_format format, const uint8_t *at, size_t groups, unpacked *span) {
    if (format == MBD_Q6_K)
        unpack_q6_k(at, span);
    else if (is_k_quant(format))
        unpack_k(format, at, span);
    for (size_t first = 0;
         !is_k_quant(format) && format != MBD_Q8_0 && !looks_up_values(format) && first < groups;
         first += BLOCKS) {
        const uint8_t *starts[BLOCKS];
        MBD_UNROLL
        for (size_t b = 0; b < BLOCKS; b++)
            starts[b] = at + (first + b < groups ? first + b : first) *
                                 (size_t)mbd_formats[format].block_bytes;
        const vint low = unpack_half(format, starts, 0);
        const vint high = unpack_half(format, starts, 1);
        vi_store(span->codes + place_of(format, first, 0), low);
        vi_store(span->codes + place_of(format, first, 16), high);
    }
    /* Otherwise the compiler keeps the codes in registers, and has to shuffle them out of those. */
    __asm__("" : "+m"(*span));
}

MBD_INLINE const uint8_t *block_at(mbd_format format, const uint8_t *at, size_t group) {
    return at + group * (size_t)mbd_formats[format].block_bytes;
}

/* For these two, `vector` counts within the group. q8_0 has its codes as bytes already. */
MBD_INLINE vfloat unpacked_codes(mbd_format format, const unpacked *span, const uint8_t *at,
                                 size_t group, size_t vector) {
    const uint8_t *codes = format == MBD_Q8_0
                               ? block_at(format, at, group) + 2 + vector * LANES
                               : span->codes + place_of(format, group, vector * LANES);
#ifdef MBD_WIDENS_RUNS
    return vf_from_bytes(!has_minimum(format), vi_load(codes - vector % 4 * LANES), vector % 4);
#else
    return vf_from_int(has_minimum(format) ? vi_load_u8(codes) : vi_load_i8(codes));
#endif
}

MBD_INLINE vfloat unpacked_scale(mbd_format format, const unpacked *span, const uint8_t *at,
                                 size_t group, size_t vector) {
    if (format == MBD_Q6_K)
        return vf_all(span->scales[2 * group + vector * LANES / 16]);
    if (is_k_quant(format))
        return vf_all(span->scales[group]);
    const uint8_t *block = block_at(format, at, group);
    return has_minimum(format) ? vf_first_of_pairs(vf_load_f16_pairs(block)) : vf_all_f16(block);
}

/* Bit for bit as the codec gives them. Where a minimum is added, the product before it is exact. */
MBD_INLINE vfloat scale_codes(mbd_format format, const unpacked *span, const uint8_t *at,
                              size_t group, size_t vector, vfloat codes) {
    if (mbd_is_bit_planes(format))
        return codes;
    const vfloat scale = unpacked_scale(format, span, at, group, vector);
    if (!has_minimum(format))
        return vf_multiply(codes, scale);
    return vf_fma(codes, scale,
                  is_k_quant(format)
                      ? vf_all(span->biases[group])
                      : vf_second_of_pairs(vf_load_f16_pairs(block_at(format, at, group))));
}

#ifdef MBD_LOOKS_UP_FLOATS
MBD_INLINE void look_up_values(mbd_format format, const unpacked *span, const uint8_t *at,
                               size_t group, vfloat values[2]) {
    const vint codes = format == MBD_IQ4_NL ? vi_load_i8(mbd_iq4_values)
                                            : (vint)(lane_numbers() - (format == MBD_Q4_0 ? 8 : 0));
    const vfloat table = scale_codes(format, span, at, group, 0, vf_from_int(codes));
    MBD_UNROLL
    for (size_t half = 0; half < 2; half++) {
        const bool high = format == MBD_Q4_K ? group % 2 : half;
        const vint bytes =
            vi_load_u8(format == MBD_Q4_K ? at + 16 + group / 2 * MBD_GROUP + half * LANES
                                          : block_at(format, at, group + 1) - LANES);
        values[half] = vf_look_up(table, high ? vi_shift_right(bytes, 4) : bytes);
    }
}
#endif

MBD_INLINE void unpacked_values(mbd_format format, const unpacked *span, const uint8_t *at,
                                size_t group, vfloat values[GROUP_VECTORS]) {
#ifdef MBD_LOOKS_UP_FLOATS
    if (looks_up_values(format)) {
        look_up_values(format, span, at, group, values);
        return;
    }
#endif
    MBD_UNROLL
    for (size_t v = 0; v < GROUP_VECTORS; v++)
        values[v] =
            scale_codes(format, span, at, group, v, unpacked_codes(format, span, at, group, v));
}

/* Groups that are decoded together, so that it is known which half of a byte each one takes. */
MBD_INLINE size_t groups_together(mbd_format format) {
    return looks_up_values(format) && is_k_quant(format) ? 2 : 1;
}

#endif
