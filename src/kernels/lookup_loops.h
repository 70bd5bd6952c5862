/* Gather, sum and max of rows, written once for every format and instruction set.
 *
 * A few rows at a time go through each tile of columns, whose results stay in registers. A core has
 * only some two dozen cache lines on their way at once, so the aim is to ask for them at an even
 * pace, with as few instructions in between as possible. There are two ways of doing that:
 *
 *   - by tiles: row after row through a wide tile, prefetching that tile of a later row;
 *   - in lockstep: eight long rows, a line or two of each. Besides the lines that are asked for,
 *     the CPU's own prefetcher then follows all eight. */
#ifndef MBD_KERNELS_LOOKUP_LOOPS_H
#define MBD_KERNELS_LOOKUP_LOOPS_H

#include <math.h>

#include "kernels/byte_sums.h"
#include "kernels/decode_step.h"

enum {
    LINE = 64,
    TILE_VECTORS = LANES == 4 ? 16 : 8,
    /* One pass over a row beats two even when a few of its sums have to live on the stack. */
    MOST_VECTORS = LANES == 16 ? 8 : 16,
    /* The rows that go through a tile together, and so the distance to those that are prefetched.
     */
    TILE_ROWS = 24,
    LOCKSTEP = 8,
    LOCKSTEP_VECTORS = MBD_GROUP / LANES,
    LOCKSTEP_BYTES = 512, /* the shortest rows that gain by it */
};
_Static_assert(TILE_ROWS + 4 <= MBD_LOOKAHEAD, "prefetching must stay within the list of rows");

/* What is fixed when a tile is compiled. */
typedef struct tile_kind {
    mbd_format format;
    mbd_combine combine;
    int vectors;
    bool full;       /* its columns fill every vector */
    bool adds_bytes; /* see byte_sums.h */
    /* It is the whole row, and every weight is 1. The fewer instructions a row takes, the more rows
     * are in the CPU's window, and so the more of their misses in the TLB overlap. */
    bool bare;
} tile_kind;

MBD_INLINE bool has_bare_tiles(mbd_format format) {
    return format == MBD_F32 || mbd_formats[format].kind == MBD_KIND_QUANTISED;
}

/* Tiles in less use are compiled only for an even number of vectors, once they have over four. */
MBD_INLINE bool is_coarse(tile_kind kind) {
    const bool usual =
        kind.bare || kind.format == MBD_F16 || kind.format == MBD_BF16 || kind.format == MBD_I8;
    return kind.vectors > 4 &&
           (kind.combine == MBD_COMBINE_MAX || (kind.combine == MBD_COMBINE_SUM && !usual));
}

/* How many of a tile's last vectors may have to overlap those before, to end with its columns. */
MBD_INLINE int overlapping_vectors(tile_kind kind) {
    return kind.full || step_vectors(kind.format) > 1 ? 0 : 1 + is_coarse(kind);
}

typedef struct tile {
    vfloat results[MOST_VECTORS];
    byte_sums bytes[MOST_VECTORS / 4];
    vfloat affines;      /* summed for their biases, which are added once at the end */
    int64_t last_column; /* where the last vector begins */
} tile;

/* How many of a tile's vectors are summed in their format's shuffled order. Those that may overlap
 * have to be in plain order. */
MBD_INLINE int shuffled_vectors(tile_kind kind) {
    const int run = kind.combine == MBD_COMBINE_SUM ? shuffle_run(kind.format) : 0;
    return run ? (kind.vectors - overlapping_vectors(kind)) / run * run : 0;
}

MBD_INLINE int byte_vectors(tile_kind kind) {
    return kind.adds_bytes * kind.vectors / 4;
}

MBD_INLINE int64_t column_of(tile_kind kind, const tile *state, int vector) {
    if (vector < kind.vectors - overlapping_vectors(kind))
        return vector * LANES;
    return vector == kind.vectors - 1 ? state->last_column
                                      : mbd_min(vector * LANES, state->last_column);
}

MBD_INLINE void start_tile(tile_kind kind, int64_t columns, tile *state) {
    state->last_column = columns - LANES;
    state->affines = vf_all(0);
    MBD_UNROLL
    for (int v = 0; v < kind.vectors; v++)
        state->results[v] = vf_all(kind.combine == MBD_COMBINE_MAX ? -INFINITY : 0);
    MBD_UNROLL
    for (int v = 0; v < byte_vectors(kind); v++)
        state->bytes[v] = no_bytes();
}

