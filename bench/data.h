/* Tables, ids and vectors to measure on. */
#ifndef MBD_BENCH_DATA_H
#define MBD_BENCH_DATA_H

#include <limits.h>

#include "platform/pages.h"
#include "results.h"

uint64_t random_word(void);

/* Roughly normal, with a deviation of 1. */
void fill_floats(float *values, int64_t count);

/* Allocations that are released together. */
typedef struct pool {
    mbd_pages *pages[12];
    int count;
    size_t missing; /* the size of an allocation that failed */
} pool;

void *pool_take(pool *from, int64_t bytes);
mbd_status pool_check(const pool *from, mbd_error *error);
void pool_release(pool *from);

/* The size of a table that no cache holds: `wanted`, unless the machine has too little memory. */
int64_t cold_bytes(const bench *run, int64_t wanted);

/* Fills memory with random rows of a format. */
mbd_status fill_rows(uint8_t *data, mbd_format format, int64_t rows, int64_t width,
                     mbd_error *error);

/* A table and the contiguous bytes of its rows, which checks and probes read. */
typedef struct dataset {
    mbd_table *table;
    const uint8_t *bytes;
} dataset;

/* Fills as much of `memory` as whole rows do, and wraps it. */
mbd_status make_dataset(uint8_t *memory, int64_t bytes, mbd_format format, int64_t width,
                        dataset *made, mbd_error *error);

/* A new name in TMPDIR. */
void scratch_path(char path[PATH_MAX], const char *ending);

/* Saves a table, opens it in place and removes the file's name. */
mbd_status through_file(const mbd_table *table, const char *path, mbd_table **opened,
                        mbd_error *error);

/* Where a table of one piece keeps its bytes, packed or not. */
const uint8_t *table_bytes(const mbd_table *table);

/* Fails unless `got` is within `tolerance` of `wanted`. */
mbd_status check_answer(const result *measured, int64_t index, double got, double wanted,
                        double tolerance, mbd_error *error);

#endif
