/* Many small reads at once: through io_uring where the kernel allows it, and otherwise on threads.
 */
#ifndef MBD_PLATFORM_READS_H
#define MBD_PLATFORM_READS_H

#include "platform/mapping.h"

typedef struct mbd_disk_file {
    const char *path;
    int descriptor;
    bool is_direct;    /* it bypasses the page cache */
    int64_t sector;    /* what its reads must be aligned to */
    atomic_int cached; /* a descriptor for any other read; -1 until one is needed */
} mbd_disk_file;

/* Opens the file behind a mapping, which must outlive it. */
mbd_status mbd_disk_file_open(const mbd_mapping *mapping, mbd_disk_file *file, mbd_error *error);
void mbd_disk_file_close(mbd_disk_file *file);

/* One read through the page cache. Returns 0, an errno, or -1 if the file ends too soon. */
int mbd_disk_file_read(const mbd_disk_file *file, int64_t offset, int64_t length, uint8_t *out);
mbd_status mbd_disk_file_fail(const mbd_disk_file *file, int cause, mbd_error *error);

/* The same for a caller that cannot fail. A failed read gives zeros, and its failure waits on this
 * thread until it is taken, which mbd_share_work does for each part. */
void mbd_disk_file_read_or_defer(const mbd_disk_file *file, int64_t offset, int64_t length,
                                 uint8_t *out);
mbd_status mbd_take_read_failure(mbd_error *error);

typedef struct mbd_extent {
    const mbd_disk_file *file;
    int64_t offset;
    int64_t length;
    uint8_t *out;
} mbd_extent;

enum { MBD_MOST_READS = 128 };

/* The memory that each read in flight takes, for extents of up to `longest` bytes. */
int64_t mbd_read_buffer_bytes(int64_t longest);

/* For one thread at a time. It starts nothing until it is used, and starts afresh after a fork. */
typedef struct mbd_read_queue mbd_read_queue;

mbd_status mbd_read_queue_open(int depth, int64_t longest, mbd_read_queue **queue,
                               mbd_error *error);

/* Accepts NULL. */
void mbd_read_queue_close(mbd_read_queue *queue);

/* "io_uring" or "threads". MEMBOUND_READS=threads in the environment forces the latter. */
const char *mbd_read_method(void);

typedef struct mbd_read_totals {
    int64_t reads;
    int64_t bytes;
    const char *method; /* of the latest, as mbd_read_method names it */
} mbd_read_totals;

/* Reads every extent, after sorting them so that neighbours share a read. When it returns, on
 * failure too, nothing is in flight. */
mbd_status mbd_read_extents(mbd_read_queue *queue, mbd_extent *extents, int64_t count,
                            mbd_read_totals *totals, mbd_error *error);

#endif