/* Compilers drop a multiplication by 1, but not one that is fused. */
MBD_INLINE vfloat add_codes(tile_kind kind, vfloat factor, vfloat codes, vfloat sum) {
    return kind.bare && kind.format == MBD_F32 ? vf_add(codes, sum) : vf_fma(factor, codes, sum);
}

/* `at` is the tile's first byte in a row. A gather writes the row's values to `out`. */
MBD_INLINE void add_row(tile_kind kind, tile *state, const uint8_t *at, vfloat affine,
                        vfloat weight, float *out) {
    const mbd_format format = kind.format;
    if (kind.adds_bytes) {
        MBD_UNROLL
        for (int v = 0; v < byte_vectors(kind); v++)
            add_bytes(format, at + v * VECTOR_BYTES, &state->bytes[v]);
        return;
    }
    vfloat factor = weight;
    if (kind.combine == MBD_COMBINE_SUM && mbd_is_rowwise(format)) {
        const vfloat weighted = vf_multiply(weight, affine);
        factor = vf_first_of_pairs(weighted);
        state->affines = vf_add(state->affines, weighted);
    }
    MBD_UNROLL
    for (int v = 0; v < kind.vectors; v++) {
        const int64_t column = column_of(kind, state, v);
        vfloat *result = &state->results[v];
        if (kind.combine == MBD_COMBINE_NONE) {
            vf_store(out + column, load_values(format, at, column, affine));
        } else if (kind.combine == MBD_COMBINE_MAX) {
            *result = vf_max(*result, vf_multiply(weight, load_values(format, at, column, affine)));
        } else if (v < shuffled_vectors(kind)) {
            *result = add_codes(kind, factor, load_shuffled_codes(format, at, v), *result);
        } else {
            if (mbd_has_group_scales(format) && v % step_vectors(format) == 0)
                factor = vf_multiply(weight, load_group_scale(format, at, column));
            *result = add_codes(kind, factor, load_codes(format, at, column), *result);
        }
    }
}

/* Every carry is loaded before anything is stored, because it may be the output. */
MBD_INLINE void finish_tile(tile_kind kind, tile *state, float scale, const float *carry,
                            float *out) {
    if (kind.combine == MBD_COMBINE_NONE)
        return;
    MBD_UNROLL
    for (int v = 0; v < kind.vectors; v++)
        if (v < shuffled_vectors(kind) && (v & (shuffle_run(kind.format) - 1)) == 0)
            unshuffle_sums(kind.format, state->results + v);
    MBD_UNROLL
    for (int v = 0; v < kind.vectors; v++) {
        vfloat *result = &state->results[v];
        if (kind.combine == MBD_COMBINE_SUM && mbd_is_rowwise(kind.format))
            *result = vf_add(*result, vf_second_of_pairs(state->affines));
        if (kind.combine == MBD_COMBINE_SUM)
            *result = vf_fma(vf_all(scale), *result,
                             carry ? vf_load(carry + column_of(kind, state, v)) : vf_all(0));
        else if (carry)
            *result = vf_max(*result, vf_load(carry + column_of(kind, state, v)));
    }
    MBD_UNROLL
    for (int v = 0; v < kind.vectors; v++)
        vf_store(out + column_of(kind, state, v), state->results[v]);
}

MBD_INLINE vfloat weight_of(mbd_combine combine, const float *weights, int64_t row) {
    return combine == MBD_COMBINE_NONE ? vf_all(1) : vf_load_all(weights + row);
}

MBD_INLINE void finish_bag(tile_kind kind, tile *state, const mbd_lookup *group, int64_t bag,
                           int64_t column) {
    const int64_t at = bag * group->columns + column;
    MBD_UNROLL
    for (int v = 0; v < byte_vectors(kind); v++)
        weigh_bytes(kind.format, state->bytes[v], group->sizes[bag], group->common_weight,
                    state->results + 4 * v);
    finish_tile(kind, state, group->scales ? group->scales[bag] : 1,
                group->carry ? group->carry + at : NULL, group->out + at);
}

