#include "cache_plot.h"

#include "io/print.h"
#include "io/svg.h"
#include "report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { WIDTH = 760, HEIGHT = 480, LEFT = 72, RIGHT = WIDTH - 44, TOP = 100, BOTTOM = HEIGHT - 92 };
enum { NAME_BYTES = 28, LABEL_WIDTH = 68 };

/* The end of a long name says the most about it. */
static phrase shown_name(const char *name) {
    const size_t length = strlen(name);
    const char *tail = name + (length > NAME_BYTES ? length - NAME_BYTES : 0);
    while (tail > name && (*tail & 0xc0) == 0x80)
        tail++;
    char printable[4 * NAME_BYTES + 1];
    mbd_printable(printable, sizeof printable, tail, strlen(tail));
    phrase shown = {0};
    phrase_add(&shown, "%s%s", tail > name ? "..." : "", printable);
    return shown;
}

phrase cache_subject(const cache_report *report) {
    phrase line = {0};
    if (report->curve->ranking.table)
        phrase_add(&line, "%s in ", shown_name(report->curve->ranking.table).text);
    phrase_add(&line, "%s", shown_name(report->source).text);
    return line;
}

phrase cache_totals(const mbd_curve *curve) {
    const mbd_ranking *ranking = &curve->ranking;
    phrase line = {0};
    phrase_add(&line, "%" PRId64 " lookup%s of %" PRId64 " distinct row%s", ranking->lookups,
               plural(ranking->lookups), ranking->count, plural(ranking->count));
    if (curve->row_bytes)
        phrase_add(&line, ", %s each", size_text(curve->row_bytes).text);
    return line;
}

phrase cache_caveat(const cache_report *report) {
    phrase line = {0};
    if (report->preload)
        phrase_add(&line, "Preloaded from %s. Best fixed knows these lookups in advance.",
                   shown_name(report->preload).text);
    else
        phrase_add(
            &line,
            "Preloaded and best fixed know these lookups in advance: expect less on new ones.");
    return line;
}

static void put_line(FILE *out, double x1, double y1, double x2, double y2, const char *style) {
    fprintf(out, "<line x1=\"%.1f\" y1=\"%.1f\" x2=\"%.1f\" y2=\"%.1f\" %s/>\n", x1, y1, x2, y2,
            style);
}

static double x_of(const mbd_curve *curve, size_t index) {
    const double least = (double)curve->points[0].cache_rows;
    const double range = log((double)curve->points[curve->count - 1].cache_rows / least);
    const double place = log((double)curve->points[index].cache_rows / least);
    return LEFT + (RIGHT - LEFT) * (curve->count > 1 ? place / range : 0.5);
}

static double y_of(double rate) {
    return BOTTOM - (BOTTOM - TOP) * rate;
}

#define GRID "stroke=\"#e2e2e2\""
#define CENTRED "text-anchor=\"middle\""
#define QUIET "fill=\"#595959\""

static void put_axes(FILE *out, const mbd_curve *curve) {
    for (int percent = 0; percent <= 100; percent += 20) {
        const double y = y_of(percent / 100.0);
        phrase label = {0};
        phrase_add(&label, "%d%%", percent);
        put_line(out, LEFT, y, RIGHT, y, percent ? GRID : "stroke=\"#595959\"");
        svg_text(out, LEFT - 10, y + 4, "text-anchor=\"end\"", label.text);
    }
    double labelled = -INFINITY;
    for (size_t i = 0; i < curve->count; i++) {
        const double x = x_of(curve, i);
        if (x - labelled < LABEL_WIDTH)
            continue;
        labelled = x;
        phrase rows = {0};
        phrase_add(&rows, "%" PRId64, curve->points[i].cache_rows);
        put_line(out, x, TOP, x, BOTTOM + 5, GRID);
        svg_text(out, x, BOTTOM + 19, CENTRED, rows.text);
        if (curve->row_bytes)
            svg_text(out, x, BOTTOM + 35, CENTRED " " QUIET,
                     size_text(curve->points[i].cache_bytes).text);
    }
    svg_text(out, (LEFT + RIGHT) / 2.0, BOTTOM + (curve->row_bytes ? 56 : 42), CENTRED,
             curve->row_bytes ? "Cache size in rows and bytes (log scale)"
                              : "Cache size in rows (log scale)");
    svg_text(out, -(TOP + BOTTOM) / 2.0, 20, CENTRED " transform=\"rotate(-90)\"",
             "Lookups found in the cache");
}

/* The lines differ in dashes too, so colour is not needed to tell them apart. */
static const struct series {
    const char *name;
    size_t field;
    const char *colour;
    const char *dashes;
} all_series[] = {
    {"Best fixed choice of rows", offsetof(mbd_hits, best_fixed), "#6b6b6b", "2 4"},
    {"Hot tier, preloaded", offsetof(mbd_hits, preloaded), "#d55e00", "8 4"},
    {"Hot tier, cold", offsetof(mbd_hits, cold), "#0072b2", "none"},
};

static double rate_at(const mbd_curve *curve, const struct series *line, size_t index) {
    int64_t hits = 0;
    memcpy(&hits, (const char *)&curve->points[index] + line->field, sizeof hits);
    return hit_rate(curve, hits);
}

static void put_series(FILE *out, const mbd_curve *curve, const struct series *line, double key_x) {
    phrase stroke = {0};
    phrase_add(&stroke, "stroke=\"%s\" stroke-width=\"2\" stroke-dasharray=\"%s\"", line->colour,
               line->dashes);
    put_line(out, key_x, TOP - 22, key_x + 28, TOP - 22, stroke.text);
    svg_text(out, key_x + 34, TOP - 18, "", line->name);
    fprintf(out, "<polyline fill=\"none\" %s points=\"", stroke.text);
    for (size_t i = 0; i < curve->count; i++)
        fprintf(out, "%s%.1f,%.1f", i ? " " : "", x_of(curve, i), y_of(rate_at(curve, line, i)));
    fputs("\"/>\n", out);
    for (size_t i = 0; i < curve->count; i++) {
        const double rate = rate_at(curve, line, i);
        fprintf(out,
                "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3\" fill=\"%s\"><title>%s: %.1f%% at %" PRId64
                " rows</title></circle>\n",
                x_of(curve, i), y_of(rate), line->colour, line->name, 100 * rate,
                curve->points[i].cache_rows);
    }
}

bool cache_plot(FILE *out, const void *subject) {
    static const char title[] = "Predicted hit rate against cache size";
    const cache_report *shown = subject;
    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d "
            "%d\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#1a1a1a\">\n"
            "<title>%s</title>\n<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
            WIDTH, HEIGHT, WIDTH, HEIGHT, title);
    svg_text(out, LEFT, 24, "font-size=\"16\" font-weight=\"bold\"", title);
    svg_text(out, LEFT, 42, QUIET, cache_subject(shown).text);
    svg_text(out, LEFT, 58, QUIET, cache_totals(shown->curve).text);
    put_axes(out, shown->curve);
    for (size_t i = 0; i < COUNT_OF(all_series); i++)
        put_series(out, shown->curve, &all_series[i], LEFT + 215.0 * (double)i);
    svg_text(out, LEFT, HEIGHT - 12, QUIET, cache_caveat(shown).text);
    fputs("</svg>\n", out);
    return true;
}
