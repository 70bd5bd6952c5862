/* The layout kernels that take one value at a time: plain C, compiled for each instruction set. */
#include "kernels/layout.h"

/* Calls a function whose first parameter is a size with that size as a constant. */
#define FOR_SIZE(size, function, ...)         \
    ((size) == 1   ? function(1, __VA_ARGS__) \
     : (size) == 2 ? function(2, __VA_ARGS__) \
     : (size) == 4 ? function(4, __VA_ARGS__) \
                   : function(8, __VA_ARGS__))

MBD_INLINE void copy_runs_of(int64_t bytes, uint8_t *restrict to, int64_t to_stride,
                             const uint8_t *restrict from, int64_t from_stride, int64_t runs) {
    /* gcc would otherwise build vectors from the strided values, which is slower. */
#pragma GCC unroll 4
    for (int64_t i = 0; i < runs; i++) {
        memcpy(to + i * to_stride, from + i * from_stride, (size_t)bytes);
        __asm__ volatile("");
    }
}

/* For runs of 1 to 2 pieces, which overlap. */
MBD_INLINE void copy_short_runs(int64_t piece, uint8_t *to, int64_t to_stride, const uint8_t *from,
                                int64_t from_stride, int64_t bytes, int64_t runs) {
    for (int64_t at = 0;; at = bytes - piece) {
        copy_runs_of(piece, to + at, to_stride, from + at, from_stride, runs);
        if (at == bytes - piece)
            return;
    }
}

static void copy_runs(uint8_t *to, int64_t to_stride, const uint8_t *from, int64_t from_stride,
                      int64_t bytes, int64_t runs) {
    if (bytes < 16) {
        const int piece = bytes >= 8 ? 8 : bytes >= 4 ? 4 : bytes >= 2 ? 2 : 1;
        FOR_SIZE(piece, copy_short_runs, to, to_stride, from, from_stride, bytes, runs);
    } else if (bytes < 32) {
        copy_short_runs(16, to, to_stride, from, from_stride, bytes, runs);
    } else if (bytes < 64) {
        copy_short_runs(32, to, to_stride, from, from_stride, bytes, runs);
    } else if (bytes <= 128) {
        copy_short_runs(64, to, to_stride, from, from_stride, bytes, runs);
    } else {
        copy_runs_of(bytes, to, to_stride, from, from_stride, runs);
    }
}

/* Arithmetic stays in the values' own width, or the compiler would widen every vector. */
#define DEFINE_INTEGER_LOOPS(width)                                                             \
    typedef uint##width##_t __attribute__((aligned(1), may_alias)) any_u##width;                \
    typedef int##width##_t __attribute__((aligned(1), may_alias)) any_i##width;                 \
    MBD_INLINE void keep_bits_##width(any_u##width *restrict to,                                \
                                      const any_u##width *restrict from, uint##width##_t mask,  \
                                      uint##width##_t sign, int64_t count) {                    \
        for (int64_t i = 0; i < count; i++)                                                     \
            to[i] = (uint##width##_t)(((from[i] & mask) ^ sign) - sign);                        \
    }                                                                                           \
    MBD_INLINE uint64_t excesses_##width(const any_u##width *from, uint##width##_t least,       \
                                         int64_t count) {                                       \
        uint##width##_t seen = 0;                                                               \
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) seen |=                     \
            (uint##width##_t)(from[i] - least);                                                 \
        return seen;                                                                            \
    }                                                                                           \
    MBD_INLINE void clamp_##width(any_u##width *restrict to, const any_u##width *restrict from, \
                                  uint##width##_t flip, uint##width##_t least,                  \
                                  uint##width##_t most, int64_t count) {                        \
        for (int64_t i = 0; i < count; i++) {                                                   \
            uint##width##_t value = from[i] ^ flip;                                             \
            value = value < least ? least : value;                                              \
            to[i] = (value > most ? most : value) ^ flip;                                       \
        }                                                                                       \
    }
DEFINE_INTEGER_LOOPS(8)
DEFINE_INTEGER_LOOPS(16)
DEFINE_INTEGER_LOOPS(32)
DEFINE_INTEGER_LOOPS(64)

typedef float __attribute__((aligned(1), may_alias)) any_f32;
typedef double __attribute__((aligned(1), may_alias)) any_f64;

