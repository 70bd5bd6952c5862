/* --device mpi. Rank 0 runs the command as usual, on a table that is spread over every rank, and so
 * alone reads the inputs and writes the outputs. The others open their rows and serve it. */
#ifndef CLI_CLUSTER_H
#define CLI_CLUSTER_H

#include "io/json.h"
#include "job.h"

/* Starts MPI if the words ask for it. That comes before they are parsed, so that wrong usage on one
 * rank reaches the others. */
bool cluster_start(char *const *words);

bool cluster_is_on(void);
bool cluster_only_serves(void);

/* In place of the command's own run. */
bool cluster_run(job *work);

/* These set work->file and work->table. The last opens the n-gram table of --layer. */
mbd_status cluster_open_file(job *work);
mbd_status cluster_open_table(job *work, const mbd_open_options *options);
bool cluster_open_layer_table(job *work);

/* Ends MPI if it was started. A failure on any rank is reported by each, and fails each. */
bool cluster_finish(bool done);

/* For `info`: the MPI that would be used, or why there is none. */
json_t *json_of_mpi(void);

#endif
