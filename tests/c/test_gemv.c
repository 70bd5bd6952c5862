/* GEMV against plain loops over the reference values. */
#include "sample.h"

static bool has_small_codes(mbd_format format) {
    const mbd_format_info *info = mbd_format_describe(format);
    return info->kind == MBD_KIND_INTEGER && (!info->plain || info->block_bytes == 1);
}

/* The vector as the specification rounds it: to 127 steps of each block's largest magnitude. */
static double *rounded(const float *x, int64_t vectors, int64_t length) {
    double *values = room_for(MBD_F64, vectors * length);
    for (int64_t i = 0; i < vectors * length; i++) {
        const int64_t start = i % length / 32 * 32;
        float largest = 0;
        for (int64_t k = start; k < start + 32 && k < length; k++)
            largest = fmaxf(largest, fabsf(x[i / length * length + k]));
        values[i] = largest == 0 ? 0 : nearbyintf(x[i] * (127 / largest)) * (largest / 127.0);
    }
    return values;
}

/* `used` is what the vectors must count as. Returns the result's format. */
static mbd_format check_product(const sample *made, mbd_vectors x, const double *used,
                                mbd_gemv_options options) {
    mbd_result result;
    EXPECT_OK(mbd_gemv_result(made->table, x, &options, &result, &test_error));
    assert_int_equal(result.count, x.count);
    assert_int_equal(result.width, options.transpose ? made->width : made->rows);
    void *out = room_for(result.format, result.count * result.width);
    EXPECT_OK(mbd_gemv(made->table, x, &options, out, &test_error));
    /* In a long sum of a few values, the roundings all lean the same way. */
    const double of_f32 = fmax(2e-6, 4e-9 * (double)x.length);
    const double precision = result.format == MBD_F32   ? of_f32
                             : result.format == MBD_F64 ? 1e-13
                                                        : 0;
    for (int64_t v = 0; v < x.count; v++) {
        for (int64_t i = 0; i < result.width; i++) {
            double sum = 0;
            double size = 0;
            for (int64_t k = 0; k < x.length; k++) {
                const int64_t row = options.transpose ? k : i;
                sum += made->values[row * made->width + (options.transpose ? i : k)] *
                       used[v * x.length + k];
                size += made->row_size[row] * fabs(used[v * x.length + k]);
            }
            sample_expect(made, result.format, out, v * result.width + i, sum, precision * size);
        }
    }
    /* However the work is cut, the bits are the same. */
    void *sliced = room_for(result.format, result.count * result.width);
    for (options.slice = (mbd_slice){0, 3}; options.slice.index < 3; options.slice.index++)
        EXPECT_OK(mbd_gemv(made->table, x, &options, sliced, &test_error));
    assert_memory_equal(out, sliced,
                        result.count * mbd_format_row_bytes(result.format, result.width));
    return result.format;
}

static void check_floats(const sample *made, int64_t vectors, bool exact, bool transpose) {
    const int64_t length = transpose ? made->rows : made->width;
    float *x = random_floats(vectors * length);
    for (int64_t i = 0; random_below(4) == 0 && i < 32 && i < length; i++)
        x[i] = 0;
    double *used = room_for(MBD_F64, vectors * length);
    EXPECT_OK(mbd_cast(MBD_F32, x, MBD_F64, used, vectors * length, &test_error));
    const mbd_vectors given = random_below(4) ? mbd_vectors_f32(x, vectors, length)
                                              : (mbd_vectors){used, vectors, length, MBD_F64};
    const bool rounds = !exact && !transpose &&
                        (has_small_codes(made->format) ||
                         mbd_format_describe(made->format)->kind == MBD_KIND_QUANTISED);
    const mbd_gemv_options options = {
        .size = sizeof options, .exact = exact, .transpose = transpose};
    const mbd_format format =
        check_product(made, given, rounds ? rounded(x, vectors, length) : used, options);
    assert_int_equal(format,
                     mbd_table_describe(made->table)->value_format == MBD_F32 ? MBD_F32 : MBD_F64);
}

