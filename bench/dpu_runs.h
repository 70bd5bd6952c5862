/* Running DPU kernels on the cycle model, with their answers checked, and printing modelled
 * figures. */
#ifndef MBD_BENCH_DPU_RUNS_H
#define MBD_BENCH_DPU_RUNS_H

#include <membound/device.h>
#include <membound/dpu.h>

#include "data.h"

enum { RULES = 3 };

/* A figure under each hazard rule. */
typedef struct modelled {
    double under[RULES];
} modelled;

#define FOR_EACH_RULE(rule) for (int rule = 0; (rule) < RULES; (rule)++) /* NOLINT(bugprone-*) */

modelled ratio_of(modelled a, modelled b);
modelled scaled_by(modelled a, double factor);
modelled plus(modelled a, double b);
modelled constant(double value);

/* The values of OPERATION in backends/dpu/kernels/arithmetic.s. */
typedef enum dpu_operation { DO_ADD, DO_MULSI3, DO_NI, DO_NIX4, DO_NIX8, DO_DIM } dpu_operation;

typedef struct arithmetic_case {
    dpu_operation operation;
    int element_bytes;
    int unroll;
    int tasklets;
    uint32_t scalar;
} arithmetic_case;

mbd_status run_arithmetic(arithmetic_case test, modelled *mops, mbd_error *error);

/* The values of LOOP in backends/dpu/kernels/compiled_dots.s. */
typedef enum dpu_dot_loop { DOT_PLAIN_BYTES, DOT_WIDE_BYTES, DOT_PLANES, DOT_LOOPS } dpu_dot_loop;

typedef struct modelled_range {
    modelled least, mean, most;
} modelled_range;

/* Cycles for each product, over every choice of banks for the loop's registers. */
mbd_status run_compiled_dot(dpu_dot_loop loop, modelled_range *cycles, mbd_error *error);

/* A product on one DPU. The weights are uniform between two values. */
typedef struct shard_case {
    mbd_format format, x_format;
    int64_t rows, width;
    int least, most;
    const char *kernel; /* "auto", "baseline" or "paper" */
    const int16_t *x;   /* NULL to draw it as the weights are */
} shard_case;

typedef struct shard_result {
    modelled cycles;
    const char *kernel;
    int64_t matrix_bytes, vector_bytes, result_bytes;
    double pack_seconds, encode_seconds; /* measured */
} shard_result;

mbd_status run_shard(shard_case test, shard_result *outcome, mbd_error *error);

/* Starts a table of modelled figures. `key` names it in JSON. */
void print_figure(bench *run, const char *key, const char *title);

/* `published` is 0 for none. */
MBD_PRINTF(5)
void print_modelled(bench *run, modelled value, const char *unit, double published,
                    const char *name_format, ...);

/* The same table's row for something that was timed on this machine. */
MBD_PRINTF(4)
void print_timed(bench *run, double value, const char *unit, const char *name_format, ...);

void print_note(const bench *run, const char *note);

#endif
