/* Ranking rows, and predicted hits beside those of a real table under a cap. */
#include "disk_support.h"

enum { BATCH = 50, LOOKUPS = 200 * BATCH, CAP = 400 << 10 };

static mbd_lookups from_ids(const int64_t *ids, int64_t count, int64_t batch) {
    mbd_lookups lookups = MBD_LOOKUPS_INIT;
    lookups.ids = mbd_ids64(ids, count);
    lookups.batch = batch;
    return lookups;
}

static mbd_hits predict(const mbd_lookups *lookups, int64_t cache_rows) {
    mbd_curve_options options = MBD_CURVE_OPTIONS_INIT;
    options.sizes = &cache_rows;
    options.size_count = 1;
    mbd_curve curve;
    EXPECT_OK(mbd_predict_hits(lookups, &options, &curve, &test_error));
    mbd_ranking_free(&curve.ranking);
    return curve.points[0];
}

/* Row r comes about as often as 1 / r. */
static int64_t *skewed_ids(void) {
    static int64_t ids[LOOKUPS];
    for (int i = 0; i < LOOKUPS; i++)
        ids[i] =
            (int64_t)pow(NUMBERED_ROWS - 1, fabs((double)random_float())) * 7919 % NUMBERED_ROWS;
    return ids;
}

TEST(rows_are_ranked_by_use_and_then_by_number) {
    const int64_t *ids = skewed_ids();
    mbd_lookups lookups = from_ids(ids, LOOKUPS, 0);
    lookups.has_padding = true;
    lookups.padding_id = ids[0];
    static int64_t uses[NUMBERED_ROWS];
    int64_t left = 0;
    for (int i = 0; i < LOOKUPS; i++) {
        uses[ids[i]] += ids[i] != ids[0];
        left += ids[i] != ids[0];
    }
    mbd_ranking ranking;
    EXPECT_OK(mbd_rank_rows(&lookups, &ranking, &test_error));
    assert_int_equal(ranking.lookups, left);
    for (int64_t i = 0; i < ranking.count; i++) {
        assert_int_equal(ranking.uses[i], uses[ranking.rows[i]]);
        left -= ranking.uses[i];
        assert_true(
            i == 0 || ranking.uses[i - 1] > ranking.uses[i] ||
            (ranking.uses[i - 1] == ranking.uses[i] && ranking.rows[i - 1] < ranking.rows[i]));
    }
    assert_int_equal(left, 0);
    mbd_ranking_free(&ranking);
}

TEST(repeats_in_a_batch_are_misses_and_later_ones_are_hits) {
    const int64_t ids[] = {5, 5, 5, 9, 5, 9};
    const mbd_lookups singly = from_ids(ids, 6, 0);
    const mbd_lookups by_threes = from_ids(ids, 6, 3);
    assert_int_equal(predict(&singly, 8).cold, 4);
    const mbd_hits hits = predict(&by_threes, 15);
    assert_true(hits.cache_rows == 8 && hits.cold == 1 && hits.preloaded == 6 &&
                hits.best_fixed == 6);
}

/* Keeping the most recent rows would lose every hot row to each scan, and have no hits after it. */
TEST(hot_rows_outlast_a_scan_of_twenty_times_the_cache) {
    enum { CACHE = 1024, HOT = 256, SCAN = 20 * CACHE, TOTAL = 2 * HOT + SCAN + HOT };
    static int64_t ids[TOTAL];
    for (int i = 0; i < TOTAL; i++)
        ids[i] = i >= 2 * HOT && i < 2 * HOT + SCAN ? 1000000 + i : i % HOT * 977;
    const mbd_lookups lookups = from_ids(ids, TOTAL, 64);
    assert_int_equal(predict(&lookups, CACHE).cold, 2 * HOT);
}

