/* What a trace says about data: its cost, its idle periods, its patterns, and whether slower memory
 * would pay. docs/reports.md gives the methods. */
#ifndef MEMBOUND_ANALYSIS_H
#define MEMBOUND_ANALYSIS_H

#include <membound/trace.h>

MBD_BEGIN_DECLS

#define MBD_MAX_KEPT_SAMPLES (1 << 18) /* past this, details come from a random part of a trace */
#define MBD_MAX_DETAILED 4096          /* the costliest ranges, and objects, have details */
#define MBD_MAX_SITES 5
#define MBD_MAX_DETAILED_THREADS 1024
#define MBD_LATENCY_BINS 32
#define MBD_MAX_RECORD_BYTES 4096 /* records are found if they are smaller */
#define MBD_MAX_COSTLY_FIELDS 12

#define MBD_IDLE_SHARE 0.3          /* of the run: data unused for so long is idle */
#define MBD_COLD_COST_SHARE 0.05    /* what all the cold data may cost together */
#define MBD_WORTH_MOVING 0.25       /* of the footprint */
#define MBD_VERDICT_SAMPLES 300     /* the fewest that a verdict is given on */
#define MBD_VERDICT_BYTES (1 << 26) /* the smallest footprint that is worth tiering */

/* In cycles. Bin 2k starts at 2^k and bin 2k + 1 at 1.5 * 2^k. Bin 0 also holds 0, and the last
 * bin has no end. */
typedef struct mbd_latency {
    double samples; /* with 0, the rest means nothing */
    double mean;
    double median, p90, p99; /* to within 6% */
    float shares[MBD_LATENCY_BINS];
} mbd_latency;

typedef enum mbd_latency_part {
    MBD_LATENCY_TOTAL,
    MBD_LATENCY_ISSUE,
    MBD_LATENCY_TRANSLATION,
    MBD_LATENCY_MEMORY, /* the total, of accesses served by DRAM or something further */
    MBD_LATENCY_END,
} mbd_latency_part;

/* A line of code that touches some data. */
typedef struct mbd_site {
    mbd_place place;
    uint64_t code; /* one of its instructions */
    double share;  /* of that data's cost */
} mbd_site;

typedef struct mbd_thread_use {
    uint32_t thread;
    const char *name; /* may be empty */
    double cost;
    double store_cost; /* the part of `cost` that is stores */
} mbd_thread_use;

typedef struct mbd_costly_field {
    uint32_t offset; /* in a record, if the first one begins where the object does */
    double cost_share;
} mbd_costly_field;

/* An object that looks like an array of records, with its cost in a small part of each. */
typedef struct mbd_records {
    uint32_t bytes;    /* of one; 0 if the object does not look so */
    double cost_share; /* of the object's cost, in the fields together */
    size_t field_count;
    mbd_costly_field fields[MBD_MAX_COSTLY_FIELDS]; /* by offset */
} mbd_records;

/* Worked out from the kept samples. Lists start with the costliest. */
typedef struct mbd_details {
    mbd_latency latencies[MBD_LATENCY_END];
    double saturated_share; /* of samples, whose latency counter was full */
    double tlb_miss_share;
    uint64_t spacing;    /* all addresses seen are a multiple of this apart; 0 if it is not known */
    mbd_records records; /* only for an object with a twentieth of the cost */
    size_t site_count;
    mbd_site sites[MBD_MAX_SITES];
    size_t thread_count;
    mbd_thread_use *threads;
} mbd_details;

/* How some data was used. Cost is the sum of the samples' weights. */
typedef struct mbd_use {
    uint64_t samples;
    double cost;
    double store_cost;
    double cost_share;
    double cost_share_most;         /* the true share is below this, with 95% confidence */
    uint64_t levels[MBD_LEVEL_END]; /* samples */
    bool has_idle_share;            /* whether the samples support the next three */
    double longest_idle_share;      /* of the time in which the program was active */
    uint64_t idle_from, idle_until; /* times, as a sample's */
    const mbd_details *details;     /* may be NULL */
} mbd_use;

static inline bool mbd_use_is_idle(const mbd_use *use) {
    return use->has_idle_share && use->longest_idle_share >= MBD_IDLE_SHARE;
}

