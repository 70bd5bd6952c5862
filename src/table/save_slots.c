/* Saving a table that is packed for disk, so that one read of as few sectors as possible brings a
 * row and its scale. */
#include <stdlib.h>

#include "table/save.h"
#include "table/table.h"

enum { SECTOR = 512, CHUNK_BYTES = 2 << 20 };

bool mbd_saves_slots(const mbd_table *table) {
    return table->saves_slots && table->info.rows > 0 && table->info.width > 0;
}

/* A size that divides a sector, or is a whole number of them. */
static int64_t slot_size(int64_t bytes) {
    int64_t size = 1;
    while (size < mbd_min(bytes, SECTOR))
        size *= 2;
    return mbd_round_up(bytes, size);
}

typedef struct slot_writer {
    const mbd_conversion *rows;
    mbd_conversion scales; /* with a row_bytes of 0 if there are none */
    int64_t slot_bytes;
    uint8_t *slots;
    uint8_t *staged;
} slot_writer;

static mbd_status fill_slots(const slot_writer *chunk, int64_t first, int64_t count,
                             mbd_error *error) {
    const int64_t row_bytes = chunk->rows->row_bytes;
    MBD_TRY(mbd_conversion_rows(chunk->rows, first, count, chunk->staged, error));
    for (int64_t i = 0; i < count; i++)
        memcpy(chunk->slots + i * chunk->slot_bytes, chunk->staged + i * row_bytes,
               (size_t)row_bytes);
    if (!chunk->rows->scale)
        return MBD_OK;
    const int64_t scale_bytes = chunk->scales.row_bytes;
    const int64_t block = chunk->rows->scale_block[0];
    MBD_TRY(mbd_conversion_rows(&chunk->scales, first / block,
                                (first + count - 1) / block - first / block + 1, chunk->staged,
                                error));
    for (int64_t i = 0; i < count; i++)
        memcpy(chunk->slots + i * chunk->slot_bytes + row_bytes,
               chunk->staged + ((first + i) / block - first / block) * scale_bytes,
               (size_t)scale_bytes);
    return MBD_OK;
}

static mbd_status write_chunks(mbd_writer *writer, slot_writer *chunk, int64_t offset,
                               mbd_error *error) {
    const mbd_table_info *info = &chunk->rows->source->info;
    const int64_t step = mbd_min(info->rows, mbd_max(CHUNK_BYTES / chunk->slot_bytes, 1));
    chunk->staged = calloc((size_t)(2 * step), (size_t)chunk->slot_bytes);
    if (!chunk->staged)
        return MBD_FAIL_MEMORY(error, 2 * step * chunk->slot_bytes);
    chunk->slots = chunk->staged + step * chunk->slot_bytes;
    mbd_status status = MBD_OK;
    for (int64_t first = 0; status == MBD_OK && first < info->rows; first += step) {
        const int64_t count = mbd_min(step, info->rows - first);
        status = fill_slots(chunk, first, count, error);
        if (status == MBD_OK)
            status = mbd_output_write(&writer->output, offset + first * chunk->slot_bytes,
                                      chunk->slots, (size_t)(count * chunk->slot_bytes), error);
        if (status == MBD_OK)
            status = mbd_writer_advance(writer, count * info->row_bytes, error);
    }
    free(chunk->staged);
    return status;
}

mbd_status mbd_write_slots(mbd_writer *writer, const mbd_conversion *conversion, const char *name,
                           mbd_error *error) {
    if (writer->container != &mbd_safetensors)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a table that is packed for disk must be saved as .safetensors, not as %s",
                        writer->output.path);
    const mbd_table_info *info = &conversion->source->info;
    mbd_slots slots = {.format = conversion->format,
                       .rank = info->rank,
                       .scale_block = conversion->scale_block[1]};
    memcpy(slots.shape, info->shape, sizeof slots.shape);
    slot_writer chunk = {.rows = conversion};
    if (conversion->scale) {
        /* A plan to copy holds nothing that needs freeing. */
        MBD_TRY(
            mbd_conversion_plan(conversion->scale, MBD_FORMAT_AUTO, NULL, &chunk.scales, error));
        slots.scale_format = chunk.scales.format;
        slots.scale_is_shared = conversion->scale->info.rows == 1;
    }
    chunk.slot_bytes = slot_size(conversion->row_bytes + chunk.scales.row_bytes);
    mbd_entry entry = {.tensor = {.info = {.name = name,
                                           .format = MBD_U8,
                                           .rank = 2,
                                           .shape = {info->rows, chunk.slot_bytes},
                                           .bytes = info->rows * chunk.slot_bytes},
                                  .slots = &slots}};
    MBD_TRY(mbd_writer_begin(writer, &(mbd_contents){.entries = &entry, .entry_count = 1}, error));
    MBD_TRY(write_chunks(writer, &chunk, entry.offset, error));
    return mbd_table_check_files(conversion->source, error);
}
