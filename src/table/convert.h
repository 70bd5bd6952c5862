/* Conversion a few rows at a time, for new tables and for files. */
#ifndef MBD_TABLE_CONVERT_H
#define MBD_TABLE_CONVERT_H

#include <membound/table.h>

typedef struct mbd_conversion {
    const mbd_table *source;
    mbd_format format;
    int64_t row_bytes;
    /* The result's scale, or NULL: the source's own if the bytes are only copied, else a new f32
     * table with two axes. A row's new scales are there once that row has been converted. */
    const mbd_table *scale;
    int64_t scale_block[2];
    bool scales_by_row;   /* the new scale is not one for the whole table */
    bool copies;          /* the rows keep their bytes */
    mbd_table *new_scale; /* owned */
    mbd_progress progress;
} mbd_conversion;

/* MBD_FORMAT_AUTO, or the source's own format under MBD_SCALING_AUTO, copies the rows and keeps
 * the scale. Choosing whether to scale, or one scale for the table, reads the source, and meanwhile
 * reports that no row is done, so that the caller can cancel. `options` may be NULL. */
mbd_status mbd_conversion_plan(const mbd_table *source, mbd_format format,
                               const mbd_convert_options *options, mbd_conversion *conversion,
                               mbd_error *error);

/* Writes `count` contiguous little-endian rows of row_bytes each, on the library's threads. */
mbd_status mbd_conversion_rows(const mbd_conversion *conversion, int64_t first, int64_t count,
                               void *out, mbd_error *error);

/* Where those very bytes lie already, or NULL. */
const uint8_t *mbd_conversion_in_place(const mbd_conversion *conversion, int64_t first,
                                       int64_t count);

void mbd_conversion_free(mbd_conversion *conversion);

/* mbd_table_read_stored for some of the rows. */
mbd_status mbd_read_stored_rows(const mbd_table *table, int64_t first, int64_t count, void *out,
                                mbd_error *error);

#endif
