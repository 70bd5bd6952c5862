/* The parts of layout tune. */
#ifndef CLI_TUNE_H
#define CLI_TUNE_H

#include "layout_job.h"

#include <limits.h>

typedef struct candidate {
    char *text;
    double *scores; /* one for each round that it ran in */
    int runs;
    double median, least, most;
    bool dropped; /* far behind, and no longer run */
    bool tied;    /* the noise hides any difference from the fastest */
    phrase failure;
} candidate;

typedef struct tuning {
    layout_job *task;
    candidate *candidates; /* the first is the one to beat */
    int count;
    int rounds;
    double time_limit;           /* on a run, in seconds; 0 for none */
    char folder[PATH_MAX - 128]; /* temporary, and the only place that is written to */
} tuning;

/* tune_candidates.c */

/* Adds a copy of the text, unless it is there already. */
bool candidate_add(tuning *tune, const char *text);

bool candidates_add_usual(tuning *tune);

/* Hot/cold splits, from the view's field counts in a trace. */
bool candidates_add_splits(tuning *tune, const char *trace);

/* tune_workshop.c. Where a function takes `failure`, it reports nothing, and says there what went
 * wrong. A `bench` is the name of a candidate's own folder. */

bool workshop_open(tuning *tune);
void workshop_close(tuning *tune);

/* Whether a signal has asked the command to stop. */
bool workshop_interrupted(void);

/* Builds the benchmark with `header` as the view's header. `library` may be NULL. */
bool workshop_build(const tuning *tune, const char *bench, const char *header, const char *library,
                    phrase *failure);

/* Gives the run's time, and what is compared: that, or the --metric. */
bool workshop_run(const tuning *tune, const char *bench, double *seconds, double *score,
                  phrase *failure);

typedef struct workshop_path {
    char text[PATH_MAX];
} workshop_path;

workshop_path workshop_file(const tuning *tune, const char *bench, const char *name);

#endif
