/* Sampling in bursts, where sampling all the time would slow the program.
 *
 * A timer is stopped and started each time that its thread leaves or gets a CPU. A server that
 * sleeps between requests pays that for every one, whatever the rate of samples. So until
 * the planner has enough of them, its bursts are hurried. */
#ifndef MBD_TIER_PACER_H
#define MBD_TIER_PACER_H

#include "tier/household.h"

/* Start with `duty` at 1, and the rest zero. Times are mbd_now's. */
typedef struct mbd_pacer {
    double duty; /* the share of the time for which to sample */
    bool hurries;
    uint64_t from, until;   /* this round's burst, if that is below 1 */
    uint64_t ran, switches; /* nanoseconds and turns on a CPU, at the last reading */
    uint64_t next_reading;
} mbd_pacer;

/* Sets the duty from how the program has been running, and plans a burst before `end`. */
void mbd_pacer_plan(mbd_pacer *pacer, const mbd_household *household, uint64_t end,
                    bool is_learning);

/* Brings `*wake` forward to the time at which the pace changes. */
mbd_pace mbd_pacer_pace(const mbd_pacer *pacer, uint64_t *wake);

#endif
