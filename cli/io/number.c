#include "number.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

/* Far beyond any float's range or any text's length, and far from overflow. */
static const int64_t largest_exponent = INT64_C(1) << 56;

static span take_digits(const char **at, const char *end) {
    const char *start = *at;
    while (*at < end && **at >= '0' && **at <= '9')
        ++*at;
    return (span){start, (size_t)(*at - start)};
}

/* Skips a sign, and says whether it was a minus. */
static bool take_sign(const char **at, const char *end) {
    return *at < end && (**at == '+' || **at == '-') && *(*at)++ == '-';
}

bool numeral_split(span text, numeral *parts) {
    const char *at = text.start;
    const char *end = at + text.length;
    *parts = (numeral){.negative = take_sign(&at, end)};
    parts->whole = take_digits(&at, end);
    parts->has_point = at < end && *at == '.';
    at += parts->has_point;
    parts->fraction = take_digits(&at, end);
    if (!parts->whole.length && !parts->fraction.length)
        return false;
    parts->has_exponent = at < end && (*at == 'e' || *at == 'E');
    if (parts->has_exponent) {
        at++;
        const int sign = take_sign(&at, end) ? -1 : 1;
        const span digits = take_digits(&at, end);
        if (!digits.length)
            return false;
        for (size_t i = 0; i < digits.length && parts->exponent < largest_exponent; i++)
            parts->exponent = parts->exponent * 10 + (digits.start[i] - '0');
        parts->exponent *= sign;
    }
    return at == end;
}

static bool is_nan_or_infinity(span text) {
    const char *at = text.start;
    take_sign(&at, text.start + text.length);
    const size_t length = text.length - (size_t)(at - text.start);
    return (length == 3 && strncasecmp(at, "nan", length) == 0) ||
           ((length == 3 || length == 8) && strncasecmp(at, "infinity", length) == 0);
}

bool is_number(span text) {
    numeral parts;
    return numeral_split(text, &parts) || is_nan_or_infinity(text);
}

/* The digit at a place counted from the first written, and 0 past the last. */
static int digit_at(const numeral *parts, size_t place) {
    if (place < parts->whole.length)
        return parts->whole.start[place] - '0';
    place -= parts->whole.length;
    return place < parts->fraction.length ? parts->fraction.start[place] - '0' : 0;
}

static const char *integer_value(const numeral *parts, int64_t *value) {
    const int64_t written = (int64_t)(parts->whole.length + parts->fraction.length);
    const int64_t whole_places = (int64_t)parts->whole.length + parts->exponent;
    int64_t total = 0;
    for (int64_t place = 0; place < written || (place < whole_places && total); place++) {
        const int digit = digit_at(parts, (size_t)place);
        if (place >= whole_places && digit)
            return "is not a whole number";
        if (place < whole_places &&
            (__builtin_mul_overflow(total, 10, &total) ||
             __builtin_add_overflow(total, parts->negative ? -digit : digit, &total)))
            return "does not fit in a 64-bit integer";
    }
    /* Spreadsheets and %g turn 1234567 into 1.23457e+06, which is another row. */
    if (parts->fraction.length && written < whole_places && total)
        return "may have been rounded: write all of its digits";
    *value = total;
    return NULL;
}

const char *number_parse(span text, mbd_format format, void *value) {
    numeral parts;
    const bool finite = numeral_split(text, &parts);
    if (!finite && !is_nan_or_infinity(text))
        return "is not a number";
    if (format == MBD_I64)
        return finite ? integer_value(&parts, value) : "is not a whole number";
    if (format == MBD_F64) {
        *(double *)value = strtod(text.start, NULL);
        return finite && isinf(*(double *)value) ? "is too large for f64" : NULL;
    }
    *(float *)value = strtof(text.start, NULL);
    return finite && isinf(*(float *)value) ? "is too large for f32" : NULL;
}

/* 0 for what is no unit. */
static long double unit_bytes(const char *unit) {
    static const char prefixes[] = "kmgtp";
    if (!*unit || strcasecmp(unit, "b") == 0)
        return 1;
    const char *prefix = strchr(prefixes, tolower((unsigned char)*unit++));
    const bool decimal = strcasecmp(unit, "b") == 0;
    const bool binary = !*unit || strcasecmp(unit, "i") == 0 || strcasecmp(unit, "ib") == 0;
    return prefix && (decimal || binary) ? powl(decimal ? 1000 : 1024, prefix - prefixes + 1) : 0;
}

bool size_parse(const char *text, int64_t *bytes) {
    const span number = {text, strspn(text, "0123456789.eE+")};
    const char *unit = text + number.length + strspn(text + number.length, " ");
    numeral parts;
    if (!numeral_split(number, &parts))
        return false;
    const long double size = strtold(text, NULL) * unit_bytes(unit);
    if (!(size >= 1 && size < 0x1p63L - 1))
        return false;
    *bytes = llroundl(size);
    return true;
}
