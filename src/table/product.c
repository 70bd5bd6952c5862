#include "table/product.h"

#include "kernels/panel.h"
#include "table/overflow.h"

enum {
    ROWS_PER_ITEM = 32,    /* whole panels, and whole cache lines of the output */
    COLUMNS_PER_ITEM = 64, /* whole cache lines of any row */
    STAGED_ROWS = 16,
    /* The most rows whose scales are decoded at once. Their integer products are also exact as a
     * sum of floats, because 256 * 255 * 255 is below 2^24. */
    RUN_ROWS = 256,
    SUMMED_ROWS = 4096,       /* in one chain of floats */
    LEAST_SERIAL_ROWS = 64,   /* that pay for preparing the vector again */
    LEAST_SERIAL_WIDTH = 512, /* that pays for adding up each row's lanes */
    LEAST_TURNED_ROWS = 16,   /* that fill the lanes, where each lane takes a row */
    CACHED_BYTES = 256 << 10, /* what can be counted on to stay in a core's own cache */
};

/* One thread's way through a table, in runs of rows that a kernel can take. */
typedef struct table_walk {
    const mbd_product *product;
    bool decodes; /* the kernels are given f32 rows that are scaled already */
    void *room;   /* the opener's own, or NULL */
    mbd_reader reader;
} table_walk;

static bool decodes_rows(const mbd_product *product) {
    const mbd_table *table = product->table;
    return !product->codes && !(table->has_float_kernels && mbd_scale_suits_kernels(table));
}

static bool reads_panels(const mbd_product *product, const mbd_piece *piece) {
    return piece->layout == MBD_PIECE_PANELS && product->codes &&
           piece->lanes == product->codes->lanes;
}

/* Whether the kernels take every row where it lies. */
static bool reads_in_place(const mbd_product *product) {
    const mbd_table *table = product->table;
    return table->rows_in_place ? !decodes_rows(product)
                                : table->info.pieces == 1 && reads_panels(product, table->pieces);
}

static int64_t staged_row_bytes(const table_walk *walk) {
    const mbd_table_info *info = &walk->product->table->info;
    return walk->decodes ? info->width * (int64_t)sizeof(float) : info->row_bytes;
}

/* For a walk over `rows` rows. Close its reader even if this fails. */
static mbd_status open_walk(table_walk *walk, const mbd_product *product, int64_t rows,
                            int64_t room_bytes, mbd_error *error) {
    const mbd_table *table = product->table;
    walk->product = product;
    walk->decodes = decodes_rows(product);
    const int64_t staged_rows = reads_in_place(product) ? 0 : mbd_min(STAGED_ROWS, rows);
    const int64_t staged = mbd_round_up(staged_rows * staged_row_bytes(walk), MBD_CACHE_LINE);
    const int64_t scales =
        table->scale && !walk->decodes ? mbd_min(RUN_ROWS, rows) * table->scale->info.width : 0;
    const mbd_reader_needs needs = {0, {staged + room_bytes, scales * (int64_t)sizeof(float)}};
    MBD_TRY(mbd_reader_open(&walk->reader, table, needs, error));
    walk->room = room_bytes ? (uint8_t *)walk->reader.extra[0] + staged : NULL;
    return MBD_OK;
}

/* Finds the next rows for a kernel, up to `end`, copying or decoding them where it must. */
static mbd_strided_rows next_rows(table_walk *walk, int64_t first, int64_t end, bool *packed) {
    const mbd_table *table = walk->product->table;
    const mbd_piece *piece = mbd_piece_of(table, first);
    int64_t count = mbd_min(end, piece->first_row + piece->rows.count) - first;
    *packed = reads_panels(walk->product, piece);
    /* A piece of a joined table may be entered in the middle of a panel. */
    const int64_t within = *packed ? (first - piece->first_row) % piece->lanes : 0;
    if (within) {
        *packed = false;
        count = mbd_min(count, piece->lanes - within);
    }
    if (*packed || (piece->layout == MBD_PIECE_ROWS && !walk->decodes))
        return (mbd_strided_rows){mbd_row_address(piece, first), piece->rows.stride, count};
    void *room = walk->reader.extra[0];
    count = mbd_min(count, STAGED_ROWS);
    if (!walk->decodes)
        mbd_copy_rows(table, first, count, room);
    for (int64_t i = 0; walk->decodes && i < count; i++)
        mbd_read_f32(&walk->reader, first + i, (float *)room + i * table->info.width);
    return (mbd_strided_rows){room, staged_row_bytes(walk), count};
}

