/* The engram command: which of its two jobs is meant, and the one that runs a whole layer. */
#include "cluster.h"
#include "devices.h"
#include "io/print.h"
#include "packing.h"
#include "progress.h"
#include "traces.h"

#include <inttypes.h>
#include <stdlib.h>

static bool require(const job *work, option_id id) {
    return work->given[id].text ||
           FAIL_USAGE("engram", "engram needs %s", option_usage(&option_specs[id]).text);
}

static bool open_layer(job *work) {
    const option_value *given = work->given;
    mbd_engram_options options = MBD_ENGRAM_OPTIONS_INIT;
    options.config = given[OPTION_CONFIG].text;
    options.memory = given[OPTION_MEMORY].integer;
    options.no_hot_tier = given[OPTION_NO_HOT_TIER].text != NULL;
    options.exact = given[OPTION_EXACT].text != NULL;
    options.in_place = true; /* a copy would not repay itself in one call */
    if (!job_open_file(work) || (cluster_is_on() && !cluster_open_layer_table(work)))
        return false;
    options.table = work->table;
    if (given[OPTION_TOKEN_MAP].text) {
        const input *map = job_read(work, OPTION_TOKEN_MAP, MBD_I64, INT64_MAX);
        if (!map)
            return false;
        options.token_map = map->values;
        options.token_map_length = map->count;
    }
    packing_request request;
    if (!packing_read(work, &request, &options.pack))
        return false;
    const mbd_status status = mbd_file_engram(work->file, given[OPTION_LAYER].integer, &options,
                                              &work->engram, &work->error);
    mbd_table_close(work->table);
    work->table = work->engram ? (mbd_table *)mbd_engram_describe(work->engram)->table : NULL;
    work->info = mbd_table_describe(work->table);
    if (!(options.pack ? packing_succeeded(work, status) : succeeded(status, &work->error)))
        return false;
    return devices_move(work);
}

static bool read_mask(job *work, const input *ids, mbd_tokens *tokens) {
    const input *mask = job_read(work, OPTION_MASK, MBD_I64, 2);
    if (!mask)
        return false;
    if (mask->count != ids->count)
        return FAIL("%s has %" PRId64 " value%s for %" PRId64 " token%s", mask->name, mask->count,
                    plural(mask->count), ids->count, plural(ids->count));
    /* Each byte takes the place of a value that has already been read. */
    uint8_t *bytes = mask->values;
    for (int64_t i = 0; i < mask->count; i++) {
        const int64_t value = ((const int64_t *)mask->values)[i];
        if (value != 0 && value != 1)
            return FAIL("%s: a mask is made of 0 and 1, not %" PRId64,
                        input_value_place(mask, i).text, value);
        bytes[i] = (uint8_t)value;
    }
    tokens->mask = bytes;
    return true;
}

/* Text with one token to a line is one sequence, as numpy.savetxt writes it. */
static input *read_sequences(job *work, option_id id, int64_t vocabulary, bool may_be_column) {
    input *numbers = job_read(work, id, MBD_I64, vocabulary);
    if (numbers && may_be_column && !numbers->ragged) {
        input_flatten_column(numbers);
        numbers->rows = numbers->rank == 1 ? 1 : numbers->rows;
    }
    return numbers;
}

static bool read_history(job *work, int64_t vocabulary, mbd_tokens *tokens) {
    const input *history = read_sequences(work, OPTION_HISTORY, vocabulary, tokens->sequences == 1);
    if (!history)
        return false;
    if (history->ragged)
        return FAIL("%s: the histories differ in length; start the short ones with -1",
                    history->name);
    if (history->rows != tokens->sequences)
        return FAIL("%s has %" PRId64 " sequence%s, but the tokens make %" PRId64, history->name,
                    history->rows, plural(history->rows), tokens->sequences);
    tokens->history = history->count ? history->values : NULL;
    tokens->history_length = history->count ? history->count / history->rows : 0;
    return true;
}

static const input *read_tokens(job *work, const mbd_ngram_spec *spec, mbd_tokens *tokens) {
    const input *ids = read_sequences(work, OPTION_TOKENS, spec->vocabulary, true);
    if (!ids)
        return NULL;
    tokens->ids = mbd_ids64(ids->values, ids->count);
    tokens->sequences = ids->rows;
    tokens->offsets = ids->ragged ? ids->starts : NULL;
    const bool read =
        (!work->given[OPTION_MASK].text || read_mask(work, ids, tokens)) &&
        (!work->given[OPTION_HISTORY].text || read_history(work, spec->vocabulary, tokens));
    return read ? ids : NULL;
}

