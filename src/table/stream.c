#include "table/stream.h"

#include "platform/pages.h"
#include "table/cold.h"

enum {
    LEAST_FILL = 64, /* few enough that memory is not left idle while ids are checked */
    STAGED_BYTES = 8 << 10,
    READER_AHEAD = 8,
    REQUESTS_AHEAD = 1024,
};

#define ONES_4 1, 1, 1, 1
#define ONES_32 ONES_4, ONES_4, ONES_4, ONES_4, ONES_4, ONES_4, ONES_4, ONES_4
_Static_assert(MBD_RUN == 8 * 32, "every unit weight must be written out");
const float mbd_unit_weights[MBD_RUN] = {ONES_32, ONES_32, ONES_32, ONES_32,
                                         ONES_32, ONES_32, ONES_32, ONES_32};

static mbd_status refuse_id(const mbd_table *table, int64_t position, int64_t id,
                            mbd_error *error) {
    return MBD_FAIL(error, MBD_ERROR_INDEX,
                    "id %" PRId64 " at position %" PRId64 " is out of range: the table has %" PRId64
                    " rows",
                    id, position, table->info.rows);
}

mbd_status mbd_check_id_values(const mbd_stream_source *source, int64_t first, int64_t end,
                               mbd_error *error) {
    for (int64_t position = first; position < end; position++) {
        const int64_t id = mbd_id_at(source->ids, position);
        if ((uint64_t)id >= (uint64_t)source->table->info.rows &&
            !(source->has_padding && id == source->padding_id))
            return refuse_id(source->table, position, id, error);
    }
    return MBD_OK;
}

mbd_status mbd_report_bad_id(const mbd_stream_source *source, int64_t first, int64_t end,
                             mbd_error *error) {
    MBD_TRY(mbd_check_id_values(source, first, end, error));
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the ids changed while they were in use");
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
    stream->next_id = stream->requested_id = first;
    stream->end_id = end;
    stream->window_end = stored ? first : end;
    stream->head = stream->tail = 0;
    stream->started = false;
    stream->decodes = for_kernel && !mbd_lookups_read_in_place(table);
    stream->folds_scale = for_kernel && !stream->decodes && table->scale;
    stream->prefetches = stream->decodes || use == MBD_STREAM_NUMBERS;
    stream->simple = !stream->prefetches && !stream->folds_scale && table->info.pieces == 1 &&
                     !source->has_padding && source->ids.format != MBD_FORMAT_AUTO;
    stream->kernels = &table->float_isa->lookup[stream->decodes ? MBD_F32 : table->info.format];
    stream->longest_run =
        stored ? mbd_min(MBD_RUN, mbd_store_window(source->table->store)) : MBD_RUN;
    if (stream->simple && !needs.extra_bytes[0]) {
        stream->reader.scratch.heap = NULL;
        return MBD_OK;
    }
    if (!stream->decodes)
        return mbd_reader_open(&stream->reader, table, needs, error);
    const int64_t f32_bytes = table->info.width * (int64_t)sizeof(float);
    stream->longest_run = mbd_max(1, mbd_min(mbd_min(MBD_STAGED_RUN, stream->longest_run),
                                             STAGED_BYTES / mbd_max(f32_bytes, 1)));
    needs.extra_bytes[1] = stream->longest_run * f32_bytes;
    MBD_TRY(mbd_reader_open(&stream->reader, table, needs, error));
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
            return refuse_id(table, position, id, error);
        stream->rows[tail] = mbd_row_address(mbd_piece_of(table, row), row);
        stream->numbers[tail] = row;
        stream->weights[tail] = source.weights ? source.weights[position] : 1;
        tail += counts;
    }
    for (int64_t i = stream->tail; table->scale && table->info.scale_block[0] == 1 && i < tail; i++)
        __builtin_prefetch(
            mbd_row_address(mbd_piece_of(table->scale, stream->numbers[i]), stream->numbers[i]));
    stream->tail = tail;
    return MBD_OK;
}

MBD_INLINE mbd_status locate_rows(mbd_stream *stream, int64_t first, int64_t count,
                                  mbd_error *error) {
    const mbd_table *table = stream->table;
    const mbd_strided_rows *rows = &table->pieces[0].rows;
    if (stream->lane) {
        (void)table->isa->ids->locate(&(mbd_ids){stream->slots, count, MBD_I32}, 0, count, rows,
                                      stream->rows + stream->tail);
        stream->slots += count;
    } else if (!table->isa->ids->locate(&stream->source->ids, first, count, rows,
                                        stream->rows + stream->tail)) {
        return mbd_report_bad_id(stream->source, first, first + count, error);
    }
    stream->tail += count;
    return MBD_OK;
}

MBD_INLINE void prefetch_row(const uint8_t *row, int64_t row_bytes) {
    for (int64_t at = 0; at < mbd_min(row_bytes, 16 * MBD_CACHE_LINE); at += MBD_CACHE_LINE)
        __builtin_prefetch(row + at);
}

MBD_INLINE bool is_padding(const mbd_stream_source *source, int64_t position) {
    return source->has_padding && mbd_id_at(source->ids, position) == source->padding_id;
}

/* A new window takes the slots of the old one, so it begins again at the rows that are waiting. */
__attribute__((noinline)) static mbd_status open_window(mbd_stream *stream, mbd_error *error) {
    const mbd_stream_source *source = stream->source;
    const int64_t waiting = stream->tail - stream->head;
    for (int64_t undone = 0; undone < waiting;)
        undone += !is_padding(source, --stream->next_id);
    stream->head = stream->tail = 0;
    stream->started = false;
    int64_t *rows = mbd_lane_rows(stream->lane);
    const int64_t room = mbd_store_window(source->table->store);
    int64_t count = 0;
    int64_t position = stream->next_id;
    for (; position < stream->end_id && count < room; position++) {
        if (is_padding(source, position))
            continue;
        rows[count] = mbd_id_at(source->ids, position);
        if ((uint64_t)rows[count] >= (uint64_t)source->table->info.rows)
            return refuse_id(source->table, position, rows[count], error);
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
    /* Nothing comes before the first rows to prefetch them. */
    for (int64_t i = 1; !stream->started && i < mbd_min(stream->tail, 24); i++)
        prefetch_row(stream->rows[i], mbd_min(stream->table->info.row_bytes, 2 * MBD_CACHE_LINE));
    stream->started = true;
    return MBD_OK;
}

static void fold_scales(mbd_stream *stream, const int64_t *numbers, int64_t count, float *weights) {
    const mbd_table *table = stream->table;
    const mbd_table *scale = table->scale;
    if (scale->info.rows == 1) {
        const float factor = *mbd_read_scales(&stream->reader, 0);
        for (int64_t i = 0; i < count; i++)
            weights[i] *= factor;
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
    if (stream->folds_scale)
        fold_scales(stream, run->numbers, count, stream->weights + stream->head);
    for (int64_t i = 0; stream->prefetches && i < count; i++) {
        prefetch_row(run->rows[i + READER_AHEAD], table->rows_in_place ? table->info.row_bytes : 1);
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
