/* Finding the distinct ids of a batch, so that each row travels once. */
#include "request.h"

enum { PROBES_AHEAD = 16 };

/* Open addressing, at most half full. */
typedef struct id_set {
    uint32_t *entries; /* one more than a place among the ids, or 0 */
    int64_t *ids;      /* in the order in which they came */
    int64_t count;
    int bits;
} id_set;

static mbd_status open_set(mbd_mpi_group *group, int64_t capacity, id_set *set, mbd_error *error) {
    *set = (id_set){.bits = 1};
    while (INT64_C(1) << set->bits < 2 * capacity)
        set->bits++;
    MBD_TRY(mbd_reserve(group, MBD_ROOM_DISTINCT, capacity, sizeof *set->ids, (void *)&set->ids,
                        error));
    MBD_TRY(mbd_reserve(group, MBD_ROOM_HASH, INT64_C(1) << set->bits, sizeof *set->entries,
                        (void *)&set->entries, error));
    memset(set->entries, 0, sizeof *set->entries << set->bits);
    return MBD_OK;
}

/* One multiplication would leave ids at some strides in long runs. */
MBD_INLINE uint64_t home_of(const id_set *set, int64_t id) {
    const uint64_t mixed = (uint64_t)id * 0x9e3779b97f4a7c15;
    return (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15 >> (64 - set->bits);
}

/* Returns the id's place among the distinct ones. */
MBD_INLINE int32_t add(id_set *set, int64_t id) {
    const uint64_t mask = (UINT64_C(1) << set->bits) - 1;
    uint64_t at = home_of(set, id);
    while (set->entries[at] && set->ids[set->entries[at] - 1] != id)
        at = (at + 1) & mask;
    if (!set->entries[at]) {
        set->ids[set->count++] = id;
        set->entries[at] = (uint32_t)set->count;
    }
    return (int32_t)(set->entries[at] - 1);
}

/* Lists the distinct rows by owner, and leaves in place of each id the number of its reply. */
static void sort_by_owner(const mbd_spread *table, id_set *set, int32_t *rows) {
    mbd_mpi_group *group = table->group;
    mbd_peer *peers = group->peers;
    mbd_ask_nothing(group);
    for (int64_t i = 0; i < set->count; i++)
        peers[mbd_owner_of(table, set->ids[i])].ask.count++;
    int64_t total = 0;
    for (int rank = 0; rank < group->info.ranks; total += peers[rank++].ask.count)
        group->cursors[rank] = peers[rank].first_id = total;
    for (int64_t i = 0; i < set->count; i++) {
        const int owner = mbd_owner_of(table, set->ids[i]);
        const int64_t reply = group->cursors[owner]++;
        rows[reply] = (int32_t)(set->ids[i] - table->starts[owner]);
        set->ids[i] = reply;
    }
}

mbd_status mbd_request_rows_once(mbd_spread *table, const mbd_batch *batch,
                                 mbd_lookup_request *request, mbd_error *error) {
    mbd_mpi_group *group = table->group;
    const mbd_ids ids = batch->ids;
    int32_t *terms = NULL;
    int32_t *rows = NULL;
    id_set set;
    MBD_TRY(mbd_reserve(group, MBD_ROOM_TERMS, ids.count, sizeof *terms, (void *)&terms, error));
    MBD_TRY(open_set(group, mbd_min(ids.count, table->starts[group->info.ranks]), &set, error));
    const bool has_padding = batch->options.has_padding;
    const int64_t padding_id = batch->options.padding_id;
    for (int64_t i = 0; i < ids.count; i++) {
        __builtin_prefetch(
            &set.entries[home_of(&set, mbd_id_of(ids, mbd_min(i + PROBES_AHEAD, ids.count - 1)))]);
        const int64_t id = mbd_id_of(ids, i);
        terms[i] = has_padding && id == padding_id ? -1 : add(&set, id);
    }
    MBD_TRY(mbd_reserve(group, MBD_ROOM_REQUEST, set.count, sizeof *rows, (void *)&rows, error));
    sort_by_owner(table, &set, rows);
    for (int64_t i = 0; i < ids.count; i++)
        terms[i] = terms[i] < 0 ? -1 : (int32_t)set.ids[terms[i]];
    *request = (mbd_lookup_request){
        .rows = rows, .reply_count = set.count, .terms = terms, .term_count = ids.count};
    return MBD_OK;
}

mbd_status mbd_rows_are_fewer_bytes(mbd_spread *table, const mbd_lookup_request *sums, bool *fewer,
                                    mbd_error *error) {
    mbd_mpi_group *group = table->group;
    const mbd_peer *own = &group->peers[group->info.rank];
    const mbd_peer *end = group->peers + group->info.ranks;
    int64_t ids = 0;
    int64_t bags = 0;
    for (const mbd_peer *peer = group->peers; peer < end; peer++) {
        ids += peer == own ? 0 : peer->ask.count;
        bags += peer == own ? 0 : peer->ask.bags;
    }
    /* Ids, weights, offsets and the values of sums all take four bytes. */
    const int64_t sum_bytes = 4 * (ids * (sums->weights ? 2 : 1) + bags * (1 + table->info->width));
    const int64_t row_bytes = 4 + table->encoded_bytes;
    const int64_t too_many = (sum_bytes + row_bytes - 1) / row_bytes;
    *fewer = ids < too_many;
    if (*fewer || ids == 0)
        return MBD_OK;
    /* Counting stops as soon as the answer is known, which for long bags is early. */
    id_set set;
    MBD_TRY(open_set(group, too_many, &set, error));
    for (const mbd_peer *peer = group->peers; peer < end; peer++) {
        const int64_t first_row = table->starts[peer - group->peers];
        for (int64_t i = 0; peer != own && i < peer->ask.count && set.count < too_many; i++)
            (void)add(&set, first_row + sums->rows[peer->first_id + i]);
    }
    *fewer = set.count < too_many;
    return MBD_OK;
}
