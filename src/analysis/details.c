/* Latencies, code and threads, from the kept samples. */
#include "analysis/study.h"

enum {
    FINE_BITS = 4, /* 16 bins to an octave, for quantiles */
    FINE_BINS = MBD_LATENCY_BINS / 2 << FINE_BITS,
    LEAST_FOR_SPACING = 32,
};

static const double LEAST_FOR_RECORDS = 0.05; /* of the cost */

typedef struct latency_tally {
    double samples, sum;
    double bins[FINE_BINS];
    double bin_sums[FINE_BINS];
} latency_tally;

/* The sum for one site or one thread. */
typedef struct group {
    uint64_t key;
    const mbd_sample *example;
    double cost, store_cost;
} group;

typedef struct grouping {
    MBD_LIST(group) groups;
    MBD_LIST(uint32_t) index; /* a hash table of 1 + an index; its count is a power of two */
} grouping;

typedef struct detailer {
    mbd_study *study;
    MBD_LIST(size_t) first_kept; /* by range, and one more */
    MBD_LIST(void *) objects;    /* by cost */
    grouping sites, threads;
} detailer;

static void tally_latency(latency_tally *tally, uint64_t cycles, double samples) {
    const uint64_t most = ((uint64_t)1 << MBD_LATENCY_BINS / 2) - 1;
    const uint64_t held = cycles > most ? most : cycles;
    const int octave = 63 - __builtin_clzll(held | 1);
    /* The first bin is for 0, which leaves the second for 1. */
    const uint64_t bin =
        held < 2 ? held : ((uint64_t)(octave - 1) << FINE_BITS) + (held << FINE_BITS >> octave);
    tally->bins[bin] += samples;
    tally->bin_sums[bin] += samples * (double)cycles;
    tally->samples += samples;
    tally->sum += samples * (double)cycles;
}

static mbd_latency describe_latency(const latency_tally *tally) {
    mbd_latency latency = {.samples = tally->samples};
    if (tally->samples <= 0)
        return latency;
    latency.mean = tally->sum / tally->samples;
    double below = 0;
    for (int bin = 0; bin < FINE_BINS; bin++) {
        if (tally->bins[bin] <= 0)
            continue;
        const double share = tally->bins[bin] / tally->samples;
        const double typical = tally->bin_sums[bin] / tally->bins[bin];
        latency.shares[bin >> (FINE_BITS - 1)] += (float)share;
        latency.median = below < 0.5 ? typical : latency.median;
        latency.p90 = below < 0.9 ? typical : latency.p90;
        latency.p99 = below < 0.99 ? typical : latency.p99;
        below += share;
    }
    return latency;
}

static void describe_accesses(const mbd_source *source, const mbd_kept_sample *kept, size_t count,
                              mbd_details *details) {
    latency_tally tallies[MBD_LATENCY_END] = {0};
    double samples = 0;
    uint64_t spacing = 0;
    for (const mbd_kept_sample *one = kept; one < kept + count; one++) {
        const mbd_sample *sample = &one->sample;
        samples += one->stands_for;
        details->saturated_share += sample->flags & MBD_SAMPLE_AT_LEAST ? one->stands_for : 0;
        details->tlb_miss_share += sample->flags & MBD_SAMPLE_TLB_MISS ? one->stands_for : 0;
        if (spacing != 1)
            spacing =
                mbd_common_divisor(mbd_distance(sample->address, kept->sample.address), spacing);
        if (source->weight != MBD_WEIGHT_LATENCY || !sample->weight)
            continue;
        tally_latency(&tallies[MBD_LATENCY_TOTAL], sample->weight, one->stands_for);
        if (sample->level >= MBD_LEVEL_DRAM && sample->level <= MBD_LEVEL_FAR)
            tally_latency(&tallies[MBD_LATENCY_MEMORY], sample->weight, one->stands_for);
        if (source->traits & MBD_SOURCE_LATENCY_PARTS) {
            tally_latency(&tallies[MBD_LATENCY_ISSUE], sample->issue, one->stands_for);
            tally_latency(&tallies[MBD_LATENCY_TRANSLATION], sample->translation, one->stands_for);
        }
    }
    details->saturated_share /= samples;
    details->tlb_miss_share /= samples;
    details->spacing = count >= LEAST_FOR_SPACING ? spacing : 0;
    for (int part = 0; part < MBD_LATENCY_END; part++)
        details->latencies[part] = describe_latency(&tallies[part]);
}

