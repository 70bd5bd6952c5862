/* What a rank asks of the others for one lookup, and the two forms that this can take. */
#ifndef MBD_MPI_REQUEST_H
#define MBD_MPI_REQUEST_H

#include "spread.h"

/* An ask's form. */
enum { MBD_FORM_ROWS, MBD_FORM_SUMS, MBD_FORM_MAXIMA };

/* Each peer's first_id and first_bag say where its part of these begins. */
typedef struct mbd_lookup_request {
    int32_t *rows; /* counted from their owner's first */
    float *weights;
    int32_t *offsets;    /* of each partial bag among its owner's rows */
    uint8_t *replies;    /* an encoded row for each row, or f32 values for each partial bag */
    int64_t reply_count; /* there is room for one more */
    /* The replies that make up the results: one for each id, or some for each bag. */
    int32_t *terms;
    int64_t term_count;
    int32_t *first_terms; /* of each bag */
    int32_t *sizes;       /* of each bag, without its padding */
    float *own_sums;      /* as in the batch */
} mbd_lookup_request;

/* Ids, and for bags the way that they are grouped. */
typedef struct mbd_batch {
    mbd_ids ids;             /* only those in use */
    mbd_bag_options options; /* of which `bags` is the number of bags, even with offsets */
    /* Unless NULL, where this rank's part of every bag goes, even an empty one. It has no terms. */
    float *own_sums;
} mbd_batch;

MBD_INLINE int64_t mbd_id_of(mbd_ids ids, int64_t position) {
    return ids.format == MBD_I64 ? ((const int64_t *)ids.data)[position]
                                 : ((const int32_t *)ids.data)[position];
}

/* Asks for each distinct row once. A padding id's term is -1. */
mbd_status mbd_request_rows_once(mbd_spread *table, const mbd_batch *batch,
                                 mbd_lookup_request *request, mbd_error *error);

/* Asks each rank for its part of every bag that it has rows of. */
mbd_status mbd_request_sums(mbd_spread *table, const mbd_batch *batch, mbd_lookup_request *request,
                            mbd_error *error);

/* Whether asking for rows would move fewer bytes than a request for sums does. */
mbd_status mbd_rows_are_fewer_bytes(mbd_spread *table, const mbd_lookup_request *sums, bool *fewer,
                                    mbd_error *error);

/* Sends the request, answers those of the other ranks, and receives the replies. */
mbd_status mbd_request_trade(mbd_spread *table, mbd_step step, mbd_lookup_request *request,
                             mbd_error *error);

#endif
