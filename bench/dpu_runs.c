#include "dpu_runs.h"

#include <jansson.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "backends/dpu/sources.h"
#include "codec/codec.h"

modelled ratio_of(modelled a, modelled b) {
    FOR_EACH_RULE (rule)
        a.under[rule] /= b.under[rule];
    return a;
}

modelled scaled_by(modelled a, double factor) {
    return ratio_of(a, constant(1 / factor));
}

modelled plus(modelled a, double b) {
    FOR_EACH_RULE (rule)
        a.under[rule] += b;
    return a;
}

modelled constant(double value) {
    return (modelled){{value, value, value}};
}

/* Makes one DPU with a kernel on it. Close the model even if this fails. */
static mbd_status load_kernel(const char *name, const mbd_dpu_define *defines, size_t count,
                              mbd_dpu_model **model, mbd_error *error) {
    mbd_dpu_program *program = NULL;
    MBD_TRY(dpu_assemble_kernel(name, MBD_DPU_V1B, defines, count, &program, error));
    mbd_status status = mbd_dpu_model_create(1, model, error);
    if (status == MBD_OK)
        status = mbd_dpu_model_load(*model, program, error);
    mbd_dpu_program_close(program);
    return status;
}

static mbd_status run_under(mbd_dpu_model *model, int rule, mbd_dpu_run_result *run,
                            mbd_error *error) {
    mbd_dpu_run_options options = MBD_DPU_RUN_OPTIONS_INIT;
    options.hazard_rule = (mbd_dpu_hazard_rule)rule;
    return mbd_dpu_model_run(model, &options, run, error);
}

/* ---- The microbenchmark ---- */

/* The paper's million elements would only repeat the same block more often. */
enum { BLOCK_BYTES = 1024, BLOCKS = 2, MOST_TASKLETS = 16, CYCLES_PER_TICK = 16 };

static mbd_status check_elements(arithmetic_case test, const uint8_t *before, const uint8_t *after,
                                 int bytes, mbd_error *error) {
    const result name = {"arithmetic", test.element_bytes == 1 ? MBD_I8 : MBD_I32,
                         .detail = "a modelled DPU"};
    for (int at = 0; at < bytes; at += test.element_bytes) {
        uint32_t old = 0, got = 0, wanted = 0;
        memcpy(&old, before + at, (size_t)test.element_bytes);
        memcpy(&got, after + at, (size_t)test.element_bytes);
        const uint32_t whole = test.operation == DO_ADD ? old + test.scalar : old * test.scalar;
        memcpy(&wanted, &whole, (size_t)test.element_bytes);
        MBD_TRY(check_answer(&name, at / test.element_bytes, got, wanted, 0, error));
    }
    return MBD_OK;
}

static mbd_status time_arithmetic(arithmetic_case test, mbd_dpu_model *model, modelled *mops,
                                  mbd_error *error) {
    uint8_t before[BLOCKS * MOST_TASKLETS * BLOCK_BYTES], after[sizeof before];
    const int bytes = BLOCKS * test.tasklets * BLOCK_BYTES;
    for (int at = 0; at < bytes; at += 4) /* from 0 to 2^31 - 1, as rand() gives */
        mbd_store_u32(before + at, (uint32_t)random_word() >> (test.element_bytes == 4));
    MBD_TRY(mbd_dpu_model_write(model, 0, "scalar", 0, &test.scalar, sizeof test.scalar, error));
    FOR_EACH_RULE (rule) {
        uint32_t ticks[MOST_TASKLETS], most = 0;
        MBD_TRY(mbd_dpu_model_write(model, 0, DPU_HEAP, 0, before, (size_t)bytes, error));
        MBD_TRY(run_under(model, rule, NULL, error));
        MBD_TRY(mbd_dpu_model_read(model, 0, DPU_HEAP, 0, after, (size_t)bytes, error));
        MBD_TRY(mbd_dpu_model_read(model, 0, "ticks", 0, ticks, 4 * (size_t)test.tasklets, error));
        MBD_TRY(check_elements(test, before, after, bytes, error));
        for (int i = 0; i < test.tasklets; i++)
            most = ticks[i] > most ? ticks[i] : most;
        mops->under[rule] = mbd_dpu_chip_describe(MBD_DPU_V1B)->hertz / 1e6 * bytes /
                            test.element_bytes / most / CYCLES_PER_TICK;
    }
    return MBD_OK;
}

mbd_status run_arithmetic(arithmetic_case test, modelled *mops, mbd_error *error) {
    const mbd_dpu_define defines[] = {{"OPERATION", test.operation},
                                      {"ELEMENT_BYTES", test.element_bytes},
                                      {"UNROLL", test.unroll},
                                      {"TASKLETS", test.tasklets},
                                      {"BLOCKS", BLOCKS}};
    mbd_dpu_model *model = NULL;
    mbd_status status = load_kernel("arithmetic.s", defines, MBD_COUNT(defines), &model, error);
    if (status == MBD_OK)
        status = time_arithmetic(test, model, mops, error);
    mbd_dpu_model_close(model);
    return status;
}

