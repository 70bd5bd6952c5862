/* Cutting each bag into the parts that single ranks can sum. */
#include "request.h"

/* Up to this many ranks, it is quicker to offer each id to all than to find its owner. */
enum { FEW_RANKS = 3 };

MBD_INLINE int64_t bag_start(const mbd_batch *batch, int64_t bag) {
    const mbd_ids offsets = batch->options.offsets;
    if (offsets.format == MBD_FORMAT_AUTO)
        return bag * (batch->ids.count / batch->options.bags);
    return bag < offsets.count ? mbd_id_of(offsets, bag) : batch->ids.count;
}

/* These loops are compiled once for each type of id, and once more for the usual case of neither
 * padding nor weights. */
MBD_INLINE void count_by_owner(const mbd_spread *table, const mbd_batch *batch, mbd_ids ids,
                               bool plain, int64_t *restrict counts) {
    const bool has_padding = !plain && batch->options.has_padding;
    for (int64_t i = 0; i < ids.count; i++) {
        const int64_t id = mbd_id_of(ids, i);
        if (!has_padding || id != batch->options.padding_id)
            counts[mbd_owner_of(table, id)]++;
    }
}

/* Makes a partial bag of the rows that each rank has been dealt since its last one. */
static void end_bag(mbd_mpi_group *group, int64_t bag, mbd_lookup_request *request) {
    request->first_terms[bag] = (int32_t)request->term_count;
    request->sizes[bag] = 0;
    for (int rank = 0; rank < group->info.ranks; rank++) {
        mbd_peer *peer = &group->peers[rank];
        const int64_t dealt = group->cursors[rank] - peer->first_id;
        const bool in_place = request->own_sums && rank == group->info.rank;
        if (dealt == peer->ask.count && !in_place)
            continue;
        const int64_t reply = peer->first_bag + peer->ask.bags++;
        request->offsets[reply] = (int32_t)peer->ask.count;
        if (!in_place)
            request->terms[request->term_count++] = (int32_t)reply;
        request->sizes[bag] += (int32_t)(dealt - peer->ask.count);
        peer->ask.count = dealt;
    }
}

MBD_INLINE void deal(const mbd_spread *table, const mbd_batch *batch, mbd_ids ids, bool plain,
                     mbd_lookup_request *request) {
    const bool has_padding = !plain && batch->options.has_padding;
    const float *weights = plain ? NULL : batch->options.weights;
    int64_t *cursors = table->group->cursors;
    int32_t *restrict rows = request->rows;
    for (int64_t bag = 0, i = 0; bag < batch->options.bags; bag++) {
        for (const int64_t end = bag_start(batch, bag + 1); i < end; i++) {
            const int64_t id = mbd_id_of(ids, i);
            if (has_padding && id == batch->options.padding_id)
                continue;
            const int owner = mbd_owner_of(table, id);
            const int64_t place = cursors[owner]++;
            rows[place] = (int32_t)(id - table->starts[owner]);
            if (weights)
                request->weights[place] = weights[i];
        }
        end_bag(table->group, bag, request);
    }
}

/* Every id is written to every rank's list, but only its owner's cursor moves on, so there is no
 * branch and the cursors stay in registers. `ranks` is a constant. */
MBD_INLINE void sift(const mbd_spread *table, const mbd_batch *batch, mbd_ids ids, bool plain,
                     int ranks, mbd_lookup_request *request) {
    const bool has_padding = !plain && batch->options.has_padding;
    const float *weights = plain ? NULL : batch->options.weights;
    mbd_mpi_group *group = table->group;
    int32_t *restrict rows = request->rows;
    uint64_t firsts[FEW_RANKS];
    uint64_t shares[FEW_RANKS];
    int64_t places[FEW_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        firsts[rank] = (uint64_t)table->starts[rank];
        shares[rank] = (uint64_t)mbd_share_of(table, rank);
        places[rank] = group->cursors[rank];
    }
    for (int64_t bag = 0, i = 0; bag < batch->options.bags; bag++) {
#pragma GCC unroll 2
        for (const int64_t end = bag_start(batch, bag + 1); i < end; i++) {
            const int64_t id = mbd_id_of(ids, i);
            const bool counts = !has_padding | (id != batch->options.padding_id);
            for (int rank = 0; rank < ranks; rank++) {
                const uint64_t row = (uint64_t)id - firsts[rank];
                rows[places[rank]] = (int32_t)row;
                if (weights)
                    request->weights[places[rank]] = weights[i];
                places[rank] += (row < shares[rank]) & counts;
            }
        }
        for (int rank = 0; rank < ranks; rank++)
            group->cursors[rank] = places[rank];
        end_bag(group, bag, request);
    }
}

