/* Baselines for f32 tables, on one thread. Both check their ids, and return false for a bad one. */
#ifndef MBD_BENCH_PEERS_H
#define MBD_BENCH_PEERS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct peer_table {
    const float *values;
    int64_t rows;
    int64_t width;
} peer_table;

/* The loop that anyone would write, for a width of 1. */
bool plain_gather(peer_table table, const int64_t *ids, int64_t count, float *out);

/* The baseline of the fused Engram kernel: for one position at a time, copy its rows to a buffer,
 * then take the mean, the gate and the sum in passes of their own. `stage` holds heads + 1 rows. */
bool staged_gated_mean(peer_table table, const int64_t *ids, int64_t batch, int64_t heads,
                       const float *hidden, const float *gate, float *stage, float *out);

#endif
