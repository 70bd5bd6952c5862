/* A program to profile: subject MODE [ARGUMENTS]. It prints "NAME THREAD START END" for each array
 * that it is about to work on. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { WORDS = 2 << 20, BYTES = 8 * WORDS };

static uint64_t static_table[WORDS];

static inline __attribute__((always_inline)) uint64_t hop(const volatile uint64_t *table,
                                                          uint64_t state) {
    return state * 6364136223846793005 + 1 + table[state >> 43];
}

static __attribute__((noinline)) void churn(const volatile uint64_t *table, int steps) {
    static _Thread_local uint64_t seed;
    uint64_t state = seed;
    for (int i = 0; i < steps; i++)
        state = hop(table, state);
    seed = state;
}

static void announce(const char *name, uint64_t *table) {
    memset(table, 1, BYTES);
    printf("%s %d %zu %zu\n", name, gettid(), (size_t)table, (size_t)(table + WORDS));
    fflush(stdout);
}

static bool has_input(void) {
    char letter = 0;
    return poll(&(struct pollfd){.events = POLLIN}, 1, 0) > 0 && read(0, &letter, 1) >= 0;
}

/* Until it is given a letter, or its input ends. So a busy machine only makes a test slower. */
static void work_on(const char *name, uint64_t *table) {
    announce(name, table);
    while (!has_input())
        churn(table, 5000);
}

static __attribute__((noinline)) uint64_t *make_table(void) {
    uint64_t *table = malloc(BYTES);
    if (!table)
        exit(1);
    return table;
}

static void *work(void *name) {
    uint64_t *table = make_table();
    work_on(name, table);
    return table;
}

static int family(char *self) {
    pthread_t thread;
    void *table = NULL;
    if (pthread_create(&thread, NULL, work, "thread") || pthread_join(thread, &table))
        return 1;
    if (fork() == 0) {
        work_on("child", table);
        execl(self, self, "exec", (char *)NULL);
    }
    return wait(NULL) < 0;
}

static int kinds(void) {
    work_on("static", static_table);
    uint64_t *table = make_table();
    work_on("allocated", table);
    void *small = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    work_on("remapped", mremap(small, 4096, BYTES, MREMAP_MAYMOVE));
    free(table);
    return 0;
}

static int temporaries(void) {
    for (int round = 0; round < 10 || !has_input(); round++) {
        uint64_t *table = make_table();
        if (round == 5)
            announce("temporary", table);
        churn(memset(table, 1, BYTES), 20000);
        free(table);
    }
    return 0;
}

/* Its first thread ends, and leaves the work to another. */
static void *outlive(void *first) {
    pthread_join(*(pthread_t *)first, NULL);
    return work("survivor");
}

static int leave_early(void) {
    static pthread_t first;
    first = pthread_self();
    if (pthread_create(&(pthread_t){0}, NULL, outlive, &first))
        return 1;
    pthread_exit(NULL);
}

static int serve(void) {
    work_on("served", static_table);
    return puts("finished") < 0;
}

/* Fails if a wait is ever broken off. */
static int wait_often(void) {
    const int nothing = epoll_create1(0);
    for (int i = 0; i < 3000; i++)
        if (epoll_pwait2(nothing, &(struct epoll_event){0}, 1, &(struct timespec){0, 1000}, NULL) &&
            errno == EINTR)
            return 1;
    return 0;
}

/* Runs a command as a container would: with perf events forbidden, or ptrace too. */
static int forbid(int other_call, char **command) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, other_call, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, rules}) ||
           execv(command[0], command);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (strncmp(mode, "no-", 3) == 0)
        return forbid(strcmp(mode, "no-ptrace") == 0 ? SYS_ptrace : -1, argv + 2);
    return strcmp(mode, "family") == 0        ? family(argv[0])
           : strcmp(mode, "kinds") == 0       ? kinds()
           : strcmp(mode, "temporaries") == 0 ? temporaries()
           : strcmp(mode, "leave") == 0       ? leave_early()
           : strcmp(mode, "serve") == 0       ? serve()
           : strcmp(mode, "waits") == 0       ? wait_often()
                                              : (free(work((void *)mode)), 0);
}
