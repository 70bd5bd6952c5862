#include "platform/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

/* One mapping, as the signal handler sees it. Watches are reused and never freed, so the list
 * needs no lock, which neither a handler nor a forked child could take. */
typedef struct mbd_watch {
    struct mbd_watch *next;
    atomic_bool taken;
    atomic_uint version; /* odd while the fields below describe a mapping */
    _Atomic(uint8_t *) data;
    atomic_size_t size;
    const char *path;
    mbd_alarm *alarm;
} mbd_watch;

static _Atomic(mbd_watch *) watches;

/* With these two, opening thousands of shards does not walk the list once for each. */
static atomic_long spare_watches;
static _Atomic(mbd_watch *) last_reused;

static mbd_watch *reuse_watch(mbd_watch *watch) {
    for (; watch && spare_watches > 0; watch = watch->next) {
        if (!watch->taken && !atomic_exchange(&watch->taken, true)) {
            spare_watches--;
            last_reused = watch;
            return watch;
        }
    }
    return NULL;
}

static mbd_watch *new_watch(void) {
    mbd_watch *watch = calloc(1, sizeof *watch);
    if (!watch)
        return NULL;
    watch->taken = true;
    watch->next = watches;
    while (!atomic_compare_exchange_weak(&watches, &watch->next, watch))
        continue;
    return watch;
}

static mbd_watch *take_watch(void) {
    mbd_watch *watch = reuse_watch(last_reused);
    watch = watch ? watch : reuse_watch(watches);
    return watch ? watch : new_watch();
}

bool mbd_identify(const char *path, mbd_identity *identity) {
    struct stat status;
    if (stat(path, &status) != 0)
        return false;
    *identity = (mbd_identity){status.st_dev, status.st_ino};
    return true;
}

static mbd_status map_descriptor(int descriptor, mbd_alarm *alarm, mbd_mapping *mapping,
                                 mbd_error *error) {
    const char *path = mapping->path;
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return MBD_FAIL_IO(error, errno, "cannot read %s", path);
    if (S_ISDIR(status.st_mode))
        return MBD_FAIL_IO(error, EISDIR, "cannot read %s", path);
    if (!S_ISREG(status.st_mode))
        return MBD_FAIL_IO(error, 0,
                           "%s is a %s, but tables are read in place: save it to a file first",
                           path, S_ISFIFO(status.st_mode) ? "pipe" : "device");
    mapping->identity = (mbd_identity){status.st_dev, status.st_ino};
    if (status.st_size == 0)
        return MBD_OK;

    const size_t size = (size_t)status.st_size;
    uint8_t *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED)
        return MBD_FAIL_IO(error, errno, "cannot map the %zu bytes of %s", size, path);
    mbd_watch *watch = take_watch();
    if (!watch) {
        munmap(data, size);
        return MBD_FAIL_MEMORY(error, sizeof *watch);
    }
    watch->data = data;
    watch->size = size;
    watch->path = path;
    watch->alarm = alarm;
    watch->version++;
    mapping->data = data;
    mapping->size = status.st_size;
    mapping->watch = watch;
    mapping->real_path = realpath(path, NULL); /* NULL for a file with no name, such as a memfd */
    return MBD_OK;
}

mbd_status mbd_mapping_open(const char *path, mbd_alarm *alarm, mbd_mapping *mapping,
                            mbd_error *error) {
    *mapping = (mbd_mapping){.path = path};
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (descriptor < 0)
        return MBD_FAIL_IO(error, errno, "cannot open %s", path);
    const mbd_status status = map_descriptor(descriptor, alarm, mapping, error);
    close(descriptor);
    return status;
}

