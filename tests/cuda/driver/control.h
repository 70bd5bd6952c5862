/* A stand-in for NVIDIA's libcuda.so.1, which runs the kernels' source on the harness. It does what
 * the driver's documentation promises and as little more as it can:
 *
 *   - the host cannot touch a GPU's memory, nor a kernel another GPU's or unpinned host memory;
 *   - a stream does its work only when something waits for it;
 *   - what is forbidden during a capture fails, and spoils the capture;
 *   - what would be undefined, such as freeing pinned memory that is in use, aborts.
 *
 * STAND_IN_GPUS, STAND_IN_VERSION, STAND_IN_CAPABILITY and STAND_IN_MEMORY change its machine. */
#ifndef TESTS_CUDA_DRIVER_CONTROL_H
#define TESTS_CUDA_DRIVER_CONTROL_H

#include <membound/status.h>

typedef struct stand_in_state {
    /* For tests to read. */
    int64_t resources; /* allocations, registrations and events that exist */
    int64_t waits;     /* calls that waited for a stream, or allocated */
    int64_t launches;  /* of kernels that have run */
    int64_t staged_launches;
    /* For tests to set. */
    int64_t calls_to_failure; /* counts down; the call that takes it to 0 is out of memory */
    /* Kernels between two timed events do not run. A gather takes a set time there, and a staged
     * one less from this many ids on; with 0, never. */
    int64_t staging_wins_from;
    bool registers_elsewhere; /* registered memory is said to have another address for kernels */
    const void *unready;      /* GPU memory that no kernel may be given yet */
} stand_in_state;

MBD_API stand_in_state *stand_in(void);

#endif