static uint32_t *entry_for(const grouping *sums, uint64_t key) {
    const size_t mask = sums->index.count - 1;
    size_t at = mbd_scatter(key) & mask;
    while (sums->index.items[at] && sums->groups.items[sums->index.items[at] - 1].key != key)
        at = (at + 1) & mask;
    return &sums->index.items[at];
}

static mbd_status reindex(grouping *sums, size_t size, mbd_error *error) {
    MBD_RESERVE(sums->index, size, error);
    sums->index.count = size;
    memset(sums->index.items, 0, size * sizeof *sums->index.items);
    for (size_t i = 0; i < sums->groups.count; i++)
        *entry_for(sums, sums->groups.items[i].key) = (uint32_t)i + 1;
    return MBD_OK;
}

static mbd_status add_to_group(grouping *sums, uint64_t key, const mbd_sample *sample, double cost,
                               mbd_error *error) {
    if (2 * sums->groups.count >= sums->index.count)
        MBD_TRY(reindex(sums, sums->index.count ? 4 * sums->index.count : 256, error));
    uint32_t *entry = entry_for(sums, key);
    if (!*entry) {
        MBD_APPEND(sums->groups, ((group){.key = key, .example = sample}), error);
        *entry = (uint32_t)sums->groups.count;
    }
    sums->groups.items[*entry - 1].cost += cost;
    sums->groups.items[*entry - 1].store_cost += cost * (sample->flags & MBD_SAMPLE_STORE);
    return MBD_OK;
}

static int by_group_cost(const void *first, const void *second) {
    const group *a = first;
    const group *b = second;
    return a->cost != b->cost ? MBD_ORDER(b->cost, a->cost) : MBD_ORDER(a->key, b->key);
}

/* Sorts the groups, of which it says how many to take, and leaves the grouping empty. */
static size_t take_costliest(grouping *sums, size_t most) {
    const size_t count = sums->groups.count;
    if (count)
        qsort(sums->groups.items, count, sizeof(group), by_group_cost);
    sums->groups.count = sums->index.count = 0;
    return count < most ? count : most;
}

static const mbd_named_place *place_of(const mbd_census *census, const mbd_sample *sample) {
    static const mbd_named_place nowhere = {.place = {"", "", "", 0}};
    const bool stated =
        sample->place < census->places.count && census->places.items[sample->place].place.binary;
    return stated ? &census->places.items[sample->place] : &nowhere;
}

static mbd_status describe_users(detailer *work, const mbd_kept_sample *kept, size_t count,
                                 const mbd_use *use, mbd_details *details, mbd_error *error) {
    const mbd_census *census = work->study->census;
    double all = 0;
    for (const mbd_kept_sample *one = kept; one < kept + count; one++) {
        const mbd_sample *sample = &one->sample;
        const double cost = mbd_sample_cost(&census->source, sample) * one->stands_for;
        const uint64_t line = place_of(census, sample)->key;
        all += cost;
        if (line || sample->code)
            MBD_TRY(add_to_group(&work->sites, line ? line : sample->code, sample, cost, error));
        MBD_TRY(add_to_group(&work->threads, sample->thread, sample, cost, error));
    }
    all = all > 0 ? all : 1;
    details->site_count = take_costliest(&work->sites, MBD_MAX_SITES);
    for (size_t i = 0; i < details->site_count; i++) {
        const group *site = &work->sites.groups.items[i];
        details->sites[i] = (mbd_site){place_of(census, site->example)->place, site->example->code,
                                       site->cost / all};
    }
    const size_t threads = take_costliest(&work->threads, MBD_MAX_DETAILED_THREADS);
    details->threads = calloc(threads + 1, sizeof *details->threads);
    if (!details->threads)
        return MBD_FAIL_MEMORY(error, threads * sizeof *details->threads);
    details->thread_count = threads;
    for (size_t i = 0; i < threads; i++) {
        const group *sum = &work->threads.groups.items[i];
        const uint32_t thread = sum->example->thread;
        details->threads[i] =
            (mbd_thread_use){thread, mbd_census_thread_name(census, thread),
                             sum->cost * (use->cost / all), sum->store_cost * (use->cost / all)};
    }
    return MBD_OK;
}

