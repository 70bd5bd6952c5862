/* Transposed products: each vector's values weigh the rows, which are added to its result. A lane
 * is a column, so no sum crosses lanes, nor depends on how the columns are cut. */
#ifndef MBD_KERNELS_COLUMN_PRODUCT_LOOPS_H
#define MBD_KERNELS_COLUMN_PRODUCT_LOOPS_H

#include "kernels/decode_step.h"
#include "kernels/staged_product_loops.h"

/* Only the last `keep` lanes of the sum count. */
MBD_INLINE void add_to_result(float *out, vfloat sum, int keep) {
    vf_store(out, vf_add(vf_load(out), keep < LANES ? vf_keep_last(sum, keep) : sum));
}

/* Many vectors, over a stage */

typedef struct column_tile {
    stage_row *rows;
    int64_t row_count;
    const float *x;
    int64_t x_stride;
    float *out; /* at the stage's first column */
    int64_t out_stride;
    const uint8_t *next; /* some bytes of the first row that the next stage will need */
    int64_t stride;
} column_tile;

/* Takes `span` vectors of columns, from `column` on. */
MBD_INLINE void multiply_column_tile(int vectors, int span, int keep, const column_tile *tile,
                                     int64_t column) {
    vfloat sums[TILE_VECTORS][TILE_SUMS];
    clear_tile(vectors, sums);
    const column_tile at = *tile;
    ONE_AT_A_TIME
    for (int64_t r = 0; r < at.row_count; r++) {
        prefetch_beyond(at.next, r * at.stride);
        add_outer_product(vectors, span, at.x + r, at.x_stride, at.rows[r] + column, sums);
    }
    MBD_UNROLL
    for (int v = 0; v < vectors; v++) {
        MBD_UNROLL
        for (int i = 0; i < span; i++)
            add_to_result(at.out + v * at.out_stride + column + i * LANES, sums[v][i], keep);
    }
}

/* Each tile asks for another `step` bytes of the next stage. */
static __attribute__((noinline)) void multiply_stage_columns(column_tile *tile, int vectors,
                                                             int64_t columns, int64_t step) {
    int64_t column = 0;
    for (; column + TILE_SUMS * LANES <= columns; column += TILE_SUMS * LANES) {
        MBD_UNROLL
        for (int count = 1; count <= TILE_VECTORS; count++)
            if (vectors == count)
                multiply_column_tile(count, TILE_SUMS, LANES, tile, column);
        tile->next = address_beyond(tile->next, step);
    }
    column_tile single = *tile;
    for (int v = 0; v < vectors; v++, single.x += tile->x_stride, single.out += tile->out_stride)
        for (int64_t at = column; at < columns; at += LANES)
            multiply_column_tile(1, 1, (int)mbd_min(columns, LANES), &single, at);
}

/* Does the rows from `first_row` on. */
static __attribute__((noinline)) void add_staged_rows(mbd_format format, mbd_row_decoder *decode,
                                                      const mbd_column_product *product,
                                                      int64_t first_row) {
    const stage_source source = {format, decode, product->rows, product->width, product->scales};
    const int64_t start = product->first_column, end = start + product->columns;
    const int64_t step = mbd_divide_up(TILE_SUMS * staged_vector_bytes(format),
                                       mbd_divide_up(product->vectors, TILE_VECTORS));
    _Alignas(64) stage_row stage[STAGED_ROWS];
    column_tile tile = {.rows = stage,
                        .x_stride = product->x_stride,
                        .out_stride = product->out_stride,
                        .stride = product->rows.stride};
    for (int64_t row = first_row; row < product->rows.count; row += STAGED_ROWS) {
        tile.row_count = mbd_min(STAGED_ROWS, product->rows.count - row);
        for (int64_t first = start, columns = 0; first < end; first += columns) {
            columns = stage_columns(end - first);
            fill_stage(&source, row, tile.row_count, first, columns, stage);
            const bool last = first + columns + LANES > end;
            tile.next = address_beyond(
                product->rows.first, (row + last * STAGED_ROWS) * tile.stride +
                                         mbd_column_bytes(format, last ? start : first + columns));
            const int64_t place = first - start - mbd_max(0, LANES - columns);
            for (int64_t done = 0, now = 0; done < product->vectors; done += now) {
                now = tile_vectors(product->vectors - done);
                tile.x = product->x + done * product->x_stride + row;
                tile.out = product->out + done * product->out_stride + place;
                multiply_stage_columns(&tile, (int)now, columns, step);
            }
        }
    }
}

