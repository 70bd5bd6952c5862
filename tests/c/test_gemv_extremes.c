/* GEMV on the greatest and least values, on those that are not finite, and on what it refuses. */
#include "sample.h"

#include <float.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

static mbd_table *table_of_ones(mbd_format format, int64_t rows, int64_t width, bool packed) {
    static const float one = 1;
    const mbd_array array = {.data = &one, .format = MBD_F32, .rank = 2, .shape = {rows, width}};
    mbd_table *tables[3] = {NULL};
    EXPECT_OK(mbd_table_wrap(&array, NULL, &tables[0], &test_error));
    EXPECT_OK(mbd_table_convert(tables[0], format, NULL, &tables[1], &test_error));
    EXPECT_OK(
        mbd_table_pack(tables[1], packed ? MBD_FOR_GEMV : MBD_FOR_LOOKUP, &tables[2], &test_error));
    mbd_table_close(tables[0]);
    mbd_table_close(tables[1]);
    return tables[2];
}

static void check_special_vectors(mbd_format format) {
    enum { ROWS = 9, WIDTH = 64, VECTORS = 6 };
    if (!mbd_format_describe(format)->writable)
        return;
    float x[VECTORS][WIDTH] = {{0}};
    const double wanted[VECTORS] = {NAN, INFINITY, -INFINITY, 1e-37, 1e30, 0};
    for (int v = 0; v < VECTORS; v++)
        x[v][WIDTH - 1 - 7 * v] = (float)wanted[v];
    for (int packed = 0; packed < 2; packed++) {
        sample made = {table_of_ones(format, ROWS, WIDTH, packed),
                       format,
                       ROWS,
                       WIDTH,
                       LAYOUT_DENSE,
                       SCALE_NONE,
                       NULL,
                       NULL};
        const mbd_format out_format =
            mbd_table_describe(made.table)->value_format == MBD_F32 ? MBD_F32 : MBD_F64;
        double out[VECTORS * ROWS];
        /* With the values that are not finite, and then without. */
        for (int first = 0; first <= 3; first += 3) {
            EXPECT_OK(mbd_gemv(made.table, mbd_vectors_f32(x[first], VECTORS - first, WIDTH), NULL,
                               out, &test_error));
            for (int i = 0; i < (VECTORS - first) * ROWS; i++)
                sample_expect(&made, out_format, out, i, wanted[first + i / ROWS],
                              0.05 * fabs(wanted[first + i / ROWS]));
        }
        sample_free(&made);
    }
}

/* Outputs that begin as NaN show any that a kernel's tail leaves unwritten. */
static void check_last_outputs(mbd_format format) {
    static const int64_t row_counts[] = {1, 33, 96};
    if (!mbd_format_describe(format)->writable)
        return;
    for (size_t i = 0; i < 2 * LENGTH(row_counts); i++) {
        sample made = {.format = format, .rows = row_counts[i / 2], .width = 1024};
        made.table = table_of_ones(format, made.rows, made.width, i % 2);
        const mbd_format out_format =
            mbd_table_describe(made.table)->value_format == MBD_F32 ? MBD_F32 : MBD_F64;
        float x[1024];
        for (size_t k = 0; k < LENGTH(x); k++)
            x[k] = 1;
        void *out = room_for(out_format, made.rows);
        EXPECT_OK(mbd_gemv(made.table, mbd_vectors_f32(x, 1, 1024), NULL, out, &test_error));
        /* q8_0 stores a one as 127 steps of an f16 scale, which is not quite one. */
        for (int64_t row = 0; row < made.rows; row++)
            sample_expect(&made, out_format, out, row, 1024, format == MBD_Q8_0 ? 0.1 : 0);
        sample_free(&made);
    }
}

/* A NaN code in one row must reach that row's result, and no other. */
static void check_fp8_nan(mbd_format format) {
    enum { ROWS = 5, WIDTH = 70 };
    if (format != MBD_FP8_E4M3)
        return;
    for (int column = 0; column < WIDTH; column += 23) {
        uint8_t codes[ROWS][WIDTH];
        float x[WIDTH];
        float out[ROWS];
        memset(codes, 0xfe, sizeof codes);
        codes[2][column] = column % 2 ? 0x7f : 0xff;
        for (int i = 0; i < WIDTH; i++)
            x[i] = 1;
        const mbd_array array = mbd_matrix(codes, format, ROWS, WIDTH);
        sample made = {.format = format, .rows = ROWS, .width = WIDTH};
        EXPECT_OK(mbd_table_wrap(&array, NULL, &made.table, &test_error));
        EXPECT_OK(mbd_gemv(made.table, mbd_vectors_f32(x, 1, WIDTH), NULL, out, &test_error));
        for (int row = 0; row < ROWS; row++)
            sample_expect(&made, MBD_F32, out, row, row == 2 ? NAN : -448 * WIDTH, 0);
        sample_free(&made);
    }
}

