/* Making a table of a model's tensors: pieces are joined, and scales applied. */
#include <stdlib.h>

#include "base/options.h"
#include "files/selection.h"
#include "files/siblings.h"
#include "table/disk.h"
#include "table/file.h"

enum { FP4_BYTES_PER_SCALE = 16 };

/* Passes a status on, naming the tensor if it is a failure. */
static mbd_status blame(mbd_status status, const char *role, const mbd_tensor *tensor,
                        mbd_error *error) {
    if (status != MBD_OK)
        mbd_error_prefix(error, "%s '%s'", role, tensor->info.name);
    return status;
}

static mbd_status describe(const mbd_tensor *tensor, mbd_format wanted, mbd_array *array,
                           mbd_error *error) {
    const mbd_tensor_info *info = &tensor->info;
    if (!tensor->data)
        return MBD_FAIL(error, MBD_ERROR_NOT_FOUND,
                        "it lies in another shard, %s: open the model's folder or index",
                        info->path);
    const mbd_format format = info->format || !wanted ? info->format : tensor->opaque;
    mbd_rows rows;
    if (!format || !mbd_shape_rows(format, info->rank, info->shape, &rows))
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "it is stored as %s, which %s",
                        info->stored_type,
                        tensor->opaque ? "does not say what the bytes hold: name their format"
                                       : "membound does not decode");
    *array = info->rank == 1 && rows.width != 1
                 ? mbd_matrix(tensor->data, format, rows.count, rows.width)
                 : mbd_array_dense(tensor->data, format, info->rank, info->shape);
    array->big_endian = tensor->big_endian;
    if (tensor->column_major) {
        int64_t stride = mbd_format_row_bytes(format, 1);
        for (int axis = 0; axis < info->rank; axis++) {
            array->strides[axis] = stride;
            stride *= info->shape[axis];
        }
    }
    return MBD_OK;
}

static mbd_status wrap_slots(const mbd_tensor *tensor, const mbd_wrap_options *options,
                             mbd_table **table, mbd_error *error) {
    const mbd_slots *slots = tensor->slots;
    mbd_table_info like = {.format = slots->format,
                           .rank = slots->rank,
                           .width = slots->width,
                           .scale_block = {1, slots->scale_block}};
    memcpy(like.shape, slots->shape, sizeof like.shape);
    if ((options->format && options->format != like.format) ||
        (options->width && options->width != like.width))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "it is packed for disk as %s of width %" PRId64
                        ", and cannot be read as anything else",
                        mbd_format_name(like.format), like.width);
    MBD_TRY(mbd_table_of_slots(
        &like, slots->scale_format,
        (mbd_strided_rows){tensor->data, tensor->info.shape[1], tensor->info.shape[0]}, table,
        error));
    if (slots->scale_is_shared)
        mbd_slots_share_scale(*table);
    return MBD_OK;
}

static mbd_status wrap(const mbd_file *file, const mbd_tensor *tensor, mbd_format format,
                       int64_t width, mbd_table **table, mbd_error *error) {
    mbd_wrap_options options = MBD_WRAP_OPTIONS_INIT;
    options.format = format;
    options.width = width;
    mbd_array array;
    MBD_TRY(describe(tensor, format, &array, error));
    MBD_TRY(tensor->slots ? wrap_slots(tensor, &options, table, error)
                          : mbd_table_wrap(&array, &options, table, error));
    /* Only the count of references changes. */
    mbd_table_set_origin(*table, (mbd_origin *)&file->origin);
    return MBD_OK;
}

/* MXFP4 is saved as plain bytes of two values each, with one exponent for 32 values. */
static bool looks_like_mxfp4(const mbd_table_info *table, const mbd_table_info *scale) {
    return (table->format == MBD_I8 || table->format == MBD_U8) &&
           (scale->format == MBD_U8 || scale->format == MBD_E8M0) &&
           table->width == scale->width * FP4_BYTES_PER_SCALE;
}

/* The options' block comes first, then the file's record, then config.json's tile if it fits. */
static const int64_t *choose_block(const mbd_model *model, const mbd_tensor *tensor,
                                   const mbd_open_options *options, const mbd_table_info *table,
                                   const mbd_table_info *scale) {
    const int64_t *given = options->scale_block;
    if (given[0] || given[1] ||
        (options->scale &&
         (!tensor->info.scale || strcmp(options->scale, tensor->info.scale) != 0)))
        return given;
    if (tensor->states_scale)
        return tensor->scale_block;
    const int64_t *tile = model->tile;
    if (tile[0] && table->rank == 2 && mbd_divide_up(table->rows, tile[0]) == scale->rows &&
        mbd_divide_up(table->width, tile[1]) == scale->width)
        return tile;
    return given;
}

