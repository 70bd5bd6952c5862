/* Sharing a cap on memory out, and keeping a store whole across a fork. */
#include "table/store.h"

#include <membound/parts.h>
#include <stdlib.h>

#include "table/stream.h"

enum {
    LANE_BYTES = 8 << 20, /* with which a lane keeps the disk busy */
    LEAST_WINDOW = 8,
    MOST_WINDOW = 65536,
};

/* What a lane needs for each row of its window, besides the slot. */
#define BOOKKEEPING_BYTES \
    ((int64_t)(sizeof(int64_t) + sizeof(int32_t) + sizeof(mbd_miss) + 2 * sizeof(mbd_extent)))

/* Every store is locked across a fork, so that the child finds its hot tier whole. */
static pthread_mutex_t stores_lock = PTHREAD_MUTEX_INITIALIZER;
static mbd_store *stores;

static void before_fork(void) {
    (void)pthread_mutex_lock(&stores_lock);
    for (mbd_store *store = stores; store; store = store->next)
        (void)pthread_mutex_lock(&store->lock);
}

static void after_fork(void) {
    for (mbd_store *store = stores; store; store = store->next)
        (void)pthread_mutex_unlock(&store->lock);
    (void)pthread_mutex_unlock(&stores_lock);
}

/* The threads that held lanes, or waited for them, are gone. */
static void after_fork_in_child(void) {
    for (mbd_store *store = stores; store; store = store->next) {
        store->lane_is_free = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
        for (int i = 0; i < store->lane_count; i++) {
            mbd_lane *lane = &store->lanes[i];
            /* Its queue may be half way through starting or stopping. */
            lane->queue = lane->taken ? NULL : lane->queue;
            lane->taken = lane->holds_rows = lane->seeds = false;
            lane->fetched = 0;
        }
    }
    after_fork();
}

static void watch_forks(void) {
    (void)pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static int64_t slot_bytes_of(const mbd_table *table) {
    return mbd_max(mbd_encoded_row_bytes(table), 1);
}

int64_t mbd_store_least_memory(const mbd_table *table) {
    const int64_t slot_bytes = slot_bytes_of(table);
    return 2 * mbd_max(mbd_read_buffer_bytes(slot_bytes),
                       LEAST_WINDOW * (slot_bytes + BOOKKEEPING_BYTES));
}

/* Shares the cap out among the lanes and the hot tier. */
static mbd_status plan(mbd_store *store, const mbd_open_options *options, int64_t spent,
                       mbd_error *error) {
    const mbd_table *table = store->table;
    const int64_t buffer_bytes = mbd_read_buffer_bytes(store->slot_bytes);
    const int64_t row_bytes = store->slot_bytes + BOOKKEEPING_BYTES;
    const int64_t least = mbd_store_least_memory(table);
    const int64_t budget = options->memory - spent;
    if (budget < least)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a cap of %" PRId64
                        " bytes is too small for one batch of its rows: it needs at least %" PRId64,
                        options->memory, least);
    const bool hot = !options->no_hot_tier && table->info.rows <= MBD_HOT_MOST_ROWS;
    /* In a window that holds a whole run of rows, they are summed as they are in memory. */
    const int64_t full_lane = mbd_max(mbd_max(LANE_BYTES, least), 2 * MBD_RUN * row_bytes);
    const int64_t for_lanes =
        mbd_max(least, hot ? mbd_min(budget / 4, MBD_MOST_LANES * full_lane) : budget);
    store->lane_count = (int)mbd_max(1, mbd_min(for_lanes / full_lane, MBD_MOST_LANES));
    const int64_t lane_bytes = for_lanes / store->lane_count;
    store->depth = (int)mbd_min(lane_bytes / 2 / buffer_bytes, MBD_MOST_READS);
    store->window = mbd_min((lane_bytes - store->depth * buffer_bytes) / row_bytes, MOST_WINDOW);
    /* Twice the table's rows, since some sets fill before others. */
    const int64_t wanted =
        mbd_min(2 * table->info.rows + MBD_HOT_WAYS, INT32_MAX - MBD_MOST_LANES * MOST_WINDOW);
    store->stats.hot_row_bytes = store->slot_bytes + MBD_HOT_ENTRY_BYTES;
    store->hot.slots = hot ? mbd_min((budget - for_lanes) / store->stats.hot_row_bytes, wanted) /
                                 MBD_HOT_WAYS * MBD_HOT_WAYS
                           : 0;
    return MBD_OK;
}

