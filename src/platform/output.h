/* A new file that appears whole or not at all. */
#ifndef MBD_PLATFORM_OUTPUT_H
#define MBD_PLATFORM_OUTPUT_H

#include <membound/text.h>

#include <limits.h>

typedef struct mbd_output {
    const char *path; /* as the caller gave it */
    int descriptor;
    int folder; /* that holds the target; -1 when the target is a device, written directly */
    char target[NAME_MAX + 1];
    char temporary[48]; /* the file's name in the folder; empty while it has none */
} mbd_output;

/* One that has not been opened, and is safe to close. */
#define MBD_NO_OUTPUT ((mbd_output){.descriptor = -1, .folder = -1})

/* Starts a file beside `path`, or beside the file that it links to. `path` must outlive the
 * output. Whatever happens afterwards, end with mbd_output_close. */
mbd_status mbd_output_open(const char *path, mbd_output *output, mbd_error *error);

/* The same, for a file that only its owner can read, whatever it replaces. */
mbd_status mbd_output_open_private(const char *path, mbd_output *output, mbd_error *error);

/* Makes the file `size` zero bytes long. It claims the space where it can, so that a full disk is
 * reported before the work and not after it. */
mbd_status mbd_output_reserve(mbd_output *output, int64_t size, mbd_error *error);

mbd_status mbd_output_write(mbd_output *output, int64_t offset, const void *data, size_t size,
                            mbd_error *error);

/* Puts the file in its place. */
mbd_status mbd_output_commit(mbd_output *output, mbd_error *error);

/* Prints all of the file, and commits it. */
mbd_status mbd_output_print(mbd_output *output, mbd_printer *print, void *context,
                            mbd_error *error);

/* Discards the file, unless it was committed. */
void mbd_output_close(mbd_output *output);

/* For telling what a file is: whether `path` is a regular file that starts with these bytes, of
 * which there are at most 256. One that is there but cannot be read is a failure. */
mbd_status mbd_file_starts_with(const char *path, const void *bytes, size_t count, bool *answer,
                                mbd_error *error);

#endif
