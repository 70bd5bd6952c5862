/* Lookups on the formats of unpack_step.h, and their products with one or two f32 vectors. */
#ifndef MBD_KERNELS_UNPACKED_LOOPS_H
#define MBD_KERNELS_UNPACKED_LOOPS_H

#include "kernels/turned_product_loops.h"
#include "kernels/unpack_step.h"

MBD_INLINE size_t groups_in_span(mbd_format format, int64_t columns_left) {
    return is_k_quant(format) ? SPAN_GROUPS : (size_t)mbd_min(columns_left, SPAN) / MBD_GROUP;
}

/* Decodes whole blocks to `out`, or with `adds` adds them to it by a weight. */
MBD_INLINE void decode_spans(mbd_format format, bool adds, const uint8_t *at, int64_t columns,
                             float weight, float *out) {
    for (; columns > 0; columns -= SPAN, at += mbd_column_bytes(format, SPAN)) {
        const size_t groups = groups_in_span(format, columns);
        unpacked span;
        unpack_span(format, at, groups, &span);
        TWO_AT_A_TIME
        for (size_t group = 0; group < groups; group++) {
            vfloat values[GROUP_VECTORS];
            unpacked_values(format, &span, at, group, values);
            MBD_UNROLL
            for (int v = 0; v < GROUP_VECTORS; v++, out += LANES)
                vf_store(out, adds ? vf_fma(values[v], vf_all(weight), vf_load(out)) : values[v]);
        }
    }
}

/* Lookups. Their time goes to decoding, so results can as well stay in the first cache as in
 * registers, and one copy of the loops around the decoders serves every format. */

enum { BAG_COLUMNS = 4 * SPAN };

typedef struct row_decoders {
    mbd_format format;
    mbd_row_decoder *decode;
    row_adder *add;
} row_decoders;

/* mbd_column_bytes for whole blocks, with no division where the format is not a constant. */
MBD_INLINE int64_t bytes_of_blocks(mbd_format format, int64_t columns) {
    return (columns >> __builtin_ctz((unsigned)mbd_formats[format].block_values)) *
           mbd_formats[format].block_bytes;
}

/* Asks for the same part of a later row: about as many lines ahead, however long the part is. */
MBD_INLINE void prefetch_later_row(const uint8_t *const *rows, int64_t offset, int64_t bytes) {
    const uint8_t *later = rows[bytes <= 192 ? 16 : bytes <= 512 ? 8 : 3] + offset;
    const int64_t last = mbd_min(bytes, 1024) - 1;
    for (int64_t line = 0; line < last; line += 64)
        __builtin_prefetch(later + line);
    __builtin_prefetch(later + last);
}

static __attribute__((noinline)) void gather_unpacked(const row_decoders *how,
                                                      const mbd_lookup *lookup) {
    const int64_t offset = bytes_of_blocks(how->format, lookup->first_column);
    const int64_t bytes = bytes_of_blocks(how->format, lookup->columns);
    for (int64_t r = 0; r < lookup->sizes[0]; r++) {
        prefetch_later_row(lookup->rows + r, offset, bytes);
        how->decode(lookup->rows[r], lookup->width, lookup->first_column, lookup->columns,
                    lookup->out + r * lookup->columns);
    }
}

/* `totals` are those of the lookup's own columns from `first` to `end` - 1. */
MBD_INLINE void finish_unpacked_bag(bool sums, const mbd_lookup *lookup, int64_t bag, int64_t first,
                                    int64_t end, const float *totals) {
    const vfloat scale = vf_all(lookup->scales ? lookup->scales[bag] : 1);
    for (int64_t column = first; column < end; column += LANES) {
        const int64_t at = bag * lookup->columns + column;
        vfloat result = vf_load(totals + (column - first));
        if (sums)
            result = vf_fma(scale, result, lookup->carry ? vf_load(lookup->carry + at) : vf_all(0));
        else if (lookup->carry)
            result = vf_max(result, vf_load(lookup->carry + at));
        if (sums && lookup->divisors)
            result = vf_divide(result, vf_all(lookup->divisors[bag]));
        vf_store(lookup->out + at, result);
    }
}

/* A slice of columns may begin and end inside blocks, whose other columns are then dropped. */
static __attribute__((noinline)) void combine_unpacked(const row_decoders *how, bool sums,
                                                       const mbd_lookup *lookup) {
    const int64_t in_block = mbd_formats[how->format].block_values - 1;
    const int64_t start = lookup->first_column;
    const int64_t end = start + lookup->columns;
    for (int64_t first = start & ~in_block; first < end; first += BAG_COLUMNS) {
        const int64_t columns = mbd_min(BAG_COLUMNS, (end - first + in_block) & ~in_block);
        const int64_t offset = bytes_of_blocks(how->format, first);
        const int64_t bytes = bytes_of_blocks(how->format, columns);
        const int64_t kept = mbd_max(first, start);
        for (int64_t bag = 0, r = 0; bag < lookup->bags; bag++) {
            _Alignas(VECTOR_BYTES) float totals[BAG_COLUMNS];
            _Alignas(VECTOR_BYTES) float values[BAG_COLUMNS];
            for (int64_t i = 0; i < columns; i += LANES)
                vf_store(totals + i, vf_all(sums ? 0 : -INFINITY));
            for (const int64_t bag_end = r + lookup->sizes[bag]; r < bag_end; r++) {
                prefetch_later_row(lookup->rows + r, offset, bytes);
                if (sums) {
                    how->add(lookup->rows[r] + offset, columns, lookup->weights[r], totals);
                    continue;
                }
                how->decode(lookup->rows[r], lookup->width, first, columns, values);
                const vfloat weight = vf_all(lookup->weights[r]);
                for (int64_t i = 0; i < columns; i += LANES)
                    vf_store(totals + i,
                             vf_max(vf_load(totals + i), vf_multiply(weight, vf_load(values + i))));
            }
            finish_unpacked_bag(sums, lookup, bag, kept - start,
                                mbd_min(first + columns, end) - start, totals + (kept - first));
        }
    }
}

