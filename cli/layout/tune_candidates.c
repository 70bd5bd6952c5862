/* The layouts that tune tries. Those that it makes up only move values, and never narrow them. */
#include "tune.h"

#include <membound/text.h>

#include <stdlib.h>
#include <string.h>

/* Fields are told apart when one is used this many times as often as the next. */
enum { LEAST_GAP = 2, CUTS = 2 };

bool candidate_add(tuning *tune, const char *text) {
    for (int i = 0; i < tune->count; i++)
        if (strcmp(tune->candidates[i].text, text) == 0)
            return true;
    candidate *grown = resize(tune->candidates, tune->count + 1, sizeof *grown);
    if (!grown)
        return false;
    tune->candidates = grown;
    candidate *added = &grown[tune->count++];
    *added = (candidate){.text = resize(NULL, (int64_t)strlen(text) + 1, 1),
                         .scores = resize(NULL, tune->rounds, sizeof(double))};
    if (added->text)
        memcpy(added->text, text, strlen(text) + 1);
    return added->text && added->scores;
}

bool candidates_add_usual(tuning *tune) {
    static const char *const usual[] = {"* aos",     "* soa",      "* aosoa=4",
                                        "* aosoa=8", "* aosoa=16", "* aosoa=64"};
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (!candidate_add(tune, usual[i]))
            return false;
    /* Sorting by alignment is worth a try where it would save padding. */
    const mbd_plan *plan = tune->task->plan;
    int64_t values = 0;
    for (int i = 0; i < plan->field_count; i++)
        values += plan->fields[i].bytes;
    const int alignment = plan->segments[0].alignment;
    return plan->segments[0].block - values < alignment ||
           candidate_add(tune, "* aos order=decreasing");
}

typedef struct field_counts {
    const layout_job *task;
    int *field_of; /* for each region, its field and 1, or 0 */
    double *counts;
} field_counts;

static mbd_status note_region(void *context, uint32_t number, const mbd_region *region,
                              mbd_error *error) {
    (void)error;
    const field_counts *tally = context;
    const char *view = tally->task->options.name;
    const size_t length = strlen(view);
    int field = 0;
    if (region->origin == MBD_ORIGIN_FIELD && number <= MBD_MAX_REGIONS &&
        strncmp(region->name, view, length) == 0 && region->name[length] == '.' &&
        mbd_layout_find(tally->task->layout, region->name + length + 1, &field, NULL) == MBD_OK)
        tally->field_of[number] = field + 1;
    return MBD_OK;
}

static mbd_status note_samples(void *context, const mbd_sample *samples, size_t count,
                               mbd_error *error) {
    (void)error;
    const field_counts *tally = context;
    for (const mbd_sample *sample = samples; sample < samples + count; sample++)
        if (sample->region <= MBD_MAX_REGIONS && tally->field_of[sample->region])
            tally->counts[tally->field_of[sample->region] - 1] += (double)sample->weight;
    return MBD_OK;
}

static bool lies_under(const char *path, const char *prefix, size_t length) {
    return strncmp(path, prefix, length) == 0 && (!path[length] || strchr(".[", path[length]));
}

/* The length of the shortest part of a hot field's path that selects it and only hot fields after
 * it. `*end` is the field that follows those. */
static size_t shortest_selector(const mbd_plan *plan, const double *counts, double least, int first,
                                int *end) {
    const char *path = plan->fields[first].path;
    for (size_t length = strcspn(path, ".[");; length += 1 + strcspn(path + length + 1, ".[")) {
        bool all_hot = first == 0 || !lies_under(plan->fields[first - 1].path, path, length);
        for (*end = first; all_hot && *end < plan->field_count &&
                           lies_under(plan->fields[*end].path, path, length);
             ++*end)
            all_hot = counts[*end] >= least;
        if (all_hot)
            return length;
    }
}

typedef struct split {
    const mbd_plan *plan;
    const double *counts;
    double least; /* of a hot field */
    const char *hot_words;
} split;

static mbd_status print_split(FILE *out, void *context, mbd_error *error) {
    (void)error;
    const split *cut = context;
    const char *separator = "";
    for (int field = 0, end = 0; field < cut->plan->field_count; field = end) {
        end = field + 1;
        if (cut->counts[field] < cut->least)
            continue;
        const size_t length = shortest_selector(cut->plan, cut->counts, cut->least, field, &end);
        fprintf(out, "%s%.*s", separator, (int)length, cut->plan->fields[field].path);
        separator = ", ";
    }
    fprintf(out, " %s; * aos", cut->hot_words);
    return MBD_OK;
}

static bool add_split(tuning *tune, const double *counts, double least, const char *hot_words) {
    split cut = {tune->task->plan, counts, least, hot_words};
    char *text = NULL;
    mbd_error error;
    const bool added = succeeded(mbd_text_make(print_split, &cut, &text, NULL, &error), &error) &&
                       candidate_add(tune, text);
    free(text);
    return added;
}

static int descending(const void *a, const void *b) {
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

/* Cuts the fields, sorted by their counts, at the widest gaps. */
static bool add_cuts(tuning *tune, const double *counts, double *sorted, const char *trace) {
    const int fields = tune->task->plan->field_count;
    qsort(memcpy(sorted, counts, (size_t)fields * sizeof *counts), (size_t)fields, sizeof *sorted,
          descending);
    if (sorted[0] == 0)
        return FAIL("%s holds no counts of %s's fields", trace, tune->task->options.name);
    for (int cut = 0, previous = -1; cut < CUTS; cut++) {
        int last_hot = -1;
        double widest = LEAST_GAP;
        for (int i = 0; i + 1 < fields; i++)
            if (i != previous && (sorted[i] + 1) / (sorted[i + 1] + 1) >= widest) {
                widest = (sorted[i] + 1) / (sorted[i + 1] + 1);
                last_hot = i;
            }
        if (last_hot >= 0 && (!add_split(tune, counts, sorted[last_hot], "aos") ||
                              !add_split(tune, counts, sorted[last_hot], "soa") ||
                              !add_split(tune, counts, sorted[last_hot], "aosoa=16")))
            return false;
        previous = last_hot;
    }
    return true;
}

bool candidates_add_splits(tuning *tune, const char *trace) {
    const size_t fields = (size_t)tune->task->plan->field_count;
    field_counts tally = {tune->task, calloc(MBD_MAX_REGIONS + 1, sizeof(int)),
                          calloc(2 * fields, sizeof(double))};
    const mbd_sink sink = {.context = &tally, .region = note_region, .samples = note_samples};
    mbd_error error;
    const bool added = ((tally.field_of && tally.counts) || FAIL("out of memory")) &&
                       succeeded(mbd_trace_replay(trace, &sink, NULL, &error), &error) &&
                       add_cuts(tune, tally.counts, tally.counts + fields, trace);
    free(tally.field_of);
    free(tally.counts);
    return added;
}
