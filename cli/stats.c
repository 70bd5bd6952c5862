#include "stats.h"

#include "json.h"
#include "paths.h"
#include "progress.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static json_t *describe(const job *work) {
    int64_t input_bytes = 0;
    for (const input *numbers = work->inputs; numbers < work->inputs + OPTION_COUNT; numbers++)
        if (numbers->values)
            input_bytes += mbd_format_row_bytes(numbers->format, 1) * numbers->count;
    const int64_t moved = work->table_bytes + input_bytes + work->output_bytes;
    // clang-format off
    return json_pack("{s:s, s:s, s:o, s:o, s:o, s:s, s:i, s:f, s:f, s:I, s:I, s:I, s:I, s:f}",
                     "version", mbd_version(),
                     "command", work->command->name,
                     "file", json_of_name(work->given[OPTION_FILE].text),
                     "tensor", json_of_name(work->given[OPTION_TENSOR].text),
                     "table", work->info ? json_of_table(work->info) : json_null(),
                     "isa", mbd_isa(),
                     "threads", mbd_threads(),
                     "seconds", work->seconds,
                     "total_seconds", clock_seconds() - work->created,
                     "table_bytes", (json_int_t)work->table_bytes,
                     "input_bytes", (json_int_t)input_bytes,
                     "output_bytes", (json_int_t)work->output_bytes,
                     "bytes_moved", (json_int_t)moved,
                     "bytes_per_second", work->seconds > 0 ? (double)moved / work->seconds : 0.0);
    // clang-format on
}

static bool fail_writing(const job *work) {
    return FAIL("cannot write %s: %s", work->given[OPTION_STATS].text, strerror(errno));
}

/* Closes the stream, which is NULL if it could not be opened. */
static bool write_stream(const job *work, FILE *out) {
    if (!out)
        return fail_writing(work);
    const bool described = json_print(out, describe(work));
    const bool lost = ferror(out);
    return (fclose(out) == 0 && !lost) ? described : fail_writing(work);
}

/* Writes beside the target and renames, so that a failure spoils nothing. */
static bool replace(const job *work, const char *path) {
    char resolved[PATH_MAX];
    const char *target = realpath(path, resolved) ? resolved : path;
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.%ld.part", target, (long)getpid());
    FILE *out = fopen(draft, "wx");
    if (write_stream(work, out) && (rename(draft, target) == 0 || fail_writing(work)))
        return true;
    if (out)
        unlink(draft);
    return false;
}

bool stats_write(const job *work) {
    const char *path = work->given[OPTION_STATS].text;
    if (!path)
        return true;
    /* A redirected /dev/stderr, a pipe or a device is added to, never replaced. */
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        if (is_file_behind(path, stream))
            return write_stream(work, fdopen(dup(stream), "w"));
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return write_stream(work, fopen(path, "w"));
    signals_hold();
    const bool written = replace(work, path);
    signals_release();
    return written;
}
