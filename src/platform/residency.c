#include "platform/residency.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static int64_t within_page(const uint8_t *address) {
    return (int64_t)((uintptr_t)address % (uintptr_t)getpagesize());
}

static struct rusage usage_of_thread(void) {
    struct rusage usage = {0};
    (void)getrusage(RUSAGE_THREAD, &usage);
    return usage;
}

void mbd_request_pages(const uint8_t *start, int64_t bytes) {
    (void)madvise((void *)(start - within_page(start)), (size_t)(bytes + within_page(start)),
                  MADV_WILLNEED);
}

bool mbd_request_pages_if_absent(const uint8_t *start, int64_t bytes) {
    unsigned char resident = 1;
    (void)mincore((void *)(start - within_page(start)), 1, &resident);
    /* mincore calls every page of a file resident unless the caller could write to that file. A
     * read that the request starts is then the only sign. */
    const long blocks = usage_of_thread().ru_inblock;
    mbd_request_pages(start, bytes);
    return !(resident & 1) || usage_of_thread().ru_inblock != blocks;
}

bool mbd_thread_has_faulted(void) {
    static _Thread_local long known;
    const long before = known;
    known = usage_of_thread().ru_majflt;
    return known != before;
}
