/* The profiler's end of the tracer's pipe. */
#include "profile/tracer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "platform/sysfs.h"
#include "profile/launch.h"
#include "profile/tasks.h"

struct mbd_tracer {
    mbd_scribe *scribe;
    int child;
    int pipe;
    char settings[16];
};

static mbd_status refusal(int process, int failure, mbd_error *error) {
    char scope[8] = "0";
    (void)mbd_read_line(scope, sizeof scope, "/proc/sys/kernel/yama/ptrace_scope");
    if (failure != EPERM && failure != EACCES)
        return MBD_FAIL_IO(error, failure, "cannot trace process %d", process);
    return MBD_FAIL_IO(error, failure,
                       "cannot trace process %d (it must be yours, under no debugger, and not kept "
                       "from ptrace by a container%s%s)",
                       process, *scope == '0' ? "" : " or by kernel.yama.ptrace_scope, which is ",
                       *scope == '0' ? "" : scope);
}

/* Returns an errno. */
static int start(mbd_tracer *tracer, int process, int rate, bool at_exec) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    (void)fcntl(ends[0], F_SETPIPE_SZ, 1 << 20);
    tracer->pipe = ends[0];
    tracer->child = fork();
    if (tracer->child == 0)
        mbd_trace_process(process, rate, at_exec, ends[1]);
    mbd_sighting first = {.failure = tracer->child < 0 ? errno : ECHILD};
    close(ends[1]);
    if (TEMP_FAILURE_RETRY(read(tracer->pipe, &first, sizeof first)) < 0 ||
        fcntl(tracer->pipe, F_SETFL, O_NONBLOCK) != 0)
        return errno;
    return first.failure;
}

mbd_status mbd_tracer_open(int process, int rate, bool at_exec, mbd_scribe *scribe,
                           mbd_tracer **tracer, mbd_error *error) {
    mbd_tracer *made = malloc(sizeof *made);
    if (!made)
        return MBD_FAIL_MEMORY(error, sizeof *made);
    *made = (mbd_tracer){.scribe = scribe, .pipe = -1};
    const int failure = start(made, process, rate, at_exec);
    if (failure) {
        mbd_tracer_close(made);
        return refusal(process, failure, error);
    }
    (void)snprintf(made->settings, sizeof made->settings, "%d Hz", rate);
    mbd_source *source = mbd_scribe_source(scribe);
    source->name = "ptrace";
    source->settings = made->settings;
    source->weight = MBD_WEIGHT_TIME;
    source->traits = MBD_SOURCE_STORES;
    *tracer = made;
    return MBD_OK;
}

static mbd_status name_thread(mbd_scribe *scribe, const mbd_sighting *seen, mbd_error *error) {
    char name[MBD_TASK_NAME_BYTES];
    return mbd_task_name((int)seen->sample.thread, name)
               ? mbd_scribe_name(scribe, seen->process, seen->sample.thread, name, error)
               : MBD_OK;
}

static mbd_status pass_on(mbd_scribe *scribe, const mbd_sighting *seen, mbd_error *error) {
    const mbd_sample *sample = &seen->sample;
    mbd_scribe_source(scribe)->lost += seen->lost;
    switch (seen->kind) {
    case MBD_SAW_TICK:
        return mbd_scribe_tick(scribe, seen->process, sample, &seen->registers, error);
    case MBD_SAW_FORK:
        MBD_TRY(mbd_scribe_fork(scribe, sample->time, seen->parent, seen->process, sample->thread,
                                error));
        return name_thread(scribe, seen, error);
    case MBD_SAW_EXEC:
        MBD_TRY(mbd_scribe_exec(scribe, sample->time, seen->process, error));
        return name_thread(scribe, seen, error);
    default:
        return mbd_scribe_exit(scribe, sample->time, seen->process, sample->thread, error);
    }
}

mbd_status mbd_tracer_read(mbd_tracer *tracer, mbd_error *error) {
    /* Each sighting is one write, so reads give whole ones. */
    mbd_sighting seen[32];
    for (ssize_t size = sizeof seen; size == sizeof seen;) {
        size = read(tracer->pipe, seen, sizeof seen);
        for (ssize_t i = 0; i < size / (ssize_t)sizeof *seen; i++)
            MBD_TRY(pass_on(tracer->scribe, &seen[i], error));
    }
    return MBD_OK;
}

void mbd_tracer_close(mbd_tracer *tracer) {
    if (!tracer)
        return;
    close(tracer->pipe);
    if (tracer->child > 0) {
        /* A child that the caller has forked may be keeping the pipe open. */
        (void)kill(tracer->child, MBD_TRACER_END);
        (void)mbd_wait_for(tracer->child, NULL);
    }
    free(tracer);
}
