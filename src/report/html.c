/* The page: its frame, styles and scripts from page/, the JSON that fits, and the kept samples. */
#include "report/forms.h"

#include <stdlib.h>

#include "base/dictionary.h"
#include "base/list.h"

/* Built from page/ by cmake/Embed.cmake. */
extern const unsigned char mbd_page_style[], mbd_page_body[], mbd_page_script[];

enum {
    /* A kept sample is its offset in its region (6 bytes), its region's place in the list (2), its
     * thread's (2), its time in ticks (4) and its cost as a float (4). */
    POINT_BYTES = 18,
    OFFSET_BITS = 48,
    UNLISTED = UINT16_MAX,

    MOST_LISTED = 1000,
    LARGEST_LISTED = 100, /* whatever they cost */

    /* Where each list stops. With 6.3 MB of samples, the page stays under 10 MB. */
    RANGES_END = 2200000,
    OBJECTS_END = 2700000,
    FIELDS_END = 3200000,
};

typedef struct page {
    const mbd_analysis *analysis;
    const mbd_outlook *outlook;
    mbd_json_stream json;
    MBD_LIST(const void *) sorted;
    MBD_LIST(uint16_t) place_of; /* in the page's list, by range */
    mbd_dictionary thread_places;
    size_t listed;
} page;

static int largest_range_first(const void *first, const void *second) {
    const mbd_range *a = *(const void *const *)first;
    const mbd_range *b = *(const void *const *)second;
    return a->bytes != b->bytes ? MBD_ORDER(b->bytes, a->bytes) : MBD_ORDER(a, b);
}

static int costliest_object_first(const void *first, const void *second) {
    const mbd_object *a = *(const void *const *)first;
    const mbd_object *b = *(const void *const *)second;
    if (a->use.cost != b->use.cost)
        return MBD_ORDER(b->use.cost, a->use.cost);
    return a->region.extent != b->region.extent ? MBD_ORDER(b->region.extent, a->region.extent)
                                                : MBD_ORDER(a, b);
}

static void list_range(page *work, const mbd_range *range) {
    uint16_t *place = &work->place_of.items[range - work->analysis->ranges];
    if (*place != UNLISTED || work->listed == MOST_LISTED || work->json.written >= RANGES_END)
        return;
    *place = (uint16_t)work->listed++;
    mbd_json_range(&work->json, work->analysis, range);
}

static void put_lists(page *work) {
    const mbd_analysis *analysis = work->analysis;
    const void **sorted = work->sorted.items;
    for (size_t i = 0; i < analysis->range_count; i++) {
        sorted[i] = &analysis->ranges[i];
        work->place_of.items[i] = UNLISTED;
    }
    qsort(sorted, analysis->range_count, sizeof *sorted, largest_range_first);
    mbd_json_open(&work->json, "regions", '[');
    for (size_t i = 0; i < analysis->range_count; i++) {
        list_range(work, analysis->ranked[i]);
        if (i < LARGEST_LISTED)
            list_range(work, sorted[i]);
    }
    mbd_json_close(&work->json, ']');

    for (size_t i = 0; i < analysis->object_count; i++)
        sorted[i] = &analysis->objects[i];
    qsort(sorted, analysis->object_count, sizeof *sorted, costliest_object_first);
    mbd_json_open(&work->json, "objects", '[');
    for (size_t i = 0;
         i < analysis->object_count && i < MOST_LISTED && work->json.written < OBJECTS_END; i++)
        mbd_json_object(&work->json, analysis, sorted[i]);
    mbd_json_close(&work->json, ']');
    mbd_json_fields(&work->json, analysis, FIELDS_END);
}

static uint64_t tick_of(const mbd_analysis *analysis) {
    return ((analysis->ended - analysis->began) >> 32) + 1;
}

static void put_data(page *work, const mbd_caveats *caveats) {
    const mbd_analysis *analysis = work->analysis;
    mbd_json_stream *json = &work->json;
    mbd_json_open(json, NULL, '{');
    mbd_json_overview(json, analysis, caveats);
    mbd_json_outlook(json, analysis, work->outlook);
    mbd_json_text(json, "summary", mbd_source_summary(analysis).text);
    mbd_json_text(json, "cost_name", mbd_cost_word(&analysis->source));
    mbd_json_integer(json, "tick_ns", tick_of(analysis));
    mbd_json_integer(json, "region_count", analysis->range_count);
    mbd_json_integer(json, "object_count", analysis->object_count);
    put_lists(work);
    mbd_json_close(json, '}');
}

