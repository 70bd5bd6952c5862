/* From a path to all the files of its model: shard indexes, split GGUF files and folders. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/options.h"
#include "files/folder.h"
#include "files/gguf.h"
#include "files/json.h"
#include "files/names.h"
#include "files/outline.h"
#include "files/records.h"
#include "files/siblings.h"

/* Takes over the mapping. */
static mbd_status read_shard(mbd_model *model, mbd_mapping *file, mbd_error *error) {
    mbd_mapping *shards = mbd_grow(model->shards, model->shard_count, sizeof *shards);
    if (!shards) {
        mbd_mapping_close(file);
        return MBD_FAIL_HEADER_MEMORY(error);
    }
    model->shards = shards;
    shards[model->shard_count++] = *file;
    const size_t first_tensor = model->tensor_count;
    const size_t first_key = model->metadata_count;
    mbd_status status = model->container->read(file, model, error);
    if (status == MBD_OK)
        status = mbd_records_apply(model, first_tensor, first_key, error);
    if (status != MBD_OK)
        mbd_error_prefix(error, "%s", file->path);
    return status;
}

/* `path` lies in the model's arena, and is NULL if memory ran out. */
static mbd_status map_file(mbd_model *model, const char *path, mbd_mapping *file,
                           const mbd_container **container, mbd_error *error) {
    if (!path)
        return MBD_FAIL_HEADER_MEMORY(error);
    MBD_TRY(mbd_mapping_open(path, &model->alarm, file, error));
    const mbd_status status = mbd_container_recognise(file, container, error);
    if (status != MBD_OK)
        mbd_mapping_close(file);
    return status;
}

/* Adds a file that has to be in the model's container. */
static mbd_status add_shard(mbd_model *model, const char *path, mbd_error *error) {
    if (model->shard_count == MBD_MAX_SHARDS)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "%s has more than %d shards", model->path,
                        MBD_MAX_SHARDS);
    mbd_mapping file;
    const mbd_container *container;
    MBD_TRY(map_file(model, path, &file, &container, error));
    if (container == model->container)
        return read_shard(model, &file, error);
    mbd_mapping_close(&file);
    return MBD_FAIL(error, MBD_ERROR_CONTENT, "the shard %s is not a %s file", path,
                    model->container->name);
}

static mbd_status add_relative(mbd_model *model, const char *path, mbd_error *error) {
    mbd_identity *relatives = mbd_grow(model->relatives, model->relative_count, sizeof *relatives);
    if (!relatives)
        return MBD_FAIL_HEADER_MEMORY(error);
    model->relatives = relatives;
    model->relative_count += mbd_identify(path, &relatives[model->relative_count]);
    return MBD_OK;
}

/* Gives NULL if there is no such file. One that is there may change what the values mean, so it is
 * an error if it cannot be read. */
static mbd_status read_optional_json(mbd_model *model, const char *path, json_t **object,
                                     mbd_error *error) {
    *object = NULL;
    if (!path)
        return MBD_FAIL_HEADER_MEMORY(error);
    mbd_identity identity;
    if (!mbd_identify(path, &identity))
        return MBD_OK;
    mbd_mapping file;
    MBD_TRY(mbd_mapping_open(path, &model->alarm, &file, error));
    const mbd_status status = mbd_json_parse(file.data, (size_t)file.size, path, object, error);
    mbd_mapping_close(&file);
    return status;
}

static bool leaves_folder(const char *name) {
    return name[0] == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../");
}

/* Fills `shards`, an object, with each file that the index names and its path. */
static mbd_status list_shards(mbd_model *model, const char *index, json_t *weight_map,
                              json_t *shards, mbd_error *error) {
    if (!json_is_object(weight_map))
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s is not a shard index: it has no weight_map",
                        index);
    const char *tensor;
    const json_t *value;
    json_object_foreach(weight_map, tensor, value) {
        const char *name = json_string_value(value);
        if (!name || leaves_folder(name))
            return MBD_FAIL(error, MBD_ERROR_CONTENT,
                            "%s places '%s' in '%s', which is not a file in its folder", index,
                            tensor, name ? name : "");
        if (!json_object_get(shards, name))
            MBD_TRY(mbd_json_set(shards, name,
                                 json_string_nocheck(mbd_path_beside(&model->arena, index, name)),
                                 error));
    }
    return add_relative(model, index, error);
}

