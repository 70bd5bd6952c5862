#include "disk_peers.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <membound/membound.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "codec/codec.h"

enum { POOL_THREADS = 64, PAGE = 4096 };

static int64_t row_offset(int64_t row) {
    return DISK_HEADER_BYTES + row * DISK_ROW_BYTES;
}

mbd_status mapped_gather(const char *path, const int64_t *ids, float *out, mbd_error *error) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return MBD_FAIL_IO(error, errno, "cannot open %s", path);
    const size_t bytes = (size_t)lseek(file, 0, SEEK_END);
    uint8_t *data = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0);
    const int cause = errno;
    (void)close(file);
    if (data == MAP_FAILED)
        return MBD_FAIL_IO(error, cause, "cannot map %s", path);
    for (int64_t i = 0; i < DISK_BATCH; i++)
        mbd_decode_row(MBD_Q8_0, data + row_offset(ids[i]), DISK_WIDTH, out + i * DISK_WIDTH);
    (void)munmap(data, bytes);
    return MBD_OK;
}

typedef struct wanted_row {
    int64_t row;
    int64_t position;
} wanted_row;

struct read_pool {
    int file;
    int64_t sector;
    pthread_t threads[POOL_THREADS];
    int thread_count;
    sem_t start;
    sem_t done;
    float *out; /* NULL tells the threads to end */
    atomic_int next;
    atomic_bool failed;
    wanted_row wanted[DISK_BATCH];
};

/* Whoever draws a row's first position serves all of them. */
static void serve_row(read_pool *pool, int first) {
    _Alignas(PAGE) uint8_t buffer[2 * PAGE];
    const int64_t row = pool->wanted[first].row;
    if (first > 0 && pool->wanted[first - 1].row == row)
        return;
    const int64_t skip = row_offset(row) % pool->sector;
    const size_t length = (size_t)mbd_round_up(skip + DISK_ROW_BYTES, pool->sector);
    if (pread(pool->file, buffer, length, row_offset(row) - skip) < skip + DISK_ROW_BYTES)
        pool->failed = true;
    for (int i = first; i < DISK_BATCH && pool->wanted[i].row == row; i++)
        mbd_decode_row(MBD_Q8_0, buffer + skip, DISK_WIDTH,
                       pool->out + pool->wanted[i].position * DISK_WIDTH);
}

static void take(sem_t *signal) {
    while (sem_wait(signal) != 0)
        continue;
}

static void *serve(void *context) {
    read_pool *pool = context;
    for (take(&pool->start); pool->out; take(&pool->start)) {
        for (int i = pool->next++; i < DISK_BATCH; i = pool->next++)
            serve_row(pool, i);
        (void)sem_post(&pool->done);
    }
    return NULL;
}

mbd_status read_pool_open(const char *path, read_pool **opened, mbd_error *error) {
    read_pool *pool = *opened = calloc(1, sizeof *pool);
    if (!pool)
        return MBD_FAIL_MEMORY(error, sizeof *pool);
    (void)sem_init(&pool->start, 0, 0);
    (void)sem_init(&pool->done, 0, 0);
    pool->file = open(path, O_RDONLY | O_CLOEXEC | O_DIRECT);
    if (pool->file < 0)
        return MBD_FAIL_IO(error, errno,
                           "cannot open %s for direct reads; set TMPDIR to a folder on a disk",
                           path);
    _Alignas(PAGE) uint8_t probe[512];
    pool->sector = pread(pool->file, probe, sizeof probe, sizeof probe) > 0 ? 512 : PAGE;
    for (; pool->thread_count < POOL_THREADS; pool->thread_count++) {
        const int cause = pthread_create(&pool->threads[pool->thread_count], NULL, serve, pool);
        if (cause)
            return MBD_FAIL_IO(error, cause, "cannot start the baseline's threads");
    }
    return MBD_OK;
}

void read_pool_close(read_pool *pool) {
    if (!pool)
        return;
    pool->out = NULL;
    for (int i = 0; i < pool->thread_count; i++)
        (void)sem_post(&pool->start);
    for (int i = 0; i < pool->thread_count; i++)
        (void)pthread_join(pool->threads[i], NULL);
    if (pool->file >= 0)
        (void)close(pool->file);
    free(pool);
}

static int compare_rows(const void *left, const void *right) {
    const wanted_row *a = left;
    const wanted_row *b = right;
    return (a->row > b->row) - (a->row < b->row);
}

mbd_status read_pool_gather(read_pool *pool, const int64_t *ids, float *out, mbd_error *error) {
    for (int64_t i = 0; i < DISK_BATCH; i++)
        pool->wanted[i] = (wanted_row){ids[i], i};
    qsort(pool->wanted, DISK_BATCH, sizeof(wanted_row), compare_rows);
    pool->out = out;
    pool->next = 0;
    for (int i = 0; i < POOL_THREADS; i++)
        (void)sem_post(&pool->start);
    for (int i = 0; i < POOL_THREADS; i++)
        take(&pool->done);
    return pool->failed ? MBD_FAIL_IO(error, 0, "a read by the baseline failed") : MBD_OK;
}

double fio_rate(const read_pool *pool, const char *path, int depth) {
    char name[PATH_MAX + 16];
    char block[32];
    char queue[32];
    (void)snprintf(name, sizeof name, "--filename=%s", path);
    (void)snprintf(block, sizeof block, "--bs=%d", (int)pool->sector);
    (void)snprintf(queue, sizeof queue, "--iodepth=%d", depth);
    char seed[48];
    (void)snprintf(seed, sizeof seed, "--randseed=%.0f", bench_clock() * 1e3);
    const char *words[] = {"fio",
                           "--name=limit",
                           name,
                           block,
                           queue,
                           seed,
                           "--readonly",
                           "--rw=randread",
                           "--direct=1",
                           "--ioengine=io_uring",
                           "--iodepth_batch_submit=0",
                           "--iodepth_batch_complete_max=256",
                           "--number_ios=32768",
                           "--norandommap",
                           "--gtod_reduce=1",
                           "--output-format=json",
                           NULL};
    FILE *report = tmpfile();
    if (!report)
        return 0;
    posix_spawn_file_actions_t actions;
    (void)posix_spawn_file_actions_init(&actions);
    (void)posix_spawn_file_actions_adddup2(&actions, fileno(report), STDOUT_FILENO);
    pid_t child = 0;
    if (posix_spawnp(&child, "fio", &actions, NULL, (char *const *)words, environ) == 0)
        (void)waitpid(child, NULL, 0);
    (void)posix_spawn_file_actions_destroy(&actions);
    json_t *root = fseek(report, 0, SEEK_SET) == 0 ? json_loadf(report, 0, NULL) : NULL;
    double rate = 0;
    (void)json_unpack(root, "{s:[{s:{s:F}}]}", "jobs", "read", "iops", &rate);
    json_decref(root);
    (void)fclose(report);
    return rate;
}
