/* One run of one DPU: who is in the rotation, the DMA engine, and the ways that a run can end. */
#include <inttypes.h>
#include <stdio.h>

#include "dpu/machine.h"

enum {
    WATCH_CYCLES = 1 << 16, /* between looks for a deadlock */
    LONGEST_SPIN = 256,     /* in instructions */
};

void mbd_dpu_join_rotation(dpu_launch *launch, dpu_thread *thread, int64_t ready) {
    thread->state = THREAD_RUNNING;
    thread->has_run = true;
    thread->ready = ready;
    thread->wrote = WROTE_NOTHING;
    dpu_thread *before = launch->last;
    if (!before) {
        launch->last = thread->next = thread;
        return;
    }
    if (before->ready <= ready)
        launch->last = thread;
    else
        while (before->next->ready <= ready)
            before = before->next;
    thread->next = before->next;
    before->next = thread;
}

void mbd_dpu_leave_rotation(dpu_launch *launch, dpu_thread_state state) {
    dpu_thread *thread = launch->last, *before = thread;
    while (before->next != thread)
        before = before->next;
    before->next = thread->next;
    launch->last = before == thread ? NULL : before;
    thread->state = state;
}

void mbd_dpu_queue_transfer(dpu_launch *launch, dpu_transfer transfer, int cycles) {
    const int64_t issued = transfer.thread->ready - MBD_DPU_ROTATION;
    mbd_dpu_leave_rotation(launch, THREAD_WAITING);
    transfer.thread->ready = launch->engine_free = mbd_max(launch->engine_free, issued) + cycles;
    launch->transfers[(launch->first_transfer + launch->transfer_count++) % MBD_DPU_MAX_THREADS] =
        transfer;
}

static int64_t next_transfer_end(const dpu_launch *launch) {
    return launch->transfer_count ? launch->transfers[launch->first_transfer].thread->ready
                                  : INT64_MAX;
}

/* The bytes move only now, so that a thread that does not wait for them gets the old ones. */
static void finish_transfer(dpu_launch *launch) {
    const dpu_transfer transfer = launch->transfers[launch->first_transfer];
    launch->first_transfer = (launch->first_transfer + 1) % MBD_DPU_MAX_THREADS;
    launch->transfer_count--;
    memcpy(transfer.to, transfer.from, transfer.bytes);
    mbd_dpu_join_rotation(launch, transfer.thread, transfer.thread->ready);
}

/* ---- Runs that do not end well ---- */

/* Whether the thread, left alone, comes back to exactly its present state having changed nothing.
 */
static bool is_spinning(dpu_launch *launch, const dpu_thread *thread) {
    dpu_thread trial = *thread;
    for (int i = 0; i < LONGEST_SPIN; i++) {
        if (!mbd_dpu_is_quiet(launch, &trial) || !mbd_dpu_execute(launch, &trial))
            return false;
        if (trial.op == thread->op && trial.tested == thread->tested &&
            trial.carry == thread->carry &&
            memcmp(trial.registers, thread->registers, DPU_GENERAL_REGISTERS * sizeof(uint32_t)) ==
                0)
            return true;
    }
    return false;
}

static bool is_deadlocked(dpu_launch *launch) {
    for (int i = 0; i < launch->chip->threads; i++) {
        const dpu_thread *thread = &launch->core->threads[i];
        if (thread->state == THREAD_WAITING ||
            (thread->state == THREAD_RUNNING && !is_spinning(launch, thread)))
            return false;
    }
    return true;
}

/* Lists the threads that have not stopped, those at one instruction together. */
static mbd_status report_threads(const dpu_launch *launch, const char *problem, const char *verb,
                                 mbd_error *error) {
    char list[sizeof error->message] = "";
    FILE *out = fmemopen(list, sizeof list - 1, "w");
    const dpu_thread *threads = launch->core->threads;
    uint32_t left = 0;
    for (int i = 0; i < launch->chip->threads; i++)
        left |= (uint32_t)(threads[i].state != THREAD_STOPPED) << i;
    for (const char *gap = ""; out && left; gap = "; ") {
        const dpu_op *op = dpu_coming_op(&threads[__builtin_ctz(left)]);
        uint32_t group = 0;
        for (int i = 0; i < launch->chip->threads; i++)
            group |= (uint32_t)(dpu_coming_op(&threads[i]) == op) << i & left;
        left &= ~group;
        (void)fprintf(out, "%sthread%s", gap, group & (group - 1) ? "s" : "");
        for (const char *comma = ""; group; group &= group - 1, comma = ",")
            (void)fprintf(out, "%s %d", comma, __builtin_ctz(group));
        char place[DPU_TEXT_BYTES], text[DPU_TEXT_BYTES] = "past the end";
        const uint32_t index = (uint32_t)(op - launch->ops);
        mbd_dpu_name_place(launch->program, index, place);
        if (index < (uint32_t)launch->program->info.instructions)
            mbd_dpu_show_instruction(launch->program, index, text);
        (void)fprintf(out, " %s %s (%s)", verb, place, text);
    }
    if (out)
        (void)fclose(out);
    return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s: %s", problem, list);
}

