/* A stand-in for the UPMEM SDK's libdpu, built on the cycle model in its pedantic mode.
 *
 * Its declarations are written apart from the back end's, after the SDK's dpu.h. Asynchronous work
 * is put off until the next synchronous call, so a buffer that changes too early spoils the result.
 * As in the SDK, a rank whose asynchronous work has failed refuses all more.
 *
 * It serves the mock ranks under MEMBOUND_DPU_RANKS, and logs what it does to the file `log` there.
 * Besides the driver's files, a rank may have these:
 *   disabled   a hexadecimal mask of DPUs
 *   taken      1 if another process wins the race for it
 *   faults     1 if its launches fail */
#include <limits.h>
#include <linux/mempolicy.h>
#include <membound/dpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arith.h"
#include "platform/sysfs.h"

typedef enum dpu_error_t {
    DPU_OK,
    DPU_ERR_ALLOCATION = 4,
    DPU_ERR_INVALID_DPU_SET,
    DPU_ERR_INVALID_SYMBOL_ACCESS = 11,
    DPU_ERR_DPU_FAULT = 23,
    DPU_ERR_ELF_INVALID_FILE,
    DPU_ERR_INVALID_PROFILE = 28,
} dpu_error_t;

typedef enum { DPU_SET_RANKS, DPU_SET_DPU } set_kind;
typedef enum { DPU_ASYNCHRONOUS, DPU_SYNCHRONOUS } launch_policy;
typedef enum { DPU_XFER_TO_DPU, DPU_XFER_FROM_DPU } direction;
typedef enum { DPU_XFER_NO_RESET = 1, DPU_XFER_ASYNC = 2 } transfer_flags;

struct dpu_t {
    struct dpu_rank_t *rank;
    int index; /* among those that are enabled */
};

typedef struct job {
    bool is_launch;
    direction way;
    char symbol[64];
    size_t offset, bytes;
    void *buffers[MBD_DPU_RANK_SIZE];
} job;

struct dpu_rank_t {
    struct dpu_rank_t *self; /* the set's array of one */
    int number, enabled;
    mbd_dpu_model *model;
    struct dpu_t dpus[MBD_DPU_RANK_SIZE];
    job prepared, queue[8];
    size_t queued;
    dpu_error_t failure;
};

struct dpu_set_t {
    set_kind kind;
    union {
        struct {
            uint32_t nr_ranks;
            struct dpu_rank_t **ranks;
        } list;
        struct dpu_t *dpu;
    };
};

struct rank_iterator {
    struct dpu_set_t *set;
    uint32_t count, next_idx;
    bool has_next;
    struct dpu_set_t next;
};

struct dpu_iterator {
    struct rank_iterator rank_iterator;
    uint32_t count, next_idx;
    bool has_next;
    struct dpu_set_t next;
};

#define EXPORT(declaration) \
    MBD_API declaration;    \
    declaration /* NOLINT(bugprone-macro-*) */

static uint64_t attribute(int rank, const char *name, int base) {
    char line[32];
    return mbd_read_line(line, sizeof line, "%s/dpu_rank%d/%s", getenv("MEMBOUND_DPU_RANKS"), rank,
                         name)
               ? strtoull(line, NULL, base)
               : 0;
}

static void note(const char *event, int rank, long detail) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/log", getenv("MEMBOUND_DPU_RANKS"));
    FILE *log = fopen(path, "ae");
    if (!log)
        abort();
    (void)fprintf(log, "%s %d %ld\n", event, rank, detail);
    (void)fclose(log);
}

/* The node that a buffer prefers, -1 for none, or -2 where the kernel will not say. */
static long node_of(const void *buffer) {
    unsigned long nodes[16] = {0};
    int mode = 0;
    if (syscall(SYS_get_mempolicy, &mode, nodes, 8 * sizeof nodes, buffer, (long)MPOL_F_ADDR) != 0)
        return -2;
    return mode == MPOL_PREFERRED && nodes[0] ? __builtin_ctzl(nodes[0]) : -1;
}

static struct dpu_rank_t *rank_of(struct dpu_set_t set) {
    if (set.kind != DPU_SET_RANKS || set.list.nr_ranks != 1)
        abort();
    return set.list.ranks[0];
}

static dpu_error_t do_job(const struct dpu_rank_t *rank, const job *work) {
    mbd_error error = {0};
    if (work->is_launch) {
        mbd_dpu_run_options options = MBD_DPU_RUN_OPTIONS_INIT;
        options.pedantic = true;
        note("launch", rank->number, rank->enabled);
        if (attribute(rank->number, "faults", 10))
            return DPU_ERR_DPU_FAULT;
        (void)mbd_dpu_model_run(rank->model, &options, NULL, &error);
    }
    for (int i = 0; i < rank->enabled && error.status == MBD_OK; i++) {
        if (work->buffers[i] && work->way == DPU_XFER_TO_DPU)
            (void)mbd_dpu_model_write(rank->model, i, work->symbol, work->offset, work->buffers[i],
                                      work->bytes, &error);
        else if (work->buffers[i])
            (void)mbd_dpu_model_read(rank->model, i, work->symbol, work->offset, work->buffers[i],
                                     work->bytes, &error);
    }
    if (error.status == MBD_OK)
        return DPU_OK;
    (void)fprintf(stderr, "libdpu stand-in: %s\n", error.message);
    return work->is_launch ? DPU_ERR_DPU_FAULT : DPU_ERR_INVALID_SYMBOL_ACCESS;
}

EXPORT(dpu_error_t dpu_sync(struct dpu_set_t set)) {
    struct dpu_rank_t *rank = rank_of(set);
    for (size_t i = 0; i < rank->queued && rank->failure == DPU_OK; i++)
        rank->failure = do_job(rank, &rank->queue[i]);
    rank->queued = 0;
    return rank->failure;
}

