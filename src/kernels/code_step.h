/* For each quantised format, a group of a panel's rows as levels and scales, a row in each lane.
 *
 * Packed rows are loaded that way (see panel.h). Rows in a file's own layout are transposed as they
 * are loaded, and from there on the two differ only in where a level's bits lie. */
#ifndef MBD_KERNELS_CODE_STEP_H
#define MBD_KERNELS_CODE_STEP_H

#include "codec/steps.h"
#include "kernels/panel.h"
#include "kernels/plane_step.h"
#include "kernels/x_loops.h"

/* What a set's sums begin from, if that makes them quicker to convert. */
#ifndef MBD_DOT_BIAS
#define MBD_DOT_BIAS 0
#endif

/* What the loops ask about a format. It is worked out once for each kernel, since the compiler
 * would otherwise carry every format's answer to every question until late. */
typedef struct code_format {
    mbd_format name;
    mbd_block_shape block;
    int level_bits;
    uint32_t flip;
    bool integer;
    bool has_offset; /* in x's headers, which sums must add */
    x_layout x;
} code_format;

MBD_INLINE code_format code_format_of(mbd_format name) {
    const mbd_block_shape block = mbd_block_shape_of(name);
    const int bits = mbd_level_bits(name);
    const int zero_level = block.factors == 0   ? mbd_zero_level(name)
                           : block.factors == 1 ? 1 << (bits - 1)
                                                : 0;
    /* Neighbouring columns are parted by sharing a byte, and again by a dot product in pieces. From
     * bit planes, a word of levels gets every eighth column. */
    const int partings = mbd_is_bit_planes(name) ? 3 : bits == 4 && !block.factors;
    /* Sums in 16 bits that begin from their offsets are those of signed codes, which are half as
     * large as levels. So they last twice as many steps, given that rounding never makes -128. */
    const bool centred = block.factors == 1 && !dot_sums_are_whole(bits) && dot_pieces(bits) == 1;
    const x_layout x = {.value_bytes = dot_pieces(bits),
                        .evens_first = partings + dot_pieces(bits) - 1,
                        .zero_level = zero_level - dot_level_shift(bits),
                        .paired_offsets = centred,
                        .bias = MBD_DOT_BIAS,
                        .has_sums = block.factors == 2,
                        .in_halves = name == MBD_Q6_K};
    return (code_format){
        name, block, bits, mbd_word_flip(name), mbd_is_integer(name), x.zero_level != 0, x};
}

/* Signed and unsigned integers of one size have panels alike, and their tiles are shared. */
MBD_INLINE code_format panel_format_of(mbd_format name) {
    code_format format = code_format_of(name);
    format.has_offset |= format.integer;
    return format;
}

/* One block of LANES rows: `offset` bytes into each of `starts`, or into each row's share of the
 * panel at starts[0]. */
typedef struct block_place {
    const code_format *format;
    bool packed;
    const uint8_t *const *starts;
    int64_t offset;
} block_place;

MBD_INLINE const uint8_t *in_panel(block_place at, int64_t byte) {
    return at.starts[0] + (at.offset + byte) * LANES;
}

/* Scales */

/* For each group of a block, its scale and its minimum, or the scales of its two halves. Where a
 * K-quant's scales are kept as integers, the block's own factor comes last. */
typedef vfloat block_scales[MBD_MOST_GROUPS + 1][2];

#ifdef MBD_FINISHES_WITH_SCALES
MBD_INLINE bool has_whole_scales(const code_format *format) {
    return format->block.groups > 1;
}
#else
MBD_INLINE bool has_whole_scales(const code_format *format) {
    (void)format;
    return false;
}
#endif

MBD_INLINE vint moved_down(vint words, int by) {
    return by > 0 ? vi_shift_right(words, by) : by < 0 ? vi_shift_left(words, -by) : words;
}

MBD_INLINE vint bits_of(vint words, int from, uint32_t mask) {
    return vi_and(moved_down(words, from), vi_all((int32_t)mask));
}

/* Byte `index` of each word, times the factor. It is masked where it lies, so the factor makes up
 * for its place. No byte is above 127. */
MBD_INLINE vfloat scaled_byte(vint words, int index, vfloat factor) {
    return vf_multiply(vf_from_int(bits_of(words, 0, 0x7fU << 8 * index)),
                       vf_multiply(factor, vf_all(1.0F / (float)(1 << 8 * index))));
}

/* Two words have the first four scales and minima in their low six bits. The other four have their
 * low bits in the third word, and their high bits above those. */
MBD_INLINE void spread_k_scales(const vint words[3], const vfloat factors[2], vfloat scales[][2]) {
    MBD_UNROLL
    for (int which = 0; which < 2; which++) {
        const vfloat factor = which ? vf_multiply(factors[1], vf_all(-1)) : factors[0];
        const vint first = bits_of(words[which], 0, 0x3f3f3f3f);
        const vint last =
            vi_or(bits_of(words[2], 4 * which, 0x0f0f0f0f), bits_of(words[which], 2, 0x30303030));
        MBD_UNROLL
        for (int byte = 0; byte < 4; byte++) {
#ifdef MBD_FINISHES_WITH_SCALES
            if (which == 0) {
                scales[byte][0] = vf_from_bits(dot_scale_from_byte(first, byte, false));
                scales[4 + byte][0] = vf_from_bits(dot_scale_from_byte(last, byte, false));
                continue;
            }
#endif
            scales[byte][which] = scaled_byte(first, byte, factor);
            scales[4 + byte][which] = scaled_byte(last, byte, factor);
        }
    }
}

