/* The inside of a store, which disk.h describes. */
#ifndef MBD_TABLE_STORE_H
#define MBD_TABLE_STORE_H

#include <pthread.h>

#include "placement/hot_set.h"
#include "platform/pages.h"
#include "table/disk.h"

enum { MBD_MOST_LANES = 4 };

typedef struct mbd_miss {
    int64_t row;
    int32_t
        place;    /* in the window; once the row is offered to the hot tier, its slot there or -1 */
    int32_t uses; /* once repeats are merged: those that no earlier window has counted */
} mbd_miss;

struct mbd_lane {
    mbd_store *store;
    bool taken;
    bool holds_rows; /* of the hot tier, under `stamp` */
    uint32_t stamp;
    int32_t first_slot;
    bool seeds;      /* it is preloading */
    int64_t fetched; /* the distinct rows that were read for this window */
    mbd_read_queue *queue;
    int64_t *rows;
    int32_t *slots;
    mbd_miss *misses;
    mbd_extent *extents;
};

struct mbd_store {
    struct mbd_store *next;
    const mbd_table *table;
    mbd_table *slots;
    mbd_pages *slot_pages;
    mbd_pages *entry_pages;
    int64_t slot_bytes;
    int64_t window;
    int lane_count;
    int depth; /* of each lane's queue */

    pthread_mutex_t lock; /* over what follows */
    pthread_cond_t lane_is_free;
    mbd_hot_set hot;
    uint32_t stamp;
    int64_t offered; /* rows, to the hot tier */
    mbd_disk_stats stats;
    mbd_lane lanes[MBD_MOST_LANES];
};

#endif
