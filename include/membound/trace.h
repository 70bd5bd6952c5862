/* Traces: files of memory accesses. docs/traces.md describes the format. */
#ifndef MEMBOUND_TRACE_H
#define MEMBOUND_TRACE_H

#include <membound/table.h>

MBD_BEGIN_DECLS

#define MBD_MAX_REGIONS (1 << 20)
#define MBD_MAX_REGION_NAME 4096 /* in bytes */

typedef enum mbd_region_kind {
    MBD_REGION_MEMORY = 0, /* addresses are a process's own */
    MBD_REGION_TABLE,      /* addresses are rows, from 0 */
} mbd_region_kind;

/* Named data that samples fall in: the addresses from `start` to `start + extent - 1`. */
typedef struct mbd_region {
    const char *name; /* any bytes but NUL: show it with mbd_printable */
    mbd_region_kind kind;
    uint64_t start;
    uint64_t extent;
    uint64_t unit_bytes; /* at each address: 1 for memory, or a row with its scales */
} mbd_region;

/* One access. A field that the source cannot give is 0. The rows of one lookup call are
 * consecutive samples with the same time and thread. */
typedef struct mbd_sample {
    uint64_t time; /* in nanoseconds of CLOCK_MONOTONIC */
    uint64_t code;
    uint64_t address;
    uint64_t weight; /* a latency where the source gives one; 1 for a lookup */
    uint32_t thread; /* as gettid gives it */
    uint32_t region; /* from mbd_trace_add_region */
    uint32_t level;  /* of the memory that served it, counted from the nearest, 1 */
} mbd_sample;

/* A trace that is being written. Any number of threads may add to it, and so may forked children,
 * until the process that created it closes it. */
typedef struct mbd_trace mbd_trace;

/* Creates a file that only its owner can read. It replaces an empty file, or a trace that is no
 * longer being recorded, and refuses to replace anything else. */
MBD_API mbd_status mbd_trace_create(const char *path, mbd_trace **trace, mbd_error *error);

/* Gives the region a number, from 1, for samples to use. */
MBD_API mbd_status mbd_trace_add_region(mbd_trace *trace, const mbd_region *region,
                                        uint32_t *number, mbd_error *error);

MBD_API mbd_status mbd_trace_add_samples(mbd_trace *trace, const mbd_sample *samples, size_t count,
                                         mbd_error *error);

/* Records each row that a gather, bag or gated mean looks up in this table, under `name`, until the
 * trace is closed. A NULL trace stops it sooner. Lookups may be running meanwhile, and the table
 * and the trace may be closed in either order. A table records into one trace at a time. */
MBD_API mbd_status mbd_table_record(const mbd_table *table, mbd_trace *trace, const char *name,
                                    mbd_error *error);

/* A failed write ends the recording, but fails no lookup. These two report it, whichever thread or
 * child met it. Closing frees the trace even then, and accepts NULL. */
MBD_API mbd_status mbd_trace_flush(mbd_trace *trace, mbd_error *error);
MBD_API mbd_status mbd_trace_close(mbd_trace *trace, mbd_error *error);

/* Whether `path` is a regular file that starts as a trace does. */
MBD_API bool mbd_is_trace(const char *path);

/* Reads a trace from start to end, holding its regions and 64 KiB of the rest. For one thread. */
typedef struct mbd_trace_reader mbd_trace_reader;

MBD_API mbd_status mbd_trace_reader_open(const char *path, mbd_trace_reader **reader,
                                         mbd_error *error);

/* Gives the next samples, and a `count` below `capacity` only at the end. A trace that was cut
 * short ends at the cut; one that is damaged is an error. Each sample lies inside its region. */
MBD_API mbd_status mbd_trace_reader_next(mbd_trace_reader *reader, mbd_sample *samples,
                                         size_t capacity, size_t *count, mbd_error *error);

/* A region that has been read so far, valid until the reader is closed; or NULL. */
MBD_API const mbd_region *mbd_trace_reader_region(const mbd_trace_reader *reader, uint32_t number);

/* At the end: whether the recording was closed, and none of it is missing. */
MBD_API bool mbd_trace_reader_complete(const mbd_trace_reader *reader);

/* Accepts NULL. */
MBD_API void mbd_trace_reader_close(mbd_trace_reader *reader);

MBD_END_DECLS
#endif
