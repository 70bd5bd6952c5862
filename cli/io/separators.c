#include "separators.h"

static span between(span left, span right) {
    const char *end = left.start + left.length;
    return (span){end, (size_t)(right.start - end)};
}

static separator classify(span gap) {
    if (memchr(gap.start, ';', gap.length))
        return SEPARATOR_SEMICOLON;
    if (memchr(gap.start, ',', gap.length))
        return gap.length == 1 ? SEPARATOR_TIGHT_COMMA : SEPARATOR_COMMA;
    return memchr(gap.start, '\t', gap.length) ? SEPARATOR_TAB : SEPARATOR_SPACES;
}

/* Whether `mark` alone stands between a whole number and a digit, as it would inside a number. */
static bool split_at(span left, span right, char mark, numeral *before, numeral *after) {
    const span gap = between(left, right);
    return gap.length == 1 && gap.start[0] == mark && numeral_split(left, before) &&
           numeral_split(right, after) && !before->has_point && !before->has_exponent &&
           after->whole.length && after->whole.start == right.start;
}

bool joined_as_thousands(span left, span right, char mark) {
    numeral before;
    numeral after;
    return split_at(left, right, mark, &before, &after) && before.whole.length <= 3 &&
           before.whole.start[0] != '0' && after.whole.length == 3 && !after.has_exponent;
}

bool joined_as_decimal(span left, span right) {
    numeral before;
    numeral after;
    return split_at(left, right, ',', &before, &after) && !after.has_point;
}

static bool is_zero_padded(span number) {
    return number.length > 1 && number.start[0] == '0' && number.start[1] >= '0' &&
           number.start[1] <= '9';
}

span separators_add(separators *row, span left, span right, bool integers) {
    const separator kind = classify(between(left, right));
    const span pair = {left.start, (size_t)(right.start + right.length - left.start)};
    const bool tight = kind == SEPARATOR_TIGHT_COMMA;
    const bool thousands = joined_as_thousands(left, right, tight ? ',' : ' ');
    const bool decimal = tight && joined_as_decimal(left, right);
    /* Nobody writes the values 1 and 0 as 1,000, or 0 and 5 as 0,05. */
    if ((thousands || decimal) && is_zero_padded(right) && !is_zero_padded(left))
        return pair;

    row->used[kind] = true;
    for (separator other = 0; other < SEPARATOR_COUNT; other++) {
        /* Semicolons beside anything else may end rows, as in 1 2; 3 4. Ids typed as 0,1, 2 are
         * only untidy. */
        const bool doubtful = thousands || other == SEPARATOR_SEMICOLON ||
                              (decimal && !(integers && other == SEPARATOR_COMMA));
        if (other != kind && doubtful && !row->doubts[other].length)
            row->doubts[other] = pair;
        if (row->used[other] && row->doubts[other].length)
            return row->doubts[other];
    }
    return (span){0};
}
