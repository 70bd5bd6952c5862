/* The thin layer for AVX2 with FMA and F16C. Another instruction set offers these same names. */
#ifndef MBD_KERNELS_AVX2_VECTOR_H
#define MBD_KERNELS_AVX2_VECTOR_H

#include <immintrin.h>

#include "base/arith.h"

#define MBD_ISA avx2

enum { LANES = 8 };

typedef __m256 vfloat;
typedef __m256i vint;

/* Fixes a value in a register here, so that the compiler does not regroup a sum and then spill. */
#define VECTOR_PIN(value) __asm__("" : "+x"(value))

/* The same, and the compiler keeps these in the order in which they are written. */
#define VECTOR_PIN_IN_ORDER(value) __asm__ volatile("" : "+x"(value))

/* Floats */

MBD_INLINE vfloat vf_all(float value) {
    return _mm256_set1_ps(value);
}
/* Pinned, or gcc multiplies two such values as scalars and then has to spread the product. */
MBD_INLINE vfloat vf_load_all(const void *at) {
    vfloat v = vf_all(mbd_load_f32(at));
    VECTOR_PIN(v);
    return v;
}
MBD_INLINE vfloat vf_load(const void *at) {
    return _mm256_loadu_ps(at);
}
MBD_INLINE void vf_store(void *at, vfloat v) {
    _mm256_storeu_ps(at, v);
}
MBD_INLINE vfloat vf_add(vfloat a, vfloat b) {
    return _mm256_add_ps(a, b);
}
MBD_INLINE vfloat vf_multiply(vfloat a, vfloat b) {
    return _mm256_mul_ps(a, b);
}
MBD_INLINE vfloat vf_divide(vfloat a, vfloat b) {
    return _mm256_div_ps(a, b);
}

/* a * b + c, rounded once. */
MBD_INLINE vfloat vf_fma(vfloat a, vfloat b, vfloat c) {
    return _mm256_fmadd_ps(a, b, c);
}

/* NaN if either is. The instruction gives its second operand then, so only the first needs help. */
MBD_INLINE vfloat vf_max(vfloat best, vfloat next) {
    return _mm256_or_ps(_mm256_max_ps(next, best), _mm256_cmp_ps(next, next, _CMP_UNORD_Q));
}

/* NaN stays NaN. */
MBD_INLINE vfloat vf_clamp(vfloat v, float least, float most) {
    return _mm256_min_ps(vf_all(most), _mm256_max_ps(vf_all(least), v));
}

/* Zeroes all but the last `count` lanes. */
MBD_INLINE vfloat vf_keep_last(vfloat v, int count) {
    const vint from_end = _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0);
    return _mm256_and_ps(
        v, _mm256_castsi256_ps(_mm256_cmpgt_epi32(_mm256_set1_epi32(count), from_end)));
}

MBD_INLINE vfloat vf_set_lane(vfloat v, int lane, float value) {
    const vint chosen =
        _mm256_cmpeq_epi32(_mm256_set1_epi32(lane), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return _mm256_blendv_ps(v, vf_all(value), _mm256_castsi256_ps(chosen));
}

MBD_INLINE float vf_sum(vfloat v) {
    const __m128 four = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

MBD_INLINE vfloat vf_from_int(vint v) {
    return _mm256_cvtepi32_ps(v);
}
MBD_INLINE vfloat vf_from_bits(vint v) {
    return _mm256_castsi256_ps(v);
}
MBD_INLINE vint vf_bits(vfloat v) {
    return _mm256_castps_si256(v);
}

/* Narrow floats: each load reads exactly LANES values. */

MBD_INLINE __m128i load_8_bytes(const void *at) {
    return _mm_loadl_epi64(at);
}
MBD_INLINE __m128i load_16_bytes(const void *at) {
    return _mm_loadu_si128(at);
}

MBD_INLINE vfloat vf_load_f16(const void *at) {
    return _mm256_cvtph_ps(load_16_bytes(at));
}

MBD_INLINE vfloat vf_all_f16(const void *at) {
    return _mm256_cvtph_ps(_mm_set1_epi16((short)mbd_load_u16(at)));
}

/* Two neighbouring f16 values, repeated across the lanes. */
MBD_INLINE vfloat vf_load_f16_pairs(const void *at) {
    return _mm256_cvtph_ps(_mm_castps_si128(_mm256_castps256_ps128(vf_load_all(at))));
}

/* The first, or the second, of such a pair in every lane. */
MBD_INLINE vfloat vf_first_of_pairs(vfloat pairs) {
    return _mm256_moveldup_ps(pairs);
}
MBD_INLINE vfloat vf_second_of_pairs(vfloat pairs) {
    return _mm256_movehdup_ps(pairs);
}

MBD_INLINE vfloat vf_load_f32_pairs(const void *at) {
    vfloat pairs = _mm256_castpd_ps(_mm256_set1_pd(mbd_load_f64(at)));
    VECTOR_PIN(pairs);
    return pairs;
}

MBD_INLINE vfloat vf_load_bf16(const void *at) {
    const vint to_high_halves = _mm256_setr_epi32(0x01008080, 0x03028080, 0x05048080, 0x07068080,
                                                  0x09088080, 0x0b0a8080, 0x0d0c8080, 0x0f0e8080);
    return vf_from_bits(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_16_bytes(at)), to_high_halves));
}