/* Decodes the scales of up to RUN_ROWS rows, a row of them for each. */
static mbd_block_scales read_scales(table_walk *walk, int64_t first, int64_t count) {
    const mbd_table *table = walk->product->table;
    const mbd_table_info *scale = &table->scale->info;
    const mbd_piece *piece = mbd_piece_of(table->scale, first / table->info.scale_block[0]);
    float *values = walk->reader.extra[1];
    const mbd_block_scales scales = {
        values, scale->width, scale->width > 1 ? table->info.scale_block[1] : table->info.width};
    if (table->info.scale_block[0] == 1 && piece->layout == MBD_PIECE_ROWS &&
        piece->rows.stride == scale->row_bytes &&
        first + count <= piece->first_row + piece->rows.count) {
        mbd_decode_values(table->isa, scale->format, mbd_row_address(piece, first),
                          count * scale->width, values);
        return scales;
    }
    for (int64_t i = 0; i < count; i++) {
        const float *row = mbd_read_scales(&walk->reader, first + i);
        for (int64_t block = 0; block < scale->width; block++)
            values[i * scale->width + block] = row[block];
    }
    return scales;
}

/* The cost of `values` of the table's values against every vector. */
static int64_t cost_of(const mbd_product *product, int64_t values) {
    return mbd_min(values, MBD_THREAD_COST) *
           mbd_min(product->result.count + (product->codes ? 0 : 2), MBD_THREAD_COST);
}

/* By rows */

/* Some rows of the table, as a kernel takes them. */
typedef struct row_run {
    int64_t first;
    mbd_strided_rows rows;
    mbd_format format;
    bool packed;
    mbd_block_scales scales;
    void *room;
} row_run;

/* What the kernels need besides their arguments: see kernels.h. */
static int64_t kernel_room(const mbd_product *product) {
    const mbd_table_info *info = &product->table->info;
    const int64_t vectors = product->result.count;
    if (product->codes)
        return vectors > 1 ? 2 * mbd_panel_bytes(info->format, info->width, product->codes->lanes)
                           : 0;
    if (mbd_are_many_vectors(vectors, product->table->float_isa->lanes))
        return info->rows >= LEAST_TURNED_ROWS && reads_in_place(product) ? MBD_MANY_VECTORS_ROOM
                                                                          : 0;
    return mbd_is_fp8(info->format) && vectors <= MBD_FEW_VECTORS
               ? vectors * info->width * (int64_t)sizeof(float)
               : 0;
}

/* Returns false if the usual kernels would be faster. Those give the same integers. */
static bool multiply_bit_serially(const mbd_product *product, const row_run *run) {
    const mbd_table_info *info = &product->table->info;
    const mbd_plane_kernels *kernels = product->table->isa->planes;
    if (!product->nibbles || !kernels || run->packed || run->rows.count < LEAST_SERIAL_ROWS ||
        info->width < LEAST_SERIAL_WIDTH)
        return false;
    (kernels->counting_is_faster ? kernels->by_counting : kernels->by_tables)(&(mbd_plane_product){
        run->rows, info->width, info->format == MBD_BITPLANE_I4, product->nibbles,
        product->signed_nibbles, (int32_t *)product->out + run->first});
    return true;
}

/* Many vectors go a batch at a time, so that they stay in cache while the rows stream by. */
static int64_t batch_size(int64_t vectors, int64_t vector_bytes) {
    enum { LEAST_BATCH = 16 };
    if (vectors <= LEAST_BATCH)
        return vectors;
    const int64_t batches =
        mbd_divide_up(vectors, mbd_max(LEAST_BATCH, CACHED_BYTES / vector_bytes));
    return mbd_round_up(mbd_divide_up(vectors, batches), 4);
}

MBD_INLINE void multiply_run(const mbd_product *product, const row_run *run) {
    const int64_t width = product->table->info.width;
    const mbd_result result = product->result;
    float *out = (float *)product->out + run->first;
    if (!product->codes) {
        product->table->float_isa->gemv[run->format].floats(&(mbd_float_product){
            run->rows, width, product->x, result.count, run->scales, out, result.width, run->room});
        return;
    }
    if (multiply_bit_serially(product, run))
        return;
    const int64_t batch = batch_size(result.count, mbd_x_bytes(width));
    for (int64_t v = 0; v < result.count; v += batch)
        product->codes->gemv[run->format].codes(
            &(mbd_code_product){.rows = run->rows,
                                .packed = run->packed,
                                .width = width,
                                .x = (const uint8_t *)product->x + v * mbd_x_bytes(width),
                                .vectors = mbd_min(batch, result.count - v),
                                .scales = run->scales,
                                .integer = result.format == MBD_I32,
                                .out = out + v * result.width,
                                .out_stride = result.width,
                                .room = run->room});
}

