/* Printing results as a table or as JSON. */
#ifndef MBD_BENCH_RESULTS_H
#define MBD_BENCH_RESULTS_H

#include "bench.h"
#include "measure.h"

typedef struct result {
    const char *operation;
    mbd_format format; /* MBD_FORMAT_AUTO for none */
    char detail[64];
    timing time;
    int64_t bytes;       /* that one call had to move */
    int64_t working_set; /* that the calls range over */
    timing limit;        /* reading alone; 0 seconds for none */
    timing peak;         /* multiplying and adding alone; the same */
    const char *peer;    /* NULL for none */
    timing peer_time;
} result;

/* One run of `membound bench`. */
typedef struct bench {
    bench_request request;
    mbd_machine machine;
    const char *suite;
    const char *figure; /* within a suite of modelled figures */
    int thread_counts[2];
    int thread_count_count;
    bool printed;
    int results, unsteady_results;
} bench;

/* Runs the statement that follows once for each number of threads, with the library set to it. */
#define FOR_EACH_THREAD_COUNT(run)                                                                \
    for (int thread_turn = 0; thread_turn < (run)->thread_count_count &&                          \
                              mbd_set_threads((run)->thread_counts[thread_turn], NULL) == MBD_OK; \
         thread_turn++)

void print_start(const bench *run);
void print_heading(const bench *run, const char *heading);
void print_result(bench *run, const result *measured);
/* Adds to the JSON results, and takes the reference. */
struct json_t;
void print_json_row(bench *run, struct json_t *row);

void print_end(const bench *run);

/* "2 GiB", for details. */
typedef struct size_text {
    char text[24];
} size_text;
size_text size_to_text(int64_t bytes);

#endif
