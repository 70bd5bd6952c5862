/* The operations that C's vector operators express as well as any intrinsic. A thin header includes
 * this once it has defined vfloat, vint and the pins. */
#ifndef MBD_KERNELS_VECTOR_GENERIC_H
#define MBD_KERNELS_VECTOR_GENERIC_H

/* Other views of a vint, which casts lead to and from. */
typedef uint32_t vwords __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vsigned __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vids __attribute__((vector_size(VECTOR_BYTES)));

typedef vint __attribute__((aligned(1), may_alias)) unaligned_vint;
typedef vfloat __attribute__((aligned(1), may_alias)) unaligned_vfloat;

/* 32-bit integers, which wrap around */

MBD_INLINE vint vi_all(int32_t value) {
    return (vint)((vsigned){0} + value);
}
MBD_INLINE vint vi_load(const void *at) {
    return *(const unaligned_vint *)at;
}
MBD_INLINE void vi_store(void *at, vint v) {
    *(unaligned_vint *)at = v;
}
MBD_INLINE vint vi_add(vint a, vint b) {
    return (vint)((vwords)a + (vwords)b);
}
MBD_INLINE vint vi_subtract(vint a, vint b) {
    return (vint)((vwords)a - (vwords)b);
}
MBD_INLINE vint vi_multiply(vint a, vint b) {
    return (vint)((vwords)a * (vwords)b);
}
MBD_INLINE vint vi_and(vint a, vint b) {
    return a & b;
}
MBD_INLINE vint vi_or(vint a, vint b) {
    return a | b;
}
MBD_INLINE vint vi_xor(vint a, vint b) {
    return a ^ b;
}

/* All ones in each byte that has none of its bits of `bits`, and zeros in the others. */
MBD_INLINE vint vi_bytes_without(vint v, vint bits) {
    typedef uint8_t vbytes __attribute__((vector_size(VECTOR_BYTES)));
    return (vint)((vbytes)(v & bits) == 0);
}

/* By 0 to 31 bits. */
MBD_INLINE vint vi_shift_left(vint v, int bits) {
    return (vint)((vwords)v << bits);
}
MBD_INLINE vint vi_shift_right(vint v, int bits) {
    return (vint)((vwords)v >> bits);
}
MBD_INLINE vint vi_shift_right_signed(vint v, int bits) {
    return (vint)((vsigned)v >> bits);
}

MBD_INLINE vsigned lane_numbers(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vsigned)vi_load(numbers);
}

/* Two bytes from each of LANES rows. The integer units have little else to do, so they collect
 * them. */
MBD_INLINE void gather_halves(const uint8_t *const rows[LANES], int64_t offset,
                              uint64_t fours[BLOCKS]) {
    MBD_UNROLL
    for (int r = 0; r < LANES; r++) {
        uint64_t four = (r % 4 ? fours[r / 4] : 0) | (uint64_t)mbd_load_u16(rows[r] + offset)
                                                         << 16 * (r % 4);
        POINTER_PIN(four); /* or gcc makes vectors of these steps */
        fours[r / 4] = four;
    }
}

/* Floats */

MBD_INLINE vfloat vf_from_bits(vint v) {
    return (vfloat)v;
}
MBD_INLINE vint vf_bits(vfloat v) {
    return (vint)v;
}
MBD_INLINE vfloat vf_from_int(vint v) {
    return __builtin_convertvector((vsigned)v, vfloat);
}
MBD_INLINE vfloat vf_load(const void *at) {
    return *(const unaligned_vfloat *)at;
}
MBD_INLINE void vf_store(void *at, vfloat v) {
    *(unaligned_vfloat *)at = v;
}
MBD_INLINE vfloat vf_add(vfloat a, vfloat b) {
    return a + b;
}
MBD_INLINE vfloat vf_multiply(vfloat a, vfloat b) {
    return a * b;
}
MBD_INLINE vfloat vf_divide(vfloat a, vfloat b) {
    return a / b;
}

/* `test` is a comparison of vectors. */
MBD_INLINE vfloat vf_choose(vsigned test, vfloat then, vfloat otherwise) {
    return (vfloat)((test & (vsigned)then) | (~test & (vsigned)otherwise));
}

/* Zeroes all but the last `count` lanes. */
MBD_INLINE vfloat vf_keep_last(vfloat v, int count) {
    return (vfloat)((vsigned)v & (lane_numbers() > LANES - 1 - count));
}

MBD_INLINE vfloat vf_set_lane(vfloat v, int lane, float value) {
    const vsigned chosen = lane_numbers() == lane;
    return (vfloat)(((vsigned)v & ~chosen) | (chosen & (int32_t)mbd_load_u32(&value)));
}

/* Ids, as 64-bit lanes that C's own operators work on */

MBD_INLINE vids vids_all(uint64_t value) {
    return (vids){0} + value;
}
MBD_INLINE vids vids_load(const void *at) {
    return (vids)vi_load(at);
}
MBD_INLINE void vids_store(void *at, vids v) {
    vi_store(at, (vint)v);
}

#endif
