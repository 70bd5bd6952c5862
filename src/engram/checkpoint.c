#include "engram/checkpoint.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#include "files/json.h"
#include "files/names.h"

/* If `name` is that of a layer's value projection, gives the layer and the length of its prefix. A
 * draft model's layers, which are numbered from 0 again, do not count. */
static bool parse_value_name(const mbd_engram_naming *naming, const char *name, int64_t *layer,
                             size_t *prefix) {
    if (!mbd_ends_with(name, naming->value) || strncmp(name, "mtp.", 4) == 0 ||
        strstr(name, ".mtp."))
        return false;
    *prefix = strlen(name) - strlen(naming->value);
    if (*prefix == 0 || name[*prefix - 1] != '.')
        return false;
    size_t digits = *prefix - 1;
    while (digits && name[digits - 1] >= '0' && name[digits - 1] <= '9')
        digits--;
    const size_t word = strlen(naming->layers);
    *layer = strtoll(name + digits, NULL, 10);
    return digits < *prefix - 1 && digits >= word &&
           memcmp(name + digits - word, naming->layers, word) == 0;
}

mbd_status mbd_checkpoint_find_layer(mbd_checkpoint *checkpoint, mbd_error *error) {
    const mbd_model *model = &checkpoint->file->model;
    char others[128] = "";
    for (size_t i = 0; i < model->tensor_count; i++) {
        const char *name = model->tensors[i].info.name;
        for (const mbd_engram_naming *naming = mbd_engram_namings; naming->family; naming++) {
            int64_t layer;
            size_t prefix;
            if (!parse_value_name(naming, name, &layer, &prefix))
                continue;
            if (layer != checkpoint->layer) {
                const size_t used = strlen(others);
                (void)snprintf(others + used, sizeof others - used, "%s%" PRId64, used ? ", " : "",
                               layer);
                continue;
            }
            if (checkpoint->naming)
                return MBD_FAIL(error, MBD_ERROR_CONTENT, "both '%s%s' and '%s' could belong to it",
                                checkpoint->prefix, checkpoint->naming->value, name);
            checkpoint->naming = naming;
            checkpoint->prefix = mbd_arena_copy(&checkpoint->arena, name, prefix);
            if (!checkpoint->prefix)
                return MBD_FAIL_HEADER_MEMORY(error);
        }
    }
    if (checkpoint->naming)
        return MBD_OK;
    if (*others)
        return MBD_FAIL(error, MBD_ERROR_NOT_FOUND,
                        "it has no n-gram table; counted from 0, these layers do: %s", others);
    return MBD_FAIL(error, MBD_ERROR_NOT_FOUND,
                    "no layer has the Engram tensors of DeepSeek-V4.1, of Qwen's PLE or of "
                    "DeepSeek's demo");
}

static mbd_status read_config(mbd_checkpoint *checkpoint, mbd_error *error) {
    const char *path = checkpoint->options->config;
    if (!path)
        path = mbd_path_beside(&checkpoint->arena, checkpoint->file->model.shards[0].path,
                               "config.json");
    if (!path)
        return MBD_FAIL_HEADER_MEMORY(error);
    checkpoint->config_path = path;
    mbd_identity identity;
    if (!checkpoint->options->config && !mbd_identify(path, &identity))
        return MBD_OK;
    mbd_alarm alarm = NULL;
    mbd_mapping text;
    MBD_TRY(mbd_mapping_open(path, &alarm, &text, error));
    const mbd_status status =
        mbd_json_parse(text.data, (size_t)text.size, path, &checkpoint->config, error);
    mbd_mapping_close(&text);
    return status;
}

mbd_status mbd_checkpoint_open(const mbd_file *file, int64_t layer,
                               const mbd_engram_options *options, mbd_checkpoint *checkpoint,
                               mbd_error *error) {
    *checkpoint =
        (mbd_checkpoint){.file = file, .options = options, .layer = layer, .decoded = json_array()};
    if (!checkpoint->decoded)
        return MBD_FAIL_HEADER_MEMORY(error);
    MBD_TRY(mbd_checkpoint_find_layer(checkpoint, error));
    return read_config(checkpoint, error);
}

