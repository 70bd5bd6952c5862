/* Rounding a vector to 8 bits a group, and arranging it for the integer kernels. A group goes in
 * each lane, so that no maximum or sum has to cross lanes, and any order of columns is as quick as
 * any other. Every step is one of codec/rounding.h, so all instruction sets round alike. */
#ifndef MBD_KERNELS_X_LOOPS_H
#define MBD_KERNELS_X_LOOPS_H

#include "codec/rounding.h"

typedef struct x_layout {
    int value_bytes; /* 1 or 2 */
    int evens_first; /* how often a group's even values are put before its odd ones */
    int zero_level;
    int32_t bias;        /* part of every offset */
    bool paired_offsets; /* 16 bits for the first two columns of every four, and 16 for the rest */
    bool has_sums;       /* in place of offsets */
    bool in_halves;      /* each half of a group has a header, and both precede the values */
} x_layout;

MBD_INLINE int x_parts(x_layout layout) {
    return layout.in_halves ? 2 : 1;
}

MBD_INLINE int x_values_at(x_layout layout) {
    return x_parts(layout) * (int)sizeof(mbd_x_group);
}

MBD_INLINE int64_t x_group_bytes(x_layout layout) {
    return x_values_at(layout) + MBD_GROUP * layout.value_bytes;
}

enum { X_BATCH = LANES * MBD_GROUP, MOST_X_WORDS = 4 + MBD_GROUP / 2 };

/* codes[c] has column c of every group, with this added. It is the f32 1.5 * 2^23, whose last place
 * is worth 1, and its low 16 bits are 0. */
#define X_CODE_BASE 0x4b400000

/* Returns the groups' scales. Values that are `whole` already have a scale of 1. */
MBD_INLINE vfloat round_groups(const uint8_t *const starts[LANES], bool whole,
                               vint codes[MBD_GROUP]) {
    /* Magnitudes order as their bits do, and here those are inverted. */
    const vint magnitude = vi_all(MBD_F32_MAGNITUDE);
    vint least[2] = {magnitude, magnitude};
    TWO_AT_A_TIME
    for (int column = 0; column < MBD_GROUP; column += 4) {
        vi_load_transposed(starts, column * (int64_t)sizeof(float), codes + column);
        MBD_UNROLL
        for (int k = 0; k < 4; k++)
            least[k % 2] = vi_min_unsigned(least[k % 2], ~codes[column + k] & magnitude);
    }
    const vfloat largest =
        whole ? vf_all(127) : vf_from_bits(vi_min_unsigned(least[0], least[1]) ^ magnitude);
    const vfloat boost = vf_choose(largest < MBD_X_TINY, vf_all(MBD_X_BOOST), vf_all(1));
    const vfloat divisor = vf_choose(largest == 0, vf_all(1), largest * boost);
    const vfloat factor = vf_all(127) / divisor;
    const vfloat base = vf_from_bits(vi_all(X_CODE_BASE));
    ONE_AT_A_TIME
    for (vint *eight = codes; eight < codes + MBD_GROUP; eight += 8) {
        MBD_UNROLL
        for (int k = 0; k < 8; k++)
            eight[k] = vf_bits(vf_from_bits(eight[k]) * boost * factor + base);
    }
    return largest / vf_all(127);
}

/* The words of each group's headers. Returns the sums of their rounded values. */
MBD_INLINE vfloat make_x_headers(const x_layout *layout, const vint codes[MBD_GROUP], vfloat scale,
                                 vint *words) {
    /* For each half, of the first two columns of every four, and of the rest. */
    vint sums[2][2];
    MBD_UNROLL
    for (int i = 0; i < 4; i++) {
        const vint *first = codes + i / 2 * 16 + i % 2 * 2;
        vint sum = vi_all((int32_t)(0U - 8U * X_CODE_BASE));
        MBD_UNROLL
        for (int k = 0; k < 8; k++)
            sum = vi_add(sum, first[k / 2 * 4 + k % 2]);
        sums[i / 2][i % 2] = sum;
    }
    const vint whole[2] = {vi_add(sums[0][0], sums[1][0]), vi_add(sums[0][1], sums[1][1])};
    const vint zero = vi_all(-layout->zero_level);
    for (int part = 0; part < x_parts(*layout); part++) {
        const vint *pair = layout->in_halves ? sums[part] : whole;
        const vint sum = vi_add(pair[0], pair[1]);
        words[2 * part] = vf_bits(scale);
        words[2 * part + 1] = layout->has_sums ? vf_bits(scale * vf_from_int(sum))
                              : layout->paired_offsets
                                  ? vi_or(vi_shift_left(vi_multiply(zero, pair[1]), 16),
                                          vi_and(vi_multiply(zero, pair[0]), vi_all(0xffff)))
                                  : vi_add(vi_multiply(zero, sum), vi_all(layout->bias));
    }
    return scale * vf_from_int(vi_add(whole[0], whole[1]));
}

