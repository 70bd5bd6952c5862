/* From ids to rows that a lookup kernel can take.
 *
 * A stream checks ids a little ahead of their use, so that kernels can prefetch across the ends of
 * bags. It drops padding, folds a row's scale into its weight, and decodes to f32 the rows that no
 * kernel reads in place. So kernels know nothing of id types, pieces, layouts or scales. Nor of
 * disks: for a table under a cap on memory, the stream first has a window of rows brought into its
 * store. Nor of hot rows: it points them at the copies. */
#ifndef MBD_TABLE_STREAM_H
#define MBD_TABLE_STREAM_H

#include "base/ids.h"
#include "table/disk.h"
#include "table/reader.h"

enum {
    MBD_RUN = 256, /* the most rows that are taken at once */
    MBD_STREAM_ROOM = 2 * MBD_RUN,
    MBD_STAGED_RUN = 32,
};
_Static_assert((int)MBD_RUN <= (int)MBD_MOST_ADDED, "kernels add a run's bytes in 16 bits");

typedef struct mbd_stream_source {
    const mbd_table *table;
    mbd_ids ids; /* with a format of MBD_FORMAT_AUTO, every row in order */
    const float *weights;
    bool has_padding;
    int64_t padding_id;
    bool cold;        /* see cold.h */
    bool must_decode; /* kernels get f32 rows, even of a format that they could read in place */
} mbd_stream_source;

typedef enum mbd_stream_use {
    MBD_STREAM_KERNEL,    /* rows and weights for stream->kernels */
    MBD_STREAM_ADDRESSES, /* rows of a table that has them in place, with no regard to its scale */
    MBD_STREAM_NUMBERS,   /* row numbers and the caller's weights, for stream->reader */
} mbd_stream_use;

typedef struct mbd_run {
    const uint8_t *const *rows; /* with MBD_LOOKAHEAD more after them */
    const int64_t *numbers;     /* only for MBD_STREAM_NUMBERS */
    const float *weights;
} mbd_run;

/* For one thread. */
typedef struct mbd_stream {
    const mbd_lookup_kernels *kernels;
    int64_t longest_run; /* depends on the table alone */
    const mbd_stream_source *source;
    const mbd_table *table; /* that the rows lie in: the source's, or the slots of its store */
    /* With a store, the ids up to window_end have their rows in slots, which `slots` lists. */
    mbd_lane *lane;
    const int32_t *slots;
    int64_t window_end;
    int64_t requested_id; /* for a cold table, the pages of the ids before this are on their way */
    int64_t next_id;
    int64_t end_id;
    int64_t head; /* rows from head to tail have been found but not taken */
    int64_t tail;
    const mbd_hot_map *hot; /* or NULL */
    int64_t probes_from;    /* the ids before this are not looked for among the hot rows */
    float common_weight;    /* these two as in mbd_lookup */
    int64_t row_scale_at;
    float one_scale; /* if the table has just one, and it is folded into the weights */
    bool simple; /* ids map straight to addresses, and no numbers or weights are kept for them */
    bool decodes;
    bool folds_scale;
    bool prefetches; /* no kernel will see the addresses */
    bool bursts;     /* see prefetch_in_burst */
    bool started;
    const uint8_t *rows[MBD_STREAM_ROOM + MBD_LOOKAHEAD];
    int64_t numbers[MBD_STREAM_ROOM];
    float weights[MBD_STREAM_ROOM];
    const uint8_t *decoded[MBD_STAGED_RUN + MBD_LOOKAHEAD];
    mbd_reader reader;
} mbd_stream;

/* The table whose rows a stream of ids gives. */
MBD_INLINE const mbd_table *mbd_table_in_memory(const mbd_table *table) {
    return table->store ? mbd_store_slots(table->store) : table;
}

/* Streams the ids at positions `first` to `end` - 1. `needs` is for the stream's reader, whose
 * extra[1] is the stream's own. Close the stream even if this fails. */
mbd_status mbd_stream_open(mbd_stream *stream, const mbd_stream_source *source, mbd_stream_use use,
                           int64_t first, int64_t end, mbd_reader_needs needs, mbd_error *error);

MBD_INLINE void mbd_stream_close(mbd_stream *stream) {
    if (stream->lane)
        mbd_lane_give_back(stream->lane);
    mbd_reader_close(&stream->reader);
}

