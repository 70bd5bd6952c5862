#include "tier/pagemap.h"

#include <sys/ioctl.h>
#include <unistd.h>

bool mbd_pagemap_read(int pagemap, uint64_t start, uint64_t end, int64_t page_bytes,
                      mbd_page_run *run) {
    enum { SWAPPED_BIT = 62, GUARD_BIT = 58 }; /* a guard region has no pages, but sets both */
    run->start = start;
    run->page_bytes = page_bytes;
    run->count = (end - start) / (uint64_t)page_bytes;
    run->own = run->copies = run->shared = run->swapped = 0;
    const size_t bytes = run->count * sizeof *run->entries;
    const uint64_t first = start / (uint64_t)sysconf(_SC_PAGESIZE);
    if (run->count > MBD_MOST_PAGES ||
        pread(pagemap, run->entries, bytes, (off_t)(first * sizeof *run->entries)) !=
            (ssize_t)bytes)
        return false;
    for (size_t i = 0; i < run->count; i++) {
        const uint64_t entry = run->entries[i];
        run->own += mbd_page_is_own(entry);
        run->copies += mbd_page_is_copy(entry);
        run->shared += mbd_page_is_present(entry) && !mbd_page_is_own(entry);
        run->swapped += (entry >> SWAPPED_BIT & 1) && !(entry >> GUARD_BIT & 1);
    }
    return true;
}

/* The argument of PAGEMAP_SCAN, which is newer than many systems' headers. */
typedef struct scan_request {
    uint64_t size, flags;
    uint64_t start, end, stopped_at;
    uint64_t results, result_capacity, most_pages;
    uint64_t inverted, required, any_of, reported;
} scan_request;

uint64_t mbd_pagemap_skip(int pagemap, uint64_t start, uint64_t end) {
    enum { PRESENT = 1 << 3, SWAPPED = 1 << 4 };
    struct {
        uint64_t start, end, categories;
    } first = {0};
    scan_request request = {.size = sizeof request,
                            .start = start,
                            .end = end,
                            .results = (uintptr_t)&first,
                            .result_capacity = 1,
                            .most_pages = 1,
                            .any_of = PRESENT | SWAPPED,
                            .reported = PRESENT | SWAPPED};
    const int found = ioctl(pagemap, _IOWR('f', 16, scan_request), &request);
    if (found < 0)
        return start;
    return found ? first.start : end;
}
