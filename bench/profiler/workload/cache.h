/* A model of the last cache, for the counted build: which accesses reach memory, and how. */
#ifndef WORKLOAD_CACHE_H
#define WORKLOAD_CACHE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Only one line in so many is simulated, and its misses count for them all. */
enum { CACHE_LINE_BYTES = 64, CACHE_SAMPLING = 16 };

typedef enum miss_kind {
    MISS_STREAMED,  /* of the line after the last one used in its block: a prefetcher hides it */
    MISS_SCATTERED, /* of any other, whose wait overlaps those of its neighbours in the code */
    MISS_AWAITED,   /* or does not, since the program needs the value before it can go on */
    MISS_KINDS,
} miss_kind;

/* Which one is drawn at random for each group. The first of each would also be the first of every
 * row of a matrix, and so never be streamed. */
static inline bool is_simulated(uint64_t line) {
    return line % CACHE_SAMPLING ==
           (line / CACHE_SAMPLING * 0x9e3779b97f4a7c15 >> 40) % CACHE_SAMPLING;
}

/* Until this is called, nothing misses. */
void start_cache(size_t bytes);

/* Whether a line that is simulated had to be fetched. */
bool cache_misses(uint64_t line);

#endif
