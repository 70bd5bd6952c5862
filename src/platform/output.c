#include "platform/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/error.h"
#include "platform/descriptor.h"

enum {
    MAX_LINKS = 40,
    NAME_ATTEMPTS = 1000,
    PERMISSION_BITS = 0777,
    LONGEST_START = 256,
    LONGEST_ACCESS_LIST = 4096,
};

static mbd_status cannot_write(const mbd_output *output, int cause, mbd_error *error) {
    return MBD_FAIL_IO(error, cause, "cannot write %s", output->path);
}

/* Moves `folder` and `target` to `path`, which is relative to the folder. Returns an errno. */
static int move_to(mbd_output *output, char *path) {
    char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    if (!*name)
        return ENOENT;
    if (strlen(name) >= sizeof output->target)
        return ENAMETOOLONG;
    memcpy(output->target, name, strlen(name) + 1);
    if (slash)
        slash[1] = '\0';
    const int folder = openat(output->folder < 0 ? AT_FDCWD : output->folder, slash ? path : ".",
                              O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return errno;
    if (output->folder >= 0)
        close(output->folder);
    output->folder = folder;
    return 0;
}

/* Follows links by hand, since the file that they lead to need not exist yet. Returns an errno. */
static int find_target(mbd_output *output) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s", output->path) >= (int)sizeof path)
        return ENAMETOOLONG;
    for (int links = 0; links <= MAX_LINKS; links++) {
        const int failure = move_to(output, path);
        if (failure)
            return failure;
        const ssize_t length = readlinkat(output->folder, output->target, path, sizeof path - 1);
        if (length < 0)
            return errno == EINVAL || errno == ENOENT ? 0 : errno;
        path[length] = '\0';
    }
    return ELOOP;
}

static int link_as(const mbd_output *output, const char *name) {
    return linkat(AT_FDCWD, mbd_path_of(output->descriptor).text, output->folder, name,
                  AT_SYMLINK_FOLLOW);
}

