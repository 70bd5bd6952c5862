/* The figures of "UPMEM Unleashed: Software Secrets for Speed" on the cycle model, and the faster
 * kernels against the paper's. The published values are those that its text states. */
#include <math.h>

#include "codec/codec.h"
#include "dpu_runs.h"
#include "suites.h"

/* ---- Figures 3 and 6 to 8 ---- */

/* The paper does not give its scalar. The benchmark that it adapts, PrIM's, uses the number of
 * elements cast to their type: 2^20, which is 0 in a byte. Only __mulsi3's time depends on it. */
static arithmetic_case as_published(dpu_operation operation, int element_bytes, int unroll) {
    return (arithmetic_case){operation, element_bytes, unroll, 16,
                             element_bytes == 1 ? 0 : 1 << 20};
}

enum { ADD8, ADD32, MUL8, MUL32, NI, NIX4, NIX8, DIM, LOOPS };

static const struct loop {
    const char *name;
    dpu_operation operation;
    int element_bytes, unroll;
    double published_mops, published_unrolled_mops, published_gain;
} loops[LOOPS] = {
    [ADD8] = {"INT8 add", DO_ADD, 1, 1024, 80, 133, 1.67},
    [ADD32] = {"INT32 add", DO_ADD, 4, 256, 67, 133, 2},
    [MUL8] = {"INT8 multiply, __mulsi3", DO_MULSI3, 1, 0, 0, 0, 0},
    [MUL32] = {"INT32 multiply, __mulsi3", DO_MULSI3, 4, 0, 0, 0, 0},
    [NI] = {"INT8 multiply, NI", DO_NI, 1, 1024, 80, 133, 1.67},
    [NIX4] = {"INT8 multiply, NIx4", DO_NIX4, 1, 256, 0, 0, 1.3},
    [NIX8] = {"INT8 multiply, NIx8", DO_NIX8, 1, 128, 0, 0, 1.16},
    [DIM] = {"INT32 multiply, DIM", DO_DIM, 4, 64, 0, 0, 0},
};

/* A scalar of 0 checks little, so each loop is also run with a negative one of full width. */
static mbd_status run_loop(const struct loop *loop, int unroll, modelled *mops,
                           modelled *full_width, mbd_error *error) {
    arithmetic_case test = as_published(loop->operation, loop->element_bytes, unroll);
    MBD_TRY(run_arithmetic(test, mops, error));
    test.scalar = loop->element_bytes == 1 ? (uint32_t)-77 : (uint32_t)-1234567891;
    return run_arithmetic(test, full_width, error);
}

static void print_loops(bench *run, const modelled mops[LOOPS], int first, int last) {
    for (int i = first; i <= last; i++)
        print_modelled(run, mops[i], "MOPS", loops[i].published_mops, "%s", loops[i].name);
}

