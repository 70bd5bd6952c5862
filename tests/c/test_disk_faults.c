/* Whatever goes wrong with a read, a lookup gives the right rows or an error. The linker sends the
 * library's system calls here; see tests/CMakeLists.txt. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "disk_support.h"

enum { COUNT = 400, SHORT = -1, CAP = 1 << 20 };

static struct {
    _Atomic int read; /* an errno or SHORT, for every `period` reads */
    _Atomic int period;
    _Atomic int reads;
    _Atomic int ring; /* an errno, for every `period` calls */
    _Atomic int ring_calls;
    _Atomic int page_requests;
    _Atomic int stall_from; /* if not 0, this read and all later ones wait until it is */
    _Atomic int stallable_reads;
    bool no_direct;
    bool no_threads;
} faults;

static void stall_if_asked(void) {
    const int number = ++faults.stallable_reads;
    while (faults.stall_from && number >= faults.stall_from)
        (void)usleep(100);
}

typedef struct thread_start {
    void *(*body)(void *);
    void *context;
    sem_t running;
} thread_start;

static void *announce_and_run(void *context) {
    thread_start *start = context;
    const thread_start kept = {.body = start->body, .context = start->context};
    (void)sem_post(&start->running);
    return kept.body(kept.context);
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
ssize_t __real_pread(int descriptor, void *out, size_t size, off_t offset);
ssize_t __wrap_pread(int descriptor, void *out, size_t size, off_t offset);
ssize_t __wrap_pread(int descriptor, void *out, size_t size, off_t offset) {
    stall_if_asked();
    const int fault = faults.read;
    if (!fault || ++faults.reads % faults.period != 0)
        return __real_pread(descriptor, out, size, offset);
    if (fault != SHORT)
        return errno = fault, -1;
    const ssize_t got = __real_pread(descriptor, out, size, offset);
    if (got > 1)
        memset((char *)out + got / 2, 0xff, (size_t)(got - got / 2));
    return got > 1 ? got / 2 : got;
}

int __real_fcntl(int descriptor, int command, long argument);
int __wrap_fcntl(int descriptor, int command, long argument);
int __wrap_fcntl(int descriptor, int command, long argument) {
    return faults.no_direct && command == F_SETFL && argument & O_DIRECT
               ? (errno = EINVAL, -1)
               : __real_fcntl(descriptor, command, argument);
}

int __real_madvise(void *start, size_t size, int advice);
int __wrap_madvise(void *start, size_t size, int advice);
int __wrap_madvise(void *start, size_t size, int advice) {
    faults.page_requests += advice == MADV_WILLNEED;
    return __real_madvise(start, size, advice);
}

int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *context);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *context);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *context) {
    if (faults.no_threads)
        return EAGAIN;
    if (!faults.stall_from)
        return __real_pthread_create(thread, attributes, body, context);
    /* A thread that is still starting would not be stalled. */
    thread_start start = {.body = body, .context = context};
    (void)sem_init(&start.running, 0, 0);
    const int failure = __real_pthread_create(thread, attributes, announce_and_run, &start);
    while (!failure && sem_wait(&start.running) != 0)
        continue;
    return failure;
}

