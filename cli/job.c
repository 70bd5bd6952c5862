#include "job.h"

#include "paths.h"
#include "print.h"
#include "progress.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void job_close(job *work) {
    progress_stop();
    free(work->result);
    for (option_id id = 0; id < OPTION_COUNT; id++)
        input_free(&work->inputs[id]);
    mbd_table_close(work->table);
    mbd_file_close(work->file);
}

static bool check_output(const job *work, option_id output) {
    const char *path = work->given[output].text;
    const char *name = option_specs[output].name;
    if (!path)
        return true;
    if (mbd_file_includes(work->file, path))
        return FAIL("%s %s would overwrite the input %s: choose another name", name, path,
                    work->given[OPTION_FILE].text);
    for (option_id id = 0; id < OPTION_COUNT; id++) {
        const char *source = work->given[id].text;
        if (!source || option_specs[id].kind != VALUE_NUMBERS)
            continue;
        if (strcmp(source, "-") == 0 ? is_file_behind(path, STDIN_FILENO) : same_file(path, source))
            return FAIL("%s %s would overwrite the input given as %s: choose another name", name,
                        path, option_specs[id].name);
    }
    return can_write(path) || FAIL("cannot write %s: %s", path, strerror(errno));
}

bool job_open_file(job *work) {
    const char *output = work->given[OPTION_OUTPUT].text;
    const char *stats = work->given[OPTION_STATS].text;
    if (output && stats && same_destination(output, stats))
        return FAIL("--output and --stats both name %s", output);
    return succeeded(mbd_file_open(work->given[OPTION_FILE].text, &work->file, &work->error),
                     &work->error) &&
           check_output(work, OPTION_OUTPUT) && check_output(work, OPTION_STATS);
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
    if (!succeeded(mbd_file_table(work->file, &options, &work->table, &work->error), &work->error))
        return false;
    work->info = mbd_table_describe(work->table);
    return true;
}

bool job_names_table(const job *work) {
    const option_value *given = work->given;
    return given[OPTION_TENSOR].text || given[OPTION_FORMAT].text || given[OPTION_WIDTH].text ||
           given[OPTION_SCALE].text || given[OPTION_SCALE_BLOCK].text;
}

input *job_read(job *work, option_id id, mbd_format format, int64_t limit) {
    input *numbers = &work->inputs[id];
    if (!input_read(numbers, option_specs[id].name, work->given[id].text, format, limit))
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

void job_show_printing(void) {
    struct stat status;
    if (fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode))
        progress_start("printing");
    else
        progress_stop();
}

mbd_status job_save(job *work, const mbd_table *table, const mbd_save_options *options) {
    signals_hold();
    const mbd_status status =
        mbd_table_save(table, work->given[OPTION_OUTPUT].text, options, &work->error);
    signals_release();
    progress_stop();
    return status;
}

static bool save_result(job *work, const mbd_array *array) {
    mbd_table *table = NULL;
    if (!succeeded(mbd_table_wrap(array, NULL, &table, &work->error), &work->error))
        return false;
    mbd_save_options options = MBD_SAVE_OPTIONS_INIT;
    options.tensor = "result";
    options.progress = progress_callback();
    progress_start("writing");
    const mbd_status status = job_save(work, table, &options);
    mbd_table_close(table);
    return succeeded(status, &work->error);
}

bool job_deliver(job *work, mbd_result rows, axes outer, axes inner) {
    work->output_bytes = rows.count * mbd_format_row_bytes(rows.format, rows.width);
    if (!work->given[OPTION_OUTPUT].text) {
        job_show_printing();
        return print_rows(work->result, rows);
    }
    const int rank = outer.rank + inner.rank;
    if (rank > MBD_MAX_RANK)
        return FAIL("the result would have %d axes, and the most is %d", rank, MBD_MAX_RANK);
    int64_t shape[MBD_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = axis < outer.rank ? outer.shape[axis] : inner.shape[axis - outer.rank];
    const mbd_array array = mbd_array_dense(work->result, rows.format, rank, shape);
    return save_result(work, &array);
}
