/* Fitting the fields of a record into windows of 16 bytes, and into a sheet. */
#include "layout/transfer.h"

/* Of a field, or of the bundle that it begins. */
static int bytes_of(const mbd_pair *pair, int end) {
    return pair->bundled[end] ? pair->bundled[end] : pair->ends[end].size;
}

static int size_of(const mbd_pair *pair, int end) {
    return bytes_of(pair, end) == 3 ? 4 : bytes_of(pair, end);
}

static int words_of(const mbd_pair *pair, int end) {
    return size_of(pair, end) == 8 ? 2 : 1;
}

/* Windows reach an aosoa's blocks directly, which bundles do not. */
static bool suits_bundle(const mbd_pair *pair, int end) {
    const mbd_column *other = &pair->ends[!end];
    return mbd_lies_in_records(pair, end) && pair->ends[end].size == 1 &&
           !(other->access == MBD_ACCESS_RUNS && other->segment->lanes > 1);
}

/* Lists the pairs, but of each bundle only the first, and returns their number. */
static int find_bundles(mbd_pair *const *pairs, int count, int end, mbd_pair **leaders) {
    const bool fit_as_they_are = count <= MBD_WINDOW_WORDS;
    int listed = 0;
    for (int i = 0; i < count; i++) {
        mbd_pair *leader = listed ? leaders[listed - 1] : NULL;
        if (leader && !fit_as_they_are && leader->bundled[end] < 4 && suits_bundle(pairs[i], end) &&
            suits_bundle(pairs[i - 1], end) && mbd_follows(pairs[i], pairs[i - 1], end)) {
            leader->bundled[end] = (uint8_t)(bytes_of(leader, end) + 1);
            pairs[i - 1]->next_byte[end] = pairs[i];
        } else {
            leaders[listed++] = pairs[i];
        }
    }
    return listed;
}

/* How many of the pairs from the first on fit one window, and the bytes that they fill. */
static int window_length(mbd_pair *const *pairs, int count, int end, int *bytes) {
    const int64_t start = pairs[0]->ends[end].field->offset;
    int64_t reached = start;
    int length = 0;
    *bytes = 0;
    for (int words = 0; length < count && mbd_lies_in_records(pairs[length], end); length++) {
        const int64_t offset = pairs[length]->ends[end].field->offset;
        const int taken = bytes_of(pairs[length], end);
        words += words_of(pairs[length], end);
        if (words > MBD_WINDOW_WORDS || offset < reached ||
            offset + taken > start + MBD_WINDOW_BYTES)
            break;
        reached = offset + taken;
        *bytes += taken;
    }
    return length;
}

/* Returns the next free word. */
static int fill_word(mbd_pair_window *window, int word, mbd_pair *pair, int64_t start, int end) {
    const int at = (int)(pair->ends[end].field->offset - start);
    for (mbd_pair *member = pair; member; member = member->next_byte[end])
        member->in_window[end] = true;
    window->pairs[word] = window->pairs[word + words_of(pair, end) - 1] = pair;
    window->shape.size[word] = (uint8_t)size_of(pair, end);
    window->shape.at[word] = (uint8_t)at;
    for (int byte = 0; byte < bytes_of(pair, end); byte++) {
        window->shape.to_words[4 * word + byte] = (uint8_t)(at + byte);
        window->shape.to_window[at + byte] = (uint8_t)(4 * word + byte);
    }
    return word + words_of(pair, end);
}

/* A window stays within its record where it can, so that the last record's stays in the blob. */
static mbd_pair_window make_window(mbd_pair *const *pairs, int length, int bytes, int end) {
    const mbd_column *first = &pairs[0]->ends[end];
    const int64_t stride = first->segment->block;
    const int64_t start = mbd_max(0, mbd_min(first->field->offset, stride - MBD_WINDOW_BYTES));
    mbd_pair_window window = {.shape = {.stride = stride,
                                        .columns = MBD_WINDOW_WORDS,
                                        .is_full = bytes == mbd_min(stride, MBD_WINDOW_BYTES)},
                              .offset = start};
    memset(window.shape.to_words, MBD_PICK_NONE, MBD_WINDOW_BYTES);
    memset(window.shape.to_window, MBD_PICK_NONE, MBD_WINDOW_BYTES);
    int word = 0;
    for (int size = 8; size >= 1; size /= 2)
        for (int i = 0; i < length; i++)
            if (size_of(pairs[i], end) == size)
                word = fill_word(&window, word, pairs[i], start, end);
    while (word < MBD_WINDOW_WORDS)
        word = fill_word(&window, word, window.pairs[word - 1], start, end);
    return window;
}

