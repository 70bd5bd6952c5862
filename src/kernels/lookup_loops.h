/* Gather, sum and max of rows, written once for every format and instruction set.
 *
 * Rows are read in lockstep, eight at a time and a few vectors of each. All eight are then on their
 * way from memory at once, and the CPU's own prefetcher follows each once it has been started. */
#ifndef MBD_KERNELS_LOOKUP_LOOPS_H
#define MBD_KERNELS_LOOKUP_LOOPS_H

#include <math.h>

#include "kernels/decode_step.h"

extern int tune[16];
enum { LOCKSTEP = 8, TILE_VECTORS = MBD_GROUP / LANES, LINE = 64 };

/* Up to LOCKSTEP rows of a lookup. When the count is a constant, all of this stays in registers. */
typedef struct row_group {
    const uint8_t *rows[LOCKSTEP];
    vfloat weights[LOCKSTEP]; /* for a sum, with a row's own scale folded in */
    vfloat start;             /* of each sum or maximum: for a sum, the rows' biases */
    int count;
    int64_t trailer; /* from the first column to where a row's codes end */
    int64_t columns;
    const float *carry;
    float scale;
    float *out;
} row_group;

/* Works through some vectors of every row. A sum or maximum is left for the caller to store. */
MBD_INLINE void combine_tile(mbd_format format, mbd_combine combine, int vectors,
                             const row_group *group, int64_t column, vfloat results[TILE_VECTORS]) {
    const int64_t offset = mbd_column_bytes(format, column);
    MBD_UNROLL
    for (int v = 0; v < vectors; v++)
        results[v] = group->start;
    MBD_UNROLL
    for (int r = 0; r < LOCKSTEP; r++) {
        if (r == group->count)
            break;
        const uint8_t *at = group->rows[r] + offset;
        const vaffine affine = load_affine(format, group->rows[r] + group->trailer);
        vfloat weight = group->weights[r];
        if (combine == MBD_COMBINE_SUM && mbd_has_group_scales(format))
            weight = vf_multiply(weight, load_group_scale(format, at, 0));
        MBD_UNROLL
        for (int v = 0; v < vectors; v++) {
            if (combine == MBD_COMBINE_SUM)
                results[v] = vf_fma(weight, load_codes(format, at, v * LANES), results[v]);
            else if (combine == MBD_COMBINE_MAX)
                results[v] = vf_max(
                    results[v], vf_multiply(weight, load_values(format, at, v * LANES, affine)));
            else
                vf_store(group->out + r * group->columns + column + v * LANES,
                         load_values(format, at, v * LANES, affine));
        }
    }
    MBD_UNROLL
    for (int v = 0; v < vectors; v++) {
        if (combine == MBD_COMBINE_MAX && group->carry)
            results[v] = vf_max(results[v], vf_load(group->carry + column + v * LANES));
        if (combine == MBD_COMBINE_SUM)
            results[v] =
                vf_fma(vf_all(group->scale), results[v],
                       group->carry ? vf_load(group->carry + column + v * LANES) : vf_all(0));
    }
}

MBD_INLINE void combine_and_store(mbd_format format, mbd_combine combine, int vectors,
                                  const row_group *group, int64_t column) {
    vfloat results[TILE_VECTORS];
    combine_tile(format, combine, vectors, group, column, results);
    MBD_UNROLL
    for (int v = 0; v < vectors; v++)
        if (combine != MBD_COMBINE_NONE)
            vf_store(group->out + column + v * LANES, results[v]);
}

MBD_INLINE void prefetch_rows(const uint8_t *const *rows, int count, int64_t first_byte,
                              int64_t last_byte) {
    MBD_UNROLL
    for (int r = 0; r < LOCKSTEP; r++)
        if (r < count)
            __builtin_prefetch(rows[r + tune[0]] + first_byte);
    if (tune[2] > 1) {
        MBD_UNROLL
        for (int r = 0; r < LOCKSTEP; r++)
            if (r < count)
                __builtin_prefetch(rows[r + tune[1]] + mbd_min(first_byte + LINE, last_byte));
    }
    for (int l = 2; l < tune[2] && l * LINE <= last_byte; l++) {
        MBD_UNROLL
        for (int r = 0; r < LOCKSTEP; r++)
            if (r < count)
                __builtin_prefetch(rows[r + tune[1]] + first_byte + l * LINE);
    }
    if (tune[3]) {
        MBD_UNROLL
        for (int r = 0; r < LOCKSTEP; r++)
            if (r < count)
                __builtin_prefetch(rows[r + tune[1]] + last_byte);
    }
}

MBD_INLINE void combine_group(mbd_format format, mbd_combine combine, const mbd_lookup *lookup,
                              int64_t first, int count) {
    const int64_t first_byte = mbd_column_bytes(format, lookup->first_column);
    const int64_t codes_end = mbd_column_bytes(format, lookup->width);
    prefetch_rows(lookup->rows + first, count, first_byte,
                  codes_end + mbd_formats[format].trailer_bytes - 1);
    row_group group;
    group.start = vf_all(combine == MBD_COMBINE_MAX ? -INFINITY : 0);
    group.count = count;
    group.trailer = codes_end - first_byte;
    group.columns = lookup->columns;
    group.carry = first ? lookup->out : lookup->carry;
    group.scale = lookup->scale;
    group.out = lookup->out + (combine == MBD_COMBINE_NONE ? first * lookup->columns : 0);
    MBD_UNROLL
    for (int r = 0; r < LOCKSTEP; r++) {
        /* The list goes on past the last row, but the weights do not. */
        group.rows[r] = lookup->rows[first + r] + first_byte;
        group.weights[r] =
            vf_all(combine == MBD_COMBINE_NONE || r >= count ? 1 : lookup->weights[first + r]);
        if (combine == MBD_COMBINE_SUM && mbd_is_rowwise(format) && r < count) {
            const vaffine affine = load_affine(format, group.rows[r] + group.trailer);
            group.start = vf_fma(group.weights[r], affine.bias, group.start);
            group.weights[r] = vf_multiply(group.weights[r], affine.scale);
        }
    }
    /* Odd columns are covered by a vector that overlaps the one before. It is worked out first and
     * stored last, because the carry may be the output. */
    const bool single_steps = step_vectors(format) == 1;
    const bool ragged = single_steps && group.columns % LANES != 0;
    vfloat last[TILE_VECTORS] = {group.start};
    if (ragged)
        combine_tile(format, combine, 1, &group, group.columns - LANES, last);
    int64_t column = 0;
    for (; column + MBD_GROUP <= group.columns; column += MBD_GROUP)
        combine_and_store(format, combine, TILE_VECTORS, &group, column);
    for (; single_steps && column + LANES <= group.columns; column += LANES)
        combine_and_store(format, combine, 1, &group, column);
    if (ragged && combine != MBD_COMBINE_NONE)
        vf_store(group.out + group.columns - LANES, last[0]);
}

MBD_INLINE void combine_rows(mbd_format format, mbd_combine combine, const mbd_lookup *lookup) {
    int64_t first = 0;
    for (; first + LOCKSTEP <= lookup->count; first += LOCKSTEP)
        combine_group(format, combine, lookup, first, LOCKSTEP);
    if (first < lookup->count)
        combine_group(format, combine, lookup, first, (int)(lookup->count % LOCKSTEP));
    for (int64_t column = 0;
         combine == MBD_COMBINE_SUM && lookup->divisor != 1 && column < lookup->columns; column++)
        lookup->out[column] /= lookup->divisor;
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
