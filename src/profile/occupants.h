/* The lives of a space's occupants: making them, stating them as regions, and ending them. The
 * functions of space.h that concern a whole space are in occupants.c too. */
#ifndef MBD_PROFILE_OCCUPANTS_H
#define MBD_PROFILE_OCCUPANTS_H

#include "profile/space.h"

enum { MBD_LARGE_OCCUPANT = 1 << 20 }; /* is stated even if it is never sampled */

static inline uint64_t mbd_lower(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t mbd_higher(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* It has no span yet: give it one with mbd_occupy. */
mbd_status mbd_occupant_make(mbd_space *space, const mbd_region *like, mbd_occupant **made,
                             mbd_error *error);

/* Makes an allocation the region that its site last had, if it had one. */
void mbd_occupant_revive(const mbd_space *space, mbd_occupant *occupant);

/* Gives it to the sink as a region, with a number if it has none. */
mbd_status mbd_occupant_state(mbd_space *space, mbd_occupant *occupant, mbd_error *error);

/* Adds a span where there is none. A failure frees an occupant that has no other. */
mbd_status mbd_occupy(mbd_spans *spans, mbd_span span, mbd_error *error);

/* Removes what is between two addresses, which went at `time`. If that is only when it was noticed,
 * and so `late`, what has been mapped since is left alone. */
mbd_status mbd_vacate(mbd_space *space, mbd_spans *spans, uint64_t start, uint64_t end,
                      uint64_t time, bool late, mbd_error *error);

#endif
