/* Bags and products of tables whose values f32 would change, in f64 or in exact integers. */
#ifndef MBD_TABLE_WIDE_H
#define MBD_TABLE_WIDE_H

#include "table/stream.h"

/* Room for a row and its running sum. */
mbd_reader_needs mbd_wide_needs(const mbd_table *table);

/* Reduces the next `count` rows of a MBD_STREAM_NUMBERS stream. */
mbd_status mbd_wide_bag(mbd_stream *stream, mbd_bag_mode mode, int64_t bag, int64_t count,
                        mbd_format format, void *out, mbd_error *error);

typedef struct mbd_wide_product {
    const mbd_table *table;
    const void *x; /* i64 or f64, as the result is */
    bool transpose;
    mbd_result result;
    void *out;
} mbd_wide_product;

mbd_status mbd_wide_gemv(const mbd_wide_product *product, mbd_slice slice, mbd_error *error);

#endif
