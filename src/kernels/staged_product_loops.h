/* Rows of any format times many f32 vectors. A piece of each of some rows is decoded once, into
 * the first cache, and a loop of nothing but multiply-adds takes every vector past it. */
#ifndef MBD_KERNELS_STAGED_PRODUCT_LOOPS_H
#define MBD_KERNELS_STAGED_PRODUCT_LOOPS_H

/* With few vectors, rows are taken from this many distant places at once: a core reads several
 * streams faster than it reads one. Loops with much to decode also ask for each stream's bytes
 * ahead. */
enum { STREAMS = 4, STREAM_AHEAD = 768 };

/* A stream that has run out repeats the last row, and gets the same result for it. */
MBD_INLINE void choose_rows(const mbd_float_product *product, int64_t first, int64_t spacing,
                            int64_t rows[STREAMS]) {
    for (int r = 0; r < STREAMS; r++)
        rows[r] = mbd_min(first + r * spacing, product->rows.count - 1);
}

enum {
    STAGED_ROWS = 16,
    STAGED_COLUMNS = 256,
    STAGED_VECTORS = 64,
    /* A tile has this many sums for each vector, and a register for the vector itself. One is left
     * for the rows. */
    TILE_SUMS = 4,
    TILE_VECTORS = (REGISTERS - 1) / (TILE_SUMS + 1),
};

/* Decodes whole blocks, and adds them to `totals` by a weight. */
typedef void row_adder(const uint8_t *at, int64_t columns, float weight, float *totals);

/* What a stage is filled from. */
typedef struct stage_source {
    mbd_format format;
    mbd_row_decoder *decode;
    mbd_strided_rows rows;
    int64_t width;
    mbd_block_scales scales;
} stage_source;

/* The extra line keeps the rows out of the same sets of the cache. */
typedef float stage_row[STAGED_COLUMNS + 16];

static void scale_stage(const stage_source *source, int64_t row, int64_t count, int64_t first,
                        int64_t columns, stage_row *stage) {
    const int64_t block = source->scales.columns;
    for (int64_t index = first / block, i = 0, end = 0; i < columns; index++, i = end) {
        end = mbd_min(columns, (index + 1) * block - first);
        for (int64_t r = 0; r < count; r++) {
            const vfloat scale =
                vf_all(source->scales.values[(row + r) * source->scales.per_row + index]);
            for (int64_t k = i; k < end; k += LANES)
                vf_store(stage[r] + k, vf_multiply(vf_load(stage[r] + k), scale));
        }
    }
}

/* Takes `count` rows from `row` on. Fewer columns than LANES are the last of the rows, and become
 * the last lanes of a vector that overlaps the columns before. The other lanes are then zero. */
static void fill_stage(const stage_source *source, int64_t row, int64_t count, int64_t first,
                       int64_t columns, stage_row *stage) {
    const int64_t lacking = mbd_max(0, LANES - columns);
    for (int64_t r = 0; r < count; r++)
        source->decode(source->rows.first + (row + r) * source->rows.stride, source->width,
                       first - lacking, columns + lacking, stage[r]);
    if (source->scales.values)
        scale_stage(source, row, count, first, columns, stage);
    for (int64_t r = 0; lacking && r < count; r++)
        vf_store(stage[r], vf_keep_last(vf_load(stage[r]), (int)columns));
}

/* The columns of the next stage, when so many are left. */
MBD_INLINE int64_t stage_columns(int64_t left) {
    return left < LANES ? left : mbd_min(STAGED_COLUMNS, left - left % LANES);
}

/* The vectors go in tiles of about equal size, so that none is left with too few sums. */
MBD_INLINE int tile_vectors(int64_t left) {
    return (int)(left > 2 * TILE_VECTORS ? TILE_VECTORS
                 : left > TILE_VECTORS   ? (left + 1) / 2
                                         : left);
}

MBD_INLINE void clear_tile(int vectors, vfloat sums[TILE_VECTORS][TILE_SUMS]) {
    MBD_UNROLL
    for (int v = 0; v < vectors; v++) {
        MBD_UNROLL
        for (int i = 0; i < TILE_SUMS; i++)
            sums[v][i] = vf_all(0);
    }
}

/* Adds `span` vectors of values to the sums of each vector, by its one value of x. */
MBD_INLINE void add_outer_product(int vectors, int span, const float *x, int64_t x_stride,
                                  const float *values, vfloat sums[TILE_VECTORS][TILE_SUMS]) {
    vfloat xs[TILE_VECTORS];
    MBD_UNROLL
    for (int v = 0; v < vectors; v++)
        xs[v] = vf_load_all(x + v * x_stride);
    MBD_UNROLL
    for (int i = 0; i < span; i++) {
        vfloat some = vf_load(values + i * LANES);
        VECTOR_PIN_IN_ORDER(some);
        MBD_UNROLL
        for (int v = 0; v < vectors; v++) {
            sums[v][i] = vf_fma(some, xs[v], sums[v][i]);
            VECTOR_PIN_IN_ORDER(sums[v][i]);
        }
    }
}

