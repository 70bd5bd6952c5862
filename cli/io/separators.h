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

/* What has been seen in one row. Start from zero. */
typedef struct separators {
    bool used[SEPARATOR_COUNT];
    /* For each separator, the first two values that may be one if the row uses it elsewhere. */
    span doubts[SEPARATOR_COUNT];
} separators;

/* Takes in two neighbouring values on a line, and returns the text that has now become ambiguous,
 * or an empty span. */
span separators_add(separators *row, span left, span right, bool integers);

/* Whether two neighbours are joined as in 1,234 or as in 1,5. */
bool joined_as_thousands(span left, span right, char mark);
bool joined_as_decimal(span left, span right);

#endif
