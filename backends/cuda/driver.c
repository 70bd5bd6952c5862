#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>

mbd_cuda_driver cuda;

static bool started;
static bool forked;

static void note_fork(void) {
    forked = true;
}

mbd_status mbd_cuda_require_own_process(mbd_error *error) {
    if (forked)
        return MBD_FAIL(error, MBD_ERROR_DEVICE,
                        "CUDA cannot be used in a process forked from one that has used it: start "
                        "this one afresh, as multiprocessing's 'spawn' does");
    return MBD_OK;
}

static const char *advice_for(CUresult result) {
    switch (result) {
    case CUDA_ERROR_NOT_INITIALIZED:
        return "; a process forked from one that has used CUDA cannot use it";
    case CUDA_ERROR_NO_DEVICE:
        return "; see that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it";
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        return "; update the NVIDIA driver, or build membound for this GPU";
    case CUDA_ERROR_INVALID_HANDLE:
        return "; the stream must be one of the same GPU's";
    default:
        return "";
    }
}

void mbd_cuda_explain(CUresult result, const char *action, mbd_error *error) {
    const char *name = NULL;
    const char *meaning = NULL;
    (void)cuda.cuGetErrorName(result, &name);
    (void)cuda.cuGetErrorString(result, &meaning);
    mbd_error_set(error, result == CUDA_ERROR_OUT_OF_MEMORY ? MBD_ERROR_MEMORY : MBD_ERROR_DEVICE,
                  0, "CUDA could not %s: %s (%s, %d)%s", action, meaning ? meaning : "an error",
                  name ? name : "unknown", (int)result, advice_for(result));
}

static mbd_status find(void *library, const char *symbol, void *function, mbd_error *error) {
    void *address = dlsym(library, symbol);
    memcpy(function, (const void *)&address, sizeof address);
    return address ? MBD_OK
                   : MBD_FAIL(error, MBD_ERROR_DEVICE,
                              "the NVIDIA driver is too old for this build: it has no %s", symbol);
}

/* Kernels from one major version of the toolkit load on any driver of that version or later. */
static mbd_status check_version(void *library, mbd_error *error) {
    PFN_cuDriverGetVersion_v2020 get_version = NULL;
    int version = 0;
    MBD_TRY(find(library, "cuDriverGetVersion", (void *)&get_version, error));
    if (get_version(&version) != CUDA_SUCCESS)
        return MBD_FAIL(error, MBD_ERROR_DEVICE,
                        "libcuda.so.1 gives no version: it may be the toolkit's stub, and not the "
                        "NVIDIA driver");
    if (version / 1000 < CUDA_VERSION / 1000)
        return MBD_FAIL(error, MBD_ERROR_DEVICE,
                        "the NVIDIA driver is for CUDA %d.%d, but this build needs CUDA %d or "
                        "later: update the driver, or build membound with an older toolkit",
                        version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
    return MBD_OK;
}

mbd_status mbd_cuda_start(mbd_error *error) {
    if (started)
        return mbd_cuda_require_own_process(error);
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return MBD_FAIL(error, MBD_ERROR_DEVICE,
                        "CUDA needs the NVIDIA driver, and none was found (%s)", dlerror());
    MBD_TRY(check_version(library, error));
#define X(function, suffix, since) \
    MBD_TRY(find(library, #function suffix, (void *)&cuda.function, error));
    MBD_CUDA_FUNCTIONS(X)
#undef X
    CUDA_TRY(cuInit(0), "start", error);
    if (pthread_atfork(NULL, NULL, note_fork) != 0)
        return MBD_FAIL(error, MBD_ERROR_MEMORY, "out of memory: could not watch for forks");
    started = true;
    return MBD_OK;
}
