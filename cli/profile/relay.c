#include "relay.h"

#include "report.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const int relayed[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                              SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH};
static volatile sig_atomic_t program;
static volatile sig_atomic_t waiting; /* a signal that had no program to go to */

static void pass_on(int number, siginfo_t *info, void *context) {
    (void)context;
    const int saved = errno;
    /* The terminal signals the whole group, so the program has had that one. A hangup goes to the
     * session's leader alone. */
    const bool from_terminal =
        info->si_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT || number == SIGWINCH);
    if (!program && number != SIGWINCH)
        waiting = number;
    else if (program && !from_terminal && info->si_pid != program)
        (void)kill(program, number);
    errno = saved;
}

static void do_nothing(int number) {
    (void)number;
}

/* A handler ends at exec, but being ignored does not: so what is ignored is left that way. */
static void handle(int number, struct sigaction action) {
    struct sigaction old;
    action.sa_flags |= SA_RESTART;
    if (sigaction(number, NULL, &old) == 0 && old.sa_handler != SIG_IGN)
        (void)sigaction(number, &action, NULL);
}

void signal_disarm(int number) {
    handle(number, (struct sigaction){.sa_handler = do_nothing});
}

static const struct sigaction passing = {.sa_sigaction = pass_on,
                                         .sa_flags = SA_SIGINFO | SA_RESTART};

/* The profiler's own files must not take their numbers. The program still finds them closed. */
static void fill_closed_streams(void) {
    int filler = 0;
    do
        filler = open("/dev/null", O_RDWR | O_CLOEXEC);
    while (filler >= 0 && filler <= STDERR_FILENO);
    if (filler >= 0)
        close(filler);
}

void relay_prepare(void) {
    fill_closed_streams();
    for (size_t i = 0; i < COUNT_OF(relayed); i++)
        handle(relayed[i], passing);
    signal_disarm(SIGPIPE);
    (void)signal(SIGCHLD, SIG_DFL); /* if it were ignored, there would be no status to wait for */
}

void relay_begin(int process) {
    program = process;
    /* The program may catch what it was started ignoring, as a shell's background job may. */
    for (size_t i = 0; i < COUNT_OF(relayed); i++)
        if (process || relayed[i] == SIGINT)
            (void)sigaction(relayed[i], &passing, NULL);
    if (!process)
        return;
    if (waiting)
        (void)kill(process, waiting);
    /* Whoever is at the other end of its streams should see them close when it closes them. */
    const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int stream = STDIN_FILENO; nothing > STDERR_FILENO && stream <= STDOUT_FILENO; stream++)
        (void)dup2(nothing, stream);
    if (nothing > STDERR_FILENO)
        close(nothing);
}

bool relay_interrupted(void) {
    return waiting && !program;
}

void relay_exit(int status) {
    if (!WIFSIGNALED(status))
        exit(WEXITSTATUS(status));
    /* A core of this process would replace the program's. */
    (void)prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    (void)signal(WTERMSIG(status), SIG_DFL);
    (void)raise(WTERMSIG(status));
    exit(128 + WTERMSIG(status));
}