static mbd_status arithmetic_figures(bench *run, mbd_error *error) {
    modelled mops[LOOPS], unrolled[LOOPS], full_width[LOOPS], unused;
    for (int i = 0; i < LOOPS; i++) {
        MBD_TRY(run_loop(&loops[i], 1, &mops[i], &full_width[i], error));
        if (loops[i].unroll)
            MBD_TRY(run_loop(&loops[i], loops[i].unroll, &unrolled[i], &unused, error));
    }

    print_figure(run, "3",
                 "Figure 3: the compiler's arithmetic on one DPU, with 16 tasklets or as said");
    print_loops(run, mops, ADD8, MUL32);
    print_modelled(run, ratio_of(mops[ADD8], mops[MUL8]), "times", 2.7, "INT8 add over multiply");
    print_modelled(run, ratio_of(mops[ADD32], mops[MUL32]), "times", 6, "INT32 add over multiply");
    for (int i = MUL8; i <= MUL32; i++)
        print_modelled(run, full_width[i], "MOPS", 0, "%s, by a negative scalar", loops[i].name);
    static const int tasklets[] = {1, 2, 4, 8, 10, 11, 12};
    for (int i = ADD8; i <= MUL32; i++)
        for (size_t t = 0; t < MBD_COUNT(tasklets); t++) {
            arithmetic_case test = as_published(loops[i].operation, loops[i].element_bytes, 1);
            test.tasklets = tasklets[t];
            MBD_TRY(run_arithmetic(test, &unused, error));
            print_modelled(run, unused, "MOPS", tasklets[t] >= 11 ? loops[i].published_mops : 0,
                           "%s, tasklets: %d", loops[i].name, tasklets[t]);
        }

    print_figure(run, "6", "Figure 6: INT8 multiplication");
    print_loops(run, mops, NI, NIX8);
    print_modelled(run, ratio_of(mops[NIX8], mops[NI]), "times", 1.8, "NIx8 over NI");
    print_modelled(run, ratio_of(mops[NIX8], mops[MUL8]), "times", 5, "NIx8 over __mulsi3");

    print_figure(run, "7", "Figure 7: INT32 multiplication");
    print_loops(run, mops, DIM, DIM);
    print_modelled(run, ratio_of(mops[DIM], mops[MUL32]), "times", 1.16, "DIM over __mulsi3");

    print_figure(run, "8", "Figure 8: unrolling");
    for (int i = 0; i < LOOPS; i++) {
        if (!loops[i].unroll)
            continue;
        print_modelled(run, unrolled[i], "MOPS", loops[i].published_unrolled_mops, "%s, unrolled",
                       loops[i].name);
        print_modelled(run, ratio_of(unrolled[i], mops[i]), "times", loops[i].published_gain,
                       "%s, gain", loops[i].name);
    }
    print_modelled(run, ratio_of(unrolled[NIX8], mops[MUL8]), "times", 5.9,
                   "best INT8 multiply over __mulsi3");
    print_modelled(run, ratio_of(unrolled[DIM], mops[MUL32]), "times", 1.35,
                   "best INT32 multiply over __mulsi3");
    print_modelled(run, ratio_of(mops[MUL8], mops[MUL32]), "times", 2.4,
                   "INT8 over INT32 multiply, before");
    print_modelled(run, ratio_of(unrolled[NIX8], unrolled[DIM]), "times", 10,
                   "INT8 over INT32 multiply, after");
    return MBD_OK;
}

/* ---- Figures 9, 12 and 13 ---- */

/* The paper's server. It does not give its matrices' width. */
enum { DPUS = 2551, WIDTH = 16384 };

static shard_case shard_of(mbd_format format, int64_t rows, const char *kernel) {
    const mbd_codes codes = mbd_codes_of(format);
    return (shard_case){
        format, format, rows, WIDTH, (int)mbd_code_min(codes), (int)mbd_code_max(codes),
        kernel, NULL};
}

static modelled per_product(const shard_result *outcome, int64_t rows) {
    return scaled_by(outcome->cycles, 1.0 / (double)(rows * WIDTH));
}

static mbd_status dot_product_figure(bench *run, mbd_error *error) {
    enum { ROWS = 64 };
    shard_case in_bytes = shard_of(MBD_I4, ROWS, "paper");
    in_bytes.format = in_bytes.x_format = MBD_I8;
    const shard_case tests[] = {shard_of(MBD_I4, ROWS, "baseline"), in_bytes,
                                shard_of(MBD_I4, ROWS, "paper"), shard_of(MBD_U4, ROWS, "paper")};
    static const char *const names[] = {"native baseline", "native optimised", "bit-serial, INT4",
                                        "bit-serial, UINT4"};
    shard_result of[MBD_COUNT(tests)];
    print_figure(run, "9", "Figure 9: dot products of INT4 values on one DPU");
    for (size_t i = 0; i < MBD_COUNT(tests); i++) {
        MBD_TRY(run_shard(tests[i], &of[i], error));
        print_modelled(run, per_product(&of[i], ROWS), "cycles/MAC", 0, "%s", names[i]);
    }
    print_modelled(run, ratio_of(of[0].cycles, of[1].cycles), "times", 2.7 / 1.22,
                   "optimised over the baseline");
    print_modelled(run, ratio_of(of[0].cycles, of[2].cycles), "times", 2.7,
                   "bit-serial over the baseline");
    print_modelled(run, ratio_of(of[1].cycles, of[2].cycles), "times", 1.22,
                   "bit-serial over the optimised one");
    return MBD_OK;
}

