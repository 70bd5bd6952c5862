#include "placement/hot_set.h"

#include "base/list.h"

static int64_t uses_of(uint64_t entry) {
    return (int64_t)(entry & MBD_HOT_MOST_USES);
}

static bool is_busy(uint64_t entry, mbd_hot_stamps busy) {
    const uint32_t mask = (1U << MBD_HOT_STAMP_BITS) - 1;
    return busy.any && entry &&
           (((uint32_t)(entry >> 2) - busy.oldest) & mask) <= busy.newest - busy.oldest;
}

/* The empty way, or the least used one that is not busy. NULL if the row is there already. */
static uint64_t *weakest_way(mbd_hot_set *hot, uint64_t *ways, int64_t row, mbd_hot_stamps busy) {
    uint64_t *weakest = NULL;
    /* Starting from a different way each time spreads the turnover among equals. */
    hot->turn = hot->turn * 1664525U + 1013904223U;
    for (uint32_t i = 0; i < MBD_HOT_WAYS; i++) {
        uint64_t *entry = ways + ((hot->turn >> 24) + i) % MBD_HOT_WAYS;
        if (*entry >> 24 == (uint64_t)row + 1)
            return NULL;
        if (is_busy(*entry, busy) || (weakest && !*weakest))
            continue;
        if (!weakest || !*entry || uses_of(*entry) < uses_of(*weakest))
            weakest = entry;
    }
    return weakest;
}

/* Removes the row's ghost if it has one, and otherwise gives it one. */
static bool was_missed_lately(const mbd_hot_set *hot, uint64_t *ways, int64_t row) {
    const uint64_t others = ~(uint64_t)MBD_HOT_GHOST_MASK;
    const uint64_t print = mbd_scatter((uint64_t)row) % ((1 << MBD_HOT_GHOST_BITS) - 1) + 1;
    const uint64_t ghost = print << (MBD_HOT_STAMP_BITS + 2);
    for (int way = 0; way < MBD_HOT_WAYS; way++) {
        if ((ways[way] & MBD_HOT_GHOST_MASK) == ghost) {
            ways[way] &= others;
            return true;
        }
    }
    uint64_t *entry = ways + (hot->turn >> 16) % MBD_HOT_WAYS;
    *entry = (*entry & others) | ghost;
    return false;
}

static int64_t replace(const mbd_hot_set *hot, uint64_t *entry, int64_t row, int64_t uses,
                       mbd_hot_stamps busy) {
    /* Its stamp is one that no running batch has. */
    mbd_hot_write(entry, row, busy.oldest - 1, (uint64_t)mbd_min(uses, MBD_HOT_MOST_USES));
    return entry - hot->entries;
}

int64_t mbd_hot_admit(mbd_hot_set *hot, int64_t row, int64_t uses, mbd_hot_stamps busy) {
    uint64_t *ways = mbd_hot_ways(hot, row);
    uint64_t *weakest = weakest_way(hot, ways, row, busy);
    if (!weakest)
        return -1;
    if (*weakest)
        uses += was_missed_lately(hot, ways, row);
    if (uses && uses_of(*weakest))
        for (int way = 0; way < MBD_HOT_WAYS; way++)
            ways[way] -= uses_of(ways[way]) != 0;
    return uses_of(*weakest) < mbd_max(uses, 1) ? replace(hot, weakest, row, uses, busy) : -1;
}

int64_t mbd_hot_seed(mbd_hot_set *hot, int64_t row, mbd_hot_stamps busy) {
    uint64_t *weakest = weakest_way(hot, mbd_hot_ways(hot, row), row, busy);
    return weakest && !uses_of(*weakest) ? replace(hot, weakest, row, MBD_HOT_MOST_USES, busy) : -1;
}
