#include "files/json.h"

#include <errno.h>
#include <string.h>

#include "files/model.h"

int mbd_json_read_sizes(const json_t *array, int capacity, int64_t *sizes) {
    if (!json_is_array(array) || json_array_size(array) > (size_t)capacity)
        return -1;
    const int count = (int)json_array_size(array);
    for (int i = 0; i < count; i++) {
        const json_t *item = json_array_get(array, (size_t)i);
        sizes[i] = json_integer_value(item);
        if (!json_is_integer(item) || sizes[i] < 0)
            return -1;
    }
    return count;
}

json_t *mbd_json_sizes(int count, const int64_t *sizes) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        if (json_array_append_new(array, json_integer(sizes[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    return array;
}

mbd_status mbd_json_set(json_t *object, const char *key, json_t *value, mbd_error *error) {
    if (json_object_get(object, key)) {
        json_decref(value);
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the name '%s' is taken", key);
    }
    errno = 0;
    if (json_object_set_new(object, key, value) == 0)
        return MBD_OK;
    if (object && value && errno != ENOMEM)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "the name '%s' is not UTF-8, so JSON cannot hold it", key);
    return MBD_FAIL_HEADER_MEMORY(error);
}

static int append(const char *text, size_t size, void *out) {
    mbd_buffer_add(out, text, size);
    return 0;
}

void mbd_json_write(const json_t *value, mbd_buffer *out) {
    if (json_dump_callback(value, append, out, JSON_COMPACT) != 0)
        out->failed = true;
}
