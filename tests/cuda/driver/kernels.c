/* Loading and launching kernels. They run on the harness; of the image only its magic is read. */
#include <stdio.h>

#include "driver.h"
#include "harness.h"

struct CUmod_st {
    CUcontext context;
    CUfunction functions;
};

static const uint32_t fatbin_magic = 0xba55ed50;

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    CALL(NEEDS_CONTEXT | MAY_FAIL | UNSAFE);
    const bool absent = *(const char *)image == '\0'; /* in a build without nvcc */
    REQUIRE(absent || ((uintptr_t)image % 8 == 0 && *(const uint32_t *)image == fatbin_magic),
            CUDA_ERROR_INVALID_IMAGE);
    *module = must_allocate(sizeof **module);
    (*module)->context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    CALL(NEEDS_CONTEXT | UNSAFE);
    for (CUfunction next = NULL; module->functions; module->functions = next) {
        next = module->functions->next;
        free(module->functions);
    }
    free(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CALL(NEEDS_CONTEXT | UNSAFE);
    REQUIRE(harness_has_kernel(name), CUDA_ERROR_NOT_FOUND);
    *function = must_allocate(sizeof **function);
    **function = (struct CUfunc_st){module->functions, module->context, .most_shared = 48 << 10};
    (void)snprintf((*function)->name, sizeof(*function)->name, "%s", name);
    module->functions = *function;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    CALL(NEEDS_CONTEXT);
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= SHARED_BYTES,
            CUDA_ERROR_INVALID_VALUE);
    function->most_shared = value;
    return CUDA_SUCCESS;
}

static bool is_named(const operation *work, const char *prefix) {
    return strncmp(work->launch.function->name, prefix, strlen(prefix)) == 0;
}

enum { MOST_POINTERS = 24 };

typedef struct pointers {
    const void *all[MOST_POINTERS];
    int count;
} pointers;

static void add(pointers *list, const void *pointer, int64_t values) {
    if (pointer && values)
        list->all[list->count++] = pointer;
}

static void add_table(pointers *list, const mbd_cuda_table *table) {
    add(list, table->values.only.first, table->rows * table->width);
    add(list, table->values.pieces, 1);
    add(list, table->scales.only.first, table->rows * table->width);
    add(list, table->scales.pieces, 1);
    add(list, table->hot.entries, 1);
    add(list, table->hot.slots, 1);
}

static void add_tokens(pointers *list, const mbd_cuda_tokens *tokens) {
    add(list, tokens->ids.data, tokens->ids.count);
    add(list, tokens->mask, tokens->ids.count);
    add(list, tokens->offsets, tokens->sequences);
    add(list, tokens->history, tokens->sequences);
}

static pointers list_pointers(const operation *work) {
    const __typeof__(work->launch.arguments) *given = &work->launch.arguments;
    pointers list = {0};
    if (!is_named(work, "mbd_engram"))
        add(&list, given->gather.report.fault, 1);
    if (is_named(work, "mbd_gather")) {
        add_table(&list, &given->gather.table);
        add(&list, given->gather.ids.data, given->gather.ids.count);
        add(&list, given->gather.out, given->gather.table.width);
    } else if (is_named(work, "mbd_bag")) {
        add_table(&list, &given->bag.table);
        add(&list, given->bag.ids.data, given->bag.ids.count);
        add(&list, given->bag.weights, given->bag.ids.count);
        add(&list, given->bag.offsets.data, given->bag.offsets.count);
        add(&list, given->bag.out, given->bag.bags * given->bag.table.width);
    } else if (is_named(work, "mbd_gated_mean")) {
        const mbd_cuda_gated_mean *call = &given->gated_mean;
        add_table(&list, &call->table);
        add(&list, call->ids.data, call->ids.count);
        add(&list, call->hidden, call->table.width);
        add(&list, call->gate, call->table.width);
        add(&list, call->out, call->table.width);
    } else if (is_named(work, "mbd_hash")) {
        add_tokens(&list, &given->hash.tokens);
        add(&list, given->hash.token_map, 1);
        add(&list, given->hash.constants, 1);
        add(&list, given->hash.rows, 1);
        add(&list, given->hash.next_history, 1);
    } else if (is_named(work, "mbd_engram")) {
        const mbd_cuda_engram *call = &given->engram;
        const void *const always[] = {call->weights.biases,
                                      call->weights.gate_weights,
                                      call->weights.tap_weights,
                                      call->weights.norm_weights,
                                      call->past,
                                      call->next_past};
        const void *const by_token[] = {call->projected, call->hidden, call->out, call->inputs};
        add_tokens(&list, &call->tokens);
        for (size_t i = 0; i < sizeof always / sizeof *always; i++)
            add(&list, always[i], 1);
        for (size_t i = 0; i < sizeof by_token / sizeof *by_token; i++)
            add(&list, by_token[i], call->tokens.ids.count);
    } else {
        add_table(&list, &given->gemv.table);
        add(&list, given->gemv.x.data, given->gemv.x.length);
        add(&list, given->gemv.prepared, given->gemv.x.length);
        add(&list, given->gemv.partial, given->gemv.x.length);
        add(&list, given->gemv.out, 1);
    }
    return list;
}

static void run_kernel(const operation *work, CUcontext context) {
    const pointers list = list_pointers(work);
    for (int i = 0; i < list.count; i++)
        if (!is_reachable(context, list.all[i]) || list.all[i] == state.unready)
            context->broken = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (context->broken || work->timed)
        return;
    state.launches++;
    state.staged_launches += is_named(work, "mbd_gather_staged");
    expose(context);
    const char *failure =
        harness_launch(work->launch.function->name, work->launch.blocks, work->launch.threads,
                       work->launch.shared_bytes, &work->launch.arguments);
    conceal(context);
    if (failure)
        misuse(failure);
}

void for_each_pointer(const operation *work, void (*visit)(const void *pointer, const void *data),
                      const void *data) {
    const pointers list = work->run == run_kernel ? list_pointers(work) : (pointers){0};
    for (int i = 0; i < list.count; i++)
        visit(list.all[i], data);
}

double modelled_milliseconds(const operation *work) {
    if (work->run != run_kernel || !is_named(work, "mbd_gather_staged"))
        return 1;
    const int64_t ids = work->launch.arguments.gather.ids.count;
    return state.staging_wins_from && ids >= state.staging_wins_from ? 0.5 : 2;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream stream, void **parameters, void **extra) {
    CALL(NEEDS_CONTEXT | MAY_FAIL);
    REQUIRE(function && function->context == current_context(), CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(blocks > 0 && blocks <= INT32_MAX && threads > 0 && threads <= 1024 &&
                shared_bytes <= (unsigned)function->most_shared && parameters && !extra,
            CUDA_ERROR_INVALID_VALUE);
    REQUIRE(blocks_y * blocks_z * threads_y * threads_z == 1, CUDA_ERROR_NOT_SUPPORTED);
    operation work = {.run = run_kernel,
                      .launch = {function, blocks, threads, .shared_bytes = shared_bytes}};
    memcpy(&work.launch.arguments, parameters[0], sizeof work.launch.arguments);
    return enqueue(stream, work);
}
