#include "platform/work.h"

#include <pthread.h>

#include "base/error.h"
#include "platform/nodes.h"
#include "platform/reads.h"
#include "platform/threads.h"

typedef struct shared_work {
    const mbd_work *work;
    int parts;
    pthread_mutex_t lock;
    int failed_part;
    mbd_status status;
    mbd_error *error;
    const mbd_node_shares *homes;
    atomic_bool *taken; /* for each part, if there are homes */
} shared_work;

static mbd_status run_part(const mbd_work *work, int index, int count, mbd_error *error) {
    const int64_t first = mbd_share_start(work->items, index, count);
    const int64_t end = mbd_share_start(work->items, index + 1, count);
    return first < end ? work->run(work->job, first, end, error) : MBD_OK;
}

/* Returns a part from `first` to `end` - 1 that no task has, or -1. Where the search starts depends
 * on the task, so that from call to call a core tends to get the part that is in its cache. */
static int take_among(const shared_work *shared, int task, int first, int end) {
    for (int i = 0; i < end - first; i++) {
        const int part = first + (task + i) % (end - first);
        if (!shared->taken[part] && !atomic_exchange(&shared->taken[part], true))
            return part;
    }
    return -1;
}

/* Threads are not bound, so each looks where it is now. There are as many parts as tasks, so one is
 * left for a task that finds none on its own node. */
static int take_near_part(const shared_work *shared, int task) {
    const mbd_node_shares *homes = shared->homes;
    int part = -1;
    for (int i = 0, node = mbd_node_of_thread(); i < homes->count; i++)
        if (homes->nodes[i] == node)
            part = take_among(shared, task, (int)mbd_node_share_end(homes, i - 1, shared->parts),
                              (int)mbd_node_share_end(homes, i, shared->parts));
    return part >= 0 ? part : take_among(shared, task, 0, shared->parts);
}

static void run_on_thread(void *context, int task) {
    shared_work *shared = context;
    const int index = shared->homes ? take_near_part(shared, task) : task;
    mbd_error error;
    mbd_status status = run_part(shared->work, index, shared->parts, &error);
    /* It comes first, since the zeros that it left may be the cause of another failure. */
    if (mbd_take_read_failure(&error) != MBD_OK)
        status = error.status;
    if (status == MBD_OK)
        return;
    (void)pthread_mutex_lock(&shared->lock);
    if (index < shared->failed_part) {
        shared->failed_part = index;
        shared->status = status;
        if (shared->error)
            *shared->error = error;
    }
    (void)pthread_mutex_unlock(&shared->lock);
}

mbd_status mbd_share_work(const mbd_work *work, const mbd_node_shares *homes, mbd_error *error) {
    const mbd_slice slice = work->slice;
    if (slice.count || slice.index) {
        if (slice.index < 0 || slice.index >= slice.count)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "there is no slice %d among %d", slice.index,
                            slice.count);
        return run_part(work, slice.index, slice.count, error);
    }
    int64_t cost = 0;
    if (!mbd_multiply(work->items, work->item_cost, &cost))
        cost = INT64_MAX;
    const int parts = (int)mbd_min(mbd_min(mbd_threads(), work->items), cost / MBD_THREAD_COST);
    if (parts <= 1)
        return run_part(work, 0, 1, error);
    atomic_bool taken[MBD_MAX_THREADS];
    for (int part = 0; homes && part < parts; part++)
        atomic_init(&taken[part], false);
    shared_work shared = {work,  parts, PTHREAD_MUTEX_INITIALIZER, parts, MBD_OK, error,
                          homes, taken};
    mbd_parallel_for(parts, run_on_thread, &shared);
    return shared.status;
}

mbd_status mbd_scratch_take(mbd_scratch *scratch, size_t count, const int64_t *sizes,
                            void **buffers, mbd_error *error) {
    scratch->heap = NULL;
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += (size_t)mbd_round_up(sizes[i], MBD_CACHE_LINE);
    uint8_t *next = scratch->local;
    if (total > sizeof scratch->local) {
        next = scratch->heap = aligned_alloc(MBD_CACHE_LINE, total);
        if (!next)
            return MBD_FAIL_MEMORY(error, total);
    }
    for (size_t i = 0; i < count; i++) {
        buffers[i] = next;
        next += mbd_round_up(sizes[i], MBD_CACHE_LINE);
    }
    return MBD_OK;
}