/* E5M2 is the top byte of an f16. */
MBD_INLINE vfloat vf_load_e5m2(const void *at) {
    return _mm256_cvtph_ps(_mm_unpacklo_epi8(_mm_setzero_si128(), load_8_bytes(at)));
}

/* Shifted into an f16, E4M3 is 256 times too small. Its NaN is the one code where adding one
 * carries into the spare exponent bit, and that carry is kept. */
MBD_INLINE vfloat vf_load_e4m3(const void *at) {
    const __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(load_8_bytes(at)), 7);
    const __m128i spare_bit = _mm_set1_epi16(0x4000);
    const __m128i flip = _mm_and_si128(_mm_add_epi16(shifted, _mm_set1_epi16(0x80)), spare_bit);
    return vf_multiply(_mm256_cvtph_ps(_mm_xor_si128(shifted, flip)), vf_all(256));
}

/* Groups of 32 FP8 values */

/* `low` and `high` are f16 values as unpacking 32 bytes leaves them. */
MBD_INLINE void widen_unpacked(vint low, vint high, vfloat values[4]) {
    values[0] = _mm256_cvtph_ps(_mm256_castsi256_si128(low));
    values[1] = _mm256_cvtph_ps(_mm256_castsi256_si128(high));
    values[2] = _mm256_cvtph_ps(_mm256_extracti128_si256(low, 1));
    values[3] = _mm256_cvtph_ps(_mm256_extracti128_si256(high, 1));
}

MBD_INLINE void vf_load_e5m2_group(const void *at, vfloat values[4]) {
    const vint bytes = _mm256_loadu_si256(at);
    const vint zero = _mm256_setzero_si256();
    widen_unpacked(_mm256_unpacklo_epi8(zero, bytes), _mm256_unpackhi_epi8(zero, bytes), values);
}

/* The values are 256 times too small, and a NaN is wrong but leaves its mark in `nans`. */
MBD_INLINE void vf_load_e4m3_group(const void *at, vfloat values[4], vint *nans) {
    const vint bytes = _mm256_loadu_si256(at);
    const vint doubled = _mm256_add_epi8(bytes, bytes);
    *nans = _mm256_max_epu8(*nans, doubled);
    const vint zero = _mm256_setzero_si256();
    const vint no_spare_bit = _mm256_set1_epi16(~0x4000);
    widen_unpacked(
        _mm256_and_si256(_mm256_srai_epi16(_mm256_unpacklo_epi8(zero, bytes), 1), no_spare_bit),
        _mm256_and_si256(_mm256_srai_epi16(_mm256_unpackhi_epi8(zero, bytes), 1), no_spare_bit),
        values);
}

MBD_INLINE bool vi_noted_nan(vint nans) {
    return _mm256_movemask_epi8(_mm256_cmpeq_epi8(nans, _mm256_set1_epi8(-2))) != 0;
}

/* 32-bit integers */

MBD_INLINE vint vi_all(int32_t value) {
    return _mm256_set1_epi32(value);
}
MBD_INLINE vint vi_load(const void *at) {
    return _mm256_loadu_si256(at);
}
MBD_INLINE vint vi_load_all(const void *at) {
    return vf_bits(vf_load_all(at));
}
MBD_INLINE vint vi_add(vint a, vint b) {
    return _mm256_add_epi32(a, b);
}
MBD_INLINE vint vi_subtract(vint a, vint b) {
    return _mm256_sub_epi32(a, b);
}
MBD_INLINE vint vi_multiply(vint a, vint b) {
    return _mm256_mullo_epi32(a, b);
}
MBD_INLINE vint vi_min_unsigned(vint a, vint b) {
    return _mm256_min_epu32(a, b);
}
MBD_INLINE vint vi_and(vint a, vint b) {
    return _mm256_and_si256(a, b);
}
MBD_INLINE vint vi_xor(vint a, vint b) {
    return _mm256_xor_si256(a, b);
}
MBD_INLINE vint vi_shift_left(vint v, int bits) {
    return _mm256_slli_epi32(v, bits);
}
MBD_INLINE vint vi_shift_right(vint v, int bits) {
    return _mm256_srli_epi32(v, bits);
}
MBD_INLINE vint vi_load_i16(const void *at) {
    return _mm256_cvtepi16_epi32(load_16_bytes(at));
}
MBD_INLINE vint vi_load_u16(const void *at) {
    return _mm256_cvtepu16_epi32(load_16_bytes(at));
}
MBD_INLINE vint vi_load_i8(const void *at) {
    return _mm256_cvtepi8_epi32(load_8_bytes(at));
}
MBD_INLINE vint vi_load_u8(const void *at) {
    return _mm256_cvtepu8_epi32(load_8_bytes(at));
}

