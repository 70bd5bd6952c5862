/* The devices "dpu" and "dpu-model": their options, what they refuse, and their statistics. */
#include <membound/runtime.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "matrix.h"

/* ---- Devices ---- */

/* This module has its own copy of the model, which is made to run on the library's threads. */
static const mbd_host *lent_host;

static void run_on_host(void *context, int count, void (*task)(void *job, int index), void *job) {
    (void)context;
    if (count <= lent_host->threads())
        lent_host->parallel_for(count, task, job);
    else /* the limit has just been lowered */
        for (int i = 0; i < count; i++)
            task(job, i);
}

/* The model keeps every thread busy, so its tables take turns, and a fork waits for the turn to
 * end. Each table on hardware has a lock of its own. */
static pthread_mutex_t model_lock = PTHREAD_MUTEX_INITIALIZER;

static void hold_model(void) {
    (void)pthread_mutex_lock(&model_lock);
}

static void release_model(void) {
    (void)pthread_mutex_unlock(&model_lock);
}

static void borrow_threads(const mbd_host *host) {
    static const mbd_executor executor = {run_on_host, NULL};
    if (lent_host)
        return;
    lent_host = host;
    mbd_set_executor(&executor);
    (void)pthread_atfork(hold_model, release_model, release_model);
}

static mbd_status count_models(int *count, mbd_error *error) {
    (void)error;
    *count = 1;
    return MBD_OK;
}

static mbd_status open_model(const mbd_host *host, int index, mbd_device_info *info, void **device,
                             mbd_error *error) {
    (void)index;
    (void)error;
    borrow_threads(host);
    (void)snprintf(info->model, sizeof info->model, "a cycle model of up to %d UPMEM v1B DPUs",
                   MBD_DPU_MAX_DPUS);
    info->label = "cycles and transfer times are modelled, not measured";
    info->memory_bytes = (int64_t)MBD_DPU_MAX_DPUS * MBD_DPU_MRAM_BYTES;
    *device = (void *)&dpu_model_machine;
    return MBD_OK;
}

static mbd_status count_hardware(int *count, mbd_error *error) {
    int ranks = 0;
    mbd_dpu_chip chip;
    MBD_TRY(dpu_find_hardware(&ranks, &chip, error));
    *count = 1;
    return MBD_OK;
}

static mbd_status open_hardware(const mbd_host *host, int index, mbd_device_info *info,
                                void **device, mbd_error *error) {
    (void)index;
    int ranks = 0;
    mbd_dpu_chip chip;
    MBD_TRY(dpu_find_hardware(&ranks, &chip, error));
    borrow_threads(host);
    (void)snprintf(info->model, sizeof info->model, "%d rank%s of UPMEM %s DPUs", ranks,
                   ranks == 1 ? "" : "s", mbd_dpu_chip_describe(chip)->name);
    info->label = "untested on hardware; it has run only against a stand-in for libdpu";
    info->memory_bytes = (int64_t)ranks * MBD_DPU_RANK_SIZE * MBD_DPU_MRAM_BYTES;
    *device = (void *)&dpu_hardware_machine;
    return MBD_OK;
}

/* ---- Options ---- */

static const char *const choices[] = {"auto", "baseline", "paper", NULL};
static const char *const residences[] = {"device", "host", NULL};
static const char *const hazard_rules[] = {"H0", "H1", "H2", NULL};

static mbd_status read_settings(const mbd_placing *placing, dpu_settings *settings,
                                mbd_error *error) {
    int choice = 0, residence = 0, rule = 0;
    MBD_TRY(mbd_placing_choose(placing, "kernel", choices, &choice, error));
    MBD_TRY(mbd_placing_choose(placing, "residence", residences, &residence, error));
    MBD_TRY(mbd_placing_choose(placing, "hazard_rule", hazard_rules, &rule, error));
    const char *count = mbd_placing_option(placing, "dpus");
    char *end = NULL;
    const long dpus = count ? strtol(count, &end, 10) : 0;
    if (count && (*end || dpus < 1 || dpus > MBD_DPU_MAX_DPUS))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "dpus must be a whole number from 1 to %d, not '%s'", MBD_DPU_MAX_DPUS,
                        count);
    *settings = (dpu_settings){(int)dpus, (dpu_choice)choice, residence, (mbd_dpu_hazard_rule)rule};
    return MBD_OK;
}

/* ---- Tables ---- */

typedef struct placed {
    dpu_matrix matrix;
    pthread_mutex_t own_lock, *lock;
    pid_t owner;
} placed;

/* libdpu's threads do not survive a fork, and the ranks are still the parent's. */
static bool is_inherited(const placed *self) {
    return !self->matrix.machine->is_model && self->owner != getpid();
}

static void release(void *device, mbd_device_table *table) {
    placed *self = table->state;
    (void)device;
    if (!is_inherited(self))
        dpu_matrix_release(&self->matrix);
    free(self);
}

