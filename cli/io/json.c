#include "json.h"

#include "report.h"

#include <stdatomic.h>
#include <stdlib.h>

static atomic_bool ran_out;

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory)
        ran_out = true;
    return memory;
}

void json_watch_memory(void) {
    json_set_alloc_funcs(allocate, free);
}

json_t *json_of_name(const char *name) {
    json_t *exact = name ? json_string(name) : json_null();
    if (exact)
        return exact;
    char *shown = printable_copy(name);
    json_t *escaped = json_string(shown);
    free(shown);
    return escaped;
}

json_t *json_appended(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

json_t *json_with(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *json_of_shape(int rank, const int64_t *shape) {
    json_t *list = json_array();
    for (int axis = 0; axis < rank; axis++)
        list = json_appended(list, json_integer(shape[axis]));
    return list;
}

static json_t *json_of_scale(const mbd_table_info *info) {
    if (!info->scale)
        return json_null();
    const mbd_table_info *scale = mbd_table_describe(info->scale);
    return json_pack("{s:s, s:o, s:o}", "format", mbd_format_name(scale->format), "shape",
                     json_of_shape(scale->rank, scale->shape), "block",
                     json_of_shape(2, info->scale_block));
}

json_t *json_of_table(const mbd_table_info *info) {
    // clang-format off
    return json_pack("{s:s, s:o, s:I, s:I, s:I, s:s, s:I, s:o}",
                     "format", mbd_format_name(info->format),
                     "shape", json_of_shape(info->rank, info->shape),
                     "rows", (json_int_t)info->rows,
                     "width", (json_int_t)info->width,
                     "row_bytes", (json_int_t)info->row_bytes,
                     "value_format", mbd_format_name(info->value_format),
                     "pieces", (json_int_t)info->pieces,
                     "scale", json_of_scale(info));
    // clang-format on
}

bool json_write(FILE *out, json_t *value, size_t flags) {
    /* ASCII keeps a name's control characters away from the terminal. */
    if (!ran_out)
        json_dumpf(value, out, flags | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    json_decref(value);
    return (value && !ran_out) || FAIL("out of memory: could not build the JSON");
}

bool json_print(FILE *out, json_t *value) {
    if (!json_write(out, value, JSON_INDENT(2)))
        return false;
    fputc('\n', out);
    return true;
}
