/* Neighbours form families, and families form larger ones, up to the whole. From the top down, each
 * member's estimate lies between its family's and its own count: nearer to its own the more the
 * members differ beyond chance, as James and Stein proposed.
 *
 * The analysis cuts ranges instead (cutting.c). A cut appears all at once, which asked every second
 * would send data to and fro, and it hides differences below a factor of 2. */
#include "planner/pooling.h"

#include <math.h>

#include "base/arith.h"

enum { FAMILY = 16 };

static const float CLEAR = 12; /* a surprise that chance gives one member in 2,000 */

size_t mbd_pools_needed(size_t blocks) {
    return blocks + (blocks > 1 ? mbd_pools_needed((blocks + FAMILY - 1) / FAMILY) : 0);
}

/* The squared distance, in standard errors, of a count from what `density` would give. Anscombe's
 * square roots keep that true for counts near 0. */
MBD_INLINE float surprise_of(const mbd_pool *pool, float density) {
    const float apart = sqrtf(pool->samples + 0.375F) - sqrtf(density * pool->size + 0.375F);
    return 4 * apart * apart;
}

/* The share of a surprise that is not put down to chance. */
MBD_INLINE float trust_in(float surprise, float by_chance) {
    return surprise > by_chance ? 1 - by_chance / surprise : 0;
}

MBD_INLINE void blend(mbd_pool *pool, const mbd_pool *prior, float trust) {
    pool->density = prior->density;
    pool->doubt = prior->doubt;
    if (trust > 0 && pool->size > 0) {
        const float own = trust / pool->size;
        pool->density = (1 - trust) * prior->density + own * pool->samples;
        pool->doubt = (1 - trust) * prior->doubt + own * sqrtf(pool->samples + 1);
    }
}

static void share_out(const mbd_pool *family, mbd_pool *members, size_t count) {
    /* Members that stand far above the rest say nothing about it, and are set apart. */
    float surprises[FAMILY];
    bool apart[FAMILY];
    mbd_pool rest = {0};
    size_t others = 0;
    for (size_t i = 0; i < count; i++) {
        surprises[i] = surprise_of(&members[i], family->density);
        apart[i] = surprises[i] > CLEAR && members[i].samples > family->density * members[i].size;
        rest.samples += apart[i] ? 0 : members[i].samples;
        rest.size += apart[i] ? 0 : members[i].size;
        others += !apart[i];
    }
    blend(&rest, family, others < count ? trust_in(surprise_of(&rest, family->density), 4) : 0);
    float together = 0;
    for (size_t i = 0; i < count; i++) {
        if (others < count)
            surprises[i] = surprise_of(&members[i], rest.density);
        together += apart[i] ? 0 : surprises[i];
    }
    /* By chance the sum is chi-squared: allow its mean and two standard deviations. */
    const float shared = trust_in(together, (float)others + sqrtf(8 * (float)others));
    for (size_t i = 0; i < count; i++) {
        const float own = trust_in(surprises[i], CLEAR);
        blend(&members[i], &rest, own > shared ? own : shared);
    }
}

void mbd_pools_estimate(mbd_pool *pools, size_t blocks) {
    if (blocks <= 1) {
        if (blocks)
            blend(pools, &(mbd_pool){0}, 1);
        return;
    }
    mbd_pool *families = pools + blocks;
    const size_t family_count = (blocks + FAMILY - 1) / FAMILY;
    for (size_t family = 0, i = 0; family < family_count; family++) {
        mbd_pool sum = {0};
        for (; i < blocks && i / FAMILY == family; i++) {
            sum.samples += pools[i].samples;
            sum.size += pools[i].size;
        }
        families[family] = sum;
    }
    mbd_pools_estimate(families, family_count);
    for (size_t first = 0; first < blocks; first += FAMILY)
        share_out(&families[first / FAMILY], pools + first,
                  blocks - first < FAMILY ? blocks - first : FAMILY);
}
