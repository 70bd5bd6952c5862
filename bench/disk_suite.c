/* Gathers from a cold file of 8 GiB, with the rows of Qwen3.8's table at q8_0. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "codec/codec.h"
#include "disk_data.h"
#include "suites.h"

#define TABLE_BYTES ((int64_t)DISK_ROWS * DISK_ROW_BYTES)

enum { SAMPLES = 9, HOT_CAP = 128 << 20, HOT_ROWS = 160000 };
enum { CHANGING_CAP = 16 << 20, USES_A_ROW = 30 };

typedef struct disk_bench {
    bench *run;
    char path[PATH_MAX];
    pool memory;
    uint8_t *pattern;
    int64_t *ids; /* [DISK_BATCH] */
    float *out;   /* [DISK_BATCH, DISK_WIDTH] */
    read_pool *pool;
    /* Of the case that is running: */
    mbd_table *tables[2];
    int64_t batch;
    const int64_t *text[2]; /* the next rows for membound and for the pool */
    int64_t *hot_rows;      /* [HOT_ROWS] */
    int64_t hot_count;
    double fio_seconds[2][SAMPLES + 1];
    int fio_runs[2];
} disk_bench;

static mbd_status reopen(disk_bench *disk, int64_t memory, mbd_error *error) {
    mbd_open_options options = MBD_OPEN_OPTIONS_INIT;
    options.format = MBD_Q8_0;
    options.memory = memory;
    mbd_table_close(disk->tables[0]);
    disk->tables[0] = NULL;
    forget_file(disk->path);
    return mbd_table_open(disk->path, &options, &disk->tables[0], error);
}

static result gather_result(int64_t rows, const char *how) {
    result measured = {.operation = "gather",
                       .format = MBD_Q8_0,
                       .bytes = rows * DISK_ROW_BYTES,
                       .working_set = TABLE_BYTES};
    (void)snprintf(measured.detail, sizeof measured.detail, "%" PRId64 " %s", rows, how);
    return measured;
}

static const uint8_t *pattern_of(const disk_bench *disk, int64_t row) {
    return disk->pattern + row % DISK_PATTERN_ROWS * DISK_ROW_BYTES;
}

static mbd_status check_rows(const disk_bench *disk, const result *measured, const int64_t *ids,
                             int64_t count, mbd_error *error) {
    for (int64_t i = 0; i < count; i++) {
        float wanted[DISK_WIDTH];
        mbd_decode_row(MBD_Q8_0, pattern_of(disk, ids[i]), DISK_WIDTH, wanted);
        for (int64_t column = 0; column < DISK_WIDTH; column++)
            MBD_TRY(check_answer(measured, i * DISK_WIDTH + column,
                                 disk->out[i * DISK_WIDTH + column], wanted[column], 0, error));
    }
    memset(disk->out, 0, sizeof(float) * (size_t)(count * DISK_WIDTH));
    return MBD_OK;
}

static void draw_uniform(void *context) {
    disk_bench *disk = context;
    for (int64_t i = 0; i < DISK_BATCH; i++)
        disk->ids[i] = (int64_t)(random_word() % DISK_ROWS);
}

/* Method 0 is membound, and 1 the pool. */
static mbd_status gather_batch(const contender *self, int64_t call, mbd_error *error) {
    disk_bench *disk = self->context;
    const int64_t *ids = disk->ids;
    (void)call;
    if (disk->text[self->method]) {
        ids = disk->text[self->method];
        disk->text[self->method] += DISK_BATCH;
    }
    return self->method
               ? read_pool_gather(disk->pool, ids, disk->out, error)
               : mbd_gather(disk->tables[0], mbd_ids64(ids, DISK_BATCH), NULL, disk->out, error);
}