mbd_status mbd_mapping_stand_in(const char *path, int64_t size, const void *header,
                                int64_t header_bytes, mbd_mapping *mapping, mbd_error *error) {
    uint8_t *data = mmap(NULL, (size_t)size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return MBD_FAIL_IO(error, errno, "cannot find addresses for the absent %s", path);
    *mapping = (mbd_mapping){.path = path, .data = data, .size = size, .is_absent = true};
    if (mprotect(data, (size_t)header_bytes, PROT_READ | PROT_WRITE) != 0) {
        mbd_mapping_close(mapping);
        return MBD_FAIL_MEMORY(error, header_bytes);
    }
    memcpy(data, header, (size_t)header_bytes);
    return MBD_OK;
}

mbd_status mbd_mapping_refuse_absent(const mbd_mapping *mapping, mbd_error *error) {
    return MBD_FAIL_IO(error, ENOENT, "cannot open %s", mapping->path);
}

void mbd_mapping_close(mbd_mapping *mapping) {
    if (mapping->is_absent)
        munmap((void *)mapping->data, (size_t)mapping->size);
    mbd_watch *watch = mapping->watch;
    if (watch) {
        watch->version++;
        munmap(watch->data, watch->size);
        watch->taken = false;
        spare_watches++;
    }
    free(mapping->real_path);
    *mapping = (mbd_mapping){0};
}

mbd_status mbd_mapping_check(const mbd_mapping *mapping, mbd_error *error) {
    struct stat status;
    if (stat(mapping->real_path ? mapping->real_path : mapping->path, &status) == 0 &&
        mbd_same_file(mapping->identity, (mbd_identity){status.st_dev, status.st_ino}) &&
        status.st_size < mapping->size)
        return MBD_FAIL_IO(error, 0, "%s shrank from %" PRId64 " to %jd bytes while it was in use",
                           mapping->path, mapping->size, (intmax_t)status.st_size);
    return MBD_OK;
}

static struct sigaction previous;
static atomic_bool previous_spent; /* it asked to run only once, and has */
static size_t page_size;
static int guard_failure;

/* Puts zeros over a mapping from `address` to its end. False if the address is in none. */
static bool patch(uintptr_t address) {
    for (mbd_watch *watch = watches; watch; watch = watch->next) {
        const unsigned version = watch->version;
        uint8_t *data = watch->data;
        const size_t size = watch->size;
        const size_t offset = address - (uintptr_t)data;
        if (version % 2 == 0 || offset >= size || watch->version != version)
            continue;
        /* The alarm comes first, so that any thread that reads the zeros also sees it. */
        *watch->alarm = watch->path;
        const size_t start = offset / page_size * page_size;
        /* POSIX does not list mmap as safe in a handler, but on Linux it is a bare system call. */
        return mmap(data + start, size - start, PROT_READ,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != MAP_FAILED;
    }
    return false;
}

static void pass_on(int number, siginfo_t *info, void *context) {
    const bool is_fault = info->si_code > 0;
    if (previous.sa_handler == SIG_IGN && !is_fault)
        return;
    if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN ||
        ((previous.sa_flags & SA_RESETHAND) && atomic_exchange(&previous_spent, true))) {
        const struct sigaction usual = {.sa_handler = SIG_DFL};
        sigaction(number, &usual, NULL);
        (void)raise(number);
    } else if (previous.sa_flags & SA_SIGINFO) {
        previous.sa_sigaction(number, info, context);
    } else {
        previous.sa_handler(number);
    }
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    const int saved = errno;
    const bool patched = info->si_code == BUS_ADRERR && patch((uintptr_t)info->si_addr);
    errno = saved;
    if (!patched)
        pass_on(number, info, context);
}

static void install_guard(void) {
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    if (sigaction(SIGBUS, NULL, &previous) == 0) {
        /* The earlier handler is called from ours, so ours blocks what it would have. */
        const struct sigaction action = {
            .sa_sigaction = on_bus_error,
            .sa_mask = previous.sa_mask,
            .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART | (previous.sa_flags & SA_NODEFER),
        };
        if (sigaction(SIGBUS, &action, NULL) == 0)
            return;
    }
    guard_failure = errno;
}

mbd_status mbd_mapping_guard(mbd_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_guard);
    if (guard_failure)
        return MBD_FAIL_IO(error, guard_failure, "cannot install the SIGBUS handler");
    return MBD_OK;
}
