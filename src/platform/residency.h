/* Whether the pages of a mapped file are in memory, and asking for those that are not. */
#ifndef MBD_PLATFORM_RESIDENCY_H
#define MBD_PLATFORM_RESIDENCY_H

#include <stdbool.h>
#include <stdint.h>

/* Starts reading just these bytes' pages, where a page fault would wait for them and read far
 * around them. */
void mbd_request_pages(const uint8_t *start, int64_t bytes);

/* The same, and says whether the first of them was absent. */
bool mbd_request_pages_if_absent(const uint8_t *start, int64_t bytes);

/* Whether this thread has waited for the disk in a page fault since it last asked. */
bool mbd_thread_has_faulted(void);

#endif
