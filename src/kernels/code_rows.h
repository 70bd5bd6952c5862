/* The rows in a panel's lanes: where they lie, their separate scales, and storing their results. */
#ifndef MBD_KERNELS_CODE_ROWS_H
#define MBD_KERNELS_CODE_ROWS_H

#include "kernels/code_tile.h"

/* Lane l is row first + l * step, or the last row if that lies beyond it. When packed, the step is
 * 1. */
typedef struct lane_rows {
    int64_t first;
    int64_t step;
} lane_rows;

MBD_INLINE void find_lanes(mbd_strided_rows rows, lane_rows lanes, const uint8_t *starts[LANES]) {
    MBD_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        starts[lane] =
            rows.first + mbd_min(lanes.first + lane * lanes.step, rows.count - 1) * rows.stride;
}

/* A panel beyond the last repeats it. */
MBD_INLINE const uint8_t *find_panel(const mbd_code_product *product, lane_rows rows) {
    const uint64_t row = (uint64_t)mbd_min(rows.first, product->rows.count - 1);
    return product->rows.first + (int64_t)(row / LANES) * product->rows.stride;
}

MBD_INLINE vfloat gather_floats(const uint8_t *const starts[LANES], int64_t offset) {
    float values[LANES];
    MBD_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = mbd_load_f32(starts[lane] + offset);
    return vf_load(values);
}

enum { GATHERED_SCALES = 16 };

MBD_INLINE void gather_panel_scales(const mbd_code_product *product, lane_rows rows, int64_t index,
                                    vfloat scales[GATHERED_SCALES]) {
    const int64_t count = mbd_min(GATHERED_SCALES, product->scales.per_row - index);
    const int64_t few = count < 4 ? count : 0;
    const uint8_t *starts[LANES];
    find_lanes((mbd_strided_rows){(const uint8_t *)(product->scales.values + index),
                                  product->scales.per_row * (int64_t)sizeof(float),
                                  product->rows.count},
               rows, starts);
    ONE_AT_A_TIME
    for (int64_t i = few; i < count; i += 4) {
        /* The last four may overlap those before. */
        const int64_t at = mbd_min(i, count - 4);
        vint words[4];
        vi_load_transposed(starts, at * (int64_t)sizeof(float), words);
        MBD_UNROLL
        for (int k = 0; k < 4; k++)
            scales[at + k] = vf_from_bits(words[k]);
    }
    ONE_AT_A_TIME
    for (int64_t i = 0; i < few; i++)
        scales[i] = gather_floats(starts, i * (int64_t)sizeof(float));
}

/* Some panels' separate scales, from the one at `index` on, as far as the rows have any. */
static __attribute__((noinline)) void gather_scales(const mbd_code_product *product,
                                                    const lane_rows *panels, int count,
                                                    int64_t index,
                                                    vfloat scales[][GATHERED_SCALES]) {
    ONE_AT_A_TIME
    for (int p = 0; p < count; p++)
        gather_panel_scales(product, panels[p], index, scales[p]);
}

/* Gives the last, short group of rows in place a whole group's room. x is zero there. */
static __attribute__((noinline)) void pad_last_group(const uint8_t *const *starts, int64_t offset,
                                                     int64_t bytes,
                                                     uint8_t room[LANES][MBD_GROUP]) {
    memset(room, 0, (size_t)LANES * MBD_GROUP);
    for (int lane = 0; lane < LANES; lane++)
        memcpy(room[lane], starts[lane] + offset, (size_t)bytes);
}

/* Returns the offset from `starts` of the block that lies `offset` bytes into rows that end at
 * `end`. They are the same as `rows` until the last block, which may need padding. */
MBD_INLINE int64_t enter_block(const code_format *format, int64_t offset, int64_t end,
                               const uint8_t *const *rows, const uint8_t *starts[LANES],
                               uint8_t room[LANES][MBD_GROUP]) {
    if (format->block.factors ||
        __builtin_expect(offset + mbd_block_bytes(format->block) <= end, 1))
        return offset;
    pad_last_group(rows, offset, end - offset, room);
    MBD_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        starts[lane] = room[lane];
    return 0;
}

/* The lanes' scales and biases, in a row-wise format. */
MBD_INLINE void load_trailers(mbd_format format, const mbd_code_product *product, lane_rows rows,
                              vfloat affines[2]) {
    const int size = mbd_formats[format].trailer_bytes;
    mbd_strided_rows trailers = product->rows;
    if (product->packed)
        trailers = (mbd_strided_rows){
            find_panel(product, rows) + product->rows.stride - LANES * size, size, LANES};
    else
        trailers.first += format == MBD_ROWWISE_U8 ? product->width : (product->width + 1) / 2;
    const uint8_t *starts[LANES];
    find_lanes(trailers, product->packed ? (lane_rows){0, 1} : rows, starts);
    MBD_UNROLL
    for (int i = 0; i < 2; i++)
        affines[i] = format == MBD_ROWWISE_U8 ? gather_floats(starts, i * (int64_t)sizeof(float))
                                              : vf_gather_f16(starts, 2 * i);
}

MBD_INLINE void store_lanes(float *out, lane_rows rows, int64_t end, vfloat results) {
    if (rows.step == 1 && rows.first + LANES <= end) {
        vf_store(out + rows.first, results);
        return;
    }
    uint32_t lanes[LANES];
    vf_store(lanes, results);
    ONE_AT_A_TIME
    for (int64_t lane = 0, row = rows.first; lane < LANES && row < end; lane++, row += rows.step)
        mbd_store_u32(out + row, lanes[lane]);
}

static __attribute__((noinline)) void
apply_trailers(mbd_format format, const mbd_code_product *product, lane_rows rows,
               int64_t first_vector, int64_t vectors, vfloat totals[][MOST_PANELS], int panel) {
    vfloat affines[2];
    load_trailers(format, product, rows, affines);
    for (int64_t v = 0; v < vectors; v++) {
        const uint8_t *x = product->x + (first_vector + v) * mbd_x_bytes(product->width);
        totals[v][panel] =
            vf_add(vf_multiply(affines[0], totals[v][panel]),
                   vf_multiply(affines[1], vf_load_all(x + offsetof(mbd_x_header, sum))));
    }
}

static __attribute__((noinline)) void
store_totals(mbd_format format, const mbd_code_product *product, const lane_rows *panels, int count,
             int64_t first_vector, int64_t vectors, vfloat totals[][MOST_PANELS]) {
    for (int p = 0; mbd_is_rowwise(format) && p < count; p++)
        apply_trailers(format, product, panels[p], first_vector, vectors, totals, p);
    float *out = (float *)product->out + first_vector * product->out_stride;
    const int64_t stride = product->out_stride;
    const int64_t end = product->rows.count;
    for (int64_t v = 0; v < vectors; v++, out += stride) {
        ONE_AT_A_TIME
        for (int p = 0; p < count; p++)
            store_lanes(out, panels[p], end, totals[v][p]);
    }
}

#endif
