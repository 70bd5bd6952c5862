#include "table/record.h"

#include "platform/threads.h"

/* Recording is no part of a table's meaning, so it may change while the table does not. */
static mbd_tap *tap_of(const mbd_table *table) {
    return (mbd_tap *)&table->tap;
}

mbd_status mbd_table_record(const mbd_table *table, mbd_trace *trace, const char *name,
                            mbd_error *error) {
    MBD_REQUIRE(table, error);
    if (!trace) {
        mbd_tap_stop(tap_of(table));
        return MBD_OK;
    }
    MBD_REQUIRE(name, error);
    const mbd_table_info *info = &table->info;
    const bool own_scales = table->scale && info->scale_block[0] == 1;
    const mbd_region region = {
        .name = name,
        .kind = MBD_REGION_TABLE,
        .extent = (uint64_t)info->rows,
        .unit_bytes =
            (uint64_t)(info->row_bytes + (own_scales ? table->scale->info.row_bytes : 0))};
    return mbd_tap_start(tap_of(table), trace, &region, error);
}

typedef struct id_cursor {
    const mbd_stream_source *source;
    int64_t next;
    int64_t end;
} id_cursor;

static size_t next_rows(void *context, uint64_t *rows) {
    id_cursor *cursor = context;
    const mbd_stream_source source = *cursor->source;
    size_t count = 0;
    int64_t at = cursor->next;
    for (const int64_t end = cursor->end; at < end && count < MBD_TAP_RUN; at++) {
        const int64_t id = mbd_id_at(source.ids, at);
        rows[count] = (uint64_t)id;
        count += !source.has_padding || id != source.padding_id;
    }
    cursor->next = at;
    return count;
}

void mbd_record_ids(const mbd_stream_source *source, int64_t count, mbd_slice slice) {
    if (!slice.count && !slice.index)
        slice.count = 1;
    if (slice.index < 0 || slice.index >= slice.count)
        return;
    id_cursor cursor = {source, mbd_share_start(count, slice.index, slice.count),
                        mbd_share_start(count, slice.index + 1, slice.count)};
    if (mbd_check_id_values(source, cursor.next, cursor.end, NULL) == MBD_OK)
        mbd_tap_record(tap_of(source->table), next_rows, &cursor);
}
