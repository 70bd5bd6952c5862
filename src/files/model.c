#include "files/model.h"

#include <stdlib.h>

#include "base/arith.h"
#include "files/names.h"

void mbd_model_free(mbd_model *model) {
    for (size_t i = 0; i < model->shard_count; i++)
        mbd_mapping_close(&model->shards[i]);
    free(model->shards);
    free(model->relatives);
    free(model->tensors);
    free(model->by_name);
    free(model->metadata);
    mbd_arena_free(&model->arena);
    *model = (mbd_model){0};
}

mbd_status mbd_model_check(const mbd_model *model, bool look, mbd_error *error) {
    const char *faulted = model->alarm;
    if (!faulted && !look)
        return MBD_OK;
    for (size_t i = 0; i < model->shard_count; i++)
        MBD_TRY(mbd_mapping_check(&model->shards[i], error));
    if (faulted)
        return MBD_FAIL_IO(error, 0, "%s shrank or could not be read while it was in use", faulted);
    return MBD_OK;
}

bool mbd_model_includes(const mbd_model *model, const char *path) {
    mbd_identity identity;
    if (!mbd_identify(path, &identity))
        return false;
    for (size_t i = 0; i < model->shard_count; i++)
        if (mbd_same_file(identity, model->shards[i].identity))
            return true;
    for (size_t i = 0; i < model->relative_count; i++)
        if (mbd_same_file(identity, model->relatives[i]))
            return true;
    return false;
}

mbd_names mbd_model_names(const mbd_model *model) {
    return (mbd_names){.tensors = model->by_name, .count = model->tensor_count};
}

/* Among a few siblings the first letter mostly decides, and saves a call. */
static int compare_rest(mbd_names names, size_t index, const char *text, size_t length) {
    const char *rest = names.tensors[index]->info.name + names.matched;
    return length && *rest != *text ? (unsigned char)*rest - (unsigned char)*text
                                    : strncmp(rest, text, length);
}

/* How many of the names sort before the text, or with `inclusive` not after it. */
static size_t count_before(mbd_names names, const char *text, size_t length, bool inclusive) {
    size_t low = 0;
    size_t high = names.count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        const int order = compare_rest(names, middle, text, length);
        if (order < 0 || (inclusive && order == 0))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

mbd_names mbd_names_narrow(mbd_names names, const char *text, size_t length) {
    const size_t first = count_before(names, text, length, false);
    names.tensors += first;
    names.count -= first;
    const bool any = names.count && compare_rest(names, 0, text, length) == 0;
    return (mbd_names){names.tensors, any ? count_before(names, text, length, true) : 0,
                       names.matched + length};
}

mbd_names mbd_names_around(mbd_names all, size_t index, size_t length) {
    const char *name = all.tensors[index]->info.name;
    size_t before = 1, after = 1;
    while (before <= index && compare_rest(all, index - before, name, length) == 0)
        before *= 2;
    while (index + after < all.count && compare_rest(all, index + after, name, length) == 0)
        after *= 2;
    const size_t first = before <= index ? index - before + 1 : 0;
    const size_t end = index + after < all.count ? index + after : all.count;
    return mbd_names_narrow((mbd_names){all.tensors + first, end - first, 0}, name, length);
}

mbd_tensor *mbd_names_find(mbd_names names, const char *rest) {
    const mbd_names found = mbd_names_narrow(names, rest, strlen(rest) + 1);
    return found.count ? found.tensors[0] : NULL;
}

mbd_metadata *mbd_model_metadata(const mbd_model *model, size_t first, const char *key) {
    for (size_t i = first; i < model->metadata_count; i++)
        if (model->metadata[i].key && strcmp(model->metadata[i].key, key) == 0)
            return &model->metadata[i];
    return NULL;
}

static mbd_status copy_name(mbd_model *model, const char *name, size_t length, const char **copy,
                            mbd_error *error) {
    *copy = mbd_arena_copy(&model->arena, name, length);
    if (!*copy)
        return MBD_FAIL_MEMORY(error, length);
    if (strlen(*copy) != length)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "the name that begins '%s' holds a NUL byte",
                        *copy);
    return MBD_OK;
}

mbd_status mbd_model_add_tensor(mbd_model *model, const char *name, size_t length, const char *path,
                                mbd_tensor **tensor, mbd_error *error) {
    if (model->tensor_count == MBD_MAX_TENSORS)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "a model may hold at most %d tensors",
                        MBD_MAX_TENSORS);
    MBD_TRY(copy_name(model, name, length, &name, error));
    mbd_tensor *tensors = mbd_grow(model->tensors, model->tensor_count, sizeof *tensors);
    if (!tensors)
        return MBD_FAIL_HEADER_MEMORY(error);
    model->tensors = tensors;
    *tensor = &tensors[model->tensor_count++];
    **tensor = (mbd_tensor){.info = {.name = name, .path = path}};
    return MBD_OK;
}

mbd_status mbd_model_add_metadata(mbd_model *model, const char *key, size_t length,
                                  mbd_metadata entry, mbd_error *error) {
    if (model->metadata_count == MBD_MAX_KEYS)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "a model may hold at most %d metadata keys",
                        MBD_MAX_KEYS);
    MBD_TRY(copy_name(model, key, length, &entry.key, error));
    if (!mbd_metadata_describe(&entry, &model->arena))
        return MBD_FAIL_HEADER_MEMORY(error);
    mbd_metadata *entries = mbd_grow(model->metadata, model->metadata_count, sizeof *entries);
    if (!entries)
        return MBD_FAIL_HEADER_MEMORY(error);
    model->metadata = entries;
    entries[model->metadata_count++] = entry;
    return MBD_OK;
}

