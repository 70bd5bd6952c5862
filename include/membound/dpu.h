/* UPMEM DPU programs without the vendor's SDK or hardware: an assembler, a disassembler and a cycle
 * model. docs/dpu-tools.md defines the syntax and the timing rules.
 *
 * Every cycle count and time here is modelled. None of it has been checked on a physical DPU. */
#ifndef MEMBOUND_DPU_H
#define MEMBOUND_DPU_H

#include <membound/status.h>

MBD_BEGIN_DECLS

#define MBD_DPU_MRAM_BYTES (64 << 20)
#define MBD_DPU_RANK_SIZE 64
#define MBD_DPU_MAX_THREADS 24
#define MBD_DPU_MAX_DPUS 8192

/* The model's only constants of timing, in cycles. docs/dpu-tools.md gives their sources. */
#define MBD_DPU_ROTATION 11 /* the least between two instructions of one thread */
#define MBD_DPU_PIPELINE_DEPTH 14
#define MBD_DPU_DMA_READ_CYCLES 77
#define MBD_DPU_DMA_WRITE_CYCLES 61
#define MBD_DPU_DMA_BYTES_PER_CYCLE 2

/* A program that fits v1B also fits v1A. */
typedef enum mbd_dpu_chip { MBD_DPU_V1B, MBD_DPU_V1A } mbd_dpu_chip;

typedef struct mbd_dpu_chip_info {
    const char *name; /* "v1B" */
    double hertz;
    int threads;
    int iram_instructions;
    int wram_bytes;
} mbd_dpu_chip_info;

/* NULL if there is no such chip. */
MBD_API const mbd_dpu_chip_info *mbd_dpu_chip_describe(mbd_dpu_chip chip);

/* An address counts instructions in IRAM, bytes in WRAM and MRAM, and bits among the locks. */
typedef enum mbd_dpu_space {
    MBD_DPU_IRAM,
    MBD_DPU_WRAM,
    MBD_DPU_MRAM,
    MBD_DPU_LOCKS,
    MBD_DPU_CONSTANT, /* of a symbol that is only a number */
} mbd_dpu_space;

/* ---- Programs ---- */

/* A DPU executable. It never changes, so any number of threads and models may share it. */
typedef struct mbd_dpu_program mbd_dpu_program;

typedef struct mbd_dpu_source {
    const char *name; /* for messages and .include */
    const char *text; /* NULL: read the file that `name` names */
    size_t length;    /* of the text; 0 if it ends with a zero byte */
} mbd_dpu_source;

typedef struct mbd_dpu_define {
    const char *name;
    int64_t value;
} mbd_dpu_define;

typedef struct mbd_dpu_assemble_options {
    size_t size;
    mbd_dpu_chip chip; /* v1B */
    /* Constants that every source sees. A source gives one a default under .ifndef. */
    const mbd_dpu_define *defines;
    int define_count;
    /* .include looks among these first, by name. Then, from a source that is a file, it looks
     * beside that file. A source that is text never opens a file. */
    const mbd_dpu_source *includes;
    int include_count;
    /* Told of each file that is read. May be NULL. */
    void (*on_file)(void *context, const char *path);
    void *context;
} mbd_dpu_assemble_options;

#define MBD_DPU_ASSEMBLE_OPTIONS_INIT \
    { .size = sizeof(mbd_dpu_assemble_options) }

/* Assembles and links. A symbol belongs to its source unless it is .globl or .weak. A mistake is
 * MBD_ERROR_CONTENT, with the message "FILE:LINE: cause". */
MBD_API mbd_status mbd_dpu_assemble(const mbd_dpu_source *sources, int source_count,
                                    const mbd_dpu_assemble_options *options,
                                    mbd_dpu_program **program, mbd_error *error);

/* Takes a copy of an ELF file, made here or by the SDK. */
MBD_API mbd_status mbd_dpu_program_from_elf(const void *elf, size_t bytes,
                                            mbd_dpu_program **program, mbd_error *error);