/* fio times itself, which leaves out its start. */
static mbd_status run_fio(const contender *self, int64_t call, mbd_error *error) {
    disk_bench *disk = self->context;
    (void)call;
    (void)error;
    const double rate = fio_rate(disk->pool, disk->path, self->method ? 256 : 64);
    disk->fio_seconds[self->method][disk->fio_runs[self->method]++] =
        rate > 0 ? DISK_BATCH / rate : 0;
    return MBD_OK;
}

static mbd_status time_once(disk_bench *disk, bool plain, const result *measured, timing *time,
                            mbd_error *error) {
    draw_uniform(disk);
    MBD_TRY(reopen(disk, 0, error));
    const double start = bench_clock();
    MBD_TRY(plain ? mapped_gather(disk->path, disk->ids, disk->out, error)
                  : mbd_gather(disk->tables[0], mbd_ids64(disk->ids, DISK_BATCH), NULL, disk->out,
                               error));
    time->seconds = bench_clock() - start;
    return check_rows(disk, measured, disk->ids, DISK_BATCH, error);
}

static mbd_status measure_uniform(disk_bench *disk, mbd_error *error) {
    result measured = gather_result(DISK_BATCH, "uniform rows, no cap");
    measured.peer = "default mmap";
    MBD_TRY(time_once(disk, true, &measured, &measured.peer_time, error));
    MBD_TRY(time_once(disk, false, &measured, &measured.time, error));
    print_result(disk->run, &measured);
    const timing mapped = measured.peer_time;

    measured = gather_result(DISK_BATCH, "uniform rows, 5% cap");
    MBD_TRY(reopen(disk, TABLE_BYTES / 20, error));
    contender all[] = {{gather_batch, disk, 0, {0, 0}},
                       {gather_batch, disk, 1, {0, 0}},
                       {run_fio, disk, 0, {0, 0}},
                       {run_fio, disk, 1, {0, 0}}};
    for (int i = 0; i < 2; i++) {
        MBD_TRY(gather_batch(&all[i], 0, error));
        MBD_TRY(check_rows(disk, &measured, disk->ids, DISK_BATCH, error));
    }
    MBD_TRY(run_contest((contest){all, MBD_COUNT(all), 1, SAMPLES, draw_uniform, disk}, error));
    const timing shallow = summarise(disk->fio_seconds[0] + 1, SAMPLES);
    const timing deep = summarise(disk->fio_seconds[1] + 1, SAMPLES);
    measured.time = all[0].result;
    measured.limit = shallow.seconds < deep.seconds ? shallow : deep;
    measured.peer = "default mmap";
    measured.peer_time = mapped;
    print_result(disk->run, &measured);
    measured.peer = "pread pool";
    measured.peer_time = all[1].result;
    print_result(disk->run, &measured);
    return MBD_OK;
}

/* membound goes through the text from its start, and both are timed on its last batches. */
static mbd_status measure_text(disk_bench *disk, const char *path, mbd_error *error) {
    int64_t *rows = NULL;
    int64_t count = 0;
    MBD_TRY(hash_text(path, &disk->memory, &rows, &count, error));
    const int64_t untimed = count - (SAMPLES + 1) * (int64_t)DISK_BATCH;
    if (untimed <= 0)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "%s is too short: the benchmark needs 25,000 words", path);
    MBD_TRY(reopen(disk, TABLE_BYTES / 20, error));
    result measured = gather_result(DISK_BATCH, "rows of text");
    contender both[] = {{gather_batch, disk, 0, {0, 0}}, {gather_batch, disk, 1, {0, 0}}};
    for (disk->text[0] = rows; disk->text[0] < rows + untimed;) {
        MBD_TRY(gather_batch(&both[0], 0, error));
        MBD_TRY(check_rows(disk, &measured, disk->text[0] - DISK_BATCH, DISK_BATCH, error));
    }
    /* The pool gets the same pattern half a table further on. Otherwise it would find what membound
     * has just read in the disk's own cache. */
    int64_t *moved = pool_take(&disk->memory, (count - untimed) * (int64_t)sizeof(int64_t));
    MBD_TRY(pool_check(&disk->memory, error));
    for (int64_t i = untimed; i < count; i++)
        moved[i - untimed] = (rows[i] + DISK_ROWS / 2) % DISK_ROWS;
    disk->text[1] = moved;
    mbd_disk_stats before;
    mbd_disk_stats after;
    (void)mbd_table_disk_stats(disk->tables[0], &before);
    MBD_TRY(run_contest((contest){both, 2, 1, SAMPLES, NULL, NULL}, error));
    (void)mbd_table_disk_stats(disk->tables[0], &after);
    (void)snprintf(
        measured.detail, sizeof measured.detail, "%d rows of text, %.0f%% hits", DISK_BATCH,
        100.0 * (double)(after.hits - before.hits) / (double)(after.lookups - before.lookups));
    measured.time = both[0].result;
    measured.peer = "pread pool";
    measured.peer_time = both[1].result;
    print_result(disk->run, &measured);
    return MBD_OK;
}