/* Takes every row of the group through the tile of `columns` columns at `column`. */
MBD_INLINE void run_tile(tile_kind kind, const mbd_lookup *group, int64_t column, int64_t columns) {
    const int64_t offset =
        kind.bare ? 0 : mbd_column_bytes(kind.format, group->first_column + column);
    const int64_t trailer = mbd_column_bytes(kind.format, group->width) - offset;
    const int tile_bytes = (int)mbd_column_bytes(kind.format, kind.vectors * LANES);
    const bool ends_row = kind.bare || group->first_column + column + columns == group->width;
    const int64_t scale_at = mbd_kernels_read_row_scales(kind.format) &&
                                     kind.combine != MBD_COMBINE_NONE && !kind.adds_bytes
                                 ? group->row_scale_at
                                 : 0;
    const int64_t row_end = scale_at ? scale_at - offset + (int64_t)sizeof(float)
                                     : trailer + mbd_formats[kind.format].trailer_bytes;
    const int64_t last_byte = (ends_row ? row_end : tile_bytes) - 1;
    const uint8_t *const *laters =
        group->rows + (tile_bytes >= 2 * LINE && !kind.adds_bytes ? 16 : TILE_ROWS);
    for (int64_t bag = 0, r = 0; bag < group->bags; bag++) {
        tile state;
        start_tile(kind, columns, &state);
        for (const int64_t end = r + group->sizes[bag]; r < end; r++) {
            const uint8_t *at = group->rows[r] + offset;
            const uint8_t *later = laters[r] + offset;
            POINTER_PIN(at);
            POINTER_PIN(later);
            MBD_UNROLL
            for (int line = 0; line < tile_bytes; line += LINE)
                __builtin_prefetch(later + line);
            __builtin_prefetch(later + last_byte);
            /* Or gcc moves the prefetches behind so few loads, where they start later. */
            if (kind.bare)
                __asm__ volatile("" : "+r"(at));
            vfloat weight = kind.adds_bytes || kind.bare
                                ? vf_all(1)
                                : weight_of(kind.combine, group->weights, r);
            if (scale_at)
                weight = vf_multiply(weight, vf_load_all(at + (scale_at - offset)));
            add_row(kind, &state, at, load_affine(kind.format, at + trailer), weight,
                    group->out +
                        (kind.combine == MBD_COMBINE_NONE ? r * group->columns + column : 0));
        }
        finish_bag(kind, &state, group, bag, column);
    }
}

/* The widest row that goes as a single tile. */
MBD_INLINE int64_t single_tile_columns(mbd_combine combine) {
    return LANES * (combine == MBD_COMBINE_SUM ? MOST_VECTORS : TILE_VECTORS);
}

MBD_INLINE bool is_compiled(tile_kind kind) {
    return kind.vectors * LANES <= single_tile_columns(kind.combine) &&
           kind.vectors % step_vectors(kind.format) == 0 && !(is_coarse(kind) && kind.vectors % 2);
}

/* Takes a kind that lacks only its number of vectors. */
MBD_INLINE void run_any_tile(tile_kind kind, const mbd_lookup *rows, int64_t column,
                             int64_t columns) {
    kind.vectors = (int)((columns + LANES - 1) / LANES);
    switch (kind.vectors + (is_coarse(kind) ? kind.vectors % 2 : 0)) {
#define CASE(count)                                \
    case count:                                    \
        kind.vectors = count;                      \
        if (is_compiled(kind))                     \
            run_tile(kind, rows, column, columns); \
        break;
        /* clang-format off */
        CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8)
        CASE(9) CASE(10) CASE(11) CASE(12) CASE(13) CASE(14) CASE(15) CASE(16)
/* clang-format on */
#undef CASE
                default : __builtin_unreachable();
    }
}

/* The same, but a sum over a usual number of columns has all its vectors in shuffled order. */
MBD_INLINE void run_shuffled_tile(tile_kind kind, const mbd_lookup *rows, int64_t column,
                                  int64_t columns) {
    const bool shuffles = kind.combine == MBD_COMBINE_SUM && shuffle_run(kind.format);
    tile_kind full = kind;
    full.full = true;
    if (shuffles && columns == 64) {
        full.vectors = 64 / LANES;
        run_tile(full, rows, column, columns);
    } else if (shuffles && MOST_VECTORS * LANES > 64 && columns == MOST_VECTORS * LANES) {
        full.vectors = MOST_VECTORS;
        run_tile(full, rows, column, columns);
    } else {
        run_any_tile(kind, rows, column, columns);
    }
}

