/* What lies at each address: spans that do not overlap, in order. They are kept in shelves of a few
 * hundred, so that a change moves no more than that. */
#ifndef MBD_PROFILE_SPANS_H
#define MBD_PROFILE_SPANS_H

#include "base/list.h"

typedef struct mbd_span {
    uint64_t start;
    uint64_t end;
    struct mbd_occupant *occupant;
    uint64_t file_base; /* in a mapped file, the address that its first byte would have */
} mbd_span;

typedef MBD_LIST(mbd_span) mbd_shelf; /* never empty */

/* All zero when empty. Pointers to its spans are valid until the next change. */
typedef MBD_LIST(mbd_shelf) mbd_spans;

#define MBD_FOR_EACH_SPAN(it, spans)                                          \
    for (size_t shelf_index = 0; shelf_index < (spans)->count; shelf_index++) \
        for (const mbd_span *(it) = (spans)->items[shelf_index].items;        \
             (it) < (spans)->items[shelf_index].items + (spans)->items[shelf_index].count; (it)++)

/* The first span that ends after `address`, or NULL. */
const mbd_span *mbd_spans_after(const mbd_spans *spans, uint64_t address);

/* NULL if there is none. */
static inline const mbd_span *mbd_spans_find(const mbd_spans *spans, uint64_t address) {
    const mbd_span *found = spans->count ? mbd_spans_after(spans, address) : NULL;
    return found && found->start <= address ? found : NULL;
}

/* The same with a guess at its place on the first shelf, which may be anything and is corrected. */
static inline const mbd_span *mbd_spans_find_again(const mbd_spans *spans, uint64_t address,
                                                   size_t *hint) {
    const mbd_shelf *first = spans->items;
    if (spans->count && *hint < first->count && first->items[*hint].start <= address &&
        address < first->items[*hint].end)
        return &first->items[*hint];
    const mbd_span *found = mbd_spans_find(spans, address);
    if (found && address < first->items[first->count - 1].end)
        *hint = (size_t)(found - first->items);
    return found;
}

/* Puts a span where there is none. It joins neighbours that continue it. */
mbd_status mbd_spans_insert(mbd_spans *spans, mbd_span span, mbd_error *error);

/* Takes `start` to `end` out of the span that covers them. */
mbd_status mbd_spans_cut(mbd_spans *spans, uint64_t start, uint64_t end, mbd_error *error);

/* Leaves it empty. */
void mbd_spans_free(mbd_spans *spans);

#endif
