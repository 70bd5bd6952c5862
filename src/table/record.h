/* Recording a table's lookups in a trace. */
#ifndef MBD_TABLE_RECORD_H
#define MBD_TABLE_RECORD_H

#include "table/stream.h"

void mbd_record_ids(const mbd_stream_source *source, int64_t count, mbd_slice slice);

/* Records the first `count` ids, once the call's arguments have been checked. Each slice records an
 * equal share of them, and nothing if its share has a bad id. */
MBD_INLINE void mbd_record_lookups(const mbd_stream_source *source, int64_t count,
                                   mbd_slice slice) {
    if (__builtin_expect(mbd_tap_is_on(&source->table->tap), 0))
        mbd_record_ids(source, count, slice);
}

#endif
