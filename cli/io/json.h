/* Building and writing the JSON of every command. */
#ifndef CLI_JSON_H
#define CLI_JSON_H

#include <membound/table.h>

#include <jansson.h>
#include <stdio.h>

/* After this, json_print fails if jansson has ever lacked memory. That could otherwise pass for a
 * missing key or a name that is not UTF-8. */
void json_watch_memory(void);

/* A name from a file: itself if it is UTF-8, else as mbd_printable shows it; null for NULL. */
json_t *json_of_name(const char *name);

/* Each returns NULL, and releases both, if either is NULL. */
json_t *json_appended(json_t *list, json_t *item);
json_t *json_with(json_t *object, const char *key, json_t *value);

json_t *json_of_shape(int rank, const int64_t *shape);
json_t *json_of_table(const mbd_table_info *info);

/* Writes and releases `value`, which is NULL if making it ran out of memory. A failed write is
 * left in the stream's error flag. */
bool json_print(FILE *out, json_t *value);

/* The same with jansson's flags for the spacing, and no end of line. */
bool json_write(FILE *out, json_t *value, size_t flags);

#endif
