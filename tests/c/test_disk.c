/* Tables under a cap on memory give what they give when mapped, and read no more than they must. */
#include <unistd.h>

#include "disk_support.h"
#include "sample.h"

enum { IDS = 700, BAGS = 7 };

static void *lookups_on(const mbd_table *table, const int64_t *ids, const float *floats,
                        int64_t *bytes) {
    const mbd_table_info *info = mbd_table_describe(table);
    *bytes = (IDS + 3 * BAGS + 2) * info->width * 8;
    double *out = memset(guarded(*bytes, true), 0, (size_t)*bytes);
    EXPECT_OK(mbd_gather(table, mbd_ids64(ids, IDS), NULL, out, &test_error));
    double *next = out + IDS * info->width;
    mbd_bag_options bags = {.size = sizeof bags,
                            .offsets = mbd_ids64((int64_t[BAGS]){0, 0, 3, 40, 41, 600, 700}, BAGS),
                            .weights = floats};
    EXPECT_OK(mbd_bag(table, mbd_ids64(ids, IDS), &bags, next, &test_error));
    bags = (mbd_bag_options){.size = sizeof bags,
                             .bags = BAGS,
                             .mode = MBD_BAG_MAX,
                             .has_padding = true,
                             .padding_id = 1};
    EXPECT_OK(mbd_bag(table, mbd_ids64(ids, IDS), &bags, next += BAGS * info->width, &test_error));
    EXPECT_OK(mbd_gated_mean(table, mbd_ids64(ids, IDS), BAGS, floats, floats, NULL,
                             (float *)(next += BAGS * info->width), &test_error));
    EXPECT_OK(mbd_table_read(table, info->rows - 2, 2, MBD_FORMAT_AUTO, next + BAGS * info->width,
                             &test_error));
    return out;
}

static void expect_same_lookups(const mbd_table *wanted, mbd_table *got) {
    const mbd_table_info *info = mbd_table_describe(wanted);
    int64_t *ids = room_for(MBD_I64, IDS);
    for (int i = 0; i < IDS; i++)
        ids[i] = random_below(4) ? random_below(info->rows) : 1;
    const float *floats = random_floats(IDS + BAGS * info->width);
    int64_t bytes = 0;
    const void *expected = lookups_on(wanted, ids, floats, &bytes);
    /* The second time, many rows are in the hot tier. */
    assert_memory_equal(lookups_on(got, ids, floats, &bytes), expected, bytes);
    assert_memory_equal(lookups_on(got, ids, floats, &bytes), expected, bytes);
    mbd_table_close(got);
}

/* A cap whose window is longer than the longest run of rows, and shorter than a call. */
static int64_t modest_cap(const mbd_table *table) {
    const mbd_table_info *info = mbd_table_describe(table);
    return 4 * (32768 + 2 * 280 *
                            (info->row_bytes +
                             (info->scale ? mbd_table_describe(info->scale)->row_bytes : 0) + 92));
}

static void check_sample(mbd_format format, int64_t width, sample_scale scale) {
    sample made = sample_make(format, 300, width, LAYOUT_DENSE, scale);
    mbd_table *slotted = NULL;
    EXPECT_OK(mbd_table_pack(made.table, MBD_FOR_DISK, &slotted, &test_error));
    EXPECT_OK(mbd_table_save(made.table, "plain.safetensors", NULL, &test_error));
    EXPECT_OK(mbd_table_save(slotted, "slots.safetensors", NULL, &test_error));
    mbd_table_close(slotted);
    expect_same_lookups(made.table, open_capped("plain.safetensors", modest_cap(made.table)));
    expect_same_lookups(made.table, open_capped("slots.safetensors", modest_cap(made.table)));
    expect_same_lookups(made.table, must_open_table("slots.safetensors", NULL));
    sample_free(&made);
}

static void check_format(mbd_format format) {
    check_sample(format, 1 + random_below(90), (sample_scale)0);
    check_sample(format, 1 + random_below(90), (sample_scale)(1 + random_below(SCALES - 1)));
}

/* Whole vectors of such rows are summed as integers, which rounds less often. */
TEST(bytes_with_one_scale_give_the_same_bits_from_disk) {
    check_sample(MBD_I8, 128, SCALE_TABLE);
    check_sample(MBD_U8, 96, SCALE_TABLE);
}

TEST(every_format_gives_the_same_bits_from_disk) {
    for (int format = MBD_FORMAT_AUTO + 1; format < MBD_FORMAT_END; format++)
        check_format((mbd_format)format);
}

