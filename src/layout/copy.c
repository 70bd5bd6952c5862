/* The calls that move records: checking their arguments and pairing their fields. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/options.h"
#include "layout/transfer.h"

enum { MOST_KEPT_PAIRS = 1024 }; /* at under 1 KiB each */

/* A key is odd for a copy and even for an array. Up to eight fields, or sources that were made in
 * a row, never push one another off. */
static mbd_transfer **shelf_for(const mbd_view *view, uint64_t key) {
    return &view->kept[(key >> 1) % MBD_KEPT_TRANSFERS];
}

/* NULL unless the view has kept it, and no other call has it now. */
static mbd_transfer *take_transfer(const mbd_view *view, uint64_t key) {
    mbd_transfer *transfer = __atomic_exchange_n(shelf_for(view, key), NULL, __ATOMIC_ACQUIRE);
    if (!transfer || transfer->key == key)
        return transfer;
    free(transfer);
    return NULL;
}

static mbd_status run_and_keep(const mbd_view *view, uint64_t key, mbd_transfer *transfer,
                               mbd_error *error) {
    const mbd_status status = mbd_transfer_run(transfer, error);
    transfer->key = key;
    if (transfer->pair_count <= MOST_KEPT_PAIRS)
        transfer = __atomic_exchange_n(shelf_for(view, key), transfer, __ATOMIC_ACQ_REL);
    free(transfer);
    return status;
}

/* Whether a view's slots are simply its records, as a walk in this order numbers them. */
static bool is_in_order(const mbd_view *view, mbd_index_order order) {
    const mbd_view_info *info = &view->info;
    return info->extents.rank <= 1 ||
           (info->extents.order == order && info->slots == info->records);
}

static mbd_transfer_end end_of_view(const mbd_view *view, const mbd_extents *walk) {
    return (mbd_transfer_end){.view = view,
                              .listed = !is_in_order(view, walk->order),
                              .is_struct = view->info.layout->is_struct};
}

static mbd_status check_writable(const mbd_view *view, mbd_error *error) {
    return view->info.read_only ? MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the view is read-only")
                                : MBD_OK;
}

static mbd_status check_views(const mbd_view *to, const mbd_view *from, mbd_error *error) {
    MBD_TRY(check_writable(to, error));
    const mbd_extents *a = &from->info.extents;
    const mbd_extents *b = &to->info.extents;
    if (a->rank != b->rank)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the source has rank %d and the target rank %d",
                        a->rank, b->rank);
    for (int d = 0; d < a->rank; d++)
        if (a->extent[d] != b->extent[d])
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "extent %d is %" PRId64 " in the source and %" PRId64 " in the target",
                            d, a->extent[d], b->extent[d]);
    for (int i = 0; i < from->span_count; i++)
        if (mbd_view_overlaps(to, from->spans[i]))
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the source and the target share memory");
    return MBD_OK;
}

static mbd_status pair_by_path(mbd_transfer *transfer, bool partial, mbd_error *error) {
    const mbd_transfer_end *from = &transfer->ends[MBD_FROM];
    const mbd_transfer_end *to = &transfer->ends[MBD_TO];
    const mbd_layout *source = from->view->info.layout;
    const mbd_plan *target = &to->view->info.layout->plan;
    for (int i = 0; i < target->field_count; i++) {
        const mbd_field *field = &target->fields[i];
        const bool in_step =
            i < source->plan.field_count && !strcmp(source->fields[i].path, field->path);
        const mbd_field *other =
            in_step ? &source->fields[i] : mbd_layout_field(source, field->path);
        if (!other && partial)
            continue;
        if (!other)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "the source has no field '%.200s', and the copy is not partial",
                            field->path);
        const mbd_scalar_info *a = mbd_scalar_describe(other->type);
        const mbd_scalar_info *b = mbd_scalar_describe(field->type);
        if (!a->exponent_bits != !b->exponent_bits)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "'%.200s' is %s in the source and %s in the target", field->path,
                            a->name, b->name);
        if (!transfer->count)
            continue;
        mbd_pair *pair = &transfer->pairs[transfer->pair_count++];
        pair->ends[MBD_FROM] = mbd_column_of_view(from->view, other, from->listed);
        pair->ends[MBD_TO] = mbd_column_of_view(to->view, field, to->listed);
    }
    return MBD_OK;
}

