#include "paths.h"

#include "report.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool same_inode(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool names_file(const char *path, const struct stat *file) {
    struct stat named;
    return S_ISREG(file->st_mode) && stat(path, &named) == 0 && same_inode(&named, file);
}

bool same_file(const char *a, const char *b) {
    struct stat file;
    return stat(b, &file) == 0 && names_file(a, &file);
}

bool is_file_behind(const char *path, int descriptor) {
    struct stat file;
    return fstat(descriptor, &file) == 0 && names_file(path, &file);
}

/* Writes the folder that holds `path`, and returns the name within it. */
static const char *split(const char *path, char folder[PATH_MAX]) {
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    snprintf(folder, PATH_MAX, "%.*s.", (int)(name - path), path);
    return name;
}

bool same_destination(const char *a, const char *b) {
    char folders[2][PATH_MAX];
    struct stat found[2];
    return same_file(a, b) || (strcmp(split(a, folders[0]), split(b, folders[1])) == 0 &&
                               stat(folders[0], &found[0]) == 0 &&
                               stat(folders[1], &found[1]) == 0 && same_inode(found, found + 1));
}

static bool can_write(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) {
        char folder[PATH_MAX];
        split(path, folder);
        return errno == ENOENT && access(folder, W_OK) == 0;
    }
    errno = EISDIR;
    return !S_ISDIR(status.st_mode) && access(path, W_OK) == 0;
}

bool check_writable(const char *path) {
    return can_write(path) || FAIL("cannot write %s: %s", path, strerror(errno));
}

bool find_own_folder(char folder[PATH_MAX]) {
    if (!realpath("/proc/self/exe", folder))
        return false;
    *strrchr(folder, '/') = '\0';
    return true;
}
