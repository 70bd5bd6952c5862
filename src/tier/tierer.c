/* The rounds: sample, look, ask the planner, move, and say how things stand. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/options.h"
#include "platform/clock.h"
#include "platform/sysfs.h"
#include "profile/session.h"
#include "tier/pacer.h"
#include "tier/tally.h"

enum { LONGEST_MOVING = 100000000 }; /* in nanoseconds, before samples are read again */
/* Dirty pages of a file leave only at the second try, so a first failure is not worth a word. */
enum { TELLING_FAILURES = 3 };
enum { TELLING_SILENCE = 4 }; /* seconds, since a busy machine may be slow to start a program */

static const char unexplained[] = "the kernel left the pages where they were: they may be pinned "
                                  "for a device, under I/O or dirty";

/* A decision that is being carried out. */
typedef struct errand {
    const mbd_decision *decision; /* NULL between rounds */
    size_t next;
    int64_t shortfall; /* of the demotions, in bytes, that promotions have still to make up for */
    int64_t wanted, moved;
    const char *refusal;
    bool is_full[2]; /* the slow tier, and the fast one */
} errand;

struct mbd_tierer {
    mbd_profile *profile;
    mbd_planner_options policy;
    mbd_sink planner_sink;
    mbd_household household;
    uint64_t interval;
    uint64_t began, due;
    bool is_paced;
    mbd_pacer pacer;
    errand errand;
    const char *setback; /* of the last round that had moves, or NULL */
    int failed_rounds;
    uint64_t cpu_time, moving_time;
    mbd_tierer_status status;
    uint64_t most_held;
    mbd_tierer_status summary;
    mbd_mapping_list mappings;
    mbd_workshop workshop;
};

/* Starting */

static mbd_status check_options(const mbd_tierer_options *options, mbd_error *error) {
    if (!mbd_destination_name(options->destination))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%d is no mbd_destination",
                        (int)options->destination);
    if (options->node_count)
        MBD_REQUIRE(options->nodes, error);
    if (options->node_count && options->destination > MBD_TO_NODES)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "slow nodes are named, but the slow tier is %s",
                        mbd_destination_name(options->destination));
    if (!(options->interval >= 0.01 && options->interval <= 3600))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the interval is from 0.01 to 3600 seconds, not %g", options->interval);
    return MBD_OK;
}

/* Part of a huge page cannot change nodes, and is paged out only by splitting it. */
static uint64_t huge_page_bytes(void) {
#define HUGE_PAGES "/sys/kernel/mm/transparent_hugepage/"
    char text[64];
    if (mbd_read_line(text, sizeof text, HUGE_PAGES "enabled") && !strstr(text, "[never]") &&
        mbd_read_line(text, sizeof text, HUGE_PAGES "hpage_pmd_size"))
        return strtoull(text, NULL, 10);
    return 2 << 20;
#undef HUGE_PAGES
}

static mbd_status make_planner(mbd_tierer *tierer, mbd_error *error) {
    const mbd_slow_tier *tier = tierer->workshop.tier;
    mbd_planner_options *policy = &tierer->policy;
    policy->kind = tier->destination == MBD_TO_NODES ? MBD_SLOW_MEMORY : MBD_SLOW_PAGING;
    const mbd_planner_options usual = MBD_PLANNER_OPTIONS_INIT;
    if (policy->slow_ns == usual.slow_ns && policy->fast_ns == usual.fast_ns &&
        tier->fast_latency >= 1 && tier->slow_latency > tier->fast_latency) {
        policy->fast_ns = tier->fast_latency;
        policy->slow_ns = tier->slow_latency;
    }
    if (!policy->block_bytes)
        policy->block_bytes = huge_page_bytes();
    if (policy->block_bytes < (uint64_t)sysconf(_SC_PAGESIZE))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a block of %" PRIu64 " bytes is smaller than a page", policy->block_bytes);
    MBD_TRY(mbd_planner_create(policy, &tierer->workshop.planner, error));
    tierer->workshop.block_bytes = policy->block_bytes;
    tierer->planner_sink = mbd_planner_sink(tierer->workshop.planner);
    return MBD_OK;
}

static const mbd_member *first_member(const mbd_tierer *tierer) {
    return &mbd_household_find(&tierer->household, tierer->household.first)->member;
}

static mbd_status hold_process(mbd_tierer *tierer, int process, mbd_error *error) {
    mbd_member member;
    const int failure = mbd_member_open(process, &member);
    if (failure == ENOSYS)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "tiering takes Linux 5.3, for pidfd_open");
    return failure ? MBD_FAIL_IO(error, failure, "cannot hold on to process %d", process)
                   : mbd_household_add(&tierer->household, member, error);
}

