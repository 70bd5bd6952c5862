/* Packing and unpacking bit streams. Eight codes of b bits fill exactly b bytes, so the same byte
 * shuffles and shifts serve every eight, and the width need not be a constant. */
#include "kernels/layout.h"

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

/* For each code of a group. */
typedef struct unpacking {
    uint32_t order[MBD_BIT_GROUP];       /* the four bytes that end it */
    uint32_t spill_order[MBD_BIT_GROUP]; /* the one before them */
    uint32_t up[MBD_BIT_GROUP];
    int64_t second_half; /* the byte at which the load of the last four codes of eight begins */
} unpacking;

/* Each block gets the bytes of four codes, from code `first` on. */
MBD_INLINE vint load_fours(const uint8_t *stream, int first, int64_t bits, int64_t second_half) {
    const uint8_t *blocks[BLOCKS];
    MBD_UNROLL
    for (int b = 0; b < BLOCKS; b++)
        blocks[b] = stream + (first / 4 + b) / 2 * bits + (first / 4 + b) % 2 * second_half;
    return vi_from_blocks(blocks);
}

/* What a loop makes of a code. Floats differ in how they read an exponent of 0. */
typedef enum reading { AS_UNSIGNED, AS_SIGNED, AS_TRUNCATED, AS_IEEE } reading;

/* Each in the place that it has in an f32 or an f64. */
typedef struct decoding {
    vint down; /* from the top, past the sign, in each lane */
    vint sign, magnitude;
    vint least_normal, rebias;
    vint subnormal, finite; /* the most that the top word of such a magnitude holds */
} decoding;

MBD_INLINE vint all_of_size(int size, uint64_t value) {
    return size == 8 ? (vint)vids_all(value) : vi_all((int32_t)value);
}

MBD_INLINE decoding decoding_of(int size, mbd_float_code code) {
    const int e = code.exponent_bits, m = code.mantissa_bits;
    const int wide_e = size == 8 ? 11 : 8, wide_m = 8 * size - 1 - wide_e;
    const uint64_t one = UINT64_C(1) << wide_m;
    const uint64_t rebias = ((1U << (wide_e - 1)) - (1U << (e - 1))) * one;
    return (decoding){all_of_size(size, (uint64_t)(wide_e - e)),
                      all_of_size(size, UINT64_C(1) << (8 * size - 1)),
                      all_of_size(size, mbd_low_bits(e + m) << (wide_m - m)),
                      all_of_size(size, rebias + one),
                      all_of_size(size, rebias),
                      all_of_size(size, one - 1),
                      all_of_size(size, mbd_low_bits(e) * one - 1)};
}

/* mbd_decode_f32 or _f64, for codes at the top of their lanes with anything below them. An f64's
 * exponent lies in its top word, so words are compared for both sizes. */
MBD_INLINE vint decode_top(int size, reading as, vint top, const decoding *how) {
    typedef double vdoubles __attribute__((vector_size(VECTOR_BYTES)));
    const vint magnitude =
        how->magnitude & (size == 8 ? (vint)vids_shift_each_right((vids)top, (vids)how->down)
                                    : vi_shift_each_right(top, how->down, false));
    const vint is_normal = (vint)((vsigned)magnitude > (vsigned)how->subnormal);
    const vint is_top = (vint)((vsigned)magnitude > (vsigned)how->finite);
    /* Twice the difference of the biases takes the top exponent to the top. */
    const vint added = vi_add(is_normal & how->rebias, is_top & how->rebias);
    if (as == AS_TRUNCATED)
        return vi_add(magnitude, added) | (top & how->sign);
    /* A subnormal is read with the least normal exponent, and its leading one is then taken off. */
    const vint one = ~is_normal & how->least_normal;
    const vint raised = vi_add(magnitude, one);
    const vint lowered =
        size == 8 ? (vint)((vdoubles)raised - (vdoubles)one) : (vint)((vfloat)raised - (vfloat)one);
    return vi_add(lowered, added) | (top & how->sign);
}

