/* When things happened, as a few hundred slots of time that widen as the run grows. */
#ifndef MBD_ANALYSIS_TIMELINE_H
#define MBD_ANALYSIS_TIMELINE_H

#include <membound/analysis.h>

#include "base/arith.h"

enum { MBD_SLOT_WORDS = 5, MBD_SLOTS = 64 * MBD_SLOT_WORDS };

typedef struct mbd_slots {
    uint64_t words[MBD_SLOT_WORDS];
} mbd_slots;

MBD_INLINE void mbd_slots_add(mbd_slots *slots, unsigned slot) {
    slots->words[slot / 64] |= (uint64_t)1 << slot % 64;
}

MBD_INLINE void mbd_slots_join(mbd_slots *slots, const mbd_slots *more) {
    for (int i = 0; i < MBD_SLOT_WORDS; i++)
        slots->words[i] |= more->words[i];
}

/* The first member from `slot` on, or MBD_SLOTS. */
MBD_INLINE unsigned mbd_slots_next(const mbd_slots *slots, unsigned slot) {
    for (; slot < MBD_SLOTS; slot = (slot | 63) + 1) {
        const uint64_t rest = slots->words[slot / 64] >> slot % 64;
        if (rest)
            return slot + (unsigned)__builtin_ctzll(rest);
    }
    return MBD_SLOTS;
}

/* The new number of each slot, or MBD_SLOTS for one that is dropped. */
typedef struct mbd_renumbering {
    uint16_t to[MBD_SLOTS];
} mbd_renumbering;

void mbd_slots_renumber(mbd_slots *slots, const mbd_renumbering *renumbering);

/* While samples come, the slots form a ring, so that no start need be known and a late sample
 * finds its place. Closing numbers from 0 the slots in which the program was active, and drops the
 * rest. All zero when empty. */
typedef struct mbd_timeline {
    unsigned shift;       /* a slot is 2^shift ns */
    uint64_t first, last; /* the extreme times */
    uint64_t samples[MBD_SLOTS];

    /* Once it is closed. */
    unsigned active;
    uint64_t starts[MBD_SLOTS];
    uint64_t samples_before[MBD_SLOTS + 1];
} mbd_timeline;

/* Takes in a time, which is not 0. Returns true if the slots widened, and must be renumbered. */
bool mbd_timeline_reach(mbd_timeline *timeline, uint64_t time, mbd_renumbering *renumbering);

MBD_INLINE unsigned mbd_timeline_slot(const mbd_timeline *timeline, uint64_t time) {
    return (unsigned)((time >> timeline->shift) % MBD_SLOTS);
}

void mbd_timeline_close(mbd_timeline *timeline, mbd_renumbering *renumbering);

/* A handful may all come from one burst, whatever the odds say of independent ones. */
enum { MBD_LEAST_TELLING_SAMPLES = 16 };

/* Whether data in constant use would hardly ever have no sample for this share of the time. */
bool mbd_gap_beats_chance(double samples, double share);

/* The rest is for a closed timeline. */

double mbd_timeline_active_share(const mbd_timeline *timeline);

typedef struct mbd_period {
    unsigned from, until; /* slots */
} mbd_period;

/* The slots that a region lived in, or nearest to. A time that is not known is 0. */
mbd_period mbd_timeline_life(const mbd_timeline *timeline, uint64_t born, uint64_t died);

/* A period's share of the active time; 1 where there is none. */
double mbd_timeline_share(const mbd_timeline *timeline, mbd_period period);

/* The longest part of `life` with none of the `used` slots. */
mbd_period mbd_longest_gap(const mbd_slots *used, mbd_period life);

/* Whether so many samples can tell that the gap is an idle period, or that there is none. */
bool mbd_gap_is_telling(const mbd_timeline *timeline, mbd_period gap, mbd_period life,
                        uint64_t samples);

/* Fills in the idle period of a use whose samples are counted. */
void mbd_timeline_judge(const mbd_timeline *timeline, const mbd_slots *used, mbd_period life,
                        mbd_use *use);

#endif
