/* What a trace states about its source, its regions, its code and its threads. */
#include "analysis/census.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/dictionary.h"
#include "base/search.h"

/* Addresses in no region go by zones, each with its own width of cell, so that stray addresses do
 * not blur the rest: of 64 GiB below 2^48, and as many again for all that lies above. */
enum { ZONE_BITS = 12, ZONES = 2 << ZONE_BITS, LOW_ADDRESS_BITS = 48, MOST_THREAD_NAMES = 1 << 18 };

static void free_text(const char *text) {
    free((char *)text);
}

static mbd_status replace_text(const char **held, const char *text, mbd_error *error) {
    char *copy = strndup(text ? text : "", MBD_MAX_REGION_NAME);
    if (!copy)
        return MBD_FAIL_MEMORY(error, MBD_MAX_REGION_NAME);
    free_text(*held);
    *held = copy;
    return MBD_OK;
}

mbd_status mbd_census_check_open(const mbd_census *census, mbd_error *error) {
    return census->closed ? MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the analysis is already finished")
                          : MBD_OK;
}

static mbd_status take_source(void *context, const mbd_source *source, mbd_error *error) {
    MBD_TRY(mbd_census_check_open(context, error));
    mbd_source *held = &((mbd_census *)context)->source;
    if (source->weight >= MBD_WEIGHT_END)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the source has no known kind of weight: %d",
                        source->weight);
    const mbd_source before = *held;
    *held = *source;
    held->name = before.name;
    held->settings = before.settings;
    held->command = before.command;
    MBD_TRY(replace_text(&held->name, source->name, error));
    MBD_TRY(replace_text(&held->settings, source->settings, error));
    return replace_text(&held->command, source->command, error);
}

mbd_status mbd_check_number(const char *what, uint32_t number, mbd_error *error) {
    if (number >= 1 && number <= MBD_MAX_REGIONS)
        return MBD_OK;
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%s are numbered from 1 to %d, not %" PRIu32, what,
                    MBD_MAX_REGIONS, number);
}

static mbd_status add_subject(mbd_census *census, uint32_t key, unsigned shift, mbd_error *error) {
    const mbd_subject added = {
        .number = key <= MBD_MAX_REGIONS ? key : 0, .shift = shift, .lowest = UINT64_MAX};
    MBD_APPEND(census->subjects, added, error);
    census->subject_of[key] = (uint32_t)census->subjects.count;
    return MBD_OK;
}

static mbd_status take_region(void *context, uint32_t number, const mbd_region *region,
                              mbd_error *error) {
    mbd_census *census = context;
    MBD_TRY(mbd_census_check_open(census, error));
    MBD_TRY(mbd_check_number("regions", number, error));
    if (!census->subject_of[number])
        MBD_TRY(add_subject(census, number, mbd_has_pages(region) ? MBD_PAGE_SHIFT : 0, error));
    mbd_region *held = &census->subjects.items[census->subject_of[number] - 1].region;
    const char *name = held->name;
    *held = *region;
    held->name = name;
    if (held->origin >= MBD_ORIGIN_END)
        held->origin = MBD_ORIGIN_UNKNOWN;
    return replace_text(&held->name, region->name, error);
}

mbd_status mbd_fail_unstated(const mbd_sample *sample, mbd_error *error) {
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                    "a sample lies in region %" PRIu32 ", which has not been stated",
                    sample->region);
}

mbd_status mbd_census_zone(mbd_census *census, const mbd_sample *sample, uint32_t *subject,
                           mbd_error *error) {
    if (sample->region)
        return mbd_fail_unstated(sample, error);
    const uint64_t zone = sample->address >> LOW_ADDRESS_BITS
                              ? ZONES / 2 + (sample->address >> (64 - ZONE_BITS))
                              : sample->address >> (LOW_ADDRESS_BITS - ZONE_BITS);
    const uint32_t key = MBD_MAX_REGIONS + 1 + (uint32_t)zone;
    if (!census->subject_of[key])
        MBD_TRY(add_subject(census, key, MBD_PAGE_SHIFT, error));
    *subject = census->subject_of[key] - 1;
    return MBD_OK;
}

