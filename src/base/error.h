/* Filling in an mbd_error, and passing failures upward. */
#ifndef MBD_BASE_ERROR_H
#define MBD_BASE_ERROR_H

#include <membound/status.h>

#define MBD_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Records a failure. The message is made printable, so names from files may go straight in. A
 * system_error that is not 0 adds its description. */
MBD_PRINTF(4)
__attribute__((cold)) void mbd_error_set(mbd_error *error, mbd_status status, int system_error,
                                         const char *format, ...);

/* Puts "context: " before the message of a failure that is on its way up. */
MBD_PRINTF(2)
__attribute__((cold)) void mbd_error_prefix(mbd_error *error, const char *format, ...);

/* These are macros so that compilers and analysers can see which status comes back. */
#define MBD_FAIL(error, status, ...) (mbd_error_set(error, status, 0, __VA_ARGS__), status)
#define MBD_FAIL_IO(error, system_error, ...) \
    (mbd_error_set(error, MBD_ERROR_IO, system_error, __VA_ARGS__), MBD_ERROR_IO)
#define MBD_FAIL_MEMORY(error, bytes)                                                \
    MBD_FAIL(error, MBD_ERROR_MEMORY, "out of memory: could not allocate %zu bytes", \
             (size_t)(bytes))

#define MBD_TRY(call)                    \
    do {                                 \
        const mbd_status tried = (call); \
        if (tried != MBD_OK)             \
            return tried;                \
    } while (0)

#endif
