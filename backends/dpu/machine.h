/* What runs DPU programs: the cycle model, or hardware through libdpu. */
#ifndef MBD_BACKENDS_DPU_MACHINE_H
#define MBD_BACKENDS_DPU_MACHINE_H

#include <membound/dpu.h>

#include "base/error.h"

typedef struct dpu_rank {
    int first, count; /* its DPUs that are in use, numbered through the set */
    int node;         /* where its host buffers belong, or -1 */
} dpu_rank;

/* The DPUs that one table holds. A machine's own state follows it. */
typedef struct dpu_set {
    mbd_dpu_chip chip;
    int rank_count;
    dpu_rank *ranks;
    /* For the model: its rule, and what its latest launch took. */
    mbd_dpu_hazard_rule hazard_rule;
    mbd_dpu_run_result run;
} dpu_set;

/* `transfer` and `launch` may only queue their work, which each rank does in order. Buffers must
 * last until `wait`, which has to follow even a failure. */
typedef struct dpu_machine {
    bool is_model;
    /* `bytes` of each DPU's MRAM will be used. */
    mbd_status (*claim)(int dpus, int64_t bytes, dpu_set **set, mbd_error *error);
    void (*release)(dpu_set *set);
    /* MRAM keeps its contents. */
    mbd_status (*load)(dpu_set *set, const mbd_dpu_program *program, mbd_error *error);
    /* Moves `bytes` at `offset` in the MRAM of each DPU of a rank. The buffer holds those of one
     * DPU after another, unless they are broadcast. */
    mbd_status (*transfer)(dpu_set *set, int rank, mbd_dpu_transfer kind, int64_t offset,
                           uint8_t *buffer, int64_t bytes, mbd_error *error);
    mbd_status (*launch)(dpu_set *set, mbd_error *error);
    mbd_status (*wait)(dpu_set *set, mbd_error *error);
} dpu_machine;

extern const dpu_machine dpu_model_machine, dpu_hardware_machine;

/* Fails, with the reason, unless there are ranks and a libdpu to drive them. */
mbd_status dpu_find_hardware(int *ranks, mbd_dpu_chip *chip, mbd_error *error);

#endif
