/* The hit rate against the size of a cache. Every size is replayed in one pass over the lookups. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/options.h"
#include "placement/batches.h"
#include "placement/hot_set.h"
#include "platform/threads.h"

enum {
    MOST_CACHE_ROWS = INT32_MAX / MBD_HOT_WAYS * MBD_HOT_WAYS,
    USUAL_DOUBLINGS = 12,
    PROBES_AHEAD = 16,
    LEAST_BACKLOG = 1 << 16,
};

static int ascending(const void *first, const void *second) {
    const int64_t a = *(const int64_t *)first;
    const int64_t b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

static int64_t bytes_for_a_row(const mbd_curve *curve) {
    return curve->row_bytes ? curve->row_bytes + MBD_HOT_ENTRY_BYTES : 0;
}

/* Up to twice the rows in use, since some sets fill before others. */
static size_t usual_sizes(int64_t distinct, int64_t *sizes) {
    int64_t largest = MBD_HOT_WAYS;
    while (largest < 2 * distinct && 2 * largest <= MOST_CACHE_ROWS)
        largest *= 2;
    size_t count = 0;
    for (int64_t size = mbd_max(largest >> USUAL_DOUBLINGS, MBD_HOT_WAYS); size <= largest;
         size *= 2)
        sizes[count++] = size;
    return count;
}

static mbd_status given_sizes(const mbd_curve_options *options, const mbd_curve *curve,
                              int64_t *sizes, mbd_error *error) {
    const int64_t unit = options->sizes_in_bytes ? bytes_for_a_row(curve) : 1;
    if (!unit)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "sizes in bytes need the bytes in a row, which only a trace records");
    for (size_t i = 0; i < options->size_count; i++) {
        sizes[i] = options->sizes[i] / unit / MBD_HOT_WAYS * MBD_HOT_WAYS;
        if (sizes[i] < MBD_HOT_WAYS || sizes[i] > MOST_CACHE_ROWS)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "a cache holds from %d to %d rows, and a size of %" PRId64
                            " is %" PRId64 " of them",
                            MBD_HOT_WAYS, MOST_CACHE_ROWS, options->sizes[i],
                            options->sizes[i] / unit);
    }
    qsort(sizes, options->size_count, sizeof *sizes, ascending);
    return MBD_OK;
}

/* Fills in all of each point but the hits that take a replay. */
static mbd_status plan_points(const mbd_curve_options *options, mbd_curve *curve,
                              mbd_error *error) {
    const mbd_ranking *ranking = &curve->ranking;
    curve->row_bytes = options->row_bytes ? options->row_bytes : ranking->row_bytes;
    int64_t sizes[MBD_MAX_CURVE_POINTS];
    const size_t count =
        options->size_count ? options->size_count : usual_sizes(ranking->count, sizes);
    if (options->size_count)
        MBD_TRY(given_sizes(options, curve, sizes, error));
    int64_t ranked = 0;
    int64_t uses = 0;
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && sizes[i] == sizes[i - 1])
            continue;
        while (ranked < mbd_min(sizes[i], ranking->count))
            uses += ranking->uses[ranked++];
        mbd_hits *point = &curve->points[curve->count++];
        *point = (mbd_hits){.cache_rows = sizes[i], .best_fixed = uses};
        if (!mbd_multiply(sizes[i], bytes_for_a_row(curve), &point->cache_bytes))
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "rows of %" PRId64 " bytes are too large",
                            curve->row_bytes);
    }
    return MBD_OK;
}

typedef struct cache {
    mbd_hot_set hot;
    int64_t *hits;
} cache;

/* Batches wait in a backlog, so that even short ones are worth sharing the caches among threads. */
typedef struct replay {
    cache caches[2 * MBD_MAX_CURVE_POINTS];
    int cache_count;
    uint64_t *entries; /* of them all */
    int threads;
    int64_t room;  /* for rows in the backlog */
    int64_t *rows; /* sorted within each batch */
    int64_t *ends; /* of each batch */
    int64_t batches;
    bool *found; /* `room` of them for each thread */
} replay;

