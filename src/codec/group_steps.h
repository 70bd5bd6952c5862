/* The two steps that quantisers.h is made of, in plain C. kernels/group_steps.h has them in
 * vectors. */
#ifndef MBD_CODEC_GROUP_STEPS_H
#define MBD_CODEC_GROUP_STEPS_H

#include "codec/levels.h"

/* Measures up to MBD_RUN_GROUPS blocks, each of whole groups, that lie end to end. The entries past
 * `count` may be overwritten. Without `by_sign`, every magnitude may count as positive. */
MBD_INLINE void mbd_measure_groups(const float *values, int64_t block, int count, bool by_sign,
                                   mbd_run_extremes *most) {
    (void)by_sign;
    for (int i = 0; i < count; i++) {
        const mbd_extremes own = mbd_extremes_of(values + i * block, block);
        most->positive[i] = own.positive;
        most->negative[i] = own.negative;
    }
}

/* Writes the codes of a whole group. */
MBD_INLINE void mbd_round_group(mbd_format format, const float *values, mbd_affine rule,
                                uint8_t *group) {
    mbd_round_some(format, values, MBD_GROUP, rule, group);
}

#endif