/* The time in submit and in wait, with the caller busy in between. */
static mbd_status measure_exposed(disk_bench *disk, int64_t rows, int work_microseconds,
                                  mbd_error *error) {
    char how[40];
    (void)snprintf(how, sizeof how, "cold rows, %d us of work", work_microseconds);
    result measured = gather_result(rows, how);
    measured.operation = "exposed";
    measured.bytes = 0;
    double seconds[301];
    draw_uniform(disk);
    for (size_t i = 0; i < MBD_COUNT(seconds); i++) {
        const int64_t *ids = disk->ids + (int64_t)i * rows;
        mbd_request *request = NULL;
        const double start = bench_clock();
        MBD_TRY(mbd_gather_submit(disk->tables[0], mbd_ids64(ids, rows), NULL, disk->out, &request,
                                  error));
        const double submitted = bench_clock();
        while (bench_clock() < submitted + 1e-6 * work_microseconds)
            continue;
        MBD_TRY(mbd_request_wait(request, error));
        /* So any time that the caller was kept from its work counts too. */
        seconds[i] = bench_clock() - start - 1e-6 * work_microseconds;
        MBD_TRY(check_rows(disk, &measured, ids, rows, error));
    }
    measured.time = summarise(seconds, MBD_COUNT(seconds));
    print_result(disk->run, &measured);
    return MBD_OK;
}

static void draw_hot(void *context) {
    disk_bench *disk = context;
    for (int64_t i = 0; i < DISK_BATCH; i++)
        disk->ids[i] = disk->hot_rows[random_word() % (uint64_t)disk->hot_count];
}

/* Method 0 is the table that is measured, and 1 a table in memory. */
static mbd_status gather_hot(const contender *self, int64_t call, mbd_error *error) {
    const disk_bench *disk = self->context;
    return mbd_gather(disk->tables[self->method],
                      mbd_ids64(disk->ids + call * disk->batch, disk->batch), NULL, disk->out,
                      error);
}

static mbd_status race_resident(disk_bench *disk, const char *how, const char *peer,
                                mbd_error *error) {
    result measured = gather_result(disk->batch, how);
    contender both[] = {{gather_hot, disk, 0, {0, 0}}, {gather_hot, disk, 1, {0, 0}}};
    draw_hot(disk);
    MBD_TRY(gather_hot(&both[0], 0, error));
    MBD_TRY(check_rows(disk, &measured, disk->ids, disk->batch, error));
    MBD_TRY(run_contest((contest){both, 2, DISK_BATCH / disk->batch, 21, draw_hot, disk}, error));
    measured.time = both[0].result;
    measured.peer = peer;
    measured.peer_time = both[1].result;
    print_result(disk->run, &measured);
    return MBD_OK;
}

