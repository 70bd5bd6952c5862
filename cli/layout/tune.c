/* The command layout tune: races the user's benchmark under candidate layouts. */
#include "tune.h"

#include "io/json.h"
#include "progress.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_ROUNDS = 9, ROUNDS_BEFORE_DROPPING = 3 };
#define FAR_BEHIND 1.5      /* its best run, over the worst of the fastest candidate */
#define LEAST_GAIN 1.02     /* below this, where code and data happen to lie explains as much */
#define SURE_DEVIATIONS 2.5 /* one in 160 by chance, since the fastest of many is always lucky */

static phrase bench_of(int index) {
    phrase name = {0};
    phrase_add(&name, "%d", index);
    return name;
}

static bool build(const tuning *tune, const char *bench, const char *text, const char *library,
                  phrase *failure) {
    char *header = NULL;
    mbd_error error;
    if (mbd_generate_header(tune->task->declaration, text, &tune->task->options, &header, &error) !=
        MBD_OK)
        phrase_add(failure, "%s", error.message);
    const bool built = header && workshop_build(tune, bench, header, library, failure);
    free(header);
    return built;
}

/* Builds a candidate, and runs it once to warm the caches and to see that it works. */
static bool prepare(tuning *tune, int index) {
    candidate *entrant = &tune->candidates[index];
    double seconds = 0, score = 0;
    if (!build(tune, bench_of(index).text, entrant->text, NULL, &entrant->failure) ||
        !workshop_run(tune, bench_of(index).text, &seconds, &score, &entrant->failure))
        return false;
    if (tune->time_limit == 0)
        tune->time_limit = 5 + 20 * seconds;
    return true;
}

/* A build that ignored the candidates would race copies of one program. */
static bool prepare_first(tuning *tune) {
    phrase expected = {0};
    if (workshop_build(tune, "probe", "#include <membound-tune/absent>\n", NULL, &expected))
        return FAIL("the build does not read the header of %s: it must compile the benchmark anew "
                    "each time, with #include \"%s.h\"; --name gives another view",
                    tune->task->options.name, tune->task->options.name);
    return prepare(tune, 0) ||
           (!workshop_interrupted() &&
            FAIL("under '%s', %s", tune->candidates[0].text, tune->candidates[0].failure.text));
}

