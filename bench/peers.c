#include "peers.h"

#include <math.h>
#include <string.h>

#include "probes.h"

/* Aligned, because so short a loop runs at half speed where it straddles two fetch blocks. */
__attribute__((aligned(64))) bool plain_gather(peer_table table, const int64_t *ids, int64_t count,
                                               float *out) {
    for (int64_t i = 0; i < count; i++) {
        if ((uint64_t)ids[i] >= (uint64_t)table.rows)
            return false;
        out[i] = table.values[ids[i]];
    }
    return true;
}

WIDEST_VECTORS static void gate_one(int64_t width, int64_t heads, const float *restrict hidden,
                                    const float *restrict gate, const float *restrict rows,
                                    float *restrict mean, float *restrict out) {
    memcpy(mean, rows, (size_t)width * sizeof *mean);
    for (int64_t head = 1; head < heads; head++)
        for (int64_t i = 0; i < width; i++)
            mean[i] += rows[head * width + i];
    float dot = 0.125F;
#pragma omp simd reduction(+ : dot) simdlen(32)
    for (int64_t i = 0; i < width; i++)
        dot += hidden[i] * gate[i];
    const float factor = 1 / ((1 + expf(-dot)) * (float)heads);
    for (int64_t i = 0; i < width; i++)
        out[i] = hidden[i] + factor * mean[i];
}

bool staged_gated_mean(peer_table table, const int64_t *ids, int64_t batch, int64_t heads,
                       const float *hidden, const float *gate, float *stage, float *out) {
    const int64_t width = table.width;
    for (int64_t p = 0; p < batch; p++) {
        for (int64_t head = 0; head < heads; head++) {
            const int64_t id = ids[p * heads + head];
            if ((uint64_t)id >= (uint64_t)table.rows)
                return false;
            memcpy(stage + head * width, table.values + id * width, (size_t)width * sizeof *stage);
        }
        gate_one(width, heads, hidden + p * width, gate + p * width, stage, stage + heads * width,
                 out + p * width);
    }
    return true;
}