static mbd_status take_place(void *context, uint32_t number, const mbd_place *place,
                             mbd_error *error) {
    mbd_census *census = context;
    MBD_TRY(mbd_census_check_open(census, error));
    MBD_TRY(mbd_check_number("places", number, error));
    MBD_RESERVE(census->places, (size_t)number + 1, error);
    while (census->places.count <= number)
        census->places.items[census->places.count++] = (mbd_named_place){0};
    mbd_named_place *named = &census->places.items[number];
    mbd_place *held = &named->place;
    held->line = place->line;
    MBD_TRY(replace_text(&held->function, place->function, error));
    MBD_TRY(replace_text(&held->file, place->file, error));
    MBD_TRY(replace_text(&held->binary, place->binary, error));
    const uint64_t key = mbd_mix_text(mbd_mix_text(held->line, held->function), held->file);
    named->key = *held->function || held->line ? mbd_mix_text(key, held->binary) : 0;
    return MBD_OK;
}

/* Of the names that a thread has had, the last is kept. */
static mbd_status take_thread(void *context, uint32_t thread, const char *name, mbd_error *error) {
    mbd_census *census = context;
    MBD_TRY(mbd_census_check_open(census, error));
    if (census->threads.count == MOST_THREAD_NAMES)
        return MBD_OK;
    mbd_thread_name named = {.thread = thread, .order = (uint32_t)census->threads.count};
    (void)snprintf(named.name, sizeof named.name, "%s", name ? name : "");
    MBD_APPEND(census->threads, named, error);
    return MBD_OK;
}

static int by_thread_then_newest(const void *first, const void *second) {
    const mbd_thread_name *a = first;
    const mbd_thread_name *b = second;
    return a->thread != b->thread ? MBD_ORDER(a->thread, b->thread) : MBD_ORDER(b->order, a->order);
}

const char *mbd_census_thread_name(const mbd_census *census, uint32_t thread) {
    const mbd_thread_name *names = census->threads.items;
    size_t i = 0;
    MBD_SEARCH(i, census->threads.count, names[i].thread < thread);
    return i < census->threads.count && names[i].thread == thread ? names[i].name : "";
}

mbd_status mbd_census_start(mbd_census *census, mbd_error *error) {
    census->subject_of = calloc(MBD_MAX_REGIONS + 1 + ZONES, sizeof *census->subject_of);
    if (!census->subject_of)
        return MBD_FAIL_MEMORY(error, MBD_MAX_REGIONS * sizeof *census->subject_of);
    MBD_TRY(mbd_pages_allocate(MBD_MAX_KEPT_SAMPLES * sizeof *census->kept, &census->kept_pages,
                               error));
    census->kept = (mbd_drawn_sample *)census->kept_pages->data;
    MBD_TRY(mbd_census_grow(census, error));
    return take_source(census, &(mbd_source){0}, error);
}

mbd_sink mbd_census_sink(mbd_census *census) {
    return (mbd_sink){census, take_source, take_region, take_place, take_thread, mbd_census_count};
}

void mbd_census_close(mbd_census *census) {
    /* A sample with no time could lie in any gap. */
    if (census->untimed > census->samples / 100)
        memset(census->timeline.samples, 0, sizeof census->timeline.samples);
    mbd_renumbering renumbering;
    mbd_timeline_close(&census->timeline, &renumbering);
    mbd_census_renumber(census, &renumbering);
    mbd_census_sift(census);
    if (census->threads.count)
        qsort(census->threads.items, census->threads.count, sizeof *census->threads.items,
              by_thread_then_newest);
    census->closed = true;
}

void mbd_census_free(mbd_census *census) {
    free_text(census->source.name);
    free_text(census->source.settings);
    free_text(census->source.command);
    for (size_t i = 0; i < census->subjects.count; i++)
        free_text(census->subjects.items[i].region.name);
    for (size_t i = 0; i < census->places.count; i++) {
        free_text(census->places.items[i].place.function);
        free_text(census->places.items[i].place.file);
        free_text(census->places.items[i].place.binary);
    }
    free(census->subject_of);
    free(census->subjects.items);
    free(census->places.items);
    free(census->threads.items);
    if (census->cell_pages)
        mbd_owner_release(&census->cell_pages->owner);
    if (census->kept_pages)
        mbd_owner_release(&census->kept_pages->owner);
}
