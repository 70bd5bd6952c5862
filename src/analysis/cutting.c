/* Samples are taken to fall at random, at a rate that is constant within a piece. Evidence is
 * measured in nats of log-likelihood. There are three steps:
 *
 * 1. Halve the addresses again and again, and keep each cut that pays for itself. This finds a
 *    small hot spot in a large range, which a search for one best cut does not.
 * 2. Move each cut to where the samples put it.
 * 3. Join the neighbours that do not differ clearly, or not by enough to matter. */
#include "analysis/cutting.h"

#include <math.h>

#include "base/search.h"

static const double CUT_PRICE = 3;      /* low, since a spot is reached through many cuts */
static const double CLEAR = 12;         /* chance alone gives this about once in a million tries */
static const double ALIGNED_BONUS = 7;  /* a block's end is as likely as all its pages' ends */
static const double MATTERS = 2;        /* the ratio of two densities */
static const double SLIVER_COST = 1e-3; /* the share that a piece below a block needs */
static const double IDLE_KEPT = 0.7;    /* joining must leave this much of an idle period */

typedef struct cutter {
    const mbd_cutting *given;
    mbd_pieces *pieces;
    double usual_phases[MBD_PHASES]; /* the logarithms of their shares in the whole */
} cutter;

mbd_spot mbd_spot_of(const mbd_cell *cell, const mbd_timeline *timeline) {
    mbd_spot spot = {.unit = cell->unit, .cell = cell};
    const unsigned per_slot = timeline->active ? (MBD_PHASES << 16) / timeline->active : 0;
    for (unsigned word = 0; word < MBD_SLOT_WORDS; word++)
        for (uint64_t rest = cell->used.words[word]; rest; rest &= rest - 1)
            spot.phases[(64 * word + (unsigned)__builtin_ctzll(rest)) * per_slot >> 16]++;
    return spot;
}

static mbd_piece summed(uint64_t start, uint64_t end, const mbd_spot *spots, size_t count) {
    mbd_piece piece = {.start = start, .end = end, .spots = spots, .count = count};
    for (const mbd_spot *spot = spots; spot < spots + count; spot++) {
        piece.cost += spot->cell->cost;
        piece.samples += spot->cell->samples;
        for (int phase = 0; phase < MBD_PHASES; phase++)
            piece.phases[phase] += spot->phases[phase];
        mbd_slots_join(&piece.used, &spot->cell->used);
    }
    return piece;
}

static mbd_piece joined(const mbd_piece *a, const mbd_piece *b) {
    mbd_piece both = *a;
    both.end = b->end;
    both.count += b->count;
    both.cost += b->cost;
    both.samples += b->samples;
    for (int phase = 0; phase < MBD_PHASES; phase++)
        both.phases[phase] += b->phases[phase];
    mbd_slots_join(&both.used, &b->used);
    return both;
}

static double length(const mbd_piece *piece) {
    return (double)(piece->end - piece->start);
}

static double evidence(const cutter *work, const mbd_piece *piece) {
    return piece->cost / work->given->sample_cost;
}

static double density_fit(const cutter *work, const mbd_piece *piece) {
    const double count = evidence(work, piece);
    return count > 0 ? count * log(count / length(piece)) : 0;
}

static double phase_total(const mbd_piece *piece) {
    double total = 0;
    for (int phase = 0; phase < MBD_PHASES; phase++)
        total += piece->phases[phase];
    return total;
}

/* What the piece gains from having times of its own, if that is clear. */
static double phase_fit(const cutter *work, const mbd_piece *piece) {
    const double total = phase_total(piece);
    if (total < CLEAR / 2)
        return 0;
    double fit = 0;
    for (int phase = 0; phase < MBD_PHASES; phase++)
        if (piece->phases[phase] > 0)
            fit += piece->phases[phase] *
                   (logf((float)(piece->phases[phase] / total)) - work->usual_phases[phase]);
    return fmax(fit - CLEAR, 0);
}

