/* Telling a separator between two values from a decimal comma or a thousands separator. */
#ifndef CLI_SEPARATORS_H
#define CLI_SEPARATORS_H

#include "number.h"

typedef enum separator {
    SEPARATOR_TIGHT_COMMA, /* a comma and nothing else */
    SEPARATOR_COMMA,
    SEPARATOR_SEMICOLON,
    SEPARATOR_SPACES,
    SEPARATOR_TAB,
    SEPARATOR_COUNT
} separator;

/* A value as it was written, and the parts of a longer number that it could be. */
typedef struct written {
    span text;
    bool may_be_whole;         /* the 1 of 1,5 */
    bool may_be_fraction;      /* the 5 */
    bool may_lead_thousands;   /* the 1 of 1,234 */
    bool may_follow_thousands; /* the 234 */
    bool is_padded;            /* with zeros, as in 05 */
} written;

/* For a numeral with no quotes around it. Anything else can be no such part. */
static inline written written_numeral(span text, const numeral *parts) {
    const bool is_whole = !parts->has_point && !parts->has_exponent;
    const size_t digits = parts->whole.length;
    const bool starts_with_digit = (digits != 0) & (parts->whole.start == text.start);
    const bool leading_zero = parts->whole.start[0] == '0';
    return (written){text,
                     is_whole,
                     starts_with_digit & !parts->has_point,
                     is_whole & (digits <= 3) & !leading_zero,
                     starts_with_digit & (digits == 3) & !parts->has_exponent,
                     starts_with_digit & leading_zero & (digits > 1)};
}

/* What has been seen in one row. Start with `used` and `doubted` at zero. */
typedef struct separators {
    unsigned used; /* a bit for each separator */
    unsigned doubted;
    /* For each doubted separator, the first two values that may be one if the row uses it
     * elsewhere. */
    span doubts[SEPARATOR_COUNT];
} separators;

typedef struct joint {
    bool as_thousands; /* as in 1,234 */
    bool as_decimal;   /* as in 1,5 */
    bool is_ambiguous;
} joint;

/* Takes in two neighbouring values on a line. Sets `doubt` to any text that has now become
 * ambiguous. */
joint separators_add(separators *row, const written *left, const written *right, bool integers,
                     span *doubt);

#endif
