/* The command tier: runs or attaches to a program, and keeps its costly data in fast memory. */
#include "program.h"
#include "relay.h"
#include "tier_display.h"

#include <math.h>
#include <string.h>

/* Half of what a profile takes, since it goes on for the whole of a run. */
enum { SAMPLE_RATE = 500 };

typedef struct request {
    mbd_profile_options program;
    mbd_planner_options policy;
    mbd_tierer_options options;
    int nodes[MOST_REPEATS + 1];
} request;

static bool read_tier(const option_value *given, request *wanted) {
    mbd_tierer_options *options = &wanted->options;
    options->destination = (mbd_destination)given[OPTION_SLOW].integer;
    options->nodes = wanted->nodes;
    for (const option_value *node = &given[OPTION_NODE]; node && node->text; node = node->next)
        wanted->nodes[options->node_count++] = (int)node->integer;
    if (options->node_count && options->destination > MBD_TO_NODES)
        return FAIL_USAGE("tier", "--node does not go with --slow %s", given[OPTION_SLOW].text);
    const option_value *interval = &given[OPTION_INTERVAL];
    if (interval->text && !(interval->real >= 0.01F && interval->real <= 3600))
        return FAIL_USAGE("tier", "--interval is from 0.01 to 3600, not '%s'", interval->text);
    if (interval->text)
        options->interval = fmax(interval->real, 0.01);
    return true;
}

static bool read_policy(const option_value *given, request *wanted) {
    mbd_planner_options *policy = &wanted->policy;
    const option_value *slowdown = &given[OPTION_MAX_SLOWDOWN];
    const option_value *block = &given[OPTION_TIER_BLOCK];
    if (!given[OPTION_FAST].text)
        return FAIL_USAGE("tier",
                          "tier needs --fast SIZE, the fast memory that the program may keep");
    if (slowdown->real < 0)
        return FAIL_USAGE("tier", "--max-slowdown is 0 or more, not '%s'", slowdown->text);
    if (block->text && (block->integer < 4096 || block->integer & (block->integer - 1)))
        return FAIL_USAGE("tier", "--block is a power of two from 4K, not '%s'", block->text);
    policy->fast_bytes = (uint64_t)given[OPTION_FAST].integer;
    policy->block_bytes = (uint64_t)block->integer;
    policy->slow_ns = given[OPTION_TIER_LATENCY].real;
    if (given[OPTION_FAST_NS].text)
        policy->fast_ns = given[OPTION_FAST_NS].real;
    policy->dry_run = given[OPTION_DRY_RUN].text != NULL;
    if (slowdown->text || given[OPTION_STRICT].text)
        policy->max_slowdown = slowdown->text ? slowdown->real / 100.0 : INFINITY;
    if (given[OPTION_MOVE_RATE].text)
        policy->bytes_per_second = (uint64_t)given[OPTION_MOVE_RATE].integer;
    /* The planner's times suit a decision a second. */
    policy->half_life *= wanted->options.interval;
    policy->settle_seconds *= wanted->options.interval;
    return true;
}

static bool steer(job *work, mbd_tierer *tierer, tier_display *display) {
    const mbd_tierer_status *status = mbd_tierer_describe(tierer);
    if (status->caution && !work->given[OPTION_QUIET].text)
        report("%s", status->caution);
    for (bool more = true; more && !relay_interrupted();) {
        const uint64_t rounds = status->totals.rounds;
        const mbd_status outcome = mbd_tierer_step(tierer, &more, &work->error);
        if (outcome != MBD_OK) {
            tier_display_close(display);
            return FAIL("%s; the program goes on without tiering", work->error.message);
        }
        if (status->totals.rounds > rounds)
            tier_display_round(display);
    }
    return true;
}

bool run_tier(job *work) {
    request wanted = {.program = MBD_PROFILE_OPTIONS_INIT,
                      .policy = MBD_PLANNER_OPTIONS_INIT,
                      .options = MBD_TIERER_OPTIONS_INIT};
    wanted.program.rate = SAMPLE_RATE;
    tier_display display = {.work = work, .log = -1};
    if (!program_read_options(work, &wanted.program) || !read_tier(work->given, &wanted) ||
        !read_policy(work->given, &wanted))
        return false;
    relay_prepare();
    if (!tier_display_open(&display))
        return false;
    mbd_tierer *tierer = NULL;
    mbd_error *error = &work->error;
    if (mbd_tierer_start(&wanted.program, &wanted.policy, &wanted.options, &tierer, error) !=
        MBD_OK) {
        tier_display_close(&display);
        const bool lacks_tier = !wanted.policy.dry_run && strstr(error->message, "no slow tier");
        return FAIL("%s%s", error->message, lacks_tier ? "; --dry-run needs none" : "");
    }
    display.tierer = tierer;
    mbd_profile *profile = mbd_tierer_profile(tierer);
    relay_begin(wanted.program.command ? mbd_profile_process(profile) : 0);
    bool done = steer(work, tierer, &display);
    tier_display_close(&display);
    /* Even if tiering failed, the program is left to finish. */
    int status = 0;
    done &= program_wait(work, profile, &status);
    done &= tier_display_finish(&display);
    mbd_tierer_close(tierer);
    if (status)
        relay_exit(status);
    return done;
}
