/* This library sees the core's public headers, and shares its way of reporting errors. */
#ifndef MBD_MPI_SUPPORT_H
#define MBD_MPI_SUPPORT_H

#include "base/options.h"

#include <membound/mpi.h>
#include <membound/parts.h>

#include <inttypes.h>
#include <stdlib.h>

/* A failure has to be told to the other ranks, so each public function begins with this, and within
 * the library `error` is never NULL. */
#define PROVIDE(error) \
    mbd_error unread;  \
    (error) = (error) ? (error) : &unread

/* FNV-1a. */
static inline uint64_t mbd_mpi_hash(const void *data, size_t bytes) {
    uint64_t hash = 0xcbf29ce484222325;
    for (const uint8_t *byte = data; bytes--; byte++)
        hash = (hash ^ *byte) * 0x100000001b3;
    return hash;
}

#endif
