/* The commands that take ids: gather, bag and engram. */
#include "io/print.h"
#include "job.h"
#include "progress.h"
#include "traces.h"

#include <inttypes.h>
#include <stdlib.h>

static input *open_with_ids(job *work) {
    return job_open_table(work) ? job_read(work, OPTION_IDS, MBD_I64, work->info->rows) : NULL;
}

/* The library checks ids too. Doing it here first gives the line of a bad one, and refuses it
 * before any row has been printed. */
static bool check_ids(job *work, const input *ids, int64_t count) {
    const option_value *padding = &work->given[OPTION_PADDING_ID];
    const int64_t rows = work->info->rows;
    const int64_t *values = ids->values;
    for (int64_t i = 0; i < count; i++) {
        if (padding->text && values[i] == padding->integer)
            continue;
        if (values[i] < 0 || values[i] >= rows)
            return FAIL("%s: id %" PRId64 " at position %" PRId64
                        " is outside the table, whose %" PRId64 " rows are counted from 0",
                        input_value_place(ids, i).text, values[i], i, rows);
        work->table_bytes += work->info->row_bytes;
    }
    return true;
}

static axes row_axes(const mbd_table_info *info) {
    return (axes){info->rank ? info->rank - 1 : 0, info->shape + 1};
}

static bool gather_part(job *work, const void *options, int64_t first, int64_t count) {
    const mbd_ids ids = mbd_ids64((const int64_t *)work->inputs[OPTION_IDS].values + first, count);
    job_begin(work);
    return job_end(work, mbd_gather(work->table, ids, options, work->result, &work->error));
}

bool run_gather(job *work) {
    input *ids = open_with_ids(work);
    if (!ids || !check_ids(work, ids, ids->count) || !traces_begin(work))
        return false;
    input_flatten_column(ids);

    const option_value *dtype = &work->given[OPTION_DTYPE];
    mbd_gather_options options = MBD_GATHER_OPTIONS_INIT;
    options.out_format = dtype->text ? (mbd_format)dtype->integer : work->info->value_format;
    const result_parts parts = {{ids->count, work->info->width, options.out_format},
                                {ids->rank, ids->shape},
                                row_axes(work->info),
                                gather_part,
                                &options};
    return job_deliver_parts(work, &parts);
}

/* Whether the values make one list, laid along a row or down a column. */
static bool is_list(const input *numbers) {
    return numbers->rows <= 1 || (!numbers->ragged && input_row_length(numbers, 0) == 1);
}

/* Bare text may wrap a list over lines. Brackets and .npy state a shape, and mean it. */
static bool check_flat(const input *numbers, const char *what) {
    return numbers->bare || is_list(numbers) ||
           FAIL("%s: with --offsets, %s are one flat list, not %" PRId64 " rows", numbers->name,
                what, numbers->rows);
}

/* Sets where the bags start, and how many of the ids they cover. */
static bool choose_bags(job *work, const input *ids, mbd_bag_options *options, int64_t *covered) {
    *covered = ids->count;
    if (!work->given[OPTION_OFFSETS].text) {
        if (ids->blank_line)
            report("note: %s: line %" PRId64
                   " is blank and was skipped; an empty bag is written []",
                   ids->name, ids->blank_line);
        if (ids->starts)
            options->offsets = mbd_ids64(ids->starts, ids->rows);
        else
            options->bags = ids->rows;
        return true;
    }
    const input *offsets = job_read(work, OPTION_OFFSETS, MBD_I64, ids->count + 1);
    if (!offsets || !check_flat(ids, "the ids") || !check_flat(offsets, "the offsets"))
        return false;
    const int64_t *values = offsets->values;
    options->offsets = mbd_ids64(values, offsets->count);
    options->include_last_offset = work->given[OPTION_INCLUDE_LAST_OFFSET].text != NULL;
    if (options->include_last_offset && offsets->count && values[offsets->count - 1] < *covered)
        *covered = values[offsets->count - 1];
    return true;
}

static bool read_weights(job *work, const input *ids, mbd_bag_options *options) {
    if (!work->given[OPTION_WEIGHTS].text)
        return true;
    options->weight_format = mbd_bag_weight_format(work->table);
    const input *weights = job_read(work, OPTION_WEIGHTS, options->weight_format, 0);
    if (!weights)
        return false;
    options->weights = weights->values;
    const bool has_bags = !work->given[OPTION_OFFSETS].text;
    if (weights->count == ids->count && (!has_bags || is_list(weights)))
        return true;
    const int64_t distinct = ids->ragged || weights->ragged ? ids->rows : 1;
    for (int64_t row = 0; has_bags && weights->rows == ids->rows && row < distinct; row++) {
        const int64_t found = input_row_length(weights, row);
        const int64_t wanted = input_row_length(ids, row);
        if (found != wanted)
            return FAIL("%s: %" PRId64 " weight%s for a bag of %" PRId64 " id%s%s",
                        input_row_place(weights, row).text, found, plural(found), wanted,
                        plural(wanted), input_count_advice(weights));
    }
    if (weights->count != ids->count)
        return FAIL("%s: %" PRId64 " weight%s for %" PRId64 " id%s%s", weights->name,
                    weights->count, plural(weights->count), ids->count, plural(ids->count),
                    input_count_advice(weights));
    return weights->rows == ids->rows ||
           FAIL("%s: %" PRId64 " rows of weights for %" PRId64 " bag%s", weights->name,
                weights->rows, ids->rows, plural(ids->rows));
}

