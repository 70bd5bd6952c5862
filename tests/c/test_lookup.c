/* Gather, bag and gated mean against plain loops over the reference values. */
#include <sys/mman.h>

#include "sample.h"

/* Every tail of a tile, and some rows of several tiles. */
static const int64_t wide_widths[] = {96, 127, 128, 136, 250, 300, 1031, 2304};
enum { NARROW_WIDTHS = 73 };

static int64_t width_number(size_t number) {
    return number < NARROW_WIDTHS ? (int64_t)number + 1 : wide_widths[number - NARROW_WIDTHS];
}

static mbd_ids as_ids(const int64_t *values, int64_t count) {
    const mbd_format format = random_below(2) ? MBD_I32 : MBD_I64;
    void *data = guarded(count * (format == MBD_I32 ? 4 : 8), true);
    EXPECT_OK(mbd_cast(MBD_I64, values, format, data, count, &test_error));
    return (mbd_ids){data, count, format};
}

static int64_t *random_rows(int64_t count, int64_t rows) {
    int64_t *values = guarded(count * 8, true);
    for (int64_t i = 0; i < count; i++)
        values[i] = random_below(rows);
    return values;
}

/* Mostly short, and now and then longer than the library's runs and buffers. */
static int64_t random_count(int64_t width) {
    return random_below(width < 80 && random_below(6) == 0 ? 1300 : 24);
}

static void check_gather(const sample *made) {
    const int64_t count = random_count(made->width);
    const int64_t *rows = random_rows(count, made->rows);
    const mbd_ids ids = as_ids(rows, count);
    const bool own = made->scale == SCALE_NONE && mbd_format_describe(made->format)->plain;
    const mbd_format formats[] = {MBD_FORMAT_AUTO, own ? made->format : MBD_F64};
    for (size_t f = 0; f < LENGTH(formats); f++) {
        const mbd_format format = f ? formats[f] : mbd_table_describe(made->table)->value_format;
        void *out = room_for(format, count * made->width);
        const int slices = (int)random_below(3);
        for (int slice = 0; slice < slices || slice == 0; slice++) {
            const mbd_gather_options options = {sizeof options, formats[f], {slice, slices}, NULL};
            EXPECT_OK(mbd_gather(made->table, ids, &options, out, &test_error));
        }
        for (int64_t i = 0; i < count * made->width; i++)
            sample_expect(made, format, out, i,
                          made->values[rows[i / made->width] * made->width + i % made->width], 0);
    }
}

static double weight_at(const mbd_bag_options *options, int64_t position) {
    if (!options->weights)
        return 1;
    return options->weight_format == MBD_F64 ? ((const double *)options->weights)[position]
                                             : ((const float *)options->weights)[position];
}

static void choose_weights(const sample *made, int64_t count, mbd_bag_options *options) {
    options->weights =
        options->mode != MBD_BAG_MAX && random_below(2) ? random_floats(count) : NULL;
    if (!options->weights || mbd_bag_weight_format(made->table) != MBD_F64 || random_below(2))
        return;
    double *precise = room_for(MBD_F64, count);
    for (int64_t i = 0; i < count; i++)
        precise[i] = weight_at(options, i) / 3;
    options->weights = precise;
    options->weight_format = MBD_F64;
}

static void expect_bag(const sample *made, const mbd_bag_options *options, const int64_t *rows,
                       int64_t first, int64_t end, mbd_format format, const void *out,
                       int64_t bag) {
    for (int64_t column = 0; column < made->width; column++) {
        double sum = 0;
        double most = -INFINITY;
        double size = 0;
        int count = 0;
        for (int64_t i = first; i < end; i++) {
            if (options->has_padding && rows[i] == options->padding_id)
                continue;
            const double value = made->values[rows[i] * made->width + column];
            sum += weight_at(options, i) * value;
            most = fmax(most, value);
            size += made->row_size[rows[i]];
            count++;
        }
        const double divisor = options->mode == MBD_BAG_MEAN && count ? count : 1;
        /* Where one row comes again and again, its roundings all lean the same way. */
        const double tolerance =
            (format == MBD_F32 ? fmax(3e-6, 3e-8 * count) : fmax(1e-13, 1e-16 * count)) * size /
            divisor;
        if (options->mode == MBD_BAG_MAX)
            sample_expect(made, format, out, bag * made->width + column, count ? most : 0, 0);
        else
            sample_expect(made, format, out, bag * made->width + column, sum / divisor, tolerance);
    }
}

