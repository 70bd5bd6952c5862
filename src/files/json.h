/* The few uses of JSON that headers, indexes and records have in common. */
#ifndef MBD_FILES_JSON_H
#define MBD_FILES_JSON_H

#include "files/json_reader.h"

/* Reads an array of at most `capacity` integers that are not negative. Returns how many, or -1. */
int mbd_json_read_sizes(const json_t *array, int capacity, int64_t *sizes);

json_t *mbd_json_sizes(int count, const int64_t *sizes);

/* Sets a member whose key is a name from a file. Takes over `value`, which may be NULL after a
 * failed allocation. */
mbd_status mbd_json_set(json_t *object, const char *key, json_t *value, mbd_error *error);

/* Appends compact text. */
void mbd_json_write(const json_t *value, mbd_buffer *out);

#endif