/* A signed byte for each half of a group, taken at the top of its word. */
MBD_INLINE void spread_q6_k_scales(const vint words[4], vfloat factor, vfloat scales[][2]) {
    MBD_UNROLL
    for (int half = 0; half < 16; half++) {
#ifdef MBD_FINISHES_WITH_SCALES
        (void)factor;
        scales[half / 2][half % 2] =
            vf_from_bits(dot_scale_from_byte(words[half / 4], half % 4, true));
#else
        scales[half / 2][half % 2] =
            vf_multiply(vf_from_int(bits_of(words[half / 4], half % 4 * 8 - 24, 0xff000000)),
                        vf_multiply(factor, vf_all(0x1p-24F)));
#endif
    }
}

MBD_INLINE void load_scales(block_place at, block_scales scales) {
    const mbd_block_shape block = at.format->block;
    vfloat factors[2];
    vint head[4];
    const vint *words = head;
    if (at.packed) {
        MBD_UNROLL
        for (int i = 0; i < block.factors; i++)
            factors[i] = vf_load_f16(in_panel(at, 2 * i));
        MBD_UNROLL
        for (int i = 0; i < block.scale_words; i++)
            head[i] = vi_load(in_panel(at, 2 * block.factors + 4 * i));
    } else if (block.factors == 2 || block.bits == 5) {
        vi_load_transposed(at.starts, at.offset, head);
        factors[0] = vf_from_low_f16(head[0]);
        factors[1] = vf_from_low_f16(vi_shift_right(head[0], 16));
        words = head + 1;
    } else {
        factors[0] = vf_gather_f16(at.starts, at.offset + block.factors_at);
        if (block.scale_words)
            vi_load_transposed(at.starts, at.offset + block.scales_at, head);
    }
    if (has_whole_scales(at.format))
        scales[MBD_MOST_GROUPS][0] = factors[0];
    if (at.format->name == MBD_Q6_K) {
        spread_q6_k_scales(words, factors[0], scales);
    } else if (block.groups > 1) {
        spread_k_scales(words, factors, scales);
    } else {
        MBD_UNROLL
        for (int i = 0; i < block.factors; i++)
            scales[0][i] = factors[i];
    }
}

/* Levels */

/* For rows in place, loads those of a block's words that this group is the first to need. That is
 * the group which takes their lowest bits. */
MBD_INLINE void transpose_words(block_place at, int group, vint words[MBD_MOST_BLOCK_WORDS]) {
    const mbd_block_shape block = at.format->block;
    const bool swaps = mbd_swaps_fifth_bits(block);
    MBD_UNROLL
    for (int i = 0; i < 4; i++) {
        const mbd_bit_run run = mbd_row_run(block, group, i / 2 * 4, 1 - i % 2);
        if (run.bits && run.from == 0 && !(swaps && run.word == 0))
            vi_load_transposed(at.starts, at.offset + block.codes_at + 4 * run.word,
                               words + run.word);
    }
    if (mbd_is_bit_planes(at.format->name))
        word_planes_to_nibbles(words);
    if (!swaps)
        return;
    /* The fifth bits come with the scales, which the compiler then transposes only once. */
    vint head[4];
    vi_load_transposed(at.starts, at.offset, head);
    const vint fifth_bits = block.factors == 2
                                ? head[1]
                                : vi_or(vi_shift_right(head[0], 16), vi_shift_left(head[1], 16));
    words[0] = transpose_within_words(fifth_bits);
}

/* Within a block, transposing runs two groups ahead, so that the products never wait for it. */
MBD_INLINE void transpose_ahead(block_place at, int group, vint words[MBD_MOST_BLOCK_WORDS]) {
    MBD_UNROLL
    for (int ahead = 0; ahead <= 2; ahead++)
        if ((group == 0 || ahead == 2) && group + ahead < at.format->block.groups)
            transpose_words(at, group + ahead, words);
}

/* The first run of a level begins it. */
MBD_INLINE vint add_run(vint levels, block_place at, const vint *words, int group,
                        mbd_bit_run run) {
    const mbd_block_shape block = at.format->block;
    const vint word =
        at.packed
            ? vi_load(in_panel(at, mbd_head_bytes(block) + 4 * (group * block.bits + run.word)))
            : vi_xor(words[run.word], vi_all((int32_t)at.format->flip));
    if (run.to == 0 && run.from == 4 && run.bits == 4)
        return vi_top_of_bytes(word, 4);
    const vint moved = moved_down(word, run.from - run.to);
    return at.packed    ? vi_xor(levels, moved)
           : run.to > 0 ? vi_merge_bits(levels, moved, mbd_run_mask(run))
                        : bits_of(moved, 0, mbd_run_mask(run));
}

/* Word `k` of a group's levels. `words` is what transpose_words left. */
MBD_INLINE vint level_word(block_place at, const vint *words, int group, int k) {
    const int bits = at.format->block.bits;
    vint levels = vi_all(0);
    const int runs = bits % 4 ? MBD_MOST_RUNS : 1;
    MBD_UNROLL
    for (int i = 0; i < runs; i++) {
        const mbd_bit_run run =
            at.packed ? mbd_panel_run(bits, k, i) : mbd_row_run(at.format->block, group, k, i);
        if (run.bits)
            levels = add_run(levels, at, words, group, run);
    }
    if (at.packed && !(bits == 4 && k >= 4))
        levels = bits_of(levels, 0, mbd_run_mask((mbd_bit_run){.bits = bits}));
    if (at.format->name != MBD_IQ4_NL)
        return levels;
    /* Where the dot product makes levels signed again, the two flips cancel. */
    const vint values = vi_repeat_block(mbd_iq4_values);
    const vint flip = vi_all((int32_t)0x80808080);
    return dot_level_shift(8) ? vi_xor(vi_lookup_bytes(values, levels), flip)
                              : vi_lookup_bytes(vi_xor(values, flip), levels);
}

#endif
