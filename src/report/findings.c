/* The report's sentences: what was found, whether tiering would pay, and what cannot be said. */
#include "report/words.h"

#include "base/arith.h"

enum { NAME_BYTES = 70 };

#define SIZE(bytes) mbd_size_word(bytes).text
#define SHARE(share) mbd_share_word(share).text
#define COUNT(count) mbd_count_word((double)(count)).text

static double part_of_footprint(const mbd_tiering *tiering, double bytes) {
    return tiering->footprint > 0 ? bytes / tiering->footprint : 0;
}

/* What comes before an item of a list in a sentence. */
static const char *separator(size_t index, size_t count, const char *last) {
    return !index ? "" : index + 1 < count ? ", " : last;
}

/* Returns false if no field was used. */
static bool say_fields(mbd_words *words, const mbd_analysis *analysis) {
    const mbd_object *top = NULL;
    size_t fields = 0;
    size_t unused = 0;
    double cost = 0;
    for (const mbd_object *object = analysis->objects;
         object < analysis->objects + analysis->object_count; object++) {
        if (object->region.origin != MBD_ORIGIN_FIELD)
            continue;
        fields++;
        unused += object->use.cost <= 0;
        cost += object->use.cost;
        top = top && top->use.cost >= object->use.cost ? top : object;
    }
    if (!top || cost <= 0)
        return false;
    mbd_say(words, "The most used field is %s, with %s of the %s accesses to fields.",
            mbd_object_title(top, NAME_BYTES).text, SHARE(top->use.cost / cost), COUNT(cost));
    if (unused)
        mbd_say(words, " Of %zu fields, %zu %s never used.", fields, unused,
                unused == 1 ? "was" : "were");
    return true;
}

static const char *article_of(const mbd_object *object) {
    return object->region.origin == MBD_ORIGIN_ALLOCATION && *object->region.name ? "the " : "";
}

/* The costliest range; or the hot ones of its object together, unless it has nearly all of their
 * cost, or half of it in a small part. */
static void say_costliest(mbd_words *words, const mbd_analysis *analysis) {
    const mbd_range *top = analysis->ranked[0];
    const mbd_object *object = top->object;
    double bytes = 0;
    double share = 0;
    for (size_t i = 0; i < object->range_count; i++) {
        const mbd_range *range = &analysis->ranges[object->first_range + i];
        bytes += range->hot ? range->bytes : 0;
        share += range->hot ? range->use.cost_share : 0;
    }
    const bool is_one = top->use.cost_share >= (4 * top->bytes <= bytes ? 0.5 : 0.9) * share;
    const mbd_words title =
        is_one ? mbd_range_title(top, NAME_BYTES) : mbd_object_title(object, NAME_BYTES);
    mbd_say(words, " costliest data is %s of %s%s: it takes %s of the %s",
            SIZE(is_one ? top->bytes : bytes), article_of(object), title.text,
            SHARE(is_one ? top->use.cost_share : share), mbd_cost_word(&analysis->source));
    const mbd_details *details = is_one ? top->use.details : object->use.details;
    if (details && details->site_count && details->sites[0].share >= 0.2)
        mbd_say(words, ", %s of that in %s", SHARE(details->sites[0].share),
                mbd_site_title(&details->sites[0], NAME_BYTES).text);
    mbd_say(words, ".");
}

mbd_words mbd_finding(const mbd_analysis *analysis) {
    mbd_words words = {0};
    if (analysis->use.cost <= 0) {
        mbd_say(&words, "No access was recorded%s",
                analysis->source.weight == MBD_WEIGHT_COUNT
                    ? "."
                    : ": the program may have ended at once, or spent its time asleep or in the "
                      "kernel.");
        return words;
    }
    if (say_fields(&words, analysis))
        return words;
    if (analysis->use.samples < MBD_VERDICT_SAMPLES && analysis->source.weight != MBD_WEIGHT_COUNT)
        mbd_say(&words, "On only %s sample%s, the", COUNT(analysis->use.samples),
                analysis->use.samples == 1 ? "" : "s");
    else
        mbd_say(&words, "The");
    say_costliest(&words, analysis);
    const mbd_tiering *tiering = &analysis->tiering;
    if (analysis->use.samples >= MBD_VERDICT_SAMPLES)
        mbd_say(&words, " Of %s of data, %s (%s) has half of the cost and %s (%s) has 90%%.",
                SIZE(tiering->footprint), SIZE(tiering->half_cost_bytes),
                SHARE(part_of_footprint(tiering, tiering->half_cost_bytes)),
                SIZE(tiering->most_cost_bytes),
                SHARE(part_of_footprint(tiering, tiering->most_cost_bytes)));
    return words;
}

