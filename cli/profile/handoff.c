#include "handoff.h"

#include <membound/runtime.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 16384, BATCHES = 4 };

typedef struct handoff {
    const mbd_sink *sink;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t filled, emptied; /* batches, since the start */
    bool ended;
    mbd_error failure; /* the sink's, on the other thread */
    size_t waiting;    /* samples, in the batch that is being filled */
    mbd_sample batches[BATCHES][BATCH];
} handoff;

static void *empty_batches(void *context) {
    handoff *self = context;
    mbd_error error;
    (void)pthread_mutex_lock(&self->lock);
    while (!self->ended && self->failure.status == MBD_OK) {
        if (self->emptied == self->filled) {
            (void)pthread_cond_wait(&self->changed, &self->lock);
            continue;
        }
        const mbd_sample *batch = self->batches[self->emptied % BATCHES];
        (void)pthread_mutex_unlock(&self->lock);
        const mbd_status status = self->sink->samples(self->sink->context, batch, BATCH, &error);
        (void)pthread_mutex_lock(&self->lock);
        if (status != MBD_OK)
            self->failure = error;
        self->emptied++;
        (void)pthread_cond_signal(&self->changed);
    }
    (void)pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* Hands over `filled` more batches, and waits until at most `most` are still to be emptied. */
static mbd_status hand_over(handoff *self, size_t filled, size_t most, mbd_error *error) {
    (void)pthread_mutex_lock(&self->lock);
    self->filled += filled;
    if (filled)
        (void)pthread_cond_signal(&self->changed);
    while (self->filled - self->emptied > most && self->failure.status == MBD_OK)
        (void)pthread_cond_wait(&self->changed, &self->lock);
    const mbd_status status = self->failure.status;
    if (status != MBD_OK && error)
        *error = self->failure;
    (void)pthread_mutex_unlock(&self->lock);
    return status;
}

static mbd_status take_samples(void *context, const mbd_sample *samples, size_t count,
                               mbd_error *error) {
    handoff *self = context;
    mbd_status status = MBD_OK;
    while (count > 0 && status == MBD_OK) {
        const size_t part = count < BATCH - self->waiting ? count : BATCH - self->waiting;
        memcpy(self->batches[self->filled % BATCHES] + self->waiting, samples,
               part * sizeof *samples);
        samples += part;
        count -= part;
        self->waiting = (self->waiting + part) % BATCH;
        if (self->waiting == 0)
            status = hand_over(self, 1, BATCHES - 1, error);
    }
    return status;
}

/* Gives the sink every sample so far, after which this thread may call it. */
static mbd_status catch_up(handoff *self, mbd_error *error) {
    const mbd_status status = hand_over(self, 0, 0, error);
    const size_t count = self->waiting;
    self->waiting = 0;
    if (status != MBD_OK || count == 0)
        return status;
    return self->sink->samples(self->sink->context, self->batches[self->filled % BATCHES], count,
                               error);
}

#define PASS_ON(function, ...)                          \
    const mbd_sink *sink = ((handoff *)context)->sink;  \
    const mbd_status status = catch_up(context, error); \
    return status != MBD_OK || !sink->function ? status \
                                               : sink->function(sink->context, __VA_ARGS__, error)

static mbd_status take_source(void *context, const mbd_source *source, mbd_error *error) {
    PASS_ON(source, source);
}

static mbd_status take_region(void *context, uint32_t number, const mbd_region *region,
                              mbd_error *error) {
    PASS_ON(region, number, region);
}

static mbd_status take_place(void *context, uint32_t number, const mbd_place *place,
                             mbd_error *error) {
    PASS_ON(place, number, place);
}

static mbd_status take_thread(void *context, uint32_t thread, const char *name, mbd_error *error) {
    PASS_ON(thread, thread, name);
}

mbd_status replay_with_handoff(const char *path, const mbd_sink *sink, bool *complete,
                               mbd_error *error) {
    handoff *self = sink->samples && mbd_threads() > 1 ? calloc(1, sizeof *self) : NULL;
    pthread_t other;
    if (self) {
        self->sink = sink;
        self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        self->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    }
    if (!self || pthread_create(&other, NULL, empty_batches, self) != 0) {
        free(self);
        return mbd_capture_replay(path, sink, complete, error);
    }
    const mbd_sink front = {self, take_source, take_region, take_place, take_thread, take_samples};
    mbd_status status = mbd_capture_replay(path, &front, complete, error);
    if (status == MBD_OK)
        status = catch_up(self, error);
    (void)pthread_mutex_lock(&self->lock);
    self->ended = true;
    (void)pthread_cond_signal(&self->changed);
    (void)pthread_mutex_unlock(&self->lock);
    (void)pthread_join(other, NULL);
    free(self);
    return status;
}
