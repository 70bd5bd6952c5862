/* Running many DPUs on the host's threads, and adding up what they did. */
#include <inttypes.h>

#include "base/options.h"
#include "dpu/model.h"
#include "platform/threads.h"

typedef struct worker {
    dpu_launch launch;
    int failed_dpu;
    mbd_error error; /* its status is MBD_OK until a DPU fails */
} worker;

typedef struct job {
    mbd_dpu_model *model;
    mbd_dpu_run_options options;
    int end;
    atomic_int next;
    worker *workers;
    int worker_count;
} job;

static size_t count_slots(const mbd_dpu_model *model) {
    return (size_t)model->program->info.instructions + 1;
}

/* Kept from run to run, since it can take longer than a short one. */
static mbd_status prepare_ops(mbd_dpu_model *model, const mbd_dpu_run_options *options,
                              mbd_error *error) {
    if (model->ops && model->hazard_rule == options->hazard_rule &&
        model->pedantic == options->pedantic)
        return MBD_OK;
    const size_t bytes = count_slots(model) * sizeof *model->ops;
    if (!model->ops && !(model->ops = malloc(bytes)))
        return MBD_FAIL_MEMORY(error, bytes);
    const int count = model->program->info.instructions;
    for (int i = 0; i <= count; i++)
        mbd_dpu_prepare_op(&model->instructions[i], i, count, options, &model->ops[i]);
    model->hazard_rule = options->hazard_rule;
    model->pedantic = options->pedantic;
    return MBD_OK;
}

/* DPUs are taken in order, so every DPU before one that fails is still run, and the first failure
 * does not depend on the number of threads. */
static void work(void *context, int index) {
    job *all = context;
    worker *self = &all->workers[index];
    dpu_launch *launch = &self->launch;
    memcpy(launch->ops, all->model->ops, count_slots(all->model) * sizeof *launch->ops);
    for (int dpu; (dpu = atomic_fetch_add(&all->next, 1)) < all->end;)
        if (mbd_dpu_run_core(launch, &all->model->units[dpu].core, &self->error) != MBD_OK) {
            self->failed_dpu = dpu;
            atomic_store(&all->next, all->end);
        }
}

static mbd_status hire_workers(job *all, mbd_error *error) {
    const mbd_dpu_program *program = all->model->program;
    const int count = (int)mbd_min(mbd_threads(), all->end - all->options.first_dpu);
    const size_t slots = count_slots(all->model);
    all->workers = calloc((size_t)count, sizeof *all->workers);
    if (!all->workers)
        return MBD_FAIL_MEMORY(error, count * sizeof *all->workers);
    while (all->worker_count < count) {
        dpu_launch *launch = &all->workers[all->worker_count++].launch;
        *launch = (dpu_launch){.program = program,
                               .instructions = all->model->instructions,
                               .chip = mbd_dpu_chip_describe(program->info.chip),
                               .options = &all->options,
                               .ops = calloc(slots, sizeof *launch->ops),
                               .profile = calloc(slots, sizeof *launch->profile)};
        if (!launch->ops || !launch->profile)
            return MBD_FAIL_MEMORY(error, slots * sizeof *launch->ops);
    }
    return MBD_OK;
}

static void make_profile(const job *all) {
    mbd_dpu_model *model = all->model;
    const mbd_dpu_symbol *current = NULL;
    for (int i = 0; i < model->program->info.instructions; i++) {
        mbd_dpu_counts counts = {0};
        for (int w = 0; w < all->worker_count; w++)
            dpu_add_counts(&counts, &all->workers[w].launch.profile[i]);
        if (!counts.cycles)
            continue;
        const mbd_dpu_symbol *label = mbd_dpu_label_at(model->program, (uint32_t)i);
        if (!model->row_count || label != current)
            model->rows[model->row_count++] =
                (mbd_dpu_profile_row){.label = label ? label->name : "(start)",
                                      .first_instruction = label ? (int)label->address : 0};
        current = label;
        dpu_add_counts(&model->rows[model->row_count - 1].counts, &counts);
    }
}

static mbd_status first_failure(const job *all, mbd_error *error) {
    const worker *first = NULL;
    for (const worker *w = all->workers; w < all->workers + all->worker_count; w++)
        if (w->error.status != MBD_OK && (!first || w->failed_dpu < first->failed_dpu))
            first = w;
    if (!first)
        return MBD_OK;
    return MBD_FAIL(error, first->error.status, "modelled DPU %d: %s", first->failed_dpu,
                    first->error.message);
}

static mbd_dpu_run_result summarise(const job *all) {
    mbd_dpu_run_result result = {0};
    for (int dpu = all->options.first_dpu; dpu < all->end; dpu++) {
        const dpu_core *core = &all->model->units[dpu].core;
        dpu_add_counts(&result.total, &core->counts);
        if (core->counts.cycles > result.cycles) {
            result.cycles = core->counts.cycles;
            result.slowest_dpu = dpu;
        }
        int tasklets = 0;
        for (int i = 0; i < MBD_DPU_MAX_THREADS; i++)
            tasklets += core->threads[i].has_run;
        result.tasklets = (int)mbd_max(result.tasklets, tasklets);
    }
    result.seconds = (double)result.cycles / all->workers->launch.chip->hertz;
    return result;
}

static mbd_status check_options(const mbd_dpu_model *model, const mbd_dpu_run_options *options,
                                mbd_error *error) {
    if (!mbd_dpu_hazard_rule_name(options->hazard_rule))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "there is no hazard rule %d",
                        (int)options->hazard_rule);
    if (options->cycle_limit < 1)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the cycle limit is %" PRId64 ", not 1 or more",
                        options->cycle_limit);
    if (options->first_dpu < 0 || options->first_dpu >= model->count || options->dpu_count < 0 ||
        options->dpu_count > model->count - options->first_dpu)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%d DPUs from number %d are not among 0 to %d",
                        options->dpu_count, options->first_dpu, model->count - 1);
    return MBD_OK;
}

mbd_status mbd_dpu_model_run(mbd_dpu_model *model, const mbd_dpu_run_options *options,
                             mbd_dpu_run_result *result, mbd_error *error) {
    job all = {.model = model, .options = MBD_DPU_RUN_OPTIONS_INIT};
    MBD_READ_OPTIONS(all.options, options, error);
    MBD_TRY(mbd_dpu_check_loaded(model, error));
    MBD_TRY(check_options(model, &all.options, error));
    MBD_TRY(prepare_ops(model, &all.options, error));
    all.end = all.options.dpu_count ? all.options.first_dpu + all.options.dpu_count : model->count;
    atomic_init(&all.next, all.options.first_dpu);
    model->row_count = 0;

    mbd_status status = hire_workers(&all, error);
    if (status == MBD_OK) {
        mbd_parallel_for(all.worker_count, work, &all);
        make_profile(&all);
        status = first_failure(&all, error);
    }
    if (status == MBD_OK && result)
        *result = summarise(&all);
    for (int i = 0; i < all.worker_count; i++) {
        free(all.workers[i].launch.ops);
        free(all.workers[i].launch.profile);
    }
    free(all.workers);
    return status;
}
