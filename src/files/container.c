#include "files/container.h"

#include <stdlib.h>
#include <strings.h>

#include "base/arith.h"
#include "files/names.h"

const mbd_container *mbd_container_named(const char *path) {
    static const mbd_container *const containers[] = {&mbd_safetensors, &mbd_gguf, &mbd_npy};
    const char *ending = strrchr(path, '.');
    for (size_t i = 0; ending && i < MBD_COUNT(containers); i++)
        if (strcasecmp(ending, containers[i]->ending) == 0)
            return containers[i];
    return NULL;
}

static bool starts_with(const mbd_mapping *file, const char *text) {
    return (size_t)file->size >= strlen(text) && memcmp(file->data, text, strlen(text)) == 0;
}

/* The first character that is not white space or a byte-order mark, or 0. */
static int first_character(const mbd_mapping *file) {
    for (int64_t i = starts_with(file, "\xef\xbb\xbf") ? 3 : 0; i < mbd_min(file->size, 64); i++)
        if (!file->data[i] || !strchr(" \t\r\n", file->data[i]))
            return file->data[i];
    return 0;
}

/* What the file is and what to do about it, if it is something that we know but do not read. */
static const char *other_kind(const mbd_mapping *file) {
    static const char pickle[] = "a PyTorch checkpoint or other pickle, which cannot be read in "
                                 "place or safely: use the model's .safetensors files, or make one "
                                 "with safetensors.torch.save_file";
    if (starts_with(file, "version https://git-lfs"))
        return "a Git LFS pointer, not the file itself: run 'git lfs pull'";
    if (starts_with(file, "PK\3\4"))
        return memmem(file->data, (size_t)mbd_min(file->size, 256), ".npy", 4)
                   ? "a .npz archive: unzip it and open one of its .npy files"
                   : pickle;
    if (file->size >= 2 && file->data[0] == 0x80 && file->data[1] >= 2 && file->data[1] <= 5)
        return pickle;
    if (starts_with(file, "<!") || starts_with(file, "<html"))
        return "a web page, not a model: download the file again";
    if (starts_with(file, "lmgg") || starts_with(file, "fmgg") || starts_with(file, "tjgg"))
        return "in a ggml format from before GGUF: convert it with llama.cpp";
    return NULL;
}

mbd_status mbd_container_recognise(const mbd_mapping *file, const mbd_container **container,
                                   mbd_error *error) {
    if (file->size == 0)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s is empty", file->path);
    *container = NULL;
    if (starts_with(file, "GGUF"))
        *container = &mbd_gguf;
    else if (starts_with(file, "\x93NUMPY"))
        *container = &mbd_npy;
    /* safetensors has no magic: it starts with a length, whose low bytes can look like anything. */
    else if (file->size > 8 && file->data[8] == '{' && mbd_load_u32(file->data + 4) == 0)
        *container = &mbd_safetensors;
    if (*container)
        return MBD_OK;

    const char *kind = other_kind(file);
    if (kind)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s is %s", file->path, kind);
    *container = mbd_container_named(file->path);
    if (*container || first_character(file) == '{' || mbd_ends_with(file->path, ".json"))
        return MBD_OK;
    return MBD_FAIL(error, MBD_ERROR_CONTENT,
                    "%s is not a safetensors, GGUF or .npy file, nor a shard index", file->path);
}

mbd_status mbd_check_rows(const mbd_tensor_info *info, mbd_error *error) {
    mbd_rows rows;
    if (info->format && !mbd_shape_rows(info->format, info->rank, info->shape, &rows))
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "its shape overflows 64 bits");
    return MBD_OK;
}

static mbd_status too_large(mbd_error *error) {
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the file would be larger than 2^63 bytes");
}

mbd_status mbd_entry_place(mbd_entry *entry, int64_t alignment, int64_t *end, mbd_error *error) {
    entry->offset = *end;
    if (!mbd_add(*end, entry->tensor.info.bytes, end) || !mbd_add(*end, alignment - 1, end))
        return too_large(error);
    *end -= *end % alignment;
    return MBD_OK;
}

mbd_status mbd_contents_shift(const mbd_contents *contents, size_t header_size, int64_t *end,
                              mbd_error *error) {
    if (!mbd_add(*end, (int64_t)header_size, end))
        return too_large(error);
    for (size_t i = 0; i < contents->entry_count; i++)
        contents->entries[i].offset += (int64_t)header_size;
    return MBD_OK;
}

static int compare_addresses(const void *left, const void *right) {
    const mbd_tensor *a = *(mbd_tensor *const *)left;
    const mbd_tensor *b = *(mbd_tensor *const *)right;
    if (a->data != b->data)
        return a->data < b->data ? -1 : 1;
    return (a->info.bytes > b->info.bytes) - (a->info.bytes < b->info.bytes);
}

mbd_tensor **mbd_tensors_by_address(const mbd_model *model, size_t first) {
    const size_t count = model->tensor_count - first;
    mbd_tensor **sorted = calloc(count + 1, sizeof(mbd_tensor *));
    if (!sorted)
        return NULL;
    for (size_t i = 0; i < count; i++)
        sorted[i] = &model->tensors[first + i];
    qsort(sorted, count, sizeof(mbd_tensor *), compare_addresses);
    return sorted;
}
