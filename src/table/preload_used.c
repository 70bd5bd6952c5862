/* Preloading the rows that earlier lookups used most. */
#include <membound/disk.h>

#include "placement/batches.h"
#include "table/table.h"

mbd_status mbd_table_preload_used(const mbd_table *table, const mbd_lookups *given,
                                  mbd_error *error) {
    /* A table that has no hot tier is refused before a long trace is read. */
    MBD_TRY(mbd_table_preload(table, mbd_ids64(NULL, 0), error));
    mbd_lookups lookups;
    MBD_TRY(mbd_lookups_read(given, &lookups, error));
    lookups.rows = table->info.rows;
    mbd_ranking ranking;
    MBD_TRY(mbd_rank_rows(&lookups, &ranking, error));
    const mbd_status status =
        mbd_table_preload(table, mbd_ids64(ranking.rows, ranking.count), error);
    mbd_ranking_free(&ranking);
    return status;
}