/* The kernels above were written to avoid hazards, but the paper's came from a compiler that takes
 * no account of them. The published cycles are those of its GEMV. */
static mbd_status compiled_dot_figure(bench *run, mbd_error *error) {
    static const char *const names[DOT_LOOPS] = {"baseline", "optimised", "bit-serial"};
    static const double published[DOT_LOOPS] = {0, 3.14, 2.04};
    static const struct {
        dpu_dot_loop faster, slower;
        double published;
    } gains[] = {{DOT_WIDE_BYTES, DOT_PLAIN_BYTES, 2.7 / 1.22},
                 {DOT_PLANES, DOT_PLAIN_BYTES, 2.7},
                 {DOT_PLANES, DOT_WIDE_BYTES, 1.22}};
    modelled_range of[DOT_LOOPS];
    print_figure(run, "9-compiled", "Figure 9 again, over every choice of banks for the registers");
    for (dpu_dot_loop loop = 0; loop < DOT_LOOPS; loop++) {
        MBD_TRY(run_compiled_dot(loop, &of[loop], error));
        print_modelled(run, of[loop].least, "cycles/MAC", 0, "%s, least", names[loop]);
        print_modelled(run, of[loop].mean, "cycles/MAC", published[loop], "%s, mean", names[loop]);
        print_modelled(run, of[loop].most, "cycles/MAC", 0, "%s, most", names[loop]);
    }
    for (size_t i = 0; i < MBD_COUNT(gains); i++) {
        const modelled_range slower = of[gains[i].slower], faster = of[gains[i].faster];
        print_modelled(run, ratio_of(slower.least, faster.most), "times", gains[i].published,
                       "%s over %s, least", names[gains[i].faster], names[gains[i].slower]);
        print_modelled(run, ratio_of(slower.most, faster.least), "times", gains[i].published,
                       "%s over %s, most", names[gains[i].faster], names[gains[i].slower]);
    }
    return MBD_OK;
}

/* A call on the whole server, in milliseconds. */
typedef struct server_time {
    modelled compute;
    double vectors, matrix; /* the first with the launch and the result */
    double operations;
} server_time;

/* Every DPU does the same, so one is run. `share` is the part of its rows that was. */
static server_time on_server(const shard_result *outcome, int64_t rows, double share) {
    const double vectors =
        mbd_dpu_transfer_seconds(MBD_DPU_BROADCAST, DPUS, outcome->vector_bytes) +
        mbd_dpu_launch_seconds(DPUS) +
        mbd_dpu_transfer_seconds(MBD_DPU_FROM_DPUS, DPUS,
                                 (int64_t)((double)outcome->result_bytes / share));
    const double matrix = mbd_dpu_transfer_seconds(
        MBD_DPU_TO_DPUS, DPUS, (int64_t)((double)outcome->matrix_bytes / share));
    return (server_time){
        scaled_by(outcome->cycles, 1e3 / share / mbd_dpu_chip_describe(MBD_DPU_V1B)->hertz),
        1e3 * vectors, 1e3 * matrix, 2.0 * (double)rows * WIDTH * DPUS};
}

/* The paper's kernels take the same time for every 16 rows, so a large shard is cut short. */
static mbd_status run_on_server(shard_case test, int64_t bytes, int64_t most_rows,
                                server_time *time, mbd_error *error) {
    const int64_t rows = mbd_divide_up(bytes / mbd_format_row_bytes(test.format, WIDTH), DPUS);
    test.rows = mbd_min(rows, most_rows);
    shard_result outcome;
    MBD_TRY(run_shard(test, &outcome, error));
    *time = on_server(&outcome, rows, (double)test.rows / (double)rows);
    return MBD_OK;
}

