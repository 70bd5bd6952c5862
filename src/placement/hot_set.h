/* Which rows a cache keeps. The hot tier uses this, and so do predictions of its hit rate.
 *
 * A row belongs to one set of eight slots, whose bookkeeping is one cache line. A newcomer takes a
 * slot whose row has not been used again, so a scan keeps turning over the same slots. A full set
 * also has ghosts: fingerprints of about its last eight misses. Only a row that is missed twice
 * makes the others lose a count, so rows that are no longer used soon give way, but not to a scan.
 */
#ifndef MBD_PLACEMENT_HOT_SET_H
#define MBD_PLACEMENT_HOT_SET_H

#include "base/arith.h"

enum {
    MBD_HOT_WAYS = 8,
    MBD_HOT_ENTRY_BYTES = 8,
    MBD_HOT_MOST_USES = 3,
    MBD_HOT_STAMP_BITS = 12,
    MBD_HOT_GHOST_BITS = 10,
    MBD_HOT_GHOST_MASK = ((1 << MBD_HOT_GHOST_BITS) - 1) << (MBD_HOT_STAMP_BITS + 2),
};

#define MBD_HOT_MOST_ROWS ((INT64_C(1) << 40) - 1)

/* Not for several threads at once. */
typedef struct mbd_hot_set {
    /* Zeroed, and aligned to a cache line. Each is row + 1, then a ghost that has nothing to do
     * with that row, then a stamp, then a count of uses. */
    uint64_t *entries;
    int64_t slots; /* a multiple of MBD_HOT_WAYS, below 2^31 */
    uint32_t turn;
} mbd_hot_set;

/* Stamps number the batches of lookups. A row that any batch from `oldest` to `newest` has touched
 * may still be in use, and keeps its slot. Only their low bits are stored, which errs towards
 * keeping. */
typedef struct mbd_hot_stamps {
    uint32_t oldest;
    uint32_t newest;
    bool any; /* false when no batch is running */
} mbd_hot_stamps;

MBD_INLINE uint64_t *mbd_hot_ways(const mbd_hot_set *hot, int64_t row) {
    const uint64_t hash = (uint64_t)row * 0x9e3779b97f4a7c15U >> 32;
    return hot->entries + (hash * (uint64_t)(hot->slots / MBD_HOT_WAYS) >> 32) * MBD_HOT_WAYS;
}

MBD_INLINE void mbd_hot_write(uint64_t *entry, int64_t row, uint32_t stamp, uint64_t uses) {
    *entry = ((uint64_t)row + 1) << 24 | (*entry & MBD_HOT_GHOST_MASK) |
             (stamp & ((1U << MBD_HOT_STAMP_BITS) - 1)) << 2 | uses;
}

/* Returns the row's slot, and stamps it; or -1. */
MBD_INLINE int64_t mbd_hot_hold(mbd_hot_set *hot, int64_t row, uint32_t stamp, bool is_a_use) {
    uint64_t *ways = mbd_hot_ways(hot, row);
    /* Without branches, since the matching way is anyone's guess. */
    int found = 0;
    for (int way = 0; way < MBD_HOT_WAYS; way++)
        found += ways[way] >> 24 == (uint64_t)row + 1 ? way + 1 : 0;
    if (!found)
        return -1;
    uint64_t *entry = ways + found - 1;
    const uint64_t uses = *entry & MBD_HOT_MOST_USES;
    mbd_hot_write(entry, row, stamp, uses + (is_a_use && uses < MBD_HOT_MOST_USES));
    return entry - hot->entries;
}

/* Returns the row's slot, and counts the use; or -1. */
MBD_INLINE int64_t mbd_hot_find(mbd_hot_set *hot, int64_t row, uint32_t stamp) {
    return mbd_hot_hold(hot, row, stamp, true);
}

/* Offers a row that was missed, and has been used `uses` more times since. Returns the slot that
 * its bytes must now be copied to, or -1 if it is not taken or is there already. */
int64_t mbd_hot_admit(mbd_hot_set *hot, int64_t row, int64_t uses, mbd_hot_stamps busy);

/* The rows that it takes to fill nearly all of some slots, since some sets fill before others. */
MBD_INLINE int64_t mbd_hot_rows_to_fill(int64_t slots) {
    return 2 * slots;
}

/* The same as mbd_hot_admit for preloading: the row starts with every use, and displaces none that
 * has any. */
int64_t mbd_hot_seed(mbd_hot_set *hot, int64_t row, mbd_hot_stamps busy);

#endif
