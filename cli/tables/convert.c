#include "io/print.h"
#include "job.h"
#include "progress.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The name of the file's only table, beside which there can be nothing but its scale. */
static const char *lone_name(const job *work) {
    const char *scale = work->given[OPTION_SCALE].text;
    const char *name = NULL;
    mbd_tensor_info tensor;
    for (size_t i = 0; mbd_file_tensor_at(work->file, i, &tensor); i++)
        if (tensor.scale || (!name && (!scale || strcmp(tensor.name, scale) != 0)))
            name = tensor.name;
    return name;
}

static bool print_summary(const job *work, const phrase *done) {
    char *path = printable_copy(work->given[OPTION_OUTPUT].text);
    if (!path)
        return false;
    printf("%s: %s; %s from %s\n", path, done->text, size_text(work->output_bytes).text,
           size_text(work->table_bytes).text);
    free(path);
    return true;
}

static bool convert_table(job *work, const mbd_save_options *options) {
    const char *path = work->given[OPTION_OUTPUT].text;
    mbd_table *packed = NULL;
    const bool packs = work->given[OPTION_PACK].text != NULL;
    if (packs &&
        !succeeded(mbd_table_pack(work->table, MBD_FOR_DISK, &packed, &work->error), &work->error))
        return false;
    progress_start("convert");
    job_begin(work);
    const mbd_status status = job_save(work, packs ? packed : work->table, options);
    mbd_table_close(packed);
    if (!job_end(work, status))
        return false;
    struct stat written;
    work->table_bytes = work->info->rows * work->info->row_bytes;
    work->output_bytes = stat(path, &written) == 0 ? written.st_size : 0;
    phrase done = {0};
    phrase_add(&done, "%s %s values", options->format ? "converted" : "copied",
               shape_text(work->info->rank, work->info->shape).text);
    if (options->format)
        phrase_add(&done, " from %s to %s", mbd_format_name(work->info->format),
                   mbd_format_name(options->format));
    if (packs)
        phrase_add(&done, ", packed for disk");
    return print_summary(work, &done);
}

static bool convert_file(job *work, const mbd_save_options *options) {
    mbd_file_summary summary = {0};
    progress_start("convert");
    job_begin(work);
    signals_hold();
    const mbd_status status =
        mbd_file_save(work->file, work->given[OPTION_OUTPUT].text, options, &summary, &work->error);
    signals_release();
    progress_stop();
    if (!job_end(work, status))
        return false;
    mbd_tensor_info tensor;
    for (size_t i = 0; mbd_file_tensor_at(work->file, i, &tensor); i++)
        work->table_bytes += tensor.bytes;
    work->output_bytes = summary.bytes;
    phrase done = {0};
    if (options->format)
        phrase_add(&done, "converted %zu tensor%s to %s and kept %zu", summary.converted,
                   plural((int64_t)summary.converted), mbd_format_name(options->format),
                   summary.kept);
    else
        phrase_add(&done, "copied %zu tensor%s", summary.kept, plural((int64_t)summary.kept));
    return print_summary(work, &done);
}

bool run_convert(job *work) {
    const option_value *given = work->given;
    mbd_save_options options = MBD_SAVE_OPTIONS_INIT;
    options.format = (mbd_format)given[OPTION_TO].integer;
    options.block = given[OPTION_BLOCK].integer;
    options.scaling =
        options.block ? MBD_SCALING_BLOCK : (mbd_scaling)given[OPTION_SCALING].integer;
    options.progress = progress_callback();
    if (given[OPTION_SCALING].text && given[OPTION_SCALING].integer != options.scaling)
        return FAIL_USAGE("convert", "--block does not go with --scaling %s",
                          given[OPTION_SCALING].text);
    if (!job_names_table(work))
        return job_open_file(work) && convert_file(work, &options);
    if (!job_open_table(work))
        return false;
    options.tensor = given[OPTION_TENSOR].text ? given[OPTION_TENSOR].text : lone_name(work);
    return convert_table(work, &options);
}
