/* Where a quantised row keeps its bits, and the packed layout for GEMV.
 *
 * A panel holds as many rows as a vector has lanes, interleaved so that one load serves one output
 * in each lane and no sum has to cross lanes. It has as many bytes as its rows:
 *
 *     for each block of 32 columns, or 256 for the K-quants:
 *         each row's f16 scale, then each row's f16 minimum       (if the format has them)
 *         for each word of a K-quant's own small scales:
 *             that word from each row
 *         for each group of 32 columns, and each of its 4, 5, 6 or 8 words:
 *             that word from each row
 *     each row's trailer                                          (the row-wise formats)
 *
 * A word is four bytes. A group's words give eight words of unsigned levels, one level to a byte,
 * in a way that depends on the number of bits alone. Missing columns have codes of 0, and missing
 * rows repeat the last. */
#ifndef MBD_KERNELS_PANEL_H
#define MBD_KERNELS_PANEL_H

#include "codec/codes.h"

enum {
    MBD_LEVEL_WORDS = MBD_GROUP / 4,
    MBD_MOST_GROUPS = 8,       /* in a block */
    MBD_MOST_BLOCK_WORDS = 48, /* of codes */
};

/* The parts of a block, and the bytes at which they begin in a row. */
typedef struct mbd_block_shape {
    int bits;
    int groups;
    int codes_at;
    int factors; /* f16 values: the scale, and then the minimum */
    int factors_at;
    int scale_words;
    int scales_at;
} mbd_block_shape;

MBD_INLINE mbd_block_shape mbd_block_shape_of(mbd_format format) {
    switch (format) {
    case MBD_Q8_0:
        return (mbd_block_shape){8, 1, 2, .factors = 1};
    case MBD_Q4_0:
    case MBD_IQ4_NL:
        return (mbd_block_shape){4, 1, 2, .factors = 1};
    case MBD_Q4_1:
        return (mbd_block_shape){4, 1, 4, .factors = 2};
    case MBD_Q5_0:
        return (mbd_block_shape){5, 1, 2, .factors = 1};
    case MBD_Q5_1:
        return (mbd_block_shape){5, 1, 4, .factors = 2};
    case MBD_Q4_K:
        return (mbd_block_shape){4, 8, 16, .factors = 2, .scale_words = 3, .scales_at = 4};
    case MBD_Q5_K:
        return (mbd_block_shape){5, 8, 16, .factors = 2, .scale_words = 3, .scales_at = 4};
    case MBD_Q6_K:
        return (mbd_block_shape){
            6, 8, 0, .factors = 1, .factors_at = 208, .scale_words = 4, .scales_at = 192};
    default:
        return (mbd_block_shape){mbd_codes_of(format).bits, 1, .codes_at = 0};
    }
}

/* The size of the levels that meet x. iq4_nl's are looked up in a table. */
MBD_INLINE int mbd_level_bits(mbd_format format) {
    return format == MBD_IQ4_NL ? 8 : mbd_block_shape_of(format).bits;
}

/* One row's share of what precedes a block's codes in a panel, and of the whole block. */
MBD_INLINE int mbd_head_bytes(mbd_block_shape block) {
    return 2 * block.factors + 4 * block.scale_words;
}

MBD_INLINE int mbd_block_bytes(mbd_block_shape block) {
    return mbd_head_bytes(block) + 4 * block.bits * block.groups;
}

/* What a row's words are XORed with to give levels. */
MBD_INLINE uint32_t mbd_word_flip(mbd_format format) {
    const int bits = mbd_codes_of(format).bits;
    return bits ? mbd_level_flip(format) * (bits == 4 ? 0x11111111U : 0x01010101U) : 0;
}

/* Some bits of four levels: in each byte of stored word `word`, the `bits` bits from bit `from` on
 * are those of a level from bit `to` on. A word of levels is made of up to three runs, and those
 * that it does not need have no bits. */
enum { MBD_MOST_RUNS = 3 };
typedef struct mbd_bit_run {
    int word;
    int from;
    int bits;
    int to;
} mbd_bit_run;

MBD_INLINE uint32_t mbd_run_mask(mbd_bit_run run) {
    return ((1U << run.bits) - 1) * 0x01010101U << run.to;
}