/* Products */

/* Two chains of sums for each row: one for each vector, or for one vector two that take turns. */
typedef vfloat span_sums[STREAMS][2];

/* With one vector and no minimum, a scale multiplies the sum over its columns and not each code. */
MBD_INLINE void add_unpacked_group(mbd_format format, int vectors, const unpacked *span,
                                   const uint8_t *at, size_t group, vfloat xs[2][GROUP_VECTORS],
                                   vfloat sums[2]) {
    if (vectors == 1 && !has_minimum(format) && !mbd_is_bit_planes(format) &&
        !looks_up_values(format)) {
        const size_t run = (size_t)scale_columns(format) / LANES;
        vfloat part = vf_all(0);
        MBD_UNROLL
        for (size_t k = 0; k < GROUP_VECTORS; k++) {
            const vfloat codes = unpacked_codes(format, span, at, group, k);
            part = k % run ? vf_fma(codes, xs[0][k], part) : vf_multiply(codes, xs[0][k]);
            if ((k + 1) % run == 0)
                sums[0] = vf_fma(part, unpacked_scale(format, span, at, group, k), sums[0]);
        }
        VECTOR_PIN_IN_ORDER(sums[0]);
        return;
    }
    vfloat values[GROUP_VECTORS];
    unpacked_values(format, span, at, group, values);
    MBD_UNROLL
    for (int k = 0; k < GROUP_VECTORS; k++) {
        MBD_UNROLL
        for (int v = 0; v < vectors; v++) {
            vfloat *sum = &sums[vectors == 1 ? k % 2 : v];
            *sum = vf_fma(values[k], xs[v][k], *sum);
            VECTOR_PIN_IN_ORDER(*sum);
        }
    }
}

MBD_INLINE void multiply_unpacked_tile(mbd_format format, int vectors,
                                       const mbd_float_product *product,
                                       const int64_t rows[STREAMS]) {
    const int64_t width = product->width;
    const int64_t span_bytes = mbd_column_bytes(format, SPAN);
    const float *x = product->x;
    const uint8_t *starts[STREAMS];
    span_sums sums;
    MBD_UNROLL
    for (int r = 0; r < STREAMS; r++) {
        starts[r] = product->rows.first + rows[r] * product->rows.stride;
        sums[r][0] = sums[r][1] = vf_all(0);
    }
    for (int64_t left = width, offset = 0; left > 0; left -= SPAN, offset += span_bytes) {
        const size_t groups = groups_in_span(format, left);
        unpacked spans[STREAMS];
        ONE_AT_A_TIME
        for (int r = 0; r < STREAMS; r++) {
            MBD_UNROLL
            for (int line = 0; line < span_bytes; line += 64)
                prefetch_beyond(starts[r], offset + STREAM_AHEAD + line);
            unpack_span(format, starts[r] + offset, groups, &spans[r]);
        }
        ONE_AT_A_TIME
        for (size_t first = 0; first < groups; first += groups_together(format)) {
            MBD_UNROLL
            for (size_t next = 0; next < groups_together(format); next++, x += MBD_GROUP) {
                vfloat xs[2][GROUP_VECTORS];
                MBD_UNROLL
                for (int i = 0; i < vectors * GROUP_VECTORS; i++)
                    xs[i / GROUP_VECTORS][i % GROUP_VECTORS] =
                        vf_load(x + i / GROUP_VECTORS * width + i % GROUP_VECTORS * LANES);
                MBD_UNROLL
                for (int r = 0; r < STREAMS; r++)
                    add_unpacked_group(format, vectors, &spans[r], starts[r] + offset, first + next,
                                       xs, sums[r]);
            }
        }
    }
    MBD_UNROLL
    for (int r = 0; r < STREAMS; r++) {
        MBD_UNROLL
        for (int v = 0; v < vectors; v++)
            product->out[v * product->out_stride + rows[r]] =
                vf_sum(vectors == 1 ? vf_add(sums[r][0], sums[r][1]) : sums[r][v]);
    }
}

MBD_INLINE void multiply_unpacked(mbd_format format, mbd_row_decoder *decode,
                                  const mbd_float_product *product) {
    if (product->vectors > 2 || product->scales.values) {
        multiply_many(format, decode, product);
        return;
    }
    const int64_t spacing = stream_spacing(product->rows.count, STREAMS);
    for (int64_t first = 0; first < spacing; first++) {
        int64_t rows[STREAMS];
        choose_rows(product, first, spacing, rows);
        if (product->vectors == 2)
            multiply_unpacked_tile(format, 2, product, rows);
        else
            multiply_unpacked_tile(format, 1, product, rows);
    }
}

#endif
