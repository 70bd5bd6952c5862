/* Products with tables whose values f32 would change, in f64 or in exact integers. */
#ifndef MBD_TABLE_WIDE_H
#define MBD_TABLE_WIDE_H

#include "table/reader.h"

typedef struct mbd_wide_product {
    const mbd_table *table;
    const void *x; /* i64 or f64, as the result is */
    bool transpose;
    mbd_result result;
    void *out;
} mbd_wide_product;

mbd_status mbd_wide_gemv(const mbd_wide_product *product, mbd_slice slice, mbd_error *error);

#endif
