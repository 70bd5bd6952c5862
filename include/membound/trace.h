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

/* What a region of memory is, and so what its name says. */
typedef enum mbd_region_origin {
    MBD_ORIGIN_UNKNOWN = 0,
    MBD_ORIGIN_ANONYMOUS,  /* memory from mmap that nothing else names */
    MBD_ORIGIN_HEAP,       /* below the program break */
    MBD_ORIGIN_STACK,      /* of the main thread */
    MBD_ORIGIN_FILE,       /* a mapping: the name is its path */
    MBD_ORIGIN_SYMBOL,     /* a static variable */
    MBD_ORIGIN_ALLOCATION, /* the name is the call that made it */
    MBD_ORIGIN_FIELD,      /* of a layout, with no addresses of its own: the extent is 1 */
    MBD_ORIGIN_BLOB,       /* of a layout: addresses are offsets into it */
    MBD_ORIGIN_END,
} mbd_region_origin;

/* Named data that samples fall in: the addresses from `start` to `start + extent - 1`.
 *
 * A region of memory may be stated again under its number, with newer facts. Its range then only
 * widens. A field that is not known is 0. */
typedef struct mbd_region {
    const char *name; /* any bytes but NUL: show it with mbd_printable */
    mbd_region_kind kind;
    uint64_t start;
    uint64_t extent;
    uint64_t unit_bytes; /* at each address: 1 for memory, or a row with its scales */
    mbd_region_origin origin;
    uint32_t process;
    uint32_t parent; /* an earlier region that this one lies in; a sample names the innermost */
    bool has_resident;
    uint64_t born; /* times, as a sample's */
    uint64_t died;
    uint64_t resident_bytes; /* an estimate of the most that was in RAM at once, if has_resident */
    uint64_t cell; /* of a blob: the bytes that share a counter, which is at the first of them */
} mbd_region;

typedef enum mbd_level {
    MBD_LEVEL_UNKNOWN = 0,
    MBD_LEVEL_L1, /* with its fill buffers */
    MBD_LEVEL_L2,
    MBD_LEVEL_L3,           /* or the system-level cache */
    MBD_LEVEL_PEER_CORE,    /* another core's cache, or the cluster's */
    MBD_LEVEL_PEER_CLUSTER, /* a cache in another cluster */
    MBD_LEVEL_DRAM,
    MBD_LEVEL_REMOTE, /* another socket's cache or memory */
    MBD_LEVEL_FAR,    /* CXL or persistent memory */
    MBD_LEVEL_IO,     /* a device, or uncached memory */
    MBD_LEVEL_END,
} mbd_level;

/* Such as "L2" or "DRAM"; "" for a level that is not known. */
MBD_API const char *mbd_level_name(uint32_t level);

enum {
    MBD_SAMPLE_STORE = 1 << 0,
    MBD_SAMPLE_TLB_MISS = 1 << 1,
    MBD_SAMPLE_AT_LEAST = 1 << 2, /* the latency counter was full */
    MBD_SAMPLE_INEXACT = 1 << 3,  /* a pointer chase: the address is the next node's */
    MBD_SAMPLE_PAIRED = 1 << 4,   /* one of the two ends of a copy, which share its cost */
    /* No sample of its own, but an access just before one. It shows that data is in use, though
     * nothing waits for it, and is to be left out of counts and costs. */
    MBD_SAMPLE_NEARBY = 1 << 5,
};

/* One access. A field that the source cannot give is 0. The rows of one lookup call are
 * consecutive samples with the same time and thread. */
typedef struct mbd_sample {
    uint64_t time; /* in nanoseconds of CLOCK_MONOTONIC, or of an imported capture's clock */
    uint64_t code; /* the address of the instruction that made the access */
    uint64_t address;
    uint64_t weight;      /* as the source's mbd_weight says */
    uint32_t thread;      /* as gettid gives it */
    uint32_t region;      /* from mbd_trace_add_region */
    uint32_t level;       /* the mbd_level that served it */
    uint32_t place;       /* where `code` is in the program */
    uint16_t flags;       /* MBD_SAMPLE_* */
    uint16_t issue;       /* cycles of the latency spent waiting to issue */
    uint16_t translation; /* and translating the address */
} mbd_sample;

/* A place in a program's code. A string that is not known is empty. */
typedef struct mbd_place {
    const char *function;
    const char *file; /* of source */
    const char *binary;
    uint32_t line;
} mbd_place;

typedef enum mbd_weight {
    MBD_WEIGHT_NONE = 0, /* each sample counts the same */
    MBD_WEIGHT_COUNT,    /* so many accesses, all counted and none sampled */
    MBD_WEIGHT_TIME,     /* the nanoseconds of CPU time that the sample stands for */
    MBD_WEIGHT_LATENCY,  /* the access's total latency, in cycles */
    MBD_WEIGHT_END,
} mbd_weight;

