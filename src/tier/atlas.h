/* Where one process's pages are. Reading every page table each round would cost a large process a
 * tenth of a core, so only what may have changed is read again, and for a limited time. */
#ifndef MBD_TIER_ATLAS_H
#define MBD_TIER_ATLAS_H

#include "base/dictionary.h"
#include "base/list.h"
#include "profile/survey.h"
#include "tier/slow_tier.h"

/* What all the processes share. */
typedef struct mbd_workshop {
    mbd_slow_tier *tier;
    mbd_planner *planner; /* is told of every change */
    uint64_t block_bytes;
    uint64_t round;         /* from 1 */
    int64_t returned_bytes; /* so far, that were found back in fast memory */
    mbd_dictionary devices; /* the page size of each that may be a hugetlbfs */
    mbd_page_run pages;
    /* One process's page table is kept open for its moves. 0 stands for none. */
    int pagemap_process;
    int pagemap;
} mbd_workshop;

/* Start with the workshop and the member set, and the rest zero. */
typedef struct mbd_atlas {
    mbd_workshop *workshop;
    mbd_member member;
    mbd_vitals vitals;
    bool is_sampled;   /* so far; until then it is not looked at */
    bool is_forbidden; /* this user may not look at it */

    mbd_survey survey; /* holds the areas' names */
    MBD_LIST(mbd_area) areas;
    uint64_t next_survey;       /* a time before which it would cost too much */
    mbd_dictionary cells;       /* by their starts */
    MBD_LIST(uint64_t) changed; /* blocks of which the planner is still to hear */
    int64_t own_bytes;          /* that the kernel's count of resident memory includes */

    /* The last round in which each of these happened. */
    uint64_t faulted;    /* its count of faults rose */
    uint64_t shrank;     /* it had less resident than its cells say */
    uint64_t remapped;   /* there was a sign of new mappings */
    uint64_t surveyed;   /* they were read */
    uint64_t reshaped;   /* and had changed */
    uint64_t explored;   /* a pass over them began */
    size_t revisit_at;   /* a position among the cells */
    uint64_t explore_at; /* an address, or 0 between passes */
} mbd_atlas;

/* Makes the planner forget the process too. */
void mbd_atlas_close(mbd_atlas *atlas);

/* These are in areas.c. */

/* Reads the mappings again. `*changed` is false if they are as they were, or cannot be read. */
mbd_status mbd_areas_read(mbd_atlas *atlas, bool *changed, mbd_error *error);

/* The index of the first area that ends after `address`. */
size_t mbd_areas_search(const mbd_atlas *atlas, uint64_t address);

/* The cell around an address of an area, with nothing measured. */
mbd_cell mbd_cell_around(const mbd_atlas *atlas, size_t area, uint64_t address);

/* These are in atlas.c. */

/* What a look may take: so many cells whatever they cost, and more until that CPU time. */
typedef struct mbd_effort {
    int cells;
    uint64_t until; /* of mbd_time_worked */
} mbd_effort;

/* Brings the atlas, and so the planner, nearer to how things are. */
mbd_status mbd_atlas_update(mbd_atlas *atlas, mbd_effort effort, mbd_error *error);

typedef struct mbd_move_result {
    int64_t wanted, moved; /* bytes, measured before and after */
    mbd_refusal refusal;
} mbd_move_result;

mbd_status mbd_atlas_move(mbd_atlas *atlas, uint64_t block, bool promote, mbd_move_result *result,
                          mbd_error *error);

#endif
