#include "table/reader.h"

#include "kernels/panel.h"
#include "table/resident.h"
#include "table/scan.h"

mbd_status mbd_reader_open(mbd_reader *reader, const mbd_table *table, mbd_reader_needs needs,
                           mbd_error *error) {
    const mbd_table *scale = table->scale;
    const int64_t sizes[] = {
        table->rows_contiguous ? 0 : table->info.row_bytes,
        !scale || scale->rows_contiguous ? 0 : scale->info.row_bytes,
        scale ? mbd_max(scale->info.width, 1) * (int64_t)sizeof(float) : 0,
        needs.values * table->info.width * (mbd_is_wide(table->info.format) ? 8 : 4),
        needs.extra_bytes[0],
        needs.extra_bytes[1],
        table->store ? mbd_scan_bytes(table) : 0,
        table->store && scale ? mbd_scan_bytes(scale) : 0,
    };
    void *buffers[MBD_COUNT(sizes)];
    MBD_TRY(mbd_scratch_take(&reader->scratch, MBD_COUNT(sizes), sizes, buffers, error));
    reader->table = table;
    reader->hot = NULL;
    reader->bytes = buffers[0];
    reader->scale_bytes = buffers[1];
    reader->scales = buffers[2];
    reader->scales_row = -1;
    reader->values = buffers[3];
    reader->extra[0] = buffers[4];
    reader->extra[1] = buffers[5];
    reader->scan = sizes[6] ? mbd_scan_start(table, buffers[6]) : NULL;
    reader->scale_scan = sizes[7] ? mbd_scan_start(scale, buffers[7]) : NULL;
    return MBD_OK;
}

MBD_INLINE void collect_run(int size, bool reverse, const uint8_t *from, int64_t stride,
                            int64_t count, uint8_t *out) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t element = 0;
        memcpy(&element, from + i * stride, (size_t)size);
        element = reverse ? __builtin_bswap64(element) >> (64 - 8 * size) : element;
        memcpy(out + i * size, &element, (size_t)size);
    }
}

static uint8_t *collect(const mbd_piece *piece, int axis, const uint8_t *from, uint8_t *out) {
    const int64_t count = piece->scatter.shape[axis];
    const int64_t stride = piece->scatter.strides[axis];
    const bool reverse = piece->scatter.big_endian;
    if (axis + 1 < piece->scatter.axes) {
        for (int64_t i = 0; i < count; i++)
            out = collect(piece, axis + 1, from + i * stride, out);
        return out;
    }
    if (piece->scatter.element_bytes == 1)
        collect_run(1, false, from, stride, count, out);
    else if (piece->scatter.element_bytes == 2)
        collect_run(2, reverse, from, stride, count, out);
    else if (piece->scatter.element_bytes == 4)
        collect_run(4, reverse, from, stride, count, out);
    else
        collect_run(8, reverse, from, stride, count, out);
    return out + count * piece->scatter.element_bytes;
}

const uint8_t *mbd_row_bytes(const mbd_table *table, int64_t row, uint8_t *room) {
    const mbd_piece *piece = mbd_piece_of(table, row);
    const uint8_t *start = mbd_row_address(piece, row);
    if (piece->layout == MBD_PIECE_ROWS || piece->layout == MBD_PIECE_RUNS)
        return start;
    if (piece->layout == MBD_PIECE_SCATTERED)
        (void)collect(piece, 0, start, room);
    else if (piece->layout == MBD_PIECE_DISK)
        mbd_disk_rows(table, piece, row, 1, room);
    else
        mbd_panel_read((mbd_panel_row){table->info.format, table->info.width, piece->lanes,
                                       (int)((row - piece->first_row) % piece->lanes)},
                       start, room);
    return room;
}

const uint8_t *mbd_read_bytes(const mbd_reader *reader, int64_t row) {
    if (reader->scan)
        return mbd_scan_row(reader->scan, row);
    const uint8_t *copy = reader->hot ? mbd_hot_copy(reader->hot, row) : NULL;
    return copy ? copy : mbd_row_bytes(reader->table, row, reader->bytes);
}

static const uint8_t *read_scale_bytes(const mbd_reader *reader, int64_t scales_row) {
    const mbd_table *table = reader->table;
    if (reader->scale_scan)
        return mbd_scan_row(reader->scale_scan, scales_row);
    return table->scale_is_beside ? mbd_read_bytes(reader, scales_row) + table->info.row_bytes
                                  : mbd_row_bytes(table->scale, scales_row, reader->scale_bytes);
}

const uint8_t *mbd_dense_rows(const mbd_table *table, int64_t first, int64_t count) {
    const mbd_piece *piece = mbd_piece_of(table, first);
    const bool dense = piece->layout == MBD_PIECE_ROWS &&
                       (count == 1 || piece->rows.stride == table->info.row_bytes) &&
                       first + count <= piece->first_row + piece->rows.count;
    return dense ? mbd_row_address(piece, first) : NULL;
}

