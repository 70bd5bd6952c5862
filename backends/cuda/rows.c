/* Bringing rows within a GPU's reach: by copying them, or by registering them where they lie. */
#include <stdlib.h>

#include "table.h"

enum {
    BYTES_AT_ONCE = 16 << 20,
    VECTOR_BYTES = 16,
};

/* The tuned kernels load aligned vectors. Rows are padded for them where that costs under a
 * quarter.
 */
static int64_t stride_for(int64_t row_bytes) {
    return row_bytes < 4 * VECTOR_BYTES ? row_bytes : mbd_round_up(row_bytes, VECTOR_BYTES);
}

mbd_cuda_rows mbd_gpu_one_piece(mbd_format format, mbd_device_rows rows) {
    return (mbd_cuda_rows){.format = format,
                           .alignment = mbd_cuda_alignment(rows.data, rows.stride),
                           .piece_count = 1,
                           .only = {0, rows.data, rows.stride}};
}

static mbd_status own_device_memory(mbd_gpu_table *table, int64_t bytes, uint8_t **memory,
                                    mbd_error *error) {
    MBD_TRY(mbd_gpu_allocate(table->gpu, bytes, (void **)memory, error));
    table->allocations[table->allocation_count++] = *memory;
    table->device_bytes += bytes;
    return MBD_OK;
}

static mbd_status own_copy(mbd_gpu_table *table, const void *values, int64_t bytes, void *pointer,
                           mbd_error *error) {
    uint8_t *memory = NULL;
    MBD_TRY(own_device_memory(table, bytes, &memory, error));
    memcpy(pointer, (const void *)&memory, sizeof memory);
    return mbd_gpu_upload(table->gpu, memory, values, bytes, error);
}

