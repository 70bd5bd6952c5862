/* The few uses of JSON that headers, indexes and records have in common. */
#ifndef MBD_FILES_JSON_H
#define MBD_FILES_JSON_H

#include <jansson.h>

#include "files/storage.h"

/* jansson's parser, with a lack of memory told apart from a fault, which it describes in `fault`
 * unless that is NULL. Strings may hold NULs. */
mbd_status mbd_json_load(const void *text, size_t size, size_t flags, json_t **value,
                         json_error_t *fault);

/* Refuses a text that is too long. Otherwise steps over a byte-order mark, as some editors write.
 */
mbd_status mbd_json_begin(const char **text, size_t *size, const char *what, mbd_error *error);

/* Parses an object with no repeated keys. `what` names the text in messages. */
mbd_status mbd_json_parse(const void *text, size_t size, const char *what, json_t **object,
                          mbd_error *error);

/* Reads an array of at most `capacity` integers that are not negative. Returns how many, or -1. */
int mbd_json_read_sizes(const json_t *array, int capacity, int64_t *sizes);

json_t *mbd_json_sizes(int count, const int64_t *sizes);

/* Sets a member whose key is a name from a file. Takes over `value`, which may be NULL after a
 * failed allocation. */
mbd_status mbd_json_set(json_t *object, const char *key, json_t *value, mbd_error *error);

/* Appends compact text. */
void mbd_json_write(const json_t *value, mbd_buffer *out);

#endif
