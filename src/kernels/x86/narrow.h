/* The thin layer's operations that only encoders need, on x86-64. */
#ifndef MBD_KERNELS_X86_NARROW_H
#define MBD_KERNELS_X86_NARROW_H

MBD_INLINE vint vi_larger(vint a, vint b, bool is_signed) {
    return is_signed ? OP(max_epi32)(a, b) : OP(max_epu32)(a, b);
}

/* Stores a group of words, which must fit, as bytes. */
MBD_INLINE void vi_store_group_as_bytes(uint8_t *at, const vint words[MBD_GROUP / LANES],
                                        bool is_signed) {
#if MBD_LANES == 16
    (void)is_signed;
    _mm_storeu_si128((void *)at, _mm512_cvtepi32_epi8(words[0]));
    _mm_storeu_si128((void *)(at + 16), _mm512_cvtepi32_epi8(words[1]));
#else
    const vint low = _mm256_packs_epi32(words[0], words[1]);
    const vint high = _mm256_packs_epi32(words[2], words[3]);
    const vint bytes = is_signed ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high);
    vi_store(at, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
#endif
}

#endif
