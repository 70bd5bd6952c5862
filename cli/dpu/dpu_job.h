/* What the three dpu commands share. */
#ifndef CLI_DPU_JOB_H
#define CLI_DPU_JOB_H

#include "job.h"

/* The values of an option that repeats. */
#define FOR_EACH_VALUE(value, work, id)                                              \
    for (const option_value *(value) = &(work)->given[id]; (value) && (value)->text; \
         (value) = (value)->next)

/* Memory that --set, --scatter or --get names. */
typedef struct dpu_place {
    option_id option;
    char *text; /* a copy of the option's value, cut into the parts below */
    const char *name;
    const char *file; /* what follows "=", or NULL */
    int64_t offset;   /* in bytes */
    int64_t count;    /* for each DPU; 0 until it is known */
    mbd_format format;
    bool raw;
    const mbd_dpu_symbol *symbol;
} dpu_place;

typedef struct dpu_job {
    job *work;
    mbd_dpu_program *program;
    mbd_dpu_model *model;
    int dpus;
    dpu_place *places;
    int place_count;
    bool spoils_input; /* an output is one of the files that were read, which has been reported */

    mbd_dpu_run_result result;
    double seconds_in, seconds_out; /* modelled */
} dpu_job;

/* dpu_places.c */
bool dpu_parse_places(dpu_job *dpu);
bool dpu_find_places(dpu_job *dpu);
bool dpu_write_inputs(dpu_job *dpu);
bool dpu_save_outputs(dpu_job *dpu);

/* The values of a place in one DPU. */
uint8_t *dpu_place_memory(const dpu_job *dpu, const dpu_place *place, int index);

/* dpu_print.c: what a run has to say, on standard output and in --stats. */
bool dpu_print_run(const dpu_job *dpu);

#endif