static mbd_status open_selection(const mbd_file *file, const mbd_selection *selection,
                                 const mbd_open_options *options, mbd_table **table,
                                 mbd_error *error);

/* `tensor` is the table's own, or its first piece. */
static mbd_status apply_scale(const mbd_file *file, const mbd_tensor *tensor,
                              const mbd_selection *scales, const mbd_open_options *options,
                              mbd_table *table, mbd_error *error) {
    const mbd_table_info *info = mbd_table_describe(table);
    const mbd_tensor *first = scales->tensors[0];
    mbd_open_options raw = MBD_OPEN_OPTIONS_INIT;
    raw.scale = "";
    if (mbd_scale_is_exponents(info->format, first->info.format))
        raw.format = MBD_E8M0;
    mbd_table *scale;
    mbd_status status = open_selection(file, scales, &raw, &scale, error);
    if (status != MBD_OK) {
        mbd_error_prefix(error, "its scale");
        return status;
    }
    const mbd_table_info *factors = mbd_table_describe(scale);
    const int64_t *block = choose_block(&file->model, tensor, options, info, factors);
    if (!block[1] && !options->format && !options->scale && looks_like_mxfp4(info, factors)) {
        mbd_table_close(scale);
        status = MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                          "an exponent for every 16 bytes shows packed MXFP4, which membound does "
                          "not decode");
    } else {
        status = mbd_table_set_scale(table, scale, block, error);
    }
    return blame(status, "its scale", first, error);
}

static mbd_status apply_sibling(const mbd_file *file, const mbd_tensor *tensor,
                                const mbd_open_options *options, mbd_table *table,
                                mbd_error *error) {
    const mbd_tensor *scale = tensor->scale;
    return apply_scale(file, tensor, &(mbd_selection){.tensors = &scale, .count = 1}, options,
                       table, error);
}

/* Refuses a tensor whose siblings would make its values wrong. An empty scale name asks for the
 * stored values, and naming a sibling as the scale explains it. */
static mbd_status check_siblings(const mbd_tensor *tensor, const mbd_selection *selection,
                                 const char *scale_name, mbd_error *error) {
    if (scale_name && !*scale_name)
        return MBD_OK;
    const mbd_tensor *signs[] = {tensor->sign, tensor->second_sign};
    for (size_t i = 0; i < MBD_COUNT(signs); i++)
        if (signs[i] && (!scale_name || strcmp(scale_name, signs[i]->info.name) != 0))
            return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                            "'%s' shows a quantisation that membound does not decode (an empty "
                            "scale name gives the values as stored)",
                            signs[i]->info.name);
    if (scale_name)
        return MBD_OK;
    if (tensor->second_scale)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "both '%s' and '%s' could be its scale, so name the one to use",
                        tensor->scale->info.name, tensor->second_scale->info.name);
    const mbd_tensor *first = selection->tensors[0];
    if (!tensor->scale != !first->scale || tensor->shares_scale != first->shares_scale)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "of it and '%s', only one has a scale of its own",
                        first->info.name);
    if (tensor->scale && tensor->shares_scale && !selection->is_pieced &&
        mbd_shape_values(tensor->scale->info.rank, tensor->scale->info.shape) != 1)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "it is one piece of the table that '%s' scales: name the pieces' common "
                        "prefix",
                        tensor->scale->info.name);
    return MBD_OK;
}

/* The caller closes *part, after a failure too. */
static mbd_status open_part(const mbd_file *file, const mbd_selection *selection, size_t index,
                            const mbd_open_options *options, mbd_table **part, mbd_error *error) {
    const mbd_tensor *tensor = selection->tensors[index];
    MBD_TRY(check_siblings(tensor, selection, options->scale, error));
    if (tensor->slots && (options->scale || tensor->scale))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "it is packed for disk with whatever scale it has, and takes no other");
    MBD_TRY(wrap(file, tensor, options->format, options->width, part, error));
    if (options->scale || !tensor->scale || tensor->shares_scale)
        return MBD_OK;
    return apply_sibling(file, tensor, options, *part, error);
}

