/* Results, shapes and sizes as text. */
#ifndef CLI_PRINT_H
#define CLI_PRINT_H

#include "help.h"

#include <membound/lookup.h>

/* Prints rows of a plain format to standard output, one to a line. */
bool print_rows(const void *values, mbd_result rows);

/* "4 x 2", or "scalar". */
phrase shape_text(int rank, const int64_t *shape);

/* "512 B" or "1.5 GiB". */
phrase size_text(int64_t bytes);

/* The ending of a regular noun that follows `count`. */
static inline const char *plural(int64_t count) {
    return count == 1 ? "" : "s";
}

#endif
