/* One table whose rows are spread over the ranks of an MPI communicator. docs/mpi.md explains it.
 * Link with libmembound-mpi, and include <mpi.h> first to have mbd_mpi_join.
 *
 * Unless it says otherwise, a call is collective: every rank makes it, in the same order. If it
 * fails on one rank, it fails on all with the same error. A group and its tables are for one thread
 * at a time, which makes the MPI calls itself. */
#ifndef MEMBOUND_MPI_H
#define MEMBOUND_MPI_H

#include <membound/engram.h>
#include <membound/gemv.h>

MBD_BEGIN_DECLS

#define MBD_MPI_MAX_COUNT INT32_MAX /* rows on one rank, and one rank's ids or bags in a call */

/* All that the library uses of an MPI. It is linked against none, and so suits any whose handles
 * are integers or pointers. */
typedef void (*mbd_mpi_function)(void);
typedef struct mbd_mpi_calls {
    mbd_mpi_function comm_idup, comm_free, comm_set_errhandler, comm_test_inter, comm_rank,
        comm_size, isend, irecv, test, error_string;
    uintptr_t comm_world, byte, errors_return;
} mbd_mpi_calls;

/* Local. Fills in `calls` from a shared library that is an MPI or links one, or with NULL from the
 * MPI whose launcher started this process. The library stays loaded. `name` may be NULL. */
MBD_API mbd_status mbd_mpi_load(const char *library, mbd_mpi_calls *calls, char name[128],
                                mbd_error *error);

typedef struct mbd_mpi_group mbd_mpi_group;

/* Makes a group over a private copy of an intracommunicator. 0 stands for MPI_COMM_NULL. */
MBD_API mbd_status mbd_mpi_join_with(const mbd_mpi_calls *calls, uintptr_t communicator,
                                     mbd_mpi_group **group, mbd_error *error);

#ifdef MPI_VERSION
static inline mbd_status mbd_mpi_join(MPI_Comm communicator, mbd_mpi_group **group,
                                      mbd_error *error) {
    const mbd_mpi_calls calls = {
        (mbd_mpi_function)MPI_Comm_idup,
        (mbd_mpi_function)MPI_Comm_free,
        (mbd_mpi_function)MPI_Comm_set_errhandler,
        (mbd_mpi_function)MPI_Comm_test_inter,
        (mbd_mpi_function)MPI_Comm_rank,
        (mbd_mpi_function)MPI_Comm_size,
        (mbd_mpi_function)MPI_Isend,
        (mbd_mpi_function)MPI_Irecv,
        (mbd_mpi_function)MPI_Test,
        (mbd_mpi_function)MPI_Error_string,
        (uintptr_t)MPI_COMM_WORLD,
        (uintptr_t)MPI_BYTE,
        (uintptr_t)MPI_ERRORS_RETURN,
    };
    return mbd_mpi_join_with(&calls, communicator == MPI_COMM_NULL ? 0 : (uintptr_t)communicator,
                             group, error);
}
#endif

/* For a program that makes no MPI calls of its own: loads the launcher's MPI, initialises it and
 * joins every rank. Leaving this group finalises MPI, which cannot be started again. */
MBD_API mbd_status mbd_mpi_start(mbd_mpi_group **group, mbd_error *error);

/* Comes before MPI_Finalize. The group's tables can then only be closed. Accepts NULL. */
MBD_API void mbd_mpi_leave(mbd_mpi_group *group);

/* The same without waiting for the others: call it again until it returns true. A rank that gives
 * up must go round all of its groups in this way, since others may be waiting for it in any. */
MBD_API bool mbd_mpi_try_leave(mbd_mpi_group *group);

typedef struct mbd_mpi_group_info {
    int rank;
    int ranks;
    int sharers;       /* the ranks that run on the same CPUs as this one, itself included */
    int64_t failures;  /* that have reached every rank */
    mbd_error failure; /* the latest of them */
} mbd_mpi_group_info;

/* Local. Valid, and kept up to date, until the group is left. */
MBD_API const mbd_mpi_group_info *mbd_mpi_describe(const mbd_mpi_group *group);

/* Fails on every rank if `status` is a failure on any, which `error` then describes. A rank that
 * cannot make its next call makes this one instead, and the others' calls return its error. */
