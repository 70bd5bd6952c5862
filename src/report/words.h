/* What every form of the report says in words. All of it is printable. */
#ifndef MBD_REPORT_WORDS_H
#define MBD_REPORT_WORDS_H

#include <membound/report.h>

#include "base/error.h"

typedef struct mbd_word {
    char text[32];
} mbd_word;

/* What does not fit is left out. */
typedef struct mbd_words {
    size_t length;
    char text[1016];
} mbd_words;

MBD_PRINTF(2) void mbd_say(mbd_words *words, const char *format, ...);

/* Adds a name from a trace, in at most `most` bytes. */
void mbd_say_name(mbd_words *words, const char *name, size_t most);

mbd_word mbd_size_word(double bytes);   /* "1.5 GiB" */
mbd_word mbd_share_word(double share);  /* "93%", "4.2%" or "<0.1%" */
mbd_word mbd_count_word(double count);  /* "12,345" */
mbd_word mbd_time_word(double seconds); /* "250 ms" or "3.20 s" */

const char *mbd_origin_word(const mbd_object *object);
const char *mbd_pattern_word(mbd_pattern pattern);
const char *mbd_latency_word(mbd_latency_part part);

/* What costs are shares of, such as "latency". */
const char *mbd_cost_word(const mbd_source *source);

/* Counts of a layout's fields and blobs, rather than samples of a program's memory. */
bool mbd_is_layout(const mbd_source *source);

/* NULL unless the object looks like records. */
static inline const mbd_records *mbd_records_of(const mbd_object *object) {
    const mbd_details *details = object->use.details;
    return details && details->records.bytes ? &details->records : NULL;
}

/* These take about `most` bytes at most. */
mbd_words mbd_object_name(const mbd_object *object, size_t most); /* with no address */
mbd_words mbd_object_title(const mbd_object *object, size_t most);
mbd_words mbd_range_title(const mbd_range *range, size_t most);
mbd_words mbd_site_title(const mbd_site *site, size_t most);

/* These are in findings.c. */

mbd_words mbd_finding(const mbd_analysis *analysis);
mbd_words mbd_layout_advice(const mbd_analysis *analysis); /* empty if there is none */
mbd_words mbd_verdict_reason(const mbd_analysis *analysis);
const char *mbd_verdict_word(mbd_verdict verdict);
mbd_words mbd_source_summary(const mbd_analysis *analysis);

enum { MBD_MOST_NOTES = 12 };

/* What the reader should know before trusting the figures. */
typedef struct mbd_caveats {
    size_t unsupported_count;
    const char *unsupported[MBD_MOST_NOTES]; /* analyses, as the JSON names them */
    size_t note_count;
    mbd_words notes[MBD_MOST_NOTES];
} mbd_caveats;

void mbd_find_caveats(const mbd_analysis *analysis, bool cut_short, mbd_caveats *caveats);

#endif
