/* Makes one instruction set's GEMV kernels. Include its vector.h first. */
#ifndef MBD_KERNELS_GEMV_LOOPS_H
#define MBD_KERNELS_GEMV_LOOPS_H

#include "kernels/code_product_loops.h"
#include "kernels/float_product_loops.h"

#define X(format, name)                                                                \
    static void MBD_FOR_ISA(mbd_gemv_exact_##name)(const mbd_float_product *product) { \
        multiply_floats(format, product);                                              \
    }
MBD_VECTOR_FORMATS(X)
#undef X

#define X(format, name)                                                         \
    static bool MBD_FOR_ISA(mbd_round_x_##name)(const float *x, int64_t width,  \
                                                uint8_t *prepared) {            \
        return mbd_round_x(x_layout_for(format), x, width, prepared);           \
    }                                                                           \
    static bool MBD_FOR_ISA(mbd_copy_x_##name)(const int16_t *x, int64_t width, \
                                               uint8_t *prepared) {             \
        return mbd_copy_x(x_layout_for(format), x, width, prepared);            \
    }                                                                           \
    static void MBD_FOR_ISA(mbd_gemv_##name)(const mbd_code_product *product) { \
        multiply_codes(format, product);                                        \
    }
MBD_VECTOR_CODE_FORMATS(X)
#undef X

#define FLOATS(format, name) [format] = {.floats = MBD_FOR_ISA(mbd_gemv_exact_##name)},
#define CODES(format, name)                                                          \
    [format] = {MBD_FOR_ISA(mbd_gemv_exact_##name), MBD_FOR_ISA(mbd_round_x_##name), \
                MBD_FOR_ISA(mbd_copy_x_##name), MBD_FOR_ISA(mbd_gemv_##name)},
const mbd_gemv_kernels MBD_FOR_ISA(mbd_gemv_kernels)[MBD_FORMAT_END] = {
    MBD_VECTOR_FLOAT_FORMATS(FLOATS) MBD_VECTOR_CODE_FORMATS(CODES)};
#undef FLOATS
#undef CODES

#endif
