/* The timer's perf events on real processes. */
#include "support.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "profile/events.h"

enum { EARLY_THREADS = 40, LATE_THREADS = 3, RENAMINGS = 30000, RATE = 20000, NOBODY = 65534 };

static struct {
    atomic_bool ready, attached;
    atomic_int threads_wanted, threads_started;
} * shared;

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

static void *wait_at_gate(void *name) {
    (void)pthread_rwlock_rdlock(&gate);
    (void)prctl(PR_SET_NAME, name);
    return NULL;
}

/* Starts threads as they are wanted. Once it has been attached to, each names itself. */
static void start_threads(void) {
    static pthread_t threads[EARLY_THREADS + LATE_THREADS];
    int count = 0;
    (void)pthread_rwlock_wrlock(&gate);
    shared->threads_wanted = EARLY_THREADS;
    while (!shared->attached) {
        for (; count < shared->threads_wanted; shared->threads_started = count)
            (void)pthread_create(&threads[count++], NULL, wait_at_gate, "worker");
        shared->ready = true;
        (void)usleep(100);
    }
    (void)pthread_rwlock_unlock(&gate);
    while (count > 0)
        (void)pthread_join(threads[--count], NULL);
}

/* A thread starts just after each listing of them. The first inherits no event, and the others
 * inherit one and are then listed as well. */
// NOLINTBEGIN(bugprone-reserved-identifier): the linker gives these names
int __real_closedir(DIR *folder);
int __wrap_closedir(DIR *folder);
int __wrap_closedir(DIR *folder) {
    const int started = shared ? shared->threads_started : 0;
    if (started > 0 && started < EARLY_THREADS + LATE_THREADS) {
        shared->threads_wanted++;
        while (shared->threads_started == started)
            (void)usleep(100);
    }
    return __real_closedir(folder);
}
// NOLINTEND(bugprone-reserved-identifier)

static void wait_for_profiler(void) {
    shared->ready = true;
    while (!shared->attached)
        (void)usleep(100);
}

static void overfill_the_ring(void) {
    wait_for_profiler();
    for (int i = 0; i < RENAMINGS; i++)
        (void)prctl(PR_SET_NAME, "worker");
}

static void spin(void) {
    wait_for_profiler();
    for (clock_t end = clock() + CLOCKS_PER_SEC / 10; clock() < end;)
        for (volatile int i = 0; i < 100000; i++) {
        }
}

static void *name_and_spin(void *name) {
    (void)prctl(PR_SET_NAME, name);
    spin();
    return NULL;
}

static void spin_in_a_new_thread(void) {
    wait_for_profiler();
    pthread_t thread;
    if (pthread_create(&thread, NULL, name_and_spin, "worker") == 0)
        (void)pthread_join(thread, NULL);
}

static mbd_pace pace;
static int names_heard;

static mbd_status hear_name(void *context, uint32_t thread, const char *name, mbd_error *error) {
    (void)context, (void)thread, (void)error;
    names_heard += strcmp(name, "worker") == 0;
    return MBD_OK;
}

static const mbd_sink sink = {.thread = hear_name};

/* Samples a child to its end without reading meanwhile. Returns false if perf is forbidden. */
static bool sample_child(void (*work)(void), int rate, mbd_source *source) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(shared, MAP_FAILED);
    const pid_t child = fork();
    if (child == 0) {
        work();
        _exit(0);
    }
    while (!shared->ready)
        (void)usleep(100);
    mbd_profile_options options = MBD_PROFILE_OPTIONS_INIT;
    options.sampler = MBD_SAMPLER_TIMER;
    options.rate = rate;
    options.paced = pace != MBD_PACE_STEADY;
    mbd_scribe *scribe;
    mbd_events *events;
    EXPECT_OK(mbd_scribe_create(&sink, false, &scribe, &test_error));
    const mbd_status status = mbd_events_open(&options, child, false, scribe, &events, &test_error);
    assert_true(status != MBD_OK || mbd_events_set_pace(events, pace) == options.paced);
    shared->attached = true;
    shared->threads_started = 0;
    expect_success_of(child);
    const int refusal = status == MBD_OK ? 0 : test_error.system_error;
    const bool forbidden = refusal == EACCES || refusal == ENOSYS ||
                           (refusal == EPERM && !strstr(test_error.message, "locked"));
    if (!forbidden) {
        EXPECT_OK(status);
        mbd_events_disable(events);
        EXPECT_OK(mbd_events_read(events, UINT64_MAX, &test_error));
        *source = *mbd_scribe_source(scribe);
    }
    mbd_events_close(events);
    mbd_scribe_destroy(scribe);
    return !forbidden;
}

