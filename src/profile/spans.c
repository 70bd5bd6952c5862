#include "profile/spans.h"

#include "base/search.h"

enum { FULL_SHELF = 256 };

typedef struct position {
    size_t shelf, index;
} position;

/* Of the first span that ends after `address`, or just past the last. There must be a shelf. */
MBD_INLINE position locate(const mbd_spans *spans, uint64_t address) {
    const mbd_shelf *shelves = spans->items;
    size_t shelf = 0;
    MBD_SEARCH(shelf, spans->count - 1,
               shelves[shelf].items[shelves[shelf].count - 1].end <= address);
    size_t index = 0;
    MBD_SEARCH(index, shelves[shelf].count, shelves[shelf].items[index].end <= address);
    return (position){shelf, index};
}

static mbd_span *span_after(const mbd_spans *spans, uint64_t address) {
    if (!spans->count)
        return NULL;
    const position at = locate(spans, address);
    const mbd_shelf *shelf = &spans->items[at.shelf];
    return at.index < shelf->count ? &shelf->items[at.index] : NULL;
}

const mbd_span *mbd_spans_after(const mbd_spans *spans, uint64_t address) {
    return span_after(spans, address);
}

static mbd_status add_shelf(mbd_spans *spans, size_t index, const mbd_span *contents, size_t count,
                            mbd_error *error) {
    MBD_RESERVE(*spans, spans->count + 1, error);
    mbd_shelf shelf = {.count = count};
    MBD_RESERVE(shelf, count, error);
    memcpy(shelf.items, contents, count * sizeof *contents);
    memmove(spans->items + index + 1, spans->items + index,
            (spans->count++ - index) * sizeof shelf);
    spans->items[index] = shelf;
    return MBD_OK;
}

/* Before the first span that ends no earlier. */
static mbd_status put(mbd_spans *spans, mbd_span span, mbd_error *error) {
    if (!spans->count)
        return add_shelf(spans, 0, &span, 1, error);
    position at = locate(spans, span.end - 1);
    if (spans->items[at.shelf].count == FULL_SHELF) {
        MBD_TRY(add_shelf(spans, at.shelf + 1, spans->items[at.shelf].items + FULL_SHELF / 2,
                          FULL_SHELF / 2, error));
        spans->items[at.shelf].count = FULL_SHELF / 2;
        at = locate(spans, span.end - 1);
    }
    mbd_shelf *shelf = &spans->items[at.shelf];
    MBD_RESERVE(*shelf, shelf->count + 1, error);
    mbd_span *place = shelf->items + at.index;
    memmove(place + 1, place, (shelf->count++ - at.index) * sizeof span);
    *place = span;
    return MBD_OK;
}

static void take_out(mbd_spans *spans, uint64_t address) {
    const position at = locate(spans, address);
    mbd_shelf *shelf = &spans->items[at.shelf];
    mbd_span *place = shelf->items + at.index;
    memmove(place, place + 1, (--shelf->count - at.index) * sizeof *place);
    if (shelf->count)
        return;
    free(shelf->items);
    memmove(shelf, shelf + 1, (--spans->count - at.shelf) * sizeof *shelf);
}

static bool continues(const mbd_span *below, const mbd_span *above) {
    return below && above && below->end == above->start && below->occupant == above->occupant &&
           below->file_base == above->file_base;
}

mbd_status mbd_spans_insert(mbd_spans *spans, mbd_span span, mbd_error *error) {
    mbd_span *below = span_after(spans, span.start - 1);
    mbd_span *above = span_after(spans, span.start);
    if (continues(&span, above) && continues(below, &span)) {
        const uint64_t start = below->start;
        take_out(spans, start);
        span_after(spans, start)->start = start;
    } else if (continues(&span, above)) {
        above->start = span.start;
    } else if (continues(below, &span)) {
        below->end = span.end;
    } else {
        return put(spans, span, error);
    }
    return MBD_OK;
}

mbd_status mbd_spans_cut(mbd_spans *spans, uint64_t start, uint64_t end, mbd_error *error) {
    mbd_span *it = span_after(spans, start);
    if (it->start < start && end < it->end) {
        MBD_TRY(put(spans, (mbd_span){it->start, start, it->occupant, it->file_base}, error));
        span_after(spans, start)->start = end;
    } else if (it->start < start) {
        it->end = start;
    } else if (end < it->end) {
        it->start = end;
    } else {
        take_out(spans, start);
    }
    return MBD_OK;
}

void mbd_spans_free(mbd_spans *spans) {
    for (size_t i = 0; i < spans->count; i++)
        free(spans->items[i].items);
    free(spans->items);
    *spans = (mbd_spans){0};
}
