#include "placement/hot_set.h"

static bool is_busy(uint64_t entry, mbd_hot_stamps busy) {
    const uint32_t mask = (1U << MBD_HOT_STAMP_BITS) - 1;
    return busy.any && entry &&
           (((uint32_t)(entry >> 2) - busy.oldest) & mask) <= busy.newest - busy.oldest;
}

static int64_t place(mbd_hot_set *hot, int64_t row, uint64_t uses, bool ages, mbd_hot_stamps busy) {
    uint64_t *ways = mbd_hot_ways(hot, row);
    uint64_t *weakest = NULL;
    /* Starting from a different way each time spreads the turnover among equals. */
    hot->turn = hot->turn * 1664525U + 1013904223U;
    for (uint32_t i = 0; i < MBD_HOT_WAYS; i++) {
        uint64_t *entry = ways + ((hot->turn >> 24) + i) % MBD_HOT_WAYS;
        if (*entry >> 24 == (uint64_t)row + 1)
            return -1;
        if (is_busy(*entry, busy) || (weakest && !*weakest))
            continue;
        if (!weakest || !*entry || (*entry & MBD_HOT_MOST_USES) < (*weakest & MBD_HOT_MOST_USES))
            weakest = entry;
    }
    if (!weakest)
        return -1;
    if ((*weakest & MBD_HOT_MOST_USES) > (ages ? uses : 0)) {
        *weakest -= ages;
        return -1;
    }
    /* Its stamp is one that no running batch has. */
    *weakest = mbd_hot_entry(row, busy.oldest - 1, uses);
    return weakest - hot->entries;
}

int64_t mbd_hot_admit(mbd_hot_set *hot, int64_t row, int64_t uses, mbd_hot_stamps busy) {
    return place(hot, row, (uint64_t)mbd_min(uses, MBD_HOT_MOST_USES), true, busy);
}

int64_t mbd_hot_seed(mbd_hot_set *hot, int64_t row, mbd_hot_stamps busy) {
    return place(hot, row, MBD_HOT_MOST_USES, false, busy);
}
