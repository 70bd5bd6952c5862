/* The GPU's memory: allocating, copying, and lending it to calls whose arrays are on the host. */
#include <stdlib.h>

#include "gpu.h"

enum {
    LEAST_VISIT = 1 << 20,
    /* Freeing waits for the whole GPU, so this much is kept for the next calls. */
    MOST_IDLE = 128 << 20,
};

mbd_status mbd_gpu_identify(const void *data, mbd_gpu_address *address, mbd_error *error) {
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    void *values[] = {&address->type, &address->managed, &address->ordinal, &address->for_kernels};
    *address = (mbd_gpu_address){0};
    /* Unlike the call for one attribute, this one succeeds for an address that CUDA never gave. */
    return mbd_cuda_status(
        cuda.cuPointerGetAttributes(MBD_COUNT(names), names, values, mbd_cuda_address(data)),
        "identify an address", error);
}

mbd_status mbd_gpu_check(void *device, void *stream, const char *name, const void *data,
                         mbd_error *error) {
    const mbd_gpu *gpu = device;
    MBD_GPU_ENTER(gpu, MBD_GPU_TO_QUEUE, error);
    mbd_gpu_address address;
    MBD_TRY(mbd_gpu_identify(data, &address, error));
    if (address.type == CU_MEMORYTYPE_DEVICE && !address.managed && address.ordinal != gpu->index)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%s must be on cuda:%d, not on cuda:%d", name,
                        gpu->index, address.ordinal);
    /* Some systems give registered memory a second address, and kernels can follow only that. */
    if (address.type == CU_MEMORYTYPE_HOST && address.for_kernels != mbd_cuda_address(data))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "%s must be at an address that cuda:%d can follow: for this registered "
                        "memory, that is the one from cudaHostGetDevicePointer",
                        name, gpu->index);
    /* What a graph allocates for itself has an address before it has any memory. */
    if (address.type || (data && mbd_gpu_require_live(stream, name, NULL) == MBD_ERROR_ARGUMENT))
        return MBD_OK;
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                    "%s must be on cuda:%d, or in pinned memory, not in ordinary host memory", name,
                    gpu->index);
}

mbd_status mbd_gpu_allocate(void *device, int64_t bytes, void **memory, mbd_error *error) {
    const mbd_gpu *gpu = device;
    MBD_GPU_ENTER(gpu, MBD_GPU_TO_MANAGE, error);
    CUdeviceptr address = 0;
    const CUresult result = cuda.cuMemAlloc(&address, (size_t)mbd_max(bytes, 1));
    size_t available = 0, total = 0;
    if (result == CUDA_ERROR_OUT_OF_MEMORY && cuda.cuMemGetInfo(&available, &total) == CUDA_SUCCESS)
        return MBD_FAIL(error, MBD_ERROR_MEMORY,
                        "out of memory on cuda:%d: could not allocate %" PRId64
                        " bytes, with %zu of %zu free",
                        gpu->index, bytes, available, total);
    MBD_TRY(mbd_cuda_status(result, "allocate memory", error));
    *memory = mbd_cuda_pointer(address);
    return MBD_OK;
}

void mbd_gpu_free(void *device, void *memory) {
    MBD_GPU_SCOPE(scope);
    if (memory && mbd_gpu_enter(device, MBD_GPU_TO_MANAGE, &scope, NULL) == MBD_OK)
        (void)cuda.cuMemFree(mbd_cuda_address(memory));
}

mbd_status mbd_gpu_write(void *device, void *stream, void *to, const void *from, int64_t bytes,
                         mbd_error *error) {
    MBD_GPU_ENTER(device, MBD_GPU_TO_MANAGE, error);
    MBD_TRY(mbd_gpu_require_live(stream, "a copy from the host", error));
    return mbd_cuda_status(
        cuda.cuMemcpyAsync(mbd_cuda_address(to), mbd_cuda_address(from), (size_t)bytes, stream),
        "copy to the GPU", error);
}

mbd_status mbd_gpu_upload(mbd_gpu *gpu, void *to, const void *from, int64_t bytes,
                          mbd_error *error) {
    MBD_GPU_ENTER(gpu, MBD_GPU_TO_MANAGE, error);
    MBD_TRY(mbd_gpu_write(gpu, gpu->service, to, from, bytes, error));
    return mbd_cuda_status(cuda.cuStreamSynchronize(gpu->service), "copy to the GPU", error);
}

