#include "table/stream.h"

#include <math.h>

#include "platform/pages.h"
#include "table/cold.h"

enum {
    LEAST_FILL = 64, /* few enough that memory is not left idle while ids are checked */
    STAGED_BYTES = 8 << 10,
    READER_AHEAD = 8,
    FIRST_ROWS = 24,
    REQUESTS_AHEAD = 1024,
    LONGEST_IN_BURSTS = 5 * MBD_CACHE_LINE,
    SKEW_SAMPLE = 128,
    UNPROBED_FILLS = 15, /* after one in which few ids had hot copies */
};

#define ONES_4 1, 1, 1, 1
#define ONES_32 ONES_4, ONES_4, ONES_4, ONES_4, ONES_4, ONES_4, ONES_4, ONES_4
_Static_assert(MBD_RUN == 8 * 32, "every unit weight must be written out");
const float mbd_unit_weights[MBD_RUN] = {ONES_32, ONES_32, ONES_32, ONES_32,
                                         ONES_32, ONES_32, ONES_32, ONES_32};

mbd_status mbd_refuse_id(const mbd_table *table, int64_t position, int64_t id, mbd_error *error) {
    return MBD_FAIL(error, MBD_ERROR_INDEX,
                    "id %" PRId64 " at position %" PRId64 " is out of range: the table has %" PRId64
                    " rows",
                    id, position, table->info.rows);
}

/* With no branch or comparison, so that it is vectorised for any CPU. */
static bool are_all_rows(mbd_ids ids, int64_t first, int64_t end, int64_t rows) {
    uint64_t signs = 0;
    for (int64_t position = first; position < end; position++) {
        const uint64_t id = (uint64_t)mbd_id_at(ids, position);
        signs |= id | ((uint64_t)rows - 1 - id);
    }
    return signs >> 63 == 0;
}

mbd_status mbd_check_id_values(const mbd_stream_source *source, int64_t first, int64_t end,
                               mbd_error *error) {
    if (!source->has_padding && are_all_rows(source->ids, first, end, source->table->info.rows))
        return MBD_OK;
    for (int64_t position = first; position < end; position++) {
        const int64_t id = mbd_id_at(source->ids, position);
        if ((uint64_t)id >= (uint64_t)source->table->info.rows && !mbd_is_padding(source, position))
            return mbd_refuse_id(source->table, position, id, error);
    }
    return MBD_OK;
}

mbd_status mbd_report_bad_id(const mbd_stream_source *source, int64_t first, int64_t end,
                             mbd_error *error) {
    MBD_TRY(mbd_check_id_values(source, first, end, error));
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the ids changed while they were in use");
}

/* This asks the source's table, since the slots of a store each have a copy of the scale. */
static bool has_one_scale(const mbd_stream *stream) {
    const mbd_table *scale = stream->source->table->scale;
    return scale && scale->info.rows == 1 && scale->info.width == 1;
}

static void read_one_scale(mbd_stream *stream) {
    const mbd_table *scale = stream->source->table->scale;
    uint8_t room[sizeof(double)];
    mbd_decode_values(scale->isa, scale->info.format, mbd_row_bytes(scale, 0, room), 1,
                      &stream->one_scale);
    if (stream->source->weights)
        return;
    const float factor = stream->one_scale;
    stream->common_weight = isfinite(factor) ? factor : 0;
    for (int64_t i = 0; stream->simple && i < mbd_min(stream->end_id - stream->next_id, MBD_RUN);
         i++)
        stream->weights[i] = factor;
}

static bool has_f32_beside(const mbd_table *table) {
    return table->scale_is_beside && table->scale->info.format == MBD_F32;
}

/* Settles how a scale for the table or for each row reaches the kernels. */
static void plan_scale(mbd_stream *stream) {
    const mbd_table *table = stream->table;
    const mbd_stream_source *source = stream->source;
    if (has_f32_beside(table) && mbd_kernels_read_row_scales(table->info.format) &&
        !has_one_scale(stream) && source->ids.format != MBD_FORMAT_AUTO)
        stream->row_scale_at = table->info.row_bytes;
    stream->folds_scale = table->scale && !stream->row_scale_at;
    if (!table->scale && !source->weights)
        stream->common_weight = 1;
}

