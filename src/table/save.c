#include "table/save.h"

#include <stdlib.h>

#include "base/options.h"
#include "files/siblings.h"
#include "table/origin.h"
#include "table/resident.h"

/* Enough rows to share among threads, and few enough to be in the cache when they are written. */
enum { CHUNK_BYTES = 4 << 20 };

mbd_status mbd_writer_open(mbd_writer *writer, const char *path, bool is_input,
                           mbd_progress progress, uint64_t total, mbd_error *error) {
    *writer = (mbd_writer){.container = mbd_container_named(path),
                           .output = MBD_NO_OUTPUT,
                           .progress = progress,
                           .total = total};
    if (is_input)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the output %s is one of the input's own files: choose another name", path);
    if (!writer->container)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the output %s must end in .safetensors, .gguf or .npy", path);
    return mbd_output_open(path, &writer->output, error);
}

mbd_status mbd_writer_advance(mbd_writer *writer, int64_t bytes, mbd_error *error) {
    writer->done += (uint64_t)bytes;
    const mbd_progress progress = writer->progress;
    if (progress.report && writer->total &&
        !progress.report(progress.context, writer->done, writer->total))
        return MBD_FAIL(error, MBD_ERROR_CANCELLED, "writing %s was cancelled",
                        writer->output.path);
    return MBD_OK;
}

/* Measuring scales writes nothing, so the writer's progress stands still meanwhile. */
static bool still_wanted(void *writer, uint64_t done, uint64_t total) {
    (void)done;
    (void)total;
    return mbd_writer_advance(writer, 0, NULL) == MBD_OK;
}

mbd_status mbd_writer_plan(mbd_writer *writer, const mbd_table *table,
                           const mbd_save_options *options, mbd_conversion *conversion,
                           mbd_error *error) {
    const mbd_convert_options how = {
        sizeof how, options->scaling, options->block, {still_wanted, writer}};
    return mbd_conversion_plan(table, options->format, &how, conversion, error);
}

static void take_shape(mbd_tensor_info *info, const mbd_table *table) {
    const mbd_table_info *source = mbd_table_describe(table);
    info->rank = source->rank;
    memcpy(info->shape, source->shape, sizeof info->shape);
}

static mbd_status take_format(mbd_tensor_info *info, mbd_format format, mbd_error *error) {
    mbd_rows rows;
    if (!mbd_shape_rows(format, info->rank, info->shape, &rows))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "'%s' is too large to store as %s", info->name,
                        mbd_format_name(format));
    info->format = format;
    info->bytes = rows.bytes;
    return MBD_OK;
}

/* Bytes beside an FP8 table would reopen as exponents, so true integers go as floats. */
static mbd_format scale_format(const mbd_conversion *conversion) {
    const mbd_format format = mbd_table_describe(conversion->scale)->format;
    return mbd_scale_is_exponents(conversion->format, format) ? MBD_F32 : format;
}

mbd_status mbd_entries_describe(const mbd_conversion *conversion, mbd_entry *entries,
                                mbd_error *error) {
    mbd_tensor *values = &entries[0].tensor;
    /* A single axis of blocks was opened as one row. It can stay a single axis only where that
     * reopens to the same values: as blocks again, or as plain numbers. */
    const mbd_format_info *format = mbd_format_describe(conversion->format);
    if (conversion->scale || (!format->plain && format->width_step == 1))
        take_shape(&values->info, conversion->source);
    MBD_TRY(take_format(&values->info, conversion->format, error));
    if (!conversion->scale)
        return MBD_OK;
    values->states_scale = true;
    memcpy(values->scale_block, conversion->scale_block, sizeof values->scale_block);
    entries[1] = (mbd_entry){.tensor.info.name = values->info.scale};
    take_shape(&entries[1].tensor.info, conversion->scale);
    return take_format(&entries[1].tensor.info, scale_format(conversion), error);
}

mbd_status mbd_writer_begin(mbd_writer *writer, const mbd_contents *contents, mbd_error *error) {
    mbd_buffer header = {0};
    mbd_status status = writer->container->lay_out(contents, &header, &writer->size, error);
    if (status != MBD_OK)
        mbd_error_prefix(error, "cannot write %s", writer->output.path);
    if (status == MBD_OK)
        status = mbd_output_reserve(&writer->output, writer->size, error);
    if (status == MBD_OK)
        status = mbd_output_write(&writer->output, 0, header.data, header.size, error);
    free(header.data);
    return status;
}

mbd_status mbd_writer_copy(mbd_writer *writer, const mbd_entry *entry, mbd_error *error) {
    const int64_t bytes = entry->tensor.info.bytes;
    for (int64_t done = 0; done < bytes;) {
        const int64_t size = mbd_min(bytes - done, CHUNK_BYTES);
        MBD_TRY(mbd_output_write(&writer->output, entry->offset + done, entry->tensor.data + done,
                                 (size_t)size, error));
        MBD_TRY(mbd_writer_advance(writer, size, error));
        done += size;
    }
    return MBD_OK;
}

static mbd_status convert_chunk(mbd_writer *writer, const mbd_conversion *conversion, int64_t first,
                                int64_t count, mbd_error *error) {
    const int64_t bytes = count * conversion->row_bytes;
    if (bytes > writer->chunk_bytes) {
        free(writer->chunk);
        writer->chunk = malloc((size_t)bytes);
        writer->chunk_bytes = writer->chunk ? bytes : 0;
    }
    return writer->chunk ? mbd_conversion_rows(conversion, first, count, writer->chunk, error)
                         : MBD_FAIL_MEMORY(error, bytes);
}

