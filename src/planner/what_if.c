/* Replaying a run with too little fast memory. A step's samples are charged to the placement that
 * was decided before them, so no policy but the best is scored on what it has already seen. */
#include <math.h>

#include "base/options.h"
#include "planner/history.h"

enum { LEAST_BYTES = 16 << 20 };

/* In sixteenths of the peak. */
static const uint64_t SIZES[] = {0, 1, 2, 3, 4, 6, 8, 10, 12, 14, 16};
_Static_assert(MBD_COUNT(SIZES) < MBD_MAX_PREDICTIONS, "there is room for the caller's size");

/* Where a parcel is. */
typedef struct holding {
    uint64_t fast_bytes, bytes;
    double slow_share; /* which outlives its bytes, for samples in the step in which it goes */
} holding;

typedef struct replay {
    mbd_history history;
    mbd_planner_options options;
    MBD_LIST(holding) holdings;
    MBD_LIST(mbd_pool) pools;
    MBD_LIST(mbd_ranked) ranks;
    MBD_LIST(double) best_shares; /* by size, and then by parcel: as a holding's `slow_share` */
    mbd_what_if *result;

    /* Of the replay that is under way. */
    uint64_t room;
    uint64_t moved_bytes;
} replay;

static void set_holding(replay *work, holding *held, uint64_t fast_bytes, uint64_t bytes) {
    work->room += held->fast_bytes - fast_bytes;
    held->fast_bytes = fast_bytes;
    held->bytes = bytes;
    if (bytes)
        held->slow_share = 1 - (double)fast_bytes / (double)bytes;
}

static mbd_status tell_holding(const replay *work, mbd_planner *planner, size_t parcel,
                               mbd_error *error) {
    const holding *held = &work->holdings.items[parcel];
    const mbd_news news = {{.address = parcel * work->options.block_bytes,
                            .fast_bytes = held->fast_bytes,
                            .slow_bytes = held->bytes - held->fast_bytes},
                           MBD_NEWS_RESIDENCE,
                           0};
    return planner ? mbd_planner_tell(planner, &news, error) : MBD_OK;
}

/* Frees what has gone, and gives new data fast memory while there is any. */
static mbd_status allocate(replay *work, mbd_planner *planner, const mbd_moment *moments,
                           mbd_error *error) {
    const size_t count = work->history.parcels.count;
    for (size_t parcel = 0; parcel < count; parcel++) {
        holding *held = &work->holdings.items[parcel];
        const uint64_t bytes = moments[parcel].bytes;
        if (bytes >= held->bytes)
            continue;
        const uint64_t fast = (uint64_t)((1 - held->slow_share) * (double)bytes);
        set_holding(work, held, fast < held->fast_bytes ? fast : held->fast_bytes, bytes);
        MBD_TRY(tell_holding(work, planner, parcel, error));
    }
    for (size_t i = 0; i < count; i++) {
        const size_t parcel = work->history.oldest.items[i].parcel;
        holding *held = &work->holdings.items[parcel];
        const uint64_t more = moments[parcel].bytes - held->bytes;
        if (!more)
            continue;
        set_holding(work, held, held->fast_bytes + (more < work->room ? more : work->room),
                    moments[parcel].bytes);
        MBD_TRY(tell_holding(work, planner, parcel, error));
    }
    return MBD_OK;
}

/* Gives the planner a step's samples, and makes its moves. */
static mbd_status consult(replay *work, mbd_planner *planner, bool by_count, size_t step,
                          mbd_error *error) {
    const mbd_history *history = &work->history;
    const mbd_moment *moments = mbd_history_step(history, step);
    planner->fresh = by_count ? history->counts[step] : history->costs[step];
    for (size_t parcel = 0; parcel < history->parcels.count; parcel++) {
        if (moments[parcel].accesses == 0)
            continue;
        const mbd_news news = {{.address = parcel * work->options.block_bytes},
                               MBD_NEWS_SAMPLE,
                               by_count ? moments[parcel].accesses : moments[parcel].cost};
        MBD_TRY(mbd_planner_tell(planner, &news, error));
    }
    const mbd_decision *decision = NULL;
    MBD_TRY(
        mbd_planner_decide(planner, (uint64_t)((double)step * history->step_ns), &decision, error));
    for (size_t i = 0; i < decision->move_count; i++) {
        const mbd_migration *move = &decision->moves[i];
        const size_t parcel = move->address / work->options.block_bytes;
        holding *held = &work->holdings.items[parcel];
        set_holding(work, held, move->promote ? held->bytes : 0, held->bytes);
        work->moved_bytes += move->bytes;
        MBD_TRY(tell_holding(work, planner, parcel, error));
    }
    return MBD_OK;
}

