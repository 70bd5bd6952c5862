/* The GEMV kernels, against plain loops over the reference's values. */
#include "checks.h"
#include "kernels/panel.h"

typedef struct shape {
    int64_t rows;
    int64_t width;
    int64_t vectors;
} shape;

/* Every tail of columns, then of rows, then every way to cut vectors into tiles. */
static void for_each_shape(mbd_format format, void (*check)(mbd_format, shape)) {
    const int64_t step = mbd_formats[format].width_step;
    const int64_t lanes = mbd_current_kernels()->lanes;
    for (int64_t width = 0; (width = next_width(format, width));)
        if (width <= 3 * MBD_GROUP || width % MBD_GROUP == 0 || width > 512)
            check(format, (shape){1 + random_below(5), width, 1 + random_below(2)});
    for (int64_t rows = 1; rows <= 9 * lanes; rows += 1 + random_below(step > MBD_GROUP ? 32 : 8))
        check(format, (shape){rows, mbd_round_up(MBD_GROUP, step), 1 + random_below(2)});
    for (int64_t vectors = 2; vectors <= 17; vectors += vectors < 9 ? 1 : 4)
        check(format, (shape){lanes + 1 + random_below(3), mbd_round_up(40, step), vectors});
    /* Past the columns and the vectors that are staged at once. */
    check(format, (shape){2, mbd_round_up(530, step), 25});
    check(format, (shape){2 * lanes + 3, mbd_round_up(40, step), 33});
}

static void begin_product(const char *kind, mbd_format format, shape size) {
    begin_case("%s product of %s, %" PRId64 " x %" PRId64 ", %" PRId64 " vectors", kind,
               mbd_format_name(format), size.rows, size.width, size.vectors);
}

static mbd_block_scales maybe_scales(mbd_format format, shape size) {
    if (mbd_formats[format].kind == MBD_KIND_QUANTISED || random_below(2))
        return (mbd_block_scales){0};
    const int64_t columns = MBD_GROUP * (1 + random_below(2));
    const int64_t per_row = mbd_divide_up(size.width, columns);
    return (mbd_block_scales){random_floats(size.rows * per_row), per_row, columns};
}

/* `x` is what the vectors must count as. `out` has `stride` results for each. */
static void expect_product(const matrix *table, mbd_block_scales scales, const float *x,
                           int64_t vectors, mbd_format result, const void *out, int64_t stride) {
    const int64_t width = table->width;
    for (int64_t i = 0; i < vectors * stride; i++) {
        const int64_t r = i % stride;
        if (r >= table->rows.count) {
            EXPECT(((const int32_t *)out)[i] == -1); /* untouched */
            continue;
        }
        double sum = 0;
        double size = 0;
        for (int64_t k = 0; k < width; k++) {
            double factor = x[i / stride * width + k];
            if (scales.values)
                factor *= scales.values[r * scales.per_row + k / scales.columns];
            sum += table->values[r * width + k] * factor;
            size += fabs(factor);
        }
        expect_close(i, reference_element(result, out, i), sum,
                     result == MBD_I32 ? 0 : 2e-6 * size * table->sizes[r]);
    }
}

static void check_float_product(mbd_format format, shape size) {
    const mbd_isa_kernels *isa = mbd_current_kernels();
    if (!mbd_has_float_kernels(isa, format, size.width))
        return;
    begin_product("float", format, size);
    const matrix table = random_matrix(format, size.rows, size.width);
    const int64_t stride = size.rows + random_below(2);
    const bool many = mbd_are_many_vectors(size.vectors, isa->lanes);
    const int64_t room = many ? MBD_MANY_VECTORS_ROOM / 4 : size.vectors * size.width;
    const mbd_float_product product = {.rows = table.rows,
                                       .width = size.width,
                                       .x = random_floats(size.vectors * size.width),
                                       .vectors = size.vectors,
                                       .scales = maybe_scales(format, size),
                                       .out = room_for(MBD_F32, size.vectors * stride),
                                       .out_stride = stride,
                                       .room = many || random_below(4) ? room_for(MBD_F32, room)
                                                                       : NULL};
    isa->gemv[format].floats(&product);
    expect_product(&table, product.scales, product.x, size.vectors, MBD_F32, product.out, stride);
}

