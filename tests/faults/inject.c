/* The plan: which call to spoil, and how. */
#include "inject.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct {
    const char *name;
    int cause;
} resources[] = {[MEMORY] = {"memory", ENOMEM},
                 [THREADS] = {"threads", EAGAIN},
                 [DESCRIPTORS] = {"descriptors", EMFILE},
                 [INPUT] = {"input", EIO},
                 [OUTPUT] = {"output", ENOSPC}};

static struct {
    atomic_bool on;
    char action[16];
    char call[32];
    long number;
    atomic_long seen;
    atomic_int exhausted; /* a bit for each resource */
    char log[PATH_MAX];
    char victim[PATH_MAX];
} plan;

bool inject_is_on(void) {
    return plan.on;
}

/* By bare system calls, which are not counted, and with no descriptor left open. */
void inject_log(const char *format, ...) {
    const int saved = errno;
    char line[2048];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(line, sizeof line, format, values);
    va_end(values);
    const long log = syscall(SYS_openat, AT_FDCWD, plan.log, O_WRONLY | O_CREAT | O_APPEND, 0600);
    (void)syscall(SYS_write, log, line, strlen(line));
    (void)syscall(SYS_close, log);
    errno = saved;
}

static bool action_is(const char *name) {
    return strcmp(plan.action, name) == 0;
}

static void log_call(const char *call, resource needs) {
    char stack[1800];
    describe_stack(stack, sizeof stack);
    inject_log("call %s %s %s\n", call, resources[needs].name, stack);
}

static outcome fail_with(int cause) {
    errno = cause;
    return FAIL;
}

static outcome shrink_victim(long keep_percent) {
    struct stat status;
    if (stat(plan.victim, &status) != 0 ||
        truncate(plan.victim, status.st_size * keep_percent / 100) != 0)
        abort();
    return PROCEED;
}

outcome inject_decide(const char *call, resource needs, const void *site) {
    if (!site)
        return PROCEED;
    if (plan.exhausted >> needs & 1)
        return fail_with(resources[needs].cause);
    if (action_is("survey"))
        log_call(call, needs);
    if (strcmp(call, plan.call) != 0 || ++plan.seen != plan.number)
        return PROCEED;
    log_call(call, needs);
    if (action_is("kill"))
        (void)raise(SIGKILL);
    if (action_is("empty") || action_is("trim"))
        return shrink_victim(action_is("trim") ? 99 : 0);
    if (action_is("shorten"))
        return CUT_SHORT;
    if (action_is("exhaust"))
        plan.exhausted |= 1 << needs;
    return fail_with(action_is("interrupt") ? EINTR : resources[needs].cause);
}

static void stop(void) {
    plan.on = false;
}

void inject_begin(const char *text, const char *log, const char *victim) {
    char number[24] = "0";
    (void)sscanf(text, "%15s %31s %23s", plan.action, plan.call, number);
    plan.number = strtol(number, NULL, 10);
    (void)snprintf(plan.log, sizeof plan.log, "%s", log);
    (void)snprintf(plan.victim, sizeof plan.victim, "%s", victim);
    (void)pthread_atfork(NULL, NULL, stop);
    ledger_open();
    plan.on = true;
}

__attribute__((destructor)) void inject_end(void) {
    if (!atomic_exchange(&plan.on, false))
        return;
    ledger_log_what_is_left();
    inject_log("end\n");
}
