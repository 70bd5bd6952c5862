#include "job.h"

#include "paths.h"
#include "progress.h"
#include "tables/cluster.h"
#include "tables/devices.h"
#include "tables/packing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void job_close(job *work) {
    progress_stop();
    free(work->result);
    for (option_id id = 0; id < OPTION_COUNT; id++)
        input_free(&work->inputs[id]);
    (void)mbd_trace_close(work->trace, NULL); /* open only if the run has failed already */
    if (!work->engram)
        mbd_table_close(work->table);
    mbd_engram_close(work->engram);
    mbd_file_close(work->file);
}

static bool check_output(const job *work, option_id output) {
    const char *path = work->given[output].text;
    const char *name = option_specs[output].name;
    if (!path)
        return true;
    if (work->file && mbd_file_includes(work->file, path))
        return FAIL("%s %s would overwrite the input %s: choose another name", name, path,
                    work->given[OPTION_FILE].text);
    for (option_id id = 0; id < OPTION_COUNT; id++) {
        const char *source = work->given[id].text;
        if (!source || (option_specs[id].kind != VALUE_NUMBERS && id != OPTION_CONFIG))
            continue;
        if (strcmp(source, "-") == 0 ? is_file_behind(path, STDIN_FILENO) : same_file(path, source))
            return FAIL("%s %s would overwrite the input given as %s: choose another name", name,
                        path, option_title(&option_specs[id]));
    }
    return check_writable(path);
}

bool job_check_outputs(const job *work) {
    static const option_id outputs[] = {OPTION_OUTPUT, OPTION_STATS,        OPTION_TRACE,
                                        OPTION_PLOT,   OPTION_SAVE_HISTORY, OPTION_SAVE_PAST};
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        const char *path = work->given[outputs[i]].text;
        for (size_t k = i + 1; path && k < COUNT_OF(outputs); k++) {
            const char *other = work->given[outputs[k]].text;
            if (other && same_destination(path, other))
                return FAIL("%s and %s both name %s", option_specs[outputs[i]].name,
                            option_specs[outputs[k]].name, path);
        }
        if (!check_output(work, outputs[i]))
            return false;
    }
    return true;
}

bool job_open_file(job *work) {
    const mbd_status status =
        cluster_is_on() ? cluster_open_file(work)
                        : mbd_file_open(work->given[OPTION_FILE].text, &work->file, &work->error);
    return succeeded(status, &work->error) && (cluster_only_serves() || job_check_outputs(work));
}

bool job_open_table(job *work) {
    if (!work->file && !job_open_file(work))
        return false;
    const option_value *given = work->given;
    const char *scale = given[OPTION_SCALE].text;
    mbd_open_options options = MBD_OPEN_OPTIONS_INIT;
    options.tensor = given[OPTION_TENSOR].text;
    options.format = (mbd_format)given[OPTION_FORMAT].integer;
    options.width = given[OPTION_WIDTH].integer;
    options.scale = scale && strcmp(scale, "none") == 0 ? "" : scale;
    options.scale_block[0] = given[OPTION_SCALE_BLOCK].integer;
    options.scale_block[1] = given[OPTION_SCALE_BLOCK].columns;
    options.memory = given[OPTION_MEMORY].integer;
    options.no_hot_tier = given[OPTION_NO_HOT_TIER].text != NULL;
    const mbd_status status =
        cluster_is_on() ? cluster_open_table(work, &options)
                        : mbd_file_table(work->file, &options, &work->table, &work->error);
    if (!succeeded(status, &work->error))
        return false;
    work->info = mbd_table_describe(work->table);
    return packing_apply(work) && devices_move(work);
}

bool job_names_table(const job *work) {
    const option_value *given = work->given;
    return given[OPTION_TENSOR].text || given[OPTION_FORMAT].text || given[OPTION_WIDTH].text ||
           given[OPTION_SCALE].text || given[OPTION_SCALE_BLOCK].text ||
           given[OPTION_MEMORY].text || given[OPTION_PACK].text;
}

input *job_read(job *work, option_id id, mbd_format format, int64_t limit) {
    input *numbers = &work->inputs[id];
    if (!input_read(numbers, option_title(&option_specs[id]), work->given[id].text, format, limit))
        return NULL;
    if (numbers->bare && !numbers->rows)
        report("note: %s is empty", numbers->name);
    return numbers;
}

bool job_allocate(job *work, mbd_result rows) {
    const int64_t row_bytes = mbd_format_row_bytes(rows.format, rows.width);
    work->result = resize(NULL, rows.count, (size_t)row_bytes);
    return work->result != NULL;
}

void job_begin(job *work) {
    work->started = clock_seconds();
}

bool job_end(job *work, mbd_status status) {
    work->seconds += clock_seconds() - work->started;
    if (status == MBD_OK && work->table)
        status = mbd_table_check_files(work->table, &work->error);
    return succeeded(status, &work->error);
}

mbd_status job_save(job *work, const mbd_table *table, const mbd_save_options *options) {
    signals_hold();
    const mbd_status status =
        mbd_table_save(table, work->given[OPTION_OUTPUT].text, options, &work->error);
    signals_release();
    progress_stop();
    return status;
}
