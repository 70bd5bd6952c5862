/* Filling a budget once. */
#include <membound/planner.h>

#include <math.h>
#include <stdlib.h>

#include "analysis/density.h"
#include "base/options.h"

static size_t take_in_order(const mbd_item *items, mbd_ranked *ranks, size_t count, uint64_t budget,
                            uint32_t *order) {
    const mbd_ranked *ranked = mbd_rank_densest_first(ranks, count);
    mbd_ranked *left_out = ranked == ranks ? ranks + count : ranks;
    size_t placed = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t bytes = items[ranked[i].index].bytes;
        if (bytes <= budget) {
            budget -= bytes;
            order[placed++] = ranked[i].index;
        } else {
            left_out[i - placed] = ranked[i];
        }
    }
    for (size_t i = placed; i < count; i++)
        order[i] = left_out[i - placed].index;
    return placed;
}

mbd_status mbd_fill_budget(const mbd_item *items, size_t count, uint64_t budget, uint32_t *order,
                           size_t *placed, mbd_error *error) {
    MBD_REQUIRE(placed, error);
    *placed = 0;
    if (!count)
        return MBD_OK;
    MBD_REQUIRE(items, error);
    MBD_REQUIRE(order, error);
    if (count > UINT32_MAX)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%zu items are more than the %u allowed", count,
                        UINT32_MAX);
    double most = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(items[i].cost >= 0 && isfinite(items[i].cost)))
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "item %zu costs %g: a cost is finite, and not negative", i,
                            items[i].cost);
        most = items[i].cost > most ? items[i].cost : most;
    }
    mbd_ranked *ranks = calloc(2 * count, sizeof *ranks);
    if (!ranks)
        return MBD_FAIL_MEMORY(error, 2 * count * sizeof *ranks);
    /* Costs in any unit are brought to the top of a float's range. */
    const double unit = most > 0 ? most : 1;
    for (size_t i = 0; i < count; i++) {
        const double cost = items[i].cost / unit * 0x1p126;
        ranks[i] = (mbd_ranked){items[i].bytes ? (float)(cost / (double)items[i].bytes) : INFINITY,
                                (uint32_t)i};
    }
    *placed = take_in_order(items, ranks, count, budget, order);
    free(ranks);
    return MBD_OK;
}
