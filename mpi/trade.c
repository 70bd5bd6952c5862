/* Sending a lookup's requests, answering them, and bringing the replies back. A rank's request to
 * itself is answered in place, and never copied. */
#include "request.h"

/* A request is these three arrays, one after another, of four bytes an item. */
typedef enum array { ROWS, WEIGHTS, OFFSETS, ARRAYS } array;

static int64_t items_in(mbd_ask ask, array which) {
    return which == OFFSETS ? ask.bags : which == ROWS || ask.weighted ? ask.count : 0;
}

static int64_t items_before(mbd_ask ask, array which) {
    return which == ROWS ? 0 : items_before(ask, which - 1) + items_in(ask, which - 1);
}

static int64_t reply_size(const mbd_spread *table, mbd_ask ask) {
    return ask.form == MBD_FORM_ROWS ? table->encoded_bytes
                                     : table->info->width * (int64_t)sizeof(float);
}

static int64_t replies_to(mbd_ask ask) {
    return ask.form == MBD_FORM_ROWS ? ask.count : ask.bags;
}

/* NULL if it is empty. */
static const void *array_for(const mbd_lookup_request *request, const mbd_peer *peer, array which) {
    if (!items_in(peer->ask, which))
        return NULL;
    return which == WEIGHTS ? (const void *)(request->weights + peer->first_id)
           : which == ROWS  ? request->rows + peer->first_id
                            : request->offsets + peer->first_bag;
}

static uint8_t *replies_from(const mbd_spread *table, const mbd_lookup_request *request,
                             const mbd_peer *peer) {
    if (request->own_sums && peer == &table->group->peers[table->group->info.rank])
        return (uint8_t *)request->own_sums;
    const int64_t first = peer->ask.form == MBD_FORM_ROWS ? peer->first_id : peer->first_bag;
    return peer->ask.count ? request->replies + first * reply_size(table, peer->ask) : NULL;
}

static mbd_status answer(const mbd_spread *table, mbd_ask ask, const void *const arrays[ARRAYS],
                         void *out, mbd_error *error) {
    const mbd_ids rows = mbd_ids32(arrays[ROWS], ask.count);
    if (replies_to(ask) == 0)
        return MBD_OK;
    if (ask.form == MBD_FORM_ROWS)
        return mbd_gather_encoded(table->own_rows, rows, out, error);
    mbd_bag_options options = MBD_BAG_OPTIONS_INIT;
    options.mode = ask.form == MBD_FORM_MAXIMA ? MBD_BAG_MAX : MBD_BAG_SUM;
    options.offsets = mbd_ids32(arrays[OFFSETS], ask.bags);
    options.weights = ask.weighted ? arrays[WEIGHTS] : NULL;
    return mbd_bag(table->own_rows, rows, &options, out, error);
}

typedef struct trade {
    mbd_spread *table;
    const mbd_lookup_request *request;
    int32_t *asked;
    uint8_t *answers;
} trade;

static int32_t *array_from(const trade *deal, const mbd_peer *peer, array which) {
    return deal->asked + peer->first_asked + items_before(peer->asked, which);
}

static mbd_status make_room(trade *deal, mbd_error *error) {
    mbd_mpi_group *group = deal->table->group;
    int64_t items = 0;
    int64_t bytes = 0;
    for (int rank = 0; rank < group->info.ranks; rank++) {
        mbd_peer *peer = &group->peers[rank];
        peer->first_asked = items;
        peer->first_answer = bytes;
        if (rank == group->info.rank)
            continue;
        items += items_before(peer->asked, ARRAYS);
        /* Rounded up, so that one rank's encoded rows leave the next one's floats aligned. */
        bytes += (replies_to(peer->asked) * reply_size(deal->table, peer->asked) + 63) & -64;
    }
    MBD_TRY(
        mbd_reserve(group, MBD_ROOM_ASKED, items, sizeof(int32_t), (void *)&deal->asked, error));
    return mbd_reserve(group, MBD_ROOM_ANSWERS, bytes, 1, (void *)&deal->answers, error);
}

static mbd_status swap_requests(const trade *deal, mbd_error *error) {
    mbd_mpi_group *group = deal->table->group;
    for (array which = ROWS; which < ARRAYS; which++) {
        for (int rank = 0; rank < group->info.ranks; rank++) {
            const mbd_peer *peer = &group->peers[rank];
            if (rank != group->info.rank)
                group->link.transfers[rank] = (mbd_transfer){
                    array_for(deal->request, peer, which), 4 * items_in(peer->ask, which),
                    array_from(deal, peer, which), 4 * items_in(peer->asked, which)};
        }
        MBD_TRY(mbd_link_exchange(&group->link, true, error));
    }
    return MBD_OK;
}

static mbd_status answer_all(const trade *deal, mbd_error *error) {
    const mbd_spread *table = deal->table;
    for (int rank = 0; rank < table->group->info.ranks; rank++) {
        const mbd_peer *peer = &table->group->peers[rank];
        const bool own = rank == table->group->info.rank;
        const void *arrays[ARRAYS];
        for (array which = ROWS; which < ARRAYS; which++)
            arrays[which] =
                own ? array_for(deal->request, peer, which) : array_from(deal, peer, which);
        MBD_TRY(answer(table, peer->asked, arrays,
                       own ? replies_from(table, deal->request, peer)
                           : deal->answers + peer->first_answer,
                       error));
    }
    return mbd_check_own_files(table, error);
}

static mbd_status swap_replies(const trade *deal, mbd_error *error) {
    mbd_spread *table = deal->table;
    mbd_mpi_group *group = table->group;
    for (int rank = 0; rank < group->info.ranks; rank++) {
        const mbd_peer *peer = &group->peers[rank];
        if (rank == group->info.rank)
            continue;
        group->link.transfers[rank] =
            (mbd_transfer){deal->answers + peer->first_answer,
                           replies_to(peer->asked) * reply_size(table, peer->asked),
                           replies_from(table, deal->request, peer),
                           replies_to(peer->ask) * reply_size(table, peer->ask)};
        *(peer->ask.form == MBD_FORM_ROWS ? &table->rows_fetched : &table->sums_fetched) +=
            replies_to(peer->ask);
    }
    return mbd_link_exchange(&group->link, true, error);
}

static mbd_status carry_out(mbd_spread *table, const mbd_lookup_request *request,
                            mbd_error *error) {
    trade deal = {.table = table, .request = request};
    MBD_TRY(make_room(&deal, error));
    MBD_TRY(mbd_meet_ready(table->group, error));
    MBD_TRY(swap_requests(&deal, error));
    MBD_TRY(answer_all(&deal, error));
    MBD_TRY(mbd_meet_ready(table->group, error));
    return swap_replies(&deal, error);
}

mbd_status mbd_request_trade(mbd_spread *table, mbd_step step, mbd_lookup_request *request,
                             mbd_error *error) {
    const mbd_ask form = table->group->peers[0].ask;
    MBD_TRY(mbd_reserve(table->group, MBD_ROOM_REPLIES, request->reply_count + 1,
                        reply_size(table, form), (void *)&request->replies, error));
    MBD_TRY(mbd_meet(table->group, step, table->serial, NULL, error));
    return carry_out(table, request, error);
}

mbd_status mbd_serve_lookup(mbd_spread *table, mbd_error *error) {
    return carry_out(table, &(mbd_lookup_request){0}, error);
}
