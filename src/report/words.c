/* Numbers and names as words. */
#include "report/words.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>

#include "base/arith.h"

enum { SHORT_PATH = 24 }; /* bytes; of a longer one only the last part is shown */

void mbd_say(mbd_words *words, const char *format, ...) {
    const size_t room = sizeof words->text - words->length;
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(words->text + words->length, room, format, arguments);
    va_end(arguments);
    if (length >= 0 && (size_t)length < room)
        words->length += (size_t)length;
    words->text[words->length] = '\0';
}

void mbd_say_name(mbd_words *words, const char *name, size_t most) {
    char shown[sizeof words->text];
    const size_t capacity = (size_t)mbd_min(mbd_max((int64_t)most, 4) + 1, sizeof shown);
    const bool fits = mbd_printable(shown, capacity, name, strlen(name)) < capacity;
    if (!fits)
        mbd_printable(shown, capacity - 3, name, strlen(name));
    mbd_say(words, "%s%s", shown, fits ? "" : "...");
}

MBD_PRINTF(1) static mbd_word word_of(const char *format, ...) {
    mbd_word word;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(word.text, sizeof word.text, format, arguments);
    va_end(arguments);
    return word;
}

mbd_word mbd_size_word(double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; bytes >= 1023.5 && unit + 1 < MBD_COUNT(units); unit++)
        bytes /= 1024;
    return word_of("%.*f %s", unit && bytes < 99.95, bytes, units[unit]);
}

/* Neither "0%" nor "100%" is ever the result of rounding. */
mbd_word mbd_share_word(double share) {
    if (share > 0 && share < 0.001)
        return word_of("<0.1%%");
    if (share > 0.999 && share < 1 - 1e-9)
        return word_of(">99.9%%");
    return word_of("%.*g%%", share > 0.99 ? 3 : 2 - (share < 0.00995), 100 * share);
}

mbd_word mbd_count_word(double count) {
    if (count >= 1e18)
        return word_of("%.3g", count);
    const mbd_word digits = word_of("%.0f", count);
    mbd_word word = {0};
    char *out = word.text;
    for (const char *digit = digits.text; *digit; digit++) {
        *out++ = *digit;
        if (digit[1] && strlen(digit + 1) % 3 == 0)
            *out++ = ',';
    }
    return word;
}

mbd_word mbd_time_word(double seconds) {
    return seconds < 1 ? word_of("%.*f ms", seconds < 0.01, 1e3 * seconds)
                       : word_of("%.1f s", seconds);
}

const char *mbd_origin_word(const mbd_object *object) {
    static const char *const words[MBD_ORIGIN_END] = {
        "unknown", "anonymous", "heap", "stack", "file", "symbol", "allocation", "field", "blob"};
    return object->region.kind == MBD_REGION_TABLE ? "table" : words[object->region.origin];
}

const char *mbd_pattern_word(mbd_pattern pattern) {
    static const char *const words[] = {"unknown", "stride", "block", "sparse"};
    return words[pattern];
}

const char *mbd_latency_word(mbd_latency_part part) {
    static const char *const words[MBD_LATENCY_END] = {"total", "issue", "translation", "memory"};
    return words[part];
}

bool mbd_is_layout(const mbd_source *source) {
    return strcmp(source->name, "layout") == 0;
}

const char *mbd_cost_word(const mbd_source *source) {
    static const char *const words[MBD_WEIGHT_END] = {"samples", "accesses", "memory time",
                                                      "memory latency"};
    return strcmp(source->name, "lookups") == 0 ? "lookups" : words[source->weight];
}

mbd_words mbd_object_name(const mbd_object *object, size_t most) {
    const mbd_region *region = &object->region;
    mbd_words title = {0};
    if (region->origin == MBD_ORIGIN_ALLOCATION && *region->name)
        mbd_say(&title, "allocation by ");
    const bool is_long_path = region->origin == MBD_ORIGIN_FILE &&
                              strlen(region->name) > SHORT_PATH && *basename(region->name);
    if (*region->name)
        mbd_say_name(&title, is_long_path ? basename(region->name) : region->name,
                     most > title.length ? most - title.length : 0);
    else
        mbd_say(&title, "[%s]", mbd_origin_word(object));
    return title;
}

/* Says which of the object's addresses are meant, unless that is plain from its name. */
static mbd_words title_of(const mbd_object *object, uint64_t start, uint64_t end, bool is_whole,
                          size_t most) {
    const mbd_region *region = &object->region;
    mbd_words part = {0};
    if (region->kind == MBD_REGION_TABLE) {
        if (!is_whole && end - start == 1)
            mbd_say(&part, " row %" PRIu64, start);
        else if (!is_whole)
            mbd_say(&part, " rows %" PRIu64 "-%" PRIu64, start, end - 1);
    } else if (!*region->name || region->origin == MBD_ORIGIN_ANONYMOUS ||
               region->origin == MBD_ORIGIN_ALLOCATION) {
        mbd_say(&part, " at 0x%" PRIx64, start); /* many may have this name */
    } else if (start > region->start) {
        mbd_say(&part, " from +0x%" PRIx64, start - region->start);
    }
    mbd_words title = mbd_object_name(object, most > part.length ? most - part.length : 0);
    mbd_say(&title, "%s", part.text);
    return title;
}

mbd_words mbd_object_title(const mbd_object *object, size_t most) {
    return title_of(object, object->region.start, 0, true, most);
}

mbd_words mbd_range_title(const mbd_range *range, size_t most) {
    return title_of(range->object, range->start, range->end, range->object->range_count == 1, most);
}

mbd_words mbd_site_title(const mbd_site *site, size_t most) {
    const mbd_place *place = &site->place;
    mbd_words where = {0};
    if (*place->file || *place->binary) {
        mbd_say(&where, " (");
        mbd_say_name(&where, basename(*place->file ? place->file : place->binary), most / 3);
        if (*place->file && place->line)
            mbd_say(&where, ":%" PRIu32, place->line);
        mbd_say(&where, ")");
    }
    mbd_words title = {0};
    if (*place->function)
        mbd_say_name(&title, place->function, most > where.length ? most - where.length : 0);
    else
        mbd_say(&title, "0x%" PRIx64, site->code);
    mbd_say(&title, "%s", where.text);
    return title;
}
