/* Giving a layout its memory. */
#include "layout/view.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/options.h"

void mbd_view_close(mbd_view *view) {
    if (!view)
        return;
    for (int i = 0; view->heat && i < view->info.blob_count; i++)
        free(view->heat[i]);
    for (int i = 0; view->kept && i < MBD_KEPT_TRANSFERS; i++)
        free(view->kept[i]);
    free(view->kept);
    free(view->heat);
    free(view->counts);
    free(view->spans);
    free(view->segment_starts);
    free(view->blobs);
    mbd_mapping_close(&view->mapping);
    free(view->path);
    mbd_owner_release((mbd_owner *)view->pages);
    mbd_layout_close((mbd_layout *)view->info.layout);
    free(view);
}

const mbd_view_info *mbd_view_describe(const mbd_view *view) {
    return &view->info;
}

static mbd_status measure_blobs(mbd_view *view, mbd_error *error) {
    const mbd_layout *layout = view->info.layout;
    const size_t count = (size_t)layout->plan.field_count; /* no fewer than blobs or segments */
    view->info.blobs = view->blobs = calloc(count, sizeof *view->blobs);
    view->segment_starts = calloc(2 * count, sizeof *view->segment_starts);
    view->spans = calloc(count, sizeof *view->spans);
    view->counts = calloc(count, sizeof *view->counts);
    view->heat = calloc(count, sizeof *view->heat);
    if (!view->blobs || !view->segment_starts || !view->spans || !view->counts || !view->heat)
        return MBD_FAIL_MEMORY(error, count * sizeof *view->blobs);
    int64_t *sizes = view->segment_starts + count;
    MBD_TRY(mbd_layout_measure(layout, view->info.slots, sizes, view->segment_starts, error));
    for (int i = 0; i < view->info.blob_count; i++)
        view->blobs[i].bytes = sizes[i];
    return MBD_OK;
}

/* Makes a view whose blobs have sizes but no memory. Close it even if this fails. */
static mbd_status begin_view(const mbd_layout *layout, const mbd_extents *extents, mbd_view **view,
                             mbd_error *error) {
    MBD_REQUIRE(view, error);
    *view = NULL;
    MBD_REQUIRE(layout, error);
    if (layout->unbound)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "a view needs the functions for '%.100s'",
                        layout->unbound);
    mbd_view_info info = {.layout = layout, .records = 0, .blob_count = layout->plan.blob_count};
    MBD_TRY(mbd_extents_slots(extents, MBD_SCALAR_I64, &info.slots, error));
    info.extents = *extents;
    info.records = info.slots != 0;
    for (int d = 0; d < extents->rank; d++)
        info.records *= extents->extent[d];
    *view = calloc(1, sizeof **view);
    if (!*view)
        return MBD_FAIL_MEMORY(error, sizeof **view);
    static uint64_t serials;
    (*view)->info = info;
    (*view)->serial = __atomic_add_fetch(&serials, 1, __ATOMIC_RELAXED);
    mbd_owner_retain((mbd_owner *)layout);
    (*view)->kept = calloc(MBD_KEPT_TRANSFERS, sizeof(struct mbd_transfer *));
    if (!(*view)->kept)
        return MBD_FAIL_MEMORY(error, MBD_KEPT_TRANSFERS * sizeof(struct mbd_transfer *));
    return measure_blobs(*view, error);
}

/* Lays the blobs out from `data`, or with NULL only finds where they end. Blobs of a whole number
 * of pages would all meet in the same sets of the caches, so the view's own are staggered. */
static mbd_status line_up(mbd_view *view, uint8_t *data, bool stagger, int64_t *end,
                          mbd_error *error) {
    enum { PAGE = 4096, STAGGER = 9 * MBD_CACHE_LINE };
    *end = 0;
    for (int i = 0; i < view->info.blob_count; i++) {
        mbd_blob *blob = &view->blobs[i];
        const int64_t start = stagger && blob->bytes >= PAGE
                                  ? *end + ((int64_t)i * STAGGER - *end) % PAGE + (i ? PAGE : 0)
                                  : mbd_round_up(*end, MBD_BLOB_ALIGNMENT);
        if (blob->bytes > MBD_MAX_BLOB_BYTES - start)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the blobs would take over 2^59 bytes");
        blob->data = data ? data + start : NULL;
        *end = start + blob->bytes;
    }
    return MBD_OK;
}

static int compare_spans(const void *a, const void *b) {
    const uintptr_t first = ((const mbd_span *)a)->start;
    const uintptr_t second = ((const mbd_span *)b)->start;
    return (first > second) - (first < second);
}

static int64_t heat_length(const mbd_view *view, int blob) {
    const int64_t granularity = view->info.layout->heatmap[blob];
    return granularity ? mbd_divide_up(view->blobs[blob].bytes, granularity) : 0;
}

static mbd_status index_blobs(mbd_view *view, mbd_error *error) {
    for (int i = 0; i < view->info.blob_count; i++) {
        const uintptr_t start = (uintptr_t)view->blobs[i].data;
        if (view->blobs[i].bytes)
            view->spans[view->span_count++] =
                (mbd_span){start, start + (uintptr_t)view->blobs[i].bytes};
        const int64_t counters = heat_length(view, i);
        view->heat[i] = counters ? calloc((size_t)counters, sizeof **view->heat) : NULL;
        if (counters && !view->heat[i])
            return MBD_FAIL_MEMORY(error, counters * sizeof **view->heat);
    }
    qsort(view->spans, (size_t)view->span_count, sizeof *view->spans, compare_spans);
    for (int i = 1; i < view->span_count; i++)
        if (view->spans[i].start < view->spans[i - 1].end)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "two of the buffers overlap");
    return MBD_OK;
}

