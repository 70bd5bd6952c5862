/* 4- and 8-bit rows times 8-bit vectors, in integers.
 *
 * Each lane works out one row's result. Packed rows are loaded that way (see panel.h); rows in a
 * file's own layout are transposed as they are loaded, and from there on the two are the same. */
#ifndef MBD_KERNELS_CODE_PRODUCT_LOOPS_H
#define MBD_KERNELS_CODE_PRODUCT_LOOPS_H

#include "kernels/panel.h"
#include "kernels/prepare_x.h"

enum { MOST_PANELS = 4, MOST_CODE_VECTORS = 4 };

MBD_INLINE mbd_x_layout x_layout_for(mbd_format format) {
    /* x follows the halves that words are split into. Only q4_0 keeps neighbours in one half. */
    return (mbd_x_layout){dot_x_value_bytes(mbd_codes_of(format).bits), format != MBD_Q4_0,
                          mbd_zero_level(format)};
}

/* The compile-time shape of a tile. Rows in place always form one panel. */
typedef struct tile_shape {
    mbd_format format;
    bool packed;
    int panels;
    int vectors;
} tile_shape;

/* The rows of a tile. Lane l of panel p is row first_rows[p] + l * lane_step, or the last row if
 * that lies beyond it. */
typedef struct tile_rows {
    int64_t first_rows[MOST_PANELS];
    int64_t lane_step;
    const uint8_t *starts[LANES]; /* of each panel when packed, else of each row */
} tile_rows;

typedef struct tile_sums {
    vfloat totals[MOST_PANELS][MOST_CODE_VECTORS]; /* int32 bits for an integer result */
    vfloat scales[MOST_PANELS];                    /* from a separate tensor, or 1 */
} tile_sums;

MBD_INLINE int64_t row_of(const mbd_code_product *product, const tile_rows *rows, int panel,
                          int lane) {
    return mbd_min(rows->first_rows[panel] + lane * rows->lane_step, product->rows.count - 1);
}

/* The dot products of one group's levels, which begin `offset` bytes into each row. */
MBD_INLINE void dot_group(tile_shape shape, const uint8_t *const *starts, int64_t offset,
                          const uint8_t *x, int64_t x_stride,
                          vint dots[MOST_PANELS][MOST_CODE_VECTORS]) {
    const int bits = mbd_codes_of(shape.format).bits;
    const int words = MBD_GROUP * bits / 32;
    vint transposed[4];
    MBD_UNROLL
    for (int word = 0; word < words; word++) {
        if (!shape.packed && word % 4 == 0)
            vi_load_transposed(starts, offset + 4 * word, transposed);
        vint levels[MOST_PANELS];
        MBD_UNROLL
        for (int p = 0; p < shape.panels; p++) {
            levels[p] = shape.packed ? vi_load(starts[p] + (offset + 4 * word) * LANES)
                                     : vi_xor(transposed[word % 4],
                                              vi_all((int32_t)mbd_word_flip(shape.format)));
            if (shape.vectors == 1)
                VECTOR_PIN(levels[p]);
        }
        MBD_UNROLL
        for (int half = 0; half < 2; half++) {
            vint halves[MOST_PANELS];
            MBD_UNROLL
            for (int p = 0; p < shape.panels; p++)
                halves[p] = dot_half(bits, levels[p], half);
            MBD_UNROLL
            for (int v = 0; v < shape.vectors; v++) {
                const vint xs =
                    vi_load_all(x + v * x_stride + sizeof(mbd_x_group) + 4 * (half * words + word));
                MBD_UNROLL
                for (int p = 0; p < shape.panels; p++) {
                    dots[p][v] = word + half == 0 ? dot_start(bits, halves[p], xs)
                                                  : dot_continue(bits, dots[p][v], halves[p], xs);
                    if (word + half > 0)
                        VECTOR_PIN(dots[p][v]);
                }
            }
        }
    }
}

