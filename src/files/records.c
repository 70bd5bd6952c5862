#include "files/records.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "files/json.h"

#define VERSION "1"
#define VERSION_KEY "membound.version"
#define TENSORS_KEY "membound.tensors"
#define TYPES_KEY "membound.types"

static mbd_status read_format(const json_t *record, const char *key, mbd_format *format,
                              mbd_error *error) {
    const char *name = json_string_value(json_object_get(record, key));
    if (!name)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "it names no %s", key);
    if (mbd_format_parse(name, format, NULL) != MBD_OK)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "this membound has no format '%s'", name);
    return MBD_OK;
}

static mbd_status apply_format(mbd_tensor_info *info, const json_t *record, mbd_error *error) {
    mbd_format format;
    MBD_TRY(read_format(record, "format", &format, error));
    const char *name = mbd_format_name(format);
    if (info->format != format && info->format != MBD_U8 && info->format != MBD_I8)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s cannot be stored as %s", name,
                        info->stored_type);
    info->format = format;
    memset(info->shape, 0, sizeof info->shape);
    info->rank = mbd_json_read_sizes(json_object_get(record, "shape"), MBD_MAX_RANK, info->shape);
    mbd_rows rows;
    if (info->rank < 0 || !mbd_shape_rows(format, info->rank, info->shape, &rows))
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "its shape is not one that %s can have", name);
    if (rows.bytes != info->bytes)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "it describes %" PRId64 " bytes, but the tensor has %" PRId64, rows.bytes,
                        info->bytes);
    return MBD_OK;
}

static mbd_status apply_slots(mbd_model *model, mbd_tensor *tensor, const json_t *record,
                              mbd_error *error) {
    const mbd_tensor_info *info = &tensor->info;
    mbd_slots slots = {0};
    MBD_TRY(read_format(record, "format", &slots.format, error));
    slots.rank = mbd_json_read_sizes(json_object_get(record, "shape"), MBD_MAX_RANK, slots.shape);
    mbd_rows rows;
    bool fits = info->format == MBD_U8 && info->rank == 2 && info->bytes > 0 && slots.rank >= 0 &&
                mbd_shape_rows(slots.format, slots.rank, slots.shape, &rows) &&
                rows.count == info->shape[0] && rows.count == (slots.rank ? slots.shape[0] : 1) &&
                rows.width > 0 && rows.row_bytes <= info->shape[1];
    if (fits && json_object_get(record, "scale_format")) {
        MBD_TRY(read_format(record, "scale_format", &slots.scale_format, error));
        slots.scale_block = json_integer_value(json_object_get(record, "scale_block"));
        slots.scale_is_shared = json_is_true(json_object_get(record, "scale_is_shared"));
        fits = mbd_format_describe(slots.scale_format)->plain &&
               mbd_format_describe(slots.format)->kind != MBD_KIND_QUANTISED &&
               slots.scale_block > 0 && slots.scale_block <= rows.width &&
               mbd_format_row_bytes(slots.scale_format,
                                    mbd_divide_up(rows.width, slots.scale_block)) <=
                   info->shape[1] - rows.row_bytes;
    }
    if (!fits)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "its slots do not fit the tensor's bytes");
    slots.width = rows.width;
    tensor->slots = (const void *)mbd_arena_copy(&model->arena, &slots, sizeof slots);
    return tensor->slots ? MBD_OK : MBD_FAIL_HEADER_MEMORY(error);
}

static mbd_status apply_record(mbd_model *model, mbd_tensor *tensor, const json_t *record,
                               mbd_error *error) {
    if (!json_is_object(record))
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "it is not an object");
    if (json_object_get(record, "format") || json_object_get(record, "shape"))
        MBD_TRY(apply_format(&tensor->info, record, error));

    if (json_object_get(record, "slots"))
        MBD_TRY(apply_slots(model, tensor, json_object_get(record, "slots"), error));

    const json_t *scale = json_object_get(record, "scale");
    tensor->states_scale = scale != NULL;
    if (!scale || json_is_null(scale))
        return MBD_OK;
    const json_t *block = json_object_get(record, "scale_block");
    if (!json_is_string(scale) ||
        (block && mbd_json_read_sizes(block, 2, tensor->scale_block) != 2))
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "its scale must be a name, and its scale_block two sizes");
    tensor->info.scale =
        mbd_arena_copy(&model->arena, json_string_value(scale), json_string_length(scale));
    return tensor->info.scale ? MBD_OK : MBD_FAIL_HEADER_MEMORY(error);
}

/* Parses and drops a key. *object stays NULL if the file does not have it. */
static mbd_status take_object(mbd_model *model, size_t first_key, const char *key, json_t **object,
                              mbd_error *error) {
    mbd_metadata *entry = mbd_model_metadata(model, first_key, key);
    if (!entry)
        return MBD_OK;
    entry->key = NULL;
    return mbd_json_parse(entry->value, entry->size, key, object, error);
}