/* Weak, since a build may have no liburing. */
__attribute__((weak)) int __real_io_uring_submit_and_wait(void *ring, unsigned count);
int __wrap_io_uring_submit_and_wait(void *ring, unsigned count);
int __wrap_io_uring_submit_and_wait(void *ring, unsigned count) {
    stall_if_asked();
    return faults.ring && ++faults.ring_calls % faults.period == 0
               ? -faults.ring
               : __real_io_uring_submit_and_wait(ring, count);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static unsigned seed = 1;

static void expect_lookups_work(void) {
    mbd_table *table = open_capped(NUMBERED, CAP);
    for (int round = 0; round < 3; round++)
        EXPECT_OK(gather_numbered(table, &seed, COUNT, &test_error));
    mbd_table_close(table);
}

/* This is the first test, since the threads that run requests stay once they have started. */
DISK_TEST(without_threads_the_caller_does_the_work) {
    faults.no_threads = true;
    expect_lookups_work();
    mbd_table *table = open_capped(NUMBERED, CAP);
    float row[NUMBERED_WIDTH];
    mbd_request *request = NULL;
    EXPECT_OK(
        mbd_gather_submit(table, mbd_ids64((int64_t[]){5}, 1), NULL, row, &request, &test_error));
    assert_true(mbd_request_ready(request));
    EXPECT_OK(mbd_request_wait(request, &test_error));
    assert_true(are_numbered_rows(row, (int64_t[]){5}, 1));
    mbd_table_close(table);
    faults.no_threads = false;
}

DISK_TEST(short_interrupted_and_refused_reads_are_made_again) {
    static const int ring_faults[] = {EINTR, EAGAIN, EBADF};
    faults.period = 3;
    for (size_t i = 0; i < LENGTH(ring_faults); i++) {
        faults.read = i % 2 ? EINTR : SHORT;
        faults.ring = ring_faults[i];
        expect_lookups_work();
    }
    assert_true(faults.reads > 0);
    faults.read = faults.ring = 0;
}

DISK_TEST(a_file_system_may_refuse_direct_reads) {
    faults.no_direct = true;
    expect_lookups_work();
    mbd_table *table = open_capped(NUMBERED, CAP);
    assert_false(stats_of(table).direct);
    mbd_table_close(table);
    faults.no_direct = false;
}

TEST(lookups_take_one_descriptor_a_file) {
    write_numbered();
    assert_int_equal(setenv("MEMBOUND_READS", "threads", 1), 0);
    const int next = open(NUMBERED, O_RDONLY);
    struct rlimit usual;
    assert_true(close(next) == 0 && getrlimit(RLIMIT_NOFILE, &usual) == 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)next + 1, usual.rlim_max}),
                     0);
    mbd_table *table = NULL;
    mbd_status status = mbd_table_open(NUMBERED, OPEN_WITH(.memory = CAP), &table, &test_error);
    if (status == MBD_OK)
        status = gather_numbered(table, &seed, COUNT, &test_error);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    EXPECT_OK(status);
    mbd_table_close(table);
}

TEST(a_ring_that_breaks_gives_way_to_threads) {
    write_numbered();
    assert_int_equal(unsetenv("MEMBOUND_READS"), 0);
    /* It breaks with reads in flight, or never takes any. */
    for (faults.period = 3; faults.period > 0; faults.period -= 2) {
        mbd_table *table = open_capped(NUMBERED, CAP);
        faults.ring = faults.period > 1 ? EBADF : EAGAIN;
        for (int round = 0; round < 3; round++)
            EXPECT_OK(gather_numbered(table, &seed, COUNT, &test_error));
        faults.ring = 0;
        assert_string_equal(stats_of(table).method, "threads");
        mbd_table_close(table);
    }
}

static void *read_once_main_has_ended(void *table) {
    float row[NUMBERED_WIDTH];
    /* Its descriptors go with it. Joining it would abort gcc 14's AddressSanitizer. */
    for (int look = 0; look < 20000 && access("/proc/self/fd/2", F_OK) == 0; look++)
        (void)usleep(100);
    _exit(mbd_table_read(table, 5, 1, MBD_F32, row, NULL) != MBD_OK ||
          !are_numbered_rows(row, (int64_t[]){5}, 1));
}

TEST(a_table_outlives_the_main_thread) {
    write_numbered();
    mbd_table *table = open_capped(NUMBERED, CAP);
    const pid_t child = fork();
    if (child == 0) {
        pthread_t other;
        if (pthread_create(&other, NULL, read_once_main_has_ended, table) != 0)
            _exit(1);
        pthread_exit(NULL);
    }
    expect_success_of(child);
    mbd_table_close(table);
}