MBD_INLINE void add_group(tile_shape shape, const mbd_code_product *product,
                          const uint8_t *const *starts, int64_t offset, const uint8_t *x,
                          int64_t x_stride, tile_sums *sums) {
    const bool own_scales = mbd_has_group_scales(shape.format);
    const bool may_be_integer = mbd_is_integer(shape.format);
    vint dots[MOST_PANELS][MOST_CODE_VECTORS];
    dot_group(shape, starts, offset + mbd_group_scale_bytes(shape.format), x, x_stride, dots);
    /* Each panel's last steps wait on one another, so all the panels are started first. */
    MBD_UNROLL
    for (int p = 0; p < shape.panels; p++) {
        MBD_UNROLL
        for (int v = 0; v < shape.vectors; v++) {
            dots[p][v] = dot_finish(mbd_codes_of(shape.format).bits, dots[p][v]);
            VECTOR_PIN_IN_ORDER(dots[p][v]);
        }
    }
    MBD_UNROLL
    for (int p = 0; p < shape.panels; p++) {
        vfloat row_scales = sums->scales[p];
        if (own_scales)
            row_scales = shape.packed ? vf_load_f16(starts[p] + offset * LANES)
                                      : vf_gather_f16(starts, offset);
        MBD_UNROLL
        for (int v = 0; v < shape.vectors; v++) {
            const uint8_t *header = x + v * x_stride;
            vint dot = dots[p][v];
            if (mbd_zero_level(shape.format))
                dot = vi_add(dot, vi_load_all(header + offsetof(mbd_x_group, offset)));
            vfloat scale = vf_from_bits(vi_load_all(header + offsetof(mbd_x_group, scale)));
            if (!mbd_is_rowwise(shape.format))
                scale = vf_multiply(scale, row_scales);
            vfloat *total = &sums->totals[p][v];
            *total = may_be_integer && product->integer ? vf_from_bits(vi_add(vf_bits(*total), dot))
                                                        : vf_fma(vf_from_int(dot), scale, *total);
        }
    }
}

static vfloat gather_scales(const mbd_code_product *product, const tile_rows *rows, int panel,
                            int64_t index) {
    float scales[LANES];
    for (int lane = 0; lane < LANES; lane++)
        scales[lane] =
            product->scales
                .values[row_of(product, rows, panel, lane) * product->scales.per_row + index];
    return vf_load(scales);
}

/* Gives the last, short group of rows in place a whole group's room. x is zero there. */
static void pad_last_group(const uint8_t *const *starts, int64_t offset, int64_t bytes,
                           uint8_t room[LANES][MBD_GROUP]) {
    memset(room, 0, (size_t)LANES * MBD_GROUP);
    for (int lane = 0; lane < LANES; lane++)
        memcpy(room[lane], starts[lane] + offset, (size_t)bytes);
}

MBD_INLINE void store_panel(tile_shape shape, const mbd_code_product *product,
                            const tile_rows *rows, int panel, int64_t vector, vfloat totals) {
    float *out = (float *)product->out + vector * product->out_stride;
    const int64_t first = rows->first_rows[panel];
    if (shape.packed && !mbd_is_rowwise(shape.format) && first + LANES <= product->rows.count) {
        vf_store(out + first, totals);
        return;
    }
    float results[LANES];
    vf_store(results, totals);
    for (int lane = 0; lane < LANES && first + lane * rows->lane_step < product->rows.count;
         lane++) {
        if (mbd_is_rowwise(shape.format)) {
            const uint8_t *trailer =
                shape.packed ? rows->starts[panel] + product->rows.stride -
                                   (LANES - lane) * mbd_formats[shape.format].trailer_bytes
                             : rows->starts[lane] + mbd_column_bytes(shape.format, product->width);
            results[lane] =
                mbd_apply_affine(mbd_rowwise_affine(shape.format, trailer), results[lane],
                                 product->x + vector * mbd_x_bytes(product->width));
        }
        memcpy(out + first + lane * rows->lane_step, &results[lane], sizeof *out);
    }
}

/* With several vectors the loads come too slowly to keep the CPU's own prefetcher ahead. */
MBD_INLINE void prefetch_panels(tile_shape shape, const uint8_t *const *starts, int64_t offset) {
    enum { AHEAD = 2048, LINE = 64 };
    const int bytes = mbd_group_bytes(shape.format) * LANES;
    MBD_UNROLL
    for (int p = 0; p < shape.panels; p++) {
        MBD_UNROLL
        for (int line = 0; line < bytes; line += LINE)
            prefetch_beyond(starts[p], offset * LANES + AHEAD + line);
    }
}

