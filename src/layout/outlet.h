/* Writing a target that is too large for the caches without first reading it.
 *
 * Pairs that go together write each tile into a small stand-in for the target, which stays in
 * cache. The outlet then sends that to memory in whole cache lines. */
#ifndef MBD_LAYOUT_OUTLET_H
#define MBD_LAYOUT_OUTLET_H

#include "layout/transfer.h"

/* What a tile fills of one segment, or of one of its planes: a multiple of a cache line. */
typedef struct mbd_outlet_run {
    uint8_t *target;  /* in slot 0, and once a tile has been sent where the next goes */
    uint8_t *waiting; /* after a spare line, which holds the end of the tile before */
    int64_t bytes;
} mbd_outlet_run;

/* For one thread. */
typedef struct mbd_outlet {
    mbd_transfer *stand_in; /* the same transfer, but each tile is written at slot 0 */
    const mbd_layout_kernels *kernels;
    mbd_outlet_run *runs;
    int run_count;
    int64_t tile;
    bool has_sent;
} mbd_outlet;

/* False if the transfer does not suit one, or memory is short. Otherwise it must be closed. */
bool mbd_outlet_open(mbd_outlet *outlet, const mbd_transfer *transfer,
                     const mbd_layout_kernels *kernels, int64_t tile);

/* Sends a whole tile to `slot`. Tiles must follow one another. */
void mbd_outlet_send(mbd_outlet *outlet, int64_t slot);

/* Writes what was held back of the last tile. */
void mbd_outlet_close(mbd_outlet *outlet);

#endif
