/* Every number between the midpoints to a float's neighbours reads back as that float. We scale
 * those two bounds by a power of ten, exactly, and drop digits while an integer still lies between
 * them. Ordinary values need one or two 64-bit limbs, which makes this many times quicker than
 * trying printf at each precision. */
#include "decimal.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

__extension__ typedef unsigned __int128 uint128;

typedef struct big_integer {
    int count;
    uint64_t limbs[14]; /* the most needed is 56 bits times 5^324, which is 809 bits */
} big_integer;

static void multiply(big_integer *number, uint64_t factor) {
    uint128 carry = 0;
    for (int i = 0; i < number->count; i++) {
        carry += (uint128)number->limbs[i] * factor;
        number->limbs[i] = (uint64_t)carry;
        carry >>= 64;
    }
    if (carry)
        number->limbs[number->count++] = (uint64_t)carry;
}

/* Returns whether there was no remainder. */
static bool divide(big_integer *number, uint64_t divisor) {
    uint128 rest = 0;
    for (int i = number->count - 1; i >= 0; i--) {
        rest = rest << 64 | number->limbs[i];
        number->limbs[i] = (uint64_t)(rest / divisor);
        rest %= divisor;
    }
    return !rest;
}

enum { MOST_FIVES = 27, MOST_TWOS = 63 }; /* that fit in a limb */

/* 5^count, or 5^MOST_FIVES for a larger count. */
static uint64_t power_of_five(int count) {
    uint64_t power = 1;
    uint64_t square = 5;
    for (int bits = count < MOST_FIVES ? count : MOST_FIVES; bits; bits >>= 1, square *= square)
        power *= bits & 1 ? square : 1;
    return power;
}

typedef struct scaled {
    uint64_t floor;
    bool exact;
} scaled;

/* value * 2^twos * 5^fives, which must lie between 1 and 2^64. */
static scaled scale(uint64_t value, int twos, int fives) {
    big_integer number;
    number.count = 1;
    number.limbs[0] = value;
    bool exact = true;
    for (; fives > 0; fives = fives > MOST_FIVES ? fives - MOST_FIVES : 0)
        multiply(&number, power_of_five(fives));
    for (; twos > 0; twos = twos > MOST_TWOS ? twos - MOST_TWOS : 0)
        multiply(&number, UINT64_C(1) << (twos < MOST_TWOS ? twos : MOST_TWOS));
    for (; fives < 0; fives += MOST_FIVES)
        exact &= divide(&number, power_of_five(-fives));

    uint128 kept = 0;
    const int first = -twos / 64;
    for (int i = number.count - 1; i >= 0; i--) {
        if (i >= first)
            kept = kept << 64 | number.limbs[i];
        else
            exact &= !number.limbs[i];
    }
    const int shift = -twos % 64;
    return (scaled){(uint64_t)(kept >> shift), exact && kept >> shift << shift == kept};
}

/* digits * 10^exponent */
typedef struct decimal {
    uint64_t digits;
    int exponent;
} decimal;

/* For the float significand * 2^exponent. Just below a power of two, floats are twice as dense. */
static decimal shortest(uint64_t significand, int exponent, bool denser_below) {
    /* Work in quarters of the last place, and in a power of ten that is no larger than a quarter:
     * 315653 / 2^20 is log10(2), closely enough for every exponent of a double. */
    int tens = ((exponent - 2) * 315653) >> 20;
    const int twos = exponent - 2 - tens;
    const scaled below = scale(4 * significand - (denser_below ? 1 : 2), twos, -tens);
    const scaled above = scale(4 * significand + 2, twos, -tens);
    const scaled twice = scale(8 * significand, twos, -tens);

    /* A midpoint itself reads back as the neighbour whose significand is even. */
    const bool even = significand % 2 == 0;
    uint64_t least = below.floor + !(below.exact && even);
    uint64_t most = above.floor - (above.exact && !even);
    uint64_t halves = twice.floor;
    bool exact = twice.exact;
    for (; (least + 9) / 10 <= most / 10; tens++) {
        least = (least + 9) / 10;
        most /= 10;
        exact &= halves % 10 == 0;
        halves /= 10;
    }
    uint64_t nearest = halves / 2;
    nearest += halves % 2 && (!exact || nearest % 2);
    return (decimal){nearest < least ? least : nearest > most ? most : nearest, tens};
}

char *decimal_u64(char *out, uint64_t value) {
    char digits[20];
    size_t first = sizeof digits;
    do {
        digits[--first] = (char)('0' + value % 10);
        value /= 10;
    } while (value);
    return mempcpy(out, digits + first, sizeof digits - first);
}

char *decimal_i64(char *out, int64_t value) {
    if (value < 0)
        *out++ = '-';
    return decimal_u64(out, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

static char *zeros(char *out, int count) {
    return (char *)memset(out, '0', (size_t)count) + count;
}

static char *spell(char *out, decimal number, bool large) {
    char digits[DECIMAL_ROOM];
    const int count = (int)(decimal_u64(digits, number.digits) - digits);
    const int point = count + number.exponent; /* how many digits precede it */
    const bool scientific = large || point < -3;
    if (!scientific && point <= 0)
        return mempcpy(zeros(mempcpy(out, "0.", 2), -point), digits, (size_t)count);
    if (!scientific && point >= count)
        return zeros(mempcpy(out, digits, (size_t)count), point - count);

    const int whole = scientific ? 1 : point;
    out = mempcpy(out, digits, (size_t)whole);
    if (count > whole)
        out = mempcpy(mempcpy(out, ".", 1), digits + whole, (size_t)(count - whole));
    if (!scientific)
        return out;
    const int power = abs(point - 1);
    out = zeros(mempcpy(out, point > 0 ? "e+" : "e-", 2), power < 10);
    return decimal_u64(out, (uint64_t)power);
}

/* For a float type of `precision` bits whose least value is 2^least_exponent. */
static char *decimal_float(char *out, double value, int precision, int least_exponent) {
    if (isnan(value))
        return mempcpy(out, "nan", 3);
    if (signbit(value))
        *out++ = '-';
    if (isinf(value))
        return mempcpy(out, "inf", 3);
    if (value == 0)
        return zeros(out, 1);

    const uint64_t limit = UINT64_C(1) << precision;
    int exponent = 0;
    uint64_t significand = (uint64_t)(frexp(fabs(value), &exponent) * (double)limit);
    exponent -= precision;
    if (exponent < least_exponent) {
        significand >>= least_exponent - exponent;
        exponent = least_exponent;
    }
    const bool denser_below = significand == limit / 2 && exponent > least_exponent;
    /* Past the limit, the zeros that would pad the digits would not be the value's own. */
    return spell(out, shortest(significand, exponent, denser_below), fabs(value) > (double)limit);
}

char *decimal_f32(char *out, float value) {
    return decimal_float(out, value, FLT_MANT_DIG, FLT_MIN_EXP - FLT_MANT_DIG);
}

char *decimal_f64(char *out, double value) {
    return decimal_float(out, value, DBL_MANT_DIG, DBL_MIN_EXP - DBL_MANT_DIG);
}
