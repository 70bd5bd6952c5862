/* Baselines for q8_0 rows in a file: what engines do without membound. */
#ifndef MBD_BENCH_DISK_PEERS_H
#define MBD_BENCH_DISK_PEERS_H

#include "measure.h"

enum { DISK_WIDTH = 160, DISK_ROW_BYTES = 170, DISK_BATCH = 32768, DISK_HEADER_BYTES = 128 };

/* Decodes rows from a plain mapping of the file, which is made for the call. */
mbd_status mapped_gather(const char *path, const int64_t *ids, float *out, mbd_error *error);

/* 64 threads that each make one direct read at a time. */
typedef struct read_pool read_pool;
mbd_status read_pool_open(const char *path, read_pool **pool, mbd_error *error);
void read_pool_close(read_pool *pool);

/* Sorts the ids, and reads each distinct row once. */
mbd_status read_pool_gather(read_pool *pool, const int64_t *ids, float *out, mbd_error *error);

/* fio's direct random reads a second, of one sector each; or 0 if fio cannot be run. */
double fio_rate(const read_pool *pool, const char *path, int depth);

#endif
