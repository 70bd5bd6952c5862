/* Gather, bag and the gated mean. The replies form a small table, and the core does the rest. */
#include "request.h"

typedef struct lookup {
    mbd_spread *table;
    mbd_batch batch;
    mbd_lookup_request request;
    bool summed;        /* the replies are partial bags, not rows */
    mbd_table *replies; /* once they are here */
} lookup;

static lookup begin(void *table, mbd_ids ids) {
    return (lookup){.table = table, .batch = {.ids = ids, .options = MBD_BAG_OPTIONS_INIT}};
}

static mbd_status end(lookup *job, mbd_status status) {
    mbd_table_close(job->replies);
    mbd_tidy(job->table->group);
    return status;
}

static mbd_ids terms_of(const lookup *job) {
    return mbd_ids32(job->request.terms, job->request.term_count);
}

/* Partial sums of wider values could overflow where the whole does not, so those come as rows. */
static mbd_status choose_form(lookup *job, mbd_step step, mbd_error *error) {
    mbd_spread *table = job->table;
    if (step == MBD_STEP_GATHER || table->options.whole_rows ||
        table->info->value_format != MBD_F32)
        return MBD_OK;
    bool rows_are_fewer = false;
    MBD_TRY(mbd_request_sums(table, &job->batch, &job->request, error));
    MBD_TRY(mbd_rows_are_fewer_bytes(table, &job->request, &rows_are_fewer, error));
    job->summed = !rows_are_fewer;
    return MBD_OK;
}

static mbd_status wrap_rows(lookup *job, mbd_error *error) {
    const int64_t bytes = job->table->encoded_bytes;
    uint8_t *rows = job->request.replies;
    int64_t count = job->request.reply_count;
    /* A lone row would pass for a table with one scale, whose bags are rounded differently. */
    if (count == 1)
        memcpy(rows + bytes * count++, rows, (size_t)bytes);
    return mbd_table_wrap_encoded(job->table->whole, rows, count, &job->replies, error);
}

static mbd_status fetch(lookup *job, mbd_step step, mbd_error *error) {
    mbd_spread *table = job->table;
    mbd_lookup_request *request = &job->request;
    if (mbd_max(job->batch.ids.count, job->batch.options.bags) > MBD_MPI_MAX_COUNT)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "a rank may bring at most %d ids or bags to one call", MBD_MPI_MAX_COUNT);
    MBD_TRY(choose_form(job, step, error));
    if (!job->summed)
        MBD_TRY(mbd_request_rows_once(table, &job->batch, request, error));
    MBD_TRY(mbd_request_trade(table, step, request, error));
    if (!job->summed)
        return wrap_rows(job, error);
    const mbd_array sums =
        mbd_matrix(request->replies, MBD_F32, request->reply_count, table->info->width);
    return mbd_table_wrap(&sums, NULL, &job->replies, error);
}

/* A value that the result's type cannot hold is reported as "row R, ...", where R is its reply. */
static void name_true_row(const lookup *job, mbd_error *error) {
    static const char word[] = "row ";
    if (strncmp(error->message, word, strlen(word)) != 0)
        return;
    char *rest = NULL;
    const int64_t reply = strtoll(error->message + strlen(word), &rest, 10);
    for (int64_t i = 0; i < job->request.term_count; i++) {
        if (job->request.terms[i] == reply) {
            mbd_error_set(error, error->status, 0, "%s%" PRId64 "%s", word,
                          mbd_id_of(job->batch.ids, i), rest);
            return;
        }
    }
}

static mbd_status gather(lookup *job, mbd_format format, void *out, mbd_error *error) {
    MBD_TRY(fetch(job, MBD_STEP_GATHER, error));
    mbd_gather_options options = MBD_GATHER_OPTIONS_INIT;
    options.out_format = format;
    const mbd_status status = mbd_gather(job->replies, terms_of(job), &options, out, error);
    if (status == MBD_ERROR_ARGUMENT)
        name_true_row(job, error);
    return status;
}

mbd_status mbd_spread_gather(void *context, mbd_ids ids, mbd_format format, void *out,
                             mbd_error *error) {
    PROVIDE(error);
    lookup job = begin(context, ids);
    return end(&job, gather(&job, format, out, error));
}

