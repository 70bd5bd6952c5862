/* Where the 4- and 8-bit formats keep their integer codes, a group of 32 at a time.
 *
 * Codes are passed about as unsigned "levels": a signed code plus 8 or 128. */
#ifndef MBD_CODEC_CODES_H
#define MBD_CODEC_CODES_H

#if defined(__SSE2__) && !defined(__CUDACC__) && !defined(__CUDA__)
#define MBD_HAS_SSE2
#include <emmintrin.h>
#elif defined(__aarch64__) && !defined(__CUDACC__) && !defined(__CUDA__)
#define MBD_HAS_NEON
#include <arm_neon.h>
#endif

#include "codec/formats.h"

/* The level that stands for a code of zero. */
MBD_INLINE int mbd_zero_level(mbd_format format) {
    return (int)-mbd_code_min(mbd_codes_of(format));
}

/* What a stored code is XORed with to give its level. q4_0 stores levels already. */
MBD_INLINE uint8_t mbd_level_flip(mbd_format format) {
    return format == MBD_Q4_0 ? 0 : (uint8_t)mbd_zero_level(format);
}

/* Bit i of a byte as byte i of a word. The multiplication copies the byte eight times, and the mask
 * keeps bit i of copy i. */
MBD_INLINE uint64_t mbd_spread_bits(uint8_t byte) {
    const uint64_t bits = (byte * 0x0101010101010101U) & 0x8040201008040201U;
    return (bits + 0x7f7f7f7f7f7f7f7fU) >> 7 & 0x0101010101010101U;
}

/* The part of a group that is decoded at once: all of it on a CPU, and 8 columns in a thread of a
 * GPU. `first` is a multiple of `count`. */
typedef struct mbd_span {
    int first;
    int count;
} mbd_span;

#define MBD_WHOLE_GROUP ((mbd_span){0, MBD_GROUP})

/* One bit of each of 32 bytes, as a word. Every x86-64 has SSE2, and every arm64 NEON. */
MBD_INLINE uint32_t mbd_gather_plane(const uint8_t bytes[MBD_GROUP], int plane) {
    uint32_t word = 0;
#ifdef MBD_HAS_SSE2
    for (int at = 0; at < MBD_GROUP; at += 16) {
        const __m128i sixteen = _mm_loadu_si128((const __m128i *)(bytes + at));
        word |= (uint32_t)_mm_movemask_epi8(_mm_slli_epi16(sixteen, 7 - plane)) << at;
    }
#elif defined(MBD_HAS_NEON)
    /* Each byte becomes its own bit of a byte of the word, and neighbours are added three times. */
    const uint8x16_t places = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201U));
    const uint8x16_t bit = vdupq_n_u8((uint8_t)(1 << plane));
    uint8x16_t sums = vpaddq_u8(vandq_u8(vtstq_u8(vld1q_u8(bytes), bit), places),
                                vandq_u8(vtstq_u8(vld1q_u8(bytes + 16), bit), places));
    sums = vpaddq_u8(sums, sums);
    word = vgetq_lane_u32(vreinterpretq_u32_u8(vpaddq_u8(sums, sums)), 0);
#else
    /* The multiplication gathers the low bits of eight bytes in the top byte. */
    for (int at = 0; at < MBD_GROUP; at += 8) {
        const uint64_t bits = mbd_load_u64(bytes + at) >> plane & 0x0101010101010101U;
        word |= (uint32_t)(bits * 0x0102040810204080U >> 56) << at;
    }
#endif
    return word;
}

/* ggml's nibble order: the low halves of 16 bytes, then their high halves. */
MBD_INLINE void mbd_split_nibbles(const uint8_t *bytes, mbd_span span, uint8_t *levels) {
    for (int i = 0; i < (span.count < 16 ? span.count : 16); i++) {
        levels[i] = bytes[span.first % 16 + i] >> span.first / 16 * 4 & 15;
        if (span.count > 16)
            levels[16 + i] = bytes[i] >> 4;
    }
}

