/* safetensors: a u64 length, that many bytes of JSON, then the tensors' bytes with no gaps. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/arith.h"
#include "files/json.h"
#include "files/json_reader.h"
#include "files/records.h"

#define METADATA_KEY "__metadata__"
#define BOOLEAN "BOOL"

enum { LENGTH_BYTES = 8, CACHE_LINE = 64 };

static const char *const dtypes[MBD_FORMAT_END] = {
    [MBD_F64] = "F64",
    [MBD_F32] = "F32",
    [MBD_F16] = "F16",
    [MBD_BF16] = "BF16",
    [MBD_FP8_E4M3] = "F8_E4M3",
    [MBD_FP8_E5M2] = "F8_E5M2",
    [MBD_E8M0] = "F8_E8M0",
    [MBD_I64] = "I64",
    [MBD_U64] = "U64",
    [MBD_I32] = "I32",
    [MBD_U32] = "U32",
    [MBD_I16] = "I16",
    [MBD_U16] = "U16",
    [MBD_I8] = "I8",
    [MBD_U8] = "U8",
};

static mbd_status set_dtype(mbd_json_text name, mbd_model *model, mbd_tensor *tensor,
                            mbd_error *error) {
    if (!name.start || memchr(name.start, '\0', name.length))
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "it has no dtype");
    mbd_tensor_info *info = &tensor->info;
    for (mbd_format format = 0; format < MBD_FORMAT_END; format++)
        if (dtypes[format] && mbd_json_text_is(name, dtypes[format])) {
            info->format = format;
            info->stored_type = dtypes[format];
            return MBD_OK;
        }
    tensor->is_boolean = mbd_json_text_is(name, BOOLEAN);
    info->format = tensor->is_boolean ? MBD_U8 : MBD_FORMAT_AUTO;
    info->stored_type = mbd_arena_copy(&model->arena, name.start, name.length);
    return info->stored_type ? MBD_OK : MBD_FAIL_HEADER_MEMORY(error);
}

/* Readers differ on which of two would count, so neither does. */
static mbd_status check_once(bool *seen, mbd_json_text key, mbd_error *error) {
    if (*seen)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "duplicate key '%.*s'", (int)key.length,
                        key.start);
    *seen = true;
    return MBD_OK;
}

static mbd_status read_fields(mbd_json_reader *in, mbd_model *model, mbd_tensor *tensor,
                              int64_t range[2], mbd_error *error) {
    mbd_tensor_info *info = &tensor->info;
    mbd_json_text key, dtype = {0};
    bool has_dtype = false, has_shape = false, has_range = false;
    int range_count = 0;
    const bool is_object = mbd_json_enter_object(in);
    while (is_object && mbd_json_next_member(in, &key)) {
        if (mbd_json_text_is(key, "dtype")) {
            MBD_TRY(check_once(&has_dtype, key, error));
            (void)mbd_json_take_text(in, &dtype);
        } else if (mbd_json_text_is(key, "shape")) {
            MBD_TRY(check_once(&has_shape, key, error));
            info->rank = mbd_json_take_sizes(in, MBD_MAX_RANK, info->shape);
        } else if (mbd_json_text_is(key, "data_offsets")) {
            MBD_TRY(check_once(&has_range, key, error));
            range_count = mbd_json_take_sizes(in, 2, range);
        } else {
            mbd_json_skip(in);
        }
    }
    MBD_TRY(set_dtype(dtype, model, tensor, error));
    if (info->rank > MBD_MAX_RANK)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "it has %d axes, and the limit is %d",
                        info->rank, MBD_MAX_RANK);
    if (!has_shape || info->rank < 0)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "its shape is not a list of whole numbers from 0 to 2^63 - 1");
    if (range_count != 2 || range[0] > range[1])
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "its data_offsets are not a start and an end, in that order and from 0 to "
                        "2^63 - 1");
    return MBD_OK;
}

static mbd_status read_tensor(mbd_json_reader *in, mbd_cursor data, mbd_model *model,
                              mbd_tensor *tensor, mbd_error *error) {
    mbd_tensor_info *info = &tensor->info;
    int64_t range[2] = {0};
    MBD_TRY(read_fields(in, model, tensor, range, error));
    info->bytes = range[1] - range[0];

    mbd_rows rows = {.bytes = info->bytes}; /* an unknown type is taken at its word */
    if (mbd_shape_values(info->rank, info->shape) < 0 ||
        (info->format && !mbd_shape_rows(info->format, info->rank, info->shape, &rows)))
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "its shape overflows 64 bits");
    if (rows.bytes != info->bytes)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "its shape in %s takes %" PRId64
                        " bytes, but its data_offsets span %" PRId64,
                        info->stored_type, rows.bytes, info->bytes);
    if ((size_t)range[1] > data.left)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "it ends at byte %" PRId64 " of the data, but there are only %zu: the file "
                        "is truncated",
                        range[1], data.left);
    tensor->data = data.at + range[0];
    return MBD_OK;
}

