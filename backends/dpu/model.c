/* The cycle model as a machine. */
#include <stdlib.h>

#include "base/arith.h"
#include "machine.h"
#include "sources.h"

typedef struct model_set {
    dpu_set set;
    mbd_dpu_model *model;
    dpu_rank ranks[MBD_DPU_MAX_DPUS / MBD_DPU_RANK_SIZE];
} model_set;

static mbd_dpu_model *model_of(dpu_set *set) {
    return ((model_set *)set)->model;
}

static void release(dpu_set *set) {
    mbd_dpu_model_close(model_of(set));
    free(set);
}

static mbd_status claim(int dpus, int64_t bytes, dpu_set **set, mbd_error *error) {
    model_set *made = calloc(1, sizeof *made);
    if (!made)
        return MBD_FAIL_MEMORY(error, sizeof *made);
    mbd_status status = mbd_dpu_model_create(dpus, &made->model, error);
    if (status == MBD_OK)
        status = mbd_dpu_model_check_room(made->model, bytes, error);
    if (status != MBD_OK) {
        release(&made->set);
        return status;
    }
    made->set.ranks = made->ranks;
    for (int first = 0; first < dpus; first += MBD_DPU_RANK_SIZE)
        made->ranks[made->set.rank_count++] =
            (dpu_rank){first, (int)mbd_min(MBD_DPU_RANK_SIZE, dpus - first), -1};
    *set = &made->set;
    return MBD_OK;
}

static mbd_status load(dpu_set *set, const mbd_dpu_program *program, mbd_error *error) {
    return mbd_dpu_model_load(model_of(set), program, error);
}

static mbd_status transfer(dpu_set *set, int rank, mbd_dpu_transfer kind, int64_t offset,
                           uint8_t *buffer, int64_t bytes, mbd_error *error) {
    for (int i = 0; i < set->ranks[rank].count; i++) {
        const int dpu = set->ranks[rank].first + i;
        uint8_t *own = buffer + (kind == MBD_DPU_BROADCAST ? 0 : i * bytes);
        MBD_TRY(kind == MBD_DPU_FROM_DPUS
                    ? mbd_dpu_model_read(model_of(set), dpu, DPU_HEAP, (size_t)offset, own,
                                         (size_t)bytes, error)
                    : mbd_dpu_model_write(model_of(set), dpu, DPU_HEAP, (size_t)offset, own,
                                          (size_t)bytes, error));
    }
    return MBD_OK;
}

static mbd_status launch(dpu_set *set, mbd_error *error) {
    mbd_dpu_run_options options = MBD_DPU_RUN_OPTIONS_INIT;
    options.hazard_rule = set->hazard_rule;
    /* One row on one tasklet can take longer than the default. */
    options.cycle_limit = INT64_MAX / 2;
    return mbd_dpu_model_run(model_of(set), &options, &set->run, error);
}

static mbd_status wait_for(dpu_set *set, mbd_error *error) {
    (void)set;
    (void)error;
    return MBD_OK;
}

const dpu_machine dpu_model_machine = {true, claim, release, load, transfer, launch, wait_for};
