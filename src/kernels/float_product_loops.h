/* Rows of the formats of decode_step.h times a few f32 vectors. */
#ifndef MBD_KERNELS_FLOAT_PRODUCT_LOOPS_H
#define MBD_KERNELS_FLOAT_PRODUCT_LOOPS_H

#include "kernels/decode_step.h"
#include "kernels/shifted_fp8_loops.h"
#include "kernels/turned_product_loops.h"

enum { MOST_FLOAT_VECTORS = 3 };

typedef struct float_tile {
    const uint8_t *rows[STREAMS];
    vfloat affines[STREAMS];
    const float *enlarged; /* the vectors for FP8 that is shifted, or NULL */
    vfloat sums[STREAMS][MOST_FLOAT_VECTORS];
} float_tile;

/* Adds a vector of columns. With `keep` below LANES, only that many last lanes count. */
MBD_INLINE void add_float_columns(mbd_format format, int vectors, int keep, float_tile *tile,
                                  const float *x, int64_t width, int64_t column) {
    const int64_t offset = mbd_column_bytes(format, column);
    vfloat xs[MOST_FLOAT_VECTORS];
    MBD_UNROLL
    for (int v = 0; v < vectors; v++) {
        xs[v] = vf_load(x + v * width + column);
        xs[v] = keep < LANES ? vf_keep_last(xs[v], keep) : xs[v];
    }
    MBD_UNROLL
    for (int r = 0; r < STREAMS; r++) {
        vfloat values = load_values(format, tile->rows[r] + offset, 0, tile->affines[r]);
        values = keep < LANES ? vf_keep_last(values, keep) : values;
        if (vectors > 1)
            VECTOR_PIN(values);
        MBD_UNROLL
        for (int v = 0; v < vectors; v++)
            tile->sums[r][v] = vf_fma(values, xs[v], tile->sums[r][v]);
    }
}

/* FP8 decodes much faster a whole group at a time, if it may come out too small by a power of two
 * and need only note that there was a NaN. */
MBD_INLINE void load_fp8_group(mbd_format format, const uint8_t *at,
                               vfloat values[MBD_GROUP / LANES], vint *nans) {
    if (format == MBD_FP8_E4M3)
        vf_load_e4m3_group(at, values, nans);
    else
        vf_load_e5m2_group(at, values);
}

MBD_INLINE void add_fp8_group(mbd_format format, int vectors, float_tile *tile, const float *x,
                              int64_t width, int64_t column, vint *nans) {
    MBD_UNROLL
    for (int r = 0; r < STREAMS; r++) {
        vfloat values[MBD_GROUP / LANES];
        load_fp8_group(format, tile->rows[r] + column, values, nans);
        MBD_UNROLL
        for (int step = 0; step < MBD_GROUP / LANES; step++) {
            MBD_UNROLL
            for (int v = 0; v < vectors; v++) {
                tile->sums[r][v] = vf_fma(
                    values[step], vf_load(x + v * width + column + step * LANES), tile->sums[r][v]);
                VECTOR_PIN_IN_ORDER(tile->sums[r][v]);
            }
        }
    }
}

MBD_INLINE void scale_sums(int vectors, float_tile *tile, float factor) {
    MBD_UNROLL
    for (int r = 0; r < STREAMS; r++) {
        MBD_UNROLL
        for (int v = 0; v < vectors; v++)
            tile->sums[r][v] =
                factor == 0 ? vf_all(0) : vf_multiply(tile->sums[r][v], vf_all(factor));
    }
}

/* Leaves the other rows' sums as they are, since threads decide which rows share a tile. */
MBD_INLINE void add_e4m3_nans(int vectors, float_tile *tile, int64_t first, int64_t end) {
    MBD_UNROLL
    for (int r = 0; r < STREAMS; r++) {
        vfloat zero_or_nan = vf_all(0);
        ONE_AT_A_TIME
        for (int64_t column = first; column < end; column += LANES)
            zero_or_nan = vf_fma(vf_load_e4m3(tile->rows[r] + column), vf_all(0), zero_or_nan);
        MBD_UNROLL
        for (int v = 0; v < vectors; v++)
            tile->sums[r][v] = vf_add(tile->sums[r][v], zero_or_nan);
    }
}

/* Sets the tile's sums to those of the columns from `first` to `end` - 1. */
MBD_INLINE void sum_float_block(mbd_format format, int vectors, float_tile *tile, const float *x,
                                int64_t width, int64_t first, int64_t end) {
    int64_t column = first;
    scale_sums(vectors, tile, 0);
#ifdef MBD_SHIFTS_FP8
    if (mbd_is_fp8(format) && tile->enlarged)
        column = sum_shifted(format, vectors, tile->rows, x, tile->enlarged, width, first, end,
                             tile->sums);
#endif
    if (mbd_is_fp8(format) && !tile->enlarged) {
        vint nans = vi_all(0);
        for (; column + MBD_GROUP <= end; column += MBD_GROUP)
            add_fp8_group(format, vectors, tile, x, width, column, &nans);
        if (format == MBD_FP8_E4M3) {
            scale_sums(vectors, tile, 256);
            if (__builtin_expect(vi_noted_nan(nans), 0))
                add_e4m3_nans(vectors, tile, first, column);
        }
    }
    for (; column + LANES <= end; column += LANES)
        add_float_columns(format, vectors, LANES, tile, x, width, column);
    if (column < end)
        add_float_columns(format, vectors, (int)(end % LANES), tile, x, width, end - LANES);
}

