/* Ranking ranges by cost per byte: which are hot, how concentrated the cost is, and how much data
 * could move to slower memory. */
#include "analysis/study.h"

#include <math.h>

#include "analysis/density.h"

enum { LEAST_HOT_SAMPLES = 10, CURVE_STEPS = 200 };

static const double MOST_COST = 0.9;
static const double HOT_PART = 0.25; /* of the typical density */

typedef struct entry {
    mbd_range *range;
    double bytes; /* resident, averaged over the run */
    double share; /* of the cost of all entries */
    double density;
} entry;

typedef struct ranking {
    entry *entries, *spare;
    mbd_ranked *ranks;
    size_t count;
    double footprint;
} ranking;

static bool is_field(const mbd_range *range) {
    return range->object->region.origin == MBD_ORIGIN_FIELD;
}

/* A range that is smaller than `least_bytes` counts as so large. */
static void rank(ranking *ranked, double least_bytes) {
    for (size_t i = 0; i < ranked->count; i++) {
        entry *one = &ranked->entries[i];
        one->density = one->share / fmax(one->bytes, least_bytes);
        ranked->ranks[i] = (mbd_ranked){(float)one->density, (uint32_t)i};
    }
    const mbd_ranked *order = mbd_rank_densest_first(ranked->ranks, ranked->count);
    entry *sorted = ranked->spare;
    for (size_t i = 0; i < ranked->count; i++)
        sorted[i] = ranked->entries[order[i].index];
    ranked->spare = ranked->entries;
    ranked->entries = sorted;
}

/* The least data that has `share` of the cost, and the density at which that is reached. */
static double bytes_for(const ranking *ranked, double share, double *density) {
    double bytes = 0;
    for (const entry *one = ranked->entries; one < ranked->entries + ranked->count; one++) {
        if (one->share <= 0)
            break;
        *density = one->density;
        if (one->share >= share)
            return bytes + one->bytes * share / one->share;
        share -= one->share;
        bytes += one->bytes;
    }
    return bytes;
}

/* Hot data is denser than the average, or not far below the data that the median unit of cost falls
 * on: where all is used alike, all is hot. Data moves by the block, so a small variable is hot only
 * if its block would be. */
static void mark_hot(const mbd_study *study, ranking *ranked, mbd_tiering *tiering) {
    rank(ranked, fmax(1, fmin(MBD_BLOCK_BYTES, ranked->footprint / 64)));
    double typical = INFINITY;
    bytes_for(ranked, 0.5, &typical);
    const double least = fmin(HOT_PART * typical, 1 / fmax(1, ranked->footprint));
    const bool counted = study->census->source.weight == MBD_WEIGHT_COUNT;
    for (const entry *one = ranked->entries; one < ranked->entries + ranked->count; one++) {
        const mbd_use *use = &one->range->use;
        one->range->hot = one->density >= least &&
                          (counted ? use->cost : (double)use->samples) >= LEAST_HOT_SAMPLES;
        tiering->hot_bytes += one->range->hot ? one->bytes : 0;
    }
}

static void mark_hot_fields(const mbd_study *study) {
    mbd_range *ranges = study->ranges.items;
    double cost = 0;
    double fields = 0;
    for (size_t i = 0; i < study->ranges.count; i++) {
        cost += is_field(&ranges[i]) ? ranges[i].use.cost : 0;
        fields += is_field(&ranges[i]);
    }
    for (size_t i = 0; i < study->ranges.count; i++)
        if (is_field(&ranges[i]))
            ranges[i].hot = ranges[i].use.cost * fields > HOT_PART * cost;
}

/* Points that are close on both axes are left out. */
static mbd_status draw_curve(mbd_study *study, const ranking *ranked, mbd_error *error) {
    mbd_concentration sum = {0};
    mbd_concentration drawn = {0};
    for (size_t i = 0; i < ranked->count; i++) {
        const entry *one = &ranked->entries[i];
        const mbd_concentration before = sum;
        sum.bytes += one->bytes;
        sum.cost_share = fmin(1, sum.cost_share + one->share);
        const bool far = (sum.bytes - drawn.bytes) * CURVE_STEPS > ranked->footprint ||
                         (sum.cost_share - drawn.cost_share) * CURVE_STEPS > 1;
        if (!far && i + 1 < ranked->count)
            continue;
        if (before.bytes > drawn.bytes)
            MBD_APPEND(study->curve, before, error);
        MBD_APPEND(study->curve, sum, error);
        drawn = sum;
    }
    return MBD_OK;
}

