/* The command profile: runs or attaches to a program, and records its samples in a trace. */
#include "paths.h"
#include "program.h"
#include "relay.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PRELOAD_NAME "libmembound-allocations.so"

/* Beside the command in a build or a wheel, and among the libraries once installed. */
static bool find_preload(char path[PATH_MAX]) {
    static const char *const folders[] = {".", MEMBOUND_BIN_TO_LIB "/membound"};
    char self[PATH_MAX];
    if (!find_own_folder(self))
        return FAIL("cannot find this program's own folder: %s", strerror(errno));
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        char candidate[2 * PATH_MAX];
        (void)snprintf(candidate, sizeof candidate, "%s/%s/" PRELOAD_NAME, self, folders[i]);
        if (realpath(candidate, path))
            return true;
    }
    return FAIL("--allocations needs " PRELOAD_NAME ", which is in neither %s nor %s/%s", self,
                self, folders[1]);
}

static bool read_options(const job *work, mbd_profile_options *options, char preload[PATH_MAX]) {
    const option_value *given = work->given;
    if (!program_read_options(work, options))
        return false;
    options->allocations = given[OPTION_ALLOCATIONS].text ? preload : NULL;
    return !options->allocations || find_preload(preload);
}

static void summarise(const mbd_source *source, const char *path, bool is_default) {
    report("%" PRIu64 " samples from %s (%s), %" PRIu64 " lost; see them with: membound report%s%s",
           source->taken, source->name, source->settings, source->lost, is_default ? "" : " ",
           is_default ? "" : path);
}

static bool record(job *work, mbd_profile *profile, const char *path) {
    mbd_error *error = &work->error;
    if (!succeeded(mbd_trace_create(path, &work->trace, error), error))
        return false;
    const mbd_sink sink = mbd_trace_sink(work->trace);
    for (bool more = true; more && !relay_interrupted();)
        if (!succeeded(mbd_profile_poll(profile, &sink, &more, error), error))
            return false;
    if (!succeeded(mbd_profile_stop(profile, &sink, error), error))
        return false;
    const mbd_status status = mbd_trace_close(work->trace, error);
    work->trace = NULL;
    return succeeded(status, error);
}

bool run_profile(job *work) {
    const option_value *given = work->given;
    const bool is_default = !given[OPTION_PROFILE_OUTPUT].text;
    const char *path = is_default ? DEFAULT_TRACE : given[OPTION_PROFILE_OUTPUT].text;
    mbd_profile_options options = MBD_PROFILE_OPTIONS_INIT;
    char preload[PATH_MAX];
    /* The trace is made only once the program runs, so that a mistake spoils no earlier one. */
    if (!read_options(work, &options, preload) ||
        !succeeded(mbd_trace_check_path(path, &work->error), &work->error) || !check_writable(path))
        return false;

    mbd_profile *profile = NULL;
    relay_prepare();
    if (!succeeded(mbd_profile_start(&options, &profile, &work->error), &work->error))
        return false;
    relay_begin(options.command ? mbd_profile_process(profile) : 0);
    if (!options.command && !options.seconds && isatty(STDERR_FILENO))
        report("sampling process %d until it ends, or Ctrl-C", options.process);
    bool done = record(work, profile, path);
    if (done && !given[OPTION_QUIET].text)
        summarise(mbd_profile_source(profile), path, is_default);
    /* Even if recording failed, the program is left to finish. */
    int status = 0;
    done &= program_wait(work, profile, &status);
    mbd_profile_close(profile);
    if (status)
        relay_exit(status);
    return done;
}
