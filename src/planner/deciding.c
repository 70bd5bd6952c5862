/* From estimates to moves. Blocks are ranked once; demotions are then taken from the bottom and
 * promotions from the top, until the two meet or a limit is reached. */
#include <math.h>
#include <stdio.h>

#include "base/options.h"
#include "planner/planner.h"

/* To take a fast block's place, a slow one must be costlier by this factor, with the doubt about
 * each counted against the move. */
static const float MARGIN = 1.25F;
static const float DOUBTS = 1.5F;
/* And the gain must repay the copying within so many windows. */
static const double COPYING_NS = 0.5; /* for each byte */
static const double PAYBACK_WINDOWS = 4;

static const double CHEAP = 0.5; /* of the average cost per byte */
static const double QUIET_HALF_LIVES = 2;
static const double FAULT_CREDIT_SECONDS = 5;
static const float GRUDGE = 100; /* holds */

/* A rank's index carries these, since visiting each block in rank order would miss the caches. */
enum { HAS_SLOW = MBD_MAX_PLANNED_BLOCKS, CAN_MAKE_WAY = 2 * HAS_SLOW, INDEX = HAS_SLOW - 1 };
_Static_assert((HAS_SLOW & INDEX) == 0, "the marks lie above every index");

typedef struct plan {
    mbd_planner *planner;
    mbd_weights weights; /* kept true as moves are chosen */
    const mbd_ranked *ranked;
    size_t top, bottom; /* the ranks from `top` to `bottom - 1` are still to be looked at */
    double average;     /* density */
    float worth_copying;
    double fault_risk_ns, earlier_risked_ns;
    bool waiting; /* a move that is wanted may not be made yet */
    mbd_stance refusal;
    double refused_slowdown;
} plan;

const char *mbd_stance_name(mbd_stance stance) {
    static const char *const names[] = {"learning", "fits",     "moving", "settled",
                                        "even",     "faulting", "blind"};
    _Static_assert(MBD_COUNT(names) == MBD_STANCE_END, "every stance has a name");
    return (unsigned)stance < MBD_STANCE_END ? names[stance] : NULL;
}

static bool is_paging(const plan *work) {
    return work->planner->options.kind == MBD_SLOW_PAGING;
}

static bool is_strict(const plan *work) {
    return isinf(work->planner->options.max_slowdown);
}

static bool is_held(const mbd_watched *block) {
    return block->stayed < block->hold;
}

static mbd_watched *block_at(const plan *work, size_t rank) {
    return &work->planner->blocks.items[work->ranked[rank].index & INDEX];
}

static const mbd_pool *pool_at(const plan *work, size_t rank) {
    return &work->planner->pools.items[work->ranked[rank].index & INDEX];
}

static void rank_blocks(plan *work) {
    mbd_planner *planner = work->planner;
    mbd_weights sums = work->weights;
    const bool paging = is_paging(work);
    work->worth_copying = (float)(COPYING_NS / PAYBACK_WINDOWS / sums.sample_ns /
                                  mbd_slow_penalty(&planner->options));
    const float settle = (float)planner->options.settle_seconds;
    const float one_pass = (float)(MBD_STREAMING_NS / sums.sample_ns);
    size_t count = 0;
    for (size_t i = 0; i < planner->blocks.count; i++) {
        const mbd_watched *block = &planner->blocks.items[i];
        mbd_pool *pool = &planner->pools.items[i];
        const float fast = (float)(int64_t)block->fast_bytes;
        const float slow = (float)(int64_t)block->slow_bytes;
        if (block->idle) {
            pool->density = pool->doubt = 0;
            sums.idle_bytes += block->fast_bytes + block->slow_bytes;
        }
        sums.fast_bytes += block->fast_bytes;
        sums.slow_bytes += block->slow_bytes;
        sums.samples += pool->density * (fast + slow);
        sums.slow_samples += paging ? 0 : pool->density * slow;
        if (!block->fast_bytes && (paging || !block->slow_bytes))
            continue;
        if (paging) { /* whatever is used is in RAM, so all the cost lies on that part */
            pool->density *= (fast + slow) / fast;
            pool->doubt *= (fast + slow) / fast;
            /* What has come straight back is tried again only after the data that has not. */
            if (!block->sent && block->hold > settle && block->stayed < GRUDGE * block->hold)
                pool->doubt += one_pass * block->hold / settle;
        }
        const float most = MARGIN * (pool->density + DOUBTS * pool->doubt) + work->worth_copying;
        const float least = pool->density - DOUBTS * pool->doubt;
        const float density = paging || fast >= slow ? most : least;
        const uint32_t marks = (block->slow_bytes ? HAS_SLOW : 0) |
                               (block->fast_bytes && !is_held(block) ? CAN_MAKE_WAY : 0);
        planner->ranks.items[count++] =
            (mbd_ranked){density > 0 ? density : 0, (uint32_t)i | marks};
    }
    work->weights = sums;
    work->average = sums.samples / fmax(1, (double)(sums.fast_bytes + sums.slow_bytes));
    work->ranked = mbd_rank_densest_first(planner->ranks.items, count);
    work->bottom = count;
}