static bool read_step(job *work, const mbd_tokens *tokens, mbd_engram_step *step) {
    const mbd_engram_info *info = mbd_engram_describe(work->engram);
    const int64_t width = info->streams * info->width;
    input *hidden = job_read(work, OPTION_HIDDEN, MBD_F32, 0);
    if (!hidden)
        return false;
    const bool by_stream = hidden->rows && input_row_length(hidden, 0) == info->width;
    if (!input_as_vectors(hidden, by_stream ? info->width : width,
                          "the width of the layer's streams together"))
        return false;
    if (hidden->count != tokens->ids.count * width)
        return FAIL("%s has %" PRId64 " values, but the tokens need %" PRId64 " x %" PRId64
                    " x %" PRId64,
                    hidden->name, hidden->count, tokens->ids.count, info->streams, info->width);
    step->hidden = hidden->values;
    if (!work->given[OPTION_PAST].text)
        return true;
    const input *past = job_read(work, OPTION_PAST, MBD_F32, 0);
    if (!past)
        return false;
    step->past = past->values;
    return past->count == tokens->sequences * info->past_rows * width ||
           FAIL("%s has %" PRId64 " values, but the past rows are %" PRId64 " x %" PRId64
                " x %" PRId64,
                past->name, past->count, tokens->sequences, info->past_rows, width);
}

/* Saves [sequences, ...] values where an option says, if it was given. */
static bool save_state(job *work, option_id id, const void *values, mbd_format format, int rank,
                       const int64_t *shape) {
    const char *path = work->given[id].text;
    if (!path)
        return true;
    const mbd_array array = mbd_array_dense(values, format, rank, shape);
    mbd_table *table = NULL;
    mbd_status status = mbd_table_wrap(&array, NULL, &table, &work->error);
    signals_hold();
    if (status == MBD_OK)
        status = mbd_table_save(table, path, NULL, &work->error);
    signals_release();
    mbd_table_close(table);
    return succeeded(status, &work->error);
}

static bool save_history(job *work, const mbd_ngram_hasher *hasher, const mbd_tokens *tokens) {
    const int64_t shape[] = {tokens->sequences, mbd_ngram_hasher_describe(hasher)->order - 1};
    int64_t *history = resize(NULL, shape[0] * shape[1], sizeof *history);
    const bool saved =
        history &&
        succeeded(mbd_ngram_advance(hasher, tokens, 0, history, &work->error), &work->error) &&
        save_state(work, OPTION_SAVE_HISTORY, history, MBD_I64, 2, shape);
    free(history);
    return saved;
}

static bool hash_only(job *work, const input *ids, const mbd_tokens *tokens, int64_t columns) {
    const mbd_result rows = {ids->count, columns, MBD_I64};
    if (!job_allocate(work, rows))
        return false;
    job_begin(work);
    const mbd_status status = mbd_ngram_rows(mbd_engram_describe(work->engram)->hasher, tokens,
                                             work->result, &work->error);
    return job_end(work, status) &&
           job_deliver(work, rows, (axes){ids->rank, ids->shape}, (axes){1, &rows.width});
}

/* The result takes the shape of the hidden states, and prints a position to a line. */
static bool run_whole(job *work, const mbd_tokens *tokens, int64_t columns, float *next_past) {
    const mbd_engram_info *info = mbd_engram_describe(work->engram);
    const mbd_result result = {tokens->ids.count, info->streams * info->width, MBD_F32};
    const input *hidden = &work->inputs[OPTION_HIDDEN];
    mbd_engram_step step = MBD_ENGRAM_STEP_INIT;
    if (!read_step(work, tokens, &step) || !job_allocate(work, result) || !traces_begin(work))
        return false;
    step.out = work->result;
    step.next_past = next_past;
    work->table_bytes = result.count * columns * work->info->row_bytes + info->projection_bytes;
    progress_start("engram");
    job_begin(work);
    return job_end(work, mbd_engram_run(work->engram, tokens, &step, &work->error)) &&
           job_deliver(work, result, (axes){hidden->rank, hidden->shape}, (axes){0}) &&
           save_state(work, OPTION_SAVE_PAST, next_past, MBD_F32, 3,
                      (int64_t[]){tokens->sequences, info->past_rows, result.width});
}

static bool run_layer(job *work) {
    if (!require(work, OPTION_TOKENS) ||
        (!work->given[OPTION_HASH_ONLY].text && !require(work, OPTION_HIDDEN)) || !open_layer(work))
        return false;
    const mbd_engram_info *info = mbd_engram_describe(work->engram);
    const mbd_ngram_spec *spec = mbd_ngram_hasher_describe(info->hasher);
    const int64_t columns = (spec->order - 1) * spec->heads;
    mbd_tokens tokens = MBD_TOKENS_INIT;
    const input *ids = read_tokens(work, spec, &tokens);
    if (!ids)
        return false;
    float *next_past = NULL;
    if (work->given[OPTION_SAVE_PAST].text &&
        !(next_past = resize(NULL, tokens.sequences * info->past_rows,
                             (size_t)(info->streams * info->width) * sizeof *next_past)))
        return false;
    const bool done = work->given[OPTION_HASH_ONLY].text
                          ? hash_only(work, ids, &tokens, columns)
                          : run_whole(work, &tokens, columns, next_past);
    free(next_past);
    return done && save_history(work, info->hasher, &tokens);
}

bool run_engram(job *work) {
    if (work->given[OPTION_LAYER].text)
        return run_layer(work);
    if (!work->given[OPTION_IDS].text)
        return FAIL_USAGE("engram", "engram needs --ids IDS, or --layer N and --tokens TOKENS");
    return require(work, OPTION_HIDDEN) && require(work, OPTION_GATE) && run_gated_mean(work);
}