/* Some of the columns, added to results that begin as 1. */
static void check_column_product(mbd_format format, shape size) {
    const mbd_isa_kernels *isa = mbd_current_kernels();
    if (!mbd_has_float_kernels(isa, format, size.width))
        return;
    begin_product("transposed", format, size);
    const matrix table = random_matrix(format, size.rows, size.width);
    const int64_t step = mbd_max(MBD_GROUP, mbd_formats[format].block_values);
    const int64_t first = random_below((size.width - isa->lanes) / step + 1) * step;
    const int64_t columns = size.width - first;
    mbd_block_scales scales = maybe_scales(format, size);
    if (scales.values && random_below(2))
        scales = (mbd_block_scales){scales.values, 1, size.width};
    const float *x = random_floats(size.vectors * size.rows);
    float *out = room_for(MBD_F32, size.vectors * columns);
    for (int64_t i = 0; i < size.vectors * columns; i++)
        out[i] = 1;
    isa->gemv[format].columns(&(mbd_column_product){table.rows, size.width, first, columns, x,
                                                    size.rows, size.vectors, scales, out, columns});
    for (int64_t i = 0; i < size.vectors * columns; i++) {
        const int64_t column = first + i % columns;
        double sum = 1;
        double bound = 1;
        for (int64_t r = 0; r < size.rows; r++) {
            double factor = x[i / columns * size.rows + r];
            if (scales.values)
                factor *= scales.values[r * scales.per_row + column / scales.columns];
            sum += table.values[r * size.width + column] * factor;
            bound += fabs(factor) * table.sizes[r];
        }
        expect_close(i, out[i], sum, 2e-6 * bound);
    }
}

static void check_either_way(mbd_format format, shape size) {
    check_float_product(format, size);
    if (random_below(2))
        check_column_product(format,
                             (shape){size.rows + 4 * random_below(2), size.width, size.vectors});
}

/* Past the rows, the columns and the vectors that are transposed at once. */
static void check_many_vectors(mbd_format format) {
    const int64_t step = mbd_formats[format].width_step;
    const int64_t width = mbd_round_up(17 + random_below(20), step);
    check_float_product(format, (shape){49 + random_below(70), width, 64 + random_below(6)});
    check_float_product(format, (shape){1 + random_below(20), mbd_round_up(260, step), 64});
    if (format == MBD_F16)
        check_float_product(format, (shape){3, width, 515});
}

void check_float_products(void) {
    for (mbd_format format = MBD_FORMAT_AUTO + 1; format < MBD_FORMAT_END; format++) {
        if (!IS_DUE(mbd_current_kernels()->gemv[format].floats))
            continue;
        for_each_shape(format, check_either_way);
        if (mbd_are_many_vectors(64, mbd_current_kernels()->lanes))
            check_many_vectors(format);
    }
}

static mbd_strided_rows packed(const matrix *table) {
    const int lanes = mbd_current_kernels()->lanes;
    const int64_t stride = mbd_panel_bytes(table->format, table->width, lanes);
    const int64_t bytes = mbd_divide_up(table->rows.count, lanes) * stride;
    const int64_t row_bytes = mbd_format_row_bytes(table->format, table->width);
    uint8_t *panels = room_for(MBD_U8, bytes);
    uint8_t *rebuilt = room_for(MBD_U8, row_bytes);
    for (int64_t r = 0; r < table->rows.count; r++) {
        const mbd_strided_rows rest = {table->rows.first + r * table->rows.stride,
                                       table->rows.stride, table->rows.count - r};
        uint8_t *panel = panels + r / lanes * stride;
        if (r % lanes == 0)
            mbd_current_kernels()->gemv[table->format].write_panel(&rest, table->width, panel);
        mbd_panel_read((mbd_panel_row){table->format, table->width, lanes, (int)(r % lanes)}, panel,
                       rebuilt);
        EXPECT(memcmp(rebuilt, rest.first, (size_t)row_bytes) == 0);
    }
    return (mbd_strided_rows){panels, stride, table->rows.count};
}

/* Leaves in `x` what it was rounded to: 127 steps of each group's largest magnitude. */
static void prepare_floats(const mbd_gemv_kernels *kernels, float *x, int64_t width,
                           uint8_t *prepared) {
    const int64_t style = random_below(6);
    for (int64_t i = 0; i < width; i++)
        x[i] = style == 0 ? 1 : style == 1 ? -1 : style == 2 && i < MBD_GROUP ? 0 : random_float();
    EXPECT(kernels->prepare_x(x, NULL, width, prepared));
    for (int64_t first = 0; first < width; first += MBD_GROUP) {
        const int64_t end = mbd_min(first + MBD_GROUP, width);
        float largest = 0;
        for (int64_t i = first; i < end; i++)
            largest = fmaxf(largest, fabsf(x[i]));
        for (int64_t i = first; largest > 0 && i < end; i++)
            x[i] = nearbyintf(x[i] * (127 / largest)) * (largest / 127);
    }
}

