/* An open GPU: its context, its kernels and its memory. */
#ifndef MBD_CUDA_GPU_H
#define MBD_CUDA_GPU_H

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#include "device/backend.h"
#include "driver.h"
#include "kernels/plan.h"

/* What the message about a call's fault needs to know. Kernels carry only its number. */
typedef struct mbd_gpu_subject {
    int64_t rows;
    int64_t vocabulary;
    int64_t width; /* of x, or else of the result */
    int64_t format;
} mbd_gpu_subject;

enum { MBD_GPU_SUBJECT_BITS = 10, MBD_GPU_SUBJECTS = (1 << MBD_GPU_SUBJECT_BITS) - 1 };

/* Device memory on loan to one call, with a record of faults that no other call shares. */
typedef struct mbd_gpu_visit {
    struct mbd_gpu_visit *next; /* among those that are idle */
    mbd_cuda_fault *fault;      /* at the start of the allocation */
    int64_t bytes;              /* after the record */
} mbd_gpu_visit;

typedef struct mbd_gpu {
    int index;
    CUdevice device;
    CUcontext context; /* the primary one, which the CUDA runtime and so PyTorch also use */
    mbd_cuda_gpu limits;
    bool registers_read_only;
    int64_t most_pitch;
    CUmodule module;
    CUstream service; /* for the back end's own work; it waits for no other stream */

    mbd_cuda_fault *fault;    /* shared by all queued calls, and by the graphs that hold them */
    atomic_uint queued_calls; /* since the last wait */
    pthread_mutex_t report_lock;

    pthread_mutex_t lock; /* over the rest */
    mbd_gpu_visit *idle_visits;
    int64_t idle_bytes;
    mbd_gpu_subject subjects[MBD_GPU_SUBJECTS];
    bool subject_is_set[MBD_GPU_SUBJECTS];

    CUfunction kernels[];
} mbd_gpu;

/* gpu.c */

mbd_status mbd_gpu_count(int *count, mbd_error *error);
mbd_status mbd_gpu_open(const mbd_host *host, int index, mbd_device_info *info, void **device,
                        mbd_error *error);

/* What must be put back when a call leaves a GPU. */
typedef struct mbd_gpu_scope {
    bool pushed;
    bool relaxed;
    CUstreamCaptureMode mode;
} mbd_gpu_scope;

/* Allocating, freeing or waiting would spoil a capture on any stream, by any thread, unless this
 * thread is in the relaxed mode meanwhile. */
typedef enum mbd_gpu_intent { MBD_GPU_TO_QUEUE, MBD_GPU_TO_MANAGE } mbd_gpu_intent;

mbd_status mbd_gpu_enter(const mbd_gpu *gpu, mbd_gpu_intent intent, mbd_gpu_scope *scope,
                         mbd_error *error);
void mbd_gpu_leave(mbd_gpu_scope *scope);

#define MBD_GPU_SCOPE(name) __attribute__((cleanup(mbd_gpu_leave))) mbd_gpu_scope name = {0}

/* Makes the GPU's context current until the end of the block. */
#define MBD_GPU_ENTER(gpu, intent, error) \
    MBD_GPU_SCOPE(entered);               \
    MBD_TRY(mbd_gpu_enter(gpu, intent, &entered, error))

/* Fails, and leaves the capture whole, if the stream is being captured. The GPU must be entered. */
mbd_status mbd_gpu_require_live(CUstream stream, const char *what, mbd_error *error);

/* Queues a plan's kernels. */
mbd_status mbd_gpu_launch(const mbd_gpu *gpu, const mbd_launch *launch, mbd_cuda_plan *plan,
                          mbd_error *error);

/* memory.c: the functions of mbd_device_memory */

mbd_status mbd_gpu_check(void *device, void *stream, const char *name, const void *data,
                         mbd_error *error);
mbd_status mbd_gpu_allocate(void *device, int64_t bytes, void **memory, mbd_error *error);
void mbd_gpu_free(void *device, void *memory);
mbd_status mbd_gpu_write(void *device, void *stream, void *to, const void *from, int64_t bytes,
                         mbd_error *error);
mbd_status mbd_gpu_read(void *device, void *stream, void *to, mbd_device_rows from, int64_t rows,
                        int64_t row_bytes, mbd_error *error);
mbd_status mbd_gpu_begin(void *device, int64_t bytes, mbd_launch *launch, void **memory,
                         mbd_error *error);
void mbd_gpu_end(void *device, const mbd_launch *launch);

/* Copies to the GPU on its service stream, and waits. */
mbd_status mbd_gpu_upload(mbd_gpu *gpu, void *to, const void *from, int64_t bytes,
                          mbd_error *error);

/* What the driver knows about an address. `type` is 0 for ordinary host memory. */
typedef struct mbd_gpu_address {
    unsigned type;
    unsigned managed;
    int ordinal;
    CUdeviceptr for_kernels; /* of the current context */
} mbd_gpu_address;

mbd_status mbd_gpu_identify(const void *data, mbd_gpu_address *address, mbd_error *error);

/* faults.c */

/* Where a call's kernels are to record a fault. */
mbd_cuda_report mbd_gpu_report_for(mbd_gpu *gpu, const mbd_launch *launch, mbd_gpu_subject subject);

/* The GPU must be entered. */
mbd_status mbd_gpu_clear_fault(mbd_cuda_fault *fault, CUstream stream, mbd_error *error);

mbd_status mbd_gpu_wait(void *device, const mbd_launch *launch, mbd_error *error);
mbd_status mbd_gpu_wait_all(void *device, mbd_error *error);
mbd_status mbd_gpu_mark(void *device, void *stream, void **marker, mbd_error *error);
mbd_status mbd_gpu_reach(void *device, void *marker, mbd_error *error);
mbd_status mbd_gpu_report(void *device, mbd_error *error);

#endif
