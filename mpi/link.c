/* A handle is an int in some MPIs and a pointer in others. On x86-64 and arm64 either is passed in
 * one register, and since both are little-endian, either can be stored in a zeroed uintptr_t.
 *
 * Only non-blocking calls are made, because the common MPIs spin in their blocking ones. Testing
 * one request lets all make progress, and messages between two ranks do not overtake one another,
 * so one tag is enough. */
#include "link.h"

#include <sched.h>
#include <time.h>

enum {
    /* Far below the int that counts a message, and large enough to fill a network. */
    PIECE_BYTES = 1 << 20,
    /* How long a rank stays awake with nothing arriving, in nanoseconds. */
    AWAKE_IF_CROWDED = 10000,
    AWAKE = 300000,
    AWAKE_IN_TRANSFER = 5000000, /* shared memory moves only while both sides poll */
    BEFORE_YIELDING = 10000,
    LONGEST_SLEEP = 2000000,
    /* Of the time waited so far, which bounds the delay that sleeping adds. */
    SLEEP_SHARE = 256,
    SLEEP_SHARE_IF_CROWDED = 32,
};

typedef int (*query_call)(uintptr_t communicator, int *answer);
typedef int (*post_call)(const void *buffer, int count, uintptr_t type, int rank, int tag,
                         uintptr_t communicator, uintptr_t *request);
typedef int (*test_call)(uintptr_t *request, int *done, void *status);
typedef int (*idup_call)(uintptr_t communicator, uintptr_t *copy, uintptr_t *request);
typedef int (*handler_call)(uintptr_t communicator, uintptr_t handler);
typedef int (*free_call)(uintptr_t *communicator);
typedef int (*text_call)(int code, char *text, int *length);

static mbd_status check(mbd_link *link, int code, mbd_error *error) {
    if (code == 0)
        return MBD_OK;
    char text[2048] = ""; /* MPI_MAX_ERROR_STRING is 256 or 512 */
    (void)((text_call)link->calls.error_string)(code, text, &(int){0});
    link->broken = true;
    return MBD_FAIL(error, MBD_ERROR_DEVICE, "MPI has failed: %s", text);
}

static int64_t nanoseconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static mbd_status test(mbd_link *link, uintptr_t *request, int *done, mbd_error *error) {
    int64_t status[16]; /* an MPI_Status takes 20 to 32 bytes */
    return check(link, ((test_call)link->calls.test)(request, done, status), error);
}

static mbd_status await(mbd_link *link, uintptr_t *request, int64_t awake, mbd_error *error) {
    const int64_t share = link->crowded ? SLEEP_SHARE_IF_CROWDED : SLEEP_SHARE;
    for (int64_t since = 0;;) {
        int done = 0;
        MBD_TRY(test(link, request, &done, error));
        if (done)
            return MBD_OK;
        const int64_t now = nanoseconds();
        since = since ? since : now;
        if (now - since > awake)
            (void)nanosleep(
                &(struct timespec){.tv_nsec = mbd_min((now - since) / share, LONGEST_SLEEP)}, NULL);
        else if (now - since > BEFORE_YIELDING)
            (void)sched_yield();
    }
}

/* A process that another MPI's launcher has started believes that it is alone. */
static mbd_status check_launcher(mbd_link *link, mbd_error *error) {
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    int world = 0;
    MBD_TRY(
        check(link, ((query_call)link->calls.comm_size)(link->calls.comm_world, &world), error));
    for (size_t i = 0; world == 1 && i < MBD_COUNT(sizes); i++) {
        const char *started = getenv(sizes[i]);
        if (started && strtol(started, NULL, 10) > 1)
            return MBD_FAIL(error, MBD_ERROR_DEVICE,
                            "%s says that %s ranks were started, but the MPI in use sees one: the "
                            "launcher and the library must be of the same MPI",
                            sizes[i], started);
        if (started)
            break;
    }
    return MBD_OK;
}

