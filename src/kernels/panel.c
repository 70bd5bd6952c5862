#include "kernels/panel.h"

#include "kernels/variants.h"

/* The place of a row's `size` bytes, which follow `before` others of its share of the panel. */
MBD_INLINE int64_t in_panel(mbd_panel_row place, int64_t before, int size) {
    return before * place.lanes + size * place.lane;
}

MBD_INLINE uint32_t swap_fifth_bits(uint32_t word) {
    for (int step = 0; step < 2; step++) {
        const mbd_bit_swap swap = mbd_fifth_bit_swap(step);
        const uint32_t differing = (word ^ word >> swap.distance) & swap.mask;
        word ^= differing ^ differing << swap.distance;
    }
    return word;
}

MBD_INLINE void swap_planes_and_nibbles(uint32_t words[4]) {
    MBD_UNROLL
    for (int step = 0; step < MBD_PLANE_SWAPS; step++) {
        const mbd_plane_swap swap = mbd_plane_swap_at(step);
        uint32_t *low = &words[swap.word];
        const uint32_t differing = (*low >> swap.distance ^ low[swap.distance]) & swap.mask;
        *low ^= differing << swap.distance;
        low[swap.distance] ^= differing;
    }
}

MBD_INLINE uint32_t read_levels(int bits, const uint32_t *words, int k) {
    uint32_t levels = 0;
    MBD_UNROLL
    for (int i = 0; i < MBD_MOST_RUNS; i++) {
        const mbd_bit_run run = mbd_panel_run(bits, k, i);
        if (run.bits)
            levels ^= words[run.word] >> (run.from - run.to);
    }
    return levels;
}

/* Takes a block's levels from where a panel has their bits to where a row does. */
MBD_INLINE void rearrange(mbd_block_shape block, const uint32_t *restrict from,
                          uint32_t *restrict to) {
    memset(to, 0, sizeof *to * (size_t)(block.bits * block.groups));
    ONE_AT_A_TIME
    for (int group = 0; group < block.groups; group++) {
        MBD_UNROLL
        for (int k = 0; k < MBD_LEVEL_WORDS; k++) {
            const uint32_t levels = read_levels(block.bits, from + group * block.bits, k);
            MBD_UNROLL
            for (int i = 0; i < MBD_MOST_RUNS; i++) {
                const mbd_bit_run run = mbd_row_run(block, group, k, i);
                to[run.word] |= (levels & mbd_run_mask(run)) >> run.to << run.from;
            }
        }
    }
}

/* `bytes` is less than the codes of a block only at the end of a row of plain integers. */
MBD_INLINE void read_codes(mbd_panel_row place, const uint8_t *panel, int64_t offset, size_t bytes,
                           uint8_t *row) {
    const mbd_block_shape block = mbd_block_shape_of(place.format);
    const uint8_t *first = panel + in_panel(place, offset + mbd_head_bytes(block), 4);
    uint32_t in_row[MBD_MOST_BLOCK_WORDS];
    uint32_t rearranged[MBD_MOST_BLOCK_WORDS];
    uint32_t *packed = mbd_panel_has_row_words(block) ? in_row : rearranged;
    for (int64_t i = 0; i < block.bits * block.groups; i++)
        packed[i] = mbd_load_u32(first + 4 * i * place.lanes) ^ mbd_word_flip(place.format);
    if (packed != in_row)
        rearrange(block, packed, in_row);
    if (mbd_swaps_fifth_bits(block))
        in_row[0] = swap_fifth_bits(in_row[0]);
    if (mbd_is_bit_planes(place.format))
        swap_planes_and_nibbles(in_row);
    memcpy(row + offset + block.codes_at, in_row, bytes);
}

MBD_INLINE void read_row(mbd_format format, mbd_panel_row place, const uint8_t *panel,
                         uint8_t *row) {
    const mbd_block_shape block = mbd_block_shape_of(format);
    const int64_t end = mbd_column_bytes(format, place.width);
    const int block_bytes = mbd_block_bytes(block);
    const int trailer_bytes = mbd_formats[format].trailer_bytes;
    place.format = format;
    int64_t offset = 0;
    for (; offset + block_bytes <= end; offset += block_bytes) {
        for (int i = 0; i < block.factors; i++)
            memcpy(row + offset + block.factors_at + 2 * i,
                   panel + in_panel(place, offset + 2 * i, 2), 2);
        for (int i = 0; i < block.scale_words; i++)
            memcpy(row + offset + block.scales_at + 4 * i,
                   panel + in_panel(place, offset + 2 * block.factors + 4 * i, 4), 4);
        read_codes(place, panel, offset, (size_t)(block_bytes - mbd_head_bytes(block)), row);
    }
    if (!block.factors && offset < end) {
        read_codes(place, panel, offset, (size_t)(end - offset), row);
        offset += block_bytes;
    }
    memcpy(row + end, panel + in_panel(place, offset, trailer_bytes), (size_t)trailer_bytes);
}

void mbd_panel_read(mbd_panel_row place, const uint8_t *panel, uint8_t *row) {
    switch (place.format) {
#define X(format, name)                      \
    case format:                             \
        read_row(format, place, panel, row); \
        break;
        MBD_VECTOR_CODE_FORMATS(X)
        MBD_VECTOR_BLOCK_FORMATS(X)
        MBD_VECTOR_PLANE_FORMATS(X)
#undef X
    default:
        break;
    }
}