static CUresult copy_rows(const mbd_gpu *gpu, CUstream stream, uint8_t *to, mbd_device_rows from,
                          int64_t rows, int64_t row_bytes) {
    if (rows == 1 || from.stride == row_bytes)
        return cuda.cuMemcpyAsync(mbd_cuda_address(to), mbd_cuda_address(from.data),
                                  (size_t)(rows * row_bytes), stream);
    const CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                .srcDevice = mbd_cuda_address(from.data),
                                .srcPitch = (size_t)from.stride,
                                .dstMemoryType = CU_MEMORYTYPE_HOST,
                                .dstHost = to,
                                .dstPitch = (size_t)row_bytes,
                                .WidthInBytes = (size_t)row_bytes,
                                .Height = (size_t)rows};
    if (from.stride > row_bytes && from.stride <= gpu->most_pitch)
        return cuda.cuMemcpy2DAsync(&copy, stream);
    CUresult result = CUDA_SUCCESS;
    for (int64_t row = 0; row < rows && result == CUDA_SUCCESS; row++)
        result = cuda.cuMemcpyAsync(mbd_cuda_address(to + row * row_bytes),
                                    copy.srcDevice + (CUdeviceptr)(row * from.stride),
                                    (size_t)row_bytes, stream);
    return result;
}

mbd_status mbd_gpu_read(void *device, void *stream, void *to, mbd_device_rows from, int64_t rows,
                        int64_t row_bytes, mbd_error *error) {
    MBD_GPU_ENTER(device, MBD_GPU_TO_MANAGE, error);
    MBD_TRY(mbd_gpu_require_live(stream, "a copy to the host", error));
    const CUresult queued = copy_rows(device, stream, to, from, rows, row_bytes);
    /* After a failure too, so that nothing is written to `to` later. */
    const CUresult done = cuda.cuStreamSynchronize(stream);
    return mbd_cuda_status(queued == CUDA_SUCCESS ? done : queued, "copy from the GPU", error);
}

/* Takes the idle visit that fits most closely, if any is large enough. */
static mbd_gpu_visit *take_idle(mbd_gpu *gpu, int64_t bytes) {
    (void)pthread_mutex_lock(&gpu->lock);
    mbd_gpu_visit **best = NULL;
    for (mbd_gpu_visit **link = &gpu->idle_visits; *link; link = &(*link)->next)
        if ((*link)->bytes >= bytes && (!best || (*link)->bytes < (*best)->bytes))
            best = link;
    mbd_gpu_visit *visit = best ? *best : NULL;
    if (visit) {
        *best = visit->next;
        gpu->idle_bytes -= visit->bytes;
    }
    (void)pthread_mutex_unlock(&gpu->lock);
    return visit;
}

static bool keep_idle(mbd_gpu *gpu, mbd_gpu_visit *visit) {
    (void)pthread_mutex_lock(&gpu->lock);
    const bool fits = gpu->idle_bytes + visit->bytes <= MOST_IDLE;
    if (fits) {
        visit->next = gpu->idle_visits;
        gpu->idle_visits = visit;
        gpu->idle_bytes += visit->bytes;
    }
    (void)pthread_mutex_unlock(&gpu->lock);
    return fits;
}

/* Sizes double, so that growing calls leave few visits behind. */
static mbd_status make_visit(mbd_gpu *gpu, int64_t bytes, mbd_gpu_visit **made, mbd_error *error) {
    mbd_gpu_visit *visit = malloc(sizeof *visit);
    if (!visit)
        return MBD_FAIL_MEMORY(error, sizeof *visit);
    visit->bytes = bytes > MOST_IDLE / 2 ? mbd_min(bytes, INT64_MAX / 2) : LEAST_VISIT;
    while (visit->bytes < bytes && visit->bytes < MOST_IDLE / 2)
        visit->bytes *= 2;
    const mbd_status status =
        mbd_gpu_allocate(gpu, MBD_DEVICE_ALIGNMENT + visit->bytes, (void **)&visit->fault, error);
    if (status == MBD_OK)
        *made = visit;
    else
        free(visit);
    return status;
}

mbd_status mbd_gpu_begin(void *device, int64_t bytes, mbd_launch *launch, void **memory,
                         mbd_error *error) {
    mbd_gpu *gpu = device;
    MBD_GPU_ENTER(gpu, MBD_GPU_TO_MANAGE, error);
    MBD_TRY(mbd_gpu_require_live(launch->stream, "a call with arrays in host memory", error));
    mbd_gpu_visit *visit = take_idle(gpu, bytes);
    if (!visit)
        MBD_TRY(make_visit(gpu, bytes, &visit, error));
    launch->visit = visit;
    *memory = (uint8_t *)visit->fault + MBD_DEVICE_ALIGNMENT;
    const mbd_status status = mbd_gpu_clear_fault(visit->fault, launch->stream, error);
    if (status != MBD_OK)
        mbd_gpu_end(gpu, launch);
    return status;
}

void mbd_gpu_end(void *device, const mbd_launch *launch) {
    mbd_gpu_visit *visit = launch->visit;
    MBD_GPU_SCOPE(scope);
    /* A call that failed midway may have left work on its stream. */
    if (mbd_gpu_enter(device, MBD_GPU_TO_MANAGE, &scope, NULL) == MBD_OK &&
        cuda.cuStreamSynchronize(launch->stream) == CUDA_SUCCESS && keep_idle(device, visit))
        return;
    mbd_gpu_free(device, visit->fault);
    free(visit);
}
