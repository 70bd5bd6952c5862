/* A progress line for long work, and stopping that work cleanly on a signal. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <membound/status.h>

/* Seconds on a clock that never steps. */
double clock_seconds(void);

/* If standard error is a terminal and the work lasts, shows `label` and the time so far, and the
 * share done once progress_set has given it. Stopping erases the line, and is always safe. */
void progress_start(const char *label);
void progress_set(uint64_t done, uint64_t total);
void progress_stop(void);

/* Between these two calls a signal that would end the process only cancels the library call that
 * was given progress_callback, which then removes its unfinished file. Releasing delivers it. */
void signals_hold(void);
void signals_release(void);
mbd_progress progress_callback(void);

#endif