/* Smoothed, so that none is of zero. */
static void phase_logarithms(const mbd_piece *piece, double logarithms[MBD_PHASES]) {
    const double total = phase_total(piece) + 1;
    for (int phase = 0; phase < MBD_PHASES; phase++)
        logarithms[phase] = log((piece->phases[phase] + 1.0 / MBD_PHASES) / total);
}

size_t mbd_spots_below(const mbd_spot *spots, size_t count, uint64_t unit) {
    size_t i = 0;
    MBD_SEARCH(i, count, spots[i].unit < unit);
    return i;
}

/* Appends the best parts of `piece`, sets its sums, and gives the parts' score. */
static mbd_status halve(const cutter *work, mbd_piece *piece, double *score, mbd_error *error) {
    const size_t mark = work->pieces->count;
    /* A halving gains a sample less than one nat. */
    const bool is_faint =
        piece->count <= CUT_PRICE &&
        summed(0, 0, piece->spots, piece->count).cost <= CUT_PRICE * work->given->sample_cost;
    double apart = -INFINITY;
    if (is_faint || piece->end - piece->start == 1) {
        *piece = summed(piece->start, piece->end, piece->spots, piece->count);
    } else {
        const int bit = 63 - __builtin_clzll(piece->start ^ (piece->end - 1));
        const uint64_t middle = (piece->end - 1) >> bit << bit;
        const size_t below = mbd_spots_below(piece->spots, piece->count, middle);
        mbd_piece halves[] = {
            {.start = piece->start, .end = middle, .spots = piece->spots, .count = below},
            {middle, piece->end, piece->spots + below, .count = piece->count - below}};
        double scores[2];
        MBD_TRY(halve(work, &halves[0], &scores[0], error));
        MBD_TRY(halve(work, &halves[1], &scores[1], error));
        apart = scores[0] + scores[1] - CUT_PRICE;
        *piece = joined(&halves[0], &halves[1]);
    }
    const double together = density_fit(work, piece) + phase_fit(work, piece);
    *score = fmax(apart, together);
    if (together >= apart) {
        work->pieces->count = mark;
        MBD_APPEND(*work->pieces, *piece, error);
    }
    return MBD_OK;
}

/* The search for the best place of the cut between two pieces. */
typedef struct cut_search {
    uint64_t start, end; /* of the two together */
    uint64_t block;      /* in units */
    double slope;        /* the score lost for each unit that goes to the first */
    uint64_t best;
    double best_score;
} cut_search;

/* Tries cuts from `low` to `high`, between which there is no spot. */
static void try_cuts(cut_search *search, uint64_t low, uint64_t high, double score) {
    low += low == search->start;
    high -= high == search->end;
    if (low > high)
        return;
    const uint64_t mask = search->block - 1;
    const bool leans_low = search->slope > 0;
    const uint64_t cuts[] = {leans_low ? low : high, (leans_low ? low + mask : high) & ~mask};
    for (size_t i = 0; i < MBD_COUNT(cuts); i++) {
        const double total =
            score - search->slope * (double)(cuts[i] - search->start) + (i ? ALIGNED_BONUS : 0);
        if (cuts[i] >= low && cuts[i] <= high && total > search->best_score) {
            search->best = cuts[i];
            search->best_score = total;
        }
    }
}