void mbd_checkpoint_close(mbd_checkpoint *checkpoint) {
    json_decref(checkpoint->config);
    json_decref(checkpoint->decoded);
    for (size_t i = 0; i < checkpoint->list_count; i++)
        free(checkpoint->lists[i]);
    free(checkpoint->lists);
    mbd_arena_free(&checkpoint->arena);
}

mbd_status mbd_checkpoint_name(mbd_checkpoint *checkpoint, const char *pattern, int64_t stream,
                               const char **name, mbd_error *error) {
    const char *mark = strchr(pattern, '#');
    *name = mark ? mbd_arena_format(&checkpoint->arena, "%s%.*s%" PRId64 "%s", checkpoint->prefix,
                                    (int)(mark - pattern), pattern, stream, mark + 1)
                 : mbd_arena_format(&checkpoint->arena, "%s%s", checkpoint->prefix, pattern);
    return *name ? MBD_OK : MBD_FAIL_HEADER_MEMORY(error);
}

const mbd_tensor *mbd_checkpoint_find(const mbd_checkpoint *checkpoint, const char *name) {
    return mbd_names_find(mbd_model_names(&checkpoint->file->model), name);
}

mbd_status mbd_checkpoint_table(const mbd_checkpoint *checkpoint, const char *name,
                                mbd_table **table, mbd_error *error) {
    mbd_open_options options = MBD_OPEN_OPTIONS_INIT;
    options.tensor = name;
    return mbd_file_table(checkpoint->file, &options, table, error);
}

mbd_status mbd_checkpoint_read(const mbd_checkpoint *checkpoint, const char *name, int64_t count,
                               mbd_format format, void *out, mbd_error *error) {
    mbd_table *table = NULL;
    MBD_TRY(mbd_checkpoint_table(checkpoint, name, &table, error));
    const mbd_table_info *info = mbd_table_describe(table);
    const mbd_status status =
        info->rows * info->width == count
            ? mbd_table_read(table, 0, info->rows, format, out, error)
            : MBD_FAIL(error, MBD_ERROR_CONTENT, "'%s' has %" PRId64 " values, not %" PRId64, name,
                       info->rows * info->width, count);
    mbd_table_close(table);
    return status;
}

mbd_status mbd_numbers_allocate(mbd_checkpoint *checkpoint, int64_t count, mbd_numbers *numbers,
                                mbd_error *error) {
    int64_t **lists = mbd_grow(checkpoint->lists, checkpoint->list_count, sizeof *lists);
    if (!lists)
        return MBD_FAIL_HEADER_MEMORY(error);
    checkpoint->lists = lists;
    *numbers = (mbd_numbers){calloc((size_t)count + 1, sizeof(int64_t)), count};
    lists[checkpoint->list_count++] = numbers->values;
    return numbers->values ? MBD_OK : MBD_FAIL_HEADER_MEMORY(error);
}

static const char *architecture_of(const mbd_checkpoint *checkpoint) {
    const mbd_metadata *entry =
        mbd_model_metadata(&checkpoint->file->model, 0, "general.architecture");
    return entry ? entry->text : NULL;
}

static const mbd_metadata *find_metadata(const mbd_checkpoint *checkpoint, const char *key) {
    const char *architecture = architecture_of(checkpoint);
    if (!key || !architecture)
        return NULL;
    char whole[256];
    (void)snprintf(whole, sizeof whole, "%s.%s", architecture, key);
    return mbd_model_metadata(&checkpoint->file->model, 0, whole);
}

/* A model that also reads images keeps these settings in a section of their own. */
static const json_t *find_in_config(const mbd_checkpoint *checkpoint, const char *key) {
    const json_t *section = json_object_get(checkpoint->config, "text_config");
    const json_t *value = key ? json_object_get(section ? section : checkpoint->config, key) : NULL;
    return json_is_null(value) ? NULL : value;
}

