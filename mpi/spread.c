/* A spread table's lifetime, and the calls through which ranks use it. */
#include "spread.h"

static size_t list_statistics(void *context, mbd_statistic out[MBD_MAX_STATISTICS]) {
    const mbd_spread *table = context;
    const mbd_mpi_group *group = table->group;
    const struct {
        const char *name;
        int64_t value;
    } counts[] = {
        {"rank", group->info.rank},
        {"ranks", group->info.ranks},
        {"first_row", table->starts[group->info.rank]},
        {"rows", table->info->rows},
        {"rows_fetched", table->rows_fetched},
        {"sums_fetched", table->sums_fetched},
        {"bytes_sent", group->link.bytes_sent},
        {"bytes_received", group->link.bytes_received},
        {"bytes_sent_by_all", group->all_bytes_sent},
    };
    for (size_t i = 0; i < MBD_COUNT(counts); i++)
        out[i] = (mbd_statistic){.name = counts[i].name, .integer = counts[i].value};
    return MBD_COUNT(counts);
}

static void release(void *context) {
    mbd_spread *table = context;
    mbd_mpi_group *group = table->group;
    (void)pthread_mutex_lock(&group->lock);
    mbd_spread **link = &group->tables;
    while (*link != table)
        link = &(*link)->next;
    *link = table->next;
    mbd_group_unlock(group);
    mbd_table_close(table->own_rows);
    free(table);
}

static void guess_owners(mbd_spread *table, int ranks) {
    const int64_t rows = table->starts[ranks];
    while (rows >> table->shift >= MBD_GUESSES)
        table->shift++;
    int rank = 0;
    for (int64_t guess = 0; guess << table->shift < rows; guess++) {
        while (guess << table->shift >= table->starts[rank + 1])
            rank++;
        table->guesses[guess] = rank;
    }
}

mbd_status mbd_spread_new(mbd_mpi_group *group, mbd_table *own_rows, const int64_t *starts,
                          const mbd_mpi_options *options, mbd_table **table, mbd_error *error) {
    const int ranks = group->info.ranks;
    const size_t start_bytes = ((size_t)ranks + 1) * sizeof *starts;
    mbd_spread *made = malloc(sizeof *made + start_bytes);
    if (!made) {
        mbd_table_close(own_rows);
        return MBD_FAIL_MEMORY(error, sizeof *made + start_bytes);
    }
    *made = (mbd_spread){.group = group,
                         .serial = group->serials,
                         .options = *options,
                         .own_rows = own_rows,
                         .info = mbd_table_describe(own_rows),
                         .encoded_bytes = mbd_encoded_row_bytes(own_rows)};
    memcpy(made->starts, starts, start_bytes);
    guess_owners(made, ranks);
    (void)pthread_mutex_lock(&group->lock);
    made->next = group->tables;
    group->tables = made;
    mbd_group_unlock(group);

    const mbd_delegate delegate = {.size = sizeof delegate,
                                   .name = "mpi",
                                   .context = made,
                                   .gather = mbd_spread_gather,
                                   .bag = mbd_spread_bag,
                                   .gated_mean = mbd_spread_gated_mean,
                                   .gemv = mbd_spread_gemv,
                                   .statistics = list_statistics,
                                   .release = release};
    const mbd_status status = mbd_table_delegate(own_rows, starts[ranks], &delegate, table, error);
    if (status == MBD_OK)
        made->whole = *table;
    else
        release(made);
    return status;
}

static mbd_spread *spread_of(const mbd_table *table) {
    const mbd_delegate *delegate = mbd_table_delegate_of(table);
    return delegate && delegate->release == release ? delegate->context : NULL;
}

const mbd_table *mbd_mpi_own_rows(const mbd_table *table, const int64_t **starts) {
    const mbd_spread *spread = spread_of(table);
    if (starts)
        *starts = spread ? spread->starts : NULL;
    return spread ? spread->own_rows : NULL;
}

/* The body of a call that runs an operation of the core's on a spread table. */
#define RUN_TOGETHER(table, operation, error)                                                 \
    PROVIDE(error);                                                                           \
    const mbd_spread *spread = spread_of(table);                                              \
    if (!spread)                                                                              \
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the table is not spread over MPI ranks"); \
    const int64_t failures = spread->group->info.failures;                                    \
    return mbd_conclude(spread->group, failures, operation, error)

mbd_status mbd_mpi_gather(const mbd_table *table, mbd_ids ids, const mbd_gather_options *options,
                          void *out, mbd_error *error) {
    RUN_TOGETHER(table, mbd_gather(table, ids, options, out, error), error);
}

mbd_status mbd_mpi_bag(const mbd_table *table, mbd_ids ids, const mbd_bag_options *options,
                       void *out, mbd_error *error) {
    RUN_TOGETHER(table, mbd_bag(table, ids, options, out, error), error);
}

mbd_status mbd_mpi_gated_mean(const mbd_table *table, mbd_ids ids, int64_t batch,
                              const float *hidden, const float *gate,
                              const mbd_gated_mean_options *options, float *out, mbd_error *error) {
    RUN_TOGETHER(table, mbd_gated_mean(table, ids, batch, hidden, gate, options, out, error),
                 error);
}

mbd_status mbd_mpi_gemv(const mbd_table *table, mbd_vectors x, const mbd_gemv_options *options,
                        void *out, mbd_error *error) {
    RUN_TOGETHER(table, mbd_gemv(table, x, options, out, error), error);
}

mbd_status mbd_mpi_engram_run(const mbd_engram *engram, const mbd_tokens *tokens,
                              const mbd_engram_step *step, mbd_error *error) {
    const mbd_table *table = engram ? mbd_engram_describe(engram)->table : NULL;
    RUN_TOGETHER(table, mbd_engram_run(engram, tokens, step, error), error);
}

static mbd_status serve_operation(mbd_mpi_group *group, mbd_note agreed, mbd_error *error) {
    (void)pthread_mutex_lock(&group->lock);
    mbd_spread *table = group->tables;
    while (table && table->serial != agreed.table)
        table = table->next;
    (void)pthread_mutex_unlock(&group->lock);
    if (!table)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "it has closed the table that others are using");
    const mbd_status status =
        (agreed.step == MBD_STEP_GEMV ? mbd_serve_gemv : mbd_serve_lookup)(table, error);
    mbd_tidy(group);
    return status;
}

static mbd_status serve(mbd_mpi_group *group, mbd_error *error) {
    for (;;) {
        mbd_note agreed = {0};
        mbd_ask_nothing(group);
        MBD_TRY(mbd_meet(group, MBD_STEP_SERVE, 0, &agreed, error));
        if (agreed.step == MBD_STEP_SERVE)
            return MBD_OK;
        if (agreed.step != MBD_STEP_AGREE)
            MBD_TRY(serve_operation(group, agreed, error));
    }
}

mbd_status mbd_mpi_serve(mbd_mpi_group *group, mbd_error *error) {
    PROVIDE(error);
    MBD_REQUIRE(group, error);
    const int64_t failures = group->info.failures;
    const mbd_status status = serve(group, error);
    return status == MBD_OK ? MBD_OK : mbd_conclude(group, failures, status, error);
}
