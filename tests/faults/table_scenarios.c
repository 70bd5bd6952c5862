/* Tables, files and Engram. */
#include <poll.h>
#include <stdlib.h>

#include "scenarios.h"

enum { ROWS = 300, WIDTH = 64, WIDE = 8192, COUNT = 12, BAGS = 3 };

static const int64_t id_values[COUNT] = {0, 299, 7, 7, 150, 298, 1, 2, 3, 40, 7, 0};
static float inputs[BAGS * WIDE], out[COUNT * WIDE];

#define IDS mbd_ids64(id_values, COUNT)
#define USE(call)                \
    do {                         \
        const int ending = call; \
        if (ending != DONE)      \
            return ending;       \
    } while (0)

static void fill_inputs(void) {
    for (size_t i = 0; i < LENGTH(inputs); i++)
        inputs[i] = (float)(i * 7 % 23) - 11;
}

static void show_rows(const mbd_table *table, int64_t count) {
    show(out, (size_t)(count * mbd_table_describe(table)->width) * sizeof *out);
}

static int use_every_operation(const mbd_table *table) {
    const mbd_table_info *info = mbd_table_describe(table);
    fill_inputs();
    AGAIN(mbd_gather(table, IDS, NULL, out, &error));
    show_rows(table, COUNT);
    AGAIN(mbd_bag(table, IDS, WITH(mbd_bag_options, .bags = BAGS, .weights = inputs), out, &error));
    show_rows(table, BAGS);
    AGAIN(mbd_gated_mean(table, IDS, BAGS, inputs, inputs, NULL, out, &error));
    show_rows(table, BAGS);
    AGAIN(mbd_gemv(table, mbd_vectors_f32(inputs, BAGS, info->width), NULL, out, &error));
    show(out, (size_t)(BAGS * info->rows) * sizeof *out);
    AGAIN(mbd_gemv(table, mbd_vectors_f32(inputs, 1, info->rows),
                   WITH(mbd_gemv_options, .transpose = true), out, &error));
    show_rows(table, 1);
    AGAIN(mbd_table_read(table, info->rows - 2, 2, MBD_F32, out, &error));
    show_rows(table, 2);
    AGAIN(mbd_table_check_files(table, &error));
    return DONE;
}

static int open_and_use(const char *path, const mbd_open_options *options) {
    OWNED(table) table = NULL;
    AGAIN(mbd_table_open(path, options, &table, &error));
    return use_every_operation(table);
}

static int mapped(void) {
    return open_and_use("../table.npy", NULL);
}

static int capped(void) {
    return open_and_use("../scaled.safetensors",
                        WITH(mbd_open_options, .tensor = "weight", .memory = 1 << 20));
}

/* Rows so wide that scratch memory comes from the heap, and the copies are mapped. */
static int wide(void) {
    static uint16_t zeros_and_ones[ROWS * WIDE];
    for (size_t i = 0; i < LENGTH(zeros_and_ones); i += 3)
        zeros_and_ones[i] = 0x3c00;
    const mbd_array array = mbd_matrix(zeros_and_ones, MBD_F16, ROWS, WIDE);
    OWNED(table) table = NULL;
    OWNED(table) codes = NULL;
    AGAIN(mbd_table_wrap(&array, NULL, &table, &error));
    AGAIN(mbd_table_convert(table, MBD_Q4_0, NULL, &codes, &error));
    return use_every_operation(codes);
}

static int copies(void) {
    OWNED(table) table = NULL;
    OWNED(table) codes = NULL;
    OWNED(table) joined = NULL;
    OWNED(table) panels = NULL;
    OWNED(table) lines = NULL;
    AGAIN(mbd_table_open("../table.npy", NULL, &table, &error));
    AGAIN(mbd_table_convert(table, MBD_I8, NULL, &codes, &error));
    AGAIN(mbd_table_join((const mbd_table *[]){codes, codes}, 2, &joined, &error));
    AGAIN(mbd_table_pack(joined, MBD_FOR_GEMV, &panels, &error));
    const mbd_lookups *earlier = WITH(mbd_lookups, .trace = "../lookups.trace");
    AGAIN(mbd_table_pack_with(codes, MBD_FOR_LOOKUP,
                              WITH(mbd_pack_options, .lookups = earlier, .hot_bytes = 4096), &lines,
                              &error));
    AGAIN(mbd_table_read_stored(panels, out, &error));
    show(out, (size_t)2 * ROWS * WIDTH);
    USE(use_every_operation(panels));
    return use_every_operation(lines);
}

static int saving(void) {
    OWNED(table) table = NULL;
    OWNED(table) slots = NULL;
    OWNED(array_writer) writer = NULL;
    AGAIN(mbd_table_open("../table.npy", NULL, &table, &error));
    AGAIN(mbd_table_save(table, "out.gguf", WITH(mbd_save_options, .format = MBD_Q8_0), &error));
    AGAIN(mbd_table_pack(table, MBD_FOR_DISK, &slots, &error));
    AGAIN(mbd_table_save(slots, "out.safetensors", NULL, &error));
    AGAIN(mbd_array_writer_open("out.npy", MBD_I64, 1, (int64_t[]){COUNT}, NULL, &writer, &error));
    ONCE(mbd_array_writer_add(writer, id_values, COUNT, &error));
    ONCE(mbd_array_writer_finish(TAKE(writer), &error));
    return DONE;
}