MBD_INLINE void multiply_float_tile(mbd_format format, int vectors,
                                    const mbd_float_product *product, const int64_t rows[STREAMS],
                                    int64_t first_vector, bool shifts) {
    const int64_t width = product->width;
    const float *scales = product->scales.values;
    const int64_t block = scales ? product->scales.columns : width;
    float_tile tile;
    tile.enlarged = shifts ? product->room + first_vector * width : NULL;
    vfloat totals[STREAMS][MOST_FLOAT_VECTORS];
    MBD_UNROLL
    for (int r = 0; r < STREAMS; r++) {
        tile.rows[r] = product->rows.first + rows[r] * product->rows.stride;
        tile.affines[r] = load_affine(format, tile.rows[r] + mbd_column_bytes(format, width));
        MBD_UNROLL
        for (int v = 0; v < vectors; v++)
            totals[r][v] = vf_all(0);
    }
    for (int64_t first = 0, index = 0; first < width; first += block, index++) {
        sum_float_block(format, vectors, &tile, product->x + first_vector * width, width, first,
                        mbd_min(first + block, width));
        MBD_UNROLL
        for (int r = 0; r < STREAMS; r++) {
            const vfloat scale =
                vf_all(scales ? scales[rows[r] * product->scales.per_row + index] : 1);
            MBD_UNROLL
            for (int v = 0; v < vectors; v++)
                totals[r][v] = vf_fma(tile.sums[r][v], scale, totals[r][v]);
        }
    }
    MBD_UNROLL
    for (int r = 0; r < STREAMS; r++) {
        MBD_UNROLL
        for (int v = 0; v < vectors; v++)
            product->out[(first_vector + v) * product->out_stride + rows[r]] = vf_sum(totals[r][v]);
    }
}

MBD_INLINE void multiply_float_rows(mbd_format format, const mbd_float_product *product,
                                    bool shifts) {
    /* Decoding bytes takes the registers that a third vector would need. */
    const int most = mbd_column_bytes(format, MBD_GROUP) < 2 * MBD_GROUP ? 2 : MOST_FLOAT_VECTORS;
    const int64_t spacing = stream_spacing(product->rows.count, STREAMS);
    for (int64_t first = 0; first < spacing; first++) {
        int64_t rows[STREAMS];
        choose_rows(product, first, spacing, rows);
        for (int64_t vector = 0; vector < product->vectors;) {
            const int64_t left = product->vectors - vector;
            const int64_t now = left == 4 ? 2 : mbd_min(left, most);
            if (now == 1)
                multiply_float_tile(format, 1, product, rows, vector, shifts);
            else if (now == 2 || most == 2)
                multiply_float_tile(format, 2, product, rows, vector, shifts);
            else
                multiply_float_tile(format, 3, product, rows, vector, shifts);
            vector += now;
        }
    }
}

/* Returns the number of columns that it did, which is none if there was a NaN among them. */
MBD_INLINE int64_t decode_fp8_groups(mbd_format format, const uint8_t *at, int64_t columns,
                                     float *out) {
    vint nans = vi_all(0);
    int64_t column = 0;
    for (; column + MBD_GROUP <= columns; column += MBD_GROUP) {
        vfloat values[MBD_GROUP / LANES];
        load_fp8_group(format, at + column, values, &nans);
        MBD_UNROLL
        for (int i = 0; i < MBD_GROUP / LANES; i++)
            vf_store(out + column + i * LANES,
                     format == MBD_FP8_E4M3 ? vf_multiply(values[i], vf_all(256)) : values[i]);
    }
    return format == MBD_FP8_E4M3 && vi_noted_nan(nans) ? 0 : column;
}

MBD_INLINE void decode_vectors(mbd_format format, const uint8_t *row, int64_t width, int64_t first,
                               int64_t columns, float *out) {
    const vfloat affine = load_affine(format, row + mbd_column_bytes(format, width));
    const uint8_t *at = row + mbd_column_bytes(format, first);
    int64_t i = mbd_is_fp8(format) ? decode_fp8_groups(format, at, columns, out) : 0;
    at += i;
    TWO_AT_A_TIME
    for (; i < columns; i += LANES, at += mbd_column_bytes(format, LANES))
        vf_store(out + i, load_values(format, at, 0, affine));
}

/* Up to this many vectors, it is faster to decode again for every two or three. Two bytes decode in
 * one instruction, which hides among the multiply-adds. */
MBD_INLINE int64_t most_unstaged(mbd_format format) {
    if (!mbd_is_plain(format))
        return 2;
    return mbd_value_bytes(format) == 1 ? MBD_FEW_VECTORS : mbd_value_bytes(format) == 2 ? 6 : 3;
}

/* Whether a product with e4m3's least code, 2^-9, would lose bits by being 256 times too small. */
static bool has_tiny_values(const mbd_float_product *product) {
    uint32_t tiny = 0;
    for (int64_t i = 0; i < product->vectors * product->width; i++) /* zero wraps around */
        tiny |=
            (mbd_float_bits(product->x[i]) & MBD_F32_MAGNITUDE) - 1 < mbd_float_bits(0x1p-109F) - 1;
    return tiny;
}

MBD_INLINE void multiply_floats(mbd_format format, mbd_row_decoder *decode,
                                const mbd_float_product *product) {
    if (product->vectors > most_unstaged(format)) {
        multiply_many(format, decode, product);
        return;
    }
#ifdef MBD_SHIFTS_FP8
    if (mbd_is_fp8(format) && prepare_to_shift(product)) {
        const unsigned mode = honour_subnormals();
        multiply_float_rows(format, product, true);
        restore_subnormals(mode);
        return;
    }
#endif
    if (format == MBD_FP8_E4M3 && has_tiny_values(product))
        multiply_staged(format, decode, product);
    else
        multiply_float_rows(format, product, false);
}

#endif
