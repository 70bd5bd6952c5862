/* The command cache: the predicted hit rate against the size of a cache. */
#include "cache_plot.h"
#include "io/json.h"
#include "io/number.h"
#include "io/print.h"
#include "io/svg.h"
#include "io/text_file.h"
#include "progress.h"
#include "traces.h"

#include <inttypes.h>
#include <stdlib.h>

static bool parse_sizes(const char *list, int64_t sizes[MBD_MAX_CURVE_POINTS], size_t *count) {
    for (const char *at = list; *count < MBD_MAX_CURVE_POINTS; at++) {
        at += strspn(at, " ");
        const int length = (int)strcspn(at, ",");
        phrase one = {0};
        phrase_add(&one, "%.*s", length, at);
        if (!size_parse(one.text, &sizes[(*count)++]))
            return FAIL_USAGE("cache", "--sizes is a list such as 64M,1.5G, and '%s' is no size",
                              one.text);
        at += length;
        if (!*at)
            return true;
    }
    return FAIL_USAGE("cache", "--sizes takes at most %d sizes", MBD_MAX_CURVE_POINTS);
}

static bool choose_sizes(job *work, int64_t *room, mbd_curve_options *options) {
    const option_value *given = work->given;
    if (given[OPTION_SIZES].text) {
        options->sizes = room;
        options->sizes_in_bytes = true;
        bool is_trace;
        if (!traces_is_given(work, OPTION_LOOKUPS, &is_trace))
            return false;
        if (!given[OPTION_ROW_BYTES].text && !is_trace)
            return FAIL_USAGE("cache", "--sizes needs --row-bytes, unless a trace is given");
        return parse_sizes(given[OPTION_SIZES].text, room, &options->size_count);
    }
    if (!given[OPTION_CACHE_ROWS].text)
        return true;
    const input *rows = job_read(work, OPTION_CACHE_ROWS, MBD_I64, INT64_MAX);
    if (!rows)
        return false;
    options->sizes = rows->values;
    options->size_count = (size_t)rows->count;
    return true;
}

static json_t *integer_or_null(int64_t value) {
    return value ? json_integer(value) : json_null();
}

static json_t *json_of_curve(const cache_report *report) {
    const mbd_curve *curve = report->curve;
    json_t *points = json_array();
    for (const mbd_hits *point = curve->points; point < curve->points + curve->count; point++) {
        json_t *described = json_pack(
            "{s:I, s:o, s:f, s:f, s:f}", "cache_rows", (json_int_t)point->cache_rows, "cache_bytes",
            integer_or_null(point->cache_bytes), "cold", hit_rate(curve, point->cold), "preloaded",
            hit_rate(curve, point->preloaded), "best_fixed", hit_rate(curve, point->best_fixed));
        points = json_appended(points, described);
    }
    // clang-format off
    return json_pack("{s:b, s:o, s:o, s:o, s:b, s:I, s:I, s:o, s:o}",
                     "predicted", true,
                     "source", json_of_name(report->source),
                     "table", json_of_name(curve->ranking.table),
                     "preloaded_from", json_of_name(report->preload ? report->preload : report->source),
                     "cut_short", curve->ranking.cut_short,
                     "lookups", (json_int_t)curve->ranking.lookups,
                     "distinct_rows", (json_int_t)curve->ranking.count,
                     "row_bytes", integer_or_null(curve->row_bytes),
                     "points", points);
    // clang-format on
}

static void print_curve(const cache_report *report) {
    const mbd_curve *curve = report->curve;
    printf("Predicted hit rate for %s\n%s\n\n", cache_subject(report).text,
           cache_totals(curve).text);
    printf("%10s %*s%7s %10s %11s\n", "cache rows", curve->row_bytes ? 11 : 0,
           curve->row_bytes ? "size " : "", "cold", "preloaded", "best fixed");
    for (const mbd_hits *point = curve->points; point < curve->points + curve->count; point++) {
        printf("%10" PRId64 " ", point->cache_rows);
        if (curve->row_bytes)
            printf("%10s ", size_text(point->cache_bytes).text);
        printf("%6.1f%% %9.1f%% %10.1f%%\n", 100 * hit_rate(curve, point->cold),
               100 * hit_rate(curve, point->preloaded), 100 * hit_rate(curve, point->best_fixed));
    }
    printf("\n%s\n", cache_caveat(report).text);
}

static bool show(const job *work, const mbd_curve *curve) {
    const option_value *given = work->given;
    const char *ids_name = work->inputs[OPTION_LOOKUPS].name;
    const cache_report shown = {curve, ids_name ? ids_name : given[OPTION_LOOKUPS].text,
                                given[OPTION_PRELOAD_FROM].text};
    if (curve->ranking.lookups == 0)
        return FAIL("%s has no lookups", shown.source);
    if (curve->ranking.cut_short)
        report("note: the recording of %s was not finished; it was read up to the cut",
               shown.source);
    if (given[OPTION_PLOT].text && !text_file_write(given[OPTION_PLOT].text, cache_plot, &shown))
        return false;
    if (given[OPTION_JSON].text)
        return json_print(stdout, json_of_curve(&shown));
    print_curve(&shown);
    return true;
}

bool run_cache(job *work) {
    const option_value *given = work->given;
    mbd_curve_options options = MBD_CURVE_OPTIONS_INIT;
    int64_t sizes[MBD_MAX_CURVE_POINTS];
    mbd_lookups lookups;
    mbd_lookups earlier;
    const bool preloads = given[OPTION_PRELOAD_FROM].text != NULL;
    if (!svg_check_name("cache", "--plot", given[OPTION_PLOT].text) ||
        !choose_sizes(work, sizes, &options) || !job_check_outputs(work) ||
        !traces_read_lookups(work, OPTION_LOOKUPS, &lookups) ||
        (preloads && !traces_read_lookups(work, OPTION_PRELOAD_FROM, &earlier)))
        return false;
    if (given[OPTION_TRACED].text && !lookups.trace && !(preloads && earlier.trace))
        return FAIL_USAGE("cache", "--traced names a table in a trace, and no trace is given");
    lookups.batch = given[OPTION_BATCH].integer;
    options.row_bytes = given[OPTION_ROW_BYTES].integer;
    options.preload = preloads ? &earlier : NULL;

    mbd_curve curve;
    progress_start("replaying");
    const mbd_status status = mbd_predict_hits(&lookups, &options, &curve, &work->error);
    progress_stop();
    /* With two lists of ids, a bad one could be in either. */
    const bool shown = traces_succeeded(work, preloads ? OPTION_END : OPTION_LOOKUPS, status) &&
                       show(work, &curve);
    mbd_ranking_free(&curve.ranking);
    return shown;
}