MBD_API mbd_status mbd_dpu_program_open(const char *path, mbd_dpu_program **program,
                                        mbd_error *error);
MBD_API mbd_status mbd_dpu_program_save(const mbd_dpu_program *program, const char *path,
                                        mbd_error *error);

/* A model that has loaded the program keeps it alive. Accepts NULL. */
MBD_API void mbd_dpu_program_close(mbd_dpu_program *program);

typedef struct mbd_dpu_symbol {
    const char *name;
    mbd_dpu_space space;
    uint32_t address;  /* as an instruction uses it; the value of a constant */
    uint32_t bytes;    /* without .size, data reach to the next label */
    bool host_visible; /* in MRAM, or in the section .dpu_host */
} mbd_dpu_symbol;

/* Everything here lives as long as the program. */
typedef struct mbd_dpu_program_info {
    mbd_dpu_chip chip;
    const void *elf; /* what dpu_load_from_memory takes */
    size_t elf_bytes;
    const uint64_t *code;
    int instructions;
    uint32_t wram_bytes, mram_bytes; /* where the program's own data end */
    const mbd_dpu_symbol *symbols;   /* by space, then by address */
    int symbol_count;
} mbd_dpu_program_info;

MBD_API const mbd_dpu_program_info *mbd_dpu_program_describe(const mbd_dpu_program *program);

/* "__sys_used_mram_end" is the MRAM that the program's own data leave free. */
MBD_API mbd_status mbd_dpu_program_find(const mbd_dpu_program *program, const char *name,
                                        const mbd_dpu_symbol **symbol, mbd_error *error);

/* Source that assembles back to the same code and data. Free it with free(). With `listing`, a
 * comment on each instruction gives its index and its bits. */
MBD_API mbd_status mbd_dpu_disassemble(const mbd_dpu_program *program, bool listing, char **text,
                                       mbd_error *error);

/* ---- The cycle model ---- */

/* What it costs to use the even or the odd bank of registers too often. Which of these the
 * hardware follows is not published. */
typedef enum mbd_dpu_hazard_rule {
    MBD_DPU_H0, /* nothing */
    MBD_DPU_H1, /* a third access to one bank issues the instruction twice */
    MBD_DPU_H2, /* every two registers of one bank stall the pipeline for a cycle */
} mbd_dpu_hazard_rule;

/* "H0", "H1" or "H2"; NULL if there is no such rule. */
MBD_API const char *mbd_dpu_hazard_rule_name(mbd_dpu_hazard_rule rule);

/* Some DPUs. Calls that name different DPUs may run at once; load and run need the whole model. */
typedef struct mbd_dpu_model mbd_dpu_model;

/* Memory is committed as it is touched, so a DPU costs little more than the data that it holds. */
MBD_API mbd_status mbd_dpu_model_create(int dpus, mbd_dpu_model **model, mbd_error *error);
/* Accepts NULL. */
MBD_API void mbd_dpu_model_close(mbd_dpu_model *model);

/* Fails if this machine's RAM and swap could not hold that many bytes for every DPU. Loading and
 * writing to all DPUs ask it themselves. */
MBD_API mbd_status mbd_dpu_model_check_room(const mbd_dpu_model *model, int64_t bytes_per_dpu,
                                            mbd_error *error);

/* Gives every DPU the program's code and initial data, and makes it the program's chip. All other
 * memory keeps its contents, as it does between runs. */
MBD_API mbd_status mbd_dpu_model_load(mbd_dpu_model *model, const mbd_dpu_program *program,
                                      mbd_error *error);

#define MBD_DPU_ALL (-1) /* in place of a DPU's number, when writing */

/* Transfers under the SDK's rules: the symbol is visible to the host and holds the whole range,
 * whose start and length are multiples of 4 in WRAM and of 8 in MRAM. */
MBD_API mbd_status mbd_dpu_model_write(mbd_dpu_model *model, int dpu, const char *symbol,
                                       size_t offset, const void *data, size_t bytes,
                                       mbd_error *error);
