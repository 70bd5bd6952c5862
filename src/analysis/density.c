#include "analysis/density.h"

#include "base/arith.h"

enum { DIGIT_BITS = 11, DIGITS = 3, BUCKETS = 1 << DIGIT_BITS };

/* Floats that are not negative are in the order of their bits. */
MBD_INLINE uint32_t digit_of(const mbd_ranked *rank, int digit) {
    return (~mbd_load_u32(&rank->density) & INT32_MAX) >> DIGIT_BITS * digit & (BUCKETS - 1);
}

/* By radix: qsort would need longer for a million blocks than a whole plan may take. */
const mbd_ranked *mbd_rank_densest_first(mbd_ranked *ranks, size_t count) {
    uint32_t places[DIGITS][BUCKETS] = {0};
    for (size_t i = 0; i < count; i++)
        for (int digit = 0; digit < DIGITS; digit++)
            places[digit][digit_of(&ranks[i], digit)]++;
    mbd_ranked *from = ranks;
    for (int digit = 0; digit < DIGITS && count; digit++) {
        uint32_t *place = places[digit];
        if (place[digit_of(from, digit)] == count)
            continue;
        for (uint32_t bucket = 0, before = 0; bucket < BUCKETS; bucket++) {
            const uint32_t size = place[bucket];
            place[bucket] = before;
            before += size;
        }
        mbd_ranked *to = from == ranks ? ranks + count : ranks;
        for (size_t i = 0; i < count; i++)
            to[place[digit_of(&from[i], digit)]++] = from[i];
        from = to;
    }
    return from;
}
