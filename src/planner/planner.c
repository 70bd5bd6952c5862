/* Making a planner, and telling it things. */
#include "planner/planner.h"

#include <inttypes.h>
#include <math.h>

#include "base/options.h"

enum { SAMPLES_AHEAD = 16 };

/* In place of a process, for a region whose addresses are not memory's. */
#define NO_PAGES UINT32_MAX

static mbd_status check_range(const char *name, double value, double least, double most,
                              mbd_error *error) {
    if (value >= least && value <= most)
        return MBD_OK;
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%s must be from %g to %g, not %g", name, least,
                    most, value);
}

mbd_status mbd_planner_options_read(const mbd_planner_options *given, mbd_planner_options *options,
                                    mbd_error *error) {
    *options = (mbd_planner_options)MBD_PLANNER_OPTIONS_INIT;
    MBD_READ_OPTIONS(*options, given, error);
    if ((unsigned)options->kind >= MBD_SLOW_END)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "there is no slow tier of kind %d",
                        options->kind);
    if (options->slow_ns == 0)
        options->slow_ns = options->kind == MBD_SLOW_PAGING ? 4000 : 250;
    MBD_TRY(check_range("the fast tier's latency in ns", options->fast_ns, 1, 1e9, error));
    MBD_TRY(check_range("the slow tier's latency in ns", options->slow_ns, 1, 1e9, error));
    if (options->slow_ns <= options->fast_ns)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the slow tier's latency, %g ns, must be above the fast tier's, %g ns",
                        options->slow_ns, options->fast_ns);
    MBD_TRY(check_range("the slow tier's bandwidth", options->slow_bandwidth, 1e3, 1e15, error));
    MBD_TRY(check_range("the largest slowdown", options->max_slowdown, 0, INFINITY, error));
    MBD_TRY(check_range("the half-life in seconds", options->half_life, 0.001, INFINITY, error));
    MBD_TRY(check_range("the time to settle in seconds", options->settle_seconds, 0, 1e6, error));
    if (!options->bytes_per_second)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the bytes to move a second must be above 0");
    const uint64_t block = options->block_bytes;
    if (block < 4096 || block > (uint64_t)1 << 39 || block & (block - 1))
        return MBD_FAIL(
            error, MBD_ERROR_ARGUMENT,
            "a block must be a power of two from 4 KiB to 512 GiB, not %" PRIu64 " bytes", block);
    return MBD_OK;
}

mbd_status mbd_planner_check_options(const mbd_planner_options *given, mbd_error *error) {
    mbd_planner_options options;
    return mbd_planner_options_read(given, &options, error);
}

mbd_status mbd_planner_create(const mbd_planner_options *given, mbd_planner **planner,
                              mbd_error *error) {
    MBD_REQUIRE(planner, error);
    *planner = NULL;
    mbd_planner_options options;
    MBD_TRY(mbd_planner_options_read(given, &options, error));
    *planner = calloc(1, sizeof **planner);
    if (!*planner)
        return MBD_FAIL_MEMORY(error, sizeof **planner);
    (*planner)->options = options;
    (*planner)->memory_share = 1;
    return MBD_OK;
}

void mbd_planner_destroy(mbd_planner *planner) {
    if (!planner)
        return;
    free(planner->process_of.items);
    free(planner->blocks.items);
    free(planner->arrivals.items);
    free(planner->pools.items);
    free(planner->ranks.items);
    free(planner->moves.items);
    free(planner);
}

/* Only a timer samples all of the time. Latencies overlap, and are taken to be all of it. */
double mbd_memory_share(const mbd_source *source, uint64_t addressed) {
    return source->weight == MBD_WEIGHT_TIME && addressed && addressed < source->taken
               ? (double)addressed / (double)source->taken
               : 1;
}

static mbd_status take_source(void *context, const mbd_source *source, mbd_error *error) {
    (void)error;
    mbd_planner *planner = context;
    planner->source = (mbd_source){.weight = source->weight, .traits = source->traits};
    planner->memory_share = mbd_memory_share(source, planner->addressed);
    return MBD_OK;
}

