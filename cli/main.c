#include "help.h"
#include "io/json.h"
#include "job.h"
#include "profile/relay.h"
#include "progress.h"
#include "tables/cluster.h"
#include "tables/stats.h"
#include "tables/traces.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static bool run(char *const *words) {
    if (strcmp(words[0], "--version") == 0) {
        printf("membound %s\n", mbd_version());
        return flush_output();
    }
    arguments parsed;
    if (!arguments_parse(words, &parsed))
        return false;
    job work = {.command = parsed.command, .given = parsed.values, .created = clock_seconds()};
    const int threads = (int)work.given[OPTION_THREADS].integer;
    bool done = succeeded(mbd_guard_mapped_files(&work.error), &work.error) &&
                succeeded(mbd_set_threads(threads, &work.error), &work.error) &&
                (cluster_is_on() ? cluster_run : work.command->run)(&work);
    progress_stop();
    done = done && traces_end(&work) && flush_output() &&
           (cluster_only_serves() || stats_write(&work));
    job_close(&work);
    return done;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        help_overview(stderr);
        return EXIT_USAGE;
    }
    /* Passing a limit on file size is then a failed write, which is reported and cleaned up. */
    signal_disarm(SIGXFSZ);
    json_watch_memory();
    return cluster_start(argv + 1) && cluster_finish(run(argv + 1)) ? EXIT_SUCCESS
                                                                    : failure_status();
}
