/* The steps from a closed census to an analysis, and what they share. */
#ifndef MBD_ANALYSIS_STUDY_H
#define MBD_ANALYSIS_STUDY_H

#include "analysis/cutting.h"

typedef struct mbd_study {
    const mbd_census *census;
    mbd_analysis analysis;
    double sample_cost; /* as in mbd_cutting, over the whole trace */

    /* What the analysis points to. */
    MBD_LIST(mbd_object) objects;
    MBD_LIST(mbd_range) ranges;
    MBD_LIST(const mbd_range *) ranked;
    MBD_LIST(mbd_concentration) curve;
    mbd_pages *kept_pages;
    mbd_kept_sample *kept;
    MBD_LIST(mbd_details) details;

    MBD_LIST(uint32_t) range_of; /* by cell */
} mbd_study;

/* In this order. */
mbd_status mbd_study_ranges(mbd_study *study, mbd_error *error);
mbd_status mbd_study_details(mbd_study *study, mbd_error *error);
mbd_status mbd_study_tiering(mbd_study *study, mbd_error *error);

/* The greatest; that of 0 and n is n. */
static inline uint64_t mbd_common_divisor(uint64_t a, uint64_t b) {
    while (b) {
        const uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static inline uint64_t mbd_distance(uint64_t a, uint64_t b) {
    return a > b ? a - b : b - a;
}

/* Sets the `records` of an object's details, from its kept samples and its sites. */
void mbd_find_records(const mbd_source *source, const mbd_region *region,
                      const mbd_kept_sample *kept, size_t count, mbd_details *details);

/* Sets the pattern and the direction of the range that a piece became. */
void mbd_find_pattern(const mbd_piece *piece, mbd_range *range);

#endif
