/* Checking a call for bags. reduce.c does the work. */
#include <math.h>

#include "table/cold.h"
#include "table/record.h"
#include "table/reduce.h"
#include "table/resident.h"

static bool has_offsets(const mbd_bag_options *options) {
    return options->offsets.format != MBD_FORMAT_AUTO;
}

static mbd_status check_offset_values(mbd_ids offsets, int64_t id_count, mbd_error *error) {
    int64_t previous = 0;
    for (int64_t i = 0; i < offsets.count; i++) {
        const int64_t offset = mbd_id_at(offsets, i);
        if (i == 0 && offset != 0)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "the first offset is %" PRId64 ", but must be 0", offset);
        if (offset < previous)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "offset %" PRId64 " at position %" PRId64 " is less than the %" PRId64
                            " before it",
                            offset, i, previous);
        if (offset > id_count)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "offset %" PRId64 " at position %" PRId64
                            " is past the end of the %" PRId64 " ids",
                            offset, i, id_count);
        previous = offset;
    }
    return MBD_OK;
}

static mbd_status count_bags(mbd_ids ids, const mbd_bag_options *options, int64_t *bags,
                             mbd_error *error) {
    if (has_offsets(options)) {
        *bags = options->offsets.count - options->include_last_offset;
        if (*bags < 0 || (options->offsets.count == 0 && ids.count > 0))
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "there are no offsets, but the first must be 0");
        return MBD_OK;
    }
    *bags = options->bags;
    if (options->include_last_offset)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "include_last_offset needs offsets");
    if (*bags < 0 || (*bags ? ids.count % *bags : ids.count) != 0)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "%" PRId64 " ids do not make %" PRId64 " bags of one size", ids.count,
                        *bags);
    return MBD_OK;
}

mbd_format mbd_bag_weight_format(const mbd_table *table) {
    const bool takes_f64 = table && table->info.value_format != MBD_F32 &&
                           (!table->resident || mbd_is_delegated(table));
    return takes_f64 ? MBD_F64 : MBD_F32;
}

static mbd_status plan_bags(const mbd_table *table, mbd_ids ids, const mbd_bag_options *options,
                            mbd_result *result, mbd_error *error) {
    MBD_REQUIRE(table, error);
    if (options->mode != MBD_BAG_SUM && options->mode != MBD_BAG_MEAN &&
        options->mode != MBD_BAG_MAX)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "mode %d is not sum, mean or max",
                        options->mode);
    if (options->weights && options->mode == MBD_BAG_MAX)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "weights go with sum and mean, not with max");
    *result = (mbd_result){.width = table->info.width, .format = table->info.value_format};
    if (mbd_is_integer(result->format) && (options->weights || options->mode == MBD_BAG_MEAN))
        result->format = MBD_F64;
    const mbd_format weights = options->weights ? options->weight_format : MBD_FORMAT_AUTO;
    if (weights != MBD_FORMAT_AUTO && weights != MBD_F32 && weights != mbd_bag_weight_format(table))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "this table's weights must be f32%s, not %s",
                        mbd_bag_weight_format(table) == MBD_F64 ? " or f64" : "",
                        mbd_format_name(weights));
    return count_bags(ids, options, &result->count, error);
}

/* Setting the defaults only to copy over them would take a quarter of a short call's time. */
MBD_INLINE mbd_status complete_options(const mbd_bag_options **options, mbd_bag_options *room,
                                       mbd_error *error) {
    if (*options && (*options)->size == sizeof *room)
        return MBD_OK;
    *room = (mbd_bag_options)MBD_BAG_OPTIONS_INIT;
    MBD_READ_OPTIONS(*room, *options, error);
    *options = room;
    return MBD_OK;
}

mbd_status mbd_bag_result(const mbd_table *table, mbd_ids ids, const mbd_bag_options *options,
                          mbd_result *result, mbd_error *error) {
    MBD_REQUIRE(result, error);
    mbd_bag_options room;
    MBD_TRY(complete_options(&options, &room, error));
    return plan_bags(table, ids, options, result, error);
}

/* Kernels multiply a weight by a row's scale and bias before its codes. With a vast weight that can
 * overflow where the weighted value does not, or make NaN of an infinity. */
static bool must_decode(const mbd_table *table, const float *weights, int64_t count) {
    if (!weights || !(table->scale || mbd_formats[table->info.format].kind == MBD_KIND_QUANTISED))
        return false;
    int vast = 0;
    for (int64_t i = 0; i < count; i++)
        vast |= fabsf(weights[i]) > 0x1p32F;
    return vast;
}

mbd_status mbd_bag(const mbd_table *table, mbd_ids ids, const mbd_bag_options *options, void *out,
                   mbd_error *error) {
    mbd_bag_options room;
    MBD_TRY(complete_options(&options, &room, error));
    mbd_result result;
    MBD_TRY(plan_bags(table, ids, options, &result, error));
    mbd_buffer output;
    MBD_TRY(mbd_check_output(table, out, result, &output, error));
    MBD_TRY(mbd_check_ids("the ids", ids, output, error));
    if (options->weights)
        MBD_TRY(mbd_check_input("the weights", options->weights, ids.count, 1,
                                options->weight_format == MBD_F64 ? MBD_F64 : MBD_F32, output,
                                error));
    if (has_offsets(options)) {
        MBD_TRY(mbd_check_ids("the offsets", options->offsets, output, error));
        if (!mbd_arrays_on_device(options->queue))
            MBD_TRY(check_offset_values(options->offsets, ids.count, error));
    }
    if (mbd_is_for_device(table, options->queue))
        return mbd_dispatch_bag((mbd_dispatch){table, options->queue, options->slice},
                                (mbd_bag_call){ids, *options, result, out}, error);
    const float *weights = result.format == MBD_F32 ? options->weights : NULL;
    const mbd_bags bags = {.source = {table, ids, weights, options->has_padding,
                                      options->padding_id, mbd_rows_are_cold(table, &ids),
                                      must_decode(table, weights, ids.count)},
                           .options = options,
                           .result = result,
                           .fixed_size = ids.count / mbd_max(result.count, 1),
                           .out = out,
                           .are_parts = false};
    const int64_t ids_in_use = mbd_bag_start(&bags, result.count);
    mbd_record_lookups(&bags.source, ids_in_use, options->slice);
    if (table->info.width == 0)
        return mbd_check_id_values(&bags.source, 0, ids_in_use, error);
    return mbd_table_conclude(table, mbd_reduce_bags(&bags, error), error);
}
