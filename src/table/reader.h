/* Reading any row of any table, whatever its layout, format and scale. Whatever a tuned kernel
 * cannot take in place goes through here first. */
#ifndef MBD_TABLE_READER_H
#define MBD_TABLE_READER_H

#include "table/hot_rows.h"
#include "table/work.h"

/* For one thread. */
typedef struct mbd_reader {
    const mbd_table *table;
    const mbd_hot_map *hot; /* NULL, unless a lookup sets it */
    uint8_t *bytes;         /* for a row that is not in place */
    uint8_t *scale_bytes;   /* the same for the scale */
    struct mbd_scan *scan;  /* these two are NULL, unless the table or its scale is on disk */
    struct mbd_scan *scale_scan;
    float *scales; /* the decoded row of the scale that was last needed */
    int64_t scales_row;
    void *values;   /* room for as many rows of f32, or f64 if wide, as the opener asked for */
    void *extra[2]; /* the opener's own */
    mbd_scratch scratch;
} mbd_reader;

typedef struct mbd_reader_needs {
    int64_t values; /* mbd_read_rows needs one */
    int64_t extra_bytes[2];
} mbd_reader_needs;

/* Close the reader even if this fails. */
mbd_status mbd_reader_open(mbd_reader *reader, const mbd_table *table, mbd_reader_needs needs,
                           mbd_error *error);

MBD_INLINE void mbd_reader_close(mbd_reader *reader) {
    mbd_scratch_free(&reader->scratch);
}

/* A row's bytes, contiguous and little-endian: where they lie if they are so already, and
 * otherwise in `room`. */
const uint8_t *mbd_row_bytes(const mbd_table *table, int64_t row, uint8_t *room);

/* The same in the reader's room, or from a hot copy. */
const uint8_t *mbd_read_bytes(const mbd_reader *reader, int64_t row);

/* The same for some rows, always in `out`. */
void mbd_copy_rows(const mbd_table *table, int64_t first, int64_t count, uint8_t *out);

/* Where some rows begin, if they lie end to end in memory, and otherwise NULL. */
const uint8_t *mbd_dense_rows(const mbd_table *table, int64_t first, int64_t count);

/* The scales of a row's blocks, valid until the next call. */
const float *mbd_read_scales(mbd_reader *reader, int64_t row);

/* A row's values, scaled. */
void mbd_read_f32(mbd_reader *reader, int64_t row, float *out);
void mbd_read_f64(mbd_reader *reader, int64_t row, double *out);

/* mbd_read_f32 for some rows: where they lie if they are f32 already, and otherwise in `room`. */
const float *mbd_read_floats(mbd_reader *reader, int64_t first, int64_t count, float *room);

/* Whether mbd_read_rows needs mbd_reader_needs.values for this format. */
bool mbd_read_needs_values(const mbd_table *table, mbd_format format);

/* Writes rows in any writable format, to memory aligned for it. A value that it cannot hold is an
 * error. */
mbd_status mbd_read_rows(mbd_reader *reader, int64_t first, int64_t count, mbd_format format,
                         uint8_t *out, mbd_error *error);

/* mbd_read_rows on the library's threads. */
mbd_status mbd_read_rows_threaded(const mbd_table *table, int64_t first, int64_t count,
                                  mbd_format format, void *out, mbd_error *error);

#endif
