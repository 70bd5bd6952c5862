/* Transpositions between values and byte planes. */
#include "kernels/layout.h"

/* Interleaving the first half of the rows with the second, log2(rows) times, transposes them. */
MBD_INLINE void interleave_rows(vint v[8], int rows, int element_bytes) {
    MBD_UNROLL
    for (int round = 1; round < rows; round *= 2) {
        vint next[8];
        MBD_UNROLL
        for (int i = 0; i < rows; i++)
            next[i] = vi_interleave(element_bytes, v[i / 2], v[i / 2 + rows / 2], i % 2);
        MBD_UNROLL
        for (int i = 0; i < rows; i++)
            v[i] = next[i];
    }
}

/* A copy, which stores cannot change, so that it stays in registers. */
MBD_INLINE void take_planes(int size, uint8_t *planes[8], uint8_t *const *given, int bytes) {
    MBD_UNROLL
    for (int k = 0; k < size; k++)
        planes[k] = k <= size / 2 || k < bytes ? given[k] : NULL;
}

#ifdef MBD_PERMUTES_VECTORS

/* Whole vectors load more quickly, but leave a plane's pieces of 16 / size bytes out of order. */
MBD_INLINE vint load_values(const uint8_t *from, int size, int k) {
    (void)size;
    return vi_load(from + VECTOR_BYTES * k);
}

MBD_INLINE vint in_plane_order(vint plane, int size) {
    typedef uint16_t vshorts __attribute__((vector_size(VECTOR_BYTES)));
    const vshorts i = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                       16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
    const vshorts piece = i / (uint16_t)(8 / size); /* an order's higher shorts do not count */
    return vi_permute(16 / size, plane, (vint)(piece % 4 * (uint16_t)size + piece / 4));
}

#else

/* Each block of a vector has a block of the planes to itself. */
MBD_INLINE vint load_values(const uint8_t *from, int size, int k) {
    return vi_load_blocks(from + 16 * k, 16 * size);
}

MBD_INLINE vint in_plane_order(vint plane, int size) {
    (void)size;
    return plane;
}

#endif

/* These two take at least a vector of bytes. The last step overlaps the one before it. */
MBD_INLINE void split_of(int size, uint8_t *const *given, const uint8_t *values, int bytes,
                         int64_t count) {
    uint8_t *planes[8];
    take_planes(size, planes, given, bytes);
    uint8_t by_plane[16];
    for (int i = 0; i < 16; i++)
        by_plane[i] = (uint8_t)(i % (16 / size) * size + i / (16 / size));
    const vint order = vi_repeat_block(by_plane);
    for (int64_t step = 0; step < count; step += VECTOR_BYTES) {
        const int64_t i = mbd_min(step, count - VECTOR_BYTES);
        const uint8_t *from = values + i * size;
        vint v[8];
        MBD_UNROLL
        for (int k = 0; k < size; k++)
            v[k] = vi_pick_bytes(load_values(from, size, k), order);
        interleave_rows(v, size, 16 / size);
        MBD_UNROLL
        for (int k = 0; k < size; k++)
            if (k <= size / 2 || k < bytes)
                vi_store(planes[k] + i, in_plane_order(v[k], size));
    }
}

MBD_INLINE void join_of(int size, uint8_t *values, uint8_t *const *given, int bytes,
                        int64_t count) {
    uint8_t *planes[8];
    take_planes(size, planes, given, bytes);
    for (int64_t step = 0; step < count; step += VECTOR_BYTES) {
        const int64_t i = mbd_min(step, count - VECTOR_BYTES);
        uint8_t *to = values + i * size;
        vint v[8];
        MBD_UNROLL
        for (int k = 0; k < size; k++)
            v[k] = k <= size / 2 || k < bytes ? vi_load(planes[k] + i) : vi_all(0);
        interleave_rows(v, size, 1);
        MBD_UNROLL
        for (int k = 0; k < size; k++)
            vi_store(to + VECTOR_BYTES * k, vi_in_block_order(v, size, k));
    }
}

static void split(uint8_t *const *planes, const uint8_t *from, int size, int bytes, int64_t count) {
    if (count < VECTOR_BYTES)
        NARROWER.split(planes, from, size, bytes, count);
    else if (size == 2)
        split_of(2, planes, from, bytes, count);
    else if (size == 4)
        split_of(4, planes, from, bytes, count);
    else
        split_of(8, planes, from, bytes, count);
}

static void join(uint8_t *to, uint8_t *const *planes, int size, int bytes, int64_t count) {
    if (count < VECTOR_BYTES)
        NARROWER.join(to, planes, size, bytes, count);
    else if (size == 2)
        join_of(2, to, planes, bytes, count);
    else if (size == 4)
        join_of(4, to, planes, bytes, count);
    else
        join_of(8, to, planes, bytes, count);
}
