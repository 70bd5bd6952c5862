/* The programs that main.c chooses between. Each fails by ending the process. */
#ifndef WORKLOAD_PROGRAMS_H
#define WORKLOAD_PROGRAMS_H

#include "truth.h"

enum { MAX_PHASES = 3 };

/* The usage text in main.c says what each means. */
typedef struct settings {
    uint64_t kib;
    double seconds;
    uint64_t rounds[MAX_PHASES];
    int scale;
    int port;
    const char *file;
    const char *pattern;
    uint64_t seed;
    size_t prompt;
} settings;

void run_stream(const settings *chosen);
void run_random(const settings *chosen);
void run_chase(const settings *chosen);
void run_ring(const settings *chosen);
void run_phases(const settings *chosen);

void run_twins(const settings *chosen);
void run_crowd(const settings *chosen);

void run_edges(const settings *chosen);
void run_pagerank(const settings *chosen);
void run_components(const settings *chosen);
void run_triangles(const settings *chosen);

void run_requests(const settings *chosen);
void run_gets(const settings *chosen);

void run_rows(const settings *chosen);
void run_store(const settings *chosen);
void run_decoder(const settings *chosen);

#endif
