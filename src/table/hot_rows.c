#include "table/hot_rows.h"

#include "placement/batches.h"
#include "table/lines.h"
#include "table/reader.h"

enum {
    /* Half of what a TLB of 2,048 small pages reaches: a hypervisor may back huge pages with those.
     */
    USUAL_BYTES = 4 << 20,
    /* A larger map falls out of a core's own cache, and then costs more than its rows save. */
    USUAL_MOST_ROWS = 1 << 14,
    /* A shorter row is as quick to fetch as its slot in the map. */
    LEAST_ROW_BYTES = 16,
    FEW_PAGES = 128 << 10,
    CHECKED_LOOKUPS = 4096,
};

/* Less could be noise, and copies that do not gain lose. */
#define LEAST_SPEEDUP 1.1

/* Why copies cannot help this table whatever its lookups, or NULL. */
static const char *unsuitable(const mbd_table *table, bool asked) {
    const mbd_table_info *info = &table->info;
    if (info->rows > MBD_MOST_ROWS_WITH_COPIES)
        return "the table has more than 4,294,901,760 rows";
    if (info->row_bytes < LEAST_ROW_BYTES)
        return "rows of under 16 bytes are as quick to fetch as to find";
    if (info->row_bytes > USUAL_BYTES)
        return "rows of over 4 MiB have pages to themselves in any case";
    if (!asked && !mbd_is_far(table))
        return "the table is under 32 MiB, so all its rows are close together";
    return NULL;
}

/* As they do where ids are sorted by frequency, like a tokeniser's. */
static bool lie_together(const mbd_row_plan *plan, int64_t stride) {
    double near = 0;
    double all = 0;
    for (int64_t i = 0; i < plan->count; i++) {
        all += plan->shares[i];
        if (llabs(plan->rows[i] - plan->rows[0]) < USUAL_BYTES / stride)
            near += plan->shares[i];
    }
    return near >= 0.9 * all;
}

/* Lookups that will not be ranked must still be the table's, which their beginning shows. */
static mbd_status check_lookups(const mbd_table *table, const mbd_lookups *given,
                                mbd_error *error) {
    mbd_lookups lookups;
    MBD_TRY(mbd_lookups_read(given, &lookups, error));
    lookups.rows = table->info.rows;
    lookups.batch = CHECKED_LOOKUPS;
    mbd_batches batches;
    mbd_status status = mbd_batches_open(&batches, &lookups, error);
    if (status == MBD_OK)
        status = mbd_batches_next(&batches, error);
    mbd_batches_close(&batches);
    return status;
}

mbd_status mbd_hot_rows_plan(const mbd_table *table, int64_t slot_bytes,
                             const mbd_pack_options *options, mbd_row_plan *plan,
                             mbd_error *error) {
    const bool asked = options->hot_bytes > 0;
    const int64_t stride = mbd_max(mbd_line_stride(slot_bytes), 1);
    const int64_t rows = asked ? mbd_min(options->hot_bytes / stride, 1 << MBD_MOST_HOT_BITS)
                               : mbd_min(USUAL_BYTES / stride, USUAL_MOST_ROWS);
    *plan = (mbd_row_plan){.refusal = unsuitable(table, asked)};
    if (plan->refusal)
        return check_lookups(table, options->lookups, error);
    const mbd_row_tier tier = {.table_rows = table->info.rows,
                               .row_bytes = stride,
                               .bytes = rows * stride,
                               .least_share = 1.0 / MBD_HOT_LEAST_SHARE,
                               .sample_size = asked ? 0 : mbd_hot_trial_ids(table)};
    MBD_TRY(mbd_plan_rows(options->lookups, tier, plan, error));
    if (!asked && plan->count && lie_together(plan, stride)) {
        mbd_row_plan_free(plan);
        plan->refusal = "the hot rows lie together already";
    }
    return MBD_OK;
}

