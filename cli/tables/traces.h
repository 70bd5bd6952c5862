/* The options that read and write traces. */
#ifndef CLI_TRACES_H
#define CLI_TRACES_H

#include "job.h"

/* Says whether an option names a trace. Fails for a file that cannot be read. */
bool traces_is_given(job *work, option_id id, bool *is_trace);

/* Reads an option that names a trace, or gives ids. The lookups point into the job. */
bool traces_read_lookups(job *work, option_id id, mbd_lookups *lookups);

/* Reports the library's error about those lookups, with the option that may cure it. */
bool traces_succeeded(const job *work, option_id id, mbd_status status);

/* Carries out --preload and starts --trace, once nothing more can be wrong with the inputs. */
bool traces_begin(job *work);

/* Closes --trace, if it was given. */
bool traces_end(job *work);

#endif