MBD_INLINE void multiply_code_tile(tile_shape shape, const mbd_code_product *product,
                                   const tile_rows *rows, int64_t first_vector) {
    const int64_t x_stride = mbd_x_bytes(product->width);
    const int64_t x_step = mbd_x_group_bytes(x_layout_for(shape.format));
    const uint8_t *x = product->x + first_vector * x_stride + sizeof(mbd_x_header);
    const int group_bytes = mbd_group_bytes(shape.format);
    const int64_t end = mbd_column_bytes(shape.format, product->width);
    const uint8_t *starts[LANES];
    tile_sums sums;
    const int start_count = shape.packed ? shape.panels : LANES;
    MBD_UNROLL
    for (int i = 0; i < start_count; i++)
        starts[i] = rows->starts[i];
    MBD_UNROLL
    for (int p = 0; p < shape.panels; p++) {
        sums.scales[p] = vf_all(1);
        MBD_UNROLL
        for (int v = 0; v < shape.vectors; v++)
            sums.totals[p][v] = vf_all(0);
    }
    uint8_t room[LANES][MBD_GROUP];
    int64_t next_scale_at = 0;
    for (int64_t offset = 0, index = 0; offset < end; offset += group_bytes, x += x_step) {
        if (mbd_is_integer(shape.format) && product->scales.values && offset == next_scale_at) {
            MBD_UNROLL
            for (int p = 0; p < shape.panels; p++)
                sums.scales[p] = gather_scales(product, rows, p, index);
            next_scale_at = ++index * (product->scales.columns / MBD_GROUP) * group_bytes;
        }
        if (!shape.packed && !mbd_has_group_scales(shape.format) &&
            __builtin_expect(offset + group_bytes > end, 0)) {
            pad_last_group(rows->starts, offset, end - offset, room);
            MBD_UNROLL
            for (int lane = 0; lane < LANES; lane++)
                starts[lane] = room[lane];
            add_group(shape, product, starts, 0, x, x_stride, &sums);
            break;
        }
        if (shape.packed && shape.vectors > 1)
            prefetch_panels(shape, starts, offset);
        add_group(shape, product, starts, offset, x, x_stride, &sums);
    }
    MBD_UNROLL
    for (int p = 0; p < shape.panels; p++) {
        MBD_UNROLL
        for (int v = 0; v < shape.vectors; v++)
            store_panel(shape, product, rows, p, first_vector + v, sums.totals[p][v]);
    }
}

/* Tile `index` of `tiles` takes its panels, or its rows, from places that lie far apart, because a
 * core reads several streams faster than one. A stream that has run out repeats the last. */
MBD_INLINE void find_tile_rows(bool packed, int panels, const mbd_code_product *product,
                               int64_t index, int64_t tiles, tile_rows *rows) {
    if (packed) {
        rows->lane_step = 1;
        for (int p = 0; p < panels; p++) {
            const int64_t panel = mbd_min(index + p * tiles, (product->rows.count - 1) / LANES);
            rows->first_rows[p] = panel * LANES;
            rows->starts[p] = product->rows.first + panel * product->rows.stride;
        }
    } else {
        rows->lane_step = tiles;
        rows->first_rows[0] = index;
        for (int lane = 0; lane < LANES; lane++)
            rows->starts[lane] =
                product->rows.first + row_of(product, rows, 0, lane) * product->rows.stride;
    }
}

MBD_INLINE void multiply_code_rows(mbd_format format, bool packed,
                                   const mbd_code_product *product) {
    const int several = packed ? 2 : 1;
    const int panels = packed && product->vectors == 1 ? MOST_PANELS : several;
    const int64_t tiles = stream_spacing(product->rows.count, panels * LANES);
    for (int64_t index = 0; index < tiles; index++) {
        tile_rows rows;
        find_tile_rows(packed, panels, product, index, tiles, &rows);
        if (product->vectors == 1) {
            multiply_code_tile((tile_shape){format, packed, packed ? MOST_PANELS : 1, 1}, product,
                               &rows, 0);
            continue;
        }
        /* Five vectors go as three and two, so that one is never left by itself. */
        for (int64_t vector = 0; vector < product->vectors;) {
            const int64_t left = product->vectors - vector;
            const int64_t now = left == 5 ? 3 : mbd_min(left, MOST_CODE_VECTORS);
            if (now == 2)
                multiply_code_tile((tile_shape){format, packed, several, 2}, product, &rows,
                                   vector);
            else if (now == 3)
                multiply_code_tile((tile_shape){format, packed, several, 3}, product, &rows,
                                   vector);
            else
                multiply_code_tile((tile_shape){format, packed, several, 4}, product, &rows,
                                   vector);
            vector += now;
        }
    }
}

MBD_INLINE void multiply_codes(mbd_format format, const mbd_code_product *product) {
    if (product->packed)
        multiply_code_rows(format, true, product);
    else
        multiply_code_rows(format, false, product);
}

#endif
