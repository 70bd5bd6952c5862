/* A profile from start to end: the program, the choice of a sampler, and the reading loop. */
#include "profile/session.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/options.h"
#include "platform/clock.h"
#include "profile/allocations.h"
#include "profile/events.h"
#include "profile/family.h"
#include "profile/launch.h"
#include "profile/skid.h"
#include "profile/tracer.h"

enum { MILLISECOND = 1000000 };
/* Polls start short, so that a brief program's memory is looked at too. */
enum { FIRST_POLL = 10, LONGEST_POLL = 250 };
/* Under ptrace, nothing but a poll shows that a mapping has been replaced. */
enum { LONGEST_TRACER_POLL = 40, TRACER_READ = 5 };

struct mbd_profile {
    int process;
    int watch; /* readable once the process has ended; -1 on kernels that cannot say */
    mbd_launch launch;
    mbd_sink sink;
    mbd_scribe *scribe;
    mbd_events *events; /* one of these two, until sampling stops */
    mbd_tracer *tracer;
    mbd_allocations allocations;
    bool needs_adopting;
    bool stopped;
    uint64_t began;
    uint64_t deadline;
    int poll_milliseconds;
    char command[MBD_MAX_REGION_NAME];
    char settings[256];
};

const char *mbd_sampler_name(mbd_sampler sampler) {
    static const char *const names[MBD_SAMPLER_END] = {"auto", "spe",   "pebs",
                                                       "ibs",  "timer", "ptrace"};
    return (unsigned)sampler < MBD_SAMPLER_END ? names[sampler] : NULL;
}

static mbd_status check_options(const mbd_profile_options *options, mbd_error *error) {
    if ((options->command && options->command[0]) == (options->process > 0))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "give either a command or a process");
    if (options->allocations && options->process > 0)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "allocations can be followed only in a program that the profiler starts");
    if (!mbd_sampler_name(options->sampler))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%d is no mbd_sampler", (int)options->sampler);
    if (options->rate < 1 || options->rate > MBD_MAX_SAMPLE_RATE)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the rate is from 1 to %d, not %d",
                        MBD_MAX_SAMPLE_RATE, options->rate);
    if (options->period < 0 || !(options->seconds >= 0 && options->seconds < 1e9))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the period must not be negative, and the seconds are from 0 to 1e9");
    return MBD_OK;
}

static mbd_status open_one(mbd_profile *profile, const mbd_profile_options *options,
                           mbd_error *error) {
    const bool at_exec = !profile->needs_adopting;
#if defined(__x86_64__) && !defined(MBD_HAVE_ZYDIS)
    if (options->sampler >= MBD_SAMPLER_TIMER)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "this build lacks Zydis, which decodes a timer's samples: install "
                        "libzydis-dev or zydis-devel, and build again");
#endif
    if (options->sampler == MBD_SAMPLER_PTRACE)
        return mbd_tracer_open(profile->process, options->rate, at_exec, profile->scribe,
                               &profile->tracer, error);
    return mbd_events_open(options, profile->process, at_exec, profile->scribe, &profile->events,
                           error);
}

/* Leaves the one that opened in `options`. */
static mbd_status open_best(mbd_profile *profile, mbd_profile_options *options, mbd_error *error) {
    mbd_error timer = {0};
    for (options->sampler = MBD_SAMPLER_SPE; options->sampler <= MBD_SAMPLER_TIMER;
         options->sampler++)
        if (open_one(profile, options, &timer) == MBD_OK)
            return MBD_OK;
    const mbd_status status = open_one(profile, options, error);
    if (status != MBD_OK && status != MBD_ERROR_UNSUPPORTED)
        mbd_error_prefix(error, "no sampler works. %s. And ptrace", timer.message);
    return status;
}

static void add_word(char *line, size_t capacity, const char *word) {
    const size_t length = strlen(line);
    (void)snprintf(line + length, capacity - length, "%s%s", length ? " " : "", word);
}

/* Its words each end in a NUL, and may hold newlines. */
static void read_command(mbd_profile *profile) {
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d/cmdline", profile->process);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char *word = NULL;
    for (size_t room = 0; getdelim(&word, &room, '\0', file) > 0;)
        if (*word) /* a program that has renamed itself leaves many empty ones */
            add_word(profile->command, sizeof profile->command, word);
    free(word);
    (void)fclose(file);
}