static mbd_status move(plan *work, size_t rank, bool promote, mbd_error *error) {
    mbd_planner *planner = work->planner;
    mbd_watched *block = block_at(work, rank);
    const uint64_t bytes = promote ? block->slow_bytes : block->fast_bytes;
    const mbd_migration made = {block->process, promote, block->address, bytes};
    MBD_APPEND(planner->moves, made, error);
    const uint64_t gained = promote ? bytes : -bytes;
    work->weights.fast_bytes += gained;
    work->weights.slow_bytes -= gained;
    work->weights.slow_samples -= (double)(int64_t)gained * pool_at(work, rank)->density;
    planner->bytes_allowed -= (double)bytes;
    mbd_watched_hold(planner, block);
    block->sent = !promote;
    if (planner->options.dry_run) {
        block->imagined = true;
        block->fast_bytes += gained;
        block->slow_bytes -= gained;
    }
    return MBD_OK;
}

static bool may_move(plan *work, uint64_t bytes) {
    const bool allowed = (double)bytes <= work->planner->bytes_allowed;
    work->waiting |= !allowed;
    return allowed;
}

/* Meeting the budget */

static bool is_cheap(const plan *work, size_t rank) {
    const mbd_pool *pool = pool_at(work, rank);
    return pool->density + pool->doubt <= CHEAP * work->average;
}

/* What it would come to if the budget were met from the bottom up. */
static double slowdown_at_budget(const plan *work) {
    double samples = work->weights.slow_samples;
    int64_t excess = (int64_t)(work->weights.fast_bytes - work->planner->options.fast_bytes);
    for (size_t rank = work->bottom; rank-- > 0 && excess > 0;) {
        const int64_t bytes = (int64_t)block_at(work, rank)->fast_bytes;
        samples += (double)bytes * pool_at(work, rank)->density;
        excess -= bytes;
    }
    return samples * work->weights.sample_slowdown;
}

static double most_fault_credit(const mbd_planner *planner) {
    return FAULT_CREDIT_SECONDS * 1e9 * planner->options.max_slowdown;
}

static double fault_ns_of(const plan *work, size_t rank) {
    return (double)block_at(work, rank)->fast_bytes / MBD_FAULT_BYTES *
           work->planner->options.slow_ns;
}

/* A block that is paged out faults in at most once. The chance of that is taken as the number of
 * passes over it that its cost would pay for, and as no less than the share that has come back
 * lately. That share starts at 1, since the samples miss what only the kernel uses. */
static bool can_risk_faults(plan *work, size_t rank) {
    const mbd_planner *planner = work->planner;
    const double at_stake = fault_ns_of(work, rank);
    const double passes = pool_at(work, rank)->density * work->weights.sample_ns / MBD_STREAMING_NS;
    const double returned =
        (planner->window_fault_ns + at_stake) / (work->earlier_risked_ns + at_stake);
    /* Where most comes straight back, it stops until that has faded, and then tries again. */
    if (2 * planner->window_wasted_ns > work->earlier_risked_ns + at_stake)
        return false;
    const bool is_first = work->fault_risk_ns == 0;
    work->fault_risk_ns += fmin(1, fmax(passes, returned)) * at_stake;
    /* One block may be more than all the credit that can be saved up. */
    return work->fault_risk_ns <= planner->fault_ns_allowed ||
           (is_first && planner->fault_ns_allowed >= most_fault_credit(planner) &&
            planner->fault_ns_allowed > 0);
}

static mbd_status shed(plan *work, mbd_error *error) {
    const mbd_planner_options *options = &work->planner->options;
    bool affordable = is_strict(work);
    uint64_t held = 0; /* bytes that will leave later, so that no costlier ones go in their place */
    for (; work->bottom && work->weights.fast_bytes - held > options->fast_bytes; work->bottom--) {
        const size_t rank = work->bottom - 1;
        const mbd_watched *block = block_at(work, rank);
        if (!block->fast_bytes)
            continue;
        if (!affordable && !is_cheap(work, rank)) {
            work->refused_slowdown = slowdown_at_budget(work);
            affordable = work->refused_slowdown <= options->max_slowdown;
            if (!affordable) {
                work->refusal = MBD_STANCE_EVEN;
                break;
            }
        }
        if (is_held(block) && (!is_strict(work) || block->sent)) {
            /* One that is stuck, or that keeps coming back, is not waited for. */
            const bool soon = !block->sent && block->hold <= (float)options->settle_seconds;
            held += soon ? block->fast_bytes : 0;
            work->waiting = true;
            continue;
        }
        if (!may_move(work, block->fast_bytes))
            break;
        if (is_paging(work) && !is_strict(work) && !can_risk_faults(work, rank)) {
            work->refusal = MBD_STANCE_FAULTING;
            break;
        }
        work->planner->window_risked_ns += fault_ns_of(work, rank);
        MBD_TRY(move(work, rank, false, error));
    }
    return MBD_OK;
}

