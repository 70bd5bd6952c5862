/* A large table on disk, and the rows that a text hashes to. */
#ifndef MBD_BENCH_DISK_DATA_H
#define MBD_BENCH_DISK_DATA_H

#include "data.h"
#include "disk_peers.h"

/* Row r of the file holds row r % DISK_PATTERN_ROWS of the pattern. */
enum { DISK_ROWS = 50540000, DISK_PATTERN_ROWS = 1021, TEXT_HEADS = 16 };

/* Writes 8 GiB as a .npy file of raw bytes, and leaves none of it in the page cache. */
mbd_status write_disk_table(const char *path, const uint8_t *pattern, mbd_error *error);

/* Empties the page cache of a file that nothing maps. */
void forget_file(const char *path);

/* Splits a text into words and marks, and hashes their 2-grams and 3-grams as Qwen3.8 does, with 8
 * heads each. `rows` is taken from `memory`, and `count` is a multiple of DISK_BATCH. */
mbd_status hash_text(const char *path, pool *memory, int64_t **rows, int64_t *count,
                     mbd_error *error);

#endif