static mbd_status open_reader(mbd_stream *stream, mbd_reader_needs needs, mbd_error *error) {
    MBD_TRY(mbd_reader_open(&stream->reader, stream->table, needs, error));
    stream->reader.hot = stream->hot;
    if (stream->folds_scale && has_one_scale(stream))
        read_one_scale(stream);
    return MBD_OK;
}

/* Whether some of a few ids are repeats, which uniform ids into a large table never are. */
__attribute__((noinline)) static bool look_skewed(const mbd_ids *ids, int64_t first) {
    uint32_t seen[256] = {0};
    int repeats = 0;
    for (int64_t position = first; position < first + SKEW_SAMPLE; position++) {
        const uint32_t hash = ((uint32_t)mbd_id_at(*ids, position) + 1) * 2654435761U;
        repeats += seen[hash >> 24] == hash;
        seen[hash >> 24] = hash;
    }
    return repeats >= SKEW_SAMPLE / 32;
}

/* See prefetch_in_burst. Rows of 16-bit values have enough to decode only if many are in cache. */
MBD_INLINE bool gains_by_bursts(const mbd_table *table, const mbd_ids *ids, int64_t first,
                                int64_t end) {
    const mbd_table_info *info = &table->info;
    if (!mbd_is_far(table) || info->row_bytes > LONGEST_IN_BURSTS || !table->rows_contiguous ||
        ids->format == MBD_FORMAT_AUTO)
        return false;
    return info->row_bytes < 2 * info->width ||
           (info->row_bytes == 2 * info->width && end - first >= 4 * SKEW_SAMPLE &&
            look_skewed(ids, first));
}

mbd_status mbd_stream_open(mbd_stream *stream, const mbd_stream_source *source, mbd_stream_use use,
                           int64_t first, int64_t end, mbd_reader_needs needs, mbd_error *error) {
    /* Every row in order is a scan, which has no use for the store. */
    const bool stored = source->table->store && source->ids.format != MBD_FORMAT_AUTO;
    const mbd_table *table = stored ? mbd_table_in_memory(source->table) : source->table;
    const bool for_kernel = use == MBD_STREAM_KERNEL;
    stream->source = source;
    stream->table = table;
    stream->lane = stored ? mbd_lane_take(source->table->store) : NULL;
    stream->next_id = stream->requested_id = stream->probes_from = first;
    stream->end_id = end;
    stream->window_end = stored ? first : end;
    stream->head = stream->tail = 0;
    stream->started = false;
    stream->decodes = for_kernel && (source->must_decode || !mbd_lookups_read_in_place(table));
    stream->hot = table->hot && source->ids.format != MBD_FORMAT_AUTO
                      ? mbd_nearest_hot_map(table->hot)
                      : NULL;
    stream->bursts = gains_by_bursts(table, &source->ids, first, end);
    stream->folds_scale = false;
    stream->common_weight = 0;
    stream->row_scale_at = 0;
    if (for_kernel && !stream->decodes)
        plan_scale(stream);
    stream->prefetches = stream->decodes || use == MBD_STREAM_NUMBERS;
    stream->simple = !stream->prefetches && (!stream->folds_scale || has_one_scale(stream)) &&
                     table->info.pieces == 1 && !source->has_padding &&
                     source->ids.format != MBD_FORMAT_AUTO;
    stream->kernels = &table->float_isa->lookup[stream->decodes ? MBD_F32 : table->info.format];
    stream->longest_run =
        stored ? mbd_min(MBD_RUN, mbd_store_window(source->table->store)) : MBD_RUN;
    if (stream->simple && !stream->folds_scale && !needs.extra_bytes[0]) {
        stream->reader.scratch.heap = NULL;
        return MBD_OK;
    }
    if (!stream->decodes)
        return open_reader(stream, needs, error);
    const int64_t f32_bytes = table->info.width * (int64_t)sizeof(float);
    stream->longest_run = mbd_max(1, mbd_min(mbd_min(MBD_STAGED_RUN, stream->longest_run),
                                             STAGED_BYTES / mbd_max(f32_bytes, 1)));
    needs.extra_bytes[1] = stream->longest_run * f32_bytes;
    MBD_TRY(open_reader(stream, needs, error));
    for (int64_t i = 0; i < (int64_t)MBD_COUNT(stream->decoded); i++)
        stream->decoded[i] =
            (uint8_t *)stream->reader.extra[1] + mbd_min(i, stream->longest_run - 1) * f32_bytes;
    return MBD_OK;
}