DISK_TEST(any_cap_works_or_says_what_it_needs) {
    unsigned seed = 1;
    expect_refusal(NUMBERED, OPEN_WITH(.memory = 1000), MBD_ERROR_ARGUMENT, "needs at least 16384");
    expect_refusal(NUMBERED, OPEN_WITH(.memory = -1), MBD_ERROR_ARGUMENT, "-1 bytes");
    for (int64_t memory = 16384; memory < 100 << 20; memory *= 7) {
        mbd_table *table = open_capped(NUMBERED, memory);
        EXPECT_OK(gather_numbered(table, &seed, 1000, &test_error));
        EXPECT_OK(gather_numbered(table, &seed, 1000, &test_error));
        assert_int_equal(stats_of(table).lookups, 2000);
        assert_true(stats_of(table).hot_rows * stats_of(table).hot_row_bytes <= memory);
        mbd_table_close(table);
    }
}

TEST(the_least_cap_that_is_named_will_do_with_a_scale) {
    sample made = sample_make(MBD_I8, 100, 32, LAYOUT_DENSE, SCALE_ROW);
    EXPECT_OK(mbd_table_save(made.table, "scaled.safetensors", NULL, &test_error));
    expect_refusal("scaled.safetensors", OPEN_WITH(.memory = 100), MBD_ERROR_ARGUMENT,
                   "needs at least 16384");
    mbd_table *table = open_capped("scaled.safetensors", 16384);
    expect_same_values(made.table, table);
    mbd_table_close(table);
    expect_refusal("scaled.safetensors", OPEN_WITH(.memory = 16383), MBD_ERROR_ARGUMENT,
                   "needs at least 16384");
    sample_free(&made);
}

/* Over so many windows, some begin in the slot with which the one before ended. */
TEST(a_slot_that_gets_another_row_gets_its_scale_too) {
    enum { MANY = 40000, WIDTH = 8 };
    sample made = sample_make(MBD_I8, 2000, WIDTH, LAYOUT_DENSE, SCALE_ROW);
    EXPECT_OK(mbd_table_save(made.table, "scaled.safetensors", NULL, &test_error));
    mbd_table *table = open_capped("scaled.safetensors", 16384);
    int64_t *ids = room_for(MBD_I64, MANY);
    for (int i = 0; i < MANY; i++)
        ids[i] = random_below(2000);
    float *wanted = room_for(MBD_F32, MANY * WIDTH);
    float *got = room_for(MBD_F32, MANY * WIDTH);
    EXPECT_OK(mbd_gather(made.table, mbd_ids64(ids, MANY), NULL, wanted, &test_error));
    EXPECT_OK(mbd_gather(table, mbd_ids64(ids, MANY), NULL, got, &test_error));
    assert_memory_equal(got, wanted, sizeof(float) * MANY * WIDTH);
    mbd_table_close(table);
    sample_free(&made);
}

TEST(capped_tables_are_not_joined) {
    write_numbered();
    mbd_table *table = open_capped(NUMBERED, 16384);
    mbd_table *joined = NULL;
    EXPECT_ERROR(mbd_table_join((const mbd_table *[]){table, table}, 2, &joined, &test_error),
                 MBD_ERROR_UNSUPPORTED, "its own cap on memory");
    mbd_table_close(table);
}

TEST(scans_read_every_kind_of_spacing) {
    static const int64_t widths[] = {3, 700, 9000};
    for (size_t i = 0; i < LENGTH(widths); i++) {
        sample made = sample_make(MBD_I8, 100000 / widths[i], widths[i], LAYOUT_DENSE, SCALE_ROW);
        mbd_table *slotted = NULL;
        EXPECT_OK(mbd_table_pack(made.table, MBD_FOR_DISK, &slotted, &test_error));
        for (int in_slots = 0; in_slots < 2; in_slots++) {
            EXPECT_OK(mbd_table_save(in_slots ? slotted : made.table, "t.safetensors", NULL,
                                     &test_error));
            mbd_table *table = open_capped("t.safetensors", 256 << 10);
            expect_same_values(made.table, table);
            mbd_table_close(table);
        }
        mbd_table_close(slotted);
        sample_free(&made);
    }
}

