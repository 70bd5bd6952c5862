/* Deriving the multipliers and sizes that a checkpoint may leave out. */
#include "engram/hasher.h"
#include "kernels/engram.h"

enum {
    SEEDS_PER_LAYER = 10007,
    /* Above this, NumPy would come to draw the multipliers from 32 bits at a time. */
    MAX_DERIVED_VOCABULARY = 1 << 29,
    MAX_LAYER = 1 << 20,
    /* These keep every prime below 2^32. */
    MAX_BASE = INT32_MAX,
    MAX_EARLIER_LAYERS = 255,
};

/* NumPy's SeedSequence: a pool of four words, hashed with a key that changes at each use. */
typedef struct running_key {
    uint32_t key;
    uint32_t factor;
} running_key;

static uint32_t fold(uint32_t word) {
    return word ^ word >> 16;
}

static uint32_t scramble(running_key *state, uint32_t word) {
    word ^= state->key;
    state->key *= state->factor;
    return fold(word * state->key);
}

static void spread_seed(uint64_t seed, uint64_t out[4]) {
    uint32_t pool[4] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    running_key filling = {0x43b0d7e5, 0x931e8875};
    for (int i = 0; i < 4; i++)
        pool[i] = scramble(&filling, pool[i]);
    for (int from = 0; from < 4; from++)
        for (int to = 0; to < 4; to++)
            if (from != to)
                pool[to] =
                    fold(0xca01f9ddU * pool[to] - 0x4973f715U * scramble(&filling, pool[from]));
    running_key drawing = {0x8b51f9dd, 0x58f38ded};
    for (int i = 0; i < 4; i++) {
        out[i] = scramble(&drawing, pool[2 * i % 4]);
        out[i] |= (uint64_t)scramble(&drawing, pool[2 * i % 4 + 1]) << 32;
    }
}

typedef struct pcg64 {
    mbd_u128 state;
    mbd_u128 increment;
} pcg64;

static mbd_u128 join_words(uint64_t high, uint64_t low) {
    return (mbd_u128)high << 64 | low;
}

static uint64_t pcg64_next(pcg64 *generator) {
    generator->state = generator->state * join_words(0x2360ed051fc65da4, 0x4385df649fccf645) +
                       generator->increment;
    const uint64_t bits = (uint64_t)(generator->state >> 64) ^ (uint64_t)generator->state;
    const unsigned turn = (unsigned)(generator->state >> 122);
    return bits >> turn | bits << (-turn & 63);
}

/* As numpy.random.default_rng(seed).integers(0, bound, count), which uses Lemire's method. */
static void draw_like_numpy(uint64_t seed, uint64_t bound, int64_t count, uint64_t *draws) {
    uint64_t words[4];
    spread_seed(seed, words);
    pcg64 generator = {.increment = join_words(words[2], words[3]) << 1 | 1};
    generator.state = generator.increment + join_words(words[0], words[1]);
    (void)pcg64_next(&generator);
    for (int64_t k = 0; k < count;) {
        const mbd_u128 scaled = (mbd_u128)pcg64_next(&generator) * bound;
        if ((uint64_t)scaled >= -bound % bound)
            draws[k++] = (uint64_t)(scaled >> 64);
    }
}

/* SplitMix64's outputs from its second on. */
static void draw_like_qwen(uint64_t seed, uint64_t bound, int64_t count, uint64_t *draws) {
    for (int64_t k = 0; k < count; k++) {
        uint64_t bits = seed + (uint64_t)(k + 2) * 0x9e3779b97f4a7c15;
        bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
        draws[k] = (bits ^ bits >> 31) % bound;
    }
}

mbd_status mbd_ngram_multipliers(mbd_multiplier_family family, int64_t vocabulary, int64_t order,
                                 int64_t layer, int64_t seed, int64_t *multipliers,
                                 mbd_error *error) {
    MBD_REQUIRE(multipliers, error);
    MBD_TRY(mbd_check_range("the family", family, 0, MBD_MULTIPLIERS_QWEN, error));
    MBD_TRY(mbd_check_range("the vocabulary", vocabulary, 1, MAX_DERIVED_VOCABULARY, error));
    MBD_TRY(mbd_check_ngram_shape(order, 1, error));
    MBD_TRY(mbd_check_range("the layer", layer, 0, MAX_LAYER, error));
    MBD_TRY(mbd_check_range("the seed", seed, 0, INT64_MAX, error));
    uint64_t draws[MBD_MAX_NGRAM_ORDER];
    (family == MBD_MULTIPLIERS_QWEN ? draw_like_qwen : draw_like_numpy)(
        (uint64_t)seed + SEEDS_PER_LAYER * (uint64_t)layer, (uint64_t)(INT64_MAX / vocabulary / 2),
        order, draws);
    for (int64_t k = 0; k < order; k++)
        multipliers[k] = (int64_t)(2 * draws[k] + 1);
    return MBD_OK;
}

static uint64_t power_modulo(uint64_t base, uint64_t exponent, uint64_t modulus) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base = base * base % modulus)
        result = exponent & 1 ? result * base % modulus : result;
    return result;
}

/* Miller and Rabin's test, with witnesses that make it exact below 2^32. */
static bool is_prime(uint64_t number) {
    static const uint64_t witnesses[] = {2, 7, 61};
    if (number < 2)
        return false;
    const int twos = __builtin_ctzll(number - 1);
    for (size_t i = 0; i < MBD_COUNT(witnesses); i++) {
        if (number % witnesses[i] == 0)
            return number == witnesses[i];
        uint64_t power = power_modulo(witnesses[i], (number - 1) >> twos, number);
        bool passes = power == 1;
        for (int square = 0; square < twos && !passes; square++, power = power * power % number)
            passes = power == number - 1;
        if (!passes)
            return false;
    }
    return true;
}

/* Every prime from an order's base up to its `next` has been taken, by one order or another. */
static int64_t take_prime(const int64_t *bases, int64_t *next, int64_t orders, int64_t taker) {
    for (;;) {
        int64_t other = 0;
        while (other < orders && (next[taker] < bases[other] || next[taker] >= next[other]))
            other++;
        if (other < orders)
            next[taker] = next[other];
        else if (is_prime((uint64_t)next[taker]++))
            return next[taker] - 1;
    }
}

mbd_status mbd_ngram_sizes(const int64_t *bases, int64_t order, int64_t heads,
                           int64_t earlier_layers, int64_t *sizes, mbd_error *error) {
    MBD_REQUIRE(bases, error);
    MBD_REQUIRE(sizes, error);
    MBD_TRY(mbd_check_ngram_shape(order, heads, error));
    MBD_TRY(mbd_check_range("earlier_layers", earlier_layers, 0, MAX_EARLIER_LAYERS, error));
    int64_t next[MBD_MAX_NGRAM_ORDER];
    for (int64_t n = 0; n < order - 1; n++) {
        MBD_TRY(mbd_check_range("the base size", bases[n], 1, MAX_BASE, error));
        next[n] = bases[n];
    }
    for (int64_t layer = 0; layer <= earlier_layers; layer++)
        for (int64_t n = 0; n < order - 1; n++)
            for (int64_t head = 0; head < heads; head++)
                sizes[n * heads + head] = take_prime(bases, next, order - 1, n);
    return MBD_OK;
}