/* Writes a whole group of a 4-bit format from a byte for each code, whose high half is ignored. */
MBD_INLINE void mbd_write_nibbles(mbd_format format, const uint8_t codes[MBD_GROUP],
                                  uint8_t *group) {
    if (mbd_is_bit_planes(format)) {
        for (int plane = 0; plane < 4; plane++)
            mbd_store_u32(group + 4 * plane, mbd_gather_plane(codes, plane));
        return;
    }
#ifdef MBD_HAS_SSE2
    __m128i halves[2];
    for (int k = 0; k < 2; k++)
        halves[k] = _mm_loadu_si128((const __m128i *)(codes + 16 * k)) & _mm_set1_epi8(15);
    if (format == MBD_Q4_0) {
        _mm_storeu_si128((__m128i *)(group + 2), halves[0] | _mm_slli_epi16(halves[1], 4));
        return;
    }
    for (int k = 0; k < 2; k++)
        halves[k] = (halves[k] | _mm_srli_epi16(halves[k], 4)) & _mm_set1_epi16(255);
    _mm_storeu_si128((__m128i *)group, _mm_packus_epi16(halves[0], halves[1]));
#else
    for (int i = 0; i < 16; i++)
        if (format == MBD_Q4_0)
            group[2 + i] = (uint8_t)((codes[i] & 15) | codes[16 + i] << 4);
        else
            group[i] = (uint8_t)((codes[2 * i] & 15) | codes[2 * i + 1] << 4);
#endif
}

/* Reads the first `count` levels of a span of the group that starts at `group`; the rest become the
 * zero level. */
MBD_INLINE void mbd_read_span_levels(mbd_format format, const uint8_t *group, mbd_span span,
                                     int count, uint8_t *levels) {
    if (format == MBD_Q4_0) {
        mbd_split_nibbles(group + 2, span, levels);
    } else if (mbd_is_bit_planes(format)) {
        for (int byte = 0; byte < span.count / 8; byte++) {
            uint64_t eight = 0;
            for (int plane = 0; plane < 4; plane++)
                eight |= mbd_spread_bits(group[4 * plane + span.first / 8 + byte]) << plane;
            mbd_store_u64(levels + 8 * byte, eight);
        }
    } else if (mbd_codes_of(format).bits == 4) {
        for (int i = 0; i < (count + 1) / 2; i++) {
            levels[2 * i] = group[span.first / 2 + i] & 15;
            levels[2 * i + 1] = group[span.first / 2 + i] >> 4;
        }
    } else {
        memcpy(levels, group + (format == MBD_Q8_0 ? 2 : 0) + span.first, (size_t)count);
    }
    memset(levels + count, 0, (size_t)(span.count - count));
    for (int i = 0; i < span.count; i++)
        levels[i] ^= mbd_level_flip(format);
}

MBD_INLINE void mbd_read_levels(mbd_format format, const uint8_t *group, int count,
                                uint8_t levels[MBD_GROUP]) {
    mbd_read_span_levels(format, group, MBD_WHOLE_GROUP, count, levels);
}

/* The reverse. Bits that pad the group's last byte or word are written as zeros. */
MBD_INLINE void mbd_write_levels(mbd_format format, const uint8_t levels[MBD_GROUP], int count,
                                 uint8_t *group) {
    uint8_t codes[MBD_GROUP] = {0};
    for (int i = 0; i < count; i++)
        codes[i] = levels[i] ^ mbd_level_flip(format);
    if (mbd_codes_of(format).bits == 4 && (count == MBD_GROUP || mbd_is_bit_planes(format))) {
        mbd_write_nibbles(format, codes, group);
    } else if (mbd_codes_of(format).bits == 4) {
        for (int i = 0; i < (count + 1) / 2; i++)
            group[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
    } else {
        memcpy(group + (format == MBD_Q8_0 ? 2 : 0), codes, (size_t)count);
    }
}

#endif