static int requests(void) {
    OWNED(table) table = NULL;
    OWNED(request) request = NULL;
    AGAIN(
        mbd_table_open("../table.npy", WITH(mbd_open_options, .memory = 1 << 20), &table, &error));
    AGAIN(mbd_table_preload(table, mbd_ids64(id_values, 2), &error));
    AGAIN(mbd_gather_submit(table, IDS, NULL, out, &request, &error));
    struct pollfd waiter = {.events = POLLIN};
    AGAIN(mbd_request_descriptor(request, &waiter.fd, &error));
    (void)poll(&waiter, 1, -1);
    ONCE(mbd_request_wait(TAKE(request), &error));
    show_rows(table, COUNT);
    AGAIN(mbd_table_preload_used(table, WITH(mbd_lookups, .trace = "../lookups.trace"), &error));
    return DONE;
}

static int recording(void) {
    OWNED(table) table = NULL;
    OWNED(trace) trace = NULL;
    AGAIN(mbd_table_open("../table.npy", NULL, &table, &error));
    AGAIN(mbd_trace_create("out.trace", &trace, &error));
    ONCE(mbd_table_record(table, trace, "table", &error));
    AGAIN(mbd_gather(table, IDS, NULL, out, &error));
    ONCE(mbd_trace_flush(trace, &error));
    AGAIN(mbd_gather(table, IDS, NULL, out, &error));
    ONCE(mbd_trace_close(TAKE(trace), &error));
    return DONE;
}

static void drop_outline(mbd_outline *outline) {
    free(outline->data);
}

static int parts(void) {
    __attribute__((cleanup(drop_outline))) mbd_outline outline = {0};
    OWNED(file) file = NULL;
    OWNED(table) part = NULL;
    OWNED(table) rows = NULL;
    AGAIN(mbd_file_outline("../qwen", &outline, &error));
    AGAIN(mbd_file_open_outlined("../qwen", outline, &file, &error));
    char name[MBD_MAX_ENGRAM_NAME];
    AGAIN(mbd_file_engram_table_name(file, 1, name, &error));
    const mbd_open_options *options = WITH(mbd_open_options, .tensor = name);
    mbd_table_extent extent;
    AGAIN(mbd_file_table_extent(file, options, &extent, &error));
    AGAIN(mbd_file_table_part(file, options, 1, extent.rows - 1, &part, &error));
    AGAIN(mbd_gather_encoded(part, mbd_ids64(id_values + 6, 4), inputs, &error));
    AGAIN(mbd_table_wrap_encoded(part, inputs, 4, &rows, &error));
    AGAIN(mbd_table_read(rows, 0, 4, MBD_F32, out, &error));
    show_rows(rows, 4);
    return DONE;
}

static int engram(void) {
    OWNED(engram) layer = NULL;
    OWNED(engram) copy = NULL;
    OWNED(ngram_hasher) hasher = NULL;
    AGAIN(
        mbd_engram_open("../qwen", 1, WITH(mbd_engram_options, .memory = 1 << 20), &layer, &error));
    const mbd_engram_info *info = mbd_engram_describe(layer);
    const size_t bytes = (size_t)(4 * info->streams * info->width) * sizeof *out;
    const mbd_tokens *tokens = WITH(mbd_tokens, .ids = mbd_ids64(id_values + 6, 4), .sequences = 1);
    const mbd_engram_step *step = WITH(mbd_engram_step, .hidden = inputs, .out = out);
    fill_inputs();
    AGAIN(mbd_engram_run(layer, tokens, step, &error));
    show(out, bytes);
    AGAIN(mbd_engram_to(layer, NULL, NULL, &copy, &error));
    mbd_engram_fetch *fetch = NULL;
    AGAIN(mbd_engram_submit(copy, tokens, &fetch, &error));
    ONCE(mbd_engram_finish(fetch, step, &error));
    show(out, bytes);
    AGAIN(mbd_ngram_hasher_to(info->hasher, NULL, &hasher, &error));
    int64_t rows[64] = {0};
    AGAIN(mbd_ngram_rows(hasher, tokens, rows, &error));
    show(rows, sizeof rows);
    AGAIN(mbd_ngram_sizes((int64_t[]){100, 200}, 3, 4, 1, rows, &error));
    show(rows, sizeof rows);
    return DONE;
}

static int device(void) {
    const mbd_device *model = NULL;
    OWNED(table) table = NULL;
    OWNED(table) moved = NULL;
    OWNED(table) back = NULL;
    AGAIN(mbd_device_open("dpu-model", &model, &error));
    AGAIN(mbd_table_open("../codes.npy", NULL, &table, &error));
    AGAIN(mbd_table_to(table, model, NULL, &moved, &error));
    const int8_t x[WIDTH] = {1, -2, 3};
    AGAIN(mbd_gemv(moved, (mbd_vectors){x, 1, WIDTH, MBD_I8}, NULL, out, &error));
    show(out, (size_t)mbd_table_describe(table)->rows * sizeof(int32_t));
    AGAIN(mbd_table_to(moved, NULL, NULL, &back, &error));
    return DONE;
}

const scenario table_scenarios[] = {
    {"mapped", mapped},       {"capped", capped}, {"wide", wide},
    {"copies", copies},       {"saving", saving}, {"requests", requests},
    {"recording", recording}, {"parts", parts},   {"engram", engram},
    {"device", device},       {NULL, NULL}};
