#include "number.h"

#include <membound/codecs.h>

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

/* Far beyond any float's range or any text's length, and far from overflow. */
static const int64_t largest_exponent = INT64_C(1) << 56;

/* Appends them to `number`. */
static inline span take_digits(const char **at, const char *end, uint64_t *number) {
    const char *start = *at, *next = start;
    uint64_t total = *number;
    for (; next < end && *next >= '0' && *next <= '9'; next++)
        total = total * 10 + (uint64_t)(*next - '0');
    *number = total;
    *at = next;
    return (span){start, (size_t)(next - start)};
}

/* Skips a sign, and says whether it was a minus. Signs come at random, so this has no branch. */
static inline bool take_sign(const char **at, const char *end) {
    const int sign = *at < end ? **at : 0;
    *at += (sign == '+') | (sign == '-');
    return sign == '-';
}

size_t numeral_take(span text, numeral *parts) {
    const char *at = text.start;
    const char *end = at + text.length;
    parts->digits = 0;
    parts->exponent = 0;
    parts->negative = take_sign(&at, end);
    parts->whole = take_digits(&at, end, &parts->digits);
    parts->has_point = at < end && *at == '.';
    parts->fraction = (span){at, 0};
    if (parts->has_point) {
        at++;
        parts->fraction = take_digits(&at, end, &parts->digits);
    }
    parts->has_exponent = at < end && (*at == 'e' || *at == 'E');
    if (!parts->whole.length && !parts->fraction.length)
        return 0;
    if (parts->has_exponent) {
        at++;
        const int sign = take_sign(&at, end) ? -1 : 1;
        const char *first = at;
        for (; at < end && *at >= '0' && *at <= '9'; at++)
            if (parts->exponent < largest_exponent)
                parts->exponent = parts->exponent * 10 + (*at - '0');
        if (at == first)
            return 0;
        parts->exponent *= sign;
    }
    return (size_t)(at - text.start);
}

bool numeral_split(span text, numeral *parts) {
    return numeral_take(text, parts) == text.length && text.length;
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

enum { SAFE_DIGITS = 19 }; /* that fit in 64 bits */

static const char *integer_value(const numeral *parts, int64_t *value) {
    if (!parts->fraction.length && !parts->exponent && parts->whole.length < SAFE_DIGITS) {
        *value = parts->negative ? -(int64_t)parts->digits : (int64_t)parts->digits;
        return NULL;
    }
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

/* The numeral within three units of the last place, and correctly rounded if `exact`. Returns false
 * if that takes more than a multiplication or a division. */
static inline bool estimate(const numeral *parts, double *value, bool *exact) {
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22, 1e23,
                                    1e24, 1e25, 1e26, 1e27, 1e28, 1e29, 1e30, 1e31};
    enum { POWERS = sizeof powers / sizeof *powers, EXACT_POWERS = 23 };
    const size_t written = parts->whole.length + parts->fraction.length;
    for (size_t place = 0; place + SAFE_DIGITS < written; place++)
        if (digit_at(parts, place))
            return false;
    const int64_t power = parts->exponent - (int64_t)parts->fraction.length;
    if (llabs(power) >= POWERS)
        return false;
    const double digits = (double)parts->digits;
    const double size = power < 0 ? digits / powers[-power] : digits * powers[power];
    *value = mbd_bits_double(mbd_double_bits(size) | (uint64_t)parts->negative << 63);
    *exact = parts->digits >> DBL_MANT_DIG == 0 && llabs(power) < EXACT_POWERS;
    return true;
}

/* Whether all doubles near this one round to the same f32. */
static bool settles_f32(double value) {
    const uint64_t dropped = mbd_double_bits(value) & ((1 << (DBL_MANT_DIG - FLT_MANT_DIG)) - 1);
    const int64_t from_middle = (int64_t)dropped - (1 << (DBL_MANT_DIG - FLT_MANT_DIG - 1));
    return llabs(from_middle) > 4 && fabs(value) <= FLT_MAX &&
           (fabs(value) >= FLT_MIN || value == 0);
}

const char *numeral_value(span text, const numeral *parts, mbd_format format, void *value) {
    if (format == MBD_I64)
        return integer_value(parts, value);
    double near = 0;
    bool exact = false;
    const bool estimated = estimate(parts, &near, &exact);
    if (format == MBD_F64) {
        *(double *)value = exact ? near : strtod(text.start, NULL);
        return isinf(*(double *)value) ? "is too large for f64" : NULL;
    }
    *(float *)value = estimated && settles_f32(near) ? (float)near : strtof(text.start, NULL);
    return isinf(*(float *)value) ? "is too large for f32" : NULL;
}

const char *number_parse(span text, mbd_format format, void *value) {
    numeral parts;
    if (numeral_split(text, &parts))
        return numeral_value(text, &parts, format, value);
    if (!is_nan_or_infinity(text))
        return "is not a number";
    if (format == MBD_I64)
        return "is not a whole number";
    if (format == MBD_F64)
        *(double *)value = strtod(text.start, NULL);
    else
        *(float *)value = strtof(text.start, NULL);
    return NULL;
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