static mbd_status number_threads(page *work, mbd_error *error) {
    const mbd_details *details = work->analysis->use.details;
    for (size_t i = 0; details && i < details->thread_count; i++) {
        uint16_t *place = mbd_dictionary_add(&work->thread_places, details->threads[i].thread,
                                             sizeof *place, error);
        if (!place)
            return MBD_ERROR_MEMORY;
        *place = (uint16_t)i;
    }
    return MBD_OK;
}

/* In the regions that are not listed, a sample's offset is the index of its region. */
static uint64_t offset_of(const page *work, const mbd_kept_sample *kept) {
    if (work->place_of.items[kept->range] == UNLISTED)
        return kept->range;
    const mbd_range *range = &work->analysis->ranges[kept->range];
    const int bits = 64 - __builtin_clzll((range->end - range->start) | 1);
    return (kept->sample.address - range->start) >> mbd_max(bits - OFFSET_BITS, 0);
}

static void put_point(const page *work, const mbd_kept_sample *kept) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const mbd_analysis *analysis = work->analysis;
    const mbd_sample *sample = &kept->sample;
    const bool timed = sample->time >= analysis->began && sample->time <= analysis->ended;
    const uint16_t *thread = mbd_dictionary_find(&work->thread_places, sample->thread);
    uint8_t bytes[POINT_BYTES];
    mbd_store_u64(bytes, offset_of(work, kept));
    mbd_store_u16(bytes + 6, work->place_of.items[kept->range]);
    mbd_store_u16(bytes + 8, thread ? *thread : UNLISTED);
    mbd_store_u32(bytes + 10,
                  timed ? (uint32_t)((sample->time - analysis->began) / tick_of(analysis)) : 0);
    mbd_store_f32(bytes + 14,
                  (float)(mbd_sample_cost(&analysis->source, sample) * kept->stands_for));
    char text[POINT_BYTES / 3 * 4];
    for (size_t i = 0; i < POINT_BYTES / 3; i++) {
        const uint32_t bits =
            (uint32_t)(bytes[3 * i] << 16 | bytes[3 * i + 1] << 8 | bytes[3 * i + 2]);
        for (size_t k = 0; k < 4; k++)
            text[4 * i + k] = digits[bits >> (18 - 6 * k) & 63];
    }
    fwrite_unlocked(text, 1, sizeof text, work->json.out);
}

static mbd_status put_page(page *work, const mbd_caveats *caveats, mbd_error *error) {
    const mbd_analysis *analysis = work->analysis;
    MBD_RESERVE(work->sorted, analysis->range_count + analysis->object_count, error);
    MBD_RESERVE(work->place_of, analysis->range_count, error);
    MBD_TRY(number_threads(work, error));
    FILE *out = work->json.out;
    fprintf(out,
            MBD_HTML_OPENING
            "<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
            "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
            "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
            "<title>membound report</title>\n<style>\n%s</style>\n%s"
            "<script id=\"data\" type=\"application/json\">\n",
            mbd_page_style, mbd_page_body);
    put_data(work, caveats);
    fputs("</script>\n<script id=\"points\" type=\"text/plain\">", out);
    for (size_t i = 0; i < analysis->kept_count; i++)
        put_point(work, &analysis->kept[i]);
    fprintf(out, "</script>\n<script>\n\"use strict\";\n%s</script>\n</html>\n", mbd_page_script);
    return MBD_OK;
}

mbd_status mbd_write_html(const mbd_analysis *analysis, const mbd_caveats *caveats,
                          const mbd_outlook *outlook, FILE *out, mbd_error *error) {
    page work = {.analysis = analysis, .outlook = outlook, .json = {.out = out, .for_page = true}};
    const mbd_status status = put_page(&work, caveats, error);
    mbd_dictionary_clear(&work.thread_places);
    free(work.sorted.items);
    free(work.place_of.items);
    return status;
}
