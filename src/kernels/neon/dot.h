/* Integer dot products on arm64. Part of vector.h.
 *
 * Each lane of a word holds four of one row's levels, which are unsigned and have `bits` bits. A
 * word meets x in one or two pieces, a step for each. */
#ifndef MBD_KERNELS_NEON_DOT_H
#define MBD_KERNELS_NEON_DOT_H

/* Byte i becomes table[indices[i]], for indices below 16. */
MBD_INLINE vint vi_lookup_bytes(vint table, vint indices) {
    return vi_pick_bytes(table, indices);
}

/* Counts of set bits, for each byte. This many can be added up before they are finished as a count
 * for each word. */
enum { MOST_BIT_COUNTS = 255 / 8 };
MBD_INLINE vint vi_count_bits(vint v) {
    return (vint)vcntq_u8((uint8x16_t)v);
}
MBD_INLINE vint vi_finish_bit_counts(vint counts) {
    return (vint)vpaddlq_u16(vpaddlq_u8((uint8x16_t)counts));
}

/* The bits of each byte from bit `from` on, moved down. */
MBD_INLINE vint vi_top_of_bytes(vint v, int from) {
    return (vint)((uint8x16_t)v >> from);
}

/* `into`, which is 0 under the mask, with the bits that `v` has there. */
MBD_INLINE vint vi_merge_bits(vint into, vint v, uint32_t mask) {
    return vbslq_s32(vdupq_n_u32(mask), v, into);
}

/* Only i8mm multiplies unsigned bytes by signed ones. Without it, whole bytes are made signed. */
MBD_INLINE int dot_level_shift(int bits) {
#ifdef MBD_WITH_I8MM
    (void)bits;
    return 0;
#else
    return bits == 8 ? 128 : 0;
#endif
}

MBD_INLINE vint shifted_levels(int bits, vint word) {
    return dot_level_shift(bits) ? word ^ (int32_t)0x80808080 : word;
}

#ifdef MBD_WITH_DOTPROD

/* Sums begin at the bits of the f32 1.5 * 2^23, whose last place is worth 1. No group's sum reaches
 * 2^22, so one subtraction then converts it, on any pipe. */
#define MBD_DOT_BIAS 0x4b400000

/* A step takes its four bytes of x from a lane, so one load serves four steps. */
typedef struct vdot_x {
    int8x16_t words;
    int lane;
} vdot_x;

MBD_INLINE vdot_x dot_load_x(const uint8_t *base, int word) {
    return (vdot_x){(int8x16_t)vi_load(base + word / 4 * 16), word % 4};
}

MBD_INLINE int dot_pieces(int bits) {
    (void)bits;
    return 1;
}
MBD_INLINE int dot_most_steps(int bits) {
    (void)bits;
    return 16;
}
MBD_INLINE bool dot_sums_are_whole(int bits) {
    (void)bits;
    return true;
}

MBD_INLINE vint dot_piece(int bits, vint word, int piece) {
    (void)piece;
    return shifted_levels(bits, word);
}

#define BY_LANE(dot, type)                             \
    (x.lane == 0   ? dot(sum, (type)piece, x.words, 0) \
     : x.lane == 1 ? dot(sum, (type)piece, x.words, 1) \
     : x.lane == 2 ? dot(sum, (type)piece, x.words, 2) \
                   : dot(sum, (type)piece, x.words, 3))

MBD_INLINE vint dot_continue(int bits, vint sum, vint piece, vdot_x x) {
#ifdef MBD_WITH_I8MM
    if (bits == 8)
        return BY_LANE(vusdotq_laneq_s32, uint8x16_t);
#endif
    (void)bits;
    return BY_LANE(vdotq_laneq_s32, int8x16_t);
}

#undef BY_LANE

/* For a group of whole bytes in each of LANES rows, the dot products with its values of x. A lane
 * need not be a row until the end, and pairwise sums are cheaper than a transposition. Without
 * i8mm, unsigned codes count as 128 less. */
MBD_INLINE vint dot_along_rows(bool is_signed, const uint8_t *const rows[LANES], int64_t offset,
                               const uint8_t *x) {
    vint sums[LANES];
    MBD_UNROLL
    for (int i = 0; i < 2 * LANES; i++) {
        const int at = i / LANES * VECTOR_BYTES;
        const vint codes = vi_load(rows[i % LANES] + offset + at);
        const int8x16_t xs = (int8x16_t)vi_load(x + at);
        const vint sum = at ? sums[i % LANES] : vi_all(0);
        sums[i % LANES] =
            vdotq_s32(sum, (int8x16_t)(is_signed ? codes : shifted_levels(8, codes)), xs);
#ifdef MBD_WITH_I8MM
        if (!is_signed)
            sums[i % LANES] = vusdotq_s32(sum, (uint8x16_t)codes, xs);
#endif
    }
    return vpaddq_s32(vpaddq_s32(sums[0], sums[1]), vpaddq_s32(sums[2], sums[3]));
}

#ifdef MBD_WITH_I8MM

/* Each half of `levels` is eight columns of a row, and each half of `x` those of a vector. Lane
 * 2 * r + v gets row r by vector v. */
MBD_INLINE vint dot_pairs(vint sums, vint levels, vint x) {
    return vusmmlaq_s32(sums, (uint8x16_t)levels, (int8x16_t)x);
}

/* words[k] alternates word k at `a` with word k at `b`. */
MBD_INLINE void vi_load_two_pairs(const uint8_t *a, const uint8_t *b, vint words[2]) {
    const vint both = vi_interleave(4, vi_load(a), vi_load(b), 0);
    words[0] = vi_interleave(8, both, both, 0);
    words[1] = vi_interleave(8, both, both, 1);
}

#endif

#else

/* The pieces are a word's even and odd bytes, as 16-bit values, and x has 16 bits too. */
typedef int16x8_t vdot_x;

MBD_INLINE vdot_x dot_load_x(const uint8_t *base, int word) {
    return (vdot_x)vi_all((int32_t)mbd_load_u32(base + 4 * word));
}

MBD_INLINE int dot_pieces(int bits) {
    (void)bits;
    return 2;
}

/* Smaller levels are summed in 16 bits for as long as they can be: 8 * 15 * 255 < 2^15. */
MBD_INLINE bool dot_sums_are_whole(int bits) {
    return bits == 8;
}
MBD_INLINE int dot_most_steps(int bits) {
    return dot_sums_are_whole(bits) ? 16 : 128 >> bits;
}

MBD_INLINE vint dot_piece(int bits, vint word, int piece) {
    const int16x8_t pairs = (int16x8_t)shifted_levels(bits, word);
    if (piece)
        return (vint)(pairs >> 8);
    return (vint)(bits == 8 ? vshrq_n_s16(vshlq_n_s16(pairs, 8), 8) : pairs & 0xff);
}

/* One product of whole bytes fits 16 bits: 128 * 255 < 2^15. */
MBD_INLINE vint dot_continue(int bits, vint sum, vint piece, vdot_x x) {
    return dot_sums_are_whole(bits) ? vpadalq_s16(sum, (int16x8_t)piece * x)
                                    : (vint)vmlaq_s16((int16x8_t)sum, (int16x8_t)piece, x);
}

#endif

MBD_INLINE vint dot_start(int bits, vint piece, vdot_x x) {
    return dot_continue(bits, vi_all(0), piece, x);
}

MBD_INLINE vint dot_finish(int bits, vint sum) {
    return dot_sums_are_whole(bits) ? sum : vpaddlq_s16((int16x8_t)sum);
}

#endif