/* A build tool that is no compiler may refuse the library's flag, and link it by itself. */
static bool add_counted_splits(tuning *tune) {
    const char *counting = "* aos count";
    phrase failure = {0}, without_flag = {0};
    double seconds = 0, score = 0;
    const bool built = build(tune, "counted", counting, "-lmembound", &failure) ||
                       build(tune, "counted", counting, NULL, &without_flag);
    failure = built ? (phrase){0} : failure;
    const workshop_path trace = workshop_file(tune, ".", "trace");
    (void)remove(trace.text);
    bool is_trace = false;
    if (built && workshop_run(tune, "counted", &seconds, &score, &failure) &&
        mbd_is_trace(trace.text, &is_trace, NULL) == MBD_OK && is_trace)
        return candidates_add_splits(tune, trace.text);
    if (!workshop_interrupted())
        report("note: no hot/cold splits are tried, since with counts %s",
               *failure.text ? failure.text : "the run left no trace");
    return true;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static bool has_result(const candidate *entrant) {
    return entrant->runs && !*entrant->failure.text;
}

/* Brings every candidate's statistics up to date, and returns the fastest, or NULL. */
static candidate *take_stock(const tuning *tune) {
    candidate *fastest = NULL;
    for (candidate *each = tune->candidates; each < tune->candidates + tune->count; each++) {
        if (!has_result(each))
            continue;
        qsort(each->scores, (size_t)each->runs, sizeof *each->scores, ascending);
        each->least = each->scores[0];
        each->most = each->scores[each->runs - 1];
        each->median = (each->scores[(each->runs - 1) / 2] + each->scores[each->runs / 2]) / 2;
        fastest = !fastest || each->median < fastest->median ? each : fastest;
    }
    return fastest;
}

/* Each round starts further along, so that a drift in the machine's speed falls on all alike. */
static void race(tuning *tune) {
    for (int round = 0; round < tune->rounds; round++) {
        for (int turn = 0; turn < tune->count && !workshop_interrupted(); turn++) {
            const int index = (turn + round * tune->count / tune->rounds) % tune->count;
            candidate *entrant = &tune->candidates[index];
            double seconds = 0;
            if (!*entrant->failure.text && !entrant->dropped)
                entrant->runs += workshop_run(tune, bench_of(index).text, &seconds,
                                              &entrant->scores[entrant->runs], &entrant->failure);
        }
        progress_set((uint64_t)round + 1, (uint64_t)tune->rounds);
        const candidate *fastest = take_stock(tune);
        for (int i = 0; fastest && round + 1 >= ROUNDS_BEFORE_DROPPING && i < tune->count; i++)
            tune->candidates[i].dropped |= tune->candidates[i].least > FAR_BEHIND * fastest->most;
    }
}

/* The Mann-Whitney test, which an outlier cannot sway. */
static bool is_surely_slower(const candidate *slow, const candidate *fast) {
    double losses = 0;
    for (int i = 0; i < slow->runs; i++)
        for (int k = 0; k < fast->runs; k++)
            losses += slow->scores[i] == fast->scores[k] ? 0.5 : slow->scores[i] > fast->scores[k];
    const double pairs = (double)slow->runs * fast->runs;
    const double deviation = sqrt(pairs * (slow->runs + fast->runs + 1) / 12);
    return slow->dropped || (slow->median > LEAST_GAIN * fast->median &&
                             losses - pairs / 2 > SURE_DEVIATIONS * deviation);
}

static json_t *json_of_candidate(const candidate *entrant) {
    if (!has_result(entrant))
        return json_pack("{s:o, s:o}", "layout", json_of_name(entrant->text), "failure",
                         json_of_name(entrant->failure.text));
    return json_pack("{s:o, s:i, s:f, s:f, s:f, s:b}", "layout", json_of_name(entrant->text),
                     "runs", entrant->runs, "median", entrant->median, "least", entrant->least,
                     "most", entrant->most, "tied", entrant->tied);
}

static bool print_line(const char *before, const char *text) {
    char *shown = printable_copy(text);
    if (shown)
        printf("%s%s\n", before, shown);
    free(shown);
    return shown != NULL;
}

static bool print_table(const tuning *tune, const candidate *first, const candidate *best) {
    printf("%10s  %10s  %10s  %4s  %8s    layout\n",
           tune->task->work->given[OPTION_METRIC].text ? "median" : "median s", "least", "most",
           "runs", "speed-up");
    bool printed = true;
    for (const candidate *each = tune->candidates; each < tune->candidates + tune->count; each++) {
        phrase figures = {0};
        if (has_result(each))
            phrase_add(&figures, "%10.4g  %10.4g  %10.4g  %4d  %7.2fx  %c ", each->median,
                       each->least, each->most, each->runs,
                       has_result(first) ? first->median / each->median : NAN,
                       each->tied ? '=' : ' ');
        else
            phrase_add(&figures, "%10s%42s", "failed", "");
        printed = printed && print_line(figures.text, each->text) &&
                  (has_result(each) || print_line("            ", each->failure.text));
    }
    puts("\n= marks those that the noise does not tell from the fastest.");
    return printed && print_line("best: ", best->text);
}

static int fastest_first(const void *a, const void *b) {
    const candidate *first = a, *second = b;
    return has_result(first) && has_result(second) ? ascending(&first->median, &second->median)
                                                   : has_result(second) - has_result(first);
}

/* The layout to beat stays the best unless another is surely faster. */
static bool show_results(tuning *tune) {
    const candidate *fastest = take_stock(tune);
    if (!fastest)
        return FAIL("every candidate failed; under '%s', %s", tune->candidates[0].text,
                    tune->candidates[0].failure.text);
    for (candidate *each = tune->candidates; each < tune->candidates + tune->count; each++)
        each->tied = has_result(each) && !is_surely_slower(each, fastest);
    const candidate first = tune->candidates[0], best = first.tied ? first : *fastest;
    qsort(tune->candidates, (size_t)tune->count, sizeof(candidate), fastest_first);
    if (!tune->task->work->given[OPTION_JSON].text)
        return print_table(tune, &first, &best);
    json_t *all = json_array();
    for (int i = 0; i < tune->count; i++)
        all = json_appended(all, json_of_candidate(&tune->candidates[i]));
    return json_print(stdout, json_pack("{s:o, s:o, s:o}", "best", json_of_name(best.text),
                                        "baseline", json_of_name(first.text), "candidates", all));
}

/* A mistake in the user's own lines is found before anything is built. */
static bool add_given(tuning *tune) {
    layout_job *task = tune->task;
    const option_value *given = &task->work->given[OPTION_CANDIDATE];
    for (const option_value *line = given; line && line->text; line = line->next) {
        mbd_layout *layout = NULL;
        const mbd_status status =
            mbd_declaration_layout(task->declaration, line->text, &layout, &task->work->error);
        mbd_layout_close(layout);
        if (!succeeded(status, &task->work->error) || !candidate_add(tune, line->text))
            return false;
    }
    return true;
}

static bool hold_race(tuning *tune) {
    const option_value *given = tune->task->work->given;
    const bool adds_more = !given[OPTION_ONLY_GIVEN].text;
    const char *counts = given[OPTION_COUNTS].text;
    if (!add_given(tune) || (adds_more && !candidates_add_usual(tune)) ||
        (counts && !candidates_add_splits(tune, counts)) || !prepare_first(tune) ||
        (adds_more && !counts && !add_counted_splits(tune)))
        return false;
    progress_start("building");
    for (int i = 1; i < tune->count && !workshop_interrupted(); i++) {
        (void)prepare(tune, i);
        progress_set((uint64_t)i + 1, (uint64_t)tune->count);
    }
    progress_stop();
    progress_start("timing");
    race(tune);
    progress_stop();
    return !workshop_interrupted() && show_results(tune);
}

static bool tune_layout(layout_job *task) {
    const option_value *given = task->work->given;
    char header[PATH_MAX];
    if (!realpath(given[OPTION_HEADER].text, header))
        return FAIL("cannot read %s: %s", given[OPTION_HEADER].text, strerror(errno));
    task->options.include = header;
    if (!layout_plan(task, "* aos"))
        return false;
    tuning tune = {.task = task,
                   .rounds =
                       given[OPTION_ROUNDS].text ? (int)given[OPTION_ROUNDS].integer : USUAL_ROUNDS,
                   .time_limit = given[OPTION_TIMEOUT].real};
    const bool done = workshop_open(&tune) && hold_race(&tune);
    workshop_close(&tune);
    for (int i = 0; i < tune.count; i++) {
        free(tune.candidates[i].text);
        free(tune.candidates[i].scores);
    }
    free(tune.candidates);
    return done;
}

/* An output of the user's own would be overwritten, and every candidate would be the last. */
static bool check_lines(const job *work) {
    bool has_output = false, has_place = false;
    for (char *const *word = work->given[OPTION_COMMAND].words; *word; word++) {
        has_output |= strcmp(*word, "-o") == 0;
        has_place |= strstr(*word, "{}") != NULL;
    }
    if (has_output && !has_place)
        return FAIL_USAGE(
            work->command->name,
            "each candidate needs a program of its own: leave -o out of the build, or write -o {}");
    const char *run = work->given[OPTION_RUN].text;
    return !run || strstr(run, "{}") ||
           FAIL_USAGE(work->command->name, "--run needs {} where the program goes");
}

bool run_layout_tune(job *work) {
    return check_lines(work) && layout_run(work, tune_layout);
}