/* The target's own order where it can be, so that threads can share its bit streams. */
static mbd_extents walk_for_copy(const mbd_view *to, const mbd_view *from) {
    mbd_extents walk = to->info.extents;
    if (walk.order == MBD_MORTON && !is_in_order(from, MBD_MORTON))
        walk.order =
            from->info.extents.order == MBD_COLUMN_MAJOR ? MBD_COLUMN_MAJOR : MBD_ROW_MAJOR;
    return walk;
}

static mbd_status plan_copy(const mbd_view *to, const mbd_view *from, bool partial,
                            mbd_transfer **planned, mbd_error *error) {
    MBD_TRY(check_views(to, from, error));
    mbd_transfer *transfer = mbd_transfer_new(to->info.layout->plan.field_count, 0, error);
    if (!transfer)
        return MBD_ERROR_MEMORY;
    transfer->walk = walk_for_copy(to, from);
    transfer->ends[MBD_FROM] = end_of_view(from, &transfer->walk);
    transfer->ends[MBD_TO] = end_of_view(to, &transfer->walk);
    transfer->count = to->info.records;
    const mbd_status status = pair_by_path(transfer, partial, error);
    if (status != MBD_OK) {
        free(transfer);
        return status;
    }
    mbd_plan_routes(transfer);
    *planned = transfer;
    return MBD_OK;
}

mbd_status mbd_view_copy(mbd_view *to, const mbd_view *from, const mbd_copy_options *options,
                         mbd_error *error) {
    MBD_REQUIRE(to, error);
    MBD_REQUIRE(from, error);
    mbd_copy_options settings = MBD_COPY_OPTIONS_INIT;
    MBD_READ_OPTIONS(settings, options, error);
    /* What is kept for a source that has since been closed is only ever freed. */
    const uint64_t key = from->serial << 2 | (uint64_t)settings.partial << 1 | 1;
    mbd_transfer *transfer = take_transfer(to, key);
    if (!transfer)
        MBD_TRY(plan_copy(to, from, settings.partial, &transfer, error));
    transfer->slice = settings.slice;
    return run_and_keep(to, key, transfer, error);
}

/* Some of a view's fields in an array of the caller's. */
typedef struct caller_array {
    uint8_t *data;
    int64_t first, count;
    int end;   /* of the transfer */
    int field; /* the only one, or -1 for whole structs */
} caller_array;

static mbd_field plain_field(const mbd_field *field, int64_t offset) {
    const mbd_scalar_info *type = mbd_scalar_describe(field->type);
    return (mbd_field){.path = field->path,
                       .type = field->type,
                       .offset = offset,
                       .step = type->bytes,
                       .plane = 1,
                       .stored = field->type,
                       .bits = 8 * type->bytes,
                       .bytes = type->bytes,
                       .exponent_bits = type->exponent_bits,
                       .mantissa_bits = type->mantissa_bits,
                       .is_plain = true};
}

static mbd_status check_array(const mbd_view *view, const caller_array *array, int64_t stride,
                              mbd_error *error) {
    if (array->end == MBD_FROM)
        MBD_TRY(check_writable(view, error));
    MBD_TRY(mbd_check_range(array->first, array->count, view->info.records, error));
    int64_t bytes = 0;
    if (!mbd_multiply(array->count, stride, &bytes) || (bytes && !array->data))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the array is %s",
                        array->data ? "larger than memory" : "NULL");
    const mbd_span span = {(uintptr_t)array->data, (uintptr_t)array->data + (uintptr_t)bytes};
    if (bytes && mbd_view_overlaps(view, span))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the array and the view share memory");
    return MBD_OK;
}