/* Exchanging */

static bool can_make_way(const plan *work, size_t rank) {
    return work->ranked[rank].index & CAN_MAKE_WAY;
}

/* Promotes the top block if cheaper ones can make way. `*more` is false if no later one could. */
static mbd_status promote(plan *work, uint64_t ceiling, bool *more, mbd_error *error) {
    const uint64_t bytes = block_at(work, work->top)->slow_bytes;
    const uint64_t room = ceiling - work->weights.fast_bytes;
    uint64_t freed = 0;
    size_t bottom = work->bottom;
    while (freed < bytes && room < bytes - freed && bottom > work->top + 1 &&
           work->ranked[bottom - 1].density < work->ranked[work->top].density) {
        if (can_make_way(work, --bottom))
            freed += block_at(work, bottom)->fast_bytes;
    }
    *more = (freed >= bytes || room >= bytes - freed) && may_move(work, bytes + freed);
    if (!*more)
        return MBD_OK;
    for (; work->bottom > bottom; work->bottom--)
        if (can_make_way(work, work->bottom - 1))
            MBD_TRY(move(work, work->bottom - 1, false, error));
    return move(work, work->top, true, error);
}

static mbd_status exchange(plan *work, mbd_error *error) {
    const uint64_t budget = work->planner->options.fast_bytes;
    const uint64_t ceiling = work->weights.fast_bytes > budget ? work->weights.fast_bytes : budget;
    bool more = work->weights.slow_bytes > 0;
    for (; more && work->top < work->bottom; work->top++) {
        if (work->ranked[work->top].density <= work->worth_copying)
            break;
        if (!(work->ranked[work->top].index & HAS_SLOW))
            continue;
        const mbd_watched *block = block_at(work, work->top);
        /* A new block is held only so that it has time to show its cost, which this one has. */
        if (!is_held(block) || !block->moved)
            MBD_TRY(promote(work, ceiling, &more, error));
    }
    return MBD_OK;
}

/* Keeps the order within each kind. */
static mbd_status put_demotions_first(mbd_planner *planner, mbd_error *error) {
    const size_t count = planner->moves.count;
    MBD_RESERVE(planner->moves, 2 * count, error);
    mbd_migration *moves = planner->moves.items;
    size_t demotions = 0;
    for (size_t i = 0; i < count; i++)
        if (moves[i].promote)
            moves[count + i - demotions] = moves[i];
        else
            moves[demotions++] = moves[i];
    memcpy(moves + demotions, moves + count, (count - demotions) * sizeof *moves);
    return MBD_OK;
}

/* Saying why */

#define CONCLUDE(decision, how, ...) \
    ((decision)->stance = (how),     \
     (void)snprintf((decision)->reason, sizeof(decision)->reason, __VA_ARGS__))

static void explain(const plan *work, mbd_decision *decision) {
    const mbd_planner *planner = work->planner;
    const mbd_weights *weights = &work->weights;
    const double allowed = 100 * planner->options.max_slowdown;
    const double slow_share =
        (double)weights->slow_bytes / fmax(1, (double)(weights->fast_bytes + weights->slow_bytes));
    if (decision->move_count)
        CONCLUDE(decision, MBD_STANCE_MOVING, "%s",
                 decision->moves[decision->move_count - 1].promote
                     ? "costly data is moving to fast memory"
                     : "the cheapest data is leaving fast memory");
    else if (work->refusal == MBD_STANCE_FAULTING && allowed == 0)
        CONCLUDE(decision, MBD_STANCE_FAULTING,
                 "paging out risks page faults, and no slowdown is allowed");
    else if (work->refusal == MBD_STANCE_FAULTING && planner->window_fault_ns > 0)
        CONCLUDE(decision, MBD_STANCE_FAULTING,
                 "data that was paged out is used again, and page faults may take no more than "
                 "%.3g%% of the time",
                 allowed);
    else if (work->refusal == MBD_STANCE_EVEN)
        CONCLUDE(decision, MBD_STANCE_EVEN,
                 "the data in fast memory is all in use: meeting the budget would slow the "
                 "program by a predicted %.1f%%, and %.3g%% is allowed",
                 100 * work->refused_slowdown, allowed);
    else if (work->waiting || work->refusal)
        CONCLUDE(decision, MBD_STANCE_MOVING, "waiting until more data may move");
    else if (!weights->slow_bytes)
        CONCLUDE(decision, MBD_STANCE_FITS, "all the data fits in the budget");
    else if (decision->slow_cost_share > CHEAP * slow_share)
        CONCLUDE(decision, MBD_STANCE_EVEN,
                 "the data is used too evenly for a move to gain: the %.0f%% of it that is in "
                 "slow memory has %.0f%% of the cost",
                 100 * slow_share, 100 * decision->slow_cost_share);
    else
        CONCLUDE(decision, MBD_STANCE_SETTLED,
                 "%.0f%% of the data is in the slow tier, with %.1f%% of the cost",
                 100 * slow_share, 100 * decision->slow_cost_share);
}