/* Gives details to the use of `count` ranges from `first` on. */
static mbd_status describe(detailer *work, size_t first, size_t count, mbd_use *use,
                           mbd_error *error) {
    mbd_study *study = work->study;
    const mbd_kept_sample *kept = study->kept + work->first_kept.items[first];
    const size_t kept_count = work->first_kept.items[first + count] - work->first_kept.items[first];
    if (!kept_count)
        return MBD_OK;
    mbd_details *details = &study->details.items[study->details.count++];
    *details = (mbd_details){0};
    use->details = details;
    describe_accesses(&study->census->source, kept, kept_count, details);
    return describe_users(work, kept, kept_count, use, details, error);
}

static mbd_status sort_kept(detailer *work, mbd_error *error) {
    mbd_study *study = work->study;
    const mbd_census *census = study->census;
    MBD_TRY(mbd_pages_allocate((int64_t)((census->kept_count + 1) * sizeof *study->kept),
                               &study->kept_pages, error));
    study->kept = (mbd_kept_sample *)study->kept_pages->data;
    MBD_RESERVE(work->first_kept, study->ranges.count + 2, error);
    size_t *first = work->first_kept.items;
    memset(first, 0, (study->ranges.count + 2) * sizeof *first);
    for (size_t i = 0; i < census->kept_count; i++)
        first[study->range_of.items[census->kept[i].cell] + 2]++;
    for (size_t i = 2; i < study->ranges.count + 2; i++)
        first[i] += first[i - 1];
    for (const mbd_drawn_sample *drawn = census->kept; drawn < census->kept + census->kept_count;
         drawn++) {
        const uint32_t range = study->range_of.items[drawn->cell];
        const double stands_for = 0x1p32 / (census->cells[drawn->cell].keep + 1.0);
        study->kept[first[range + 1]++] =
            (mbd_kept_sample){drawn->sample, range, (float)stands_for};
    }
    return MBD_OK;
}

static void look_for_records(const detailer *work, const mbd_object *object) {
    const mbd_study *study = work->study;
    if (!object->use.details || object->use.cost_share < LEAST_FOR_RECORDS ||
        !mbd_has_pages(&object->region) || !mbd_source_shows_use(&study->census->source))
        return;
    const size_t *first = &work->first_kept.items[object->first_range];
    mbd_find_records(&study->census->source, &object->region, study->kept + *first,
                     first[object->range_count] - *first,
                     &study->details.items[object->use.details - study->details.items]);
}

static int by_object_cost(const void *first, const void *second) {
    const mbd_object *a = *(void *const *)first;
    const mbd_object *b = *(void *const *)second;
    return a->use.cost != b->use.cost ? MBD_ORDER(b->use.cost, a->use.cost) : MBD_ORDER(a, b);
}

static mbd_status describe_all(detailer *work, mbd_error *error) {
    mbd_study *study = work->study;
    MBD_TRY(sort_kept(work, error));
    MBD_RESERVE(study->details, 2 * MBD_MAX_DETAILED + 1, error);
    MBD_TRY(describe(work, 0, study->ranges.count, &study->analysis.use, error));
    for (size_t i = 0; i < study->ranked.count && i < MBD_MAX_DETAILED; i++) {
        const size_t index = (size_t)(study->ranked.items[i] - study->ranges.items);
        MBD_TRY(describe(work, index, 1, &study->ranges.items[index].use, error));
    }
    MBD_RESERVE(work->objects, study->objects.count, error);
    for (size_t i = 0; i < study->objects.count; i++)
        work->objects.items[i] = &study->objects.items[i];
    qsort(work->objects.items, study->objects.count, sizeof(void *), by_object_cost);
    for (size_t i = 0; i < study->objects.count && i < MBD_MAX_DETAILED; i++) {
        mbd_object *object = work->objects.items[i];
        if (object->range_count == 1)
            object->use.details = study->ranges.items[object->first_range].use.details;
        if (!object->use.details)
            MBD_TRY(describe(work, object->first_range, object->range_count, &object->use, error));
        look_for_records(work, object);
    }
    return MBD_OK;
}

mbd_status mbd_study_details(mbd_study *study, mbd_error *error) {
    detailer work = {.study = study};
    const mbd_status status = describe_all(&work, error);
    free(work.first_kept.items);
    free(work.objects.items);
    free(work.sites.groups.items);
    free(work.sites.index.items);
    free(work.threads.groups.items);
    free(work.threads.index.items);
    return status;
}