static const mbd_object *costliest_records(const mbd_analysis *analysis) {
    const mbd_object *top = NULL;
    for (const mbd_object *object = analysis->objects;
         object < analysis->objects + analysis->object_count; object++)
        if (mbd_records_of(object) && (!top || object->use.cost > top->use.cost))
            top = object;
    return top;
}

mbd_words mbd_layout_advice(const mbd_analysis *analysis) {
    mbd_words words = {0};
    const mbd_object *object = costliest_records(analysis);
    if (!object)
        return words;
    const mbd_records *records = mbd_records_of(object);
    const size_t count = records->field_count;
    /* A mapping starts with its allocator's header, so its offsets are not the struct's. */
    const bool has_offsets = object->region.origin == MBD_ORIGIN_ALLOCATION ||
                             object->region.origin == MBD_ORIGIN_SYMBOL;
    mbd_say(&words,
            "Another layout may pay: %s%s looks like records of %u bytes, and %s of its cost "
            "is in ",
            article_of(object), mbd_object_title(object, NAME_BYTES).text, records->bytes,
            SHARE(records->cost_share));
    if (has_offsets)
        mbd_say(&words, count == 1 ? "the field at byte " : "the fields at bytes ");
    else
        mbd_say(&words, "%zu field%s", count, count == 1 ? "" : "s");
    for (size_t i = 0; has_offsets && i < count; i++)
        mbd_say(&words, "%s%u", separator(i, count, " and "), records->fields[i].offset);
    mbd_say(&words,
            ". If the costly code uses little else, storing %s apart from the rest would move less "
            "memory: see membound layout.",
            count == 1 ? "that field" : "those fields");
    return words;
}

const char *mbd_verdict_word(mbd_verdict verdict) {
    static const char *const words[] = {
        [MBD_VERDICT_TOO_FEW_SAMPLES] = "too_few_samples",
        [MBD_VERDICT_NOT_APPLICABLE] = "not_applicable",
        [MBD_VERDICT_TOO_SMALL] = "too_small",
        [MBD_VERDICT_EVEN] = "even",
        [MBD_VERDICT_COLD] = "cold",
        [MBD_VERDICT_IDLE] = "idle",
    };
    return words[verdict];
}

static void say_cold(mbd_words *words, const mbd_tiering *tiering) {
    if (tiering->cold_bytes < 1)
        mbd_say(words, "no data is cold");
    else
        mbd_say(words, "%s%s (%s of the data) is cold, with at most %s of the cost",
                tiering->verdict == MBD_VERDICT_COLD ? "" : "only ", SIZE(tiering->cold_bytes),
                SHARE(part_of_footprint(tiering, tiering->cold_bytes)), SHARE(MBD_COLD_COST_SHARE));
}

static void say_idle(mbd_words *words, const mbd_tiering *tiering) {
    if (tiering->idle_bytes > 0)
        mbd_say(words, "%s (%s) that is not cold lies", SIZE(tiering->idle_bytes),
                SHARE(part_of_footprint(tiering, tiering->idle_bytes)));
    else
        mbd_say(words, "nothing else was shown to lie");
    mbd_say(words, " idle for %s of the run or more at a stretch.", SHARE(MBD_IDLE_SHARE));
}

