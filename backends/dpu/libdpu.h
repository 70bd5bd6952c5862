/* The part of the SDK's host library that is used, as dpu.h of SDK 2024.2 lays it out. */
#ifndef MBD_BACKENDS_DPU_LIBDPU_H
#define MBD_BACKENDS_DPU_LIBDPU_H

#include "base/error.h"

/* struct dpu_set_t, which goes by value: some ranks, or one DPU. dpu_free knows a set by all its
 * bytes, so a copy must keep even the padding. */
typedef struct sdk_set {
    uint64_t words[3];
} sdk_set;

/* What DPU_FOREACH keeps. It passes over DPUs that are disabled. */
typedef struct sdk_iterator {
    struct {
        sdk_set *set;
        uint32_t count, next_index;
        bool has_next;
        sdk_set next;
    } ranks;
    uint32_t count, next_index;
    bool has_next;
    sdk_set next;
} sdk_iterator;

enum { SDK_OK = 0, SDK_LAUNCH_ASYNC = 0, SDK_TO_DPU = 0, SDK_FROM_DPU = 1, SDK_TRANSFER_ASYNC = 2 };

/* X(result, name without dpu_, parameters) */
#define SDK_CALLS(X)                                                                              \
    X(int, alloc_ranks, (uint32_t count, const char *profile, sdk_set *set))                      \
    X(int, free, (sdk_set set))                                                                   \
    X(sdk_iterator, set_dpu_iterator_from, (sdk_set * set))                                       \
    X(void, set_dpu_iterator_next, (sdk_iterator * iterator))                                     \
    X(int, load_from_memory, (sdk_set set, uint8_t * elf, size_t bytes, void **program))          \
    X(int, prepare_xfer, (sdk_set set, void *buffer))                                             \
    X(int, push_xfer,                                                                             \
      (sdk_set set, int direction, const char *symbol, uint32_t offset, size_t bytes, int flags)) \
    X(int, broadcast_to,                                                                          \
      (sdk_set set, const char *symbol, uint32_t offset, const void *from, size_t bytes,          \
       int flags))                                                                                \
    X(int, launch, (sdk_set set, int policy))                                                     \
    X(int, sync, (sdk_set set))                                                                   \
    X(char *, error_to_string, (int status)) /* the caller frees it */

typedef struct sdk {
#define X(result, name, parameters) result(*name) parameters; /* NOLINT(bugprone-macro-*) */
    SDK_CALLS(X)
#undef X
} sdk;

/* Loads libdpu.so, or the file that MEMBOUND_LIBDPU names, for the rest of the process. */
mbd_status sdk_load(sdk *library, mbd_error *error);

#endif
