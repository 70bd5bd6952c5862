/* What the planner knows. planner.c takes in samples and observations, blocks.c keeps them,
 * weighing.c turns them into estimates, and deciding.c into moves. */
#ifndef MBD_PLANNER_PLANNER_H
#define MBD_PLANNER_PLANNER_H

#include <membound/planner.h>

#include "analysis/census.h"
#include "analysis/density.h"
#include "planner/pooling.h"

enum { MBD_THREADS_REMEMBERED = 1 << 10 };

/* The time in which a thread reads a byte of fast memory, in order. */
#define MBD_STREAMING_NS 0.1
#define MBD_FAULT_BYTES 4096.0
#define MBD_LONGEST_ROUND 8.0 /* seconds; a longer one allows no more bytes to move */

/* Sums fade with the half-life, after each decision. "Watching" is measured in the whole program's
 * samples, so that nothing is concluded from a time in which it slept. */
typedef struct mbd_watched {
    uint64_t address;
    uint64_t fast_bytes, slow_bytes;
    uint32_t process;
    float cost;     /* as it would be in fast memory */
    float watched;  /* since it appeared */
    float unused;   /* the part of that since its last use */
    float patience; /* the share of `watched` for which it has paused, and then been used again */
    float stayed;   /* seconds since it appeared or moved */
    float hold;     /* and how many it must stay for */

    /* Since the last decision. */
    bool appeared : 1;
    bool used : 1;
    bool passed : 1; /* used in a way that has no cost of its own in the samples */

    bool idle : 1;
    bool moved : 1;    /* ever */
    bool sent : 1;     /* was last told to leave, and has not come back */
    bool imagined : 1; /* has moved in a dry run */
} mbd_watched;

typedef enum mbd_news_kind { MBD_NEWS_SAMPLE, MBD_NEWS_NEARBY, MBD_NEWS_RESIDENCE } mbd_news_kind;

/* Something learnt about a block. */
typedef struct mbd_news {
    mbd_residence block;
    mbd_news_kind kind;
    float cost; /* of a sample, as it was measured */
} mbd_news;

/* Sums over samples. */
typedef struct mbd_evidence {
    double samples;
    double cost, squared_cost; /* of those that slow memory would delay */
    double other_cost;         /* of cache hits */
    double delay;              /* the part of `cost` that slow memory has added */
} mbd_evidence;

typedef struct mbd_thread_owner {
    uint32_t thread, process;
    bool sampled; /* since the last decision */
} mbd_thread_owner;

struct mbd_planner {
    mbd_planner_options options;
    mbd_source source;   /* without its strings */
    uint64_t addressed;  /* samples so far, to compare with the source's `taken` */
    double memory_share; /* of the time, that the samples' costs stand for */

    MBD_LIST(uint32_t) process_of; /* by a region's number */
    mbd_thread_owner owners[MBD_THREADS_REMEMBERED];
    uint32_t first_process;
    unsigned threads; /* at work, in the last round that had any */

    MBD_LIST(mbd_watched) blocks; /* by process, and then by address */
    MBD_LIST(mbd_news) arrivals;  /* of blocks that are not yet among those */
    size_t cursor;                /* the block last found */

    mbd_evidence fresh;    /* since the last decision */
    mbd_evidence window;   /* before it, fading */
    double window_seconds; /* likewise */
    double fresh_fault_ns, window_fault_ns;
    double window_risked_ns; /* the faults that would bring back all that was paged out */
    double window_wasted_ns; /* those that brought data back before it had settled */

    bool replaying; /* the samples were taken with everything in fast memory */
    bool started;
    uint64_t now;
    double bytes_allowed;    /* to be moved */
    double fault_ns_allowed; /* below 0 after too many faults */

    MBD_LIST(mbd_pool) pools; /* by block */
    MBD_LIST(mbd_ranked) ranks;
    MBD_LIST(mbd_migration) moves;
    mbd_decision decision;
};

/* The share of a sample's cost that it would cost more in the slow tier. With paging that is for
 * data read in order, which faults least for the time that it takes. */
MBD_INLINE double mbd_slow_penalty(const mbd_planner_options *options) {
    return options->kind == MBD_SLOW_PAGING
               ? options->slow_ns / (MBD_FAULT_BYTES * MBD_STREAMING_NS)
               : options->slow_ns / options->fast_ns - 1;
}

/* Whether slow memory would have delayed this access. Without a level, it may have. */
MBD_INLINE bool mbd_reaches_memory(const mbd_sample *sample) {
    return sample->level == MBD_LEVEL_UNKNOWN || sample->level >= MBD_LEVEL_DRAM;
}

MBD_INLINE void mbd_evidence_add(mbd_evidence *sum, double cost, bool reaches_memory) {
    sum->samples++;
    sum->cost += reaches_memory ? cost : 0;
    sum->squared_cost += reaches_memory ? cost * cost : 0;
    sum->other_cost += reaches_memory ? 0 : cost;
}

/* The share of a program's time in user mode that so many samples with an address stand for. */
double mbd_memory_share(const mbd_source *source, uint64_t addressed);

/* Reads the caller's options, fills in the defaults that depend on others, and checks them. */
mbd_status mbd_planner_options_read(const mbd_planner_options *given, mbd_planner_options *options,
                                    mbd_error *error);

/* These are in blocks.c. */

mbd_status mbd_planner_tell(mbd_planner *planner, const mbd_news *news, mbd_error *error);

/* Starts to fetch the block that an address is likely to be in. */
void mbd_planner_foresee(const mbd_planner *planner, uint64_t address);

/* Gives the arrivals their blocks. */
mbd_status mbd_planner_admit(mbd_planner *planner, mbd_error *error);

/* The index of the first block that is not before this one. */
size_t mbd_planner_search(const mbd_planner *planner, uint32_t process, uint64_t address);

/* Starts a block's stay after a move, which is longer if the last was short. */
void mbd_watched_hold(const mbd_planner *planner, mbd_watched *block);

/* These are in weighing.c. */

/* Sums over the blocks, and the units of the pools. */
typedef struct mbd_weights {
    double window_samples, window_seconds;
    uint64_t fast_bytes, slow_bytes, idle_bytes;
    double samples, slow_samples; /* estimated, in all blocks and in their slow parts */
    double sample_ns;             /* the time that one stands for */
    double sample_slowdown;       /* what one adds, if its data is in the slow tier */
} mbd_weights;

/* Lets `seconds` pass, takes in the fresh samples, and fills the pools. */
mbd_status mbd_weigh(mbd_planner *planner, double seconds, mbd_weights *weights, mbd_error *error);

#endif
