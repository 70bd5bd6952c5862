/* What every back end does while it places a table. */
#ifndef MBD_DEVICE_PLACING_H
#define MBD_DEVICE_PLACING_H

#include "base/error.h"
#include "device/backend.h"

/* NULL if the option was not given. */
const char *mbd_placing_option(const mbd_placing *placing, const char *name);

/* Finds an option's value among `words`, which end with NULL. The first is the default. */
mbd_status mbd_placing_choose(const mbd_placing *placing, const char *name,
                              const char *const *words, int *chosen, mbd_error *error);

/* Fails if the caller asks to stop. */
mbd_status mbd_placing_progress(mbd_progress progress, int64_t rows_done, int64_t rows,
                                mbd_error *error);

#endif