static void check_integers(const sample *made, int64_t vectors, bool transpose) {
    static const struct {
        mbd_format stored;
        mbd_format named;
        int least;
        int most;
    } kinds[] = {{MBD_I8, MBD_FORMAT_AUTO, -128, 127},
                 {MBD_U8, MBD_FORMAT_AUTO, 0, 255},
                 {MBD_I64, MBD_FORMAT_AUTO, -128, 127},
                 {MBD_I8, MBD_I4, -8, 7},
                 {MBD_F32, MBD_U4, 0, 15}};
    const size_t kind = (size_t)(random_below(2) * random_below(LENGTH(kinds)));
    const int least = kinds[kind].least;
    const int most = kinds[kind].most;
    const int64_t length = transpose ? made->rows : made->width;
    double *used = room_for(MBD_F64, vectors * length);
    const int64_t style = random_below(4);
    for (int64_t i = 0; i < vectors * length; i++)
        used[i] = style == 0   ? least
                  : style == 1 ? most
                               : (double)(least + random_below(most - least + 1));
    void *x = room_for(kinds[kind].stored, vectors * length);
    EXPECT_OK(mbd_cast(MBD_F64, used, kinds[kind].stored, x, vectors * length, &test_error));
    const mbd_gemv_options options = {
        .size = sizeof options, .x_format = kinds[kind].named, .transpose = transpose};
    const mbd_format format =
        check_product(made, (mbd_vectors){x, vectors, length, kinds[kind].stored}, used, options);
    if (made->scale == SCALE_NONE && mbd_format_describe(made->format)->kind == MBD_KIND_INTEGER)
        assert_int_equal(format, has_small_codes(made->format) ? MBD_I32 : MBD_I64);
    else
        assert_true(format == MBD_F32 || format == MBD_F64);
}

static void check_sample(sample made, int64_t vectors) {
    check_floats(&made, vectors, false, false);
    check_floats(&made, vectors, true, false);
    check_floats(&made, vectors, false, true);
    check_integers(&made, vectors, false);
    check_integers(&made, vectors, true);
    sample_free(&made);
}

static sample_layout in_place_or_packed(int64_t number) {
    return number % 2 ? LAYOUT_PACKED : (sample_layout)random_below(3);
}

static void check_tails(mbd_format format) {
    for (int64_t width = 1; width <= 66; width++)
        if (width % mbd_format_describe(format)->width_step == 0)
            for (int packed = 0; packed <= has_small_codes(format); packed++)
                check_sample(sample_make(format, 1 + random_below(10), width,
                                         in_place_or_packed(packed), SCALE_NONE),
                             1 + random_below(2));
    for (int64_t rows = 1; rows <= 68;
         rows += mbd_format_describe(format)->width_step > 32 ? 13 : 1)
        check_sample(sample_make(format, rows, 32, in_place_or_packed(random_below(2)), SCALE_NONE),
                     1 + random_below(2));
}

static void check_vector_counts(mbd_format format) {
    for (int64_t vectors = 1; vectors <= 18; vectors++)
        check_sample(
            sample_make(format, 11, 40, in_place_or_packed(vectors + random_below(2)), SCALE_NONE),
            vectors);
}

static void check_layouts(mbd_format format) {
    const int scales = mbd_format_describe(format)->kind == MBD_KIND_QUANTISED ? 1 : SCALES;
    for (int layout = 0; layout < LAYOUTS; layout++)
        for (int scale = 0; scale < scales; scale++)
            check_sample(sample_make(format, 1 + random_below(70), 1 + random_below(140),
                                     (sample_layout)layout, (sample_scale)scale),
                         1 + random_below(3));
}

