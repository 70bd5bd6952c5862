/* Reads through io_uring. */
#include "platform/read_batch.h"

#ifdef MBD_HAVE_LIBURING
#include <errno.h>
#include <liburing.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    /* The disk starts on these while the next are prepared. */
    READS_A_SUBMISSION = 32,
    /* Pinning all the buffers once costs about as much as pinning one for each of this many. */
    READS_BEFORE_PINNING = 2048,
    LOCKED_SHARE = 64,
};

struct mbd_ring {
    struct io_uring ring;
    int64_t started; /* reads, since it was opened */
    bool tried_pinning;
    bool has_pinned_buffers;
    mbd_read reads[MBD_MOST_READS]; /* by buffer */
};

/* Completions need not interrupt a thread that is about to ask for them. Linux 5.19 has the flag.
 */
static int start_ring(unsigned depth, struct io_uring *ring, struct io_uring_params *parameters) {
#ifdef IORING_SETUP_COOP_TASKRUN
    *parameters = (struct io_uring_params){.flags = IORING_SETUP_COOP_TASKRUN};
    if (io_uring_queue_init_params(depth, ring, parameters) == 0)
        return 0;
#endif
    *parameters = (struct io_uring_params){0};
    return io_uring_queue_init_params(depth, ring, parameters);
}

mbd_ring *mbd_ring_open(int depth) {
    mbd_ring *made = calloc(1, sizeof *made);
    struct io_uring_params parameters;
    if (!made || start_ring((unsigned)depth, &made->ring, &parameters) != 0) {
        free(made);
        return NULL;
    }
    /* This feature came in the same kernel, 5.6, as the plain read that is used below. */
    if (parameters.features & IORING_FEAT_RW_CUR_POS)
        return made;
    mbd_ring_close(made);
    return NULL;
}

void mbd_ring_close(mbd_ring *ring) {
    if (ring)
        io_uring_queue_exit(&ring->ring);
    free(ring);
}

/* Reads that the kernel has taken still end, and write to their buffers, when the ring can no
 * longer be entered. */
static void outwait(struct io_uring *ring, unsigned queued) {
    while (io_uring_cq_ready(ring) + io_uring_sq_ready(ring) < queued)
        (void)usleep(100);
}

/* A kernel that is short of resources asks for some reads to end first. If it has taken none, there
 * is nothing to wait for. */
static bool may_pass(struct io_uring *ring, int cause, unsigned queued) {
    return cause == EINTR ||
           ((cause == EAGAIN || cause == EBUSY) && io_uring_sq_ready(ring) < queued);
}

/* A ring always has the same buffers. They count against a limit that all of a user's processes
 * share, so where that is small each read pins its own. */
static void pin_buffers(mbd_ring *ring, const mbd_read_batch *batch) {
    const struct iovec all = {batch->buffers, (size_t)(batch->depth * batch->buffer_bytes)};
    ring->tried_pinning = true;
    struct rlimit limit;
    ring->has_pinned_buffers = getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
                               all.iov_len <= limit.rlim_cur / LOCKED_SHARE &&
                               io_uring_register_buffers(&ring->ring, &all, 1) == 0;
}

static void queue_read(mbd_ring *ring, const mbd_read_batch *batch, int buffer) {
    const mbd_read *read = &ring->reads[buffer];
    uint8_t *out = batch->buffers + buffer * batch->buffer_bytes;
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring->ring);
    if (ring->has_pinned_buffers)
        io_uring_prep_read_fixed(entry, read->descriptor, out, (unsigned)read->length,
                                 (uint64_t)read->offset, 0);
    else
        io_uring_prep_read(entry, read->descriptor, out, (unsigned)read->length,
                           (uint64_t)read->offset);
    entry->user_data = (uint64_t)buffer;
    ring->started++;
}

bool mbd_ring_run(mbd_ring *ring, mbd_read_batch *batch) {
    if (!ring->tried_pinning && ring->started + (batch->end - batch->next) >= READS_BEFORE_PINNING)
        pin_buffers(ring, batch);
    int idle[MBD_MOST_READS];
    int idle_count = 0;
    while (idle_count < batch->depth) {
        idle[idle_count] = batch->depth - 1 - idle_count;
        idle_count++;
    }
    for (;;) {
        int queued = 0;
        for (; queued < READS_A_SUBMISSION && idle_count > 0 &&
               mbd_read_batch_next(batch, &ring->reads[idle[idle_count - 1]]);
             queued++)
            queue_read(ring, batch, idle[--idle_count]);
        if (idle_count == batch->depth)
            return true;
        const bool has_more = queued == READS_A_SUBMISSION && idle_count > 0;
        const int submitted = io_uring_submit_and_wait(&ring->ring, has_more ? 0 : 1);
        const unsigned unfinished = (unsigned)(batch->depth - idle_count);
        if (submitted < 0 && !may_pass(&ring->ring, -submitted, unfinished)) {
            outwait(&ring->ring, unfinished);
            return false;
        }
        for (struct io_uring_cqe *done; io_uring_peek_cqe(&ring->ring, &done) == 0;
             io_uring_cqe_seen(&ring->ring, done)) {
            const int buffer = (int)done->user_data;
            const mbd_read *read = &ring->reads[buffer];
            mbd_read_batch_note(
                batch, read,
                mbd_read_finish(read, batch->buffers + buffer * batch->buffer_bytes, done->res));
            idle[idle_count++] = buffer;
        }
    }
}

#else /* A build without liburing always reads on threads. */

mbd_ring *mbd_ring_open(int depth) {
    (void)depth;
    return NULL;
}

void mbd_ring_close(mbd_ring *ring) {
    (void)ring;
}

bool mbd_ring_run(mbd_ring *ring, mbd_read_batch *batch) {
    (void)ring;
    (void)batch;
    return false;
}

#endif
