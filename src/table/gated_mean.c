/* The fused Engram kernel: the gate becomes the scale of a sum whose carry is the hidden row, so no
 * row and no mean is ever stored. */

#include "table/cold.h"
#include "table/record.h"
#include "table/resident.h"
#include "table/stream.h"

enum { HIDDEN_VALUES = 4096 };
typedef struct gated_job {
    mbd_stream_source source;
    int64_t heads;
    const float *hidden;
    const float *gate;
    int64_t gate_stride;
    float bias;
    float *out;
} gated_job;

static mbd_status gate_positions(mbd_stream *stream, const gated_job *job, int64_t first,
                                 int64_t end, mbd_error *error) {
    const mbd_table *table = job->source.table;
    const int64_t width = table->info.width;
    /* Few enough positions that their hidden rows are still in the nearest cache for the sum. */
    int64_t step = MBD_GATES;
    while (step > 1 && (step * width > HIDDEN_VALUES || step * job->heads > stream->longest_run))
        step /= 2;
    int32_t sizes[MBD_GATES];
    float gates[MBD_GATES];
    for (int i = 0; i < MBD_GATES; i++)
        sizes[i] = (int32_t)job->heads;
    /* The first rows are on their way while the first gates are worked out. */
    MBD_TRY(mbd_stream_fill(stream, 1, error));
    for (int64_t position = first; position < end; position += step) {
        const int64_t count = mbd_min(step, end - position);
        const float *hidden = job->hidden + position * width;
        table->float_isa->gates(&(mbd_gates){hidden, job->gate + position * job->gate_stride,
                                             job->gate_stride, width, count, job->bias,
                                             (float)job->heads},
                                gates);
        mbd_lookup lookup = mbd_lookup_of(sizes, count, width, job->out + position * width);
        lookup.carry = hidden;
        lookup.scales = gates;
        MBD_TRY(mbd_stream_combine(stream, MBD_COMBINE_SUM, count * job->heads, &lookup, error));
    }
    return MBD_OK;
}

static mbd_status run_positions(const void *context, int64_t first, int64_t end, mbd_error *error) {
    const gated_job *job = context;
    mbd_stream stream;
    mbd_status status =
        mbd_stream_open(&stream, &job->source, MBD_STREAM_KERNEL, first * job->heads,
                        end * job->heads, (mbd_reader_needs){0}, error);
    if (status == MBD_OK)
        status = gate_positions(&stream, job, first, end, error);
    mbd_stream_close(&stream);
    return status;
}

mbd_status mbd_gated_mean(const mbd_table *table, mbd_ids ids, int64_t batch, const float *hidden,
                          const float *gate, const mbd_gated_mean_options *given, float *out,
                          mbd_error *error) {
    MBD_REQUIRE(table, error);
    mbd_gated_mean_options options = MBD_GATED_MEAN_OPTIONS_INIT;
    MBD_READ_OPTIONS(options, given, error);
    const int64_t width = table->info.width;
    mbd_buffer output;
    MBD_TRY(mbd_check_output(table, out, (mbd_result){batch, width, MBD_F32}, &output, error));
    MBD_TRY(mbd_check_ids("the ids", ids, output, error));
    MBD_TRY(mbd_check_input("the gate", gate, options.shared_gate ? 1 : batch, width, MBD_F32,
                            output, error));
    if (hidden != out)
        MBD_TRY(mbd_check_input("the hidden state", hidden, batch, width, MBD_F32, output, error));
    if (batch ? ids.count == 0 || ids.count % batch != 0 : ids.count != 0)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "%" PRId64 " ids do not give each of %" PRId64
                        " positions the same number of heads, at least one",
                        ids.count, batch);
    if (mbd_is_for_device(table, options.queue))
        return mbd_dispatch_gated_mean(
            (mbd_dispatch){table, options.queue, options.slice},
            (mbd_gated_mean_call){ids, batch, hidden, gate, options.bias, options.shared_gate, out},
            error);
    const gated_job job = {{.table = table, .ids = ids, .cold = mbd_rows_are_cold(table, &ids)},
                           batch ? ids.count / batch : 0,
                           hidden,
                           gate,
                           options.shared_gate ? 0 : width,
                           options.bias,
                           out};
    mbd_record_lookups(&job.source, ids.count, options.slice);
    if (hidden == out || width == 0)
        MBD_TRY(mbd_check_id_values(&job.source, 0, ids.count, error));
    const mbd_work work = {run_positions, &job, width ? batch : 0,
                           mbd_min(job.heads + 2, MBD_THREAD_COST) *
                               mbd_min(mbd_row_cost(table), MBD_THREAD_COST),
                           options.slice};
    return mbd_table_conclude(table, mbd_run_work(work, error), error);
}
