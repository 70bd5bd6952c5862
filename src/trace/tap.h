/* The link from something that is traced, such as a table, to the trace that it records into. */
#ifndef MBD_TRACE_TAP_H
#define MBD_TRACE_TAP_H

#include <membound/trace.h>

#include <stdatomic.h>

/* All zero when off. Any thread may switch it, while others record. */
typedef struct mbd_tap {
    _Atomic(mbd_trace *) trace;
    uint32_t region;
} mbd_tap;

static inline bool mbd_tap_is_on(const mbd_tap *tap) {
    return atomic_load_explicit(&tap->trace, memory_order_relaxed) != NULL;
}

mbd_status mbd_tap_start(mbd_tap *tap, mbd_trace *trace, const mbd_region *region,
                         mbd_error *error);
void mbd_tap_stop(mbd_tap *tap);

enum { MBD_TAP_RUN = 256 };

/* Records accesses that happen together, now. `next` gives up to MBD_TAP_RUN more addresses, and
 * returns 0 when there are none. A failure is kept in the trace. */
void mbd_tap_record(mbd_tap *tap, size_t (*next)(void *context, uint64_t *addresses),
                    void *context);

#endif
