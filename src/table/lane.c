/* Bringing a window of rows into slots: from the hot tier, or from disk. */
#include "table/store.h"
#include "table/stream.h"

enum {
    PROBES_AHEAD = 16,
    COPIES_AHEAD = 8,
    PREFETCHED_BYTES = 4 * MBD_CACHE_LINE,
    BYTES_PER_FAULT_SAVED = 16 << 10,
    FEW_MISSES = 64,
};

mbd_lane *mbd_lane_take(mbd_store *store) {
    (void)pthread_mutex_lock(&store->lock);
    mbd_lane *lane = store->lanes;
    while (lane->taken) {
        if (++lane < store->lanes + store->lane_count)
            continue;
        (void)pthread_cond_wait(&store->lane_is_free, &store->lock);
        lane = store->lanes;
    }
    lane->taken = true;
    (void)pthread_mutex_unlock(&store->lock);
    return lane;
}

int64_t *mbd_lane_rows(mbd_lane *lane) {
    return lane->rows;
}

static uint8_t *slot_at(const mbd_store *store, int64_t slot) {
    return store->slot_pages->data + slot * store->slot_bytes;
}

static mbd_hot_stamps stamps_in_use(const mbd_store *store) {
    mbd_hot_stamps busy = {store->stamp, store->stamp, false};
    for (const mbd_lane *lane = store->lanes; lane < store->lanes + store->lane_count; lane++) {
        if (lane->holds_rows && store->stamp - lane->stamp >= store->stamp - busy.oldest)
            busy.oldest = lane->stamp;
        busy.any |= lane->holds_rows;
    }
    return busy;
}

/* Huge pages from the start would make each of a few early misses clear two megabytes. They pay
 * once the rows would take small faults on a quarter of their memory. */
static void choose_pages(mbd_store *store, int64_t newcomers) {
    const int64_t enough = store->hot.slots * store->slot_bytes / BYTES_PER_FAULT_SAVED;
    if (store->offered <= enough && store->offered + newcomers > enough) {
        mbd_pages_prefer_huge(store->slot_pages);
        mbd_pages_prefer_huge(store->entry_pages);
    }
    store->offered += newcomers;
}

/* Offers the rows that the lane has read to the hot tier, and notes the slot that each gets. */
static void offer_rows(mbd_lane *lane) {
    mbd_hot_set *hot = &lane->store->hot;
    const mbd_hot_stamps busy = stamps_in_use(lane->store);
    for (int64_t i = 0; i < lane->fetched; i++) {
        mbd_miss *read = &lane->misses[i];
        if (i + PROBES_AHEAD < lane->fetched)
            __builtin_prefetch(mbd_hot_ways(hot, read[PROBES_AHEAD].row));
        if (lane->seeds)
            read->place = (int32_t)mbd_hot_seed(hot, read->row, busy);
        else
            read->place =
                read->uses ? (int32_t)mbd_hot_admit(hot, read->row, read->uses - 1, busy) : -1;
    }
}

/* In order, since a later row may have taken an earlier one's slot. */
static void copy_to_hot_slots(const mbd_lane *lane) {
    const mbd_store *store = lane->store;
    for (int64_t i = 0; i < lane->fetched; i++) {
        const int32_t coming = lane->misses[mbd_min(i + COPIES_AHEAD, lane->fetched - 1)].place;
        for (int64_t at = 0; coming >= 0 && at < mbd_min(store->slot_bytes, PREFETCHED_BYTES);
             at += MBD_CACHE_LINE)
            __builtin_prefetch(slot_at(store, coming) + at, 1);
        if (lane->misses[i].place >= 0)
            memcpy(slot_at(store, lane->misses[i].place), slot_at(store, lane->first_slot + i),
                   (size_t)store->slot_bytes);
    }
}

/* Needs the lock. */
static void end_window(mbd_lane *lane) {
    lane->holds_rows = false;
    if (lane->fetched && lane->store->hot.slots) {
        choose_pages(lane->store, lane->fetched);
        offer_rows(lane);
        copy_to_hot_slots(lane);
    }
    lane->fetched = 0;
}

void mbd_lane_give_back(mbd_lane *lane) {
    mbd_store *store = lane->store;
    (void)pthread_mutex_lock(&store->lock);
    end_window(lane);
    lane->taken = lane->seeds = false;
    (void)pthread_cond_signal(&store->lane_is_free);
    (void)pthread_mutex_unlock(&store->lock);
}

/* Gives each hit its slot, and lists the misses. */
static int64_t find_hits(mbd_lane *lane, int64_t count, int64_t repeated) {
    mbd_store *store = lane->store;
    (void)pthread_mutex_lock(&store->lock);
    end_window(lane);
    const uint32_t stamp = lane->stamp = ++store->stamp;
    lane->holds_rows = true;
    mbd_hot_set hot = store->hot;
    int64_t misses = 0;
    int64_t hits = 0;
    for (int64_t i = 0; i < count; i++) {
        if (i + PROBES_AHEAD < count)
            __builtin_prefetch(mbd_hot_ways(&hot, lane->rows[i + PROBES_AHEAD]), 1);
        const bool is_a_use = i >= repeated || lane->seeds;
        lane->slots[i] =
            hot.slots ? (int32_t)mbd_hot_hold(&hot, lane->rows[i], stamp, is_a_use) : -1;
        if (lane->slots[i] < 0)
            lane->misses[misses++] = (mbd_miss){.row = lane->rows[i], .place = (int32_t)i};
        else
            hits += i >= repeated;
    }
    store->stats.lookups += count - repeated;
    store->stats.hits += hits;
    (void)pthread_mutex_unlock(&store->lock);
    return misses;
}