/* Nor may it change the bits of the rows beside it, where a tiny vector shows every difference. */
static void check_fp8_nan_neighbours(mbd_format format) {
    enum { ROWS = 4, WIDTH = 128 };
    if (format != MBD_FP8_E4M3)
        return;
    uint8_t codes[ROWS][WIDTH];
    float x[WIDTH];
    float out[2][ROWS];
    for (int row = 0; row < ROWS; row++)
        fill_row(format, WIDTH, codes[row]);
    for (int i = 0; i < WIDTH; i++)
        x[i] = 1e-39F * random_float();
    for (int i = 0; i < 2; i++) {
        codes[ROWS - 1][9] = i ? 0x7f : 0;
        const mbd_array array = mbd_matrix(codes, format, ROWS, WIDTH);
        mbd_table *table = NULL;
        EXPECT_OK(mbd_table_wrap(&array, NULL, &table, &test_error));
        EXPECT_OK(mbd_gemv(table, mbd_vectors_f32(x, 1, WIDTH), NULL, out[i], &test_error));
        mbd_table_close(table);
    }
    assert_true(isnan(out[1][ROWS - 1]));
    assert_memory_equal(out[0], out[1], (ROWS - 1) * sizeof(float));
}

/* Every code in every place of a word, by vectors that are ordinary, huge and tiny. Some CPUs take
 * FP8 through subnormals, which a caller may have asked them to count as zero. */
static void check_fp8_codes(mbd_format format) {
    enum { ROWS = 256, WIDTH = 128 };
    static const float sizes[] = {1, 0x1p-95F, 0x1p27F, 0x1p-105F, 0x1p100F};
    if (format != MBD_FP8_E4M3 && format != MBD_FP8_E5M2)
        return;
    static uint8_t codes[ROWS][WIDTH];
    for (size_t row = 0; row < ROWS; row++)
        memset(&codes[row][row % 125], (int)row, 4);
    const mbd_array array = mbd_matrix(codes, format, ROWS, WIDTH);
    sample made = {.format = format, .rows = ROWS, .width = WIDTH};
    EXPECT_OK(mbd_table_wrap(&array, NULL, &made.table, &test_error));
    for (size_t i = 0; i < 2 * LENGTH(sizes); i++) {
        float x[WIDTH];
        float out[ROWS];
        for (int k = 0; k < WIDTH; k++)
            x[k] = k % 4 ? sizes[i / 2] : sizes[i / 2] / 2;
#ifdef __x86_64__
        const unsigned mode = _mm_getcsr();
        const unsigned wanted = i % 2 && strcmp(mbd_isa(), "scalar") != 0 ? mode | 0x8040 : mode;
        _mm_setcsr(wanted);
#endif
        EXPECT_OK(mbd_gemv(made.table, mbd_vectors_f32(x, 1, WIDTH), NULL, out, &test_error));
#ifdef __x86_64__
        assert_int_equal(_mm_getcsr() & 0x8040, wanted & 0x8040);
        _mm_setcsr(mode);
#endif
        for (int row = 0; row < ROWS; row++)
            sample_expect(&made, MBD_F32, out, row,
                          reference_element(format, &(uint8_t){(uint8_t)row}, 0) * 3.5 * x[1], 0);
    }
    sample_free(&made);
}

/* Each product is a subnormal f32, and exact unless a kernel makes it smaller on the way. */
static void check_fp8_tiny_vectors(mbd_format format) {
    enum { ROWS = 8, WIDTH = 64 };
    if (format != MBD_FP8_E4M3 && format != MBD_FP8_E5M2)
        return;
    uint8_t codes[ROWS][WIDTH];
    float x[WIDTH];
    float out[ROWS];
    for (int row = 0; row < ROWS; row++)
        memset(codes[row], row, WIDTH);
    for (int k = 0; k < WIDTH; k++)
        x[k] = 0x1p-133F;
    const mbd_array array = mbd_matrix(codes, format, ROWS, WIDTH);
    sample made = {.format = format, .rows = ROWS, .width = WIDTH};
    EXPECT_OK(mbd_table_wrap(&array, NULL, &made.table, &test_error));
    EXPECT_OK(mbd_gemv(made.table, mbd_vectors_f32(x, 1, WIDTH), NULL, out, &test_error));
    for (int row = 0; row < ROWS; row++)
        sample_expect(&made, MBD_F32, out, row,
                      reference_element(format, codes[row], 0) * WIDTH * 0x1p-133, 0);
    sample_free(&made);
}

