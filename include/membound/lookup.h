/* Lookups: gather, bag and gated mean.
 *
 * Ids are int32 or int64 and are always checked; an error names the first bad position and its
 * value. Arrays are contiguous, and aligned for their type. The output must not overlap an input,
 * and holds nothing useful after an error. */
#ifndef MEMBOUND_LOOKUP_H
#define MEMBOUND_LOOKUP_H

#include <membound/runtime.h>
#include <membound/table.h>

MBD_BEGIN_DECLS

typedef struct mbd_ids {
    const void *data;
    int64_t count;
    mbd_format format; /* MBD_I32 or MBD_I64 */
} mbd_ids;

static inline mbd_ids mbd_ids32(const int32_t *data, int64_t count) {
    mbd_ids ids = {data, count, MBD_I32};
    return ids;
}

static inline mbd_ids mbd_ids64(const int64_t *data, int64_t count) {
    mbd_ids ids = {data, count, MBD_I64};
    return ids;
}

typedef struct mbd_gather_options {
    size_t size;
    mbd_format out_format; /* any plain format; the default is the table's value_format */
    mbd_slice slice;
    const struct mbd_queue *queue; /* for arrays on a device; see device.h */
} mbd_gather_options;
#define MBD_GATHER_OPTIONS_INIT \
    { .size = sizeof(mbd_gather_options) }

/* out[i] = table[ids[i]], as [ids.count, width]. */
MBD_API mbd_status mbd_gather(const mbd_table *table, mbd_ids ids,
                              const mbd_gather_options *options, void *out, mbd_error *error);

typedef enum mbd_bag_mode { MBD_BAG_SUM = 0, MBD_BAG_MEAN, MBD_BAG_MAX } mbd_bag_mode;

typedef struct mbd_bag_options {
    size_t size;
    mbd_bag_mode mode;
    /* Where each bag starts among the ids: from 0, and never falling. The last bag runs to the end
     * of the ids, or with include_last_offset to the final offset, which starts no bag. With a
     * format of MBD_FORMAT_AUTO there are no offsets, and the ids are `bags` bags of one size. */
    mbd_ids offsets;
    bool include_last_offset;
    int64_t bags; /* default 1 */
    /* One for each id, or NULL. Each row is multiplied by its weight first, and a mean still
     * divides by the number of rows. Weights do not go with MBD_BAG_MAX. */
    const void *weights;
    mbd_format weight_format; /* MBD_F32, the default, or what mbd_bag_weight_format gives */
    /* Ids equal to padding_id are left out, and a mean does not count them. It need not be a row
     * of the table, so -1 can pad. */
    bool has_padding;
    int64_t padding_id;
    mbd_slice slice;
    const struct mbd_queue *queue;
} mbd_bag_options;
#define MBD_BAG_OPTIONS_INIT \
    { .size = sizeof(mbd_bag_options), .bags = 1 }

/* The most precise weights that a table takes: f64 where weighted bags are f64, unless the table is
 * on a GPU, and otherwise f32. */
MBD_API mbd_format mbd_bag_weight_format(const mbd_table *table);

/* What an operation will write: [count, width] values of a plain format. */
typedef struct mbd_result {
    int64_t count;
    int64_t width;
    mbd_format format;
} mbd_result;

/* Checks the options, and says what mbd_bag will write. The format is the table's value_format,
 * except that a mean or weighted sum of 32- or 64-bit integers is f64. */
MBD_API mbd_status mbd_bag_result(const mbd_table *table, mbd_ids ids,
                                  const mbd_bag_options *options, mbd_result *result,
                                  mbd_error *error);

/* Reduces each bag's rows to one. An empty bag gives zeros in every mode. */
MBD_API mbd_status mbd_bag(const mbd_table *table, mbd_ids ids, const mbd_bag_options *options,
                           void *out, mbd_error *error);

typedef struct mbd_gated_mean_options {
    size_t size;
    float bias;       /* default 0.125 */
    bool shared_gate; /* the gate is one row for all positions, not [batch, width] */
    mbd_slice slice;
    const struct mbd_queue *queue;
} mbd_gated_mean_options;
#define MBD_GATED_MEAN_OPTIONS_INIT \
    { .size = sizeof(mbd_gated_mean_options), .bias = 0.125F }

/* The fused Engram kernel. For each position p, with ids as [batch, heads]:
 *
 *     out[p] = hidden[p] + sigmoid(dot(hidden[p], gate[p]) + bias) * mean(table[ids[p]])
 *
 * `hidden`, `gate` and `out` are [batch, width]. `out` may be `hidden` itself, and then a bad id
 * leaves it as it was, unless the call has a mbd_queue. */
MBD_API mbd_status mbd_gated_mean(const mbd_table *table, mbd_ids ids, int64_t batch,
                                  const float *hidden, const float *gate,
                                  const mbd_gated_mean_options *options, float *out,
                                  mbd_error *error);

MBD_END_DECLS
#endif
