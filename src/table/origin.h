/* The link from a table back to the files that it was opened from. */
#ifndef MBD_TABLE_ORIGIN_H
#define MBD_TABLE_ORIGIN_H

#include <membound/table.h>

#include "base/owner.h"

/* Embedded as the first member of an open model. */
typedef struct mbd_origin {
    mbd_owner owner;
    /* Fails if a read of one of the model's files has faulted, or with `look` if one is shorter
     * than it was. Without `look` it runs after every operation, so it is a load and a test. */
    mbd_status (*check)(const struct mbd_origin *origin, bool look, mbd_error *error);
    /* NULL for one that only serves reads, which a copy in memory does not keep. */
    bool (*includes)(const struct mbd_origin *origin, const char *path);
} mbd_origin;

/* Records, on a table that was just wrapped, that its bytes and its scale's lie in the origin's
 * files. The table takes a reference, which mbd_table_join passes on. */
void mbd_table_set_origin(mbd_table *table, mbd_origin *origin);

/* Whether `path` is one of the files of a model that the table's bytes lie in. */
bool mbd_table_comes_from(const mbd_table *table, const char *path);

/* Scales a table that was just wrapped or joined, and has no scale yet. `block` is as in
 * mbd_wrap_options. This takes over `scale`, on failure too. */
mbd_status mbd_table_set_scale(mbd_table *table, mbd_table *scale, const int64_t block[2],
                               mbd_error *error);

#endif
