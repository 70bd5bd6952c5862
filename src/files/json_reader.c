#include "files/json_reader.h"

#include "base/arith.h"
#include "files/json.h"

static const char no_memory[] = "out of memory";

static bool fail(mbd_json_reader *in, const char *fault) {
    if (!in->fault)
        in->fault = fault == no_memory || in->at < in->end ? fault : "it ends too soon";
    return false;
}

static bool is_space(char c) {
    return c == ' ' || c == '\t' || c == '\n' || c == '\r';
}

/* The next character that is not white space; 0 at the end, or after a fault. */
static char peek(mbd_json_reader *in) {
    if (in->fault)
        return '\0';
    while (in->at < in->end && is_space(*in->at))
        in->at++;
    return (char)(in->at < in->end ? *in->at : '\0');
}

static bool take(mbd_json_reader *in, char wanted) {
    const bool found = peek(in) == wanted;
    in->at += found;
    return found;
}

static bool enter(mbd_json_reader *in, char opening) {
    return in->at_first = take(in, opening);
}

static bool next(mbd_json_reader *in, char closing) {
    const bool first = in->at_first;
    in->at_first = false;
    if (in->fault || take(in, closing))
        return false;
    return first || take(in, ',') || fail(in, "a comma or a closing bracket is missing");
}

/* jansson judges all but the plainest strings and numbers. `text` is NULL for a number. */
static bool take_token(mbd_json_reader *in, const char *end, mbd_json_text *text) {
    json_t *value = NULL;
    const mbd_status status = mbd_json_load(
        in->at, (size_t)(end - in->at), JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, &value, NULL);
    if (status != MBD_OK)
        return fail(in, status == MBD_ERROR_MEMORY ? no_memory
                        : text ? "this string has a wrong escape, a control character or bytes "
                                 "that are not UTF-8"
                               : "this is no value");
    if (text) {
        text->length = json_string_length(value);
        text->start = mbd_arena_copy(&in->decoded, json_string_value(value), text->length);
    }
    json_decref(value);
    in->at = end;
    return !text || text->start || fail(in, no_memory);
}

static bool take_string(mbd_json_reader *in, mbd_json_text *text) {
    const char *end = in->at + 1;
    bool is_plain = true;
    for (; end < in->end && *end != '"'; end++) {
        is_plain &= (uint8_t)*end >= ' ' && (uint8_t)*end < 0x80 && *end != '\\';
        end += *end == '\\' && end + 1 < in->end;
    }
    if (end == in->end)
        return fail(in, "this string never ends");
    if (!is_plain)
        return take_token(in, end + 1, text);
    *text = (mbd_json_text){in->at + 1, (size_t)(end - in->at - 1)};
    in->at = end + 1;
    return true;
}

/* What comes next, up to the punctuation after it. */
static mbd_json_text next_word(mbd_json_reader *in) {
    const char *end = peek(in) ? in->at : NULL;
    while (end && end < in->end && !is_space(*end) && *end != ',' && *end != ']' && *end != '}')
        end++;
    return (mbd_json_text){in->at, end ? (size_t)(end - in->at) : 0};
}

static bool take_size(mbd_json_reader *in, int64_t *size) {
    const mbd_json_text word = next_word(in);
    if (!word.length || (word.length > 1 && *word.start == '0'))
        return false;
    *size = 0;
    for (size_t i = 0; i < word.length; i++) {
        const int digit = word.start[i] - '0';
        if (digit < 0 || digit > 9 || !mbd_multiply(*size, 10, size) ||
            !mbd_add(*size, digit, size))
            return false;
    }
    in->at += word.length;
    return true;
}

/* These are not JSON, but Python writes them, and so some models' config.json has them. */
static bool is_not_finite(mbd_json_text word) {
    return mbd_json_text_is(word, "NaN") || mbd_json_text_is(word, "Infinity") ||
           mbd_json_text_is(word, "-Infinity");
}

static void skip(mbd_json_reader *in, int depth) {
    mbd_json_text text;
    int64_t size;
    if (depth == JSON_PARSER_MAX_DEPTH) {
        (void)fail(in, "it is nested past the greatest depth");
    } else if (enter(in, '{')) {
        while (mbd_json_next_member(in, &text))
            skip(in, depth + 1);
    } else if (enter(in, '[')) {
        while (next(in, ']'))
            skip(in, depth + 1);
    } else if (peek(in) == '"') {
        (void)take_string(in, &text);
    } else if (!take_size(in, &size) && !in->fault) {
        text = next_word(in);
        if (is_not_finite(text))
            in->at += text.length;
        else
            (void)take_token(in, text.start + text.length, NULL);
    }
}

void mbd_json_skip(mbd_json_reader *in) {
    skip(in, 0);
}

bool mbd_json_next_member(mbd_json_reader *in, mbd_json_text *key) {
    if (!next(in, '}'))
        return false;
    if (peek(in) != '"')
        return fail(in, "a name in double quotes is missing");
    return take_string(in, key) && (take(in, ':') || fail(in, "a colon is missing"));
}

bool mbd_json_enter_object(mbd_json_reader *in) {
    if (enter(in, '{'))
        return true;
    mbd_json_skip(in);
    return false;
}

bool mbd_json_take_text(mbd_json_reader *in, mbd_json_text *text) {
    if (peek(in) == '"')
        return take_string(in, text);
    mbd_json_skip(in);
    return false;
}

int mbd_json_take_sizes(mbd_json_reader *in, int capacity, int64_t *sizes) {
    if (!enter(in, '[')) {
        mbd_json_skip(in);
        return -1;
    }
    int count = 0;
    bool all_sizes = true;
    for (int64_t beyond; next(in, ']'); count++)
        if (!take_size(in, count < capacity ? &sizes[count] : &beyond)) {
            mbd_json_skip(in);
            all_sizes = false;
        }
    return all_sizes && !in->fault ? count : -1;
}

bool mbd_json_take_null(mbd_json_reader *in) {
    const mbd_json_text word = next_word(in);
    const bool found = mbd_json_text_is(word, "null");
    in->at += found ? word.length : 0;
    return found;
}

mbd_status mbd_json_reader_open(mbd_json_reader *in, const void *text, size_t size,
                                const char *what, mbd_error *error) {
    const char *start = text;
    MBD_TRY(mbd_json_begin(&start, &size, what, error));
    *in = (mbd_json_reader){.start = start, .at = start, .end = start + size};
    return enter(in, '{') ? MBD_OK
                          : MBD_FAIL(error, MBD_ERROR_CONTENT, "%s is not a JSON object", what);
}

mbd_status mbd_json_reader_close(mbd_json_reader *in, mbd_status status, const char *what,
                                 mbd_error *error) {
    mbd_arena_free(&in->decoded);
    if (status == MBD_OK && (peek(in) || in->at < in->end))
        (void)fail(in, "more follows the object");
    if (!in->fault)
        return status;
    if (in->fault == no_memory)
        return MBD_FAIL_HEADER_MEMORY(error);
    return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s is not valid JSON at its byte %td: %s", what,
                    in->at - in->start, in->fault);
}