TEST(threads_that_start_while_attaching_are_followed_once) {
    struct rlimit descriptors;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &descriptors), 0);
    descriptors.rlim_cur = 32; /* fewer than the threads */
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &descriptors), 0);
    mbd_source source = {0};
    names_heard = 0;
    if (!sample_child(start_threads, 1, &source))
        skip();
    assert_int_equal(source.lost, 0);
    assert_int_equal(names_heard, EARLY_THREADS + LATE_THREADS);
}

TEST(what_a_full_ring_drops_at_the_very_end_is_counted) {
    struct utsname system;
    mbd_source source = {0};
    names_heard = 0;
    assert_int_equal(uname(&system), 0);
    if (strtol(system.release, NULL, 10) < 6 || !sample_child(overfill_the_ring, 1, &source))
        skip();
    assert_true(source.lost > 0);
    assert_in_range(names_heard + source.lost, RENAMINGS, RENAMINGS + 2); /* with its exit */
}

/* Rings of 4 MiB do not fit in the 516 KiB a CPU that any user may lock. */
TEST(rings_shrink_to_an_ordinary_users_allowance) {
    const pid_t child = fork();
    if (child == 0) {
        (void)setenv("CMOCKA_TEST_ABORT", "1", 1);
        (void)setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0});
        if (getuid() == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0)
            (void)prctl(PR_SET_DUMPABLE, 1);
        mbd_source source = {0};
        _exit(!sample_child(spin, RATE, &source) ? 77 : source.taken == 0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 77)
        skip();
    assert_int_equal(status, 0);
}

TEST(a_process_that_has_ended_is_refused) {
    const pid_t child = fork();
    if (child == 0)
        _exit(0);
    expect_success_of(child);
    mbd_profile_options options = MBD_PROFILE_OPTIONS_INIT;
    options.sampler = MBD_SAMPLER_TIMER;
    mbd_scribe *scribe;
    mbd_events *events;
    EXPECT_OK(mbd_scribe_create(&sink, false, &scribe, &test_error));
    EXPECT_ERROR(mbd_events_open(&options, child, false, scribe, &events, &test_error),
                 MBD_ERROR_IO, "is not running");
    mbd_scribe_destroy(scribe);
}

TEST(threads_are_followed_at_every_pace) {
    mbd_source source = {0};
    for (pace = MBD_PACE_RESTING; pace <= MBD_PACE_HURRIED; pace++) {
        names_heard = 0;
        if (!sample_child(spin_in_a_new_thread, 25, &source))
            break;
        assert_int_equal(names_heard, 1);
        assert_true(pace == MBD_PACE_HURRIED ? source.taken > 0 : source.taken <= 1);
    }
    const bool forbidden = pace == MBD_PACE_RESTING;
    pace = MBD_PACE_STEADY;
    if (forbidden)
        skip();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_are_followed_at_every_pace),
        cmocka_unit_test(threads_that_start_while_attaching_are_followed_once),
        cmocka_unit_test(what_a_full_ring_drops_at_the_very_end_is_counted),
        cmocka_unit_test(rings_shrink_to_an_ordinary_users_allowance),
        cmocka_unit_test(a_process_that_has_ended_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