TEST(the_policy_follows_a_change_of_hot_rows) {
    enum { CACHE = 1024, HOT = 512, ROUNDS = 100, PHASE = HOT * ROUNDS };
    static int64_t ids[4 * PHASE];
    for (int i = 0; i < 4 * PHASE; i++)
        ids[i] = i / PHASE * 100000 + random_below(HOT);
    const mbd_lookups lookups = from_ids(ids, 4 * PHASE, 16);
    const mbd_hits hits = predict(&lookups, CACHE);
    assert_true(hits.cold > 0.75 * 4 * PHASE && hits.best_fixed < 0.6 * 4 * PHASE);
}

static mbd_disk_stats run_batches(const mbd_table *table, const int64_t *ids) {
    static float rows[BATCH * NUMBERED_WIDTH];
    for (int first = 0; first < LOOKUPS; first += BATCH) {
        EXPECT_OK(mbd_gather(table, mbd_ids64(ids + first, BATCH), NULL, rows, &test_error));
        assert_true(are_numbered_rows(rows, ids + first, BATCH));
    }
    return stats_of(table);
}

TEST(a_trace_predicts_the_hits_of_a_real_table) {
    write_numbered();
    const int64_t *ids = skewed_ids();
    mbd_table *table = open_capped(NUMBERED, CAP);
    mbd_trace *trace = NULL;
    EXPECT_OK(mbd_trace_create("run.trace", &trace, &test_error));
    EXPECT_OK(mbd_table_record(table, trace, "numbered", &test_error));
    const mbd_disk_stats cold = run_batches(table, ids);
    EXPECT_OK(mbd_trace_close(trace, &test_error));
    mbd_table_close(table);

    mbd_lookups lookups = MBD_LOOKUPS_INIT;
    lookups.trace = "run.trace";
    table = open_capped(NUMBERED, CAP);
    EXPECT_OK(mbd_table_preload_used(table, &lookups, &test_error));
    const mbd_disk_stats preloaded = run_batches(table, ids);
    mbd_table_close(table);

    const mbd_hits hits = predict(&lookups, cold.hot_rows);
    assert_int_equal(hits.cache_bytes, cold.hot_rows * cold.hot_row_bytes);
    assert_int_equal(hits.cold, cold.hits);
    /* The tier preloads a few rows at a time in order of row, so a few ties fall otherwise. */
    assert_in_range(hits.preloaded, preloaded.hits - LOOKUPS / 200, preloaded.hits + LOOKUPS / 200);
    assert_true(hits.cold < hits.preloaded && hits.best_fixed < LOOKUPS);
}

static bool refuse(void *context, uint64_t done, uint64_t total) {
    (void)context;
    (void)done;
    (void)total;
    return false;
}

TEST(wrong_lookups_are_refused) {
    static int64_t ids[100000];
    mbd_lookups lookups = from_ids(ids, LENGTH(ids), 0);
    mbd_curve curve;
    lookups.progress.report = refuse;
    EXPECT_ERROR(mbd_predict_hits(&lookups, NULL, &curve, &test_error), MBD_ERROR_CANCELLED, "");
    lookups = from_ids(ids, 3, 0);
    ids[2] = INT64_MAX;
    EXPECT_ERROR(mbd_predict_hits(&lookups, NULL, &curve, &test_error), MBD_ERROR_INDEX, "is past");
    ids[1] = -1;
    EXPECT_ERROR(mbd_predict_hits(&lookups, NULL, &curve, &test_error), MBD_ERROR_INDEX,
                 "id -1 at position 1");
    lookups.ids.format = MBD_F32;
    EXPECT_ERROR(mbd_predict_hits(&lookups, NULL, &curve, &test_error), MBD_ERROR_ARGUMENT, "i32");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_are_ranked_by_use_and_then_by_number),
        cmocka_unit_test(repeats_in_a_batch_are_misses_and_later_ones_are_hits),
        cmocka_unit_test(hot_rows_outlast_a_scan_of_twenty_times_the_cache),
        cmocka_unit_test(the_policy_follows_a_change_of_hot_rows),
        FILE_TEST(a_trace_predicts_the_hits_of_a_real_table),
        cmocka_unit_test(wrong_lookups_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
