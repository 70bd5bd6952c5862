#include "files/json_reader.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

#include "base/arith.h"
#include "base/utf8.h"
#include "files/model.h"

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

/* Each of these three moves `at` past what it reads, and gives NO_CODE for what is not JSON. */
#define NO_CODE UINT32_MAX

static uint32_t read_unit(const char **at, const char *end) {
    if (end - *at < 6 || memcmp(*at, "\\u", 2) != 0)
        return NO_CODE;
    char digits[5] = "";
    memcpy(digits, *at + 2, 4);
    *at += 6;
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? (uint32_t)strtoul(digits, NULL, 16)
                                                         : NO_CODE;
}

static uint32_t read_escape(const char **at, const char *end) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = end - *at > 1 ? memchr(letters, (*at)[1], sizeof letters - 1) : NULL;
    if (letter) {
        *at += 2;
        return (uint8_t)meanings[letter - letters];
    }
    const uint32_t first = read_unit(at, end);
    if (!mbd_is_surrogate(first))
        return first;
    const uint32_t high = first - 0xd800, low = read_unit(at, end) - 0xdc00;
    return high < 0x400 && low < 0x400 ? 0x10000 + (high << 10 | low) : NO_CODE;
}

static uint32_t read_character(const char **at, const char *end) {
    if (**at == '\\')
        return read_escape(at, end);
    uint32_t code;
    const size_t length = mbd_utf8_read(*at, (size_t)(end - *at), &code);
    *at += length;
    return length && code >= ' ' ? code : NO_CODE;
}

/* No character is longer than its escape, so a copy is decoded in place. */
static bool decode_string(mbd_json_reader *in, mbd_json_text *text) {
    char *out = mbd_arena_copy(&in->decoded, text->start, text->length);
    if (!out)
        return fail(in, no_memory);
    text->start = out;
    for (const char *at = out, *end = out + text->length; at < end;) {
        const uint32_t code = read_character(&at, end);
        if (code == NO_CODE)
            return fail(in, "this string has a wrong escape, a control character or bytes that "
                            "are not UTF-8");
        out = mbd_utf8_write(out, code);
    }
    text->length = (size_t)(out - text->start);
    return true;
}

/* Whether eight bytes are all printable ASCII, with no quote or backslash. A subtraction sets the
 * top bit of a byte that is less. */
static bool are_plain(uint64_t bytes) {
    const uint64_t ones = UINT64_MAX / 255;
    const uint64_t marks = bytes | (bytes - ' ' * ones) | ((bytes ^ '"' * ones) - ones) |
                           ((bytes ^ '\\' * ones) - ones);
    return (marks & 0x80 * ones) == 0;
}

static bool take_string(mbd_json_reader *in, mbd_json_text *text) {
    const char *end = in->at + 1;
    while (in->end - end >= 8 && are_plain(mbd_load_u64(end)))
        end += 8;
    bool is_plain = true;
    for (; end < in->end && *end != '"'; end++) {
        is_plain &= (uint8_t)*end >= ' ' && (uint8_t)*end < 0x80 && *end != '\\';
        end += *end == '\\' && end + 1 < in->end;
    }
    if (end == in->end)
        return fail(in, "this string never ends");
    *text = (mbd_json_text){in->at + 1, (size_t)(end - in->at - 1)};
    if (!is_plain && !decode_string(in, text))
        return false;
    in->at = end + 1;
    return true;
}