/* `loads` is 1 when all of a vector's codes lie in 16 bytes, and 3 when one can lie in five. */
MBD_INLINE void unpack_words(uint8_t *to, const uint8_t *stream, int64_t bits, const unpacking *how,
                             int loads, reading as, const decoding *floats, int64_t groups) {
    const int64_t second_half = how->second_half;
    const vint down = vi_all(32 - (int)bits);
    vint orders[WORD_PHASES], spill_orders[WORD_PHASES], ups[WORD_PHASES];
    MBD_UNROLL
    for (int v = 0; v < WORD_PHASES; v++) {
        orders[v] = vi_load(how->order + v * LANES);
        spill_orders[v] = vi_load(how->spill_order + v * LANES);
        ups[v] = vi_load(how->up + v * LANES);
    }
    for (int64_t group = 0; group < groups; group++, stream += 2 * bits) {
        MBD_UNROLL
        for (int first = 0; first < MBD_BIT_GROUP; first += LANES, to += VECTOR_BYTES) {
            const int v = first / LANES % WORD_PHASES;
            const vint bytes = loads == 1 ? vi_repeat_block(stream + first / 8 * bits)
                                          : load_fours(stream, first, bits, second_half);
            vint top = vi_shift_each_left(vi_pick_bytes(bytes, orders[v]), ups[v]);
            if (loads == 3)
                top = vi_or(top, vi_shift_each_right(vi_pick_bytes(bytes, spill_orders[v]),
                                                     vi_subtract(vi_all(8), ups[v]), false));
            vi_store(to, as >= AS_TRUNCATED ? decode_top(4, as, top, floats)
                                            : vi_shift_each_right(top, down, as == AS_SIGNED));
        }
    }
}

/* For values of 1 or 2 bytes. Each block of a vector unpacks eight codes of its own. */
MBD_INLINE void unpack_short(uint8_t *to, const uint8_t *stream, int64_t bits, const unpacking *how,
                             int size, bool is_signed, int64_t groups) {
    const vint orders[2] = {vi_repeat_block(how->order), vi_repeat_block(how->order + 4)};
    const vint ups[2] = {vi_repeat_block(how->up), vi_repeat_block(how->up + 4)};
    const vint down = vi_all(32 - (int)bits);
    for (int64_t left = groups * MBD_BIT_GROUP / BLOCK_CODES; left;
         left--, stream += BLOCKS * bits, to += BLOCK_CODES * size) {
        const vint bytes = vi_load_blocks(stream, bits);
        vint words[2];
        MBD_UNROLL
        for (int v = 0; v < 2; v++)
            words[v] = vi_shift_each_right(
                vi_shift_each_left(vi_pick_bytes(bytes, orders[v]), ups[v]), down, is_signed);
        if (size == 2)
            vi_store(to, vi_to_shorts(words[0], words[1], is_signed));
        else
            vi_store_shorts_as_bytes(to, vi_to_shorts(words[0], words[1], is_signed), is_signed);
    }
}

static void plan_unpacking(unpacking *how, int bits, bool one_load) {
    how->second_half = bits <= 16 ? 0 : bits / 2;
    MBD_UNROLL
    for (int first = 0; first < WORD_PHASES * LANES; first += LANES) {
        const vwords j = (vwords)lane_numbers() + (uint32_t)first;
        const vwords end = ((j & (one_load ? 15 : 7)) + 1) * (uint32_t)bits -
                           (j & 4) * (uint32_t)(2 * how->second_half);
        const vwords end_byte = (end + 7) >> 3;
        /* Bytes before the first wrap around. They land below the code, which loses them. */
        vi_store(how->order + first, (vint)((end_byte * 0x01010101 + 0x0f0e0d0c) & 0x0f0f0f0f));
        vi_store(how->spill_order + first,
                 (vint)(((end_byte + 11) & 15) | MBD_PICK_NONE * 0x01010100U));
        vi_store(how->up + first, (vint)(-end & 7));
    }
}

static void unpack_narrow(uint8_t *to, const uint8_t *stream, int size, int bits, bool is_signed,
                          int64_t groups) {
    const bool one_load = size == 4 && bits * (LANES > 8 ? LANES : 8) <= 128;
    unpacking how;
    plan_unpacking(&how, bits, one_load);
#define SHORTS(size)                                                      \
    (is_signed ? unpack_short(to, stream, bits, &how, size, true, groups) \
               : unpack_short(to, stream, bits, &how, size, false, groups))
#define WORDS(loads)                                                                  \
    (is_signed ? unpack_words(to, stream, bits, &how, loads, AS_SIGNED, NULL, groups) \
               : unpack_words(to, stream, bits, &how, loads, AS_UNSIGNED, NULL, groups))
    if (size == 1)
        SHORTS(1);
    else if (size == 2)
        SHORTS(2);
    else if (one_load)
        WORDS(1);
    else if (bits <= 26)
        WORDS(2);
    else
        WORDS(3);
#undef SHORTS
#undef WORDS
}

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