/* Choosing the ranges that had few samples flatters them, since some were merely missed. As Good
 * and Turing found, those with none can be expected to cost what those with one did. Each range
 * with some is charged one more. */
static void expect_costs(const mbd_study *study, const ranking *ranked, mbd_tiering *tiering) {
    const mbd_use *all = &study->analysis.use;
    double missed = all->cost > 0 ? 3 * study->sample_cost / all->cost : 1;
    for (entry *one = ranked->entries; one < ranked->entries + ranked->count; one++) {
        const uint64_t samples = one->range->use.samples;
        missed += samples == 1 ? one->share : 0;
        tiering->unsampled_bytes += samples ? 0 : one->bytes;
        one->share += samples ? one->share / (double)samples : 0;
    }
    tiering->unsampled_cost = tiering->unsampled_bytes > 0 ? fmin(1, missed) : 0;
    for (entry *one = ranked->entries; one < ranked->entries + ranked->count; one++)
        if (!one->range->use.samples && one->bytes > 0)
            one->share = tiering->unsampled_cost * one->bytes / tiering->unsampled_bytes;
}

static void find_movable(ranking *ranked, mbd_tiering *tiering) {
    rank(ranked, 1);
    double budget = MBD_COLD_COST_SHARE;
    for (size_t i = ranked->count; i-- > 0;) {
        const entry *one = &ranked->entries[i];
        const double cold = one->range->hot ? 0 : one->share <= budget ? 1 : budget / one->share;
        budget = fmax(0, budget - cold * one->share);
        tiering->cold_bytes += cold * one->bytes;
        tiering->idle_bytes += mbd_use_is_idle(&one->range->use) ? (1 - cold) * one->bytes : 0;
    }
}

static mbd_verdict decide(const mbd_study *study, const mbd_tiering *tiering) {
    if (!mbd_source_shows_use(&study->census->source))
        return MBD_VERDICT_NOT_APPLICABLE;
    if (study->census->samples < MBD_VERDICT_SAMPLES)
        return MBD_VERDICT_TOO_FEW_SAMPLES;
    if (tiering->footprint < MBD_VERDICT_BYTES)
        return MBD_VERDICT_TOO_SMALL;
    const double enough = MBD_WORTH_MOVING * tiering->footprint;
    if (tiering->cold_bytes >= enough)
        return MBD_VERDICT_COLD;
    return tiering->cold_bytes + tiering->idle_bytes >= enough ? MBD_VERDICT_IDLE
                                                               : MBD_VERDICT_EVEN;
}

static mbd_status judge(mbd_study *study, ranking *ranked, mbd_error *error) {
    mbd_tiering *tiering = &study->analysis.tiering;
    double cost = 0;
    for (mbd_range *range = study->ranges.items; range < study->ranges.items + study->ranges.count;
         range++) {
        if (is_field(range))
            continue;
        const double life = range->object->life_share;
        ranked->entries[ranked->count++] = (entry){range, range->resident_bytes * life, 0, 0};
        ranked->footprint += range->resident_bytes * life;
        cost += range->use.cost;
        if (!range->use.samples && !range->object->has_resident)
            tiering->unknown_bytes += range->bytes * life;
    }
    for (size_t i = 0; i < ranked->count && cost > 0; i++)
        ranked->entries[i].share = ranked->entries[i].range->use.cost / cost;
    tiering->footprint = ranked->footprint;
    mark_hot(study, ranked, tiering);
    mark_hot_fields(study);

    rank(ranked, 1);
    double density = 0;
    tiering->half_cost_bytes = bytes_for(ranked, 0.5, &density);
    tiering->most_cost_bytes = bytes_for(ranked, MOST_COST, &density);
    MBD_TRY(draw_curve(study, ranked, error));

    expect_costs(study, ranked, tiering);
    find_movable(ranked, tiering);
    tiering->verdict = decide(study, tiering);
    return MBD_OK;
}

mbd_status mbd_study_tiering(mbd_study *study, mbd_error *error) {
    const size_t room = study->ranges.count + 1;
    entry *entries = calloc(2 * room, sizeof *entries);
    mbd_ranked *ranks = calloc(2 * room, sizeof *ranks);
    const mbd_status status =
        entries && ranks
            ? judge(study, &(ranking){.entries = entries, .spare = entries + room, .ranks = ranks},
                    error)
            : MBD_FAIL_MEMORY(error, 2 * room * sizeof *entries);
    free(entries);
    free(ranks);
    return status;
}