mbd_words mbd_verdict_reason(const mbd_analysis *analysis) {
    const mbd_tiering *tiering = &analysis->tiering;
    mbd_words words = {0};
    switch (tiering->verdict) {
    case MBD_VERDICT_TOO_FEW_SAMPLES:
        mbd_say(&words,
                "There are too few samples to say whether tiering would pay: %s, where %d are "
                "needed. Record for longer, or at a higher rate.",
                COUNT(analysis->use.samples), MBD_VERDICT_SAMPLES);
        break;
    case MBD_VERDICT_NOT_APPLICABLE:
        mbd_say(&words, "%s do not say whether tiering would pay: profile the program for that.",
                analysis->source.traits & MBD_SOURCE_FIRST_TOUCH ? "Page faults"
                                                                 : "Counts of accesses");
        break;
    case MBD_VERDICT_TOO_SMALL:
        mbd_say(&words,
                "Tiering would not pay: there is only %s of data, and under %s is not "
                "worth moving.",
                SIZE(tiering->footprint), SIZE(MBD_VERDICT_BYTES));
        break;
    case MBD_VERDICT_EVEN:
        mbd_say(&words, "Tiering would not pay, since less than %s of the data could move: ",
                SHARE(MBD_WORTH_MOVING));
        say_cold(&words, tiering);
        mbd_say(&words, ", and ");
        say_idle(&words, tiering);
        break;
    case MBD_VERDICT_COLD:
        mbd_say(&words, "Tiering would pay: ");
        say_cold(&words, tiering);
        mbd_say(&words, ", and could stay in slower memory.");
        if (tiering->idle_bytes > 0.01 * tiering->footprint) {
            mbd_say(&words, " Besides, ");
            say_idle(&words, tiering);
        }
        break;
    case MBD_VERDICT_IDLE:
        mbd_say(&words, "Tiering would pay if data moves as the program runs: ");
        say_cold(&words, tiering);
        mbd_say(&words, ", but ");
        say_idle(&words, tiering);
        break;
    }
    return words;
}

mbd_words mbd_source_summary(const mbd_analysis *analysis) {
    const mbd_source *source = &analysis->source;
    const bool counted = source->weight == MBD_WEIGHT_COUNT;
    mbd_words words = {0};
    mbd_say(&words, "Source: ");
    mbd_say_name(&words, source->name, NAME_BYTES);
    if (*source->settings) {
        mbd_say(&words, " (");
        mbd_say_name(&words, source->settings, 4 * NAME_BYTES);
        mbd_say(&words, ")");
    }
    /* A layout may count an access twice: for its field, and for its blob. */
    if (counted && !mbd_is_layout(source))
        mbd_say(&words, ", %s %s", COUNT(analysis->use.cost), mbd_cost_word(source));
    else if (!counted)
        mbd_say(&words, ", %s sample%s", COUNT(analysis->use.samples),
                analysis->use.samples == 1 ? "" : "s");
    if (!counted && source->taken > analysis->use.samples)
        mbd_say(&words, " with an address (of %s)", COUNT(source->taken));
    if (analysis->ended > analysis->began)
        mbd_say(&words, " in %s",
                mbd_time_word(1e-9 * (double)(analysis->ended - analysis->began)).text);
    if (!counted || source->lost)
        mbd_say(&words, "; %s lost", COUNT(source->lost));
    mbd_say(&words, ".");
    return words;
}

static mbd_words *new_note(mbd_caveats *caveats) {
    mbd_words *note = &caveats->notes[caveats->note_count++];
    *note = (mbd_words){0};
    return note;
}

