/* Opening files, tables and Engram layers on every rank at once. */
#include "shares.h"
#include "spread.h"

#include <errno.h>
#include <stdio.h>

/* The caller closes *file, after a failure too. */
static mbd_status open_file(mbd_mpi_group *group, const char *path, mbd_file **file,
                            mbd_error *error) {
    const mbd_status opened = mbd_file_open(path, file, error);
    if (opened != MBD_OK && (opened != MBD_ERROR_IO || error->system_error != ENOENT))
        return opened;
    const bool lacks = opened != MBD_OK;
    const void *all = NULL;
    MBD_TRY(mbd_pool(group, MBD_STEP_OPEN, &lacks, sizeof lacks, &all, error));
    if (!memchr(all, true, (size_t)group->info.ranks))
        return MBD_OK;

    /* What is missing may be shards, whose headers the ranks that have them can send. */
    mbd_outline own;
    MBD_TRY(mbd_file_outline(path, &own, error));
    const mbd_status pooled = mbd_pool(group, MBD_STEP_OPEN, own.data, own.bytes, &all, error);
    free(own.data);
    MBD_TRY(pooled);
    const mbd_peer *last = &group->peers[group->info.ranks - 1];
    const mbd_outline outline = {(void *)all, last->first_asked + last->asked.count};
    return lacks ? mbd_file_open_outlined(path, outline, file, error) : MBD_OK;
}

/* `rows` is that of the whole table, or -1 if the ranks' own may differ. */
static mbd_status match_tables(mbd_mpi_group *group, const mbd_table *table, int64_t rows,
                               const char *tensor, mbd_error *error) {
    const mbd_table_info *info = mbd_table_describe(table);
    char text[1024] = "";
    char *at = text;
    if (tensor)
        at += sprintf(at, "'%.200s' (name %04x), ", tensor,
                      (unsigned)mbd_mpi_hash(tensor, strlen(tensor)) & 0xffff);
    at += sprintf(at, "%s [", mbd_format_name(info->format));
    at += rows < 0 ? sprintf(at, "rows") : sprintf(at, "%" PRId64, rows);
    for (int axis = 1; axis < info->rank; axis++)
        at += sprintf(at, ", %" PRId64, info->shape[axis]);
    at += sprintf(at, "]");
    if (info->scale)
        at +=
            sprintf(at, " with %s scales for %" PRId64 " columns",
                    mbd_format_name(mbd_table_describe(info->scale)->format), info->scale_block[1]);
    if (info->scale && rows >= 0)
        (void)sprintf(at, " of %" PRId64 " rows", info->scale_block[0]);
    return mbd_match(group, "their table", text, error);
}

/* Checks that every rank has the same table, by its shape and a few of its rows. */
static mbd_status inspect(mbd_mpi_group *group, const mbd_file *file, mbd_open_options options,
                          int64_t rows, mbd_offer *offer, mbd_error *error) {
    options.memory = 0;
    mbd_table *present = NULL;
    MBD_TRY(mbd_file_table_part(file, &options, offer->first_present, offer->present_rows, &present,
                                error));
    mbd_status status = match_tables(group, present, rows, options.tensor, error);
    if (status == MBD_OK)
        status = mbd_take_samples(group, present, rows, offer, error);
    mbd_table_close(present);
    return status;
}

static mbd_status open_table(mbd_mpi_group *group, const mbd_file *file,
                             const mbd_open_options *given, const mbd_mpi_options *given_spread,
                             mbd_table **table, mbd_error *error) {
    mbd_open_options options = MBD_OPEN_OPTIONS_INIT;
    mbd_mpi_options spread = MBD_MPI_OPTIONS_INIT;
    mbd_table_extent extent;
    MBD_READ_OPTIONS(options, given, error);
    MBD_READ_OPTIONS(spread, given_spread, error);
    if (spread.rows < -1)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "a rank cannot hold %" PRId64 " rows",
                        spread.rows);
    MBD_TRY(mbd_file_table_extent(file, &options, &extent, error));
    mbd_offer offer = {spread.rows, extent.first_present, extent.present_rows, {0}};
    const int64_t *starts = NULL;
    MBD_TRY(inspect(group, file, options, extent.rows, &offer, error));
    MBD_TRY(mbd_choose_shares(group, &offer, &extent, &starts, error));
    const int64_t *own = starts + group->info.rank;
    mbd_table *own_rows = NULL;
    MBD_TRY(mbd_file_table_part(file, &options, own[0], own[1] - own[0], &own_rows, error));
    return mbd_spread_new(group, own_rows, starts, &spread, table, error);
}

static mbd_status open_path(mbd_mpi_group *group, const char *path, const mbd_open_options *options,
                            const mbd_mpi_options *spread, mbd_table **table, mbd_error *error) {
    mbd_file *file = NULL;
    mbd_status status = open_file(group, path, &file, error);
    if (status == MBD_OK)
        status = open_table(group, file, options, spread, table, error);
    mbd_file_close(file);
    return status;
}

