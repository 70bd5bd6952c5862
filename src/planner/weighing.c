/* From what has been seen of each block to an estimate of its cost. */
#include <math.h>

#include "planner/planner.h"

/* A half-life lasts at least so many samples, so that a program that sleeps is not forgotten. */
static const double HALF_LIFE_SAMPLES = 400;
static const double PATIENCE_HALF_LIVES = 8;
static const float MORE_PATIENCE = 1.5F;
/* Of a sample. Less is dropped, before it slows the arithmetic by becoming subnormal. */
static const double FAINT = 1e-3;

/* What one step of time does to every block. */
typedef struct step {
    float seconds;
    float fading, patience_fading;
    float samples;   /* that came in it */
    float pass_cost; /* for each byte */
    float sample_cost;
    float faint;
} step;

/* The analysis's test, on the fading window. Data that has paused before must pause for longer. */
static bool has_gone_idle(const mbd_watched *block, const step *now) {
    return block->cost >= MBD_LEAST_TELLING_SAMPLES * now->sample_cost &&
           block->unused >= (float)MBD_IDLE_SHARE * block->watched &&
           block->unused > MORE_PATIENCE * block->patience * block->watched &&
           mbd_gap_beats_chance(block->cost / now->sample_cost, block->unused / block->watched);
}

MBD_INLINE void update(mbd_watched *block, const step *now) {
    block->stayed += block->appeared ? 0 : now->seconds;
    if (block->passed)
        block->cost += now->pass_cost * (float)(int64_t)(block->fast_bytes + block->slow_bytes);
    if (block->used && block->idle) {
        block->patience = block->unused / block->watched;
        block->idle = false;
    }
    block->unused = block->used ? 0 : block->unused + now->samples;
    block->watched += now->samples;
    block->appeared = block->used = block->passed = false;
    if (has_gone_idle(block, now)) {
        block->idle = true;
        block->cost = 0;
    }
}

MBD_INLINE void fade(mbd_watched *block, const step *now) {
    block->unused *= now->fading;
    block->watched *= now->fading;
    block->cost = block->cost > now->faint ? block->cost * now->fading : 0;
    block->patience = block->patience > FAINT ? block->patience * now->patience_fading : 0;
}

/* Moves the fresh evidence into the window, and returns that as it is before fading. */
static mbd_evidence shift_window(mbd_planner *planner, double seconds, double fading) {
    const mbd_evidence *old = &planner->window;
    const mbd_evidence *fresh = &planner->fresh;
    const mbd_evidence sum = {old->samples + fresh->samples, old->cost + fresh->cost,
                              old->squared_cost + fresh->squared_cost,
                              old->other_cost + fresh->other_cost, old->delay + fresh->delay};
    planner->window =
        (mbd_evidence){sum.samples * fading, sum.cost * fading, sum.squared_cost * fading,
                       sum.other_cost * fading, sum.delay * fading};
    planner->fresh = (mbd_evidence){0};
    planner->window_seconds = (planner->window_seconds + seconds) * fading;
    planner->window_fault_ns = (planner->window_fault_ns + planner->fresh_fault_ns) * fading;
    planner->window_risked_ns *= fading;
    planner->window_wasted_ns *= fading;
    planner->fresh_fault_ns = 0;
    return sum;
}

static void count_threads(mbd_planner *planner) {
    unsigned count = 0;
    for (size_t i = 0; i < MBD_THREADS_REMEMBERED; i++) {
        count += planner->owners[i].sampled;
        planner->owners[i].sampled = false;
    }
    planner->threads = count ? count : planner->threads;
}

/* Lets the time pass for the program as a whole, and works out the units. */
static step advance(mbd_planner *planner, double seconds, mbd_weights *weights) {
    const mbd_planner_options *options = &planner->options;
    const double fresh_samples = planner->fresh.samples;
    const double half_lives =
        fmin(fmin(seconds / options->half_life, 8), fresh_samples / HALF_LIFE_SAMPLES);
    const double fading = exp2(-half_lives);
    weights->window_seconds = planner->window_seconds + seconds;
    const mbd_evidence window = shift_window(planner, seconds, fading);
    weights->window_samples = window.samples;

    const double sample_cost = mbd_cost_of_one_sample(window.cost, window.squared_cost);
    const double all_samples =
        fmax(1, (window.cost - window.delay + window.other_cost) / sample_cost);
    count_threads(planner);
    const double window_ns = 1e9 * fmax(1, weights->window_seconds) * fmax(1, planner->threads);
    /* Cycles have no known length, so they are taken to fill the threads' time. */
    weights->sample_ns = planner->source.weight == MBD_WEIGHT_TIME && window.cost > 0
                             ? sample_cost
                             : window_ns / all_samples;
    /* A program that barely runs is slowed only while it does. */
    const double sample_share = window.samples < MBD_VERDICT_SAMPLES
                                    ? weights->sample_ns / window_ns
                                    : planner->memory_share / all_samples;
    weights->sample_slowdown = mbd_slow_penalty(options) * sample_share;
    /* Prefetching hides a stream from the samples, but the slow tier would still have to supply
     * it. So a use with no cost of its own is charged as one pass over the block. */
    const double pass_ns =
        options->kind == MBD_SLOW_PAGING
            ? MBD_STREAMING_NS
            : 1e9 / options->slow_bandwidth * options->fast_ns / options->slow_ns;
    return (step){.seconds = (float)seconds,
                  .fading = (float)fading,
                  .patience_fading = (float)exp2(-half_lives / PATIENCE_HALF_LIVES),
                  .samples = (float)fresh_samples,
                  .pass_cost = (float)(pass_ns / weights->sample_ns * sample_cost),
                  .sample_cost = (float)sample_cost,
                  .faint = (float)(FAINT * sample_cost)};
}

mbd_status mbd_weigh(mbd_planner *planner, double seconds, mbd_weights *weights, mbd_error *error) {
    MBD_TRY(mbd_planner_admit(planner, error));
    MBD_RESERVE(planner->pools, mbd_pools_needed(planner->blocks.count), error);
    *weights = (mbd_weights){0};
    const step now = advance(planner, seconds, weights);
    const float per_cost = 1 / now.sample_cost;
    const float per_watch = (float)(1 / fmax(1, weights->window_samples));
    mbd_watched *blocks = planner->blocks.items;
    mbd_pool *pools = planner->pools.items;
    size_t count = 0;
    for (size_t i = 0; i < planner->blocks.count; i++) {
        update(&blocks[i], &now);
        const int64_t bytes = (int64_t)(blocks[i].fast_bytes + blocks[i].slow_bytes);
        /* A block that was sampled waits to be observed, until its samples have faded. */
        if (!bytes && blocks[i].cost <= now.faint)
            continue;
        pools[count] = (mbd_pool){.samples = bytes ? blocks[i].cost * per_cost : 0,
                                  .size = (float)bytes * blocks[i].watched * per_watch};
        fade(&blocks[i], &now);
        if (count++ != i)
            blocks[count - 1] = blocks[i];
    }
    planner->blocks.count = count;
    mbd_pools_estimate(pools, count);
    return MBD_OK;
}