static void move_to_front(mbd_stream *stream) {
    const size_t waiting = (size_t)(stream->tail - stream->head);
    memmove(stream->rows, stream->rows + stream->head, waiting * sizeof *stream->rows);
    if (!stream->simple) {
        memmove(stream->numbers, stream->numbers + stream->head, waiting * sizeof *stream->numbers);
        memmove(stream->weights, stream->weights + stream->head, waiting * sizeof *stream->weights);
    }
    stream->head = 0;
    stream->tail = (int64_t)waiting;
}

/* A prefetch that misses the TLB holds up the CPU's window until its page is found. Among a
 * kernel's other instructions, only a few such walks overlap: the fewer, the more there is to
 * decode, or the more of the rows are in cache. Back to back, as many overlap as the CPU can do. */
MBD_INLINE void prefetch_in_burst(const uint8_t *const *rows, int64_t count, int64_t row_bytes) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        __builtin_prefetch(rows[i]);
        __builtin_prefetch(rows[i] + row_bytes - 1);
    }
}

/* Readies the rows that were just found for some ids, whose addresses begin at the tail. */
MBD_INLINE void foresee_rows(mbd_stream *stream, mbd_ids ids) {
    const mbd_table *table = stream->table;
    const uint8_t **rows = stream->rows + stream->tail;
    int64_t hits = 0;
    if (stream->hot && stream->next_id >= stream->probes_from) {
        hits = table->isa->ids->redirect(stream->hot, ids, rows);
        /* These are not the lookups that the copies were chosen for, so the map only costs time. */
        if (hits * MBD_HOT_LEAST_SHARE < ids.count)
            stream->probes_from = stream->next_id + (1 + UNPROBED_FILLS) * ids.count;
    }
    if (stream->bursts || 4 * hits > 3 * ids.count)
        prefetch_in_burst(rows, ids.count, table->info.row_bytes);
}

__attribute__((noinline)) static mbd_status find_rows(mbd_stream *stream, int64_t first,
                                                      int64_t count, mbd_error *error) {
    const mbd_stream_source source = *stream->source;
    const mbd_table *table = stream->table;
    if (table->info.rows == 0)
        return mbd_check_id_values(&source, first, first + count, error);
    int64_t tail = stream->tail;
    for (int64_t position = first; position < first + count; position++) {
        const int64_t id =
            source.ids.format == MBD_FORMAT_AUTO ? position : mbd_id_at(source.ids, position);
        /* Padding is written like any row and then written over, which needs no branch. */
        const bool counts = !source.has_padding | (id != source.padding_id);
        const int64_t row = !stream->lane ? id & -(int64_t)counts : counts ? *stream->slots++ : 0;
        if ((uint64_t)row >= (uint64_t)table->info.rows)
            return mbd_refuse_id(table, position, id, error);
        stream->rows[tail] = mbd_row_address(mbd_piece_of(table, row), row);
        stream->numbers[tail] = row;
        stream->weights[tail] = source.weights ? source.weights[position] : 1;
        tail += counts;
    }
    foresee_rows(stream, mbd_ids64(stream->numbers + stream->tail, tail - stream->tail));
    const bool row_scales =
        table->scale && table->info.scale_block[0] == 1 && !stream->row_scale_at;
    for (int64_t i = stream->tail; row_scales && i < tail; i++)
        __builtin_prefetch(table->scale_is_beside
                               ? stream->rows[i] + table->info.row_bytes
                               : mbd_row_address(mbd_piece_of(table->scale, stream->numbers[i]),
                                                 stream->numbers[i]));
    stream->tail = tail;
    return MBD_OK;
}