/* ---- Dot products as a compiler leaves them ---- */

static mbd_status time_dot_product(dpu_dot_loop loop, mbd_dpu_model *model, modelled *cycles,
                                   mbd_error *error) {
    const mbd_format format = loop == DOT_PLANES ? MBD_BITPLANE_I4 : MBD_I8;
    const int count = loop == DOT_PLANES ? 2 * BLOCK_BYTES : BLOCK_BYTES;
    int8_t values[4 * BLOCK_BYTES] = {0};
    uint8_t stored[2 * BLOCK_BYTES];
    int32_t wanted = 0, sums[MOST_TASKLETS];
    for (int i = 0; i < 2 * count; i++)
        values[i] = (int8_t)((int)(random_word() & 15) - 8);
    for (int i = 0; i < count; i++)
        wanted += values[i] * values[count + i];
    (void)mbd_cast_row(MBD_I8, (const uint8_t *)values, format, stored, 2 * count);
    MBD_TRY(mbd_dpu_model_write(model, 0, "operands", 0, stored, sizeof stored, error));
    FOR_EACH_RULE (rule) {
        mbd_dpu_run_result run;
        MBD_TRY(run_under(model, rule, &run, error));
        MBD_TRY(mbd_dpu_model_read(model, 0, "sums", 0, sums, sizeof sums, error));
        const result name = {"dot product", format, .detail = "a modelled DPU"};
        for (int i = 0; i < MOST_TASKLETS; i++)
            MBD_TRY(check_answer(&name, i, sums[i], wanted, 0, error));
        cycles->under[rule] = (double)run.cycles / (MOST_TASKLETS * count);
    }
    return MBD_OK;
}

mbd_status run_compiled_dot(dpu_dot_loop loop, modelled_range *cycles, mbd_error *error) {
    enum { CHOICES = 1 << 4 };
    *cycles = (modelled_range){constant(INFINITY), constant(0), constant(0)};
    for (int banks = 0; banks < CHOICES; banks++) {
        const mbd_dpu_define defines[] = {{"LOOP", loop}, {"BANKS", banks}};
        mbd_dpu_model *model = NULL;
        modelled one = {0};
        mbd_status status =
            load_kernel("compiled_dots.s", defines, MBD_COUNT(defines), &model, error);
        if (status == MBD_OK)
            status = time_dot_product(loop, model, &one, error);
        mbd_dpu_model_close(model);
        MBD_TRY(status);
        FOR_EACH_RULE (rule) {
            cycles->least.under[rule] = fmin(cycles->least.under[rule], one.under[rule]);
            cycles->mean.under[rule] += one.under[rule] / CHOICES;
            cycles->most.under[rule] = fmax(cycles->most.under[rule], one.under[rule]);
        }
    }
    return MBD_OK;
}

/* ---- GEMV, through the table API ---- */

typedef struct shard {
    shard_case test;
    mbd_table *table;
    int16_t *x;
    int32_t *wanted, *got;
} shard;

static mbd_statistic statistic_of(const mbd_table *table, const char *name) {
    mbd_statistic all[MBD_MAX_STATISTICS];
    for (size_t i = mbd_table_statistics(table, all); i-- > 0;)
        if (strcmp(all[i].name, name) == 0)
            return all[i];
    return (mbd_statistic){0};
}

static mbd_status multiply_on(const mbd_table *moved, const shard *made, int rule,
                              shard_result *outcome, mbd_error *error) {
    const shard_case *test = &made->test;
    mbd_gemv_options options = MBD_GEMV_OPTIONS_INIT;
    options.x_format = test->x_format;
    MBD_TRY(mbd_gemv(moved, (mbd_vectors){made->x, 1, test->width, MBD_I16}, &options, made->got,
                     error));
    const result name = {"gemv", test->format, .detail = "a modelled DPU"};
    for (int64_t row = 0; row < test->rows; row++)
        MBD_TRY(check_answer(&name, row, made->got[row], made->wanted[row], 0, error));
    outcome->cycles.under[rule] = (double)statistic_of(moved, "cycles").integer;
    outcome->kernel = statistic_of(moved, "kernel").text;
    outcome->matrix_bytes = statistic_of(moved, "matrix_bytes_per_dpu").integer;
    outcome->vector_bytes = statistic_of(moved, "vector_bytes_per_dpu").integer;
    outcome->result_bytes = statistic_of(moved, "result_bytes_per_dpu").integer;
    outcome->pack_seconds = fmin(outcome->pack_seconds, statistic_of(moved, "pack_seconds").real);
    outcome->encode_seconds =
        fmin(outcome->encode_seconds, statistic_of(moved, "encode_seconds").real);
    return MBD_OK;
}

