/* Choosing how each pair of columns travels. */
#include <stdlib.h>

#include "layout/transfer.h"

enum { LEAST_STRIP_BYTES = 12, CHUNK_BYTES = 512 << 10 };

static int compare_places(const void *a, const void *b, void *context) {
    const int end = *(const int *)context;
    const mbd_field *first = (*(mbd_pair *const *)a)->ends[end].field;
    const mbd_field *second = (*(mbd_pair *const *)b)->ends[end].field;
    if (first->segment != second->segment)
        return first->segment - second->segment;
    return (first->offset > second->offset) - (first->offset < second->offset);
}

/* The number of pairs from the first on that share its segment at this end. */
static int segment_run(mbd_pair *const *sorted, int count, int end) {
    int length = 1;
    while (length < count && sorted[length]->ends[end].segment == sorted[0]->ends[end].segment)
        length++;
    return length;
}

static bool is_regular(const mbd_segment *segment) {
    return segment && !segment->map && segment->arrangement != MBD_ONE;
}

/* Whether these pairs, which share a target segment, copy all of a segment just like it. */
static bool can_mirror(const mbd_transfer *transfer, mbd_pair *const *pairs, int count) {
    const mbd_segment *from = pairs[0]->ends[MBD_FROM].segment;
    const mbd_segment *to = pairs[0]->ends[MBD_TO].segment;
    if (transfer->ends[MBD_FROM].listed || transfer->ends[MBD_TO].listed || !is_regular(from) ||
        !is_regular(to) || from->member_count != count || to->member_count != count ||
        from->lanes != to->lanes || from->block != to->block || from->word_bytes != to->word_bytes)
        return false;
    int64_t filled = 0;
    for (int i = 0; i < count; i++) {
        const mbd_field *a = pairs[i]->ends[MBD_FROM].field;
        const mbd_field *b = pairs[i]->ends[MBD_TO].field;
        if (pairs[i]->ends[MBD_FROM].segment != from || !pairs[i]->recoding.same_code ||
            a->offset != b->offset || a->plane != b->plane || !a->plane ||
            a->byteswap != b->byteswap)
            return false;
        filled += a->bytes;
    }
    return filled == to->block ||
           (!transfer->ends[MBD_FROM].is_struct && !transfer->ends[MBD_TO].is_struct);
}

static bool is_alone(const mbd_column *column) {
    return column->access == MBD_ACCESS_NONE ||
           (column->access != MBD_ACCESS_EACH && column->access != MBD_ACCESS_RUNS &&
            column->segment->member_count == 1);
}

/* Whether these pairs, which share a target segment, may overwrite every byte of its blocks. */
static bool owns_target(const mbd_transfer *transfer, mbd_pair *const *pairs, int count) {
    const mbd_segment *to = pairs[0]->ends[MBD_TO].segment;
    int64_t filled = 0;
    for (int i = 0; i < count; i++)
        filled += pairs[i]->ends[MBD_TO].field->bytes;
    return is_regular(to) && to->member_count == count &&
           (filled == to->block || !transfer->ends[MBD_TO].is_struct);
}

static void choose_routes(mbd_transfer *transfer, mbd_pair *const *pairs, int count) {
    const bool mirror = can_mirror(transfer, pairs, count);
    for (int i = 0; i < count; i++) {
        mbd_pair *pair = pairs[i];
        if (mirror || !pair->ends[MBD_TO].segment)
            pair->route = mirror && i == 0 ? MBD_ROUTE_MIRROR : MBD_ROUTE_NONE;
        else if (is_alone(&pair->ends[MBD_FROM]) && is_alone(&pair->ends[MBD_TO]))
            pair->route = MBD_ROUTE_ALONE;
        else
            pair->route = MBD_ROUTE_TOGETHER;
    }
    if (pairs[0]->route == MBD_ROUTE_TOGETHER && !owns_target(transfer, pairs, count))
        transfer->shares_target = true;
}

static bool suits_strip(const mbd_pair *pair) {
    return mbd_lies_in_records(pair, MBD_FROM) && mbd_lies_in_records(pair, MBD_TO) &&
           !pair->recoding.count;
}

