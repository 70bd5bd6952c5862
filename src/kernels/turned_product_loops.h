/* Rows of any format times dozens of f32 vectors or more, as in a long prompt. A stage of rows is
 * transposed, so that a lane is a row and no sum crosses lanes. That pays once enough vectors go
 * past it. */
#ifndef MBD_KERNELS_TURNED_PRODUCT_LOOPS_H
#define MBD_KERNELS_TURNED_PRODUCT_LOOPS_H

#include "kernels/staged_product_loops.h"

enum { TURNED_ROWS = TILE_SUMS * LANES, TURNED_VECTORS = 512, LINE_COLUMNS = 16 };

/* One column of the rows, or their results for one vector. */
typedef float turned_line[TURNED_ROWS];

typedef struct turned_room {
    turned_line columns[STAGED_COLUMNS];
    turned_line totals[TURNED_VECTORS];
} turned_room;
_Static_assert(sizeof(turned_room) <= MBD_MANY_VECTORS_ROOM, "the caller's room must hold it");

/* Meanwhile a tile asks for the next one's x, and for its share of the next stage's rows. */
typedef struct turned_tile {
    const float *columns;
    int64_t count;
    const float *x;
    int64_t x_stride;
    float *totals;
    const uint8_t *next_x;
    mbd_strided_rows next_rows;
    int64_t line_bytes; /* about as many as LINE_COLUMNS take in a row */
} turned_tile;

MBD_INLINE void multiply_turned_tile(int vectors, int span, const turned_tile *tile) {
    vfloat sums[TILE_VECTORS][TILE_SUMS];
    clear_tile(vectors, sums);
    const float *columns = tile->columns, *x = tile->x;
    const int64_t x_stride = tile->x_stride;
    for (int64_t first = 0; first < tile->count; first += LINE_COLUMNS) {
        MBD_UNROLL
        for (int v = 0; v < vectors; v++)
            prefetch_beyond(tile->next_x, (v * x_stride + first) * (int64_t)sizeof(float));
        ONE_AT_A_TIME
        for (int64_t r = 0; r < tile->next_rows.count; r++)
            prefetch_beyond(tile->next_rows.first,
                            r * tile->next_rows.stride + first / LINE_COLUMNS * tile->line_bytes);
        const float *end = x + mbd_min(LINE_COLUMNS, tile->count - first);
        ONE_AT_A_TIME
        for (; x < end; x++, columns += TURNED_ROWS)
            add_outer_product(vectors, span, x, x_stride, columns, sums);
    }
    MBD_UNROLL
    for (int v = 0; v < vectors; v++) {
        MBD_UNROLL
        for (int i = 0; i < span; i++) {
            float *total = tile->totals + v * TURNED_ROWS + i * LANES;
            vf_store(total, vf_add(vf_load(total), sums[v][i]));
        }
    }
}

/* A stage that lacks whole vectors of rows goes one of them at a time. */
static __attribute__((noinline)) void multiply_any_turned_tile(int vectors, int64_t rows,
                                                               turned_tile tile) {
    for (int span = rows > TURNED_ROWS - LANES ? TILE_SUMS : 1; rows > 0; rows -= span * LANES) {
        MBD_UNROLL
        for (int count = TILE_VECTORS; count > 0; count--)
            if (vectors == count && span == 1)
                multiply_turned_tile(count, 1, &tile);
            else if (vectors == count)
                multiply_turned_tile(count, TILE_SUMS, &tile);
        tile.columns += LANES;
        tile.totals += LANES;
    }
}

/* As fill_stage. Lanes beyond the last row repeat it. */
static void turn_stage(const stage_source *source, int64_t row, int64_t count, int64_t first,
                       int64_t columns, turned_line *turned) {
    _Alignas(64) stage_row stage[LANES];
    for (int64_t done = 0; done < count; done += LANES) {
        const int64_t now = mbd_min(LANES, count - done);
        fill_stage(source, row + done, now, first, columns, stage);
        for (int64_t lane = now; lane < LANES; lane++)
            memcpy(stage[lane], stage[now - 1], sizeof *stage);
        const uint8_t *lanes[LANES];
        MBD_UNROLL
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = (const uint8_t *)stage[lane];
        for (int64_t column = 0; column < mbd_max(columns, LANES); column += 4) {
            vint words[4];
            vi_load_transposed(lanes, column * (int64_t)sizeof(float), words);
            MBD_UNROLL
            for (int k = 0; k < 4; k++)
                vf_store(turned[column + k] + done, vf_from_bits(words[k]));
        }
    }
}

/* Leaves the results of `count` rows in the room's totals. */
static void multiply_turned_rows(const stage_source *source, int64_t row, int64_t count,
                                 const float *x, int64_t vectors, turned_room *room) {
    const int64_t width = source->width, stride = source->rows.stride;
    const int64_t asked = mbd_divide_up(TURNED_ROWS, mbd_divide_up(vectors, TILE_VECTORS));
    turned_tile tile = {.x_stride = width,
                        .line_bytes = staged_vector_bytes(source->format) * (LINE_COLUMNS / LANES)};
    memset(room->totals, 0, (size_t)vectors * sizeof *room->totals);
    for (int64_t first = 0; first < width; first += tile.count) {
        tile.count = stage_columns(width - first);
        turn_stage(source, row, count, first, tile.count, room->columns);
        tile.columns = room->columns[mbd_max(0, LANES - tile.count)];
        const int64_t next = first + tile.count + LANES <= width ? first + tile.count : 0;
        const int64_t next_start =
            (next ? row : row + TURNED_ROWS) * stride + mbd_column_bytes(source->format, next);
        for (int64_t done = 0, now = 0, r = 0; done < vectors; done += now, r += asked) {
            now = tile_vectors(vectors - done);
            tile.x = x + done * width + first;
            tile.totals = room->totals[done];
            tile.next_x = (const uint8_t *)(done + now < vectors ? tile.x + now * width : x + next);
            tile.next_rows =
                (mbd_strided_rows){address_beyond(source->rows.first, next_start + r * stride),
                                   stride, mbd_min(asked, TURNED_ROWS - r)};
            multiply_any_turned_tile((int)now, count, tile);
        }
    }
}

static __attribute__((noinline)) void multiply_turned(mbd_format format, mbd_row_decoder *decode,
                                                      const mbd_float_product *product) {
    const stage_source source = {format, decode, product->rows, product->width, product->scales};
    const int64_t batch =
        mbd_divide_up(product->vectors, mbd_divide_up(product->vectors, TURNED_VECTORS));
    turned_room *room = (turned_room *)product->room;
    for (int64_t first = 0; first < product->vectors; first += batch) {
        const int64_t vectors = mbd_min(batch, product->vectors - first);
        for (int64_t row = 0; row < product->rows.count; row += TURNED_ROWS) {
            const int64_t count = mbd_min(TURNED_ROWS, product->rows.count - row);
            multiply_turned_rows(&source, row, count, product->x + first * product->width, vectors,
                                 room);
            float *out = product->out + first * product->out_stride + row;
            for (int64_t v = 0; v < vectors; v++)
                memcpy(out + v * product->out_stride, room->totals[v], (size_t)count * sizeof *out);
        }
    }
}

/* For more vectors than a format's own loops take. */
static void multiply_many(mbd_format format, mbd_row_decoder *decode,
                          const mbd_float_product *product) {
    if (mbd_are_many_vectors(product->vectors, LANES) && product->room)
        multiply_turned(format, decode, product);
    else
        multiply_staged(format, decode, product);
}

#endif
