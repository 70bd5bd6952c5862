/* The thin layer's moves of bytes and bits, on x86-64. */
#ifndef MBD_KERNELS_X86_BYTES_H
#define MBD_KERNELS_X86_BYTES_H

MBD_INLINE void order_uncached_stores(void) {
    _mm_sfence();
}
MBD_INLINE void vi_store_block(void *at, vint v, int block) {
    _mm_storeu_si128(at, block_of(v, block));
}

/* In each block, byte i becomes byte order[i], or 0 where that has its top bit set. */
MBD_INLINE vint vi_pick_bytes(vint v, vint order) {
    return OP(shuffle_epi8)(v, order);
}

/* The words of both, which must fit, as 16-bit values: in each block first a's, then b's. */
MBD_INLINE vint vi_to_shorts(vint a, vint b, bool is_signed) {
    return is_signed ? OP(packs_epi32)(a, b) : OP(packus_epi32)(a, b);
}

MBD_INLINE vint vi_load_bytes_as_shorts(const void *at) {
    return OP(cvtepu8_epi16)(load_half(at));
}

MBD_INLINE vids vids_load_u32(const void *at) {
    return (vids)OP(cvtepu32_epi64)(load_half(at));
}

/* Each lane by its own count. The lane's width or more shifts everything out. */
MBD_INLINE vint vi_shift_each_left(vint v, vint bits) {
    return OP(sllv_epi32)(v, bits);
}
MBD_INLINE vint vi_shift_each_right(vint v, vint bits, bool is_signed) {
    return is_signed ? OP(srav_epi32)(v, bits) : OP(srlv_epi32)(v, bits);
}
MBD_INLINE vids vids_shift_each_left(vids v, vids bits) {
    return (vids)OP(sllv_epi64)((vint)v, (vint)bits);
}
MBD_INLINE vids vids_shift_each_right(vids v, vids bits) {
    return (vids)OP(srlv_epi64)((vint)v, (vint)bits);
}

#if MBD_LANES == 8

/* To an aligned address. */
MBD_INLINE void vi_store_uncached(void *at, vint v) {
    _mm256_stream_si256(at, v);
}

MBD_INLINE vint even_and_odd_longs(vint even, vint odd) {
    return _mm256_blend_epi32(even, odd, 0xcc);
}

/* `picked`, but `rest` in the bytes that its order set to 0. */
MBD_INLINE vint vi_fill_unpicked(vint picked, vint rest, vint order) {
    return _mm256_blendv_epi8(picked, rest, order);
}

/* Stores each word, which must fit, in 1 or 2 bytes. */
MBD_INLINE void vi_store_narrow(void *at, vint v, int size) {
    const __m128i shorts = _mm_packus_epi32(half_of(v, 0), half_of(v, 1));
    if (size == 2)
        _mm_storeu_si128(at, shorts);
    else
        _mm_storel_epi64(at, _mm_packus_epi16(shorts, shorts));
}

/* Stores each 16-bit value, which must fit, as a byte. */
MBD_INLINE void vi_store_shorts_as_bytes(void *at, vint v, bool is_signed) {
    _mm_storeu_si128(at, is_signed ? _mm_packs_epi16(half_of(v, 0), half_of(v, 1))
                                   : _mm_packus_epi16(half_of(v, 0), half_of(v, 1)));
}

/* Each 64-bit lane's predecessor, across the blocks; the first gets the last of `before`. */
MBD_INLINE vids vids_previous(vids before, vids v) {
    return (vids)_mm256_alignr_epi8((vint)v, _mm256_permute2x128_si256((vint)before, (vint)v, 0x21),
                                    8);
}

#else /* The same operations for AVX-512. */

MBD_INLINE void vi_store_uncached(void *at, vint v) {
    _mm512_stream_si512(at, v);
}

MBD_INLINE vint even_and_odd_longs(vint even, vint odd) {
    return _mm512_mask_blend_epi64(0xaa, even, odd);
}

MBD_INLINE vint vi_fill_unpicked(vint picked, vint rest, vint order) {
    return _mm512_mask_blend_epi8(_mm512_movepi8_mask(order), picked, rest);
}

/* Here a word need not fit, and its higher bytes are dropped. */
MBD_INLINE void vi_store_narrow(void *at, vint v, int size) {
    if (size == 2)
        _mm256_storeu_si256(at, _mm512_cvtepi32_epi16(v));
    else
        _mm_storeu_si128(at, _mm512_cvtepi32_epi8(v));
}

MBD_INLINE void vi_store_shorts_as_bytes(void *at, vint v, bool is_signed) {
    (void)is_signed;
    _mm256_storeu_si256(at, _mm512_cvtepi16_epi8(v));
}

MBD_INLINE vids vids_previous(vids before, vids v) {
    return (vids)_mm512_alignr_epi64((vint)v, (vint)before, 7);
}

/* Moves across a whole vector, and operations on only some lanes, which only this set has */

#define MBD_PERMUTES_VECTORS

/* Lane i, of 2, 4 or 8 bytes, becomes lane order[i]. Only the low bits of that count. */
MBD_INLINE vint vi_permute(int size, vint v, vint order) {
    return size == 2   ? _mm512_permutexvar_epi16(order, v)
           : size == 4 ? _mm512_permutexvar_epi32(order, v)
                       : _mm512_permutexvar_epi64(order, v);
}

/* The same for the words of a, followed by those of b. */
MBD_INLINE vint vi_permute_two(vint a, vint b, vint order) {
    return _mm512_permutex2var_epi32(a, order, b);
}

/* These touch only the bytes whose bits are set. The others are loaded as 0. */
MBD_INLINE vint vi_load_where(const void *at, uint64_t bytes) {
    return _mm512_maskz_loadu_epi8(bytes, at);
}
MBD_INLINE void vi_store_where(void *at, vint v, uint64_t bytes) {
    _mm512_mask_storeu_epi8(at, bytes, v);
}

MBD_INLINE vint vi_add_where_greater(vint v, vint added, vint a, vint b) {
    return _mm512_mask_add_epi32(v, _mm512_cmpgt_epi32_mask(a, b), v, added);
}

MBD_INLINE vids vids_shift_each_right_signed(vids v, vids bits) {
    return (vids)_mm512_srav_epi64((vint)v, (vint)bits);
}

#endif

/* In each block, the first or second 8 bytes of a, then the first or second of b. */
MBD_INLINE vint vi_pair_longs(vint a, int of_a, vint b, int of_b) {
    if (of_a == of_b)
        return vi_interleave(8, a, b, of_a);
    return of_a ? OP(alignr_epi8)(b, a, 8) : even_and_odd_longs(a, b);
}

#endif