static mbd_status find_program(mbd_tierer *tierer, const mbd_profile_options *given,
                               mbd_error *error) {
    mbd_profile_options program = MBD_PROFILE_OPTIONS_INIT;
    MBD_READ_OPTIONS(program, given, error);
    program.paced = true;
    /* A running process is held first, so that no other can take its pid while samplers are tried.
     * If there is none, the profiler has the better words for that. */
    if (program.process > 0)
        (void)hold_process(tierer, program.process, NULL);
    MBD_TRY(mbd_profile_hold(&program, &tierer->profile, error));
    mbd_scribe_go_bare(mbd_profile_scribe(tierer->profile));
    if (!tierer->household.first)
        MBD_TRY(hold_process(tierer, mbd_profile_process(tierer->profile), error));
    const mbd_member *first = first_member(tierer);
    if (!mbd_member_lives(first))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "process %d has ended", first->process);
    return MBD_OK;
}

static mbd_status check_permission(mbd_tierer *tierer, const mbd_tierer_options *options,
                                   mbd_error *error) {
    mbd_slow_tier *tier = tierer->workshop.tier;
    const mbd_status status = tier->permit(tier, first_member(tierer), error);
    if (status != MBD_OK && options->destination == MBD_TO_AUTO &&
        tier->destination != MBD_TO_NODES)
        mbd_error_prefix(error, "there is no slow tier but %s", tier->name);
    return status;
}

static mbd_status start(mbd_tierer *tierer, const mbd_profile_options *program,
                        const mbd_tierer_options *options, mbd_error *error) {
    MBD_TRY(mbd_slow_tier_choose(options, tierer->policy.dry_run, &tierer->workshop.tier, error));
    MBD_TRY(make_planner(tierer, error));
    MBD_TRY(find_program(tierer, program, error));
    if (!tierer->policy.dry_run)
        MBD_TRY(check_permission(tierer, options, error));
    tierer->status.slow_tier = tierer->workshop.tier->name;
    tierer->status.caution = tierer->policy.dry_run ? NULL : tierer->workshop.tier->caution;
    tierer->summary = tierer->status;
    tierer->interval = (uint64_t)(options->interval * 1e9);
    tierer->began = mbd_now();
    tierer->due = tierer->began + tierer->interval;
    tierer->is_paced = mbd_profile_set_pace(tierer->profile, MBD_PACE_STEADY);
    if (tierer->is_paced && program->process > 0) /* its past shows how it runs */
        mbd_pacer_plan(&tierer->pacer, &tierer->household, tierer->due, true);
    return mbd_profile_release(tierer->profile, error);
}

mbd_status mbd_tierer_start(const mbd_profile_options *program, const mbd_planner_options *policy,
                            const mbd_tierer_options *given, mbd_tierer **tierer,
                            mbd_error *error) {
    MBD_REQUIRE(tierer, error);
    *tierer = NULL;
    MBD_REQUIRE(program, error);
    MBD_REQUIRE(policy, error);
    mbd_tierer_options options = MBD_TIERER_OPTIONS_INIT;
    mbd_planner_options planning = MBD_PLANNER_OPTIONS_INIT;
    MBD_READ_OPTIONS(options, given, error);
    MBD_READ_OPTIONS(planning, policy, error);
    MBD_TRY(check_options(&options, error));
    mbd_tierer *made = calloc(1, sizeof *made);
    if (!made)
        return MBD_FAIL_MEMORY(error, sizeof *made);
    made->policy = planning;
    made->pacer.duty = 1;
    made->household.workshop = &made->workshop;
    const mbd_status status = start(made, program, &options, error);
    if (status == MBD_OK)
        *tierer = made;
    else
        mbd_tierer_close(made);
    return status;
}

void mbd_tierer_close(mbd_tierer *tierer) {
    if (!tierer)
        return;
    mbd_profile_close(tierer->profile);
    mbd_household_close(&tierer->household);
    mbd_planner_destroy(tierer->workshop.planner);
    if (tierer->workshop.tier)
        tierer->workshop.tier->destroy(tierer->workshop.tier);
    mbd_dictionary_clear(&tierer->workshop.devices);
    mbd_mapping_list_free(&tierer->mappings);
    free(tierer);
}

/* Sampling */

static mbd_status pass_source(void *context, const mbd_source *source, mbd_error *error) {
    const mbd_sink *sink = &((mbd_tierer *)context)->planner_sink;
    return sink->source(sink->context, source, error);
}

/* A profile credits a child's use of inherited data to its parent, and has only so many regions.
 * Pages belong to the process that sampled them, so one region is restated to name each in turn. */
