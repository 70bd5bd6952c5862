#include "table/overflow.h"

#include <math.h>

/* No sum of codes times smaller values can overflow, nor can their product with an f16 scale. */
#define LEAST_RISKY 0x1p64F

/* NaN reaches every limit. Magnitudes order as their bits do, and this way the loop vectorises. */
static bool any_reaches(const float *values, int64_t count, float limit) {
    const uint32_t room = MBD_F32_MAGNITUDE + 1U - mbd_float_bits(limit);
    uint32_t carries = 0;
    for (int64_t i = 0; i < count; i++)
        carries |= (mbd_float_bits(values[i]) & MBD_F32_MAGNITUDE) + room;
    return carries > MBD_F32_MAGNITUDE;
}

bool mbd_may_overflow(const mbd_table *table, const float *x, int64_t length, mbd_result result) {
    const mbd_format format = table->info.format;
    if (table->scale || mbd_is_rowwise(format))
        return true;
    /* Here the vectors can rule it out, which pays if they are shorter than the results. */
    return mbd_rounds_vectors(format) &&
           (result.width <= length || any_reaches(x, result.count * length, LEAST_RISKY));
}

static float *results_of(const mbd_product *product, int64_t vector) {
    return (float *)product->out + vector * product->result.width;
}

/* Returns the first vector from `vector` on that is finite and has a result that is not. */
static int64_t next_suspect(const mbd_product *product, int64_t length, int64_t vector,
                            int64_t first, int64_t end) {
    while (vector < product->result.count &&
           (!any_reaches(results_of(product, vector) + first, end - first, INFINITY) ||
            any_reaches(product->risky_x + vector * length, length, INFINITY)))
        vector++;
    return vector;
}

static void mend_rows(mbd_reader *reader, const float *x, int64_t first, int64_t end, float *out) {
    const int64_t width = reader->table->info.width;
    for (int64_t row = first; row < end; row++) {
        if (isfinite(out[row]))
            continue;
        mbd_read_f32(reader, row, reader->values);
        mbd_scalar_kernels.gemv[MBD_F32].floats(&(mbd_float_product){.rows = {reader->values, 0, 1},
                                                                     .width = width,
                                                                     .x = x,
                                                                     .vectors = 1,
                                                                     .out = out + row});
    }
}

static void mend_columns(mbd_reader *reader, const float *x, int64_t first, int64_t end,
                         float *out) {
    const float *values = reader->values;
    double *sums = memset(reader->extra[0], 0, (size_t)(end - first) * sizeof *sums);
    for (int64_t row = 0; row < reader->table->info.rows; row++) {
        mbd_read_f32(reader, row, reader->values);
        for (int64_t column = first; column < end; column++)
            sums[column - first] += (double)values[column] * x[row];
    }
    for (int64_t column = first; column < end; column++)
        out[column] = isfinite(out[column]) ? out[column] : (float)sums[column - first];
}

static mbd_status mend(const mbd_product *product, bool transpose, int64_t first, int64_t end,
                       mbd_error *error) {
    const mbd_table *table = product->table;
    const int64_t length = transpose ? table->info.rows : table->info.width;
    const int64_t count = product->result.count;
    int64_t v = next_suspect(product, length, 0, first, end);
    if (v == count)
        return MBD_OK;
    const mbd_reader_needs needs = {1, {transpose ? (end - first) * (int64_t)sizeof(double) : 0}};
    mbd_reader reader;
    const mbd_status status = mbd_reader_open(&reader, table, needs, error);
    for (; status == MBD_OK && v < count; v = next_suspect(product, length, v + 1, first, end))
        (transpose ? mend_columns : mend_rows)(&reader, product->risky_x + v * length, first, end,
                                               results_of(product, v));
    mbd_reader_close(&reader);
    return status;
}

mbd_status mbd_mend_rows(const mbd_product *product, int64_t first, int64_t end, mbd_error *error) {
    return mend(product, false, first, end, error);
}

mbd_status mbd_mend_columns(const mbd_product *product, int64_t first, int64_t end,
                            mbd_error *error) {
    return mend(product, true, first, end, error);
}
