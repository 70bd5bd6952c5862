#include "tier_display.h"

#include "io/json.h"
#include "io/print.h"
#include "io/text_file.h"
#include "paths.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { QUIET_SECONDS = 10, LASTING_ROUNDS = 10, ADVISED_MAPPINGS = 10 };

static bool is_given(const tier_display *display, option_id id) {
    return display->work->given[id].text != NULL;
}

static int64_t budget_of(const tier_display *display) {
    return display->work->given[OPTION_FAST].integer;
}

static bool is_standard_output(const char *path) {
    struct stat named;
    struct stat out;
    return stat(path, &named) == 0 && fstat(STDOUT_FILENO, &out) == 0 && !S_ISCHR(out.st_mode) &&
           named.st_dev == out.st_dev && named.st_ino == out.st_ino;
}

/* It is added to, so that a mistake spoils nothing, and a reader that stops holds nothing up. */
static int open_log(const char *path) {
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        if (is_file_behind(path, stream)) /* they must share their place in the file */
            return fcntl(stream, F_DUPFD_CLOEXEC, 0);
    return open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666);
}

bool tier_display_open(tier_display *display) {
    const char *log = display->work->given[OPTION_STATUS].text;
    const char *stats = display->work->given[OPTION_TIER_STATS].text;
    if (log && stats && same_destination(log, stats))
        return FAIL_USAGE("tier", "--status and --stats cannot both be %s", log);
    if (stats && is_given(display, OPTION_COMMAND) &&
        (is_standard_output(stats) || strcmp(stats, "/dev/stdout") == 0))
        return FAIL_USAGE("tier", "--stats cannot be standard output, which is the program's");
    if (stats && !check_writable(stats))
        return false;
    display->log = log ? open_log(log) : -1;
    return !log || display->log >= 0 ||
           FAIL("cannot write %s: %s", log, errno == ENXIO ? "nothing reads it" : strerror(errno));
}

/* JSON */

static json_t *json_of_status(const tier_display *display, const mbd_tierer_status *now) {
    // clang-format off
    return json_pack("{s:I, s:f, s:s, s:b, s:s, s:s?, s:f, s:f, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:f, s:f}",
                     "rounds", (json_int_t)now->totals.rounds,
                     "seconds", now->totals.seconds,
                     "state", mbd_stance_name(now->stance),
                     "stands_down", mbd_stands_down(now->stance),
                     "reason", now->reason,
                     "hindrance", *now->hindrance ? now->hindrance : NULL,
                     "predicted_slowdown", now->slowdown,
                     "sampled_share", now->sampled_share,
                     "processes", (json_int_t)now->processes,
                     "budget_bytes", (json_int_t)budget_of(display),
                     "fast_bytes", (json_int_t)now->fast_bytes,
                     "slow_bytes", (json_int_t)now->slow_bytes,
                     "fixed_bytes", (json_int_t)now->fixed_bytes,
                     "shared_bytes", (json_int_t)now->shared_bytes,
                     "demoted_bytes", (json_int_t)now->totals.demoted_bytes,
                     "promoted_bytes", (json_int_t)now->totals.promoted_bytes,
                     "unmoved_bytes", (json_int_t)now->totals.unmoved_bytes,
                     "returned_bytes", (json_int_t)now->totals.returned_bytes,
                     "cpu_seconds", now->totals.cpu_seconds,
                     "moving_cpu_seconds", now->totals.moving_seconds);
    // clang-format on
}

static json_t *json_of_mappings(const mbd_tierer *tierer) {
    json_t *list = json_array();
    mbd_tiered_mapping it;
    for (size_t i = 0; mbd_tierer_mapping_at(tierer, i, &it); i++)
        // clang-format off
        list = json_appended(list, json_pack("{s:I, s:I, s:I, s:o, s:I, s:I}",
                                             "process", (json_int_t)it.process,
                                             "start", (json_int_t)it.start,
                                             "end", (json_int_t)it.end,
                                             "name", json_of_name(it.name),
                                             "fast_bytes", (json_int_t)it.fast_bytes,
                                             "slow_bytes", (json_int_t)it.slow_bytes));
    // clang-format on
    return list;
}