static mbd_status pass_samples(void *context, const mbd_sample *samples, size_t count,
                               mbd_error *error) {
    const mbd_tierer *tierer = context;
    const mbd_sink *sink = &tierer->planner_sink;
    for (size_t i = 0; i < count; i++) {
        mbd_sample sample = samples[i];
        sample.region = 1;
        sample.weight = (uint64_t)((double)sample.weight / tierer->pacer.duty);
        if (!i || sample.thread != samples[i - 1].thread) {
            const mbd_region all = {
                .name = "",
                .extent = INT64_MAX,
                .unit_bytes = 1,
                .process = mbd_scribe_owner(mbd_profile_scribe(tierer->profile), sample.thread)};
            MBD_TRY(sink->region(sink->context, sample.region, &all, error));
        }
        MBD_TRY(sink->samples(sink->context, &sample, 1, error));
    }
    return MBD_OK;
}

/* A round */

static mbd_status decide(mbd_tierer *tierer, mbd_error *error) {
    mbd_workshop *workshop = &tierer->workshop;
    workshop->round++;
    MBD_TRY(mbd_household_follow(&tierer->household, mbd_profile_scribe(tierer->profile), error));
    MBD_TRY(mbd_household_update(&tierer->household, error));
    const uint64_t fixed = (uint64_t)mbd_count_holdings(&tierer->household, false).fixed;
    const uint64_t budget = tierer->policy.fast_bytes;
    mbd_planner_set_budget(workshop->planner, budget > fixed ? budget - fixed : 0);
    tierer->errand = (errand){0};
    return mbd_planner_decide(workshop->planner, mbd_now(), &tierer->errand.decision, error);
}

static mbd_status make_move(mbd_tierer *tierer, const mbd_migration *move, mbd_error *error) {
    errand *work = &tierer->errand;
    mbd_atlas *atlas = mbd_household_find(&tierer->household, (int)move->process);
    mbd_move_result result = {.wanted = (int64_t)move->bytes};
    /* A few pages that stay behind in each block are no reason to hold back a whole one. */
    if (move->promote && work->shortfall > result.wanted / 2)
        work->shortfall -= result.wanted;
    else if (atlas && !work->is_full[move->promote])
        MBD_TRY(mbd_atlas_move(atlas, move->address, move->promote, &result, error));
    work->is_full[move->promote] |= result.refusal.is_full;
    if (!work->refusal)
        work->refusal = result.refusal.reason;
    work->wanted += result.wanted;
    work->moved += result.moved;
    work->shortfall += move->promote ? 0 : result.wanted - result.moved;
    *(move->promote ? &tierer->status.totals.promoted_bytes
                    : &tierer->status.totals.demoted_bytes) += (uint64_t)result.moved;
    tierer->status.totals.unmoved_bytes += (uint64_t)(result.wanted - result.moved);
    return MBD_OK;
}

static bool has_moves_left(const mbd_tierer *tierer) {
    return !tierer->policy.dry_run && tierer->errand.next < tierer->errand.decision->move_count;
}

static mbd_status make_moves(mbd_tierer *tierer, mbd_error *error) {
    const uint64_t began = mbd_time_worked();
    const uint64_t end = mbd_now() + LONGEST_MOVING;
    errand *work = &tierer->errand;
    while (has_moves_left(tierer) && mbd_now() < end)
        MBD_TRY(make_move(tierer, &work->decision->moves[work->next++], error));
    tierer->moving_time += mbd_time_worked() - began;
    return MBD_OK;
}

static void note_setback(mbd_tierer *tierer) {
    const errand *work = &tierer->errand;
    if (!work->wanted)
        return;
    tierer->failed_rounds = work->moved < work->wanted / 2 ? tierer->failed_rounds + 1 : 0;
    if (work->refusal || !tierer->failed_rounds)
        tierer->setback = work->refusal;
    else if (tierer->failed_rounds >= TELLING_FAILURES)
        tierer->setback = unexplained;
}

static void explain_hindrance(mbd_tierer *tierer, const mbd_holdings *holdings) {
    char *text = tierer->status.hindrance;
    const size_t room = sizeof tierer->status.hindrance;
    const uint64_t budget = tierer->policy.fast_bytes;
    const bool is_over = (uint64_t)holdings->fast > budget;
    /* Then a few pages that stay behind are not what keeps the program over its budget. */
    const bool is_mostly_fixed = holdings->fixed > holdings->fast / 2;
    *text = '\0';
    if (tierer->setback && (is_over || tierer->errand.refusal) &&
        !(is_mostly_fixed && tierer->setback == unexplained))
        (void)snprintf(text, room, "some data did not move, since %s", tierer->setback);
    else if (is_over && (uint64_t)holdings->fixed > budget / 2)
        (void)snprintf(text, room, "some data cannot leave fast memory, since %s",
                       holdings->obstacle);
    else if (holdings->has_forbidden)
        (void)snprintf(text, room, "this user may not look at one of the processes");
    else if (!tierer->household.has_sampled && tierer->workshop.round > TELLING_FAILURES &&
             tierer->status.totals.seconds >= TELLING_SILENCE)
        (void)snprintf(text, room, "the program cannot be sampled, and may be setuid");
    else if (tierer->household.is_overfull)
        (void)snprintf(text, room, "there are too many processes, and the rest are left alone");
}

