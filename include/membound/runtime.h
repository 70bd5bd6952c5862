/* Threads, instruction sets, and facts about this machine and this build. */
#ifndef MEMBOUND_RUNTIME_H
#define MEMBOUND_RUNTIME_H

#include <membound/format.h>

MBD_BEGIN_DECLS

#define MBD_VERSION "0.1.0"

/* The version of the library that is running. */
MBD_API const char *mbd_version(void);

#define MBD_MAX_THREADS 1024

/* Sets the most threads that one call may use, for the whole process. 0 restores the default:
 * OpenMP's count, lowered to the cgroup's CPU quota. Results never depend on it. */
MBD_API mbd_status mbd_set_threads(int threads, mbd_error *error);
MBD_API int mbd_threads(void);

/* Replaces OpenMP. `run` must call task(job, i) once for each i below `count`, on any threads and
 * in any order, and return when all have finished. `count` never exceeds mbd_threads(). */
typedef struct mbd_executor {
    void (*run)(void *context, int count, void (*task)(void *job, int index), void *job);
    void *context;
} mbd_executor;

/* The executor is not copied, and must outlive the calls that use it. NULL restores OpenMP. */
MBD_API void mbd_set_executor(const mbd_executor *executor);

/* For an engine with its own threads: `count` calls with the same arguments and index 0 to
 * count - 1 together do one operation. Each runs on its caller's thread alone and writes only its
 * own part of the output. A count of 0 means the whole operation, on the library's threads. */
typedef struct mbd_slice {
    int index;
    int count;
} mbd_slice;

/* The instruction set that new tables will use, such as "avx2" or "scalar". It is the best that
 * the CPU has, unless the environment variable MEMBOUND_ISA or mbd_set_isa names another. */
MBD_API const char *mbd_isa(void);

/* Applies to tables made afterwards. NULL restores the best. */
MBD_API mbd_status mbd_set_isa(const char *name, mbd_error *error);

/* One format's kernels for one instruction set. Formats with no variant of their own are decoded
 * by the scalar codec and then run on the f32 kernels. */
typedef struct mbd_variant {
    const char *isa;
    mbd_format format;
    bool available; /* this CPU can run it */
} mbd_variant;

/* Lists the variants in this build: returns false when `index` is past the last. */
MBD_API bool mbd_variant_at(size_t index, mbd_variant *variant);

/* A size is 0, and a string empty, where the system does not say. */
typedef struct mbd_machine {
    char cpu[96];
    int cpus; /* that this process may use, after affinity and quota */
    int64_t memory_bytes;
    int64_t cache_bytes[3]; /* L1 data, L2 and L3, as one core sees them */
    char huge_pages[16];    /* the kernel's mode: "always", "madvise" or "never" */
    const char *compiler;
    const char *disk_reads; /* how tables under a cap are read: "io_uring" or "threads" */
    const char *missing;    /* the optional libraries that this build lacks */
} mbd_machine;

MBD_API void mbd_machine_describe(mbd_machine *machine);

MBD_END_DECLS
#endif