static void move_cut(const cutter *work, mbd_piece *a, mbd_piece *b) {
    const double densities[] = {(evidence(work, a) + 0.1) / length(a),
                                (evidence(work, b) + 0.1) / length(b)};
    const double per_cost = log(densities[0] / densities[1]) / work->given->sample_cost;
    double phases[2][MBD_PHASES];
    phase_logarithms(a, phases[0]);
    phase_logarithms(b, phases[1]);
    const int block_bits = (int)fmax(log2(MBD_BLOCK_BYTES / work->given->unit_bytes), 0);
    cut_search search = {a->start, b->end,   (uint64_t)1 << block_bits, densities[0] - densities[1],
                         a->end,   -INFINITY};
    const size_t count = a->count + b->count;
    double score = 0;
    uint64_t low = a->start;
    for (const mbd_spot *spot = a->spots; spot < a->spots + count; spot++) {
        try_cuts(&search, low, spot->unit, score);
        score += spot->cell->cost * per_cost;
        for (int phase = 0; phase < MBD_PHASES; phase++)
            score += spot->phases[phase] * (phases[0][phase] - phases[1][phase]);
        low = spot->unit + 1;
    }
    try_cuts(&search, low, b->end, score);
    if (search.best == a->end)
        return;
    const size_t below = mbd_spots_below(a->spots, count, search.best);
    *b = summed(search.best, b->end, a->spots + below, count - below);
    *a = summed(a->start, search.best, a->spots, below);
}

static bool loses_idle_period(const mbd_cutting *given, const mbd_piece *piece,
                              const mbd_piece *both) {
    const mbd_period gap = mbd_longest_gap(&piece->used, given->life);
    const double share = mbd_timeline_share(given->timeline, gap);
    return share >= MBD_IDLE_SHARE &&
           mbd_gap_is_telling(given->timeline, gap, given->life, piece->samples) &&
           mbd_timeline_share(given->timeline, mbd_longest_gap(&both->used, given->life)) <
               IDLE_KEPT * share;
}

static bool is_sliver(const mbd_cutting *given, const mbd_piece *piece, const mbd_piece *other) {
    const double block = MBD_BLOCK_BYTES / given->unit_bytes;
    const double misplaced = fabs(piece->cost - other->cost * length(piece) / length(other));
    const bool hides_unused = !other->samples && length(other) >= block;
    return length(piece) < block && misplaced < SLIVER_COST * given->whole_cost && !hides_unused;
}

/* Joins `b` to `a` if they are alike, and no more than `most` evidence is lost. */
static bool join_if_alike(const cutter *work, mbd_piece *a, const mbd_piece *b, double most) {
    const mbd_piece both = joined(a, b);
    const double lost = density_fit(work, a) + density_fit(work, b) - density_fit(work, &both);
    if (lost > most)
        return false;
    const double densities[] = {a->cost / length(a), b->cost / length(b)};
    const bool alike =
        lost < CLEAR ||
        fmax(densities[0], densities[1]) < MATTERS * fmin(densities[0], densities[1]) ||
        (length(a) < length(b) ? is_sliver(work->given, a, b) : is_sliver(work->given, b, a));
    if (!alike || loses_idle_period(work->given, a, &both) ||
        loses_idle_period(work->given, b, &both))
        return false;
    *a = both;
    return true;
}

/* The most alike go first, so that a doubtful piece joins the right side. */
static void join_neighbours(const cutter *work) {
    static const double limits[] = {1, 3, 6, 12, 50, 500, 1e4, INFINITY, INFINITY};
    mbd_piece *pieces = work->pieces->items;
    for (size_t pass = 0; pass < MBD_COUNT(limits); pass++) {
        size_t last = 0;
        for (size_t i = 1; i < work->pieces->count; i++)
            if (!join_if_alike(work, &pieces[last], &pieces[i], limits[pass]))
                pieces[++last] = pieces[i];
        work->pieces->count = last + 1;
    }
}

mbd_status mbd_cut(const mbd_cutting *cutting, const mbd_piece *whole, mbd_pieces *pieces,
                   mbd_error *error) {
    cutter work = {.given = cutting, .pieces = pieces};
    mbd_piece all = summed(whole->start, whole->end, whole->spots, whole->count);
    phase_logarithms(&all, work.usual_phases);
    pieces->count = 0;
    double score = 0;
    MBD_TRY(halve(&work, &all, &score, error));
    for (int round = 0; round < 3 && pieces->count > 1; round++) {
        for (size_t i = 1; i < pieces->count; i++)
            move_cut(&work, &pieces->items[i - 1], &pieces->items[i]);
        join_neighbours(&work);
    }
    return MBD_OK;
}