/* Sums the cost that falls on slow memory. Without a planner, nothing moves. */
static mbd_status run_steps(replay *work, mbd_planner *planner, bool by_count, double *slow_cost,
                            mbd_error *error) {
    const mbd_history *history = &work->history;
    for (size_t step = 0; step < history->steps; step++) {
        const mbd_moment *moments = mbd_history_step(history, step);
        MBD_TRY(allocate(work, planner, moments, error));
        for (size_t parcel = 0; parcel < history->parcels.count; parcel++)
            *slow_cost += moments[parcel].cost * work->holdings.items[parcel].slow_share;
        if (planner && step + 1 < history->steps)
            MBD_TRY(consult(work, planner, by_count, step, error));
    }
    return MBD_OK;
}

static mbd_status run_policy(replay *work, mbd_policy policy, uint64_t fast_bytes,
                             double *slow_cost, mbd_error *error) {
    const mbd_history *history = &work->history;
    for (size_t parcel = 0; parcel < history->parcels.count; parcel++)
        work->holdings.items[parcel] = (holding){.slow_share = !fast_bytes};
    work->room = work->options.fast_bytes = fast_bytes;
    work->moved_bytes = 0;
    *slow_cost = 0;
    mbd_planner *planner = NULL;
    if (policy != MBD_POLICY_FIRST_TOUCH && fast_bytes && fast_bytes < history->peak_bytes) {
        MBD_TRY(mbd_planner_create(&work->options, &planner, error));
        planner->replaying = true;
        const mbd_analysis *analysis = history->parcels.analysis;
        planner->source.weight = analysis->source.weight;
        planner->threads =
            analysis->use.details ? (unsigned)analysis->use.details->thread_count : 1;
    }
    const mbd_status status =
        run_steps(work, planner, policy == MBD_POLICY_COUNTS, slow_cost, error);
    mbd_planner_destroy(planner);
    return status;
}

/* Hindsight */

/* Leaves each parcel's density over the whole run in its pool. */
static void estimate_whole_run(replay *work) {
    const mbd_history *history = &work->history;
    const size_t count = history->parcels.count;
    const double sample_cost = mbd_cost_of_one_sample(history->all.cost, history->all.squared_cost);
    mbd_pool *pools = memset(work->pools.items, 0, count * sizeof *pools);
    for (size_t step = 0; step < history->steps; step++) {
        const mbd_moment *moments = mbd_history_step(history, step);
        for (size_t parcel = 0; parcel < count; parcel++) {
            pools[parcel].samples += (float)(moments[parcel].cost / sample_cost);
            pools[parcel].size += (float)moments[parcel].bytes;
        }
    }
    mbd_pools_estimate(pools, count);
}

/* Choosing among one step's few samples would find luck, and call it foresight. So the step tells
 * what each range costs, and the whole run how that is spread within the range. */
static const mbd_ranked *rank_in_hindsight(replay *work, const mbd_moment *moments) {
    const size_t count = work->history.parcels.count;
    const mbd_parcel_facts *facts = work->history.facts.items;
    const mbd_pool *pools = work->pools.items;
    for (size_t first = 0, end = 0; first < count; first = end) {
        double cost = 0;
        double expected = 0;
        for (; end < count && facts[end].range == facts[first].range; end++) {
            cost += moments[end].cost;
            expected += (double)pools[end].density * (double)moments[end].bytes;
        }
        const double scale = expected > 0 ? cost / expected : 0;
        for (size_t i = first; i < end; i++)
            work->ranks.items[i] = (mbd_ranked){(float)(pools[i].density * scale), (uint32_t)i};
    }
    return mbd_rank_densest_first(work->ranks.items, count);
}

/* Leaves the cost that falls on slow memory in each prediction. One ranking serves every size. */
static void run_best(replay *work) {
    const mbd_history *history = &work->history;
    const size_t count = history->parcels.count;
    memset(work->best_shares.items, 0, work->result->count * count * sizeof(double));
    estimate_whole_run(work);
    for (size_t step = 0; step < history->steps; step++) {
        const mbd_moment *moments = mbd_history_step(history, step);
        const mbd_ranked *ranked = rank_in_hindsight(work, moments);
        for (size_t i = 0; i < work->result->count; i++) {
            mbd_prediction *prediction = &work->result->predictions[i];
            uint64_t room = prediction->fast_bytes;
            double slow_cost = 0;
            for (size_t rank = 0; rank < count; rank++) {
                double *slow_share = &work->best_shares.items[i * count + ranked[rank].index];
                const mbd_moment *moment = &moments[ranked[rank].index];
                const uint64_t left_out = moment->bytes > room ? moment->bytes - room : 0;
                room -= moment->bytes - left_out;
                if (moment->bytes)
                    *slow_share = (double)left_out / (double)moment->bytes;
                slow_cost += moment->cost * *slow_share;
            }
            prediction->slowdowns[MBD_POLICY_BEST] +=
                prediction->fast_bytes ? slow_cost : history->costs[step].cost;
        }
    }
}

/* The whole */

static void choose_sizes(mbd_what_if *result, uint64_t asked) {
    for (size_t i = 0; i < MBD_COUNT(SIZES); i++) {
        const uint64_t bytes = result->peak_bytes * SIZES[i] / 16;
        if (i && asked > result->predictions[result->count - 1].fast_bytes && asked < bytes)
            result->predictions[result->count++].fast_bytes = asked;
        result->predictions[result->count++].fast_bytes = bytes;
    }
}