static void check_bag(const sample *made, mbd_bag_mode mode) {
    enum { MOST_BAGS = 5 };
    mbd_bag_options options = MBD_BAG_OPTIONS_INIT;
    options.mode = mode;
    options.bags = 1 + random_below(MOST_BAGS);
    const bool fixed = random_below(4) == 0;
    const int64_t size = random_below(20);
    int64_t starts[MOST_BAGS + 1] = {0};
    for (int64_t bag = 0; bag < options.bags; bag++)
        starts[bag + 1] = starts[bag] + (fixed             ? size
                                         : random_below(5) ? random_count(made->width)
                                                           : 0);
    options.include_last_offset = !fixed && random_below(2);
    if (!fixed)
        options.offsets = as_ids(starts, options.bags + options.include_last_offset);
    const int64_t count =
        starts[options.bags] + (options.include_last_offset ? random_below(3) : 0);
    int64_t *rows = random_rows(count, made->rows);
    choose_weights(made, count, &options);
    options.has_padding = random_below(3) == 0;
    options.padding_id = random_below(2) - 1;
    for (int64_t i = 0; options.has_padding && i < count; i++)
        rows[i] = random_below(3) ? rows[i] : options.padding_id;
    const mbd_ids ids = as_ids(rows, count);

    mbd_result result;
    EXPECT_OK(mbd_bag_result(made->table, ids, &options, &result, &test_error));
    assert_int_equal(result.count, options.bags);
    void *out = room_for(result.format, result.count * result.width);
    EXPECT_OK(mbd_bag(made->table, ids, &options, out, &test_error));
    for (int64_t bag = 0; bag < options.bags; bag++)
        expect_bag(made, &options, rows, starts[bag], starts[bag + 1], result.format, out, bag);

    void *sliced = room_for(result.format, result.count * result.width);
    for (options.slice = (mbd_slice){0, 3}; options.slice.index < 3; options.slice.index++)
        EXPECT_OK(mbd_bag(made->table, ids, &options, sliced, &test_error));
    assert_memory_equal(out, sliced,
                        result.count * mbd_format_row_bytes(result.format, result.width));
}

static void check_gated_mean(const sample *made) {
    const int64_t width = made->width;
    const int64_t batch = 1 + random_below(4);
    const int64_t heads = random_below(2) ? 8 : 1 + random_count(width) / 4;
    const int64_t *rows = random_rows(batch * heads, made->rows);
    const mbd_gated_mean_options options = {
        sizeof options, random_float(), random_below(2), {0, 0}, NULL};
    const float *hidden = random_floats(batch * width);
    const float *gate = random_floats(options.shared_gate ? width : batch * width);
    float *out = room_for(MBD_F32, batch * width);
    const bool in_place = random_below(2);
    if (in_place)
        memcpy(out, hidden, (size_t)(batch * width) * sizeof *out);
    EXPECT_OK(mbd_gated_mean(made->table, as_ids(rows, batch * heads), batch,
                             in_place ? out : hidden, gate, &options, out, &test_error));
    for (int64_t p = 0; p < batch; p++) {
        double dot = options.bias;
        for (int64_t column = 0; column < width; column++)
            dot += (double)hidden[p * width + column] *
                   gate[(options.shared_gate ? 0 : p * width) + column];
        for (int64_t column = 0; column < width; column++) {
            double mean = 0;
            double size = 1;
            for (int64_t i = p * heads; i < (p + 1) * heads; i++) {
                mean += made->values[rows[i] * width + column] / (double)heads;
                size += made->row_size[rows[i]] / (double)heads;
            }
            sample_expect(made, MBD_F32, out, p * width + column,
                          hidden[p * width + column] + mean / (1 + exp(-dot)), 1e-5 * size);
        }
    }
}

static void check_sample(sample made) {
    check_gather(&made);
    check_bag(&made, MBD_BAG_SUM);
    check_bag(&made, MBD_BAG_MEAN);
    check_bag(&made, MBD_BAG_MAX);
    check_gated_mean(&made);
    sample_free(&made);
}

static void check_widths(mbd_format format) {
    for (size_t number = 0; number < NARROW_WIDTHS + LENGTH(wide_widths); number++) {
        const int64_t width = width_number(number);
        if (width % mbd_format_describe(format)->width_step == 0 || width == 300)
            check_sample(sample_make(format, 1 + random_below(9), width,
                                     (sample_layout)random_below(3), SCALE_NONE));
    }
}

static void check_layouts(mbd_format format) {
    const int scales = mbd_format_describe(format)->kind == MBD_KIND_QUANTISED ? 1 : SCALES;
    for (int layout = 0; layout < LAYOUTS; layout++)
        for (int scale = 0; scale < scales; scale++)
            check_sample(sample_make(format, 1 + random_below(20), 1 + random_below(100),
                                     (sample_layout)layout, (sample_scale)scale));
}

