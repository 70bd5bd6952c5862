/* The command report: what a trace or a capture says about a program's memory. */
#include "handoff.h"
#include "job.h"
#include "paths.h"
#include "progress.h"
#include "samples.h"

#include <string.h>
#include <unistd.h>

static bool is_standard(const char *path) {
    return strcmp(path, "-") == 0;
}

static bool replay(job *work, const char *path, mbd_sink sink, bool *complete) {
    if (!succeeded(replay_with_handoff(path, &sink, complete, &work->error), &work->error))
        return false;
    if (!*complete)
        report("note: the recording of %s was not finished; it was read up to the cut",
               is_standard(path) ? "standard input" : path);
    return true;
}

static bool print_samples(job *work, const char *path) {
    sample_printer printer = {0};
    bool complete = true;
    if (!replay(work, path, sample_printer_sink(&printer), &complete))
        return false;
    sample_printer_start(&printer);
    return true;
}

static bool check_page(job *work, const char *page, const char *path) {
    if (is_standard(path) ? is_file_behind(page, STDIN_FILENO) : same_file(page, path))
        return FAIL("--html %s would overwrite the input: choose another name", page);
    return succeeded(mbd_report_check_path(page, &work->error), &work->error);
}

/* Wrong latencies are refused here, before a long analysis. */
static bool read_tiers(job *work, mbd_report_options *options) {
    const option_value *given = work->given;
    mbd_planner_options tiers = MBD_PLANNER_OPTIONS_INIT;
    options->fast_bytes = (uint64_t)given[OPTION_PLAN_FOR].integer;
    options->fast_ns = tiers.fast_ns =
        given[OPTION_FAST_NS].text ? given[OPTION_FAST_NS].real : tiers.fast_ns;
    options->slow_ns = tiers.slow_ns = given[OPTION_SLOW_NS].real;
    return mbd_planner_check_options(&tiers, &work->error) == MBD_OK ||
           FAIL_USAGE("report", "%s", work->error.message);
}

static bool analyse(job *work, const char *path, mbd_report_options options,
                    mbd_analyser *analyser) {
    const char *page = work->given[OPTION_HTML].text;
    const bool saves = page && !is_standard(page);
    const mbd_analysis *analysis = NULL;
    bool complete = true;
    if (saves && !check_page(work, page, path))
        return false;
    progress_start("analysing");
    if (!replay(work, path, mbd_analyser_sink(analyser), &complete) ||
        !succeeded(mbd_analyser_finish(analyser, &analysis, &work->error), &work->error))
        return false;
    progress_stop();

    options.cut_short = !complete;
    if (page || work->given[OPTION_JSON].text)
        options.format = page ? MBD_REPORT_HTML : MBD_REPORT_JSON;
    if (!saves)
        return succeeded(mbd_report_write(analysis, &options, stdout, &work->error), &work->error);
    signals_hold();
    const mbd_status status = mbd_report_save(analysis, &options, page, &work->error);
    signals_release();
    return succeeded(status, &work->error);
}

bool run_report(job *work) {
    const option_value *given = work->given;
    mbd_report_options options = MBD_REPORT_OPTIONS_INIT;
    if (!read_tiers(work, &options))
        return false;
    const char *path = given[OPTION_CAPTURE].text ? given[OPTION_CAPTURE].text : DEFAULT_TRACE;
    if (!given[OPTION_CAPTURE].text && access(path, F_OK) != 0)
        return FAIL("there is no %s here: name a trace or a perf.data file, or record one with "
                    "'membound profile -- PROGRAM'",
                    path);
    if (given[OPTION_SAMPLES].text)
        return print_samples(work, path);
    mbd_analyser *analyser = NULL;
    const bool done = succeeded(mbd_analyser_create(&analyser, &work->error), &work->error) &&
                      analyse(work, path, options, analyser);
    mbd_analyser_destroy(analyser);
    return done;
}
