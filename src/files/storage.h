/* Memory for what headers hold. All of it grows with the bytes read, never by a stated count. */
#ifndef MBD_FILES_STORAGE_H
#define MBD_FILES_STORAGE_H

#include "base/error.h"

/* Allocations that are freed together. Each call returns NULL when memory runs out. */
typedef struct mbd_arena {
    struct mbd_arena_block *last;
} mbd_arena;

/* Copies `size` bytes to an address aligned for a pointer, and ends them with a NUL. */
char *mbd_arena_copy(mbd_arena *arena, const void *data, size_t size);
MBD_PRINTF(2) char *mbd_arena_format(mbd_arena *arena, const char *format, ...);
void mbd_arena_free(mbd_arena *arena);

/* Makes room for one more after the `count` items of an array that only this function has
 * allocated. Returns the array's new address, or NULL with the old one still valid. */
void *mbd_grow(void *items, size_t count, size_t item_size);

/* Bytes being put together. Once memory runs out, `failed` is set and additions do nothing. */
typedef struct mbd_buffer {
    uint8_t *data; /* for the user to free */
    size_t size;
    size_t capacity;
    bool failed;
} mbd_buffer;

void mbd_buffer_add(mbd_buffer *buffer, const void *data, size_t size);
void mbd_buffer_fill(mbd_buffer *buffer, uint8_t byte, size_t count);

/* Adds the low `size` bytes of a number, little-endian. */
static inline void mbd_buffer_add_number(mbd_buffer *buffer, uint64_t number, size_t size) {
    mbd_buffer_add(buffer, &number, size);
}

/* For a failed allocation whose size is not at hand. */
#define MBD_FAIL_HEADER_MEMORY(error) \
    MBD_FAIL(error, MBD_ERROR_MEMORY, "out of memory while working on a file's header")

#endif