static int compare_misses(const void *a, const void *b) {
    return (((const mbd_miss *)a)->row > ((const mbd_miss *)b)->row) -
           (((const mbd_miss *)a)->row < ((const mbd_miss *)b)->row);
}

/* The disk is idle meanwhile, so many are sorted by radix, with the lane's extents as room. */
static const mbd_miss *sort_misses(mbd_lane *lane, int64_t count) {
    mbd_miss *from = lane->misses;
    if (count <= FEW_MISSES) {
        qsort(from, (size_t)count, sizeof *from, compare_misses);
        return from;
    }
    for (int shift = 0; shift < 64 && lane->store->table->info.rows >> shift; shift += 8) {
        int32_t starts[257] = {0};
        for (int64_t i = 0; i < count; i++)
            starts[(from[i].row >> shift & 255) + 1]++;
        for (int digit = 1; digit < 256; digit++)
            starts[digit] += starts[digit - 1];
        mbd_miss *to = from == lane->misses ? (mbd_miss *)lane->extents : lane->misses;
        for (int64_t i = 0; i < count; i++)
            to[starts[from[i].row >> shift & 255]++] = from[i];
        from = to;
    }
    return from;
}

/* Gives each distinct miss one of the lane's slots, and leaves only those in the list. */
static int64_t assign_slots(mbd_lane *lane, int64_t misses, int64_t repeated) {
    const mbd_miss *sorted = sort_misses(lane, misses);
    int32_t distinct = 0;
    for (int64_t i = 0; i < misses; i++) {
        const mbd_miss next = sorted[i];
        if (distinct == 0 || lane->misses[distinct - 1].row != next.row)
            lane->misses[distinct++] = (mbd_miss){.row = next.row};
        lane->misses[distinct - 1].uses += next.place >= repeated;
        lane->slots[next.place] = lane->first_slot + distinct - 1;
    }
    return distinct;
}

/* Asks for a row that is on disk, copies one that is not, or with `settle` finishes the former. */
static void bring_row(const mbd_table *table, int64_t row, uint8_t *out, bool settle,
                      mbd_extent **extents) {
    const mbd_piece *piece = mbd_piece_of(table, row);
    if (piece->layout != MBD_PIECE_DISK && !settle)
        mbd_copy_rows(table, row, 1, out);
    else if (piece->layout == MBD_PIECE_DISK && settle)
        mbd_disk_settle(piece, out, table->info.row_bytes);
    else if (piece->layout == MBD_PIECE_DISK)
        *(*extents)++ = mbd_row_extent(table, piece, row, out);
}

static int64_t bring_rows(mbd_lane *lane, int64_t count, bool settle) {
    const mbd_table *table = lane->store->table;
    mbd_extent *extents = lane->extents;
    for (int64_t i = 0; i < count; i++) {
        const int64_t row = lane->misses[i].row;
        uint8_t *slot = slot_at(lane->store, lane->first_slot + i);
        bring_row(table, row, slot, settle, &extents);
        if (table->scale)
            bring_row(table->scale, row / table->info.scale_block[0], slot + table->info.row_bytes,
                      settle, &extents);
    }
    return extents - lane->extents;
}

mbd_status mbd_lane_fetch(mbd_lane *lane, int64_t count, int64_t repeated, const int32_t **slots,
                          mbd_error *error) {
    mbd_store *store = lane->store;
    *slots = lane->slots;

    const int64_t misses = find_hits(lane, count, repeated);
    if (misses == 0)
        return MBD_OK;
    if (!lane->queue)
        MBD_TRY(mbd_read_queue_open(store->depth, store->slot_bytes, &lane->queue, error));
    const int64_t distinct = assign_slots(lane, misses, repeated);
    mbd_read_totals totals = {0};
    const mbd_status status = mbd_read_extents(lane->queue, lane->extents,
                                               bring_rows(lane, distinct, false), &totals, error);
    (void)pthread_mutex_lock(&store->lock);
    store->stats.method = totals.method ? totals.method : store->stats.method;
    store->stats.reads += totals.reads;
    store->stats.read_bytes += totals.bytes;
    (void)pthread_mutex_unlock(&store->lock);
    MBD_TRY(status);
    (void)bring_rows(lane, distinct, true);
    lane->fetched = distinct;
    return MBD_OK;
}

mbd_status mbd_table_preload(const mbd_table *table, mbd_ids ids, mbd_error *error) {
    MBD_REQUIRE(table, error);
    mbd_store *store = table->store;
    if (!store || !store->hot.slots)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the table has no hot tier to preload: open it with a cap on memory that "
                        "leaves room for one");
    MBD_TRY(mbd_check_ids("the ids", ids, (mbd_buffer){0}, error));
    MBD_TRY(
        mbd_check_id_values(&(mbd_stream_source){.table = table, .ids = ids}, 0, ids.count, error));
    /* A window's rows are offered in order of row, so it is kept small beside the tier. */
    const int64_t step = mbd_min(store->window, store->hot.slots / 16 + 1);
    mbd_lane *lane = mbd_lane_take(store);
    lane->seeds = true;
    mbd_status status = MBD_OK;
    int64_t to_read = mbd_hot_rows_to_fill(store->hot.slots);
    for (int64_t first = 0; status == MBD_OK && to_read > 0 && first < ids.count; first += step) {
        const int64_t count = mbd_min(step, ids.count - first);
        for (int64_t i = 0; i < count; i++)
            lane->rows[i] = mbd_id_at(ids, first + i);
        const int32_t *slots = NULL;
        status = mbd_lane_fetch(lane, count, count, &slots, error);
        to_read -= lane->fetched;
    }
    mbd_lane_give_back(lane);
    return status;
}
