#include "tier/backing.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "platform/descriptor.h"

/* O_PATH has no effect on what it names, which may be a device, or by now another file. */
static int find_file(const mbd_spot *spot, struct stat *status) {
    const mbd_area *area = spot->area;
    /* This reaches deleted files and shared memory too, but takes CAP_CHECKPOINT_RESTORE. */
    int file = mbd_member_file(spot->member, O_PATH, "map_files/%" PRIx64 "-%" PRIx64, area->start,
                               area->end);
    if (file < 0 && *area->name == '/')
        file = mbd_member_file(spot->member, O_PATH, "root%s", area->name);
    if (file < 0 ||
        (fstat(file, status) == 0 && S_ISREG(status->st_mode) && status->st_ino == area->inode))
        return file;
    (void)close(file);
    return -1;
}

static int open_file(const mbd_spot *spot) {
    struct stat status;
    const int found = find_file(spot, &status);
    if (found < 0)
        return -1;
    const int file = open(mbd_path_of(found).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    (void)close(found);
    return file;
}

/* The kernel asks for the owner, or for one who may act as any owner, which is also what O_NOATIME
 * takes; or else for the right to write. So root may page out what is mounted read-only. */
static bool may_page_out(int found) {
    const int file = open(mbd_path_of(found).text, O_RDONLY | O_NOATIME | O_NONBLOCK | O_CLOEXEC);
    if (file >= 0)
        (void)close(file);
    return file >= 0 || faccessat(AT_FDCWD, mbd_path_of(found).text, W_OK, AT_EACCESS) == 0;
}

mbd_backing mbd_backing_of(const mbd_spot *spot) {
    struct stat status;
    struct statfs system;
    const int file = find_file(spot, &status);
    if (file < 0)
        return MBD_BACKING_NONE;
    mbd_backing backing = MBD_BACKING_DISK;
    if (fstatfs(file, &system) != 0 || system.f_type == RAMFS_MAGIC ||
        system.f_type == SYSFS_MAGIC || system.f_type == PROC_SUPER_MAGIC)
        backing = MBD_BACKING_NONE;
    else if (!may_page_out(file))
        backing = MBD_BACKING_FOREIGN;
    else if (system.f_type == TMPFS_MAGIC)
        backing = MBD_BACKING_SWAP;
    (void)close(file);
    return backing;
}

static off_t offset_of(const mbd_spot *spot) {
    return (off_t)(spot->area->offset + (spot->cell->start - spot->area->start));
}

int64_t mbd_backing_cached(const mbd_spot *spot) {
    const int file = open_file(spot);
    if (file < 0)
        return -1;
    const size_t bytes = spot->cell->end - spot->cell->start;
    void *view = mmap(NULL, bytes, PROT_NONE, MAP_SHARED, file, offset_of(spot));
    (void)close(file);
    if (view == MAP_FAILED)
        return -1;
    unsigned char in_ram[MBD_MOST_PAGES];
    const bool known = mincore(view, bytes, in_ram) == 0;
    (void)munmap(view, bytes);
    int64_t pages = 0;
    for (size_t i = 0; known && i < spot->pages->count; i++)
        pages += (in_ram[i] & 1) && !mbd_page_is_present(spot->pages->entries[i]);
    return known ? pages * spot->pages->page_bytes : -1;
}

void mbd_backing_release(const mbd_spot *spot) {
    const int file = open_file(spot);
    if (file < 0)
        return;
    (void)posix_fadvise(file, offset_of(spot), (off_t)(spot->cell->end - spot->cell->start),
                        POSIX_FADV_DONTNEED);
    (void)close(file);
}