static mbd_status finish_view(mbd_status status, mbd_view **view, mbd_error *error) {
    if (status == MBD_OK)
        status = index_blobs(*view, error);
    if (status != MBD_OK && view) {
        mbd_view_close(*view);
        *view = NULL;
    }
    return status;
}

static mbd_status allocate_blobs(mbd_view *view, mbd_error *error) {
    int64_t bytes = 0;
    MBD_TRY(line_up(view, NULL, true, &bytes, error));
    MBD_TRY(mbd_pages_allocate(bytes, &view->pages, error));
    return line_up(view, view->pages->data, true, &bytes, error);
}

mbd_status mbd_view_create(const mbd_layout *layout, const mbd_extents *extents, mbd_view **view,
                           mbd_error *error) {
    const mbd_status status = begin_view(layout, extents, view, error);
    return finish_view(status == MBD_OK ? allocate_blobs(*view, error) : status, view, error);
}

static mbd_status check_room(const char *name, mbd_blob buffer, int64_t needed, int64_t records,
                             mbd_error *error) {
    if (buffer.bytes < needed || (needed && !buffer.data))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "%s holds %" PRId64 " bytes, but %" PRId64 " records need %" PRId64, name,
                        buffer.data ? buffer.bytes : 0, records, needed);
    return MBD_OK;
}

static mbd_status share_buffer(mbd_view *view, const char *name, mbd_blob buffer,
                               mbd_error *error) {
    int64_t bytes = 0;
    MBD_TRY(line_up(view, NULL, false, &bytes, error));
    MBD_TRY(check_room(name, buffer, bytes, view->info.records, error));
    return line_up(view, buffer.data, false, &bytes, error);
}

static mbd_status take_buffers(mbd_view *view, const mbd_blob *buffers, int count, bool read_only,
                               mbd_error *error) {
    view->info.read_only = read_only;
    if (count)
        MBD_REQUIRE(buffers, error);
    if (count == 1)
        return share_buffer(view, "the buffer", buffers[0], error);
    if (count != view->info.blob_count)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "there are %d buffers for %d blobs: give one for each, or one for all",
                        count, view->info.blob_count);
    for (int i = 0; i < count; i++) {
        if (check_room("its buffer", buffers[i], view->blobs[i].bytes, view->info.records, error)) {
            mbd_error_prefix(error, "blob %d", i);
            return MBD_ERROR_ARGUMENT;
        }
        view->blobs[i].data = buffers[i].data;
    }
    return MBD_OK;
}

mbd_status mbd_view_wrap(const mbd_layout *layout, const mbd_extents *extents,
                         const mbd_blob *buffers, int buffer_count, bool read_only, mbd_view **view,
                         mbd_error *error) {
    mbd_status status = begin_view(layout, extents, view, error);
    if (status == MBD_OK)
        status = take_buffers(*view, buffers, buffer_count, read_only, error);
    return finish_view(status, view, error);
}

static mbd_status map_file(mbd_view *view, const char *path, int64_t offset, mbd_error *error) {
    MBD_REQUIRE(path, error);
    view->info.read_only = true;
    view->path = strdup(path);
    if (!view->path)
        return MBD_FAIL_MEMORY(error, strlen(path));
    MBD_TRY(mbd_mapping_open(view->path, &view->alarm, &view->mapping, error));
    if (offset < 0 || offset > view->mapping.size)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%s has no byte %" PRId64, path, offset);
    const mbd_blob rest = {view->mapping.data ? (void *)(view->mapping.data + offset) : NULL,
                           view->mapping.size - offset};
    return share_buffer(view, path, rest, error);
}

mbd_status mbd_view_open(const mbd_layout *layout, const mbd_extents *extents, const char *path,
                         int64_t offset, mbd_view **view, mbd_error *error) {
    const mbd_status status = begin_view(layout, extents, view, error);
    return finish_view(status == MBD_OK ? map_file(*view, path, offset, error) : status, view,
                       error);
}

mbd_status mbd_view_measure(const mbd_layout *layout, const mbd_extents *extents, int64_t *bytes,
                            mbd_error *error) {
    MBD_REQUIRE(bytes, error);
    mbd_view *view = NULL;
    mbd_status status = begin_view(layout, extents, &view, error);
    if (status == MBD_OK)
        status = line_up(view, NULL, false, bytes, error);
    mbd_view_close(view);
    return status;
}

bool mbd_view_overlaps(const mbd_view *view, mbd_span span) {
    for (int low = 0, high = view->span_count; low < high;) {
        const int middle = low + (high - low) / 2;
        if (view->spans[middle].end <= span.start)
            low = middle + 1;
        else if (span.end <= view->spans[middle].start)
            high = middle;
        else
            return true;
    }
    return false;
}

mbd_status mbd_view_check_file(const mbd_view *view, mbd_error *error) {
    if (!view->path)
        return MBD_OK;
    MBD_TRY(mbd_mapping_check(&view->mapping, error));
    return view->alarm ? MBD_FAIL_IO(error, 0, "part of %s could not be read", view->path) : MBD_OK;
}

const mbd_access_counts *mbd_view_counts(const mbd_view *view) {
    return view->counts;
}

const uint64_t *mbd_view_heat(const mbd_view *view, int blob, int64_t *counters) {
    const bool exists = blob >= 0 && blob < view->info.blob_count;
    *counters = exists ? heat_length(view, blob) : 0;
    return exists ? view->heat[blob] : NULL;
}

void mbd_view_clear_counts(mbd_view *view) {
    memset(view->counts, 0, (size_t)view->info.layout->plan.field_count * sizeof *view->counts);
    for (int i = 0; i < view->info.blob_count; i++)
        if (view->heat[i])
            memset(view->heat[i], 0, (size_t)heat_length(view, i) * sizeof **view->heat);
}
