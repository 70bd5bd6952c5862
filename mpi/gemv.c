/* GEMV. Each rank multiplies its rows by every rank's vectors, in one pass over them. Transposed,
 * it is sent only the values that go with its rows, and the asker adds the products up. */
#include "spread.h"

/* What a product means, as an ask's form. Ranks that bring vectors must agree on it. */
typedef union meaning {
    struct {
        uint8_t x_format;
        uint8_t result_format;
        bool exact;
        bool transpose;
    } of;
    int32_t form;
} meaning;

typedef struct product {
    mbd_spread *table;
    meaning means;
    int64_t count;          /* of this rank's own vectors */
    const uint8_t *vectors; /* those, or if transposed each rank's part of them in turn */
    uint8_t *replies;       /* each rank's results for them in turn */
    uint8_t *asked;
    uint8_t *answers;
} product;

static int64_t value_bytes(mbd_format format) {
    return mbd_format_row_bytes(format, 1);
}

/* Vectors travel as bytes if they are small integers, and otherwise in the result's type. */
static mbd_format travelling_format(meaning means) {
    const mbd_format format = means.of.x_format;
    return format == MBD_I4 || format == MBD_U4 ? MBD_I8 : format;
}

/* The bytes of one vector that a rank needs, and those of its result for it. */
static int64_t bytes_in(const product *job, int rank) {
    const int64_t rows = mbd_share_of(job->table, rank);
    const int64_t length = job->means.of.transpose || !rows ? rows : job->table->info->width;
    return length * value_bytes(travelling_format(job->means));
}

static int64_t bytes_out(const product *job, int rank) {
    const int64_t rows = mbd_share_of(job->table, rank);
    const int64_t length = job->means.of.transpose && rows ? job->table->info->width : rows;
    return length * value_bytes(job->means.of.result_format);
}

static const uint8_t *vectors_for(const product *job, int rank) {
    if (!job->count || !job->means.of.transpose)
        return job->vectors;
    return job->vectors +
           job->count * job->table->starts[rank] * value_bytes(travelling_format(job->means));
}

static mbd_status prepare(product *job, mbd_vectors x, mbd_error *error) {
    mbd_mpi_group *group = job->table->group;
    const mbd_format format = travelling_format(job->means);
    const int64_t size = value_bytes(format);
    const int64_t values = x.count * x.length;
    uint8_t *cast = NULL;
    MBD_TRY(mbd_reserve(group, MBD_ROOM_VALUES, values, size, (void *)&cast, error));
    if (values && mbd_cast(x.format, x.data, format, cast, values, error) != MBD_OK)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "x: %s", error->message);
    job->vectors = cast;
    if (job->means.of.transpose) {
        uint8_t *parts = NULL;
        MBD_TRY(mbd_reserve(group, MBD_ROOM_REQUEST, values, size, (void *)&parts, error));
        job->vectors = parts;
        for (int rank = 0; rank < group->info.ranks; rank++)
            for (int64_t v = 0; v < x.count; v++)
                parts = mempcpy(parts, cast + (v * x.length + job->table->starts[rank]) * size,
                                (size_t)bytes_in(job, rank));
    }
    int64_t reply_bytes = 0;
    for (int rank = 0; rank < group->info.ranks; rank++) {
        group->peers[rank] = (mbd_peer){.ask = {.form = job->means.form, .count = x.count}};
        reply_bytes += bytes_out(job, rank);
    }
    return mbd_reserve(group, MBD_ROOM_REPLIES, x.count, reply_bytes, (void *)&job->replies, error);
}

static const char *describe_rounding(meaning means) {
    return means.of.transpose ? " transposed" : means.of.exact ? "" : " rounded to 8 bits";
}

