/* The placement planner: which data deserves a budget of fast memory. docs/placement.md gives the
 * method. It decides, and moves nothing itself. */
#ifndef MEMBOUND_PLANNER_H
#define MEMBOUND_PLANNER_H

#include <membound/trace.h>

MBD_BEGIN_DECLS

/* Filling a budget once */

typedef struct mbd_item {
    double cost; /* of leaving it out, in any unit: finite, and not negative */
    uint64_t bytes;
} mbd_item;

/* Takes items in order of cost per byte, passing over any that no longer fits. `order` has room for
 * `count` indices, of which there may be 2^32 - 1. It gets the `*placed` that were taken and then
 * the rest, each with the densest first. Items that are alike to 7 digits keep their order. */
MBD_API mbd_status mbd_fill_budget(const mbd_item *items, size_t count, uint64_t budget,
                                   uint32_t *order, size_t *placed, mbd_error *error);

/* Following a running program */

#define MBD_MAX_PLANNED_BLOCKS (1 << 24)

typedef enum mbd_slow_kind {
    MBD_SLOW_MEMORY = 0, /* a NUMA or CXL node: data is used where it lies, and every miss pays */
    MBD_SLOW_PAGING,     /* swap, zram or a file: a use is a page fault, and brings the page back */
    MBD_SLOW_END,
} mbd_slow_kind;

typedef struct mbd_planner_options {
    size_t size;
    uint64_t fast_bytes; /* the budget */
    mbd_slow_kind kind;
    double fast_ns; /* the latency of fast memory: 100 */
    /* That of slow memory, or the time to fault 4 KiB back in. 0 means 250, or 4000 for paging. */
    double slow_ns;
    double slow_bandwidth; /* bytes a second at which a thread streams from slow memory: 5e9 */
    /* Data with half the average cost per byte, or more, is sent away to meet the budget only if
     * the predicted slowdown is within this share: 0.02. Page faults are held to it as well.
     * INFINITY meets the budget whatever it costs. */
    double max_slowdown;
    uint64_t bytes_per_second; /* the most to move, both ways together: 256 MiB */
    uint64_t block_bytes;      /* what moves as one, a power of two from 4 KiB: 2 MiB */
    double half_life;          /* of a sample's influence, in seconds: 8 */
    double settle_seconds; /* the least that a moved block stays, or a new one if it is fast: 3 */
    /* Nothing will really move. The planner takes its moves as made, and from then on reads only
     * the size of a moved block from mbd_planner_observe. */
    bool dry_run;
} mbd_planner_options;
#define MBD_PLANNER_OPTIONS_INIT                                                     \
    {                                                                                \
        .size = sizeof(mbd_planner_options), .fast_ns = 100, .slow_bandwidth = 5e9,  \
        .max_slowdown = 0.02, .bytes_per_second = 256 << 20, .block_bytes = 2 << 20, \
        .half_life = 8, .settle_seconds = 3                                          \
    }

/* Where the pages of one block are. With no bytes in either tier, the block is forgotten. */
typedef struct mbd_residence {
    uint32_t process;
    bool used;        /* known to have been used since it was last observed, sampled or not */
    uint64_t address; /* a multiple of the block's size */
    uint64_t fast_bytes;
    uint64_t slow_bytes; /* with paging, count what was paged out, even from a file */
} mbd_residence;

/* All of a block's pages that are in the other tier are to move. */
typedef struct mbd_migration {
    uint32_t process;
    bool promote; /* to fast memory. Never with paging, where a use does that. */
    uint64_t address;
    uint64_t bytes; /* that are expected to move */
} mbd_migration;

typedef enum mbd_stance {
    /* Too few samples so far. A sleeping program is waited for only a while. */
    MBD_STANCE_LEARNING = 0,
    MBD_STANCE_FITS,    /* everything is in fast memory, within the budget */
    MBD_STANCE_MOVING,  /* or waiting until it may */
    MBD_STANCE_SETTLED, /* within the budget, and no move would pay */
    /* From here on it stands down, and may leave the program over its budget. */
    MBD_STANCE_EVEN,     /* the data is used too evenly for any choice to gain */
    MBD_STANCE_FAULTING, /* what was paged out comes back too often */
    MBD_STANCE_BLIND,    /* the source does not show what data costs */
    MBD_STANCE_END,
} mbd_stance;

/* Such as "settled"; NULL past the last. */
MBD_API const char *mbd_stance_name(mbd_stance stance);

static inline bool mbd_stands_down(mbd_stance stance) {
    return stance >= MBD_STANCE_EVEN;
}

typedef struct mbd_decision {
    mbd_stance stance;
    char reason[256]; /* for people: a clause in lower case, with no full stop */
    /* Demotions come first, the cheapest first, and then promotions, the costliest first. These
     * need the room that those make: leave out as many bytes as could not be demoted. */
    size_t move_count;
    const mbd_migration *moves;

    /* As things will be once the moves are made. */
    uint64_t fast_bytes, slow_bytes;
    double slow_cost_share;
    /* Predicted, against having everything in fast memory; 0.1 is 10%. With paging it is that of
     * the faults lately seen. */
    double slowdown;

    uint64_t idle_bytes; /* that were in use, and have clearly stopped */
    size_t block_count;
    double samples; /* that the decision rests on, with older ones counting for less */
} mbd_decision;

/* Its memory follows the number of blocks, at about 100 bytes each, and not the length of the run.
 * For one thread at a time. */
typedef struct mbd_planner mbd_planner;

MBD_API mbd_status mbd_planner_create(const mbd_planner_options *options, mbd_planner **planner,
                                      mbd_error *error);

/* Fails as creating a planner would for these options. */
MBD_API mbd_status mbd_planner_check_options(const mbd_planner_options *options, mbd_error *error);

/* Takes the samples. A region's `process` says whose they are. */
MBD_API mbd_sink mbd_planner_sink(mbd_planner *planner);

/* Says where some blocks are now; the others keep their state. Only observed blocks are planned.
 * Observe every block of a decision before asking for the next: one that is not seen to have moved
 * is taken to be stuck, and is left alone for longer each time. Address order is quickest. */
MBD_API mbd_status mbd_planner_observe(mbd_planner *planner, const mbd_residence *blocks,
                                       size_t count, mbd_error *error);

/* Drops the blocks of a process whose addresses are from `start` to `end - 1`. */
MBD_API mbd_status mbd_planner_forget(mbd_planner *planner, uint32_t process, uint64_t start,
                                      uint64_t end, mbd_error *error);

/* Where a block is taken to be, which in a dry run is not where it is. False if it is not known; a
 * new block may not be until the next decision. */
MBD_API bool mbd_planner_block(const mbd_planner *planner, uint32_t process, uint64_t address,
                               mbd_residence *block);

/* Replaces the options' `fast_bytes`. */
MBD_API void mbd_planner_set_budget(mbd_planner *planner, uint64_t fast_bytes);

/* Ask about once a second. `now` is in nanoseconds, on any clock that does not go back. The
 * decision lasts until the next one. Promotions never take fast memory past the budget, or past
 * what it held before if that was more. */
MBD_API mbd_status mbd_planner_decide(mbd_planner *planner, uint64_t now,
                                      const mbd_decision **decision, mbd_error *error);

/* Accepts NULL. */
MBD_API void mbd_planner_destroy(mbd_planner *planner);

MBD_END_DECLS
#endif
