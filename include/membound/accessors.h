/* The loops over a generated view, and the parts that all generated headers share. It needs no
 * library, and compiles as C, C++ and CUDA. docs/layout-headers.md is the manual. */
#ifndef MEMBOUND_ACCESSORS_H
#define MEMBOUND_ACCESSORS_H

#include <membound/codecs.h>
#include <membound/view.h>

#include <assert.h>
#include <stdlib.h>

/* Each runs the statements in its last argument with the cursor `i` at every record of a view of
 * type `name`, in the order of storage. break, continue and return work as in a plain loop.
 *
 * _INDEPENDENT promises that no pass touches what another writes, which lets it be vectorised.
 * _SIMD puts up to name_WIDTH records under the cursor at once. _IN takes a name_range. */
#define MBD_EACH(name, view, i, ...) MBD_EACH_IN(name, view, name##_all(i##_view), i, __VA_ARGS__)
#define MBD_EACH_INDEPENDENT(name, view, i, ...) \
    MBD_EACH_INDEPENDENT_IN(name, view, name##_all(i##_view), i, __VA_ARGS__)
#define MBD_EACH_SIMD(name, view, i, ...) \
    MBD_EACH_SIMD_IN(name, view, name##_all(i##_view), i, __VA_ARGS__)
#define MBD_EACH_IN(name, view, range, i, ...) \
    name##_LOOP(name, view, range, 1, MBD_WHOLE_BLOCKS, name##_LANE_HINT, i, __VA_ARGS__)
#define MBD_EACH_INDEPENDENT_IN(name, view, range, i, ...)                    \
    name##_LOOP(name, view, range, 1, MBD_WHOLE_BLOCKS_TWICE, name##_HINT, i, \
                name##_MARK(pass_start);                                      \
                __VA_ARGS__; name##_MARK(pass_end))
#define MBD_EACH_SIMD_IN(name, view, range, i, ...) \
    MBD_LOOP_BLOCKS(name, view, range, name##_WIDTH, MBD_WHOLE_BLOCKS, MBD_NO_HINT, i, __VA_ARGS__)

/* What follows serves generated code, and may change with it. */
#define MBD_ACCESSORS_VERSION 1

#ifdef __CUDACC__
#define MBD_ANYWHERE __host__ __device__
#else
#define MBD_ANYWHERE
#endif
#if defined __GNUC__ && !defined __clang__ && !defined __CUDACC__
#define MBD_FOR_GCC
#endif
#define MBD_HOST static inline __attribute__((unused))

/* With MBD_LAYOUT_DEBUG, indices are checked and a debugger can call every accessor. */
#ifdef MBD_LAYOUT_DEBUG
#define MBD_EXPECT(condition) assert(condition)
#else
#define MBD_EXPECT(condition) (void)0
#endif
#if defined MBD_LAYOUT_DEBUG && !defined __CUDACC__
#define MBD_HOST_ACCESSOR static __attribute__((used))
#elif defined __OPTIMIZE__
#define MBD_HOST_ACCESSOR MBD_HOST __attribute__((always_inline))
#else
#define MBD_HOST_ACCESSOR MBD_HOST
#endif
#define MBD_ACCESSOR MBD_HOST_ACCESSOR MBD_ANYWHERE

#ifdef __cplusplus
#define MBD_ASSERT(condition, message) static_assert(condition, message)
#else
#define MBD_ASSERT(condition, message) _Static_assert(condition, message)
#endif

#define MBD_CHECK_PLACE(record, member, offset, bytes, message)                                  \
    MBD_ASSERT(offsetof(record, member) == (offset) && sizeof(((record *)0)->member) == (bytes), \
               message)
#define MBD_CHECK_MEMBER(record, member, offset, bytes, is_float, message)        \
    MBD_CHECK_PLACE(record, member, offset, bytes, message);                      \
    MBD_ASSERT((__builtin_classify_type((__typeof__(+((record *)0)->member))0) == \
                __builtin_classify_type(0.0)) == (is_float),                      \
               message)

/* The type of a member, without its const or volatile. */
#ifdef __cplusplus
extern "C++" template <class T> T mbd_unqualified(const volatile T *);
#define MBD_TYPE_OF(member) decltype(mbd_unqualified((__typeof__(member) *)0))
#else
#define MBD_TYPE_OF(member) __typeof__(((void)0, member))
#endif

/* A value that cannot be assigned member by member is put together from its bytes. */
#define MBD_IMAGE(type)                    \
    union {                                \
        unsigned char bytes[sizeof(type)]; \
        type value;                        \
    } image = {{0}}
#define MBD_FILL_IMAGE(offset, type, expression)            \
    do {                                                    \
        const type part = expression;                       \
        memcpy(image.bytes + (offset), &part, sizeof part); \
    } while (0)
#define MBD_WORD_AT(type, record, offset) \
    (type) mbd_get_bytes((const unsigned char *)(record) + (offset), sizeof(type), 1, false)

#define MBD_NO_HINT()
#if defined __CUDACC__ && !defined __clang__
#define MBD_HINT_INDEPENDENT()
#define MBD_HINT_COUNTED()
#define MBD_HINT_UNROLL()
#elif defined __clang__
/* A hint is a wish, and not worth a warning where it cannot be met. */
#pragma clang diagnostic ignored "-Wpass-failed"
#define MBD_HINT_INDEPENDENT() _Pragma("clang loop vectorize(assume_safety)")
/* Told that passes are independent, clang would merge their additions to one counter. */
#define MBD_HINT_COUNTED() _Pragma("clang loop vectorize(enable)")
#define MBD_HINT_UNROLL() _Pragma("unroll")
#else
#define MBD_HINT_INDEPENDENT() _Pragma("GCC ivdep")
#define MBD_HINT_COUNTED() _Pragma("GCC ivdep")
#define MBD_HINT_UNROLL() _Pragma("GCC unroll 64")
#endif

/* A break in the body leaves i_stop set, and so ends every loop around it. */
#define MBD_PASS(name, i, cursor, ...)             \
    {                                              \
        const name##_at i = cursor;                \
        (void)i;                                   \
        i##_stop = true;                           \
        do {                                       \
            __VA_ARGS__;                           \
        } while ((void)(i##_stop = false), false); \
        if (i##_stop)                              \
            break;                                 \
    }

#define MBD_LOOP_START(name, view, range, i) \
    const name *const i##_view = (view);     \
    const name##_range i##_range = (range);  \
    name##_size i##_slot = i##_range.first;  \
    name##_MARK(loop_start);                 \
    bool i##_stop = false

// clang-format off
#define MBD_LOOP_FLAT(name, view, range, step, blocks, hint, i, ...)                               \
    do {                                                                                           \
        MBD_LOOP_START(name, view, range, i);                                                      \
        hint()                                                                                     \
        for (; i##_slot < i##_range.end; i##_slot++)                                               \
            if (name##_holds(i##_view, i##_slot))                                                  \
                MBD_PASS(name, i, name##_slot(i##_slot, 1), __VA_ARGS__)                           \
    } while (0)

/* Whole blocks run with a constant number of lanes, which is what makes them fast. */
#define MBD_WHOLE_BLOCKS(name, step, hint, i, ...)                                                 \
    for (name##_size i##_block = (name##_size)(i##_slot / i##_lanes);                              \
         i##_block < i##_range.end / i##_lanes && !i##_stop; i##_block++) {                        \
        hint()                                                                                     \
        for (int i##_lane = 0; i##_lane < i##_lanes; i##_lane += (step))                           \
            MBD_PASS(name, i, name##_in_block(i##_block, i##_lane, i##_lanes, step), __VA_ARGS__)  \
    }

/* gcc vectorises a loop around another only if the inner one has no tail. In the first of these two
 * copies, it can see that loops over the same view have none. */
#ifdef MBD_FOR_GCC
#define MBD_WHOLE_BLOCKS_TWICE(name, step, hint, i, ...)                                           \
    if (name##_slots(i##_view) % i##_lanes == 0) {                                                 \
        MBD_WHOLE_BLOCKS(name, step, hint, i, __VA_ARGS__)                                         \
    } else {                                                                                       \
        MBD_WHOLE_BLOCKS(name, step, hint, i, __VA_ARGS__)                                         \
    }
#else
#define MBD_WHOLE_BLOCKS_TWICE MBD_WHOLE_BLOCKS
#endif

#define MBD_LOOP_BLOCKS(name, view, range, step, blocks, hint, i, ...)                             \
    do {                                                                                           \
        MBD_LOOP_START(name, view, range, i);                                                      \
        enum { i##_lanes = name##_LANES % (step) ? (step) : name##_LANES };                        \
        if (name##_is_dense(i##_view) && i##_slot % i##_lanes == 0 && i##_slot <= i##_range.end) { \
            blocks(name, step, hint, i, __VA_ARGS__)                                               \
            if (i##_range.end % i##_lanes == 0)                                                    \
                break;                                                                             \
            i##_slot = (name##_size)(i##_range.end / i##_lanes * i##_lanes);                       \
        }                                                                                          \
        while (i##_slot < i##_range.end && !i##_stop) {                                            \
            const name##_at i##_rest = name##_run(i##_view, i##_slot, i##_range.end, step);        \
            i##_slot = (name##_size)(i##_slot + (name##_size)(i##_rest.count + !i##_rest.count));  \
            if (i##_rest.count)                                                                    \
                MBD_PASS(name, i, i##_rest, __VA_ARGS__)                                           \
        }                                                                                          \
    } while (0)
// clang-format on

/* Where part `index` of `parts` begins, when `slots` are cut at multiples of `grain` and `width`, a
 * power of two. A grain of 0 allows no cut. */
MBD_CODEC uint64_t mbd_part_start(uint64_t slots, uint64_t grain, uint64_t width, int index,
                                  int parts) {
    if (index <= 0 || index >= parts || grain == 0)
        return index <= 0 ? 0 : slots;
    while (grain % width)
        grain *= 2;
    const uint64_t units = (slots + grain - 1) / grain, each = units / (uint64_t)parts;
    const uint64_t extra = units % (uint64_t)parts, before = (uint64_t)index;
    const uint64_t start = (before * each + (before < extra ? before : extra)) * grain;
    return start < slots ? start : slots;
}

/* MBD_WIDTH_OF picks the lanes of a register, as a literal. Kernels on a GPU are scalar. */
#if defined __CUDACC__
#define MBD_REGISTER_BYTES 0
#define MBD_WIDTH_OF(in_16, in_32, in_64) 1
#elif defined __AVX512F__
#define MBD_REGISTER_BYTES 64
#define MBD_WIDTH_OF(in_16, in_32, in_64) in_64
#elif defined __AVX__
#define MBD_REGISTER_BYTES 32
#define MBD_WIDTH_OF(in_16, in_32, in_64) in_32
#else
#define MBD_REGISTER_BYTES 16
#define MBD_WIDTH_OF(in_16, in_32, in_64) in_16
#endif

/* Each defines name_tag, a vector of name_WIDTH values, and its moves. At width 1 it is a scalar.
 */
#define MBD_DEFINE_SCALAR(name, tag, type)                                  \
    typedef type name##_##tag;                                              \
    MBD_ACCESSOR type name##_##tag##_read(const type *from) {               \
        return *from;                                                       \
    }                                                                       \
    MBD_ACCESSOR type name##_##tag##_join(const type *lanes) {              \
        return *lanes;                                                      \
    }                                                                       \
    MBD_ACCESSOR void name##_##tag##_write(type to[], const type *values) { \
        *to = *values;                                                      \
    }
// clang-format off
#define MBD_DEFINE_VECTOR(name, tag, type)                                               \
    typedef type name##_##tag __attribute__((vector_size(sizeof(type) * name##_WIDTH))); \
    MBD_HOST_ACCESSOR name##_##tag name##_##tag##_join(const type *lanes) {              \
        const name##_##tag values = {name##_LANES_OF(lanes, 0)};                         \
        return values;                                                                   \
    }                                                                                    \
    MBD_DEFINE_MOVES(name##_##tag, type, name##_WIDTH)
#ifdef __clang__
/* To clang a vector in memory may be any object at all, such as a counter or the view itself. So it
 * is given the lanes, which it puts together again. */
#define MBD_DEFINE_MOVES(vector, type, width)                                            \
    MBD_HOST_ACCESSOR vector vector##_read(const type *from) {                           \
        return vector##_join(from);                                                      \
    }                                                                                    \
    MBD_HOST_ACCESSOR void vector##_write(type to[], const vector *values) {             \
        MBD_HINT_UNROLL()                                                                \
        for (int lane = 0; lane < (width); lane++)                                       \
            to[lane] = (*values)[lane];                                                  \
    }
#else
#define MBD_DEFINE_MOVES(vector, type, width)                                            \
    typedef vector vector##_unaligned __attribute__((aligned(sizeof(type))));            \
    MBD_HOST_ACCESSOR vector vector##_read(const type *from) {                           \
        return *(const vector##_unaligned *)from;                                        \
    }                                                                                    \
    MBD_HOST_ACCESSOR void vector##_write(type to[], const vector *values) {             \
        *(vector##_unaligned *)to = *values;                                             \
    }
#endif
// clang-format on

/* One initialiser is several times faster than assigning lane after lane. */
#define MBD_LANES(width) MBD_LANES_FOR(width)
#define MBD_LANES_FOR(width) MBD_LANES_##width
#define MBD_LANES_1(a, k) (a)[k]
#define MBD_LANES_2(a, k) MBD_LANES_1(a, k), MBD_LANES_1(a, (k) + 1)
#define MBD_LANES_4(a, k) MBD_LANES_2(a, k), MBD_LANES_2(a, (k) + 2)
#define MBD_LANES_8(a, k) MBD_LANES_4(a, k), MBD_LANES_4(a, (k) + 4)
#define MBD_LANES_16(a, k) MBD_LANES_8(a, k), MBD_LANES_8(a, (k) + 8)
#define MBD_LANES_32(a, k) MBD_LANES_16(a, k), MBD_LANES_16(a, (k) + 16)
#define MBD_LANES_64(a, k) MBD_LANES_32(a, k), MBD_LANES_32(a, (k) + 32)

/* The bodies of a load and a store that go lane by lane. `value` and `store` use `lane`. */
// clang-format off
#define MBD_GATHER(name, tag, type, hint, value)          \
    type lanes[name##_WIDTH];                             \
    hint()                                                \
    for (int lane = 0; lane < name##_WIDTH; lane++)       \
        lanes[lane] = lane < i.count ? (type)(value) : 0; \
    return name##_##tag##_join(lanes)
#define MBD_SCATTER(name, hint, store)              \
    bool stored = true;                             \
    hint()                                          \
    for (int lane = 0; lane < name##_WIDTH; lane++) \
        if (lane < i.count && !(store))             \
            stored = false;                         \
    return stored
// clang-format on

/* GPU threads take a record each, so theirs is the one store that must be safe beside others. */
MBD_CODEC void mbd_store_bits(unsigned char *stream, int word_bytes, uint64_t bit, int bits,
                              uint64_t code) {
#ifdef __CUDA_ARCH__
    if (!__isLocal(stream)) {
        const size_t skew = (size_t)stream % 4;
        unsigned *word = (unsigned *)(stream - skew) + (bit + 8 * skew) / 32;
        for (int shift = (int)((bit + 8 * skew) % 32); bits > 0; shift = 0, word++) {
            const int taken = bits < 32 - shift ? bits : 32 - shift;
            atomicAnd(word, ~(unsigned)(mbd_low_bits(taken) << shift));
            atomicOr(word, (unsigned)((code & mbd_low_bits(taken)) << shift));
            code >>= taken;
            bits -= taken;
        }
        return;
    }
#endif
    mbd_put_bits(stream, word_bytes, bit, bits, code);
}

/* An mbd_segment of the plan, from which a view of any size is laid out. */
typedef struct mbd_segment_shape {
    int blob, alignment, word_bytes;
    uint64_t lanes; /* 0 under `one` */
    uint64_t block;
    size_t (*mapped_bytes)(size_t slots);
} mbd_segment_shape;

#define MBD_TOO_LARGE SIZE_MAX
#define MBD_LARGEST_VIEW ((uint64_t)1 << 59)

MBD_HOST size_t mbd_align_up(size_t bytes, size_t alignment) {
    return (bytes + alignment - 1) / alignment * alignment;
}

/* The slots of these extents, or MBD_TOO_LARGE if they or an extent exceed `most`. */
MBD_HOST size_t mbd_count_slots(const size_t *extents, int rank, bool morton, uint64_t most) {
    size_t side = 1, slots = 1;
    most = most < MBD_LARGEST_VIEW ? most : MBD_LARGEST_VIEW;
    for (int axis = 0; axis < rank; axis++) {
        if (extents[axis] > most)
            return MBD_TOO_LARGE;
        slots = extents[axis] ? slots : 0;
        while (side < extents[axis])
            side *= 2;
    }
    for (int axis = 0; axis < rank && slots; axis++) {
        const size_t length = morton ? side : extents[axis];
        if (length > most / slots)
            return MBD_TOO_LARGE;
        slots *= length;
    }
    return slots;
}

MBD_HOST size_t mbd_segment_bytes(const mbd_segment_shape *shape, size_t slots) {
    if (shape->mapped_bytes)
        return shape->mapped_bytes(slots);
    const uint64_t blocks = shape->lanes ? (slots + shape->lanes - 1) / shape->lanes : 1;
    if (blocks > 8 * MBD_LARGEST_VIEW / shape->block)
        return MBD_TOO_LARGE;
    const size_t size = blocks * shape->block;
    return shape->word_bytes ? mbd_align_up(size, 8 * (size_t)shape->word_bytes) / 8 : size;
}

/* Measures the blob that begins with segment `first`, and points `segments`, if given, into it. */
MBD_HOST size_t mbd_place_blob(const mbd_segment_shape *shapes, int count, int first, size_t slots,
                               unsigned char *blob, unsigned char **segments) {
    size_t end = 0;
    for (int s = first; s < count && shapes[s].blob == shapes[first].blob; s++) {
        const size_t start = mbd_align_up(end, (size_t)shapes[s].alignment);
        const size_t bytes = mbd_segment_bytes(&shapes[s], slots);
        if (bytes > MBD_LARGEST_VIEW || start + bytes > MBD_LARGEST_VIEW)
            return MBD_TOO_LARGE;
        if (segments)
            segments[s] = start ? blob + start : blob;
        end = start + bytes;
    }
    return end;
}

/* The same for all blobs in one piece of memory. With `stagger` they start an odd number of cache
 * lines apart, so that columns whose size is a power of two do not fight for one cache set. */
MBD_HOST size_t mbd_place_blobs(const mbd_segment_shape *shapes, int count, size_t slots,
                                bool stagger, unsigned char *memory, unsigned char **segments) {
    size_t start = 0, end = 0;
    for (int s = 0; s < count && slots != MBD_TOO_LARGE; s++) {
        if (s > 0 && shapes[s].blob == shapes[s - 1].blob)
            continue;
        const size_t bytes = mbd_place_blob(shapes, count, s, slots,
                                            start && memory ? memory + start : memory, segments);
        if (bytes > MBD_LARGEST_VIEW || start + bytes > MBD_LARGEST_VIEW)
            return MBD_TOO_LARGE;
        end = start + bytes;
        start += mbd_align_up(bytes, MBD_BLOB_ALIGNMENT) | (stagger ? MBD_BLOB_ALIGNMENT : 0);
    }
    return slots == MBD_TOO_LARGE ? MBD_TOO_LARGE : end;
}

MBD_HOST bool mbd_can_hold(const void *memory, size_t bytes, size_t alignment, size_t needed) {
    return needed != MBD_TOO_LARGE && bytes >= needed && (memory || !needed) &&
           (uintptr_t)memory % alignment == 0;
}

MBD_HOST bool mbd_wrap_memory(const mbd_segment_shape *shapes, int count, size_t slots,
                              void *memory, size_t bytes, size_t alignment,
                              unsigned char **segments) {
    if (!mbd_can_hold(memory, bytes, alignment,
                      mbd_place_blobs(shapes, count, slots, false, NULL, NULL)))
        return false;
    mbd_place_blobs(shapes, count, slots, false, (unsigned char *)memory, segments);
    return true;
}

MBD_HOST bool mbd_wrap_blobs(const mbd_segment_shape *shapes, int count, size_t slots,
                             void *const *blobs, const size_t *bytes, size_t alignment,
                             unsigned char **segments) {
    for (int s = 0; s < count && slots != MBD_TOO_LARGE; s++) {
        const int blob = shapes[s].blob;
        if (s > 0 && blob == shapes[s - 1].blob)
            continue;
        if (!mbd_can_hold(blobs[blob], bytes[blob], alignment,
                          mbd_place_blob(shapes, count, s, slots, NULL, NULL)))
            return false;
        mbd_place_blob(shapes, count, s, slots, (unsigned char *)blobs[blob], segments);
    }
    return slots != MBD_TOO_LARGE;
}

/* Allocates zeroed blobs, and returns what to free, or NULL. */
MBD_HOST void *mbd_allocate_blobs(const mbd_segment_shape *shapes, int count, size_t slots,
                                  unsigned char **segments) {
    const size_t bytes = mbd_place_blobs(shapes, count, slots, true, NULL, NULL);
    unsigned char *memory =
        bytes == MBD_TOO_LARGE ? NULL : (unsigned char *)calloc(bytes + MBD_BLOB_ALIGNMENT, 1);
    if (memory)
        mbd_place_blobs(shapes, count, slots, true,
                        memory + (0 - (uintptr_t)memory) % MBD_BLOB_ALIGNMENT, segments);
    return memory;
}

#endif
