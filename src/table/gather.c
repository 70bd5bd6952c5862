#include "table/cold.h"
#include "table/record.h"
#include "table/resident.h"
#include "table/stream.h"

enum { FEW_ROWS = 4, FEW_ROW_BYTES = 16 << 10 };

typedef struct gather_job {
    mbd_stream_source source;
    mbd_format format;
    int64_t out_row_bytes;
    uint8_t *out;
} gather_job;

/* Rows of 1, 2, 4 or 8 bytes are single loads, for which a list of addresses costs too much. */
static bool has_tiny_rows(const mbd_table *table, mbd_format format) {
    const int64_t bytes = table->info.row_bytes;
    return bytes >= 1 && bytes <= 8 && (bytes & (bytes - 1)) == 0 && table->info.pieces == 1 &&
           table->rows_in_place && !table->scale && mbd_formats[table->info.format].plain &&
           (format == table->info.format ||
            (format == MBD_F32 && table->info.value_format == MBD_F32));
}

static mbd_status gather_values(const void *context, int64_t first, int64_t end, mbd_error *error) {
    const gather_job *job = context;
    const mbd_table *table = job->source.table;
    const mbd_table_info *info = &table->info;
    const bool decodes = job->format != info->format;
    uint8_t encoded[4096];
    const int64_t step = decodes ? (int64_t)sizeof encoded / info->row_bytes : end - first;
    for (int64_t at = first; at < end; at += step) {
        const int64_t count = mbd_min(step, end - at);
        uint8_t *out = job->out + at * job->out_row_bytes;
        if (!table->isa->ids->copy_values(mbd_ids_part(job->source.ids, at, count),
                                          table->pieces[0].rows, info->row_bytes,
                                          decodes ? encoded : out))
            return mbd_report_bad_id(&job->source, at, at + count, error);
        if (decodes)
            mbd_decode_values(table->isa, info->format, encoded, count * info->width, (float *)out);
    }
    return MBD_OK;
}

/* How a kernel can write the result straight from the table's rows, if it can. */
typedef struct gather_kernel {
    void (*run)(const mbd_lookup *lookup);
    int64_t width;
} gather_kernel;

MBD_INLINE gather_kernel find_kernel(const mbd_table *table, mbd_format format) {
    const mbd_table_info *info = &table->info;
    if (!table->rows_contiguous || table->scale || info->width == 0)
        return (gather_kernel){0};
    if (format == MBD_F32 && table->has_float_kernels)
        return (gather_kernel){table->float_isa->lookup[info->format].combine[MBD_COMBINE_NONE],
                               info->width};
    /* The f32 kernel does no arithmetic, so it can copy any bytes. */
    const int64_t words = info->row_bytes / (int64_t)sizeof(float);
    const mbd_isa_kernels *isa = mbd_kernels_for_width(table->isa, words);
    if (format == info->format && info->row_bytes % sizeof(float) == 0 && isa->lanes > 1)
        return (gather_kernel){isa->lookup[MBD_F32].combine[MBD_COMBINE_NONE], words};
    return (gather_kernel){0};
}

MBD_INLINE void run_kernel(gather_kernel kernel, const uint8_t *const *rows, int64_t count,
                           void *out) {
    const int32_t size = (int32_t)count;
    mbd_lookup lookup = mbd_lookup_of(&size, 1, kernel.width, out);
    lookup.rows = rows;
    kernel.run(&lookup);
}

/* For these, opening a stream would take longer than the rows do. */
MBD_INLINE bool are_few(const gather_job *job, mbd_slice slice) {
    const mbd_table *table = job->source.table;
    const int64_t count = job->source.ids.count;
    return count > 0 && count <= FEW_ROWS && job->out_row_bytes <= FEW_ROW_BYTES &&
           (slice.count | slice.index) == 0 && table->info.pieces == 1 && table->rows_in_place &&
           !table->scale && !table->store && !table->hot && !job->source.cold &&
           (job->format == table->info.format ||
            (job->format == MBD_F32 && table->has_float_kernels));
}

