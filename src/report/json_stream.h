/* Writing JSON as it is made. A tree of jansson's cannot hold an address of 2^63 or more, and one
 * for a million regions would outgrow the analysis. */
#ifndef MBD_REPORT_JSON_STREAM_H
#define MBD_REPORT_JSON_STREAM_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* The caller holds the stream's lock. A failed write is left in its error flag. */
typedef struct mbd_json_stream {
    FILE *out;
    bool for_page; /* addresses are strings, which JavaScript cannot round, and texts are short */
    int depth;
    bool has_members; /* the innermost array or object */
    size_t written;
} mbd_json_stream;

/* `key` is NULL in an array. */
void mbd_json_open(mbd_json_stream *json, const char *key, char bracket);
void mbd_json_close(mbd_json_stream *json, char bracket);

/* The text is made printable, and is safe inside an HTML script element. */
void mbd_json_text(mbd_json_stream *json, const char *key, const char *text);
void mbd_json_integer(mbd_json_stream *json, const char *key, uint64_t value);
void mbd_json_address(mbd_json_stream *json, const char *key, uint64_t value);
void mbd_json_flag(mbd_json_stream *json, const char *key, bool value);
void mbd_json_null(mbd_json_stream *json, const char *key);

/* With so many significant digits, or with 0 as a whole number. A NaN is null. */
void mbd_json_real(mbd_json_stream *json, const char *key, double value, int digits);

#endif
