#include "report/forms.h"

#include <math.h>

enum {
    FORMAT_VERSION = 1,
    WHOLE = 0,
    ROUGH = 4,
    EXACT = 12, /* digits, so that a million shares still add up */
    TITLE_BYTES = 200,
    THREADS_OF_A_PART = 8,
};

static void put_latency(mbd_json_stream *json, const char *key, const mbd_latency *latency) {
    if (latency->samples <= 0) {
        mbd_json_null(json, key);
        return;
    }
    mbd_json_open(json, key, '{');
    mbd_json_real(json, "mean", latency->mean, 6);
    mbd_json_real(json, "median", latency->median, WHOLE);
    mbd_json_real(json, "p90", latency->p90, WHOLE);
    mbd_json_real(json, "p99", latency->p99, WHOLE);
    int bins = MBD_LATENCY_BINS;
    while (bins && latency->shares[bins - 1] <= 0)
        bins--;
    mbd_json_open(json, "shares", '[');
    for (int bin = 0; bin < bins; bin++)
        mbd_json_real(json, NULL, latency->shares[bin], ROUGH);
    mbd_json_close(json, ']');
    mbd_json_close(json, '}');
}

static void put_site(mbd_json_stream *json, const mbd_site *site) {
    mbd_json_open(json, NULL, '{');
    if (json->for_page) {
        mbd_json_text(json, "title", mbd_site_title(site, TITLE_BYTES).text);
    } else {
        mbd_json_text(json, "function", site->place.function);
        mbd_json_text(json, "file", site->place.file);
        mbd_json_integer(json, "line", site->place.line);
        mbd_json_text(json, "binary", site->place.binary);
        mbd_json_address(json, "ip", site->code);
    }
    mbd_json_real(json, "share", site->share, 6);
    mbd_json_close(json, '}');
}

static void put_counts(mbd_json_stream *json, double cost, double store_cost) {
    mbd_json_real(json, "reads", fmax(cost - store_cost, 0), WHOLE);
    mbd_json_real(json, "writes", store_cost, WHOLE);
}

/* A field's threads have counts, and others' have costs. */
static void put_threads(mbd_json_stream *json, const mbd_details *details, size_t most,
                        bool of_field) {
    mbd_json_open(json, "threads", '[');
    for (size_t i = 0; details && i < details->thread_count && i < most; i++) {
        const mbd_thread_use *thread = &details->threads[i];
        mbd_json_open(json, NULL, '{');
        mbd_json_integer(json, "tid", thread->thread);
        mbd_json_text(json, "name", thread->name);
        if (of_field)
            put_counts(json, thread->cost, thread->store_cost);
        else
            mbd_json_real(json, "cost", thread->cost, WHOLE);
        mbd_json_close(json, '}');
    }
    mbd_json_close(json, ']');
}

static void put_levels(mbd_json_stream *json, const mbd_source *source, const mbd_use *use) {
    if (!(source->traits & MBD_SOURCE_LEVELS)) {
        mbd_json_null(json, "levels");
        return;
    }
    mbd_json_open(json, "levels", '{');
    for (uint32_t i = 1; i <= MBD_LEVEL_END; i++) {
        const uint32_t level = i % MBD_LEVEL_END;
        if (use->levels[level])
            mbd_json_integer(json, level ? mbd_level_name(level) : "unknown", use->levels[level]);
    }
    mbd_json_close(json, '}');
}

/* What the whole run has in common with its parts. */
static void put_accesses(mbd_json_stream *json, const mbd_source *source, const mbd_use *use,
                         size_t most_threads) {
    const mbd_details *details = use->details;
    mbd_json_integer(json, "samples", use->samples);
    mbd_json_real(json, "cost", use->cost, WHOLE);
    mbd_json_real(json, "store_cost",
                  source->traits & MBD_SOURCE_STORES || use->store_cost > 0 ? use->store_cost : NAN,
                  WHOLE);
    put_levels(json, source, use);
    if (details && details->latencies[MBD_LATENCY_TOTAL].samples > 0) {
        mbd_json_open(json, "latency", '{');
        for (mbd_latency_part part = 0; part < MBD_LATENCY_END; part++)
            put_latency(json, mbd_latency_word(part), &details->latencies[part]);
        mbd_json_real(json, "saturated_share", details->saturated_share, ROUGH);
        mbd_json_close(json, '}');
    } else {
        mbd_json_null(json, "latency");
    }
    mbd_json_real(json, "tlb_miss_share",
                  details && source->traits & MBD_SOURCE_LEVELS ? details->tlb_miss_share : NAN,
                  ROUGH);
    mbd_json_open(json, "sites", '[');
    for (size_t i = 0; details && i < details->site_count; i++)
        put_site(json, &details->sites[i]);
    mbd_json_close(json, ']');
    put_threads(json, details, most_threads, false);
}