static const char *copy_path(mbd_model *model, const json_t *path) {
    return mbd_arena_copy(&model->arena, json_string_value(path), json_string_length(path));
}

/* Keeps the tensors from `first` on that the index does not place in another shard. Returns how
 * many of them it places here. */
static size_t follow_index(mbd_model *model, size_t first, const char *shard,
                           const json_t *weight_map) {
    size_t count = first;
    size_t placed = 0;
    for (size_t i = first; i < model->tensor_count; i++) {
        const char *name = model->tensors[i].info.name;
        const char *home = json_string_value(json_object_get(weight_map, name));
        if (!home || strcmp(home, shard) == 0) {
            model->tensors[count++] = model->tensors[i];
            placed += home != NULL;
        }
    }
    model->tensor_count = count;
    return placed;
}

/* Leaves in the map only the tensors that the model lacks. */
static void strike_present(const mbd_model *model, json_t *weight_map) {
    for (size_t i = 0; i < model->tensor_count; i++)
        json_object_del(weight_map, model->tensors[i].info.name);
}

/* `name` is the shard's in the index. */
static mbd_status add_indexed_shard(mbd_model *model, const char *name, const char *path,
                                    mbd_error *error) {
    mbd_identity identity;
    if (!path || model->shard_count == MBD_MAX_SHARDS || mbd_identify(path, &identity) ||
        errno != ENOENT) {
        MBD_TRY(add_shard(model, path, error));
        return model->made_outline ? mbd_outline_add(model->made_outline, name,
                                                     &model->shards[model->shard_count - 1], error)
                                   : MBD_OK;
    }
    if (model->made_outline)
        return MBD_OK;
    mbd_mapping file;
    MBD_TRY(mbd_outline_map(model->given_outline, name, path, &file, error));
    model->lacks_shards = true;
    return read_shard(model, &file, error);
}

static mbd_status add_indexed_shards(mbd_model *model, const char *index, json_t *weight_map,
                                     json_t *shards, mbd_error *error) {
    MBD_TRY(list_shards(model, index, weight_map, shards, error));
    size_t placed = 0;
    const char *name;
    const json_t *path;
    json_object_foreach(shards, name, path) {
        const size_t first = model->tensor_count;
        MBD_TRY(add_indexed_shard(model, name, copy_path(model, path), error));
        placed += follow_index(model, first, name, weight_map);
    }
    if (placed == json_object_size(weight_map) || model->made_outline)
        return MBD_OK;
    strike_present(model, weight_map);
    void *missing = json_object_iter(weight_map);
    if (missing)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s places '%s' in %s, which does not hold it",
                        index, json_object_iter_key(missing),
                        json_string_value(json_object_iter_value(missing)));
    return MBD_OK;
}

/* Takes over the mapping. */
static mbd_status load_index(mbd_model *model, mbd_mapping *file, mbd_error *error) {
    const char *path = file->path;
    json_t *index = NULL;
    mbd_status status = mbd_json_parse(file->data, (size_t)file->size, path, &index, error);
    mbd_mapping_close(file);
    MBD_TRY(status);
    model->container = &mbd_safetensors;
    json_t *weight_map = json_object_get(index, "weight_map");
    json_t *shards = json_object();
    status = add_indexed_shards(model, path, weight_map, shards, error);
    json_decref(shards);
    json_decref(index);
    return status;
}

static mbd_status add_absent_tensors(mbd_model *model, const char *index, json_t *weight_map,
                                     json_t *shards, mbd_error *error) {
    MBD_TRY(list_shards(model, index, weight_map, shards, error));
    const char *name;
    const json_t *value;
    json_object_foreach(shards, name, value) {
        MBD_TRY(add_relative(model, json_string_value(value), error));
    }
    strike_present(model, weight_map);
    json_object_foreach(weight_map, name, value) {
        const char *path = copy_path(model, json_object_get(shards, json_string_value(value)));
        if (!path)
            return MBD_FAIL_HEADER_MEMORY(error);
        mbd_tensor *tensor;
        MBD_TRY(mbd_model_add_tensor(model, name, strlen(name), path, &tensor, error));
    }
    return MBD_OK;
}

