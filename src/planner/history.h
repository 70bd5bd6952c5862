/* A recorded run as a table of steps of time by parcels, small enough to replay many times. */
#ifndef MBD_PLANNER_HISTORY_H
#define MBD_PLANNER_HISTORY_H

#include "planner/parcels.h"
#include "planner/planner.h"

enum { MBD_MOST_STEPS = 64, MBD_USUAL_PARCELS = 512 };

/* One parcel in one step. */
typedef struct mbd_moment {
    uint64_t bytes;
    float cost;     /* of the accesses that slow memory would delay */
    float accesses; /* all of them */
} mbd_moment;

typedef struct mbd_parcel_facts {
    uint64_t born;
    uint32_t parcel;
    uint32_t range; /* the first that has a part in it */
} mbd_parcel_facts;

typedef struct mbd_history {
    mbd_parcels parcels;
    size_t steps;
    double step_ns;
    MBD_LIST(mbd_moment) moments;      /* by step, and then by parcel */
    MBD_LIST(mbd_parcel_facts) facts;  /* by parcel */
    MBD_LIST(mbd_parcel_facts) oldest; /* the same, in the order of their making */
    mbd_evidence costs[MBD_MOST_STEPS], counts[MBD_MOST_STEPS];
    mbd_evidence all; /* of the costs */
    uint64_t peak_bytes;
} mbd_history;

/* `history` starts all zero, and is to be freed even if this fails. */
mbd_status mbd_history_make(const mbd_analysis *analysis, uint64_t block_bytes,
                            mbd_history *history, mbd_error *error);
void mbd_history_free(mbd_history *history);

MBD_INLINE mbd_moment *mbd_history_step(const mbd_history *history, size_t step) {
    return history->moments.items + step * history->parcels.count;
}

#endif
