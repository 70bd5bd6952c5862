/* Reads JSON from front to back, or into jansson's tree. A tree takes up to forty times the memory
 * of its text, and most of the time that opening a large model takes. jansson's own parser is not
 * used, since it aborts or drops characters when an allocation fails. */
#ifndef MBD_FILES_JSON_READER_H
#define MBD_FILES_JSON_READER_H

#include <jansson.h>
#include <string.h>

#include "files/storage.h"

/* After a fault in the syntax every call returns false, so a caller checks only when it closes. */
typedef struct mbd_json_reader {
    const char *start, *at, *end;
    bool at_first; /* of an object's members or an array's items */
    const char *fault;
    mbd_arena decoded;
} mbd_json_reader;

/* UTF-8 with no NUL after it, which lasts until the reader is closed. */
typedef struct mbd_json_text {
    const char *start;
    size_t length;
} mbd_json_text;

static inline bool mbd_json_text_is(mbd_json_text text, const char *word) {
    return text.length == strlen(word) && memcmp(text.start, word, text.length) == 0;
}

/* Enters the object that the text must be. `what` names the text in messages. */
mbd_status mbd_json_reader_open(mbd_json_reader *in, const void *text, size_t size,
                                const char *what, mbd_error *error);

/* `status` is the caller's verdict on what it read. A fault in the syntax takes its place. */
mbd_status mbd_json_reader_close(mbd_json_reader *in, mbd_status status, const char *what,
                                 mbd_error *error);

/* Goes to the next member's value, which the caller takes or skips. False at the object's end. */
bool mbd_json_next_member(mbd_json_reader *in, mbd_json_text *key);

/* Each of these skips a value of another kind, and returns false. */
bool mbd_json_enter_object(mbd_json_reader *in);
bool mbd_json_take_text(mbd_json_reader *in, mbd_json_text *text);

/* Takes an array of integers that are not negative, and keeps the first `capacity`. Returns how
 * many it has, or -1 for any other value. */
int mbd_json_take_sizes(mbd_json_reader *in, int capacity, int64_t *sizes);

/* Leaves any other value to be taken. */
bool mbd_json_take_null(mbd_json_reader *in);

void mbd_json_skip(mbd_json_reader *in);

/* A whole text as a tree: an object, or with the second any value. No key may repeat, and strings
 * may hold NULs. An integer past 64 bits, NaN and Infinity become strings. */
mbd_status mbd_json_parse(const void *text, size_t size, const char *what, json_t **object,
                          mbd_error *error);
mbd_status mbd_json_load(const char *text, size_t size, json_t **value);

#endif
