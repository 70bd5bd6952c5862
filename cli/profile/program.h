/* What profile and tier share: the program that they run or attach to. */
#ifndef CLI_PROGRAM_H
#define CLI_PROGRAM_H

#include "job.h"

/* The program, and how to sample it. */
bool program_read_options(const job *work, mbd_profile_options *options);

/* Waits for a program that was run here. `*status` is for relay_exit, and 0 for any other. */
bool program_wait(job *work, mbd_profile *profile, int *status);

#endif
