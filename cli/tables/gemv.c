#include "job.h"
#include "progress.h"

bool run_gemv(job *work) {
    if (!job_open_table(work))
        return false;
    mbd_gemv_options options = MBD_GEMV_OPTIONS_INIT;
    options.exact = work->given[OPTION_EXACT].text != NULL;
    options.transpose = work->given[OPTION_TRANSPOSE].text != NULL;

    /* Small integers are read whole, and the library checks their range. */
    const mbd_format named = (mbd_format)work->given[OPTION_X_FORMAT].integer;
    const bool integers = named && mbd_format_describe(named)->kind == MBD_KIND_INTEGER;
    if (integers && named != MBD_I64)
        options.x_format = named;
    input *x = job_read(work, OPTION_X, integers ? MBD_I64 : named, 0);
    const int64_t length = options.transpose ? work->info->rows : work->info->width;
    const char *meaning = options.transpose ? "the table's number of rows" : "the table's width";
    if (!x || !input_as_vectors(x, length, meaning))
        return false;

    const mbd_vectors vectors = {x->values, x->rows, length, x->format};
    mbd_result result;
    if (!succeeded(mbd_gemv_result(work->table, vectors, &options, &result, &work->error),
                   &work->error) ||
        !job_allocate(work, result))
        return false;
    work->table_bytes = work->info->rows * work->info->row_bytes;
    progress_start("gemv");
    job_begin(work);
    return job_end(work, mbd_gemv(work->table, vectors, &options, work->result, &work->error)) &&
           job_deliver(work, result, input_row_axes(x), (axes){1, &result.width});
}