/* A region of the trace, without those inside it; or a cluster of addresses that lie in none. */
typedef struct mbd_object {
    mbd_region region;
    uint32_t number;                 /* in the trace; 0 for such a cluster */
    const struct mbd_object *parent; /* may be NULL */
    size_t first_range, range_count;
    bool has_resident; /* if not, data that was never sampled is taken not to be in RAM */
    double resident_bytes;
    double life_share; /* of the active time */
    mbd_use use;
} mbd_object;

typedef enum mbd_pattern {
    MBD_PATTERN_UNKNOWN = 0,
    MBD_PATTERN_STRIDE, /* instructions sweep through it */
    MBD_PATTERN_BLOCK,  /* it is used all over, in no order that the samples show */
    MBD_PATTERN_SPARSE, /* the use falls on a small, scattered part of it */
} mbd_pattern;

/* Addresses of one object that behave alike. Reports call these regions. */
typedef struct mbd_range {
    const mbd_object *object;
    uint64_t start, end;
    double bytes;
    double resident_bytes; /* an estimate */
    bool hot;
    mbd_pattern pattern;
    int direction; /* of a stride: 1 upward, -1 downward, 0 both */
    mbd_use use;
} mbd_range;

typedef enum mbd_verdict {
    MBD_VERDICT_TOO_FEW_SAMPLES = 0,
    MBD_VERDICT_NOT_APPLICABLE, /* a layout's counts, or page faults */
    MBD_VERDICT_TOO_SMALL,
    MBD_VERDICT_EVEN, /* too little is cold or idle */
    MBD_VERDICT_COLD, /* it would pay, with a fixed placement */
    MBD_VERDICT_IDLE, /* it would pay, if data moves as the program runs */
} mbd_verdict;

/* Sizes are resident bytes, averaged over the active time. */
typedef struct mbd_tiering {
    mbd_verdict verdict;
    double footprint;
    double hot_bytes;
    double cold_bytes;      /* the most that is not hot and fits MBD_COLD_COST_SHARE */
    double idle_bytes;      /* idle, and not among the cold */
    double unsampled_bytes; /* among the footprint */
    double unsampled_cost;  /* the share of the cost that all such data is expected to have */
    double unknown_bytes;   /* never sampled, and not known to be in RAM: outside the footprint */
    double half_cost_bytes; /* the least data that has 50% of the cost */
    double most_cost_bytes; /* and 90% */
} mbd_tiering;

/* The densest `bytes` of the footprint have this share of the cost. */
typedef struct mbd_concentration {
    double bytes;
    double cost_share;
} mbd_concentration;

typedef struct mbd_kept_sample {
    mbd_sample sample;
    uint32_t range;   /* its index */
    float stands_for; /* so many of the trace's samples */
} mbd_kept_sample;

typedef struct mbd_analysis {
    mbd_source source;
    mbd_use use;           /* of everything */
    uint64_t began, ended; /* the first and last samples' times; 0 if they have none */
    double active_share;   /* of that time, in which the program gave samples */
    size_t object_count;
    const mbd_object *objects;
    size_t range_count;
    const mbd_range *ranges;  /* by object, and then by address */
    const mbd_range **ranked; /* the same, the costliest first, and of equals the largest */
    size_t curve_count;
    const mbd_concentration *curve; /* from the first point past (0, 0) */
    mbd_tiering tiering;
    size_t kept_count;
    const mbd_kept_sample *kept; /* by range */
} mbd_analysis;

/* Takes a trace in one pass and in bounded memory. For one thread at a time. */
typedef struct mbd_analyser mbd_analyser;

MBD_API mbd_status mbd_analyser_create(mbd_analyser **analyser, mbd_error *error);

MBD_API mbd_sink mbd_analyser_sink(mbd_analyser *analyser);

/* Call this once, after the last sample. The analysis lasts as long as the analyser. */
MBD_API mbd_status mbd_analyser_finish(mbd_analyser *analyser, const mbd_analysis **analysis,
                                       mbd_error *error);

/* Accepts NULL. */
MBD_API void mbd_analyser_destroy(mbd_analyser *analyser);

/* What a sample from this source adds to a cost. A sampled access never costs nothing. */
static inline double mbd_sample_cost(const mbd_source *source, const mbd_sample *sample) {
    if (source->weight == MBD_WEIGHT_COUNT)
        return (double)sample->weight;
    return source->weight != MBD_WEIGHT_NONE && sample->weight ? (double)sample->weight : 1;
}

MBD_END_DECLS
#endif
