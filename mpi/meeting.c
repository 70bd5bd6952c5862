/* The meetings at which ranks learn of one another's plans and failures. */
#include "group.h"

static const char *const doings[] = {
    [MBD_STEP_SERVE] = "is serving",
    [MBD_STEP_AGREE] = "called mbd_mpi_agree",
    [MBD_STEP_GATHER] = "called gather",
    [MBD_STEP_BAG] = "called bag",
    [MBD_STEP_GATED_MEAN] = "called the gated mean",
    [MBD_STEP_GEMV] = "called GEMV",
    [MBD_STEP_OPEN] = "is opening a file or table",
    [MBD_STEP_MATCH] = "is comparing settings",
    [MBD_STEP_JOIN] = "is joining the group",
    [MBD_STEP_LEAVE] = "is leaving the group",
    [MBD_STEP_READY] = "is inside another call",
};

void mbd_ask_nothing(mbd_mpi_group *group) {
    memset(group->peers, 0, (size_t)group->info.ranks * sizeof *group->peers);
}

void mbd_note_failure(mbd_mpi_group *group, const mbd_error *error) {
    group->info.failures++;
    group->info.failure = *error;
}

static mbd_status address_notes(mbd_mpi_group *group, mbd_note own, mbd_error *error) {
    mbd_link *link = &group->link;
    const bool gone = group->left || (group->leaving && own.step != MBD_STEP_LEAVE);
    if (gone || link->broken)
        return MBD_FAIL(error, MBD_ERROR_DEVICE, "%s",
                        gone ? "the table's ranks have left their group"
                             : "MPI has failed in an earlier call");
    if (link->posted) /* they are on their way */
        return MBD_OK;
    mbd_note *heard = group->notes;
    mbd_note *told = heard + link->ranks;
    own.bytes_sent = link->bytes_sent;
    for (int rank = 0; rank < link->ranks; rank++) {
        told[rank] = own;
        told[rank].ask = group->peers[rank].ask;
        link->transfers[rank] = (mbd_transfer){&told[rank], sizeof own, &heard[rank], sizeof own};
    }
    heard[link->rank] = told[link->rank];
    return MBD_OK;
}

mbd_status mbd_offer_to_leave(mbd_mpi_group *group, bool *all_here, mbd_error *error) {
    group->leaving = true;
    MBD_TRY(address_notes(group, (mbd_note){.step = MBD_STEP_LEAVE}, error));
    return mbd_link_poll(&group->link, all_here, error);
}

/* Every rank takes on the error of the one that failed, which has it in `error`. */
static mbd_status spread_failure(mbd_mpi_group *group, int failed, mbd_error *error) {
    mbd_link *link = &group->link;
    mbd_error *failure = &group->info.failure;
    if (link->rank == failed) {
        mbd_error_set(failure, error->status, 0, "rank %d: %s", failed, error->message);
        failure->system_error = error->system_error;
        for (int rank = 0; rank < link->ranks; rank++)
            link->transfers[rank] = (mbd_transfer){.out = failure, .out_bytes = sizeof *failure};
    } else {
        link->transfers[failed] = (mbd_transfer){.in = failure, .in_bytes = sizeof *failure};
    }
    MBD_TRY(mbd_link_exchange(link, false, error));
    group->info.failures++;
    *error = *failure;
    return error->status;
}

static bool goes_along(const mbd_note *note, const mbd_note *leader) {
    return note->step == MBD_STEP_SERVE
               ? leader->step <= MBD_STEP_GEMV
               : note->step == leader->step && note->table == leader->table;
}

