/* Whether a small table is gathered faster from a copy in shared memory. That depends on the GPU,
 * the table's shape and the batch, so it is measured: once, when the table is made, on a stream of
 * the back end's own. A gather only looks the answer up, and so can be captured. */
#include <stdlib.h>

#include "table.h"

enum {
    LEAST_BATCH = 1 << 10,
    MOST_BATCH = 1 << 19,
    BATCH_FACTOR = 8,
    MOST_OUTPUT = 30 << 20,
    ROUNDS = 3, /* the fastest counts, so the first also warms up */
    LAUNCHES = 4,
};

/* Closer results than this are noise. */
static const float clear_win = 0.95F;

typedef struct trial {
    mbd_gpu *gpu;
    mbd_launch launch;
    mbd_cuda_gather call;
    CUevent start, stop;
} trial;

static mbd_status time_gathers(trial *job, bool staged, float *fastest, mbd_error *error) {
    static const char action[] = "time a gather";
    mbd_cuda_plan plan;
    job->call.staged = staged;
    mbd_cuda_plan_gather(&job->gpu->limits, &job->call, &plan);
    CUDA_TRY(cuEventRecord(job->start, job->launch.stream), action, error);
    for (int i = 0; i < LAUNCHES; i++)
        MBD_TRY(mbd_gpu_launch(job->gpu, &job->launch, &plan, error));
    CUDA_TRY(cuEventRecord(job->stop, job->launch.stream), action, error);
    CUDA_TRY(cuEventSynchronize(job->stop), action, error);
    float milliseconds = 0;
    CUDA_TRY(cuEventElapsedTime(&milliseconds, job->start, job->stop), action, error);
    *fastest = milliseconds < *fastest ? milliseconds : *fastest;
    return MBD_OK;
}

static mbd_status upload_random_ids(const trial *job, void *to, int64_t count, mbd_error *error) {
    int32_t *ids = malloc((size_t)count * sizeof *ids);
    if (!ids)
        return MBD_FAIL_MEMORY(error, (size_t)count * sizeof *ids);
    uint64_t state = 1;
    for (int64_t i = 0; i < count; i++) {
        state = state * UINT64_C(6364136223846793005) + 1;
        ids[i] = (int32_t)((state >> 32) * (uint64_t)job->call.table.rows >> 32);
    }
    const mbd_status status =
        mbd_gpu_upload(job->gpu, to, ids, count * (int64_t)sizeof *ids, error);
    free(ids);
    return status;
}

/* Keeps the last run of batch sizes at which staging won. It has no end if it reaches the largest.
 */
static mbd_status compare(trial *job, int64_t most_batch, mbd_gpu_table *table, mbd_error *error) {
    CUDA_TRY(cuEventCreate(&job->start, CU_EVENT_DEFAULT), "make an event", error);
    CUDA_TRY(cuEventCreate(&job->stop, CU_EVENT_DEFAULT), "make an event", error);
    bool won = false;
    for (int64_t batch = LEAST_BATCH; batch <= most_batch; batch *= BATCH_FACTOR) {
        float plain = __builtin_inff(), staged = __builtin_inff();
        job->call.ids.count = batch;
        for (int round = 0; round < ROUNDS; round++) {
            MBD_TRY(time_gathers(job, false, &plain, error));
            MBD_TRY(time_gathers(job, true, &staged, error));
        }
        const bool wins = staged < clear_win * plain;
        if (wins) {
            table->staged_least = won ? table->staged_least : batch;
            table->staged_most = batch * BATCH_FACTOR > most_batch ? INT64_MAX : batch;
        }
        won = wins;
    }
    return MBD_OK;
}

static mbd_status measure(trial *job, mbd_gpu_table *table, mbd_error *error) {
    const int64_t row_bytes = mbd_format_row_bytes(job->call.out_format, table->view.width);
    int64_t batch = MOST_BATCH;
    while (batch >= LEAST_BATCH && batch * row_bytes > MOST_OUTPUT)
        batch /= BATCH_FACTOR;
    if (batch < LEAST_BATCH)
        return MBD_OK;
    MBD_GPU_ENTER(job->gpu, MBD_GPU_TO_MANAGE, error);
    const int64_t id_bytes = batch * (int64_t)sizeof(int32_t);
    const int64_t out_bytes = batch * row_bytes;
    const int64_t spare_stride = mbd_round_up(row_bytes, table->view.values.alignment);
    void *ids = NULL;
    MBD_TRY(mbd_gpu_begin(job->gpu, id_bytes + out_bytes + table->view.rows * spare_stride,
                          &job->launch, &ids, error));
    job->call.report = (mbd_cuda_report){((mbd_gpu_visit *)job->launch.visit)->fault, 0};
    job->call.ids.data = ids;
    job->call.out = (uint8_t *)ids + id_bytes;
    /* The caller's rows may come from a stream's pool, and not yet exist for any other stream.
     * Spare memory of the same shape takes as long to gather from. */
    if (table->residence == MBD_GPU_WRAPPED)
        job->call.table.values.only =
            (mbd_cuda_piece){0, (uint8_t *)job->call.out + out_bytes, spare_stride};
    mbd_status status = upload_random_ids(job, ids, batch, error);
    if (status == MBD_OK)
        status = compare(job, batch, table, error);
    if (job->start)
        (void)cuda.cuEventDestroy(job->start);
    if (job->stop)
        (void)cuda.cuEventDestroy(job->stop);
    mbd_gpu_end(job->gpu, &job->launch);
    return status;
}

mbd_status mbd_gpu_choose_staging(mbd_gpu_table *table, mbd_gpu_staging staging, mbd_error *error) {
    const mbd_format format = table->view.values.format;
    trial job = {
        .gpu = table->gpu,
        .launch = {.stream = table->gpu->service},
        .call = {.table = table->view, .ids = mbd_ids32(NULL, LEAST_BATCH), .out_format = format}};
    if (staging == MBD_GPU_STAGE_NEVER || !mbd_format_describe(format)->plain ||
        table->view.rows == 0 || table->view.width == 0 ||
        !mbd_cuda_can_stage(&table->gpu->limits, &job.call))
        return MBD_OK;
    if (staging == MBD_GPU_STAGE_ALWAYS) {
        table->staged_least = 1;
        table->staged_most = INT64_MAX;
        return MBD_OK;
    }
    /* A GPU too full for the trial can still gather. */
    mbd_error failure;
    const mbd_status status = measure(&job, table, &failure);
    if (status == MBD_OK || status == MBD_ERROR_MEMORY)
        return MBD_OK;
    if (error)
        *error = failure;
    return status;
}