static mbd_status report_limit(const dpu_launch *launch, mbd_error *error) {
    char problem[80];
    (void)snprintf(problem, sizeof problem, "still running at the limit of %" PRId64 " cycles",
                   launch->options->cycle_limit);
    return report_threads(launch, problem, "at", error);
}

static mbd_status report_fault(const dpu_launch *launch, const dpu_thread *thread,
                               mbd_error *error) {
    const uint32_t count = (uint32_t)launch->program->info.instructions;
    const bool ran_off = thread->op == launch->ops + count;
    const uint32_t index = (uint32_t)(thread->op - launch->ops) - ran_off;
    char place[DPU_TEXT_BYTES], text[DPU_TEXT_BYTES];
    mbd_dpu_name_place(launch->program, index, place);
    mbd_dpu_show_instruction(launch->program, index, text);
    return MBD_FAIL(error, MBD_ERROR_CONTENT, "fault in thread %td at %s (%s): %s",
                    thread - launch->core->threads, place, text,
                    ran_off ? "it ran past the last instruction" : launch->fault);
}

/* ---- The run ---- */

static void start(dpu_launch *launch, dpu_core *core) {
    launch->core = core;
    launch->last = NULL;
    launch->now = launch->engine_free = 0;
    launch->transfer_count = 0;
    core->counts = (mbd_dpu_counts){0};
    for (dpu_thread *thread = core->threads; thread < core->threads + MBD_DPU_MAX_THREADS;
         thread++) {
        thread->op = launch->ops;
        thread->turn = thread->turns_end = thread->turns = launch->turns[thread - core->threads];
        thread->state = THREAD_STOPPED;
        thread->has_run = false;
        thread->written = 0;
    }
    mbd_dpu_join_rotation(launch, &core->threads[0], 0);
}

/* The first cycle in which a running thread could issue. */
static int64_t next_issue(const dpu_launch *launch) {
    return launch->last ? mbd_max(launch->now, launch->last->next->ready) : INT64_MAX;
}

static mbd_status run_to_end(dpu_launch *launch, mbd_error *error) {
    const int64_t limit = launch->options->cycle_limit;
    for (int64_t watch = mbd_min(WATCH_CYCLES, limit);;) {
        if (launch->transfer_count && next_transfer_end(launch) <= next_issue(launch)) {
            finish_transfer(launch);
            continue;
        }
        if (next_issue(launch) >= watch) {
            if (is_deadlocked(launch))
                return report_threads(launch, "deadlock", "spinning forever at", error);
            if (watch == limit)
                return report_limit(launch, error);
            watch += mbd_min(WATCH_CYCLES, limit - watch);
        }
        dpu_thread *thread = mbd_dpu_rotate(launch, mbd_min(watch, next_transfer_end(launch)));
        if (!thread)
            continue;
        dpu_op *op = thread->op;
        if (!mbd_dpu_execute(launch, thread))
            return report_fault(launch, thread, error);
        if (!launch->last && !launch->transfer_count) {
            /* The last instruction has yet to leave the pipeline. */
            op->idle_cycles += MBD_DPU_PIPELINE_DEPTH - 1;
            launch->now += MBD_DPU_PIPELINE_DEPTH - 1;
            return MBD_OK;
        }
    }
}

static void collect_counts(dpu_launch *launch) {
    launch->core->counter += mbd_dpu_counted(launch);
    for (int i = 0; i <= launch->program->info.instructions; i++) {
        dpu_op *op = &launch->ops[i];
        const mbd_dpu_counts counts = {.cycles = op->issues + op->hazard_cycles + op->idle_cycles,
                                       .instructions = op->issues,
                                       .hazard_cycles = op->hazard_cycles,
                                       .idle_cycles = op->idle_cycles};
        dpu_add_counts(&launch->core->counts, &counts);
        dpu_add_counts(&launch->profile[i], &counts);
        op->issues = op->hazard_cycles = op->idle_cycles = 0;
    }
}

mbd_status mbd_dpu_run_core(dpu_launch *launch, dpu_core *core, mbd_error *error) {
    start(launch, core);
    const mbd_status status = run_to_end(launch, error);
    collect_counts(launch);
    return status;
}
