/* NVIDIA's driver, which is loaded at run time so that nothing links to it. */
#ifndef MBD_CUDA_DRIVER_H
#define MBD_CUDA_DRIVER_H

#include <cudaTypedefs.h>

#include "base/arith.h"
#include "base/error.h"

/* X(function, the suffix of its symbol, the version of CUDA that brought that symbol). cuda.h would
 * choose the newest symbols, some of which the earlier drivers of its own major version lack. None
 * is a _ptsz form, so the stream NULL is the legacy default stream. */
#define MBD_CUDA_FUNCTIONS(X)                       \
    X(cuInit, "", 2000)                             \
    X(cuGetErrorName, "", 6000)                     \
    X(cuGetErrorString, "", 6000)                   \
    X(cuDeviceGetCount, "", 2000)                   \
    X(cuDeviceGet, "", 2000)                        \
    X(cuDeviceGetName, "", 2000)                    \
    X(cuDeviceGetAttribute, "", 2000)               \
    X(cuDeviceTotalMem, "_v2", 3020)                \
    X(cuDevicePrimaryCtxRetain, "", 7000)           \
    X(cuDevicePrimaryCtxRelease, "_v2", 11000)      \
    X(cuCtxGetCurrent, "", 4000)                    \
    X(cuCtxPushCurrent, "_v2", 4000)                \
    X(cuCtxPopCurrent, "_v2", 4000)                 \
    X(cuCtxSynchronize, "", 2000)                   \
    X(cuThreadExchangeStreamCaptureMode, "", 10010) \
    X(cuModuleLoadData, "", 2000)                   \
    X(cuModuleUnload, "", 2000)                     \
    X(cuModuleGetFunction, "", 2000)                \
    X(cuFuncSetAttribute, "", 9000)                 \
    X(cuLaunchKernel, "", 4000)                     \
    X(cuStreamCreate, "", 2000)                     \
    X(cuStreamDestroy, "_v2", 4000)                 \
    X(cuStreamIsCapturing, "", 10000)               \
    X(cuStreamSynchronize, "", 2000)                \
    X(cuEventCreate, "", 2000)                      \
    X(cuEventDestroy, "_v2", 4000)                  \
    X(cuEventRecord, "", 2000)                      \
    X(cuEventSynchronize, "", 2000)                 \
    X(cuEventElapsedTime, "", 2000)                 \
    X(cuMemGetInfo, "_v2", 3020)                    \
    X(cuMemAlloc, "_v2", 3020)                      \
    X(cuMemFree, "_v2", 3020)                       \
    X(cuMemHostAlloc, "", 2020)                     \
    X(cuMemFreeHost, "", 2000)                      \
    X(cuMemHostRegister, "_v2", 6050)               \
    X(cuMemHostUnregister, "", 4000)                \
    X(cuMemHostGetDevicePointer, "_v2", 3020)       \
    X(cuMemcpyAsync, "", 4000)                      \
    X(cuMemcpy2DAsync, "_v2", 3020)                 \
    X(cuMemsetD8Async, "", 3020)                    \
    X(cuPointerGetAttributes, "", 7000)

typedef struct mbd_cuda_driver {
#define X(function, suffix, since)                                             \
    _Static_assert((since) <= 12000, "not every driver for CUDA 12 has this"); \
    PFN_##function##_v##since function;
    MBD_CUDA_FUNCTIONS(X)
#undef X
} mbd_cuda_driver;

/* Filled in once mbd_cuda_start has succeeded. */
extern mbd_cuda_driver cuda;

/* Loads and initialises the driver, unless that has been done. Not for several threads at once. */
mbd_status mbd_cuda_start(mbd_error *error);

/* Fails in the child of a process that had started the driver, where no call to it may be made. */
mbd_status mbd_cuda_require_own_process(mbd_error *error);

/* Records a failed call of the driver's. `action` continues "CUDA could not". */
__attribute__((cold)) void mbd_cuda_explain(CUresult result, const char *action, mbd_error *error);

MBD_INLINE mbd_status mbd_cuda_status(CUresult result, const char *action, mbd_error *error) {
    if (result == CUDA_SUCCESS)
        return MBD_OK;
    mbd_cuda_explain(result, action, error);
    return result == CUDA_ERROR_OUT_OF_MEMORY ? MBD_ERROR_MEMORY : MBD_ERROR_DEVICE;
}

#define CUDA_TRY(call, action, error) MBD_TRY(mbd_cuda_status(cuda.call, action, error))

/* With unified addressing, the driver's addresses and the host's pointers are the same numbers. */
MBD_INLINE CUdeviceptr mbd_cuda_address(const void *pointer) {
    return (CUdeviceptr)(uintptr_t)pointer;
}

MBD_INLINE void *mbd_cuda_pointer(CUdeviceptr address) {
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

#endif
