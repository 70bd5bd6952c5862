/* The summary for a terminal. Widths are counted in bytes, which are never fewer than columns. */
#include "report/forms.h"

#include <math.h>

#include "base/list.h"

enum {
    WIDTH = 100,
    NAME_AT = 40, /* the column, in the tables of regions */
    NAME_BYTES = WIDTH - NAME_AT,
    DETAILS_AT = 23,
    LEAST_ROWS = 3,
    MOST_COSTLY = 10,
    MOST_NAMESAKES = 3,
    MOST_MOVABLE = 5,
    MOST_SITES = 3,
};

static const double LEAST_SHOWN = 0.01; /* of the cost, or of the footprint */

static void put_wrapped(FILE *out, const char *first_indent, const char *text) {
    const size_t room = WIDTH - strlen(first_indent);
    for (bool first = true; *text; first = false) {
        size_t length = strlen(text);
        if (length > room) {
            const char *space = memrchr(text, ' ', room + 1);
            length = space && space > text ? (size_t)(space - text) : room;
            while ((text[length] & 0xc0) == 0x80) /* inside a character */
                length--;
        }
        fprintf(out, "%*s%.*s\n", WIDTH - (int)room, first ? first_indent : "", (int)length, text);
        text += length + strspn(text + length, " ");
    }
}

static void put_paragraph(FILE *out, const char *text) {
    if (*text)
        fputc('\n', out);
    put_wrapped(out, "", text);
}

static mbd_words level_shares(const mbd_use *use) {
    mbd_words words = {0};
    for (uint32_t level = 1; level < MBD_LEVEL_END; level++) {
        const double share = (double)use->levels[level] / (double)use->samples;
        if (share >= 0.005)
            mbd_say(&words, "%s%s %s", words.length ? ", " : "", mbd_level_name(level),
                    mbd_share_word(share).text);
    }
    return words;
}

static void put_heading(FILE *out, const char *title, const char *size) {
    fprintf(out, "\n%s\n%6s %9s %4s %6s  %-8s  data\n", title, "cost", size, "", "idle", "pattern");
}

static void put_row(FILE *out, const mbd_range *range, double bytes) {
    const mbd_use *use = &range->use;
    mbd_words cost = {0};
    if (!use->samples && use->cost_share_most >= 0.001)
        mbd_say(&cost, "<%s", mbd_share_word(fmin(use->cost_share_most, 0.99)).text);
    else
        mbd_say(&cost, "%s",
                mbd_share_word(use->samples ? use->cost_share : use->cost_share_most).text);
    fprintf(out, "%6s %9s %4s %6s  %-8s  %s\n", cost.text, mbd_size_word(bytes).text,
            range->hot ? "hot" : "",
            use->has_idle_share ? mbd_share_word(use->longest_idle_share).text : "?",
            !use->samples    ? "unseen"
            : range->pattern ? mbd_pattern_word(range->pattern)
                             : "?",
            mbd_range_title(range, NAME_BYTES).text);
}

static void put_details(FILE *out, const mbd_use *use) {
    char indent[DETAILS_AT + 1];
    (void)snprintf(indent, sizeof indent, "%*s", (int)sizeof indent - 1, "");
    const mbd_details *details = use->details;
    for (size_t i = 0; details && i < details->site_count && i < MOST_SITES; i++)
        if (!i || details->sites[i].share >= 0.1)
            fprintf(
                out, "%s%s in %s\n", indent, mbd_share_word(details->sites[i].share).text,
                mbd_site_title(&details->sites[i], WIDTH - DETAILS_AT - strlen(">99.9% in ")).text);
    put_wrapped(out, indent, level_shares(use).text);
    const mbd_latency *latency = details ? &details->latencies[MBD_LATENCY_TOTAL] : NULL;
    mbd_words cycles = {0};
    if (latency && latency->samples > 0)
        mbd_say(&cycles, "latency %.0f cycles, and %.0f at the 99th percentile", latency->median,
                latency->p99);
    put_wrapped(out, indent, cycles.text);
}

/* Ranges that share a name, such as the many allocations of one call. */
typedef struct namesakes {
    const mbd_object *object;
    size_t count;
    double cost_share;
    double bytes;
} namesakes;

