/* GGUF: counts, typed metadata, tensor records, then each tensor's bytes at an aligned offset. */
#include "files/gguf.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/arith.h"
#include "files/records.h"

#define MAGIC "GGUF"

enum {
    VERSION = 3,
    DEFAULT_ALIGNMENT = 32,
    MAX_ALIGNMENT = 1 << 24,
    MAX_HEADER_BYTES = 1 << 28,
    GGML_MAX_RANK = 4,
    SMALLEST_KEY_BYTES = 13,
    SMALLEST_TENSOR_BYTES = 24,
    UNKNOWN_SIZE = -1,
};

/* The specification asks for a multiple of 8 and ggml for a power of two, so either will do. */
static mbd_status read_alignment(const mbd_metadata *entry, int64_t *alignment, mbd_error *error) {
    *alignment = DEFAULT_ALIGNMENT;
    if (entry && (!mbd_metadata_integer(entry, alignment) || *alignment < 1 ||
                  *alignment > MAX_ALIGNMENT || (*alignment % 8 && 8 % *alignment)))
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        MBD_GGUF_ALIGNMENT " is '%s', not a power of two or multiple of 8 up to %d",
                        entry->text, MAX_ALIGNMENT);
    return MBD_OK;
}

typedef struct reader {
    const mbd_mapping *file;
    mbd_model *model;
    mbd_cursor cursor;
} reader;

static mbd_status check_overrun(const reader *in, mbd_error *error) {
    if (!in->cursor.overrun)
        return MBD_OK;
    if (in->file->size > MAX_HEADER_BYTES)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "the header runs past the limit of %d bytes",
                        MAX_HEADER_BYTES);
    return MBD_FAIL(error, MBD_ERROR_CONTENT,
                    "the header runs past the file's %" PRId64 " bytes: it is truncated or damaged",
                    in->file->size);
}

static mbd_status read_name(reader *in, const char **name, size_t *length, mbd_error *error) {
    *length = mbd_cursor_number(&in->cursor, 8);
    *name = (const char *)mbd_cursor_take(&in->cursor, *length);
    return check_overrun(in, error);
}

static mbd_status read_key(reader *in, mbd_error *error) {
    const char *key;
    size_t length;
    MBD_TRY(read_name(in, &key, &length, error));
    mbd_metadata entry = {.path = in->file->path};
    mbd_status status = mbd_metadata_read(&in->cursor, &entry, error);
    if (status == MBD_OK)
        status = check_overrun(in, error);
    if (status == MBD_OK)
        return mbd_model_add_metadata(in->model, key, length, entry, error);
    mbd_error_prefix(error, "metadata '%.*s'", (int)length, key);
    return status;
}

static mbd_status measure(mbd_tensor_info *info, mbd_ggml_type type, mbd_error *error) {
    const int64_t values = mbd_shape_values(info->rank, info->shape);
    const int64_t last_axis = info->rank ? info->shape[info->rank - 1] : 1;
    info->bytes = values ? UNKNOWN_SIZE : 0;
    if (values < 0 || (type.block_bytes &&
                       !mbd_multiply(values / type.block_values, type.block_bytes, &info->bytes)))
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "its shape overflows 64 bits");
    if (type.block_bytes && last_axis % type.block_values)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "its rows have %" PRId64 " values, but %s comes in blocks of %d", last_axis,
                        type.name, type.block_values);
    return mbd_check_rows(info, error);
}

/* Leaves `data` as far into the file as the tensor is into the data, whose start is not known
 * until every record has been read. */
static mbd_status read_tensor_fields(reader *in, mbd_tensor *tensor, mbd_error *error) {
    mbd_tensor_info *info = &tensor->info;
    const uint64_t rank = mbd_cursor_number(&in->cursor, 4);
    if (rank > MBD_MAX_RANK)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "it has %" PRIu64 " axes, and the limit is %d",
                        rank, MBD_MAX_RANK);
    info->rank = (int)rank;
    for (int axis = info->rank - 1; axis >= 0; axis--)
        info->shape[axis] = (int64_t)mbd_cursor_number(&in->cursor, 8);
    tensor->ggml_type = (uint32_t)mbd_cursor_number(&in->cursor, 4);
    const uint64_t offset = mbd_cursor_number(&in->cursor, 8);
    MBD_TRY(check_overrun(in, error));

    const mbd_ggml_type type = mbd_ggml_type_numbered(tensor->ggml_type);
    info->format = type.format;
    info->stored_type =
        type.name ? type.name
                  : mbd_arena_format(&in->model->arena, "type %" PRIu32, tensor->ggml_type);
    if (!info->stored_type)
        return MBD_FAIL_HEADER_MEMORY(error);
    if (offset > (uint64_t)in->file->size)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "its offset is %" PRIu64 ", but the file has %" PRId64
                        " bytes: it is truncated",
                        offset, in->file->size);
    tensor->data = in->file->data + offset;
    return measure(info, type, error);
}