static void check_bad_ids(mbd_format format) {
    static const int64_t widths[] = {1, 40};
    for (size_t w = 0; w < LENGTH(widths); w++) {
        sample made = sample_any(format, 5, widths[w]);
        const int64_t bad[] = {-1,        5,        INT32_MIN, INT32_MAX, (INT64_C(1) << 32) + 1,
                               INT64_MIN, INT64_MAX};
        for (size_t b = 0; b < LENGTH(bad); b++) {
            const int64_t count = 1 + random_below(700);
            const int64_t position = random_below(count);
            int64_t *rows = random_rows(count, made.rows);
            rows[count - 1] = 99;
            rows[position] = bad[b];
            const mbd_ids ids = b < 4 ? as_ids(rows, count) : mbd_ids64(rows, count);
            char words[64];
            (void)snprintf(words, sizeof words, "id %lld at position %lld ", (long long)bad[b],
                           (long long)position);
            float *out = room_for(MBD_F64, count * made.width);
            const float *hidden = random_floats(made.width);
            EXPECT_ERROR(mbd_gather(made.table, ids, NULL, out, &test_error), MBD_ERROR_INDEX,
                         words);
            EXPECT_ERROR(mbd_bag(made.table, ids, NULL, out, &test_error), MBD_ERROR_INDEX, words);
            memcpy(out, hidden, (size_t)made.width * sizeof *out);
            EXPECT_ERROR(mbd_gated_mean(made.table, ids, 1, out, hidden, NULL, out, &test_error),
                         MBD_ERROR_INDEX, words);
            assert_memory_equal(out, hidden, (size_t)made.width * sizeof *out);
            EXPECT_ERROR(mbd_gated_mean(made.table, ids, 1, hidden, hidden, NULL, out, &test_error),
                         MBD_ERROR_INDEX, words);
        }
        sample_free(&made);
    }
}

static void check_special_values(mbd_format format) {
    enum { ROWS = 20, WIDTH = 43 };
    if (format != MBD_F64 && format != MBD_F32 && format != MBD_F16 && format != MBD_BF16 &&
        format != MBD_FP8_E5M2)
        return;
    float values[ROWS][WIDTH] = {{0}};
    int64_t rows[ROWS];
    for (int row = 0; row < ROWS; row++) {
        rows[row] = row;
        values[row][row] = NAN;
        values[row][WIDTH - 1 - row] = row % 2 ? INFINITY : -INFINITY;
    }
    void *data = room_for(format, ROWS * WIDTH);
    EXPECT_OK(mbd_cast(MBD_F32, values, format, data, ROWS * WIDTH, &test_error));
    const mbd_array array = mbd_matrix(data, format, ROWS, WIDTH);
    sample made = {.format = format, .rows = ROWS, .width = WIDTH};
    EXPECT_OK(mbd_table_wrap(&array, NULL, &made.table, &test_error));
    for (int mode = MBD_BAG_SUM; mode <= MBD_BAG_MAX; mode++) {
        const mbd_bag_options options = {
            .size = sizeof options, .mode = (mbd_bag_mode)mode, .bags = 1};
        double out[WIDTH];
        EXPECT_OK(mbd_bag(made.table, mbd_ids64(rows, ROWS), &options, out, &test_error));
        for (int column = 0; column < WIDTH; column++) {
            const int row = WIDTH - 1 - column;
            const double lowest = mode == MBD_BAG_MAX ? 0 : -INFINITY;
            const double wanted = column < ROWS ? NAN
                                  : row >= ROWS ? 0
                                  : row % 2     ? INFINITY
                                                : lowest;
            sample_expect(&made, format == MBD_F64 ? MBD_F64 : MBD_F32, out, column, wanted, 0);
        }
    }
    sample_free(&made);
}

/* Such bags are cut into parts. Padding fills the first part or so, which then has no maximum. */
static void check_long_bags(mbd_format format) {
    enum { BAGS = 5 };
    static const int64_t starts[BAGS + 1] = {0, 3, 5203, 5203, 7260, 7267};
    if (format != MBD_F32 && format != MBD_F64 && format != MBD_Q4_0 && format != MBD_I64)
        return;
    for (int round = 0; round < 6; round++) {
        sample made = sample_any(format, 1 + random_below(3), 32);
        mbd_bag_options options = {.size = sizeof options,
                                   .mode = (mbd_bag_mode)(round % 3),
                                   .offsets = as_ids(starts, BAGS),
                                   .has_padding = round >= 3,
                                   .padding_id = -1};
        int64_t *rows = random_rows(starts[BAGS], made.rows);
        for (int64_t i = 0; options.has_padding && i < 2000; i++)
            rows[i] = -1;
        choose_weights(&made, starts[BAGS], &options);
        const mbd_ids ids = mbd_ids64(rows, starts[BAGS]);
        mbd_result result;
        EXPECT_OK(mbd_bag_result(made.table, ids, &options, &result, &test_error));
        void *shared = room_for(result.format, BAGS * made.width);
        void *sliced = room_for(result.format, BAGS * made.width);
        EXPECT_OK(mbd_set_threads(3, &test_error));
        EXPECT_OK(mbd_bag(made.table, ids, &options, shared, &test_error));
        for (int64_t bag = 0; bag < BAGS; bag++)
            expect_bag(&made, &options, rows, starts[bag], starts[bag + 1], result.format, shared,
                       bag);
        for (options.slice = (mbd_slice){0, 2}; options.slice.index < 2; options.slice.index++)
            EXPECT_OK(mbd_bag(made.table, ids, &options, sliced, &test_error));
        assert_memory_equal(shared, sliced, BAGS * mbd_format_row_bytes(result.format, made.width));
        options.slice = (mbd_slice){0};
        rows[3000] = rows[5000] = rows[7266] = 77;
        EXPECT_ERROR(mbd_bag(made.table, ids, &options, shared, &test_error), MBD_ERROR_INDEX,
                     "id 77 at position 3000 ");
        EXPECT_OK(mbd_set_threads(0, &test_error));
        sample_free(&made);
    }
}

