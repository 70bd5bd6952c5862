/* The thin layer for arm64. A vector is one register. */
#ifndef MBD_KERNELS_NEON_VECTOR_H
#define MBD_KERNELS_NEON_VECTOR_H

#include <arm_neon.h>

/* Casts lead between these and the other types of 16 bytes. */
typedef float32x4_t vfloat;
typedef int32x4_t vint;
enum { REGISTERS = 32 };

/* See runs.h. */
#define MBD_WIDENS_RUNS

/* Fixes a value in a register here, so that the compiler does not regroup a sum and then spill. */
#define VECTOR_PIN(value) __asm__("" : "+w"(value))

/* The same, and the compiler keeps these in the order in which they are written. */
#define VECTOR_PIN_IN_ORDER(value) __asm__ volatile("" : "+w"(value))

#include "kernels/vector_generic.h"

/* Parts of a vector */

typedef float __attribute__((aligned(1), may_alias)) unaligned_word;

/* A load of 4 bytes clears the rest of its register, and needs no vector pipe as a lane's does. */
MBD_INLINE uint8x16_t load_4_bytes(const void *at) {
    uint8x16_t bytes;
    __asm__("ldr %s0, %1" : "=w"(bytes) : "m"(*(const unaligned_word *)at));
    return bytes;
}
MBD_INLINE uint8x8_t load_8_bytes(const void *at) {
    return vld1_u8(at);
}

MBD_INLINE vint vi_from_blocks(const uint8_t *const at[BLOCKS]) {
    return vi_load(at[0]);
}
MBD_INLINE vint vi_repeat_block(const void *at) {
    return vi_load(at);
}
MBD_INLINE vint vi_in_block_order(const vint *rows, int count, int k) {
    (void)count;
    return rows[k];
}

/* Byte i becomes byte order[i], or 0 where that has its top bit set. */
MBD_INLINE vint vi_pick_bytes(vint v, vint order) {
    return (vint)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)order);
}