static mbd_status join_parts(const mbd_file *file, const mbd_selection *selection,
                             const mbd_open_options *options, mbd_table **table, mbd_error *error) {
    mbd_table **parts = calloc(selection->count, sizeof(mbd_table *));
    if (!parts)
        return MBD_FAIL_MEMORY(error, selection->count * sizeof(mbd_table *));
    mbd_status status = MBD_OK;
    for (size_t i = 0; status == MBD_OK && i < selection->count; i++)
        status = blame(open_part(file, selection, i, options, &parts[i], error), "tensor",
                       selection->tensors[i], error);
    if (status == MBD_OK && selection->count == 1) {
        *table = parts[0];
        parts[0] = NULL;
    } else if (status == MBD_OK) {
        status =
            blame(mbd_table_join((const mbd_table *const *)parts, selection->count, table, error),
                  "the pieces that start with", selection->tensors[0], error);
    }
    for (size_t i = 0; i < selection->count; i++)
        mbd_table_close(parts[i]);
    free(parts);
    return status;
}

/* Applies a scale that is for the whole table, and not for one of its pieces. */
static mbd_status scale_whole(const mbd_file *file, const mbd_tensor *first,
                              const mbd_open_options *options, mbd_table *table, mbd_error *error) {
    if (!options->scale)
        return first->shares_scale ? apply_sibling(file, first, options, table, error) : MBD_OK;
    if (!*options->scale)
        return MBD_OK;
    mbd_selection scales;
    MBD_TRY(mbd_select(&file->model, options->scale, NULL, &scales, error));
    const mbd_status status = apply_scale(file, first, &scales, options, table, error);
    free(scales.tensors);
    return status;
}

static mbd_status open_selection(const mbd_file *file, const mbd_selection *selection,
                                 const mbd_open_options *options, mbd_table **table,
                                 mbd_error *error) {
    *table = NULL;
    MBD_TRY(join_parts(file, selection, options, table, error));
    const mbd_tensor *first = selection->tensors[0];
    const mbd_status status = scale_whole(file, first, options, *table, error);
    if (status != MBD_OK) {
        mbd_table_close(*table);
        *table = NULL;
    }
    return blame(status, "tensor", first, error);
}

mbd_status mbd_tensor_open(const mbd_file *file, const mbd_tensor *tensor, bool scaled,
                           mbd_table **table, mbd_error *error) {
    mbd_open_options options = MBD_OPEN_OPTIONS_INIT;
    options.scale = scaled ? NULL : "";
    return open_selection(file, &(mbd_selection){.tensors = &tensor, .count = 1}, &options, table,
                          error);
}

mbd_status mbd_file_map_table(const mbd_file *file, const mbd_open_options *given,
                              mbd_open_options *options, mbd_table **mapped, mbd_error *error) {
    MBD_REQUIRE(file, error);
    MBD_READ_OPTIONS(*options, given, error);
    mbd_selection selection;
    MBD_TRY(mbd_select(&file->model, options->tensor, options->scale, &selection, error));
    const mbd_status status = open_selection(file, &selection, options, mapped, error);
    free(selection.tensors);
    if (status != MBD_OK)
        mbd_error_prefix(error, "%s", file->model.path);
    return status;
}

mbd_status mbd_file_place_table(const mbd_file *file, const mbd_open_options *options,
                                mbd_table *mapped, mbd_table **table, mbd_error *error) {
    mbd_status status = mbd_file_require_present(file, mapped, error);
    if (status != MBD_OK || !options->memory)
        return mbd_table_hand_over(mapped, status, table);
    status = mbd_table_put_on_disk(mapped, file->model.shards, file->model.shard_count, options,
                                   table, error);
    mbd_table_close(mapped);
    if (status != MBD_OK)
        mbd_error_prefix(error, "%s", file->model.path);
    return status;
}

mbd_status mbd_file_table(const mbd_file *file, const mbd_open_options *given, mbd_table **table,
                          mbd_error *error) {
    MBD_REQUIRE(table, error);
    *table = NULL;
    mbd_open_options options = MBD_OPEN_OPTIONS_INIT;
    mbd_table *mapped = NULL;
    MBD_TRY(mbd_file_map_table(file, given, &options, &mapped, error));
    return mbd_file_place_table(file, &options, mapped, table, error);
}

mbd_status mbd_table_open(const char *path, const mbd_open_options *options, mbd_table **table,
                          mbd_error *error) {
    MBD_REQUIRE(table, error);
    *table = NULL;
    mbd_file *file;
    MBD_TRY(mbd_file_open(path, &file, error));
    const mbd_status status = mbd_file_table(file, options, table, error);
    mbd_file_close(file);
    return status;
}