static void apply_row_scales(table_walk *walk, int64_t first, int64_t end) {
    const mbd_product *product = walk->product;
    for (; first < end; first += RUN_ROWS) {
        const int64_t count = mbd_min(RUN_ROWS, end - first);
        const float *scales = read_scales(walk, first, count).values;
        for (int64_t v = 0; v < product->result.count; v++) {
            float *out = (float *)product->out + v * product->result.width + first;
            for (int64_t i = 0; i < count; i++)
                out[i] *= scales[i];
        }
    }
}

static __attribute__((noinline)) mbd_status walk_rows(const mbd_product *product, int64_t first,
                                                      int64_t end, mbd_error *error) {
    const mbd_table *table = product->table;
    table_walk walk;
    const mbd_status status = open_walk(&walk, product, end - first, kernel_room(product), error);
    const bool scales_blocks = !walk.decodes && mbd_has_block_scales(table);
    row_run run = {.first = first, .format = walk.decodes ? MBD_F32 : table->info.format};
    for (; status == MBD_OK && run.first < end; run.first += run.rows.count) {
        const int64_t limit = scales_blocks ? mbd_min(end, run.first + RUN_ROWS) : end;
        run.rows = next_rows(&walk, run.first, limit, &run.packed);
        if (scales_blocks)
            run.scales = read_scales(&walk, run.first, run.rows.count);
        run.room = walk.room;
        multiply_run(product, &run);
    }
    if (status == MBD_OK && table->scale && !walk.decodes && !scales_blocks)
        apply_row_scales(&walk, first, end);
    mbd_reader_close(&walk.reader);
    return status;
}

static mbd_status run_rows(const void *context, int64_t first_item, int64_t end_item,
                           mbd_error *error) {
    const mbd_product *product = context;
    const mbd_table *table = product->table;
    const mbd_piece *piece = table->pieces;
    const int64_t first = first_item * ROWS_PER_ITEM;
    const int64_t end = mbd_min(end_item * ROWS_PER_ITEM, table->info.rows);
    const bool packed = piece->layout == MBD_PIECE_PANELS;
    /* The usual table needs no walk, which would cost a small one more than its product does. */
    if (table->info.pieces == 1 && !table->scale && reads_in_place(product) &&
        (packed || !kernel_room(product)))
        multiply_run(product,
                     &(row_run){first,
                                {mbd_row_address(piece, first), piece->rows.stride, end - first},
                                table->info.format,
                                packed,
                                {0},
                                NULL});
    else
        MBD_TRY(walk_rows(product, first, end, error));
    return product->risky_x ? mbd_mend_rows(product, first, end, error) : MBD_OK;
}

mbd_status mbd_multiply_rows(const mbd_product *product, mbd_slice slice, mbd_error *error) {
    const mbd_table_info *info = &product->table->info;
    return mbd_run_work_near((mbd_work){run_rows, product, mbd_divide_up(info->rows, ROWS_PER_ITEM),
                                        cost_of(product, ROWS_PER_ITEM * info->width), slice},
                             product->table->homes, error);
}

/* By columns */

static void clear_results(void *out, int64_t vectors, int64_t stride, int64_t columns) {
    for (int64_t v = 0; v < vectors; v++)
        memset((float *)out + v * stride, 0, (size_t)columns * sizeof(float));
}

/* An odd number of lines keeps the vectors' sums out of the same sets of the cache. */
static int64_t spaced_columns(int64_t columns) {
    enum { LINE_FLOATS = MBD_CACHE_LINE / sizeof(float) };
    return (mbd_divide_up(columns, LINE_FLOATS) | 1) * LINE_FLOATS;
}

