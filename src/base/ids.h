/* Reading ids of either width. */
#ifndef MBD_BASE_IDS_H
#define MBD_BASE_IDS_H

#include <membound/lookup.h>

#include "base/arith.h"

MBD_INLINE int64_t mbd_id_at(mbd_ids ids, int64_t position) {
    return ids.format == MBD_I64 ? ((const int64_t *)ids.data)[position]
                                 : ((const int32_t *)ids.data)[position];
}

#endif
