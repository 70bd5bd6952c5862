/* Wrapping arrays, fitting scales, and small lookups with known answers. */
#include <sys/mman.h>

#include "support.h"

static const float small[4][2] = {{1, 2}, {3, 4}, {5, 6}, {-7, -8}};
static const uint8_t blank[1 << 16];

static mbd_table *wrap(mbd_array array) {
    mbd_table *table = NULL;
    EXPECT_OK(mbd_table_wrap(&array, NULL, &table, &test_error));
    return table;
}

#define IDS(...) mbd_ids64((const int64_t[]){__VA_ARGS__}, LENGTH(((const int64_t[]){__VA_ARGS__})))
#define EXPECT_BAGS(table, ids, options, ...)                      \
    expect_bags(table, ids, options, (const float[]){__VA_ARGS__}, \
                LENGTH(((const float[]){__VA_ARGS__})))

static void expect_bags(const mbd_table *table, mbd_ids ids, mbd_bag_options options,
                        const float *wanted, size_t count) {
    mbd_result result;
    EXPECT_OK(mbd_bag_result(table, ids, &options, &result, &test_error));
    assert_int_equal(result.count * result.width, count);
    float *out = room_for(MBD_F32, (int64_t)count);
    EXPECT_OK(mbd_bag(table, ids, &options, out, &test_error));
    assert_memory_equal(out, wanted, count * sizeof *out);
}

static mbd_bag_options bags_at(mbd_ids offsets, mbd_bag_mode mode) {
    return (mbd_bag_options){.size = sizeof(mbd_bag_options), .mode = mode, .offsets = offsets};
}

