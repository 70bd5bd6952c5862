/* Questions about paths, which hold under any name or link. */
#ifndef CLI_PATHS_H
#define CLI_PATHS_H

#include <stdbool.h>

/* Whether both name one regular file. */
bool same_file(const char *a, const char *b);

/* Whether `path` names the regular file that is open as `descriptor`. */
bool is_file_behind(const char *path, int descriptor);

/* Whether writing one would replace the other, even if neither exists yet. */
bool same_destination(const char *a, const char *b);

/* Whether `path` may be written or replaced. If not, errno says why. */
bool can_write(const char *path);

#endif
