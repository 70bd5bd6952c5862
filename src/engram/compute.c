/* From a position's rows to its new hidden state: projection, gate, convolution and residual. */
#include <math.h>
#include <membound/gemv.h>

#include "engram/resident.h"
#include "table/work.h"

/* The positions that are projected at a time. They are enough to pay for decoding the weights, and
 * their keys and values stay in the last cache. */
enum { CHUNK = 64 };

/* The same for every position of a chunk. */
typedef struct strided_floats {
    float *first;
    int64_t stride;
} strided_floats;

typedef struct layer_job {
    const mbd_engram *engram;
    const mbd_tokens *tokens;
    const mbd_engram_step *step;
    int64_t first, end;                            /* the chunk's positions */
    strided_floats projected[MBD_MAX_STREAMS + 1]; /* the keys, then the value */
    /* The convolution's latest inputs, as [ring_rows, streams, width], by position. */
    float *ring;
    int64_t ring_rows;
    const float *zeros; /* one stream's */
} layer_job;

/* Where a stream begins in an array of [rows, streams, width]. */
static int64_t place_of(const mbd_engram_info *info, int64_t row, int64_t stream) {
    return (row * info->streams + stream) * info->width;
}

static mbd_status project(layer_job *job, const float *embeddings, float *out, mbd_error *error) {
    const mbd_engram *engram = job->engram;
    const int64_t count = job->end - job->first;
    const int64_t length = mbd_embedding_width(engram);
    const int64_t width = engram->info.width;
    const mbd_vectors x = mbd_vectors_f32(embeddings + job->first * length, count, length);
    mbd_gemv_options options = MBD_GEMV_OPTIONS_INIT;
    options.exact = engram->exact;
    int64_t part = 0;
    for (int64_t i = 0; i < engram->projection_count; i++) {
        const int64_t rows = mbd_table_describe(engram->projections[i])->rows;
        MBD_TRY(mbd_gemv(engram->projections[i], x, &options, out, error));
        for (int64_t p = 0; engram->biases && p < count; p++)
            for (int64_t row = 0; row < rows; row++)
                out[p * rows + row] += engram->biases[part * width + row];
        for (int64_t row = 0; row < rows; row += width)
            job->projected[part++] = (strided_floats){out + row, rows};
        out += count * rows;
    }
    return MBD_OK;
}

static float gate_of(const mbd_engram *engram, mbd_gate_sums sums) {
    const float width = (float)engram->info.width;
    const float match = sums.match / sqrtf(sums.hidden / width + engram->gate_epsilon) /
                        sqrtf(sums.key / width + engram->gate_epsilon) / sqrtf(width);
    if (match == 0 && !engram->zero_has_sign)
        return 0.5F;
    const float root = sqrtf(fabsf(match) < 1e-6F ? 1e-6F : fabsf(match));
    return 1 / (1 + expf(-copysignf(root, match)));
}

static float *ring_row(const layer_job *job, int64_t position, int64_t stream) {
    return job->ring + place_of(&job->engram->info, position % job->ring_rows, stream);
}

/* The convolution's input at a position, which is in the past if it precedes the sequence. */
static const float *input_at(const layer_job *job, int64_t sequence, int64_t position,
                             int64_t stream) {
    const mbd_engram_info *info = &job->engram->info;
    const int64_t back = mbd_sequence_start(job->tokens, sequence) - position;
    const int64_t rows = info->past_rows + job->step->past_spare;
    if (back <= 0)
        return ring_row(job, position, stream);
    if (!job->step->past || back > rows)
        return job->zeros;
    return job->step->past + place_of(info, (sequence + 1) * rows - back, stream);
}

/* Call it while the ring still ends with the sequence's last position. */
static void save_past(const layer_job *job, int64_t sequence, int64_t stream) {
    const mbd_engram_info *info = &job->engram->info;
    if (!job->step->next_past || !info->past_rows)
        return;
    const int64_t rows = info->past_rows + job->step->next_spare;
    const int64_t first = mbd_sequence_start(job->tokens, sequence + 1) - rows;
    for (int64_t row = 0; row < rows; row++)
        memcpy(job->step->next_past + place_of(info, sequence * rows + row, stream),
               input_at(job, sequence, first + row, stream), (size_t)info->width * sizeof(float));
}

static const float *projected_at(const layer_job *job, int64_t part, int64_t position) {
    return job->projected[part].first + (position - job->first) * job->projected[part].stride;
}

static void update_stream(const layer_job *job, int64_t sequence, int64_t position,
                          int64_t stream) {
    const mbd_engram *engram = job->engram;
    const int64_t width = engram->info.width;
    const int64_t place = place_of(&engram->info, position, stream);
    const mbd_stream_rows rows = {
        .width = width,
        .hidden = job->step->hidden + place,
        .key = projected_at(job, stream, position),
        .value = projected_at(job, engram->info.streams, position),
        .gate_weights = engram->gate_weights + stream * width,
    };
    mbd_gate_sums sums = {0};
    engram->kernels->gate_sums(&rows, 0, &sums);
    const bool masked = job->tokens->mask && !job->tokens->mask[position];
    const float gate = masked ? 0 : gate_of(engram, sums);

    const float *inputs[MBD_MAX_TAPS];
    mbd_injection injection = {.gate = gate, .out = job->step->out + place, .taps = engram->taps};
    if (engram->taps) {
        for (int64_t tap = 0; tap < engram->taps; tap++)
            inputs[tap] = input_at(job, sequence,
                                   position - (engram->taps - 1 - tap) * engram->dilation, stream);
        injection.norm_factor =
            gate / sqrtf(gate * gate * sums.value / (float)width + engram->norm_epsilon);
        injection.norm_weights = engram->norm_weights + stream * width;
        injection.tap_weights = engram->tap_weights + stream * engram->taps * width;
        injection.inputs = inputs;
        injection.newest = ring_row(job, position, stream);
    }
    engram->kernels->inject(&rows, 0, &injection);
}