TEST(bags_have_the_known_answers) {
    mbd_table *table = wrap(mbd_matrix(small, MBD_F32, 4, 2));
    EXPECT_BAGS(table, IDS(0, 1, 3), bags_at(IDS(0, 2, 2, 3), MBD_BAG_SUM), 4, 6, 0, 0, -7, -8, 0,
                0);
    EXPECT_BAGS(table, IDS(0, 1, 3), bags_at(IDS(0, 2, 2, 3), MBD_BAG_MEAN), 2, 3, 0, 0, -7, -8, 0,
                0);
    EXPECT_BAGS(table, IDS(0, 1, 3), bags_at(IDS(0, 2, 2, 3), MBD_BAG_MAX), 3, 4, 0, 0, -7, -8, 0,
                0);
    const mbd_ids three = IDS(0, 1, 2);
    for (int mode = MBD_BAG_SUM; mode <= MBD_BAG_MAX; mode++) {
        mbd_bag_options options = bags_at(three, (mbd_bag_mode)mode);
        options.include_last_offset = true;
        EXPECT_BAGS(table, three, options, 1, 2, 3, 4);
    }
    mbd_bag_options padded = bags_at(IDS(0, 3), MBD_BAG_MEAN);
    padded.has_padding = true;
    padded.padding_id = 1;
    EXPECT_BAGS(table, IDS(0, 1, 2, 1, 1), padded, 3, 4, 0, 0);
    mbd_table_close(table);

    mbd_array columns = mbd_matrix((float[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, MBD_F32, 3, 4);
    columns.shape[1] = 3;
    table = wrap(columns);
    EXPECT_BAGS(table, three, bags_at(IDS(0, 2), MBD_BAG_MEAN), 2, 3, 4, 8, 9, 10);
    mbd_table_close(table);
}

TEST(bad_lookups_name_the_cause) {
    float rows[4][2] = {{0}};
    mbd_table *table = wrap(mbd_matrix(rows, MBD_F32, 4, 2));
    float out[16];
    const mbd_ids ids = IDS(0, 1, 2);
    const struct {
        mbd_bag_options options;
        const char *words;
    } bad[] = {
        {bags_at(IDS(1, 2), MBD_BAG_SUM), "the first offset is 1"},
        {bags_at(IDS(0, 2, 1), MBD_BAG_SUM), "offset 1 at position 2 is less than the 2"},
        {bags_at(IDS(0, 4), MBD_BAG_SUM), "offset 4 at position 1 is past the end of the 3 ids"},
        {bags_at(mbd_ids64(NULL, 0), MBD_BAG_SUM), "no offsets"},
        {bags_at(IDS(0), (mbd_bag_mode)7), "mode 7"},
        {{.size = sizeof(mbd_bag_options), .bags = 2}, "3 ids do not make 2 bags"},
        {{.size = sizeof(mbd_bag_options), .bags = 1, .mode = MBD_BAG_MAX, .weights = small[0]},
         "not with max"},
        {{.size = sizeof(mbd_bag_options),
          .bags = 1,
          .weights = small[0],
          .weight_format = MBD_F64},
         "must be f32, not f64"},
        {{.size = sizeof(mbd_bag_options), .bags = 1, .weights = out}, "overlaps the weights"},
        {{.size = sizeof(mbd_bag_options), .bags = 1, .slice = {2, 2}}, "no slice 2 among 2"},
        {{.bags = 1}, "_INIT"},
    };
    for (size_t i = 0; i < LENGTH(bad); i++)
        EXPECT_ERROR(mbd_bag(table, ids, &bad[i].options, out, &test_error), MBD_ERROR_ARGUMENT,
                     bad[i].words);
    EXPECT_ERROR(mbd_bag(table, IDS(0, -1), NULL, out, &test_error), MBD_ERROR_INDEX,
                 "id -1 at position 1");
    EXPECT_ERROR(mbd_gather(table, IDS(4), NULL, out, &test_error), MBD_ERROR_INDEX,
                 "the table has 4 rows");
    EXPECT_ERROR(mbd_gather(table, ids, NULL, NULL, &test_error), MBD_ERROR_ARGUMENT,
                 "the output is NULL");
    EXPECT_ERROR(mbd_gather(table, ids, NULL, (char *)out + 1, &test_error), MBD_ERROR_ARGUMENT,
                 "not aligned");
    EXPECT_ERROR(mbd_gather(table, IDS(0), NULL, rows[3], &test_error), MBD_ERROR_ARGUMENT,
                 "overlaps the table");
    EXPECT_ERROR(mbd_gather(table, (mbd_ids){blank, 1, MBD_F32}, NULL, out, &test_error),
                 MBD_ERROR_ARGUMENT, "not f32");
    EXPECT_ERROR(mbd_gather(table, mbd_ids64(ids.data, -1), NULL, out, &test_error),
                 MBD_ERROR_ARGUMENT, "[-1, 2]");
    EXPECT_ERROR(mbd_gated_mean(table, ids, 2, small[0], small[0], NULL, out, &test_error),
                 MBD_ERROR_ARGUMENT, "3 ids");
    EXPECT_ERROR(mbd_table_read(table, 3, 2, MBD_F32, out, &test_error), MBD_ERROR_INDEX,
                 "the table has 4");
    assert_int_equal(mbd_gather(NULL, ids, NULL, out, NULL), MBD_ERROR_ARGUMENT);
    mbd_table_close(table);
}

TEST(wide_integers_keep_every_bit) {
    const int64_t values[] = {INT64_MAX - 1, 1, -5};
    mbd_table *table = wrap(mbd_array_dense(values, MBD_I64, 1, (int64_t[]){3}));
    int64_t out = 0;
    EXPECT_OK(mbd_gather(table, IDS(0), NULL, &out, &test_error));
    assert_true(out == INT64_MAX - 1);
    EXPECT_OK(mbd_bag(table, IDS(0, 1, 1, 2), NULL, &out, &test_error));
    assert_true(out == INT64_MAX - 4);
    EXPECT_ERROR(mbd_bag(table, IDS(0, 1, 1), NULL, &out, &test_error), MBD_ERROR_ARGUMENT,
                 "which i64 cannot hold");
    const mbd_gather_options narrow = {.size = sizeof narrow, .out_format = MBD_I32};
    EXPECT_ERROR(mbd_gather(table, IDS(1, 0), &narrow, &out, &test_error), MBD_ERROR_ARGUMENT,
                 "row 0, column 0 is 9223372036854775806");
    mbd_table_close(table);
}

TEST(empty_tables_and_empty_calls_work) {
    mbd_table *no_rows = wrap(mbd_matrix(NULL, MBD_I8, 0, 3));
    mbd_table *no_columns = wrap(mbd_matrix(NULL, MBD_F32, 3, 0));
    float out[3] = {1, 1, 1};
    EXPECT_OK(mbd_gather(no_rows, mbd_ids32(NULL, 0), NULL, NULL, &test_error));
    EXPECT_BAGS(no_rows, mbd_ids32(NULL, 0), (mbd_bag_options)MBD_BAG_OPTIONS_INIT, 0, 0, 0);
    EXPECT_BAGS(
        no_rows, IDS(0),
        ((mbd_bag_options){.size = sizeof(mbd_bag_options), .bags = 1, .has_padding = true}), 0, 0,
        0);
    EXPECT_ERROR(mbd_gather(no_rows, IDS(0), NULL, out, &test_error), MBD_ERROR_INDEX,
                 "has 0 rows");
    EXPECT_OK(mbd_gemv(no_rows, mbd_vectors_f32(small[0], 1, 3), NULL, NULL, &test_error));
    EXPECT_OK(mbd_gather(no_columns, IDS(2), NULL, NULL, &test_error));
    EXPECT_ERROR(mbd_bag(no_columns, IDS(3), NULL, NULL, &test_error), MBD_ERROR_INDEX, "id 3");
    EXPECT_OK(mbd_gemv(no_columns, mbd_vectors_f32(NULL, 1, 0), NULL, out, &test_error));
    assert_memory_equal(out, blank, sizeof out);
    mbd_table *tables[] = {no_rows, no_columns};
    for (size_t i = 0; i < LENGTH(tables); i++) {
        mbd_table *copies[2];
        EXPECT_OK(mbd_table_pack(tables[i], MBD_FOR_GEMV, &copies[0], &test_error));
        EXPECT_OK(mbd_table_convert(tables[i], MBD_ROWWISE_U8, NULL, &copies[1], &test_error));
        mbd_table_close(copies[0]);
        mbd_table_close(copies[1]);
        mbd_table_close(tables[i]);
    }
}

/* Returns the shape as text, or the error's message. */
static const char *wrapped(mbd_format stored, int rank, const int64_t *shape,
                           mbd_wrap_options options) {
    static char text[128];
    const mbd_array array = mbd_array_dense(blank, stored, rank, shape);
    mbd_table *table = NULL;
    options.size = sizeof options;
    if (mbd_table_wrap(&array, &options, &table, &test_error) != MBD_OK)
        return test_error.message;
    const mbd_table_info *info = mbd_table_describe(table);
    int used = snprintf(text, sizeof text, "%s", mbd_format_name(info->format));
    for (int axis = 0; axis < info->rank; axis++)
        used += snprintf(text + used, sizeof text - (size_t)used, " %d", (int)info->shape[axis]);
    (void)snprintf(text + used, sizeof text - (size_t)used, "; blocks %d %d.",
                   (int)info->scale_block[0], (int)info->scale_block[1]);
    mbd_table_close(table);
    return text;
}

#define SHAPE(...)                                                     \
    (int)LENGTH(((const int64_t[]){__VA_ARGS__})), (const int64_t[]) { \
        __VA_ARGS__                                                    \
    }

static void expect_words(const char *text, const char *words) {
    if (!strstr(text, words))
        fail_msg("\"%s\" lacks \"%s\"", text, words);
}

static mbd_wrap_options as(mbd_format format, int64_t width) {
    return (mbd_wrap_options){.format = format, .width = width};
}

TEST(raw_bytes_take_a_format_and_width) {
    expect_words(wrapped(MBD_U8, SHAPE(7, 18), as(MBD_ROWWISE_U8, 0)), "rowwise_u8 7 10;");
    expect_words(wrapped(MBD_U8, SHAPE(7, 9), as(MBD_ROWWISE_U4, 9)), "rowwise_u4 7 9;");
    expect_words(wrapped(MBD_U8, SHAPE(2, 3, 36), as(MBD_Q4_0, 0)), "q4_0 2 3 64;");
    expect_words(wrapped(MBD_U8, SHAPE(72), as(MBD_Q4_0, 64)), "q4_0 2 64;");
    expect_words(wrapped(MBD_I32, SHAPE(5, 2), as(MBD_I4, 0)), "i4 5 16;");
    expect_words(wrapped(MBD_U16, SHAPE(5), as(MBD_BF16, 0)), "bf16 5;");
    expect_words(wrapped(MBD_F32, SHAPE(12), as(MBD_FORMAT_AUTO, 4)), "f32 3 4;");
    expect_words(wrapped(MBD_U8, SHAPE(7, 19), as(MBD_Q4_0, 0)), "rows of 19 bytes cannot be q4_0");
    expect_words(wrapped(MBD_U8, SHAPE(7, 8), as(MBD_ROWWISE_U8, 0)), "too short");
    expect_words(wrapped(MBD_U8, SHAPE(7, 18), as(MBD_Q4_0, 64)),
                 "take 36 bytes, but the rows have 18");
    expect_words(wrapped(MBD_U8, SHAPE(7, 18), as(MBD_Q4_0, 33)), "multiple of 32");
    expect_words(wrapped(MBD_U8, SHAPE(70), as(MBD_Q4_0, 32)), "not a whole number of rows");
    expect_words(wrapped(MBD_F32, SHAPE(7, 18), as(MBD_F16, 0)), "convert it instead");
    expect_words(wrapped(MBD_F32, SHAPE(7, 18), as(MBD_FORMAT_AUTO, 5)), "have 18 values");
    expect_words(wrapped(MBD_F32, SHAPE(7, -1), as(MBD_FORMAT_AUTO, 0)), "negative");
    expect_words(wrapped(MBD_F32, SHAPE(INT64_MAX, INT64_MAX), as(MBD_FORMAT_AUTO, 0)), "2^56");
}

static const char *scaled(int64_t rows, int64_t width, int rank, const int64_t *shape) {
    const mbd_array scale = mbd_array_dense(blank, MBD_F32, rank, shape);
    return wrapped(MBD_I8, SHAPE(rows, width), (mbd_wrap_options){.scale = &scale});
}

TEST(a_scale_s_shape_gives_its_blocks) {
    expect_words(scaled(6, 64, 0, NULL), "blocks 6 64.");
    expect_words(scaled(6, 64, SHAPE(1)), "blocks 6 64.");
    expect_words(scaled(6, 64, SHAPE(6)), "blocks 1 64.");
    expect_words(scaled(6, 64, SHAPE(6, 1)), "blocks 1 64.");
    expect_words(scaled(6, 64, SHAPE(6, 2)), "blocks 1 32.");
    expect_words(scaled(6, 64, SHAPE(1, 64)), "blocks 6 1.");
    expect_words(scaled(6, 80, SHAPE(6, 3)), "blocks 1 32.");
    expect_words(scaled(576, 7168, SHAPE(5, 56)), "blocks 128 128.");
    expect_words(scaled(192, 256, SHAPE(2, 2)), "blocks 128 128.");
    expect_words(scaled(200, 100, SHAPE(2, 1)), "blocks 128 100.");
    expect_words(scaled(100, 192, SHAPE(1, 2)), "blocks 100 128.");
    expect_words(scaled(1, 192, SHAPE(1, 2)), "blocks 1 96.");
    expect_words(scaled(6, 10, SHAPE(1, 2)), "blocks 6 5.");
    expect_words(scaled(48, 64, SHAPE(2, 2)), "blocks 32 32.");
    expect_words(scaled(6, 64, SHAPE(64)), "does not fit");
    expect_words(scaled(6, 64, SHAPE(7, 1)), "does not fit");
    expect_words(scaled(6, 64, SHAPE(6, 3)), "does not fit");
    const mbd_array scale = mbd_matrix(blank, MBD_F32, 6, 2);
    expect_words(wrapped(MBD_I8, SHAPE(6, 160),
                         (mbd_wrap_options){.scale = &scale, .scale_block = {1, 128}}),
                 "blocks 1 128.");
    expect_words(wrapped(MBD_I8, SHAPE(6, 2, 3), (mbd_wrap_options){.scale = &scale}),
                 "blocks 1 3.");
    expect_words(wrapped(MBD_I8, SHAPE(6, 3, 2), (mbd_wrap_options){.scale = &scale}),
                 "does not fit");
    expect_words(wrapped(MBD_I8, SHAPE(6, 4, 2), (mbd_wrap_options){.scale = &scale}),
                 "does not fit");
    expect_words(wrapped(MBD_Q8_0, SHAPE(6, 64), (mbd_wrap_options){.scale = &scale}),
                 "holds its own scales");
}

TEST(any_strides_and_rank_read_in_row_major_order) {
    int16_t values[24];
    for (int i = 0; i < 24; i++)
        values[i] = (int16_t)i;
    /* Column-major [2, 3, 4], with the last axis reversed. */
    mbd_table *table = wrap((mbd_array){values + 18, MBD_I16, 3, {2, 3, 4}, {2, 4, -12}, false});
    float out[12];
    EXPECT_OK(mbd_gather(table, IDS(1), NULL, out, &test_error));
    assert_memory_equal(out, ((float[]){19, 13, 7, 1, 21, 15, 9, 3, 23, 17, 11, 5}), sizeof out);
    mbd_table *other = wrap(mbd_matrix(values, MBD_I16, 2, 12));
    mbd_table *joined = NULL;
    EXPECT_ERROR(mbd_table_join((const mbd_table *[]){table, other}, 2, &joined, &test_error),
                 MBD_ERROR_ARGUMENT, "piece 1 is i16 [2, 12]");
    mbd_table_close(other);
    mbd_table_close(table);
}

/* Only the pages that are written or read take memory. */
static void check_far_rows(mbd_format format) {
    const int64_t bytes = INT64_C(20) << 30;
    if (format != MBD_F32 && format != MBD_U8)
        return;
    uint8_t *data = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED)
        skip();
    for (int64_t width = 1; width <= 64; width *= 64) {
        const int64_t row_bytes = mbd_format_row_bytes(format, width);
        const int64_t last = bytes / row_bytes - 1 - (width == 1 ? 0 : 1);
        const float seven = 7;
        EXPECT_OK(mbd_cast(MBD_F32, &seven, format, data + last * row_bytes, 1, &test_error));
        mbd_table *table = wrap(mbd_matrix(data, format, last + 1, width));
        float out[2 * 64];
        EXPECT_OK(mbd_gather(table, IDS(last % (INT64_C(1) << 25), last), NULL, out, &test_error));
        assert_true(out[0] == 0 && out[width] == 7);
        EXPECT_OK(mbd_bag(table, IDS(last, 0, last), NULL, out, &test_error));
        assert_true(out[0] == 14);
        EXPECT_ERROR(mbd_gather(table, mbd_ids32((int32_t[]){-1}, 1), NULL, out, &test_error),
                     MBD_ERROR_INDEX, "id -1");
        mbd_table_close(table);
    }
    assert_int_equal(munmap(data, (size_t)bytes), 0);
}

VARIANT_TEST(offsets_and_row_numbers_past_32_bits_do_not_wrap, check_far_rows)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bags_have_the_known_answers),
        cmocka_unit_test(bad_lookups_name_the_cause),
        cmocka_unit_test(wide_integers_keep_every_bit),
        cmocka_unit_test(empty_tables_and_empty_calls_work),
        cmocka_unit_test(raw_bytes_take_a_format_and_width),
        cmocka_unit_test(a_scale_s_shape_gives_its_blocks),
        cmocka_unit_test(any_strides_and_rank_read_in_row_major_order),
        cmocka_unit_test(offsets_and_row_numbers_past_32_bits_do_not_wrap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
