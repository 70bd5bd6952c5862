/* Reading a table on disk in order: through the page cache, and many rows to a system call. A read
 * that fails gives zeros, and fails the operation when it concludes. */
#ifndef MBD_TABLE_SCAN_H
#define MBD_TABLE_SCAN_H

#include "table/table.h"

/* Puts some rows of a MBD_PIECE_DISK piece end to end. */
void mbd_disk_rows(const mbd_table *table, const mbd_piece *piece, int64_t first, int64_t count,
                   uint8_t *out);

/* The rows that were last read, for a caller that takes one at a time. */
typedef struct mbd_scan mbd_scan;

/* The memory that a scan needs; 0 for a table that is in memory. */
int64_t mbd_scan_bytes(const mbd_table *table);
mbd_scan *mbd_scan_start(const mbd_table *table, void *memory);

/* Valid until the next call. */
const uint8_t *mbd_scan_row(mbd_scan *scan, int64_t row);

#endif