/* Takes on the meaning of the ranks that bring vectors, and counts all of theirs. */
static mbd_status settle_meaning(product *job, int64_t *total, mbd_error *error) {
    mbd_mpi_group *group = job->table->group;
    for (int rank = 0, first = 0; rank < group->info.ranks; rank++) {
        mbd_peer *peer = &group->peers[rank];
        peer->first_asked = *total;
        if (!peer->asked.count)
            continue;
        const meaning means = {.form = peer->asked.form};
        if (!*total) {
            first = rank;
            job->means = means;
        }
        if (means.form != job->means.form) {
            MBD_TRY(mbd_meet_ready(group, error)); /* as in carry_out */
            return FAIL_TOGETHER(group, error, MBD_ERROR_ARGUMENT,
                                 "the ranks ask for different products: rank %d has %s vectors%s, "
                                 "but rank %d has %s vectors%s",
                                 first, mbd_format_name(job->means.of.x_format),
                                 describe_rounding(job->means), rank,
                                 mbd_format_name(means.of.x_format), describe_rounding(means));
        }
        *total += peer->asked.count;
    }
    return MBD_OK;
}

static mbd_status swap_vectors(product *job, int64_t total, mbd_error *error) {
    mbd_mpi_group *group = job->table->group;
    const int own = group->info.rank;
    const int64_t bytes = bytes_in(job, own);
    MBD_TRY(mbd_reserve(group, MBD_ROOM_ASKED, total, bytes, (void *)&job->asked, error));
    MBD_TRY(mbd_meet_ready(group, error));
    for (int rank = 0; rank < group->info.ranks; rank++) {
        const mbd_peer *peer = &group->peers[rank];
        group->link.transfers[rank] =
            (mbd_transfer){vectors_for(job, rank), job->count * bytes_in(job, rank),
                           job->asked + peer->first_asked * bytes, peer->asked.count * bytes};
    }
    const mbd_transfer *itself = &group->link.transfers[own];
    if (itself->out_bytes)
        memcpy(itself->in, itself->out, (size_t)itself->out_bytes);
    return mbd_link_exchange(&group->link, true, error);
}

/* Ranks that bring the same vectors, as those of a tensor-parallel model do, share one answer.
 * Returns the number of vectors that are left. */
static int64_t drop_repeats(const product *job) {
    const mbd_mpi_group *group = job->table->group;
    const int64_t bytes = bytes_in(job, group->info.rank);
    int64_t kept = 0;
    for (mbd_peer *peer = group->peers; peer < group->peers + group->info.ranks; peer++) {
        const uint8_t *vectors = job->asked + peer->first_asked * bytes;
        const size_t size = (size_t)(peer->asked.count * bytes);
        const mbd_peer *twin = group->peers;
        while (twin < peer && (twin->asked.count != peer->asked.count ||
                               memcmp(job->asked + twin->first_answer * bytes, vectors, size) != 0))
            twin++;
        peer->first_answer = twin < peer ? twin->first_answer : kept;
        if (twin == peer) {
            memmove(job->asked + kept * bytes, vectors, size);
            kept += peer->asked.count;
        }
    }
    return kept;
}

static mbd_status multiply(product *job, mbd_error *error) {
    const mbd_spread *table = job->table;
    const int64_t count = drop_repeats(job);
    MBD_TRY(mbd_reserve(table->group, MBD_ROOM_ANSWERS, count,
                        bytes_out(job, table->group->info.rank), (void *)&job->answers, error));
    if (table->info->rows == 0)
        return MBD_OK;
    mbd_gemv_options options = MBD_GEMV_OPTIONS_INIT;
    options.x_format = job->means.of.x_format;
    options.exact = job->means.of.exact;
    options.transpose = job->means.of.transpose;
    const mbd_vectors x = {job->asked, count,
                           options.transpose ? table->info->rows : table->info->width,
                           travelling_format(job->means)};
    MBD_TRY(mbd_gemv(table->own_rows, x, &options, job->answers, error));
    return mbd_check_own_files(table, error);
}

