/* The thin layer for x86-64. AVX2 and AVX-512 spell most operations alike but for a prefix, which
 * OP adds. The rest are in a header for each width. */
#ifndef MBD_KERNELS_X86_VECTOR_H
#define MBD_KERNELS_X86_VECTOR_H

#include <immintrin.h>

/* vhalf is half a vector, and holds LANES values of 16 bits. */
#if MBD_LANES == 16
typedef __m512 vfloat;
typedef __m512i vint;
typedef __m256i vhalf;
enum { REGISTERS = 32 };
#define OP(name) _mm512_##name
#define HALF_OP(name) _mm256_##name
#else
typedef __m256 vfloat;
typedef __m256i vint;
typedef __m128i vhalf;
enum { REGISTERS = 16 };
#define OP(name) _mm256_##name
#define HALF_OP(name) _mm_##name
#endif

/* An emulated vector fits no register. */
#ifndef VECTOR_REGISTER
#define VECTOR_REGISTER "+v"
#endif

/* Fixes a value in a register here, so that the compiler does not regroup a sum and then spill. */
#define VECTOR_PIN(value) __asm__("" : VECTOR_REGISTER(value))

/* The same, and the compiler keeps these in the order in which they are written. */
#define VECTOR_PIN_IN_ORDER(value) __asm__ volatile("" : VECTOR_REGISTER(value))

#include "kernels/vector_generic.h"

typedef vhalf __attribute__((aligned(1), may_alias)) unaligned_vhalf;

MBD_INLINE __m128i load_8_bytes(const void *at) {
    return _mm_loadl_epi64(at);
}
MBD_INLINE __m128i load_16_bytes(const void *at) {
    return _mm_loadu_si128(at);
}
MBD_INLINE vhalf load_half(const void *at) {
    return *(const unaligned_vhalf *)at;
}
MBD_INLINE __m128i load_byte_a_lane(const void *at) {
    return LANES == 16 ? load_16_bytes(at) : load_8_bytes(at);
}

MBD_INLINE vfloat vf_all(float value) {
    return OP(set1_ps)(value);
}

#if MBD_LANES == 16
#include "kernels/x86/avx512.h"
#else
#include "kernels/x86/avx2.h"
#endif
#include "kernels/x86/dot.h"
#include "kernels/x86/subnormals.h"

/* Floats */

/* a * b + c, rounded once. */
MBD_INLINE vfloat vf_fma(vfloat a, vfloat b, vfloat c) {
    return OP(fmadd_ps)(a, b, c);
}

/* NaN stays NaN. */
MBD_INLINE vfloat vf_clamp(vfloat v, float least, float most) {
    return OP(min_ps)(vf_all(most), OP(max_ps)(vf_all(least), v));
}