/* Equal names keep the files' order, here and among keys. */
static int compare_names(const void *left, const void *right) {
    const mbd_tensor *a = *(mbd_tensor *const *)left;
    const mbd_tensor *b = *(mbd_tensor *const *)right;
    const int order = strcmp(a->info.name, b->info.name);
    return order ? order : (a > b) - (a < b);
}

static int compare_keys(const void *left, const void *right) {
    const mbd_metadata *a = *(mbd_metadata *const *)left;
    const mbd_metadata *b = *(mbd_metadata *const *)right;
    const int order = strcmp(a->key, b->key);
    return order ? order : (a > b) - (a < b);
}

/* Most writers sort a file's names. */
static bool is_in_order(const mbd_tensor *tensors, size_t count) {
    for (size_t i = 1; i < count; i++)
        if (strcmp(tensors[i - 1].info.name, tensors[i].info.name) >= 0)
            return false;
    return true;
}

static mbd_status index_names(mbd_model *model, mbd_error *error) {
    const size_t count = model->tensor_count;
    model->by_name = calloc(count + 1, sizeof(mbd_tensor *));
    if (!model->by_name)
        return MBD_FAIL_HEADER_MEMORY(error);
    for (size_t i = 0; i < count; i++) {
        model->by_name[i] = &model->tensors[i];
        model->listed += model->tensors[i].data != NULL;
    }
    if (is_in_order(model->tensors, count))
        return MBD_OK;
    qsort(model->by_name, count, sizeof(mbd_tensor *), compare_names);
    for (size_t i = 1; i < count; i++) {
        const mbd_tensor_info *a = &model->by_name[i - 1]->info;
        const mbd_tensor_info *b = &model->by_name[i]->info;
        if (strcmp(a->name, b->name) != 0)
            continue;
        if (a->path == b->path)
            return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s: duplicate tensor name '%s'", a->path,
                            a->name);
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "both %s and %s hold a tensor named '%s', so they are not one model",
                        a->path, b->path, a->name);
    }
    return MBD_OK;
}

/* Shards usually repeat each other's metadata. Where one differs, its key gains the file's name. */
static mbd_status merge_sorted(mbd_model *model, mbd_metadata **sorted, size_t count,
                               mbd_error *error) {
    for (size_t first = 0, i = 1; i < count; i++) {
        const mbd_metadata *kept = sorted[first];
        mbd_metadata *entry = sorted[i];
        if (strcmp(kept->key, entry->key) != 0) {
            first = i;
        } else if (entry->path == sorted[i - 1]->path) {
            return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s: duplicate metadata key '%s'",
                            entry->path, entry->key);
        } else if (entry->type == kept->type && entry->size == kept->size &&
                   memcmp(entry->value, kept->value, kept->size) == 0) {
            entry->key = NULL;
        } else {
            entry->key =
                mbd_arena_format(&model->arena, "%s@%s", entry->key, mbd_file_name(entry->path));
            if (!entry->key)
                return MBD_FAIL_HEADER_MEMORY(error);
        }
    }
    return MBD_OK;
}

static void remove_dropped_metadata(mbd_model *model) {
    size_t count = 0;
    for (size_t i = 0; i < model->metadata_count; i++)
        if (model->metadata[i].key)
            model->metadata[count++] = model->metadata[i];
    model->metadata_count = count;
}

mbd_status mbd_model_index(mbd_model *model, mbd_error *error) {
    MBD_TRY(index_names(model, error));
    remove_dropped_metadata(model);
    const size_t count = model->metadata_count;
    mbd_metadata **sorted = calloc(count + 1, sizeof(mbd_metadata *));
    if (!sorted)
        return MBD_FAIL_HEADER_MEMORY(error);
    for (size_t i = 0; i < count; i++)
        sorted[i] = &model->metadata[i];
    qsort(sorted, count, sizeof(mbd_metadata *), compare_keys);
    const mbd_status status = merge_sorted(model, sorted, count, error);
    free(sorted);
    remove_dropped_metadata(model);
    return status;
}

int64_t mbd_shape_values(int rank, const int64_t *shape) {
    int64_t values = 1;
    bool is_empty = false;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0 || !mbd_multiply(values, mbd_max(shape[axis], 1), &values))
            return -1;
        is_empty |= shape[axis] == 0;
    }
    return is_empty ? 0 : values;
}

bool mbd_shape_rows(mbd_format format, int rank, const int64_t *shape, mbd_rows *rows) {
    if (mbd_shape_values(rank, shape) < 0)
        return false;
    const bool is_one_row = rank == 0 || (rank == 1 && mbd_format_row_bytes(format, 1) < 0);
    rows->count = is_one_row ? 1 : shape[0];
    rows->width =
        is_one_row ? mbd_shape_values(rank, shape) : mbd_shape_values(rank - 1, shape + 1);
    rows->row_bytes = mbd_format_row_bytes(format, rows->width);
    return rows->row_bytes >= 0 && mbd_multiply(rows->count, rows->row_bytes, &rows->bytes);
}