/* Gives the nameless file a temporary name, or creates one if none is open. Returns an errno. */
static int take_temporary_name(mbd_output *output, mode_t mode) {
    static atomic_uint serial;
    int failure = EEXIST;
    for (int attempt = 0; attempt < NAME_ATTEMPTS && failure == EEXIST; attempt++) {
        char *name = output->temporary;
        (void)snprintf(name, sizeof output->temporary, ".membound-%d-%u.tmp", getpid(), serial++);
        int result;
        if (output->descriptor >= 0)
            result = link_as(output, name);
        else
            result = output->descriptor =
                openat(output->folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (result >= 0)
            return 0;
        failure = errno;
    }
    output->temporary[0] = '\0';
    return failure;
}

/* A nameless file vanishes even if the process is killed. It takes a file system with O_TMPFILE,
 * and /proc to name it by later. Returns an errno. */
static int create(mbd_output *output, mode_t mode) {
    output->descriptor = openat(output->folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (output->descriptor >= 0) {
        if (access(mbd_path_of(output->descriptor).text, F_OK) == 0)
            return 0;
        close(output->descriptor);
        output->descriptor = -1;
    }
    return take_temporary_name(output, mode);
}

/* Under an access control list, the mode's group bits only cap what the list grants. So the new
 * file needs the old one's list, and none that its folder handed down. */
static bool inherit_access_list(const mbd_output *output) {
    static const char name[] = "system.posix_acl_access";
    char list[LONGEST_ACCESS_LIST];
    const ssize_t size = getxattr(output->path, name, list, sizeof list);
    if (size >= 0)
        return fsetxattr(output->descriptor, name, list, (size_t)size, 0) == 0;
    if (errno == ENODATA)
        return fremovexattr(output->descriptor, name) == 0 || errno == ENODATA;
    return errno == ENOTSUP;
}

/* Best effort: only root may give a file away, and some file systems have no permissions. */
static void inherit_permissions(const mbd_output *output, const struct stat *old) {
    mode_t mode = old->st_mode & PERMISSION_BITS;
    const bool same_group = fchown(output->descriptor, old->st_uid, old->st_gid) == 0 ||
                            fchown(output->descriptor, (uid_t)-1, old->st_gid) == 0;
    if (!inherit_access_list(output) || !same_group)
        mode &= ~(mode_t)S_IRWXG | mode << 3; /* the group gets no more than everyone had */
    (void)fchmod(output->descriptor, mode);
}

static mbd_status open_output(const char *path, bool is_private, mbd_output *output,
                              mbd_error *error) {
    *output = MBD_NO_OUTPUT;
    output->path = path;
    struct stat old;
    const bool replaces = stat(path, &old) == 0;
    if (!replaces && errno != ENOENT)
        return cannot_write(output, errno, error);
    if (replaces) {
        if (S_ISCHR(old.st_mode)) {
            output->descriptor = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
            return output->descriptor < 0 ? cannot_write(output, errno, error) : MBD_OK;
        }
        if (S_ISDIR(old.st_mode))
            return cannot_write(output, EISDIR, error);
        if (!S_ISREG(old.st_mode))
            return MBD_FAIL_IO(error, 0, "cannot write %s: it is not a regular file", path);
        /* A rename would replace even a file that its owner has protected. */
        if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0)
            return cannot_write(output, errno, error);
    }
    int failure = find_target(output);
    if (!failure)
        failure = create(output, replaces || is_private ? 0600 : 0666);
    if (failure)
        return cannot_write(output, failure, error);
    if (replaces && !is_private)
        inherit_permissions(output, &old);
    return MBD_OK;
}

mbd_status mbd_output_open(const char *path, mbd_output *output, mbd_error *error) {
    return open_output(path, false, output, error);
}

mbd_status mbd_output_open_private(const char *path, mbd_output *output, mbd_error *error) {
    return open_output(path, true, output, error);
}

/* Passing this limit would not just fail: SIGXFSZ would end the process. */
static bool passes_size_limit(const mbd_output *output, int64_t size) {
    struct rlimit limit;
    return output->folder >= 0 && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
           (rlim_t)size > limit.rlim_cur;
}

mbd_status mbd_output_reserve(mbd_output *output, int64_t size, mbd_error *error) {
    if (output->folder < 0)
        return MBD_OK;
    int failure = 0;
    if (passes_size_limit(output, size))
        failure = EFBIG;
    else if (fallocate(output->descriptor, 0, 0, size) != 0 &&
             (errno == ENOSPC || errno == EDQUOT || ftruncate(output->descriptor, size) != 0))
        failure = errno;
    if (failure)
        return MBD_FAIL_IO(error, failure, "cannot write the %" PRId64 " bytes of %s", size,
                           output->path);
    return MBD_OK;
}

mbd_status mbd_output_write(mbd_output *output, int64_t offset, const void *data, size_t size,
                            mbd_error *error) {
    if (passes_size_limit(output, offset + (int64_t)size))
        return cannot_write(output, EFBIG, error);
    for (size_t done = 0; done < size;) {
        const ssize_t written = pwrite(output->descriptor, (const char *)data + done, size - done,
                                       offset + (int64_t)done);
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            return cannot_write(output, written == 0 ? ENOSPC : errno, error);
    }
    return MBD_OK;
}

/* False with errno set. A file system that cannot do it passes. */
static bool reaches_disk(int descriptor) {
    while (fdatasync(descriptor) != 0)
        if (errno != EINTR)
            return errno == EINVAL;
    return true;
}

mbd_status mbd_output_commit(mbd_output *output, mbd_error *error) {
    if (output->folder < 0)
        return MBD_OK;
    /* Otherwise a power cut could leave neither the old contents nor the new. Another writer may
     * have made the target meanwhile. */
    const bool replaces =
        faccessat(output->folder, output->target, F_OK, 0) == 0 || errno != ENOENT;
    if (replaces && !reaches_disk(output->descriptor))
        return cannot_write(output, errno, error);
    /* Network file systems report failed writes on any close. The descriptor itself is needed to
     * name the file. */
    const int copy = fcntl(output->descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0 || close(copy) != 0)
        return cannot_write(output, errno, error);
    /* A link cannot replace a file, but where it will do, no other name ever shows. */
    const bool nameless = !output->temporary[0];
    if (nameless && !replaces && link_as(output, output->target) == 0)
        return MBD_OK;
    const int failure = nameless ? take_temporary_name(output, 0) : 0;
    if (failure)
        return cannot_write(output, failure, error);
    if (renameat(output->folder, output->temporary, output->folder, output->target) != 0)
        return cannot_write(output, errno, error);
    output->temporary[0] = '\0';
    return MBD_OK;
}

void mbd_output_close(mbd_output *output) {
    if (output->descriptor >= 0)
        close(output->descriptor);
    if (output->temporary[0])
        unlinkat(output->folder, output->temporary, 0);
    if (output->folder >= 0)
        close(output->folder);
}

mbd_status mbd_file_starts_with(const char *path, const void *bytes, size_t count, bool *answer,
                                mbd_error *error) {
    *answer = false;
    struct stat status;
    if (count > LONGEST_START || stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return MBD_OK;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return MBD_FAIL_IO(error, errno, "cannot open %s", path);
    char start[LONGEST_START];
    *answer = fread(start, 1, count, file) == count && memcmp(start, bytes, count) == 0;
    const int cause = ferror(file) ? errno : 0;
    (void)fclose(file);
    return cause ? MBD_FAIL_IO(error, cause, "cannot read %s", path) : MBD_OK;
}