/* For the pairs of one target segment, in order of address. */
static void find_strips(mbd_pair *const *pairs, int count) {
    for (int first = 0, end = 1; first < count; first = end++) {
        if (!suits_strip(pairs[first]))
            continue;
        int64_t bytes = pairs[first]->ends[MBD_TO].size;
        for (; end < count && suits_strip(pairs[end]) &&
               mbd_follows(pairs[end], pairs[end - 1], MBD_TO) &&
               mbd_follows(pairs[end], pairs[end - 1], MBD_FROM);
             end++)
            bytes += pairs[end]->ends[MBD_TO].size;
        if (bytes < LEAST_STRIP_BYTES)
            continue;
        pairs[first]->strip_fields = end - first;
        pairs[first]->strip_bytes = bytes;
        for (int i = first; i < end; i++)
            pairs[i]->route = MBD_ROUTE_STRIP;
    }
}

static bool has_only_windows(const mbd_pair *pair, int end) {
    return pair->in_window[end] &&
           (pair->in_window[!end] || pair->ends[!end].access == MBD_ACCESS_ARRAY);
}

static mbd_blocks find_blocks(const mbd_transfer *transfer) {
    const mbd_segment *aosoa = NULL;
    for (int i = 0; i < transfer->pair_count; i++) {
        const mbd_pair *pair = &transfer->pairs[i];
        const int end = pair->in_window[MBD_TO] ? MBD_TO : MBD_FROM;
        const mbd_column *other = &pair->ends[!end];
        if (!pair->in_window[end])
            continue;
        if (pair->recoding.count || other->access != MBD_ACCESS_RUNS ||
            (aosoa && other->segment != aosoa) || pair->ends[end].segment->block < MBD_WINDOW_BYTES)
            return (mbd_blocks){0};
        aosoa = other->segment;
    }
    /* The lanes must divide every tile. */
    const bool suits = aosoa && aosoa->lanes >= 8 && 64 % aosoa->lanes == 0;
    return suits ? (mbd_blocks){aosoa->lanes, aosoa->block} : (mbd_blocks){0};
}

/* A window's column waits in the stage. When no step comes between, one end's array or stage serves
 * the other too. */
static void choose_places(mbd_transfer *transfer, mbd_pair *pair) {
    for (int end = MBD_FROM; end <= MBD_TO; end++)
        pair->places[end] =
            (mbd_place){.exists = pair->ends[end].access == MBD_ACCESS_ARRAY, .end = end};
    for (int end = MBD_FROM; end <= MBD_TO; end++) {
        if (!pair->in_window[end])
            continue;
        if (!pair->recoding.count && pair->places[!end].exists) {
            pair->places[end] = pair->places[!end];
        } else {
            pair->places[end] =
                (mbd_place){.exists = true, .is_staged = true, .stage = transfer->stage_bytes};
            transfer->stage_bytes += pair->ends[end].size;
        }
    }
}

/* They are nearly always in order already. */
static void sort_by_place(mbd_pair **pairs, int count, int end) {
    int i = 1;
    while (i < count && compare_places(pairs + i - 1, pairs + i, &end) <= 0)
        i++;
    if (i < count)
        qsort_r(pairs, (size_t)count, sizeof(mbd_pair *), compare_places, &end);
}

/* Threads take whole chunks, which end on the target's storage words. The length depends on the
 * layouts alone, so the same error is met first however many threads there are. */
static int64_t chunk_length(const mbd_transfer *transfer) {
    const mbd_transfer_end *to = &transfer->ends[MBD_TO];
    int64_t step = to->view ? to->view->info.layout->word_granule : 1;
    if (!step || step > INT32_MAX || (step > 1 && to->listed))
        return INT64_MAX;
    while (step % MBD_TILE_STEP)
        step *= 2;
    const int64_t wanted = CHUNK_BYTES / (transfer->record_bytes + 1) + 1;
    return mbd_round_up(mbd_round_up(wanted, MBD_LONGEST_TILE), step);
}