static mbd_status take_region(void *context, uint32_t number, const mbd_region *region,
                              mbd_error *error) {
    mbd_planner *planner = context;
    MBD_TRY(mbd_check_number("regions", number, error));
    MBD_RESERVE(planner->process_of, (size_t)number + 1, error);
    while (planner->process_of.count <= number)
        planner->process_of.items[planner->process_of.count++] = NO_PAGES;
    planner->process_of.items[number] = mbd_has_pages(region) ? region->process : NO_PAGES;
    if (!planner->first_process)
        planner->first_process = region->process;
    return MBD_OK;
}

/* A long run uses up the regions' numbers. Its samples then go by their threads. */
static uint32_t process_of(mbd_planner *planner, const mbd_sample *sample) {
    mbd_thread_owner *owner = &planner->owners[sample->thread % MBD_THREADS_REMEMBERED];
    owner->sampled = true;
    if (!sample->region)
        return owner->thread == sample->thread && owner->process ? owner->process
                                                                 : planner->first_process;
    const uint32_t process = planner->process_of.items[sample->region];
    if (process != NO_PAGES)
        *owner = (mbd_thread_owner){sample->thread, process, true};
    return process;
}

static mbd_status take_samples(void *context, const mbd_sample *samples, size_t count,
                               mbd_error *error) {
    mbd_planner *planner = context;
    for (const mbd_sample *sample = samples; sample < samples + count; sample++) {
        if (samples + count - sample > SAMPLES_AHEAD)
            mbd_planner_foresee(planner, sample[SAMPLES_AHEAD].address);
        if (sample->region && sample->region >= planner->process_of.count)
            return mbd_fail_unstated(sample, error);
        mbd_news news = {.block = {.process = process_of(planner, sample),
                                   .address = sample->address & -planner->options.block_bytes},
                         .kind = MBD_NEWS_NEARBY};
        if (news.block.process == NO_PAGES)
            continue;
        if (!(sample->flags & MBD_SAMPLE_NEARBY)) {
            /* A page that a cache holds is no less in use, and paging it out would fault. */
            const bool delayed =
                mbd_reaches_memory(sample) || planner->options.kind == MBD_SLOW_PAGING;
            const double cost = mbd_sample_cost(&planner->source, sample);
            mbd_evidence_add(&planner->fresh, cost, delayed);
            planner->addressed++;
            news.kind = MBD_NEWS_SAMPLE;
            news.cost = delayed ? (float)cost : 0;
        }
        MBD_TRY(mbd_planner_tell(planner, &news, error));
    }
    return MBD_OK;
}

mbd_sink mbd_planner_sink(mbd_planner *planner) {
    return (mbd_sink){
        .context = planner, .source = take_source, .region = take_region, .samples = take_samples};
}

mbd_status mbd_planner_observe(mbd_planner *planner, const mbd_residence *blocks, size_t count,
                               mbd_error *error) {
    MBD_REQUIRE(planner, error);
    if (count)
        MBD_REQUIRE(blocks, error);
    const uint64_t size = planner->options.block_bytes;
    for (size_t i = 0; i < count; i++) {
        const mbd_residence *block = &blocks[i];
        if (block->address & (size - 1))
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "block %zu is at 0x%" PRIx64 ", which is no multiple of %" PRIu64, i,
                            block->address, size);
        if (block->fast_bytes > size || block->slow_bytes > size - block->fast_bytes)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "block %zu has %" PRIu64 " fast and %" PRIu64
                            " slow bytes, but a block has %" PRIu64 " in all",
                            i, block->fast_bytes, block->slow_bytes, size);
        MBD_TRY(mbd_planner_tell(planner, &(mbd_news){*block, MBD_NEWS_RESIDENCE, 0}, error));
    }
    return MBD_OK;
}

void mbd_planner_set_budget(mbd_planner *planner, uint64_t fast_bytes) {
    planner->options.fast_bytes = fast_bytes;
}

mbd_status mbd_planner_forget(mbd_planner *planner, uint32_t process, uint64_t start, uint64_t end,
                              mbd_error *error) {
    MBD_REQUIRE(planner, error);
    MBD_TRY(mbd_planner_admit(planner, error));
    for (size_t i = mbd_planner_search(planner, process, start); i < planner->blocks.count; i++) {
        const mbd_watched *block = &planner->blocks.items[i];
        if (block->process != process || block->address >= end)
            break;
        const mbd_news gone = {{process, .address = block->address}, MBD_NEWS_RESIDENCE, 0};
        MBD_TRY(mbd_planner_tell(planner, &gone, error));
    }
    return MBD_OK;
}
