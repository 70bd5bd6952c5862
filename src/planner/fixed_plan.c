/* One placement for a whole recorded run: the planner's estimates, over all of its samples. */
#include <math.h>

#include "base/options.h"
#include "planner/parcels.h"
#include "planner/planner.h"

enum { MOST_PARCELS = 1 << 20, LARGE_RANGE = 8 /* parcels */ };

typedef struct fixed_plan {
    mbd_parcels parcels;
    MBD_LIST(mbd_pool) pools;
    MBD_LIST(mbd_pool) scratch;
    MBD_LIST(mbd_item) items;
    MBD_LIST(uint32_t) order;
    MBD_LIST(bool) chosen;
    MBD_LIST(mbd_placed) parts;
} fixed_plan;

static void estimate(fixed_plan *work, size_t first, size_t end) {
    mbd_pool *pools = work->pools.items + first;
    memcpy(work->scratch.items, pools, (end - first) * sizeof *pools);
    mbd_pools_estimate(work->scratch.items, end - first);
    memcpy(pools, work->scratch.items, (end - first) * sizeof *pools);
}

/* The analysis has found where behaviour changes, so a large range borrows nothing from its
 * neighbours. Small ones, such as an allocator's slabs, have too few samples to do without. */
static void estimate_by_range(fixed_plan *work) {
    const mbd_parcels *parcels = &work->parcels;
    size_t done = 0;
    for (size_t range = 0; range < parcels->analysis->range_count; range++) {
        const mbd_wrapping *wrapping = &parcels->wrappings.items[range];
        if (wrapping->count < LARGE_RANGE)
            continue;
        estimate(work, done, wrapping->first);
        done = wrapping->first + wrapping->count;
        estimate(work, wrapping->first, done);
    }
    estimate(work, done, parcels->count);
}

static void measure(fixed_plan *work) {
    const mbd_parcels *parcels = &work->parcels;
    const mbd_analysis *analysis = parcels->analysis;
    mbd_item *items = memset(work->items.items, 0, parcels->count * sizeof *items);
    for (size_t range = 0; range < analysis->range_count; range++) {
        const mbd_wrapping *wrapping = &parcels->wrappings.items[range];
        for (uint32_t nth = 0; nth < wrapping->count; nth++) {
            double bytes = 0;
            mbd_parcel_part(parcels, range, nth, &bytes);
            items[wrapping->first + nth].bytes += (uint64_t)ceil(bytes);
        }
    }
    mbd_evidence all = {0};
    for (const mbd_kept_sample *kept = analysis->kept; kept < analysis->kept + analysis->kept_count;
         kept++) {
        size_t parcel = 0;
        if (!mbd_parcel_of(parcels, kept, &parcel) || !mbd_reaches_memory(&kept->sample))
            continue;
        const double cost = mbd_sample_cost(&analysis->source, &kept->sample) * kept->stands_for;
        mbd_evidence_add(&all, cost, true);
        items[parcel].cost += cost;
    }
    const double sample_cost = mbd_cost_of_one_sample(all.cost, all.squared_cost);
    for (size_t i = 0; i < parcels->count; i++)
        work->pools.items[i] = (mbd_pool){.samples = (float)(items[i].cost / sample_cost),
                                          .size = (float)items[i].bytes};
    estimate_by_range(work);
    for (size_t i = 0; i < parcels->count; i++)
        items[i].cost = (double)work->pools.items[i].density * (double)items[i].bytes;
}

static mbd_status list_parts(fixed_plan *work, mbd_placement *placement, mbd_error *error) {
    const mbd_parcels *parcels = &work->parcels;
    for (size_t range = 0; range < parcels->analysis->range_count; range++) {
        const mbd_wrapping *wrapping = &parcels->wrappings.items[range];
        const bool *chosen = work->chosen.items + wrapping->first;
        for (uint32_t nth = 0; nth < wrapping->count; nth++) {
            if (!chosen[nth])
                continue;
            double bytes = 0;
            const mbd_placed part = mbd_parcel_part(parcels, range, nth, &bytes);
            placement->bytes += bytes;
            if (nth && chosen[nth - 1])
                work->parts.items[work->parts.count - 1].end = part.end;
            else
                MBD_APPEND(work->parts, part, error);
        }
    }
    return MBD_OK;
}

static mbd_status choose(fixed_plan *work, uint64_t budget, mbd_placement *placement,
                         mbd_error *error) {
    const size_t count = work->parcels.count;
    MBD_RESERVE(work->pools, count, error);
    MBD_RESERVE(work->scratch, mbd_pools_needed(count), error);
    MBD_RESERVE(work->items, count, error);
    MBD_RESERVE(work->order, count, error);
    MBD_RESERVE(work->chosen, count, error);
    measure(work);
    size_t placed = 0;
    MBD_TRY(mbd_fill_budget(work->items.items, count, budget, work->order.items, &placed, error));
    double cost = 0;
    double kept_cost = 0;
    for (size_t rank = 0; rank < count; rank++) {
        const uint32_t parcel = work->order.items[rank];
        work->chosen.items[parcel] = rank < placed;
        cost += work->items.items[parcel].cost;
        kept_cost = rank < placed ? cost : kept_cost;
    }
    placement->cost_share = cost > 0 ? kept_cost / cost : 0;
    return list_parts(work, placement, error);
}

mbd_status mbd_plan_placement(const mbd_analysis *analysis, uint64_t fast_bytes,
                              mbd_placement *placement, mbd_error *error) {
    MBD_REQUIRE(placement, error);
    *placement = (mbd_placement){0};
    MBD_REQUIRE(analysis, error);
    fixed_plan work = {0};
    mbd_status status =
        mbd_parcels_make(analysis, MBD_BLOCK_BYTES, MOST_PARCELS, &work.parcels, error);
    if (status == MBD_OK)
        status = choose(&work, fast_bytes, placement, error);
    placement->parts = work.parts.items;
    placement->count = work.parts.count;
    free(work.parcels.wrappings.items);
    free(work.pools.items);
    free(work.scratch.items);
    free(work.items.items);
    free(work.order.items);
    free(work.chosen.items);
    return status;
}

void mbd_placement_free(mbd_placement *placement) {
    free(placement->parts);
    *placement = (mbd_placement){0};
}