/* The same resident table, with and without a trace. Writing the file is part of the time. */
static mbd_status measure_recording(disk_bench *disk, mbd_error *error) {
    char path[PATH_MAX];
    scratch_path(path, ".trace");
    mbd_table_close(disk->tables[0]);
    disk->tables[0] = NULL;
    MBD_TRY(mbd_table_join((const mbd_table *[]){disk->tables[1]}, 1, &disk->tables[0], error));
    mbd_trace *trace = NULL;
    MBD_TRY(mbd_trace_create(path, &trace, error));
    (void)unlink(path);
    mbd_status status = mbd_table_record(disk->tables[0], trace, "table", error);
    for (disk->batch = 16; status == MBD_OK && disk->batch <= 1024; disk->batch *= 8)
        status = race_resident(disk, "resident rows, recorded", "not recording", error);
    const mbd_status closed = mbd_trace_close(trace, status == MBD_OK ? error : NULL);
    return status == MBD_OK ? closed : status;
}

/* Both have the same rows, spread over as much memory. */
static mbd_status measure_hits(disk_bench *disk, mbd_error *error) {
    MBD_TRY(reopen(disk, HOT_CAP, error));
    mbd_disk_stats stats;
    (void)mbd_table_disk_stats(disk->tables[0], &stats);
    uint8_t *resident = pool_take(&disk->memory, stats.hot_rows * DISK_ROW_BYTES);
    int64_t *rows = disk->hot_rows;
    MBD_TRY(pool_check(&disk->memory, error));
    for (int64_t row = 0; row < stats.hot_rows; row++)
        memcpy(resident + row * DISK_ROW_BYTES, pattern_of(disk, row), DISK_ROW_BYTES);
    const mbd_array array = mbd_matrix(resident, MBD_Q8_0, stats.hot_rows, DISK_WIDTH);
    MBD_TRY(mbd_table_wrap(&array, NULL, &disk->tables[1], error));
    for (int64_t i = 0; i < HOT_ROWS; i++)
        rows[i] = i * stats.hot_rows / HOT_ROWS;
    MBD_TRY(mbd_table_preload(disk->tables[0], mbd_ids64(rows, HOT_ROWS), error));
    /* A few rows find their set full, and are left out. */
    disk->hot_count = 0;
    for (int64_t i = 0; i < HOT_ROWS; i++) {
        const int64_t hits = stats.hits;
        MBD_TRY(mbd_gather(disk->tables[0], mbd_ids64(rows + i, 1), NULL, disk->out, error));
        (void)mbd_table_disk_stats(disk->tables[0], &stats);
        rows[disk->hot_count] = rows[i];
        disk->hot_count += stats.hits - hits;
    }
    for (disk->batch = 16; disk->batch <= 1024; disk->batch *= 8)
        MBD_TRY(race_resident(disk, "rows in the hot tier", "a resident table", error));
    return measure_recording(disk, error);
}

/* Looks up `count` new rows at random, USES_A_ROW times each on average. */
static mbd_status use_new_rows(disk_bench *disk, int64_t count, timing *time, double *hit_share,
                               mbd_error *error) {
    for (int64_t i = 0; i < count; i++)
        disk->hot_rows[i] = (int64_t)(random_word() % DISK_ROWS);
    disk->hot_count = count;
    const result measured = gather_result(DISK_BATCH, "new hot rows");
    mbd_disk_stats before;
    mbd_disk_stats after;
    (void)mbd_table_disk_stats(disk->tables[0], &before);
    *time = (timing){0, 0};
    disk->batch = 1024;
    for (int64_t done = 0; done < count * USES_A_ROW; done += DISK_BATCH) {
        draw_hot(disk);
        const double start = bench_clock();
        for (int64_t call = 0; call < DISK_BATCH / disk->batch; call++)
            MBD_TRY(gather_hot(&(contender){.context = disk}, call, error));
        time->seconds += bench_clock() - start;
        MBD_TRY(
            check_rows(disk, &measured, disk->ids + DISK_BATCH - disk->batch, disk->batch, error));
    }
    (void)mbd_table_disk_stats(disk->tables[0], &after);
    *hit_share = (double)(after.hits - before.hits) / (double)(after.lookups - before.lookups);
    return MBD_OK;
}