static mbd_status run_rules(const shard *made, shard_result *outcome, mbd_error *error) {
    const mbd_device *device = NULL;
    MBD_TRY(mbd_device_open("dpu-model", &device, error));
    outcome->pack_seconds = outcome->encode_seconds = INFINITY;
    mbd_status status = MBD_OK;
    for (int rule = 0; status == MBD_OK && rule < RULES; rule++) {
        const mbd_device_option chosen[] = {
            {"dpus", "1"},
            {"residence", "host"},
            {"kernel", made->test.kernel},
            {"hazard_rule", mbd_dpu_hazard_rule_name((mbd_dpu_hazard_rule)rule)}};
        mbd_move_options options = MBD_MOVE_OPTIONS_INIT;
        options.options = chosen;
        options.option_count = MBD_COUNT(chosen);
        mbd_table *moved = NULL;
        MBD_TRY(mbd_table_to(made->table, device, &options, &moved, error));
        status = multiply_on(moved, made, rule, outcome, error);
        mbd_table_close(moved);
    }
    return status;
}

static void draw_values(const shard_case *test, int16_t *values) {
    const uint32_t choices = (uint32_t)(test->most - test->least + 1);
    for (int64_t i = 0; i < test->width; i++)
        values[i] = (int16_t)(test->least + (int)((uint32_t)random_word() % choices));
}

static mbd_status make_shard(pool *owner, shard *made, mbd_error *error) {
    const shard_case *test = &made->test;
    const int64_t row_bytes = mbd_format_row_bytes(test->format, test->width);
    uint8_t *rows = pool_take(owner, test->rows * row_bytes);
    int16_t *values = pool_take(owner, 2 * test->width);
    made->x = pool_take(owner, 2 * test->width);
    made->wanted = pool_take(owner, 4 * test->rows);
    made->got = pool_take(owner, 4 * test->rows);
    MBD_TRY(pool_check(owner, error));
    if (test->x)
        memcpy(made->x, test->x, 2 * (size_t)test->width);
    else
        draw_values(test, made->x);
    for (int64_t row = 0; row < test->rows; row++) {
        draw_values(test, values);
        for (int64_t i = 0; i < test->width; i++)
            made->wanted[row] += values[i] * made->x[i];
        (void)mbd_cast_row(MBD_I16, (const uint8_t *)values, test->format, rows + row * row_bytes,
                           test->width);
    }
    const mbd_array array = mbd_matrix(rows, test->format, test->rows, test->width);
    return mbd_table_wrap(&array, NULL, &made->table, error);
}

mbd_status run_shard(shard_case test, shard_result *outcome, mbd_error *error) {
    pool owner = {0};
    shard made = {.test = test};
    mbd_status status = make_shard(&owner, &made, error);
    if (status == MBD_OK)
        status = run_rules(&made, outcome, error);
    mbd_table_close(made.table);
    pool_release(&owner);
    return status;
}

/* ---- Printing ---- */

enum { NAME_WIDTH = 52 };

void print_figure(bench *run, const char *key, const char *title) {
    run->figure = key;
    if (!run->request.json)
        printf("\n%s\n%-*s %8s %8s %8s  %-10s %9s %6s\n", title, NAME_WIDTH,
               "modelled, by hazard rule", "H0", "H1", "H2", "", "published", "H0 off");
}

static json_t *json_row(const bench *run, const char *name, const char *unit, bool is_modelled) {
    return json_pack("{s:s, s:s, s:s, s:s, s:b}", "suite", run->suite, "figure", run->figure,
                     "case", name, "unit", unit, "modelled", is_modelled);
}

void print_modelled(bench *run, modelled value, const char *unit, double published,
                    const char *name_format, ...) {
    char name[96];
    va_list arguments;
    va_start(arguments, name_format);
    (void)vsnprintf(name, sizeof name, name_format, arguments);
    va_end(arguments);
    if (run->request.json) {
        json_t *row = json_row(run, name, unit, true);
        FOR_EACH_RULE (rule)
            (void)json_object_set_new(row, mbd_dpu_hazard_rule_name((mbd_dpu_hazard_rule)rule),
                                      json_real(value.under[rule]));
        (void)json_object_set_new(row, "published", published ? json_real(published) : json_null());
        print_json_row(run, row);
        return;
    }
    printf("%-*s", NAME_WIDTH, name);
    FOR_EACH_RULE (rule)
        printf(" %8.*f", value.under[0] < 10 ? 2 : 1, value.under[rule]);
    printf("  %-*s", published ? 10 : 0, unit);
    if (published)
        printf(" %9.4g %+5.0f%%", published, 100 * (value.under[0] / published - 1));
    printf("\n");
    (void)fflush(stdout);
}

void print_timed(bench *run, double value, const char *unit, const char *name_format, ...) {
    char name[96];
    va_list arguments;
    va_start(arguments, name_format);
    (void)vsnprintf(name, sizeof name, name_format, arguments);
    va_end(arguments);
    if (run->request.json) {
        json_t *row = json_row(run, name, unit, false);
        (void)json_object_set_new(row, "value", json_real(value));
        print_json_row(run, row);
    } else {
        printf("%-*s %8.3g  %s, measured on this machine\n", NAME_WIDTH, name, value, unit);
    }
}

void print_note(const bench *run, const char *note) {
    if (!run->request.json)
        printf("%s\n", note);
}