/* For mbd_stream_take. */
mbd_status mbd_stream_fill(mbd_stream *stream, int64_t count, mbd_error *error);
void mbd_stream_prepare(mbd_stream *stream, int64_t count, mbd_run *run);
extern const float mbd_unit_weights[MBD_RUN];

/* The caller's weights for the rows that a simple stream has waiting. */
MBD_INLINE const float *mbd_next_weights(const mbd_stream *stream) {
    return stream->source->weights + stream->next_id - (stream->tail - stream->head);
}

/* Takes the next rows: no more than longest_run, or than are left. */
MBD_INLINE mbd_status mbd_stream_take(mbd_stream *stream, int64_t count, mbd_run *run,
                                      mbd_error *error) {
    if (stream->tail - stream->head < count + MBD_LOOKAHEAD && stream->next_id < stream->end_id)
        MBD_TRY(mbd_stream_fill(stream, count, error));
    const int64_t head = stream->head;
    *run = (mbd_run){stream->rows + head, stream->numbers + head, stream->weights + head};
    if (stream->simple && !stream->folds_scale)
        run->weights = stream->source->weights ? mbd_next_weights(stream) : mbd_unit_weights;
    else
        mbd_stream_prepare(stream, count, run);
    stream->head += count;
    return MBD_OK;
}

/* A lookup of whole rows, but for the rows and weights. It names every field, since gcc would clear
 * the struct with a string instruction, which takes a fifth of a short call's time. */
MBD_INLINE mbd_lookup mbd_lookup_of(const int32_t *sizes, int64_t bags, int64_t width, float *out) {
    return (mbd_lookup){.rows = NULL,
                        .weights = NULL,
                        .sizes = sizes,
                        .bags = bags,
                        .width = width,
                        .first_column = 0,
                        .columns = width,
                        .carry = NULL,
                        .scales = NULL,
                        .divisors = NULL,
                        .out = out,
                        .common_weight = 0,
                        .row_scale_at = 0};
}

/* For mbd_stream_combine. */
mbd_status mbd_stream_combine_long(mbd_stream *stream, mbd_combine combine, int64_t count,
                                   const mbd_lookup *lookup, mbd_error *error);

/* Runs a kernel on the next `count` rows. `lookup` has all but its rows and weights. Only a single
 * bag may have more than longest_run rows, and then its size is not read. */
MBD_INLINE mbd_status mbd_stream_combine(mbd_stream *stream, mbd_combine combine, int64_t count,
                                         mbd_lookup *lookup, mbd_error *error) {
    if (count > stream->longest_run)
        return mbd_stream_combine_long(stream, combine, count, lookup, error);
    mbd_run run;
    MBD_TRY(mbd_stream_take(stream, count, &run, error));
    lookup->rows = run.rows;
    lookup->weights = run.weights;
    lookup->common_weight = stream->common_weight;
    lookup->row_scale_at = stream->row_scale_at;
    stream->kernels->combine[combine](lookup);
    return MBD_OK;
}

MBD_INLINE bool mbd_is_padding(const mbd_stream_source *source, int64_t position) {
    return source->has_padding && mbd_id_at(source->ids, position) == source->padding_id;
}

MBD_INLINE mbd_ids mbd_ids_part(mbd_ids ids, int64_t first, int64_t count) {
    return (mbd_ids){(const uint8_t *)ids.data + first * (ids.format == MBD_I64 ? 8 : 4), count,
                     ids.format};
}

/* Checks the array, not the values in it. */
MBD_INLINE mbd_status mbd_check_ids(const char *name, mbd_ids ids, mbd_buffer out,
                                    mbd_error *error) {
    if (ids.format != MBD_I32 && ids.format != MBD_I64)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%s must be i32 or i64, not %s", name,
                        mbd_format_name(ids.format));
    return mbd_check_input(name, ids.data, ids.count, 1, ids.format, out, error);
}

mbd_status mbd_refuse_id(const mbd_table *table, int64_t position, int64_t id, mbd_error *error);

/* Fails for the first id from `first` to `end` - 1 that is neither a row nor padding. */
mbd_status mbd_check_id_values(const mbd_stream_source *source, int64_t first, int64_t end,
                               mbd_error *error);

/* The error for a range in which a kernel has found a bad id. */
mbd_status mbd_report_bad_id(const mbd_stream_source *source, int64_t first, int64_t end,
                             mbd_error *error);

#endif
