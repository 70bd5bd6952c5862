/* Converting and packing tables. */
#include <float.h>

#include "sample.h"

static mbd_status convert(const float *values, int64_t rows, int64_t width, mbd_format format,
                          mbd_scaling scaling, mbd_table **converted) {
    const mbd_array array = mbd_matrix(values, MBD_F32, rows, width);
    const mbd_convert_options options = {.size = sizeof options, .scaling = scaling};
    mbd_table *source = NULL;
    EXPECT_OK(mbd_table_wrap(&array, NULL, &source, &test_error));
    const mbd_status status = mbd_table_convert(source, format, &options, converted, &test_error);
    mbd_table_close(source);
    return status;
}

static void *bytes_of(const mbd_table *table) {
    const mbd_table_info *info = mbd_table_describe(table);
    void *bytes = guarded(info->rows * info->row_bytes, true);
    EXPECT_OK(mbd_table_read_stored(table, bytes, &test_error));
    return bytes;
}

/* Reads and closes. */
static double *values_of(mbd_table *table) {
    const mbd_table_info *info = mbd_table_describe(table);
    double *values = room_for(MBD_F64, info->rows * info->width);
    EXPECT_OK(mbd_table_read(table, 0, info->rows, MBD_F64, values, &test_error));
    mbd_table_close(table);
    return values;
}

/* Half a step of the format, as a share of the largest magnitude. */
static const struct {
    mbd_format format;
    float error;
    bool scalable;
} lossy[] = {
    {MBD_F16, 0x1p-11, false},
    {MBD_BF16, 0x1p-8, false},
    {MBD_FP8_E4M3, 0x1p-4, true},
    {MBD_FP8_E5M2, 0x1p-3, true},
    {MBD_I8, 0.5 / 127, true},
    {MBD_U8, 0.5 / 255, true},
    {MBD_I4, 0.5 / 7, true},
    {MBD_U4, 0.5 / 15, true},
    {MBD_BITPLANE_I4, 0.5 / 7, true},
    {MBD_BITPLANE_U4, 0.5 / 15, true},
    {MBD_Q8_0, 0.57 / 127, false},
    {MBD_Q4_0, 1.01 / 8, false},
    {MBD_ROWWISE_U8, 1.0 / 255, false},
    {MBD_ROWWISE_U4, 1.02 / 15, false},
};

TEST(lossy_formats_stay_within_half_a_step) {
    for (size_t f = 0; f < LENGTH(lossy); f++) {
        const mbd_format format = lossy[f].format;
        for (int scaling = MBD_SCALING_AUTO;
             scaling <= (lossy[f].scalable ? MBD_SCALING_BLOCK : MBD_SCALING_AUTO); scaling++) {
            const int64_t rows = 1 + random_below(9);
            const int64_t width =
                mbd_format_describe(format)->width_step > 1 ? 96 : 1 + random_below(300);
            float *values = random_floats(rows * width);
            for (int64_t i = 0;
                 (format == MBD_U8 || format == MBD_U4 || format == MBD_BITPLANE_U4) &&
                 i < rows * width;
                 i++)
                values[i] = fabsf(values[i]);
            mbd_table *table = NULL;
            if (scaling == MBD_SCALING_NONE &&
                mbd_format_describe(format)->kind == MBD_KIND_INTEGER) {
                EXPECT_ERROR(convert(values, rows, width, format, MBD_SCALING_NONE, &table),
                             MBD_ERROR_ARGUMENT, "row 0, column 0");
                continue;
            }
            EXPECT_OK(convert(values, rows, width, format, (mbd_scaling)scaling, &table));
            const double *got = values_of(table);
            for (int64_t i = 0; i < rows * width; i++)
                assert_true(is_close(got[i], values[i], 1.0001 * lossy[f].error));
            release_guarded();
        }
    }
}

static void check_copies(mbd_format format) {
    for (int layout = 0; layout < LAYOUTS; layout++) {
        sample made = sample_make(format, 1 + random_below(20), 1 + random_below(70),
                                  (sample_layout)layout, (sample_scale)random_below(SCALES));
        mbd_table *copies[4];
        EXPECT_OK(mbd_table_pack(made.table, MBD_FOR_GEMV, &copies[0], &test_error));
        EXPECT_OK(mbd_table_pack(copies[0], MBD_FOR_LOOKUP, &copies[1], &test_error));
        EXPECT_OK(mbd_table_convert(made.table, format, NULL, &copies[2], &test_error));
        EXPECT_OK(mbd_table_convert(made.table, MBD_F64, NULL, &copies[3], &test_error));
        assert_memory_equal(bytes_of(copies[1]), bytes_of(made.table),
                            made.rows * mbd_format_row_bytes(format, made.width));
        for (size_t c = 0; c < LENGTH(copies); c++) {
            const double *got = values_of(copies[c]);
            for (int64_t i = 0; i < made.rows * made.width; i++)
                sample_expect(&made, MBD_F64, got, i, made.values[i], 0);
        }
        sample_free(&made);
    }
}

