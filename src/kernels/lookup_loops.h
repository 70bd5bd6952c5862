/* Gather, sum and max of rows, written once for every format and instruction set.
 *
 * Rows are cut into tiles of up to ACCUMULATORS vectors. A few rows go through each tile together,
 * which keeps the sums in registers and has all of those rows arriving from memory at once. */
#ifndef MBD_KERNELS_LOOKUP_LOOPS_H
#define MBD_KERNELS_LOOKUP_LOOPS_H

#include <math.h>

#include "kernels/decode_step.h"

extern int tune[16];
enum { LINE = 64 };

/* Some rows of a lookup, with everything that a tile needs. */
typedef struct row_group {
    const uint8_t *const *rows;
    const float *weights;
    int64_t count;
    int64_t ahead; /* the distance to the rows that are prefetched */
    int64_t first_column;
    int64_t columns;
    int64_t trailer;   /* where a row's codes end */
    int64_t last_byte; /* of those that the lookup reads in a row */
    const float *carry;
    float scale;
    float divisor;
    float *out;
} row_group;

MBD_INLINE void sum_row(mbd_format format, int vectors, const uint8_t *at, vaffine affine,
                        vfloat weight, vfloat *sums, vfloat *biases) {
    vfloat factor = weight;
    if (mbd_is_rowwise(format)) {
        factor = vf_multiply(weight, affine.scale);
        *biases = vf_fma(weight, affine.bias, *biases);
    }
    MBD_UNROLL
    for (int v = 0; v < vectors; v++) {
        if (mbd_has_group_scales(format) && v % step_vectors(format) == 0)
            factor = vf_multiply(weight, load_group_scale(format, at, v * LANES));
        sums[v] = vf_fma(factor, load_codes(format, at, v * LANES), sums[v]);
    }
}

/* Works through one tile of every row. A sum or max is left in `results` for the caller to store.
 */
MBD_INLINE void combine_tile(mbd_format format, mbd_combine combine, int vectors, bool prefetch,
                             const row_group *group, int64_t column, vfloat *results) {
    const int64_t offset = mbd_column_bytes(format, group->first_column + column);
    const int tile_bytes = (int)mbd_column_bytes(format, vectors * LANES);
    const int64_t reach = mbd_min(offset + tile_bytes + LINE - 1, group->last_byte);
    vfloat biases = vf_all(0);
    MBD_UNROLL
    for (int v = 0; v < vectors; v++)
        results[v] = vf_all(combine == MBD_COMBINE_MAX ? -INFINITY : 0);
    for (int64_t i = 0; i < group->count; i++) {
        if (prefetch) {
            const uint8_t *later = group->rows[i + group->ahead];
            MBD_UNROLL
            for (int line = 0; line < tile_bytes; line += LINE)
                __builtin_prefetch(later + offset + line);
            __builtin_prefetch(later + (mbd_is_rowwise(format) ? group->last_byte : reach));
        }
        const uint8_t *at = group->rows[i] + offset;
        const vaffine affine = load_affine(format, group->rows[i] + group->trailer);
        if (combine == MBD_COMBINE_SUM) {
            sum_row(format, vectors, at, affine, vf_all(group->weights[i]), results, &biases);
            continue;
        }
        MBD_UNROLL
        for (int v = 0; v < vectors; v++) {
            const vfloat values = load_values(format, at, v * LANES, affine);
            if (combine == MBD_COMBINE_NONE)
                vf_store(group->out + i * group->columns + column + v * LANES, values);
            else
                results[v] = vf_max(results[v], vf_multiply(vf_all(group->weights[i]), values));
        }
    }
    if (combine == MBD_COMBINE_NONE)
        return;
    MBD_UNROLL
    for (int v = 0; v < vectors; v++) {
        const vfloat carry = group->carry ? vf_load(group->carry + column + v * LANES)
                                          : vf_all(combine == MBD_COMBINE_MAX ? -INFINITY : 0);
        if (combine == MBD_COMBINE_MAX)
            results[v] = vf_max(results[v], carry);
        else
            results[v] =
                vf_fma(vf_all(group->scale),
                       mbd_is_rowwise(format) ? vf_add(results[v], biases) : results[v], carry);
    }
    if (combine == MBD_COMBINE_SUM && group->divisor != 1) {
        MBD_UNROLL
        for (int v = 0; v < vectors; v++)
            results[v] = vf_divide(results[v], vf_all(group->divisor));
    }
}