/* Kernels may refuse values above 127, and then get smaller ones. */
static void prepare_integers(const mbd_gemv_kernels *kernels, float *x, int64_t width,
                             uint8_t *prepared) {
    static const int ranges[][2] = {{-128, 127}, {-128, -128}, {127, 127}, {-8, 7},
                                    {0, 15},     {0, 255},     {255, 255}};
    int16_t *integers = room_for(MBD_I16, width);
    for (int64_t kind = random_below(LENGTH(ranges));; kind = 0) {
        const int *range = ranges[kind];
        for (int64_t i = 0; i < width; i++)
            x[i] = integers[i] = (int16_t)(range[0] + random_below(range[1] - range[0] + 1));
        if (kernels->prepare_x(NULL, integers, width, prepared))
            return;
        EXPECT(range[1] > INT8_MAX);
    }
}

static void check_code_product(mbd_format format, shape size) {
    const mbd_isa_kernels *isa = mbd_current_kernels();
    const mbd_gemv_kernels *kernels = &isa->gemv[format];
    begin_product("integer", format, size);
    const matrix table = random_matrix(format, size.rows, size.width);
    const bool integers = random_below(2) && mbd_has_small_codes(format);
    const int64_t x_bytes = mbd_x_bytes(size.width);
    float *x = room_for(MBD_F32, size.vectors * size.width);
    uint8_t *prepared = room_for(MBD_U8, size.vectors * x_bytes);
    for (int64_t v = 0; v < size.vectors; v++)
        (integers ? prepare_integers : prepare_floats)(kernels, x + v * size.width, size.width,
                                                       prepared + v * x_bytes);
    const mbd_block_scales scales = maybe_scales(format, size);
    const int64_t stride = size.rows + random_below(2);
    for (int packs = 0; packs <= (isa->lanes > 1); packs++) {
        const mbd_code_product product = {
            .rows = packs ? packed(&table) : table.rows,
            .packed = packs,
            .width = size.width,
            .x = prepared,
            .vectors = size.vectors,
            .scales = scales,
            .integer = integers && mbd_is_integer(format) && !scales.values,
            .out = room_for(MBD_F32, size.vectors * stride),
            .out_stride = stride,
            .room = room_for(MBD_U8, 2 * mbd_panel_bytes(format, size.width, isa->lanes))};
        kernels->codes(&product);
        expect_product(&table, scales, x, size.vectors, product.integer ? MBD_I32 : MBD_F32,
                       product.out, stride);
    }
    x[random_below(size.width)] = random_below(2) ? NAN : -INFINITY;
    EXPECT(!kernels->prepare_x(x, NULL, size.width, prepared));
}

void check_code_products(void) {
    for (mbd_format format = MBD_FORMAT_AUTO + 1; format < MBD_FORMAT_END; format++)
        if (IS_DUE(mbd_current_kernels()->gemv[format].codes))
            for_each_shape(format, check_code_product);
}

static void check_plane_product(const mbd_plane_kernels *kernels, int64_t rows, int64_t width,
                                bool saturated) {
    const mbd_format format = random_below(2) ? MBD_BITPLANE_I4 : MBD_BITPLANE_U4;
    const bool signed_x = random_below(2);
    begin_product("bit-serial", format, (shape){rows, width, 1});
    const matrix table = random_matrix(format, rows, width);
    int16_t *x = room_for(MBD_I16, width);
    float *values = room_for(MBD_F32, width);
    for (int64_t i = 0; i < width; i++)
        values[i] = x[i] = (int16_t)((saturated ? 15 : random_below(16)) - 8 * signed_x);
    if (saturated) {
        memset((uint8_t *)table.rows.first, 0xff, (size_t)mbd_format_row_bytes(format, width));
        for (int64_t i = 0; i < width; i++)
            table.values[i] = reference_value(format, table.rows.first, width, i);
    }
    for (int counts = 0; counts < 2; counts++) {
        const mbd_plane_product product = {table.rows, width,    format == MBD_BITPLANE_I4,
                                           x,          signed_x, room_for(MBD_I32, rows + 1)};
        (counts ? kernels->by_counting : kernels->by_tables)(&product);
        expect_product(&table, (mbd_block_scales){0}, values, 1, MBD_I32, product.out, rows + 1);
    }
}

void check_plane_products(void) {
    const mbd_plane_kernels *kernels = mbd_current_kernels()->planes;
    if (!kernels || !IS_DUE(kernels->by_counting))
        return;
    for (int64_t width = 128; width < 420; width += 1 + random_below(24))
        check_plane_product(kernels, 1 + random_below(9), width, false);
    /* Several passes, with the greatest sums that the narrow counters can be given. */
    for (int i = 0; i < 4; i++)
        check_plane_product(kernels, 2, 8193 + random_below(200), true);
}
