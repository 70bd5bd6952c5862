#include "profile/perf_input.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef MBD_HAVE_ZSTD
#include <zstd.h>
#include <zstd_errors.h>
#endif

static void move_to_front(mbd_bytes *bytes, uint8_t *buffer) {
    if (bytes->left)
        memmove(buffer, bytes->at, bytes->left);
    bytes->at = buffer;
}

mbd_status mbd_input_fill(mbd_input *input, size_t count, mbd_error *error) {
    mbd_bytes *bytes = &input->bytes;
    if (bytes->left >= count)
        return MBD_OK;
    move_to_front(bytes, input->buffer);
    while (bytes->left < count && input->position < input->end) {
        const uint64_t room = sizeof input->buffer - bytes->left;
        const uint64_t left = input->end - input->position;
        const ssize_t got =
            read(input->descriptor, input->buffer + bytes->left, left < room ? left : room);
        if (got > 0) {
            bytes->left += (size_t)got;
            input->position += (size_t)got;
        } else if (got == 0) {
            input->end = input->position;
        } else if (errno == EAGAIN) {
            (void)poll(&(struct pollfd){.fd = input->descriptor, .events = POLLIN}, 1, -1);
        } else if (errno != EINTR) {
            return MBD_FAIL_IO(error, errno, "cannot read %s", input->name);
        }
    }
    return MBD_OK;
}

mbd_status mbd_input_seek(mbd_input *input, uint64_t offset, uint64_t size, mbd_error *error) {
    if (lseek(input->descriptor, (off_t)offset, SEEK_SET) < 0)
        return MBD_FAIL_IO(error, errno, "cannot read %s", input->name);
    input->bytes = (mbd_bytes){.at = input->buffer};
    input->position = offset;
    input->end = offset + size;
    return MBD_OK;
}

struct mbd_inflater {
    void *stream;
    mbd_bytes plain;
    uint8_t buffer[MBD_INPUT_BYTES];
};

bool mbd_inflater_waits(const mbd_inflater *inflater) {
    return inflater && inflater->plain.left > 0;
}

#ifdef MBD_HAVE_ZSTD

mbd_status mbd_inflate(mbd_inflater **inflater, mbd_bytes *packed, mbd_bytes **plain, bool *more,
                       mbd_error *error) {
    if (!*inflater && (*inflater = calloc(1, sizeof **inflater)))
        (*inflater)->stream = ZSTD_createDStream();
    mbd_inflater *self = *inflater;
    if (!self || !self->stream)
        return MBD_FAIL_MEMORY(error, sizeof *self);
    move_to_front(&self->plain, self->buffer);
    ZSTD_inBuffer in = {.src = packed->at, .size = packed->left};
    ZSTD_outBuffer out = {self->buffer, sizeof self->buffer, self->plain.left};
    const size_t result = ZSTD_decompressStream(self->stream, &out, &in);
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
        return MBD_FAIL(error, MBD_ERROR_MEMORY, "out of memory while unpacking a capture");
    if (ZSTD_isError(result))
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "its compressed records do not decode (%s)",
                        ZSTD_getErrorName(result));
    (void)mbd_bytes_take(packed, in.pos, 1);
    self->plain.left = out.pos;
    *plain = &self->plain;
    *more = packed->left > 0 || out.pos == out.size;
    return MBD_OK;
}

void mbd_inflater_destroy(mbd_inflater *inflater) {
    if (inflater)
        (void)ZSTD_freeDStream(inflater->stream);
    free(inflater);
}

#else

mbd_status mbd_inflate(mbd_inflater **inflater, mbd_bytes *packed, mbd_bytes **plain, bool *more,
                       mbd_error *error) {
    (void)inflater, (void)packed;
    *plain = NULL;
    *more = false;
    return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                    "it is compressed, and this build has no zstd: install libzstd-dev "
                    "(libzstd-devel) and build again, or record without -z");
}

void mbd_inflater_destroy(mbd_inflater *inflater) {
    free(inflater);
}

#endif