static void note_unsupported(const mbd_analysis *analysis, mbd_caveats *caveats) {
    const mbd_source *source = &analysis->source;
    const bool timed = analysis->ended != 0 || !analysis->use.samples;
    const struct {
        bool given;
        const char *key;
        const char *words;
    } analyses[] = {
        {source->traits & MBD_SOURCE_LEVELS, "levels", "cache levels"},
        {source->weight == MBD_WEIGHT_LATENCY, "latency", "latencies"},
        {source->traits & MBD_SOURCE_LATENCY_PARTS, "latency_parts",
         source->weight == MBD_WEIGHT_LATENCY ? "issue and translation latencies" : NULL},
        {source->traits & MBD_SOURCE_STORES, "stores", "stores"},
        {timed, "idle", "idle periods"},
        {!(source->traits & MBD_SOURCE_UNTIMED), "patterns", "patterns"},
    };
    const char *lacking[MBD_COUNT(analyses)];
    size_t count = 0;
    for (size_t i = 0; i < MBD_COUNT(analyses); i++) {
        if (analyses[i].given)
            continue;
        caveats->unsupported[caveats->unsupported_count++] = analyses[i].key;
        if (analyses[i].words)
            lacking[count++] = analyses[i].words;
    }
    mbd_words *note = count ? new_note(caveats) : NULL;
    for (size_t i = 0; i < count; i++)
        mbd_say(note, "%s%s%s", i ? separator(i, count, " or ") : "This source cannot show ",
                lacking[i], i + 1 < count ? "" : ".");
}

static void note_source(const mbd_source *source, mbd_caveats *caveats) {
    if (source->weight == MBD_WEIGHT_TIME)
        mbd_say(new_note(caveats),
                "Memory time is CPU time at instructions that access memory, cache hits included, "
                "so it is an upper bound on what DRAM costs. What the kernel touches is not seen.");
    if (source->traits & MBD_SOURCE_MISSES_ONLY)
        mbd_say(new_note(caveats), "Accesses that are served quickly are not sampled: data that "
                                   "stays in the nearest cache looks unused.");
    if (source->traits & MBD_SOURCE_IMPORTED) {
        mbd_say(new_note(caveats), "perf does not record when memory is unmapped, so data that was "
                                   "freed may look idle.");
        return;
    }
    static const char *const untried[][2] = {
        {"spe", "Arm SPE"}, {"pebs", "Intel PEBS"}, {"ibs", "AMD IBS"}};
    for (size_t i = 0; i < MBD_COUNT(untried); i++)
        if (strcmp(source->name, untried[i][0]) == 0)
            mbd_say(new_note(caveats),
                    "membound's own sampling with %s has not been run on real hardware.",
                    untried[i][1]);
    if (strcmp(source->name, "lookups") == 0)
        mbd_say(new_note(caveats), "Regions are runs of rows. For hot rows that lie scattered, "
                                   "membound cache gives the hit rate of each size of cache.");
}

void mbd_find_caveats(const mbd_analysis *analysis, bool cut_short, mbd_caveats *caveats) {
    const mbd_source *source = &analysis->source;
    caveats->unsupported_count = caveats->note_count = 0;
    if (cut_short)
        mbd_say(new_note(caveats), "The recording was not finished; it was read up to the cut.");
    if (source->lost)
        mbd_say(new_note(caveats), "Some samples were lost, so costs may be skewed, and data may "
                                   "look idle while it was in use.");
    note_unsupported(analysis, caveats);
    note_source(source, caveats);
    if (analysis->use.samples >= MBD_VERDICT_SAMPLES && analysis->active_share > 0 &&
        analysis->active_share < 0.9 && source->weight != MBD_WEIGHT_COUNT)
        mbd_say(new_note(caveats),
                "For %s of the time there were next to no samples, as when a program sleeps or "
                "runs in the kernel. Idle periods leave that time out.",
                SHARE(1 - analysis->active_share));
    if (analysis->tiering.unknown_bytes > 0.1 * analysis->tiering.footprint)
        mbd_say(new_note(caveats),
                "Another %s was mapped but never sampled. The trace does not say whether it was in "
                "RAM, so it is not counted as data that could move.",
                SIZE(analysis->tiering.unknown_bytes));
    if (analysis->kept_count < analysis->use.samples)
        mbd_say(new_note(caveats),
                "Heat maps, latencies, code and threads are estimated from %s samples chosen at "
                "random. Costs, levels, patterns and idle periods use them all.",
                COUNT(analysis->kept_count));
}
