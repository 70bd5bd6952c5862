#include "text_file.h"

#include "paths.h"
#include "progress.h"
#include "report.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct text_file {
    const char *path;
    text_writer *write_text;
    const void *subject;
} text_file;

static bool fail_writing(const text_file *file) {
    return FAIL("cannot write %s: %s", file->path, strerror(errno));
}

/* Closes the stream, which is NULL if it could not be opened. */
static bool write_stream(const text_file *file, FILE *out) {
    if (!out)
        return fail_writing(file);
    const bool written = file->write_text(out, file->subject);
    const bool lost = ferror(out);
    return (fclose(out) == 0 && !lost) ? written : fail_writing(file);
}

/* Writes beside the target and renames, so that a failure spoils nothing. */
static bool replace(const text_file *file) {
    char resolved[PATH_MAX];
    const char *target = realpath(file->path, resolved) ? resolved : file->path;
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%ld.part", target, (long)getpid());
    FILE *out = fopen(draft, "wx");
    if (write_stream(file, out) && (rename(draft, target) == 0 || fail_writing(file)))
        return true;
    if (out)
        unlink(draft);
    return false;
}

bool text_file_write(const char *path, text_writer *write_text, const void *subject) {
    const text_file file = {path, write_text, subject};
    /* A redirected /dev/stderr, a pipe or a device is added to, never replaced. */
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        if (is_file_behind(path, stream))
            return write_stream(&file, fdopen(dup(stream), "w"));
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return write_stream(&file, fopen(path, "w"));
    signals_hold();
    const bool written = replace(&file);
    signals_release();
    return written;
}