static int by_name(const void *first, const void *second) {
    const mbd_region *a = &((const namesakes *)first)->object->region;
    const mbd_region *b = &((const namesakes *)second)->object->region;
    return a->origin != b->origin ? MBD_ORDER(a->origin, b->origin) : strcmp(a->name, b->name);
}

static int by_share(const void *first, const void *second) {
    const namesakes *a = first;
    const namesakes *b = second;
    return a->cost_share != b->cost_share ? MBD_ORDER(b->cost_share, a->cost_share) : by_name(a, b);
}

static void join(namesakes *group, const namesakes *more) {
    group->count += more->count;
    group->cost_share += more->cost_share;
    group->bytes += more->bytes;
}

static void put_namesakes(FILE *out, const namesakes *group) {
    mbd_words words = {0};
    mbd_say(&words, "%zu more region%s", group->count, group->count == 1 ? "" : "s");
    if (group->object)
        mbd_say(&words, " of %s",
                mbd_object_name(group->object, NAME_BYTES - words.length - 4).text);
    fprintf(out, "%6s %9s%*s%s\n", mbd_share_word(group->cost_share).text,
            mbd_size_word(group->bytes).text, NAME_AT - 16, "", words.text);
}

/* Sums up ranges that are too small for a row each. */
static mbd_status put_others(FILE *out, const mbd_range **ranges, size_t count, mbd_error *error) {
    namesakes *groups = calloc(count, sizeof *groups);
    if (!groups)
        return MBD_FAIL_MEMORY(error, count * sizeof *groups);
    for (size_t i = 0; i < count; i++)
        groups[i] = (namesakes){ranges[i]->object, 1, ranges[i]->use.cost_share, ranges[i]->bytes};
    qsort(groups, count, sizeof *groups, by_name);
    size_t last = 0;
    for (size_t i = 1; i < count; i++)
        if (by_name(&groups[last], &groups[i]) == 0)
            join(&groups[last], &groups[i]);
        else
            groups[++last] = groups[i];
    qsort(groups, last + 1, sizeof *groups, by_share);
    namesakes rest = {0};
    for (size_t i = 0; i <= last; i++)
        if (i < MOST_NAMESAKES && groups[i].cost_share >= LEAST_SHOWN)
            put_namesakes(out, &groups[i]);
        else
            join(&rest, &groups[i]);
    if (rest.count)
        put_namesakes(out, &rest);
    free(groups);
    return MBD_OK;
}

static mbd_status put_costliest(FILE *out, const mbd_analysis *analysis, mbd_error *error) {
    const mbd_range **ranked = analysis->ranked;
    size_t used = 0;
    while (used < analysis->range_count && ranked[used]->use.cost > 0)
        used++;
    if (used)
        put_heading(out, "The costliest data", "size");
    size_t shown = 0;
    for (; shown < used && shown < MOST_COSTLY; shown++) {
        const bool is_small = ranked[shown]->use.cost_share < LEAST_SHOWN;
        if (is_small && shown >= LEAST_ROWS)
            break;
        put_row(out, ranked[shown], ranked[shown]->bytes);
        if (!is_small)
            put_details(out, &ranked[shown]->use);
    }
    return shown < used ? put_others(out, ranked + shown, used - shown, error) : MBD_OK;
}

static bool is_cold(const mbd_range *range) {
    return !range->hot && range->use.cost_share <= MBD_COLD_COST_SHARE;
}

static bool is_idle_at_times(const mbd_range *range) {
    return !is_cold(range) && mbd_use_is_idle(&range->use);
}

static double usual_bytes(const mbd_range *range) {
    return range->resident_bytes * range->object->life_share;
}

