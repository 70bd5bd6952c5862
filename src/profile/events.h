/* Live sampling through perf events, from hardware or a timer. */
#ifndef MBD_PROFILE_EVENTS_H
#define MBD_PROFILE_EVENTS_H

#include <membound/profile.h>

#include "profile/scribe.h"

typedef struct mbd_events mbd_events;

/* Opens `options->sampler`, from SPE to TIMER, on a process with all of its present and future
 * threads and children, and describes the scribe's source. Sampling begins at once, or
 * with `at_exec` when the process next calls exec. The source's settings last until the events are
 * closed.
 *
 * A failure leaves the process and the scribe as they were, and names its cause and its cure. */
mbd_status mbd_events_open(const mbd_profile_options *options, int process, bool at_exec,
                           mbd_scribe *scribe, mbd_events **events, mbd_error *error);

/* Sleeps until a buffer needs reading, `descriptor` is readable (if it is not -1), a signal comes
 * or the time is up. */
void mbd_events_wait(mbd_events *events, int descriptor, int milliseconds);

/* Gives the scribe, in order of time, what has happened before `until` (CLOCK_MONOTONIC, in
 * nanoseconds). The rest is kept for the next call. */
mbd_status mbd_events_read(mbd_events *events, uint64_t until, mbd_error *error);

/* As mbd_profile_set_pace. */
bool mbd_events_set_pace(mbd_events *events, mbd_pace pace);

/* Ends sampling. One more read, until UINT64_MAX, then gets all that is left. */
void mbd_events_disable(mbd_events *events);

/* Accepts NULL. */
void mbd_events_close(mbd_events *events);

#endif