/* Lane r of each block is the sum of that block of sums[r]. */
MBD_INLINE vfloat fold_sums(const vfloat sums[4]) {
    vfloat pairs[2];
    MBD_UNROLL
    for (int i = 0; i < 2; i++) {
        const vint a = vf_bits(sums[2 * i]), b = vf_bits(sums[2 * i + 1]);
        pairs[i] = vf_add(vf_from_bits(vi_interleave(4, a, b, 0)),
                          vf_from_bits(vi_interleave(4, a, b, 1)));
    }
    const vint a = vf_bits(pairs[0]), b = vf_bits(pairs[1]);
    return vf_add(vf_from_bits(vi_interleave(8, a, b, 0)), vf_from_bits(vi_interleave(8, a, b, 1)));
}

enum {
    STAGED_TILES = STAGED_ROWS / TILE_SUMS,
    /* With few registers a tile is short, and leaves half of the asking to the next. */
    SHARING_TILES = REGISTERS == 16 ? 2 : 1,
    ASKED_ROWS = TILE_SUMS / SHARING_TILES,
};

/* Four staged rows and some vectors. Meanwhile it asks for the bytes that ASKED_ROWS rows, and one
 * of the vectors, will need next. */
typedef struct dot_tile {
    stage_row *rows;
    const float *x;
    int64_t x_stride;
    int64_t columns;
    vfloat (*totals)[STAGED_TILES]; /* folded, for each vector; only the first of each is used */
    const uint8_t *next_rows[ASKED_ROWS];
    int64_t row_step;
    const uint8_t *next_x;
} dot_tile;

MBD_INLINE void multiply_dot_tile(int vectors, const dot_tile *tile) {
    vfloat sums[TILE_VECTORS][TILE_SUMS];
    clear_tile(vectors, sums);
    const dot_tile at = *tile;
    for (int64_t column = 0, byte = 0; column < at.columns; column += LANES, byte += at.row_step) {
        prefetch_each(at.next_rows, ASKED_ROWS, byte);
        prefetch_beyond(at.next_x, column * (int64_t)sizeof(float));
        vfloat xs[TILE_VECTORS];
        MBD_UNROLL
        for (int v = 0; v < vectors; v++) {
            xs[v] = vf_load(at.x + v * at.x_stride + column);
            VECTOR_PIN_IN_ORDER(xs[v]);
        }
        MBD_UNROLL
        for (int r = 0; r < TILE_SUMS; r++) {
            vfloat values = vf_load(at.rows[r] + column);
            VECTOR_PIN_IN_ORDER(values);
            MBD_UNROLL
            for (int v = 0; v < vectors; v++) {
                sums[v][r] = vf_fma(values, xs[v], sums[v][r]);
                VECTOR_PIN_IN_ORDER(sums[v][r]);
            }
        }
    }
    MBD_UNROLL
    for (int v = 0; v < vectors; v++)
        at.totals[v][0] = vf_add(at.totals[v][0], fold_sums(sums[v]));
}

/* Inlined, its loops would lose their registers to the loops around them. */
static __attribute__((noinline)) void multiply_any_dot_tile(int vectors, const dot_tile *tile) {
    MBD_UNROLL
    for (int count = TILE_VECTORS; count > 0; count--)
        if (vectors == count)
            multiply_dot_tile(count, tile);
}

/* Some rows and a batch of vectors, on their way through the columns. */
typedef struct dot_stage {
    _Alignas(64) stage_row rows[STAGED_ROWS];
    vfloat totals[STAGED_VECTORS][STAGED_TILES];
    const float *x;
    int64_t width;
    int64_t vectors;
    int64_t row_count;
    int64_t stride;
    int64_t vector_bytes; /* about as many as LANES columns take in a row */
} dot_stage;

