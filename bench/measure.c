#include "measure.h"

#include <stdlib.h>
#include <time.h>

double bench_clock(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int compare_contenders(const void *a, const void *b) {
    return compare_doubles(&((const contender *)a)->result.seconds,
                           &((const contender *)b)->result.seconds);
}

timing summarise(double *seconds, int count) {
    qsort(seconds, (size_t)count, sizeof *seconds, compare_doubles);
    const double median = seconds[count / 2];
    return (timing){median,
                    median > 0 ? (seconds[count * 3 / 4] - seconds[count / 4]) / median : 0};
}

mbd_status run_contest(contest race, mbd_error *error) {
    double times[MOST_CONTENDERS][MOST_SAMPLES];
    /* Sample -1 warms up, and is not kept. */
    for (int sample = -1; sample < race.samples; sample++) {
        for (int i = 0; i < race.count; i++) {
            const contender *next = &race.contenders[i];
            if (race.refresh)
                race.refresh(race.context);
            const double start = bench_clock();
            for (int64_t call = 0; call < race.calls; call++)
                MBD_TRY(next->run(next, call, error));
            times[i][mbd_max(sample, 0)] = (bench_clock() - start) / (double)race.calls;
        }
    }
    for (int i = 0; i < race.count; i++)
        race.contenders[i].result = summarise(times[i], race.samples);
    return MBD_OK;
}

mbd_status add_best_probes(contest *race, contender probe, int methods, mbd_error *error) {
    contender probes[MOST_CONTENDERS];
    for (probe.method = 0; probe.method < methods; probe.method++)
        probes[probe.method] = probe;
    contest heat = *race;
    heat.contenders = probes;
    heat.count = methods;
    heat.samples = 3;
    MBD_TRY(run_contest(heat, error));
    qsort(probes, (size_t)methods, sizeof *probes, compare_contenders);
    race->contenders[race->count++] = probes[0];
    race->contenders[race->count++] = probes[1];
    return MBD_OK;
}

timing best_probe(const contest *race) {
    const contender *probes = race->contenders + race->count - 2;
    return probes[probes[1].result.seconds < probes[0].result.seconds].result;
}
