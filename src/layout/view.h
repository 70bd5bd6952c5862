/* The inside of a view. */
#ifndef MBD_LAYOUT_VIEW_H
#define MBD_LAYOUT_VIEW_H

#include <membound/view.h>

#include "layout/plan.h"
#include "platform/mapping.h"
#include "platform/pages.h"

/* The addresses from `start` up to `end`. */
typedef struct mbd_span {
    uintptr_t start, end;
} mbd_span;

enum { MBD_KEPT_TRANSFERS = 16 };

struct mbd_view {
    mbd_view_info info;
    uint64_t serial; /* that no other view has had */
    /* Each is NULL, or a transfer that a call may take for itself with an atomic exchange. */
    struct mbd_transfer **kept;
    mbd_blob *blobs;
    int64_t *segment_starts;
    mbd_span *spans; /* of the blobs that are not empty, sorted */
    int span_count;
    mbd_access_counts *counts;
    uint64_t **heat; /* by blob */
    mbd_pages *pages;
    char *path;
    mbd_mapping mapping;
    mbd_alarm alarm;
};

/* Whether any of a view's blobs overlaps a span that is not empty. */
bool mbd_view_overlaps(const mbd_view *view, mbd_span span);

/* Fails if the view's file shrank while it was being read. */
mbd_status mbd_view_check_file(const mbd_view *view, mbd_error *error);

#endif
