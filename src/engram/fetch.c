/* A layer's call, in one step or in two. */
#include <stdlib.h>

#include "engram/layer.h"

struct mbd_engram_fetch {
    const mbd_engram *engram;
    mbd_tokens tokens; /* with copies of the offsets and mask, and without the ids or history */
    mbd_ids rows;
    float *embeddings;
    mbd_request *request;
    int64_t arrays[]; /* the rows, the offsets, the embeddings and the mask */
};

static const mbd_gather_options as_floats = {.size = sizeof as_floats, .out_format = MBD_F32};

/* Makes a fetch that knows its rows. The caller frees it, after a failure too. */
static mbd_status prepare(const mbd_engram *engram, const mbd_tokens *given,
                          mbd_engram_fetch **prepared, mbd_error *error) {
    MBD_REQUIRE(engram, error);
    mbd_tokens tokens;
    MBD_TRY(mbd_tokens_read(given, &tokens, error));
    const int64_t count = tokens.ids.count;
    const int64_t columns = mbd_ngram_columns(mbd_ngram_hasher_describe(engram->hasher));
    const int64_t width = mbd_embedding_width(engram);
    const int64_t offsets = tokens.offsets ? tokens.sequences : 0;
    int64_t bytes = 0;
    if (!mbd_multiply(count, columns * sizeof(int64_t) + width * sizeof(float) + 1, &bytes) ||
        !mbd_add(bytes, sizeof **prepared + offsets * sizeof(int64_t), &bytes))
        return MBD_FAIL_MEMORY(error, SIZE_MAX);
    mbd_engram_fetch *fetch = *prepared = malloc((size_t)bytes);
    if (!fetch)
        return MBD_FAIL_MEMORY(error, bytes);

    int64_t *kept_offsets = fetch->arrays + count * columns;
    float *embeddings = (float *)(kept_offsets + offsets);
    *fetch = (mbd_engram_fetch){engram, tokens, mbd_ids64(fetch->arrays, count * columns),
                                embeddings, NULL};
    fetch->tokens.ids.data = fetch->tokens.history = NULL;
    if (tokens.offsets)
        fetch->tokens.offsets =
            memcpy(kept_offsets, tokens.offsets, (size_t)offsets * sizeof(int64_t));
    if (tokens.mask)
        fetch->tokens.mask = memcpy(embeddings + count * width, tokens.mask, (size_t)count);
    return mbd_ngram_rows(engram->hasher, &tokens, fetch->arrays, error);
}

/* Frees the fetch. `status` says whether its rows have arrived. */
static mbd_status conclude(mbd_engram_fetch *fetch, mbd_status status, const mbd_engram_step *step,
                           mbd_error *error) {
    if (status == MBD_OK)
        status = mbd_engram_compute(fetch->engram, &fetch->tokens, fetch->embeddings, step, error);
    free(fetch);
    return status;
}

mbd_status mbd_engram_run(const mbd_engram *engram, const mbd_tokens *tokens,
                          const mbd_engram_step *step, mbd_error *error) {
    mbd_engram_fetch *fetch = NULL;
    mbd_status status = prepare(engram, tokens, &fetch, error);
    if (status == MBD_OK)
        status = mbd_gather(engram->table, fetch->rows, &as_floats, fetch->embeddings, error);
    return conclude(fetch, status, step, error);
}

mbd_status mbd_engram_submit(const mbd_engram *engram, const mbd_tokens *tokens,
                             mbd_engram_fetch **fetch, mbd_error *error) {
    MBD_REQUIRE(fetch, error);
    *fetch = NULL;
    mbd_engram_fetch *made = NULL;
    mbd_status status = prepare(engram, tokens, &made, error);
    if (status == MBD_OK)
        status = mbd_gather_submit(engram->table, made->rows, &as_floats, made->embeddings,
                                   &made->request, error);
    if (status == MBD_OK)
        *fetch = made;
    else
        free(made);
    return status;
}

mbd_request *mbd_engram_request(const mbd_engram_fetch *fetch) {
    return fetch->request;
}

mbd_status mbd_engram_finish(mbd_engram_fetch *fetch, const mbd_engram_step *step,
                             mbd_error *error) {
    MBD_REQUIRE(fetch, error);
    return conclude(fetch, mbd_request_wait(fetch->request, error), step, error);
}

void mbd_engram_cancel(mbd_engram_fetch *fetch) {
    if (fetch)
        mbd_request_cancel(fetch->request);
    free(fetch);
}