static void count_tasks(void *context, int count, void (*task)(void *job, int index), void *job) {
    *(int *)context += count;
    while (count-- > 0)
        task(job, count);
}

static void threads_share_one_long_bag(void **state) {
    (void)state;
    enum { IDS = 8192 };
    sample made = sample_make(MBD_F32, 5, 64, LAYOUT_DENSE, SCALE_NONE);
    int tasks = 0;
    const mbd_executor executor = {count_tasks, &tasks};
    mbd_set_executor(&executor);
    EXPECT_OK(mbd_set_threads(4, &test_error));
    const int64_t *rows = random_rows(IDS, made.rows);
    float *out = room_for(MBD_F32, made.width);
    EXPECT_OK(mbd_bag(made.table, mbd_ids64(rows, IDS), NULL, out, &test_error));
    mbd_set_executor(NULL);
    EXPECT_OK(mbd_set_threads(0, &test_error));
    assert_int_equal(tasks, 4);
    expect_bag(&made, &(mbd_bag_options){0}, rows, 0, IDS, MBD_F32, out, 0);
    sample_free(&made);
}

static void check_infinite_weights(mbd_format format) {
    sample made = sample_make(format, 2, 64, LAYOUT_DENSE, SCALE_NONE);
    const int64_t rows[] = {0, 1};
    const float weights[] = {1, -INFINITY};
    const mbd_bag_options options = {.size = sizeof options, .bags = 1, .weights = weights};
    mbd_result result;
    EXPECT_OK(mbd_bag_result(made.table, mbd_ids64(rows, 2), &options, &result, &test_error));
    void *out = room_for(result.format, made.width);
    EXPECT_OK(mbd_bag(made.table, mbd_ids64(rows, 2), &options, out, &test_error));
    for (int64_t column = 0; column < made.width; column++)
        sample_expect(&made, result.format, out, column,
                      -INFINITY * made.values[made.width + column], 0);
    sample_free(&made);
}

/* The ids are pages that are never touched. */
static void a_sum_of_integers_has_a_limit(void **state) {
    (void)state;
    const int64_t count = (INT64_C(1) << 31) + 1;
    void *ids = mmap(NULL, (size_t)count * 4, PROT_READ,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (ids == MAP_FAILED)
        skip();
    sample made = sample_make(MBD_I64, 1, 1, LAYOUT_DENSE, SCALE_NONE);
    int64_t out = 0;
    EXPECT_ERROR(mbd_bag(made.table, mbd_ids32(ids, count), NULL, &out, &test_error),
                 MBD_ERROR_ARGUMENT, "at most 2^31");
    assert_int_equal(munmap(ids, (size_t)count * 4), 0);
    sample_free(&made);
}

VARIANT_TEST(long_bags_do_not_depend_on_threads, check_long_bags)
VARIANT_TEST(infinite_weights_give_infinities, check_infinite_weights)
VARIANT_TEST(every_tail_matches_the_reference, check_widths)
VARIANT_TEST(every_layout_and_scale_matches_the_reference, check_layouts)
VARIANT_TEST(the_first_bad_id_is_named, check_bad_ids)
VARIANT_TEST(nan_and_infinity_propagate, check_special_values)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tail_matches_the_reference),
        cmocka_unit_test(every_layout_and_scale_matches_the_reference),
        cmocka_unit_test(the_first_bad_id_is_named),
        cmocka_unit_test(nan_and_infinity_propagate),
        cmocka_unit_test(infinite_weights_give_infinities),
        cmocka_unit_test(long_bags_do_not_depend_on_threads),
        cmocka_unit_test(threads_share_one_long_bag),
        cmocka_unit_test(a_sum_of_integers_has_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