static mbd_status find_running(mbd_profile *profile, mbd_error *error) {
    if (kill(profile->process, 0) != 0 && errno == ESRCH)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "there is no process %d", profile->process);
    if (profile->process == getpid())
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "a process cannot profile itself");
    /* Only a process's first thread has its id. */
    if (syscall(SYS_tgkill, profile->process, profile->process, 0) != 0 && errno == ESRCH)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "%d is a thread: give its process, the Tgid in /proc/%d/status",
                        profile->process, profile->process);
    read_command(profile);
    profile->needs_adopting = true;
    return MBD_OK;
}

static mbd_status hold_command(mbd_profile *profile, const mbd_profile_options *options,
                               mbd_error *error) {
    for (char *const *word = options->command; *word; word++)
        add_word(profile->command, sizeof profile->command, *word);
    if (options->allocations) {
        MBD_TRY(mbd_allocations_open(&profile->allocations, error));
        mbd_scribe_follow(profile->scribe, &profile->allocations);
    }
    MBD_TRY(mbd_launch_hold(options->command, options->allocations, profile->allocations.descriptor,
                            &profile->launch, error));
    profile->process = profile->launch.process;
    return MBD_OK;
}

static mbd_status start(mbd_profile *profile, mbd_profile_options *options, mbd_error *error) {
    MBD_TRY(mbd_scribe_create(&profile->sink, true, &profile->scribe, error));
    MBD_TRY(options->process > 0 ? find_running(profile, error)
                                 : hold_command(profile, options, error));
    profile->watch = (int)syscall(SYS_pidfd_open, profile->process, 0);
    profile->began = mbd_now();
    MBD_TRY(options->sampler ? open_one(profile, options, error)
                             : open_best(profile, options, error));
    if (options->sampler >= MBD_SAMPLER_TIMER && mbd_cpu_stops_early())
        mbd_scribe_stop_early(profile->scribe);

    /* The source outlives its sampler. */
    mbd_source *source = mbd_scribe_source(profile->scribe);
    add_word(profile->settings, sizeof profile->settings, source->settings);
    source->settings = profile->settings;
    source->command = profile->command;
    profile->deadline =
        options->seconds > 0 ? mbd_now() + (uint64_t)(options->seconds * 1e9) : UINT64_MAX;
    return MBD_OK;
}

mbd_status mbd_profile_hold(const mbd_profile_options *given, mbd_profile **profile,
                            mbd_error *error) {
    MBD_REQUIRE(profile, error);
    *profile = NULL;
    mbd_profile_options options = MBD_PROFILE_OPTIONS_INIT;
    MBD_READ_OPTIONS(options, given, error);
    MBD_TRY(check_options(&options, error));
    mbd_profile *made = calloc(1, sizeof *made);
    if (!made)
        return MBD_FAIL_MEMORY(error, sizeof *made);
    made->process = options.process;
    made->watch = -1;
    made->poll_milliseconds = FIRST_POLL;
    const mbd_status status = start(made, &options, error);
    if (status == MBD_OK)
        *profile = made;
    else
        mbd_profile_close(made);
    return status;
}

mbd_status mbd_profile_release(mbd_profile *profile, mbd_error *error) {
    return profile->needs_adopting ? MBD_OK : mbd_launch_release(&profile->launch, error);
}

mbd_status mbd_profile_start(const mbd_profile_options *options, mbd_profile **profile,
                             mbd_error *error) {
    MBD_TRY(mbd_profile_hold(options, profile, error));
    const mbd_status status = mbd_profile_release(*profile, error);
    if (status != MBD_OK) {
        mbd_profile_close(*profile);
        *profile = NULL;
    }
    return status;
}

bool mbd_profile_set_pace(mbd_profile *profile, mbd_pace pace) {
    return profile->events && mbd_events_set_pace(profile->events, pace);
}

mbd_scribe *mbd_profile_scribe(const mbd_profile *profile) {
    return profile->scribe;
}

int mbd_profile_process(const mbd_profile *profile) {
    return profile->process;
}

const mbd_source *mbd_profile_source(const mbd_profile *profile) {
    return mbd_scribe_source(profile->scribe);
}

static bool has_ended(const mbd_profile *profile) {
    if (profile->watch >= 0)
        return poll(&(struct pollfd){.fd = profile->watch, .events = POLLIN}, 1, 0) > 0;
    if (!profile->launch.process)
        return kill(profile->process, 0) != 0 && errno == ESRCH;
    siginfo_t child = {0};
    return waitid(P_PID, (id_t)profile->process, &child, WEXITED | WNOHANG | WNOWAIT) != 0 ||
           child.si_pid;
}

