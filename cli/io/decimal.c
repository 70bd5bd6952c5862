/* Every number between the midpoints to a float's neighbours reads back as that float. We scale
 * those two bounds by a power of ten, exactly, and drop digits while an integer still lies between
 * them. Ordinary values need a single multiplication for each, which makes this many times quicker
 * than trying printf at each precision. */
#include "decimal.h"

#include <membound/codecs.h>

#include <float.h>
#include <stdlib.h>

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
    static const uint64_t powers[MOST_FIVES + 1] = {1,
                                                    5,
                                                    25,
                                                    125,
                                                    625,
                                                    3125,
                                                    15625,
                                                    78125,
                                                    390625,
                                                    1953125,
                                                    9765625,
                                                    48828125,
                                                    244140625,
                                                    1220703125,
                                                    6103515625,
                                                    30517578125,
                                                    152587890625,
                                                    762939453125,
                                                    3814697265625,
                                                    19073486328125,
                                                    95367431640625,
                                                    476837158203125,
                                                    2384185791015625,
                                                    11920928955078125,
                                                    59604644775390625,
                                                    298023223876953125,
                                                    1490116119384765625,
                                                    7450580596923828125};
    return powers[count < MOST_FIVES ? count : MOST_FIVES];
}

typedef struct scaled {
    uint64_t floor;
    bool exact;
} scaled;

/* value * 2^twos * 5^fives, which must lie between 1 and 2^64. */
static scaled scale_in_limbs(uint64_t value, int twos, int fives) {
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

static inline scaled scale(uint64_t value, int twos, int fives) {
    if (fives < 0 || fives > MOST_FIVES || twos > 0 || twos < -MOST_TWOS)
        return scale_in_limbs(value, twos, fives);
    const uint128 product = (uint128)value * power_of_five(fives);
    return (scaled){(uint64_t)(product >> (-twos & MOST_TWOS)),
                    ((uint64_t)product & ((UINT64_C(1) << -twos) - 1)) == 0};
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
    uint64_t least = below.floor + !(below.exact & even);
    uint64_t most = above.floor - (above.exact & !even);
    uint64_t halves = twice.floor;
    bool exact = twice.exact;
    for (; (least + 9) / 10 <= most / 10; tens++) {
        least = (least + 9) / 10;
        most /= 10;
        exact &= halves % 10 == 0;
        halves /= 10;
    }
    uint64_t nearest = halves / 2;
    nearest += halves & (nearest | !exact) & 1;
    return (decimal){nearest < least ? least : nearest > most ? most : nearest, tens};
}

/* The digits of a number below 10^8, a byte for each and the first in the lowest. Each step halves
 * all the lanes at once: 10486 / 2^20 and 103 / 2^10 divide them by 100 and by 10. */
static inline uint64_t eight_digits(uint64_t value) {
    const uint64_t fours = value / 10000 | value % 10000 << 32;
    const uint64_t hundreds = fours * 10486 >> 20 & 0x0000007f0000007f;
    const uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    const uint64_t tens = twos * 103 >> 10 & 0x000f000f000f000f;
    return tens | (twos - 10 * tens) << 8;
}

static inline char *write_digits(char *out, uint64_t digits, int skipped) {
    const uint64_t text = (digits | 0x3030303030303030) >> 8 * skipped;
    memcpy(out, &text, sizeof text);
    return out + 8 - skipped;
}

char *decimal_u64(char *out, uint64_t value) {
    enum { LIMIT = 100000000 };
    if (value >= LIMIT)
        return write_digits(decimal_u64(out, value / LIMIT), eight_digits(value % LIMIT), 0);
    const uint64_t digits = eight_digits(value);
    return write_digits(out, digits, __builtin_ctzll(digits | UINT64_C(1) << 56) / 8);
}

char *decimal_i64(char *out, int64_t value) {
    if (value < 0)
        *out++ = '-';
    return decimal_u64(out, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

/* Copies of a fixed size are quicker than exact ones, and what is too much is written over. */
static char *copy_digits(char *out, const char *digits, int count) {
    memcpy(out, digits, 24);
    return out + count;
}

static char *spell(char *out, decimal number, bool large) {
    static const char zeros[] = "0.000000000000000000000000";
    char digits[DECIMAL_ROOM] = "";
    const int count = (int)(decimal_u64(digits, number.digits) - digits);
    const int point = count + number.exponent; /* how many digits precede it */
    const bool scientific = large || point < -3;
    if (!scientific && point <= 0)
        return copy_digits(copy_digits(out, zeros, 2 - point), digits, count);
    if (!scientific && point >= count)
        return copy_digits(copy_digits(out, digits, count), zeros + 2, point - count);

    const int whole = scientific ? 1 : point;
    out = copy_digits(out, digits, whole);
    if (count > whole)
        out = copy_digits(mempcpy(out, ".", 1), digits + whole, count - whole);
    if (!scientific)
        return out;
    const int power = abs(point - 1);
    out = copy_digits(mempcpy(out, point > 0 ? "e+" : "e-", 2), zeros, power < 10);
    return decimal_u64(out, (uint64_t)power);
}

/* For a float whose fields have so many bits. */
static inline char *decimal_float(char *out, uint64_t bits, int exponent_bits, int fraction_bits) {
    const uint64_t one = UINT64_C(1) << fraction_bits;
    const uint64_t fraction = bits & (one - 1);
    const int top_field = (1 << exponent_bits) - 1;
    const int field = (int)(bits >> fraction_bits) & top_field;
    if (field == top_field && fraction)
        return mempcpy(out, "nan", 3);
    *out = '-';
    out += bits >> (exponent_bits + fraction_bits);
    if (field == top_field)
        return mempcpy(out, "inf", 3);
    if (!field && !fraction)
        return mempcpy(out, "0", 1);
    const int exponent = (field ? field : 1) - top_field / 2 - fraction_bits;
    /* Past the type's last odd integer, the zeros that would pad the digits would not be the
     * value's own. */
    const bool large = exponent > 1 || (exponent == 1 && fraction);
    return spell(out, shortest(field ? one | fraction : fraction, exponent, !fraction && field > 1),
                 large);
}

char *decimal_f32(char *out, float value) {
    return decimal_float(out, mbd_float_bits(value), 8, FLT_MANT_DIG - 1);
}

char *decimal_f64(char *out, double value) {
    return decimal_float(out, mbd_double_bits(value), 11, DBL_MANT_DIG - 1);
}
