#include "shares.h"

/* Long shares begin at a multiple of this, as the work of GEMV's threads does. */
enum { EVEN_STEP = 32, LONG_SHARE = 32 * EVEN_STEP };

static int64_t sampled_row(int64_t rows, int sample) {
    return (rows - 1) * sample / (MBD_SAMPLES - 1);
}

mbd_status mbd_take_samples(mbd_mpi_group *group, const mbd_table *present, int64_t rows,
                            mbd_offer *offer, mbd_error *error) {
    const int64_t bytes = mbd_encoded_row_bytes(present);
    void *row = NULL;
    MBD_TRY(mbd_reserve(group, MBD_ROOM_VALUES, 1, bytes, (void *)&row, error));
    for (int sample = 0; sample < MBD_SAMPLES; sample++) {
        const int64_t id = sampled_row(rows, sample) - offer->first_present;
        if (id < 0 || id >= offer->present_rows)
            continue;
        MBD_TRY(mbd_gather_encoded(present, mbd_ids64(&id, 1), row, error));
        offer->samples[sample] = mbd_mpi_hash(row, (size_t)bytes) | 1;
    }
    return MBD_OK;
}

static mbd_status compare_samples(mbd_mpi_group *group, const mbd_offer *offers, int64_t rows,
                                  mbd_error *error) {
    for (int sample = 0; sample < MBD_SAMPLES; sample++) {
        for (int rank = 0, first = 0; rank < group->info.ranks; rank++) {
            const uint64_t hash = offers[rank].samples[sample];
            first = offers[first].samples[sample] ? first : rank;
            if (hash && hash != offers[first].samples[sample])
                return FAIL_TOGETHER(group, error, MBD_ERROR_CONTENT,
                                     "ranks %d and %d have different files: row %" PRId64
                                     " is not the same in both",
                                     first, rank, sampled_row(rows, sample));
        }
    }
    return MBD_OK;
}

/* Each boundary moves from its even place only as far as its two ranks' shards require. Where they
 * leave a gap, opening the rows names the shard that is missing. */
static void share_evenly(const mbd_offer *offers, int ranks, const mbd_table_extent *extent,
                         int64_t *starts) {
    const int64_t rows = extent->rows;
    const int64_t step =
        extent->row_step == 1 && rows / ranks >= LONG_SHARE ? EVEN_STEP : extent->row_step;
    const int64_t steps = (rows + step - 1) / step;
    for (int rank = 1; rank < ranks; rank++) {
        const mbd_offer *before = &offers[rank - 1];
        int64_t start = mbd_min((steps / ranks * rank + mbd_min(rank, steps % ranks)) * step, rows);
        if (before->present_rows)
            start = mbd_min(start, before->first_present + before->present_rows);
        starts[rank] = mbd_max(mbd_max(start, offers[rank].first_present), starts[rank - 1]);
    }
    starts[ranks] = rows;
}

static mbd_status share_as_told(mbd_mpi_group *group, const mbd_offer *offers,
                                const mbd_table_extent *extent, int64_t *starts, mbd_error *error) {
    const int ranks = group->info.ranks;
    for (int rank = 0; rank < ranks; rank++)
        starts[rank + 1] =
            starts[rank] + mbd_min(offers[rank].rows, INT64_C(1) + MBD_MPI_MAX_COUNT);
    if (extent && starts[ranks] != extent->rows)
        return FAIL_TOGETHER(group, error, MBD_ERROR_ARGUMENT,
                             "the ranks' shares add up to %" PRId64
                             " rows, but the table has %" PRId64,
                             starts[ranks], extent->rows);
    return MBD_OK;
}

mbd_status mbd_choose_shares(mbd_mpi_group *group, const mbd_offer *own,
                             const mbd_table_extent *extent, const int64_t **chosen,
                             mbd_error *error) {
    const int ranks = group->info.ranks;
    int64_t *starts = NULL;
    const void *pooled = NULL;
    MBD_TRY(mbd_reserve(group, MBD_ROOM_TERMS, ranks + 1, sizeof *starts, (void *)&starts, error));
    MBD_TRY(mbd_pool(group, MBD_STEP_OPEN, own, sizeof *own, &pooled, error));
    /* Every rank gets this far or none does, so all count alike. */
    group->serials++;
    const mbd_offer *offers = pooled;
    for (int rank = 1; rank < ranks; rank++)
        if ((offers[rank].rows < 0) != (offers[0].rows < 0))
            return FAIL_TOGETHER(group, error, MBD_ERROR_ARGUMENT,
                                 "of ranks 0 and %d, only one states its share of the rows", rank);
    starts[0] = 0;
    if (extent)
        MBD_TRY(compare_samples(group, offers, extent->rows, error));
    if (extent && own->rows < 0)
        share_evenly(offers, ranks, extent, starts);
    else
        MBD_TRY(share_as_told(group, offers, extent, starts, error));
    for (int rank = 0; rank < ranks; rank++)
        if (starts[rank + 1] - starts[rank] > MBD_MPI_MAX_COUNT)
            return FAIL_TOGETHER(group, error, MBD_ERROR_UNSUPPORTED,
                                 "rank %d would hold more than %d rows: use more ranks", rank,
                                 MBD_MPI_MAX_COUNT);
    *chosen = starts;
    return MBD_OK;
}
