/* Estimating each block's cost per byte from too few samples, by trusting its neighbours as far as
 * the samples do not tell it from them. */
#ifndef MBD_PLANNER_POOLING_H
#define MBD_PLANNER_POOLING_H

#include <stddef.h>

typedef struct mbd_pool {
    float samples; /* its cost, in units that are each as much evidence as one sample */
    float size;    /* its bytes, times the share of the time for which they were watched */

    /* The estimate, in samples for each unit of size. */
    float density;
    float doubt; /* its standard error */
} mbd_pool;

/* How many pools to make room for, with so many blocks. */
size_t mbd_pools_needed(size_t blocks);

/* The first `blocks` pools are in the order of their addresses, and get their estimates. */
void mbd_pools_estimate(mbd_pool *pools, size_t blocks);

#endif
