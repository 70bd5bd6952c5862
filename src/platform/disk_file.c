#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/error.h"
#include "platform/descriptor.h"
#include "platform/read_batch.h"

/* 0 if the file system says that it has no direct reads. One that says nothing gets the size that
 * suits every disk. */
static int64_t sector_of(int descriptor) {
#ifdef STATX_DIOALIGN
    struct statx status;
    if (statx(descriptor, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 &&
        status.stx_mask & STATX_DIOALIGN)
        return mbd_max(status.stx_dio_offset_align, status.stx_dio_mem_align) <= MBD_LARGEST_SECTOR
                   ? status.stx_dio_offset_align
                   : 0;
#endif
    (void)descriptor;
    return MBD_LARGEST_SECTOR;
}

static bool is_mapped_file(int descriptor, const mbd_mapping *mapping) {
    struct stat status;
    return fstat(descriptor, &status) == 0 &&
           mbd_same_file(mapping->identity, (mbd_identity){status.st_dev, status.st_ino});
}

static mbd_status open_mapped(const mbd_mapping *mapping, int *descriptor, mbd_error *error) {
    /* Were it replaced by a pipe, opening that would wait for a writer. */
    *descriptor = open(mapping->real_path ? mapping->real_path : mapping->path,
                       O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (*descriptor < 0)
        return MBD_FAIL_IO(error, errno, "cannot open %s", mapping->path);
    /* io_uring would take that flag to mean that no read may wait. */
    if (is_mapped_file(*descriptor, mapping) && fcntl(*descriptor, F_SETFL, 0) == 0)
        return MBD_OK;
    (void)close(*descriptor);
    return MBD_FAIL_IO(error, 0, "%s was replaced after its header was read", mapping->path);
}

mbd_status mbd_disk_file_open(const mbd_mapping *mapping, mbd_disk_file *file, mbd_error *error) {
    int descriptor = -1;
    MBD_TRY(open_mapped(mapping, &descriptor, error));
    *file = (mbd_disk_file){mapping->path, descriptor, false, 1, -1};
    const int64_t sector = sector_of(descriptor);
    if (!sector || fcntl(descriptor, F_SETFL, O_DIRECT) != 0) {
        (void)posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
        return MBD_OK;
    }
    file->is_direct = true;
    file->sector = sector;
    if (access(mbd_path_of(descriptor).text, R_OK) == 0)
        return MBD_OK;
    /* Without /proc, it can be opened again only by its name, which may not last. */
    const mbd_status status = open_mapped(mapping, &descriptor, error);
    if (status == MBD_OK)
        file->cached = descriptor;
    else
        mbd_disk_file_close(file);
    return status;
}

void mbd_disk_file_close(mbd_disk_file *file) {
    (void)close(file->descriptor);
    if (file->cached >= 0)
        (void)close(file->cached);
}

/* Lookups never need this one, so a table of many shards takes half the descriptors. */
static int cached_descriptor(const mbd_disk_file *file) {
    int known = file->is_direct ? file->cached : file->descriptor;
    if (known >= 0)
        return known;
    const int opened = open(mbd_path_of(file->descriptor).text, O_RDONLY | O_CLOEXEC);
    if (opened < 0 || atomic_compare_exchange_strong((atomic_int *)&file->cached, &known, opened))
        return opened;
    (void)close(opened);
    return known;
}

int mbd_disk_file_read(const mbd_disk_file *file, int64_t offset, int64_t length, uint8_t *out) {
    const int descriptor = cached_descriptor(file);
    if (descriptor < 0)
        return errno;
    for (int64_t done = 0; done < length;) {
        const ssize_t got = pread(descriptor, out + done, (size_t)(length - done), offset + done);
        if (got == 0)
            return -1;
        if (got < 0 && errno != EINTR)
            return errno;
        done += mbd_max(got, 0);
    }
    return 0;
}

mbd_status mbd_disk_file_fail(const mbd_disk_file *file, int cause, mbd_error *error) {
    if (cause < 0)
        return MBD_FAIL_IO(error, 0, "%s shrank while it was in use", file->path);
    return MBD_FAIL_IO(error, cause, "cannot read %s", file->path);
}

static _Thread_local mbd_error deferred;

void mbd_disk_file_read_or_defer(const mbd_disk_file *file, int64_t offset, int64_t length,
                                 uint8_t *out) {
    const int cause = mbd_disk_file_read(file, offset, length, out);
    if (!cause)
        return;
    memset(out, 0, (size_t)length);
    if (deferred.status == MBD_OK)
        (void)mbd_disk_file_fail(file, cause, &deferred);
}

mbd_status mbd_take_read_failure(mbd_error *error) {
    const mbd_status status = deferred.status;
    if (status != MBD_OK && error)
        *error = deferred;
    deferred.status = MBD_OK;
    return status;
}