static void add_to_own_sums(const lookup *job) {
    const mbd_lookup_request *request = &job->request;
    const int64_t bags = job->batch.options.bags;
    const int64_t width = job->table->info->width;
    for (int64_t bag = 0, term = 0; bag < bags; bag++) {
        float *restrict sum = request->own_sums + bag * width;
        const int64_t end = bag + 1 < bags ? request->first_terms[bag + 1] : request->term_count;
        for (; term < end; term++) {
            const float *restrict part =
                (const float *)request->replies + request->terms[term] * width;
            for (int64_t column = 0; column < width; column++)
                sum[column] += part[column];
        }
    }
}

/* Joins each bag's parts, in order of rank. */
static mbd_status join_parts(const lookup *job, float *out, mbd_error *error) {
    const mbd_bag_options *asked = &job->batch.options;
    mbd_bag_options options = MBD_BAG_OPTIONS_INIT;
    options.mode = asked->mode == MBD_BAG_MAX ? MBD_BAG_MAX : MBD_BAG_SUM;
    options.offsets = mbd_ids32(job->request.first_terms, asked->bags);
    if (job->request.own_sums)
        add_to_own_sums(job);
    else
        MBD_TRY(mbd_bag(job->replies, terms_of(job), &options, out, error));
    const int64_t width = job->table->info->width;
    for (int64_t bag = 0; asked->mode == MBD_BAG_MEAN && bag < asked->bags; bag++) {
        const float divisor = (float)mbd_max(job->request.sizes[bag], 1);
        for (int64_t column = 0; column < width; column++)
            out[bag * width + column] /= divisor;
    }
    return MBD_OK;
}

static mbd_status bag(lookup *job, void *out, mbd_error *error) {
    MBD_TRY(fetch(job, MBD_STEP_BAG, error));
    if (job->summed)
        return join_parts(job, out, error);
    mbd_bag_options options = job->batch.options;
    options.padding_id = -1;
    return mbd_bag(job->replies, terms_of(job), &options, out, error);
}

mbd_status mbd_spread_bag(void *context, mbd_ids ids, const mbd_bag_options *options,
                          mbd_result result, void *out, mbd_error *error) {
    PROVIDE(error);
    lookup job = begin(context, ids);
    job.batch.options = *options;
    job.batch.options.bags = result.count;
    /* The first two terms of a sum commute, so those ranks can add the others to their own. Empty
     * parts then count as partial bags too, whose numbers must fit in 32 bits. */
    if (options->mode != MBD_BAG_MAX && job.table->group->info.rank < 2 &&
        result.count <= MBD_MPI_MAX_COUNT - 2 * ids.count)
        job.batch.own_sums = out;
    if (options->include_last_offset)
        job.batch.ids.count = mbd_id_of(options->offsets, result.count);
    return end(&job, bag(&job, out, error));
}

/* Turns partial bags into a table of each position's mean, so that each has one head. */
static mbd_status take_means(lookup *job, mbd_error *error) {
    const int64_t batch = job->batch.options.bags;
    const int64_t width = job->table->info->width;
    float *means = NULL;
    MBD_TRY(mbd_reserve(job->table->group, MBD_ROOM_VALUES, batch * width, sizeof *means,
                        (void *)&means, error));
    MBD_TRY(join_parts(job, means, error));
    job->request.term_count = batch;
    for (int32_t position = 0; position < batch; position++)
        job->request.terms[position] = position;
    mbd_table_close(job->replies);
    const mbd_array rows = mbd_matrix(means, MBD_F32, batch, width);
    return mbd_table_wrap(&rows, NULL, &job->replies, error);
}

mbd_status mbd_spread_gated_mean(void *context, mbd_ids ids, int64_t batch, const float *hidden,
                                 const float *gate, const mbd_gated_mean_options *options,
                                 float *out, mbd_error *error) {
    PROVIDE(error);
    lookup job = begin(context, ids);
    job.batch.options.mode = MBD_BAG_MEAN;
    job.batch.options.bags = batch;
    mbd_status status = fetch(&job, MBD_STEP_GATED_MEAN, error);
    if (status == MBD_OK && job.summed)
        status = take_means(&job, error);
    if (status == MBD_OK)
        status =
            mbd_gated_mean(job.replies, terms_of(&job), batch, hidden, gate, options, out, error);
    return end(&job, status);
}
