#include "progress.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { TICK_NANOSECONDS = 250 * 1000 * 1000, NANOSECONDS = 1000 * 1000 * 1000, QUIET_TICKS = 2 };

/* A thread draws the line, so that it also moves during one long library call. */
static struct {
    bool running;
    pthread_t thread;
    sem_t stop;
    const char *label;
    atomic_int percent; /* negative while unknown */
} meter;

double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / NANOSECONDS;
}

/* Returns false once the meter has been stopped. */
static bool wait_for_tick(void) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += TICK_NANOSECONDS;
    until.tv_sec += until.tv_nsec / NANOSECONDS;
    until.tv_nsec %= NANOSECONDS;
    return sem_timedwait(&meter.stop, &until) != 0;
}

static void *draw(void *unused) {
    const double started = clock_seconds();
    int ticks = 0;
    while (wait_for_tick()) {
        if (++ticks < QUIET_TICKS)
            continue;
        const int percent = meter.percent;
        const double elapsed = clock_seconds() - started;
        if (percent < 0)
            fprintf(stderr, "\r%s: %.0f s\033[K", meter.label, elapsed);
        else
            fprintf(stderr, "\r%s: %d%%, %.0f s\033[K", meter.label, percent, elapsed);
    }
    if (ticks >= QUIET_TICKS)
        fputs("\r\033[K", stderr);
    return unused;
}

void progress_start(const char *label) {
    progress_stop();
    if (!isatty(STDERR_FILENO))
        return;
    meter.label = label;
    meter.percent = -1;
    sem_init(&meter.stop, 0, 0);
    meter.running = pthread_create(&meter.thread, NULL, draw, NULL) == 0;
}

void progress_set(uint64_t done, uint64_t total) {
    if (total)
        meter.percent = (int)(100.0 * (double)done / (double)total);
}

void progress_stop(void) {
    if (!meter.running)
        return;
    const int system_error = errno;
    sem_post(&meter.stop);
    pthread_join(meter.thread, NULL);
    sem_destroy(&meter.stop);
    meter.running = false;
    errno = system_error;
}

static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
enum { ENDINGS = sizeof endings / sizeof endings[0] };
static struct sigaction usual[ENDINGS];
static atomic_int held_signal;

static void hold(int number) {
    held_signal = number;
}

void signals_hold(void) {
    const struct sigaction holding = {.sa_handler = hold, .sa_flags = SA_RESTART};
    for (int i = 0; i < ENDINGS; i++) {
        sigaction(endings[i], NULL, &usual[i]);
        if (usual[i].sa_handler != SIG_IGN) /* as under nohup */
            sigaction(endings[i], &holding, NULL);
    }
}

void signals_release(void) {
    for (int i = 0; i < ENDINGS; i++)
        sigaction(endings[i], &usual[i], NULL);
    if (held_signal) {
        progress_stop();
        raise(held_signal);
    }
}

static bool on_progress(void *context, uint64_t done, uint64_t total) {
    (void)context;
    progress_set(done, total);
    return !held_signal;
}

mbd_progress progress_callback(void) {
    return (mbd_progress){.report = on_progress};
}