static mbd_status make_caches(replay *run, mbd_curve *curve, const mbd_ranking *preload,
                              mbd_error *error) {
    int64_t slots = 0;
    for (size_t i = 0; i < curve->count; i++)
        slots += 2 * curve->points[i].cache_rows;
    /* Most of a cache that is far too large is never touched, and so takes no RAM. */
    uint64_t *entries = run->entries = calloc((size_t)mbd_max(slots, 1), MBD_HOT_ENTRY_BYTES);
    if (!entries)
        return MBD_FAIL_MEMORY(error, slots * MBD_HOT_ENTRY_BYTES);
    for (mbd_hits *point = curve->points; point < curve->points + curve->count; point++) {
        const int64_t size = point->cache_rows;
        run->caches[run->cache_count++] =
            (cache){{.entries = entries, .slots = size}, &point->cold};
        run->caches[run->cache_count++] =
            (cache){{.entries = entries + size, .slots = size}, &point->preloaded};
        entries += 2 * size;
        mbd_hot_set *hot = &run->caches[run->cache_count - 1].hot;
        for (int64_t i = 0; i < mbd_min(preload->count, mbd_hot_rows_to_fill(size)); i++)
            (void)mbd_hot_seed(hot, preload->rows[i], (mbd_hot_stamps){0});
    }
    run->threads = (int)mbd_min(mbd_threads(), run->cache_count);
    return MBD_OK;
}

/* As the tier does it: every row is looked for, and then each distinct miss is offered, in order of
 * row. Returns the hits. */
static int64_t play_batch(mbd_hot_set *hot, const int64_t *rows, int64_t count, bool *found) {
    int64_t hits = 0;
    for (int64_t i = 0; i < count; i++) {
        if (i + PROBES_AHEAD < count)
            __builtin_prefetch(mbd_hot_ways(hot, rows[i + PROBES_AHEAD]), 1);
        found[i] = mbd_hot_find(hot, rows[i], 0) >= 0;
        hits += found[i];
    }
    for (int64_t first = 0, end = 0; first < count; first = end) {
        while (end < count && rows[end] == rows[first])
            end++;
        if (!found[first])
            (void)mbd_hot_admit(hot, rows[first], end - first - 1, (mbd_hot_stamps){0});
    }
    return hits;
}

static void play_share(void *context, int thread) {
    replay *run = context;
    for (int i = thread; i < run->cache_count; i += run->threads) {
        /* Copies, since another thread's cache is on the same cache line. */
        mbd_hot_set hot = run->caches[i].hot;
        int64_t hits = 0;
        for (int64_t batch = 0, first = 0; batch < run->batches; first = run->ends[batch++])
            hits += play_batch(&hot, run->rows + first, run->ends[batch] - first,
                               run->found + thread * run->room);
        run->caches[i].hot = hot;
        *run->caches[i].hits += hits;
    }
}

static void play_backlog(replay *run) {
    if (run->batches)
        mbd_parallel_for(run->threads, play_share, run);
    run->batches = 0;
}

/* For an empty backlog. */
static mbd_status make_room(replay *run, int64_t count, mbd_error *error) {
    if (run->rows && count <= run->room)
        return MBD_OK;
    free(run->rows);
    run->room = mbd_max(count, LEAST_BACKLOG);
    const size_t bytes = (size_t)run->room * (2 * sizeof(int64_t) + (size_t)run->threads);
    run->rows = malloc(bytes);
    if (!run->rows)
        return MBD_FAIL_MEMORY(error, bytes);
    run->ends = run->rows + run->room;
    run->found = (bool *)(run->ends + run->room);
    return MBD_OK;
}

