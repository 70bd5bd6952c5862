/* Walking one table's lookups a batch at a time, whether they are in a trace or are ids. */
#ifndef MBD_PLACEMENT_BATCHES_H
#define MBD_PLACEMENT_BATCHES_H

#include <membound/placement.h>
#include <membound/trace.h>

enum { MBD_SAMPLES_AT_ONCE = 256 };

typedef struct mbd_batches {
    int64_t *rows; /* of the current batch, which the caller may reorder */
    int64_t count; /* 0 at the end */
    int64_t total; /* for progress: how many lookups there will be, if the caller knows */
    int64_t done;
    const mbd_region *table;  /* the trace's, from its first lookup on */
    mbd_trace_reader *reader; /* NULL for ids */

    mbd_lookups source;
    size_t room;
    int64_t position; /* among the ids */
    int64_t reported;
    const mbd_region *passed_over; /* some table that does not fit */
    size_t sample_at;
    size_t sample_count;
    mbd_sample samples[MBD_SAMPLES_AT_ONCE];
} mbd_batches;

/* Reads the caller's options, and checks them. */
mbd_status mbd_lookups_read(const mbd_lookups *given, mbd_lookups *lookups, mbd_error *error);

/* Close it even if this fails. */
mbd_status mbd_batches_open(mbd_batches *batches, const mbd_lookups *lookups, mbd_error *error);
mbd_status mbd_batches_next(mbd_batches *batches, mbd_error *error);
void mbd_batches_close(mbd_batches *batches);

#endif
