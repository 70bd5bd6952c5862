#include "job.h"

#include <bench.h>

bool run_bench(job *work) {
    const bench_request request = {.suite = work->given[OPTION_SUITE].text,
                                   .json = work->given[OPTION_JSON].text != NULL,
                                   .threads = (int)work->given[OPTION_THREADS].integer};
    return succeeded(bench_run(&request, &work->error), &work->error);
}
