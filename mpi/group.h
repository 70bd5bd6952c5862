/* Keeping the ranks in step.
 *
 * At a meeting, every rank tells every other what it is about to do, or that it has failed. Each
 * exchange of data follows a meeting, with nothing between them that can fail. So a rank that fails
 * simply returns, and mbd_conclude takes its failure to whichever meeting the others reach next. */
#ifndef MBD_MPI_GROUP_H
#define MBD_MPI_GROUP_H

#include "link.h"

#include <pthread.h>

typedef enum mbd_step {
    /* A serving rank goes along with these. */
    MBD_STEP_SERVE,
    MBD_STEP_AGREE,
    MBD_STEP_GATHER,
    MBD_STEP_BAG,
    MBD_STEP_GATED_MEAN,
    MBD_STEP_GEMV,
    /* And not with these. */
    MBD_STEP_OPEN,
    MBD_STEP_MATCH,
    MBD_STEP_JOIN,
    MBD_STEP_LEAVE,
    MBD_STEP_READY, /* within a call */
} mbd_step;

/* What one rank wants of another. The step gives it its meaning. */
typedef struct mbd_ask {
    int32_t form;
    int32_t weighted;
    int64_t count;
    int64_t bags;
} mbd_ask;

typedef struct mbd_note {
    int32_t step;
    int32_t failed;
    int64_t table;      /* its serial number, or 0 */
    int64_t bytes_sent; /* by the sender so far */
    mbd_ask ask;
} mbd_note;

/* Buffers that are kept from call to call. */
typedef enum mbd_room {
    /* For what this rank asks. */
    MBD_ROOM_REQUEST,
    MBD_ROOM_WEIGHTS,
    MBD_ROOM_OFFSETS,
    MBD_ROOM_REPLIES,
    MBD_ROOM_TERMS,
    MBD_ROOM_BAGS,
    MBD_ROOM_VALUES,
    MBD_ROOM_HASH,
    MBD_ROOM_DISTINCT,
    /* For what it is asked. */
    MBD_ROOM_ASKED,
    MBD_ROOM_ANSWERS,
    MBD_ROOMS,
} mbd_room;

/* One rank's place in the buffers of a call. */
typedef struct mbd_peer {
    mbd_ask ask;   /* of it; to fill in before a meeting that starts an operation */
    mbd_ask asked; /* by it, at that meeting */
    int64_t first_id;
    int64_t first_bag;
    int64_t first_asked;
    int64_t first_answer;
} mbd_peer;

struct mbd_mpi_group {
    mbd_mpi_group_info info;
    mbd_link link;
    int (*finalise)(void);
    mbd_peer *peers;
    int64_t *cursors;       /* one for each rank, for any loop that needs them */
    mbd_note *notes;        /* those heard at the last meeting, and then those told */
    int64_t all_bytes_sent; /* by every rank, before that meeting */
    struct {
        void *data;
        size_t bytes;
    } rooms[MBD_ROOMS];

    int64_t serials;
    bool leaving;
    pthread_mutex_t lock; /* over what follows, since a table may be closed by any thread */
    struct mbd_spread *tables;
    bool left;
};

/* Clears every ask. */
void mbd_ask_nothing(mbd_mpi_group *group);

/* Fails on every rank unless all are well and at the same step, on the same table. `agreed`, unless
 * NULL, receives the note of a rank that is not just serving, if there is one. */
mbd_status mbd_meet(mbd_mpi_group *group, mbd_step step, int64_t table, mbd_note *agreed,
                    mbd_error *error);

MBD_INLINE mbd_status mbd_meet_ready(mbd_mpi_group *group, mbd_error *error) {
    return mbd_meet(group, MBD_STEP_READY, 0, NULL, error);
}

/* Begins a meeting at MBD_STEP_LEAVE, and says whether mbd_meet could end it without waiting. */
mbd_status mbd_offer_to_leave(mbd_mpi_group *group, bool *all_here, mbd_error *error);

/* Records a failure that every rank has come to by itself, from the same facts. */
void mbd_note_failure(mbd_mpi_group *group, const mbd_error *error);
#define FAIL_TOGETHER(group, error, status, ...) \
    (mbd_error_set(error, status, 0, __VA_ARGS__), mbd_note_failure(group, error), status)

/* Ends a public call, at whose start the group had seen `failures`. */
mbd_status mbd_conclude(mbd_mpi_group *group, int64_t failures, mbd_status status,
                        mbd_error *error);

/* Gives every rank every rank's bytes, end to end, until the next call. Each peer's first_asked and
 * asked.count say where its own are. */
mbd_status mbd_pool(mbd_mpi_group *group, mbd_step step, const void *data, int64_t bytes,
                    const void **all, mbd_error *error);

/* mbd_mpi_match, for use within a call. */
mbd_status mbd_match(mbd_mpi_group *group, const char *what, const char *text, mbd_error *error);

/* Makes a room hold `count` items, and sets the pointer at `pointer` to it. What it held is lost.
 */
mbd_status mbd_reserve(mbd_mpi_group *group, mbd_room room, int64_t count, int64_t item_bytes,
                       void *pointer, mbd_error *error);

/* Ends an operation, by freeing the rooms that are too large to keep. */
void mbd_tidy(mbd_mpi_group *group);

/* Unlocks the group, and frees it if it has been left and has no tables. */
void mbd_group_unlock(mbd_mpi_group *group);

#endif
