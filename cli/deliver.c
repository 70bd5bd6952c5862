/* Printing or saving a result, which may be made a part at a time. */
#include "io/print.h"
#include "job.h"
#include "progress.h"

#include <sys/stat.h>
#include <unistd.h>

/* Enough for every thread, and little beside a cap on memory. */
enum { PART_BYTES = 4 << 20 };

int64_t job_part_rows(mbd_result rows) {
    /* A part of bags also has an offset for each. */
    return PART_BYTES / (mbd_format_row_bytes(rows.format, rows.width) + (int64_t)sizeof(int64_t)) +
           1;
}

static mbd_result part_at(const result_parts *parts, int64_t first) {
    mbd_result part = parts->all;
    part.count -= first;
    if (parts->make && part.count > job_part_rows(part))
        part.count = job_part_rows(part);
    return part;
}

static bool make_part(job *work, const result_parts *parts, int64_t first, int64_t count) {
    return !parts->make || parts->make(work, parts->context, first, count);
}

static bool print_parts(job *work, const result_parts *parts) {
    /* A progress line could land among results that go to a terminal or a pipe. */
    struct stat status;
    if (fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode))
        progress_start("printing");
    else
        progress_stop();
    for (int64_t first = 0; first < parts->all.count;) {
        const mbd_result part = part_at(parts, first);
        if (!make_part(work, parts, first, part.count) || !print_rows(work->result, part))
            return false;
        first += part.count;
        progress_set((uint64_t)first, (uint64_t)parts->all.count);
    }
    return true;
}

/* Returns false if a part could not be made. A failure to write is left in `status`. */
static bool add_parts(job *work, const result_parts *parts, mbd_array_writer *writer,
                      mbd_status *status) {
    for (int64_t first = 0; *status == MBD_OK && first < parts->all.count;) {
        const mbd_result part = part_at(parts, first);
        if (!make_part(work, parts, first, part.count))
            return false;
        *status = mbd_array_writer_add(writer, work->result, part.count * part.width, &work->error);
        first += part.count;
    }
    return true;
}

static bool save_parts(job *work, const result_parts *parts) {
    const axes outer = parts->outer;
    const int rank = outer.rank + parts->inner.rank;
    if (rank > MBD_MAX_RANK)
        return FAIL("the result would have %d axes, and the most is %d", rank, MBD_MAX_RANK);
    int64_t shape[MBD_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = axis < outer.rank ? outer.shape[axis] : parts->inner.shape[axis - outer.rank];
    mbd_save_options options = MBD_SAVE_OPTIONS_INIT;
    options.tensor = "result";
    options.progress = progress_callback();

    progress_start(parts->make ? work->command->name : "writing");
    signals_hold();
    mbd_array_writer *writer = NULL;
    mbd_status status = mbd_array_writer_open(work->given[OPTION_OUTPUT].text, parts->all.format,
                                              rank, shape, &options, &writer, &work->error);
    const bool made = add_parts(work, parts, writer, &status);
    if (made && status == MBD_OK)
        status = mbd_array_writer_finish(writer, &work->error);
    else
        mbd_array_writer_discard(writer);
    signals_release();
    progress_stop();
    return made && succeeded(status, &work->error);
}

bool job_deliver_parts(job *work, const result_parts *parts) {
    if (parts->make && !job_allocate(work, part_at(parts, 0)))
        return false;
    if (!(work->given[OPTION_OUTPUT].text ? save_parts : print_parts)(work, parts))
        return false;
    work->output_bytes =
        parts->all.count * mbd_format_row_bytes(parts->all.format, parts->all.width);
    return true;
}

bool job_deliver(job *work, mbd_result rows, axes outer, axes inner) {
    return job_deliver_parts(work, &(result_parts){.all = rows, .outer = outer, .inner = inner});
}