static mbd_status add_batch(replay *run, const int64_t *rows, int64_t count, mbd_error *error) {
    int64_t first = run->batches ? run->ends[run->batches - 1] : 0;
    if (!run->rows || first + count > run->room) {
        play_backlog(run);
        first = 0;
        MBD_TRY(make_room(run, count, error));
    }
    for (int64_t i = 0; i < count; i++) {
        if (rows[i] >= MBD_HOT_MOST_ROWS)
            return MBD_FAIL(error, MBD_ERROR_INDEX,
                            "row %" PRId64 " is past the %" PRId64
                            " that a hot tier can tell apart",
                            rows[i], MBD_HOT_MOST_ROWS);
        run->rows[first + i] = rows[i];
    }
    qsort(run->rows + first, (size_t)count, sizeof *rows, ascending);
    run->ends[run->batches++] = first + count;
    return MBD_OK;
}

/* Stops where the ranking did, in case the trace is still being recorded. */
static mbd_status play(replay *run, mbd_batches *batches, mbd_error *error) {
    while (batches->done < batches->total) {
        const int64_t left = batches->total - batches->done;
        MBD_TRY(mbd_batches_next(batches, error));
        if (batches->count == 0)
            return MBD_FAIL(error, MBD_ERROR_CONTENT, "the lookups changed while they were read");
        MBD_TRY(add_batch(run, batches->rows, mbd_min(batches->count, left), error));
    }
    play_backlog(run);
    return MBD_OK;
}

static mbd_status replay_lookups(const mbd_lookups *lookups, const mbd_ranking *preload,
                                 mbd_curve *curve, mbd_error *error) {
    replay run = {0};
    mbd_batches batches;
    mbd_status status = mbd_batches_open(&batches, lookups, error);
    batches.total = curve->ranking.lookups;
    if (status == MBD_OK)
        status = make_caches(&run, curve, preload, error);
    if (status == MBD_OK)
        status = play(&run, &batches, error);
    mbd_batches_close(&batches);
    free(run.entries);
    free(run.rows);
    return status;
}

static mbd_status check_request(const mbd_lookups *lookups, const mbd_curve_options *options,
                                mbd_error *error) {
    MBD_REQUIRE(options->sizes || !options->size_count, error);
    if (options->size_count > MBD_MAX_CURVE_POINTS)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "there are %zu sizes, and the most is %d",
                        options->size_count, MBD_MAX_CURVE_POINTS);
    if (options->row_bytes < 0 || options->row_bytes > INT64_MAX / 2)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "a row cannot have %" PRId64 " bytes",
                        options->row_bytes);
    struct stat file;
    if (lookups->trace && stat(lookups->trace, &file) == 0 && !S_ISREG(file.st_mode))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%s is read twice, so it must be a regular file",
                        lookups->trace);
    return MBD_OK;
}

mbd_status mbd_predict_hits(const mbd_lookups *given, const mbd_curve_options *given_options,
                            mbd_curve *curve, mbd_error *error) {
    MBD_REQUIRE(curve, error);
    *curve = (mbd_curve){0};
    mbd_lookups lookups;
    mbd_curve_options options = MBD_CURVE_OPTIONS_INIT;
    MBD_TRY(mbd_lookups_read(given, &lookups, error));
    MBD_READ_OPTIONS(options, given_options, error);
    MBD_TRY(check_request(&lookups, &options, error));
    MBD_TRY(mbd_rank_rows(&lookups, &curve->ranking, error));
    mbd_ranking other = {0};
    mbd_status status = plan_points(&options, curve, error);
    if (status == MBD_OK && options.preload)
        status = mbd_rank_rows(options.preload, &other, error);
    if (status == MBD_OK)
        status = replay_lookups(&lookups, options.preload ? &other : &curve->ranking, curve, error);
    mbd_ranking_free(&other);
    if (status != MBD_OK)
        mbd_ranking_free(&curve->ranking);
    return status;
}