mbd_status mbd_records_apply(mbd_model *model, size_t first_tensor, size_t first_key,
                             mbd_error *error) {
    mbd_metadata *version = mbd_model_metadata(model, first_key, VERSION_KEY);
    if (version) {
        if (strcmp(version->text, VERSION) != 0)
            return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                            VERSION_KEY " is '%s', but this membound reads only " VERSION,
                            version->text);
        version->key = NULL;
    }
    json_t *records = NULL;
    json_t *types = NULL;
    mbd_status status = take_object(model, first_key, TENSORS_KEY, &records, error);
    if (status == MBD_OK)
        status = take_object(model, first_key, TYPES_KEY, &types, error);
    if (status == MBD_OK && !version != !(records || types))
        status = MBD_FAIL(error, MBD_ERROR_CONTENT, "the membound.* metadata is incomplete");

    for (size_t i = first_tensor; records && status == MBD_OK && i < model->tensor_count; i++) {
        mbd_tensor *tensor = &model->tensors[i];
        const json_t *record = json_object_get(records, tensor->info.name);
        if (record && (status = apply_record(model, tensor, record, error)) != MBD_OK)
            mbd_error_prefix(error, "the record of '%s' in " TENSORS_KEY, tensor->info.name);
    }
    for (size_t i = first_key; types && status == MBD_OK && i < model->metadata_count; i++) {
        mbd_metadata *entry = &model->metadata[i];
        const json_t *type = entry->key ? json_object_get(types, entry->key) : NULL;
        if (type)
            status = mbd_metadata_restore(entry, type, &model->arena, error);
    }
    json_decref(records);
    json_decref(types);
    return status;
}

static mbd_status add_slots(json_t *record, const mbd_slots *slots, mbd_error *error) {
    json_t *object = json_object();
    MBD_TRY(mbd_json_set(record, "slots", object, error));
    MBD_TRY(mbd_json_set(object, "format", json_string(mbd_format_name(slots->format)), error));
    MBD_TRY(mbd_json_set(object, "shape", mbd_json_sizes(slots->rank, slots->shape), error));
    if (!slots->scale_format)
        return MBD_OK;
    MBD_TRY(mbd_json_set(object, "scale_format", json_string(mbd_format_name(slots->scale_format)),
                         error));
    if (slots->scale_is_shared)
        MBD_TRY(mbd_json_set(object, "scale_is_shared", json_true(), error));
    return mbd_json_set(object, "scale_block", json_integer(slots->scale_block), error);
}

static mbd_status add_record(json_t *records, const mbd_entry *entry, mbd_error *error) {
    const mbd_tensor *tensor = &entry->tensor;
    const mbd_tensor_info *info = &tensor->info;
    json_t *record = json_object();
    MBD_TRY(mbd_json_set(records, info->name, record, error));
    if (entry->is_disguised) {
        MBD_TRY(mbd_json_set(record, "format", json_string(mbd_format_name(info->format)), error));
        MBD_TRY(mbd_json_set(record, "shape", mbd_json_sizes(info->rank, info->shape), error));
    }
    if (tensor->slots)
        MBD_TRY(add_slots(record, tensor->slots, error));
    if (tensor->states_scale)
        MBD_TRY(mbd_json_set(record, "scale", info->scale ? json_string(info->scale) : json_null(),
                             error));
    if (tensor->states_scale && info->scale)
        MBD_TRY(mbd_json_set(record, "scale_block", mbd_json_sizes(2, tensor->scale_block), error));
    return MBD_OK;
}

static mbd_status add_key(json_t *keys, const char *key, const json_t *object, mbd_error *error) {
    if (json_object_size(object) == 0)
        return MBD_OK;
    if (json_object_size(keys) == 0)
        MBD_TRY(mbd_json_set(keys, VERSION_KEY, json_string(VERSION), error));
    mbd_buffer text = {0};
    mbd_json_write(object, &text);
    json_t *value = text.failed ? NULL : json_stringn((const char *)text.data, text.size);
    free(text.data);
    return mbd_json_set(keys, key, value, error);
}

mbd_status mbd_records_make(const mbd_contents *contents, const json_t *types, json_t **keys,
                            mbd_error *error) {
    json_t *records = json_object();
    *keys = json_object();
    mbd_status status = MBD_OK;
    for (size_t i = 0; status == MBD_OK && i < contents->entry_count; i++) {
        const mbd_entry *entry = &contents->entries[i];
        if (entry->is_disguised || entry->tensor.states_scale || entry->tensor.slots)
            status = add_record(records, entry, error);
    }
    if (status == MBD_OK)
        status = add_key(*keys, TENSORS_KEY, records, error);
    if (status == MBD_OK)
        status = add_key(*keys, TYPES_KEY, types, error);
    json_decref(records);
    if (status != MBD_OK) {
        json_decref(*keys);
        *keys = NULL;
    }
    return status;
}
