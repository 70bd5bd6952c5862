/* A set of modelled DPUs. */
#ifndef MBD_DPU_MODEL_H
#define MBD_DPU_MODEL_H

#include "dpu/machine.h"
#include "platform/pages.h"

struct mbd_dpu_model {
    mbd_dpu_program *program;      /* NULL until one is loaded */
    dpu_instruction *instructions; /* the program's, and then an invalid one */
    /* Those, ready to run under the options below. NULL until the first run. */
    dpu_op *ops;
    mbd_dpu_hazard_rule hazard_rule;
    bool pedantic;
    mbd_dpu_profile_row *rows; /* with room for one for each instruction */
    int row_count;
    int count;
    struct dpu_unit {
        dpu_core core;
        mbd_pages *memory;
    } units[];
};

mbd_status mbd_dpu_check_loaded(const mbd_dpu_model *model, mbd_error *error);

#endif
