/* An analysis's data, in parcels of about one size that can each be placed. A large range is cut at
 * the addresses where blocks end; small ones share a parcel with their neighbours in the list. */
#ifndef MBD_PLANNER_PARCELS_H
#define MBD_PLANNER_PARCELS_H

#include <membound/what_if.h>

#include "base/list.h"

/* More than a machine has. It keeps every sum of sizes exact. */
#define MBD_MOST_PLANNED_BYTES 0x1p47

/* Where a range lies among the parcels. */
typedef struct mbd_wrapping {
    uint32_t first, count; /* a count of 0 for one with no pages */
    unsigned shift;        /* several parcels each take 2^shift addresses */
} mbd_wrapping;

typedef struct mbd_parcels {
    const mbd_analysis *analysis;
    uint64_t block_bytes; /* no parcel has more */
    size_t count;
    MBD_LIST(mbd_wrapping) wrappings; /* by range; free its items */
} mbd_parcels;

/* The resident bytes of all the ranges that have pages. */
double mbd_parcelled_bytes(const mbd_analysis *analysis);

/* Blocks are `least_bytes`, doubled until about `most` hold everything. */
mbd_status mbd_parcels_make(const mbd_analysis *analysis, uint64_t least_bytes, size_t most,
                            mbd_parcels *parcels, mbd_error *error);

/* The part of a range that lies in its `nth` parcel, and the resident bytes of that part. */
mbd_placed mbd_parcel_part(const mbd_parcels *parcels, size_t range, uint32_t nth, double *bytes);

/* Returns false for a sample in a range with no pages. */
bool mbd_parcel_of(const mbd_parcels *parcels, const mbd_kept_sample *kept, size_t *parcel);

#endif