/* Where a block format has its f16 scale, or -1 for another format. */
static int scale_offset(mbd_format format) {
    return mbd_format_describe(format)->width_step == 1 ? -1 : format == MBD_Q6_K ? 208 : 0;
}

/* Multiplies stored rows in place and packed, by one vector and by several. */
static void check_stored_rows(mbd_format format, const uint8_t *rows, int64_t count, int64_t width,
                              const float *x) {
    enum { VECTORS = 3 };
    const int64_t row_bytes = mbd_format_row_bytes(format, width);
    const mbd_array array = mbd_matrix(rows, format, count, width);
    sample made = {.format = format, .rows = count, .width = width};
    mbd_table *tables[2] = {NULL};
    EXPECT_OK(mbd_table_wrap(&array, NULL, &tables[0], &test_error));
    EXPECT_OK(mbd_table_pack(tables[0], MBD_FOR_GEMV, &tables[1], &test_error));
    assert_int_equal(mbd_table_describe(tables[1])->packed, strcmp(mbd_isa(), "scalar") != 0);
    float *xs = room_for(MBD_F32, VECTORS * width);
    for (int64_t i = 0; i < VECTORS * width; i++)
        xs[i] = x[i % width];
    float *out = room_for(MBD_F32, 2 * (1 + VECTORS) * count);
    for (int i = 0; i < 2; i++) {
        float *one = out + i * (1 + VECTORS) * count;
        EXPECT_OK(mbd_gemv(tables[i], mbd_vectors_f32(xs, 1, width), NULL, one, &test_error));
        EXPECT_OK(mbd_gemv(tables[i], mbd_vectors_f32(xs, VECTORS, width), NULL, one + count,
                           &test_error));
        mbd_table_close(tables[i]);
    }
    for (int64_t row = 0; row < count; row++) {
        double sum = 0;
        double size = 0;
        for (int64_t k = 0; k < width; k++) {
            const double term = reference_value(format, rows + row * row_bytes, width, k) * x[k];
            sum += term;
            size += fabs(term);
        }
        for (int64_t at = row; at < 2 * (1 + VECTORS) * count; at += count)
            if (isfinite(sum))
                sample_expect(&made, MBD_F32, out, at, sum, 1e-5 * size);
            else
                assert_false(isfinite(out[at]));
    }
}

/* Every code is the least or the greatest, and so is every value of x, which is the most that a
 * narrow sum has to hold. Then a scale, and a value of x, that are not finite. */
static void check_extreme_blocks(mbd_format format) {
    enum { ROWS = 6, WIDTH = 512 };
    static const uint8_t bytes[ROWS] = {0x00, 0xff, 0x80, 0x7f, 0xf0, 0x0f};
    const int scale_at = scale_offset(format);
    if (scale_at < 0)
        return;
    const int64_t block_bytes = mbd_format_describe(format)->block_bytes;
    const int64_t row_bytes = mbd_format_row_bytes(format, WIDTH);
    uint8_t *rows = room_for(MBD_U8, ROWS * row_bytes);
    for (int64_t at = 0; at < ROWS * row_bytes; at += block_bytes) {
        memset(rows + at, bytes[at / row_bytes], (size_t)block_bytes);
        put_value(MBD_F16, 0.5F, rows + at + scale_at);
        if (format == MBD_Q4_1 || format == MBD_Q5_1 || format == MBD_Q4_K || format == MBD_Q5_K)
            put_value(MBD_F16, 0.25F, rows + at + 2);
        if (format == MBD_Q6_K)
            memset(rows + at + 192, at % 4 ? 0x7f : 0x80, 16);
    }
    float x[WIDTH];
    for (int sign = -1; sign <= 1; sign += 2) {
        for (int k = 0; k < WIDTH; k++)
            x[k] = (float)sign;
        check_stored_rows(format, rows, ROWS, WIDTH, x);
    }
    put_value(MBD_F16, NAN, rows + 2 * row_bytes - block_bytes + scale_at);
    put_value(MBD_F16, INFINITY, rows + 3 * row_bytes + scale_at);
    check_stored_rows(format, rows, ROWS, WIDTH, x);
    x[300] = INFINITY;
    check_stored_rows(format, rows, ROWS, WIDTH, x);
    release_guarded();
}

