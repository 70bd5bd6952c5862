/* Ranking by cost per byte, for the analysis and for every plan. */
#ifndef MBD_ANALYSIS_DENSITY_H
#define MBD_ANALYSIS_DENSITY_H

#include <stddef.h>
#include <stdint.h>

typedef struct mbd_ranked {
    float density; /* not negative, and not NaN */
    uint32_t index;
} mbd_ranked;

/* Puts the densest first, and keeps the order of equals. `ranks` has room for twice `count`; the
 * result is somewhere in it. */
const mbd_ranked *mbd_rank_densest_first(mbd_ranked *ranks, size_t count);

#endif
