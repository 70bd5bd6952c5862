/* The state of a modelled DPU, and of one run of it. */
#ifndef MBD_DPU_MACHINE_H
#define MBD_DPU_MACHINE_H

#include "dpu/alu.h"
#include "dpu/program.h"

/* What an instruction wrote: a register's number, WROTE_PAIR plus half a pair's, or nothing. */
enum { WROTE_PAIR = DPU_GENERAL_REGISTERS, WROTE_NOTHING = WROTE_PAIR + DPU_GENERAL_REGISTERS / 2 };

static inline uint32_t dpu_registers_written(int wrote) {
    if (wrote < WROTE_PAIR)
        return 1U << wrote;
    return wrote < WROTE_NOTHING ? 3U << 2 * (wrote - WROTE_PAIR) : 0;
}

/* Results for `zero` go to one more register, which nothing reads. */
enum { DPU_BIN = DPU_REGISTERS };

/* The inner loop has short cuts for the usual forms of the usual instructions. */
typedef enum dpu_path {
    /* Below these, a path is the opcode of a form that has no condition. */
    PATH_GENERAL = OP_INVALID,
    PATH_ADD_JUMP,
    PATH_SUB_JUMP,
    PATH_OR_JUMP,
} dpu_path;

/* An instruction, ready to run. */
typedef struct dpu_op {
    uint8_t path;
    uint8_t a, b, c;
    uint8_t reach; /* how many turns before its own it may be carried out */
    uint8_t wrote;
    uint8_t penalty[WROTE_NOTHING + 1]; /* by what the thread's previous instruction wrote */
    uint32_t constant, extra;
    uint32_t truth; /* the condition's answer for each value of dpu_flags */
    int32_t leap;   /* from here to the target, in bytes */
    /* Counted in place, where the cache already has them. */
    int64_t issues, hazard_cycles, idle_cycles;
} dpu_op;

enum { DPU_MAX_REACH = 60 };

/* A turn that a thread has yet to spend on something that it has already done. */
typedef struct dpu_turn {
    dpu_op *op;
    uint8_t stall;
    bool is_replay;
} dpu_turn;

typedef enum dpu_thread_state {
    THREAD_STOPPED,
    THREAD_RUNNING,
    THREAD_WAITING, /* for its DMA */
} dpu_thread_state;

typedef struct dpu_thread {
    dpu_op *op;
    struct dpu_thread *next; /* in the rotation */
    int64_t ready;           /* the first cycle in which it may issue, or when its DMA ends */
    dpu_turn *turn, *turns_end, *turns;
    uint32_t tested; /* the zero flag is whether this is 0 */
    bool carry;
    uint8_t wrote;
    uint32_t registers[DPU_BIN + 1];
    uint32_t written; /* a bit for each register, in a pedantic run */
    dpu_thread_state state;
    bool has_run;
} dpu_thread;

/* The instruction of the thread's next turn. */
static inline dpu_op *dpu_coming_op(const dpu_thread *thread) {
    return thread->turn < thread->turns_end ? thread->turn->op : thread->op;
}

typedef enum dpu_counter_mode {
    COUNT_CYCLES = 1,
    COUNT_INSTRUCTIONS,
    COUNT_NOTHING
} dpu_counter_mode;

/* What lasts from one run to the next. */
typedef struct dpu_core {
    dpu_thread threads[MBD_DPU_MAX_THREADS];
    bool locked[DPU_LOCK_BITS], ever_released[DPU_LOCK_BITS];
    dpu_counter_mode counter_mode;
    int64_t counter; /* during a run, less what it counts */
    mbd_dpu_counts counts;
    uint8_t *wram, *mram;
} dpu_core;

typedef struct dpu_transfer {
    dpu_thread *thread;
    void *to;
    const void *from;
    uint32_t bytes;
} dpu_transfer;

/* One host thread's means of running DPUs, one after another. */
typedef struct dpu_launch {
    const mbd_dpu_program *program;
    const dpu_instruction *instructions;
    const mbd_dpu_chip_info *chip;
    const mbd_dpu_run_options *options;
    dpu_op *ops; /* one for each instruction, and one that catches running off the end */
    mbd_dpu_counts *profile; /* for each instruction, over all of its DPUs */

    dpu_core *core;
    int64_t now; /* the first cycle that is free */
    /* The running threads form a ring in the order of `ready`, and this is the last of them. */
    dpu_thread *last;
    /* The DMA engine serves one transfer at a time, and each thread waits for its own. */
    dpu_transfer transfers[MBD_DPU_MAX_THREADS];
    int first_transfer, transfer_count;
    int64_t engine_free;
    dpu_turn turns[MBD_DPU_MAX_THREADS][DPU_MAX_REACH + 2];
    char fault[256]; /* what the instruction that failed did wrong */
} dpu_launch;

static inline void dpu_add_counts(mbd_dpu_counts *sum, const mbd_dpu_counts *more) {
    sum->cycles += more->cycles;
    sum->instructions += more->instructions;
    sum->hazard_cycles += more->hazard_cycles;
    sum->idle_cycles += more->idle_cycles;
    sum->dma_cycles += more->dma_cycles;
    sum->dma_read_bytes += more->dma_read_bytes;
    sum->dma_written_bytes += more->dma_written_bytes;
}

/* predecode.c */
void mbd_dpu_prepare_op(const dpu_instruction *instruction, int index, int instructions,
                        const mbd_dpu_run_options *options, dpu_op *op);

/* The registers that an instruction reads, a bit for each. */
uint32_t mbd_dpu_registers_read(const dpu_instruction *instruction);

/* execute.c: carries out any instruction of `thread`, which is last in the rotation. If that
 * faults, it says why in the launch and leaves the thread where it is. */
bool mbd_dpu_execute(dpu_launch *launch, dpu_thread *thread);

/* Whether the thread's next instruction would leave everything outside the thread as it is, and
 * depends on nothing that time alone changes. */
bool mbd_dpu_is_quiet(const dpu_launch *launch, const dpu_thread *thread);

/* What the performance counter has counted in this run. */
int64_t mbd_dpu_counted(const dpu_launch *launch);

/* schedule.c */
void mbd_dpu_join_rotation(dpu_launch *launch, dpu_thread *thread, int64_t ready);
void mbd_dpu_leave_rotation(dpu_launch *launch, dpu_thread_state state);
void mbd_dpu_queue_transfer(dpu_launch *launch, dpu_transfer transfer, int cycles);
mbd_status mbd_dpu_run_core(dpu_launch *launch, dpu_core *core, mbd_error *error);

/* rotate.c: issues instructions until cycle `horizon`, or until one needs mbd_dpu_execute. In that
 * case it is counted as issued, and its thread is returned. */
dpu_thread *mbd_dpu_rotate(dpu_launch *launch, int64_t horizon);

#endif
