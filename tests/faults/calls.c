/* The calls that can be spoilt. Each stands before the real one. */
#undef _FORTIFY_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "inject.h"

static void *find_next(void *_Atomic *known, const char *name) {
    if (!*known)
        *known = dlsym(RTLD_NEXT, name);
    /* Python loads its modules, and their libraries, out of the usual order of search. */
    if (!*known)
        *known = dlsym(dlopen("liburing.so.2", RTLD_LAZY | RTLD_NOLOAD), name);
    return *known;
}

#define REAL(name)                                     \
    __extension__({                                    \
        static void *_Atomic known;                    \
        (__typeof__(&(name)))find_next(&known, #name); \
    })
#define SITE our_site(__builtin_return_address(0))
#define FAILS(call, needs) (inject_decide(call, needs, SITE) == FAIL)

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define MAY_FAIL(type, name, needs, failure, parameters, arguments)  \
    EXPORTED type name parameters {                                  \
        return FAILS(#name, needs) ? failure : REAL(name) arguments; \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* Memory. Every allocation counts as "malloc". */

static void *entered(void *block, const void *site) {
    ledger_add_block(block, site);
    return block;
}

static bool is_refused(const void *site) {
    return inject_decide("malloc", MEMORY, site) == FAIL;
}

static void *allocate(size_t bytes, const void *site) {
    return is_refused(site) ? NULL : entered(REAL(malloc)(bytes), site);
}

static void *reallocate(void *block, size_t bytes, const void *site) {
    if (is_refused(site))
        return NULL;
    /* What was not ours before, such as one of Python's tables, does not become so by growing. */
    const void *owner = !block ? site : inject_is_on() ? ledger_remove_block(block) : NULL;
    return entered(REAL(realloc)(block, bytes), owner);
}

static char *copy_text(const char *text, size_t length, const void *site) {
    char *copy = allocate(length + 1, site);
    if (copy)
        *(char *)mempcpy(copy, text, length) = '\0';
    return copy;
}

EXPORTED void *malloc(size_t bytes) {
    return allocate(bytes, SITE);
}

EXPORTED void *calloc(size_t count, size_t bytes) {
    const void *site = SITE;
    return is_refused(site) ? NULL : entered(REAL(calloc)(count, bytes), site);
}

EXPORTED void *aligned_alloc(size_t alignment, size_t bytes) {
    const void *site = SITE;
    return is_refused(site) ? NULL : entered(REAL(aligned_alloc)(alignment, bytes), site);
}

EXPORTED void *realloc(void *block, size_t bytes) {
    return reallocate(block, bytes, SITE);
}

/* AddressSanitizer's versions of the next three do not go through the ones above. */
EXPORTED void *reallocarray(void *block, size_t count, size_t bytes) {
    return __builtin_mul_overflow(count, bytes, &bytes) ? NULL : reallocate(block, bytes, SITE);
}

EXPORTED char *strdup(const char *text) {
    return copy_text(text, strlen(text), SITE);
}

EXPORTED char *strndup(const char *text, size_t most) {
    return copy_text(text, strnlen(text, most), SITE);
}

EXPORTED void free(void *block) {
    /* dlsym may free its last message, while it is looking for this very function. */
    static _Thread_local __attribute__((tls_model("initial-exec"))) bool looking;
    if (!block || looking)
        return;
    if (inject_is_on())
        (void)ledger_remove_block(block);
    looking = true;
    void (*real)(void *) = REAL(free);
    looking = false;
    real(block);
}

/* A fixed mapping replaces one that is there, as the SIGBUS handler's does. */
EXPORTED void *mmap(void *at, size_t bytes, int access, int flags, int descriptor, off_t offset) {
    const void *site = flags & MAP_FIXED ? NULL : SITE;
    if (inject_decide("mmap", MEMORY, site) == FAIL)
        return MAP_FAILED;
    void *start = REAL(mmap)(at, bytes, access, flags, descriptor, offset);
    if (site && start != MAP_FAILED)
        ledger_add_mapping(start, bytes, site);
    return start;
}

EXPORTED int munmap(void *start, size_t bytes) {
    if (inject_is_on())
        ledger_remove_mapping(start, bytes);
    return REAL(munmap)(start, bytes);
}

/* Descriptors */

static bool takes_mode(int flags) {
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
}

EXPORTED int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return FAILS("open", DESCRIPTORS) ? -1 : REAL(open)(path, flags, mode);
}

EXPORTED int openat(int folder, const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return FAILS("openat", DESCRIPTORS) ? -1 : REAL(openat)(folder, path, flags, mode);
}

/* The descriptor is gone even when closing fails. */
EXPORTED int close(int descriptor) {
    const bool fails = FAILS("close", OUTPUT);
    const int cause = errno;
    const int result = REAL(close)(descriptor);
    return fails ? (errno = cause, -1) : result;
}

/* Reads and writes */

#define TRANSFER(name, needs, parameters, arguments)                  \
    EXPORTED ssize_t name parameters {                                \
        const outcome fate = inject_decide(#name, needs, SITE);       \
        bytes = fate == CUT_SHORT ? (bytes + 1) / 2 : bytes;          \
        return fate == FAIL ? -1 : REAL(name) arguments; /* NOLINT */ \
    }

/* clang-format off */
TRANSFER(read, INPUT, (int file, void *out, size_t bytes), (file, out, bytes))
TRANSFER(pread, INPUT, (int file, void *out, size_t bytes, off_t at), (file, out, bytes, at))
TRANSFER(write, OUTPUT, (int file, const void *in, size_t bytes), (file, in, bytes))
TRANSFER(pwrite, OUTPUT, (int file, const void *in, size_t bytes, off_t at), (file, in, bytes, at))

MAY_FAIL(int, pthread_create, THREADS, EAGAIN,
         (pthread_t *thread, const pthread_attr_t *how, void *(*body)(void *), void *context),
         (thread, how, body, context))
MAY_FAIL(pid_t, fork, THREADS, -1, (void), ())
MAY_FAIL(FILE *, fopen, DESCRIPTORS, NULL, (const char *path, const char *mode), (path, mode))
MAY_FAIL(DIR *, opendir, DESCRIPTORS, NULL, (const char *path), (path))
MAY_FAIL(int, dup, DESCRIPTORS, -1, (int file), (file))
MAY_FAIL(int, pipe2, DESCRIPTORS, -1, (int ends[2], int flags), (ends, flags))
MAY_FAIL(int, eventfd, DESCRIPTORS, -1, (unsigned count, int flags), (count, flags))
MAY_FAIL(int, memfd_create, DESCRIPTORS, -1, (const char *name, unsigned flags), (name, flags))
MAY_FAIL(int, mkostemp, DESCRIPTORS, -1, (char *path, int flags), (path, flags))
MAY_FAIL(int, socketpair, DESCRIPTORS, -1, (int domain, int type, int protocol, int ends[2]),
         (domain, type, protocol, ends))
MAY_FAIL(struct dirent *, readdir, INPUT, NULL, (DIR *folder), (folder))
MAY_FAIL(int, fdatasync, OUTPUT, -1, (int file), (file))
MAY_FAIL(int, ftruncate, OUTPUT, -1, (int file, off_t bytes), (file, bytes))
MAY_FAIL(int, fallocate, OUTPUT, -1, (int file, int mode, off_t at, off_t bytes),
         (file, mode, at, bytes))
MAY_FAIL(int, rename, OUTPUT, -1, (const char *old, const char *new), (old, new))
MAY_FAIL(int, renameat, OUTPUT, -1, (int from, const char *old, int to, const char *new),
         (from, old, to, new))
MAY_FAIL(int, linkat, OUTPUT, -1, (int from, const char *old, int to, const char *new, int flags),
         (from, old, to, new, flags))

int io_uring_queue_init_params(unsigned depth, void *ring, void *parameters);
int io_uring_submit_and_wait(void *ring, unsigned count);
MAY_FAIL(int, io_uring_queue_init_params, DESCRIPTORS, -errno,
         (unsigned depth, void *ring, void *parameters), (depth, ring, parameters))
MAY_FAIL(int, io_uring_submit_and_wait, INPUT, -errno, (void *ring, unsigned count), (ring, count))
/* clang-format on */

/* Streams. Their own reads and writes are out of reach, so the calls that lead to them fail, and
 * mark the stream as those would. A stream in memory has no descriptor, and only allocates. */

static bool stream_fails(FILE *stream, const char *call, resource needs, const void *site) {
    const int saved = errno;
    const bool has_descriptor = stream && fileno(stream) >= 0;
    errno = saved;
    if (stream == stderr || !has_descriptor || inject_decide(call, needs, site) != FAIL)
        return false;
    stream->_flags |= _IO_ERR_SEEN;
    return true;
}

EXPORTED size_t fread(void *out, size_t size, size_t count, FILE *stream) {
    return stream_fails(stream, "fread", INPUT, SITE) ? 0 : REAL(fread)(out, size, count, stream);
}

EXPORTED char *fgets(char *out, int capacity, FILE *stream) {
    return stream_fails(stream, "fgets", INPUT, SITE) ? NULL : REAL(fgets)(out, capacity, stream);
}

/* What getline becomes. NOLINTNEXTLINE(bugprone-reserved-identifier) */
EXPORTED ssize_t __getdelim(char **line, size_t *capacity, int end, FILE *stream) {
    return stream_fails(stream, "getline", INPUT, SITE)
               ? -1
               : REAL(__getdelim)(line, capacity, end, stream);
}

EXPORTED size_t fwrite(const void *in, size_t size, size_t count, FILE *stream) {
    return stream_fails(stream, "fwrite", OUTPUT, SITE) ? 0 : REAL(fwrite)(in, size, count, stream);
}

EXPORTED int fflush(FILE *stream) {
    return stream_fails(stream, "fflush", OUTPUT, SITE) ? EOF : REAL(fflush)(stream);
}

EXPORTED int fclose(FILE *stream) {
    const bool fails = stream_fails(stream, "fclose", OUTPUT, SITE);
    const int cause = errno;
    const int result = REAL(fclose)(stream);
    return fails ? (errno = cause, EOF) : result;
}