TEST(a_bag_may_be_far_longer_than_the_window) {
    write_numbered();
    mbd_table *table = open_capped(NUMBERED, 16384);
    int64_t ids[900];
    for (size_t i = 0; i < LENGTH(ids); i++)
        ids[i] = i % 3 ? -1 : (int64_t)i / 3;
    const mbd_bag_options options = {
        .size = sizeof options, .bags = 1, .has_padding = true, .padding_id = -1};
    float sum[NUMBERED_WIDTH];
    EXPECT_OK(mbd_bag(table, mbd_ids64(ids, LENGTH(ids)), &options, sum, &test_error));
    assert_true(sum[1] == 299 * 150 * NUMBERED_WIDTH + 300);
    assert_int_equal(stats_of(table).lookups, 300);
    ids[800] = NUMBERED_ROWS;
    EXPECT_ERROR(mbd_bag(table, mbd_ids64(ids, LENGTH(ids)), &options, sum, &test_error),
                 MBD_ERROR_INDEX, "id 20000 at position 800");
    const mbd_gather_options halves = {.size = sizeof halves, .out_format = MBD_F16};
    EXPECT_ERROR(mbd_gather(table, mbd_ids32((int32_t[]){9999}, 1), &halves, sum, &test_error),
                 MBD_ERROR_ARGUMENT, "row 9999, column 0");
    mbd_table_close(table);
}

TEST(pieces_byte_orders_and_products_work_from_disk) {
    write_safetensors("a.safetensors", NULL,
                      TENSORS({"p.shard_1.weight", "I8", "1,2", U8S(5, 6)},
                              {"p.weight_scale", "F32", "3", F32S(1, 2, 4)}));
    write_safetensors("b.safetensors", NULL,
                      TENSORS({"p.shard_0.weight", "I8", "2,2", U8S(1, 2, 3, 4)}));
    mbd_table *table = open_capped(".", 1 << 20);
    expect_table_values(table, F32S(1, 2, 6, 8, 20, 24));
    float out[6];
    EXPECT_OK(mbd_gather(table, mbd_ids32((int32_t[]){2, 0, 1}, 3), NULL, out, &test_error));
    assert_memory_equal(out, ((float[]){20, 24, 1, 2, 6, 8}), sizeof out);
    mbd_gemv_options options = {.size = sizeof options, .exact = true};
    EXPECT_OK(mbd_gemv(table, mbd_vectors_f32((float[]){1, 1}, 1, 2), &options, out, &test_error));
    options.transpose = true;
    EXPECT_OK(
        mbd_gemv(table, mbd_vectors_f32((float[]){1, 1, 1}, 1, 3), &options, out + 3, &test_error));
    assert_memory_equal(out, ((float[]){3, 14, 44, 27, 34}), 5 * sizeof *out);
    EXPECT_ERROR(mbd_table_save(table, "b.safetensors", NULL, &test_error), MBD_ERROR_ARGUMENT,
                 "input");
    mbd_table_close(table);

    write_npy("big.npy", 1, "{'descr': '>i2', 'fortran_order': False, 'shape': (2, 2), }\n",
              U8S(0, 1, 1, 0, 0, 2, 255, 255));
    table = open_capped("big.npy", 1 << 20);
    expect_table_values(table, F32S(1, 256, 2, -1));
    EXPECT_OK(mbd_gather(table, mbd_ids32((int32_t[]){1, 0}, 2), NULL, out, &test_error));
    assert_memory_equal(out, ((float[]){2, -1, 1, 256}), 4 * sizeof *out);
    mbd_table_close(table);
    write_npy("columns.npy", 1, "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 2), }\n",
              U8S(1, 2, 3, 4));
    expect_refusal("columns.npy", OPEN_WITH(.memory = 1 << 20), MBD_ERROR_UNSUPPORTED,
                   "column-major");
}

static int next_descriptor(void) {
    const int descriptor = dup(STDERR_FILENO);
    assert_int_equal(close(descriptor), 0);
    return descriptor;
}

TEST(a_copy_in_memory_keeps_no_descriptors) {
    write_numbered();
    const int before = next_descriptor();
    mbd_table *table = open_capped(NUMBERED, 1 << 20);
    mbd_table *copy = NULL;
    EXPECT_OK(mbd_table_pack(table, MBD_FOR_LOOKUP, &copy, &test_error));
    mbd_table_close(table);
    assert_int_equal(next_descriptor(), before);
    EXPECT_ERROR(mbd_table_save(copy, NUMBERED, NULL, &test_error), MBD_ERROR_ARGUMENT, "input");
    mbd_table_close(copy);
}