void mbd_copy_rows(const mbd_table *table, int64_t first, int64_t count, uint8_t *out) {
    const int64_t row_bytes = table->info.row_bytes;
    for (int64_t row = first, together = 1; row < first + count;
         row += together, out += together * row_bytes) {
        const mbd_piece *piece = mbd_piece_of(table, row);
        const bool dense = piece->layout == MBD_PIECE_DISK ||
                           (piece->layout == MBD_PIECE_ROWS && piece->rows.stride == row_bytes);
        together = dense ? mbd_min(first + count, piece->first_row + piece->rows.count) - row : 1;
        if (piece->layout == MBD_PIECE_DISK) {
            mbd_disk_rows(table, piece, row, together, out);
            continue;
        }
        const uint8_t *bytes = mbd_row_bytes(table, row, out);
        if (bytes != out)
            memcpy(out, bytes, (size_t)(together * row_bytes));
    }
}

static void decode(const mbd_table *table, const uint8_t *bytes, float *out) {
    mbd_decode_values(table->isa, table->info.format, bytes, table->info.width, out);
}

const float *mbd_read_scales(mbd_reader *reader, int64_t row) {
    const mbd_table *scale = reader->table->scale;
    const int64_t block = reader->table->info.scale_block[0];
    const int64_t scales_row = block == 1 ? row : row / block;
    if (scales_row != reader->scales_row) {
        reader->scales[0] = 1; /* a row of no values has no scale */
        decode(scale, read_scale_bytes(reader, scales_row), reader->scales);
    }
    reader->scales_row = scales_row;
    return reader->scales;
}

void mbd_read_f32(mbd_reader *reader, int64_t row, float *out) {
    const mbd_table_info *info = &reader->table->info;
    decode(reader->table, mbd_read_bytes(reader, row), out);
    if (!info->scale)
        return;
    const float *scales = mbd_read_scales(reader, row);
    for (int64_t first = 0; first < info->width; first += info->scale_block[1]) {
        const float scale = *scales++;
        const int64_t end = mbd_min(first + info->scale_block[1], info->width);
        for (int64_t column = first; column < end; column++)
            out[column] *= scale;
    }
}

const float *mbd_read_floats(mbd_reader *reader, int64_t first, int64_t count, float *room) {
    const mbd_table_info *info = &reader->table->info;
    const uint8_t *bytes = info->scale ? NULL : mbd_dense_rows(reader->table, first, count);
    if (bytes && info->format == MBD_F32 && (uintptr_t)bytes % sizeof(float) == 0)
        return (const float *)bytes;
    if (bytes && mbd_is_plain(info->format))
        mbd_decode_values(reader->table->isa, info->format, bytes, count * info->width, room);
    else
        for (int64_t i = 0; i < count; i++)
            mbd_read_f32(reader, first + i, room + i * info->width);
    return room;
}

void mbd_read_f64(mbd_reader *reader, int64_t row, double *out) {
    const mbd_table_info *info = &reader->table->info;
    mbd_decode_row_f64(info->format, mbd_read_bytes(reader, row), info->width, out);
    if (!info->scale)
        return;
    const mbd_format scale_format = info->scale->info.format;
    const uint8_t *scales = read_scale_bytes(reader, row / info->scale_block[0]);
    for (int64_t first = 0; first < info->width; first += info->scale_block[1]) {
        double scale = 0;
        mbd_decode_row_f64(scale_format, scales, 1, &scale);
        scales += mbd_value_bytes(scale_format);
        for (int64_t column = first; column < mbd_min(first + info->scale_block[1], info->width);
             column++)
            out[column] *= scale;
    }
}

/* The error for the value at `column` of `values`, which are the table's from `row` on. */
static mbd_status refuse_value(const mbd_table *table, int64_t row, mbd_format from,
                               const void *values, int64_t column, mbd_format to,
                               mbd_error *error) {
    char refusal[MBD_REFUSAL_SIZE];
    mbd_explain_refusal(from, values, column, to, refusal);
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "row %" PRId64 ", column %" PRId64 " is %s",
                    row + column / table->info.width, column % table->info.width, refusal);
}

/* The table's bytes can be cast as they are, with no scale to apply and no quantiser to run. */
static bool casts_directly(const mbd_table *table, mbd_format format) {
    return !table->scale && mbd_formats[table->info.format].kind != MBD_KIND_QUANTISED &&
           mbd_formats[format].kind != MBD_KIND_QUANTISED;
}

bool mbd_read_needs_values(const mbd_table *table, mbd_format format) {
    return !casts_directly(table, format) && (format != MBD_F32 || mbd_is_wide(table->info.format));
}

static mbd_status cast(const mbd_table *table, int64_t row, mbd_format from, const void *values,
                       int64_t count, mbd_format to, uint8_t *out, mbd_error *error) {
    const int64_t good = mbd_cast_values(table->isa, from, values, to, out, count);
    return good == count ? MBD_OK : refuse_value(table, row, from, values, good, to, error);
}

