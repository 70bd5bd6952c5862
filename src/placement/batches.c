#include "placement/batches.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/ids.h"
#include "base/list.h"
#include "base/options.h"

enum { USUAL_BATCH = 4096, LOOKUPS_BETWEEN_REPORTS = 1 << 16 };

mbd_status mbd_lookups_read(const mbd_lookups *given, mbd_lookups *lookups, mbd_error *error) {
    if (!given)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "lookups is NULL");
    *lookups = (mbd_lookups)MBD_LOOKUPS_INIT;
    MBD_READ_OPTIONS(*lookups, given, error);
    lookups->size = sizeof *lookups;
    if (lookups->batch < 0)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "a batch cannot have %" PRId64 " lookups",
                        lookups->batch);
    if (lookups->trace)
        return MBD_OK;
    const mbd_ids ids = lookups->ids;
    if (lookups->table)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the table '%s' is named, but ids have no tables: only a trace does",
                        lookups->table);
    if ((ids.format != MBD_I32 && ids.format != MBD_I64) || ids.count < 0 ||
        (ids.count && !ids.data))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "lookups need a trace, or ids of i32 or i64");
    return MBD_OK;
}

mbd_status mbd_batches_open(mbd_batches *batches, const mbd_lookups *lookups, mbd_error *error) {
    *batches = (mbd_batches){.source = *lookups};
    if (!lookups->batch)
        batches->source.batch = lookups->trace ? USUAL_BATCH : 1;
    return lookups->trace ? mbd_trace_reader_open(lookups->trace, &batches->reader, error) : MBD_OK;
}

static mbd_status add_row(mbd_batches *batches, int64_t row, mbd_error *error) {
    MBD_TRY(mbd_list_reserve(&batches->rows, &batches->room, (size_t)batches->count + 1, sizeof row,
                             error));
    batches->rows[batches->count++] = row;
    return MBD_OK;
}

static mbd_status take_ids(mbd_batches *batches, mbd_error *error) {
    const mbd_lookups *source = &batches->source;
    const mbd_ids ids = source->ids;
    for (; batches->count < source->batch && batches->position < ids.count; batches->position++) {
        const int64_t id = mbd_id_at(ids, batches->position);
        if (source->has_padding && id == source->padding_id)
            continue;
        if (id < 0)
            return MBD_FAIL(error, MBD_ERROR_INDEX,
                            "id %" PRId64 " at position %" PRId64
                            " is no row, and is not the padding id",
                            id, batches->position);
        if (source->rows && id >= source->rows)
            return MBD_FAIL(error, MBD_ERROR_INDEX,
                            "id %" PRId64 " at position %" PRId64
                            " is outside the table, whose %" PRId64 " rows are counted from 0",
                            id, batches->position, source->rows);
        MBD_TRY(add_row(batches, id, error));
    }
    return MBD_OK;
}

/* A table that was recorded twice, or by several processes, is several regions that are alike. */
static mbd_status is_wanted(mbd_batches *batches, const mbd_region *region, bool *wanted,
                            mbd_error *error) {
    const mbd_lookups *source = &batches->source;
    const mbd_region *chosen = batches->table;
    *wanted = region && region == chosen;
    if (*wanted || !region || region->kind != MBD_REGION_TABLE)
        return MBD_OK;
    if ((source->table && strcmp(region->name, source->table) != 0) ||
        (source->rows && region->extent != (uint64_t)source->rows)) {
        if (!batches->passed_over || (source->table && strcmp(region->name, source->table) == 0))
            batches->passed_over = region;
        return MBD_OK;
    }
    if (chosen && strcmp(region->name, chosen->name) != 0)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "%s has lookups in several tables, such as '%s' and '%s': name one",
                        source->trace, chosen->name, region->name);
    if (chosen && region->extent != chosen->extent)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "%s has two tables named '%s', of %" PRIu64 " and %" PRIu64 " rows",
                        source->trace, region->name, chosen->extent, region->extent);
    batches->table = region;
    *wanted = true;
    return MBD_OK;
}

static mbd_status check_found(const mbd_batches *batches, mbd_error *error) {
    const mbd_lookups *source = &batches->source;
    const mbd_region *other = batches->passed_over;
    if (batches->table || !other)
        return MBD_OK;
    if (source->table && strcmp(source->table, other->name) != 0)
        return MBD_FAIL(error, MBD_ERROR_NOT_FOUND,
                        "%s has no lookups in a table named '%s', but has some in '%s'",
                        source->trace, source->table, other->name);
    return MBD_FAIL(error, MBD_ERROR_NOT_FOUND,
                    "%s was recorded on another table: '%s' has %" PRIu64
                    " rows, and this one has %" PRId64,
                    source->trace, other->name, other->extent, source->rows);
}

static mbd_status take_samples(mbd_batches *batches, mbd_error *error) {
    mbd_sample first = {0};
    for (; batches->count < batches->source.batch; batches->sample_at++) {
        if (batches->sample_at == batches->sample_count) {
            batches->sample_at = 0;
            MBD_TRY(mbd_trace_reader_next(batches->reader, batches->samples, MBD_SAMPLES_AT_ONCE,
                                          &batches->sample_count, error));
            if (batches->sample_count == 0)
                return check_found(batches, error);
        }
        const mbd_sample *sample = &batches->samples[batches->sample_at];
        bool wanted = false;
        MBD_TRY(is_wanted(batches, mbd_trace_reader_region(batches->reader, sample->region),
                          &wanted, error));
        if (!wanted)
            continue;
        if (batches->count == 0)
            first = *sample;
        if (sample->time != first.time || sample->thread != first.thread)
            break;
        MBD_TRY(add_row(batches, (int64_t)sample->address, error));
    }
    return MBD_OK;
}

mbd_status mbd_batches_next(mbd_batches *batches, mbd_error *error) {
    const mbd_progress progress = batches->source.progress;
    if (progress.report && batches->done - batches->reported >= LOOKUPS_BETWEEN_REPORTS) {
        batches->reported = batches->done;
        if (!progress.report(progress.context, (uint64_t)batches->done, (uint64_t)batches->total))
            return MBD_FAIL(error, MBD_ERROR_CANCELLED, "reading the lookups was cancelled");
    }
    batches->count = 0;
    MBD_TRY((batches->reader ? take_samples : take_ids)(batches, error));
    batches->done += batches->count;
    return MBD_OK;
}

void mbd_batches_close(mbd_batches *batches) {
    mbd_trace_reader_close(batches->reader);
    free(batches->rows);
}
