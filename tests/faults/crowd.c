/* `crowd ROUNDS`: many threads share tables, a layer, a view and a trace, and open and close their
 * own, while the process forks. Every result must be the one that a lone thread got. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenarios.h"

enum { CALLERS = 8, TEAM = 3, ROWS = 300, WIDTH = 64, COUNT = 1536, BAGS = 96, TOKENS = 4 };
enum { MAPPED, CAPPED, PANELS, LINES, KINDS };

/* A sanitizer's allocator is not locked across a fork, so a child could hang in it. */
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
enum { CHILDREN_WORK = false };
#else
enum { CHILDREN_WORK = true };
#endif

static struct {
    mbd_table *tables[KINDS];
    mbd_engram *layer;
    mbd_layout *layout;
    mbd_view *view;
    mbd_trace *trace;
    int64_t ids[COUNT];
    float floats[BAGS * WIDTH];
} shared;

static _Thread_local mbd_error failure;
static _Thread_local float out[COUNT * WIDTH];

#define IDS mbd_ids64(shared.ids, COUNT)

static void must(mbd_status status) {
    if (status == MBD_OK)
        return;
    (void)fprintf(stderr, "crowd: %s\n", failure.message);
    _exit(GAVE_UP);
}

static uint32_t use(const mbd_table *table) {
    must(mbd_gather(table, IDS, NULL, out, &failure));
    uint32_t sum = digest(out, sizeof out / 16);
    must(mbd_bag(table, IDS, WITH(mbd_bag_options, .bags = BAGS), out, &failure));
    sum += digest(out, sizeof(float) * BAGS * WIDTH);
    must(mbd_gated_mean(table, IDS, BAGS, shared.floats, shared.floats, NULL, out, &failure));
    sum += digest(out, sizeof(float) * BAGS * WIDTH);
    must(mbd_gemv(table, mbd_vectors_f32(shared.floats, 16, WIDTH), NULL, out, &failure));
    return sum + digest(out, sizeof(float) * 16 * ROWS);
}

static uint32_t use_shared_tables(void) {
    uint32_t sum = 0;
    for (int kind = 0; kind < KINDS; kind++)
        sum += use(shared.tables[kind]);
    return sum;
}

static uint32_t submit_and_close(void) {
    mbd_table *own = NULL;
    mbd_request *requests[2];
    must(mbd_table_open("../table.npy", WITH(mbd_open_options, .memory = 1 << 20), &own, &failure));
    must(mbd_gather_submit(shared.tables[CAPPED], IDS, NULL, out, &requests[0], &failure));
    mbd_request_cancel(requests[0]);
    must(mbd_gather_submit(own, IDS, NULL, out, &requests[1], &failure));
    mbd_table_close(own);
    must(mbd_request_wait(requests[1], &failure));
    return digest(out, sizeof out / 16);
}

static mbd_table *pack_by_ids(const mbd_table *table) {
    mbd_table *packed = NULL;
    const mbd_lookups *lookups = WITH(mbd_lookups, .ids = IDS);
    must(mbd_table_pack_with(table, MBD_FOR_LOOKUP,
                             WITH(mbd_pack_options, .lookups = lookups, .hot_bytes = 4096), &packed,
                             &failure));
    return packed;
}

static uint32_t copy_and_record(void) {
    OWNED(table) codes = NULL;
    must(mbd_table_convert(shared.tables[CAPPED], MBD_I8, NULL, &codes, &failure));
    OWNED(table) packed = pack_by_ids(codes);
    must(mbd_table_record(packed, shared.trace, "own", &failure));
    const uint32_t sum = use(packed);
    must(mbd_trace_flush(shared.trace, &failure));
    return sum;
}

static uint32_t save_over_one_another(void) {
    OWNED(table) saved = NULL;
    must(mbd_table_save(shared.tables[PANELS], "out.safetensors", NULL, &failure));
    must(mbd_table_open("out.safetensors", NULL, &saved, &failure));
    return use(saved);
}

static uint32_t run_engram(void) {
    const mbd_engram_info *info = mbd_engram_describe(shared.layer);
    const mbd_tokens *tokens =
        WITH(mbd_tokens, .ids = mbd_ids64((int64_t[TOKENS]){4, 5, 6, 7}, TOKENS), .sequences = 1);
    const mbd_engram_step *step = WITH(mbd_engram_step, .hidden = shared.floats, .out = out);
    mbd_engram_fetch *fetch = NULL;
    must(mbd_engram_submit(shared.layer, tokens, &fetch, &failure));
    must(mbd_engram_run(shared.layer, tokens, step, &failure));
    must(mbd_engram_finish(fetch, step, &failure));
    return digest(out, sizeof(float) * (size_t)(TOKENS * info->streams * info->width));
}

static uint32_t copy_views(void) {
    OWNED(view) own = NULL;
    must(mbd_view_create(shared.layout, &mbd_view_describe(shared.view)->extents, &own, &failure));
    must(mbd_view_copy(own, shared.view, NULL, &failure));
    must(mbd_view_load(own, 0, COUNT, out, &failure));
    const mbd_counters *counters = mbd_counters_of_thread(&counted_layout);
    mbd_count_add(counters->fields, 1);
    return digest(out, sizeof(float) * 2 * COUNT);
}

