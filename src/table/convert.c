/* Converting tables. */
#include "table/convert.h"

#include "codec/scaling.h"
#include "table/reader.h"
#include "table/resident.h"

/* Progress is reported after about this many values. */
enum { VALUES_PER_REPORT = 16 << 20, VALUES_TOGETHER = 1024 };

typedef struct conversion_job {
    const mbd_conversion *conversion;
    int64_t first;
    void *out;
    /* Does `count` rows, with a reader whose extra[0] has room for them as f32, and whose extra[1]
     * has room for them converted. */
    mbd_status (*step)(const struct conversion_job *job, mbd_reader *reader, int64_t row,
                       int64_t count, mbd_error *error);
} conversion_job;

/* Short rows go together as one long one, unless a block or a byte would straddle two of them. */
static int64_t rows_together(const mbd_conversion *conversion) {
    const int64_t width = conversion->source->info.width;
    const bool joins = conversion->scales_by_row && width % conversion->scale_block[1] == 0 &&
                       width % mbd_formats[conversion->format].block_values == 0;
    return joins ? mbd_max(VALUES_TOGETHER / width, 1) : 1;
}

static mbd_status run_range(const void *context, int64_t first, int64_t end, mbd_error *error) {
    const conversion_job *job = context;
    const mbd_table *source = job->conversion->source;
    const int64_t together = rows_together(job->conversion);
    const mbd_reader_needs needs = {
        .values = true,
        .extra_bytes = {together * source->info.width * (int64_t)sizeof(float),
                        together * job->conversion->row_bytes}};
    mbd_reader reader;
    mbd_status status = mbd_reader_open(&reader, source, needs, error);
    for (int64_t row = first; row < end && status == MBD_OK; row += together)
        status = job->step(job, &reader, job->first + row, mbd_min(together, end - row), error);
    mbd_reader_close(&reader);
    return status;
}

static mbd_status for_each_row(conversion_job job, int64_t count, mbd_error *error) {
    const mbd_table *source = job.conversion->source;
    const mbd_work work = {
        .run = run_range, .job = &job, .items = count, .item_cost = 16 * source->info.width + 256};
    return mbd_table_conclude(source, mbd_run_work(work, error), error);
}

static int64_t rows_per_report(const mbd_conversion *conversion) {
    return mbd_max(64, VALUES_PER_REPORT / mbd_max(conversion->source->info.width, 1));
}

static mbd_status report(const mbd_conversion *conversion, int64_t rows_done, mbd_error *error) {
    const mbd_progress progress = conversion->progress;
    if (progress.report && !progress.report(progress.context, (uint64_t)rows_done,
                                            (uint64_t)conversion->source->info.rows))
        return MBD_FAIL(error, MBD_ERROR_CANCELLED, "the conversion was cancelled");
    return MBD_OK;
}

static bool takes_scales(mbd_format format) {
    return (mbd_is_integer(format) && mbd_has_small_codes(format)) || mbd_is_fp8(format);
}

static mbd_status try_unscaled(const conversion_job *job, mbd_reader *reader, int64_t row,
                               int64_t count, mbd_error *error) {
    return mbd_read_rows(reader, row, count, job->conversion->format, reader->extra[1], error);
}

/* Reads some rows' values as one row, and points at their scales. */
static mbd_status read_scaled_row(const mbd_conversion *conversion, mbd_reader *reader, int64_t row,
                                  int64_t count, mbd_scaled_row *scaled, mbd_error *error) {
    const mbd_table_info *info = &conversion->source->info;
    *scaled = (mbd_scaled_row){
        conversion->format, reader->extra[0], count * info->width, conversion->scale_block[1],
        (float *)mbd_row_address(conversion->scale->pieces, conversion->scales_by_row ? row : 0)};
    if (mbd_is_wide(info->format))
        return mbd_read_rows(reader, row, count, MBD_F32, reader->extra[0], error);
    scaled->values = mbd_read_floats(reader, row, count, reader->extra[0]);
    return MBD_OK;
}

static mbd_status measure(const mbd_reader *reader, int64_t row, const mbd_scaled_row *scaled,
                          mbd_error *error) {
    const int64_t good = reader->table->isa->converters->measure(scaled);
    if (good == scaled->width)
        return MBD_OK;
    const int64_t width = reader->table->info.width;
    const float refused = scaled->values[good];
    return MBD_FAIL(
        error, MBD_ERROR_ARGUMENT,
        "row %" PRId64 ", column %" PRId64 " is %.7g, which %s cannot hold at any scale%s",
        row + good / width, good % width, (double)refused, mbd_format_name(scaled->format),
        isfinite(refused) ? "; a signed or row-wise format can" : "");
}

/* Writes the row's largest magnitude. */
static mbd_status measure_row(const conversion_job *job, mbd_reader *reader, int64_t row,
                              int64_t count, mbd_error *error) {
    mbd_scaled_row scaled;
    MBD_TRY(read_scaled_row(job->conversion, reader, row, count, &scaled, error));
    scaled.scales = (float *)job->out + (row - job->first);
    return measure(reader, row, &scaled, error);
}