TEST(a_failed_read_is_not_left_for_another_table) {
    write_numbered();
    EXPECT_OK(mbd_guard_mapped_files(&test_error));
    mbd_file *file = NULL;
    mbd_table *mapped = NULL, *capped = NULL;
    EXPECT_OK(mbd_file_open(NUMBERED, &file, &test_error));
    EXPECT_OK(mbd_file_table(file, NULL, &mapped, &test_error));
    EXPECT_OK(mbd_file_table(file, OPEN_WITH(.memory = CAP), &capped, &test_error));
    mbd_file_close(file);
    assert_int_equal(truncate(NUMBERED, 4096), 0);
    float row[NUMBERED_WIDTH];
    for (int i = 0; i < 2; i++) {
        mbd_table *table = i ? capped : mapped;
        EXPECT_ERROR(mbd_table_read(table, NUMBERED_ROWS - 1, 1, MBD_F32, row, &test_error),
                     MBD_ERROR_IO, "shrank");
        mbd_table_close(table);
    }
    write_numbered();
    expect_lookups_work();
}

TEST(a_failed_read_is_reported_and_leaves_no_wrong_row) {
    write_numbered();
    assert_int_equal(setenv("MEMBOUND_READS", "threads", 1), 0);
    mbd_table *table = open_capped(NUMBERED, CAP);
    faults.period = 1;
    faults.read = EIO;
    unsigned same_ids = seed;
    EXPECT_ERROR(gather_numbered(table, &seed, COUNT, &test_error), MBD_ERROR_IO,
                 "cannot read " NUMBERED);
    assert_int_equal(test_error.system_error, EIO);
    faults.read = 0;
    EXPECT_OK(gather_numbered(table, &same_ids, COUNT, &test_error));
    faults.read = EIO;
    float row[NUMBERED_WIDTH];
    EXPECT_ERROR(mbd_table_read(table, 0, 1, MBD_F32, row, &test_error), MBD_ERROR_IO,
                 "cannot read");
    /* A failure on any thread fails that call, and no later one. */
    static float all[NUMBERED_ROWS * NUMBERED_WIDTH];
    EXPECT_OK(mbd_set_threads(3, &test_error));
    faults.reads = 0;
    faults.period = 3;
    EXPECT_ERROR(mbd_table_read(table, 0, NUMBERED_ROWS, MBD_F32, all, &test_error), MBD_ERROR_IO,
                 "cannot read");
    faults.read = 0;
    EXPECT_OK(mbd_table_read(table, 0, NUMBERED_ROWS, MBD_F32, all, &test_error));
    EXPECT_OK(mbd_set_threads(0, &test_error));
    mbd_table_close(table);
}

DISK_TEST(a_file_may_vanish_but_not_shrink) {
    write_numbered();
    mbd_table *table = open_capped(NUMBERED, CAP);
    const int writer = open(NUMBERED, O_WRONLY);
    assert_int_equal(unlink(NUMBERED), 0);
    EXPECT_OK(gather_numbered(table, &seed, COUNT, &test_error));
    /* One byte of the last row is lost, and then half of the table. */
    assert_int_equal(ftruncate(writer, lseek(writer, 0, SEEK_END) - 1), 0);
    float row[NUMBERED_WIDTH];
    mbd_request *request = NULL;
    EXPECT_OK(mbd_gather_submit(table, mbd_ids32((int32_t[]){NUMBERED_ROWS - 1}, 1), NULL, row,
                                &request, &test_error));
    EXPECT_ERROR(mbd_request_wait(request, &test_error), MBD_ERROR_IO, "shrank");
    assert_int_equal(ftruncate(writer, NUMBERED_ROWS * NUMBERED_WIDTH * 2), 0);
    EXPECT_ERROR(gather_numbered(table, &seed, COUNT, &test_error), MBD_ERROR_IO, "shrank");
    EXPECT_ERROR(mbd_table_read(table, NUMBERED_ROWS - 1, 1, MBD_F32, row, &test_error),
                 MBD_ERROR_IO, "shrank");
    assert_int_equal(close(writer), 0);
    mbd_table_close(table);
}

static volatile sig_atomic_t signals;

