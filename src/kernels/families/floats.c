/* Products of rows with f32 vectors, and lookups on the formats that share their decoders. */
#include "kernels/vector.h"

#include "kernels/column_product_loops.h"
#include "kernels/float_product_loops.h"
#include "kernels/unpacked_loops.h"

/* The formats of decode_step.h that have no blocks. */
#define X(format, name)                                                                          \
    static void MBD_FOR_ISA(mbd_decode_##name)(const uint8_t *row, int64_t width, int64_t first, \
                                               int64_t columns, float *out) {                    \
        decode_vectors(format, row, width, first, columns, out);                                 \
    }                                                                                            \
    static void MBD_FOR_ISA(mbd_gemv_exact_##name)(const mbd_float_product *product) {           \
        multiply_floats(format, MBD_FOR_ISA(mbd_decode_##name), product);                        \
    }                                                                                            \
    static void MBD_FOR_ISA(mbd_gemv_columns_##name)(const mbd_column_product *product) {        \
        multiply_columns(format, MBD_FOR_ISA(mbd_decode_##name), product);                       \
    }
MBD_VECTOR_FLOAT_FORMATS(X)
X(MBD_I8, i8)
X(MBD_U8, u8)
X(MBD_I4, i4)
X(MBD_U4, u4)
X(MBD_ROWWISE_U8, rowwise_u8)
X(MBD_ROWWISE_U4, rowwise_u4)
#undef X

/* q8_0 and q4_0 multiply as the other block formats do, but have lookups of their own. */
#define X(format, name)                                                                          \
    static void MBD_FOR_ISA(mbd_decode_##name)(const uint8_t *row, int64_t width, int64_t first, \
                                               int64_t columns, float *out) {                    \
        (void)width;                                                                             \
        decode_spans(format, false, row + mbd_column_bytes(format, first), columns, 1, out);     \
    }                                                                                            \
    static void MBD_FOR_ISA(mbd_add_##name)(const uint8_t *at, int64_t columns, float weight,    \
                                            float *totals) {                                     \
        decode_spans(format, true, at, columns, weight, totals);                                 \
    }                                                                                            \
    static void MBD_FOR_ISA(mbd_gemv_exact_##name)(const mbd_float_product *product) {           \
        multiply_unpacked(format, MBD_FOR_ISA(mbd_decode_##name), product);                      \
    }                                                                                            \
    static void MBD_FOR_ISA(mbd_gemv_columns_##name)(const mbd_column_product *product) {        \
        multiply_block_columns(format, MBD_FOR_ISA(mbd_decode_##name),                           \
                               MBD_FOR_ISA(mbd_add_##name), product);                            \
    }
X(MBD_Q8_0, q8_0)
X(MBD_Q4_0, q4_0)
MBD_UNPACKED_FORMATS(X)
#undef X

#define X(format, name)                                                                  \
    static const row_decoders name##_decoders = {format, MBD_FOR_ISA(mbd_decode_##name), \
                                                 MBD_FOR_ISA(mbd_add_##name)};           \
    static void MBD_FOR_ISA(mbd_gather_##name)(const mbd_lookup *lookup) {               \
        gather_unpacked(&name##_decoders, lookup);                                       \
    }                                                                                    \
    static void MBD_FOR_ISA(mbd_sum_##name)(const mbd_lookup *lookup) {                  \
        combine_unpacked(&name##_decoders, true, lookup);                                \
    }                                                                                    \
    static void MBD_FOR_ISA(mbd_max_##name)(const mbd_lookup *lookup) {                  \
        combine_unpacked(&name##_decoders, false, lookup);                               \
    }
MBD_UNPACKED_FORMATS(X)
#undef X

#define X(format, name)                                                       \
    [format] = {{MBD_FOR_ISA(mbd_gather_##name), MBD_FOR_ISA(mbd_sum_##name), \
                 MBD_FOR_ISA(mbd_max_##name)}},
static const mbd_lookup_kernels lookup_kernels[MBD_FORMAT_END] = {MBD_UNPACKED_FORMATS(X)};
#undef X

#define X(format, name)                                       \
    [format] = {.decode = MBD_FOR_ISA(mbd_decode_##name),     \
                .floats = MBD_FOR_ISA(mbd_gemv_exact_##name), \
                .columns = MBD_FOR_ISA(mbd_gemv_columns_##name)},
static const mbd_gemv_kernels gemv_kernels[MBD_FORMAT_END] = {MBD_VECTOR_FORMATS(X)
                                                                  MBD_UNPACKED_FORMATS(X)};
#undef X

MBD_FAMILY = {.lookup = lookup_kernels, .gemv = gemv_kernels};
