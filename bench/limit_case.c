#include <inttypes.h>
#include <stdio.h>

#include "cases.h"
#include "probes.h"

enum { SAMPLE_BYTES = 32 << 20, SAMPLE_ROWS = 32768 };

typedef struct limit_bench {
    const uint8_t *data;
    int64_t bytes;
    int64_t step; /* the bytes of a call, or of a row */
    int64_t at;
    int64_t count;
    int64_t *ids;
} limit_bench;

static mbd_status run_stream(const contender *self, int64_t call, mbd_error *error) {
    limit_bench *state = self->context;
    (void)call;
    (void)error;
    state->at = state->at + 2 * state->step <= state->bytes ? state->at + state->step : 0;
    read_stream(state->data + state->at, state->step, self->method, mbd_threads());
    return MBD_OK;
}

static void draw_rows(void *context) {
    const limit_bench *state = context;
    for (int64_t i = 0; i < state->count + PROBE_LOOKAHEAD; i++)
        state->ids[i] = (int64_t)(random_word() % (uint64_t)(state->bytes / state->step));
}

static mbd_status run_rows(const contender *self, int64_t call, mbd_error *error) {
    const limit_bench *state = self->context;
    (void)call;
    (void)error;
    read_rows(state->data, state->step, state->ids, state->count, self->method, mbd_threads());
    return MBD_OK;
}

static mbd_status race(bench *run, contest probes, contender probe, int methods, result *measured,
                       mbd_error *error) {
    contender best[2];
    probes.contenders = best;
    probes.samples = 21;
    MBD_TRY(add_best_probes(&probes, probe, methods, error));
    MBD_TRY(run_contest(probes, error));
    measured->time = best_probe(&probes);
    print_result(run, measured);
    return MBD_OK;
}

mbd_status measure_stream_limit(bench *run, const uint8_t *data, int64_t bytes, mbd_error *error) {
    limit_bench state = {data, bytes, .step = mbd_min(bytes, SAMPLE_BYTES)};
    result measured = {.operation = "stream", .bytes = state.step, .working_set = bytes};
    (void)snprintf(measured.detail, sizeof measured.detail, "over %s", size_to_text(bytes).text);
    return race(run, (contest){.calls = SAMPLE_BYTES / state.step},
                (contender){.run = run_stream, .context = &state}, STREAM_METHODS, &measured,
                error);
}

mbd_status measure_row_limit(bench *run, const uint8_t *data, int64_t bytes, int64_t row_bytes,
                             mbd_error *error) {
    limit_bench state = {data, bytes, row_bytes,
                         .count = mbd_min(SAMPLE_ROWS, SAMPLE_BYTES / row_bytes)};
    result measured = {.operation = "rows", .bytes = state.count * row_bytes, .working_set = bytes};
    (void)snprintf(measured.detail, sizeof measured.detail, "%" PRId64 " of %" PRId64 " B, %s",
                   state.count, row_bytes, size_to_text(bytes).text);
    pool memory = {0};
    state.ids = pool_take(&memory, (state.count + PROBE_LOOKAHEAD) * (int64_t)sizeof(int64_t));
    mbd_status status = pool_check(&memory, error);
    if (status == MBD_OK)
        status =
            race(run, (contest){.calls = 1, .refresh = draw_rows, .context = &state},
                 (contender){.run = run_rows, .context = &state}, ROW_METHODS, &measured, error);
    pool_release(&memory);
    return status;
}