static mbd_status place(void *device, const mbd_placing *placing, mbd_device_table *table,
                        mbd_error *error) {
    const mbd_format format = table->info->format;
    dpu_settings settings = {0};
    MBD_TRY(read_settings(placing, &settings, error));
    if (!mbd_is_integer(format) || !mbd_has_small_codes(format))
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "DPUs hold i8, u8, i4, u4, bitplane_i4 or bitplane_u4, not %s",
                        mbd_format_name(format));
    if (table->scale_info)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "DPUs compute in exact integers, so they cannot hold a table with a scale");
    placed *self = malloc(sizeof *self);
    if (!self)
        return MBD_FAIL_MEMORY(error, sizeof *self);
    *self = (placed){{.machine = device, .settings = settings},
                     PTHREAD_MUTEX_INITIALIZER,
                     device == &dpu_model_machine ? &model_lock : &self->own_lock,
                     getpid()};
    table->state = self;
    table->keeps_source = true;
    (void)mbd_set_threads(lent_host->threads(), NULL);
    const mbd_status status = dpu_matrix_place(&self->matrix, placing, error);
    if (status != MBD_OK)
        release(device, table);
    return status;
}

static mbd_status gemv(void *device, const mbd_launch *launch, const mbd_device_table *table,
                       const mbd_gemv_call *call, mbd_error *error) {
    placed *self = table->state;
    (void)device;
    (void)launch;
    if (call->transpose)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "DPUs have no transposed GEMV: move the transposed matrix to them");
    if (call->result.format != MBD_I32)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "DPUs multiply by integers, not by floats: give x as integers, or name its "
                        "format as i8, u8, i4 or u4");
    if (is_inherited(self))
        return MBD_FAIL(error, MBD_ERROR_DEVICE,
                        "the table's DPUs belong to the process from which this one was forked");
    (void)pthread_mutex_lock(self->lock);
    (void)mbd_set_threads(lent_host->threads(), NULL);
    const mbd_status status =
        dpu_matrix_multiply(&self->matrix, call->x, call->small_integers, call->out, error);
    (void)pthread_mutex_unlock(self->lock);
    return status;
}

/* ---- Statistics ---- */

#define INTEGER(label, value) \
    { .name = (label), .kind = MBD_STATISTIC_INTEGER, .integer = (value) }
#define REAL(label, value) \
    { .name = (label), .kind = MBD_STATISTIC_REAL, .real = (value) }
#define TEXT(label, value) \
    { .name = (label), .kind = MBD_STATISTIC_TEXT, .text = (value) }

static size_t list_statistics(const mbd_device_table *table,
                              mbd_statistic statistics[MBD_MAX_STATISTICS]) {
    placed *self = table->state;
    if (is_inherited(self))
        return 0;
    const dpu_matrix *matrix = &self->matrix;
    (void)pthread_mutex_lock(self->lock);
    const dpu_costs costs = matrix->latest;
    (void)pthread_mutex_unlock(self->lock);
    const int ranks = matrix->set ? matrix->set->rank_count : 0;
    int local = 0;
    for (int rank = 0; rank < ranks; rank++)
        local += matrix->buffers[rank].y.is_local;

    const mbd_statistic always[] = {
        TEXT("kernel", ranks ? dpu_kernel_name(&matrix->plan) : "none"),
        TEXT("residence", residences[matrix->settings.sends_matrix]),
        INTEGER("dpus", matrix->plan.dpus),
        INTEGER("ranks", ranks),
        INTEGER("rows_per_dpu", matrix->plan.rows),
        REAL("pack_seconds", matrix->pack_seconds),
        INTEGER("launches", costs.launches),
        INTEGER("matrix_bytes_per_dpu", costs.matrix_bytes),
        INTEGER("vector_bytes_per_dpu", costs.vector_bytes),
        INTEGER("result_bytes_per_dpu", costs.result_bytes),
        REAL("encode_seconds", costs.encode_seconds),
    };
    const mbd_statistic modelled[] = {
        TEXT("hazard_rule", hazard_rules[matrix->settings.hazard_rule]),
        INTEGER("cycles", costs.cycles),
        INTEGER("instructions", costs.instructions),
        REAL("modelled_kernel_seconds", costs.kernel_seconds),
        REAL("modelled_launch_seconds", costs.launch_seconds),
        REAL("modelled_matrix_seconds", costs.matrix_seconds),
        REAL("modelled_vector_seconds", costs.vector_seconds),
        REAL("modelled_result_seconds", costs.result_seconds),
    };
    memcpy(statistics, always, sizeof always);
    if (!matrix->machine->is_model) {
        statistics[MBD_COUNT(always)] = (mbd_statistic)INTEGER("ranks_with_local_buffers", local);
        return MBD_COUNT(always) + 1;
    }
    memcpy(statistics + MBD_COUNT(always), modelled, sizeof modelled);
    return MBD_COUNT(always) + MBD_COUNT(modelled);
}

const mbd_backend *mbd_backend_find(int abi, const char *kind) {
    static const char *const options[] = {"hazard_rule", "dpus", "kernel", "residence", NULL};
#define TABLES .place = place, .release = release, .statistics = list_statistics, .gemv = gemv
    static const mbd_backend model = {options, .count = count_models, .open = open_model, TABLES};
    static const mbd_backend hardware = {options + 1, .count = count_hardware,
                                         .open = open_hardware, TABLES};
    if (abi != MBD_BACKEND_ABI)
        return NULL;
    return strcmp(kind, "dpu-model") == 0 ? &model : strcmp(kind, "dpu") == 0 ? &hardware : NULL;
}
