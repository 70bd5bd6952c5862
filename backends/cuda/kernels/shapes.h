/* The list of kernels, and the sizes on which they and their planner must agree. */
#ifndef MBD_CUDA_SHAPES_H
#define MBD_CUDA_SHAPES_H

#include "arguments.h"
#include "codec/formats.h"

/* The formats with kernels of their own: X(format, name, columns that a lane gathers, columns that
 * it takes in every other operation). Gathering f32 writes more than it reads, so there a lane's
 * share is one 16-byte store. */
#define MBD_CUDA_TUNED_FORMATS(X)       \
    X(MBD_F32, f32, 4, 4)               \
    X(MBD_F16, f16, 4, 8)               \
    X(MBD_BF16, bf16, 4, 8)             \
    X(MBD_FP8_E4M3, fp8_e4m3, 4, 8)     \
    X(MBD_I8, i8, 4, 8)                 \
    X(MBD_ROWWISE_U8, rowwise_u8, 4, 8) \
    X(MBD_ROWWISE_U4, rowwise_u4, 8, 8) \
    X(MBD_Q8_0, q8_0, 8, 8)             \
    X(MBD_Q4_0, q4_0, 8, 8)

/* Those whose transposed product has one too. */
#define MBD_CUDA_TRANSPOSED_FORMATS(X) X(MBD_F32, f32, 4) X(MBD_F16, f16, 8) X(MBD_BF16, bf16, 8)

/* The ways in which codes lie that the tensor cores' product reads: X(a format with them, name). */
#define MBD_CUDA_CODE_FAMILIES(X) \
    X(MBD_U4, nibbles) X(MBD_U8, bytes) X(MBD_Q4_0, q4_0) X(MBD_Q8_0, q8_0) X(MBD_Q4_K, q4_k)

/* Every kernel, as KERNEL(name, its argument, most threads, least blocks in a multiprocessor,
 * function). The third and fourth set its budget of registers. Define KERNEL, then expand this. */
#define MBD_CUDA_KERNELS                                                         \
    MBD_CUDA_TUNED_FORMATS(MBD_CUDA_KERNELS_OF_FORMAT)                           \
    MBD_CUDA_TRANSPOSED_FORMATS(MBD_CUDA_TRANSPOSED_KERNEL)                      \
    MBD_CUDA_CODE_FAMILIES(MBD_CUDA_KERNELS_OF_FAMILY)                           \
    KERNEL(gather_any, gather, BLOCK, 3, gather_any)                             \
    KERNEL(gather_cast, gather, BLOCK, 3, gather_cast)                           \
    KERNEL(gather_units, gather, BLOCK, 6, gather_units<false>)                  \
    KERNEL(gather_staged, gather, WIDEST_BLOCK, 1, gather_units<true>)           \
    KERNEL(bag_any, bag, BLOCK, 2, bag<any_reader>)                              \
    KERNEL(bag_wide, bag, BLOCK, 3, bag_wide)                                    \
    KERNEL(gated_mean_check, gated_mean, BLOCK, 4, gated_mean_check)             \
    KERNEL(gated_mean_any, gated_mean, WIDE_BLOCK, 1, gated_mean<any_reader, 1>) \
    KERNEL(gated_mean_2_chunks, gated_mean, WIDE_BLOCK, 1,                       \
           gated_mean<tuned_reader<MBD_F32, 4>, 2>)                              \
    KERNEL(gated_mean_4_chunks, gated_mean, WIDE_BLOCK, 1,                       \
           gated_mean<tuned_reader<MBD_F32, 4>, 4>)                              \
    KERNEL(gemv_any, gemv, BLOCK, 2, gemv_floats<any_reader>)                    \
    KERNEL(gemv_wide, gemv, BLOCK, 2, gemv_wide)                                 \
    KERNEL(transposed_any, gemv, BLOCK, 2, transposed<any_reader>)               \
    KERNEL(transposed_total, gemv, BLOCK, 3, transposed_total)                   \
    KERNEL(prepare_floats, gemv, BLOCK, 4, prepare_floats)                       \
    KERNEL(prepare_codes, gemv, BLOCK, 4, prepare_codes)                         \
    KERNEL(hash, hash, BLOCK, 4, hash)                                           \
    KERNEL(engram_gate, engram, WIDEST_BLOCK, 1, engram_gate)                    \
    KERNEL(engram_convolve, engram, BLOCK, 4, engram_convolve)

