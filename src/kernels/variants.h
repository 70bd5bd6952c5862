/* The one list of variants. Dispatch, tests and benchmarks all follow from it. */
#ifndef MBD_KERNELS_VARIANTS_H
#define MBD_KERNELS_VARIANTS_H

#include "kernels/kernels.h"

/* X(name, CPU features, lanes), the best first. Each has a header and a source file in its own
 * folder here, and its compiler flags in src/CMakeLists.txt. */
#ifdef __x86_64__
#define MBD_VECTOR_ISAS(X) X(avx2, MBD_CPU_AVX2, 8)
#else
#define MBD_VECTOR_ISAS(X)
#endif

/* X(format, name) for each format that has a step in decode_step.h. */
#define MBD_VECTOR_FLOAT_FORMATS(X) \
    X(MBD_F32, f32)                 \
    X(MBD_F16, f16)                 \
    X(MBD_BF16, bf16)               \
    X(MBD_FP8_E4M3, fp8_e4m3)       \
    X(MBD_FP8_E5M2, fp8_e5m2)       \
    X(MBD_I16, i16)                 \
    X(MBD_U16, u16)

/* These also multiply as integers, in place or packed. */
#define MBD_VECTOR_CODE_FORMATS(X) \
    X(MBD_I8, i8)                  \
    X(MBD_U8, u8)                  \
    X(MBD_I4, i4)                  \
    X(MBD_U4, u4)                  \
    X(MBD_Q8_0, q8_0)              \
    X(MBD_Q4_0, q4_0)              \
    X(MBD_ROWWISE_U8, rowwise_u8)  \
    X(MBD_ROWWISE_U4, rowwise_u4)

#define MBD_VECTOR_FORMATS(X) MBD_VECTOR_FLOAT_FORMATS(X) MBD_VECTOR_CODE_FORMATS(X)

#define MBD_DECLARE_KERNELS(isa, ...)                                         \
    extern const mbd_id_kernels mbd_id_kernels_##isa;                         \
    void mbd_gates_##isa(const mbd_gates *gates, float out[MBD_GATES]);       \
    extern const mbd_lookup_kernels mbd_lookup_kernels_##isa[MBD_FORMAT_END]; \
    extern const mbd_gemv_kernels mbd_gemv_kernels_##isa[MBD_FORMAT_END];
MBD_VECTOR_ISAS(MBD_DECLARE_KERNELS)

/* In a file that is compiled for one instruction set, adds its name: mbd_gemv_q4_0_avx2. */
#define MBD_JOIN(name, isa) name##_##isa
#define MBD_EXPAND_AND_JOIN(name, isa) MBD_JOIN(name, isa)
#define MBD_FOR_ISA(name) MBD_EXPAND_AND_JOIN(name, MBD_ISA)

/* Keeps a pointer as it is, where gcc would otherwise spend a register on each offset from it. */
#define POINTER_PIN(pointer) __asm__("" : "+r"(pointer))

/* A prefetch may name any address, which C's pointer arithmetic may not. */
MBD_INLINE void prefetch_beyond(const uint8_t *start, int64_t bytes) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)((uintptr_t)start + (uintptr_t)bytes));
}

/* The steps that it takes to read `count` rows, `per_step` at a time from streams that lie that
 * many steps apart. An odd number keeps the streams from meeting in the same sets of the caches. */
MBD_INLINE int64_t stream_spacing(int64_t count, int64_t per_step) {
    const int64_t steps = mbd_divide_up(count, per_step);
    return steps < 64 ? steps : steps | 1;
}

/* For loops with a constant bound over arrays that must live in registers. */
#ifdef __clang__
#define MBD_UNROLL _Pragma("clang loop unroll(full)")
#else
#define MBD_UNROLL _Pragma("GCC unroll 16")
#endif

#endif
