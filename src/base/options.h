/* Reading option structs that begin with their own size. */
#ifndef MBD_BASE_OPTIONS_H
#define MBD_BASE_OPTIONS_H

#include "base/arith.h"
#include "base/error.h"

/* Lays the caller's options, which may be NULL or from an older header, over the defaults that
 * `options` holds. */
MBD_INLINE mbd_status mbd_options_read(void *options, size_t size, const void *given,
                                       mbd_error *error) {
    if (!given)
        return MBD_OK;
    const size_t given_size = *(const size_t *)given;
    if (__builtin_expect(given_size == size, 1))
        memcpy(options, given, size);
    else if (given_size > sizeof given_size && given_size < size)
        memcpy(options, given, given_size);
    else
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the options give their size as %zu, not %zu: start from their _INIT "
                        "value, and run with a library no older than the headers",
                        given_size, size);
    return MBD_OK;
}

#define MBD_READ_OPTIONS(options, given, error) \
    MBD_TRY(mbd_options_read(&(options), sizeof(options), given, error))

#define MBD_REQUIRE(pointer, error)                                          \
    do {                                                                     \
        if (!(pointer))                                                      \
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, #pointer " is NULL"); \
    } while (0)

#endif