/* Fields of 4 bytes are read as quickly through ordinary windows. */
static bool can_weave(mbd_pair *const *pairs, int count, int end) {
    const mbd_column *first = &pairs[0]->ends[end];
    for (int i = 0; i < count; i++) {
        const mbd_column *column = &pairs[i]->ends[end];
        if (!mbd_lies_in_records(pairs[i], end) || column->size != first->size ||
            column->field->offset != i * first->size)
            return false;
    }
    return count <= MBD_MOST_COLUMNS && first->size >= (end == MBD_TO ? 4 : 8) &&
           first->segment->block == count * first->size;
}

static mbd_pair_window make_woven_window(mbd_pair *const *pairs, int count, int end) {
    const mbd_column *first = &pairs[0]->ends[end];
    mbd_pair_window window = {
        .shape = {.stride = first->segment->block, .columns = count, .is_woven = true}};
    for (int k = 0; k < count; k++) {
        pairs[k]->in_window[end] = true;
        window.pairs[k] = pairs[k];
        window.shape.size[k] = (uint8_t)first->size;
        window.shape.at[k] = (uint8_t)(k * first->size);
    }
    return window;
}

void mbd_find_windows(mbd_transfer_end *side, mbd_pair *const *pairs, int count, int end,
                      mbd_pair **room) {
    if (can_weave(pairs, count, end)) {
        side->windows[side->window_count++] = make_woven_window(pairs, count, end);
        return;
    }
    count = find_bundles(pairs, count, end, room);
    pairs = room;
    for (int i = 0, length = 0; i < count; i += length ? length : 1) {
        int bytes = 0;
        length = window_length(pairs + i, count - i, end, &bytes);
        /* A full window is so much quicker that it pays to move a field or two again. */
        for (int again = 1; again <= 2 && again <= i && length && bytes < MBD_WINDOW_BYTES;
             again++) {
            int more = 0;
            const int longer = window_length(pairs + i - again, length + again, end, &more);
            if (longer == length + again && more == MBD_WINDOW_BYTES) {
                i -= again;
                length = longer;
                bytes = more;
            }
        }
        if (length > 1 || pairs[i]->bundled[end])
            side->windows[side->window_count++] = make_window(pairs + i, length, bytes, end);
    }
}

/* A record of just over 32 bytes leaves nearly half of a sheet's lanes empty, and full windows are
 * then quicker. So is weaving. */
static bool prefers_windows(const mbd_transfer_end *side) {
    bool are_full = true;
    for (int i = 0; i < side->window_count; i++)
        are_full &= side->windows[i].shape.is_full;
    const mbd_window *first = &side->windows[0].shape;
    return first->is_woven || (are_full && first->stride > 32 && first->stride <= 40);
}

void mbd_find_sheet(mbd_transfer *transfer, int end) {
    mbd_transfer_end *side = &transfer->ends[end];
    side->sheet = (mbd_sheet){0};
    side->sheet_fields = 0;
    if (!side->window_count || prefers_windows(side))
        return;
    const mbd_segment *segment = side->windows[0].pairs[0]->ends[end].segment;
    if (segment->block > MBD_SHEET_BYTES || segment->block % 4)
        return;
    for (mbd_pair *pair = transfer->pairs; pair < transfer->pairs + transfer->pair_count; pair++) {
        const mbd_column *column = &pair->ends[end];
        if (!pair->in_window[end])
            continue;
        if (column->segment != segment || column->field->offset % column->size)
            return;
        side->sheet.size[column->field->offset] = (uint8_t)column->size;
        side->sheet_pairs[side->sheet_fields++] = pair;
    }
    side->sheet.stride = (int)segment->block;
    mbd_finish_sheet(&side->sheet);
}