static mbd_status join_rows(mbd_mpi_group *group, const mbd_table *own_rows,
                            const mbd_mpi_options *given, mbd_table **table, mbd_error *error) {
    MBD_REQUIRE(own_rows, error);
    mbd_mpi_options spread = MBD_MPI_OPTIONS_INIT;
    MBD_READ_OPTIONS(spread, given, error);
    if (mbd_table_device(own_rows))
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "a rank's rows must be on the CPU, not on %s",
                        mbd_device_describe(mbd_table_device(own_rows))->name);
    const mbd_offer offer = {.rows = mbd_table_describe(own_rows)->rows};
    const int64_t *starts = NULL;
    mbd_table *kept = NULL;
    MBD_TRY(match_tables(group, own_rows, -1, NULL, error));
    MBD_TRY(mbd_choose_shares(group, &offer, NULL, &starts, error));
    MBD_TRY(mbd_table_to(own_rows, NULL, NULL, &kept, error));
    return mbd_spread_new(group, kept, starts, &spread, table, error);
}

static mbd_status open_layer(mbd_mpi_group *group, const mbd_file *file, int64_t layer,
                             const mbd_engram_options *given, const mbd_mpi_options *spread,
                             mbd_engram **engram, mbd_error *error) {
    mbd_engram_options options = MBD_ENGRAM_OPTIONS_INIT;
    char name[MBD_MAX_ENGRAM_NAME];
    MBD_READ_OPTIONS(options, given, error);
    if (options.table)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a layer that is given its table opens as any other");
    if (options.pack)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "the table of a layer on MPI ranks is not packed");
    MBD_TRY(mbd_file_engram_table_name(file, layer, name, error));
    mbd_open_options rows = MBD_OPEN_OPTIONS_INIT;
    rows.tensor = name;
    rows.memory = options.memory;
    rows.no_hot_tier = options.no_hot_tier;
    mbd_table *table = NULL;
    MBD_TRY(open_table(group, file, &rows, spread, &table, error));
    options.size = sizeof options;
    options.table = table;
    const mbd_status status = mbd_file_engram(file, layer, &options, engram, error);
    mbd_table_close(table);
    return status;
}

static mbd_status open_layer_at(mbd_mpi_group *group, const char *path, int64_t layer,
                                const mbd_engram_options *options, const mbd_mpi_options *spread,
                                mbd_engram **engram, mbd_error *error) {
    mbd_file *file = NULL;
    mbd_status status = open_file(group, path, &file, error);
    if (status == MBD_OK)
        status = open_layer(group, file, layer, options, spread, engram, error);
    mbd_file_close(file);
    return status;
}

/* The body of a call that leaves something at `made` on every rank, or on none. */
#define OPEN_TOGETHER(group, made, opening, close, error)                                          \
    PROVIDE(error);                                                                                \
    MBD_REQUIRE(group, error);                                                                     \
    if (!(made))                                                                                   \
        return mbd_mpi_agree(group, MBD_FAIL(error, MBD_ERROR_ARGUMENT, #made " is NULL"), error); \
    *(made) = NULL;                                                                                \
    const int64_t failures = (group)->info.failures;                                               \
    const mbd_status status = mbd_conclude(group, failures, opening, error);                       \
    if (status != MBD_OK) {                                                                        \
        close(*(made));                                                                            \
        *(made) = NULL;                                                                            \
    }                                                                                              \
    mbd_tidy(group);                                                                               \
    return status

mbd_status mbd_mpi_file_open(mbd_mpi_group *group, const char *path, mbd_file **file,
                             mbd_error *error) {
    OPEN_TOGETHER(group, file, open_file(group, path, file, error), mbd_file_close, error);
}

mbd_status mbd_mpi_file_table(mbd_mpi_group *group, const mbd_file *file,
                              const mbd_open_options *options, const mbd_mpi_options *spread,
                              mbd_table **table, mbd_error *error) {
    OPEN_TOGETHER(group, table, open_table(group, file, options, spread, table, error),
                  mbd_table_close, error);
}

mbd_status mbd_mpi_open(mbd_mpi_group *group, const char *path, const mbd_open_options *options,
                        const mbd_mpi_options *spread, mbd_table **table, mbd_error *error) {
    OPEN_TOGETHER(group, table, open_path(group, path, options, spread, table, error),
                  mbd_table_close, error);
}

mbd_status mbd_mpi_table_join(mbd_mpi_group *group, const mbd_table *own_rows,
                              const mbd_mpi_options *spread, mbd_table **table, mbd_error *error) {
    OPEN_TOGETHER(group, table, join_rows(group, own_rows, spread, table, error), mbd_table_close,
                  error);
}

mbd_status mbd_mpi_engram_open(mbd_mpi_group *group, const char *path, int64_t layer,
                               const mbd_engram_options *options, const mbd_mpi_options *spread,
                               mbd_engram **engram, mbd_error *error) {
    OPEN_TOGETHER(group, engram, open_layer_at(group, path, layer, options, spread, engram, error),
                  mbd_engram_close, error);
}
