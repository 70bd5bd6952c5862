#include "planner/history.h"

#include <math.h>

/* In steps from the first sample. */
static double steps_to(const mbd_history *history, uint64_t time) {
    const mbd_analysis *analysis = history->parcels.analysis;
    if (!analysis->ended || time <= analysis->began)
        return 0;
    return fmin((double)(time - analysis->began) / history->step_ns, (double)history->steps);
}

static size_t step_of(const mbd_history *history, uint64_t time) {
    return (size_t)mbd_min((int64_t)steps_to(history, time), (int64_t)history->steps - 1);
}

/* Notes the changes in size that a range brings, when it is made and when it goes. One that lives
 * for less than a step takes only its share of it, or a loop's buffers would all add up. */
static void add_range(mbd_history *history, size_t range) {
    const mbd_parcels *parcels = &history->parcels;
    const mbd_region *region = &parcels->analysis->ranges[range].object->region;
    const bool dies = region->died && region->died < parcels->analysis->ended;
    const double died = dies ? steps_to(history, region->died) : (double)history->steps;
    const double share = dies ? fmin(1, fmax(0, died - steps_to(history, region->born))) : 1;
    const size_t first = step_of(history, region->born);
    const size_t end = (size_t)fmax((double)first + 1, died);
    const mbd_wrapping *wrapping = &parcels->wrappings.items[range];
    for (uint32_t nth = 0; nth < wrapping->count; nth++) {
        const uint32_t parcel = wrapping->first + nth;
        double resident = 0;
        mbd_parcel_part(parcels, range, nth, &resident);
        const uint64_t bytes = (uint64_t)(resident * share);
        mbd_history_step(history, first)[parcel].bytes += bytes;
        if (end < history->steps)
            mbd_history_step(history, end)[parcel].bytes -= bytes;
        if (parcel == history->facts.count)
            history->facts.items[history->facts.count++] =
                (mbd_parcel_facts){region->born, parcel, (uint32_t)range};
    }
}

static void add_up_sizes(mbd_history *history) {
    for (size_t step = 0; step < history->steps; step++) {
        mbd_moment *moments = mbd_history_step(history, step);
        uint64_t bytes = 0;
        for (size_t parcel = 0; parcel < history->parcels.count; parcel++) {
            moments[parcel].bytes += step ? mbd_history_step(history, step - 1)[parcel].bytes : 0;
            bytes += moments[parcel].bytes;
        }
        history->peak_bytes = bytes > history->peak_bytes ? bytes : history->peak_bytes;
    }
}

static void add_sample(mbd_history *history, const mbd_kept_sample *kept) {
    size_t parcel = 0;
    if (!mbd_parcel_of(&history->parcels, kept, &parcel))
        return;
    const size_t step = step_of(history, kept->sample.time);
    const bool delayed = mbd_reaches_memory(&kept->sample);
    const double cost =
        mbd_sample_cost(&history->parcels.analysis->source, &kept->sample) * kept->stands_for;
    mbd_moment *moment = &mbd_history_step(history, step)[parcel];
    moment->cost += delayed ? (float)cost : 0;
    moment->accesses += kept->stands_for;
    mbd_evidence_add(&history->costs[step], cost, delayed);
    mbd_evidence_add(&history->counts[step], kept->stands_for, true);
    mbd_evidence_add(&history->all, cost, delayed);
}

static int oldest_first(const void *first, const void *second) {
    const mbd_parcel_facts *a = first;
    const mbd_parcel_facts *b = second;
    return a->born != b->born ? MBD_ORDER(a->born, b->born) : MBD_ORDER(a->parcel, b->parcel);
}

mbd_status mbd_history_make(const mbd_analysis *analysis, uint64_t block_bytes,
                            mbd_history *history, mbd_error *error) {
    MBD_TRY(mbd_parcels_make(analysis, block_bytes, MBD_USUAL_PARCELS, &history->parcels, error));
    const size_t count = history->parcels.count;
    const double duration = (double)(analysis->ended - analysis->began);
    history->step_ns = fmax(1e9, duration / MBD_MOST_STEPS);
    history->steps = (size_t)fmin(fmax(1, ceil(duration / history->step_ns)), MBD_MOST_STEPS);
    MBD_RESERVE(history->moments, history->steps * count, error);
    MBD_RESERVE(history->facts, count, error);
    MBD_RESERVE(history->oldest, count, error);
    memset(history->moments.items, 0, history->steps * count * sizeof(mbd_moment));
    for (size_t range = 0; range < analysis->range_count; range++)
        add_range(history, range);
    add_up_sizes(history);
    for (size_t i = 0; i < analysis->kept_count; i++)
        add_sample(history, &analysis->kept[i]);
    memcpy(history->oldest.items, history->facts.items, count * sizeof(mbd_parcel_facts));
    qsort(history->oldest.items, count, sizeof(mbd_parcel_facts), oldest_first);
    return MBD_OK;
}

void mbd_history_free(mbd_history *history) {
    free(history->parcels.wrappings.items);
    free(history->moments.items);
    free(history->facts.items);
    free(history->oldest.items);
}
