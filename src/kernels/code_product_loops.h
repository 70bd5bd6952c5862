/* Quantised rows times 8-bit vectors. A tile of panels and vectors goes along its rows, and each
 * word of levels meets x as soon as it is unpacked. */
#ifndef MBD_KERNELS_CODE_PRODUCT_LOOPS_H
#define MBD_KERNELS_CODE_PRODUCT_LOOPS_H

#include "kernels/code_rows.h"

#ifdef MBD_WITH_I8MM
#include "kernels/neon/pair_steps.h"
#endif

enum { PAIRED_VECTORS = 32 };

typedef struct tile_job {
    const mbd_code_product *product;
    mbd_format format; /* formats that differ only in their trailers and offsets share tiles */
    lane_rows panels[MOST_PANELS];
    int64_t first_vector;
    int64_t vectors;
    int64_t ahead; /* from the bytes of a panel that are read to those that are asked for */
} tile_job;

/* With several vectors the loads come too slowly to keep the CPU's own prefetcher ahead. */
MBD_INLINE void prefetch_panels(const tile_shape *shape, const tile_group *group, int64_t ahead) {
    enum { LINE = 64 };
    const mbd_block_shape block = shape->format.block;
    const int bytes = (int)mbd_divide_up(mbd_block_bytes(block) * LANES, block.groups);
    MBD_UNROLL
    for (int p = 0; p < shape->panels; p++) {
        MBD_UNROLL
        for (int line = 0; line < bytes; line += LINE)
            prefetch_beyond(group->starts[p],
                            group->offset * LANES + group->index * bytes + ahead + line);
    }
}

/* Nor does it keep up with a stream for each row, unless their blocks are short. */
MBD_INLINE void prefetch_rows(const tile_shape *shape, const tile_group *group) {
    enum { AHEAD = 384, LINE = 64 };
    const int bytes = mbd_block_bytes(shape->format.block);
    const int at = group->index * LINE / 2;
    if (bytes < LINE / 2 || at % LINE || at >= bytes)
        return;
    MBD_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        prefetch_beyond(group->starts[lane], group->offset + at + AHEAD);
}

MBD_INLINE void add_packed_block(const tile_shape *shape, tile_group *group, const uint8_t *x,
                                 int64_t ahead, vfloat totals[][MOST_PANELS]) {
    const mbd_block_shape block = shape->format.block;
    const int scaled_panels = block.factors ? shape->panels : 0;
    MBD_UNROLL
    for (int p = 0; p < scaled_panels; p++) {
        load_scales(place_of(shape, group, p), group->scales[p]);
        /* Scales are needed last, and until then would crowd the sums out of their registers. */
        if (REGISTERS == 16 && block.groups == 1 && shape->vectors > 2)
            __asm__("" : "+m"(group->scales[p][0]));
    }
    ONE_AT_A_TIME
    for (int index = 0; index < block.groups; index++, x += x_group_bytes(shape->format.x)) {
        group->index = index;
        if (shape->vectors != 1)
            prefetch_panels(shape, group, ahead);
#ifdef MBD_WITH_I8MM
        if (shape->vectors == 0) {
            add_paired_group(shape, group, x, totals);
            continue;
        }
#endif
        add_products(shape, group, x, totals);
    }
}

/* In a row, each group of a block has its bits in other places. */
MBD_INLINE void add_block_in_place(const tile_shape *shape, tile_group *group, const uint8_t *x,
                                   vfloat totals[][MOST_PANELS]) {
    if (shape->format.block.factors)
        load_scales(place_of(shape, group, 0), group->scales[0]);
    MBD_UNROLL
    for (int index = 0; index < shape->format.block.groups; index++) {
        group->index = index;
        prefetch_rows(shape, group);
        transpose_ahead(place_of(shape, group, 0), index, group->words);
        add_products(shape, group, x + index * x_group_bytes(shape->format.x), totals);
    }
}

/* How far a tile has come through its rows' separate scales. */
typedef struct scale_walk {
    int64_t next_at; /* the offset of the block at which they change, or -1 */
    int64_t index;
    vfloat (*gathered)[GATHERED_SCALES];
} scale_walk;

MBD_INLINE void follow_scales(const tile_shape *shape, const tile_job *job, int64_t offset,
                              scale_walk *walk, const tile_group *group) {
    if (!shape->format.integer || offset != walk->next_at)
        return;
    const size_t within = (size_t)walk->index % GATHERED_SCALES;
    if (__builtin_expect(within == 0, 0))
        gather_scales(job->product, job->panels, shape->panels, walk->index, walk->gathered);
    MBD_UNROLL
    for (int p = 0; p < shape->panels; p++)
        group->scales[p][0][0] = walk->gathered[p][within];
    walk->next_at = ++walk->index * (job->product->scales.columns / MBD_GROUP) *
                    mbd_block_bytes(shape->format.block);
}