/* The column that comes at a place. Putting the evens first rotates the bits of its number. */
MBD_INLINE unsigned column_at(unsigned place, int evens_first) {
    return (place << evens_first | place >> (5 - evens_first)) % MBD_GROUP;
}

MBD_INLINE void narrow_x_codes(int value_bytes, int evens_first, const vint codes[MBD_GROUP],
                               vint *words) {
    const unsigned per_word = 4 / value_bytes;
    const vint mask = vi_all((1 << 8 * value_bytes) - 1);
    /* The columns of one word are evenly spaced. */
    const unsigned spacing = column_at(1, evens_first);
    const unsigned count = MBD_GROUP / per_word;
    TWO_AT_A_TIME
    for (unsigned word = 0; word < count; word++) {
        const vint *first = codes + column_at(word * per_word, evens_first);
        vint packed = vi_shift_left(first[(per_word - 1) * spacing], 32 - 8 * value_bytes);
        MBD_UNROLL
        for (unsigned k = 0; k < per_word - 1; k++)
            packed = vi_or(packed, vi_shift_left(first[k * spacing] & mask, 8 * value_bytes * k));
        words[word] = packed;
    }
}

/* Writes the first `groups` lanes one after the other. The last four words may overlap others. */
MBD_INLINE void store_x_groups(const vint *words, int count, int groups, uint8_t *out) {
    for (int first = 0; first < count; first += 4) {
        const int at = (int)mbd_min(first, count - 4);
        vint four[4] = {words[at], words[at + 1], words[at + 2], words[at + 3]};
        transpose_blocks(four);
        MBD_UNROLL
        for (int lane = 0; lane < LANES; lane++)
            if (lane < groups)
                memcpy(out + 4 * (lane * count + at), (uint8_t *)&four[lane % 4] + lane / 4 * 16,
                       16);
    }
}

/* The first `groups` lanes count. Adds their rounded values to `sum`, and to `faults` 0, or NaN for
 * anything that is not finite. */
MBD_INLINE void prepare_x_batch(const x_layout *layout, const uint8_t *const starts[LANES],
                                bool whole, int groups, uint8_t *out, double *sum, vfloat *faults) {
    vint codes[MBD_GROUP];
    vint words[MOST_X_WORDS];
    const vfloat scale = round_groups(starts, whole, codes);
    const vfloat sums = make_x_headers(layout, codes, scale, words);
    vint *values = words + x_values_at(*layout) / 4;
    if (dot_pieces(8) == 2 && layout->value_bytes == 2)
        narrow_x_codes(2, layout->evens_first, codes, values);
    else
        narrow_x_codes(1, layout->evens_first, codes, values);
    store_x_groups(words, (int)x_group_bytes(*layout) / 4, groups, out);
    *faults += (layout->has_sums ? sums : scale) * vf_all(0);
    float lanes[LANES];
    vf_store(lanes, sums);
    for (int lane = 0; lane < groups; lane++)
        *sum += lanes[lane];
}

/* Takes `floats`, or else `integers`. Returns false if the kernels cannot multiply by them. */
static __attribute__((noinline)) bool prepare_x(x_layout layout, const float *floats,
                                                const int16_t *integers, int64_t width,
                                                uint8_t *prepared) {
    uint8_t *out = prepared + sizeof(mbd_x_header);
    double sum = 0;
    vfloat faults = vf_all(0);
    int16_t largest = 0;
    for (int64_t first = 0; first < width; first += X_BATCH, out += LANES * x_group_bytes(layout)) {
        const int64_t count = mbd_min(X_BATCH, width - first);
        const int groups = (int)mbd_divide_up(count, MBD_GROUP);
        _Alignas(VECTOR_BYTES) float padded[X_BATCH];
        const float *values = floats ? floats + first : padded;
        const float *last = values + (groups - 1) * MBD_GROUP;
        if (count % MBD_GROUP) {
            float *room = memset(padded + (groups - 1) * MBD_GROUP, 0, MBD_GROUP * sizeof *room);
            last = floats ? memcpy(room, last, (size_t)count % MBD_GROUP * sizeof *room) : room;
        }
        for (int64_t i = 0; !floats && i < count; i++) {
            padded[i] = integers[first + i];
            largest = integers[first + i] > largest ? integers[first + i] : largest;
        }
        const uint8_t *starts[LANES];
        MBD_UNROLL
        for (int lane = 0; lane < LANES; lane++)
            starts[lane] = (const uint8_t *)(lane < groups - 1 ? values + lane * MBD_GROUP : last);
        prepare_x_batch(&layout, starts, !floats, groups, out, &sum, &faults);
    }
    memcpy(prepared, &(mbd_x_header){.sum = (float)sum}, sizeof(mbd_x_header));
    return vf_sum(faults) == 0 && (layout.value_bytes == 2 || largest <= INT8_MAX);
}

#endif