static void put_part(mbd_json_stream *json, const mbd_analysis *analysis, const mbd_use *use,
                     double bytes) {
    mbd_json_real(json, "cost_share", use->cost_share, EXACT);
    mbd_json_real(json, "cost_share_most", use->cost_share_most, EXACT);
    mbd_json_real(json, "density", bytes > 0 ? use->cost_share / bytes * 0x1p20 : 0, 6);
    mbd_json_real(json, "longest_idle_share", use->has_idle_share ? use->longest_idle_share : NAN,
                  6);
    mbd_json_flag(json, "idle", mbd_use_is_idle(use));
    const bool has_period = use->has_idle_share && use->longest_idle_share > 0;
    mbd_json_real(json, "idle_from_ns",
                  has_period ? (double)(use->idle_from - analysis->began) : NAN, WHOLE);
    mbd_json_real(json, "idle_until_ns",
                  has_period ? (double)(use->idle_until - analysis->began) : NAN, WHOLE);
    put_accesses(json, &analysis->source, use, THREADS_OF_A_PART);
}

static void put_identity(mbd_json_stream *json, const mbd_object *object, const char *title,
                         uint64_t start, uint64_t end) {
    mbd_json_text(json, "title", title);
    mbd_json_text(json, "name", object->region.name);
    mbd_json_text(json, "origin", mbd_origin_word(object));
    mbd_json_integer(json, "process", object->region.process);
    mbd_json_address(json, "start", start);
    mbd_json_address(json, "end", end);
}

static void put_sizes(mbd_json_stream *json, const mbd_object *object, double bytes,
                      double resident_bytes) {
    mbd_json_real(json, "bytes", bytes, WHOLE);
    mbd_json_real(json, "resident_bytes", object->has_resident ? resident_bytes : NAN, WHOLE);
}

void mbd_json_range(mbd_json_stream *json, const mbd_analysis *analysis, const mbd_range *range) {
    mbd_json_open(json, NULL, '{');
    put_identity(json, range->object, mbd_range_title(range, TITLE_BYTES).text, range->start,
                 range->end);
    mbd_json_integer(json, "object", (uint64_t)(range->object - analysis->objects));
    put_sizes(json, range->object, range->bytes, range->resident_bytes);
    mbd_json_flag(json, "hot", range->hot);
    mbd_json_text(json, "pattern", mbd_pattern_word(range->pattern));
    mbd_json_real(json, "direction",
                  range->pattern == MBD_PATTERN_STRIDE ? range->direction + 0.0 : NAN, WHOLE);
    if (range->use.details && range->use.details->spacing)
        mbd_json_integer(json, "spacing", range->use.details->spacing);
    else
        mbd_json_null(json, "spacing");
    put_part(json, analysis, &range->use, range->bytes);
    mbd_json_close(json, '}');
}

static void put_records(mbd_json_stream *json, const mbd_records *records) {
    if (!records) {
        mbd_json_null(json, "records");
        return;
    }
    mbd_json_open(json, "records", '{');
    mbd_json_integer(json, "bytes", records->bytes);
    mbd_json_open(json, "fields", '[');
    for (size_t i = 0; i < records->field_count; i++) {
        mbd_json_open(json, NULL, '{');
        mbd_json_integer(json, "offset", records->fields[i].offset);
        mbd_json_real(json, "cost_share", records->fields[i].cost_share, ROUGH);
        mbd_json_close(json, '}');
    }
    mbd_json_close(json, ']');
    mbd_json_close(json, '}');
}

void mbd_json_object(mbd_json_stream *json, const mbd_analysis *analysis,
                     const mbd_object *object) {
    const mbd_region *region = &object->region;
    mbd_json_open(json, NULL, '{');
    put_identity(json, object, mbd_object_title(object, TITLE_BYTES).text, region->start,
                 region->start + region->extent);
    mbd_json_integer(json, "object", (uint64_t)(object - analysis->objects));
    mbd_json_real(json, "parent",
                  object->parent ? (double)(object->parent - analysis->objects) : NAN, WHOLE);
    const double bytes = (double)region->extent * fmax(1, (double)region->unit_bytes);
    put_sizes(json, object, bytes, object->resident_bytes);
    mbd_json_real(json, "life_share", object->life_share, 6);
    put_records(json, mbd_records_of(object));
    put_part(json, analysis, &object->use, bytes);
    mbd_json_close(json, '}');
}

void mbd_json_fields(mbd_json_stream *json, const mbd_analysis *analysis, size_t most_bytes) {
    mbd_json_open(json, "fields", '[');
    for (size_t i = 0; i < analysis->object_count && json->written < most_bytes; i++) {
        const mbd_object *field = &analysis->objects[i];
        if (field->region.origin != MBD_ORIGIN_FIELD)
            continue;
        mbd_json_open(json, NULL, '{');
        mbd_json_text(json, "name", field->region.name);
        put_counts(json, field->use.cost, field->use.store_cost);
        put_threads(json, field->use.details, json->for_page ? THREADS_OF_A_PART : SIZE_MAX, true);
        mbd_json_close(json, '}');
    }
    mbd_json_close(json, ']');
}