static int64_t reads_for(const mbd_table *table, int64_t first, int64_t step, int64_t count) {
    int64_t *ids = room_for(MBD_I64, count);
    for (int64_t i = 0; i < count; i++)
        ids[i] = first + i * step;
    const int64_t before = stats_of(table).reads;
    EXPECT_OK(mbd_gather(table, mbd_ids64(ids, count), NULL,
                         room_for(MBD_F32, count * mbd_table_describe(table)->width), &test_error));
    release_guarded();
    return stats_of(table).reads - before;
}

DISK_TEST(repeats_and_neighbours_share_a_read) {
    mbd_table *table = must_open_table(NUMBERED, OPEN_WITH(.memory = 1 << 20, .no_hot_tier = true));
    assert_int_equal(reads_for(table, 77, 0, 500), 1);
    assert_int_equal(reads_for(table, 77, 0, 500), 1);
    assert_int_equal(reads_for(table, 519, -1, 20), 1);
    assert_int_equal(reads_for(table, 0, 100, 200), 200);
    assert_int_equal(stats_of(table).hits, 0);
    EXPECT_ERROR(mbd_table_preload(table, mbd_ids32(NULL, 0), &test_error), MBD_ERROR_ARGUMENT,
                 "no hot tier");
    mbd_table_close(table);
}

TEST(hot_rows_outlast_a_scan) {
    write_numbered();
    for (int preloaded = 0; preloaded < 2; preloaded++) {
        mbd_table *table = open_capped(NUMBERED, 512 << 10);
        int32_t hot[200];
        for (size_t i = 0; i < LENGTH(hot); i++)
            hot[i] = 100 * (int32_t)i;
        if (preloaded)
            EXPECT_OK(mbd_table_preload(table, mbd_ids32(hot, LENGTH(hot)), &test_error));
        else
            assert_int_equal(reads_for(table, 0, 100, 200), 200);
        assert_int_equal(reads_for(table, 0, 100, 200), 0);
        assert_true(stats_of(table).hot_rows < NUMBERED_ROWS / 8);
        assert_true(reads_for(table, 0, 1, NUMBERED_ROWS) > 0);
        assert_int_equal(reads_for(table, 0, 100, 200), 0);
        mbd_table_close(table);
    }
}

TEST(new_hot_rows_soon_replace_old_ones) {
    write_numbered();
    mbd_table *table = open_capped(NUMBERED, 512 << 10);
    const int64_t room = stats_of(table).hot_rows;
    for (int round = 0; round < 5; round++)
        (void)reads_for(table, 0, 1, room);
    for (int round = 0; round < 8; round++)
        (void)reads_for(table, room, 1, room / 2);
    const int64_t hits = stats_of(table).hits;
    (void)reads_for(table, room, 1, room / 2);
    assert_in_range(stats_of(table).hits - hits, room / 2 * 9 / 10, room / 2);
    mbd_table_close(table);
}

TEST(repeated_ids_do_not_cut_a_preload_short) {
    write_numbered();
    mbd_table *table = open_capped(NUMBERED, 64 << 10);
    static const int32_t ids[2001] = {[2000] = 9999};
    EXPECT_OK(mbd_table_preload(table, mbd_ids32(ids, LENGTH(ids)), &test_error));
    assert_int_equal(reads_for(table, 9999, 0, 1), 0);
    mbd_table_close(table);
}

TEST(a_table_packed_for_disk_takes_one_sector_a_row) {
    sample made = sample_make(MBD_FP8_E4M3, 9000, 256, LAYOUT_DENSE, SCALE_ODD_BLOCK);
    mbd_table *slotted = NULL;
    EXPECT_OK(mbd_table_pack(made.table, MBD_FOR_DISK, &slotted, &test_error));
    EXPECT_OK(mbd_table_save(made.table, "plain.safetensors", NULL, &test_error));
    EXPECT_OK(mbd_table_save(slotted, "slots.safetensors", NULL, &test_error));
    EXPECT_ERROR(mbd_table_save(slotted, "slots.gguf", NULL, &test_error), MBD_ERROR_ARGUMENT,
                 "must be saved as .safetensors");
    mbd_table_close(slotted);

    /* A whole-model copy keeps the slots, and a conversion gives an ordinary tensor. */
    mbd_file *file = must_open_file("slots.safetensors");
    assert_int_equal(listed_tensor(file, "weight").format, MBD_FP8_E4M3);
    EXPECT_OK(mbd_file_save(file, "kept.gguf", NULL, NULL, &test_error));
    EXPECT_OK(
        mbd_file_save(file, "converted.npy", SAVE_WITH(.format = MBD_F32), NULL, &test_error));
    mbd_file_close(file);
    static const char *const copies[] = {"kept.gguf", "converted.npy"};
    for (size_t i = 0; i < LENGTH(copies); i++) {
        mbd_table *copy = must_open_table(copies[i], NULL);
        expect_same_values(made.table, copy);
        mbd_table_close(copy);
    }
    sample_free(&made);

    mbd_table *plain = open_capped("plain.safetensors", 1 << 20);
    slotted = open_capped("slots.safetensors", 1 << 20);
    assert_int_equal(reads_for(plain, 0, 90, 100), 200);
    assert_int_equal(reads_for(slotted, 0, 90, 100), 100);
    assert_true(stats_of(slotted).read_bytes <= 100 * 512 ||
                stats_of(slotted).read_bytes == 100 * 4096);
    mbd_table_close(plain);
    mbd_table_close(slotted);
}

