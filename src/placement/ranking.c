/* Ranking a table's rows by use. */
#include <stdlib.h>

#include "base/options.h"
#include "placement/batches.h"
#include "placement/tally.h"

static mbd_status count_uses(mbd_batches *batches, mbd_tally *tally, mbd_error *error) {
    do {
        MBD_TRY(mbd_batches_next(batches, error));
        MBD_TRY(mbd_tally_add(tally, batches->rows, batches->count, error));
    } while (batches->count);
    return MBD_OK;
}

static mbd_status fill(mbd_ranking *ranking, const mbd_batches *batches, mbd_tally *tally,
                       mbd_error *error) {
    mbd_tally_sort(tally);
    const size_t bytes = (size_t)mbd_max(tally->count, 1) * sizeof(int64_t);
    const mbd_region *table = batches->table;
    *ranking =
        (mbd_ranking){.lookups = batches->done,
                      .count = tally->count,
                      .rows = malloc(bytes),
                      .uses = malloc(bytes),
                      .table = table ? strdup(table->name) : NULL,
                      .row_bytes = table ? (int64_t)table->unit_bytes : 0,
                      .cut_short = batches->reader && !mbd_trace_reader_complete(batches->reader)};
    if (!ranking->rows || !ranking->uses || (table && !ranking->table)) {
        mbd_ranking_free(ranking);
        return MBD_FAIL_MEMORY(error, 2 * bytes);
    }
    for (int64_t i = 0; i < tally->count; i++) {
        ranking->rows[i] = tally->entries[i].row;
        ranking->uses[i] = tally->entries[i].uses;
    }
    return MBD_OK;
}

mbd_status mbd_rank_rows(const mbd_lookups *given, mbd_ranking *ranking, mbd_error *error) {
    MBD_REQUIRE(ranking, error);
    *ranking = (mbd_ranking){0};
    mbd_lookups lookups;
    MBD_TRY(mbd_lookups_read(given, &lookups, error));
    /* Counts do not depend on batches, and longer ones can be prefetched. */
    lookups.batch = 1024;
    mbd_batches batches;
    mbd_tally tally = {0};
    mbd_status status = mbd_batches_open(&batches, &lookups, error);
    if (status == MBD_OK)
        status = count_uses(&batches, &tally, error);
    if (status == MBD_OK)
        status = fill(ranking, &batches, &tally, error);
    mbd_tally_free(&tally);
    mbd_batches_close(&batches);
    return status;
}

void mbd_ranking_free(mbd_ranking *ranking) {
    free(ranking->rows);
    free(ranking->uses);
    free(ranking->table);
    *ranking = (mbd_ranking){0};
}
