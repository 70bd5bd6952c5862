/* Bags of f64 and of 32- and 64-bit integers: plain C, compiled for each set. The totals are too
 * large for registers, so four rows at a time share the cost of loading and storing them. */
#ifndef MBD_KERNELS_WIDE_LOOPS_H
#define MBD_KERNELS_WIDE_LOOPS_H

#include "kernels/variants.h"

enum { WIDE_ROWS = 4, WIDE_AHEAD = 12, WIDE_PASS_BYTES = 256 };

/* The bits of an integer, extended to 64. */
MBD_INLINE uint64_t wide_integer(mbd_format format, const uint8_t *values, int64_t i) {
    if (mbd_value_bytes(format) == 8)
        return mbd_load_u64(values + 8 * i);
    const uint32_t bits = mbd_load_u32(values + 4 * i);
    return format == MBD_I32 ? (uint64_t)(int64_t)(int32_t)bits : bits;
}

MBD_INLINE double wide_double(mbd_format format, const uint8_t *values, int64_t i) {
    if (format == MBD_F64)
        return mbd_load_f64(values + 8 * i);
    const uint64_t bits = wide_integer(format, values, i);
    return format == MBD_I32   ? (double)(int32_t)bits
           : format == MBD_U32 ? (double)(uint32_t)bits
           : format == MBD_I64 ? (double)(int64_t)bits
                               : (double)bits;
}

MBD_INLINE void take_doubles(mbd_format format, mbd_wide_step step, const uint8_t *const *at,
                             const double *weights, int64_t columns, double *restrict totals) {
    for (int64_t i = 0; i < columns; i++) {
        double total = totals[i];
        MBD_UNROLL
        for (int k = 0; k < WIDE_ROWS; k++) {
            const double value = wide_double(format, at[k], i);
            if (step == MBD_WIDE_SUM)
                total += weights[k] * value;
            else
                total = (value > total) | __builtin_isnan(value) ? value : total;
        }
        totals[i] = total;
    }
}

MBD_INLINE void take_integers(mbd_format format, mbd_wide_step step, const uint8_t *const *at,
                              int64_t columns, uint64_t *restrict totals, int64_t *restrict highs) {
    for (int64_t i = 0; i < columns; i++) {
        uint64_t total = totals[i];
        int64_t high = 0;
        MBD_UNROLL
        for (int k = 0; k < WIDE_ROWS; k++) {
            const uint64_t value = wide_integer(format, at[k], i);
            const bool larger = format == MBD_U64 ? value > total : (int64_t)value > (int64_t)total;
            total = step == MBD_WIDE_EXACT_SUM ? total + value : larger ? value : total;
            high += format == MBD_U64 ? (int64_t)(value >> 32) : (int64_t)value >> 32;
        }
        totals[i] = total;
        if (step == MBD_WIDE_EXACT_SUM && mbd_value_bytes(format) == 8)
            highs[i] += high;
    }
}

/* Finds some bytes of the rows from `row` on, and asks for those of later rows. Rows past the last
 * are ones that change nothing. */
static __attribute__((noinline)) void find_wide_rows(const mbd_wide_lookup *lookup, int64_t row,
                                                     int64_t offset, int64_t bytes,
                                                     const uint8_t *at[WIDE_ROWS]) {
    static const uint8_t zeros[WIDE_PASS_BYTES];
    const uint8_t *idle = lookup->step == MBD_WIDE_MAX ? lookup->rows[row] + offset : zeros;
    for (int k = 0; k < WIDE_ROWS; k++) {
        at[k] = row + k < lookup->count ? lookup->rows[row + k] + offset : idle;
        const uint8_t *later = lookup->rows[row + k + WIDE_AHEAD] + offset;
        for (int64_t line = 0; line < bytes; line += 64)
            __builtin_prefetch(later + line);
        __builtin_prefetch(later + bytes - 1);
    }
}

MBD_INLINE void take_wide_rows(mbd_format format, mbd_wide_step step,
                               const mbd_wide_lookup *lookup) {
    const int64_t size = mbd_value_bytes(format);
    for (int64_t row = 0; row < lookup->count; row += WIDE_ROWS) {
        double weights[WIDE_ROWS] = {0};
        for (int k = 0; step == MBD_WIDE_SUM && k < WIDE_ROWS; k++)
            weights[k] = row + k < lookup->count ? lookup->weights[row + k] : 0;
        for (int64_t first = 0; first < lookup->width; first += WIDE_PASS_BYTES / size) {
            const int64_t columns = mbd_min(WIDE_PASS_BYTES / size, lookup->width - first);
            const uint8_t *at[WIDE_ROWS];
            find_wide_rows(lookup, row, first * size, columns * size, at);
            if (format == MBD_F64 || step == MBD_WIDE_SUM)
                take_doubles(format, step, at, weights, columns, (double *)lookup->totals + first);
            else
                take_integers(format, step, at, columns, (uint64_t *)lookup->totals + first,
                              lookup->highs + first);
        }
    }
}

MBD_INLINE void take_wide_format(mbd_format format, const mbd_wide_lookup *lookup) {
    if (lookup->step == MBD_WIDE_SUM)
        take_wide_rows(format, MBD_WIDE_SUM, lookup);
    else if (lookup->step == MBD_WIDE_MAX)
        take_wide_rows(format, MBD_WIDE_MAX, lookup);
    else if (format != MBD_F64)
        take_wide_rows(format, MBD_WIDE_EXACT_SUM, lookup);
}

static void MBD_FOR_ISA(mbd_wide)(const mbd_wide_lookup *lookup) {
    switch (lookup->format) {
    case MBD_I32:
        take_wide_format(MBD_I32, lookup);
        break;
    case MBD_U32:
        take_wide_format(MBD_U32, lookup);
        break;
    case MBD_I64:
        take_wide_format(MBD_I64, lookup);
        break;
    case MBD_U64:
        take_wide_format(MBD_U64, lookup);
        break;
    default:
        take_wide_format(MBD_F64, lookup);
    }
}

#endif