/* For columns that are whole vectors of bytes. */
MBD_INLINE void run_byte_tile(mbd_format format, const mbd_lookup *rows, int64_t column,
                              int64_t columns) {
    MBD_UNROLL
    for (int vectors = 4; vectors <= MOST_VECTORS; vectors += 4)
        if (columns == vectors * LANES)
            run_tile(
                (tile_kind){format, MBD_COMBINE_SUM, vectors, .full = true, .adds_bytes = true},
                rows, column, columns);
}

/* Does the columns from `column` on, of which there are at least LANES. */
MBD_INLINE void combine_by_tiles(mbd_format format, mbd_combine combine, const mbd_lookup *rows,
                                 int64_t column) {
    const int64_t widest = single_tile_columns(combine);
    /* Each tile of these decodes the row's scale again. */
    const int64_t whole = format == MBD_ROWWISE_U4 ? widest : TILE_VECTORS * LANES;
    while (column < rows->columns) {
        /* The last tile must be left a whole vector. */
        const int64_t left = rows->columns - column;
        const int64_t columns = left <= widest ? left : left >= whole + LANES ? whole : whole / 2;
        const bool bytes = combine == MBD_COMBINE_SUM && (format == MBD_I8 || format == MBD_U8);
        if (bytes && rows->common_weight != 0 && columns % VECTOR_BYTES == 0)
            run_byte_tile(format, rows, column, columns);
        else
            run_shuffled_tile((tile_kind){.format = format, .combine = combine}, rows, column,
                              columns);
        column += columns;
    }
}

/* Does LOCKSTEP rows of a float format, but for their odd columns. Returns where those begin. */
MBD_INLINE int64_t combine_in_lockstep(mbd_format format, mbd_combine combine,
                                       const mbd_lookup *rows) {
    const tile_kind kind = {format, combine, LOCKSTEP_VECTORS, .full = true};
    const int64_t offset = mbd_column_bytes(format, rows->first_column);
    const int64_t end =
        (rows->columns % MBD_GROUP ? rows->columns - LANES : rows->columns) / MBD_GROUP * MBD_GROUP;
    /* Loads that need no decoding run far enough ahead by themselves, once a row is started. */
    const bool prefetch_all = format != MBD_F32;
    const uint8_t *const *laters = rows->rows + (prefetch_all ? 2 * LOCKSTEP : LOCKSTEP);
    const uint8_t *starts[LOCKSTEP];
    vfloat weights[LOCKSTEP];
    MBD_UNROLL
    for (int r = 0; r < LOCKSTEP; r++) {
        if (!prefetch_all)
            __builtin_prefetch(laters[r] + offset);
        starts[r] = rows->rows[r];
        weights[r] = weight_of(combine, rows->weights, r);
    }
    for (int64_t column = 0; column < end; column += MBD_GROUP) {
        const int64_t at = offset + mbd_column_bytes(format, column);
        tile state;
        start_tile(kind, MBD_GROUP, &state);
        MBD_UNROLL
        for (int r = 0; r < LOCKSTEP; r++) {
            if (prefetch_all)
                __builtin_prefetch(laters[r] + at);
            add_row(kind, &state, starts[r] + at, load_affine(format, NULL), weights[r],
                    rows->out + (combine == MBD_COMBINE_NONE ? r * rows->columns + column : 0));
        }
        finish_bag(kind, &state, rows, 0, column);
    }
    return end;
}

/* Tiles with much to decode hold few rows' prefetches in the CPU's window, so their misses in the
 * TLB would come one at a time. Touching the next rows all at once makes those overlap. */
MBD_INLINE void touch_later_rows(const mbd_lookup *group, int64_t count) {
    for (int64_t r = 0; r < count; r += 4) {
        MBD_UNROLL
        for (int k = 0; k < 4; k++)
            __builtin_prefetch(group->rows[r + k + TILE_ROWS]);
    }
}

MBD_INLINE void divide_bags(const mbd_lookup *lookup) {
    for (int64_t bag = 0; bag < lookup->bags; bag++) {
        const float divisor = lookup->divisors[bag];
        float *out = lookup->out + bag * lookup->columns;
        for (int64_t column = 0; column < lookup->columns; column++)
            out[column] /= divisor;
    }
}