/* Gives each rank room for as many ids as its cursor says, and for as many partial bags
 * as those could make. */
static mbd_status make_room(mbd_spread *table, const mbd_batch *batch, mbd_lookup_request *request,
                            mbd_error *error) {
    mbd_mpi_group *group = table->group;
    const mbd_bag_options *options = &batch->options;
    int64_t ids = 0;
    int64_t partial = 0;
    for (int rank = 0; rank < group->info.ranks; rank++) {
        const int64_t count = group->cursors[rank];
        group->peers[rank] = (mbd_peer){
            .ask = {.form = options->mode == MBD_BAG_MAX ? MBD_FORM_MAXIMA : MBD_FORM_SUMS,
                    .weighted = options->weights != NULL},
            .first_id = ids,
            .first_bag = partial};
        group->cursors[rank] = ids;
        ids += count;
        const bool in_place = batch->own_sums && rank == group->info.rank;
        partial += in_place ? options->bags : mbd_min(count, options->bags);
    }
    *request = (mbd_lookup_request){.reply_count = partial, .own_sums = batch->own_sums};
    const int64_t word = sizeof(int32_t);
    MBD_TRY(mbd_reserve(group, MBD_ROOM_REQUEST, ids, word, (void *)&request->rows, error));
    if (options->weights)
        MBD_TRY(mbd_reserve(group, MBD_ROOM_WEIGHTS, ids, word, (void *)&request->weights, error));
    MBD_TRY(mbd_reserve(group, MBD_ROOM_OFFSETS, partial, word, (void *)&request->offsets, error));
    MBD_TRY(mbd_reserve(group, MBD_ROOM_TERMS, partial, word, (void *)&request->terms, error));
    MBD_TRY(
        mbd_reserve(group, MBD_ROOM_BAGS, 2 * options->bags, word, (void *)&request->sizes, error));
    request->first_terms = request->sizes + options->bags;
    return MBD_OK;
}

MBD_INLINE mbd_status partition(mbd_spread *table, const mbd_batch *batch, mbd_format format,
                                bool plain, mbd_lookup_request *request, mbd_error *error) {
    mbd_mpi_group *group = table->group;
    const mbd_ids ids = {batch->ids.data, batch->ids.count, format};
    /* Sifting needs room for every id in every list, which must still be counted in 32 bits. */
    const int ranks = group->info.ranks;
    const bool sifts =
        ranks > 1 && ranks <= FEW_RANKS && ids.count <= MBD_MPI_MAX_COUNT / FEW_RANKS;
    for (int rank = 0; rank < ranks; rank++)
        group->cursors[rank] = sifts ? ids.count : 0;
    if (!sifts)
        count_by_owner(table, batch, ids, plain, group->cursors);
    MBD_TRY(make_room(table, batch, request, error));
    if (sifts && ranks == 2)
        sift(table, batch, ids, plain, 2, request);
    else if (sifts)
        sift(table, batch, ids, plain, FEW_RANKS, request);
    else
        deal(table, batch, ids, plain, request);
    return MBD_OK;
}

mbd_status mbd_request_sums(mbd_spread *table, const mbd_batch *batch, mbd_lookup_request *request,
                            mbd_error *error) {
    if (batch->options.has_padding || batch->options.weights)
        return partition(table, batch, batch->ids.format, false, request, error);
    return batch->ids.format == MBD_I64 ? partition(table, batch, MBD_I64, true, request, error)
                                        : partition(table, batch, MBD_I32, true, request, error);
}