static mbd_status read_row(mbd_reader *reader, int64_t row, mbd_format format, uint8_t *out,
                           mbd_error *error) {
    const mbd_table *table = reader->table;
    const int64_t width = table->info.width;
    const bool wide = mbd_is_wide(table->info.format);
    if (format == MBD_F32 && !wide) {
        mbd_read_f32(reader, row, (float *)out);
        return MBD_OK;
    }
    if (casts_directly(table, format))
        return cast(table, row, table->info.format, mbd_read_bytes(reader, row), width, format, out,
                    error);
    if (!wide)
        return cast(table, row, MBD_F32, mbd_read_floats(reader, row, 1, reader->values), width,
                    format, out, error);
    mbd_read_f64(reader, row, reader->values);
    if (mbd_formats[format].kind != MBD_KIND_QUANTISED)
        return cast(table, row, MBD_F64, reader->values, width, format, out, error);
    MBD_TRY(cast(table, row, MBD_F64, reader->values, width, MBD_F32, reader->values, error));
    return cast(table, row, MBD_F32, reader->values, width, format, out, error);
}

static bool is_whole_blocks(mbd_format format, int64_t width) {
    return !mbd_is_rowwise(format) && width % mbd_formats[format].block_values == 0;
}

/* Whether rows that lie end to end can be cast as one long row. */
static bool casts_together(const mbd_table *table, mbd_format format) {
    const mbd_format from = table->info.format;
    if (table->scale || !is_whole_blocks(from, table->info.width) ||
        !is_whole_blocks(format, table->info.width))
        return false;
    if (mbd_formats[from].kind == MBD_KIND_QUANTISED)
        return format == MBD_F32;
    return !mbd_is_wide(from) || !mbd_has_group_scales(format);
}

mbd_status mbd_read_rows(mbd_reader *reader, int64_t first, int64_t count, mbd_format format,
                         uint8_t *out, mbd_error *error) {
    const mbd_table *table = reader->table;
    const mbd_table_info *info = &table->info;
    const int64_t out_bytes =
        mbd_column_bytes(format, info->width) + mbd_formats[format].trailer_bytes;
    const bool flat = count > 1 && casts_together(table, format);
    for (int64_t row = first; out_bytes && row < first + count;) {
        const mbd_piece *piece = mbd_piece_of(table, row);
        uint8_t *at = out + (row - first) * out_bytes;
        if (flat && piece->layout == MBD_PIECE_ROWS && piece->rows.stride == info->row_bytes) {
            const int64_t rows = mbd_min(first + count, piece->first_row + piece->rows.count) - row;
            MBD_TRY(cast(table, row, info->format, mbd_row_address(piece, row), rows * info->width,
                         format, at, error));
            row += rows;
        } else {
            MBD_TRY(read_row(reader, row++, format, at, error));
        }
    }
    return MBD_OK;
}

typedef struct read_job {
    const mbd_table *table;
    int64_t first;
    mbd_format format;
    uint8_t *out;
} read_job;

static mbd_status read_range(const void *context, int64_t first, int64_t end, mbd_error *error) {
    const read_job *job = context;
    mbd_reader reader;
    mbd_status status = mbd_reader_open(
        &reader, job->table,
        (mbd_reader_needs){.values = mbd_read_needs_values(job->table, job->format)}, error);
    if (status == MBD_OK)
        status = mbd_read_rows(
            &reader, job->first + first, end - first, job->format,
            job->out + first * mbd_format_row_bytes(job->format, job->table->info.width), error);
    mbd_reader_close(&reader);
    return status;
}

mbd_status mbd_read_rows_threaded(const mbd_table *table, int64_t first, int64_t count,
                                  mbd_format format, void *out, mbd_error *error) {
    if (mbd_format_row_bytes(format, table->info.width) == 0)
        return MBD_OK;
    const read_job job = {table, first, format, out};
    const mbd_work work = {
        .run = read_range, .job = &job, .items = count, .item_cost = 16 * table->info.width};
    return mbd_table_conclude(table, mbd_run_work(work, error), error);
}

mbd_status mbd_table_read(const mbd_table *table, int64_t first, int64_t count, mbd_format format,
                          void *out, mbd_error *error) {
    MBD_REQUIRE(table, error);
    MBD_TRY(mbd_choose_out_format(table, &format, error));
    if (first < 0 || count < 0 || count > table->info.rows - first)
        return MBD_FAIL(error, MBD_ERROR_INDEX,
                        "cannot read %" PRId64 " rows from row %" PRId64 ": the table has %" PRId64,
                        count, first, table->info.rows);
    mbd_buffer output;
    MBD_TRY(mbd_check_output(table, out, (mbd_result){count, table->info.width, format}, &output,
                             error));
    if (table->resident)
        return mbd_resident_read(table, first, count, format, out, error);
    return mbd_read_rows_threaded(table, first, count, format, out, error);
}
