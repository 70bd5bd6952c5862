#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/error.h"
#include "platform/read_batch.h"

struct mbd_read_queue {
    int depth;
    int64_t buffer_bytes;
    pid_t process; /* that started what follows, or 0 */
    uint8_t *buffers;
    mbd_ring *ring;
    mbd_readers *readers;
};

int64_t mbd_read_buffer_bytes(int64_t longest) {
    return mbd_round_up(mbd_max(longest, 1), MBD_LARGEST_SECTOR) + MBD_LARGEST_SECTOR;
}

static mbd_ring *ring_unless_unwanted(int depth) {
    const char *wanted = getenv("MEMBOUND_READS");
    return wanted && strcmp(wanted, "threads") == 0 ? NULL : mbd_ring_open(depth);
}

static const char *method_of(const mbd_ring *ring) {
    return ring ? "io_uring" : "threads";
}

const char *mbd_read_method(void) {
    mbd_ring *ring = ring_unless_unwanted(1);
    const char *name = method_of(ring);
    mbd_ring_close(ring);
    return name;
}

mbd_status mbd_read_queue_open(int depth, int64_t longest, mbd_read_queue **queue,
                               mbd_error *error) {
    *queue = calloc(1, sizeof **queue);
    if (!*queue)
        return MBD_FAIL_MEMORY(error, sizeof **queue);
    (*queue)->depth = depth;
    (*queue)->buffer_bytes = mbd_read_buffer_bytes(longest);
    return MBD_OK;
}

/* A child shares its parent's ring and lacks its threads, so it only lets go of them. */
static void stop(mbd_read_queue *queue) {
    mbd_ring_close(queue->ring);
    mbd_readers_close(queue->readers, queue->process == getpid());
    if (queue->buffers)
        (void)munmap(queue->buffers, (size_t)(queue->depth * queue->buffer_bytes));
    *queue = (mbd_read_queue){.depth = queue->depth, .buffer_bytes = queue->buffer_bytes};
}

void mbd_read_queue_close(mbd_read_queue *queue) {
    if (queue)
        stop(queue);
    free(queue);
}

static mbd_status start(mbd_read_queue *queue, bool try_ring, mbd_error *error) {
    stop(queue);
    const size_t bytes = (size_t)(queue->depth * queue->buffer_bytes);
    /* As open(2) asks: after a fork, a copy on write could take a private page from under a direct
     * read. A child never touches these. */
    uint8_t *buffers = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (buffers == MAP_FAILED)
        return MBD_FAIL_MEMORY(error, bytes);
    queue->buffers = buffers;
    queue->ring = try_ring ? ring_unless_unwanted(queue->depth) : NULL;
    queue->readers = queue->ring ? NULL : mbd_readers_open();
    if (!queue->ring && !queue->readers)
        return MBD_FAIL(error, MBD_ERROR_MEMORY, "out of memory: could not set up reads");
    queue->process = getpid();
    return MBD_OK;
}

bool mbd_read_batch_next(mbd_read_batch *batch, mbd_read *read) {
    if (batch->next == batch->end || batch->cause)
        return false;
    const mbd_disk_file *file = batch->next->file;
    *read = (mbd_read){.extents = batch->next,
                       .descriptor = file->descriptor,
                       .offset = batch->next->offset / file->sector * file->sector};
    for (; batch->next < batch->end && batch->next->file == file; batch->next++, read->count++) {
        const int64_t start = batch->next->offset - read->offset;
        const int64_t needed = mbd_max(read->needed, start + batch->next->length);
        const int64_t length = mbd_round_up(needed, file->sector);
        /* A few unwanted sectors in between cost less than another read. */
        if (read->count &&
            (start > read->length + MBD_LARGEST_SECTOR || length > batch->buffer_bytes))
            break;
        read->needed = needed;
        read->length = length;
    }
    batch->totals.reads++;
    batch->totals.bytes += read->length;
    return true;
}

int mbd_read_finish(const mbd_read *read, uint8_t *buffer, int64_t got) {
    const int cause = got >= read->needed ? 0
                                          : mbd_disk_file_read(read->extents->file, read->offset,
                                                               read->needed, buffer);
    for (const mbd_extent *extent = read->extents; !cause && extent < read->extents + read->count;
         extent++)
        memcpy(extent->out, buffer + (extent->offset - read->offset), (size_t)extent->length);
    return cause;
}

static int compare_extents(const void *left, const void *right) {
    const mbd_extent *a = left;
    const mbd_extent *b = right;
    if (a->file != b->file)
        return a->file->descriptor - b->file->descriptor;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

mbd_status mbd_read_extents(mbd_read_queue *queue, mbd_extent *extents, int64_t count,
                            mbd_read_totals *totals, mbd_error *error) {
    if (count == 0)
        return MBD_OK;
    if (queue->process != getpid())
        MBD_TRY(start(queue, true, error));
    int64_t sorted = 1;
    while (sorted < count && compare_extents(extents + sorted - 1, extents + sorted) <= 0)
        sorted++;
    if (sorted < count)
        qsort(extents, (size_t)count, sizeof *extents, compare_extents);
    mbd_read_batch batch = {.next = extents,
                            .end = extents + count,
                            .buffers = queue->buffers,
                            .buffer_bytes = queue->buffer_bytes,
                            .depth = queue->depth};
    if (queue->readers) {
        mbd_readers_run(queue->readers, &batch);
    } else if (!mbd_ring_run(queue->ring, &batch)) {
        MBD_TRY(start(queue, false, error));
        return mbd_read_extents(queue, extents, count, totals, error);
    }
    totals->method = method_of(queue->ring);
    totals->reads += batch.totals.reads;
    totals->bytes += batch.totals.bytes;
    return batch.cause ? mbd_disk_file_fail(batch.failed, batch.cause, error) : MBD_OK;
}