/* What comes next, up to the punctuation after it. */
static mbd_json_text next_word(mbd_json_reader *in) {
    if (!peek(in))
        return (mbd_json_text){"", 0};
    const char *end = in->at;
    while (end < in->end && !is_space(*end) && *end != ',' && *end != ']' && *end != '}')
        end++;
    return (mbd_json_text){in->at, (size_t)(end - in->at)};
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

static bool is_number(const char *text) {
    static const char digits[] = "0123456789";
    text += *text == '-';
    size_t count = *text == '0' ? 1 : strspn(text, digits);
    text += count;
    if (count && *text == '.') {
        count = strspn(++text, digits);
        text += count;
    }
    if (count && (*text == 'e' || *text == 'E')) {
        text += 1 + (text[1] == '+' || text[1] == '-');
        count = strspn(text, digits);
        text += count;
    }
    return count && !*text;
}

/* NULL after a fault, or without memory. */
static json_t *number_of(mbd_json_reader *in, const char *text, size_t length) {
    const locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
    if (!plain)
        return NULL;
    const double real = strtod_l(text, NULL, plain);
    freelocale(plain);
    if (strlen(text) != length || !is_number(text) || isinf(real)) {
        (void)fail(in, "this is no value");
        return NULL;
    }
    if (strpbrk(text, ".eE"))
        return json_real(real);
    errno = 0;
    const json_int_t whole = strtoll(text, NULL, 10);
    return errno ? json_string_nocheck(text) : json_integer(whole);
}

static json_t *take_word(mbd_json_reader *in) {
    const mbd_json_text word = next_word(in);
    json_t *value = mbd_json_text_is(word, "null")    ? json_null()
                    : mbd_json_text_is(word, "true")  ? json_true()
                    : mbd_json_text_is(word, "false") ? json_false()
                                                      : NULL;
    char *text = value ? NULL : strndup(word.start, word.length);
    if (text)
        value = is_not_finite(word) ? json_string_nocheck(text) : number_of(in, text, word.length);
    free(text);
    in->at += value ? word.length : 0;
    return value;
}

/* Takes over `value`. */
static void add_member(mbd_json_reader *in, json_t *object, mbd_json_text key, json_t *value) {
    char *name = strndup(key.start, key.length);
    if (name && strlen(name) != key.length)
        (void)fail(in, "the name before this has a NUL");
    else if (name && json_object_get(object, name))
        (void)fail(in, "the member before this is a duplicate");
    if (json_object_set_new_nocheck(object, name, value) != 0)
        (void)fail(in, no_memory);
    free(name);
}

/* Checks a value. Unless it `keeps` it, what it returns lacks its contents. */
static json_t *take_value(mbd_json_reader *in, bool keeps, int depth) {
    json_t *value = json_null();
    mbd_json_text text = {"", 0};
    int64_t size;
    if (depth == JSON_PARSER_MAX_DEPTH) {
        (void)fail(in, "it is nested past the greatest depth");
    } else if (enter(in, '{')) {
        value = keeps ? json_object() : value;
        while (value && mbd_json_next_member(in, &text)) {
            json_t *member = take_value(in, keeps, depth + 1);
            if (keeps)
                add_member(in, value, text, member);
            else
                json_decref(member);
        }
    } else if (enter(in, '[')) {
        value = keeps ? json_array() : value;
        while (value && next(in, ']')) {
            json_t *item = take_value(in, keeps, depth + 1);
            if (!keeps)
                json_decref(item);
            else if (json_array_append_new(value, item) != 0)
                (void)fail(in, no_memory);
        }
    } else if (peek(in) == '"') {
        if (take_string(in, &text) && keeps)
            value = json_stringn_nocheck(text.start, text.length);
    } else if (take_size(in, &size)) {
        value = keeps ? json_integer(size) : value;
    } else if (!in->fault) {
        value = take_word(in);
    }
    if (!value)
        (void)fail(in, no_memory);
    return value;
}

void mbd_json_skip(mbd_json_reader *in) {
    json_decref(take_value(in, false, 0));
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

/* Steps over a byte-order mark, as some editors write. */
static mbd_status begin(mbd_json_reader *in, const char *text, size_t size, const char *what,
                        mbd_error *error) {
    if (size > MBD_MAX_JSON_BYTES)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s has %zu bytes, and the limit is %d", what,
                        size, MBD_MAX_JSON_BYTES);
    const size_t mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    const char *start = size ? text + mark : ""; /* an empty file has no address */
    *in = (mbd_json_reader){.start = start, .at = start, .end = start + size - mark};
    return peek(in) == '{' ? MBD_OK
                           : MBD_FAIL(error, MBD_ERROR_CONTENT, "%s is not a JSON object", what);
}

mbd_status mbd_json_reader_open(mbd_json_reader *in, const void *text, size_t size,
                                const char *what, mbd_error *error) {
    MBD_TRY(begin(in, text, size, what, error));
    (void)enter(in, '{');
    return MBD_OK;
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

static mbd_status read_tree(mbd_json_reader *in, const char *what, json_t **value,
                            mbd_error *error) {
    json_t *tree = take_value(in, true, 0);
    const mbd_status status = mbd_json_reader_close(in, MBD_OK, what, error);
    *value = status == MBD_OK ? json_incref(tree) : NULL;
    json_decref(tree);
    return status;
}

mbd_status mbd_json_parse(const void *text, size_t size, const char *what, json_t **object,
                          mbd_error *error) {
    *object = NULL;
    mbd_json_reader in;
    MBD_TRY(begin(&in, text, size, what, error));
    return read_tree(&in, what, object, error);
}

mbd_status mbd_json_load(const char *text, size_t size, json_t **value) {
    return read_tree(&(mbd_json_reader){.start = text, .at = text, .end = text + size}, "", value,
                     NULL);
}