TEST(lying_slots_are_refused) {
    static const char *const records[] = {
        "[2,5]}", "[3,4]}", "[2,4],\\\"scale_format\\\":\\\"f32\\\",\\\"scale_block\\\":4}",
        "[2,2],\\\"scale_format\\\":\\\"u8\\\",\\\"scale_block\\\":0}"};
    for (size_t i = 0; i < LENGTH(records); i++) {
        char metadata[256];
        (void)snprintf(metadata, sizeof metadata,
                       "{\"membound.version\":\"1\",\"membound.tensors\":\"{\\\"w\\\":{"
                       "\\\"slots\\\":{\\\"format\\\":\\\"i8\\\",\\\"shape\\\":%s}}\"}",
                       records[i]);
        write_safetensors("lie.safetensors", metadata, TENSORS({"w", "U8", "2,4", NULL, 8}));
        expect_refusal("lie.safetensors", NULL, MBD_ERROR_CONTENT, "slots do not fit");
    }
}

static int64_t resident_bytes(void) {
    FILE *file = fopen("/proc/self/statm", "r");
    long pages = 0;
    assert_true(file && fscanf(file, "%*d %ld", &pages) == 1 && fclose(file) == 0);
    return pages * sysconf(_SC_PAGESIZE);
}

DISK_TEST(a_huge_table_stays_within_its_cap) {
#if defined(__SANITIZE_ADDRESS__)
    skip();
#endif
    enum { CAP = 16 << 20, BATCH = 4096, ROWS = 390625000 };
    write_safetensors("huge.safetensors", NULL,
                      TENSORS({"w", "F16", "390625000,256", NULL, 200000000000}));
    static int64_t ids[BATCH];
    float out[256];
    const int64_t before = resident_bytes();
    mbd_table *table = open_capped("huge.safetensors", CAP);
    for (int round = 0; round < 24; round++) {
        for (int i = 0; i < BATCH; i++)
            ids[i] = random_below(ROWS);
        EXPECT_OK(mbd_bag(table, mbd_ids64(ids, BATCH), NULL, out, &test_error));
    }
    assert_in_range(resident_bytes() - before, CAP / 2, CAP + (4 << 20));
    mbd_table_close(table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(a_huge_table_stays_within_its_cap),
        FILE_TEST(every_format_gives_the_same_bits_from_disk),
        FILE_TEST(bytes_with_one_scale_give_the_same_bits_from_disk),
        FILE_TEST(any_cap_works_or_says_what_it_needs),
        FILE_TEST(the_least_cap_that_is_named_will_do_with_a_scale),
        FILE_TEST(a_slot_that_gets_another_row_gets_its_scale_too),
        FILE_TEST(capped_tables_are_not_joined),
        FILE_TEST(scans_read_every_kind_of_spacing),
        FILE_TEST(a_bag_may_be_far_longer_than_the_window),
        FILE_TEST(pieces_byte_orders_and_products_work_from_disk),
        FILE_TEST(a_copy_in_memory_keeps_no_descriptors),
        FILE_TEST(repeats_and_neighbours_share_a_read),
        FILE_TEST(hot_rows_outlast_a_scan),
        FILE_TEST(new_hot_rows_soon_replace_old_ones),
        FILE_TEST(repeated_ids_do_not_cut_a_preload_short),
        FILE_TEST(a_table_packed_for_disk_takes_one_sector_a_row),
        FILE_TEST(lying_slots_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