/* As the kernels' `locate`. It divides by multiplying, which is exact below 2^64 / lanes. */
__attribute__((noinline)) static bool locate_in_runs(const mbd_piece *piece, mbd_ids ids,
                                                     const uint8_t **out) {
    __extension__ typedef unsigned __int128 product;
    const mbd_strided_rows rows = piece->rows;
    const int64_t gap = piece->gap;
    const uint64_t inverse = UINT64_MAX / (uint64_t)piece->lanes + 1;
    for (int64_t i = 0; i < ids.count; i++) {
        const int64_t id = mbd_id_at(ids, i);
        if ((uint64_t)id >= (uint64_t)rows.count)
            return false;
        out[i] =
            rows.first + id * rows.stride + (int64_t)((product)(uint64_t)id * inverse >> 64) * gap;
    }
    return true;
}

MBD_INLINE mbd_status locate_rows(mbd_stream *stream, int64_t first, int64_t count,
                                  mbd_error *error) {
    const mbd_table *table = stream->table;
    const mbd_piece *piece = table->pieces;
    const mbd_ids *ids = &stream->source->ids;
    const uint8_t **out = stream->rows + stream->tail;
    if (stream->lane) {
        (void)table->isa->ids->locate(&(mbd_ids){stream->slots, count, MBD_I32}, 0, count,
                                      &piece->rows, out);
        stream->slots += count;
    } else if (!(piece->layout == MBD_PIECE_RUNS
                     ? locate_in_runs(piece, mbd_ids_part(*ids, first, count), out)
                     : table->isa->ids->locate(ids, first, count, &piece->rows, out))) {
        return mbd_report_bad_id(stream->source, first, first + count, error);
    }
    foresee_rows(stream, mbd_ids_part(*ids, first, count));
    stream->tail += count;
    return MBD_OK;
}

MBD_INLINE void prefetch_row(const uint8_t *row, int64_t row_bytes) {
    for (int64_t at = 0; at < mbd_min(row_bytes, 16 * MBD_CACHE_LINE); at += MBD_CACHE_LINE)
        __builtin_prefetch(row + at);
}

/* A new window takes the slots of the old one, so it begins again at the rows that are waiting. */
__attribute__((noinline)) static mbd_status open_window(mbd_stream *stream, mbd_error *error) {
    const mbd_stream_source *source = stream->source;
    const int64_t waiting = stream->tail - stream->head;
    for (int64_t undone = 0; undone < waiting;)
        undone += !mbd_is_padding(source, --stream->next_id);
    stream->head = stream->tail = 0;
    stream->started = false;
    stream->reader.scales_row = -1; /* that slot may get another row */
    int64_t *rows = mbd_lane_rows(stream->lane);
    const int64_t room = mbd_store_window(source->table->store);
    int64_t count = 0;
    int64_t position = stream->next_id;
    for (; position < stream->end_id && count < room; position++) {
        if (mbd_is_padding(source, position))
            continue;
        rows[count] = mbd_id_at(source->ids, position);
        if ((uint64_t)rows[count] >= (uint64_t)source->table->info.rows)
            return mbd_refuse_id(source->table, position, rows[count], error);
        count++;
    }
    stream->window_end = position;
    return mbd_lane_fetch(stream->lane, count, waiting, &stream->slots, error);
}

__attribute__((noinline)) static void request_pages(mbd_stream *stream) {
    const int64_t end = mbd_min(stream->next_id + REQUESTS_AHEAD, stream->end_id);
    mbd_request_rows(stream->table, &stream->source->ids, stream->requested_id, end);
    stream->requested_id = end;
}

/* Nothing comes before these to prefetch them. The CPU follows long rows by itself. */
static void prefetch_first_rows(const mbd_stream *stream) {
    const int64_t row_bytes = stream->table->info.row_bytes;
    for (int64_t i = 0; i < mbd_min(stream->tail, FIRST_ROWS); i++)
        prefetch_row(stream->rows[i],
                     row_bytes <= 8 * MBD_CACHE_LINE ? row_bytes : 4 * MBD_CACHE_LINE);
}

