/* Reducing bags of rows, once a call's arguments have been checked. */
#ifndef MBD_TABLE_REDUCE_H
#define MBD_TABLE_REDUCE_H

#include "table/stream.h"

typedef struct mbd_bags {
    mbd_stream_source source; /* has the weights only if the result is f32 */
    const mbd_bag_options *options;
    mbd_result result;
    int64_t fixed_size; /* when there are no offsets */
    uint8_t *out;
    bool are_parts; /* of one long bag */
} mbd_bags;

/* The position of a bag's first id. One past the last bag, it is where the ids in use end. */
MBD_INLINE int64_t mbd_bag_start(const mbd_bags *bags, int64_t bag) {
    const mbd_ids offsets = bags->options->offsets;
    if (offsets.format == MBD_FORMAT_AUTO)
        return bag * bags->fixed_size;
    return bag < offsets.count ? mbd_id_at(offsets, bag) : bags->source.ids.count;
}

MBD_INLINE int64_t mbd_bag_bytes(const mbd_bags *bags) {
    return bags->result.width * mbd_value_bytes(bags->result.format);
}

mbd_status mbd_reduce_bags(const mbd_bags *bags, mbd_error *error);

/* wide_reduce.c, for results that are not f32. The first is mbd_stream_open for the second, which
 * reduces a bag of `count` rows, at least one. */
mbd_status mbd_open_wide_stream(mbd_stream *stream, const mbd_bags *bags, int64_t first,
                                int64_t end, mbd_error *error);
mbd_status mbd_reduce_wide_bag(mbd_stream *stream, const mbd_bags *bags, int64_t bag, int64_t count,
                               mbd_error *error);

#endif
