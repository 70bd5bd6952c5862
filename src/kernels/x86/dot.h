/* Integer dot products on x86-64. Part of vector.h. */
#ifndef MBD_KERNELS_X86_DOT_H
#define MBD_KERNELS_X86_DOT_H

#ifndef MBD_WITH_VNNI
enum { HAS_VNNI = false };
#else
enum { HAS_VNNI = true };
#if MBD_LANES == 16
#define VNNI_OP(name) _mm512_##name##_epi32
#else
#define VNNI_OP(name) _mm256_##name##_avx_epi32
#endif

/* Adds four exact products of an unsigned byte and a signed one to each lane. */
MBD_INLINE vint vi_dot_bytes(vint sum, vint unsigned_bytes, vint signed_bytes) {
    return VNNI_OP(dpbusd)(sum, unsigned_bytes, signed_bytes);
}
#endif

/* Adds two products of signed 16-bit values to each lane. */
MBD_INLINE vint vi_dot_shorts(vint sum, vint a, vint b) {
#ifdef MBD_WITH_VNNI
    return VNNI_OP(dpwssd)(sum, a, b);
#else
    return vi_add(sum, OP(madd_epi16)(a, b));
#endif
}

/* Counts of set bits. MOST_BIT_COUNTS of them can be added up before they are finished as a count
 * for each word. Without an instruction for it they are for each byte, from a table of nibbles. */
#ifdef MBD_WITH_POPCOUNT
enum { MOST_BIT_COUNTS = 1 << 20 };
MBD_INLINE vint vi_count_bits(vint v) {
    return _mm512_popcnt_epi32(v);
}
MBD_INLINE vint vi_finish_bit_counts(vint counts) {
    return counts;
}
#else
enum { MOST_BIT_COUNTS = 255 / 8 };
MBD_INLINE vint vi_count_bits(vint v) {
    static const uint8_t ones[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    const vint low = vi_all(0x0f0f0f0f);
    return vi_add(OP(shuffle_epi8)(vi_repeat_block(ones), vi_and(v, low)),
                  OP(shuffle_epi8)(vi_repeat_block(ones), vi_and(vi_shift_right(v, 4), low)));
}
MBD_INLINE vint vi_finish_bit_counts(vint counts) {
    return OP(madd_epi16)(OP(maddubs_epi16)(counts, OP(set1_epi8)(1)), OP(set1_epi16)(1));
}
#endif

/* Each lane of a word holds four of one row's levels, which are unsigned and have `bits` bits. A
 * word meets four bytes of x in each step.
 *
 * Without VNNI, the instruction that multiplies bytes saturates on two large products. So whole
 * bytes go in two pieces, the even and the odd ones, and x has 16 bits for them. */

typedef vint vdot_x;

MBD_INLINE vdot_x dot_load_x(const uint8_t *base, int word) {
    vfloat x = vf_all(mbd_load_f32(base + 4 * word));
    VECTOR_PIN(x);
    return vf_bits(x);
}

/* What dot_piece takes off each level. */
MBD_INLINE int dot_level_shift(int bits) {
    (void)bits;
    return 0;
}

MBD_INLINE int dot_pieces(int bits) {
    return bits == 8 && !HAS_VNNI ? 2 : 1;
}

MBD_INLINE vint dot_piece(int bits, vint word, int piece) {
    if (dot_pieces(bits) == 1)
        return word;
    return piece ? OP(srli_epi16)(word, 8) : vi_and(word, OP(set1_epi16)(255));
}

/* Otherwise they are summed in 16 bits for as long as they can be: 8 * 2 * 15 * 128 < 2^15. */
MBD_INLINE bool dot_sums_are_whole(int bits) {
    return bits == 8 || HAS_VNNI;
}
MBD_INLINE int dot_most_steps(int bits) {
    return dot_sums_are_whole(bits) ? 16 : 128 >> bits;
}

MBD_INLINE vint dot_continue(int bits, vint sum, vint piece, vdot_x x) {
#ifdef MBD_WITH_VNNI
    (void)bits;
    return vi_dot_bytes(sum, piece, x);
#else
    return bits == 8 ? vi_dot_shorts(sum, piece, x)
                     : OP(add_epi16)(sum, OP(maddubs_epi16)(piece, x));
#endif
}

MBD_INLINE vint dot_start(int bits, vint piece, vdot_x x) {
    return dot_continue(bits, vi_all(0), piece, x);
}

MBD_INLINE vint dot_finish(int bits, vint sum) {
    return dot_sums_are_whole(bits) ? sum : OP(madd_epi16)(sum, OP(set1_epi16)(1));
}

#ifndef MBD_WITH_VNNI
/* Finishing is a multiplication, so it can as well apply a small scale, which each lane has twice.
 */
#define MBD_FINISHES_WITH_SCALES
MBD_INLINE vint dot_finish_with(vint sum, vint scales) {
    return OP(madd_epi16)(sum, scales);
}

/* Byte `index` of each word, as such a scale. */
MBD_INLINE vint dot_scale_from_byte(vint words, int index, bool is_signed) {
    const vwords picks = ((vwords)lane_numbers() % 4 * 4 + index) * 0x00010001;
    return is_signed ? OP(srai_epi16)(OP(shuffle_epi8)(words, (vint)(picks << 8 | 0x00800080)), 8)
                     : OP(shuffle_epi8)(words, (vint)(picks | 0x80008000));
}
#endif

/* The bits of each byte from bit `from` on, moved down. */
MBD_INLINE vint vi_top_of_bytes(vint v, int from) {
    return vi_and(vi_shift_right(v, from), vi_all((int32_t)((0xffU >> from) * 0x01010101U)));
}

/* `into`, which is 0 under the mask, with the bits that `v` has there. */
MBD_INLINE vint vi_merge_bits(vint into, vint v, uint32_t mask) {
    return vi_or(into, vi_and(v, vi_all((int32_t)mask)));
}

/* In each block, byte i becomes byte indices[i] of the table. Indices go from 0 to 15. */
MBD_INLINE vint vi_lookup_bytes(vint table, vint indices) {
    return OP(shuffle_epi8)(table, indices);
}

#endif
