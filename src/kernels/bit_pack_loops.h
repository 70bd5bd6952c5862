/* Packing values into bit streams. */
#include "kernels/bit_steps.h"

/* What moves the 64-bit lane of one pair of codes to its bytes in one 16-byte piece of output. */
MBD_INLINE vint pair_order(int bits, int pair, int piece) {
    const vbytes byte =
        (vbytes)vi_repeat_block(sixteen) - (uint8_t)(2 * pair * bits / 8 - 16 * piece);
    return (vint)((byte + (uint8_t)(8 * (pair % 2))) | (vbytes)(byte > 7)) &
           vi_all((int32_t)0x8f8f8f8f);
}

/* Of each block's eight values, the first or the second four, as words. */
MBD_INLINE vint load_codes(const uint8_t *from, int size, int v) {
    if (size == 8) {
        vint words[2];
        vi_load_split_longs(from + 32 * v, 64, words);
        return words[0];
    }
    if (size == 4)
        return vi_load_blocks(from + 16 * v, 32);
    return vi_interleave(2, size == 2 ? vi_load(from) : vi_load_bytes_as_shorts(from), vi_all(0),
                         v);
}

/* Each block of a vector packs eight codes of its own. Neighbours are first joined into pairs,
 * which are shifted to their offsets within a byte; what remains is to move bytes. */
MBD_INLINE void pack_pairs(uint8_t *stream, const uint8_t *from, int bits, int size, int pieces,
                           int64_t groups) {
    const vint mask = vi_all((int32_t)mbd_low_bits(bits));
    const vint up = (vint)vids_all((uint64_t)(32 - bits));
    vids down[2];
    vint order[6];
    for (int v = 0; v < 2; v++) {
        const uint64_t phases[2] = {(uint64_t)(4 * v * bits % 8),
                                    (uint64_t)((4 * v + 2) * bits % 8)};
        down[v] = (vids)vi_repeat_block(phases);
    }
    MBD_UNROLL
    for (int k = 0; k < 2 + 2 * pieces; k++)
        order[k] = pair_order(bits, k < 4 ? k : k - 2, k / 4);
    for (int64_t left = groups * MBD_BIT_GROUP / BLOCK_CODES; left;
         left--, stream += BLOCKS * bits, from += BLOCK_CODES * size) {
        for (int line = 0; size >= 4 && 64 * line < BLOCK_CODES * size; line++)
            prefetch_beyond(from, MBD_TILE_BYTES + 64 * line);
        vint pairs[2];
        MBD_UNROLL
        for (int v = 0; v < 2; v++) {
            /* With the even code at the top of its word, the two are adjacent. */
            const vint codes = vi_and(load_codes(from, size, v), mask);
            const vids joined =
                vids_shift_each_right((vids)vi_shift_each_left(codes, up), (vids)up);
            pairs[v] = (vint)vids_shift_each_left(joined, down[v]);
        }
        const vint last = pairs[1];
        const vint first_piece =
            vi_or(vi_or(vi_pick_bytes(pairs[0], order[0]), vi_pick_bytes(pairs[0], order[1])),
                  vi_or(vi_pick_bytes(last, order[2]), vi_pick_bytes(last, order[3])));
        MBD_UNROLL
        for (int b = 0; b < BLOCKS; b++) {
            vi_store_block(stream + b * bits, first_piece, b);
            if (pieces == 2)
                vi_store_block(stream + b * bits + 16,
                               vi_or(vi_pick_bytes(last, order[4]), vi_pick_bytes(last, order[5])),
                               b);
        }
    }
}

MBD_INLINE vids load_longs(const uint8_t *from, int size) {
    return size == 4 ? vids_load_u32(from) : vids_load(from);
}

/* Each code is shifted to its offset within a byte, with the end of the one before it filled in.
 * The two of a block are then closed up, and stored at once. */
MBD_INLINE void pack_longs(uint8_t *stream, const uint8_t *from, int bits, int size,
                           int64_t groups) {
    const vids mask = vids_all(mbd_low_bits(bits));
    const vbytes numbers = (vbytes)vi_repeat_block(sixteen);
    vids phases[LONG_PHASES];
    vint orders[LONG_PHASES];
    MBD_UNROLL
    for (int v = 0; v < LONG_PHASES; v++) {
        const vbytes second =
            (vbytes)vi_pick_bytes((vint)long_distances(bits, v), vi_all(0x08080808));
        phases[v] = long_starts(bits, v, false) & 7;
        orders[v] = (vint)((numbers + ((vbytes)(numbers >= second) & (8 - second))) & 15);
    }
    for (int64_t eight = 0; eight < 2 * groups; eight++, stream += bits) {
        prefetch_beyond(from, MBD_TILE_BYTES);
        MBD_UNROLL
        for (int v = 0; v < LONG_PHASES; v++, from += LONG_LANES * size) {
            const vids codes = load_longs(from, size) & mask;
            const vids before =
                v ? load_longs(from - size, size) & mask : vids_previous(vids_all(0), codes);
            const vids words = vids_shift_each_left(codes, phases[v]) |
                               vids_shift_each_right(before, (uint64_t)bits - phases[v]);
            const vint closed = vi_pick_bytes((vint)words, orders[v]);
            MBD_UNROLL
            for (int b = 0; b < BLOCKS; b++)
                vi_store_block(stream + (LONG_LANES * v + 2 * b) * bits / 8, closed, b);
        }
    }
}

static void pack(uint8_t *stream, const uint8_t *from, int size, int bits, int64_t groups) {
    const int64_t done = vector_groups(bits, groups);
    const bool pairs_fit = bits <= 30 || bits == 32; /* in their lanes, once shifted */
    if (size == 1)
        pack_pairs(stream, from, bits, 1, 1, done);
    else if (size == 2)
        pack_pairs(stream, from, bits, 2, 1, done);
    else if (size == 4 && bits <= 16)
        pack_pairs(stream, from, bits, 4, 1, done);
    else if (size == 4 && pairs_fit)
        pack_pairs(stream, from, bits, 4, 2, done);
    else if (size == 4)
        pack_longs(stream, from, bits, 4, done);
    else if (pairs_fit)
        pack_pairs(stream, from, bits, 8, 2, done);
    else
        pack_longs(stream, from, bits, 8, done);
    if (done < groups)
        NARROWER.pack(stream + done * 2 * bits, from + done * MBD_BIT_GROUP * size, size, bits,
                      groups - done);
}