static void count_signal(int number) {
    (void)number;
    signals++;
}

DISK_TEST(signals_do_not_disturb_a_lookup) {
    assert_int_equal(sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal}, NULL), 0);
    assert_int_equal(setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL), 0);
    for (signals = 0; signals < 100;)
        expect_lookups_work();
    assert_int_equal(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL), 0);
    assert_int_equal(sigaction(SIGALRM, &(struct sigaction){.sa_handler = SIG_DFL}, NULL), 0);
}

enum { MANY = 4000 };
static int64_t many_ids[MANY];
static float many_rows[MANY * NUMBERED_WIDTH];

static mbd_request *submit_many(mbd_table *table) {
    draw_numbered_ids(&seed, many_ids, MANY);
    mbd_request *request = NULL;
    EXPECT_OK(mbd_gather_submit(table, mbd_ids64(many_ids, MANY), NULL, many_rows, &request,
                                &test_error));
    return request;
}

/* Returns once the request is held up at that read. Until the next fork, no thread of the library
 * starts, ends or allocates. */
static mbd_request *submit_many_and_stall(mbd_table *table, int read) {
    faults.stallable_reads = 0;
    faults.stall_from = read;
    mbd_request *request = submit_many(table);
    while (faults.stallable_reads < read) {
        assert_false(mbd_request_ready(request));
        (void)usleep(100);
    }
    return request;
}

static pid_t fork_and_go_on(void) {
    const pid_t child = fork();
    faults.stall_from = 0;
    if (child == 0)
        alarm(60);
    return child;
}

static void expect_each_side_of_a_fork_to_finish(mbd_table *table, mbd_request *request) {
    struct pollfd waiter = {.events = POLLIN};
    EXPECT_OK(mbd_request_descriptor(request, &waiter.fd, &test_error));
    const pid_t child = fork_and_go_on();
    const bool right = mbd_request_descriptor(request, &waiter.fd, NULL) == MBD_OK &&
                       poll(&waiter, 1, -1) == 1 && mbd_request_wait(request, NULL) == MBD_OK &&
                       are_numbered_rows(many_rows, many_ids, MANY) &&
                       gather_numbered(table, &seed, COUNT, NULL) == MBD_OK;
    if (child == 0) {
        mbd_table_close(table);
        _exit(!right);
    }
    assert_true(right);
    expect_success_of(child);
}

DISK_TEST(each_side_of_a_fork_finishes_the_reads_in_flight) {
    mbd_table *table = open_capped(NUMBERED, CAP / 4);
    for (int read = 1; read <= 8; read *= 2)
        expect_each_side_of_a_fork_to_finish(table, submit_many_and_stall(table, read));
    mbd_table_close(table);
}

DISK_TEST(a_fork_may_come_at_any_moment_of_a_request) {
#ifdef __SANITIZE_ADDRESS__
    /* Unlike the C library's, its allocator is not locked across a fork: a child would hang on any
     * lock that another thread held. */
    skip();
#endif
    mbd_table *table = open_capped(NUMBERED, CAP / 4);
    for (unsigned delay = 0; delay < 4000; delay += 1000) {
        mbd_request *request = submit_many(table);
        (void)usleep(delay);
        expect_each_side_of_a_fork_to_finish(table, request);
    }
    mbd_table_close(table);
}

TEST(a_child_runs_no_request_that_it_has_not_asked_about) {
    write_numbered();
    mbd_table *table = open_capped(NUMBERED, 16384);
    mbd_request *inherited = submit_many_and_stall(table, 1);
    const pid_t child = fork_and_go_on();
    if (child == 0) {
        /* The output was another thread's, say, and now holds something else. */
        memset(many_rows, 0, sizeof many_rows);
        float row[NUMBERED_WIDTH];
        mbd_request *own = NULL;
        bool right =
            mbd_gather_submit(table, mbd_ids64(many_ids, 1), NULL, row, &own, NULL) == MBD_OK;
        while (right && !mbd_request_ready(own))
            (void)usleep(100);
        right = right && mbd_request_wait(own, NULL) == MBD_OK && many_rows[1] == 0;
        /* Asking starts it, though the child has a worker by now. */
        while (!mbd_request_ready(inherited))
            (void)usleep(100);
        _exit(!right);
    }
    EXPECT_OK(mbd_request_wait(inherited, &test_error));
    expect_success_of(child);
    mbd_table_close(table);
}

