/* What a workload knows about itself. It prints that as JSON, an object to a line.
 *
 * Arrays lie at the same offsets into one arena in every run, so a plain run can be profiled and a
 * counted one can say what it did. A block is 2 MiB of the arena, numbered from 0. For one thread.
 */
#ifndef WORKLOAD_TRUTH_H
#define WORKLOAD_TRUTH_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include "cache.h"

#define BLOCK_BYTES ((size_t)2 << 20)

/* A block in this phase, in a counted build. */
typedef struct block_counts {
    uint64_t accesses;
    uint64_t last_line;
    uint64_t misses[MISS_KINDS];
} block_counts;

extern uintptr_t arena;
extern block_counts counts[];

static inline size_t block_of(const void *address) {
    return ((uintptr_t)address - arena) / BLOCK_BYTES;
}

static inline size_t count_access(const void *array, size_t index, size_t element_bytes,
                                  miss_kind kind) {
    const char *address = (const char *)array + index * element_bytes;
    block_counts *block = &counts[block_of(address)];
    uint64_t line = ((uintptr_t)address - arena) / CACHE_LINE_BYTES;
    block->accesses++;
    if (line != block->last_line && is_simulated(line) && cache_misses(line))
        block->misses[line == block->last_line + 1 ? MISS_STREAMED : kind] += CACHE_SAMPLING;
    block->last_line = line;
    return index;
}

/* array[index], counted once whether it is read, written or both. AWAIT is for a read that what
 * follows must wait for, such as that of a pointer. */
#ifdef COUNT_ACCESSES
#define AT(array, index) ((array)[count_access(array, index, sizeof *(array), MISS_SCATTERED)])
#define AWAIT(array, index) ((array)[count_access(array, index, sizeof *(array), MISS_AWAITED)])
#else
#define AT(array, index) ((array)[index])
#define AWAIT(array, index) ((array)[index])
#endif

/* Zeroed and resident, in a mapping of its own that starts a block and asks for huge pages. */
void *new_array(const char *name, size_t count, size_t element_bytes);
void free_array(void *array, size_t count, size_t element_bytes);

/* States the time, the accesses and the misses since the last phase ended. */
void end_phase(const char *name, uint64_t rounds);

uint64_t nanoseconds(clockid_t clock);

/* Both end the program; the second adds what errno says. */
_Noreturn void fail(const char *message);
_Noreturn void fail_call(const char *call);

/* SplitMix64, which keeps its state in a register and so adds no accesses of its own. */
static inline uint64_t next_random(uint64_t *state) {
    uint64_t word = *state += 0x9e3779b97f4a7c15;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return word ^ word >> 31;
}

/* From 0 to just below 1. */
static inline double next_fraction(uint64_t *state) {
    return (double)(next_random(state) >> 11) * 0x1p-53;
}

#endif
