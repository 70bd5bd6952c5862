#include "table/cold.h"

#include "platform/residency.h"
#include "table/stream.h"

enum {
    SAMPLES = 8,
    /* Lookups that must find all their samples in memory before a cold table counts as warm. */
    CALM_LOOKUPS = 4,
    /* A warm table looks for page faults this often, with each call counting as some ids. */
    IDS_BETWEEN_LOOKS = 16384,
    IDS_PER_CALL = 64,
};

static bool request_row(const mbd_table *table, int64_t row, bool look) {
    const uint8_t *start = mbd_row_address(mbd_piece_of(table, row), row);
    bool absent = false;
    if (look)
        absent = mbd_request_pages_if_absent(start, table->info.row_bytes);
    else
        mbd_request_pages(start, table->info.row_bytes);
    const bool scaled = table->scale && table->scale->info.rows > 1;
    return (scaled && request_row(table->scale, row / table->info.scale_block[0], look)) || absent;
}

void mbd_request_rows(const mbd_table *table, const mbd_ids *ids, int64_t first, int64_t end) {
    for (int64_t position = first; position < end; position++) {
        const int64_t id = mbd_id_at(*ids, position);
        if ((uint64_t)id < (uint64_t)table->info.rows)
            (void)request_row(table, id, false);
    }
}

static bool some_are_absent(const mbd_table *table, const mbd_ids *ids) {
    for (int64_t position = 0; position < ids->count; position += 1 + (ids->count - 1) / SAMPLES) {
        const int64_t id = mbd_id_at(*ids, position);
        if ((uint64_t)id < (uint64_t)table->info.rows && request_row(table, id, true))
            return true;
    }
    return false;
}

bool mbd_mapped_rows_are_cold(const mbd_table *table, const mbd_ids *ids) {
    static _Thread_local int64_t ids_since_look;
    /* Threads may overwrite one another's counts, which only moves the next look a little. */
    atomic_int *calm = (atomic_int *)&table->calm_lookups;
    const int known = atomic_load_explicit(calm, memory_order_relaxed);
    if (known >= CALM_LOOKUPS) {
        ids_since_look += ids->count + IDS_PER_CALL;
        if (ids_since_look < IDS_BETWEEN_LOOKS)
            return false;
        ids_since_look = 0;
        if (!mbd_thread_has_faulted())
            return false;
    }
    const bool absent = some_are_absent(table, ids);
    atomic_store_explicit(calm, absent ? 0 : (int)mbd_min(known + 1, CALM_LOOKUPS),
                          memory_order_relaxed);
    return absent;
}