/* One or two vectors, straight from the rows */

/* A row's own scale is folded into its weights. */
MBD_INLINE float weight_of_row(const mbd_column_product *product, int64_t vector, int64_t row) {
    const float x = product->x[vector * product->x_stride + row];
    return product->scales.values ? x * product->scales.values[row] : x;
}

typedef struct row_streams {
    const uint8_t *starts[STREAMS];
    vfloat affines[STREAMS];
    vfloat weights[STREAMS][2];
    float *outs[2];
} row_streams;

MBD_INLINE void add_stream_columns(mbd_format format, int vectors, int keep,
                                   const row_streams *streams, int64_t column) {
    vfloat sums[2];
    MBD_UNROLL
    for (int r = 0; r < STREAMS; r++) {
        const vfloat values = load_values(
            format, streams->starts[r] + mbd_column_bytes(format, column), 0, streams->affines[r]);
        MBD_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[v] = r ? vf_fma(values, streams->weights[r][v], sums[v])
                        : vf_multiply(values, streams->weights[r][v]);
    }
    MBD_UNROLL
    for (int v = 0; v < vectors; v++)
        add_to_result(streams->outs[v] + column, sums[v], keep);
}

/* Returns the number of rows that it did. The last few fill no streams. */
MBD_INLINE int64_t add_row_streams(mbd_format format, int vectors,
                                   const mbd_column_product *product) {
    const int64_t most = product->rows.count / STREAMS;
    const int64_t spacing = most < 64 ? most : (most - 1) | 1; /* see stream_spacing */
    const int64_t columns = product->columns;
    ONE_AT_A_TIME
    for (int64_t first = 0; first < spacing; first++) {
        row_streams streams;
        MBD_UNROLL
        for (int r = 0; r < STREAMS; r++) {
            const int64_t row = first + r * spacing;
            const uint8_t *start = product->rows.first + row * product->rows.stride;
            streams.starts[r] = start + mbd_column_bytes(format, product->first_column);
            streams.affines[r] =
                load_affine(format, start + mbd_column_bytes(format, product->width));
            MBD_UNROLL
            for (int v = 0; v < vectors; v++) {
                streams.weights[r][v] = vf_all(weight_of_row(product, v, row));
                streams.outs[v] = product->out + v * product->out_stride;
            }
        }
        ONE_AT_A_TIME
        for (int64_t column = 0; column + LANES <= columns; column += LANES)
            add_stream_columns(format, vectors, LANES, &streams, column);
        if (columns % LANES)
            add_stream_columns(format, vectors, (int)(columns % LANES), &streams, columns - LANES);
    }
    return spacing * STREAMS;
}

/* For the formats of decode_step.h that have no blocks. A second vector is worth a loop of its own
 * where decoding is quick. */
MBD_INLINE void multiply_columns(mbd_format format, mbd_row_decoder *decode,
                                 const mbd_column_product *product) {
    int64_t done = 0;
    if (product->scales.per_row <= 1 && product->vectors == 1)
        done = add_row_streams(format, 1, product);
    else if (product->scales.per_row <= 1 && product->vectors == 2 &&
             mbd_column_bytes(format, MBD_GROUP) >= 2 * MBD_GROUP)
        done = add_row_streams(format, 2, product);
    if (done < product->rows.count)
        add_staged_rows(format, decode, product, done);
}

/* For the others, whose time goes to decoding. */
static __attribute__((noinline)) void multiply_block_columns(mbd_format format,
                                                             mbd_row_decoder *decode,
                                                             row_adder *add,
                                                             const mbd_column_product *product) {
    if (product->vectors > 1 || product->scales.per_row > 1) {
        add_staged_rows(format, decode, product, 0);
        return;
    }
    const uint8_t *start = product->rows.first + mbd_column_bytes(format, product->first_column);
    for (int64_t row = 0; row < product->rows.count; row++)
        add(start + row * product->rows.stride, product->columns, weight_of_row(product, 0, row),
            product->out);
}

#endif