static mbd_status read_metadata(mbd_json_reader *in, const char *path, mbd_model *model,
                                mbd_error *error) {
    if (mbd_json_take_null(in))
        return MBD_OK;
    if (!mbd_json_enter_object(in))
        return MBD_FAIL(error, MBD_ERROR_CONTENT, METADATA_KEY " is not an object");
    for (mbd_json_text key, value; mbd_json_next_member(in, &key);) {
        if (!mbd_json_take_text(in, &value))
            return MBD_FAIL(error, MBD_ERROR_CONTENT, "the metadata '%.*s' is not a string",
                            (int)key.length, key.start);
        const mbd_metadata entry = {
            .type = MBD_VALUE_STRING, .value = value.start, .size = value.length, .path = path};
        MBD_TRY(mbd_model_add_metadata(model, key.start, key.length, entry, error));
    }
    return MBD_OK;
}

/* The tensors must cover the data exactly. That is also what exposes a wrong header length, which
 * would otherwise shift every value. */
static mbd_status check_coverage(mbd_tensor *const *sorted, mbd_cursor data, mbd_error *error) {
    const uint8_t *end = data.at;
    const char *previous = NULL;
    for (; *sorted; sorted++) {
        const mbd_tensor *tensor = *sorted;
        if (tensor->info.bytes == 0)
            continue;
        if (tensor->data < end)
            return MBD_FAIL(error, MBD_ERROR_CONTENT, "tensors '%s' and '%s' overlap", previous,
                            tensor->info.name);
        if (tensor->data > end)
            return MBD_FAIL(error, MBD_ERROR_CONTENT,
                            "the %td bytes before tensor '%s' belong to no tensor",
                            tensor->data - end, tensor->info.name);
        end += tensor->info.bytes;
        previous = tensor->info.name;
    }
    if (end != data.at + data.left)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "the last %td bytes belong to no tensor",
                        data.at + data.left - end);
    return MBD_OK;
}

static mbd_status read_entries(mbd_json_reader *in, const char *path, mbd_cursor data,
                               mbd_model *model, mbd_error *error) {
    bool has_metadata = false;
    for (mbd_json_text name; mbd_json_next_member(in, &name);) {
        if (mbd_json_text_is(name, METADATA_KEY)) {
            MBD_TRY(check_once(&has_metadata, name, error));
            MBD_TRY(read_metadata(in, path, model, error));
            continue;
        }
        mbd_tensor *tensor;
        MBD_TRY(mbd_model_add_tensor(model, name.start, name.length, path, &tensor, error));
        const mbd_status status = read_tensor(in, data, model, tensor, error);
        if (status != MBD_OK) {
            mbd_error_prefix(error, "tensor '%s'", tensor->info.name);
            return status;
        }
    }
    return MBD_OK;
}

static mbd_status read_file(const mbd_mapping *file, mbd_model *model, mbd_error *error) {
    mbd_cursor cursor = {.at = file->data, .left = (size_t)file->size};
    const uint64_t length = mbd_cursor_number(&cursor, LENGTH_BYTES);
    if (cursor.overrun)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "the file is truncated: %" PRId64 " bytes cannot hold a safetensors header",
                        file->size);
    const uint8_t *text = mbd_cursor_take(&cursor, length);
    if (!text)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "the header claims %" PRIu64 " bytes, but the file has %" PRId64
                        ": it is truncated, or is not safetensors",
                        length, file->size);
    const size_t first = model->tensor_count;
    mbd_json_reader in;
    MBD_TRY(mbd_json_reader_open(&in, text, length, "the header", error));
    mbd_status status = read_entries(&in, file->path, cursor, model, error);
    MBD_TRY(mbd_json_reader_close(&in, status, "the header", error));
    mbd_tensor **sorted = mbd_tensors_by_address(model, first);
    status = sorted ? check_coverage(sorted, cursor, error) : MBD_FAIL_HEADER_MEMORY(error);
    free(sorted);
    return status;
}