static bool names_shard(json_t *weight_map, const char *shard) {
    const char *tensor;
    const json_t *value;
    json_object_foreach(weight_map, tensor, value) {
        if (json_is_string(value) && strcmp(json_string_value(value), shard) == 0)
            return true;
    }
    return false;
}

/* With no index to say what the other numbered parts hold, their own headers do. */
static mbd_status note_other_parts(mbd_model *model, const mbd_part *part, mbd_error *error) {
    const size_t own_tensors = model->tensor_count;
    const size_t own_keys = model->metadata_count;
    for (int number = 1; number <= mbd_min(part->count, MBD_MAX_SHARDS); number++) {
        const char *path = mbd_part_path(&model->arena, part, number);
        mbd_identity identity;
        if (number != part->number && (!path || mbd_identify(path, &identity)))
            MBD_TRY(add_shard(model, path, error));
    }
    for (size_t i = own_tensors; i < model->tensor_count; i++)
        model->tensors[i].data = NULL;
    model->metadata_count = own_keys;
    return MBD_OK;
}

/* A shard that is opened by itself still learns from its index what the others hold, so that a
 * scale or a piece that lies in one of them is missed aloud. */
static mbd_status note_other_shards(mbd_model *model, const char *path, mbd_error *error) {
    mbd_part part;
    const bool is_numbered = mbd_part_parse(path, &part);
    const char *index =
        is_numbered ? mbd_arena_format(&model->arena, "%.*s" MBD_INDEX_ENDING, part.stem, path)
                    : mbd_path_beside(&model->arena, path, MBD_USUAL_INDEX);
    json_t *object;
    MBD_TRY(read_optional_json(model, index, &object, error));
    json_t *weight_map = json_object_get(object, "weight_map");
    json_t *shards = json_object();
    mbd_status status = MBD_OK;
    if (names_shard(weight_map, mbd_file_name(path)))
        status = add_absent_tensors(model, index, weight_map, shards, error);
    else if (is_numbered)
        status = note_other_parts(model, &part, error);
    json_decref(shards);
    json_decref(object);
    return status;
}

static int64_t integer_or(const mbd_model *model, size_t first, const char *key, int64_t absent) {
    const mbd_metadata *entry = mbd_model_metadata(model, first, key);
    int64_t number;
    return entry && mbd_metadata_integer(entry, &number) ? number : absent;
}

/* Checks that the part just read is the one its name says, and drops its bookkeeping. */
static mbd_status accept_part(mbd_model *model, size_t first_key, int number, int count,
                              mbd_error *error) {
    const int64_t index = integer_or(model, first_key, MBD_GGUF_SPLIT_NUMBER, number - 1);
    const int64_t total = integer_or(model, first_key, MBD_GGUF_SPLIT_COUNT, count);
    if (index != number - 1 || total != count)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "%s is named as part %d of %d, but has " MBD_GGUF_SPLIT_NUMBER " %" PRId64
                        " (from 0) and " MBD_GGUF_SPLIT_COUNT " %" PRId64,
                        model->shards[model->shard_count - 1].path, number, count, index, total);
    for (size_t i = first_key; number > 1 && i < model->metadata_count; i++) {
        const char *key = model->metadata[i].key;
        if (key && (mbd_gguf_is_split_key(key) || strcmp(key, MBD_GGUF_ALIGNMENT) == 0))
            model->metadata[i].key = NULL;
    }
    return MBD_OK;
}

/* The model holds the file at `path`, which may be any part of a split one. */
static mbd_status add_other_parts(mbd_model *model, const char *path, mbd_error *error) {
    mbd_part part;
    const bool is_numbered = mbd_part_parse(path, &part);
    const int64_t count = integer_or(model, 0, MBD_GGUF_SPLIT_COUNT, is_numbered ? part.count : 1);
    if (count <= 1)
        return MBD_OK;
    if (!is_numbered)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "%s is one of %" PRId64 " parts, and the others cannot be found unless it "
                        "is named like NAME-00001-of-%05" PRId64 ".gguf",
                        path, count, count);
    if (part.number > 1) { /* start again, to have the parts in order */
        mbd_mapping_close(&model->shards[0]);
        model->shard_count = model->tensor_count = model->metadata_count = 0;
    }
    for (int number = 1; number <= part.count; number++) {
        const size_t first_key = number == 1 ? 0 : model->metadata_count;
        if (model->shard_count < (size_t)number)
            MBD_TRY(add_shard(model, mbd_part_path(&model->arena, &part, number), error));
        MBD_TRY(accept_part(model, first_key, number, part.count, error));
    }
    const int64_t found = (int64_t)model->tensor_count;
    const int64_t stated = integer_or(model, 0, MBD_GGUF_SPLIT_TENSORS, found);
    if (stated != found)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "the parts of %s hold %" PRId64 " tensors, but " MBD_GGUF_SPLIT_TENSORS
                        " is %" PRId64,
                        path, found, stated);
    return MBD_OK;
}

