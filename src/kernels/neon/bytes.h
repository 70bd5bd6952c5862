/* The thin layer's moves of bytes and bits, on arm64. */
#ifndef MBD_KERNELS_NEON_BYTES_H
#define MBD_KERNELS_NEON_BYTES_H

/* Arm's cores notice by themselves when whole lines are written one after another, and then neither
 * read those lines nor keep them. So plain stores serve, and need no fence of their own. */
MBD_INLINE void vi_store_uncached(void *at, vint v) {
    vi_store(at, v);
}
MBD_INLINE void order_uncached_stores(void) {}

MBD_INLINE void vi_store_block(void *at, vint v, int block) {
    (void)block;
    vi_store(at, v);
}

/* `picked`, but `rest` in the bytes that its order set to 0. */
MBD_INLINE vint vi_fill_unpicked(vint picked, vint rest, vint order) {
    return (vint)vbslq_u8(vcltzq_s8((int8x16_t)order), (uint8x16_t)rest, (uint8x16_t)picked);
}

/* The first or second 8 bytes of a, then the first or second of b. */
MBD_INLINE vint vi_pair_longs(vint a, int of_a, vint b, int of_b) {
    if (of_a == of_b)
        return vi_interleave(8, a, b, of_a);
    return of_a ? vextq_s32(a, b, 2) : (vint)vcopyq_laneq_s64((int64x2_t)a, 1, (int64x2_t)b, 1);
}

/* The words of both, which must fit, as 16-bit values: first a's, then b's. */
MBD_INLINE vint vi_to_shorts(vint a, vint b, bool is_signed) {
    (void)is_signed;
    return (vint)vuzp1q_s16((int16x8_t)a, (int16x8_t)b);
}

/* Stores each word, which must fit, in 1 or 2 bytes. */
MBD_INLINE void vi_store_narrow(void *at, vint v, int size) {
    if (size == 2)
        vst1_u8(at, (uint8x8_t)vmovn_s32(v));
    else
        mbd_store_f32(at, ((vfloat)vi_pick_bytes(v, vi_all(0x0c080400)))[0]);
}

/* Stores each 16-bit value, which must fit, as a byte. */
MBD_INLINE void vi_store_shorts_as_bytes(void *at, vint v, bool is_signed) {
    (void)is_signed;
    vst1_u8(at, vmovn_u16((uint16x8_t)v));
}

MBD_INLINE vint vi_load_bytes_as_shorts(const void *at) {
    return (vint)vmovl_u8(load_8_bytes(at));
}

MBD_INLINE vids vids_load_u32(const void *at) {
    return (vids)vmovl_u32((uint32x2_t)load_8_bytes(at));
}

/* Each lane by its own count, which is below 128. The lane's width or more shifts everything out.
 */
MBD_INLINE vint vi_shift_each_left(vint v, vint bits) {
    return vshlq_s32(v, bits);
}
MBD_INLINE vint vi_shift_each_right(vint v, vint bits, bool is_signed) {
    return is_signed ? vshlq_s32(v, -bits) : (vint)vshlq_u32((uint32x4_t)v, -bits);
}
MBD_INLINE vids vids_shift_each_left(vids v, vids bits) {
    return (vids)vshlq_u64((uint64x2_t)v, (int64x2_t)bits);
}
MBD_INLINE vids vids_shift_each_right(vids v, vids bits) {
    return vids_shift_each_left(v, -bits);
}

/* Each 64-bit lane's predecessor; the first gets the last of `before`. */
MBD_INLINE vids vids_previous(vids before, vids v) {
    return (vids)vextq_s32((vint)before, (vint)v, 2);
}

#endif