/* NOLINTBEGIN(bugprone-macro-parentheses): these are arguments of templates. */
#define MBD_CUDA_KERNELS_OF_FORMAT(format, name, gathered, columns)                 \
    KERNEL(gather_##name, gather, BLOCK, 3, gather<tuned_reader<format, gathered>>) \
    KERNEL(bag_##name, bag, BLOCK, 2, bag<tuned_reader<format, columns>>)           \
    KERNEL(gated_mean_##name, gated_mean, WIDE_BLOCK, 1,                            \
           gated_mean<tuned_reader<format, columns>, 1>)                            \
    KERNEL(gemv_##name, gemv, BLOCK, 2, gemv_floats<tuned_reader<format, columns>>)

#define MBD_CUDA_TRANSPOSED_KERNEL(format, name, columns) \
    KERNEL(transposed_##name, gemv, BLOCK, 2, transposed<tuned_reader<format, columns>>)

#define MBD_CUDA_KERNELS_OF_FAMILY(format, name)                       \
    KERNEL(codes_8_##name, gemv, WIDE_BLOCK, 1, gemv_codes<format, 1>) \
    KERNEL(codes_16_##name, gemv, WIDE_BLOCK, 1, gemv_codes<format, 2>)
/* NOLINTEND(bugprone-macro-parentheses) */

enum {
    WARP = 32,
    BLOCK = 256,
    WIDE_BLOCK = 512,
    WIDEST_BLOCK = 1024,

    ROWS_IN_FLIGHT = 8, /* for each lane of a lookup, and so the least size of a team */
    ANY_COLUMNS = 8,    /* a lane's share in the kernels that take any format */

    FLOAT_ROWS = 4, /* a warp's tile of a product with floats; one row for any format */
    FLOAT_VECTORS = 4,

    TILE_ROWS = 16, /* a warp's tile of a product on the tensor cores */
    TILE_VECTORS = 8,
    CHUNK_GROUPS = 8, /* the columns that it copies at a time */
    CHUNK_COLUMNS = CHUNK_GROUPS * MBD_GROUP,
    PREPARED_GROUP_BYTES = MBD_GROUP + 8, /* codes, their scale and their sum */
};

/* From one row of a chunk to the next in shared memory: an odd number of 16 bytes, so that the
 * eight rows that a warp reads at once fall in different banks. */
#define CHUNK_PITCH(bits) ((bits)*CHUNK_COLUMNS / 8 + 16)

/* The chunks that a warp keeps in flight: about 7 KB, and so over 100 KB in a multiprocessor. */
#define CHUNK_STAGES(bits) ((bits) == 4 ? 3 : 2)

MBD_INLINE bool has_scales(const mbd_cuda_table *table) {
    return table->scales.format != MBD_FORMAT_AUTO;
}

MBD_INLINE bool has_block_scales(const mbd_cuda_table *table) {
    return has_scales(table) && table->scale_block[1] < table->width;
}

/* The tuned formats that checkpoints give a separate scale. */
#define TAKES_SCALES(format) ((format) == MBD_FP8_E4M3 || (format) == MBD_I8)

/* The member of MBD_CUDA_CODE_FAMILIES whose codes lie as this format's do, if there is one. */
MBD_INLINE mbd_format family_of(mbd_format format) {
    switch (format) {
    case MBD_I4:
    case MBD_U4:
    case MBD_ROWWISE_U4:
        return MBD_U4;
    case MBD_I8:
    case MBD_U8:
    case MBD_ROWWISE_U8:
        return MBD_U8;
    case MBD_Q4_0:
    case MBD_Q8_0:
    case MBD_Q4_K:
        return format;
    default:
        return MBD_FORMAT_AUTO;
    }
}

#define FAMILY_BITS(family) ((family) == MBD_U8 || (family) == MBD_Q8_0 ? 8 : 4)

/* Prepared vectors come in pairs, and in whole chunks. */
MBD_INLINE int64_t prepared_vectors(const mbd_cuda_gemv *call) {
    return mbd_round_up(call->x.count, 2);
}

MBD_INLINE int64_t prepared_groups(const mbd_cuda_gemv *call) {
    return mbd_divide_up(call->table.width, CHUNK_COLUMNS) * CHUNK_GROUPS;
}

/* Runs of `columns` that cover a row. A row of no columns has one, whose ids are still checked. */
MBD_INLINE int64_t tiles_of(int64_t width, int64_t columns) {
    return width > columns ? (width + columns - 1) / columns : 1;
}

#endif
