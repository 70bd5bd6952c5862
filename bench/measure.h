/* Timing several contenders in turn, so that a noisy machine treats them alike. */
#ifndef MBD_BENCH_MEASURE_H
#define MBD_BENCH_MEASURE_H

#include "base/arith.h"
#include "base/error.h"

typedef struct timing {
    double seconds; /* the median, for one call */
    double spread;  /* the interquartile range, as a share of the median */
} timing;

/* Sorts the samples. */
timing summarise(double *seconds, int count);

typedef struct contender {
    /* Makes call number `call` of a sample. */
    mbd_status (*run)(const struct contender *self, int64_t call, mbd_error *error);
    void *context;
    int method; /* for a contender that has several */
    timing result;
} contender;

typedef struct contest {
    contender *contenders;
    int count;
    int64_t calls; /* in a sample */
    int samples;
    /* If not NULL, runs untimed before each sample: to draw fresh ids, for instance. */
    void (*refresh)(void *context);
    void *context;
} contest;

enum { MOST_CONTENDERS = 48, MOST_SAMPLES = 64 };

mbd_status run_contest(contest race, mbd_error *error);

/* Tries methods 0 to `methods` - 1 of a probe briefly, and adds the two fastest to the contest. */
mbd_status add_best_probes(contest *race, contender probe, int methods, mbd_error *error);

/* The faster of those two, once the contest has run. */
timing best_probe(const contest *race);

double bench_clock(void);

#endif
