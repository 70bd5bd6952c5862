/* The formats that have vector kernels, and what all their loops share. The instruction sets are
 * listed in cmake/KernelSets.cmake. */
#ifndef MBD_KERNELS_VARIANTS_H
#define MBD_KERNELS_VARIANTS_H

#include "kernels/kernels.h"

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

/* So do these, but only by rounded vectors. */
#define MBD_VECTOR_BLOCK_FORMATS(X) \
    X(MBD_Q4_1, q4_1)               \
    X(MBD_Q5_0, q5_0)               \
    X(MBD_Q5_1, q5_1)               \
    X(MBD_IQ4_NL, iq4_nl)           \
    X(MBD_Q4_K, q4_k)               \
    X(MBD_Q5_K, q5_k)               \
    X(MBD_Q6_K, q6_k)

/* These multiply as i4 and u4 do, once their planes are turned into nibbles. */
#define MBD_VECTOR_PLANE_FORMATS(X) X(MBD_BITPLANE_I4, bitplane_i4) X(MBD_BITPLANE_U4, bitplane_u4)

#define MBD_VECTOR_FORMATS(X) MBD_VECTOR_FLOAT_FORMATS(X) MBD_VECTOR_CODE_FORMATS(X)

/* These have a step in unpack_step.h instead. */
#define MBD_UNPACKED_FORMATS(X) MBD_VECTOR_BLOCK_FORMATS(X) MBD_VECTOR_PLANE_FORMATS(X)

/* In a file that is compiled for one instruction set, adds its name: mbd_gemv_q4_0_avx2. */
#define MBD_JOIN(name, isa) name##_##isa
#define MBD_EXPAND_AND_JOIN(name, isa) MBD_JOIN(name, isa)
#define MBD_FOR_ISA(name) MBD_EXPAND_AND_JOIN(name, MBD_ISA)

/* The same for the nearest set below it that has fewer lanes, which takes what is too short. */
#define MBD_FOR_NARROWER(name) MBD_EXPAND_AND_JOIN(name, MBD_NARROWER)

/* Begins the definition of what a file in families/ adds to its set. */
#define MBD_FAMILY const mbd_isa_kernels MBD_FAMILY_NAME

/* For loops with a constant bound, of at most 16, over arrays that must live in registers. */
#ifdef __clang__
#define MBD_UNROLL _Pragma("clang loop unroll(full)")
#else
#define MBD_UNROLL _Pragma("GCC unroll 16")
#endif

/* For loops that gain too little from more copies to be worth compiling them. */
#define ONE_AT_A_TIME _Pragma("GCC unroll 1")
#define TWO_AT_A_TIME _Pragma("GCC unroll 2")

/* Keeps a pointer as it is, where gcc would otherwise spend a register on each offset from it. */
#define POINTER_PIN(pointer) __asm__("" : "+r"(pointer))

/* A prefetch may name any address, which C's pointer arithmetic may not. */
MBD_INLINE const uint8_t *address_beyond(const uint8_t *start, int64_t bytes) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (const uint8_t *)((uintptr_t)start + (uintptr_t)bytes);
}

MBD_INLINE void prefetch_beyond(const uint8_t *start, int64_t bytes) {
    __builtin_prefetch(address_beyond(start, bytes));
}

MBD_INLINE void prefetch_each(const uint8_t *const *starts, int count, int64_t bytes) {
    MBD_UNROLL
    for (int i = 0; i < count; i++)
        prefetch_beyond(starts[i], bytes);
}

/* The steps that it takes to read `count` rows, `per_step` at a time from streams that lie that
 * many steps apart. An odd number keeps the streams from meeting in the same sets of the caches. */
MBD_INLINE int64_t stream_spacing(int64_t count, int64_t per_step) {
    const int64_t steps = mbd_divide_up(count, per_step);
    return steps < 64 ? steps : steps | 1;
}

#endif
