/* A table whose rows are spread over a group. Callers see an ordinary table, whose delegate it is.
 */
#ifndef MBD_MPI_SPREAD_H
#define MBD_MPI_SPREAD_H

#include "group.h"

enum { MBD_GUESSES = 1024 };

typedef struct mbd_spread {
    mbd_mpi_group *group;
    struct mbd_spread *next;
    int64_t serial;
    mbd_mpi_options options;
    const mbd_table *whole; /* the table that callers see */
    mbd_table *own_rows;
    const mbd_table_info *info; /* of those */
    int64_t encoded_bytes;

    /* What this rank has asked of others. */
    int64_t rows_fetched;
    int64_t sums_fetched;

    /* For each 2^shift rows, the rank that owns the first of them. */
    int shift;
    int32_t guesses[MBD_GUESSES];
    int64_t starts[]; /* each rank's first row, and then the number of rows */
} mbd_spread;

/* Local. Takes over `own_rows`, on failure too. */
mbd_status mbd_spread_new(mbd_mpi_group *group, mbd_table *own_rows, const int64_t *starts,
                          const mbd_mpi_options *options, mbd_table **table, mbd_error *error);

MBD_INLINE int mbd_owner_of(const mbd_spread *table, int64_t row) {
    int rank = table->guesses[row >> table->shift];
    while (__builtin_expect(row >= table->starts[rank + 1], 0))
        rank++;
    return rank;
}

MBD_INLINE int64_t mbd_share_of(const mbd_spread *table, int rank) {
    return table->starts[rank + 1] - table->starts[rank];
}

/* Ends a read of this rank's rows. */
MBD_INLINE mbd_status mbd_check_own_files(const mbd_spread *table, mbd_error *error) {
    return table->options.check_files ? mbd_table_check_files(table->own_rows, error) : MBD_OK;
}

/* The operations, as in mbd_delegate. */
mbd_status mbd_spread_gather(void *context, mbd_ids ids, mbd_format format, void *out,
                             mbd_error *error);
mbd_status mbd_spread_bag(void *context, mbd_ids ids, const mbd_bag_options *options,
                          mbd_result result, void *out, mbd_error *error);
mbd_status mbd_spread_gated_mean(void *context, mbd_ids ids, int64_t batch, const float *hidden,
                                 const float *gate, const mbd_gated_mean_options *options,
                                 float *out, mbd_error *error);
mbd_status mbd_spread_gemv(void *context, mbd_vectors x, const mbd_gemv_options *options,
                           mbd_result result, void *out, mbd_error *error);

/* The part of a rank that asks nothing, once the meeting that starts an operation is over. */
mbd_status mbd_serve_lookup(mbd_spread *table, mbd_error *error);
mbd_status mbd_serve_gemv(mbd_spread *table, mbd_error *error);

#endif
