#include "separators.h"

static separator classify(span gap) {
    if (gap.length == 1 && gap.start[0] == ',')
        return SEPARATOR_TIGHT_COMMA;
    separator kind = SEPARATOR_SPACES;
    for (size_t i = 0; i < gap.length; i++) {
        if (gap.start[i] == ';')
            return SEPARATOR_SEMICOLON;
        if (gap.start[i] == ',')
            kind = SEPARATOR_COMMA;
        if (gap.start[i] == '\t' && kind == SEPARATOR_SPACES)
            kind = SEPARATOR_TAB;
    }
    return kind;
}

/* The lengths of numbers come at random, so these tests are combined without branches. */
joint separators_add(separators *row, const written *left, const written *right, bool integers,
                     span *doubt) {
    const char *end = left->text.start + left->text.length;
    const span gap = {end, (size_t)(right->text.start - end)};
    const span pair = {left->text.start, left->text.length + gap.length + right->text.length};
    const separator kind = classify(gap);
    const bool tight = kind == SEPARATOR_TIGHT_COMMA;
    const bool thousands = (tight | (gap.length == 1 && kind == SEPARATOR_SPACES)) &
                           left->may_lead_thousands & right->may_follow_thousands;
    const bool decimal = tight & left->may_be_whole & right->may_be_fraction;
    joint found = {tight & thousands, decimal, true};
    /* Nobody writes the values 1 and 0 as 1,000, or 0 and 5 as 0,05. */
    if ((thousands | decimal) & right->is_padded & !left->is_padded) {
        *doubt = pair;
        return found;
    }

    /* Semicolons beside anything else may end rows, as in 1 2; 3 4. Ids typed as 0,1, 2 are only
     * untidy. */
    const unsigned all = (1U << SEPARATOR_COUNT) - 1;
    const unsigned doubtful = 1U << SEPARATOR_SEMICOLON | thousands * all |
                              decimal * (all ^ (unsigned)integers << SEPARATOR_COMMA);
    for (unsigned fresh = doubtful & ~row->doubted & ~(1U << kind); fresh; fresh &= fresh - 1) {
        row->doubts[__builtin_ctz(fresh)] = pair;
        row->doubted |= fresh;
    }
    row->used |= 1U << kind;
    found.is_ambiguous = row->used & row->doubted;
    if (found.is_ambiguous)
        *doubt = row->doubts[__builtin_ctz(row->used & row->doubted)];
    return found;
}