/* LANES nibbles, the low half of each byte first. */
MBD_INLINE vint vi_load_u4(const void *at) {
    const vint down = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
    return vi_and(_mm256_srlv_epi32(vi_load_all(at), down), vi_all(15));
}

MBD_INLINE vint vi_load_i4(const void *at) {
    const vint up = _mm256_setr_epi32(28, 24, 20, 16, 12, 8, 4, 0);
    return _mm256_srai_epi32(_mm256_sllv_epi32(vi_load_all(at), up), 28);
}

/* Ids, as 64-bit lanes that C's own operators work on */

typedef uint64_t vids __attribute__((vector_size(32)));

MBD_INLINE vids vids_load_i32(const void *at) {
    return (vids)_mm256_cvtepi32_epi64(load_16_bytes(at));
}

/* For lanes and a factor that are below 2^32. */
MBD_INLINE vids vids_multiply(vids v, uint32_t factor) {
    return (vids)_mm256_mul_epu32((vint)v, _mm256_set1_epi64x(factor));
}

MBD_INLINE vids vids_all(uint64_t value) {
    return (vids)_mm256_set1_epi64x((long long)value);
}
MBD_INLINE vids vids_load(const void *at) {
    return (vids)vi_load(at);
}
MBD_INLINE void vids_store(void *at, vids v) {
    _mm256_storeu_si256(at, (vint)v);
}

/* The products of the lanes' low halves. */
MBD_INLINE vids vids_multiply_lanes(vids a, vids b) {
    return (vids)_mm256_mul_epu32((vint)a, (vint)b);
}

/* The low, or high, halves of two vectors' lanes, in the order that vids_unpack undoes. */
MBD_INLINE vint vids_pack_low(const vids v[2]) {
    return vf_bits(_mm256_shuffle_ps((vfloat)v[0], (vfloat)v[1], 0x88));
}
MBD_INLINE vint vids_pack_high(const vids v[2]) {
    return vf_bits(_mm256_shuffle_ps((vfloat)v[0], (vfloat)v[1], 0xdd));
}
MBD_INLINE vids vids_unpack(vint v, int which) {
    return (vids)(which ? _mm256_unpackhi_epi32(v, vi_all(0))
                        : _mm256_unpacklo_epi32(v, vi_all(0)));
}

MBD_INLINE vids vids_where_negative(vids test, vids then, vids otherwise) {
    return (vids)_mm256_blendv_pd((__m256d)otherwise, (__m256d)then, (__m256d)test);
}

MBD_INLINE bool vids_any_negative(vids v) {
    return _mm256_movemask_pd((__m256d)v) != 0;
}

/* out[k] = words[picked[k]]. Blending eight loads is faster than the gather instruction. */
MBD_INLINE void copy_eight_words(const uint8_t *words, const uint64_t picked[8], uint8_t *out) {
    vfloat pairs[4];
    for (int k = 0; k < 4; k++)
        pairs[k] = _mm256_blend_ps(vf_load_all(words + 4 * picked[2 * k]),
                                   vf_load_all(words + 4 * picked[2 * k + 1]), 0xaa);
    vf_store(out, _mm256_blend_ps(_mm256_blend_ps(pairs[0], pairs[1], 0xcc),
                                  _mm256_blend_ps(pairs[2], pairs[3], 0xcc), 0xf0));
}

/* Transposes the 4 x 4 words in each half of four vectors. */
MBD_INLINE void transpose_halves(vint words[4]) {
    const vint low01 = _mm256_unpacklo_epi32(words[0], words[1]);
    const vint low23 = _mm256_unpacklo_epi32(words[2], words[3]);
    const vint high01 = _mm256_unpackhi_epi32(words[0], words[1]);
    const vint high23 = _mm256_unpackhi_epi32(words[2], words[3]);
    words[0] = _mm256_unpacklo_epi64(low01, low23);
    words[1] = _mm256_unpackhi_epi64(low01, low23);
    words[2] = _mm256_unpacklo_epi64(high01, high23);
    words[3] = _mm256_unpackhi_epi64(high01, high23);
}

