/* Metadata. GGUF's types are the richest, so every container's values are held in them. */
#ifndef MBD_FILES_METADATA_H
#define MBD_FILES_METADATA_H

#include <jansson.h>

#include "files/storage.h"

enum { MBD_MAX_ARRAY_DEPTH = 16 };

/* Numbered as in GGUF. */
typedef enum mbd_value_type {
    MBD_VALUE_U8,
    MBD_VALUE_I8,
    MBD_VALUE_U16,
    MBD_VALUE_I16,
    MBD_VALUE_U32,
    MBD_VALUE_I32,
    MBD_VALUE_F32,
    MBD_VALUE_BOOL,
    MBD_VALUE_STRING,
    MBD_VALUE_ARRAY,
    MBD_VALUE_U64,
    MBD_VALUE_I64,
    MBD_VALUE_F64,
    MBD_VALUE_END
} mbd_value_type;

typedef struct mbd_metadata {
    const char *key;
    mbd_value_type type;
    const void *value; /* as GGUF encodes it, but a string comes without its length */
    size_t size;
    const char *text; /* for showing, with a long array shortened */
    const char *path; /* the shard that holds it */
} mbd_metadata;

/* Reads through bytes. Past their end it gives NULL or 0, and `overrun` stays set. */
typedef struct mbd_cursor {
    const uint8_t *at;
    size_t left;
    bool overrun;
} mbd_cursor;

const uint8_t *mbd_cursor_take(mbd_cursor *cursor, uint64_t size);

/* A little-endian number of up to 8 bytes. */
uint64_t mbd_cursor_number(mbd_cursor *cursor, size_t size);

/* Reads a GGUF type and value, which is not copied. An overrun is the caller's to report. */
mbd_status mbd_metadata_read(mbd_cursor *cursor, mbd_metadata *entry, mbd_error *error);

/* Sets `text` from the value. False when memory runs out. */
bool mbd_metadata_describe(mbd_metadata *entry, mbd_arena *arena);

/* False unless the value is an integer that int64_t holds. */
bool mbd_metadata_integer(const mbd_metadata *entry, int64_t *number);

/* For containers that hold only text: the whole value as a JSON string, and a description of its
 * type, or NULL if it is a string. The caller owns both. */
mbd_status mbd_metadata_to_text(const mbd_metadata *entry, json_t **text, json_t **type,
                                mbd_error *error);

/* The reverse, for a string entry. Text that is not of this type stays text. */
mbd_status mbd_metadata_restore(mbd_metadata *entry, const json_t *type, mbd_arena *arena,
                                mbd_error *error);

#endif
