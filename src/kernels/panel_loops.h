/* Making a panel (see panel.h) of LANES rows in place. */
#ifndef MBD_KERNELS_PANEL_LOOPS_H
#define MBD_KERNELS_PANEL_LOOPS_H

#include "kernels/code_rows.h"

MBD_INLINE void write_head(block_place at, uint8_t *out) {
    const mbd_block_shape block = at.format->block;
    MBD_UNROLL
    for (int i = 0; i < block.factors; i++) {
        uint64_t fours[BLOCKS];
        gather_halves(at.starts, at.offset + block.factors_at + 2 * i, fours);
        MBD_UNROLL
        for (int b = 0; b < BLOCKS; b++)
            mbd_store_u64(out + 2 * i * LANES + 8 * b, fours[b]);
    }
    if (!block.scale_words)
        return;
    /* Three words are loaded with the one before them. */
    const int extra = 4 - block.scale_words;
    vint words[4];
    vi_load_transposed(at.starts, at.offset + block.scales_at - 4 * extra, words);
    MBD_UNROLL
    for (int i = 0; i < block.scale_words; i++)
        vi_store(out + (2 * block.factors + 4 * i) * LANES, words[extra + i]);
}

/* Puts level word `k` where mbd_panel_run says, cancelling what the earlier ones would let in. */
MBD_INLINE void add_to_panel_words(int bits, int k, vint levels, vint *stored) {
    if (k < bits || bits == 4) {
        stored[k % bits] = k < bits ? levels : vi_or(stored[k % bits], vi_shift_left(levels, 4));
        return;
    }
    MBD_UNROLL
    for (int i = 0; i < MBD_MOST_RUNS; i++) {
        const mbd_bit_run run = mbd_panel_run(bits, k, i);
        if (run.bits)
            levels = vi_xor(levels, moved_down(stored[run.word], run.from - run.to));
    }
    MBD_UNROLL
    for (int i = 0; i < MBD_MOST_RUNS; i++) {
        const mbd_bit_run run = mbd_panel_run(bits, k, i);
        if (run.bits)
            stored[run.word] =
                vi_or(stored[run.word],
                      moved_down(bits_of(levels, 0, mbd_run_mask(run)), run.to - run.from));
    }
}

MBD_INLINE void write_group(block_place at, vint *words, int group, uint8_t *out) {
    const mbd_block_shape block = at.format->block;
    const int rearranged = mbd_panel_has_row_words(block) ? 0 : MBD_LEVEL_WORDS;
    vint stored[MBD_LEVEL_WORDS];
    transpose_words(at, group, words);
    MBD_UNROLL
    for (int k = 0; k < rearranged; k++)
        add_to_panel_words(block.bits, k, level_word(at, words, group, k), stored);
    MBD_UNROLL
    for (int i = 0; i < block.bits; i++)
        vi_store(out + i * VECTOR_BYTES,
                 rearranged ? stored[i] : vi_xor(words[i], vi_all((int32_t)at.format->flip)));
}

/* Lanes beyond the last row repeat it. */
MBD_INLINE void write_panel(const code_format *format, const mbd_strided_rows *rows, int64_t width,
                            uint8_t *out) {
    const mbd_block_shape block = format->block;
    const int64_t end = mbd_column_bytes(format->name, width);
    const uint8_t *lanes[LANES];
    const uint8_t *starts[LANES];
    find_lanes(*rows, (lane_rows){0, 1}, lanes);
    MBD_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        starts[lane] = lanes[lane];
    vint words[MBD_MOST_BLOCK_WORDS];
    uint8_t room[LANES][MBD_GROUP];
    ONE_AT_A_TIME
    for (int64_t offset = 0; offset < end; offset += mbd_block_bytes(block)) {
        const block_place at = {format, false, starts,
                                enter_block(format, offset, end, lanes, starts, room)};
        write_head(at, out);
        out += mbd_head_bytes(block) * LANES;
        MBD_UNROLL
        for (int group = 0; group < block.groups; group++, out += block.bits * VECTOR_BYTES)
            write_group(at, words, group, out);
    }
    const size_t trailer = (size_t)mbd_formats[format->name].trailer_bytes;
    for (int lane = 0; trailer && lane < LANES; lane++)
        memcpy(out + lane * trailer, lanes[lane] + end, trailer);
}

#endif