/* Past the sizes at which rows, scales and vectors are taken in several batches. */
static void check_large(mbd_format format) {
    check_sample(sample_any(format, 900, 70), 2);
    check_sample(sample_any(format, 3, 9000), 21);
    check_sample(sample_any(format, 35, 40), 70);
}

/* Each slice sees only its own columns, and must still sum the rows in the same groups. */
static void check_transposed_slices(mbd_format format) {
    for (int64_t width = 128; width <= 512; width += 128 - 64 * (width < 256)) {
        sample made = sample_make(format, 60, width, LAYOUT_DENSE, SCALE_NONE);
        check_floats(&made, 1, false, true);
        sample_free(&made);
    }
}

/* Large enough for the bit-serial kernels, as a whole and for each slice. */
static void check_four_bit_vectors(mbd_format format) {
    if (format != MBD_BITPLANE_I4 && format != MBD_BITPLANE_U4)
        return;
    for (int is_signed = 0; is_signed < 2; is_signed++) {
        sample made = sample_make(format, 200, 520 + random_below(40),
                                  is_signed ? LAYOUT_PIECES : LAYOUT_REVERSED, SCALE_NONE);
        int8_t *x = room_for(MBD_I8, made.width);
        double *used = room_for(MBD_F64, made.width);
        for (int64_t i = 0; i < made.width; i++)
            used[i] = x[i] = (int8_t)(random_below(16) - 8 * is_signed);
        const mbd_gemv_options options = {.size = sizeof options,
                                          .x_format = is_signed ? MBD_I4 : MBD_U4};
        assert_int_equal(
            check_product(&made, (mbd_vectors){x, 1, made.width, MBD_I8}, used, options), MBD_I32);
        sample_free(&made);
    }
}

/* A table keeps the set that it was made with, whatever its layout. */
TEST(a_later_instruction_set_changes_no_result) {
    enum { ROWS = 70, WIDTH = 256 };
    const char *before = mbd_isa();
    for (int layout = 0; layout < LAYOUTS; layout++) {
        sample made = sample_make(layout < LAYOUT_PACKED ? MBD_F32 : MBD_Q5_K, ROWS, WIDTH,
                                  (sample_layout)layout, SCALE_NONE);
        const mbd_vectors x = mbd_vectors_f32(random_floats(WIDTH), 1, WIDTH);
        float out[2][ROWS];
        EXPECT_OK(mbd_gemv(made.table, x, NULL, out[0], &test_error));
        EXPECT_OK(mbd_set_isa("scalar", &test_error));
        EXPECT_OK(mbd_gemv(made.table, x, NULL, out[1], &test_error));
        assert_memory_equal(out[0], out[1], sizeof out[0]);
        /* A joined table is new, so it meets panels that its own set cannot read. */
        mbd_table *first = made.table;
        EXPECT_OK(mbd_table_join((const mbd_table *[]){first}, 1, &made.table, &test_error));
        mbd_table_close(first);
        EXPECT_OK(mbd_set_isa(before, &test_error));
        check_sample(made, 2);
    }
}

VARIANT_TEST(every_tail_matches_the_reference, check_tails)
VARIANT_TEST(any_number_of_vectors_matches_the_reference, check_vector_counts)
VARIANT_TEST(every_layout_and_scale_matches_the_reference, check_layouts)
VARIANT_TEST(large_products_match_the_reference, check_large)
VARIANT_TEST(transposed_slices_give_the_same_bits, check_transposed_slices)
VARIANT_TEST(bit_planes_take_four_bit_vectors, check_four_bit_vectors)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tail_matches_the_reference),
        cmocka_unit_test(any_number_of_vectors_matches_the_reference),
        cmocka_unit_test(every_layout_and_scale_matches_the_reference),
        cmocka_unit_test(large_products_match_the_reference),
        cmocka_unit_test(transposed_slices_give_the_same_bits),
        cmocka_unit_test(bit_planes_take_four_bit_vectors),
        cmocka_unit_test(a_later_instruction_set_changes_no_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