/* A program may free its data before it ends, or leave the last of its work to a small process. */
static mbd_status keep_summary(mbd_tierer *tierer, mbd_error *error) {
    const mbd_tierer_status *now = &tierer->status;
    const uint64_t held = now->fast_bytes + now->slow_bytes;
    tierer->most_held = held > tierer->most_held ? held : tierer->most_held;
    if (held < tierer->most_held / 2)
        return MBD_OK;
    tierer->summary = *now;
    return mbd_list_slow_mappings(&tierer->household, &tierer->mappings, error);
}

static mbd_status publish(mbd_tierer *tierer, mbd_error *error) {
    const mbd_decision *decision = tierer->errand.decision;
    tierer->errand.decision = NULL;
    tierer->due += tierer->interval;
    if (tierer->due < mbd_now() + tierer->interval / 2)
        tierer->due = mbd_now() + tierer->interval / 2;
    if (tierer->is_paced)
        mbd_pacer_plan(&tierer->pacer, &tierer->household, tierer->due,
                       decision->stance == MBD_STANCE_LEARNING);

    const mbd_holdings holdings = mbd_count_holdings(&tierer->household, tierer->policy.dry_run);
    mbd_tierer_status *status = &tierer->status;
    status->totals.rounds++;
    status->totals.seconds = (double)(mbd_now() - tierer->began) / 1e9;
    status->totals.cpu_seconds = (double)tierer->cpu_time / 1e9;
    status->totals.moving_seconds = (double)tierer->moving_time / 1e9;
    status->processes = tierer->household.atlases.count;
    status->stance = decision->stance;
    memcpy(status->reason, decision->reason, sizeof status->reason);
    status->sampled_share = tierer->pacer.duty;
    status->slowdown = decision->slowdown;
    status->fast_bytes = (uint64_t)holdings.fast;
    status->slow_bytes = (uint64_t)holdings.slow;
    status->fixed_bytes = (uint64_t)holdings.fixed;
    status->shared_bytes = (uint64_t)holdings.shared;
    status->totals.returned_bytes = (uint64_t)tierer->workshop.returned_bytes;
    note_setback(tierer);
    explain_hindrance(tierer, &holdings);
    return keep_summary(tierer, error);
}

mbd_status mbd_tierer_step(mbd_tierer *tierer, bool *more, mbd_error *error) {
    MBD_REQUIRE(tierer, error);
    const uint64_t began = mbd_time_worked();
    const mbd_sink sink = {.context = tierer, .source = pass_source, .samples = pass_samples};
    uint64_t wake = tierer->due;
    (void)mbd_profile_set_pace(tierer->profile, mbd_pacer_pace(&tierer->pacer, &wake));
    MBD_TRY(mbd_profile_poll_until(tierer->profile, wake, &sink, more, error));
    if (*more && !tierer->errand.decision && mbd_now() >= tierer->due)
        MBD_TRY(decide(tierer, error));
    const bool is_in_round = *more && tierer->errand.decision;
    if (is_in_round)
        MBD_TRY(make_moves(tierer, error));
    const uint64_t worked = mbd_time_worked();
    tierer->cpu_time += worked - began;
    if (is_in_round && !has_moves_left(tierer))
        MBD_TRY(publish(tierer, error));
    tierer->cpu_time += mbd_time_worked() - worked;
    tierer->summary.totals = tierer->status.totals;
    return MBD_OK;
}

mbd_profile *mbd_tierer_profile(const mbd_tierer *tierer) {
    return tierer->profile;
}

const mbd_tierer_status *mbd_tierer_describe(const mbd_tierer *tierer) {
    return &tierer->status;
}

const mbd_tierer_status *mbd_tierer_summarise(const mbd_tierer *tierer) {
    return &tierer->summary;
}

bool mbd_tierer_mapping_at(const mbd_tierer *tierer, size_t index, mbd_tiered_mapping *mapping) {
    if (index >= tierer->mappings.count)
        return false;
    *mapping = tierer->mappings.items[index];
    return true;
}
