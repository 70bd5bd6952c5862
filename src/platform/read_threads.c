/* Reads on a pool of threads, each of which waits in pread. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/arith.h"
#include "platform/read_batch.h"
#include "platform/threads.h"

enum { MOST_THREADS = 63 }; /* and the caller */

struct mbd_readers {
    pthread_mutex_t lock;
    pthread_cond_t work;
    pthread_cond_t idle;
    mbd_read_batch *batch; /* NULL between batches */
    int reading;
    int numbered; /* threads that have taken their buffer's number; the caller has 0 */
    bool closing;
    int count;
    pthread_t threads[MOST_THREADS];
};

mbd_readers *mbd_readers_open(void) {
    mbd_readers *readers = malloc(sizeof *readers);
    if (readers)
        *readers = (mbd_readers){.lock = PTHREAD_MUTEX_INITIALIZER,
                                 .work = PTHREAD_COND_INITIALIZER,
                                 .idle = PTHREAD_COND_INITIALIZER};
    return readers;
}

void mbd_readers_close(mbd_readers *readers, bool join) {
    if (readers && join) {
        (void)pthread_mutex_lock(&readers->lock);
        readers->closing = true;
        (void)pthread_cond_broadcast(&readers->work);
        (void)pthread_mutex_unlock(&readers->lock);
        for (int i = 0; i < readers->count; i++)
            (void)pthread_join(readers->threads[i], NULL);
    }
    free(readers);
}

/* Called, and returns, with the lock held. */
static void read_while_there_is_more(mbd_readers *readers, int number) {
    mbd_read read;
    while (readers->batch && mbd_read_batch_next(readers->batch, &read)) {
        uint8_t *buffer = readers->batch->buffers + number * readers->batch->buffer_bytes;
        readers->reading++;
        (void)pthread_mutex_unlock(&readers->lock);
        const int cause = mbd_read_finish(
            &read, buffer, pread(read.descriptor, buffer, (size_t)read.length, read.offset));
        (void)pthread_mutex_lock(&readers->lock);
        mbd_read_batch_note(readers->batch, &read, cause);
        readers->reading--;
    }
    if (readers->reading == 0)
        (void)pthread_cond_signal(&readers->idle);
}

static void *serve(void *context) {
    mbd_readers *readers = context;
    (void)pthread_mutex_lock(&readers->lock);
    const int number = ++readers->numbered;
    while (!readers->closing) {
        read_while_there_is_more(readers, number);
        (void)pthread_cond_wait(&readers->work, &readers->lock);
    }
    (void)pthread_mutex_unlock(&readers->lock);
    return NULL;
}

void mbd_readers_run(mbd_readers *readers, mbd_read_batch *batch) {
    const int64_t wanted =
        mbd_min(mbd_min(batch->end - batch->next, batch->depth) - 1, MOST_THREADS);
    (void)pthread_mutex_lock(&readers->lock);
    readers->batch = batch;
    for (int i = 0; i < mbd_min(wanted, readers->count); i++)
        (void)pthread_cond_signal(&readers->work);
    /* With fewer threads than were wanted, the batch only takes longer. */
    while (readers->count < wanted &&
           mbd_start_thread(&readers->threads[readers->count], serve, readers))
        readers->count++;
    read_while_there_is_more(readers, 0);
    while (readers->reading > 0)
        (void)pthread_cond_wait(&readers->idle, &readers->lock);
    readers->batch = NULL;
    (void)pthread_mutex_unlock(&readers->lock);
}