#define FOR_WIDTH(size, function, ...)          \
    ((size) == 1   ? function##_8(__VA_ARGS__)  \
     : (size) == 2 ? function##_16(__VA_ARGS__) \
     : (size) == 4 ? function##_32(__VA_ARGS__) \
                   : function##_64(__VA_ARGS__))

/* to[i] = an expression of `value`, which is from[i]. */
#define EACH_VALUE(to_type, from_type, expression)               \
    for (int64_t i = 0; i < count; i++) {                        \
        const from_type value = ((const from_type *)from)[i];    \
        ((to_type *)to)[i] = (to_type)(expression); /* NOLINT */ \
    }

static void keep_bits(uint8_t *to, const uint8_t *from, int size, int bits, bool extend_sign,
                      int64_t count) {
    FOR_WIDTH(size, keep_bits, (void *)to, (const void *)from, mbd_low_bits(bits),
              (uint64_t)extend_sign << (bits - 1), count);
}

static bool all_within(const uint8_t *from, int size, uint64_t least, uint64_t most,
                       int64_t count) {
    return FOR_WIDTH(size, excesses, (const void *)from, least, count) <= most - least;
}

/* With the sign bit flipped, signed values order as unsigned ones do. */
static void clamp(uint8_t *to, const uint8_t *from, int size, bool is_signed, uint64_t least,
                  uint64_t most, int64_t count) {
    const uint64_t flip = (uint64_t)is_signed << (8 * size - 1);
    FOR_WIDTH(size, clamp, (void *)to, (const void *)from, flip, least ^ flip, most ^ flip, count);
}

static void swap(uint8_t *restrict to, const uint8_t *restrict from, int size, int64_t count) {
    if (size == 2)
        EACH_VALUE(any_u16, any_u16, __builtin_bswap16(value))
    else if (size == 4)
        EACH_VALUE(any_u32, any_u32, __builtin_bswap32(value))
    else
        EACH_VALUE(any_u64, any_u64, __builtin_bswap64(value))
}

static void resize(uint8_t *restrict to, int to_size, const uint8_t *restrict from, int from_size,
                   bool is_signed, int64_t count) {
#define RESIZE(narrow, wide)                                  \
    if (8 * from_size == (wide) && 8 * to_size == (narrow))   \
        EACH_VALUE(any_u##narrow, any_u##wide, value)         \
    if (8 * from_size == (narrow) && 8 * to_size == (wide)) { \
        if (is_signed)                                        \
            EACH_VALUE(any_i##wide, any_i##narrow, value)     \
        else                                                  \
            EACH_VALUE(any_u##wide, any_u##narrow, value)     \
    }
    RESIZE(8, 16)
    RESIZE(8, 32)
    RESIZE(8, 64)
    RESIZE(16, 32)
    RESIZE(16, 64)
    RESIZE(32, 64)
#undef RESIZE
}

static void cast_floats(uint8_t *restrict to, const uint8_t *restrict from, int from_size,
                        int64_t count) {
    if (from_size == 4)
        EACH_VALUE(any_f64, any_f32, value)
    else
        EACH_VALUE(any_f32, any_f64, value)
}

/* Each mode that is common has a loop of its own, with no branch to stop it from vectorising. */
static void encode(uint8_t *restrict to, const uint8_t *restrict from, int size,
                   mbd_float_code code, int64_t count) {
    const int e = code.exponent_bits;
    const int m = code.mantissa_bits;
    const mbd_minifloat type = {e, m, true};
    const bool truncates = code.rounding == MBD_ROUND_TRUNCATE;
    uint32_t too_large = 0;
    if (size == 8 && code.overflow == MBD_OVERFLOW_SATURATE)
        EACH_VALUE(any_u64, any_f64, mbd_encode_f64(value, e, m, code.rounding, code.overflow))
    else if (size == 8 && truncates)
        EACH_VALUE(any_u64, any_f64, mbd_encode_f64(value, e, m, MBD_ROUND_TRUNCATE, 0))
    else if (size == 8)
        EACH_VALUE(any_u64, any_f64, mbd_encode_f64(value, e, m, MBD_ROUND_NEAREST, 0))
    else if (truncates && code.overflow != MBD_OVERFLOW_SATURATE)
        EACH_VALUE(any_u32, any_f32, mbd_minifloat_truncate(type, value))
    else if (!truncates && m < 23)
        EACH_VALUE(any_u32, any_f32, mbd_minifloat_encode(type, value, &too_large))
    else
        too_large = 1;
    if (too_large && (code.overflow == MBD_OVERFLOW_SATURATE || m == 23))
        EACH_VALUE(any_u32, any_f32, mbd_encode_f32(value, e, m, code.rounding, code.overflow))
}

static void decode(uint8_t *restrict to, const uint8_t *restrict from, int size,
                   mbd_float_code code, int64_t count) {
    const int e = code.exponent_bits;
    const int m = code.mantissa_bits;
    const mbd_minifloat type = {e, m, true};
    const bool truncates = code.rounding == MBD_ROUND_TRUNCATE;
    if (size == 8 && (truncates || e == 11))
        EACH_VALUE(any_f64, any_u64, mbd_decode_f64(value, e, m, MBD_ROUND_TRUNCATE))
    else if (size == 8)
        EACH_VALUE(any_f64, any_u64, mbd_decode_f64(value, e, m, MBD_ROUND_NEAREST))
    else if (truncates)
        EACH_VALUE(any_f32, any_u32, mbd_minifloat_restore(type, value))
    else
        EACH_VALUE(any_f32, any_u32, mbd_minifloat_decode(type, value))
}

#define VALUE_KERNELS                                                               \
    .copy_runs = copy_runs, .swap = swap, .resize = resize, .keep_bits = keep_bits, \
    .all_within = all_within, .clamp = clamp, .encode = encode, .decode = decode,   \
    .cast_floats = cast_floats
