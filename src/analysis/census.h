/* What the analysis gathers as a trace goes by, in bounded memory.
 *
 * Every sample is counted in a cell: a page of an object at first, and a wider stretch once there
 * are too many. Some samples are also kept whole, all of them until there are too many. */
#ifndef MBD_ANALYSIS_CENSUS_H
#define MBD_ANALYSIS_CENSUS_H

#include "analysis/timeline.h"
#include "base/list.h"
#include "platform/pages.h"

enum {
    MBD_PAGE_SHIFT = 12,
    MBD_BLOCK_BYTES = 2 << 20, /* a huge page: the size at which data is moved */
    MBD_SWEEPS = 1 << 12,
};

/* How an instruction's address moved over its last three samples. */
typedef enum mbd_move { MBD_MOVE_UP, MBD_MOVE_DOWN, MBD_MOVE_OTHER, MBD_MOVE_END } mbd_move;

/* The 32-bit counts stop at their maximum. */
typedef struct mbd_cell {
    uint64_t unit;    /* the address, shifted as its subject says */
    uint32_t subject; /* an index */
    uint32_t keep;    /* a sample is kept if its draw is no more than this */
    uint64_t samples;
    double cost;
    double store_cost;
    uint32_t levels[MBD_LEVEL_END - 1]; /* those that are known */
    uint32_t moves[MBD_MOVE_END];
    mbd_slots used;
} mbd_cell;
_Static_assert(sizeof(mbd_cell) == 128, "a cell is two cache lines");

/* A region of the trace, or a zone of the addresses that lie in none. */
typedef struct mbd_subject {
    mbd_region region; /* owns its name */
    uint32_t number;   /* 0 for a zone */
    uint32_t cells;

    unsigned shift;           /* a cell is 2^shift addresses */
    unsigned widening;        /* what was added to it, while cells are being merged */
    uint64_t lowest, highest; /* addresses sampled */
    double cost;
    double squared_cost;

    /* For the study. */
    uint32_t spots_end;
    uint32_t object; /* the index of the first that is made of it */
} mbd_subject;

typedef struct mbd_drawn_sample {
    mbd_sample sample;
    uint32_t cell;
    uint32_t draw; /* a random number */
} mbd_drawn_sample;

/* Where an instruction of a thread was last seen. */
typedef struct mbd_sweep {
    uint64_t address;
    uint32_t tag;
    uint32_t step; /* an mbd_move; MBD_MOVE_END before the first */
} mbd_sweep;

typedef struct mbd_thread_name {
    uint32_t thread;
    uint32_t order; /* in which the names came */
    char name[56];
} mbd_thread_name;

typedef struct mbd_named_place {
    mbd_place place; /* owns its strings */
    uint64_t key;    /* the same for places on one line; 0 for one with no line or function */
} mbd_named_place;

typedef struct mbd_census {
    mbd_source source; /* owns its strings */
    bool closed;
    uint64_t samples;
    uint64_t untimed; /* samples */
    mbd_timeline timeline;

    uint32_t *subject_of; /* 1 + an index, by a region's number and then by zone */
    MBD_LIST(mbd_subject) subjects;
    MBD_LIST(mbd_named_place) places; /* by number */
    MBD_LIST(mbd_thread_name) threads;

    mbd_pages *cell_pages, *kept_pages; /* huge ones, since both are used at random */
    mbd_cell *cells;
    size_t cell_count;
    size_t cell_capacity; /* a power of two */
    uint32_t *cell_index; /* a hash table of 1 + an index, with twice the capacity */

    mbd_drawn_sample *kept;
    size_t kept_count;
    mbd_sweep sweeps[MBD_SWEEPS];
} mbd_census;

/* `census` starts all zero, and is to be freed even if this fails. */
mbd_status mbd_census_start(mbd_census *census, mbd_error *error);
void mbd_census_free(mbd_census *census);

mbd_sink mbd_census_sink(mbd_census *census);

/* Closes the timeline, and sorts the thread names. Nothing may be added afterwards. */
void mbd_census_close(mbd_census *census);

mbd_status mbd_census_check_open(const mbd_census *census, mbd_error *error);

/* For a closed census; "" if the thread has no name. */
const char *mbd_census_thread_name(const mbd_census *census, uint32_t thread);

/* Finds the subject of a sample in no region, or fails for one in a region that is not stated. */
mbd_status mbd_census_zone(mbd_census *census, const mbd_sample *sample, uint32_t *subject,
                           mbd_error *error);

/* These are in cells.c. */

mbd_status mbd_census_count(void *context, const mbd_sample *samples, size_t count,
                            mbd_error *error);

/* Gives the cells their first room, or doubles it. */
mbd_status mbd_census_grow(mbd_census *census, mbd_error *error);

void mbd_census_renumber(mbd_census *census, const mbd_renumbering *renumbering);

/* Drops the kept samples whose cells have since grown more choosy. */
void mbd_census_sift(mbd_census *census);

/* The planner shares the rest. */

/* `what` is "regions" or "places". */
mbd_status mbd_check_number(const char *what, uint32_t number, mbd_error *error);

mbd_status mbd_fail_unstated(const mbd_sample *sample, mbd_error *error);

MBD_INLINE bool mbd_has_pages(const mbd_region *region) {
    return region->kind == MBD_REGION_MEMORY && region->origin != MBD_ORIGIN_FIELD &&
           region->origin != MBD_ORIGIN_BLOB;
}

/* False for a layout's counts, and for page faults. */
MBD_INLINE bool mbd_source_shows_use(const mbd_source *source) {
    return !(source->weight == MBD_WEIGHT_COUNT && source->traits & MBD_SOURCE_UNTIMED) &&
           !(source->traits & MBD_SOURCE_FIRST_TOUCH);
}

/* The cost that is as much evidence as one sample. Weights that vary make a sum less certain than
 * its number of samples suggests. */
MBD_INLINE double mbd_cost_of_one_sample(double cost, double squared_cost) {
    return cost > 0 ? squared_cost / cost : 1;
}

/* The bytes at each address. */
MBD_INLINE double mbd_unit_bytes(const mbd_region *region) {
    return region->unit_bytes ? (double)region->unit_bytes : 1;
}

#endif
