/* Tables under a cap on memory: their files, and the store that brings their rows in.
 *
 * The store is an array of slots, each a row beside its scale, which is itself an ordinary table.
 * A lookup turns a window of its ids into slots and then runs on that table like any other:
 *
 *     | the hot tier | lane 0 | lane 1 | ...
 *
 * A lane is what one caller at a time needs for its misses: slots, and a queue of reads. */
#ifndef MBD_TABLE_DISK_H
#define MBD_TABLE_DISK_H

#include <membound/disk.h>
#include <membound/file.h>

#include "platform/reads.h"
#include "table/table.h"

/* One of a table's files. */
typedef struct mbd_piece_file {
    mbd_disk_file file;
    const uint8_t *mapped; /* where offset 0 would be; never read */
} mbd_piece_file;

/* Makes a table that reads the rows of `mapped`, which lie in these mappings, from their files. */
mbd_status mbd_table_put_on_disk(const mbd_table *mapped, const mbd_mapping *mappings, size_t count,
                                 const mbd_open_options *options, mbd_table **table,
                                 mbd_error *error);

MBD_INLINE mbd_extent mbd_row_extent(const mbd_table *table, const mbd_piece *piece, int64_t row,
                                     uint8_t *out) {
    return (mbd_extent){&piece->file->file, mbd_row_address(piece, row) - piece->file->mapped,
                        table->info.row_bytes, out};
}

/* Puts bytes that were just read in little-endian order. */
void mbd_disk_settle(const mbd_piece *piece, uint8_t *bytes, int64_t length);

/* For a new table of slots whose scales are all copies of the first slot's. Kernels add the rows of
 * a table that has one scale before they multiply, so only then do sums have the original's bits.
 */
void mbd_slots_share_scale(mbd_table *slots);

typedef struct mbd_store mbd_store;
typedef struct mbd_lane mbd_lane;

/* The least that a store for this table can work in. */
int64_t mbd_store_least_memory(const mbd_table *table);

/* `spent` bytes of the cap are in use already, and must leave that much if there are any. */
mbd_status mbd_store_open(const mbd_table *table, const mbd_open_options *options, int64_t spent,
                          mbd_store **store, mbd_error *error);

/* Accepts NULL. */
void mbd_store_close(mbd_store *store);

/* The table that the slots form. */
const mbd_table *mbd_store_slots(const mbd_store *store);

/* The rows that a window holds. */
int64_t mbd_store_window(const mbd_store *store);

/* Waits for a lane to be free. */
mbd_lane *mbd_lane_take(mbd_store *store);
void mbd_lane_give_back(mbd_lane *lane);

/* Room for a window of rows, to fill in before mbd_lane_fetch. */
int64_t *mbd_lane_rows(mbd_lane *lane);

/* Brings in the first `count` of those rows, and gives their slots, which last until the next call.
 * The first `repeated` of them have been counted as lookups before. */
mbd_status mbd_lane_fetch(mbd_lane *lane, int64_t count, int64_t repeated, const int32_t **slots,
                          mbd_error *error);

#endif
