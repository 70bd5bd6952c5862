#include "analysis/timeline.h"

#include <math.h>

enum {
    /* A slot with less than this part of the usual number of samples is one in which the program
     * slept or ran in the kernel. Nothing can be learnt from what it did not touch then. */
    QUIET_PART = 20,
    LEAST_ACTIVE_SLOTS = 16,
};

/* The chance that data in constant use is called idle. It is small because a run has many ranges.
 */
static const double FALSE_ALARM = 1e-6;

void mbd_slots_renumber(mbd_slots *slots, const mbd_renumbering *renumbering) {
    uint64_t words[MBD_SLOT_WORDS + 1] = {0}; /* the last takes what is dropped */
    for (int i = 0; i < MBD_SLOT_WORDS; i++)
        for (uint64_t rest = slots->words[i]; rest; rest &= rest - 1) {
            const unsigned to = renumbering->to[64 * i + __builtin_ctzll(rest)];
            words[to / 64] |= (uint64_t)1 << to % 64;
        }
    memcpy(slots->words, words, sizeof slots->words);
}

/* How many slots the times span, the first of which is `*first`. */
static unsigned slots_in_use(const mbd_timeline *timeline, uint64_t *first) {
    *first = timeline->first >> timeline->shift;
    return timeline->last ? (unsigned)((timeline->last >> timeline->shift) - *first + 1) : 0;
}

bool mbd_timeline_reach(mbd_timeline *timeline, uint64_t time, mbd_renumbering *renumbering) {
    uint64_t first_slot = 0;
    const unsigned count = slots_in_use(timeline, &first_slot);
    if (!count || time < timeline->first)
        timeline->first = time;
    if (time > timeline->last)
        timeline->last = time;
    const unsigned before = timeline->shift;
    while ((timeline->last >> timeline->shift) - (timeline->first >> timeline->shift) >= MBD_SLOTS)
        timeline->shift++;
    if (timeline->shift == before)
        return false;

    uint64_t samples[MBD_SLOTS] = {0};
    for (unsigned i = 0; i < count; i++) {
        const unsigned from = (unsigned)((first_slot + i) % MBD_SLOTS);
        renumbering->to[from] = (uint16_t)mbd_timeline_slot(timeline, (first_slot + i) << before);
        samples[renumbering->to[from]] += timeline->samples[from];
    }
    memcpy(timeline->samples, samples, sizeof samples);
    return true;
}

void mbd_timeline_close(mbd_timeline *timeline, mbd_renumbering *renumbering) {
    uint64_t total = 0;
    unsigned occupied = 0;
    for (unsigned slot = 0; slot < MBD_SLOTS; slot++) {
        total += timeline->samples[slot];
        occupied += timeline->samples[slot] > 0;
        renumbering->to[slot] = MBD_SLOTS;
    }
    const uint64_t quiet = occupied ? total / occupied / QUIET_PART : 0;
    uint64_t first_slot = 0;
    const unsigned count = slots_in_use(timeline, &first_slot);
    for (unsigned i = 0; i < count; i++) {
        const unsigned slot = (unsigned)((first_slot + i) % MBD_SLOTS);
        if (timeline->samples[slot] <= quiet)
            continue;
        const unsigned rank = timeline->active++;
        renumbering->to[slot] = (uint16_t)rank;
        timeline->starts[rank] = (first_slot + i) << timeline->shift;
        timeline->samples_before[rank + 1] =
            timeline->samples_before[rank] + timeline->samples[slot];
    }
}

double mbd_timeline_active_share(const mbd_timeline *timeline) {
    uint64_t first_slot = 0;
    const unsigned count = slots_in_use(timeline, &first_slot);
    return count ? (double)timeline->active / count : 0;
}

static uint64_t last_moment(const mbd_timeline *timeline, unsigned slot) {
    return timeline->starts[slot] | (((uint64_t)1 << timeline->shift) - 1);
}

mbd_period mbd_timeline_life(const mbd_timeline *timeline, uint64_t born, uint64_t died) {
    mbd_period life = {0, timeline->active};
    while (life.from + 1 < life.until && last_moment(timeline, life.from) < born)
        life.from++;
    while (died && life.from + 1 < life.until && timeline->starts[life.until - 1] > died)
        life.until--;
    return life;
}

double mbd_timeline_share(const mbd_timeline *timeline, mbd_period period) {
    return timeline->active ? (double)(period.until - period.from) / timeline->active : 1;
}

mbd_period mbd_longest_gap(const mbd_slots *used, mbd_period life) {
    mbd_period longest = {life.from, life.from};
    for (unsigned from = life.from; from < life.until;) {
        const unsigned until = (unsigned)mbd_min(mbd_slots_next(used, from), life.until);
        if (until - from > longest.until - longest.from)
            longest = (mbd_period){from, until};
        from = until + 1;
    }
    return longest;
}

static double samples_in(const mbd_timeline *timeline, mbd_period period) {
    return (double)(timeline->samples_before[period.until] - timeline->samples_before[period.from]);
}

/* Of n points thrown at random, the chance of a gap of g or more is at most (n + 1)(1 - g)^n. With
 * every sample in a quiet slot the gap is the whole life, and would prove anything. */
bool mbd_gap_beats_chance(double samples, double share) {
    return (samples + 1) * pow(1 - fmin(share, 0.9), samples) < FALSE_ALARM;
}

/* Constant use may mean so much a second, or so much of all the use: the gap must be unlikely
 * under both. A short gap tells only if an idle period would have done. */
bool mbd_gap_is_telling(const mbd_timeline *timeline, mbd_period gap, mbd_period life,
                        uint64_t samples) {
    if (timeline->active < LEAST_ACTIVE_SLOTS || samples < MBD_LEAST_TELLING_SAMPLES)
        return false;
    double missed = MBD_IDLE_SHARE;
    if (mbd_timeline_share(timeline, gap) >= MBD_IDLE_SHARE)
        missed = fmin((double)(gap.until - gap.from) / (life.until - life.from),
                      samples_in(timeline, gap) / samples_in(timeline, life));
    return mbd_gap_beats_chance((double)samples, missed);
}

void mbd_timeline_judge(const mbd_timeline *timeline, const mbd_slots *used, mbd_period life,
                        mbd_use *use) {
    const mbd_period gap = mbd_longest_gap(used, life);
    use->has_idle_share = mbd_gap_is_telling(timeline, gap, life, use->samples);
    if (!use->has_idle_share || gap.from == gap.until)
        return;
    use->longest_idle_share = mbd_timeline_share(timeline, gap);
    const uint64_t from = timeline->starts[gap.from];
    const uint64_t until = last_moment(timeline, gap.until - 1);
    use->idle_from = from > timeline->first ? from : timeline->first;
    use->idle_until = until < timeline->last ? until : timeline->last;
}