static mbd_status read_tensor(reader *in, mbd_error *error) {
    const char *name;
    size_t length;
    mbd_tensor *tensor;
    MBD_TRY(read_name(in, &name, &length, error));
    MBD_TRY(mbd_model_add_tensor(in->model, name, length, in->file->path, &tensor, error));
    const mbd_status status = read_tensor_fields(in, tensor, error);
    if (status != MBD_OK)
        mbd_error_prefix(error, "tensor '%s'", tensor->info.name);
    return status;
}

/* Goes from the last tensor to the first, so that each knows where its room ends. */
static mbd_status locate(const reader *in, mbd_tensor *const *sorted, size_t count,
                         int64_t alignment, mbd_error *error) {
    const mbd_mapping *file = in->file;
    const int64_t start = mbd_round_up(in->cursor.at - file->data, alignment);
    const char *next = NULL;
    int64_t end = file->size - start;
    while (count--) {
        mbd_tensor_info *info = &sorted[count]->info;
        const int64_t offset = sorted[count]->data - file->data;
        if (info->bytes == 0)
            continue;
        if (offset % alignment)
            return MBD_FAIL(error, MBD_ERROR_CONTENT,
                            "tensor '%s' has offset %" PRId64 ", not a multiple of %" PRId64,
                            info->name, offset, alignment);
        if (info->bytes == UNKNOWN_SIZE)
            info->bytes = mbd_max(end - offset, 1);
        if (info->bytes > end - offset && next)
            return MBD_FAIL(error, MBD_ERROR_CONTENT, "tensors '%s' and '%s' overlap", info->name,
                            next);
        if (info->bytes > end - offset)
            return MBD_FAIL(error, MBD_ERROR_CONTENT,
                            "tensor '%s' takes %" PRId64 " bytes from byte %" PRId64
                            ", but the file has %" PRId64 ": it is truncated",
                            info->name, info->bytes, start + offset, file->size);
        sorted[count]->data += start;
        next = info->name;
        end = offset;
    }
    return MBD_OK;
}

static mbd_status read_version(reader *in, mbd_error *error) {
    const uint8_t *magic = mbd_cursor_take(&in->cursor, 4);
    if (magic && memcmp(magic, MAGIC, 4) != 0)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "it does not start with the magic " MAGIC);
    const uint32_t version = (uint32_t)mbd_cursor_number(&in->cursor, 4);
    MBD_TRY(check_overrun(in, error));
    if (version && __builtin_bswap32(version) <= VERSION)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "it is a big-endian GGUF file: convert it with gguf-convert-endian");
    if (version < 2 || version > VERSION)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "it is GGUF version %" PRIu32 ", and membound reads versions 2 and 3",
                        version);
    return MBD_OK;
}

static mbd_status read_file(const mbd_mapping *file, mbd_model *model, mbd_error *error) {
    reader in = {file, model, {file->data, (size_t)mbd_min(file->size, MAX_HEADER_BYTES), false}};
    MBD_TRY(read_version(&in, error));
    const uint64_t tensors = mbd_cursor_number(&in.cursor, 8);
    const uint64_t keys = mbd_cursor_number(&in.cursor, 8);
    MBD_TRY(check_overrun(&in, error));
    if (tensors > MBD_MAX_TENSORS || keys > MBD_MAX_KEYS)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "the header claims %" PRIu64 " tensors and %" PRIu64
                        " keys, and the limits are %d and %d",
                        tensors, keys, MBD_MAX_TENSORS, MBD_MAX_KEYS);
    in.cursor.overrun =
        tensors * SMALLEST_TENSOR_BYTES + keys * SMALLEST_KEY_BYTES > in.cursor.left;
    MBD_TRY(check_overrun(&in, error));

    const size_t first_key = model->metadata_count;
    const size_t first_tensor = model->tensor_count;
    for (uint64_t i = 0; i < keys; i++)
        MBD_TRY(read_key(&in, error));
    for (uint64_t i = 0; i < tensors; i++)
        MBD_TRY(read_tensor(&in, error));
    int64_t alignment;
    MBD_TRY(read_alignment(mbd_model_metadata(model, first_key, MBD_GGUF_ALIGNMENT), &alignment,
                           error));
    mbd_tensor **sorted = mbd_tensors_by_address(model, first_tensor);
    const mbd_status status =
        sorted ? locate(&in, sorted, tensors, alignment, error) : MBD_FAIL_HEADER_MEMORY(error);
    free(sorted);
    return status;
}

