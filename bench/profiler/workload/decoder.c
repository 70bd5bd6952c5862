/* Greedy decoding with a transformer of Llama's shape, but with no rotation of positions. Its f32
 * weights are random, so the tokens mean nothing; the accesses are those of a real model. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "programs.h"

/* Eight floats are one access. Sizes are in such vectors. */
typedef float vector __attribute__((vector_size(32)));

enum {
    LANES = 8,
    WIDTH = 768 / LANES,
    HEAD = 64 / LANES,
    INNER = 2048 / LANES,
    LAYERS = 8,
    VOCABULARY = 32000,
    CONTEXT = 2048, /* positions that there is room for */
    TOKENS = 256,
    ATTENTION_WEIGHTS = 4 * WIDTH * WIDTH * LANES,
    LAYER_WEIGHTS = ATTENTION_WEIGHTS + 3 * INNER * WIDTH * LANES,
};

typedef struct activations {
    vector hidden[WIDTH], normal[WIDTH], query[WIDTH], mixed[WIDTH], change[WIDTH];
    vector gate[INNER], up[INNER];
    vector logits[VOCABULARY / LANES];
    float scores[CONTEXT];
} activations;

typedef struct model {
    const vector *embedding, *layers, *head;
    vector *keys, *values; /* by layer, and then by position */
    activations *now;
} model;

static vector *draw(vector *vectors, size_t count, uint64_t *random) {
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = next_random(random);
        vector drawn = {0};
        for (int lane = 0; lane < LANES; lane++)
            drawn[lane] = ((float)(bits >> 8 * lane & 255) - 127.5F) / 2048;
        AT(vectors, i) = drawn;
    }
    return vectors;
}

static const vector *new_weights(const char *name, size_t count, uint64_t *random) {
    return draw(new_array(name, count, sizeof(vector)), count, random);
}

/* The prompt's keys or values are drawn, since only decoding is of interest. */
static vector *new_history(const char *name, size_t prompt, uint64_t *random) {
    vector *history = new_array(name, (size_t)LAYERS * CONTEXT * WIDTH, sizeof *history);
    for (size_t layer = 0; layer < LAYERS; layer++)
        draw(history + layer * CONTEXT * WIDTH, prompt * WIDTH, random);
    return history;
}

static inline float dot(const vector *a, const vector *b, size_t count) {
    vector even = {0}, odd = {0};
    for (size_t i = 0; i < count; i += 2) {
        even += AT(a, i) * AT(b, i);
        odd += AT(a, i + 1) * AT(b, i + 1);
    }
    even += odd;
    return even[0] + even[1] + even[2] + even[3] + even[4] + even[5] + even[6] + even[7];
}

/* Returns the end of the matrix, where the next one starts. */
static __attribute__((noinline)) const vector *multiply(const vector *matrix, const vector *x,
                                                        size_t width, vector *out, size_t height) {
    for (size_t row = 0; row < height * LANES; row++, matrix += width) {
        float product = dot(matrix, x, width);
        AT(out, row / LANES)[row % LANES] = product;
    }
    return matrix;
}

static void normalise(activations *now) {
    float scale = 1 / sqrtf(dot(now->hidden, now->hidden, WIDTH) / (WIDTH * LANES) + 1e-6F);
    for (size_t i = 0; i < WIDTH; i++)
        AT(now->normal, i) = AT(now->hidden, i) * scale;
}

static void add_change(activations *now) {
    for (size_t i = 0; i < WIDTH; i++)
        AT(now->hidden, i) += AT(now->change, i);
}

static __attribute__((noinline)) void attend(activations *now, const vector *keys,
                                             const vector *values, size_t positions) {
    for (size_t head = 0; head < WIDTH; head += HEAD) {
        float most = -INFINITY, total = 0;
        for (size_t at = 0; at < positions; at++) {
            float score = dot(keys + at * WIDTH + head, now->query + head, HEAD) / 8;
            most = fmaxf(most, AT(now->scores, at) = score);
        }
        vector sums[HEAD] = {0};
        for (size_t at = 0; at < positions; at++) {
            float weight = expf(AT(now->scores, at) - most);
            total += weight;
            for (size_t i = 0; i < HEAD; i++)
                sums[i] += AT(values, at * WIDTH + head + i) * weight;
        }
        for (size_t i = 0; i < HEAD; i++)
            AT(now->mixed, head + i) = sums[i] / total;
    }
}

static void run_layer(const model *it, size_t layer, size_t position) {
    activations *now = it->now;
    const vector *next = it->layers + layer * LAYER_WEIGHTS;
    vector *keys = it->keys + layer * CONTEXT * WIDTH;
    vector *values = it->values + layer * CONTEXT * WIDTH;
    normalise(now);
    next = multiply(next, now->normal, WIDTH, now->query, WIDTH);
    next = multiply(next, now->normal, WIDTH, keys + position * WIDTH, WIDTH);
    next = multiply(next, now->normal, WIDTH, values + position * WIDTH, WIDTH);
    attend(now, keys, values, position + 1);
    next = multiply(next, now->mixed, WIDTH, now->change, WIDTH);
    add_change(now);

    normalise(now);
    next = multiply(next, now->normal, WIDTH, now->gate, INNER);
    next = multiply(next, now->normal, WIDTH, now->up, INNER);
    for (size_t i = 0; i < INNER; i++) {
        vector gate = AT(now->gate, i);
        for (int lane = 0; lane < LANES; lane++)
            gate[lane] /= 1 + expf(-gate[lane]);
        AT(now->up, i) *= gate;
    }
    multiply(next, now->up, INNER, now->change, WIDTH);
    add_change(now);
}

static size_t next_token(const model *it, size_t token, size_t position) {
    activations *now = it->now;
    for (size_t i = 0; i < WIDTH; i++)
        AT(now->hidden, i) = AT(it->embedding, token * WIDTH + i);
    for (size_t layer = 0; layer < LAYERS; layer++)
        run_layer(it, layer, position);
    normalise(now);
    multiply(it->head, now->normal, WIDTH, now->logits, VOCABULARY / LANES);
    float most = -INFINITY;
    for (size_t word = 0; word < VOCABULARY; word++) {
        float logit = AT(now->logits, word / LANES)[word % LANES];
        token = logit > most ? word : token;
        most = fmaxf(most, logit);
    }
    if (!isfinite(most))
        fail("the logits are not finite");
    return token;
}

void run_decoder(const settings *chosen) {
    uint64_t random = 1, tokens = chosen->rounds[0] ? chosen->rounds[0] : TOKENS, sum = 0;
    if (chosen->prompt + tokens > CONTEXT)
        fail("there is room for 2048 tokens");
    model it = {.embedding = new_weights("embedding", (size_t)VOCABULARY * WIDTH, &random)};
    it.layers = new_weights("layers", (size_t)LAYERS * LAYER_WEIGHTS, &random);
    it.head = new_weights("head", (size_t)VOCABULARY * WIDTH, &random);
    it.keys = new_history("keys", chosen->prompt, &random);
    it.values = new_history("values", chosen->prompt, &random);
    it.now = new_array("activations", 1, sizeof *it.now);
    end_phase("load", 0);
    for (size_t done = 0, token = chosen->seed % VOCABULARY; done < tokens; done++)
        sum += token = next_token(&it, token, chosen->prompt + done);
    end_phase("decode", tokens);
    printf("{\"answer\": %" PRIu64 "}\n", sum);
}
