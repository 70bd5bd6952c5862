#include "text_file.h"

#include "paths.h"
#include "progress.h"
#include "report.h"

#include <membound/text.h>

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct text_file {
    const char *path;
    text_writer *write_text;
    const void *subject;
    bool writer_failed;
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

/* A writer reports its own failure, so that needs no message here. */
static mbd_status print_text(FILE *out, void *context, mbd_error *error) {
    (void)error;
    text_file *file = context;
    file->writer_failed = !file->write_text(out, file->subject);
    return file->writer_failed ? MBD_ERROR_CANCELLED : MBD_OK;
}

static bool replace(text_file *file) {
    mbd_error error;
    const mbd_status status = mbd_text_save(print_text, file, file->path, &error);
    return !file->writer_failed && succeeded(status, &error);
}

bool text_file_write(const char *path, text_writer *write_text, const void *subject) {
    text_file file = {path, write_text, subject, false};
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

static bool put_text(FILE *out, const void *text) {
    fputs(text, out);
    return true;
}

bool text_deliver(const char *path, const char *text) {
    return path ? text_file_write(path, put_text, text) : put_text(stdout, text);
}