/* The array's own segment and fields lie in the transfer's extra room. */
static mbd_transfer *plan_array(const mbd_view *view, const caller_array *array, int64_t stride,
                                mbd_error *error) {
    const mbd_plan *plan = &view->info.layout->plan;
    const bool whole = array->field < 0;
    const mbd_field *fields = whole ? plan->fields : &plan->fields[array->field];
    const int count = whole ? plan->field_count : 1;
    mbd_transfer *transfer =
        mbd_transfer_new(count, sizeof(mbd_segment) + (size_t)count * sizeof(mbd_field), error);
    if (!transfer)
        return NULL;
    mbd_segment *segment = transfer->extra;
    mbd_field *plain = (mbd_field *)(segment + 1);
    *segment = (mbd_segment){.lanes = 1, .block = stride, .member_count = count};
    transfer->pair_count = count;
    transfer->walk = view->info.extents;
    transfer->walk.order = MBD_ROW_MAJOR;
    transfer->ends[array->end].is_struct = true;
    transfer->ends[!array->end] = end_of_view(view, &transfer->walk);
    for (int i = 0; i < count; i++) {
        plain[i] = plain_field(&fields[i], whole ? fields[i].struct_offset : 0);
        plain[i].member = i;
        transfer->pairs[i].ends[array->end] = mbd_column_of_array(segment, &plain[i]);
        transfer->pairs[i].ends[!array->end] =
            mbd_column_of_view(view, &fields[i], transfer->ends[!array->end].listed);
    }
    mbd_plan_routes(transfer);
    return transfer;
}

static mbd_status move_array(const mbd_view *view, const caller_array *array, mbd_error *error) {
    const mbd_plan *plan = &view->info.layout->plan;
    const int64_t stride = array->field < 0
                               ? plan->struct_bytes
                               : mbd_scalar_describe(plan->fields[array->field].type)->bytes;
    MBD_TRY(check_array(view, array, stride, error));
    if (!array->count)
        return MBD_OK;
    const uint64_t key = (uint64_t)(array->field + 1) << 2 | (uint64_t)array->end << 1;
    mbd_transfer *transfer = take_transfer(view, key);
    if (!transfer)
        transfer = plan_array(view, array, stride, error);
    if (!transfer)
        return MBD_ERROR_MEMORY;
    transfer->first = array->first;
    transfer->count = array->count;
    for (int i = 0; i < transfer->pair_count; i++)
        transfer->pairs[i].ends[array->end].start = array->data;
    return run_and_keep(view, key, transfer, error);
}

mbd_status mbd_view_store(mbd_view *view, int64_t first, int64_t count, const void *structs,
                          mbd_error *error) {
    MBD_REQUIRE(view, error);
    return move_array(view, &(caller_array){(uint8_t *)structs, first, count, MBD_FROM, -1}, error);
}

mbd_status mbd_view_load(const mbd_view *view, int64_t first, int64_t count, void *structs,
                         mbd_error *error) {
    MBD_REQUIRE(view, error);
    return move_array(view, &(caller_array){structs, first, count, MBD_TO, -1}, error);
}

mbd_status mbd_view_pack(mbd_view *view, int field, int64_t first, int64_t count,
                         const void *values, mbd_error *error) {
    MBD_REQUIRE(view, error);
    MBD_TRY(mbd_check_field(view->info.layout, field, error));
    return move_array(view, &(caller_array){(uint8_t *)values, first, count, MBD_FROM, field},
                      error);
}

mbd_status mbd_view_unpack(const mbd_view *view, int field, int64_t first, int64_t count,
                           void *values, mbd_error *error) {
    MBD_REQUIRE(view, error);
    MBD_TRY(mbd_check_field(view->info.layout, field, error));
    return move_array(view, &(caller_array){values, first, count, MBD_TO, field}, error);
}
