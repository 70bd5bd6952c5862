/* What the layout commands share: the struct, its extents, and its layout or header. */
#ifndef CLI_LAYOUT_JOB_H
#define CLI_LAYOUT_JOB_H

#include "help.h"
#include "job.h"

typedef struct layout_job {
    job *work;
    mbd_declaration *declaration;
    mbd_generate_options options;
    phrase name;

    /* From layout_measure. */
    mbd_layout *layout;
    const mbd_plan *plan;
    int64_t records, slots, bytes;
    int64_t *blob_bytes, *segment_starts;
} layout_job;

/* Reads the options and the struct, calls `run`, and frees what the layout job then holds. */
bool layout_run(job *work, bool (*run)(layout_job *));

bool layout_plan(layout_job *task, const char *text);

/* Sizes the blobs for the extents that were given, or else for `records`. */
bool layout_measure(layout_job *task, int64_t records);

/* The first bit in its blob of a field that has one, for one record. Records are counted with the
 * last index fastest, whatever the order of storage. */
int64_t layout_bit_of(const layout_job *task, int field, int64_t record);

/* A name from the user's header, made safe to show. */
phrase layout_name(const char *name);

/* "f32", "f16 bytesplit" or "11 bits". */
phrase layout_encoding(const mbd_plan *plan, const mbd_field *field);

/* Refuses an output that the struct was read from. */
bool layout_check_output(const layout_job *task, option_id output);

#endif
