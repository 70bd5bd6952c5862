/* Questions about paths, which hold under any name or link. */
#ifndef CLI_PATHS_H
#define CLI_PATHS_H

#include <limits.h>
#include <stdbool.h>

/* Whether both name one regular file. */
bool same_file(const char *a, const char *b);

/* Whether `path` names the regular file that is open as `descriptor`. */
bool is_file_behind(const char *path, int descriptor);

/* Whether writing one would replace the other, even if neither exists yet. */
bool same_destination(const char *a, const char *b);

/* Fails unless `path` may be written or replaced. */
bool check_writable(const char *path);

/* The folder that holds this program. If it is not known, errno says why. */
bool find_own_folder(char folder[PATH_MAX]);

#endif