/* `next` is where the first row's next stage begins. The tiles share the asking for it. */
static void multiply_stage(dot_stage *stage, int64_t first, int64_t columns, const uint8_t *next) {
    const int64_t passes = mbd_max(1, mbd_divide_up(stage->vectors, TILE_VECTORS) / SHARING_TILES);
    dot_tile tile = {.x_stride = stage->width,
                     .columns = columns,
                     .row_step = mbd_divide_up(stage->vector_bytes, passes)};
    for (int64_t done = 0, turn = 0, now = 0; done < stage->vectors; done += now, turn++) {
        now = tile_vectors(stage->vectors - done);
        tile.x = stage->x + done * stage->width + first;
        const bool last = done + now == stage->vectors;
        const uint8_t *next_x = address_beyond(
            (const uint8_t *)tile.x,
            (last ? columns - done * stage->width : now * stage->width) * (int64_t)sizeof(float));
        for (int64_t r = 0; r < stage->row_count; r += TILE_SUMS) {
            tile.rows = stage->rows + r;
            tile.totals = (vfloat(*)[STAGED_TILES]) & stage->totals[done][r / TILE_SUMS];
            for (int i = 0; i < ASKED_ROWS; i++)
                tile.next_rows[i] = address_beyond(
                    next, (r + turn % SHARING_TILES * ASKED_ROWS + i) * stage->stride +
                              turn / SHARING_TILES * tile.row_step * (STAGED_COLUMNS / LANES));
            tile.next_x =
                address_beyond(next_x, r / TILE_SUMS * stage->width * (int64_t)sizeof(float));
            multiply_any_dot_tile((int)now, &tile);
        }
    }
}

static void add_odd_columns(dot_stage *stage, int keep) {
    for (int64_t v = 0; v < stage->vectors; v++) {
        const vfloat x = vf_keep_last(vf_load(stage->x + (v + 1) * stage->width - LANES), keep);
        for (int64_t first = 0; first < stage->row_count; first += TILE_SUMS) {
            vfloat sums[TILE_SUMS];
            MBD_UNROLL
            for (int r = 0; r < TILE_SUMS; r++)
                sums[r] = vf_multiply(vf_load(stage->rows[first + r]), x);
            vfloat *total = &stage->totals[v][first / TILE_SUMS];
            *total = vf_add(*total, fold_sums(sums));
        }
    }
}

static void store_stage_totals(const dot_stage *stage, float *out, int64_t out_stride) {
    typedef float four_floats __attribute__((vector_size(16)));
    for (int64_t v = 0; v < stage->vectors; v++, out += out_stride) {
        four_floats sums[STAGED_TILES];
        MBD_UNROLL
        for (int i = 0; i < STAGED_TILES; i++) {
            four_floats blocks[BLOCKS];
            memcpy(blocks, &stage->totals[v][i], sizeof blocks);
            sums[i] = blocks[0];
            MBD_UNROLL
            for (int b = 1; b < BLOCKS; b++)
                sums[i] += blocks[b];
        }
        if (stage->row_count == STAGED_ROWS)
            memcpy(out, sums, sizeof sums);
        else
            memcpy(out, sums, (size_t)stage->row_count * sizeof *out);
    }
}

static void multiply_staged_rows(const stage_source *source, int64_t row, dot_stage *stage) {
    const uint8_t *start = source->rows.first + row * source->rows.stride;
    memset(stage->totals, 0, (size_t)stage->vectors * sizeof *stage->totals);
    /* A tile takes four rows, whether they exist or not. */
    for (int64_t r = stage->row_count; r % TILE_SUMS; r++)
        memset(stage->rows[r], 0, sizeof *stage->rows);
    for (int64_t first = 0, columns = 0; first < source->width; first += columns) {
        columns = stage_columns(source->width - first);
        fill_stage(source, row, stage->row_count, first, columns, stage->rows);
        if (columns < LANES)
            add_odd_columns(stage, (int)columns);
        else
            multiply_stage(
                stage, first, columns,
                address_beyond(start, first + columns + LANES <= source->width
                                          ? mbd_column_bytes(source->format, first + columns)
                                          : STAGED_ROWS * source->rows.stride));
    }
}

MBD_INLINE int64_t staged_vector_bytes(mbd_format format) {
    return mbd_divide_up(mbd_column_bytes(format, STAGED_COLUMNS), STAGED_COLUMNS / LANES);
}

static __attribute__((noinline)) void multiply_staged(mbd_format format, mbd_row_decoder *decode,
                                                      const mbd_float_product *product) {
    const stage_source source = {format, decode, product->rows, product->width, product->scales};
    const int64_t batch =
        mbd_divide_up(product->vectors, mbd_divide_up(product->vectors, STAGED_VECTORS));
    dot_stage stage;
    stage.width = product->width;
    stage.stride = product->rows.stride;
    stage.vector_bytes = staged_vector_bytes(format);
    for (int64_t vector = 0; vector < product->vectors; vector += batch) {
        stage.x = product->x + vector * product->width;
        stage.vectors = mbd_min(batch, product->vectors - vector);
        for (int64_t row = 0; row < product->rows.count; row += STAGED_ROWS) {
            stage.row_count = mbd_min(STAGED_ROWS, product->rows.count - row);
            multiply_staged_rows(&source, row, &stage);
            store_stage_totals(&stage, product->out + vector * product->out_stride + row,
                               product->out_stride);
        }
    }
}

#endif
