/* Many callers on one table under a cap. This also runs under ThreadSanitizer. */
#include <poll.h>
#include <pthread.h>

#include "disk_support.h"
#include "table/store.h"

enum { CALLERS = 6, ROUNDS = 25, COUNT = 150 };

typedef struct caller {
    mbd_table *table;
    unsigned seed;
    bool failed;
} caller;

static bool submit_and_end(caller *self, int how) {
    int64_t ids[COUNT];
    int64_t kept[COUNT];
    float rows[COUNT * NUMBERED_WIDTH];
    draw_numbered_ids(&self->seed, ids, COUNT);
    memcpy(kept, ids, sizeof ids);
    mbd_request *request = NULL;
    if (mbd_gather_submit(self->table, mbd_ids64(ids, COUNT), NULL, rows, &request, NULL) != MBD_OK)
        return false;
    memset(ids, 0xff, sizeof ids);
    bool right = gather_numbered(self->table, &self->seed, how ? COUNT / 3 : COUNT, NULL) == MBD_OK;
    if (how == 1) {
        mbd_request_cancel(request);
        return right;
    }
    struct pollfd waiter = {.events = POLLIN};
    if (how == 2)
        right &= mbd_request_descriptor(request, &waiter.fd, NULL) == MBD_OK &&
                 poll(&waiter, 1, -1) == 1 && mbd_request_ready(request);
    return mbd_request_wait(request, NULL) == MBD_OK && are_numbered_rows(rows, kept, COUNT) &&
           right;
}

static void *call_often(void *context) {
    caller *self = context;
    for (int round = 0; round < ROUNDS; round++) {
        mbd_disk_stats stats;
        self->failed |=
            !submit_and_end(self, round % 3) || !mbd_table_disk_stats(self->table, &stats);
    }
    return NULL;
}

static void run_callers(mbd_table *table) {
    caller callers[CALLERS];
    pthread_t threads[CALLERS];
    for (unsigned i = 0; i < CALLERS; i++) {
        callers[i] = (caller){table, i, false};
        assert_int_equal(pthread_create(&threads[i], NULL, call_often, &callers[i]), 0);
    }
    for (int i = 0; i < CALLERS; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_false(callers[i].failed);
    }
    mbd_table_close(table);
}

DISK_TEST(callers_share_one_lane) {
    run_callers(open_capped(NUMBERED, 128 << 10));
}

/* Lanes come only with a large cap, which would hold the whole table. So the hot tier is made to
 * evict under them by using only a few of its sets. */
DISK_TEST(callers_in_several_lanes_evict_around_one_another) {
    mbd_table *table = open_capped(NUMBERED, 128 << 20);
    assert_int_equal(table->store->lane_count, MBD_MOST_LANES);
    table->store->hot.slots = 16 * MBD_HOT_WAYS;
    run_callers(table);
}

TEST(requests_work_on_mapped_tables_too) {
    write_numbered();
    caller self = {must_open_table(NUMBERED, NULL), 1, false};
    for (int how = 0; how < 3; how++)
        assert_true(submit_and_end(&self, how));
    float row[NUMBERED_WIDTH];
    mbd_request *request = NULL;
    EXPECT_ERROR(mbd_gather_submit(self.table, mbd_ids32((int32_t[]){-1}, 1), NULL, row, &request,
                                   &test_error),
                 MBD_ERROR_INDEX, "id -1 at position 0");
    assert_null(request);
    mbd_table_close(self.table);
}

DISK_TEST(a_table_may_be_closed_with_reads_in_flight) {
    enum { REQUESTS = 8 };
    static int64_t ids[REQUESTS][COUNT];
    static float rows[REQUESTS][COUNT * NUMBERED_WIDTH];
    mbd_request *requests[REQUESTS];
    unsigned seed = 1;
    mbd_table *table = open_capped(NUMBERED, 1 << 20);
    for (int i = 0; i < REQUESTS; i++) {
        draw_numbered_ids(&seed, ids[i], COUNT);
        EXPECT_OK(mbd_gather_submit(table, mbd_ids64(ids[i], COUNT), NULL, rows[i], &requests[i],
                                    &test_error));
    }
    mbd_table_close(table);
    for (int i = REQUESTS - 1; i >= 0; i--) {
        EXPECT_OK(mbd_request_wait(requests[i], &test_error));
        assert_true(are_numbered_rows(rows[i], ids[i], COUNT));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(callers_share_one_lane),
        FILE_TEST(callers_in_several_lanes_evict_around_one_another),
        FILE_TEST(requests_work_on_mapped_tables_too),
        FILE_TEST(a_table_may_be_closed_with_reads_in_flight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