static modelled gops(server_time time, bool with_matrix) {
    return ratio_of(constant(time.operations / 1e6),
                    plus(time.compute, time.vectors + with_matrix * time.matrix));
}

static mbd_status server_figures(bench *run, mbd_error *error) {
    enum { SIZES = 4, LARGEST = SIZES - 1 };
    static const int64_t sizes[SIZES] = {256LL << 20, 2LL << 30, 16LL << 30, 128LL << 30};
    static const mbd_format formats[] = {MBD_I8, MBD_I4};
    server_time times[2][SIZES], baseline, small_baseline;
    print_figure(run, "12", "Figure 12: computing and transfers in GEMV on 2551 DPUs");
    for (int f = 0; f < 2; f++)
        for (int s = 0; s < SIZES; s++) {
            server_time *time = &times[f][s];
            MBD_TRY(run_on_server(shard_of(formats[f], 0, "paper"), sizes[s], 128, time, error));
            const bool stated = f == 0 && s == LARGEST;
            const char *name = f ? "INT4" : "INT8";
            const size_text size = size_to_text(sizes[s]);
            print_modelled(run, time->compute, "ms", stated ? 400 : 0, "%s, %s: computing", name,
                           size.text);
            print_modelled(run, scaled_by(time->compute, 1 / time->vectors), "times",
                           stated ? 57 : 0, "%s, %s: computing over vector transfers", name,
                           size.text);
            print_modelled(run, ratio_of(constant(time->matrix + time->vectors), time->compute),
                           "times", 10, "%s, %s: all transfers over computing", name, size.text);
        }
    print_note(run,
               "Transfer rates are inputs to the model, measured by others on another server.\n"
               "They prove nothing about figure 11, which is not reproduced.");

    print_figure(run, "13", "Figure 13: GEMV on 2551 DPUs, the matrix resident (V) or sent (MV)");
    static const double published[2][2] = {{650, 50}, {1000, 100}};
    for (int f = 0; f < 2; f++)
        for (int sent = 0; sent < 2; sent++)
            for (int s = 0; s < SIZES; s++)
                print_modelled(run, gops(times[f][s], sent), "GOPS",
                               s == LARGEST ? published[f][sent] : 0, "%s GEMV-%s, %s",
                               f ? "INT4" : "INT8", sent ? "MV" : "V", size_to_text(sizes[s]).text);
    const modelled best = gops(times[0][LARGEST], false);
    print_modelled(run, ratio_of(gops(times[1][LARGEST], false), best), "times", 1.53,
                   "INT4 over INT8, GEMV-V");
    shard_case test = shard_of(MBD_I8, 0, "baseline");
    MBD_TRY(run_on_server(test, sizes[LARGEST], 16, &baseline, error));
    test.least = 0;
    test.most = 15;
    MBD_TRY(run_on_server(test, sizes[LARGEST], 16, &small_baseline, error));
    print_modelled(run, ratio_of(best, gops(baseline, false)), "times", 3.5,
                   "INT8 over its baseline, values -128 to 127");
    print_modelled(run, ratio_of(best, gops(small_baseline, false)), "times", 3.5,
                   "INT8 over its baseline, values 0 to 15");
    return MBD_OK;
}

/* ---- The faster kernels ---- */

