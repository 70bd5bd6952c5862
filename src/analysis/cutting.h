/* Cutting a stretch of addresses where its behaviour changes. */
#ifndef MBD_ANALYSIS_CUTTING_H
#define MBD_ANALYSIS_CUTTING_H

#include "analysis/census.h"

enum { MBD_PHASES = 12 }; /* equal parts of the active time; halves, thirds and quarters all fit */

/* A cell, as it is seen once the census is closed. */
typedef struct mbd_spot {
    uint64_t unit;
    const mbd_cell *cell;
    uint8_t phases[MBD_PHASES]; /* the slots of each in which it was used */
} mbd_spot;

/* The units from `start` to `end - 1`, and the spots among them in order. */
typedef struct mbd_piece {
    uint64_t start, end;
    const mbd_spot *spots;
    size_t count;

    /* Sums over the spots. */
    double cost;
    uint64_t samples;
    double phases[MBD_PHASES];
    mbd_slots used;
} mbd_piece;

typedef MBD_LIST(mbd_piece) mbd_pieces;

typedef struct mbd_cutting {
    const mbd_timeline *timeline;
    mbd_period life;
    double unit_bytes;
    double sample_cost; /* the cost that is as much evidence as one sample */
    double whole_cost;  /* of the trace */
} mbd_cutting;

mbd_spot mbd_spot_of(const mbd_cell *cell, const mbd_timeline *timeline);

size_t mbd_spots_below(const mbd_spot *spots, size_t count, uint64_t unit);

/* Replaces the contents of `pieces` by the parts of `whole`, whose own sums need not be set. */
mbd_status mbd_cut(const mbd_cutting *cutting, const mbd_piece *whole, mbd_pieces *pieces,
                   mbd_error *error);

#endif
