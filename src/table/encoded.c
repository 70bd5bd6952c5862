/* Rows as they are stored, each beside its scales: the form in which they travel. */
#include <membound/parts.h>

#include "table/cold.h"
#include "table/resident.h"
#include "table/stream.h"

typedef struct encoded_job {
    mbd_stream_source source;
    uint8_t *out;
} encoded_job;

int64_t mbd_encoded_row_bytes(const mbd_table *table) {
    return table->info.row_bytes + (table->scale ? table->scale->info.row_bytes : 0);
}

static mbd_status copy_from(mbd_stream *stream, int64_t count, uint8_t *out, mbd_error *error) {
    const mbd_table *table = stream->table;
    for (int64_t i = 0; i < count; i++, out += mbd_encoded_row_bytes(table)) {
        mbd_run run;
        MBD_TRY(mbd_stream_take(stream, 1, &run, error));
        mbd_copy_rows(table, run.numbers[0], 1, out);
        if (table->scale)
            mbd_copy_rows(table->scale, run.numbers[0] / table->info.scale_block[0], 1,
                          out + table->info.row_bytes);
    }
    return MBD_OK;
}

static mbd_status copy_rows(const void *context, int64_t first, int64_t end, mbd_error *error) {
    const encoded_job *job = context;
    mbd_stream stream;
    mbd_status status = mbd_stream_open(&stream, &job->source, MBD_STREAM_NUMBERS, first, end,
                                        (mbd_reader_needs){0}, error);
    if (status == MBD_OK)
        status = copy_from(&stream, end - first,
                           job->out + first * mbd_encoded_row_bytes(job->source.table), error);
    mbd_stream_close(&stream);
    return status;
}

mbd_status mbd_gather_encoded(const mbd_table *table, mbd_ids ids, void *out, mbd_error *error) {
    MBD_REQUIRE(table, error);
    MBD_TRY(mbd_require_on_cpu(table, "gathered still encoded", error));
    const mbd_result rows = {ids.count, mbd_encoded_row_bytes(table), MBD_U8};
    mbd_buffer output;
    MBD_TRY(mbd_check_output(table, out, rows, &output, error));
    MBD_TRY(mbd_check_ids("the ids", ids, output, error));
    const encoded_job job = {{.table = table, .ids = ids, .cold = mbd_rows_are_cold(table, &ids)},
                             out};
    if (rows.width == 0)
        return mbd_check_id_values(&job.source, 0, ids.count, error);
    const mbd_work work = {copy_rows, &job, ids.count, mbd_row_cost(table), {0}};
    return mbd_table_conclude(table, mbd_run_work(work, error), error);
}

static bool scales_are_alike(const mbd_table *scale) {
    const mbd_strided_rows scales = scale->pieces[0].rows;
    for (int64_t row = 1; row < scales.count; row++)
        if (memcmp(scales.first, scales.first + row * scales.stride,
                   (size_t)scale->info.row_bytes) != 0)
            return false;
    return true;
}

void mbd_slots_share_scale(mbd_table *slots) {
    mbd_table *scale = slots->scale;
    scale->pieces[0].rows.count = scale->info.rows = scale->info.shape[0] = 1;
    mbd_table_attach_scale(slots, scale,
                           (const int64_t[]){slots->info.rows, slots->info.scale_block[1]});
}

mbd_status mbd_table_wrap_encoded(const mbd_table *like, const void *rows, int64_t count,
                                  mbd_table **table, mbd_error *error) {
    MBD_REQUIRE(table, error);
    *table = NULL;
    MBD_REQUIRE(like, error);
    const int64_t stride = mbd_encoded_row_bytes(like);
    mbd_buffer buffer;
    MBD_TRY(mbd_check_buffer("the rows", rows, count, stride, MBD_U8, &buffer, error));
    const bool scaled = like->scale && like->info.width;
    MBD_TRY(mbd_table_of_slots(&like->info, scaled ? like->scale->info.format : MBD_FORMAT_AUTO,
                               (mbd_strided_rows){rows ? rows : "", stride, count}, table, error));
    if (scaled && count > 1 && like->scale->info.rows == 1 && scales_are_alike((*table)->scale))
        mbd_slots_share_scale(*table);
    return MBD_OK;
}
