/* Packed rows times many vectors, with i8mm. Part of code_product_loops.h.
 *
 * One instruction multiplies eight columns of two rows by those of two vectors, which is twice the
 * work of a dot product. Its operands must first be interleaved, so this is done once for a group
 * of levels, and a loop then goes over the pairs of vectors. Until a tile ends, the totals of
 * vectors v and v + 1 stay in the instruction's order:
 *
 *     totals[v]:     row 0 by v, row 0 by v + 1, row 1 by v, row 1 by v + 1
 *     totals[v + 1]: the same for rows 2 and 3 */
#ifndef MBD_KERNELS_NEON_PAIR_STEPS_H
#define MBD_KERNELS_NEON_PAIR_STEPS_H

enum { PAIRED_PANELS = 2, ROW_PAIRS = 2 * PAIRED_PANELS, PAIR_STEPS = MBD_GROUP / 8 };

typedef struct paired_group {
    vint levels[ROW_PAIRS][PAIR_STEPS];
    vfloat scales[ROW_PAIRS][2];
} paired_group;

MBD_INLINE void pair_rows(const tile_shape *shape, const tile_group *group, paired_group *rows) {
    const code_format *format = &shape->format;
    MBD_UNROLL
    for (int pair = 0; pair < ROW_PAIRS; pair++) {
        const block_place at = place_of(shape, group, pair / 2);
        MBD_UNROLL
        for (int step = 0; step < PAIR_STEPS; step++)
            rows->levels[pair][step] =
                vi_interleave(4, level_word(at, NULL, group->index, 2 * step),
                              level_word(at, NULL, group->index, 2 * step + 1), pair % 2);
        MBD_UNROLL
        for (int i = 0; i < 1 + (format->x.has_sums | format->x.in_halves); i++) {
            const vint scales = vf_bits(group->scales[pair / 2][group->index][i]);
            rows->scales[pair][i] = vf_from_bits(vi_interleave(4, scales, scales, pair % 2));
        }
    }
}

/* A group, or one half of it, for the vectors at x[0] and x[1]. */
MBD_INLINE void add_paired_part(const code_format *format, const paired_group *rows, int part,
                                const uint8_t *const x[2], bool integer,
                                vfloat totals[][MOST_PANELS]) {
    const int steps = PAIR_STEPS / x_parts(format->x);
    const int values_at = x_values_at(format->x);
    vint header[2]; /* the scales, and then the offsets or sums */
    vi_load_two_pairs(x[0] + part * sizeof(mbd_x_group), x[1] + part * sizeof(mbd_x_group), header);
    vint sums[ROW_PAIRS];
    MBD_UNROLL
    for (int pair = 0; pair < ROW_PAIRS; pair++)
        sums[pair] = format->has_offset ? header[1] : vi_all(format->x.bias);
    MBD_UNROLL
    for (int i = 0; i < steps; i++) {
        const int step = part * steps + i;
        const int at = values_at + step / 2 * VECTOR_BYTES;
        const vint xs = vi_interleave(8, vi_load(x[0] + at), vi_load(x[1] + at), step % 2);
        MBD_UNROLL
        for (int pair = 0; pair < ROW_PAIRS; pair++)
            sums[pair] = dot_pairs(sums[pair], rows->levels[pair][step], xs);
    }
    MBD_UNROLL
    for (int pair = 0; pair < ROW_PAIRS; pair++) {
        vfloat *total = &totals[pair % 2][pair / 2];
        *total = add_dots(format, integer, *total, sums[pair], rows->scales[pair][part],
                          rows->scales[pair][format->x.has_sums], vf_from_bits(header[0]),
                          vf_from_bits(header[1]));
    }
}

MBD_INLINE void add_paired_group(const tile_shape *shape, const tile_group *group, const uint8_t *x,
                                 vfloat totals[][MOST_PANELS]) {
    paired_group rows;
    pair_rows(shape, group, &rows);
    const uint8_t *last = x + (group->vectors - 1) * group->x_stride;
    ONE_AT_A_TIME
    for (int64_t left = group->vectors; left > 0;
         left -= 2, x += 2 * group->x_stride, totals += 2) {
        /* An odd vector is paired with itself. */
        const uint8_t *const pair[2] = {x, x == last ? x : x + group->x_stride};
        MBD_UNROLL
        for (int part = 0; part < x_parts(shape->format.x); part++)
            add_paired_part(&shape->format, &rows, part, pair, group->integer, totals);
    }
}

MBD_INLINE void unpair_totals(int64_t vectors, vfloat totals[][MOST_PANELS]) {
    for (int64_t v = 0; v < vectors; v += 2) {
        MBD_UNROLL
        for (int p = 0; p < PAIRED_PANELS; p++) {
            const vids both[2] = {(vids)totals[v][p], (vids)totals[v + 1][p]};
            totals[v][p] = vf_from_bits(vids_pack_low(both));
            totals[v + 1][p] = vf_from_bits(vids_pack_high(both));
        }
    }
}

#endif