static mbd_status load_file(mbd_model *model, const char *path, mbd_error *error) {
    mbd_mapping file;
    MBD_TRY(map_file(model, path, &file, &model->container, error));
    if (!model->container)
        return load_index(model, &file, error);
    MBD_TRY(read_shard(model, &file, error));
    if (model->container == &mbd_gguf)
        return add_other_parts(model, path, error);
    return model->container == &mbd_safetensors ? note_other_shards(model, path, error) : MBD_OK;
}

static mbd_status load_folder(mbd_model *model, mbd_error *error) {
    mbd_paths paths;
    mbd_status status = mbd_folder_choose(model->path, &model->arena, &paths, error);
    if (status == MBD_OK && paths.count == 1) {
        status = load_file(model, paths.items[0], error);
    } else {
        model->container = &mbd_safetensors;
        for (size_t i = 0; status == MBD_OK && i < paths.count; i++)
            status = add_shard(model, paths.items[i], error);
    }
    free(paths.items);
    return status;
}

/* A scale's shape does not always settle the size of its tiles, but a model's config.json does. */
static mbd_status read_tile(mbd_model *model, mbd_error *error) {
    bool is_wanted = false;
    for (size_t i = 0; i < model->listed; i++)
        is_wanted |= model->tensors[i].scale && !model->tensors[i].states_scale;
    if (!is_wanted)
        return MBD_OK;
    json_t *config;
    const char *path = mbd_path_beside(&model->arena, model->shards[0].path, "config.json");
    MBD_TRY(read_optional_json(model, path, &config, error));
    const json_t *section = json_object_get(config, "quantization_config");
    if (!section)
        section = json_object_get(json_object_get(config, "text_config"), "quantization_config");
    int64_t *tile = model->tile;
    if (mbd_json_read_sizes(json_object_get(section, "weight_block_size"), 2, tile) != 2 ||
        !tile[0] || !tile[1])
        tile[0] = tile[1] = 0;
    json_decref(config);
    return MBD_OK;
}

static mbd_status load_headers(mbd_model *model, const char *path, mbd_error *error) {
    model->path = mbd_arena_copy(&model->arena, path, strlen(path));
    if (!model->path)
        return MBD_FAIL_HEADER_MEMORY(error);
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode)
               ? load_folder(model, error)
               : load_file(model, model->path, error);
}

static mbd_status load(mbd_model *model, const char *path, mbd_error *error) {
    MBD_TRY(load_headers(model, path, error));
    MBD_TRY(mbd_model_index(model, error));
    MBD_TRY(mbd_link_siblings(model, error));
    return read_tile(model, error);
}

mbd_status mbd_file_outline(const char *path, mbd_outline *outline, mbd_error *error) {
    MBD_REQUIRE(outline, error);
    *outline = (mbd_outline){0};
    MBD_REQUIRE(path, error);
    mbd_model model = {.made_outline = outline};
    const mbd_status status = load_headers(&model, path, error);
    mbd_model_free(&model);
    if (status != MBD_OK) {
        free(outline->data);
        *outline = (mbd_outline){0};
    }
    return status;
}

mbd_status mbd_model_load(const char *path, mbd_outline outline, mbd_model *model,
                          mbd_error *error) {
    *model = (mbd_model){.given_outline = outline};
    mbd_status status = load(model, path, error);
    /* A header that was cut while it was read looks like zeros, so this cause comes first. */
    const mbd_status read = mbd_model_check(model, status == MBD_ERROR_CONTENT, error);
    if (read != MBD_OK)
        status = read;
    if (status != MBD_OK)
        mbd_model_free(model);
    return status;
}
