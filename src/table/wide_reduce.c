/* Bags of tables whose values f32 would change, in f64 or in exact integers. */
#include <math.h>

#include "table/reduce.h"

/* Sums of so many halves of 64 bits cannot overflow. */
#define MOST_EXACT_ROWS (INT64_C(1) << 31)

static bool is_read_in_place(const mbd_table *table) {
    return table->rows_contiguous && !table->scale;
}

mbd_status mbd_open_wide_stream(mbd_stream *stream, const mbd_bags *bags, int64_t first,
                                int64_t end, mbd_error *error) {
    const bool in_place = is_read_in_place(mbd_table_in_memory(bags->source.table));
    /* The totals, and after them their high halves or a scaled row. */
    const mbd_reader_needs needs = {
        .extra_bytes = {2 * bags->result.width * (int64_t)sizeof(int64_t)}};
    return mbd_stream_open(stream, &bags->source,
                           in_place ? MBD_STREAM_ADDRESSES : MBD_STREAM_NUMBERS, first, end, needs,
                           error);
}

/* Moves `position` past the ids of the next `count` rows. */
static void read_weights(const mbd_bags *bags, int64_t *position, int64_t count, double *weights) {
    const mbd_bag_options *options = bags->options;
    for (int64_t i = 0; !options->weights && i < count; i++)
        weights[i] = 1;
    for (int64_t i = 0; options->weights && i < count; ++*position)
        if (!mbd_is_padding(&bags->source, *position))
            weights[i++] = options->weight_format == MBD_F64
                               ? ((const double *)options->weights)[*position]
                               : ((const float *)options->weights)[*position];
}

/* A row that has to be collected or scaled first. */
static void take_staged_row(mbd_stream *stream, int64_t row, mbd_wide_lookup lookup) {
    const uint8_t *values = (const uint8_t *)lookup.highs;
    if (stream->table->scale)
        mbd_read_f64(&stream->reader, row, (double *)lookup.highs);
    else
        values = mbd_read_bytes(&stream->reader, row);
    const uint8_t *rows[1 + MBD_LOOKAHEAD];
    for (size_t i = 0; i < MBD_COUNT(rows); i++)
        rows[i] = values;
    lookup.rows = rows;
    stream->table->isa->wide(&lookup);
}

static void start_totals(const mbd_wide_lookup *lookup) {
    const bool from_least = lookup->step == MBD_WIDE_MAX && lookup->format != MBD_U64;
    const size_t bytes = (size_t)lookup->width * sizeof(int64_t);
    if (!from_least)
        memset(lookup->totals, 0, bytes);
    for (int64_t i = 0; from_least && i < lookup->width; i++) {
        if (lookup->format == MBD_F64)
            ((double *)lookup->totals)[i] = -INFINITY;
        else
            ((int64_t *)lookup->totals)[i] = INT64_MIN;
    }
    if (lookup->step == MBD_WIDE_EXACT_SUM && mbd_value_bytes(lookup->format) == 8)
        memset(lookup->highs, 0, bytes);
}

/* The bits of an exact sum that must fit in 32: all of them, or those above the low 32. */
MBD_INLINE int64_t top_of_sum(bool halves, const mbd_wide_lookup *lookup, int64_t column) {
    const uint64_t total = ((const uint64_t *)lookup->totals)[column];
    if (!halves)
        return (int64_t)total;
    const int64_t high = lookup->highs[column];
    return high + (int64_t)((total - ((uint64_t)high << 32)) >> 32);
}

/* Returns the first column whose sum the format cannot hold, or -1. */
MBD_INLINE int64_t find_overflow(bool halves, const mbd_wide_lookup *lookup) {
    const uint64_t excess = mbd_codes_of(lookup->format).is_signed ? UINT64_C(1) << 31 : 0;
    uint64_t bits = 0;
    for (int64_t column = 0; column < lookup->width; column++)
        bits |= (uint64_t)top_of_sum(halves, lookup, column) + excess;
    for (int64_t column = 0; bits >> 32 && column < lookup->width; column++)
        if (((uint64_t)top_of_sum(halves, lookup, column) + excess) >> 32)
            return column;
    return -1;
}

static mbd_status check_sums(const mbd_wide_lookup *lookup, int64_t bag, mbd_error *error) {
    const bool halves = mbd_value_bytes(lookup->format) == 8;
    const int64_t column = halves ? find_overflow(true, lookup) : find_overflow(false, lookup);
    if (column < 0)
        return MBD_OK;
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                    "the sum of bag %" PRId64 " in column %" PRId64
                    " is %.6g, which %s cannot hold",
                    bag, column, (double)top_of_sum(halves, lookup, column) * (halves ? 0x1p32 : 1),
                    mbd_format_name(lookup->format));
}

mbd_status mbd_reduce_wide_bag(mbd_stream *stream, const mbd_bags *bags, int64_t bag, int64_t count,
                               mbd_error *error) {
    const mbd_table *table = stream->table;
    const mbd_bag_mode mode = bags->options->mode;
    const int64_t width = bags->result.width;
    void *out = bags->out + bag * mbd_bag_bytes(bags);
    const bool narrows = mbd_value_bytes(bags->result.format) == 4;
    double weights[MBD_RUN];
    mbd_wide_lookup lookup = {.format = table->scale ? MBD_F64 : table->info.format,
                              .step = mode == MBD_BAG_MAX              ? MBD_WIDE_MAX
                                      : bags->result.format == MBD_F64 ? MBD_WIDE_SUM
                                                                       : MBD_WIDE_EXACT_SUM,
                              .weights = weights,
                              .width = width,
                              .totals = narrows ? stream->reader.extra[0] : out,
                              .highs = (int64_t *)stream->reader.extra[0] + width};
    if (lookup.step == MBD_WIDE_EXACT_SUM && count > MOST_EXACT_ROWS)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "bag %" PRId64 " has %" PRId64 " rows; a sum of %s takes at most 2^31", bag,
                        count, mbd_format_name(lookup.format));
    start_totals(&lookup);
    const bool in_place = is_read_in_place(table);
    int64_t position = mbd_bag_start(bags, bag);
    for (int64_t left = count; left > 0; left -= lookup.count) {
        lookup.count = in_place ? mbd_min(left, stream->longest_run) : 1;
        mbd_run run;
        MBD_TRY(mbd_stream_take(stream, lookup.count, &run, error));
        if (lookup.step == MBD_WIDE_SUM)
            read_weights(bags, &position, lookup.count, weights);
        lookup.rows = run.rows;
        if (in_place)
            table->isa->wide(&lookup);
        else
            take_staged_row(stream, run.numbers[0], lookup);
    }
    for (int64_t column = 0; mode == MBD_BAG_MEAN && column < width; column++)
        ((double *)out)[column] /= (double)count;
    for (int64_t column = 0; narrows && column < width; column++)
        ((uint32_t *)out)[column] = (uint32_t)((const uint64_t *)lookup.totals)[column];
    return lookup.step == MBD_WIDE_EXACT_SUM ? check_sums(&lookup, bag, error) : MBD_OK;
}
