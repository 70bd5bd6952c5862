/* The thin layer's operations that only encoders need, on arm64. */
#ifndef MBD_KERNELS_NEON_NARROW_H
#define MBD_KERNELS_NEON_NARROW_H

MBD_INLINE vint vi_larger(vint a, vint b, bool is_signed) {
    return is_signed ? vmaxq_s32(a, b) : (vint)vmaxq_u32((uint32x4_t)a, (uint32x4_t)b);
}

/* Stores a group of words, which must fit, as bytes. */
MBD_INLINE void vi_store_group_as_bytes(uint8_t *at, const vint words[MBD_GROUP / LANES],
                                        bool is_signed) {
    (void)is_signed;
    MBD_UNROLL
    for (int k = 0; k < MBD_GROUP / LANES; k += 4) {
        const uint16x8_t low = vuzp1q_u16((uint16x8_t)words[k], (uint16x8_t)words[k + 1]);
        const uint16x8_t high = vuzp1q_u16((uint16x8_t)words[k + 2], (uint16x8_t)words[k + 3]);
        vst1q_u8(at + LANES * k, vuzp1q_u8((uint8x16_t)low, (uint8x16_t)high));
    }
}

#endif