static void write_string(mbd_buffer *out, const void *text, size_t length) {
    mbd_buffer_add_number(out, length, 8);
    mbd_buffer_add(out, text, length);
}

static void write_key(mbd_buffer *out, const char *key, mbd_value_type type, const void *value,
                      size_t size) {
    write_string(out, key, strlen(key));
    mbd_buffer_add_number(out, type, 4);
    if (type == MBD_VALUE_STRING)
        write_string(out, value, size);
    else
        mbd_buffer_add(out, value, size);
}

/* Whether ggml has both the format and the shape. */
static bool is_native(const mbd_tensor_info *info) {
    if (!info->format)
        return true;
    const int type = mbd_ggml_type_of(info->format);
    return type >= 0 && info->rank >= 1 && info->rank <= GGML_MAX_RANK &&
           info->shape[info->rank - 1] % mbd_ggml_type_numbered((uint32_t)type).block_values == 0;
}

static void write_tensor(mbd_buffer *out, const mbd_entry *entry) {
    mbd_tensor_info stored = entry->tensor.info;
    mbd_rows rows;
    if (entry->is_disguised && mbd_shape_rows(stored.format, stored.rank, stored.shape, &rows)) {
        const bool is_raw = mbd_ggml_type_of(stored.format) < 0;
        stored.format = is_raw ? MBD_I8 : stored.format;
        stored.rank = 2;
        stored.shape[0] = rows.count;
        stored.shape[1] = is_raw ? rows.row_bytes : rows.width;
    }
    write_string(out, stored.name, strlen(stored.name));
    mbd_buffer_add_number(out, (uint64_t)stored.rank, 4);
    for (int axis = stored.rank - 1; axis >= 0; axis--)
        mbd_buffer_add_number(out, (uint64_t)stored.shape[axis], 8);
    mbd_buffer_add_number(
        out, stored.format ? (uint32_t)mbd_ggml_type_of(stored.format) : entry->tensor.ggml_type,
        4);
    mbd_buffer_add_number(out, (uint64_t)entry->offset, 8);
}

static mbd_status lay_out(const mbd_contents *contents, mbd_buffer *header, int64_t *size,
                          mbd_error *error) {
    int64_t alignment = DEFAULT_ALIGNMENT;
    for (size_t i = 0; i < contents->metadata_count; i++)
        if (strcmp(contents->metadata[i].key, MBD_GGUF_ALIGNMENT) == 0)
            MBD_TRY(read_alignment(&contents->metadata[i], &alignment, error));
    /* ggml wants the tensors in the order of their records, with the last one padded too. */
    *size = 0;
    for (size_t i = 0; i < contents->entry_count; i++) {
        mbd_entry *entry = &contents->entries[i];
        entry->is_disguised = !is_native(&entry->tensor.info);
        MBD_TRY(mbd_entry_place(entry, alignment, size, error));
    }
    json_t *records;
    MBD_TRY(mbd_records_make(contents, NULL, &records, error));

    mbd_buffer_add(header, MAGIC, 4);
    mbd_buffer_add_number(header, VERSION, 4);
    mbd_buffer_add_number(header, contents->entry_count, 8);
    mbd_buffer_add_number(header, contents->metadata_count + json_object_size(records), 8);
    for (size_t i = 0; i < contents->metadata_count; i++) {
        const mbd_metadata *entry = &contents->metadata[i];
        write_key(header, entry->key, entry->type, entry->value, entry->size);
    }
    const char *key;
    const json_t *text;
    json_object_foreach(records, key, text) {
        write_key(header, key, MBD_VALUE_STRING, json_string_value(text), json_string_length(text));
    }
    json_decref(records);
    for (size_t i = 0; i < contents->entry_count; i++)
        write_tensor(header, &contents->entries[i]);
    if (header->size > MAX_HEADER_BYTES)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "the header would have %zu bytes, and the limit is %d", header->size,
                        MAX_HEADER_BYTES);
    const int64_t used = (int64_t)header->size;
    mbd_buffer_fill(header, 0, (size_t)(mbd_round_up(used, alignment) - used));
    if (header->failed)
        return MBD_FAIL_HEADER_MEMORY(error);
    return mbd_contents_shift(contents, header->size, size, error);
}

const mbd_container mbd_gguf = {"gguf", ".gguf", read_file, lay_out};