MBD_API mbd_status mbd_mpi_agree(mbd_mpi_group *group, mbd_status status, mbd_error *error);

/* Fails unless every rank gives the same text. `what` names it in the message. */
MBD_API mbd_status mbd_mpi_match(mbd_mpi_group *group, const char *what, const char *text,
                                 mbd_error *error);

typedef struct mbd_mpi_options {
    size_t size;
    /* This rank's share of a file's table, which follows that of the rank before. The default, -1
     * on every rank, makes the shares as even as each rank's shards allow. */
    int64_t rows;
    /* Never ask for partial sums, so that bags have the bits that one process would give. */
    bool whole_rows;
    bool check_files; /* call mbd_table_check_files after each read of this rank's rows */
} mbd_mpi_options;
#define MBD_MPI_OPTIONS_INIT \
    { .size = sizeof(mbd_mpi_options), .rows = -1 }

/* mbd_table_open, of which each rank opens only its own rows. The path and the cap on memory are
 * each rank's own. The table is for the operations below, mbd_table_describe, mbd_table_statistics,
 * mbd_bag_result and mbd_gemv_result. mbd_table_close closes it, and is local. */
MBD_API mbd_status mbd_mpi_open(mbd_mpi_group *group, const char *path,
                                const mbd_open_options *options, const mbd_mpi_options *spread,
                                mbd_table **table, mbd_error *error);

/* The same in two steps. A rank may lack shards of an indexed model that another has. */
MBD_API mbd_status mbd_mpi_file_open(mbd_mpi_group *group, const char *path, mbd_file **file,
                                     mbd_error *error);
MBD_API mbd_status mbd_mpi_file_table(mbd_mpi_group *group, const mbd_file *file,
                                      const mbd_open_options *options,
                                      const mbd_mpi_options *spread, mbd_table **table,
                                      mbd_error *error);

/* Makes one table of each rank's rows, in order of rank. As with mbd_table_join, they must agree in
 * format and row shape, are not copied, and may be closed straight afterwards. */
MBD_API mbd_status mbd_mpi_table_join(mbd_mpi_group *group, const mbd_table *own_rows,
                                      const mbd_mpi_options *spread, mbd_table **table,
                                      mbd_error *error);

/* Local. This rank's rows as a table that the spread one owns, or NULL for a table that is not
 * spread. `starts`, unless NULL, receives each rank's first row, followed by the number of rows. */
MBD_API const mbd_table *mbd_mpi_own_rows(const mbd_table *table, const int64_t **starts);

/* mbd_engram_open with its n-gram table spread. Every rank has the rest of the layer. */
MBD_API mbd_status mbd_mpi_engram_open(mbd_mpi_group *group, const char *path, int64_t layer,
                                       const mbd_engram_options *options,
                                       const mbd_mpi_options *spread, mbd_engram **engram,
                                       mbd_error *error);

/* Each rank brings its own ids, vectors or tokens, or none, and gets its own results. Each of these
 * is the operation of the same name, followed by mbd_mpi_agree unless the ranks have met a failure
 * already. Without that step, a rank that refused its arguments would leave the others waiting. */
MBD_API mbd_status mbd_mpi_gather(const mbd_table *table, mbd_ids ids,
                                  const mbd_gather_options *options, void *out, mbd_error *error);
MBD_API mbd_status mbd_mpi_bag(const mbd_table *table, mbd_ids ids, const mbd_bag_options *options,
                               void *out, mbd_error *error);
MBD_API mbd_status mbd_mpi_gated_mean(const mbd_table *table, mbd_ids ids, int64_t batch,
                                      const float *hidden, const float *gate,
                                      const mbd_gated_mean_options *options, float *out,
                                      mbd_error *error);
MBD_API mbd_status mbd_mpi_gemv(const mbd_table *table, mbd_vectors x,
                                const mbd_gemv_options *options, void *out, mbd_error *error);
MBD_API mbd_status mbd_mpi_engram_run(const mbd_engram *engram, const mbd_tokens *tokens,
                                      const mbd_engram_step *step, mbd_error *error);

/* Takes part in whatever operations the other ranks call, on any of the group's tables, until every
 * rank is in this call. It returns early with the error of one that fails. */
MBD_API mbd_status mbd_mpi_serve(mbd_mpi_group *group, mbd_error *error);

MBD_END_DECLS
#endif