static mbd_status hold_meeting(mbd_mpi_group *group, mbd_note own, mbd_note *agreed,
                               mbd_error *error) {
    MBD_TRY(address_notes(group, own, error));
    const bool within_call = own.step == MBD_STEP_READY && !group->link.crowded;
    MBD_TRY(mbd_link_exchange(&group->link, within_call, error));
    const mbd_note *notes = group->notes;
    const int ranks = group->info.ranks;
    int leader = 0;
    group->all_bytes_sent = 0;
    for (int rank = 0; rank < ranks; rank++) {
        group->all_bytes_sent += notes[rank].bytes_sent;
        leader = notes[leader].step == MBD_STEP_SERVE ? rank : leader;
    }
    for (int rank = 0; rank < ranks; rank++)
        if (notes[rank].failed)
            return spread_failure(group, rank, error);
    for (int rank = 0; rank < ranks; rank++) {
        if (!goes_along(&notes[rank], &notes[leader]))
            return FAIL_TOGETHER(group, error, MBD_ERROR_ARGUMENT,
                                 "the ranks are out of step: rank %d %s, but rank %d %s%s", leader,
                                 doings[notes[leader].step], rank, doings[notes[rank].step],
                                 notes[rank].step == notes[leader].step ? " on another table" : "");
        if (own.step != MBD_STEP_READY)
            group->peers[rank].asked = notes[rank].ask;
    }
    if (agreed)
        *agreed = notes[leader];
    return MBD_OK;
}

mbd_status mbd_meet(mbd_mpi_group *group, mbd_step step, int64_t table, mbd_note *agreed,
                    mbd_error *error) {
    return hold_meeting(group, (mbd_note){.step = step, .table = table}, agreed, error);
}

mbd_status mbd_mpi_agree(mbd_mpi_group *group, mbd_status status, mbd_error *error) {
    mbd_error unexplained;
    if (!error)
        mbd_error_set(error = &unexplained, status, 0, "it failed, and gave no reason");
    MBD_REQUIRE(group, error);
    if (status != MBD_OK)
        error->status = status;
    return hold_meeting(group, (mbd_note){.step = MBD_STEP_AGREE, .failed = status != MBD_OK}, NULL,
                        error);
}

mbd_status mbd_conclude(mbd_mpi_group *group, int64_t failures, mbd_status status,
                        mbd_error *error) {
    if (group->info.failures == failures)
        return group->link.broken && status != MBD_OK ? status
                                                      : mbd_mpi_agree(group, status, error);
    *error = group->info.failure;
    return error->status;
}

mbd_status mbd_pool(mbd_mpi_group *group, mbd_step step, const void *data, int64_t bytes,
                    const void **all, mbd_error *error) {
    mbd_peer *peers = group->peers;
    const int ranks = group->info.ranks;
    for (int rank = 0; rank < ranks; rank++)
        peers[rank].ask = (mbd_ask){.count = bytes};
    MBD_TRY(mbd_meet(group, step, 0, NULL, error));
    int64_t total = 0;
    for (int rank = 0; rank < ranks; total += peers[rank++].asked.count)
        peers[rank].first_asked = total;
    uint8_t *pool = NULL;
    MBD_TRY(mbd_reserve(group, MBD_ROOM_ASKED, total, 1, (void *)&pool, error));
    MBD_TRY(mbd_meet_ready(group, error));
    uint8_t *own = pool + peers[group->info.rank].first_asked;
    if (bytes)
        memcpy(own, data, (size_t)bytes);
    for (int rank = 0; rank < ranks; rank++)
        group->link.transfers[rank] =
            (mbd_transfer){own, bytes, pool + peers[rank].first_asked, peers[rank].asked.count};
    *all = pool;
    return mbd_link_exchange(&group->link, false, error);
}

mbd_status mbd_match(mbd_mpi_group *group, const char *what, const char *text, mbd_error *error) {
    MBD_REQUIRE(what, error);
    MBD_REQUIRE(text, error);
    const void *all = NULL;
    MBD_TRY(mbd_pool(group, MBD_STEP_MATCH, text, (int64_t)strlen(text) + 1, &all, error));
    for (int rank = 1; rank < group->info.ranks; rank++) {
        const char *other = (const char *)all + group->peers[rank].first_asked;
        if (strcmp(all, other) != 0)
            return FAIL_TOGETHER(group, error, MBD_ERROR_ARGUMENT,
                                 "the ranks differ in %s: rank 0 has %.400s, but rank %d has %s",
                                 what, (const char *)all, rank, other);
    }
    return MBD_OK;
}

mbd_status mbd_mpi_match(mbd_mpi_group *group, const char *what, const char *text,
                         mbd_error *error) {
    PROVIDE(error);
    MBD_REQUIRE(group, error);
    const int64_t failures = group->info.failures;
    return mbd_conclude(group, failures, mbd_match(group, what, text, error), error);
}
