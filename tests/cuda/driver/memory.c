/* The stand-in's memory, and copies. */
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

typedef enum region_kind { ON_GPU, PINNED, REGISTERED } region_kind;

typedef struct region {
    struct region *next;
    region_kind kind;
    CUcontext context;
    uint8_t *start;
    size_t bytes;
    uint8_t *pages; /* NULL when registered */
    size_t page_bytes;
} region;

enum { ALIGNMENT = 256, MOST_JUNK = 64 << 10 };

static region *regions;

static void *pointer_to(CUdeviceptr address) {
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static bool holds(const region *in, const void *data) {
    return (uintptr_t)data - (uintptr_t)in->start < in->bytes;
}

static region *region_of(const void *data) {
    region *found = regions;
    while (found && !holds(found, data))
        found = found->next;
    return found;
}

bool is_reachable(CUcontext context, const void *data) {
    const region *found = region_of(data);
    return found && (found->kind != ON_GPU || found->context == context);
}

static void protect(CUcontext context, int access) {
    for (const region *each = regions; each; each = each->next)
        if (each->kind == ON_GPU && (!context || each->context == context))
            (void)mprotect(each->pages, each->page_bytes, access);
}

void expose(CUcontext context) {
    protect(context, PROT_READ | PROT_WRITE);
}

void conceal(CUcontext context) {
    protect(context, PROT_NONE);
}

static region *add_region(region_kind kind, void *start, size_t bytes) {
    region *made = must_allocate(sizeof *made);
    *made = (region){regions, kind, current_context(), start, bytes, NULL, 0};
    state.resources++;
    return regions = made;
}

/* It begins with junk, and ends as near to a guard page as its alignment allows. */
static region *allocate(region_kind kind, size_t bytes) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t page_bytes = (bytes + page - 1) / page * page;
    uint8_t *all = mmap(NULL, page_bytes + 2 * page, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (all == MAP_FAILED || mprotect(all + page, page_bytes, PROT_READ | PROT_WRITE) != 0)
        misuse("it cannot map memory");
    region *made =
        add_region(kind, all + page + (page_bytes - bytes) / ALIGNMENT * ALIGNMENT, bytes);
    made->pages = all + page;
    made->page_bytes = page_bytes;
    memset(made->start, 0xa5, bytes < MOST_JUNK ? bytes : MOST_JUNK);
    if (kind == ON_GPU)
        (void)mprotect(made->pages, page_bytes, PROT_NONE);
    return made;
}

static void refuse_pointer_into(const void *pointer, const void *gone) {
    if (holds(gone, pointer))
        misuse("host memory was given up while queued work still needs it");
}

static void refuse_work_on(const operation *work, const void *gone) {
    for_each_pointer(work, refuse_pointer_into, gone);
}

/* Its addresses are never used again, so any later access faults. */
static CUresult release(const void *start, region_kind kind) {
    region **link = &regions;
    while (*link && ((*link)->start != start || (*link)->kind != kind))
        link = &(*link)->next;
    region *gone = *link;
    if (!gone)
        misuse("memory was given up that is not there, or is of another kind");
    if (kind == ON_GPU) {
        drain_context(gone->context);
        gone->context->used_bytes -= gone->bytes;
    }
    for_each_queued(refuse_work_on, gone);
    if (gone->pages)
        (void)mmap(gone->pages, gone->page_bytes, PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
    *link = gone->next;
    free(gone);
    state.resources--;
    return CUDA_SUCCESS;
}

static size_t total_bytes(void) {
    return (size_t)setting("STAND_IN_MEMORY", 1 << 30);
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    CALL(NEEDS_CONTEXT);
    *total = total_bytes();
    *available = *total - current_context()->used_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    CALL(NEEDS_CONTEXT | MAY_FAIL | UNSAFE);
    REQUIRE(bytes > 0, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(bytes <= total_bytes() - current_context()->used_bytes, CUDA_ERROR_OUT_OF_MEMORY);
    current_context()->used_bytes += bytes;
    *address = (uintptr_t)allocate(ON_GPU, bytes)->start;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    CALL(NEEDS_CONTEXT | UNSAFE);
    return release(pointer_to(address), ON_GPU);
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    CALL(NEEDS_CONTEXT | MAY_FAIL | UNSAFE);
    REQUIRE(bytes > 0 && flags & CU_MEMHOSTALLOC_DEVICEMAP, CUDA_ERROR_INVALID_VALUE);
    *memory = allocate(PINNED, bytes)->start;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory) {
    CALL(NEEDS_CONTEXT | UNSAFE);
    return release(memory, PINNED);
}

/* It asks more than a real driver may: two registrations cannot even share a page. */
CUresult cuMemHostRegister(void *start, size_t bytes, unsigned flags) {
    CALL(NEEDS_CONTEXT | MAY_FAIL | UNSAFE);
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    const uintptr_t first = (uintptr_t)start / page, last = ((uintptr_t)start + bytes - 1) / page;
    REQUIRE(start && bytes > 0 && flags & CU_MEMHOSTREGISTER_DEVICEMAP, CUDA_ERROR_INVALID_VALUE);
    for (const region *other = regions; other; other = other->next)
        REQUIRE(last < (uintptr_t)other->start / page ||
                    ((uintptr_t)other->start + other->bytes - 1) / page < first,
                CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    REQUIRE(msync(pointer_to(first * page), (last - first + 1) * page, MS_ASYNC) == 0,
            CUDA_ERROR_INVALID_VALUE);
    (void)add_region(REGISTERED, start, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *start) {
    CALL(NEEDS_CONTEXT | UNSAFE);
    return release(start, REGISTERED);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *data, unsigned flags) {
    CALL(NEEDS_CONTEXT | MAY_FAIL);
    const region *found = region_of(data);
    REQUIRE(flags == 0 && found && found->kind != ON_GPU, CUDA_ERROR_INVALID_VALUE);
    *address = (uintptr_t)data;
    return CUDA_SUCCESS;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): cuda.h declares it so. */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *names, void **values,
                                CUdeviceptr address) {
    CALL(NEEDS_INIT | MAY_FAIL);
    const region *found = region_of(pointer_to(address));
    for (unsigned i = 0; i < count; i++) {
        if (names[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)values[i] = !found                  ? 0
                                     : found->kind == ON_GPU ? CU_MEMORYTYPE_DEVICE
                                                             : CU_MEMORYTYPE_HOST;
        else if (names[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)values[i] = found ? (int)(found->context - contexts) : CU_DEVICE_INVALID;
        else if (names[i] == CU_POINTER_ATTRIBUTE_BUFFER_ID)
            *(unsigned long long *)values[i] = (uintptr_t)found;
        else if (names[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
            *(CUdeviceptr *)values[i] = !is_reachable(current_context(), pointer_to(address)) ? 0
                                        : found->kind == REGISTERED && state.registers_elsewhere
                                            ? ~address
                                            : address;
        else if (names[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED)
            *(bool *)values[i] = false;
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

static void run_copy(const operation *work, CUcontext context) {
    const __typeof__(work->copy) *copy = &work->copy;
    (void)context;
    expose(NULL);
    for (size_t row = 0; row < copy->height; row++) {
        uint8_t *to = copy->to + row * copy->to_pitch;
        if (copy->from)
            memcpy(to, copy->from + row * copy->from_pitch, copy->width);
        else
            memset(to, copy->fill, copy->width);
    }
    conceal(NULL);
    free(copy->snapshot);
}

/* A range lies in one region, or else is pageable from end to end. */
static CUresult classify(const uint8_t *start, size_t bytes, bool *pageable) {
    const region *first = region_of(start);
    *pageable = !first;
    return start && first == region_of(start + bytes - 1) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Only a pageable source is read at once. A target is never written before a wait. */
static CUresult queue_copy(operation work, CUstream stream) {
    __typeof__(work.copy) *copy = &work.copy;
    const size_t from_bytes = (copy->height - 1) * copy->from_pitch + copy->width;
    bool to_pageable = false, from_pageable = false;
    if (copy->width == 0 || copy->height == 0)
        return CUDA_SUCCESS;
    TRY(classify(copy->to, (copy->height - 1) * copy->to_pitch + copy->width, &to_pageable));
    if (copy->from)
        TRY(classify(copy->from, from_bytes, &from_pageable));
    REQUIRE(copy->from || !to_pageable, CUDA_ERROR_INVALID_VALUE);
    if (to_pageable || from_pageable)
        TRY(refuse_if_captured(stream));
    if (from_pageable)
        copy->from = copy->snapshot = memcpy(must_allocate(from_bytes), copy->from, from_bytes);
    work.run = run_copy;
    const CUresult result = enqueue(stream, work);
    if (result != CUDA_SUCCESS)
        free(copy->snapshot);
    return result;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    CALL(NEEDS_CONTEXT | MAY_FAIL);
    REQUIRE(from, CUDA_ERROR_INVALID_VALUE);
    return queue_copy(
        (operation){.copy = {pointer_to(to), pointer_to(from), .width = bytes, .height = 1}},
        stream);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream) {
    CALL(NEEDS_CONTEXT | MAY_FAIL);
    const size_t width = copy->WidthInBytes;
    REQUIRE(copy->srcMemoryType == CU_MEMORYTYPE_UNIFIED &&
                copy->dstMemoryType == CU_MEMORYTYPE_HOST,
            CUDA_ERROR_NOT_SUPPORTED);
    REQUIRE(copy->srcPitch >= width && copy->dstPitch >= width && copy->srcPitch <= MOST_PITCH &&
                copy->dstPitch <= MOST_PITCH,
            CUDA_ERROR_INVALID_VALUE);
    return queue_copy(
        (operation){.copy = {copy->dstHost, pointer_to(copy->srcDevice), copy->dstPitch,
                             copy->srcPitch, width, .height = copy->Height}},
        stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    CALL(NEEDS_CONTEXT | MAY_FAIL);
    return queue_copy(
        (operation){.copy = {pointer_to(to), .width = count, .height = 1, .fill = value}}, stream);
}