static mbd_status compare_kernels(bench *run, mbd_format format, int64_t rows, bool with_host,
                                  mbd_error *error) {
    static const char *const kernels[] = {"paper", "auto"};
    const char *name = format == MBD_I4 ? "INT4" : "INT8";
    shard_result of[2];
    for (int k = 0; k < 2; k++) {
        MBD_TRY(run_shard(shard_of(format, rows, kernels[k]), &of[k], error));
        print_modelled(run, per_product(&of[k], rows), "cycles/MAC",
                       k || !with_host    ? 0
                       : format == MBD_I4 ? 2.04
                                          : 3.14,
                       "%s, rows: %d, %s", name, (int)rows, of[k].kernel);
    }
    print_modelled(run, ratio_of(of[0].cycles, of[1].cycles), "times", 0, "%s, rows: %d, speed-up",
                   name, (int)rows);
    if (!with_host)
        return MBD_OK;
    modelled whole[2];
    for (int k = 0; k < 2; k++) {
        const server_time time = on_server(&of[k], rows, 1);
        const char *kernel = of[k].kernel;
        whole[k] = plus(time.compute, time.vectors + 1e3 * of[k].encode_seconds);
        print_timed(run, 1e3 * of[k].pack_seconds, "ms", "  %s: packing the shard, once", kernel);
        print_timed(run, 1e3 * of[k].encode_seconds, "ms", "  %s: encoding or sorting x", kernel);
        print_modelled(run, time.compute, "ms", 0, "  %s: computing", kernel);
        print_modelled(run, constant(time.vectors), "ms", 0, "  %s: transfers, 2551 DPUs (x: %s)",
                       kernel, size_to_text(of[k].vector_bytes).text);
    }
    print_modelled(run, ratio_of(whole[0], whole[1]), "times", 0,
                   "  speed-up of a whole call on 2551 DPUs");
    return MBD_OK;
}

static mbd_status transpose_planes(const contender *self, int64_t call, mbd_error *error) {
    const arena *memory = self->context;
    (void)call;
    (void)error;
    (void)mbd_cast_row(MBD_I8, memory->data, MBD_BITPLANE_I4, memory->data + memory->bytes / 2,
                       memory->bytes / 2);
    return MBD_OK;
}

static mbd_status time_transpose(bench *run, arena memory, mbd_error *error) {
    const int64_t count = memory.bytes / 2;
    int8_t *values = (int8_t *)memory.data;
    for (int64_t i = 0; i < count; i++)
        values[i] = (int8_t)((int)(random_word() & 15) - 8);
    contender transposing = {.run = transpose_planes, .context = &memory};
    MBD_TRY(run_contest((contest){&transposing, 1, 8, 15, NULL, NULL}, error));
    const result name = {"transpose", MBD_BITPLANE_I4, .detail = "from i8"};
    for (int64_t i = 0; i < count; i++) {
        int code = 0;
        for (int plane = 0; plane < 4; plane++)
            code |= (memory.data[count + i / 32 * 16 + 4 * plane + i % 32 / 8] >> i % 8 & 1)
                    << plane;
        MBD_TRY(check_answer(&name, i, (code ^ 8) - 8, values[i], 0, error));
    }
    print_timed(run, (double)count / transposing.result.seconds / 1e9, "billion values a second",
                "bytes to bit planes, on one thread");
    return MBD_OK;
}

mbd_status suite_dpu(bench *run, arena memory, mbd_error *error) {
    print_note(run,
               "\nThese figures are modelled, not measured: v1B DPUs at 400 MHz. The published "
               "ones are from\n\"UPMEM Unleashed\", which measured hardware. docs/upmem.md "
               "explains the differences.");
    MBD_TRY(arithmetic_figures(run, error));
    MBD_TRY(dot_product_figure(run, error));
    MBD_TRY(compiled_dot_figure(run, error));
    MBD_TRY(server_figures(run, error));
    print_figure(run, "faster", "Faster kernels: a shard of width 16384, write-back included");
    static const int64_t rows[] = {960, 961, 128, 16, 1};
    for (size_t i = 0; i < MBD_COUNT(rows); i++) {
        MBD_TRY(compare_kernels(run, MBD_I8, rows[i], i == 0, error));
        MBD_TRY(compare_kernels(run, MBD_I4, rows[i], i == 0, error));
    }
    return time_transpose(run, memory, error);
}