/* The vectors are one value and zeros, which rounding leaves alone. */
static void check_huge_value(const sample *made, int64_t vectors, mbd_gemv_options options) {
    const int64_t length = options.transpose ? made->rows : made->width;
    const int64_t results = options.transpose ? made->width : made->rows;
    float *x = memset(room_for(MBD_F32, vectors * length), 0, (size_t)(vectors * length) * 4);
    const int64_t at = random_below(length);
    for (int64_t v = 0; v < vectors; v++)
        x[v * length + at] = v == 1 ? 1 : v == 2 ? -FLT_MAX : random_below(2) ? FLT_MAX : 1e37F;
    float *out = room_for(MBD_F32, vectors * results);
    for (options.slice = (mbd_slice){0, 2}; options.slice.index < 2; options.slice.index++)
        EXPECT_OK(
            mbd_gemv(made->table, mbd_vectors_f32(x, vectors, length), &options, out, &test_error));
    for (int64_t i = 0; i < vectors * results; i++) {
        const int64_t row = options.transpose ? at : i % results;
        const double factor = x[i / results * length + at];
        const double wanted =
            made->values[row * made->width + (options.transpose ? i % results : at)] * factor;
        if (fabs(wanted) < 0.99 * FLT_MAX)
            sample_expect(made, MBD_F32, out, i, wanted, 2e-6 * made->row_size[row] * fabs(factor));
    }
}

/* A kernel may multiply by the codes first and by their scale later, or by the scale first. */
static void check_huge_vectors(mbd_format format) {
    const int scales = mbd_format_describe(format)->kind == MBD_KIND_QUANTISED ? 1 : SCALES;
    for (int i = 0; i < 2 * scales; i++) {
        sample made =
            sample_make(format, i % 2 ? 40 : 130, 128,
                        random_below(2) ? LAYOUT_PACKED : LAYOUT_DENSE, (sample_scale)(i / 2));
        for (int way = 0; mbd_table_describe(made.table)->value_format == MBD_F32 && way < 6; way++)
            check_huge_value(&made, way % 2 ? 5 : 1,
                             (mbd_gemv_options){.size = sizeof(mbd_gemv_options),
                                                .exact = way / 2 == 1,
                                                .transpose = way / 2 == 2});
        sample_free(&made);
    }
}

static int32_t integer_dot(mbd_format format, const void *row, mbd_format x_format, const void *x,
                           int64_t width, bool packed) {
    const mbd_array array = mbd_matrix(row, format, 1, width);
    mbd_table *table = NULL;
    mbd_table *copy = NULL;
    EXPECT_OK(mbd_table_wrap(&array, NULL, &table, &test_error));
    EXPECT_OK(mbd_table_pack(table, MBD_FOR_GEMV, &copy, &test_error));
    int32_t out = 0;
    EXPECT_OK(mbd_gemv(packed ? copy : table, (mbd_vectors){x, 1, width, x_format}, NULL, &out,
                       &test_error));
    mbd_table_close(table);
    mbd_table_close(copy);
    return out;
}

static void check_saturation(mbd_format format) {
    static int8_t lowest[131071];
    memset(lowest, -128, sizeof lowest);
    for (int packed = 0; format == MBD_I8 && packed < 2; packed++) {
        assert_int_equal(
            integer_dot(MBD_U8, (uint8_t[]){255, 255}, MBD_I8, (int8_t[]){127, 127}, 2, packed),
            64770);
        assert_int_equal(
            integer_dot(MBD_I8, (int8_t[]){127, 127}, MBD_U8, (uint8_t[]){255, 255}, 2, packed),
            64770);
        assert_int_equal(integer_dot(MBD_I8, lowest, MBD_I8, lowest, 32, packed), 524288);
        assert_int_equal(integer_dot(MBD_I8, lowest, MBD_I8, lowest, sizeof lowest, packed),
                         2147467264);
    }
}