mbd_status mbd_link_prepare(mbd_link *link, const mbd_mpi_calls *calls, uintptr_t communicator,
                            mbd_error *error) {
    *link = (mbd_link){.calls = *calls, .crowded = true};
    if (!communicator)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the communicator is MPI_COMM_NULL");
    int is_inter = 0;
    MBD_TRY(check(link, ((query_call)calls->comm_test_inter)(communicator, &is_inter), error));
    if (is_inter)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a table cannot be spread over an intercommunicator: merge it first");
    MBD_TRY(check_launcher(link, error));
    MBD_TRY(check(link, ((query_call)calls->comm_rank)(communicator, &link->rank), error));
    MBD_TRY(check(link, ((query_call)calls->comm_size)(communicator, &link->ranks), error));
    link->transfers = calloc((size_t)link->ranks, sizeof *link->transfers);
    link->requests = calloc(2 * (size_t)link->ranks, sizeof *link->requests);
    return link->transfers && link->requests
               ? MBD_OK
               : MBD_FAIL_MEMORY(error, link->ranks * sizeof *link->transfers);
}

mbd_status mbd_link_connect(mbd_link *link, uintptr_t communicator, mbd_error *error) {
    const mbd_mpi_calls *calls = &link->calls;
    MBD_TRY(check(link,
                  ((idup_call)calls->comm_idup)(communicator, &link->communicator, link->requests),
                  error));
    MBD_TRY(await(link, link->requests, AWAKE_IF_CROWDED, error));
    return check(
        link, ((handler_call)calls->comm_set_errhandler)(link->communicator, calls->errors_return),
        error);
}

void mbd_link_close(mbd_link *link) {
    if (link->communicator && !link->broken)
        (void)((free_call)link->calls.comm_free)(&link->communicator);
    free(link->transfers);
    free(link->requests);
    link->communicator = 0;
    link->transfers = NULL;
    link->requests = NULL;
}

/* Starts on the piece at `offset` of a transfer, if it is that long. */
static mbd_status post(mbd_link *link, mbd_mpi_function call, int rank, const void *data,
                       int64_t bytes, int64_t offset, mbd_error *error) {
    if (offset >= bytes)
        return MBD_OK;
    return check(link,
                 ((post_call)call)((const uint8_t *)data + offset,
                                   (int)mbd_min(bytes - offset, PIECE_BYTES), link->calls.byte,
                                   rank, 0, link->communicator, &link->requests[link->posted++]),
                 error);
}

/* Each rank begins with its own neighbours, so that they do not all write to one at once. */
static mbd_status post_pieces(mbd_link *link, int64_t offset, mbd_error *error) {
    for (int step = 1; step < link->ranks; step++) {
        const int rank = (link->rank + link->ranks - step) % link->ranks;
        const mbd_transfer *with = &link->transfers[rank];
        MBD_TRY(post(link, link->calls.irecv, rank, with->in, with->in_bytes, offset, error));
    }
    for (int step = 1; step < link->ranks; step++) {
        const int rank = (link->rank + step) % link->ranks;
        const mbd_transfer *with = &link->transfers[rank];
        MBD_TRY(post(link, link->calls.isend, rank, with->out, with->out_bytes, offset, error));
    }
    return MBD_OK;
}

mbd_status mbd_link_poll(mbd_link *link, bool *moved, mbd_error *error) {
    if (!link->posted)
        MBD_TRY(post_pieces(link, 0, error));
    int done = 1;
    for (int i = 0; done && i < link->posted; i++)
        MBD_TRY(test(link, &link->requests[i], &done, error));
    *moved = done;
    return MBD_OK;
}

mbd_status mbd_link_exchange(mbd_link *link, bool all_present, mbd_error *error) {
    const int64_t awake = all_present     ? AWAKE_IN_TRANSFER
                          : link->crowded ? AWAKE_IF_CROWDED
                                          : AWAKE;
    /* A rank's nth round has the nth piece of every transfer, so no two wait for each other. */
    if (!link->posted)
        MBD_TRY(post_pieces(link, 0, error));
    for (int64_t offset = PIECE_BYTES; link->posted; offset += PIECE_BYTES) {
        for (int i = 0; i < link->posted; i++)
            MBD_TRY(await(link, &link->requests[i], awake, error));
        link->posted = 0;
        MBD_TRY(post_pieces(link, offset, error));
    }
    for (int rank = 0; rank < link->ranks; rank++) {
        if (rank != link->rank) {
            link->bytes_sent += link->transfers[rank].out_bytes;
            link->bytes_received += link->transfers[rank].in_bytes;
        }
        link->transfers[rank] = (mbd_transfer){0};
    }
    return MBD_OK;
}