VARIANT_TEST(packed_and_widened_copies_keep_every_value, check_copies)

TEST(zeros_get_a_finite_scale) {
    static const float zeros[64];
    for (size_t f = 0; f < LENGTH(lossy); f++) {
        mbd_table *table = NULL;
        EXPECT_OK(convert(zeros, 2, 32, lossy[f].format,
                          lossy[f].scalable ? MBD_SCALING_ROW : MBD_SCALING_AUTO, &table));
        const double *got = values_of(table);
        for (size_t i = 0; i < LENGTH(zeros); i++)
            assert_true(got[i] == 0);
    }
}

TEST(extreme_magnitudes_are_kept_or_refused) {
    static const float sizes[] = {1e-44F, 1e-38F, 1e-20F, 1e-9F, 1e4F, 1e9F, FLT_MAX};
    for (size_t f = 0; f < LENGTH(lossy); f++) {
        for (size_t s = 0; s < LENGTH(sizes); s++) {
            const float values[32] = {sizes[s], sizes[s] / 2};
            mbd_table *table = NULL;
            const mbd_format format = lossy[f].format;
            const bool f32_scale = lossy[f].scalable || format == MBD_ROWWISE_U8;
            const mbd_status status =
                convert(values, 1, 32, format,
                        lossy[f].scalable ? MBD_SCALING_ROW : MBD_SCALING_AUTO, &table);
            if (!f32_scale && sizes[s] > (format == MBD_BF16 ? 1e38F : 1e8F)) {
                EXPECT_ERROR(status, MBD_ERROR_ARGUMENT, "row 0, column 0");
                continue;
            }
            EXPECT_OK(status);
            const double *got = values_of(table);
            for (int i = 0; i < 3; i++)
                assert_true(
                    is_close(got[i], values[i],
                             1.001 * lossy[f].error * sizes[s] + (f32_scale ? FLT_MIN : 1e-7)));
        }
        release_guarded();
    }
}

TEST(values_that_do_not_fit_are_named) {
    float values[2][32] = {{1}, {[5] = NAN}};
    mbd_table *table = NULL;
    for (size_t f = 0; f < LENGTH(lossy); f++)
        if (mbd_format_describe(lossy[f].format)->kind != MBD_KIND_FLOAT)
            EXPECT_ERROR(convert(values[0], 2, 32, lossy[f].format, MBD_SCALING_AUTO, &table),
                         MBD_ERROR_ARGUMENT, "row 1, column 5 is nan");
    values[1][5] = -1e5F;
    EXPECT_ERROR(convert(values[0], 2, 32, MBD_ROWWISE_U4, MBD_SCALING_AUTO, &table),
                 MBD_ERROR_ARGUMENT, "column 5 is -100000");
    EXPECT_ERROR(convert(values[0], 2, 32, MBD_FP8_E4M3, MBD_SCALING_AUTO, &table),
                 MBD_ERROR_ARGUMENT, "up to 448");
    EXPECT_ERROR(convert(values[0], 2, 32, MBD_U8, MBD_SCALING_AUTO, &table), MBD_ERROR_ARGUMENT,
                 "signed or row-wise");
    EXPECT_ERROR(convert(values[0], 4, 16, MBD_Q4_0, MBD_SCALING_AUTO, &table), MBD_ERROR_ARGUMENT,
                 "multiple of 32");
    EXPECT_ERROR(convert(values[0], 2, 32, MBD_Q5_1, MBD_SCALING_AUTO, &table),
                 MBD_ERROR_UNSUPPORTED, "read but not written");
    EXPECT_ERROR(convert(values[0], 2, 32, MBD_F16, MBD_SCALING_ROW, &table), MBD_ERROR_ARGUMENT,
                 "not f16");
    assert_null(table);
}

