/* Where a table's rows go, and giving them up again. */
#include "table.h"

#include <stdlib.h>

enum { RESIDENCE, STAGING };
const char *const mbd_gpu_options[] = {[RESIDENCE] = "residence", [STAGING] = "staging", NULL};

/* A wrapped table's residence is not one that can be asked for. */
static const char *const residences[] = {[MBD_GPU_ON_DEVICE] = "device",
                                         [MBD_GPU_PINNED] = "pinned",
                                         [MBD_GPU_REGISTERED] = "registered",
                                         [MBD_GPU_WRAPPED] = NULL};
static const char *const stagings[] = {[MBD_GPU_STAGE_AUTO] = "auto",
                                       [MBD_GPU_STAGE_ALWAYS] = "always",
                                       [MBD_GPU_STAGE_NEVER] = "never",
                                       NULL};

static mbd_status make_table(mbd_gpu *gpu, mbd_gpu_residence residence, mbd_device_table *placed,
                             mbd_error *error) {
    const mbd_table_info *info = placed->info;
    mbd_gpu_table *table = placed->state = malloc(sizeof *table);
    if (!table)
        return MBD_FAIL_MEMORY(error, sizeof *table);
    *table = (mbd_gpu_table){.gpu = gpu,
                             .view = {.rows = info->rows,
                                      .width = info->width,
                                      .scale_block = {info->scale_block[0], info->scale_block[1]}},
                             .residence = residence};
    return MBD_OK;
}

void mbd_gpu_release(void *device, mbd_device_table *placed) {
    mbd_gpu_table *table = placed->state;
    /* These come first because freeing the GPU's memory waits for the kernels that are running, and
     * so for any that still reads the host's. Every table but a wrapped one has some. */
    for (int i = 0; i < table->allocation_count; i++)
        mbd_gpu_free(device, table->allocations[i]);
    MBD_GPU_SCOPE(scope);
    if (table->pinned_count && mbd_gpu_enter(device, MBD_GPU_TO_MANAGE, &scope, NULL) == MBD_OK)
        for (int i = 0; i < table->pinned_count; i++)
            (void)cuda.cuMemFreeHost(table->pinned[i]);
    mbd_gpu_give_up(table->claims, table->claim_count);
    free(table->claims);
    free(table);
}

static mbd_status conclude(mbd_device_table *placed, mbd_status status, mbd_gpu_staging staging,
                           mbd_error *error) {
    mbd_gpu_table *table = placed->state;
    if (status == MBD_OK)
        status = mbd_gpu_choose_staging(table, staging, error);
    if (status != MBD_OK)
        mbd_gpu_release(table->gpu, placed);
    return status;
}

mbd_status mbd_gpu_adopt(void *device, mbd_device_table *placed, mbd_error *error) {
    MBD_TRY(make_table(device, MBD_GPU_WRAPPED, placed, error));
    mbd_cuda_table *view = &((mbd_gpu_table *)placed->state)->view;
    view->values = mbd_gpu_one_piece(placed->info->format, placed->rows);
    if (placed->scale_info)
        view->scales = mbd_gpu_one_piece(placed->scale_info->format, placed->scale);
    return conclude(placed, MBD_OK, MBD_GPU_STAGE_AUTO, error);
}

/* A scale with a row for each of the table's grows with it, and so goes where it does. */
static mbd_gpu_residence residence_of_scale(const mbd_row_source *source, mbd_gpu_residence rows) {
    if (!source->scale || source->info->scale_block[0] != 1)
        return MBD_GPU_ON_DEVICE;
    return rows == MBD_GPU_REGISTERED && !mbd_gpu_can_register(source->scale) ? MBD_GPU_PINNED
                                                                              : rows;
}

static mbd_status fill(mbd_gpu_table *table, const mbd_placing *placing, mbd_error *error) {
    const mbd_row_source *source = placing->source;
    const mbd_gpu_residence of_scale = residence_of_scale(source, table->residence);
    if (table->residence == MBD_GPU_REGISTERED)
        MBD_TRY(mbd_gpu_register_rows(table, source, of_scale == MBD_GPU_REGISTERED, error));
    else
        MBD_TRY(mbd_gpu_copy_rows(table, source, table->residence, placing->progress,
                                  &table->view.values, error));
    if (source->scale && of_scale != MBD_GPU_REGISTERED)
        MBD_TRY(mbd_gpu_copy_rows(table, source->scale, of_scale, (mbd_progress){0},
                                  &table->view.scales, error));
    return placing->hot_bytes
               ? mbd_gpu_fill_hot_tier(table, placing, of_scale != MBD_GPU_ON_DEVICE, error)
               : MBD_OK;
}

mbd_status mbd_gpu_place(void *device, const mbd_placing *placing, mbd_device_table *placed,
                         mbd_error *error) {
    int residence = 0, staging = 0;
    MBD_TRY(mbd_placing_choose(placing, mbd_gpu_options[RESIDENCE], residences, &residence, error));
    MBD_TRY(mbd_placing_choose(placing, mbd_gpu_options[STAGING], stagings, &staging, error));
    if (placing->hot_bytes && residence == MBD_GPU_ON_DEVICE)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a hot tier is for rows in host memory: choose the residence 'pinned' or "
                        "'registered'");
    MBD_TRY(make_table(device, (mbd_gpu_residence)residence, placed, error));
    mbd_gpu_table *table = placed->state;
    const mbd_status status = fill(table, placing, error);
    if (status == MBD_ERROR_MEMORY && residence == MBD_GPU_ON_DEVICE)
        mbd_error_prefix(error, "the table does not fit (the residence 'pinned' or 'registered' "
                                "leaves it in host memory)");
    placed->keeps_source = residence == MBD_GPU_REGISTERED;
    if (!placed->keeps_source) {
        const mbd_cuda_piece rows = table->view.values.only, scale = table->view.scales.only;
        placed->rows = (mbd_device_rows){rows.first, rows.stride};
        placed->scale = (mbd_device_rows){scale.first, scale.stride};
    }
    return conclude(placed, status, (mbd_gpu_staging)staging, error);
}

size_t mbd_gpu_statistics(const mbd_device_table *placed,
                          mbd_statistic statistics[MBD_MAX_STATISTICS]) {
    const mbd_gpu_table *table = placed->state;
    const mbd_statistic all[] = {
        {"residence", MBD_STATISTIC_TEXT,
         .text = table->residence == MBD_GPU_WRAPPED ? "wrapped" : residences[table->residence]},
        {"device_bytes", .integer = table->device_bytes},
        {"host_bytes", .integer = table->host_bytes},
        {"hot_rows", .integer = table->hot_rows},
        {"staged_least", .integer = table->staged_least},
        {"staged_most", .integer = table->staged_most},
    };
    memcpy(statistics, all, sizeof all);
    return MBD_COUNT(all);
}