static bool print_stats(FILE *out, const void *subject) {
    const tier_display *display = subject;
    const mbd_profile *profile = mbd_tierer_profile(display->tierer);
    const mbd_source *source = mbd_profile_source(profile);
    // clang-format off
    json_t *stats = json_pack("{s:s, s:s, s:i, s:b, s:s, s:s, s:I, s:o}",
                              "version", mbd_version(),
                              "command", "tier",
                              "process", mbd_profile_process(profile),
                              "dry_run", is_given(display, OPTION_DRY_RUN),
                              "slow_tier", mbd_tierer_describe(display->tierer)->slow_tier,
                              "source", source->name,
                              "samples", (json_int_t)source->taken,
                              "mappings", json_of_mappings(display->tierer));
    // clang-format on
    if (json_object_update_new(
            stats, json_of_status(display, mbd_tierer_summarise(display->tierer))) != 0) {
        json_decref(stats);
        stats = NULL;
    }
    return json_print(out, stats);
}

/* Text */

static phrase verdict_of(const mbd_tierer_status *now) {
    phrase verdict = {0};
    if (*now->hindrance)
        phrase_add(&verdict, "hindered: %s", now->hindrance);
    else
        phrase_add(&verdict, "%s: %s",
                   mbd_stands_down(now->stance) ? "standing down" : mbd_stance_name(now->stance),
                   now->reason);
    return verdict;
}

static phrase status_line(const tier_display *display) {
    const mbd_tierer_status *now = mbd_tierer_describe(display->tierer);
    phrase line = {0};
    phrase_add(&line, "%.0f s: %sfast %s of %s, slow %s; ", now->totals.seconds,
               is_given(display, OPTION_DRY_RUN) ? "(dry run) " : "",
               size_text((int64_t)now->fast_bytes).text, size_text(budget_of(display)).text,
               size_text((int64_t)now->slow_bytes).text);
    phrase_add(&line, "%s", verdict_of(now).text);
    return line;
}

static void erase(tier_display *display) {
    if (display->is_drawn)
        fputs("\r\033[K", stderr);
    display->is_drawn = false;
}

static void draw(tier_display *display) {
    struct winsize size = {0};
    const int columns =
        ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
    fprintf(stderr, "\r%.*s\033[K", columns - 1, status_line(display).text);
    display->is_drawn = true;
}

static void write_log(tier_display *display) {
    char *json = NULL;
    if (is_given(display, OPTION_STATUS_JSON)) {
        json_t *status = json_of_status(display, mbd_tierer_describe(display->tierer));
        json = json_dumps(status, JSON_REAL_PRECISION(6));
        json_decref(status);
    }
    if (dprintf(display->log, "%s\n", json ? json : status_line(display).text) < 0 &&
        errno != EAGAIN) {
        const int failure = errno;
        erase(display);
        report("cannot write %s, and goes on without it: %s",
               display->work->given[OPTION_STATUS].text, strerror(failure));
        (void)close(display->log);
        display->log = -1;
    }
    free(json);
}

/* Each is said once, so that a long run does not fill the program's log. */
static void explain(tier_display *display, const mbd_tierer_status *now) {
    /* A program that is still loading its data uses all of it, but only for a moment. */
    display->rounds_down = mbd_stands_down(now->stance) ? display->rounds_down + 1 : 0;
    if (display->rounds_down >= LASTING_ROUNDS && !display->has_explained[now->stance] &&
        !is_given(display, OPTION_QUIET)) {
        erase(display);
        report("standing down: %s", now->reason);
        display->has_explained[now->stance] = true;
    }
    for (size_t i = 0; *now->hindrance && i < COUNT_OF(display->hindrances); i++) {
        char *known = display->hindrances[i];
        if (!*known) {
            memcpy(known, now->hindrance, sizeof now->hindrance);
            erase(display);
            report("%s", known);
        }
        if (strcmp(known, now->hindrance) == 0)
            break;
    }
}

