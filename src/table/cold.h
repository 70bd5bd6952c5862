/* Lookups on mapped files that are not in memory. Rather than take one page fault after another,
 * they ask for their rows' pages well ahead. That costs a system call a row, so a table that is in
 * memory must not do it. */
#ifndef MBD_TABLE_COLD_H
#define MBD_TABLE_COLD_H

#include "table/table.h"

/* Whether a lookup of these ids should ask for its pages. */
bool mbd_mapped_rows_are_cold(const mbd_table *table, const mbd_ids *ids);

MBD_INLINE bool mbd_rows_are_cold(const mbd_table *table, const mbd_ids *ids) {
    return table->reads_origins && table->rows_in_place && mbd_mapped_rows_are_cold(table, ids);
}

/* Asks for the pages of the ids from `first` to `end` - 1, and passes over any that is no row. */
void mbd_request_rows(const mbd_table *table, const mbd_ids *ids, int64_t first, int64_t end);

#endif