static int64_t bytes_with_scales(const mbd_table *table) {
    return table->info.row_bytes + (table->scale_is_beside ? table->scale->info.row_bytes : 0);
}

static int64_t map_bytes(int bits) {
    return mbd_round_up((int64_t)sizeof(uint32_t) << bits, MBD_CACHE_LINE);
}

/* Copies the plan's rows, but for those whose slot a hotter one has. Returns
 * the share of lookups that the copies will serve. */
static double fill(const mbd_table *table, const mbd_row_plan *plan, uint8_t *data,
                   mbd_hot_map *map) {
    uint32_t *slots = memset(data, 0xff, sizeof *slots << map->bits);
    uint8_t *rows = data + map_bytes(map->bits);
    map->slots = slots;
    map->rows = rows;
    double share = 0;
    for (int64_t i = 0; i < plan->count; i++) {
        const int64_t row = plan->rows[i];
        uint32_t *slot = &slots[mbd_hot_slot(map->bits, (uint32_t)row)];
        if (*slot != MBD_EMPTY_HOT_SLOT)
            continue;
        memcpy(rows + (size_t)map->count * map->stride, mbd_row_address(table->pieces, row),
               (size_t)bytes_with_scales(table));
        *slot = (uint32_t)row ^ map->count++;
        share += plan->shares[i];
    }
    return share;
}

static mbd_status make_copies(mbd_table *table, const mbd_row_plan *plan,
                              const mbd_node_shares *readers, mbd_error *error) {
    const int64_t count = plan->count;
    mbd_hot_rows *hot = table->hot = calloc(1, sizeof *hot);
    if (!hot)
        return MBD_FAIL_MEMORY(error, sizeof *hot);
    /* A small map can afford room enough that few rows lose their slot. */
    mbd_hot_map empty = {.stride = (uint32_t)mbd_line_stride(bytes_with_scales(table))};
    while (INT64_C(1) << empty.bits < mbd_max(count, mbd_min(16 * count, USUAL_MOST_ROWS)))
        empty.bits++;
    const int64_t bytes = map_bytes(empty.bits) + count * empty.stride;
    /* Only mapped memory has huge pages, or can be put on a node. */
    const int64_t least = readers->count || bytes > FEW_PAGES ? MBD_LEAST_MAPPED_BYTES : 0;
    for (; hot->nodes < mbd_max(readers->count, 1); hot->nodes++) {
        const int index = hot->nodes;
        MBD_TRY(mbd_pages_allocate(mbd_max(bytes, least), &hot->pages[index], error));
        if (readers->count) {
            (void)mbd_pages_put_on(hot->pages[index], readers->nodes[index]);
            hot->map_of_node[readers->nodes[index]] = (uint8_t)index;
        }
        hot->maps[index] = empty;
        table->packing.hot_share = fill(table, plan, hot->pages[index]->data, &hot->maps[index]);
        table->packing.bytes += bytes;
    }
    table->packing.hot_rows = hot->maps[0].count;
    return MBD_OK;
}

mbd_status mbd_hot_rows_add(mbd_table *table, const mbd_row_plan *plan,
                            const mbd_node_shares *readers, mbd_error *error) {
    mbd_packing without = table->packing;
    MBD_TRY(make_copies(table, plan, readers, error));
    if (!plan->sample)
        return MBD_OK;
    MBD_TRY(mbd_hot_trial(table, plan->sample, &table->packing.hot_speedup, error));
    if (table->packing.hot_speedup >= LEAST_SPEEDUP)
        return MBD_OK;
    mbd_hot_rows_free(table->hot);
    table->hot = NULL;
    without.hot_speedup = table->packing.hot_speedup;
    without.no_hot_rows = "bags were no faster with them, on this machine";
    table->packing = without;
    return MBD_OK;
}

void mbd_hot_rows_free(mbd_hot_rows *hot) {
    for (int i = 0; hot && i < hot->nodes; i++)
        mbd_owner_release(&hot->pages[i]->owner);
    free(hot);
}