enum {
    MBD_SOURCE_LEVELS = 1 << 0,
    MBD_SOURCE_LATENCY_PARTS = 1 << 1, /* issue and translation */
    MBD_SOURCE_STORES = 1 << 2,        /* stores are seen, as well as loads */
    MBD_SOURCE_MISSES_ONLY = 1 << 3,   /* accesses that are served quickly are not seen */
    MBD_SOURCE_UNTIMED = 1 << 4,       /* samples have no time */
    MBD_SOURCE_FIRST_TOUCH = 1 << 5,   /* later uses of a page are not seen */
    MBD_SOURCE_IMPORTED = 1 << 6,      /* perf recorded it, so unmapping is not seen */
};

/* Where samples come from. It is stated before the first of them, and again as its counts grow. */
typedef struct mbd_source {
    const char *name; /* "timer", "ptrace", "spe", "pebs", "ibs", "faults", "layout", "lookups" */
    const char *settings; /* for people, such as "1000 Hz" */
    const char *command;  /* that was profiled */
    mbd_weight weight;
    uint32_t traits; /* MBD_SOURCE_* */
    uint64_t began;  /* times, as a sample's; 0 where they are not known */
    uint64_t ended;
    uint64_t taken; /* samples, with those that gave no address and were left out */
    uint64_t lost;  /* before they could be read; a hardware buffer that overran counts as one */
} mbd_source;

/* Receives a trace as it is recorded or read. What a call is given lasts only until it returns, and
 * its failure ends the work. Any of the functions may be NULL.
 *
 * Regions and places are numbered from 1, up to MBD_MAX_REGIONS, and stated before they are used.
 * Samples come roughly in the order of their times. */
typedef struct mbd_sink {
    void *context;
    mbd_status (*source)(void *context, const mbd_source *source, mbd_error *error);
    mbd_status (*region)(void *context, uint32_t number, const mbd_region *region,
                         mbd_error *error);
    mbd_status (*place)(void *context, uint32_t number, const mbd_place *place, mbd_error *error);
    mbd_status (*thread)(void *context, uint32_t thread, const char *name, mbd_error *error);
    mbd_status (*samples)(void *context, const mbd_sample *samples, size_t count, mbd_error *error);
} mbd_sink;

/* A trace that is being written. Any number of threads may add to it, and so may forked children,
 * until the process that created it closes it. */
typedef struct mbd_trace mbd_trace;

/* Creates a file that only its owner can read. It replaces an empty file, or a trace that is no
 * longer being recorded, and refuses to replace anything else. */
MBD_API mbd_status mbd_trace_create(const char *path, mbd_trace **trace, mbd_error *error);

/* Fails if mbd_trace_create would refuse to replace what is at `path`. It changes nothing. */
MBD_API mbd_status mbd_trace_check_path(const char *path, mbd_error *error);

/* Gives the region a number, from 1, for samples to use. */
MBD_API mbd_status mbd_trace_add_region(mbd_trace *trace, const mbd_region *region,
                                        uint32_t *number, mbd_error *error);

/* Adds none if one lies outside its region, or names a region or place that has not been stated. */
MBD_API mbd_status mbd_trace_add_samples(mbd_trace *trace, const mbd_sample *samples, size_t count,
                                         mbd_error *error);

/* A sink that writes to the trace, and flushes it each time that the source is stated. Its regions
 * come with their numbers, so a trace takes them from one sink or from mbd_trace_add_region. */
MBD_API mbd_sink mbd_trace_sink(mbd_trace *trace);

/* Records each row that a gather, bag or gated mean looks up in this table, under `name`, until the
 * trace is closed. A NULL trace stops it sooner. Lookups may be running meanwhile, and the table
 * and the trace may be closed in either order. A table records into one trace at a time. */
MBD_API mbd_status mbd_table_record(const mbd_table *table, mbd_trace *trace, const char *name,
                                    mbd_error *error);

/* A failed write ends the recording, but fails no lookup. These two report it, whichever thread or
 * child met it. Closing frees the trace even then, and accepts NULL. */
MBD_API mbd_status mbd_trace_flush(mbd_trace *trace, mbd_error *error);
MBD_API mbd_status mbd_trace_close(mbd_trace *trace, mbd_error *error);

/* Whether `path` is a regular file that starts as a trace does. Fails only for one that is there
 * but cannot be read. */
MBD_API mbd_status mbd_is_trace(const char *path, bool *is_trace, mbd_error *error);

/* Gives all of a trace to `sink`. A trace that was cut short ends at the cut, and `*complete` is
 * then false; it may be NULL. A trace that states no source has "lookups". */
MBD_API mbd_status mbd_trace_replay(const char *path, const mbd_sink *sink, bool *complete,
                                    mbd_error *error);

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
