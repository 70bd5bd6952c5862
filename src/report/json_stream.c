#include "report/json_stream.h"

#include <membound/trace.h>

#include <math.h>
#include <string.h>

#include "base/arith.h"

enum {
    DEEPEST_LINE = 2, /* so that a region takes one line */
    PAGE_TEXT_BYTES = 1016,
};

/* Through printf, writing took most of the time of a report with many regions. */
MBD_INLINE void put_bytes(mbd_json_stream *json, const char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        (void)putc_unlocked(bytes[i], json->out);
    json->written += count;
}

static void put(mbd_json_stream *json, const char *text) {
    put_bytes(json, text, strlen(text));
}

static void put_integer(mbd_json_stream *json, uint64_t value) {
    char digits[20];
    size_t first = sizeof digits;
    do
        digits[--first] = (char)('0' + value % 10);
    while (value /= 10);
    put_bytes(json, digits + first, sizeof digits - first);
}

static void begin_line(mbd_json_stream *json) {
    put(json, "\n");
    for (int i = 0; i < json->depth; i++)
        put(json, "  ");
}

static void begin_member(mbd_json_stream *json, const char *key) {
    const bool has_line = json->depth && json->depth <= DEEPEST_LINE;
    if (json->has_members)
        put(json, has_line ? "," : ", ");
    if (has_line)
        begin_line(json);
    if (key) {
        put(json, "\"");
        put(json, key);
        put(json, "\": ");
    }
    json->has_members = true;
}

void mbd_json_open(mbd_json_stream *json, const char *key, char bracket) {
    begin_member(json, key);
    put_bytes(json, &bracket, 1);
    json->depth++;
    json->has_members = false;
}

void mbd_json_close(mbd_json_stream *json, char bracket) {
    if (--json->depth < DEEPEST_LINE && json->has_members)
        begin_line(json);
    put_bytes(json, &bracket, 1);
    put(json, json->depth ? "" : "\n");
    json->has_members = true;
}

void mbd_json_text(mbd_json_stream *json, const char *key, const char *text) {
    char shown[4 * MBD_MAX_REGION_NAME + 1];
    mbd_printable(shown, json->for_page ? PAGE_TEXT_BYTES : sizeof shown, text, strlen(text));
    begin_member(json, key);
    put(json, "\"");
    for (const char *rest = shown;; rest++) {
        const size_t plain = strcspn(rest, "\"\\<");
        put_bytes(json, rest, plain);
        rest += plain;
        if (!*rest)
            break;
        put(json, *rest == '<' ? "\\u003c" : *rest == '"' ? "\\\"" : "\\\\");
    }
    put(json, "\"");
}

void mbd_json_integer(mbd_json_stream *json, const char *key, uint64_t value) {
    begin_member(json, key);
    put_integer(json, value);
}

void mbd_json_address(mbd_json_stream *json, const char *key, uint64_t value) {
    const char *quote = json->for_page ? "\"" : "";
    begin_member(json, key);
    put(json, quote);
    put_integer(json, value);
    put(json, quote);
}

void mbd_json_flag(mbd_json_stream *json, const char *key, bool value) {
    begin_member(json, key);
    put(json, value ? "true" : "false");
}

void mbd_json_null(mbd_json_stream *json, const char *key) {
    begin_member(json, key);
    put(json, "null");
}

void mbd_json_real(mbd_json_stream *json, const char *key, double value, int digits) {
    begin_member(json, key);
    if (!isfinite(value)) {
        put(json, "null");
    } else if (value >= 0 && value < 0x1p63 && (!digits || value == 0 || value == 1)) {
        put_integer(json, (uint64_t)llrint(value));
    } else {
        const int length = fprintf(json->out, digits ? "%.*g" : "%.*f", digits, value);
        json->written += (size_t)mbd_max(length, 0);
    }
}