/* Has the library check the offsets, on a table whose rows are empty, before any bag is begun. */
static bool check_bags(job *work, mbd_ids ids, const mbd_bag_options *options) {
    const mbd_array rows = mbd_matrix(NULL, MBD_F32, work->info->rows, 0);
    mbd_bag_options unweighted = *options;
    unweighted.weights = NULL;
    mbd_table *empty = NULL;
    mbd_status status = mbd_table_wrap(&rows, NULL, &empty, &work->error);
    if (status == MBD_OK)
        status = mbd_bag(empty, ids, &unweighted, NULL, &work->error);
    mbd_table_close(empty);
    return succeeded(status, &work->error);
}

static int64_t bag_start(const input *ids, const mbd_bag_options *options, int64_t bag) {
    if (options->offsets.format == MBD_FORMAT_AUTO)
        return bag * (ids->count / options->bags);
    return bag < options->offsets.count ? ((const int64_t *)options->offsets.data)[bag]
                                        : ids->count;
}

static bool bag_part(job *work, const void *context, int64_t first, int64_t count) {
    const input *ids = &work->inputs[OPTION_IDS];
    const mbd_bag_options *whole = context;
    const int64_t start = bag_start(ids, whole, first);
    int64_t *offsets = resize(NULL, count, sizeof *offsets);
    if (!offsets)
        return false;
    for (int64_t i = 0; i < count; i++)
        offsets[i] = bag_start(ids, whole, first + i) - start;
    mbd_bag_options options = *whole;
    options.offsets = mbd_ids64(offsets, count);
    options.include_last_offset = false;
    options.weights = whole->weights ? (const char *)whole->weights +
                                           start * mbd_format_row_bytes(whole->weight_format, 1)
                                     : NULL;
    const mbd_ids some = mbd_ids64((const int64_t *)ids->values + start,
                                   bag_start(ids, whole, first + count) - start);
    job_begin(work);
    const mbd_status status = mbd_bag(work->table, some, &options, work->result, &work->error);
    free(offsets);
    if (status != MBD_OK && first)
        return FAIL("counting bags from bag %" PRId64 ": %s", first, work->error.message);
    return job_end(work, status);
}

bool run_bag(job *work) {
    const input *ids = open_with_ids(work);
    mbd_bag_options options = MBD_BAG_OPTIONS_INIT;
    options.mode = (mbd_bag_mode)work->given[OPTION_MODE].integer;
    options.has_padding = work->given[OPTION_PADDING_ID].text != NULL;
    options.padding_id = work->given[OPTION_PADDING_ID].integer;
    int64_t covered = 0;
    if (!ids || !choose_bags(work, ids, &options, &covered) || !check_ids(work, ids, covered) ||
        !read_weights(work, ids, &options))
        return false;

    const mbd_ids all = mbd_ids64(ids->values, ids->count);
    mbd_result result;
    if (!succeeded(mbd_bag_result(work->table, all, &options, &result, &work->error), &work->error))
        return false;
    const bool batched = ids->rank > 2 && !work->given[OPTION_OFFSETS].text;
    const axes bags = batched ? input_row_axes(ids) : (axes){1, &result.count};
    if (!check_bags(work, all, &options) || !traces_begin(work))
        return false;
    if (work->given[OPTION_MEMORY].text && result.count > job_part_rows(result))
        return job_deliver_parts(
            work, &(result_parts){result, bags, row_axes(work->info), bag_part, &options});
    if (!job_allocate(work, result))
        return false;
    progress_start("bag");
    job_begin(work);
    return job_end(work, mbd_bag(work->table, all, &options, work->result, &work->error)) &&
           job_deliver(work, result, bags, row_axes(work->info));
}

static const input *read_states(job *work, option_id id) {
    input *states = job_read(work, id, MBD_F32, 0);
    return states && input_as_vectors(states, work->info->width, "the table's width") ? states
                                                                                      : NULL;
}

static bool check_heads(const input *ids) {
    for (int64_t row = 1; ids->ragged && row < ids->rows; row++) {
        const int64_t found = input_row_length(ids, row);
        if (found != input_row_length(ids, 0))
            return FAIL("%s: %" PRId64 " id%s, but the first position has %" PRId64,
                        input_row_place(ids, row).text, found, plural(found),
                        input_row_length(ids, 0));
    }
    return true;
}

static bool fail_batch(const input *states, const input *ids) {
    return FAIL("%s has %" PRId64 " vector%s, but %s has ids for %" PRId64 " position%s",
                states->name, states->rows, plural(states->rows), ids->name, ids->rows,
                plural(ids->rows));
}

bool run_gated_mean(job *work) {
    const input *ids = open_with_ids(work);
    if (!ids || !check_heads(ids) || !check_ids(work, ids, ids->count))
        return false;
    const input *hidden = read_states(work, OPTION_HIDDEN);
    const input *gate = hidden ? read_states(work, OPTION_GATE) : NULL;
    if (!gate)
        return false;
    if (hidden->rows != ids->rows)
        return fail_batch(hidden, ids);
    if (gate->rows != ids->rows && gate->rows != 1)
        return fail_batch(gate, ids);

    mbd_gated_mean_options options = MBD_GATED_MEAN_OPTIONS_INIT;
    options.shared_gate = gate->rows == 1;
    if (work->given[OPTION_BIAS].text)
        options.bias = work->given[OPTION_BIAS].real;
    const mbd_result result = {ids->rows, work->info->width, MBD_F32};
    if (!job_allocate(work, result) || !traces_begin(work))
        return false;
    progress_start("engram");
    job_begin(work);
    const mbd_status status =
        mbd_gated_mean(work->table, mbd_ids64(ids->values, ids->count), result.count,
                       hidden->values, gate->values, &options, work->result, &work->error);
    return job_end(work, status) &&
           job_deliver(work, result, input_row_axes(hidden), (axes){1, &result.width});
}