TEST(bad_products_are_refused) {
    static int8_t zeros[131072];
    float out[8];
    mbd_table *table = table_of_ones(MBD_I8, 2, LENGTH(zeros), false);
    EXPECT_ERROR(
        mbd_gemv(table, (mbd_vectors){zeros, 1, LENGTH(zeros), MBD_I8}, NULL, out, &test_error),
        MBD_ERROR_ARGUMENT, "the most is 131071");
    mbd_table_close(table);

    table = table_of_ones(MBD_I4, 2, 3, false);
    mbd_gemv_options options = {.size = sizeof options, .x_format = MBD_I4};
    const mbd_vectors past_i4 = {(int8_t[]){0, 0, 0, 7, 8, -8}, 2, 3, MBD_I8};
    EXPECT_ERROR(mbd_gemv(table, past_i4, &options, out, &test_error), MBD_ERROR_ARGUMENT,
                 "position 1 of vector 1 is 8, which i4");
    EXPECT_ERROR(
        mbd_gemv(table, mbd_vectors_f32((float[]){1, 2, 0.5F}, 1, 3), &options, out, &test_error),
        MBD_ERROR_ARGUMENT, "position 2 of vector 0 is 0.5");
    EXPECT_ERROR(mbd_gemv(table, (mbd_vectors){(int64_t[]){1, 300, 70000}, 1, 3, MBD_I64}, NULL,
                          out, &test_error),
                 MBD_ERROR_ARGUMENT, "is 300, which i8");
    EXPECT_ERROR(mbd_gemv(table, (mbd_vectors){(double[]){1, 1e300, 0}, 1, 3, MBD_F64}, NULL, out,
                          &test_error),
                 MBD_ERROR_ARGUMENT, "is 1e+300, which f32");
    EXPECT_ERROR(mbd_gemv(table, mbd_vectors_f32((float[]){1, 2}, 1, 2), NULL, out, &test_error),
                 MBD_ERROR_ARGUMENT,
                 "x has length 2, but the table has width 3; it would fit with transpose");
    EXPECT_ERROR(mbd_gemv(table, mbd_vectors_f32(out + 1, 1, 3), NULL, out, &test_error),
                 MBD_ERROR_ARGUMENT, "overlaps x");
    options.x_format = MBD_Q4_0;
    EXPECT_ERROR(mbd_gemv(table, past_i4, &options, out, &test_error), MBD_ERROR_ARGUMENT,
                 "not q4_0");
    mbd_table_close(table);

    table = table_of_ones(MBD_I64, 1, 2, false);
    int64_t sum = 0;
    EXPECT_OK(mbd_gemv(table, (mbd_vectors){(int64_t[]){INT64_MAX, -2}, 1, 2, MBD_I64}, NULL, &sum,
                       &test_error));
    assert_true(sum == INT64_MAX - 2);
    EXPECT_ERROR(mbd_gemv(table, (mbd_vectors){(int64_t[]){INT64_MAX, 1}, 1, 2, MBD_I64}, NULL,
                          &sum, &test_error),
                 MBD_ERROR_ARGUMENT, "overflows i64");
    mbd_table_close(table);
}

VARIANT_TEST(nan_infinity_and_extreme_vectors_propagate, check_special_vectors)
VARIANT_TEST(fp8_nan_reaches_its_own_row, check_fp8_nan)
VARIANT_TEST(fp8_nan_changes_no_other_row, check_fp8_nan_neighbours)
VARIANT_TEST(every_fp8_code_multiplies_exactly, check_fp8_codes)
VARIANT_TEST(extreme_blocks_multiply_exactly, check_extreme_blocks)
VARIANT_TEST(huge_vectors_overflow_only_if_the_result_does, check_huge_vectors)
VARIANT_TEST(the_last_outputs_are_written, check_last_outputs)
VARIANT_TEST(integer_products_never_saturate, check_saturation)
VARIANT_TEST(tiny_vectors_keep_their_bits_with_fp8, check_fp8_tiny_vectors)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nan_infinity_and_extreme_vectors_propagate),
        cmocka_unit_test(fp8_nan_reaches_its_own_row),
        cmocka_unit_test(fp8_nan_changes_no_other_row),
        cmocka_unit_test(every_fp8_code_multiplies_exactly),
        cmocka_unit_test(tiny_vectors_keep_their_bits_with_fp8),
        cmocka_unit_test(extreme_blocks_multiply_exactly),
        cmocka_unit_test(huge_vectors_overflow_only_if_the_result_does),
        cmocka_unit_test(the_last_outputs_are_written),
        cmocka_unit_test(integer_products_never_saturate),
        cmocka_unit_test(bad_products_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