static bool is_news(const tier_display *display, const mbd_tierer_status *now) {
    const mbd_tierer_status *said = &display->said;
    const int64_t change = (int64_t)now->fast_bytes - (int64_t)said->fast_bytes;
    return (!said->totals.rounds || now->totals.seconds >= said->totals.seconds + QUIET_SECONDS) &&
           (now->stance != said->stance || llabs(change) > budget_of(display) / 10);
}

void tier_display_round(tier_display *display) {
    const mbd_tierer_status *now = mbd_tierer_describe(display->tierer);
    if (display->log >= 0)
        write_log(display);
    explain(display, now);
    /* In the background, a terminal is somebody else's. */
    if (is_given(display, OPTION_QUIET) || tcgetpgrp(STDERR_FILENO) != getpgrp())
        return;
    if (is_given(display, OPTION_PID)) {
        draw(display);
    } else if (is_news(display, now)) {
        report("%s", status_line(display).text);
        display->said = *now;
    }
}

static void advise(const tier_display *display) {
    const uint64_t least = mbd_tierer_summarise(display->tierer)->slow_bytes / 100;
    mbd_tiered_mapping it;
    for (size_t i = 0; mbd_tierer_mapping_at(display->tierer, i, &it); i++) {
        if (i == ADVISED_MAPPINGS || it.slow_bytes < least) {
            report("  and less of other mappings, which --stats lists");
            break;
        }
        report("  move %s of the %s in %s, at 0x%" PRIx64 " in process %" PRIu32,
               size_text((int64_t)it.slow_bytes).text,
               size_text((int64_t)(it.fast_bytes + it.slow_bytes)).text,
               *it.name ? it.name : "[anonymous]", it.start, it.process);
    }
}

static void summarise(const tier_display *display) {
    const mbd_tierer_status *now = mbd_tierer_summarise(display->tierer);
    const bool is_dry = is_given(display, OPTION_DRY_RUN);
    if (!now->totals.rounds) {
        report("the run ended before the first decision, so %s",
               is_dry ? "there is no advice" : "nothing was moved");
        return;
    }
    report("%s%s %s in fast memory, of %s allowed, and %s in %s", is_dry ? "dry run: " : "",
           size_text((int64_t)now->fast_bytes).text, is_dry ? "would be" : "was",
           size_text(budget_of(display)).text, size_text((int64_t)now->slow_bytes).text,
           now->slow_tier);
    if (now->shared_bytes > (now->fast_bytes + now->slow_bytes) / 4)
        report("another %s is shared between processes, and is left alone",
               size_text((int64_t)now->shared_bytes).text);
    report("%s", verdict_of(now).text);
    if (is_dry) {
        report("predicted slowdown: %.1f%%", 100 * now->slowdown);
        advise(display);
        return;
    }
    report("moved %s out and %s in; %s came back unasked, and %s did not go when asked",
           size_text((int64_t)now->totals.demoted_bytes).text,
           size_text((int64_t)now->totals.promoted_bytes).text,
           size_text((int64_t)now->totals.returned_bytes).text,
           size_text((int64_t)now->totals.unmoved_bytes).text);
}

bool tier_display_finish(tier_display *display) {
    if (!is_given(display, OPTION_QUIET))
        summarise(display);
    const char *stats = display->work->given[OPTION_TIER_STATS].text;
    return !stats || text_file_write(stats, print_stats, display);
}

void tier_display_close(tier_display *display) {
    erase(display);
    if (display->log >= 0)
        (void)close(display->log);
    display->log = -1;
}