/* A stream's positions depend on one another, and streams do not. */
static mbd_status update_streams(const void *context, int64_t first, int64_t end,
                                 mbd_error *error) {
    const layer_job *job = context;
    (void)error;
    for (int64_t stream = first; stream < end; stream++) {
        for (int64_t position = job->first; position < job->end; position++) {
            const int64_t sequence = mbd_sequence_of(job->tokens, position);
            update_stream(job, sequence, position, stream);
            if (position + 1 == mbd_sequence_start(job->tokens, sequence + 1))
                save_past(job, sequence, stream);
        }
    }
    return MBD_OK;
}

static mbd_status run_chunks(layer_job *job, const float *embeddings, float *projected,
                             mbd_error *error) {
    const mbd_tokens *tokens = job->tokens;
    const mbd_engram_info *info = &job->engram->info;
    for (; job->first < tokens->ids.count; job->first = job->end) {
        job->end = mbd_min(job->first + CHUNK, tokens->ids.count);
        MBD_TRY(project(job, embeddings, projected, error));
        const int64_t cost = (job->end - job->first) * info->width * (24 + 12 * job->engram->taps);
        MBD_TRY(mbd_run_work((mbd_work){update_streams, job, info->streams, cost, {0}}, error));
    }
    for (int64_t sequence = 0; sequence < tokens->sequences; sequence++)
        if (mbd_sequence_start(tokens, sequence) == mbd_sequence_start(tokens, sequence + 1))
            for (int64_t stream = 0; stream < info->streams; stream++)
                save_past(job, sequence, stream);
    return MBD_OK;
}

static mbd_status check_past(const char *name, const float *past, int64_t spare,
                             const mbd_engram_info *info, int64_t sequences, mbd_buffer *buffer,
                             mbd_error *error) {
    MBD_TRY(mbd_check_range("the number of spare rows", spare, 0, MBD_MAX_SPARE, error));
    const int64_t rows = past && info->past_rows ? sequences * (info->past_rows + spare) : 0;
    return mbd_check_buffer(name, past, rows, info->streams * info->width, MBD_F32, buffer, error);
}

static mbd_status check_step(const mbd_engram_info *info, const mbd_tokens *tokens,
                             const mbd_engram_step *step, mbd_error *error) {
    if (info->past_rows && tokens->sequences && !tokens->history_length != !step->past)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "this layer has a convolution, so a state is both a history and past rows, "
                        "but the %s missing",
                        step->past ? "history is" : "past rows are");
    const int64_t count = tokens->ids.count;
    const int64_t width = info->streams * info->width;
    mbd_buffer hidden, out, past, next;
    MBD_TRY(mbd_check_buffer("hidden", step->hidden, count, width, MBD_F32, &hidden, error));
    MBD_TRY(mbd_check_buffer("the output", step->out, count, width, MBD_F32, &out, error));
    MBD_TRY(check_past("the past rows", step->past, step->past_spare, info, tokens->sequences,
                       &past, error));
    MBD_TRY(check_past("the next past rows", step->next_past, step->next_spare, info,
                       tokens->sequences, &next, error));
    if (step->out != step->hidden)
        MBD_TRY(mbd_check_apart(out, hidden, error));
    MBD_TRY(mbd_check_apart(out, past, error));
    MBD_TRY(mbd_check_apart(out, next, error));
    MBD_TRY(mbd_check_apart(next, hidden, error));
    return mbd_check_apart(next, past, error);
}

mbd_status mbd_engram_compute(const mbd_engram *engram, const mbd_tokens *tokens,
                              const float *embeddings, const mbd_engram_step *given,
                              mbd_error *error) {
    const mbd_engram_info *info = &engram->info;
    mbd_engram_step step = MBD_ENGRAM_STEP_INIT;
    MBD_READ_OPTIONS(step, given, error);
    MBD_TRY(check_step(info, tokens, &step, error));
    if (mbd_tokens_are_for_device(engram->hasher, tokens))
        return mbd_dispatch_engram(engram, (mbd_engram_call){*tokens, step}, error);

    const int64_t count = tokens->ids.count;
    const int64_t row_bytes = info->width * (int64_t)sizeof(float);
    layer_job job = {.engram = engram, .tokens = tokens, .step = &step};
    job.ring_rows = engram->taps ? mbd_min(count, info->past_rows + step.next_spare + 1) : 0;
    enum { PROJECTED, RING, ZEROS, BUFFERS };
    const int64_t sizes[BUFFERS] = {
        [PROJECTED] = mbd_min(count, CHUNK) * (info->streams + 1) * row_bytes,
        [RING] = job.ring_rows * info->streams * row_bytes,
        [ZEROS] = row_bytes,
    };
    void *buffers[BUFFERS];
    mbd_scratch scratch;
    mbd_status status = mbd_scratch_take(&scratch, BUFFERS, sizes, buffers, error);
    if (status == MBD_OK) {
        job.ring = buffers[RING];
        job.zeros = memset(buffers[ZEROS], 0, (size_t)row_bytes);
        status = run_chunks(&job, embeddings, buffers[PROJECTED], error);
    }
    mbd_scratch_free(&scratch);
    return status;
}