/* With unified addressing, every GPU reads this memory at the host's address for it. */
static mbd_status own_pinned_memory(mbd_gpu_table *table, int64_t bytes, uint8_t **memory,
                                    mbd_error *error) {
    MBD_GPU_ENTER(table->gpu, MBD_GPU_TO_MANAGE, error);
    uint8_t *fence = NULL; /* see mbd_gpu_release */
    MBD_TRY(own_device_memory(table, 0, &fence, error));
    CUDA_TRY(cuMemHostAlloc((void **)memory, (size_t)mbd_max(bytes, 1),
                            CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
             "allocate pinned host memory for the table", error);
    table->pinned[table->pinned_count++] = *memory;
    table->host_bytes += bytes;
    return MBD_OK;
}

/* Reads rows so that they lie at a stride, with zeros between them. */
static mbd_status read_padded(const mbd_row_source *source, int64_t first, int64_t count,
                              int64_t stride, uint8_t *out, mbd_error *error) {
    const int64_t row_bytes = source->info->row_bytes;
    MBD_TRY(source->read(source, first, count, out, error));
    for (int64_t row = count - 1; row >= 0 && stride != row_bytes; row--) {
        memmove(out + row * stride, out + row * row_bytes, (size_t)row_bytes);
        memset(out + row * stride + row_bytes, 0, (size_t)(stride - row_bytes));
    }
    return MBD_OK;
}

typedef struct transfer {
    mbd_gpu *gpu;
    const mbd_row_source *source;
    uint8_t *target;
    int64_t stride;
    int64_t step;    /* in rows */
    uint8_t *buffer; /* for a step's rows, or NULL if the host can write to the target */
    mbd_progress progress;
} transfer;

static mbd_status run_transfer(const transfer *job, mbd_error *error) {
    const int64_t rows = job->source->info->rows;
    for (int64_t first = 0; first < rows; first += job->step) {
        const int64_t count = mbd_min(job->step, rows - first);
        uint8_t *target = job->target + first * job->stride;
        MBD_TRY(read_padded(job->source, first, count, job->stride,
                            job->buffer ? job->buffer : target, error));
        if (job->buffer)
            MBD_TRY(mbd_gpu_upload(job->gpu, target, job->buffer, count * job->stride, error));
        MBD_TRY(mbd_placing_progress(job->progress, first + count, rows, error));
    }
    return MBD_OK;
}

mbd_status mbd_gpu_copy_rows(mbd_gpu_table *table, const mbd_row_source *source,
                             mbd_gpu_residence residence, mbd_progress progress,
                             mbd_cuda_rows *rows, mbd_error *error) {
    const mbd_table_info *info = source->info;
    transfer job = {table->gpu, source, .stride = stride_for(info->row_bytes),
                    .progress = progress};
    const int64_t bytes = info->rows * job.stride;
    const bool pinned = residence == MBD_GPU_PINNED;
    MBD_TRY((pinned ? own_pinned_memory : own_device_memory)(table, bytes, &job.target, error));
    *rows = mbd_gpu_one_piece(info->format, (mbd_device_rows){job.target, job.stride});
    if (bytes == 0)
        return MBD_OK;
    job.step = mbd_min(info->rows, mbd_divide_up(BYTES_AT_ONCE, job.stride));
    if (!pinned && !(job.buffer = malloc((size_t)(job.step * job.stride))))
        return MBD_FAIL_MEMORY(error, job.step * job.stride);
    const mbd_status status = run_transfer(&job, error);
    free(job.buffer);
    return status;
}

bool mbd_gpu_can_register(const mbd_row_source *source) {
    mbd_host_rows rows;
    for (size_t i = 0; i < source->info->pieces; i++)
        if (!source->piece(source, i, &rows))
            return false;
    return true;
}

static void list_claims(mbd_gpu_table *table, const mbd_row_source *source) {
    const int64_t row_bytes = source->info->row_bytes;
    for (size_t i = 0; row_bytes && i < source->info->pieces; i++) {
        mbd_host_rows rows;
        if (!source->piece(source, i, &rows) || rows.count == 0)
            continue;
        const uint8_t *first = rows.data;
        const int64_t reach = (rows.count - 1) * rows.stride;
        table->claims[table->claim_count++] =
            (mbd_gpu_claim){first + mbd_min(reach, 0), first + mbd_max(reach, 0) + row_bytes, NULL};
    }
}

/* `pieces` has room for them all. */
static mbd_status find_pieces(mbd_gpu_table *table, const mbd_row_source *source,
                              mbd_cuda_piece *pieces, mbd_cuda_rows *rows, mbd_error *error) {
    MBD_GPU_ENTER(table->gpu, MBD_GPU_TO_MANAGE, error);
    *rows = (mbd_cuda_rows){.format = source->info->format, .alignment = VECTOR_BYTES};
    int64_t first_row = 0;
    for (size_t i = 0; source->info->row_bytes && i < source->info->pieces; i++) {
        mbd_host_rows host;
        CUdeviceptr address = 0;
        if (!source->piece(source, i, &host) || host.count == 0)
            continue;
        CUDA_TRY(cuMemHostGetDevicePointer(&address, (void *)host.data, 0),
                 "map the table's memory", error);
        const mbd_cuda_piece piece = {first_row, mbd_cuda_pointer(address), host.stride};
        pieces[rows->piece_count++] = piece;
        rows->alignment =
            (int32_t)mbd_min(rows->alignment, mbd_cuda_alignment(piece.first, piece.stride));
        first_row += host.count;
    }
    rows->only = pieces[0];
    rows->piece_count = mbd_max(rows->piece_count, 1);
    /* Even a single piece is listed on the GPU: see mbd_gpu_release. */
    return own_copy(table, pieces, rows->piece_count * (int64_t)sizeof *pieces,
                    (void *)&rows->pieces, error);
}

static mbd_status map_pieces(mbd_gpu_table *table, const mbd_row_source *source,
                             mbd_cuda_rows *rows, mbd_error *error) {
    mbd_cuda_piece *pieces = calloc(source->info->pieces, sizeof *pieces);
    if (!pieces)
        return MBD_FAIL_MEMORY(error, source->info->pieces * sizeof *pieces);
    const mbd_status status = find_pieces(table, source, pieces, rows, error);
    free(pieces);
    return status;
}

mbd_status mbd_gpu_register_rows(mbd_gpu_table *table, const mbd_row_source *source, bool scale_too,
                                 mbd_error *error) {
    if (!mbd_gpu_can_register(source))
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "a GPU reads rows in place only if they are contiguous, little-endian, not "
                        "packed and under no cap on memory: use the residence 'pinned'");
    const size_t most = source->info->pieces + (scale_too ? source->scale->info->pieces : 0);
    /* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): there is always a piece. */
    table->claims = calloc(most, sizeof *table->claims);
    if (!table->claims)
        return MBD_FAIL_MEMORY(error, most * sizeof *table->claims);
    list_claims(table, source);
    if (scale_too)
        list_claims(table, source->scale);
    MBD_TRY(mbd_gpu_claim_all(table->gpu, table->claims, &table->claim_count, error));
    for (size_t i = 0; i < table->claim_count; i++)
        table->host_bytes += table->claims[i].end - table->claims[i].start;
    MBD_TRY(map_pieces(table, source, &table->view.values, error));
    return scale_too ? map_pieces(table, source->scale, &table->view.scales, error) : MBD_OK;
}

