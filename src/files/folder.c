#include "files/folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "files/container.h"
#include "files/names.h"

/* The first kind that a folder has is its model. */
typedef enum kind {
    USUAL_INDEX,
    USUAL_FILE,
    OTHER_INDEX,
    MODEL_FILE, /* safetensors or GGUF */
    ARRAY,
    UNREADABLE, /* opened only for the advice that its refusal gives */
    UNRELATED,
} kind;

static kind kind_of(const char *name) {
    if (name[0] == '.')
        return UNRELATED;
    if (strcmp(name, MBD_USUAL_INDEX) == 0)
        return USUAL_INDEX;
    if (strcmp(name, "model.safetensors") == 0)
        return USUAL_FILE;
    if (mbd_ends_with(name, MBD_INDEX_ENDING))
        return OTHER_INDEX;
    const mbd_container *container = mbd_container_named(name);
    if (container)
        return container == &mbd_npy ? ARRAY : MODEL_FILE;
    const bool is_pickle = mbd_ends_with(name, ".pt") || mbd_ends_with(name, ".pth") ||
                           (mbd_ends_with(name, ".bin") && strstr(name, "pytorch_model"));
    return is_pickle || mbd_ends_with(name, ".npz") ? UNREADABLE : UNRELATED;
}

/* Lists the entries of the best kind. */
static mbd_status scan(DIR *listing, const char *folder, mbd_arena *arena, mbd_paths *paths,
                       kind *best, mbd_error *error) {
    const char *slash = mbd_ends_with(folder, "/") ? "" : "/";
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry)
            return errno ? MBD_FAIL_IO(error, errno, "cannot list %s", folder) : MBD_OK;
        const kind found = entry->d_type == DT_DIR ? UNRELATED : kind_of(entry->d_name);
        if (found == UNRELATED || found > *best)
            continue;
        if (found < *best)
            paths->count = 0;
        *best = found;
        const char *path = mbd_arena_format(arena, "%s%s%s", folder, slash, entry->d_name);
        const char **items = path ? mbd_grow(paths->items, paths->count, sizeof *items) : NULL;
        if (!items)
            return MBD_FAIL_HEADER_MEMORY(error);
        paths->items = items;
        items[paths->count++] = path;
    }
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* With no index, only their names show that numbered shards are all there. */
static mbd_status check_neighbours(const mbd_paths *paths, const char *path, mbd_arena *arena,
                                   mbd_error *error) {
    mbd_part part;
    if (!mbd_part_parse(path, &part))
        return MBD_OK;
    const char *next = mbd_part_path(arena, &part, part.number % part.count + 1);
    if (!next)
        return MBD_FAIL_HEADER_MEMORY(error);
    if (!bsearch(&next, paths->items, paths->count, sizeof next, compare_paths))
        return MBD_FAIL_IO(error, ENOENT, "the shard %s is missing", next);
    return MBD_OK;
}

static bool are_parts_of_one(const char *a, const char *b) {
    mbd_part first;
    mbd_part second;
    return mbd_part_parse(a, &first) && mbd_part_parse(b, &second) && first.stem == second.stem &&
           strncmp(a, b, (size_t)first.stem) == 0 && strcmp(first.tail, second.tail) == 0;
}

mbd_status mbd_folder_choose(const char *folder, mbd_arena *arena, mbd_paths *chosen,
                             mbd_error *error) {
    *chosen = (mbd_paths){0};
    DIR *listing = opendir(folder);
    if (!listing)
        return MBD_FAIL_IO(error, errno, "cannot list %s", folder);
    kind best = UNRELATED;
    const mbd_status status = scan(listing, folder, arena, chosen, &best, error);
    closedir(listing);
    MBD_TRY(status);
    if (chosen->count == 0)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "the folder %s holds no .safetensors, .gguf or .npy file", folder);
    qsort(chosen->items, chosen->count, sizeof *chosen->items, compare_paths);

    mbd_name_list models = {0};
    bool all_safetensors = true;
    for (size_t i = 0; i < chosen->count; i++) {
        const char *path = chosen->items[i];
        all_safetensors &= mbd_container_named(path) == &mbd_safetensors;
        if (i == 0 || !are_parts_of_one(chosen->items[i - 1], path))
            mbd_name_list_add(&models, mbd_file_name(path));
    }
    if (all_safetensors) {
        for (size_t i = 0; i < chosen->count; i++)
            MBD_TRY(check_neighbours(chosen, chosen->items[i], arena, error));
        return MBD_OK;
    }
    if (models.count > 1 && best != UNREADABLE)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the folder %s holds %zu models, so name one: %s", folder, models.count,
                        models.text);
    chosen->count = 1;
    return MBD_OK;
}