/* Alternates elements of `size` bytes from the first, or the second, 8 bytes. */
MBD_INLINE vint vi_interleave(int size, vint a, vint b, int second) {
#define ZIP(type, suffix) \
    (vint)(second ? vzip2q_##suffix((type)a, (type)b) : vzip1q_##suffix((type)a, (type)b))
    return size == 1   ? ZIP(uint8x16_t, u8)
           : size == 2 ? ZIP(uint16x8_t, u16)
           : size == 4 ? ZIP(uint32x4_t, u32)
                       : ZIP(uint64x2_t, u64);
#undef ZIP
}

/* Floats */

MBD_INLINE vfloat vf_all(float value) {
    return vdupq_n_f32(value);
}

/* a * b + c, rounded once. */
MBD_INLINE vfloat vf_fma(vfloat a, vfloat b, vfloat c) {
    return vfmaq_f32(c, a, b);
}

/* NaN if either is. */
MBD_INLINE vfloat vf_max(vfloat best, vfloat next) {
    return vmaxq_f32(best, next);
}

/* NaN stays NaN. */
MBD_INLINE vfloat vf_clamp(vfloat v, float least, float most) {
    return vminq_f32(vf_all(most), vmaxq_f32(vf_all(least), v));
}

MBD_INLINE float vf_sum(vfloat v) {
    return vaddvq_f32(v);
}

/* Narrow floats: each load reads exactly LANES values. */

MBD_INLINE vfloat widen_f16(uint16x4_t halves) {
    return vcvt_f32_f16((float16x4_t)halves);
}
MBD_INLINE vfloat widen_half_of_f16(uint16x8_t halves, int second) {
    return second ? vcvt_high_f32_f16((float16x8_t)halves) : widen_f16(vget_low_u16(halves));
}

MBD_INLINE vfloat vf_load_f16(const void *at) {
    return widen_f16((uint16x4_t)load_8_bytes(at));
}
MBD_INLINE vfloat vf_load_bf16(const void *at) {
    return (vfloat)vshll_n_u16((uint16x4_t)load_8_bytes(at), 16);
}

MBD_INLINE void vf_store_f16(void *at, vfloat v) {
    vst1_u8(at, vreinterpret_u8_f16(vcvt_f16_f32(v)));
}

MBD_INLINE vfloat vf_all_f16(const void *at) {
    return widen_f16(vdup_n_u16(mbd_load_u16(at)));
}

/* The f16 in the low half of each lane. */
MBD_INLINE vfloat vf_from_low_f16(vint v) {
    return widen_f16(vmovn_u32((uint32x4_t)v));
}

/* Two neighbouring values, in the first two lanes. The others mean nothing. */
MBD_INLINE vfloat vf_load_f16_pairs(const void *at) {
    return widen_half_of_f16((uint16x8_t)load_4_bytes(at), 0);
}
MBD_INLINE vfloat vf_load_f32_pairs(const void *at) {
    return (vfloat)vcombine_u8(load_8_bytes(at), vdup_n_u8(0));
}

/* The first, or the second, of such a pair in every lane. */
MBD_INLINE vfloat vf_first_of_pairs(vfloat pairs) {
    return vdupq_laneq_f32(pairs, 0);
}
MBD_INLINE vfloat vf_second_of_pairs(vfloat pairs) {
    return vdupq_laneq_f32(pairs, 1);
}

/* E5M2 is the top byte of an f16. */
MBD_INLINE uint16x8_t e5m2_as_f16(uint8x16_t bytes, int second) {
    return (uint16x8_t)vi_interleave(1, vi_all(0), (vint)bytes, second);
}

/* Shifted into an f16, E4M3 is 256 times too small, and a spare exponent bit repeats the sign. */
enum { E4M3_SPARE_BIT = 0x4000 };
MBD_INLINE uint16x8_t shift_e4m3(uint8x16_t bytes, int second) {
    const int8x16_t codes = (int8x16_t)bytes;
    return (uint16x8_t)(second ? vshll_high_n_s8(codes, 7) : vshll_n_s8(vget_low_s8(codes), 7));
}

MBD_INLINE vfloat vf_load_e5m2(const void *at) {
    return widen_half_of_f16(e5m2_as_f16(load_4_bytes(at), 0), 0);
}

/* NaN is the one code where adding one carries into the spare bit, and that carry is kept. */
MBD_INLINE uint16x8_t e4m3_as_f16(uint8x16_t bytes, int second) {
    const uint16x8_t shifted = shift_e4m3(bytes, second);
    return shifted ^ ((shifted + 0x80) & E4M3_SPARE_BIT);
}

MBD_INLINE vfloat vf_load_e4m3(const void *at) {
    return widen_half_of_f16(e4m3_as_f16(load_4_bytes(at), 0), 0) * 256;
}

/* Groups of 32 FP8 values */

MBD_INLINE void vf_load_e5m2_group(const uint8_t *at, vfloat values[8]) {
    MBD_UNROLL
    for (int k = 0; k < 8; k++)
        values[k] = widen_half_of_f16(e5m2_as_f16(vld1q_u8(at + k / 4 * 16), k / 2 % 2), k % 2);
}

/* The values are 256 times too small, and a NaN is wrong but leaves its mark in `nans`. */
MBD_INLINE void vf_load_e4m3_group(const uint8_t *at, vfloat values[8], vint *nans) {
    MBD_UNROLL
    for (int k = 0; k < 8; k++) {
        const uint8x16_t bytes = vld1q_u8(at + k / 4 * 16);
        if (k % 4 == 0)
            *nans = (vint)vmaxq_u8((uint8x16_t)*nans, vaddq_u8(bytes, bytes));
        values[k] = widen_half_of_f16(
            vbicq_u16(shift_e4m3(bytes, k / 2 % 2), vdupq_n_u16(E4M3_SPARE_BIT)), k % 2);
    }
}

MBD_INLINE bool vi_noted_nan(vint nans) {
    return vmaxvq_u8((uint8x16_t)nans) == 0xfe;
}

/* Integers. One lookup in a table does the work of two widenings. */

MBD_INLINE vint vi_min_unsigned(vint a, vint b) {
    return (vint)vminq_u32((uint32x4_t)a, (uint32x4_t)b);
}
MBD_INLINE vint vi_load_i16(const void *at) {
    return vmovl_s16((int16x4_t)load_8_bytes(at));
}
MBD_INLINE vint vi_load_u16(const void *at) {
    return (vint)vmovl_u16((uint16x4_t)load_8_bytes(at));
}
MBD_INLINE vint vi_load_u8(const void *at) {
    return vi_pick_bytes((vint)load_4_bytes(at), (vint){0, 1, 2, 3} | ~0xff);
}
MBD_INLINE vint vi_load_i8(const void *at) {
    return vi_pick_bytes((vint)load_4_bytes(at), (vint){0, 1, 2, 3} << 24 | 0xffffff) >> 24;
}

/* LANES nibbles, the low half of each byte first, each at the top of its lane. */
MBD_INLINE vint load_high_nibbles(const void *at) {
    return vshlq_s32((vint)vdupq_n_u16(mbd_load_u16(at)), (vint){28, 24, 20, 16});
}
MBD_INLINE vint vi_load_u4(const void *at) {
    return vi_shift_right(load_high_nibbles(at), 28);
}
MBD_INLINE vint vi_load_i4(const void *at) {
    return vi_shift_right_signed(load_high_nibbles(at), 28);
}

/* Ids */

MBD_INLINE vids vids_load_i32(const void *at) {
    return (vids)vmovl_s32((int32x2_t)load_8_bytes(at));
}

/* The products of the lanes' low halves. */
MBD_INLINE vids vids_multiply_lanes(vids a, vids b) {
    return (vids)vmull_u32(vmovn_u64((uint64x2_t)a), vmovn_u64((uint64x2_t)b));
}

/* The low, or high, halves of the first vector's lanes and then of the second's. */
MBD_INLINE vint vids_pack_low(const vids v[2]) {
    return vuzp1q_s32((vint)v[0], (vint)v[1]);
}
MBD_INLINE vint vids_pack_high(const vids v[2]) {
    return vuzp2q_s32((vint)v[0], (vint)v[1]);
}

MBD_INLINE vids vids_where_negative(vids test, vids then, vids otherwise) {
    return (vids)vbslq_u64(vcltzq_s64((int64x2_t)test), (uint64x2_t)then, (uint64x2_t)otherwise);
}

MBD_INLINE bool vids_any_negative(vids v) {
    return (v[0] | v[1]) >> 63;
}

/* out[k] = words[picked[k]]. The compiler pairs the stores. */
MBD_INLINE void copy_eight_words(const uint8_t *words, const uint64_t picked[8], uint8_t *out) {
    uint32_t values[8];
    MBD_UNROLL
    for (int k = 0; k < 8; k++)
        values[k] = mbd_load_u32(words + 4 * picked[k]);
    memcpy(out, values, sizeof values);
}

/* One value from each of LANES rows. */
MBD_INLINE vfloat vf_gather_f16(const uint8_t *const rows[LANES], int64_t offset) {
    uint64_t fours[BLOCKS];
    gather_halves(rows, offset, fours);
    return widen_f16(vcreate_u16(fours[0]));
}

#include "kernels/neon/dot.h"

#endif