static int64_t index_bytes(int64_t rows) {
    return (int64_t)sizeof(mbd_cuda_hot_entry) << mbd_cuda_hot_bits(rows);
}

/* The most rows whose slots and index fit in the tier. */
static int64_t count_hot_rows(const mbd_placing *placing, int64_t stride) {
    int64_t low = 0;
    for (int64_t high = mbd_min(placing->hot_count, placing->hot_bytes / stride); low < high;) {
        const int64_t middle = high - (high - low) / 2;
        if (index_bytes(middle) <= placing->hot_bytes - middle * stride)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* `buffer` is zeros, and has room for `step` slots or for the index. */
static mbd_status upload_hot_rows(mbd_gpu_table *table, const mbd_placing *placing, int64_t step,
                                  uint8_t *buffer, mbd_error *error) {
    const mbd_row_source *source = placing->source;
    mbd_cuda_hot_tier *hot = &table->view.hot;
    uint8_t *slots = NULL;
    MBD_TRY(own_device_memory(table, table->hot_rows * hot->stride, &slots, error));
    hot->slots = slots;
    for (int64_t first = 0; first < table->hot_rows; first += step) {
        const int64_t count = mbd_min(step, table->hot_rows - first);
        for (int64_t i = 0; i < count; i++) {
            const int64_t row = placing->hot_rows[first + i];
            uint8_t *slot = buffer + i * hot->stride;
            MBD_TRY(source->read(source, row, 1, slot, error));
            if (hot->scale_offset)
                MBD_TRY(
                    source->scale->read(source->scale, row, 1, slot + hot->scale_offset, error));
        }
        MBD_TRY(mbd_gpu_upload(table->gpu, slots + first * hot->stride, buffer, count * hot->stride,
                               error));
    }
    hot->bits = mbd_cuda_hot_bits(table->hot_rows);
    mbd_cuda_index_hot_rows(placing->hot_rows, table->hot_rows, (mbd_cuda_hot_entry *)buffer);
    return own_copy(table, buffer, index_bytes(table->hot_rows), (void *)&hot->entries, error);
}

mbd_status mbd_gpu_fill_hot_tier(mbd_gpu_table *table, const mbd_placing *placing, bool scale_too,
                                 mbd_error *error) {
    const mbd_row_source *source = placing->source;
    if (source->info->row_bytes == 0)
        return MBD_OK;
    /* Slots and the scales in them are aligned for anything, so the table's alignments still hold.
     */
    const int64_t row_room = mbd_round_up(source->info->row_bytes, VECTOR_BYTES);
    const int64_t stride =
        row_room + (scale_too ? mbd_round_up(source->scale->info->row_bytes, VECTOR_BYTES) : 0);
    table->hot_rows = count_hot_rows(placing, stride);
    if (table->hot_rows == 0)
        return MBD_OK;
    table->view.hot =
        (mbd_cuda_hot_tier){.stride = stride, .scale_offset = scale_too ? row_room : 0};
    const int64_t step = mbd_min(table->hot_rows, mbd_divide_up(BYTES_AT_ONCE, stride));
    const int64_t bytes = mbd_max(step * stride, index_bytes(table->hot_rows));
    uint8_t *buffer = calloc(1, (size_t)bytes);
    if (!buffer)
        return MBD_FAIL_MEMORY(error, bytes);
    const mbd_status status = upload_hot_rows(table, placing, step, buffer, error);
    free(buffer);
    return status;
}
