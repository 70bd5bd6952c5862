/* A table that a GPU computes with, and the operations on it. */
#ifndef MBD_CUDA_TABLE_H
#define MBD_CUDA_TABLE_H

#include "device/placing.h"
#include "registry.h"

typedef enum mbd_gpu_residence {
    MBD_GPU_ON_DEVICE,
    MBD_GPU_PINNED,     /* a copy in host memory */
    MBD_GPU_REGISTERED, /* host memory, in place */
    MBD_GPU_WRAPPED,    /* the caller's */
} mbd_gpu_residence;

typedef enum mbd_gpu_staging {
    MBD_GPU_STAGE_AUTO,
    MBD_GPU_STAGE_ALWAYS,
    MBD_GPU_STAGE_NEVER,
} mbd_gpu_staging;

/* The rows or their list of pieces, the same for the scale, and a hot tier's slots and index. */
enum { MBD_GPU_MOST_ALLOCATIONS = 4 };

typedef struct mbd_gpu_table {
    mbd_gpu *gpu;
    mbd_cuda_table view;
    mbd_gpu_residence residence;
    int64_t hot_rows;
    /* Gathers of from staged_least to staged_most ids are staged in shared memory. */
    int64_t staged_least;
    int64_t staged_most;

    void *allocations[MBD_GPU_MOST_ALLOCATIONS];
    int allocation_count;
    int64_t device_bytes;
    void *pinned[2];
    int pinned_count;
    int64_t host_bytes; /* pinned or registered */
    mbd_gpu_claim *claims;
    size_t claim_count;
} mbd_gpu_table;

/* table.c */

extern const char *const mbd_gpu_options[];

mbd_status mbd_gpu_place(void *device, const mbd_placing *placing, mbd_device_table *placed,
                         mbd_error *error);
mbd_status mbd_gpu_adopt(void *device, mbd_device_table *placed, mbd_error *error);
void mbd_gpu_release(void *device, mbd_device_table *placed);
size_t mbd_gpu_statistics(const mbd_device_table *placed,
                          mbd_statistic statistics[MBD_MAX_STATISTICS]);

/* rows.c: what these acquire is the table's, after a failure too. */

mbd_cuda_rows mbd_gpu_one_piece(mbd_format format, mbd_device_rows rows);

/* Copies rows to the GPU's memory or to pinned memory. */
mbd_status mbd_gpu_copy_rows(mbd_gpu_table *table, const mbd_row_source *source,
                             mbd_gpu_residence residence, mbd_progress progress,
                             mbd_cuda_rows *rows, mbd_error *error);

/* Whether every piece lies in host memory in the form that kernels read. */
bool mbd_gpu_can_register(const mbd_row_source *source);

/* Registers the rows, and with `scale_too` their scale. */
mbd_status mbd_gpu_register_rows(mbd_gpu_table *table, const mbd_row_source *source, bool scale_too,
                                 mbd_error *error);

/* Copies as many of the most wanted rows to the GPU as fit, with `scale_too` beside their scales.
 */
mbd_status mbd_gpu_fill_hot_tier(mbd_gpu_table *table, const mbd_placing *placing, bool scale_too,
                                 mbd_error *error);

/* staging.c */

/* Sets staged_least and staged_most. */
mbd_status mbd_gpu_choose_staging(mbd_gpu_table *table, mbd_gpu_staging staging, mbd_error *error);

#endif
