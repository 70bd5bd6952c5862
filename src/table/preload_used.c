/* Preloading the rows that earlier lookups used most. */
#include <membound/disk.h>

#include "placement/hot_set.h"
#include "placement/row_plan.h"
#include "table/table.h"

mbd_status mbd_table_preload_used(const mbd_table *table, const mbd_lookups *given,
                                  mbd_error *error) {
    /* A table that has no hot tier is refused before a long trace is read. */
    MBD_TRY(mbd_table_preload(table, mbd_ids64(NULL, 0), error));
    mbd_disk_stats stats;
    (void)mbd_table_disk_stats(table, &stats);
    const mbd_row_tier tier = {.table_rows = table->info.rows,
                               .row_bytes = stats.hot_row_bytes,
                               .bytes = mbd_hot_rows_to_fill(stats.hot_rows) * stats.hot_row_bytes};
    mbd_row_plan plan;
    MBD_TRY(mbd_plan_rows(given, tier, &plan, error));
    const mbd_status status = mbd_table_preload(table, mbd_ids64(plan.rows, plan.count), error);
    mbd_row_plan_free(&plan);
    return status;
}