static uint32_t (*const jobs[])(void) = {use_shared_tables,     submit_and_close, copy_and_record,
                                         save_over_one_another, run_engram,       copy_views};
static uint32_t wanted[LENGTH(jobs)];

static void do_every_job(size_t first) {
    for (size_t i = first; i < first + LENGTH(jobs); i++) {
        if (jobs[i % LENGTH(jobs)]() != wanted[i % LENGTH(jobs)]) {
            (void)fprintf(stderr, "crowd: job %zu gave another result\n", i % LENGTH(jobs));
            _exit(GAVE_UP);
        }
    }
}

static void share_things(void) {
    for (int i = 0; i < COUNT; i++)
        shared.ids[i] = i % 3 ? i * 7 % ROWS : i % 8;
    for (size_t i = 0; i < LENGTH(shared.floats); i++)
        shared.floats[i] = (float)(i % 13) - 6;
    mbd_table **tables = shared.tables;
    OWNED(table) codes = NULL;
    must(mbd_table_open("../table.npy", NULL, &tables[MAPPED], &failure));
    must(mbd_table_open("../table.npy", WITH(mbd_open_options, .memory = 96 << 10), &tables[CAPPED],
                        &failure));
    must(mbd_table_convert(tables[MAPPED], MBD_Q4_0, NULL, &codes, &failure));
    must(mbd_table_pack(codes, MBD_FOR_GEMV, &tables[PANELS], &failure));
    tables[LINES] = pack_by_ids(codes);
    must(mbd_trace_create("out.trace", &shared.trace, &failure));
    must(mbd_table_record(tables[MAPPED], shared.trace, "mapped", &failure));
    must(mbd_engram_open("../qwen", 1, WITH(mbd_engram_options, .memory = 1 << 20), &shared.layer,
                         &failure));
    const mbd_leaf leaves[] = {{"x", MBD_SCALAR_F32, 0}, {"y", MBD_SCALAR_F32, 4}};
    must(mbd_layout_create(&(mbd_record){leaves, 2, 8}, "x as=f16 count heatmap=64; * aosoa=8",
                           NULL, &shared.layout, &failure));
    must(mbd_view_create(shared.layout, &(mbd_extents)MBD_EXTENTS_OF(COUNT), &shared.view,
                         &failure));
    must(mbd_view_store(shared.view, 0, COUNT, shared.floats, &failure));
}

static void close_things(void) {
    for (int kind = 0; kind < KINDS; kind++)
        mbd_table_close(shared.tables[kind]);
    mbd_engram_close(shared.layer);
    mbd_view_close(shared.view);
    mbd_layout_close(shared.layout);
    must(mbd_trace_close(shared.trace, &failure));
    must(mbd_trace_replay("out.trace", &(mbd_sink){0}, NULL, &failure));
}

#ifdef __SANITIZE_THREAD__
/* It cannot see how libgomp's threads wait for one another, so tasks get threads of their own. */
typedef struct member {
    pthread_t thread;
    void (*task)(void *job, int index);
    void *job;
    int index;
} member;

static void *do_task(void *context) {
    const member *self = context;
    self->task(self->job, self->index);
    return NULL;
}

static void run_team(void *context, int count, void (*task)(void *job, int index), void *job) {
    member team[TEAM];
    (void)context;
    for (int i = 0; i < count; i++) {
        team[i] = (member){.task = task, .job = job, .index = i};
        if (pthread_create(&team[i].thread, NULL, do_task, &team[i]) != 0)
            abort();
    }
    for (int i = 0; i < count; i++)
        (void)pthread_join(team[i].thread, NULL);
}

__attribute__((constructor)) static void replace_openmp(void) {
    static const mbd_executor executor = {run_team, NULL};
    mbd_set_executor(&executor);
}
#endif

static void fork_a_child(size_t first_job) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(100);
        if (CHILDREN_WORK)
            do_every_job(first_job);
        _exit(DONE);
    }
    int status = -1;
    if (waitpid(child, &status, 0) != child || status != 0) {
        (void)fprintf(stderr, "crowd: a child ended with the status %#x\n", (unsigned)status);
        _exit(GAVE_UP);
    }
}

static void *call_and_fork(void *rounds) {
    static atomic_size_t callers;
    const size_t number = callers++;
    for (size_t round = 0; round < *(const size_t *)rounds; round++) {
        do_every_job(number);
        if ((round + number) % 2)
            fork_a_child(round);
    }
    return NULL;
}

int main(int argc, char **argv) {
    size_t rounds = argc > 1 ? strtoul(argv[1], NULL, 10) : 1;
    must(mbd_set_threads(TEAM, &failure));
    share_things();
    for (size_t i = 0; i < LENGTH(jobs); i++)
        wanted[i] = jobs[i]();
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        if (pthread_create(&callers[i], NULL, call_and_fork, &rounds) != 0)
            abort();
    for (int i = 0; i < CALLERS; i++)
        (void)pthread_join(callers[i], NULL);
    close_things();
    printf("%d threads did %zu jobs and forked %zu times\n", CALLERS,
           CALLERS * rounds * LENGTH(jobs), CALLERS * rounds / 2);
    return DONE;
}
