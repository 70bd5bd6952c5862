#include "profile/skid.h"

#include <signal.h>
#include <stdint.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "profile/launch.h"

#if defined(__x86_64__) || defined(__aarch64__)

enum { TICK_MICROSECONDS = 50, TICKS = 100, EARLY = 10 };

/* Only the child uses these. */
static volatile uintptr_t slow_load, after_load;
static volatile sig_atomic_t ticks, at_load, past_load;

static void tick(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
#ifdef __x86_64__
    const uintptr_t counter = (uintptr_t)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
#else
    const uintptr_t counter = ((ucontext_t *)context)->uc_mcontext.pc;
#endif
    at_load += counter == slow_load;
    past_load += counter == after_load;
    /* Ending here also copes with an emulator too slow to run anything between two ticks. */
    if (++ticks == TICKS)
        _exit(at_load >= TICKS / 8 && at_load >= 4 * past_load ? EARLY : 0);
}

/* Evicts a line and loads it. The no-ops keep the barrier's own wait away from the load. */
static void miss(const void *line) {
    uintptr_t at = 0;
    uintptr_t after = 0;
    uint64_t value = 0;
#ifdef __x86_64__
    __asm__ volatile("lea 1f(%%rip), %0; lea 2f(%%rip), %1; clflush (%3); mfence; lfence\n"
                     ".rept 16; nop; .endr; 1: mov (%3), %2; 2: .rept 16; nop; .endr; lfence"
#else
    __asm__ volatile("adr %0, 1f; adr %1, 2f; dc civac, %3; dsb sy; isb\n"
                     ".rept 16; nop; .endr; 1: ldr %2, [%3]; 2: .rept 16; nop; .endr; dsb sy"
#endif
                     : "=&r"(at), "=&r"(after), "=&r"(value)
                     : "r"(line)
                     : "memory");
    slow_load = at;
    after_load = after;
}

static _Noreturn void measure(void) {
    static _Alignas(128) char line[128];
    const struct itimerval often = {{0, TICK_MICROSECONDS}, {0, TICK_MICROSECONDS}};
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, SIGALRM);
    if (sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = tick, .sa_flags = SA_SIGINFO},
                  NULL) ||
        sigprocmask(SIG_SETMASK, &others, NULL) || setitimer(ITIMER_REAL, &often, NULL))
        _exit(0);
    for (;;)
        miss(line);
}

bool mbd_cpu_stops_early(void) {
    const pid_t child = fork();
    if (child == 0)
        measure();
    int status = 0;
    return child > 0 && mbd_wait_for(child, &status) == 0 && WIFEXITED(status) &&
           WEXITSTATUS(status) == EARLY;
}

#else

bool mbd_cpu_stops_early(void) {
    return false;
}

#endif
