/* Strides, blocks and sparse use, as far as samples can show them. */
#include "analysis/study.h"

#include <math.h>

enum { LEAST_MOVES = 24, LEAST_PAIRS = 20 };

/* Three random addresses are in order a third of the time. Samples of a sweep are in order except
 * where it starts again, provided that it lasts for several of them. */
static bool is_sweep(double in_order, double all) {
    return all >= LEAST_MOVES && in_order > 0.6 * all &&
           in_order - all / 3 > 4.5 * sqrt(all * 2 / 9);
}

void mbd_find_pattern(const mbd_piece *piece, mbd_range *range) {
    double moves[MBD_MOVE_END] = {0};
    double pairs_together = 0; /* of samples in one cell */
    for (const mbd_spot *spot = piece->spots; spot < piece->spots + piece->count; spot++) {
        for (int move = 0; move < MBD_MOVE_END; move++)
            moves[move] += spot->cell->moves[move];
        pairs_together += (double)spot->cell->samples * (double)(spot->cell->samples - 1) / 2;
    }
    const double in_order = moves[MBD_MOVE_UP] + moves[MBD_MOVE_DOWN];
    const double all_moves = in_order + moves[MBD_MOVE_OTHER];
    if (is_sweep(in_order, all_moves)) {
        range->pattern = MBD_PATTERN_STRIDE;
        range->direction =
            (moves[MBD_MOVE_UP] > 0.8 * in_order) - (moves[MBD_MOVE_DOWN] > 0.8 * in_order);
        return;
    }
    /* Most cells may be empty merely for lack of samples. What tells is how often two samples meet
     * in one: that is k times as often if the use falls on a k-th of the cells. */
    const double samples = (double)piece->samples;
    const double pairs_if_even = samples * (samples - 1) / 2 / (double)(piece->end - piece->start);
    if (pairs_together >= LEAST_PAIRS && pairs_together > 4 * pairs_if_even)
        range->pattern = MBD_PATTERN_SPARSE;
    else if (pairs_if_even >= LEAST_PAIRS / 4.0 && all_moves >= LEAST_MOVES)
        range->pattern = MBD_PATTERN_BLOCK;
}
