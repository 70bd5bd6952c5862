/* An Engram layer's hash, gate and convolution. Include an instruction set's vector.h first. */
#ifndef MBD_KERNELS_ENGRAM_LOOPS_H
#define MBD_KERNELS_ENGRAM_LOOPS_H

#include "kernels/engram.h"
#include "kernels/exponential.h"

enum { HASH_LANES = sizeof(vids) / sizeof(uint64_t) };

/* A block's hashes, each cut into the parts that multiply in 32 bits. */
typedef struct hash_parts {
    uint64_t high[MBD_HASH_BLOCK];
    uint64_t low[MBD_HASH_BLOCK];
    uint64_t quarter[MBD_HASH_BLOCK]; /* of low */
} hash_parts;

/* Only a token's low half is multiplied, so its boundary bit does not count. */
MBD_INLINE vids times_multiplier(vids tokens, uint64_t multiplier) {
    return vids_multiply(tokens, (uint32_t)multiplier) +
           (vids_multiply(tokens, (uint32_t)(multiplier >> 32)) << 32);
}

/* One vector of heads, for every position. A hash has the remainder of high * wrap + low. The two
 * ratios give that sum's quotient too low by less than 1/2 + 1/4 + 3/size, which is less than 1, so
 * one subtraction settles it. */
MBD_INLINE void reduce_heads(const mbd_hash_plan *plan, int64_t head, const hash_parts *parts,
                             int64_t count, int64_t *rows) {
    const int64_t columns = (plan->order - 1) * plan->heads;
    const vids size = vids_load(plan->constants[MBD_HEAD_SIZE] + head);
    const vids offset = vids_load(plan->constants[MBD_HEAD_OFFSET] + head);
    const vids wrap = vids_load(plan->constants[MBD_HEAD_WRAP] + head);
    const vids wrap_ratio = vids_load(plan->constants[MBD_HEAD_WRAP_RATIO] + head);
    const vids quarter_ratio = vids_load(plan->constants[MBD_HEAD_QUARTER_RATIO] + head);
    for (int64_t p = 0; p < count; p++) {
        const vids high = vids_all(parts->high[p]);
        const vids quotient = (vids_multiply_lanes(high, wrap_ratio) +
                               vids_multiply_lanes(vids_all(parts->quarter[p]), quarter_ratio)) >>
                              32;
        const vids rest = vids_multiply_lanes(high, wrap) + vids_all(parts->low[p]) -
                          vids_multiply_lanes(quotient, size);
        vids_store(rows + p * columns + head, vids_reduce_once(rest, size) + offset);
    }
}

/* Tokens are mixed a vector of positions at a time, and reduced a vector of heads at a time. */
static void MBD_FOR_ISA(mbd_hash)(const mbd_hash_plan *plan, const uint64_t *tokens, int64_t count,
                                  int64_t *rows) {
    vids mixes[MBD_HASH_BLOCK / HASH_LANES];
    vids hidden[MBD_HASH_BLOCK / HASH_LANES];
    hash_parts parts;
    const int64_t vectors = mbd_divide_up(count, HASH_LANES);
    for (int64_t v = 0; v < vectors; v++) {
        const vids current = vids_load(tokens + v * HASH_LANES);
        mixes[v] = times_multiplier(current, plan->multipliers[0]);
        hidden[v] = current & plan->own_boundary;
    }
    for (int64_t back = 1; back < plan->order; back++) {
        for (int64_t v = 0; v < vectors; v++) {
            const vids earlier = vids_load(tokens + v * HASH_LANES - back);
            hidden[v] |= earlier;
            mixes[v] ^=
                times_multiplier(vids_where_negative(hidden[v], vids_all(plan->filler), earlier),
                                 plan->multipliers[back]);
            const vids low = mixes[v] & UINT32_MAX;
            vids_store(parts.high + v * HASH_LANES, mixes[v] >> 32);
            vids_store(parts.low + v * HASH_LANES, low);
            vids_store(parts.quarter + v * HASH_LANES, low >> 2);
        }
        /* The last vector may overlap the one before it. */
        const int64_t end = back * plan->heads;
        for (int64_t head = end - plan->heads; head < end; head += HASH_LANES)
            reduce_heads(plan, mbd_min(head, end - HASH_LANES), &parts, count, rows);
    }
}

static void MBD_FOR_ISA(mbd_gate_sums)(const mbd_stream_rows *rows, int64_t first,
                                       mbd_gate_sums *sums) {
    vfloat hiddens = vf_all(0), keys = vf_all(0), values = vf_all(0), matches = vf_all(0);
    int64_t i = first;
    for (; i + LANES <= rows->width; i += LANES) {
        const vfloat hidden = vf_load(rows->hidden + i);
        const vfloat key = vf_load(rows->key + i);
        const vfloat value = vf_load(rows->value + i);
        hiddens = vf_fma(hidden, hidden, hiddens);
        keys = vf_fma(key, key, keys);
        values = vf_fma(value, value, values);
        matches = vf_fma(vf_multiply(hidden, vf_load(rows->gate_weights + i)), key, matches);
    }
    sums->hidden += vf_sum(hiddens);
    sums->key += vf_sum(keys);
    sums->value += vf_sum(values);
    sums->match += vf_sum(matches);
    mbd_engram_kernels_scalar.gate_sums(rows, i, sums);
}

MBD_INLINE vfloat silu(vfloat x) {
    return vf_divide(x, vf_add(vf_all(1), exponential(vf_multiply(x, vf_all(-1)))));
}

static void MBD_FOR_ISA(mbd_inject)(const mbd_stream_rows *rows, int64_t first,
                                    const mbd_injection *in) {
    int64_t i = first;
    for (; i + LANES <= rows->width; i += LANES) {
        const vfloat value = vf_load(rows->value + i);
        vfloat added = vf_multiply(vf_all(in->gate), value);
        if (in->taps) {
            vf_store(in->newest + i, vf_multiply(vf_multiply(vf_all(in->norm_factor), value),
                                                 vf_load(in->norm_weights + i)));
            vfloat sum = vf_all(0);
            for (int64_t tap = 0; tap < in->taps; tap++)
                sum = vf_fma(vf_load(in->tap_weights + tap * rows->width + i),
                             vf_load(in->inputs[tap] + i), sum);
            added = vf_add(added, silu(sum));
        }
        vf_store(in->out + i, vf_add(vf_load(rows->hidden + i), added));
    }
    mbd_engram_kernels_scalar.inject(rows, i, in);
}

const mbd_engram_kernels MBD_FOR_ISA(mbd_engram_kernels) = {
    HASH_LANES, MBD_FOR_ISA(mbd_hash), MBD_FOR_ISA(mbd_gate_sums), MBD_FOR_ISA(mbd_inject)};

#endif