/* One scale for the whole table has to be known before its first row is encoded. */
static mbd_status find_table_scale(const mbd_conversion *conversion, float *scale,
                                   mbd_error *error) {
    float of_rows[4096];
    const int64_t rows = conversion->source->info.rows;
    const int64_t step = mbd_min(rows_per_report(conversion), MBD_COUNT(of_rows));
    float largest = 0;
    for (int64_t first = 0; first < rows; first += step) {
        const int64_t count = mbd_min(step, rows - first);
        MBD_TRY(
            for_each_row((conversion_job){conversion, first, of_rows, measure_row}, count, error));
        largest = fmaxf(largest, mbd_bits_float(mbd_largest_magnitude(of_rows, count)));
        MBD_TRY(report(conversion, 0, error));
    }
    *scale = mbd_scale_for(largest, mbd_largest_code(conversion->format));
    return MBD_OK;
}

/* Whether the format holds every value as it is. Real weights stop this at their first. */
static mbd_status fits_unscaled(const mbd_conversion *conversion, bool *fits, mbd_error *error) {
    const int64_t rows = conversion->source->info.rows;
    const int64_t step = rows_per_report(conversion);
    *fits = true;
    for (int64_t first = 0; *fits && first < rows; first += step) {
        mbd_error cause;
        const mbd_status status =
            for_each_row((conversion_job){conversion, first, NULL, try_unscaled},
                         mbd_min(step, rows - first), &cause);
        *fits = status == MBD_OK;
        if (status != MBD_OK && status != MBD_ERROR_ARGUMENT) {
            if (error)
                *error = cause;
            return status;
        }
        MBD_TRY(report(conversion, 0, error));
    }
    return MBD_OK;
}

static mbd_status make_scales(mbd_conversion *conversion, mbd_scaling scaling, int64_t block,
                              mbd_error *error) {
    const mbd_table_info *info = &conversion->source->info;
    conversion->scale_block[0] = scaling == MBD_SCALING_TABLE ? info->rows : 1;
    conversion->scale_block[1] = scaling == MBD_SCALING_BLOCK
                                     ? mbd_min(block ? block : MBD_GROUP, info->width)
                                     : info->width;
    const int64_t rows = info->rows / conversion->scale_block[0];
    const int64_t width = mbd_divide_up(info->width, conversion->scale_block[1]);
    float *scales = NULL;
    MBD_TRY(mbd_table_allocate_f32(rows, width, &conversion->new_scale, &scales, error));
    conversion->scale = conversion->new_scale;
    conversion->scales_by_row = scaling != MBD_SCALING_TABLE;
    return conversion->scales_by_row ? MBD_OK : find_table_scale(conversion, scales, error);
}

static mbd_status check_request(const mbd_table *source, mbd_format format, mbd_scaling scaling,
                                int64_t block, mbd_error *error) {
    if (!mbd_is_format(format))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%d is not a format", format);
    if (scaling < MBD_SCALING_AUTO || scaling > MBD_SCALING_BLOCK)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%d is not a kind of scaling", scaling);
    if (block < 0 || (block && scaling != MBD_SCALING_BLOCK))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "a block of %" PRId64 " needs %s", block,
                        block < 0 ? "to be positive" : "block scaling");
    if (scaling > MBD_SCALING_NONE && !takes_scales(format))
        return MBD_FAIL(
            error, MBD_ERROR_ARGUMENT,
            "only FP8 and the 4- and 8-bit integer formats take separate scales, not %s",
            mbd_format_name(format));
    if (!mbd_formats[format].writable && format != source->info.format)
        return MBD_FAIL(
            error, MBD_ERROR_UNSUPPORTED,
            "%s can be read but not written; the block formats that can are q8_0 and q4_0",
            mbd_format_name(format));
    if (mbd_format_row_bytes(format, source->info.width) < 0)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "%s needs a width that is a multiple of %d, but the table's is %" PRId64,
                        mbd_format_name(format), mbd_formats[format].width_step,
                        source->info.width);
    return MBD_OK;
}

mbd_status mbd_conversion_plan(const mbd_table *source, mbd_format format,
                               const mbd_convert_options *given, mbd_conversion *conversion,
                               mbd_error *error) {
    mbd_convert_options options = MBD_CONVERT_OPTIONS_INIT;
    MBD_READ_OPTIONS(options, given, error);
    const mbd_table_info *info = &source->info;
    const int64_t block = options.block;
    mbd_scaling scaling = options.scaling;
    format = format == MBD_FORMAT_AUTO ? info->format : format;
    *conversion =
        (mbd_conversion){.source = source, .format = format, .progress = options.progress};
    MBD_TRY(check_request(source, format, scaling, block, error));
    conversion->row_bytes = mbd_format_row_bytes(format, info->width);
    conversion->copies = format == info->format && (scaling == MBD_SCALING_AUTO ||
                                                    (scaling == MBD_SCALING_NONE && !info->scale));
    if (conversion->copies) {
        conversion->scale = info->scale;
        memcpy(conversion->scale_block, info->scale_block, sizeof info->scale_block);
        return MBD_OK;
    }
    if (info->width == 0 || (info->rows == 0 && scaling < MBD_SCALING_ROW))
        return MBD_OK;
    if (scaling == MBD_SCALING_AUTO && takes_scales(format) && mbd_is_integer(format) &&
        (info->scale || !mbd_is_integer(info->format))) {
        bool fits = false;
        MBD_TRY(fits_unscaled(conversion, &fits, error));
        scaling = fits ? MBD_SCALING_NONE : MBD_SCALING_ROW;
    }
    const mbd_status status =
        scaling > MBD_SCALING_NONE ? make_scales(conversion, scaling, block, error) : MBD_OK;
    if (status != MBD_OK)
        mbd_conversion_free(conversion);
    return status;
}