TEST(short_rows_that_go_together_keep_their_own_scales) {
    enum { ROWS = 100, WIDTH = 24 };
    float *values = random_floats(ROWS * WIDTH);
    for (int i = 0; i < ROWS * WIDTH; i++)
        values[i] = ldexpf(values[i], i / WIDTH - 90);
    mbd_table *table = NULL;
    EXPECT_OK(convert(values, ROWS, WIDTH, MBD_I8, MBD_SCALING_ROW, &table));
    const double *got = values_of(table);
    for (int i = 0; i < ROWS * WIDTH; i++)
        assert_true(is_close(got[i], values[i], ldexp(0.5001 / 127, i / WIDTH - 90)));
    values[77 * WIDTH + 5] = INFINITY;
    EXPECT_ERROR(convert(values, ROWS, WIDTH, MBD_I8, MBD_SCALING_ROW, &table), MBD_ERROR_ARGUMENT,
                 "row 77, column 5 is inf");
    EXPECT_ERROR(convert(values, ROWS * WIDTH / 32, 32, MBD_Q8_0, MBD_SCALING_AUTO, &table),
                 MBD_ERROR_ARGUMENT, "row 57, column 29 is inf");
}

TEST(the_top_code_of_a_row_stays_finite) {
    for (int i = 0; i < 200; i++) {
        const float values[] = {FLT_MAX * fabsf(random_float()), FLT_MAX};
        mbd_table *table = NULL;
        EXPECT_OK(convert(values, 1, 2, MBD_ROWWISE_U8, MBD_SCALING_AUTO, &table));
        assert_true(is_close(values_of(table)[1], FLT_MAX, 1e-6 * FLT_MAX));
        release_guarded();
    }
}

TEST(whole_numbers_stay_exact_and_unscaled) {
    mbd_table *bytes = NULL;
    mbd_table *nibbles = NULL;
    EXPECT_OK(convert((float[]){-128, 127, 3, 0}, 2, 2, MBD_I8, MBD_SCALING_AUTO, &bytes));
    assert_null(mbd_table_describe(bytes)->scale);
    assert_memory_equal(bytes_of(bytes), ((int8_t[]){-128, 127, 3, 0}), 4);
    EXPECT_ERROR(mbd_table_convert(bytes, MBD_I4, NULL, &nibbles, &test_error), MBD_ERROR_ARGUMENT,
                 "is -128, which i4 cannot hold");
    mbd_table_close(bytes);
}

static void expect_bytes(mbd_format format, const float *values, int64_t width,
                         const char *wanted) {
    mbd_table *table = NULL;
    EXPECT_OK(convert(values, 1, width, format, MBD_SCALING_AUTO, &table));
    assert_memory_equal(bytes_of(table), wanted, mbd_format_row_bytes(format, width));
    mbd_table_close(table);
}

TEST(stored_bytes_are_as_documented) {
    expect_bytes(MBD_ROWWISE_U8, (float[]){0, 1, 2, 255}, 4,
                 "\x00\x01\x02\xff\x00\x00\x80\x3f\x00\x00\x00\x00");
    expect_bytes(MBD_ROWWISE_U4, (float[]){0, 1, 2, 15}, 4, "\x10\xf2\x00\x3c\x00\x00");
    expect_bytes(MBD_I4, (float[]){1, -2, -8}, 3, "\xe1\x08");
    expect_bytes(MBD_BITPLANE_I4, (float[]){1, -2, -8}, 3,
                 "\x01\0\0\0\x02\0\0\0\x02\0\0\0\x06\0\0\0");
}

static bool cancel(void *context, uint64_t done, uint64_t total) {
    *(uint64_t *)context = total - done;
    return false;
}

TEST(progress_can_cancel) {
    sample made = sample_any(MBD_F32, 3, 32);
    uint64_t rows_left = 9;
    const mbd_convert_options options = {.size = sizeof options, .progress = {cancel, &rows_left}};
    mbd_table *table = NULL;
    EXPECT_ERROR(mbd_table_convert(made.table, MBD_F16, &options, &table, &test_error),
                 MBD_ERROR_CANCELLED, "cancelled");
    assert_int_equal(rows_left, 0);
    /* Whether scales are needed is settled before any row is done. */
    EXPECT_ERROR(mbd_table_convert(made.table, MBD_I8, &options, &table, &test_error),
                 MBD_ERROR_CANCELLED, "cancelled");
    assert_int_equal(rows_left, 3);
    sample_free(&made);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lossy_formats_stay_within_half_a_step),
        cmocka_unit_test(packed_and_widened_copies_keep_every_value),
        cmocka_unit_test(zeros_get_a_finite_scale),
        cmocka_unit_test(extreme_magnitudes_are_kept_or_refused),
        cmocka_unit_test(values_that_do_not_fit_are_named),
        cmocka_unit_test(short_rows_that_go_together_keep_their_own_scales),
        cmocka_unit_test(the_top_code_of_a_row_stays_finite),
        cmocka_unit_test(whole_numbers_stay_exact_and_unscaled),
        cmocka_unit_test(stored_bytes_are_as_documented),
        cmocka_unit_test(progress_can_cancel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