mbd_status mbd_stream_fill(mbd_stream *stream, int64_t count, mbd_error *error) {
    int64_t missing = 0;
    while ((missing = count + MBD_LOOKAHEAD - (stream->tail - stream->head)) > 0 &&
           stream->next_id < stream->end_id) {
        if (stream->next_id == stream->window_end) {
            if (missing <= MBD_LOOKAHEAD)
                break;
            MBD_TRY(open_window(stream, error));
            continue;
        }
        if (stream->source->cold)
            request_pages(stream);
        const int64_t more =
            mbd_min(mbd_round_up(missing, LEAST_FILL), stream->window_end - stream->next_id);
        if (stream->tail + more > MBD_STREAM_ROOM)
            move_to_front(stream);
        MBD_TRY(stream->simple ? locate_rows(stream, stream->next_id, more, error)
                               : find_rows(stream, stream->next_id, more, error));
        stream->next_id += more;
    }
    if (stream->next_id == stream->window_end) {
        const uint8_t *last = stream->tail ? stream->rows[stream->tail - 1] : NULL;
        for (int i = 0; i < MBD_LOOKAHEAD; i++)
            stream->rows[stream->tail + i] = last;
    }
    if (!stream->started && stream->tail > 1)
        prefetch_first_rows(stream);
    stream->started = true;
    return MBD_OK;
}

static void fold_scales(mbd_stream *stream, const mbd_run *run, int64_t count, float *weights) {
    const int64_t *numbers = run->numbers;
    const mbd_table *table = stream->table;
    const mbd_table *scale = table->scale;
    if (has_one_scale(stream)) {
        const float factor = stream->one_scale;
        for (int64_t i = 0; i < count; i++)
            weights[i] *= factor;
    } else if (has_f32_beside(table)) {
        for (int64_t i = 0; i < count; i++)
            weights[i] *= mbd_load_f32(run->rows[i] + table->info.row_bytes);
    } else if (scale->info.format == MBD_F32 && scale->rows_in_place &&
               table->info.scale_block[0] == 1) {
        for (int64_t i = 0; i < count; i++)
            weights[i] *=
                mbd_load_f32(mbd_row_address(mbd_piece_of(scale, numbers[i]), numbers[i]));
    } else {
        for (int64_t i = 0; i < count; i++)
            weights[i] *= *mbd_read_scales(&stream->reader, numbers[i]);
    }
}

void mbd_stream_prepare(mbd_stream *stream, int64_t count, mbd_run *run) {
    const mbd_table *table = stream->table;
    if (stream->simple) {
        /* With one scale. Unless the caller has weights, they were written for good at the start.
         */
        run->weights = stream->weights;
        if (stream->source->weights)
            fold_scales(
                stream, run, count,
                memcpy(stream->weights, mbd_next_weights(stream), (size_t)count * sizeof(float)));
        return;
    }
    if (stream->folds_scale)
        fold_scales(stream, run, count, stream->weights + stream->head);
    for (int64_t i = 0; stream->prefetches && i < count; i++) {
        prefetch_row(run->rows[i + READER_AHEAD],
                     table->rows_contiguous ? table->info.row_bytes : 1);
        if (stream->decodes)
            mbd_read_f32(&stream->reader, run->numbers[i], (float *)stream->decoded[i]);
    }
    if (stream->decodes)
        run->rows = stream->decoded;
}

mbd_status mbd_stream_combine_long(mbd_stream *stream, mbd_combine combine, int64_t count,
                                   const mbd_lookup *lookup, mbd_error *error) {
    int32_t size = 0;
    mbd_lookup part = *lookup;
    part.sizes = &size;
    for (; count > 0; count -= size, part.carry = part.out) {
        size = (int32_t)mbd_min(count, stream->longest_run);
        part.divisors = size == count ? lookup->divisors : NULL;
        MBD_TRY(mbd_stream_combine(stream, combine, size, &part, error));
    }
    return MBD_OK;
}
