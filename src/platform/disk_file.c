#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/error.h"
#include "platform/read_batch.h"

/* 0 if the file system says that it has no direct reads. One that says nothing gets the size that
 * suits every disk. */
static int64_t sector_of(int descriptor) {
#ifdef STATX_DIOALIGN
    struct statx status;
    if (statx(descriptor, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 &&
        status.stx_mask & STATX_DIOALIGN)
        return status.stx_dio_offset_align <= MBD_LARGEST_SECTOR ? status.stx_dio_offset_align : 0;
#endif
    (void)descriptor;
    return MBD_LARGEST_SECTOR;
}

static bool is_mapped_file(int descriptor, const mbd_mapping *mapping) {
    struct stat status;
    return fstat(descriptor, &status) == 0 &&
           mbd_same_file(mapping->identity, (mbd_identity){status.st_dev, status.st_ino});
}

mbd_status mbd_disk_file_open(const mbd_mapping *mapping, mbd_disk_file *file, mbd_error *error) {
    const char *path = mapping->real_path ? mapping->real_path : mapping->path;
    *file = (mbd_disk_file){mapping->path, open(path, O_RDONLY | O_CLOEXEC), -1, 1};
    if (file->cached < 0)
        return MBD_FAIL_IO(error, errno, "cannot open %s", mapping->path);
    if (!is_mapped_file(file->cached, mapping)) {
        mbd_disk_file_close(file);
        return MBD_FAIL_IO(error, 0, "%s was replaced after its header was read", mapping->path);
    }
    const int64_t sector = sector_of(file->cached);
    const int direct = sector ? open(path, O_RDONLY | O_CLOEXEC | O_DIRECT) : -1;
    /* These say nothing about the file system, and the page cache is outside the cap. */
    if (sector && direct < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) {
        const int cause = errno;
        mbd_disk_file_close(file);
        return MBD_FAIL_IO(error, cause, "cannot open %s", mapping->path);
    }
    if (direct >= 0 && is_mapped_file(direct, mapping)) {
        file->direct = direct;
        file->sector = sector;
        return MBD_OK;
    }
    if (direct >= 0)
        (void)close(direct);
    (void)posix_fadvise(file->cached, 0, 0, POSIX_FADV_RANDOM);
    return MBD_OK;
}

void mbd_disk_file_close(mbd_disk_file *file) {
    if (file->cached >= 0)
        (void)close(file->cached);
    if (file->direct >= 0)
        (void)close(file->direct);
    file->cached = file->direct = -1;
}

int mbd_disk_file_read(const mbd_disk_file *file, int64_t offset, int64_t length, uint8_t *out) {
    for (int64_t done = 0; done < length;) {
        const ssize_t got = pread(file->cached, out + done, (size_t)(length - done), offset + done);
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