TEST(a_request_that_was_ready_at_a_fork_has_a_descriptor_on_each_side) {
    write_numbered();
    mbd_table *table = open_capped(NUMBERED, CAP);
    float row[NUMBERED_WIDTH];
    mbd_request *request = NULL;
    struct pollfd waiter = {.events = POLLIN};
    EXPECT_OK(
        mbd_gather_submit(table, mbd_ids64((int64_t[]){5}, 1), NULL, row, &request, &test_error));
    EXPECT_OK(mbd_request_descriptor(request, &waiter.fd, &test_error));
    assert_int_equal(poll(&waiter, 1, -1), 1);
    const pid_t child = fork();
    if (child == 0) {
        /* An event loop may drain what it polls. */
        eventfd_t count = 0;
        _exit(mbd_request_descriptor(request, &waiter.fd, NULL) != MBD_OK ||
              eventfd_read(waiter.fd, &count) != 0);
    }
    expect_success_of(child);
    EXPECT_OK(mbd_request_descriptor(request, &waiter.fd, &test_error));
    assert_int_equal(poll(&waiter, 1, 0), 1);
    EXPECT_OK(mbd_request_wait(request, &test_error));
    mbd_table_close(table);
}

TEST(a_mapped_table_asks_for_its_pages_only_while_they_are_absent) {
    write_numbered();
    const int file = open(NUMBERED, O_RDONLY);
    assert_true(fdatasync(file) == 0 && posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0);
    mbd_table *table = must_open_table(NUMBERED, NULL);
    unsigned char resident = 0;
    void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, file, 3 << 20);
    assert_true(mincore(page, 1, &resident) == 0 && munmap(page, 1) == 0 && close(file) == 0);
    faults.page_requests = 0;
    EXPECT_OK(gather_numbered(table, &seed, COUNT, &test_error));
    const int when_cold = faults.page_requests;
    for (int round = 0; round < 12; round++)
        EXPECT_OK(gather_numbered(table, &seed, 20 * COUNT, &test_error));
    faults.page_requests = 0;
    for (int round = 0; round < 100; round++)
        EXPECT_OK(gather_numbered(table, &seed, COUNT, &test_error));
    mbd_table_close(table);
    assert_in_range(faults.page_requests, 0, 16);
    /* A file system that lives in memory cannot let go of its pages. */
    if (resident & 1)
        skip();
    assert_true(when_cold >= COUNT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(without_threads_the_caller_does_the_work),
        FILE_TEST(short_interrupted_and_refused_reads_are_made_again),
        FILE_TEST(a_file_system_may_refuse_direct_reads),
        FILE_TEST(lookups_take_one_descriptor_a_file),
        FILE_TEST(a_ring_that_breaks_gives_way_to_threads),
        FILE_TEST(a_table_outlives_the_main_thread),
        FILE_TEST(a_failed_read_is_not_left_for_another_table),
        FILE_TEST(a_failed_read_is_reported_and_leaves_no_wrong_row),
        FILE_TEST(a_file_may_vanish_but_not_shrink),
        FILE_TEST(signals_do_not_disturb_a_lookup),
        FILE_TEST(each_side_of_a_fork_finishes_the_reads_in_flight),
        FILE_TEST(a_fork_may_come_at_any_moment_of_a_request),
        FILE_TEST(a_child_runs_no_request_that_it_has_not_asked_about),
        FILE_TEST(a_request_that_was_ready_at_a_fork_has_a_descriptor_on_each_side),
        FILE_TEST(a_mapped_table_asks_for_its_pages_only_while_they_are_absent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
