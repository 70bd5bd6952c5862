/* Very many mappings, allocations, threads or processes, for seeing how the profiler's work grows.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs.h"

enum { PIECE_BYTES = 64 << 10, READS_EACH = 200, REPLACEMENTS_EACH = 4 };

static void *checked(void *memory) {
    if (!memory || memory == MAP_FAILED)
        fail_call("allocating");
    return memory;
}

/* Neighbours differ in their protection, or the kernel would merge them. Pages are only read, and
 * so take no memory. */
static void *map_piece(size_t index) {
    const int protection = PROT_READ | (index % 2 ? PROT_WRITE : 0);
    return checked(mmap(NULL, PIECE_BYTES, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

static void read_pieces(char *const *pieces, size_t count, size_t reads, uint64_t *random) {
    for (size_t i = 0; i < reads; i++)
        (void)*(const volatile char *)pieces[next_random(random) % count];
}

/* Makes the pieces, and then replaces them at random while it reads them. */
static void churn(size_t count, bool maps) {
    char **pieces = checked(calloc(count, sizeof *pieces));
    uint64_t random = 1;
    for (size_t i = 0; i < (1 + REPLACEMENTS_EACH) * count; i++) {
        const size_t index = i < count ? i : next_random(&random) % count;
        if (!maps)
            free(pieces[index]);
        else if (pieces[index])
            munmap(pieces[index], PIECE_BYTES);
        pieces[index] = maps ? map_piece(index) : checked(malloc(PIECE_BYTES));
        read_pieces(pieces, i < count ? i + 1 : count, READS_EACH, &random);
    }
    for (size_t i = 0; !maps && i < count; i++)
        free(pieces[i]);
    free(pieces);
}

static void *work_and_wait(void *gate) {
    static char byte;
    read_pieces((char *[]){&byte}, 1, 1000 * READS_EACH, &(uint64_t){1});
    return read(*(int *)gate, &byte, 1) < 0 ? gate : NULL;
}

/* All stay until the last has started. */
static void gather(size_t count, bool forks) {
    int gate[2];
    pthread_t *threads = checked(calloc(count, sizeof *threads));
    pthread_attr_t small;
    if (pipe(gate) || pthread_attr_init(&small) || pthread_attr_setstacksize(&small, 256 << 10))
        fail_call("pipe");
    for (size_t i = 0; i < count; i++) {
        const int made = forks ? fork() : -pthread_create(&threads[i], &small, work_and_wait, gate);
        if (made < 0)
            fail("cannot start so many");
        if (forks && !made)
            _exit(close(gate[1]) || work_and_wait(gate));
    }
    sleep(1);
    close(gate[1]);
    for (size_t i = 0; i < count; i++)
        (void)(forks ? wait(NULL) : pthread_join(threads[i], NULL));
    free(threads);
}

static double cpu_seconds(int who) {
    struct rusage used;
    getrusage(who, &used);
    return (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
           1e-6 * (double)(used.ru_utime.tv_usec + used.ru_stime.tv_usec);
}

void run_crowd(const settings *chosen) {
    const char *kind = chosen->pattern ? chosen->pattern : "";
    const size_t count = chosen->rounds[0] ? chosen->rounds[0] : 1000;
    if (!strcmp(kind, "mappings") || !strcmp(kind, "allocations"))
        churn(count, *kind == 'm');
    else if (!strcmp(kind, "threads") || !strcmp(kind, "processes"))
        gather(count, *kind == 'p');
    else
        fail("--pattern is mappings, allocations, threads or processes");
    printf("{\"cpu_seconds\": %.6f}\n", cpu_seconds(RUSAGE_SELF) + cpu_seconds(RUSAGE_CHILDREN));
}