static void sum_up(const plan *work, mbd_decision *decision) {
    const mbd_planner *planner = work->planner;
    const mbd_weights *weights = &work->weights;
    const double slow_samples = fmax(0, weights->slow_samples);
    *decision = (mbd_decision){
        .move_count = planner->moves.count,
        .moves = planner->moves.items,
        .fast_bytes = weights->fast_bytes,
        .slow_bytes = weights->slow_bytes,
        .slow_cost_share = weights->samples > 0 ? fmin(1, slow_samples / weights->samples) : 0,
        .slowdown = is_paging(work)
                        ? planner->window_fault_ns / 1e9 / fmax(1, planner->window_seconds)
                        : slow_samples * weights->sample_slowdown,
        .idle_bytes = weights->idle_bytes,
        .block_count = planner->blocks.count,
        .samples = weights->window_samples};
}

/* Allowances are not saved up beyond that of a second or of this round, or one exchange. */
static void earn(mbd_planner *planner, double seconds) {
    const mbd_planner_options *options = &planner->options;
    const double rate = (double)options->bytes_per_second;
    planner->bytes_allowed = fmin(
        planner->bytes_allowed + rate * seconds,
        fmax(rate * fmin(fmax(1, seconds), MBD_LONGEST_ROUND), 3 * (double)options->block_bytes));
    if (isfinite(options->max_slowdown))
        planner->fault_ns_allowed =
            fmin(planner->fault_ns_allowed + 1e9 * seconds * options->max_slowdown -
                     planner->fresh_fault_ns,
                 most_fault_credit(planner));
}

/* A program that sleeps never gives enough samples, and is not waited for for ever. */
static bool is_learning(const plan *work) {
    const mbd_planner_options *options = &work->planner->options;
    const double patience =
        is_strict(work) ? options->settle_seconds : QUIET_HALF_LIVES * options->half_life;
    return work->weights.window_samples < MBD_VERDICT_SAMPLES &&
           work->weights.window_seconds < patience;
}

mbd_status mbd_planner_decide(mbd_planner *planner, uint64_t now, const mbd_decision **decision,
                              mbd_error *error) {
    MBD_REQUIRE(planner, error);
    MBD_REQUIRE(decision, error);
    if (planner->started && now < planner->now)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the time has gone back by %g s",
                        (double)(planner->now - now) / 1e9);
    const double seconds = planner->started ? (double)(now - planner->now) / 1e9 : 1;
    planner->started = true;
    planner->now = now;
    planner->moves.count = 0;
    earn(planner, seconds);

    plan work = {.planner = planner};
    MBD_TRY(mbd_weigh(planner, seconds, &work.weights, error));
    MBD_RESERVE(planner->ranks, 2 * planner->blocks.count, error);
    work.earlier_risked_ns = planner->window_risked_ns;
    rank_blocks(&work);
    const bool blind = !mbd_source_shows_use(&planner->source);
    const bool learning = is_learning(&work);
    if (!blind && !learning) {
        MBD_TRY(shed(&work, error));
        if (!is_paging(&work))
            MBD_TRY(exchange(&work, error));
    }
    MBD_TRY(put_demotions_first(planner, error));

    mbd_decision *made = &planner->decision;
    sum_up(&work, made);
    if (blind)
        CONCLUDE(made, MBD_STANCE_BLIND, "the source does not show which data is in use");
    else if (learning)
        CONCLUDE(made, MBD_STANCE_LEARNING, "there are %.0f recent samples, and %d are needed",
                 floor(made->samples), MBD_VERDICT_SAMPLES);
    else
        explain(&work, made);
    *decision = made;
    return MBD_OK;
}
