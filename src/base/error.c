#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

/* The length of the printable UTF-8 character at `text`, or 0 if there is none. */
static size_t printable_length(const char *text, size_t left) {
    uint32_t code;
    const size_t length = mbd_utf8_read(text, left, &code);
    const bool controls = code < 0x20 || (code >= 0x7f && code < 0xa0);
    const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return controls || reorders ? 0 : length;
}

size_t mbd_printable(char *out, size_t capacity, const char *text, size_t length) {
    size_t needed = 0;
    size_t written = 0;
    for (size_t at = 0; at < length;) {
        char escape[5];
        const char *piece = text + at;
        size_t size = printable_length(piece, length - at);
        at += size ? size : 1;
        if (!size) {
            size = (size_t)snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)*piece);
            piece = escape;
        }
        if (needed + size < capacity) {
            memcpy(out + needed, piece, size);
            written = needed + size;
        }
        needed += size;
    }
    if (capacity)
        out[written] = '\0';
    return needed;
}

/* Sets the message to the formatted text, then ": " and `tail` if there is one. A long text gives
 * way to the tail, which holds the cause. */
__attribute__((format(printf, 3, 0))) static void compose(mbd_error *error, const char *tail,
                                                          const char *format, va_list arguments) {
    enum { SIZE = sizeof error->message };
    char text[SIZE];
    char head[SIZE];
    (void)vsnprintf(text, SIZE, format, arguments);
    mbd_printable(head, tail ? SIZE / 2 : SIZE, text, strlen(text));
    char whole[2 * SIZE + 2];
    (void)snprintf(whole, sizeof whole, "%s%s%s", head, tail ? ": " : "", tail ? tail : "");
    mbd_printable(error->message, SIZE, whole, strlen(whole));
}

void mbd_error_set(mbd_error *error, mbd_status status, int system_error, const char *format, ...) {
    if (!error)
        return;
    error->status = status;
    error->system_error = system_error;
    char buffer[128];
    va_list arguments;
    va_start(arguments, format);
    compose(error, system_error ? strerror_r(system_error, buffer, sizeof buffer) : NULL, format,
            arguments);
    va_end(arguments);
}

void mbd_error_prefix(mbd_error *error, const char *format, ...) {
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    compose(error, error->message, format, arguments);
    va_end(arguments);
}