MBD_API mbd_status mbd_dpu_model_read(const mbd_dpu_model *model, int dpu, const char *symbol,
                                      size_t offset, void *data, size_t bytes, mbd_error *error);

/* The whole WRAM or MRAM of one DPU, in place, as a debugger sees it. NULL for any other space, or
 * if there is no such DPU. */
MBD_API uint8_t *mbd_dpu_model_memory(const mbd_dpu_model *model, int dpu, mbd_dpu_space space);

typedef struct mbd_dpu_run_options {
    size_t size;
    mbd_dpu_hazard_rule hazard_rule; /* H0 */
    int64_t cycle_limit;             /* for each DPU; 10^10 */
    /* Also fault on what the hardware hides or leaves unspecified: a DMA address that is not a
     * multiple of 8, reading a register that was never written, acquiring a lock that was never
     * released, booting a running thread, a condition on boot, resuming or testing a thread that
     * waits for its DMA, and a release that jumps. */
    bool pedantic;
    /* The DPUs to run; a count of 0 means all from `first_dpu` on. */
    int first_dpu, dpu_count;
} mbd_dpu_run_options;

#define MBD_DPU_RUN_OPTIONS_INIT \
    { .size = sizeof(mbd_dpu_run_options), .cycle_limit = 10000000000 }

/* cycles = instructions + hazard_cycles + idle_cycles */
typedef struct mbd_dpu_counts {
    int64_t cycles;
    int64_t instructions;
    int64_t hazard_cycles;
    int64_t idle_cycles; /* no thread was ready: too few of them, or waiting for DMA */
    int64_t dma_cycles;  /* the DMA engine was busy, which overlaps the rest */
    int64_t dma_read_bytes, dma_written_bytes;
} mbd_dpu_counts;

typedef struct mbd_dpu_run_result {
    int64_t cycles; /* of the slowest DPU */
    double seconds; /* those cycles at the chip's clock; see also mbd_dpu_launch_seconds */
    int slowest_dpu;
    int tasklets;         /* the most threads that ran on one DPU */
    mbd_dpu_counts total; /* over the DPUs */
} mbd_dpu_run_result;

/* Starts thread 0 of each DPU at instruction 0, and returns when all threads have stopped. DPUs are
 * spread over the library's threads. A fault, a deadlock or reaching the limit is
 * MBD_ERROR_CONTENT; the message names the first such DPU, the thread and the label. `result` may
 * be NULL. */
MBD_API mbd_status mbd_dpu_model_run(mbd_dpu_model *model, const mbd_dpu_run_options *options,
                                     mbd_dpu_run_result *result, mbd_error *error);

/* Of one DPU's latest run. NULL if there is no such DPU. */
MBD_API const mbd_dpu_counts *mbd_dpu_model_counts(const mbd_dpu_model *model, int dpu);

/* The code from one label to the next. Labels that begin with ".L" or a digit do not count. */
typedef struct mbd_dpu_profile_row {
    const char *label;
    int first_instruction;
    mbd_dpu_counts counts;
} mbd_dpu_profile_row;

/* The labels that the latest run reached, in the program's order, summed over its DPUs. The rows
 * last until the next run or load. */
MBD_API const mbd_dpu_profile_row *mbd_dpu_model_profile(const mbd_dpu_model *model, int *rows);

/* ---- The host's side, from published measurements ---- */

typedef enum mbd_dpu_transfer {
    MBD_DPU_TO_DPUS,   /* each gets its own bytes */
    MBD_DPU_BROADCAST, /* all get the same */
    MBD_DPU_FROM_DPUS,
} mbd_dpu_transfer;

/* For DPUs that fill their ranks. */
MBD_API double mbd_dpu_transfer_seconds(mbd_dpu_transfer kind, int dpus, int64_t bytes_per_dpu);

/* To start the DPUs and to learn that they have stopped. */
MBD_API double mbd_dpu_launch_seconds(int dpus);

MBD_END_DECLS
#endif
