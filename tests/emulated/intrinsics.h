/* Lets the real thin headers for AVX-512 and AVX-VNNI compile for a CPU that has only AVX2. SIMDe
 * stands in for most intrinsics. Those that its version 0.7.4 lacks are made here from the AVX2
 * instruction of the same name, once for each half. The build includes this ahead of each family.
 */
#ifndef TESTS_EMULATED_INTRINSICS_H
#define TESTS_EMULATED_INTRINSICS_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_CHECK_IMMEDIATE_CONSTANT
#include <simde/x86/avx512.h>

#define VECTOR_REGISTER "+m"

typedef union split_vector {
    __m512i whole;
    __m256i halves[2];
    __m128i blocks[4];
} split_vector;

#define BOTH_HALVES(low, high) ((split_vector){.halves = {(__m256i)(low), (__m256i)(high)}}.whole)
#define HALF(v, half) ((split_vector){.whole = (__m512i)(v)}.halves[half])

/* From 32 bytes, and from 16. */
#define WIDEN(name, v)                                    \
    BOTH_HALVES(_mm256_##name(_mm256_castsi256_si128(v)), \
                _mm256_##name(_mm256_extracti128_si256(v, 1)))
#define WIDEN_BYTES(name, v) BOTH_HALVES(_mm256_##name(v), _mm256_##name(_mm_srli_si128(v, 8)))
#define EACH_HALF_PS(name, v) \
    (__m512) BOTH_HALVES(_mm256_##name((__m256)HALF(v, 0)), _mm256_##name((__m256)HALF(v, 1)))

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#undef _mm512_cvtepi16_epi32
#define _mm512_cvtepi16_epi32(v) WIDEN(cvtepi16_epi32, v)
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32(v) WIDEN(cvtepu16_epi32, v)
#undef _mm512_cvtepi32_epi64
#define _mm512_cvtepi32_epi64(v) WIDEN(cvtepi32_epi64, v)
#undef _mm512_cvtepu32_epi64
#define _mm512_cvtepu32_epi64(v) WIDEN(cvtepu32_epi64, v)
#undef _mm512_cvtepu8_epi16
#define _mm512_cvtepu8_epi16(v) WIDEN(cvtepu8_epi16, v)
#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps(v) (__m512) WIDEN(cvtph_ps, v)
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32(v) WIDEN_BYTES(cvtepi8_epi32, v)
#undef _mm512_cvtepu8_epi32
#define _mm512_cvtepu8_epi32(v) WIDEN_BYTES(cvtepu8_epi32, v)
#undef _mm512_moveldup_ps
#define _mm512_moveldup_ps(v) EACH_HALF_PS(moveldup_ps, v)
#undef _mm512_movehdup_ps
#define _mm512_movehdup_ps(v) EACH_HALF_PS(movehdup_ps, v)
#undef _mm512_srav_epi32
#define _mm512_srav_epi32(v, bits)                            \
    BOTH_HALVES(_mm256_srav_epi32(HALF(v, 0), HALF(bits, 0)), \
                _mm256_srav_epi32(HALF(v, 1), HALF(bits, 1)))
#undef _mm512_alignr_epi8
#define _mm512_alignr_epi8(a, b, bytes)                            \
    BOTH_HALVES(_mm256_alignr_epi8(HALF(a, 0), HALF(b, 0), bytes), \
                _mm256_alignr_epi8(HALF(a, 1), HALF(b, 1), bytes))
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(v, rounding)                                \
    _mm256_set_m128i(_mm256_cvtps_ph((__m256)HALF(v, 1), rounding), \
                     _mm256_cvtps_ph((__m256)HALF(v, 0), rounding))

/* SIMDe has this one, under an alias with the wrong arguments. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

/* SIMDe rounds this one twice. */
#undef _mm512_fmadd_ps
#define _mm512_fmadd_ps(a, b, c) fused(a, b, c)
static inline __m512 fused(__m512 a, __m512 b, __m512 c) {
    split_vector result;
    for (int half = 0; half < 2; half++)
        result.halves[half] = (__m256i)_mm256_fmadd_ps((__m256)HALF(a, half), (__m256)HALF(b, half),
                                                       (__m256)HALF(c, half));
    return (__m512)result.whole;
}

/* These have no twin in AVX2. */
typedef int32_t sixteen_words __attribute__((vector_size(64)));
typedef int16_t sixteen_shorts __attribute__((vector_size(32)));
typedef int8_t sixteen_bytes __attribute__((vector_size(16)));
#undef _mm512_cvtepi32_epi16
#define _mm512_cvtepi32_epi16(v) \
    (__m256i) __builtin_convertvector((sixteen_words)(v), sixteen_shorts)
#undef _mm512_cvtepi32_epi8
#define _mm512_cvtepi32_epi8(v) (__m128i) __builtin_convertvector((sixteen_words)(v), sixteen_bytes)

#undef _mm512_alignr_epi64
#define _mm512_alignr_epi64(high, low, lanes) align_longs(high, low, lanes)
static inline __m512i align_longs(__m512i high, __m512i low, int lanes) {
    __m512i result;
    for (int i = 0; i < 8; i++)
        result[i] = i + lanes < 8 ? low[i + lanes] : high[i + lanes - 8];
    return result;
}

#undef _mm512_srav_epi64
#define _mm512_srav_epi64(v, bits) ((v) >> (bits))

/* As the real ones do, these touch no byte outside their masks. */
#undef _mm512_maskz_loadu_epi8
#define _mm512_maskz_loadu_epi8(mask, at) load_masked(mask, at)
static inline __m512i load_masked(uint64_t mask, const uint8_t *at) {
    __m512i result = {0};
    for (; mask; mask &= mask - 1)
        ((uint8_t *)&result)[__builtin_ctzll(mask)] = at[__builtin_ctzll(mask)];
    return result;
}
#undef _mm512_mask_storeu_epi8
#define _mm512_mask_storeu_epi8(at, mask, v) store_masked(at, mask, v)
static inline void store_masked(uint8_t *at, uint64_t mask, __m512i v) {
    for (; mask; mask &= mask - 1)
        at[__builtin_ctzll(mask)] = ((const uint8_t *)&v)[__builtin_ctzll(mask)];
}

/* Subnormals become zero, NaNs become quiet, and the rest round to nearest even. */
#undef _mm512_cvtneps_pbh
#define _mm512_cvtneps_pbh(v) round_to_bf16(v)
static inline sixteen_shorts round_to_bf16(__m512 values) {
    sixteen_shorts result;
    for (int i = 0; i < 16; i++) {
        const uint32_t bits = (uint32_t)((sixteen_words)values)[i];
        const uint32_t magnitude = bits & 0x7fffffff;
        const uint32_t rounded = magnitude < 0x00800000   ? bits & 0x80000000
                                 : magnitude > 0x7f800000 ? bits | 0x00400000
                                                          : bits + 0x7fff + (bits >> 16 & 1);
        result[i] = (int16_t)(rounded >> 16);
    }
    return result;
}

/* The real one also faults unless it is aligned to a whole vector. */
#undef _mm512_stream_si512
#define _mm512_stream_si512(at, v) \
    ((uintptr_t)(at) % 64 ? __builtin_trap() : (void)(*(__m512i *)(at) = (v)))

/* AVX-VNNI is another encoding of AVX-512's instructions. */
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#undef _mm256_dpwssd_avx_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
