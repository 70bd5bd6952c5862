/* The file that --stats asks for. */
#ifndef CLI_STATS_H
#define CLI_STATS_H

#include "job.h"

/* For a job that has succeeded. Does nothing without --stats. */
bool stats_write(const job *work);

#endif
