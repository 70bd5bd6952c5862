/* Kernels may apply a scale after the sum over its block, or to the vector and not to the row. That
 * can overflow on the way to a result that fits, so such results are worked out again in f64. */
#ifndef MBD_TABLE_OVERFLOW_H
#define MBD_TABLE_OVERFLOW_H

#include "table/product.h"

/* Whether the results of the table and these vectors need a look. */
bool mbd_may_overflow(const mbd_table *table, const float *x, int64_t length, mbd_result result);

/* These mend the results for the rows, or the columns, from `first` to `end` - 1, of a product
 * that has risky_x. */
mbd_status mbd_mend_rows(const mbd_product *product, int64_t first, int64_t end, mbd_error *error);
mbd_status mbd_mend_columns(const mbd_product *product, int64_t first, int64_t end,
                            mbd_error *error);

#endif
