/* The benchmarks behind `membound bench`. */
#ifndef MBD_BENCH_H
#define MBD_BENCH_H

#include <membound/membound.h>

typedef struct bench_request {
    const char *suite; /* NULL for the default */
    bool json;
    int threads; /* 0 runs with one thread and then with all */
} bench_request;

/* Lists the suites, the default first: returns false when `index` is past the last. */
bool bench_suite_at(size_t index, const char **name, const char **summary);

/* Prints results to standard output as they come. A wrong answer from a kernel is an error. */
mbd_status bench_run(const bench_request *request, mbd_error *error);

#endif
