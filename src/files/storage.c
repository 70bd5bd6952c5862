#include "files/storage.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct mbd_arena_block {
    struct mbd_arena_block *previous;
    char text[];
} mbd_arena_block;

static char *allocate_text(mbd_arena *arena, size_t length) {
    mbd_arena_block *block = malloc(sizeof *block + length + 1);
    if (!block)
        return NULL;
    block->previous = arena->last;
    block->text[length] = '\0';
    arena->last = block;
    return block->text;
}

char *mbd_arena_copy(mbd_arena *arena, const void *data, size_t size) {
    char *text = allocate_text(arena, size);
    return text ? memcpy(text, data, size) : NULL;
}

char *mbd_arena_format(mbd_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : allocate_text(arena, (size_t)length);
    if (text) {
        va_start(arguments, format);
        (void)vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

void mbd_arena_free(mbd_arena *arena) {
    while (arena->last) {
        mbd_arena_block *block = arena->last;
        arena->last = block->previous;
        free(block);
    }
}

/* The capacity needs no field of its own: it doubles whenever the count is a power of two. */
void *mbd_grow(void *items, size_t count, size_t item_size) {
    if (count & (count - 1))
        return items;
    return reallocarray(items, count ? 2 * count : 1, item_size);
}

/* Where the new bytes go, or NULL if there are none to write. */
static uint8_t *extend(mbd_buffer *buffer, size_t size) {
    if (buffer->failed || size == 0)
        return NULL;
    if (size > buffer->capacity - buffer->size) {
        const size_t capacity = 2 * buffer->size + size;
        uint8_t *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

void mbd_buffer_add(mbd_buffer *buffer, const void *data, size_t size) {
    uint8_t *at = extend(buffer, size);
    if (at)
        memcpy(at, data, size);
}

void mbd_buffer_fill(mbd_buffer *buffer, uint8_t byte, size_t count) {
    uint8_t *at = extend(buffer, count);
    if (at)
        memset(at, byte, count);
}