/* Each row counts for `progress_per_row`. */
static mbd_status write_rows(mbd_writer *writer, const mbd_conversion *conversion,
                             const mbd_entry *entry, int64_t progress_per_row, mbd_error *error) {
    if (entry->tensor.info.bytes == 0)
        return MBD_OK;
    const int64_t rows = mbd_table_describe(conversion->source)->rows;
    const int64_t row_bytes = conversion->row_bytes;
    const int64_t step = mbd_max(CHUNK_BYTES / row_bytes, 1);
    for (int64_t first = 0; first < rows; first += step) {
        const int64_t count = mbd_min(step, rows - first);
        const uint8_t *in_place = mbd_conversion_in_place(conversion, first, count);
        if (!in_place)
            MBD_TRY(convert_chunk(writer, conversion, first, count, error));
        MBD_TRY(mbd_output_write(&writer->output, entry->offset + first * row_bytes,
                                 in_place ? in_place : writer->chunk, (size_t)(count * row_bytes),
                                 error));
        MBD_TRY(mbd_writer_advance(writer, count * progress_per_row, error));
    }
    return MBD_OK;
}

mbd_status mbd_writer_convert(mbd_writer *writer, const mbd_conversion *conversion,
                              const mbd_entry *entries, mbd_error *error) {
    MBD_TRY(write_rows(writer, conversion, &entries[0],
                       mbd_table_describe(conversion->source)->row_bytes, error));
    if (!conversion->scale)
        return MBD_OK;
    mbd_conversion scale;
    MBD_TRY(mbd_conversion_plan(conversion->scale, scale_format(conversion), NULL, &scale, error));
    const mbd_status status = write_rows(writer, &scale, &entries[1], 0, error);
    mbd_conversion_free(&scale);
    return status;
}

mbd_status mbd_writer_close(mbd_writer *writer, mbd_status status, mbd_error *error) {
    if (status == MBD_OK && writer->done < writer->total)
        status = mbd_writer_advance(writer, (int64_t)(writer->total - writer->done), error);
    if (status == MBD_OK)
        status = mbd_output_commit(&writer->output, error);
    mbd_output_close(&writer->output);
    free(writer->chunk);
    return status;
}

static mbd_status write_conversion(mbd_writer *writer, const mbd_conversion *conversion,
                                   const char *name, const char *scale_name, mbd_error *error) {
    mbd_entry entries[2] = {
        {.tensor.info = {.name = name, .scale = conversion->scale ? scale_name : NULL}}};
    take_shape(&entries[0].tensor.info, conversion->source);
    MBD_TRY(mbd_entries_describe(conversion, entries, error));
    const mbd_contents contents = {.entries = entries, .entry_count = conversion->scale ? 2 : 1};
    MBD_TRY(mbd_writer_begin(writer, &contents, error));
    const mbd_status status = mbd_writer_convert(writer, conversion, entries, error);
    /* Writing straight from a file that shrank fails with a cause that does not say so. */
    MBD_TRY(mbd_table_check_files(conversion->source, error));
    return status;
}

static mbd_status write_table(mbd_writer *writer, const mbd_table *table,
                              const mbd_save_options *options, mbd_error *error) {
    mbd_conversion conversion;
    MBD_TRY(mbd_writer_plan(writer, table, options, &conversion, error));
    const char *name = options->tensor ? options->tensor : "weight";
    mbd_arena arena = {0};
    const char *scale_name = mbd_arena_format(&arena, "%s" MBD_SCALE_ENDING, name);
    const mbd_status status =
        mbd_saves_slots(table) ? mbd_write_slots(writer, &conversion, name, error)
        : scale_name           ? write_conversion(writer, &conversion, name, scale_name, error)
                               : MBD_FAIL_HEADER_MEMORY(error);
    mbd_arena_free(&arena);
    mbd_conversion_free(&conversion);
    return status;
}

static mbd_status save_from_device(const mbd_table *table, const char *path,
                                   const mbd_save_options *options, mbd_error *error) {
    mbd_table *on_cpu = NULL;
    MBD_TRY(mbd_table_to(table, NULL, NULL, &on_cpu, error));
    const mbd_status status = mbd_table_save(on_cpu, path, options, error);
    mbd_table_close(on_cpu);
    return status;
}

mbd_status mbd_table_save(const mbd_table *table, const char *path, const mbd_save_options *given,
                          mbd_error *error) {
    MBD_REQUIRE(table, error);
    MBD_REQUIRE(path, error);
    if (table->resident)
        return save_from_device(table, path, given, error);
    mbd_save_options options = MBD_SAVE_OPTIONS_INIT;
    MBD_READ_OPTIONS(options, given, error);
    const mbd_table_info *info = mbd_table_describe(table);
    mbd_writer writer;
    mbd_status status =
        mbd_writer_open(&writer, path, mbd_table_comes_from(table, path), options.progress,
                        (uint64_t)info->rows * (uint64_t)info->row_bytes, error);
    if (status == MBD_OK)
        status = write_table(&writer, table, &options, error);
    return mbd_writer_close(&writer, status, error);
}