MBD_INLINE void unpack_longs(uint8_t *to, const uint8_t *stream, int bits, reading as,
                             const decoding *floats, int64_t groups) {
    const vids mask = vids_all(mbd_low_bits(bits));
    const vids sign = vids_all(UINT64_C(1) << (bits - 1));
    vids shifts[LONG_PHASES];
    vint orders[LONG_PHASES];
    MBD_UNROLL
    for (int v = 0; v < LONG_PHASES; v++) {
        const vids phases = long_starts(bits, v, false) & 7;
        orders[v] = (vint)(((vbytes)vi_repeat_block(sixteen) & 7) + long_distances(bits, v));
        shifts[v] = as >= AS_TRUNCATED ? (uint64_t)(64 - bits) - phases : phases;
    }
    for (int64_t eight = 0; eight < 2 * groups; eight++, stream += bits) {
        MBD_UNROLL
        for (int v = 0; v < LONG_PHASES; v++, to += VECTOR_BYTES) {
            const uint8_t *pairs[BLOCKS];
            MBD_UNROLL
            for (int b = 0; b < BLOCKS; b++)
                pairs[b] = stream + (v * LONG_LANES + 2 * b) * bits / 8;
            const vids bytes = (vids)vi_pick_bytes(vi_from_blocks(pairs), orders[v]);
            const vids codes = vids_shift_each_right(bytes, shifts[v]) & mask;
            if (as >= AS_TRUNCATED)
                vi_store(to,
                         decode_top(8, as, (vint)vids_shift_each_left(bytes, shifts[v]), floats));
            else
                vids_store(to, as == AS_SIGNED ? (codes ^ sign) - sign : codes);
        }
    }
}

static int64_t vector_groups(int bits, int64_t groups) {
    return bits > WIDEST_VECTOR_CODE ? 0 : groups - groups % GROUPS_AT_ONCE;
}

static void unpack(uint8_t *to, const uint8_t *stream, int size, int bits, bool is_signed,
                   int64_t groups) {
    const int64_t done = vector_groups(bits, groups);
    if (size <= 4)
        unpack_narrow(to, stream, size, bits, is_signed, done);
    else if (is_signed)
        unpack_longs(to, stream, bits, AS_SIGNED, NULL, done);
    else
        unpack_longs(to, stream, bits, AS_UNSIGNED, NULL, done);
    if (done < groups)
        NARROWER.unpack(to + done * MBD_BIT_GROUP * size, stream + done * 2 * bits, size, bits,
                        is_signed, groups - done);
}

static void unpack_floats(uint8_t *to, const uint8_t *stream, int size, mbd_float_code code,
                          int64_t groups) {
    const int bits = 1 + code.exponent_bits + code.mantissa_bits;
    const int64_t done = vector_groups(bits, groups);
    const decoding floats = decoding_of(size, code);
    /* With all of the exponent's bits, a subnormal is only shifted. */
    const bool shifts =
        code.rounding == MBD_ROUND_TRUNCATE || code.exponent_bits == (size == 8 ? 11 : 8);
#define FLOATS(loop, ...)                                                \
    (shifts ? loop(to, stream, __VA_ARGS__, AS_TRUNCATED, &floats, done) \
            : loop(to, stream, __VA_ARGS__, AS_IEEE, &floats, done))
    if (size == 8) {
        FLOATS(unpack_longs, bits);
    } else {
        unpacking how;
        plan_unpacking(&how, bits, false);
        if (bits <= 26)
            FLOATS(unpack_words, bits, &how, 2);
        else
            FLOATS(unpack_words, bits, &how, 3);
    }
#undef FLOATS
    if (done < groups)
        NARROWER.unpack_floats(to + done * MBD_BIT_GROUP * size, stream + done * 2 * bits, size,
                               code, groups - done);
}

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
