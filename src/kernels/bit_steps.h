/* What packing and unpacking bit streams share. Eight codes of b bits fill exactly b bytes, so the
 * same shuffles and shifts serve every eight, and the width need not be a constant. */
#ifndef MBD_KERNELS_BIT_STEPS_H
#define MBD_KERNELS_BIT_STEPS_H

#include "kernels/bytes.h"

enum {
    WIDEST_VECTOR_CODE = 57, /* a code and its offset within a byte must fit a 64-bit lane */
    /* Where each block takes eight codes of its own, a vector may need two groups. */
    BLOCK_CODES = 8 * BLOCKS,
    GROUPS_AT_ONCE = (BLOCK_CODES + MBD_BIT_GROUP - 1) / MBD_BIT_GROUP,
    /* The vectors until the codes' offsets repeat, with a code in each word, or in each 64 bits. */
    WORD_PHASES = (8 + LANES - 1) / LANES,
    LONG_LANES = LANES / 2,
    LONG_PHASES = 8 / LONG_LANES,
};

typedef uint8_t vbytes __attribute__((vector_size(VECTOR_BYTES)));

static const uint8_t sixteen[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/* The first bit of the code in each 64-bit lane of vector v of eight codes; or with `even`, of the
 * code that begins its block. */
MBD_INLINE vids long_starts(int bits, int v, bool even) {
    static const uint64_t codes[2][8] = {{0, 1, 2, 3, 4, 5, 6, 7}, {0, 0, 2, 2, 4, 4, 6, 6}};
    return vids_multiply(vids_load(codes[even] + v * LONG_LANES), (uint32_t)bits);
}

/* In all the bytes of each lane, how many bytes its code begins after the first of its block. */
MBD_INLINE vbytes long_distances(int bits, int v) {
    const vids distance = (long_starts(bits, v, false) >> 3) - (long_starts(bits, v, true) >> 3);
    return (vbytes)vi_pick_bytes((vint)distance, vi_repeat_block(sixteen) & vi_all(0x08080808));
}

MBD_INLINE int64_t vector_groups(int bits, int64_t groups) {
    return bits > WIDEST_VECTOR_CODE ? 0 : groups - groups % GROUPS_AT_ONCE;
}

#endif
