#include "traces.h"

#include "progress.h"

#include <string.h>

bool traces_is_given(job *work, option_id id, bool *is_trace) {
    const char *path = work->given[id].text;
    *is_trace = false;
    return !path || succeeded(mbd_is_trace(path, is_trace, &work->error), &work->error);
}

bool traces_read_lookups(job *work, option_id id, mbd_lookups *lookups) {
    const option_value *given = work->given;
    *lookups = (mbd_lookups)MBD_LOOKUPS_INIT;
    lookups->progress = progress_callback();
    bool is_trace;
    if (!traces_is_given(work, id, &is_trace))
        return false;
    if (is_trace) {
        lookups->trace = given[id].text;
        lookups->table = given[OPTION_TRACED].text;
        return true;
    }
    const input *ids = job_read(work, id, MBD_I64, work->info ? work->info->rows : INT64_MAX);
    if (!ids)
        return false;
    lookups->ids = mbd_ids64(ids->values, ids->count);
    lookups->has_padding = given[OPTION_PADDING_ID].text != NULL;
    lookups->padding_id = given[OPTION_PADDING_ID].integer;
    return true;
}

bool traces_succeeded(const job *work, option_id id, mbd_status status) {
    const char *message = work->error.message;
    if (status == MBD_ERROR_INDEX && id && work->inputs[id].name)
        return FAIL("%s: %s", work->inputs[id].name, message);
    if (status == MBD_ERROR_ARGUMENT && strstr(message, "several tables"))
        return FAIL("%s with %s", message, option_specs[OPTION_TRACED].name);
    return succeeded(status, &work->error);
}

static bool preload(job *work) {
    mbd_lookups lookups;
    if (!traces_read_lookups(work, OPTION_PRELOAD, &lookups))
        return false;
    progress_start("preloading");
    const mbd_status status = mbd_table_preload_used(work->table, &lookups, &work->error);
    progress_stop();
    const bool loaded = traces_succeeded(work, OPTION_PRELOAD, status);
    input_free(&work->inputs[OPTION_PRELOAD]);

    return loaded;
}

static bool record(job *work) {
    const char *name = work->given[OPTION_TENSOR].text;
    if (!name)
        name = work->given[OPTION_FILE].text;
    mbd_error *error = &work->error;
    return succeeded(mbd_trace_create(work->given[OPTION_TRACE].text, &work->trace, error),
                     error) &&
           succeeded(mbd_table_record(work->table, work->trace, name, error), error);
}

bool traces_begin(job *work) {
    const char *earlier = work->given[OPTION_PRELOAD].text;
    bool preloads_trace, packs_by_trace;
    if (!traces_is_given(work, OPTION_PRELOAD, &preloads_trace) ||
        !traces_is_given(work, OPTION_HOT_FROM, &packs_by_trace))
        return false;
    if (work->given[OPTION_TRACED].text && !preloads_trace && !packs_by_trace)
        return FAIL_USAGE(work->command->name,
                          "--traced needs --preload or --hot-from with a trace");
    return (!earlier || preload(work)) && (!work->given[OPTION_TRACE].text || record(work));
}

bool traces_end(job *work) {
    const mbd_status status = mbd_trace_close(work->trace, &work->error);
    work->trace = NULL;
    return succeeded(status, &work->error);
}