static void put_tiering(mbd_json_stream *json, const mbd_analysis *analysis) {
    const mbd_tiering *tiering = &analysis->tiering;
    mbd_json_open(json, "tiering", '{');
    if (tiering->verdict <= MBD_VERDICT_NOT_APPLICABLE)
        mbd_json_null(json, "pays");
    else
        mbd_json_flag(json, "pays", tiering->verdict >= MBD_VERDICT_COLD);
    mbd_json_text(json, "verdict", mbd_verdict_word(tiering->verdict));
    mbd_json_text(json, "reason", mbd_verdict_reason(analysis).text);
    mbd_json_real(json, "footprint_bytes", tiering->footprint, WHOLE);
    mbd_json_real(json, "hot_bytes", tiering->hot_bytes, WHOLE);
    mbd_json_real(json, "cold_bytes", tiering->cold_bytes, WHOLE);
    mbd_json_real(json, "idle_bytes", tiering->idle_bytes, WHOLE);
    mbd_json_real(json, "unsampled_bytes", tiering->unsampled_bytes, WHOLE);
    mbd_json_real(json, "unsampled_cost_share", tiering->unsampled_cost, 6);
    mbd_json_real(json, "unknown_bytes", tiering->unknown_bytes, WHOLE);
    mbd_json_close(json, '}');

    mbd_json_open(json, "concentration", '{');
    mbd_json_real(json, "half_cost_bytes", tiering->half_cost_bytes, WHOLE);
    mbd_json_real(json, "most_cost_bytes", tiering->most_cost_bytes, WHOLE);
    mbd_json_open(json, "curve", '[');
    for (size_t i = 0; i < analysis->curve_count; i++) {
        mbd_json_open(json, NULL, '[');
        mbd_json_real(json, NULL, analysis->curve[i].bytes, WHOLE);
        mbd_json_real(json, NULL, analysis->curve[i].cost_share, 6);
        mbd_json_close(json, ']');
    }
    mbd_json_close(json, ']');
    mbd_json_close(json, '}');
}

void mbd_json_overview(mbd_json_stream *json, const mbd_analysis *analysis,
                       const mbd_caveats *caveats) {
    static const char *const weights[MBD_WEIGHT_END] = {"none", "count", "time", "latency"};
    const mbd_source *source = &analysis->source;
    mbd_json_integer(json, "version", FORMAT_VERSION);
    mbd_json_text(json, "finding", mbd_finding(analysis).text);
    const mbd_words advice = mbd_layout_advice(analysis);
    if (advice.length)
        mbd_json_text(json, "layout_advice", advice.text);
    else
        mbd_json_null(json, "layout_advice");
    mbd_json_text(json, "source", source->name);
    mbd_json_text(json, "settings", source->settings);
    mbd_json_text(json, "command", source->command);
    mbd_json_text(json, "weight", weights[source->weight]);
    mbd_json_integer(json, "taken", source->taken);
    mbd_json_integer(json, "lost", source->lost);
    mbd_json_integer(json, "kept", analysis->kept_count);
    mbd_json_integer(json, "began_ns", analysis->began);
    mbd_json_integer(json, "duration_ns", analysis->ended - analysis->began);
    mbd_json_real(json, "active_share", analysis->ended ? analysis->active_share : NAN, ROUGH);
    put_accesses(json, source, &analysis->use, SIZE_MAX);
    mbd_json_open(json, "unsupported", '[');
    for (size_t i = 0; i < caveats->unsupported_count; i++)
        mbd_json_text(json, NULL, caveats->unsupported[i]);
    mbd_json_close(json, ']');
    mbd_json_open(json, "notes", '[');
    for (size_t i = 0; i < caveats->note_count; i++)
        mbd_json_text(json, NULL, caveats->notes[i].text);
    mbd_json_close(json, ']');
    put_tiering(json, analysis);
}

void mbd_write_json(const mbd_analysis *analysis, const mbd_caveats *caveats,
                    const mbd_outlook *outlook, FILE *out) {
    mbd_json_stream json = {.out = out};
    mbd_json_open(&json, NULL, '{');
    mbd_json_overview(&json, analysis, caveats);
    mbd_json_outlook(&json, analysis, outlook);
    mbd_json_open(&json, "regions", '[');
    for (size_t i = 0; i < analysis->range_count; i++)
        mbd_json_range(&json, analysis, analysis->ranked[i]);
    mbd_json_close(&json, ']');
    mbd_json_open(&json, "objects", '[');
    for (size_t i = 0; i < analysis->object_count; i++)
        mbd_json_object(&json, analysis, &analysis->objects[i]);
    mbd_json_close(&json, ']');
    mbd_json_fields(&json, analysis, SIZE_MAX);
    mbd_json_close(&json, '}');
}
