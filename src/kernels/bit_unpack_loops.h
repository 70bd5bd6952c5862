/* Unpacking bit streams into integers and floats. */
#include "kernels/bit_steps.h"

/* What a loop makes of a code. Floats differ in how they read an exponent of 0. */
typedef enum reading { AS_UNSIGNED, AS_SIGNED, AS_TRUNCATED, AS_IEEE } reading;

/* Each in the place that it has in an f32 or an f64. */
typedef struct decoding {
    vint down; /* from the top, past the sign, in each lane */
    vint sign, magnitude;
    vint least_normal, rebias, least_exponent;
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
                      all_of_size(size, one),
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
    vint value = magnitude;
    if (as == AS_IEEE) {
        /* A subnormal is read with the least normal exponent, and its leading one is then taken
         * off. */
        const vint one =
            vi_add_where_greater(vi_all(0), how->least_normal, how->least_exponent, magnitude);
        const vint raised = vi_add(magnitude, one);
        value = size == 8 ? (vint)((vdoubles)raised - (vdoubles)one)
                          : (vint)((vfloat)raised - (vfloat)one);
    }
    value = vi_add_where_greater(value, how->rebias, magnitude, how->subnormal);
    /* Twice the difference of the biases takes the top exponent to the top. */
    return vi_add_where_greater(value, how->rebias, magnitude, how->finite) | (top & how->sign);
}

/* For each code of a group. */
typedef struct unpacking {
    uint32_t order[MBD_BIT_GROUP];       /* the four bytes that end it */
    uint32_t spill_order[MBD_BIT_GROUP]; /* the one before them */
    uint32_t up[MBD_BIT_GROUP];
    int64_t second_half; /* the byte at which the load of the last four codes of eight begins */
} unpacking;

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

/* For values of 1 or 2 bytes. Each block of a vector unpacks eight codes of its own. */
MBD_INLINE void unpack_short(uint8_t *to, const uint8_t *stream, int bits, int size, bool is_signed,
                             int64_t groups) {
    unpacking how;
    plan_unpacking(&how, bits, false);
    const vint orders[2] = {vi_repeat_block(how.order), vi_repeat_block(how.order + 4)};
    const vint ups[2] = {vi_repeat_block(how.up), vi_repeat_block(how.up + 4)};
    const vint down = vi_all(32 - bits);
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

#ifdef MBD_PERMUTES_VECTORS

MBD_INLINE vint shift_left(int size, vint v, vint bits) {
    return size == 8 ? (vint)vids_shift_each_left((vids)v, (vids)bits)
                     : vi_shift_each_left(v, bits);
}

MBD_INLINE vint shift_right(int size, vint v, vint bits) {
    return size == 8 ? (vint)vids_shift_each_right((vids)v, (vids)bits)
                     : vi_shift_each_right(v, bits, false);
}

/* For values of 4 or 8 bytes. One load holds the codes of a whole vector, and each lane joins the
 * two lanes of it that its code may lie in. A load for each block would halve the speed of the
 * stores. */
MBD_INLINE void unpack_wide(uint8_t *to, const uint8_t *stream, int size, int bits, reading as,
                            const decoding *floats, int64_t groups) {
    const int width = 8 * size;
    const int64_t step = VECTOR_BYTES / size * bits / 8;
    const uint64_t loaded = mbd_low_bits((int)step);
    const vint mask = all_of_size(size, mbd_low_bits(bits));
    const vint spare = all_of_size(size, (uint64_t)(width - bits));
    const vwords starts =
        size == 8 ? (vwords)long_starts(bits, 0, false) : (vwords)lane_numbers() * (uint32_t)bits;
    /* The bit that ends up lowest. One before the first wraps around, and lands below the code. */
    const vwords lowest = as == AS_UNSIGNED ? starts : starts - (vwords)spare;
    const vint lower = (vint)(lowest / (uint32_t)width);
    const vint upper = vi_add(lower, vi_all(1));
    const vint down = (vint)lowest & all_of_size(size, (uint64_t)width - 1);
    const vint up = vi_subtract(all_of_size(size, (uint64_t)width), down);
    for (int64_t left = groups * size / 4; left; left--, stream += step, to += VECTOR_BYTES) {
        const vint bytes = vi_load_where(stream, loaded);
        const vint joined = shift_right(size, vi_permute(size, bytes, lower), down) |
                            shift_left(size, vi_permute(size, bytes, upper), up);
        if (as == AS_UNSIGNED)
            vi_store(to, joined & mask);
        else if (as == AS_SIGNED && size == 8)
            vids_store(to, vids_shift_each_right_signed((vids)joined, (vids)spare));
        else if (as == AS_SIGNED)
            vi_store(to, vi_shift_each_right(joined, spare, true));
        else
            vi_store(to, decode_top(size, as, joined, floats));
    }
}

#else

/* Each block gets the bytes of four codes, from code `first` on. */
MBD_INLINE vint load_fours(const uint8_t *stream, int first, int64_t bits, int64_t second_half) {
    const uint8_t *blocks[BLOCKS];
    MBD_UNROLL
    for (int b = 0; b < BLOCKS; b++)
        blocks[b] = stream + (first / 4 + b) / 2 * bits + (first / 4 + b) % 2 * second_half;
    return vi_from_blocks(blocks);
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

MBD_INLINE void unpack_wide(uint8_t *to, const uint8_t *stream, int size, int bits, reading as,
                            const decoding *floats, int64_t groups) {
    if (size == 8) {
        unpack_longs(to, stream, bits, as, floats, groups);
        return;
    }
    const bool one_load = as < AS_TRUNCATED && bits <= 16;
    unpacking how;
    plan_unpacking(&how, bits, one_load);
    if (one_load)
        unpack_words(to, stream, bits, &how, 1, as, floats, groups);
    else if (bits <= 26)
        unpack_words(to, stream, bits, &how, 2, as, floats, groups);
    else
        unpack_words(to, stream, bits, &how, 3, as, floats, groups);
}

#endif

/* `as` is a constant. */
MBD_INLINE void unpack_as(reading as, uint8_t *to, const uint8_t *stream, int size, int bits,
                          const decoding *floats, int64_t groups) {
    if (as < AS_TRUNCATED && size == 1)
        unpack_short(to, stream, bits, 1, as == AS_SIGNED, groups);
    else if (as < AS_TRUNCATED && size == 2)
        unpack_short(to, stream, bits, 2, as == AS_SIGNED, groups);
    else if (size == 4)
        unpack_wide(to, stream, 4, bits, as, floats, groups);
    else
        unpack_wide(to, stream, 8, bits, as, floats, groups);
}

static void unpack(uint8_t *to, const uint8_t *stream, int size, int bits, bool is_signed,
                   int64_t groups) {
    const int64_t done = vector_groups(bits, groups);
    if (is_signed)
        unpack_as(AS_SIGNED, to, stream, size, bits, NULL, done);
    else
        unpack_as(AS_UNSIGNED, to, stream, size, bits, NULL, done);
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
    if (code.rounding == MBD_ROUND_TRUNCATE || code.exponent_bits == (size == 8 ? 11 : 8))
        unpack_as(AS_TRUNCATED, to, stream, size, bits, &floats, done);
    else
        unpack_as(AS_IEEE, to, stream, size, bits, &floats, done);
    if (done < groups)
        NARROWER.unpack_floats(to + done * MBD_BIT_GROUP * size, stream + done * 2 * bits, size,
                               code, groups - done);
}