MBD_INLINE mbd_status gather_few(const gather_job *job, mbd_error *error) {
    const mbd_table *table = job->source.table;
    const mbd_strided_rows *all = &table->pieces[0].rows;
    const int64_t count = job->source.ids.count;
    const uint8_t *rows[FEW_ROWS + MBD_LOOKAHEAD];
    const bool copies = job->format == table->info.format;
    for (size_t i = 0; !copies && i < MBD_COUNT(rows); i++)
        rows[i] = job->out; /* anything that is worth a prefetch */
    for (int64_t i = 0; i < count; i++) {
        const int64_t id = mbd_id_at(job->source.ids, i);
        if ((uint64_t)id >= (uint64_t)all->count)
            return mbd_refuse_id(table, i, id, error);
        rows[i] = all->first + id * all->stride;
        __builtin_prefetch(rows[i]);
    }
    for (int64_t i = 0; copies && i < count; i++)
        memcpy(job->out + i * job->out_row_bytes, rows[i], (size_t)job->out_row_bytes);
    if (!copies)
        run_kernel(find_kernel(table, MBD_F32), rows, count, job->out);
    return MBD_OK;
}

static mbd_status read_row(mbd_stream *stream, const gather_job *job, int64_t position, int64_t row,
                           uint8_t *out, mbd_error *error) {
    const mbd_status status = mbd_read_rows(&stream->reader, row, 1, job->format, out, error);
    if (status == MBD_OK || !stream->lane)
        return status;
    /* That message names a slot, so it is made again from the table's own row. */
    (void)mbd_read_rows_threaded(job->source.table, mbd_id_at(job->source.ids, position), 1,
                                 job->format, out, error);
    return status;
}

static mbd_status gather_from(mbd_stream *stream, const gather_job *job, gather_kernel kernel,
                              int64_t first, int64_t end, mbd_error *error) {
    /* A reader prefetches a row at a time, and a kernel a short run at a time. */
    const int64_t step = kernel.run ? mbd_min(192, stream->longest_run) : 1;
    for (int64_t at = first; at < end; at += step) {
        const int64_t count = mbd_min(step, end - at);
        uint8_t *out = job->out + at * job->out_row_bytes;
        mbd_run run;
        MBD_TRY(mbd_stream_take(stream, count, &run, error));
        if (kernel.run)
            run_kernel(kernel, run.rows, count, out);
        else
            MBD_TRY(read_row(stream, job, at, run.numbers[0], out, error));
    }
    return MBD_OK;
}

static mbd_status gather_rows(const void *context, int64_t first, int64_t end, mbd_error *error) {
    const gather_job *job = context;
    const mbd_table *table = mbd_table_in_memory(job->source.table);
    const gather_kernel kernel = find_kernel(table, job->format);
    const mbd_reader_needs needs = {.values =
                                        !kernel.run && mbd_read_needs_values(table, job->format)};
    mbd_stream stream;
    mbd_status status = mbd_stream_open(&stream, &job->source,
                                        kernel.run ? MBD_STREAM_ADDRESSES : MBD_STREAM_NUMBERS,
                                        first, end, needs, error);
    if (status == MBD_OK)
        status = gather_from(&stream, job, kernel, first, end, error);
    mbd_stream_close(&stream);
    return status;
}

mbd_status mbd_gather(const mbd_table *table, mbd_ids ids, const mbd_gather_options *given,
                      void *out, mbd_error *error) {
    MBD_REQUIRE(table, error);
    mbd_gather_options options = MBD_GATHER_OPTIONS_INIT;
    MBD_READ_OPTIONS(options, given, error);
    mbd_format format = options.out_format;
    MBD_TRY(mbd_choose_out_format(table, &format, error));
    mbd_buffer output;
    MBD_TRY(mbd_check_output(table, out, (mbd_result){ids.count, table->info.width, format},
                             &output, error));
    MBD_TRY(mbd_check_ids("the ids", ids, output, error));
    if (mbd_is_for_device(table, options.queue))
        return mbd_dispatch_gather((mbd_dispatch){table, options.queue, options.slice},
                                   (mbd_gather_call){ids, format, out}, error);
    const gather_job job = {{.table = table, .ids = ids, .cold = mbd_rows_are_cold(table, &ids)},
                            format,
                            table->info.width * mbd_value_bytes(format),
                            out};
    mbd_record_lookups(&job.source, ids.count, options.slice);
    if (table->info.width == 0)
        return mbd_check_id_values(&job.source, 0, ids.count, error);
    if (are_few(&job, options.slice))
        return mbd_table_conclude(table, gather_few(&job, error), error);
    mbd_work work = {gather_rows, &job, ids.count,
                     table->store ? 0 : mbd_row_cost(table) + job.out_row_bytes, options.slice};
    if (has_tiny_rows(table, format) && !job.source.cold) {
        work.run = gather_values;
        work.item_cost /= 4;
    }
    return mbd_table_conclude(table, mbd_run_work(work, error), error);
}