MBD_INLINE float vf_sum(vfloat v) {
    const __m256 eight = fold_to_eight(v);
    const __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

/* Narrow floats: each load reads exactly LANES values. */

MBD_INLINE vfloat vf_load_f16(const void *at) {
    return OP(cvtph_ps)(load_half(at));
}

/* These round to nearest even. */
MBD_INLINE void vf_store_f16(void *at, vfloat v) {
    *(unaligned_vhalf *)at = OP(cvtps_ph)(v, _MM_FROUND_TO_NEAREST_INT);
}
#ifdef MBD_WITH_BF16
MBD_INLINE void vf_store_bf16(void *at, vfloat v) {
    *(unaligned_vhalf *)at = (vhalf)_mm512_cvtneps_pbh(v);
}
#endif

MBD_INLINE vfloat vf_all_f16(const void *at) {
    return OP(cvtph_ps)(HALF_OP(set1_epi16)((short)mbd_load_u16(at)));
}

/* Two neighbouring values, repeated across the lanes. */
MBD_INLINE vfloat vf_load_f16_pairs(const void *at) {
    vfloat words = vf_all(mbd_load_f32(at));
    VECTOR_PIN(words);
    return OP(cvtph_ps)(half_of(vf_bits(words), 0));
}
MBD_INLINE vfloat vf_load_f32_pairs(const void *at) {
    vfloat pairs = OP(castpd_ps)(OP(set1_pd)(mbd_load_f64(at)));
    VECTOR_PIN(pairs);
    return pairs;
}

/* The first, or the second, of such a pair in every lane. */
MBD_INLINE vfloat vf_first_of_pairs(vfloat pairs) {
    return OP(moveldup_ps)(pairs);
}
MBD_INLINE vfloat vf_second_of_pairs(vfloat pairs) {
    return OP(movehdup_ps)(pairs);
}

/* Shifted into an f16, E4M3 is 256 times too small. Its NaN is the one code where adding one
 * carries into the spare exponent bit, and that carry is kept. */
MBD_INLINE vfloat vf_load_e4m3(const void *at) {
    const vhalf shifted = HALF_OP(slli_epi16)(HALF_OP(cvtepi8_epi16)(load_byte_a_lane(at)), 7);
    const vhalf spare_bit = HALF_OP(set1_epi16)(0x4000);
    const vhalf flip = HALF_OP(add_epi16)(shifted, HALF_OP(set1_epi16)(0x80)) & spare_bit;
    return vf_multiply(OP(cvtph_ps)(shifted ^ flip), vf_all(256));
}

/* Integers */

MBD_INLINE vint vi_min_unsigned(vint a, vint b) {
    return OP(min_epu32)(a, b);
}
MBD_INLINE vint vi_load_i16(const void *at) {
    return OP(cvtepi16_epi32)(load_half(at));
}
MBD_INLINE vint vi_load_u16(const void *at) {
    return OP(cvtepu16_epi32)(load_half(at));
}
MBD_INLINE vint vi_load_i8(const void *at) {
    return OP(cvtepi8_epi32)(load_byte_a_lane(at));
}
MBD_INLINE vint vi_load_u8(const void *at) {
    return OP(cvtepu8_epi32)(load_byte_a_lane(at));
}

/* In each block, alternates elements of `size` bytes from the first, or the second, 8 bytes. */
MBD_INLINE vint vi_interleave(int size, vint a, vint b, int second) {
    if (size == 1)
        return second ? OP(unpackhi_epi8)(a, b) : OP(unpacklo_epi8)(a, b);
    if (size == 2)
        return second ? OP(unpackhi_epi16)(a, b) : OP(unpacklo_epi16)(a, b);
    if (size == 4)
        return second ? OP(unpackhi_epi32)(a, b) : OP(unpacklo_epi32)(a, b);
    return second ? OP(unpackhi_epi64)(a, b) : OP(unpacklo_epi64)(a, b);
}

/* Ids */

MBD_INLINE vids vids_load_i32(const void *at) {
    return (vids)OP(cvtepi32_epi64)(load_half(at));
}

/* The products of the lanes' low halves. */
MBD_INLINE vids vids_multiply_lanes(vids a, vids b) {
    return (vids)OP(mul_epu32)((vint)a, (vint)b);
}

/* In each block, the low, or high, halves of the first vector's lanes and then of the second's. */
MBD_INLINE vint vids_pack_low(const vids v[2]) {
    return vf_bits(OP(shuffle_ps)((vfloat)v[0], (vfloat)v[1], 0x88));
}
MBD_INLINE vint vids_pack_high(const vids v[2]) {
    return vf_bits(OP(shuffle_ps)((vfloat)v[0], (vfloat)v[1], 0xdd));
}

/* out[k] = words[picked[k]]. Blending eight loads is faster than the gather instruction. */
MBD_INLINE void copy_eight_words(const uint8_t *words, const uint64_t picked[8], uint8_t *out) {
    __m256 pairs[4];
    MBD_UNROLL
    for (int k = 0; k < 4; k++) {
        __m256 first = _mm256_set1_ps(mbd_load_f32(words + 4 * picked[2 * k]));
        __m256 second = _mm256_set1_ps(mbd_load_f32(words + 4 * picked[2 * k + 1]));
        VECTOR_PIN(first);
        VECTOR_PIN(second);
        pairs[k] = _mm256_blend_ps(first, second, 0xaa);
    }
    const __m256 low = _mm256_blend_ps(pairs[0], pairs[1], 0xcc);
    const __m256 high = _mm256_blend_ps(pairs[2], pairs[3], 0xcc);
    _mm256_storeu_ps((void *)out, _mm256_blend_ps(low, high, 0xf0));
}

/* One value from each of LANES rows. */
MBD_INLINE vfloat vf_gather_f16(const uint8_t *const rows[LANES], int64_t offset) {
    uint64_t fours[BLOCKS];
    gather_halves(rows, offset, fours);
    return OP(cvtph_ps)(half_from_longs(fours));
}

#endif