/* One half of a vector of bf16, without moving any between the vector's two sides. */
MBD_INLINE vfloat vf_bf16_in_place(vint values, int half) {
    const vint zero = _mm256_setzero_si256();
    return vf_from_bits(half ? _mm256_unpackhi_epi16(zero, values)
                             : _mm256_unpacklo_epi16(zero, values));
}

MBD_INLINE void vf_order_bf16_sums(vfloat sums[2]) {
    const vfloat first = _mm256_permute2f128_ps(sums[0], sums[1], 0x20);
    sums[1] = _mm256_permute2f128_ps(sums[0], sums[1], 0x31);
    sums[0] = first;
}

/* Nibble k of each word, times 16^k because it is not shifted down. The top one has to be. */
MBD_INLINE vfloat vf_nibble_in_place(vint words, int k) {
    return vf_from_int(k == 7 ? vi_shift_right(words, 28) : vi_and(words, vi_all(15 << 4 * k)));
}

/* Turns sums of vf_nibble_in_place for each k into sums of the nibbles in memory order. */
MBD_INLINE void vf_order_nibble_sums(vfloat sums[8]) {
    for (int k = 1; k < 7; k++)
        sums[k] = vf_multiply(sums[k], vf_all(1.0F / (float)(1 << 4 * k)));
    vint words[2][4];
    for (int k = 0; k < 8; k++)
        words[k / 4][k % 4] = vf_bits(sums[k]);
    transpose_halves(words[0]);
    transpose_halves(words[1]);
    for (int k = 0; k < 4; k++) {
        sums[k] = vf_from_bits(_mm256_permute2x128_si256(words[0][k], words[1][k], 0x20));
        sums[k + 4] = vf_from_bits(_mm256_permute2x128_si256(words[0][k], words[1][k], 0x31));
    }
}

/* One lane from each of LANES rows */

/* Lane r of words[k] is the k-th four bytes at rows[r] + offset. */
MBD_INLINE void vi_load_transposed(const uint8_t *const rows[LANES], int64_t offset,
                                   vint words[4]) {
    for (int r = 0; r < 4; r++)
        words[r] = _mm256_inserti128_si256(_mm256_castsi128_si256(load_16_bytes(rows[r] + offset)),
                                           load_16_bytes(rows[r + 4] + offset), 1);
    transpose_halves(words);
}

/* The integer units have little else to do, so they collect the halves. */
MBD_INLINE vfloat vf_gather_f16(const uint8_t *const rows[LANES], int64_t offset) {
    uint64_t fours[2] = {0, 0};
    for (int r = 0; r < LANES; r++)
        fours[r / 4] |= (uint64_t)mbd_load_u16(rows[r] + offset) << 16 * (r % 4);
    return _mm256_cvtph_ps(_mm_set_epi64x((long long)fours[1], (long long)fours[0]));
}

/* Integer dot products. Each lane of a word holds four bytes of one row's levels.
 *
 * A word is split in two halves: its low and high nibbles, or its even and odd bytes. Each half
 * meets four bytes of x, which are four values for nibbles. For bytes they are two 16-bit values,
 * because the instruction that multiplies bytes saturates on two large products. */

MBD_INLINE int dot_x_value_bytes(int bits) {
    return bits / 4;
}

MBD_INLINE vint dot_half(int bits, vint word, int half) {
    if (bits == 4)
        return vi_and(half ? _mm256_srli_epi16(word, 4) : word, _mm256_set1_epi8(15));
    return half ? _mm256_srli_epi16(word, 8) : vi_and(word, _mm256_set1_epi16(255));
}

/* Nibbles are summed in 16 bits, which a whole group fits: 16 * 15 * 128 < 2^15. */
MBD_INLINE vint dot_start(int bits, vint half, vint x) {
    return bits == 4 ? _mm256_maddubs_epi16(half, x) : _mm256_madd_epi16(half, x);
}

MBD_INLINE vint dot_continue(int bits, vint sum, vint half, vint x) {
    const vint products = dot_start(bits, half, x);
    return bits == 4 ? _mm256_add_epi16(sum, products) : vi_add(sum, products);
}

MBD_INLINE vint dot_finish(int bits, vint sum) {
    return bits == 4 ? _mm256_madd_epi16(sum, _mm256_set1_epi16(1)) : sum;
}

#endif
