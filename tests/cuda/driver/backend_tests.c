/* The CUDA back end through the public API: refusals and failures, and the list of all tests. */
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include "backends/cuda/driver.h"
#include "fixture.h"

/* The stand-in follows cuda.h, so it stands for the symbols that the back end names only if these
 * hold. */
#define X(function, suffix, since)                                 \
    _Static_assert(_Generic(&(function), PFN_##function##_v##since \
                            : true, default                        \
                            : false),                              \
                   #function " differs from its declaration in cuda.h");
MBD_CUDA_FUNCTIONS(X)
#undef X

/* The toolkit's library for linking exports what the driver does. */
GPU_TEST(nvidias_stub_has_every_symbol) {
    void *stub = dlopen(NVIDIAS_STUB, RTLD_NOW | RTLD_LOCAL);
    if (!stub)
        skip();
#define X(function, suffix, since) #function suffix,
    static const char *const symbols[] = {MBD_CUDA_FUNCTIONS(X)};
#undef X
    for (size_t i = 0; i < LENGTH(symbols); i++)
        if (!dlsym(stub, symbols[i]))
            fail_msg("the driver has no %s", symbols[i]);
    (void)dlclose(stub);
}

/* The other tests lean on these three. */
GPU_TEST(the_stand_in_is_strict) {
    require_stand_in();
    const CUdeviceptr memory = (uintptr_t)on_gpu(NULL, 1);
    int pipe_ends[2];
    assert_int_equal(pipe2(pipe_ends, O_CLOEXEC), 0);
    assert_int_equal(write(pipe_ends[1], on_gpu(NULL, 1), 1), -1);
    (void)close(pipe_ends[0]);
    (void)close(pipe_ends[1]);

    enter_context();
    uint8_t byte = 0;
    EXPECT_CUDA(DRIVER(cuMemsetD8Async)(memory, 7, 1, stream));
    EXPECT_CUDA(DRIVER(cuMemcpyAsync)((uintptr_t)&byte, memory, 1, stream));
    EXPECT_CUDA(DRIVER(cuStreamSynchronize)(NULL));
    assert_int_equal(byte, 0);
    EXPECT_CUDA(DRIVER(cuStreamSynchronize)(stream));
    assert_int_equal(byte, 7);

    CUdeviceptr more = 0;
    CUgraph graph = NULL;
    EXPECT_CUDA(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_int_equal(DRIVER(cuMemAlloc)(&more, 1), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    assert_int_equal(DRIVER(cuStreamEndCapture)(stream, &graph),
                     CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    leave_context();
}

/* Moves a table with a hot tier, or without, and gathers from it. */
static mbd_status move_and_gather(const char *residence) {
    const bool hot = strcmp(residence, "device") != 0;
    const mbd_lookups lookups = {.size = sizeof lookups, .ids = mbd_ids32((int32_t[]){1}, 1)};
    const mbd_move_options options = {sizeof options,
                                      &(mbd_device_option){"residence", residence},
                                      1,
                                      hot ? &lookups : NULL,
                                      hot ? 4096 : 0,
                                      {0}};
    mbd_table *table = NULL;
    float out[2] = {0};
    mbd_status status = mbd_table_to(small_table(), gpu, &options, &table, &test_error);
    if (status == MBD_OK)
        status = mbd_gather(table, lookups.ids, NULL, out, &test_error);
    mbd_table_close(table);
    assert_true(status != MBD_OK || out[1] == 4);
    return status;
}

GPU_TEST(any_failure_leaks_nothing) {
    require_stand_in();
    static const char *const residences[] = {"device", "pinned", "registered"};
    for (size_t i = 0; i < LENGTH(residences); i++) {
        fake->calls_to_failure = INT32_MAX;
        EXPECT_OK(move_and_gather(residences[i]));
        const int64_t calls = INT32_MAX - fake->calls_to_failure, resources = fake->resources;
        /* The calls in the middle only repeat the trial of staging. */
        for (int64_t call = 1; call <= calls;
             call = call == 24 && calls > 40 ? calls - 10 : call + 1) {
            fake->calls_to_failure = call;
            const mbd_status status = move_and_gather(residences[i]);
            assert_true(status == MBD_OK || status == MBD_ERROR_MEMORY);
            assert_int_equal(fake->resources, resources);
        }
        fake->calls_to_failure = 0;
    }
    const mbd_device *second = NULL;
    const int64_t resources = fake->resources;
    for (int64_t call = 1; call <= 5; call++) {
        fake->calls_to_failure = call;
        EXPECT_ERROR(mbd_device_open("cuda:1", &second, &test_error), MBD_ERROR_MEMORY, "");
        assert_int_equal(fake->resources, resources);
    }
}

GPU_TEST(kernels_get_only_addresses_that_hold) {
    require_stand_in();
    const mbd_array array = mbd_matrix(on_gpu((float[]){1, 2}, 2 * sizeof(float)), MBD_F32, 2, 1);
    const mbd_wrap_options wrap = {.size = sizeof wrap, .device = gpu};
    mbd_table *table = NULL;
    fake->unready = array.data;
    EXPECT_OK(mbd_table_wrap(&array, &wrap, &table, &test_error));
    fake->unready = NULL;

    int32_t *id = room_for(MBD_I32, 1);
    *id = 1;
    enter_context();
    EXPECT_CUDA(DRIVER(cuMemHostRegister)(id, sizeof *id, CU_MEMHOSTREGISTER_DEVICEMAP));
    const mbd_queue queue = queue_with(0);
    const mbd_gather_options options = {.size = sizeof options, .queue = &queue};
    void *out = on_gpu(NULL, sizeof(float));
    EXPECT_OK(mbd_gather(table, mbd_ids32(id, 1), &options, out, &test_error));
    assert_memory_equal(from_gpu(out, sizeof(float)), &(float){2}, sizeof(float));
    fake->registers_elsewhere = true;
    EXPECT_ERROR(mbd_gather(table, mbd_ids32(id, 1), &options, out, &test_error),
                 MBD_ERROR_ARGUMENT, "cudaHostGetDevicePointer");
    fake->registers_elsewhere = false;
    EXPECT_CUDA(DRIVER(cuMemHostUnregister)(id));
    leave_context();
    mbd_table_close(table);
}

GPU_TEST(wrong_places_are_refused) {
    mbd_table *table = moved(small_table(), NULL), *made = NULL;
    const mbd_queue queue = queue_with(0);
    mbd_gather_options options = {.size = sizeof options, .queue = &queue};
    const mbd_ids on_host = mbd_ids32((int32_t[]){0}, 1), ids = ids_on_gpu(on_host);
    void *out = on_gpu(NULL, 16);
    EXPECT_ERROR(mbd_gather(table, on_host, &options, out, &test_error), MBD_ERROR_ARGUMENT,
                 "the ids must be on cuda:0");
    EXPECT_ERROR(mbd_gather(small_table(), ids, &options, out, &test_error), MBD_ERROR_ARGUMENT,
                 "the table is on the CPU");
    const mbd_array array = mbd_matrix(on_host.data, MBD_I32, 1, 1);
    const mbd_wrap_options wrap = {.size = sizeof wrap, .device = gpu};
    EXPECT_ERROR(mbd_table_wrap(&array, &wrap, &made, &test_error), MBD_ERROR_ARGUMENT,
                 "ordinary host memory");
    const mbd_gemv_options gemv = {.size = sizeof gemv, .queue = &queue};
    EXPECT_ERROR(mbd_gemv(table, (mbd_vectors){ids.data, 1, 2, MBD_F16}, &gemv, out, &test_error),
                 MBD_ERROR_ARGUMENT, "needs a workspace");
    void *huge = NULL;
    EXPECT_ERROR(mbd_device_allocate(gpu, INT64_C(1) << 44, &huge, &test_error), MBD_ERROR_MEMORY,
                 "out of memory on cuda:0");

    const mbd_device *second = NULL;
    if (mbd_device_open("cuda:1", &second, NULL) == MBD_OK) {
        EXPECT_OK(mbd_table_to(table, second, NULL, &made, &test_error));
        EXPECT_ERROR(mbd_gather(made, ids, &options, out, &test_error), MBD_ERROR_ARGUMENT,
                     "must be on cuda:1, not on cuda:0");
        float row[2];
        EXPECT_OK(mbd_gather(made, on_host, NULL, row, &test_error));
        assert_memory_equal(row, ((float[]){1, 2}), sizeof row);
        mbd_table_close(made);
    }
    options.slice = (mbd_slice){1, 2};
    EXPECT_ERROR(mbd_gather(table, ids, &options, out, &test_error), MBD_ERROR_UNSUPPORTED,
                 "slice");
    EXPECT_ERROR(mbd_table_convert(table, MBD_F16, NULL, &made, &test_error), MBD_ERROR_UNSUPPORTED,
                 "on cuda:0 cannot be converted");
    EXPECT_ERROR(mbd_table_pack(table, MBD_FOR_DISK, &made, &test_error), MBD_ERROR_UNSUPPORTED,
                 "cannot be packed");
    EXPECT_ERROR(mbd_table_join((const mbd_table *[]){table}, 1, &made, &test_error),
                 MBD_ERROR_UNSUPPORTED, "cannot be joined");
    mbd_table_close(table);
}

static void expect_refusal(mbd_move_options options, mbd_status status, const char *words) {
    mbd_table *table = NULL;
    options.size = sizeof options;
    options.option_count = options.options != NULL;
    EXPECT_ERROR(mbd_table_to(small_table(), gpu, &options, &table, &test_error), status, words);
    assert_null(table);
}

static bool cancel(void *context, uint64_t done, uint64_t total) {
    (void)context;
    return done < total;
}

GPU_TEST(wrong_names_and_options_are_refused) {
    static const char *const names[] = {
        "", "gpu", "cud", "cuda:", "cuda:-1", "cuda:0x", "cuda:99", "cuda:99999999999"};
    const mbd_device *device = NULL;
    for (size_t i = 0; i < LENGTH(names); i++)
        EXPECT_ERROR(mbd_device_open(names[i], &device, &test_error), MBD_ERROR_ARGUMENT,
                     "there is no");
    EXPECT_OK(mbd_device_open("cuda:0", &device, &test_error));
    assert_ptr_equal(device, gpu);

    const mbd_lookups lookups = {.size = sizeof lookups, .ids = mbd_ids32((int32_t[]){1}, 1)};
    expect_refusal((mbd_move_options){.options = &(mbd_device_option){"dpus", "2"}},
                   MBD_ERROR_ARGUMENT, "it has residence, staging");
    expect_refusal((mbd_move_options){.options = &(mbd_device_option){"residence", "wrapped"}},
                   MBD_ERROR_ARGUMENT, "device, pinned or registered");
    expect_refusal((mbd_move_options){.hot_bytes = 1}, MBD_ERROR_ARGUMENT, "needs both");
    expect_refusal((mbd_move_options){.hot_bytes = 1, .hot_lookups = &lookups}, MBD_ERROR_ARGUMENT,
                   "rows in host memory");
    expect_refusal((mbd_move_options){.progress = {cancel, NULL}}, MBD_ERROR_CANCELLED,
                   "cancelled");
}

int main(void) {
#define X(name) cmocka_unit_test_teardown(name, tidy_up),
    const struct CMUnitTest tests[] = {GPU_TESTS(X)};
    return cmocka_run_group_tests(tests, open_gpu, NULL);
}