/* Cuts the lookup into groups: as many whole bags as have `together` rows between them, or that
 * many rows of a longer bag. So how a bag is summed depends only on its size and the rows' whole
 * width. */
MBD_INLINE void combine_rows(mbd_format format, mbd_combine combine, const mbd_lookup *lookup) {
    const bool floats = mbd_formats[format].kind == MBD_KIND_FLOAT;
    const bool single = lookup->width <= single_tile_columns(combine);
    const bool lockstep =
        floats && !single && mbd_column_bytes(format, lookup->width) >= LOCKSTEP_BYTES;
    const int32_t together = single ? INT32_MAX : lockstep ? LOCKSTEP : TILE_ROWS;
    mbd_lookup group = *lookup;
    int32_t done = 0; /* rows of a long bag */
    for (int64_t bag = 0; bag < lookup->bags;) {
        const int32_t size = lookup->sizes[bag];
        int32_t count = (int32_t)mbd_min(size - done, together);
        group.bags = 1;
        while (size <= together && bag + group.bags < lookup->bags &&
               count + lookup->sizes[bag + group.bags] <= together)
            count += lookup->sizes[bag + group.bags++];
        group.sizes = size <= together ? lookup->sizes + bag : &count;
        group.out = lookup->out + (combine == MBD_COMBINE_NONE ? done : bag) * lookup->columns;
        group.carry = done            ? group.out
                      : lookup->carry ? lookup->carry + bag * lookup->columns
                                      : NULL;
        group.scales = lookup->scales ? lookup->scales + bag : NULL;

        if (!floats && group.columns > 2 * TILE_VECTORS * LANES)
            touch_later_rows(&group, count);
        const bool in_step = lockstep && count == LOCKSTEP && group.bags == 1;
        combine_by_tiles(format, combine, &group,
                         in_step ? combine_in_lockstep(format, combine, &group) : 0);

        group.rows += count;
        if (combine != MBD_COMBINE_NONE)
            group.weights += count;
        done = done + count < size ? done + count : 0;
        bag += done ? 0 : group.bags;
    }
}

/* gcc prunes each of these once, before it copies them for every format, and so compiles faster. */
MBD_INLINE void gather_rows(mbd_format format, const mbd_lookup *lookup) {
    combine_rows(format, MBD_COMBINE_NONE, lookup);
}
MBD_INLINE void sum_rows(mbd_format format, const mbd_lookup *lookup) {
    if (has_bare_tiles(format) && lookup->common_weight == 1 && lookup->columns == lookup->width &&
        lookup->width <= single_tile_columns(MBD_COMBINE_SUM)) {
        const mbd_lookup copy = *lookup; /* which no store can change */
        run_shuffled_tile((tile_kind){format, MBD_COMBINE_SUM, .bare = true}, &copy, 0,
                          lookup->width);
    } else {
        combine_rows(format, MBD_COMBINE_SUM, lookup);
    }
    if (lookup->divisors)
        divide_bags(lookup);
}
MBD_INLINE void max_rows(mbd_format format, const mbd_lookup *lookup) {
    combine_rows(format, MBD_COMBINE_MAX, lookup);
}

#define X(format, name)                                                    \
    static void MBD_FOR_ISA(mbd_gather_##name)(const mbd_lookup *lookup) { \
        gather_rows(format, lookup);                                       \
    }                                                                      \
    static void MBD_FOR_ISA(mbd_sum_##name)(const mbd_lookup *lookup) {    \
        sum_rows(format, lookup);                                          \
    }                                                                      \
    static void MBD_FOR_ISA(mbd_max_##name)(const mbd_lookup *lookup) {    \
        max_rows(format, lookup);                                          \
    }
MBD_VECTOR_FORMATS(X)
#undef X

static const mbd_lookup_kernels lookup_kernels[MBD_FORMAT_END] = {
#define X(format, name)                                                       \
    [format] = {{MBD_FOR_ISA(mbd_gather_##name), MBD_FOR_ISA(mbd_sum_##name), \
                 MBD_FOR_ISA(mbd_max_##name)}},
    MBD_VECTOR_FORMATS(X)
#undef X
};

#endif