static dpu_error_t submit(struct dpu_set_t set, const job *work, bool waits) {
    struct dpu_rank_t *rank = rank_of(set);
    if (rank->failure != DPU_OK)
        return rank->failure;
    if (rank->queued == MBD_COUNT(rank->queue))
        abort();
    rank->queue[rank->queued++] = *work;
    return waits ? dpu_sync(set) : DPU_OK;
}

EXPORT(dpu_error_t dpu_alloc_ranks(uint32_t count, const char *profile, struct dpu_set_t *set)) {
    static const char prefix[] = "backend=hw,rankPath=/dev/dpu_rank";
    if (count != 1 || !profile || strncmp(profile, prefix, sizeof prefix - 1) != 0)
        return DPU_ERR_INVALID_PROFILE;
    const int number = (int)strtol(profile + sizeof prefix - 1, NULL, 10);
    if (attribute(number, "is_owned", 10) || attribute(number, "taken", 10)) {
        note("refuse", number, 0);
        return DPU_ERR_ALLOCATION;
    }
    struct dpu_rank_t *rank = calloc(1, sizeof *rank);
    if (!rank)
        return DPU_ERR_ALLOCATION;
    rank->self = rank;
    rank->number = number;
    rank->enabled = __builtin_popcountll(~attribute(number, "disabled", 16));
    for (int i = 0; i < rank->enabled; i++)
        rank->dpus[i] = (struct dpu_t){rank, i};
    if (rank->enabled && mbd_dpu_model_create(rank->enabled, &rank->model, NULL) != MBD_OK)
        abort();
    *set = (struct dpu_set_t){DPU_SET_RANKS, .list = {1, &rank->self}};
    note("claim", number, rank->enabled);
    return DPU_OK;
}

EXPORT(dpu_error_t dpu_free(struct dpu_set_t set)) {
    struct dpu_rank_t *rank = rank_of(set);
    note("free", rank->number, (long)rank->queued);
    mbd_dpu_model_close(rank->model);
    free(rank);
    return DPU_OK;
}

EXPORT(void dpu_set_dpu_iterator_next(struct dpu_iterator *at)) {
    struct dpu_rank_t *rank = rank_of(*at->rank_iterator.set);
    at->count = at->next_idx++;
    at->has_next = at->count < (uint32_t)rank->enabled;
    at->next = (struct dpu_set_t){DPU_SET_DPU, .dpu = rank->dpus + at->count};
}

EXPORT(struct dpu_iterator dpu_set_dpu_iterator_from(struct dpu_set_t *set)) {
    struct dpu_iterator first = {.rank_iterator = {.set = set}};
    dpu_set_dpu_iterator_next(&first);
    return first;
}

EXPORT(dpu_error_t dpu_load_from_memory(struct dpu_set_t set, uint8_t *elf, size_t bytes,
                                        void **loaded)) {
    const struct dpu_rank_t *rank = rank_of(set);
    mbd_dpu_program *program = NULL;
    if (loaded || rank->queued)
        abort();
    const mbd_dpu_chip chip =
        attribute(rank->number, "dpu_chip_id", 10) > 8 ? MBD_DPU_V1B : MBD_DPU_V1A;
    const bool good = mbd_dpu_program_from_elf(elf, bytes, &program, NULL) == MBD_OK &&
                      mbd_dpu_program_describe(program)->chip == chip &&
                      mbd_dpu_model_load(rank->model, program, NULL) == MBD_OK;
    mbd_dpu_program_close(program);
    return good ? DPU_OK : DPU_ERR_ELF_INVALID_FILE;
}

EXPORT(dpu_error_t dpu_prepare_xfer(struct dpu_set_t set, void *buffer)) {
    if (set.kind == DPU_SET_DPU)
        set.dpu->rank->prepared.buffers[set.dpu->index] = buffer;
    for (int i = 0; set.kind == DPU_SET_RANKS && i < MBD_DPU_RANK_SIZE; i++)
        rank_of(set)->prepared.buffers[i] = buffer;
    return DPU_OK;
}

EXPORT(dpu_error_t dpu_push_xfer(struct dpu_set_t set, direction way, const char *symbol,
                                 uint32_t offset, size_t bytes, transfer_flags flags)) {
    struct dpu_rank_t *rank = rank_of(set);
    job work = rank->prepared;
    work.way = way;
    work.offset = offset;
    work.bytes = bytes;
    (void)snprintf(work.symbol, sizeof work.symbol, "%s", symbol);
    if (!(flags & DPU_XFER_NO_RESET))
        rank->prepared = (job){0};
    note(way == DPU_XFER_TO_DPU ? "write" : "read", rank->number, node_of(work.buffers[0]));
    return submit(set, &work, !(flags & DPU_XFER_ASYNC));
}

EXPORT(dpu_error_t dpu_broadcast_to(struct dpu_set_t set, const char *symbol, uint32_t offset,
                                    const void *from, size_t bytes, transfer_flags flags)) {
    (void)dpu_prepare_xfer(set, (void *)from);
    return dpu_push_xfer(set, DPU_XFER_TO_DPU, symbol, offset, bytes, flags);
}

EXPORT(dpu_error_t dpu_launch(struct dpu_set_t set, launch_policy policy)) {
    return submit(set, &(job){.is_launch = true}, policy == DPU_SYNCHRONOUS);
}

EXPORT(const char *dpu_error_to_string(dpu_error_t status)) {
    return strdup(status == DPU_ERR_ALLOCATION  ? "allocation error"
                  : status == DPU_ERR_DPU_FAULT ? "dpu is in fault"
                                                : "invalid call");
}
