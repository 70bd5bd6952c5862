/* The limits: reading memory and doing nothing with it, in every way that may be the fastest. */
#ifndef MBD_BENCH_PROBES_H
#define MBD_BENCH_PROBES_H

#include <stdint.h>

/* Compiles a function again for wider vectors, so that no probe or baseline is held back. */
#ifdef __x86_64__
#define WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

/* One to eight streams at once, each with and without software prefetch. */
enum { STREAM_METHODS = 8 };

/* Rows one at a time or in lockstep, with no prefetch, the first lines prefetched, or all. */
enum { ROW_METHODS = 24 };

/* The ids must go on for this many more than are read. */
enum { PROBE_LOOKAHEAD = 64 };

/* Both share the work among `threads`. */
void read_stream(const uint8_t *data, int64_t bytes, int method, int threads);
void read_rows(const uint8_t *table, int64_t row_bytes, const int64_t *ids, int64_t count,
               int method, int threads);

#endif
