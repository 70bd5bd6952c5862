/* A group's lifetime and its buffers. */
#include "group.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20, KEPT_BYTES = 64 << 20 };

static void free_rooms(mbd_mpi_group *group, size_t above) {
    for (int room = 0; room < MBD_ROOMS && !group->link.broken; room++) {
        if (group->rooms[room].bytes <= above)
            continue;
        free(group->rooms[room].data);
        group->rooms[room].data = NULL;
        group->rooms[room].bytes = 0;
    }
}

void mbd_tidy(mbd_mpi_group *group) {
    free_rooms(group, KEPT_BYTES);
}

mbd_status mbd_reserve(mbd_mpi_group *group, mbd_room room, int64_t count, int64_t item_bytes,
                       void *pointer, mbd_error *error) {
    if (group->link.broken)
        return MBD_FAIL(error, MBD_ERROR_DEVICE, "MPI has failed in an earlier call");
    int64_t needed = 0;
    if (!mbd_multiply(count, item_bytes, &needed))
        return MBD_FAIL_MEMORY(error, SIZE_MAX);
    if ((size_t)needed >= group->rooms[room].bytes) {
        /* To copy between ranks, a kernel or a network card pins each page of a buffer. */
        const size_t unit = needed >= HUGE_PAGE / 8 ? HUGE_PAGE : CACHE_LINE;
        /* With some to spare, since batches vary a little. */
        const size_t bytes = ((size_t)needed + (size_t)needed / 8 + unit) & -unit;
        free(group->rooms[room].data);
        group->rooms[room].data = aligned_alloc(unit, bytes);
        group->rooms[room].bytes = group->rooms[room].data ? bytes : 0;
        if (!group->rooms[room].data)
            return MBD_FAIL_MEMORY(error, bytes);
        if (unit == HUGE_PAGE)
            (void)madvise(group->rooms[room].data, bytes, MADV_HUGEPAGE);
    }
    memcpy(pointer, (const void *)&group->rooms[room].data, sizeof(void *));
    return MBD_OK;
}

/* Ranks with the same host and affinity compete for the same CPUs. */
static mbd_status count_sharers(mbd_mpi_group *group, mbd_error *error) {
    struct {
        char host[256];
        cpu_set_t cpus;
    } place;
    memset(&place, 0, sizeof place);
    (void)gethostname(place.host, sizeof place.host);
    (void)sched_getaffinity(0, sizeof place.cpus, &place.cpus);
    const uint64_t own = mbd_mpi_hash(&place, sizeof place);
    const void *all = NULL;
    MBD_TRY(mbd_pool(group, MBD_STEP_JOIN, &own, sizeof own, &all, error));
    for (int rank = 0; rank < group->info.ranks; rank++)
        group->info.sharers += ((const uint64_t *)all)[rank] == own;
    group->link.crowded = group->info.sharers > CPU_COUNT(&place.cpus);
    return MBD_OK;
}

static mbd_status introduce(mbd_mpi_group *group, mbd_error *error) {
    MBD_TRY(mbd_match(group, "their version of membound", mbd_version(), error));
    return count_sharers(group, error);
}

static mbd_status join(mbd_mpi_group *group, const mbd_mpi_calls *calls, uintptr_t communicator,
                       mbd_error *error) {
    MBD_TRY(mbd_link_prepare(&group->link, calls, communicator, error));
    group->info.rank = group->link.rank;
    group->info.ranks = group->link.ranks;
    const size_t ranks = (size_t)group->info.ranks;
    group->peers = calloc(ranks, sizeof *group->peers);
    group->cursors = calloc(ranks, sizeof *group->cursors);
    group->notes = calloc(2 * ranks, sizeof *group->notes);
    if (!group->peers || !group->cursors || !group->notes)
        return MBD_FAIL_MEMORY(error, ranks * sizeof *group->peers);
    MBD_TRY(mbd_link_connect(&group->link, communicator, error));
    return mbd_conclude(group, 0, introduce(group, error), error);
}

static void disband(mbd_mpi_group *group) {
    mbd_link_close(&group->link);
    if (group->finalise && !group->link.broken)
        (void)group->finalise();
    (void)pthread_mutex_lock(&group->lock);
    group->left = true;
    mbd_group_unlock(group);
}

mbd_status mbd_mpi_join_with(const mbd_mpi_calls *calls, uintptr_t communicator,
                             mbd_mpi_group **group, mbd_error *error) {
    PROVIDE(error);
    MBD_REQUIRE(group, error);
    *group = NULL;
    MBD_REQUIRE(calls, error);
    mbd_mpi_group *made = malloc(sizeof *made);
    if (!made)
        return MBD_FAIL_MEMORY(error, sizeof *made);
    *made = (mbd_mpi_group){.lock = PTHREAD_MUTEX_INITIALIZER};
    const mbd_status status = join(made, calls, communicator, error);
    if (status == MBD_OK)
        *group = made;
    else
        disband(made);
    return status;
}

/* A rank that is still in another call gets an error from this meeting. A later one then finds it
 * here too, and the wait is spent asleep and not spinning in MPI_Finalize. */
static bool leave_if_all_do(mbd_mpi_group *group) {
    mbd_error error;
    if (mbd_meet(group, MBD_STEP_LEAVE, 0, NULL, &error) != MBD_OK && !group->link.broken)
        return false;
    disband(group);
    return true;
}

void mbd_mpi_leave(mbd_mpi_group *group) {
    while (group && !leave_if_all_do(group))
        continue;
}

bool mbd_mpi_try_leave(mbd_mpi_group *group) {
    if (!group)
        return true;
    mbd_error error;
    bool all_here = false;
    return (mbd_offer_to_leave(group, &all_here, &error) != MBD_OK || all_here) &&
           leave_if_all_do(group);
}

void mbd_group_unlock(mbd_mpi_group *group) {
    const bool unused = group->left && !group->tables && !group->link.broken;
    (void)pthread_mutex_unlock(&group->lock);
    if (!unused)
        return;
    free_rooms(group, 0);
    free(group->peers);
    free(group->cursors);
    free(group->notes);
    free(group);
}

const mbd_mpi_group_info *mbd_mpi_describe(const mbd_mpi_group *group) {
    return group ? &group->info : NULL;
}