/* There may be no gaps, so alignment comes from the order: first the tensors whose size is a
 * multiple of 64 bytes, then those of 32, and so on. */
static mbd_status place(const mbd_contents *contents, int64_t *end, mbd_error *error) {
    *end = 0;
    for (int64_t step = CACHE_LINE; step > 0; step /= 2)
        for (size_t i = 0; i < contents->entry_count; i++) {
            const int64_t bits = contents->entries[i].tensor.info.bytes | CACHE_LINE;
            if ((bits & -bits) == step)
                MBD_TRY(mbd_entry_place(&contents->entries[i], 1, end, error));
        }
    return MBD_OK;
}

static json_t *describe(const mbd_entry *entry) {
    const mbd_tensor_info *info = &entry->tensor.info;
    const char *dtype = entry->tensor.is_boolean ? BOOLEAN
                        : info->format           ? dtypes[info->format]
                                                 : info->stored_type;
    mbd_rows rows;
    json_t *shape;
    if (entry->is_disguised && mbd_shape_rows(info->format, info->rank, info->shape, &rows)) {
        dtype = dtypes[MBD_U8];
        shape = mbd_json_sizes(2, (const int64_t[]){rows.count, rows.row_bytes});
    } else {
        shape = mbd_json_sizes(info->rank, info->shape);
    }
    const int64_t range[] = {entry->offset, entry->offset + info->bytes};
    return json_pack("{sssoso}", "dtype", dtype, "shape", shape, "data_offsets",
                     mbd_json_sizes(2, range));
}

static mbd_status add_metadata(const mbd_contents *contents, json_t *metadata, json_t *types,
                               mbd_error *error) {
    for (size_t i = 0; i < contents->metadata_count; i++) {
        const mbd_metadata *entry = &contents->metadata[i];
        json_t *text;
        json_t *type;
        MBD_TRY(mbd_metadata_to_text(entry, &text, &type, error));
        const mbd_status typed = type ? mbd_json_set(types, entry->key, type, error) : MBD_OK;
        MBD_TRY(mbd_json_set(metadata, entry->key, text, error));
        MBD_TRY(typed);
    }
    json_t *keys;
    MBD_TRY(mbd_records_make(contents, types, &keys, error));
    const bool added = json_object_update(metadata, keys) == 0;
    json_decref(keys);
    return added ? MBD_OK : MBD_FAIL_HEADER_MEMORY(error);
}

static mbd_status fill_header(const mbd_contents *contents, json_t *header, mbd_error *error) {
    json_t *metadata = json_object();
    MBD_TRY(mbd_json_set(header, METADATA_KEY, metadata, error));
    for (size_t i = 0; i < contents->entry_count; i++) {
        mbd_entry *entry = &contents->entries[i];
        const mbd_tensor_info *info = &entry->tensor.info;
        entry->is_disguised = info->format && !dtypes[info->format];
        MBD_TRY(mbd_json_set(header, info->name, describe(entry), error));
    }
    json_t *types = json_object();
    const mbd_status status = add_metadata(contents, metadata, types, error);
    json_decref(types);
    if (json_object_size(metadata) == 0)
        json_object_del(header, METADATA_KEY);
    return status;
}

static mbd_status lay_out(const mbd_contents *contents, mbd_buffer *header, int64_t *size,
                          mbd_error *error) {
    MBD_TRY(place(contents, size, error));
    json_t *object = json_object();
    const mbd_status status = fill_header(contents, object, error);
    mbd_buffer_fill(header, 0, LENGTH_BYTES);
    if (status == MBD_OK)
        mbd_json_write(object, header);
    json_decref(object);
    MBD_TRY(status);
    /* Slots lie inside sectors only if the first begins at one. */
    const bool has_slots = contents->entry_count > 0 && contents->entries[0].tensor.slots;
    mbd_buffer_fill(header, ' ', -header->size % (has_slots ? 4096 : CACHE_LINE));
    if (header->failed)
        return MBD_FAIL_HEADER_MEMORY(error);
    const size_t length = header->size - LENGTH_BYTES;
    if (length > MBD_MAX_JSON_BYTES)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "the header would have %zu bytes, and safetensors allows %d", length,
                        MBD_MAX_JSON_BYTES);
    mbd_store_u64(header->data, length);
    return mbd_contents_shift(contents, header->size, size, error);
}

const mbd_container mbd_safetensors = {"safetensors", ".safetensors", read_file, lay_out};