/* A timer samples time, and so cannot count accesses. With no latencies, the planner counts too. */
static bool supports(const mbd_analysis *analysis, mbd_policy policy) {
    return policy == MBD_POLICY_FIRST_TOUCH ||
           (analysis->ended &&
            (policy != MBD_POLICY_COUNTS || analysis->source.weight != MBD_WEIGHT_TIME));
}

static mbd_status predict_size(replay *work, mbd_prediction *prediction, mbd_error *error) {
    const mbd_history *history = &work->history;
    const mbd_analysis *analysis = history->parcels.analysis;
    double *costs = prediction->slowdowns;
    for (mbd_policy policy = 0; policy < MBD_POLICY_BEST; policy++) {
        costs[policy] = NAN;
        if (!supports(analysis, policy))
            continue;
        MBD_TRY(run_policy(work, policy, prediction->fast_bytes, &costs[policy], error));
        if (policy == MBD_POLICY_PLANNER)
            prediction->moved_bytes = work->moved_bytes;
        /* Hindsight may also follow another policy, where that did better. */
        costs[MBD_POLICY_BEST] = fmin(costs[MBD_POLICY_BEST], costs[policy]);
    }
    const double per_cost = mbd_slow_penalty(&work->options) *
                            mbd_memory_share(&analysis->source, analysis->use.samples) /
                            (history->all.cost + history->all.other_cost);
    for (mbd_policy policy = 0; policy < MBD_POLICY_END; policy++)
        prediction->slowdowns[policy] = costs[policy] * per_cost;
    return MBD_OK;
}

static mbd_status predict(replay *work, const mbd_analysis *analysis, mbd_error *error) {
    const mbd_history *history = &work->history;
    mbd_what_if *result = work->result;
    MBD_TRY(mbd_history_make(analysis, work->options.block_bytes, &work->history, error));
    if (history->all.samples < MBD_VERDICT_SAMPLES || history->peak_bytes < LEAST_BYTES) {
        result->refusal = history->all.samples < MBD_VERDICT_SAMPLES
                              ? "There are too few samples in the program's memory."
                              : "There is too little data to move in blocks.";
        return MBD_OK;
    }
    MBD_RESERVE(work->holdings, history->parcels.count, error);
    MBD_RESERVE(work->pools, mbd_pools_needed(history->parcels.count), error);
    MBD_RESERVE(work->ranks, 2 * history->parcels.count, error);
    MBD_RESERVE(work->best_shares, MBD_MAX_PREDICTIONS * history->parcels.count, error);
    result->peak_bytes = history->peak_bytes;
    result->block_bytes = work->options.block_bytes = history->parcels.block_bytes;
    result->step_seconds = history->step_ns / 1e9;
    /* A long step stands for many rounds of moves. */
    work->options.bytes_per_second = (uint64_t)fmin(
        (double)work->options.bytes_per_second * fmax(1, result->step_seconds / MBD_LONGEST_ROUND),
        MBD_MOST_PLANNED_BYTES);
    work->options.dry_run = false;
    choose_sizes(result, work->options.fast_bytes);
    run_best(work);
    for (size_t i = 0; i < result->count; i++)
        MBD_TRY(predict_size(work, &result->predictions[i], error));
    return MBD_OK;
}

static const char *find_refusal(const mbd_analysis *analysis) {
    if (analysis->source.traits & MBD_SOURCE_FIRST_TOUCH)
        return "Page faults show only the first use of each page.";
    if (analysis->source.weight == MBD_WEIGHT_COUNT)
        return "Counts of accesses do not show how long the program waits for them.";
    if (mbd_parcelled_bytes(analysis) > MBD_MOST_PLANNED_BYTES)
        return "There is more than 128 TiB of data.";
    return NULL;
}

mbd_status mbd_predict_slowdowns(const mbd_analysis *analysis, const mbd_planner_options *given,
                                 mbd_what_if *what_if, mbd_error *error) {
    MBD_REQUIRE(analysis, error);
    MBD_REQUIRE(what_if, error);
    replay work = {.result = what_if};
    MBD_TRY(mbd_planner_options_read(given, &work.options, error));
    if (work.options.kind != MBD_SLOW_MEMORY)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "samples cannot predict page faults: they miss most of the pages in use");
    *what_if = (mbd_what_if){.refusal = find_refusal(analysis),
                             .fast_ns = work.options.fast_ns,
                             .slow_ns = work.options.slow_ns,
                             .of_run_time = analysis->source.weight == MBD_WEIGHT_TIME};
    const mbd_status status = what_if->refusal ? MBD_OK : predict(&work, analysis, error);
    mbd_history_free(&work.history);
    free(work.holdings.items);
    free(work.pools.items);
    free(work.ranks.items);
    free(work.best_shares.items);
    return status;
}
