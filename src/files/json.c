#include "files/json.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "files/model.h"

/* jansson reports most failed allocations as faults in the text, and after some it drops a
 * character and goes on. Only errno shows them, and it clears that at the end of each number. So it
 * gets the text in pieces that end with a digit, and errno is looked at between them. */
typedef struct feed {
    const char *at, *end;
    bool lacked_memory;
} feed;

static size_t next_piece(void *buffer, size_t room, void *context) {
    feed *from = context;
    from->lacked_memory |= errno == ENOMEM;
    char *piece = buffer;
    size_t size = 0;
    while (size < room && from->at < from->end && !(size && isdigit((uint8_t)piece[size - 1])))
        piece[size++] = *from->at++;
    return size;
}

mbd_status mbd_json_load(const void *text, size_t size, size_t flags, json_t **value,
                         json_error_t *fault) {
    feed from = {text, (const char *)text + size, false};
    errno = 0;
    *value = json_load_callback(next_piece, &from, flags | JSON_ALLOW_NUL, fault);
    if (!from.lacked_memory && errno != ENOMEM)
        return *value ? MBD_OK : MBD_ERROR_CONTENT;
    json_decref(*value);
    *value = NULL;
    return MBD_ERROR_MEMORY;
}

mbd_status mbd_json_begin(const char **text, size_t *size, const char *what, mbd_error *error) {
    if (*size > MBD_MAX_JSON_BYTES)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s has %zu bytes, and the limit is %d", what,
                        *size, MBD_MAX_JSON_BYTES);
    const size_t mark = *size >= 3 && memcmp(*text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    *text = *size ? *text + mark : ""; /* an empty file has no address */
    *size -= mark;
    return MBD_OK;
}

mbd_status mbd_json_parse(const void *text, size_t size, const char *what, json_t **object,
                          mbd_error *error) {
    const char *start = text;
    MBD_TRY(mbd_json_begin(&start, &size, what, error));
    json_error_t fault = {0};
    const mbd_status status = mbd_json_load(start, size, JSON_REJECT_DUPLICATES, object, &fault);
    if (json_is_object(*object))
        return MBD_OK;
    if (*object) {
        json_decref(*object);
        *object = NULL;
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s is not a JSON object", what);
    }
    if (status == MBD_ERROR_MEMORY)
        return MBD_FAIL_HEADER_MEMORY(error);
    return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s is not valid JSON at its byte %d: %s", what,
                    fault.position, fault.text);
}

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