MBD_INLINE void begin_tile(const tile_shape *shape, const tile_job *job, tile_group *group,
                           vfloat totals[][MOST_PANELS]) {
    group->x_stride = mbd_x_bytes(job->product->width);
    group->vectors = job->vectors;
    group->integer = job->product->integer;
    MBD_UNROLL
    for (int p = 0; p < shape->panels; p++)
        group->scales[p][0][0] = vf_all(1);
    MBD_UNROLL
    for (int n = 0; n < shape->panels * shape->vectors; n++)
        totals[n / shape->panels][n % shape->panels] = vf_all(0);
}

/* Short rows by one vector are quick enough for a call to store_totals to show. */
MBD_INLINE bool stores_plainly(const tile_job *job, int panels) {
    const lane_rows last = job->panels[panels - 1];
    return !mbd_is_rowwise(job->format) && last.step == 1 &&
           last.first + LANES <= job->product->rows.count;
}

MBD_INLINE void multiply_packed_tile(const tile_shape *shape, const tile_job *job) {
    const mbd_code_product *product = job->product;
    const code_format *format = &shape->format;
    const int64_t end = mbd_column_bytes(format->name, product->width);
    const int64_t ahead = job->ahead;
    const uint8_t *starts[MOST_PANELS];
    block_scales scales[MOST_PANELS];
    vfloat gathered[MOST_PANELS][GATHERED_SCALES];
    vfloat totals[TILE_VECTORS][MOST_PANELS];
    vfloat results[PAIRED_VECTORS][MOST_PANELS];
    tile_group group = {.starts = starts, .scales = scales};
    begin_tile(shape, job, &group, totals);
    if (shape->vectors == 0)
        memset(results, 0, (size_t)mbd_round_up(job->vectors, 2) * sizeof *results);
    MBD_UNROLL
    for (int p = 0; p < shape->panels; p++)
        starts[p] = find_panel(product, job->panels[p]);
    const uint8_t *x = product->x + job->first_vector * group.x_stride + sizeof(mbd_x_header);
    scale_walk walk = {product->scales.values ? 0 : -1, 0, gathered};
    for (; group.offset < end; group.offset += mbd_block_bytes(format->block)) {
        follow_scales(shape, job, group.offset, &walk, &group);
        add_packed_block(shape, &group, x, ahead, shape->vectors ? totals : results);
        x += format->block.groups * x_group_bytes(format->x);
    }
#ifdef MBD_WITH_I8MM
    if (shape->vectors == 0)
        unpair_totals(job->vectors, results);
#endif
    if (shape->vectors == 1 && stores_plainly(job, shape->panels)) {
        MBD_UNROLL
        for (int p = 0; p < shape->panels; p++)
            vf_store((float *)product->out + job->panels[p].first, totals[0][p]);
        return;
    }
    MBD_UNROLL
    for (int n = 0; n < shape->panels * shape->vectors; n++)
        results[n / shape->panels][n % shape->panels] =
            totals[n / shape->panels][n % shape->panels];
    store_totals(job->format, product, job->panels, shape->panels, job->first_vector, job->vectors,
                 results);
}

/* For one vector. */
MBD_INLINE void multiply_tile_in_place(const tile_shape *shape, const tile_job *job) {
    const mbd_code_product *product = job->product;
    const code_format *format = &shape->format;
    const int64_t end = mbd_column_bytes(format->name, product->width);
    const uint8_t *lanes[LANES];
    const uint8_t *starts[LANES];
    vint words[MBD_MOST_BLOCK_WORDS];
    block_scales scales[1];
    vfloat gathered[1][GATHERED_SCALES];
    vfloat totals[1][MOST_PANELS];
    uint8_t room[LANES][MBD_GROUP];
    tile_group group = {.starts = starts, .words = words, .scales = scales};
    begin_tile(shape, job, &group, totals);
    find_lanes(product->rows, job->panels[0], lanes);
    MBD_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        starts[lane] = lanes[lane];
    const uint8_t *x = product->x + job->first_vector * group.x_stride + sizeof(mbd_x_header);
    scale_walk walk = {product->scales.values ? 0 : -1, 0, gathered};
    for (int64_t offset = 0; offset < end; offset += mbd_block_bytes(format->block)) {
        follow_scales(shape, job, offset, &walk, &group);
        group.offset = enter_block(format, offset, end, lanes, starts, room);
        add_block_in_place(shape, &group, x, totals);
        x += format->block.groups * x_group_bytes(format->x);
    }
    if (stores_plainly(job, 1)) {
        vf_store((float *)product->out + job->panels[0].first, totals[0][0]);
        return;
    }
    vfloat results[1][MOST_PANELS];
    results[0][0] = totals[0][0];
    store_totals(job->format, product, job->panels, 1, job->first_vector, 1, results);
}

#endif
