/* Reading one number from text. */
#ifndef CLI_NUMBER_H
#define CLI_NUMBER_H

#include <membound/format.h>

#include <string.h>

/* A stretch of a longer text that ends with a NUL. */
typedef struct span {
    const char *start;
    size_t length;
} span;

static inline span span_of(const char *text) {
    return (span){text, strlen(text)};
}

static inline bool span_equals(span text, const char *word) {
    return strlen(word) == text.length && memcmp(text.start, word, text.length) == 0;
}

/* A decimal numeral taken apart: sign, whole digits, point, fraction digits, exponent. */
typedef struct numeral {
    bool negative;
    bool has_point;
    bool has_exponent;
    span whole;
    span fraction;
    int64_t exponent;
    uint64_t digits; /* the whole and the fraction as one integer, which wraps around */
} numeral;

/* Takes the numeral that `text` begins with, and returns its length, or 0 if there is none. */
size_t numeral_take(span text, numeral *parts);

/* Returns false if `text` is anything but a numeral, "nan" and "inf" included. */
bool numeral_split(span text, numeral *parts);

/* Whether `text` is a numeral, a NaN or an infinity. */
bool is_number(span text);

/* Stores the value as MBD_I64, MBD_F32 or MBD_F64 and returns NULL, or returns what is wrong in
 * words that follow the text, such as "is not a number". An integer is read exactly, whether it is
 * written 3, 3.0 or 3.000e+00. */
const char *number_parse(span text, mbd_format format, void *value);

/* The same for a numeral that has been taken apart. */
const char *numeral_value(span text, const numeral *parts, mbd_format format, void *value);

/* Reads "4096", "512M", "1.5 GiB" or "2gb" as a positive number of bytes. As in GNU's tools, G and
 * GiB are powers of 1024 and GB is a power of 1000. */
bool size_parse(const char *text, int64_t *bytes);

#endif
