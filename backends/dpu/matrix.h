/* A matrix whose rows are split over DPUs, and its products. One call at a time. */
#ifndef MBD_BACKENDS_DPU_MATRIX_H
#define MBD_BACKENDS_DPU_MATRIX_H

#include "buffer.h"
#include "device/placing.h"
#include "machine.h"
#include "plan.h"

typedef struct dpu_settings {
    int dpus; /* 0 for the default */
    dpu_choice choice;
    bool sends_matrix; /* with each call */
    mbd_dpu_hazard_rule hazard_rule;
} dpu_settings;

/* What one call took, over all its vectors. */
typedef struct dpu_costs {
    int64_t launches;
    int64_t matrix_bytes, vector_bytes, result_bytes; /* for each DPU */
    double encode_seconds;                            /* measured on the host */
    /* From the model. Cycles are those of each launch's slowest DPU. */
    int64_t cycles, instructions;
    double kernel_seconds, launch_seconds, matrix_seconds, vector_seconds, result_seconds;
} dpu_costs;

typedef struct dpu_rank_buffers {
    dpu_buffer shards, x, y;
} dpu_rank_buffers;

typedef struct dpu_matrix {
    const dpu_machine *machine;
    dpu_settings settings;
    int64_t rows;
    dpu_plan plan;
    dpu_set *set;                    /* NULL for a matrix with no values */
    dpu_rank_buffers *buffers;       /* for each rank */
    mbd_dpu_program *programs[2][2]; /* by whether x has 8 bits, and is signed */
    const mbd_dpu_program *loaded;
    bool has_failed;
    double pack_seconds;
    dpu_costs latest;
} dpu_matrix;

/* Starts from a matrix that has only its machine and settings. Release it even if this fails. */
mbd_status dpu_matrix_place(dpu_matrix *matrix, const mbd_placing *placing, mbd_error *error);
void dpu_matrix_release(dpu_matrix *matrix);

/* The vectors' values are known to fit `declared`, a 4- or 8-bit format. */
mbd_status dpu_matrix_multiply(dpu_matrix *matrix, mbd_vectors x, mbd_format declared, int32_t *out,
                               mbd_error *error);

#endif
