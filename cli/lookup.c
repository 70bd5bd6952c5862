/* The commands that take ids: gather, bag and engram. */
#include "job.h"
#include "print.h"
#include "progress.h"

#include <inttypes.h>

/* How much gather decodes at a time: enough for every thread, and all that printing holds. */
enum { GATHER_STEP_BYTES = 4 << 20 };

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

bool run_gather(job *work) {
    input *ids = open_with_ids(work);
    if (!ids || !check_ids(work, ids, ids->count))
        return false;
    input_flatten_column(ids);

    const option_value *dtype = &work->given[OPTION_DTYPE];
    mbd_gather_options options = MBD_GATHER_OPTIONS_INIT;
    options.out_format = dtype->text ? (mbd_format)dtype->integer : work->info->value_format;
    const mbd_result all = {ids->count, work->info->width, options.out_format};
    const int64_t row_bytes = mbd_format_row_bytes(all.format, all.width);
    const int64_t step = GATHER_STEP_BYTES / (row_bytes + 1) + 1;
    const bool printing = !work->given[OPTION_OUTPUT].text;
    mbd_result part = all;
    if (printing && step < all.count)
        part.count = step;
    if (!job_allocate(work, part))
        return false;

    if (printing)
        job_show_printing();
    else
        progress_start("gather");
    for (int64_t first = 0; first < all.count; first += part.count) {
        part.count = all.count - first < step ? all.count - first : step;
        const mbd_ids some = mbd_ids64((const int64_t *)ids->values + first, part.count);
        char *out = (char *)work->result + (printing ? 0 : first * row_bytes);
        job_begin(work);
        if (!job_end(work, mbd_gather(work->table, some, &options, out, &work->error)) ||
            (printing && !print_rows(out, part)))
            return false;
        work->output_bytes += part.count * row_bytes;
        progress_set((uint64_t)(first + part.count), (uint64_t)all.count);
    }
    return printing || job_deliver(work, all, (axes){ids->rank, ids->shape}, row_axes(work->info));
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
    const input *weights = job_read(work, OPTION_WEIGHTS, MBD_F32, 0);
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
    if (!succeeded(mbd_bag_result(work->table, all, &options, &result, &work->error),
                   &work->error) ||
        !job_allocate(work, result))
        return false;
    progress_start("bag");
    job_begin(work);
    if (!job_end(work, mbd_bag(work->table, all, &options, work->result, &work->error)))
        return false;
    const bool batched = ids->rank > 2 && !work->given[OPTION_OFFSETS].text;
    const axes bags = batched ? input_row_axes(ids) : (axes){1, &result.count};
    return job_deliver(work, result, bags, row_axes(work->info));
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

bool run_engram(job *work) {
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
    if (!job_allocate(work, result))
        return false;
    progress_start("engram");
    job_begin(work);
    const mbd_status status =
        mbd_gated_mean(work->table, mbd_ids64(ids->values, ids->count), result.count,
                       hidden->values, gate->values, &options, work->result, &work->error);
    return job_end(work, status) &&
           job_deliver(work, result, input_row_axes(hidden), (axes){1, &result.width});
}