bool mbd_setting_exists(const mbd_checkpoint *checkpoint, mbd_setting setting) {
    return find_metadata(checkpoint, setting.gguf) || find_in_config(checkpoint, setting.json);
}

/* A setting's value, and the name under which it was found. */
typedef struct found_setting {
    const json_t *value;
    const char *name;
} found_setting;

static mbd_status decode_metadata(mbd_checkpoint *checkpoint, const mbd_metadata *entry,
                                  found_setting *found, mbd_error *error) {
    json_t *text = NULL;
    json_t *type = NULL;
    MBD_TRY(mbd_metadata_to_text(entry, &text, &type, error));
    json_t *value = NULL;
    if (!type || mbd_json_load(json_string_value(text), json_string_length(text), &value) ==
                     MBD_ERROR_CONTENT)
        value = json_incref(text);
    json_decref(text);
    json_decref(type);
    *found = (found_setting){value, entry->key};
    return json_array_append_new(checkpoint->decoded, value) == 0 ? MBD_OK
                                                                  : MBD_FAIL_HEADER_MEMORY(error);
}

static mbd_status find_setting(mbd_checkpoint *checkpoint, mbd_setting setting,
                               found_setting *found, mbd_error *error) {
    const mbd_metadata *entry = find_metadata(checkpoint, setting.gguf);
    if (entry)
        return decode_metadata(checkpoint, entry, found, error);
    *found = (found_setting){find_in_config(checkpoint, setting.json), setting.json};
    if (found->value)
        return MBD_OK;
    char metadata[320] = "";
    if (setting.gguf && architecture_of(checkpoint))
        (void)snprintf(metadata, sizeof metadata, ", or as the metadata '%s.%s'",
                       architecture_of(checkpoint), setting.gguf);
    if (!setting.json)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "the metadata '%s' is missing", setting.gguf);
    return MBD_FAIL(error, MBD_ERROR_CONTENT, "the setting '%s' is needed in %s%s%s", setting.json,
                    checkpoint->config_path, checkpoint->config ? "" : ", which does not exist",
                    metadata);
}

static mbd_status refuse_setting(found_setting found, const char *wanted, mbd_error *error) {
    char text[64] = "";
    (void)json_dumpb(found.value, text, sizeof text - 1, JSON_ENCODE_ANY);
    return MBD_FAIL(error, MBD_ERROR_CONTENT, "the setting '%s' must be %s, not %s", found.name,
                    wanted, text);
}

mbd_status mbd_setting_list(mbd_checkpoint *checkpoint, mbd_setting setting, mbd_numbers *list,
                            mbd_error *error) {
    found_setting found;
    MBD_TRY(find_setting(checkpoint, setting, &found, error));
    const size_t items = json_array_size(found.value);
    MBD_TRY(mbd_numbers_allocate(checkpoint, items ? (int64_t)items : 1, list, error));
    for (int64_t i = 0; i < list->count; i++) {
        const json_t *item = items ? json_array_get(found.value, (size_t)i) : found.value;
        list->values[i] = json_integer_value(item);
        if (!json_is_integer(item) || list->values[i] < 0)
            return refuse_setting((found_setting){item, found.name}, "whole numbers from 0 on",
                                  error);
    }
    return MBD_OK;
}

mbd_status mbd_setting_number(mbd_checkpoint *checkpoint, mbd_setting setting, int64_t *number,
                              mbd_error *error) {
    found_setting found;
    MBD_TRY(find_setting(checkpoint, setting, &found, error));
    *number = json_integer_value(found.value);
    return json_is_integer(found.value) && *number >= 0
               ? MBD_OK
               : refuse_setting(found, "a whole number from 0 on", error);
}

mbd_status mbd_setting_positive(mbd_checkpoint *checkpoint, mbd_setting setting, float *real,
                                mbd_error *error) {
    found_setting found;
    MBD_TRY(find_setting(checkpoint, setting, &found, error));
    const double number = json_number_value(found.value);
    if (number < FLT_MIN || number > FLT_MAX)
        return refuse_setting(found, "a positive number that f32 holds", error);
    *real = (float)number;
    return MBD_OK;
}
