/* A program that starts with $FAULT_LOG set stops before main, and runs a fork of itself for each
 * plan on its standard input. That saves loading it again. It answers with the exit status, or with
 * minus the signal. The forks' streams are the files stdin, stdout and stderr in $FAULT_HOME. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "inject.h"

static void redirect_streams(const char *home) {
    static const char *const names[] = {"stdin", "stdout", "stderr"};
    for (int stream = 0; stream < 3; stream++) {
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%s/%s", home, names[stream]);
        const int file = open(path, stream ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY, 0600);
        if (file < 0 || dup2(file, stream) < 0 || close(file) != 0)
            abort();
    }
}

__attribute__((constructor)) static void serve_if_asked(void) {
    const char *log = getenv("FAULT_LOG"), *home = getenv("FAULT_HOME");
    const char *victim = getenv("FAULT_VICTIM");
    if (!log || !home || !victim)
        return;
    (void)unsetenv("LD_PRELOAD"); /* the programs that this one starts are left alone */
    count_program_as_ours();
    for (;;) {
        char plan[128] = "";
        if (read(STDIN_FILENO, plan, sizeof plan - 1) <= 0)
            _exit(0);
        const pid_t child = fork();
        if (child == 0) {
            redirect_streams(home);
            inject_begin(plan, log, victim);
            return;
        }
        int status = 0;
        if (child < 0 || waitpid(child, &status, 0) != child)
            abort();
        (void)dprintf(STDOUT_FILENO, "%d\n",
                      WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
    }
}
