/* What the two ways of keeping reads in flight share. */
#ifndef MBD_PLATFORM_READ_BATCH_H
#define MBD_PLATFORM_READ_BATCH_H

#include "platform/reads.h"

enum { MBD_LARGEST_SECTOR = 4096 };

/* One read of whole sectors, which covers one or more extents. */
typedef struct mbd_read {
    const mbd_extent *extents;
    int64_t count;
    int descriptor;
    int64_t offset;
    int64_t length;
    int64_t needed; /* less than `length` where the last sector passes the extents, or the file */
} mbd_read;

typedef struct mbd_read_batch {
    const mbd_extent *next;
    const mbd_extent *end;
    uint8_t *buffers;
    int64_t buffer_bytes;
    int depth;
    mbd_read_totals totals;
    int cause; /* of the first failure, as from mbd_disk_file_read */
    const mbd_disk_file *failed;
} mbd_read_batch;

/* Returns false when no reads are left, or one has failed. */
bool mbd_read_batch_next(mbd_read_batch *batch, mbd_read *read);

/* Hands out the bytes of a read that gave `got`. One that failed or fell short is made again in
 * the plainest way, which either works or finds the cause: that is returned. */
int mbd_read_finish(const mbd_read *read, uint8_t *buffer, int64_t got);

static inline void mbd_read_batch_note(mbd_read_batch *batch, const mbd_read *read, int cause) {
    if (cause && !batch->cause) {
        batch->cause = cause;
        batch->failed = read->extents->file;
    }
}

/* NULL where io_uring is not to be had. */
typedef struct mbd_ring mbd_ring;
mbd_ring *mbd_ring_open(int depth);
void mbd_ring_close(mbd_ring *ring);

/* Returns false if the ring itself broke down. Nothing is in flight then either. */
bool mbd_ring_run(mbd_ring *ring, mbd_read_batch *batch);

/* NULL if memory runs out. Without `join`, the threads are known to be gone, as after a fork. */
typedef struct mbd_readers mbd_readers;
mbd_readers *mbd_readers_open(void);
void mbd_readers_close(mbd_readers *readers, bool join);
void mbd_readers_run(mbd_readers *readers, mbd_read_batch *batch);

#endif