/* Does one tile if the columns that are left fill it, and returns the column after it. */
MBD_INLINE int64_t try_tile(mbd_format format, mbd_combine combine, int vectors,
                            const row_group *group, int64_t column) {
    if (vectors < step_vectors(format) || column + vectors * LANES > group->columns)
        return column;
    vfloat results[ACCUMULATORS];
    combine_tile(format, combine, vectors, true, group, column, results);
    if (combine != MBD_COMBINE_NONE) {
        MBD_UNROLL
        for (int v = 0; v < vectors; v++)
            vf_store(group->out + column + v * LANES, results[v]);
    }
    return column + vectors * LANES;
}

MBD_INLINE void combine_group(mbd_format format, mbd_combine combine, const row_group *group) {
    /* Odd columns are covered by a vector that overlaps the one before. It is worked out first and
     * stored last, because the carry may be the output. */
    const bool ragged = step_vectors(format) == 1 && group->columns % LANES != 0;
    vfloat last = vf_all(0);
    if (ragged)
        combine_tile(format, combine, 1, false, group, group->columns - LANES, &last);
    int64_t column = 0;
    while (column + ACCUMULATORS * LANES <= group->columns)
        column = try_tile(format, combine, ACCUMULATORS, group, column);
    if (column == group->columns)
        return;
    column = try_tile(format, combine, ACCUMULATORS / 2, group, column);
    column = try_tile(format, combine, ACCUMULATORS / 4, group, column);
    (void)try_tile(format, combine, ACCUMULATORS / 8, group, column);
    if (ragged && combine != MBD_COMBINE_NONE)
        vf_store(group->out + group->columns - LANES, last);
}

MBD_INLINE void combine_rows(mbd_format format, mbd_combine combine, const mbd_lookup *lookup) {
    const int64_t trailer = mbd_column_bytes(format, lookup->width);
    row_group group = {
        .ahead = tune[0],
        .first_column = lookup->first_column,
        .columns = lookup->columns,
        .trailer = trailer,
        .last_byte = trailer + mbd_formats[format].trailer_bytes - 1,
        .carry = lookup->carry,
        .scale = lookup->scale,
        .out = lookup->out,
    };
    const int64_t together = tune[1];
    for (int64_t first = 0; first < lookup->count; first += together) {
        group.rows = lookup->rows + first;
        group.count = mbd_min(together, lookup->count - first);
        if (combine != MBD_COMBINE_NONE)
            group.weights = lookup->weights + first;
        group.divisor = first + together >= lookup->count ? lookup->divisor : 1;
        combine_group(format, combine, &group);
        group.carry = group.out;
        if (combine == MBD_COMBINE_NONE)
            group.out += group.count * group.columns;
    }
}

#define X(format, name)                                                    \
    static void MBD_FOR_ISA(mbd_gather_##name)(const mbd_lookup *lookup) { \
        combine_rows(format, MBD_COMBINE_NONE, lookup);                    \
    }                                                                      \
    static void MBD_FOR_ISA(mbd_sum_##name)(const mbd_lookup *lookup) {    \
        combine_rows(format, MBD_COMBINE_SUM, lookup);                     \
    }                                                                      \
    static void MBD_FOR_ISA(mbd_max_##name)(const mbd_lookup *lookup) {    \
        combine_rows(format, MBD_COMBINE_MAX, lookup);                     \
    }
MBD_VECTOR_FORMATS(X)
#undef X

const mbd_lookup_kernels MBD_FOR_ISA(mbd_lookup_kernels)[MBD_FORMAT_END] = {
#define X(format, name)                                                       \
    [format] = {{MBD_FOR_ISA(mbd_gather_##name), MBD_FOR_ISA(mbd_sum_##name), \
                 MBD_FOR_ISA(mbd_max_##name)}},
    MBD_VECTOR_FORMATS(X)
#undef X
};

#endif
