/* Checking ids and following them. This is plain C that the compiler vectorises for each
 * instruction set, the scalar one included. */
#ifndef MBD_KERNELS_ID_LOOPS_H
#define MBD_KERNELS_ID_LOOPS_H

#include "kernels/variants.h"

enum {
    IDS_AT_ONCE = 512, /* checked and then used while they are in the nearest cache */
    VALUES_AHEAD = 32,
    NEAR_BYTES = 4 << 20, /* a table this small gains nothing from prefetching values */
};

MBD_INLINE int64_t id_at(bool wide, const void *ids, int64_t at) {
    return wide ? ((const int64_t *)ids)[at] : ((const int32_t *)ids)[at];
}

/* An id is good when neither it nor its distance from the last row has its sign bit set. */
MBD_INLINE bool all_good(bool wide, const void *ids, int64_t first, int64_t count, int64_t rows) {
    if (wide) {
        const uint64_t *values = (const uint64_t *)ids + first;
        uint64_t signs = 0;
        for (int64_t i = 0; i < count; i++)
            signs |= values[i] | ((uint64_t)rows - 1 - values[i]);
        return !(signs >> 63);
    }
    const uint32_t *values = (const uint32_t *)ids + first;
    uint32_t largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = values[i] > largest ? values[i] : largest;
    return count == 0 || largest < mbd_min(rows, INT64_C(1) << 31);
}

MBD_INLINE bool locate(bool wide, mbd_ids ids, mbd_strided_rows rows,
                       const uint8_t **restrict out) {
    if (!all_good(wide, ids.data, 0, ids.count, rows.count))
        return false;
    /* Vectors multiply 32 bits by 32 in one instruction. */
    if (((uint64_t)rows.count | (uint64_t)rows.stride) <= UINT32_MAX)
        for (int64_t i = 0; i < ids.count; i++)
            out[i] =
                rows.first + (uint64_t)(uint32_t)id_at(wide, ids.data, i) * (uint32_t)rows.stride;
    else
        for (int64_t i = 0; i < ids.count; i++)
            out[i] = rows.first + id_at(wide, ids.data, i) * rows.stride;
    return true;
}

static bool MBD_FOR_ISA(mbd_locate)(mbd_ids ids, mbd_strided_rows rows, const uint8_t **out) {
    return ids.format == MBD_I64 ? locate(true, ids, rows, out) : locate(false, ids, rows, out);
}

/* A prefetch may name any address, so the ids ahead need not have been checked. */
MBD_INLINE void prefetch_value(mbd_strided_rows rows, int64_t id) {
    const uintptr_t address = (uintptr_t)rows.first + (uintptr_t)id * (uintptr_t)rows.stride;
    __builtin_prefetch((const void *)address); /* NOLINT(performance-no-int-to-ptr) */
}

MBD_INLINE bool copy_values(bool wide, int size, mbd_ids ids, mbd_strided_rows rows,
                            uint8_t *restrict out) {
    const bool near = rows.stride == size && rows.count <= NEAR_BYTES / size;
    for (int64_t first = 0; first < ids.count; first += IDS_AT_ONCE) {
        const int64_t end = mbd_min(first + IDS_AT_ONCE, ids.count);
        if (!all_good(wide, ids.data, first, end - first, rows.count))
            return false;
        int64_t i = first;
        for (; near && i + 8 <= end; i += 8) {
            MBD_UNROLL
            for (int k = 0; k < 8; k++)
                memcpy(out + (i + k) * size, rows.first + id_at(wide, ids.data, i + k) * size,
                       (size_t)size);
        }
        for (; i < end; i++) {
            if (i + VALUES_AHEAD < ids.count)
                prefetch_value(rows, id_at(wide, ids.data, i + VALUES_AHEAD));
            memcpy(out + i * size, rows.first + id_at(wide, ids.data, i) * rows.stride,
                   (size_t)size);
        }
    }
    return true;
}

MBD_INLINE bool copy_sized(int size, mbd_ids ids, mbd_strided_rows rows, void *out) {
    return ids.format == MBD_I64 ? copy_values(true, size, ids, rows, out)
                                 : copy_values(false, size, ids, rows, out);
}

static bool MBD_FOR_ISA(mbd_copy_values)(mbd_ids ids, mbd_strided_rows rows, int64_t row_bytes,
                                         void *out) {
    switch (row_bytes) {
    case 1:
        return copy_sized(1, ids, rows, out);
    case 2:
        return copy_sized(2, ids, rows, out);
    case 4:
        return copy_sized(4, ids, rows, out);
    default:
        return copy_sized(8, ids, rows, out);
    }
}

const mbd_id_kernels MBD_FOR_ISA(mbd_id_kernels) = {MBD_FOR_ISA(mbd_locate),
                                                    MBD_FOR_ISA(mbd_copy_values)};

#endif
