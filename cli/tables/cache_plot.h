/* The hit rate against the size of a cache as SVG, and the words that it shares with the table. */
#ifndef CLI_CACHE_PLOT_H
#define CLI_CACHE_PLOT_H

#include "help.h"

#include <membound/placement.h>

typedef struct cache_report {
    const mbd_curve *curve; /* of at least one lookup */
    const char *source;
    const char *preload; /* NULL when it is the source itself */
} cache_report;

static inline double hit_rate(const mbd_curve *curve, int64_t hits) {
    return (double)hits / (double)curve->ranking.lookups;
}

/* A line each, in which names are printable. */
phrase cache_subject(const cache_report *report);
phrase cache_totals(const mbd_curve *curve);
phrase cache_caveat(const cache_report *report);

/* A text_writer for a cache_report. */
bool cache_plot(FILE *out, const void *subject);

#endif
