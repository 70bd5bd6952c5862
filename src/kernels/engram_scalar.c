/* The reference kernels of an Engram layer. */
#include <math.h>

#include "kernels/engram.h"

/* Below 2^63, the quotient by the reciprocal is at most one too small. */
static uint64_t remainder_of(uint64_t mix, uint64_t size, uint64_t reciprocal) {
    const uint64_t rest = mix - (uint64_t)((mbd_u128)mix * reciprocal >> 64) * size;
    return rest >= size ? rest - size : rest;
}

static void mbd_hash_scalar(const mbd_hash_plan *plan, const uint64_t *tokens, int64_t count,
                            int64_t *rows) {
    const uint64_t *const *constants = plan->constants;
    for (int64_t p = 0; p < count; p++) {
        uint64_t mix = (uint32_t)tokens[p] * plan->multipliers[0];
        uint64_t hidden = tokens[p] & plan->own_boundary;
        for (int64_t back = 1; back < plan->order; back++) {
            hidden |= tokens[p - back] & MBD_HASH_BOUNDARY;
            mix ^= (hidden ? plan->filler : tokens[p - back]) * plan->multipliers[back];
            for (int64_t head = (back - 1) * plan->heads; head < back * plan->heads; head++)
                *rows++ = (int64_t)(constants[MBD_HEAD_OFFSET][head] +
                                    remainder_of(mix, constants[MBD_HEAD_SIZE][head],
                                                 constants[MBD_HEAD_RECIPROCAL][head]));
        }
    }
}

static void mbd_gate_sums_scalar(const mbd_stream_rows *rows, int64_t first, mbd_gate_sums *sums) {
    for (int64_t i = first; i < rows->width; i++) {
        sums->hidden += rows->hidden[i] * rows->hidden[i];
        sums->key += rows->key[i] * rows->key[i];
        sums->value += rows->value[i] * rows->value[i];
        sums->match += rows->hidden[i] * rows->gate_weights[i] * rows->key[i];
    }
}

static void mbd_inject_scalar(const mbd_stream_rows *rows, int64_t first, const mbd_injection *in) {
    for (int64_t i = first; i < rows->width; i++) {
        float added = in->gate * rows->value[i];
        if (in->taps) {
            in->newest[i] = in->norm_factor * rows->value[i] * in->norm_weights[i];
            float sum = 0;
            for (int64_t tap = 0; tap < in->taps; tap++)
                sum += in->tap_weights[tap * rows->width + i] * in->inputs[tap][i];
            added += sum / (1 + expf(-sum));
        }
        in->out[i] = rows->hidden[i] + added;
    }
}

const mbd_engram_kernels mbd_engram_kernels_scalar = {1, mbd_hash_scalar, mbd_gate_sums_scalar,
                                                      mbd_inject_scalar};