static mbd_status swap_results(const product *job, mbd_error *error) {
    mbd_mpi_group *group = job->table->group;
    const int64_t bytes = bytes_out(job, group->info.rank);
    MBD_TRY(mbd_meet_ready(group, error));
    int64_t received = 0;
    for (int rank = 0; rank < group->info.ranks; rank++) {
        const mbd_peer *peer = &group->peers[rank];
        const mbd_transfer with = {
            job->answers + peer->first_answer * bytes, peer->asked.count * bytes,
            job->count ? job->replies + received : NULL, job->count * bytes_out(job, rank)};
        if (rank == group->info.rank && with.in && with.in_bytes)
            memcpy(with.in, with.out, (size_t)with.in_bytes);
        group->link.transfers[rank] = with;
        received += with.in_bytes;
    }
    return mbd_link_exchange(&group->link, true, error);
}

static mbd_status carry_out(product *job, mbd_error *error) {
    int64_t total = 0;
    MBD_TRY(settle_meaning(job, &total, error));
    /* A serving rank may have failed, and has one more meeting to say so in. */
    if (total == 0)
        return mbd_meet_ready(job->table->group, error);
    MBD_TRY(swap_vectors(job, total, error));
    MBD_TRY(multiply(job, error));
    return swap_results(job, error);
}

mbd_status mbd_serve_gemv(mbd_spread *table, mbd_error *error) {
    return carry_out(&(product){.table = table}, error);
}

static void place_rows(const product *job, mbd_result result, uint8_t *out) {
    const int64_t size = value_bytes(result.format);
    const uint8_t *reply = job->replies;
    for (int rank = 0; rank < job->table->group->info.ranks; rank++) {
        const int64_t bytes = bytes_out(job, rank);
        for (int64_t v = 0; v < result.count; v++, reply += bytes)
            memcpy(out + (v * result.width + job->table->starts[rank]) * size, reply,
                   (size_t)bytes);
    }
}

/* Each result is a bag of the ranks' products, in order of rank. */
static mbd_status add_up(const product *job, mbd_result result, void *out, mbd_error *error) {
    mbd_mpi_group *group = job->table->group;
    int64_t parts = 0;
    for (int rank = 0; rank < group->info.ranks; rank++)
        parts += mbd_share_of(job->table, rank) > 0;
    int64_t *terms = NULL;
    MBD_TRY(mbd_reserve(group, MBD_ROOM_TERMS, parts * result.count, sizeof *terms, (void *)&terms,
                        error));
    for (int64_t v = 0; v < result.count; v++)
        for (int64_t part = 0; part < parts; part++)
            terms[v * parts + part] = part * result.count + v;
    const mbd_array array =
        mbd_matrix(job->replies, result.format, parts * result.count, result.width);
    mbd_table *products = NULL;
    MBD_TRY(mbd_table_wrap(&array, NULL, &products, error));
    mbd_bag_options options = MBD_BAG_OPTIONS_INIT;
    options.bags = result.count;
    const mbd_status status =
        mbd_bag(products, mbd_ids64(terms, parts * result.count), &options, out, error);
    mbd_table_close(products);
    if (status == MBD_ERROR_ARGUMENT)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a result overflows %s; give the vectors as floats",
                        mbd_format_name(result.format));
    return status;
}

static mbd_status run(product *job, mbd_vectors x, mbd_result result, void *out, mbd_error *error) {
    MBD_TRY(prepare(job, x, error));
    MBD_TRY(mbd_meet(job->table->group, MBD_STEP_GEMV, job->table->serial, NULL, error));
    MBD_TRY(carry_out(job, error));
    if (result.count == 0 || result.width == 0)
        return MBD_OK;
    if (job->means.of.transpose)
        return add_up(job, result, out, error);
    place_rows(job, result, out);
    return MBD_OK;
}

mbd_status mbd_spread_gemv(void *context, mbd_vectors x, const mbd_gemv_options *options,
                           mbd_result result, void *out, mbd_error *error) {
    PROVIDE(error);
    product job = {.table = context,
                   .means.of = {(uint8_t)options->x_format, (uint8_t)result.format, options->exact,
                                options->transpose},
                   .count = x.count};
    const mbd_status status = run(&job, x, result, out, error);
    mbd_tidy(job.table->group);
    return status;
}