void mbd_conversion_free(mbd_conversion *conversion) {
    mbd_table_close(conversion->new_scale);
    conversion->new_scale = NULL;
}

static uint8_t *out_row(const conversion_job *job, int64_t row) {
    return (uint8_t *)job->out + (row - job->first) * job->conversion->row_bytes;
}

static mbd_status scale_and_encode(const conversion_job *job, mbd_reader *reader, int64_t row,
                                   int64_t count, mbd_error *error) {
    const mbd_conversion *conversion = job->conversion;
    mbd_scaled_row scaled;
    MBD_TRY(read_scaled_row(conversion, reader, row, count, &scaled, error));
    if (conversion->scales_by_row) {
        MBD_TRY(measure(reader, row, &scaled, error));
        const float top = mbd_largest_code(scaled.format);
        for (int64_t i = 0; i < count * conversion->scale->info.width; i++)
            scaled.scales[i] = mbd_scale_for(scaled.scales[i], top);
    }
    reader->table->isa->converters->encode_scaled(&scaled, out_row(job, row));
    return MBD_OK;
}

static mbd_status copy_range(const void *context, int64_t first, int64_t end, mbd_error *error) {
    const conversion_job *job = context;
    (void)error;
    mbd_copy_rows(job->conversion->source, job->first + first, end - first,
                  out_row(job, job->first + first));
    return MBD_OK;
}

mbd_status mbd_conversion_rows(const mbd_conversion *conversion, int64_t first, int64_t count,
                               void *out, mbd_error *error) {
    const mbd_table *source = conversion->source;
    const conversion_job job = {conversion, first, out, scale_and_encode};
    if (conversion->row_bytes == 0)
        return MBD_OK;
    if (conversion->copies) {
        const mbd_work work = {
            .run = copy_range, .job = &job, .items = count, .item_cost = 4 * conversion->row_bytes};
        return mbd_table_conclude(source, mbd_run_work(work, error), error);
    }
    if (conversion->new_scale)
        return for_each_row(job, count, error);
    return mbd_read_rows_threaded(source, first, count, conversion->format, out, error);
}

const uint8_t *mbd_conversion_in_place(const mbd_conversion *conversion, int64_t first,
                                       int64_t count) {
    return conversion->copies ? mbd_dense_rows(conversion->source, first, count) : NULL;
}

static mbd_status fill(mbd_table *made, uint8_t *data, mbd_conversion *conversion,
                       mbd_error *error) {
    const mbd_table_info *info = &made->info;
    const int64_t step = rows_per_report(conversion);
    for (int64_t first = 0; first < info->rows; first += step) {
        const int64_t count = mbd_min(step, info->rows - first);
        MBD_TRY(
            mbd_conversion_rows(conversion, first, count, data + first * info->row_bytes, error));
        MBD_TRY(report(conversion, first + count, error));
    }
    mbd_table *scale = conversion->new_scale;
    conversion->new_scale = NULL;
    if (conversion->scale && !scale)
        MBD_TRY(mbd_table_convert(conversion->scale, MBD_FORMAT_AUTO, NULL, &scale, error));
    if (scale)
        mbd_table_attach_scale(made, scale, conversion->scale_block);
    /* Nothing will look at the files again, so this is the last chance to notice a cut. */
    return mbd_table_check_origins(conversion->source, true, error);
}

mbd_status mbd_table_convert(const mbd_table *table, mbd_format format,
                             const mbd_convert_options *options, mbd_table **converted,
                             mbd_error *error) {
    MBD_REQUIRE(converted, error);
    *converted = NULL;
    MBD_REQUIRE(table, error);
    MBD_TRY(mbd_require_on_cpu(table, "converted", error));
    mbd_conversion conversion;
    MBD_TRY(mbd_conversion_plan(table, format, options, &conversion, error));
    mbd_table *made = NULL;
    uint8_t *data = NULL;
    mbd_status status = mbd_table_allocate(table, conversion.format, &made, &data, error);
    if (status == MBD_OK)
        status = fill(made, data, &conversion, error);
    mbd_conversion_free(&conversion);
    return mbd_table_hand_over(made, status, converted);
}