static mbd_status make_slots(mbd_store *store, mbd_error *error) {
    const mbd_table *table = store->table;
    const int64_t count = store->hot.slots + store->lane_count * store->window;
    MBD_TRY(mbd_pages_reserve(count * store->slot_bytes, &store->slot_pages, error));
    MBD_TRY(mbd_pages_reserve(store->hot.slots * MBD_HOT_ENTRY_BYTES, &store->entry_pages, error));
    store->hot.entries = (uint64_t *)store->entry_pages->data;
    return mbd_table_of_slots(&table->info,
                              table->scale ? table->scale->info.format : MBD_FORMAT_AUTO,
                              (mbd_strided_rows){store->slot_pages->data, store->slot_bytes, count},
                              &store->slots, error);
}

static mbd_status make_lanes(mbd_store *store, mbd_error *error) {
    for (int i = 0; i < store->lane_count; i++) {
        mbd_lane *lane = &store->lanes[i];
        lane->store = store;
        lane->first_slot = (int32_t)(store->hot.slots + i * store->window);
        lane->rows = malloc((size_t)(store->window * BOOKKEEPING_BYTES));
        if (!lane->rows)
            return MBD_FAIL_MEMORY(error, store->window * BOOKKEEPING_BYTES);
        lane->misses = (mbd_miss *)(lane->rows + store->window);
        lane->extents = (mbd_extent *)(lane->misses + store->window);
        lane->slots = (int32_t *)(lane->extents + 2 * store->window);
    }
    return MBD_OK;
}

mbd_status mbd_store_open(const mbd_table *table, const mbd_open_options *options, int64_t spent,
                          mbd_store **opened, mbd_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, watch_forks);
    mbd_store *store = malloc(sizeof *store);
    if (!store)
        return MBD_FAIL_MEMORY(error, sizeof *store);
    *store = (mbd_store){
        .table = table,
        .slot_bytes = slot_bytes_of(table),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .lane_is_free = PTHREAD_COND_INITIALIZER,
        .stats = {.method = mbd_read_method(), .direct = true, .memory = options->memory}};
    for (size_t i = 0; i < table->info.pieces; i++)
        store->stats.direct &= !table->pieces[i].file || table->pieces[i].file->file.is_direct;
    mbd_status status = plan(store, options, spent, error);
    store->stats.hot_rows = store->hot.slots;
    if (status == MBD_OK)
        status = make_slots(store, error);
    if (status == MBD_OK)
        status = make_lanes(store, error);
    if (status != MBD_OK) {
        mbd_store_close(store);
        return status;
    }
    (void)pthread_mutex_lock(&stores_lock);
    store->next = stores;
    stores = *opened = store;
    (void)pthread_mutex_unlock(&stores_lock);
    return MBD_OK;
}

void mbd_store_close(mbd_store *store) {
    if (!store)
        return;
    (void)pthread_mutex_lock(&stores_lock);
    for (mbd_store **link = &stores; *link; link = &(*link)->next) {
        if (*link == store) {
            *link = store->next;
            break;
        }
    }
    (void)pthread_mutex_unlock(&stores_lock);
    for (int i = 0; i < store->lane_count; i++) {
        mbd_read_queue_close(store->lanes[i].queue);
        free(store->lanes[i].rows);
    }
    mbd_table_close(store->slots);
    mbd_owner_release((mbd_owner *)store->slot_pages);
    mbd_owner_release((mbd_owner *)store->entry_pages);
    free(store);
}

const mbd_table *mbd_store_slots(const mbd_store *store) {
    return store->slots;
}

int64_t mbd_store_window(const mbd_store *store) {
    return store->window;
}

bool mbd_table_disk_stats(const mbd_table *table, mbd_disk_stats *stats) {
    if (!table || !table->store || !stats)
        return false;
    (void)pthread_mutex_lock(&table->store->lock);
    *stats = table->store->stats;
    (void)pthread_mutex_unlock(&table->store->lock);
    return true;
}
