/* Sharing bags among threads, and handing them to kernels.
 *
 * A long bag of floats is cut into parts, which are reduced like bags and then joined in order. Its
 * size alone says where the cuts are, so the result is the same whether one thread does every part
 * or several share them. */
#include "table/reduce.h"

#include <math.h>

#include "platform/threads.h"

enum {
    BAGS_AT_ONCE = 64,
    LEAST_PART = 1024, /* rows; enough that joining the parts takes no time to speak of */
    MOST_PARTS = 256,
    MOST_PARTS_BYTES = 1 << 20,
};

static int64_t count_padding(mbd_ids ids, int64_t padding_id) {
    int64_t count = 0;
    for (int64_t i = 0; i < ids.count; i++)
        count += mbd_id_at(ids, i) == padding_id;
    return count;
}

/* The rows in a bag, without its padding. */
MBD_INLINE int64_t bag_size(const mbd_bags *bags, int64_t bag) {
    const int64_t start = mbd_bag_start(bags, bag);
    const int64_t count = mbd_bag_start(bags, bag + 1) - start;
    if (!bags->source.has_padding)
        return count;
    return count -
           count_padding(mbd_ids_part(bags->source.ids, start, count), bags->source.padding_id);
}

/* Integers stay whole, since the sum of a part could overflow where the bag's does not. */
MBD_INLINE bool is_cut(const mbd_bags *bags, int64_t size) {
    return size >= 2 * LEAST_PART && !bags->are_parts && !mbd_is_integer(bags->result.format) &&
           2 * mbd_bag_bytes(bags) <= MOST_PARTS_BYTES;
}

static mbd_status reduce_in_parts(mbd_stream *stream, const mbd_bags *bags, int64_t bag,
                                  int64_t size, mbd_error *error);

static mbd_status reduce_wide_bags(mbd_stream *stream, const mbd_bags *bags, int64_t first,
                                   int64_t end, mbd_error *error) {
    for (int64_t bag = first; bag < end; bag++) {
        const int64_t size = bag_size(bags, bag);
        if (size == 0)
            memset(bags->out + bag * mbd_bag_bytes(bags), 0, (size_t)mbd_bag_bytes(bags));
        else if (is_cut(bags, size))
            MBD_TRY(reduce_in_parts(stream, bags, bag, size, error));
        else
            MBD_TRY(mbd_reduce_wide_bag(stream, bags, bag, size, error));
    }
    return MBD_OK;
}

/* Kernels take many short bags at a time, since a call costs as much as several rows. */
static mbd_status reduce_f32_bags(mbd_stream *stream, const mbd_bags *bags, int64_t first,
                                  int64_t end, mbd_error *error) {
    const mbd_bag_mode mode = bags->options->mode;
    const int64_t width = bags->result.width;
    int32_t sizes[BAGS_AT_ONCE];
    float divisors[BAGS_AT_ONCE];

    for (int64_t bag = first, taken = 0; bag < end; bag += taken) {
        int64_t count = 0;
        for (taken = 0; taken < mbd_min(BAGS_AT_ONCE, end - bag); taken++) {
            const int64_t size = bag_size(bags, bag + taken);
            if (taken > 0 && count + size > stream->longest_run)
                break;
            count += size;
            sizes[taken] = (int32_t)size;
            divisors[taken] = (float)mbd_max(size, 1);
        }
        if (is_cut(bags, count)) {
            MBD_TRY(reduce_in_parts(stream, bags, bag, count, error));
            continue;
        }
        mbd_lookup lookup = mbd_lookup_of(sizes, taken, width, (float *)bags->out + bag * width);
        lookup.divisors = mode == MBD_BAG_MEAN ? divisors : NULL;
        MBD_TRY(mbd_stream_combine(stream, mode == MBD_BAG_MAX ? MBD_COMBINE_MAX : MBD_COMBINE_SUM,
                                   count, &lookup, error));
        for (int64_t i = 0; mode == MBD_BAG_MAX && count <= stream->longest_run && i < taken; i++)
            if (sizes[i] == 0)
                memset(lookup.out + i * width, 0, (size_t)width * sizeof(float));
    }
    return MBD_OK;
}

static mbd_status reduce_bags(mbd_stream *stream, const mbd_bags *bags, int64_t first, int64_t end,
                              mbd_error *error) {
    return bags->result.format == MBD_F32 ? reduce_f32_bags(stream, bags, first, end, error)
                                          : reduce_wide_bags(stream, bags, first, end, error);
}

/* Work is shared out by ids, since bags differ in size. Each bag counts as one more, so that empty
 * ones are shared too. */
typedef struct bag_range {
    const mbd_bags *bags;
    int64_t first;
    int64_t end;
} bag_range;

MBD_INLINE int64_t items_before(const bag_range *range, int64_t bag) {
    return mbd_bag_start(range->bags, bag) - mbd_bag_start(range->bags, range->first) + bag -
           range->first;
}