/* Sets the run's results to the sums over the rows from `first` to `end` - 1. */
static void sum_rows(table_walk *walk, mbd_column_product run, int64_t first, int64_t end) {
    const mbd_table *table = walk->product->table;
    const bool scaled = table->scale && !walk->decodes;
    clear_results(run.out, run.vectors, run.out_stride, run.columns);
    for (int64_t row = first; row < end; row += run.rows.count) {
        bool packed = false;
        run.rows = next_rows(walk, row, scaled ? mbd_min(end, row + RUN_ROWS) : end, &packed);
        run.x = (const float *)walk->product->x + row;
        if (scaled)
            run.scales = read_scales(walk, row, run.rows.count);
        table->float_isa->gemv[walk->decodes ? MBD_F32 : table->info.format].columns(&run);
    }
}

/* The rows go in batches, whose sums are made in the walk's room. Integers then stay exact, and a
 * tall table's last rows are not lost beside the sum of all the others. */
static void sum_columns(table_walk *walk, int64_t first, int64_t end) {
    const mbd_product *product = walk->product;
    const mbd_table_info *info = &product->table->info;
    const bool integer = product->result.format == MBD_I32;
    const int64_t batch = integer ? RUN_ROWS : SUMMED_ROWS;
    const mbd_column_product run = {.width = info->width,
                                    .first_column = first,
                                    .columns = end - first,
                                    .x_stride = info->rows,
                                    .vectors = product->result.count,
                                    .out = walk->room,
                                    .out_stride = spaced_columns(end - first)};
    clear_results((float *)product->out + first, run.vectors, run.width, run.columns);
    for (int64_t row = 0; row < info->rows; row += batch) {
        sum_rows(walk, run, row, mbd_min(info->rows, row + batch));
        for (int64_t v = 0; v < run.vectors; v++) {
            void *totals = (float *)product->out + v * run.width + first;
            const float *sums = run.out + v * run.out_stride;
            for (int64_t i = 0; integer && i < run.columns; i++)
                ((int32_t *)totals)[i] += (int32_t)sums[i];
            for (int64_t i = 0; !integer && i < run.columns; i++)
                ((float *)totals)[i] += sums[i];
        }
    }
}

static int64_t column_step(const mbd_table *table) {
    return mbd_max(COLUMNS_PER_ITEM, mbd_formats[table->info.format].block_values);
}

/* Threads share the columns. Where each of them would copy every whole row, no more take part than
 * there are vectors to make that pay. */
static int64_t column_items(const mbd_product *product) {
    const int64_t items = mbd_max(1, product->table->info.width / column_step(product->table));
    return reads_in_place(product) ? items : mbd_max(1, mbd_min(items, product->result.count));
}

/* The last item also takes the odd columns, which would be too few for a kernel by themselves. */
static int64_t first_column_of(const mbd_product *product, int64_t item) {
    const int64_t width = product->table->info.width;
    const int64_t step = column_step(product->table);
    const int64_t items = column_items(product);
    return item == items ? width : item * (width / step / items) * step;
}

/* Every few rows add to all the results, so with many vectors the columns go in strips whose
 * results stay in cache. */
static int64_t strip_columns(const mbd_product *product) {
    enum { LEAST_STRIP = 256 }; /* whole blocks of any format */
    const int64_t cached = CACHED_BYTES / (int64_t)sizeof(float) / product->result.count;
    return reads_in_place(product) ? mbd_round_up(cached + 1, LEAST_STRIP)
                                   : product->table->info.width;
}

static mbd_status run_columns(const void *context, int64_t first_item, int64_t end_item,
                              mbd_error *error) {
    const mbd_product *product = context;
    const int64_t first = first_column_of(product, first_item);
    const int64_t end = first_column_of(product, end_item);
    const int64_t strip = strip_columns(product);
    const int64_t sums = product->result.count * spaced_columns(mbd_min(end - first, 2 * strip));
    table_walk walk;
    const mbd_status status =
        open_walk(&walk, product, product->table->info.rows, sums * (int64_t)sizeof(float), error);
    for (int64_t column = first, next = 0; status == MBD_OK && column < end; column = next) {
        next = end - column < 2 * strip ? end : column + strip;
        sum_columns(&walk, column, next);
    }
    mbd_reader_close(&walk.reader);
    return status == MBD_OK && product->risky_x ? mbd_mend_columns(product, first, end, error)
                                                : status;
}

mbd_status mbd_multiply_columns(const mbd_product *product, mbd_slice slice, mbd_error *error) {
    const mbd_table_info *info = &product->table->info;
    const int64_t items = column_items(product);
    return mbd_run_work((mbd_work){run_columns, product, items,
                                   cost_of(product, info->width / items * info->rows), slice},
                        error);
}