static void finish_pair(mbd_transfer *transfer, mbd_pair *pair) {
    choose_places(transfer, pair);
    for (int end = MBD_FROM; end <= MBD_TO; end++) {
        const mbd_column *column = &pair->ends[end];
        transfer->record_bytes += column->size;
        transfer->is_watched |= mbd_column_is_watched(column);
        transfer->calls_user |= column->view && column->view->info.layout->calls_user;
        transfer->has_strides |= !pair->in_window[end] &&
                                 (column->access == MBD_ACCESS_RUNS || column->field->plane > 1);
        transfer->is_one_window &= !pair->bundled[end] && pair->route != MBD_ROUTE_STRIP;
    }
    transfer->is_one_sheet &= pair->route != MBD_ROUTE_STRIP;
    transfer->has_mirrors |= pair->route == MBD_ROUTE_MIRROR;
    transfer->has_loners |= pair->route == MBD_ROUTE_ALONE;
    if (pair->route >= MBD_ROUTE_TOGETHER)
        transfer->together_bytes += mbd_max(pair->ends[MBD_FROM].size, pair->ends[MBD_TO].size);
    if (pair->route != MBD_ROUTE_TOGETHER)
        return;
    const mbd_column *to = &pair->ends[MBD_TO];
    transfer->fills_planes |= to->access == MBD_ACCESS_PLANES && !to->field->plane;
    if (!pair->recoding.count &&
        (has_only_windows(pair, MBD_FROM) || has_only_windows(pair, MBD_TO)))
        pair->route = MBD_ROUTE_WINDOWS;
    transfer->buffered_pairs +=
        pair->route != MBD_ROUTE_WINDOWS || pair->in_window[MBD_FROM] == pair->in_window[MBD_TO];
}

/* After the pairs come the windows of each end, two lists of pairs, and the maker's room. */
mbd_transfer *mbd_transfer_new(int pairs, size_t extra, mbd_error *error) {
    const size_t each = sizeof(mbd_pair) + 2 * (sizeof(mbd_pair_window) + sizeof(mbd_pair *));
    const size_t own = sizeof(mbd_transfer) + (size_t)pairs * each;
    mbd_transfer *transfer = calloc(1, own + extra);
    if (!transfer) {
        (void)MBD_FAIL_MEMORY(error, own + extra);
        return NULL;
    }
    transfer->pairs = (mbd_pair *)(transfer + 1);
    transfer->extra = (uint8_t *)transfer + own;
    return transfer;
}

void mbd_plan_routes(mbd_transfer *transfer) {
    const int count = transfer->pair_count;
    mbd_pair_window *windows = (mbd_pair_window *)(transfer->pairs + count);
    for (int end = MBD_FROM; end <= MBD_TO; end++, windows += count) {
        transfer->ends[end].windows = windows;
        transfer->ends[end].window_count = 0;
    }
    mbd_pair **sorted = (mbd_pair **)windows;
    for (int i = 0; i < count; i++) {
        mbd_pair *pair = sorted[i] = &transfer->pairs[i];
        if (pair->ends[MBD_TO].segment)
            mbd_plan_recoding(&pair->ends[MBD_TO], &pair->ends[MBD_FROM], &pair->recoding);
    }
    for (int end = MBD_TO; end >= MBD_FROM; end--) {
        sort_by_place(sorted, count, end);
        for (int i = 0, length = 0; i < count; i += length) {
            length = segment_run(sorted + i, count - i, end);
            if (end == MBD_TO) {
                choose_routes(transfer, sorted + i, length);
                find_strips(sorted + i, length);
            }
            mbd_find_windows(&transfer->ends[end], sorted + i, length, end, sorted + count);
        }
        mbd_find_sheet(transfer, end);
    }
    transfer->blocks = find_blocks(transfer);
    const mbd_transfer_end *from = &transfer->ends[MBD_FROM], *to = &transfer->ends[MBD_TO];
    transfer->is_one_window = from->window_count + to->window_count == 1;
    transfer->is_one_sheet =
        (from->sheet.stride && !to->window_count) || (to->sheet.stride && !from->window_count);
    for (int i = 0; i < count; i++)
        finish_pair(transfer, &transfer->pairs[i]);
    transfer->is_one_window &= !transfer->buffered_pairs;
    transfer->is_one_sheet &= !transfer->buffered_pairs;
    transfer->chunk = chunk_length(transfer);
}