/* The first bag that starts at or after an item. */
static int64_t bag_at_item(const bag_range *range, int64_t item) {
    int64_t low = range->first;
    for (int64_t high = item ? range->end : low; low < high;) {
        const int64_t middle = low + (high - low) / 2;
        if (items_before(range, middle) < item)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static mbd_status run_items(const void *context, int64_t first_item, int64_t end_item,
                            mbd_error *error) {
    const bag_range *range = context;
    const mbd_bags *bags = range->bags;
    const int64_t first = bag_at_item(range, first_item);
    const int64_t end = bag_at_item(range, end_item);
    const int64_t first_id = mbd_bag_start(bags, first);
    const int64_t end_id = mbd_bag_start(bags, end);
    mbd_stream stream;
    mbd_status status = bags->result.format == MBD_F32
                            ? mbd_stream_open(&stream, &bags->source, MBD_STREAM_KERNEL, first_id,
                                              end_id, (mbd_reader_needs){0}, error)
                            : mbd_open_wide_stream(&stream, bags, first_id, end_id, error);
    if (status == MBD_OK)
        status = reduce_bags(&stream, bags, first, end, error);
    mbd_stream_close(&stream);
    return status;
}

MBD_INLINE mbd_status share_bags(const mbd_bags *bags, int64_t first, int64_t end,
                                 mbd_error *error) {
    const bag_range range = {bags, first, end};
    return mbd_run_work((mbd_work){run_items, &range, items_before(&range, end),
                                   mbd_row_cost(bags->source.table), bags->options->slice},
                        error);
}

/* A part that is all padding has given zeros, which must not pass for a maximum. */
static void join_parts(const mbd_bags *parts, mbd_bag_mode mode, int64_t size, void *out) {
    const int64_t width = parts->result.width;
    const bool doubles = parts->result.format == MBD_F64;
    int64_t starts[MOST_PARTS];
    int64_t count = 0;
    for (int64_t part = 0; part < parts->result.count; part++)
        if (mode != MBD_BAG_MAX || bag_size(parts, part) > 0)
            starts[count++] = part * width;
    for (int64_t column = 0; column < width; column++) {
        double total = mode == MBD_BAG_MAX ? -INFINITY : 0;
        for (int64_t i = 0; i < count; i++) {
            const double value = doubles ? ((const double *)parts->out)[starts[i] + column]
                                         : ((const float *)parts->out)[starts[i] + column];
            if (mode != MBD_BAG_MAX)
                total += value;
            else if (value > total || isnan(value))
                total = value;
        }
        total /= mode == MBD_BAG_MEAN ? (double)size : 1;
        if (doubles)
            ((double *)out)[column] = total;
        else
            ((float *)out)[column] = (float)total;
    }
}

/* Takes the rows from `stream`, or without one shares the parts among threads. */
__attribute__((noinline)) static mbd_status reduce_in_parts(mbd_stream *stream,
                                                            const mbd_bags *bags, int64_t bag,
                                                            int64_t size, mbd_error *error) {
    const int64_t bytes = mbd_bag_bytes(bags);
    const int64_t count = mbd_min(size / LEAST_PART, mbd_min(MOST_PARTS, MOST_PARTS_BYTES / bytes));
    const int64_t start = mbd_bag_start(bags, bag);
    const int64_t ids = mbd_bag_start(bags, bag + 1) - start;
    int64_t starts[MOST_PARTS + 1];
    for (int part = 0; part <= count; part++)
        starts[part] = start + mbd_share_start(ids, part, (int)count);
    mbd_bag_options options = *bags->options;
    options.offsets = mbd_ids64(starts, count + 1);
    options.mode = options.mode == MBD_BAG_MAX ? MBD_BAG_MAX : MBD_BAG_SUM;

    mbd_scratch scratch;
    void *results = NULL;
    mbd_status status = mbd_scratch_take(&scratch, 1, (int64_t[]){count * bytes}, &results, error);
    const mbd_bags parts = {.source = bags->source,
                            .options = &options,
                            .result = {count, bags->result.width, bags->result.format},
                            .out = results,
                            .are_parts = true};
    if (status == MBD_OK)
        status = stream ? reduce_bags(stream, &parts, 0, count, error)
                        : share_bags(&parts, 0, count, error);
    if (status == MBD_OK)
        join_parts(&parts, bags->options->mode, size, bags->out + bag * bytes);
    mbd_scratch_free(&scratch);
    return status;
}

/* A bag with over half a thread's share of the ids would keep the others waiting, so all the
 * threads do it together. */
__attribute__((noinline)) static mbd_status share_long_bags(const mbd_bags *bags, int64_t ids,
                                                            mbd_error *error) {
    const int64_t least = mbd_max(2 * LEAST_PART, ids / mbd_threads() / 2);
    int64_t done = 0;
    for (int64_t bag = 0; bag < bags->result.count; bag++) {
        if (mbd_bag_start(bags, bag + 1) - mbd_bag_start(bags, bag) < least)
            continue;
        const int64_t size = bag_size(bags, bag);
        if (size < least || !is_cut(bags, size))
            continue;
        MBD_TRY(share_bags(bags, done, bag, error));
        MBD_TRY(reduce_in_parts(NULL, bags, bag, size, error));
        done = bag + 1;
    }
    return share_bags(bags, done, bags->result.count, error);
}

mbd_status mbd_reduce_bags(const mbd_bags *bags, mbd_error *error) {
    const int64_t ids = mbd_bag_start(bags, bags->result.count);
    const mbd_bag_options *options = bags->options;
    const int64_t longest = options->offsets.format == MBD_FORMAT_AUTO ? bags->fixed_size : ids;
    if (is_cut(bags, longest) && (options->slice.count | options->slice.index) == 0 &&
        !bags->source.table->store && mbd_threads() > 1)
        return share_long_bags(bags, ids, error);
    return share_bags(bags, 0, bags->result.count, error);
}