/* Run `index` of level word `k` in a panel. Each of a group's words holds whole levels in its low
 * bits, and the other levels share the bits above those. Their runs are shifted into place, XORed
 * and masked once, with no mask for each. What that lets in is all from earlier levels, so packing
 * can cancel it in advance. */
MBD_INLINE mbd_bit_run mbd_panel_run(int bits, int k, int index) {
    const int spare = k - bits;
    if (spare < 0)
        return (mbd_bit_run){k, 0, index == 0 ? bits : 0, 0};
    if (bits == 6)
        return (mbd_bit_run){3 * spare + index, 6, 2, 2 * index};
    if (index == 0)
        return (mbd_bit_run){spare, bits, 8 - bits, 0};
    if (bits == 5 && spare == 2)
        return (mbd_bit_run){2 + index, 7, 1, 2 + index};
    return bits == 5 && index == 1 ? (mbd_bit_run){3 + spare, 5, 2, 3} : (mbd_bit_run){0};
}

/* The first word of q5_0 and q5_1 has column i's fifth bit as bit i. These two exchanges, of the
 * bits in `mask` with those `distance` above them, take it to byte i % 4, and back again. */
typedef struct mbd_bit_swap {
    int distance;
    uint32_t mask;
} mbd_bit_swap;

MBD_INLINE mbd_bit_swap mbd_fifth_bit_swap(int step) {
    return step == 0 ? (mbd_bit_swap){14, 0x0000cccc} : (mbd_bit_swap){7, 0x00aa00aa};
}

MBD_INLINE bool mbd_swaps_fifth_bits(mbd_block_shape block) {
    return block.bits == 5 && block.groups == 1;
}

/* A panel holds bit planes as nibbles: nibble i of word w is column 4 i + w. Four exchanges go
 * either way. Each is of the bits in `mask` of one word, with those `distance` higher in the word
 * that lies `distance` before it. */
enum { MBD_PLANE_SWAPS = 4 };
typedef struct mbd_plane_swap {
    int word; /* the earlier one */
    int distance;
    uint32_t mask;
} mbd_plane_swap;

MBD_INLINE mbd_plane_swap mbd_plane_swap_at(int step) {
    return step < 2 ? (mbd_plane_swap){2 * step, 1, 0x55555555}
                    : (mbd_plane_swap){step - 2, 2, 0x33333333};
}

/* Run `index` of level word `k` of a group in a row, among the words of its whole block. Where
 * neighbouring columns share a byte, the even ones make the first four words of levels. */
MBD_INLINE mbd_bit_run mbd_row_run(mbd_block_shape block, int group, int k, int index) {
    const int high_bits = index == 1 ? block.bits - 4 : 0;
    if (block.bits == 6)
        return index == 0
                   ? (mbd_bit_run){group / 4 * 16 + group % 2 * 8 + k, group / 2 % 2 * 4, 4, 0}
                   : (mbd_bit_run){32 + group / 4 * 8 + k, group % 4 * 2, high_bits, 4};
    if (block.groups > 1)
        return index == 0 ? (mbd_bit_run){(block.bits - 4 + group / 2) * 8 + k, group % 2 * 4, 4, 0}
                          : (mbd_bit_run){k, group, high_bits, 4};
    if (block.bits == 5)
        return index == 0 ? (mbd_bit_run){1 + k % 4, k / 4 * 4, 4, 0}
                          : (mbd_bit_run){0, k % 2 * 4 + k / 2, high_bits, 4};
    return mbd_panel_run(block.bits, k, index);
}

/* Whether a group's words are the same in both, but for their flips and swaps. */
MBD_INLINE bool mbd_panel_has_row_words(mbd_block_shape block) {
    return block.groups == 1 && block.bits % 4 == 0;
}

MBD_INLINE int64_t mbd_panel_bytes(mbd_format format, int64_t width, int lanes) {
    return lanes * mbd_format_row_bytes(format, mbd_round_up(width, MBD_GROUP));
}

/* Where row `lane` lies in a panel. */
typedef struct mbd_panel_row {
    mbd_format format;
    int64_t width;
    int lanes;
    int lane;
} mbd_panel_row;

/* Rebuilds the row. Each instruction set's kernels write its own panels. */
void mbd_panel_read(mbd_panel_row place, const uint8_t *panel, uint8_t *row);

#endif