/* New hot rows, for half of the tier, come to an empty one and to one that is full of others. */
static mbd_status measure_change(disk_bench *disk, mbd_error *error) {
    MBD_TRY(reopen(disk, CHANGING_CAP, error));
    mbd_disk_stats stats;
    (void)mbd_table_disk_stats(disk->tables[0], &stats);
    const int64_t count = stats.hot_rows / 2;
    result measured = gather_result(mbd_round_up(count * USES_A_ROW, DISK_BATCH), "");
    double when_empty = 0;
    double when_full = 0;
    MBD_TRY(use_new_rows(disk, count, &measured.peer_time, &when_empty, error));
    /* All but the last of these fill it. */
    for (int turn = 0; turn < 4; turn++)
        MBD_TRY(use_new_rows(disk, count, &measured.time, &when_full, error));
    (void)snprintf(measured.detail, sizeof measured.detail, "all new hot rows, %.1f%% hits",
                   100 * when_full);
    char peer[48];
    (void)snprintf(peer, sizeof peer, "an empty tier, %.1f%% hits", 100 * when_empty);
    measured.peer = peer;
    print_result(disk->run, &measured);
    return MBD_OK;
}

static mbd_status measure_all(disk_bench *disk, mbd_error *error) {
    disk->pattern = pool_take(&disk->memory, (int64_t)DISK_PATTERN_ROWS * DISK_ROW_BYTES);
    disk->ids = pool_take(&disk->memory, DISK_BATCH * (int64_t)sizeof(int64_t));
    disk->hot_rows = pool_take(&disk->memory, HOT_ROWS * (int64_t)sizeof(int64_t));
    disk->out = pool_take(&disk->memory, (int64_t)sizeof(float) * DISK_BATCH * DISK_WIDTH);
    MBD_TRY(pool_check(&disk->memory, error));
    MBD_TRY(fill_rows(disk->pattern, MBD_Q8_0, DISK_PATTERN_ROWS, DISK_WIDTH, error));
    MBD_TRY(write_disk_table(disk->path, disk->pattern, error));
    MBD_TRY(read_pool_open(disk->path, &disk->pool, error));
    MBD_TRY(measure_uniform(disk, error));
    for (int64_t rows = 16; rows <= 48; rows += 32) {
        static const int work[] = {0, 250, 1000};
        for (size_t i = 0; i < MBD_COUNT(work); i++)
            MBD_TRY(measure_exposed(disk, rows, work[i], error));
    }
    const char *text = getenv("MEMBOUND_BENCH_TEXT");
    if (text)
        MBD_TRY(measure_text(disk, text, error));
    else
        (void)fputs(
            "skipped: rows hashed from text, since MEMBOUND_BENCH_TEXT names no text file\n",
            stderr);
    MBD_TRY(mbd_set_threads(1, error));
    MBD_TRY(measure_change(disk, error));
    return measure_hits(disk, error);
}

mbd_status suite_disk(bench *run, arena memory, mbd_error *error) {
    (void)memory;
    print_heading(
        run, "Rows of 170 bytes from a cold file of 8 GiB; the limit is fio's, if it is installed");
    disk_bench disk = {.run = run};
    scratch_path(disk.path, ".npy");
    MBD_TRY(mbd_set_threads(run->thread_counts[run->thread_count_count - 1], error));
    const mbd_status status = measure_all(&disk, error);
    read_pool_close(disk.pool);
    mbd_table_close(disk.tables[0]);
    mbd_table_close(disk.tables[1]);
    pool_release(&disk.memory);
    (void)unlink(disk.path);
    return status;
}