static void put_largest(FILE *out, const mbd_analysis *analysis, const char *title,
                        bool (*is_wanted)(const mbd_range *)) {
    const mbd_range *largest[MOST_MOVABLE + 1];
    size_t count = 0;
    for (const mbd_range *range = analysis->ranges;
         range < analysis->ranges + analysis->range_count; range++) {
        if (!is_wanted(range) || usual_bytes(range) < LEAST_SHOWN * analysis->tiering.footprint)
            continue;
        size_t at = count;
        for (; at && usual_bytes(largest[at - 1]) < usual_bytes(range); at--)
            largest[at] = largest[at - 1];
        largest[at] = range;
        count += count < MOST_MOVABLE;
    }
    if (count)
        put_heading(out, title, "in RAM");
    for (size_t i = 0; i < count; i++) {
        const mbd_use *use = &largest[i]->use;
        put_row(out, largest[i], largest[i]->resident_bytes);
        if (is_idle_at_times(largest[i]))
            fprintf(out, "%*sidle for %s, from %s into the run\n", DETAILS_AT, "",
                    mbd_time_word(1e-9 * (double)(use->idle_until - use->idle_from)).text,
                    mbd_time_word(1e-9 * (double)(use->idle_from - analysis->began)).text);
    }
}

static void put_movable(FILE *out, const mbd_analysis *analysis) {
    put_largest(out, analysis, "The largest cold data, which could stay in slower memory", is_cold);
    put_largest(out, analysis, "The largest data that could move out only while it is idle",
                is_idle_at_times);
}

static void put_latencies(FILE *out, const mbd_details *details) {
    if (!details || details->latencies[MBD_LATENCY_TOTAL].samples <= 0)
        return;
    static const char *const titles[MBD_LATENCY_END] = {"total", "issue", "translation",
                                                        "total, from memory"};
    fprintf(out, "\n%-20s %8s %8s %8s %8s\n", "Latency in cycles", "mean", "median", "90%", "99%");
    for (int part = 0; part < MBD_LATENCY_END; part++) {
        const mbd_latency *latency = &details->latencies[part];
        if (latency->samples > 0)
            fprintf(out, "  %-18s %8.0f %8.0f %8.0f %8.0f\n", titles[part], latency->mean,
                    latency->median, latency->p90, latency->p99);
    }
    if (details->saturated_share > 0)
        fprintf(out, "  %s of the samples filled the counter, and took longer than it shows.\n",
                mbd_share_word(details->saturated_share).text);
}

static mbd_status put_program(FILE *out, const mbd_analysis *analysis, mbd_error *error) {
    MBD_TRY(put_costliest(out, analysis, error));
    if (analysis->tiering.verdict >= MBD_VERDICT_COLD)
        put_movable(out, analysis);
    if (analysis->use.samples)
        fputs("\nIdle is the longest share of the run without a sample; ? marks too few samples to "
              "tell.\n",
              out);
    const mbd_words levels = analysis->use.samples ? level_shares(&analysis->use) : (mbd_words){0};
    if (levels.length) {
        fputc('\n', out);
        put_wrapped(out, "Served by: ", levels.text);
    }
    put_latencies(out, analysis->use.details);
    return MBD_OK;
}

static void put_outlook(FILE *out, const mbd_outlook *outlook) {
    if (outlook->what_if.count)
        mbd_write_predictions(outlook, out);
    else
        fputc('\n', out);
    put_wrapped(out, "", outlook->basis.text);
    if (outlook->fast_bytes)
        mbd_write_placement(outlook, out);
}

mbd_status mbd_write_text(const mbd_analysis *analysis, const mbd_caveats *caveats,
                          const mbd_outlook *outlook, FILE *out, mbd_error *error) {
    put_wrapped(out, "", mbd_finding(analysis).text);
    if (mbd_is_layout(&analysis->source)) {
        mbd_write_layout_text(analysis, out);
    } else {
        put_paragraph(out, mbd_layout_advice(analysis).text);
        put_paragraph(out, mbd_verdict_reason(analysis).text);
        MBD_TRY(put_program(out, analysis, error));
        put_outlook(out, outlook);
    }
    fputc('\n', out);
    mbd_words command = {0};
    mbd_say_name(&command, analysis->source.command, WIDTH - strlen("Program: "));
    put_wrapped(out, "Program: ", command.text);
    put_wrapped(out, "", mbd_source_summary(analysis).text);
    for (size_t i = 0; i < caveats->note_count; i++)
        put_wrapped(out, "- ", caveats->notes[i].text);
    return MBD_OK;
}