static mbd_status adopt_family(mbd_profile *profile, mbd_error *error) {
    mbd_family family = {0};
    mbd_status status = mbd_family_list(profile->process, getpid(), &family, error);
    for (size_t i = 0; status == MBD_OK && i < family.count; i++)
        if (family.items[i].thread == family.items[i].process)
            status = mbd_scribe_adopt(profile->scribe, profile->began,
                                      (uint32_t)family.items[i].process, error);
    free(family.items);
    return status;
}

static mbd_status use_sink(mbd_profile *profile, const mbd_sink *sink, mbd_error *error) {
    MBD_REQUIRE(profile, error);
    MBD_REQUIRE(sink, error);
    if (profile->stopped)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the profile has been stopped");
    profile->sink = *sink;
    const bool adopts = profile->needs_adopting;
    profile->needs_adopting = false;
    return adopts ? adopt_family(profile, error) : MBD_OK;
}

static mbd_status wait_until(mbd_profile *profile, uint64_t end, mbd_error *error) {
    for (uint64_t now = mbd_now(); now < end; now = mbd_now()) {
        const int left = (int)mbd_divide_up((int64_t)(end - now), MILLISECOND);
        if (profile->events) {
            mbd_events_wait(profile->events, profile->watch, left);
            break;
        }
        struct pollfd watched = {.fd = profile->watch, .events = POLLIN};
        if (poll(&watched, 1, (int)mbd_min(left, TRACER_READ)) != 0)
            break;
        MBD_TRY(mbd_tracer_read(profile->tracer, error));
    }
    return MBD_OK;
}

static mbd_status collect(mbd_profile *profile, bool all, mbd_error *error) {
    mbd_scribe_survey(profile->scribe);
    const uint64_t now = mbd_now();
    MBD_TRY(profile->events ? mbd_events_read(profile->events, all ? UINT64_MAX : now, error)
                            : mbd_tracer_read(profile->tracer, error));
    return mbd_scribe_settle(profile->scribe, now, error);
}

mbd_status mbd_profile_poll_until(mbd_profile *profile, uint64_t until, const mbd_sink *sink,
                                  bool *more, mbd_error *error) {
    MBD_REQUIRE(more, error);
    *more = false;
    MBD_TRY(use_sink(profile, sink, error));
    const uint64_t longest = mbd_now() + (uint64_t)profile->poll_milliseconds * MILLISECOND;
    const uint64_t end = longest < until ? longest : until;
    profile->poll_milliseconds = (int)mbd_min(2 * profile->poll_milliseconds,
                                              profile->tracer ? LONGEST_TRACER_POLL : LONGEST_POLL);
    MBD_TRY(wait_until(profile, end < profile->deadline ? end : profile->deadline, error));
    *more = !has_ended(profile) && mbd_now() < profile->deadline;
    return *more ? collect(profile, false, error) : MBD_OK;
}

mbd_status mbd_profile_poll(mbd_profile *profile, const mbd_sink *sink, bool *more,
                            mbd_error *error) {
    return mbd_profile_poll_until(profile, UINT64_MAX, sink, more, error);
}

static void close_sampler(mbd_profile *profile) {
    mbd_events_close(profile->events);
    mbd_tracer_close(profile->tracer);
    profile->events = NULL;
    profile->tracer = NULL;
    profile->stopped = true;
}

mbd_status mbd_profile_stop(mbd_profile *profile, const mbd_sink *sink, mbd_error *error) {
    MBD_TRY(use_sink(profile, sink, error));
    if (profile->events)
        mbd_events_disable(profile->events);
    const mbd_status status = collect(profile, true, error);
    close_sampler(profile);
    return status;
}

mbd_status mbd_profile_wait(mbd_profile *profile, int *status, mbd_error *error) {
    MBD_REQUIRE(profile, error);
    if (!profile->launch.process)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the profile has no command to wait for");
    close_sampler(profile);
    const int failure = mbd_wait_for(profile->process, status);
    profile->launch.process = 0;
    return failure ? MBD_FAIL_IO(error, failure, "cannot wait for %s", profile->command) : MBD_OK;
}

void mbd_profile_close(mbd_profile *profile) {
    if (!profile)
        return;
    close_sampler(profile);
    mbd_launch_cancel(&profile->launch);
    if (profile->watch >= 0)
        close(profile->watch);
    mbd_allocations_close(&profile->allocations);
    mbd_scribe_destroy(profile->scribe);
    free(profile);
}
