/* Running a transfer: chunks for threads, and tiles for the caches. */
#include "layout/transfer.h"

#include <inttypes.h>
#include <stdio.h>

#include "layout/outlet.h"
#include "platform/work.h"

enum {
    L1_TILE_BYTES = 16 << 10,
    L2_TILE_BYTES = 128 << 10,
    LEAST_TOGETHER_TILE = 256, /* shorter runs of a column cost more than leaving the L1 cache */
    CACHED_BYTES = 24 << 20,   /* a larger transfer is taken to come from memory */
};

typedef struct job {
    const mbd_transfer *transfer;
    const mbd_layout_kernels *kernels;
    int64_t together_tile;
    int64_t buffer_bytes;
    bool from_memory, prefetches;
} job;

/* What one thread needs. Steps alternate between the buffers. */
typedef struct worker {
    const job *job;
    const mbd_transfer *transfer; /* the job's, or for one tile the outlet's stand-in */
    mbd_outlet *outlet;           /* or NULL */
    bool prefetches[2];
    uint8_t *buffers[2], *stage;
    int64_t *lists[2];
    int64_t first; /* the record that begins the tile */
    mbd_tile tiles[2];
    mbd_blocks blocks; /* the transfer's, if the tile is made of whole ones */
    mbd_error *error;
} worker;

static int64_t slot_of(const mbd_transfer *transfer, int end, int64_t record) {
    return transfer->ends[end].view ? record : record - transfer->first;
}

static void begin_tile(worker *at, int64_t first, int64_t count) {
    const mbd_transfer *transfer = at->transfer;
    at->first = first;
    for (int end = MBD_FROM; end <= MBD_TO; end++) {
        at->tiles[end] = (mbd_tile){slot_of(transfer, end, first), count, NULL};
        if (transfer->ends[end].listed) {
            mbd_list_slots(&transfer->ends[end].view->info.extents, &transfer->walk, first, count,
                           at->lists[end]);
            at->tiles[end].list = at->lists[end];
        }
    }
}

/* Where a pair's codes lie as a plain array at one end, or NULL if they never do. */
MBD_INLINE uint8_t *plain_codes(const worker *at, const mbd_pair *pair, int end) {
    const mbd_place *place = &pair->places[end];
    if (!place->exists)
        return NULL;
    const mbd_column *column = &pair->ends[place->end];
    return place->is_staged ? at->stage + place->stage * at->job->together_tile
                            : column->start + column->size * at->tiles[place->end].first;
}

static void name_record(const worker *at, int64_t record) {
    const mbd_extents *walk = &at->transfer->walk;
    int64_t index[MBD_MAX_RANK];
    char text[MBD_MAX_RANK * 22] = "0";
    mbd_index_of_slot(walk, record, index);
    for (int d = 0, length = 0; d < walk->rank; d++)
        length += snprintf(text + length, sizeof text - (size_t)length, "%s%" PRId64, d ? ", " : "",
                           index[d]);
    mbd_error_prefix(at->error, walk->rank > 1 ? "record [%s]" : "record %s", text);
}

/* Under `one` only the last record's values remain, so no other thread stores any. */
static mbd_status put_codes(const worker *at, const mbd_column *to, const uint8_t *codes,
                            uint8_t *spare) {
    const mbd_transfer *transfer = at->transfer;
    mbd_tile tile = at->tiles[MBD_TO];
    if (to->segment->arrangement == MBD_ONE) {
        if (at->first + tile.count != transfer->first + transfer->count)
            return MBD_OK;
        codes += (tile.count - 1) * to->size;
        tile = (mbd_tile){0, 1, NULL};
    }
    return mbd_column_put(at->job->kernels, to, tile, codes, spare, at->error);
}

/* Asks for the next tile a little at a time, at the ends that a pass is about to use. A tile's runs
 * are too short, and too many, for the processor to foresee. */
MBD_INLINE void look_ahead(const worker *at, const mbd_pair *pair, int end) {
    const mbd_tile tile = at->tiles[end];
    if (at->prefetches[end])
        mbd_column_prefetch(&pair->ends[end], tile.first + tile.count, tile.count,
                            pair->strip_fields ? pair->strip_fields : 1);
}

/* Everything between the windows that read and those that write. */
static mbd_status move_pair(const worker *at, const mbd_pair *pair) {
    const mbd_layout_kernels *kernels = at->job->kernels;
    const mbd_column *from = &pair->ends[MBD_FROM];
    const mbd_column *to = &pair->ends[MBD_TO];
    const int steps = pair->recoding.count;
    const int64_t count = at->tiles[MBD_TO].count;
    uint8_t *target = plain_codes(at, pair, MBD_TO);
    uint8_t *codes = plain_codes(at, pair, MBD_FROM);
    if (!codes) {
        codes = target && !steps ? target : at->buffers[0];
        MBD_TRY(
            mbd_column_get(kernels, from, at->tiles[MBD_FROM], codes, at->buffers[1], at->error));
    }
    for (int i = 0; i < steps; i++) {
        const mbd_step *step = &pair->recoding.steps[i];
        uint8_t *out = target && i == steps - 1 ? target : at->buffers[codes == at->buffers[0]];
        int64_t culprit = -1;
        const mbd_status status =
            mbd_run_step(kernels, step, to, from, out, codes, count, &culprit, at->error);
        if (culprit >= 0)
            name_record(at, at->first + culprit);
        MBD_TRY(status);
        codes = step->kind == MBD_STEP_CHECK ? codes : out;
    }
    if (!target)
        return put_codes(at, to, codes, at->buffers[codes == at->buffers[0]]);
    if (codes != target)
        memcpy(target, codes, (size_t)(count * to->size));
    return MBD_OK;
}

static bool needs_only_windows(const worker *at, const mbd_pair *pair) {
    return pair->route == MBD_ROUTE_WINDOWS ||
           (at->blocks.lanes && (pair->in_window[MBD_FROM] || pair->in_window[MBD_TO]));
}

/* Between the words that a window moves and the columns of their bytes. */
static void move_bundle(const worker *at, const mbd_pair *pair, int end, uint8_t *words) {
    const int bytes = pair->bundled[end];
    uint8_t *planes[4];
    for (int k = 0; pair; pair = pair->next_byte[end])
        planes[k++] = plain_codes(at, pair, end);
    if (end == MBD_TO)
        at->job->kernels->join(words, planes, bytes == 2 ? 2 : 4, bytes, at->tiles[end].count);
    else
        at->job->kernels->split(planes, words, bytes == 2 ? 2 : 4, bytes, at->tiles[end].count);
}

static void look_ahead_of_field(const worker *at, const mbd_pair *pair, int end) {
    look_ahead(at, pair, end);
    if (needs_only_windows(at, pair) && !pair->in_window[!end])
        look_ahead(at, pair, !end);
}

static void move_window(const worker *at, const mbd_pair_window *window, int end) {
    uint8_t *columns[MBD_MOST_COLUMNS];
    unsigned bundles = 0;
    for (int k = 0; k < window->shape.columns; k++) {
        const mbd_pair *pair = window->pairs[k];
        if (k && pair == window->pairs[k - 1]) {
            columns[k] = columns[k - 1];
            continue;
        }
        if (at->prefetches[MBD_FROM]) {
            const mbd_pair *field = pair;
            do
                look_ahead_of_field(at, field, end);
            while ((field = field->next_byte[end]));
        }
        if (pair->bundled[end]) {
            columns[k] = at->buffers[k / 2] + k % 2 * 4 * at->job->together_tile;
            bundles |= 1U << k;
        } else {
            columns[k] = at->blocks.lanes ? mbd_column_at(&pair->ends[!end], at->tiles[!end].first)
                                          : plain_codes(at, pair, end);
        }
    }
    for (; end == MBD_TO && bundles; bundles &= bundles - 1)
        move_bundle(at, window->pairs[__builtin_ctz(bundles)], end,
                    columns[__builtin_ctz(bundles)]);
    uint8_t *records = window->pairs[0]->ends[end].start + window->offset +
                       at->tiles[end].first * window->shape.stride;
    at->job->kernels->move_window(end == MBD_TO, columns, records, &window->shape, at->blocks,
                                  at->tiles[end].count);
    for (; bundles; bundles &= bundles - 1)
        move_bundle(at, window->pairs[__builtin_ctz(bundles)], end,
                    columns[__builtin_ctz(bundles)]);
}

static void move_sheet(const worker *at, int end) {
    const mbd_transfer_end *side = &at->transfer->ends[end];
    uint8_t *columns[MBD_SHEET_BYTES];
    for (int i = 0; i < side->sheet_fields; i++) {
        const mbd_pair *pair = side->sheet_pairs[i];
        if (at->prefetches[MBD_FROM])
            look_ahead_of_field(at, pair, end);
        columns[pair->ends[end].field->offset] = plain_codes(at, pair, end);
    }
    uint8_t *records =
        side->sheet_pairs[0]->ends[end].start + at->tiles[end].first * side->sheet.stride;
    at->job->kernels->move_sheet(end == MBD_TO, columns, records, &side->sheet,
                                 at->tiles[end].count);
}

static void move_windows(const worker *at, int end) {
    const mbd_transfer_end *side = &at->transfer->ends[end];
    if (side->sheet.stride && at->job->kernels->move_sheet && !at->blocks.lanes &&
        at->tiles[end].count >= MBD_SHEET_RECORDS) {
        move_sheet(at, end);
        return;
    }
    for (int i = 0; i < side->window_count; i++)
        move_window(at, &side->windows[i], end);
}

static void move_strip(const worker *at, const mbd_pair *pair) {
    const mbd_column *from = &pair->ends[MBD_FROM];
    const mbd_column *to = &pair->ends[MBD_TO];
    at->job->kernels->copy_runs(mbd_column_at(to, at->tiles[MBD_TO].first), to->segment->block,
                                mbd_column_at(from, at->tiles[MBD_FROM].first),
                                from->segment->block, pair->strip_bytes, at->tiles[MBD_TO].count);
}

/* Tiles begin at multiples of their length, so that all but the first are aligned in the view. */
static int64_t tile_length(int64_t first, int64_t end, int64_t tile) {
    return mbd_min(end - first, tile - (tile & (tile - 1) ? first % tile : first & (tile - 1)));
}

static mbd_status move_alone(worker *at, const mbd_pair *pair, int64_t first, int64_t end) {
    const bool needs_buffer = pair->recoding.count ||
                              (pair->ends[MBD_FROM].access != MBD_ACCESS_ARRAY &&
                               pair->ends[MBD_TO].access != MBD_ACCESS_ARRAY) ||
                              pair->ends[MBD_FROM].field->plane > 1 ||
                              pair->ends[MBD_TO].field->plane > 1;
    const int64_t tile = needs_buffer ? MBD_TILE_BYTES / pair->recoding.widest : end;
    for (; first < end; first += at->tiles[MBD_TO].count) {
        begin_tile(at, first, tile_length(first, end, tile));
        MBD_TRY(move_pair(at, pair));
    }
    return MBD_OK;
}

static mbd_status move_tile(worker *at, bool prefetches) {
    const mbd_transfer *transfer = at->transfer;
    const bool is_whole =
        ((at->first | at->tiles[MBD_TO].count) & (transfer->blocks.lanes - 1)) == 0;
    at->blocks = is_whole ? transfer->blocks : (mbd_blocks){0};
    at->prefetches[MBD_FROM] = prefetches;
    at->prefetches[MBD_TO] = prefetches && !at->outlet;
    move_windows(at, MBD_FROM);
    for (int i = 0; i < transfer->pair_count; i++) {
        const mbd_pair *pair = &transfer->pairs[i];
        if (!pair->strip_fields &&
            (pair->route != MBD_ROUTE_TOGETHER || needs_only_windows(at, pair)))
            continue;
        for (int side = MBD_FROM; side <= MBD_TO; side++)
            if (!pair->in_window[side])
                look_ahead(at, pair, side);
        if (pair->strip_fields)
            move_strip(at, pair);
        else
            MBD_TRY(move_pair(at, pair));
    }
    move_windows(at, MBD_TO);
    return MBD_OK;
}

static mbd_status move_tile_through_outlet(worker *at) {
    const int64_t slot = at->tiles[MBD_TO].first;
    at->tiles[MBD_TO].first = 0;
    at->transfer = at->outlet->stand_in;
    const mbd_status status = move_tile(at, at->job->prefetches);
    at->transfer = at->job->transfer;
    if (status == MBD_OK)
        mbd_outlet_send(at->outlet, slot);
    return status;
}

static mbd_status move_together(worker *at, int64_t first, int64_t end) {
    const mbd_transfer *transfer = at->transfer;
    const int64_t tile = at->job->together_tile;
    const bool is_one_pass =
        at->job->from_memory
            ? transfer->is_one_window && !at->outlet
            : transfer->is_one_window || (transfer->is_one_sheet && at->job->kernels->move_sheet);
    for (; first < end; first += at->tiles[MBD_TO].count) {
        begin_tile(at, first, tile_length(first, end, is_one_pass ? end : tile));
        if (at->outlet && at->tiles[MBD_TO].count == tile)
            MBD_TRY(move_tile_through_outlet(at));
        else
            MBD_TRY(move_tile(at, at->job->prefetches && !is_one_pass));
    }
    return MBD_OK;
}

static void mirror(const mbd_transfer *transfer, const mbd_pair *pair, int64_t first, int64_t end) {
    uint8_t *starts[2];
    for (int side = MBD_FROM; side <= MBD_TO; side++)
        starts[side] = pair->ends[side].start +
                       mbd_segment_bytes(pair->ends[side].segment, slot_of(transfer, side, first));
    const mbd_segment *segment = pair->ends[MBD_TO].segment;
    memcpy(starts[MBD_TO], starts[MBD_FROM],
           (size_t)(mbd_segment_bytes(segment, end) - mbd_segment_bytes(segment, first)));
}

static mbd_status note_accesses(worker *at, int64_t first, int64_t end) {
    const mbd_transfer *transfer = at->transfer;
    for (; first < end; first += at->tiles[MBD_TO].count) {
        begin_tile(at, first, tile_length(first, end, at->job->together_tile));
        for (int i = 0; i < transfer->pair_count; i++)
            for (int side = MBD_FROM; side <= MBD_TO; side++)
                if (mbd_column_is_watched(&transfer->pairs[i].ends[side]))
                    MBD_TRY(mbd_column_note(&transfer->pairs[i].ends[side], at->tiles[side],
                                            side == MBD_TO, at->error));
    }
    return MBD_OK;
}

static mbd_status move_records(worker *at, int64_t first, int64_t end) {
    const mbd_transfer *transfer = at->transfer;
    /* One long memcpy, because it then knows to bypass the caches. */
    for (int i = 0; transfer->has_mirrors && i < transfer->pair_count; i++)
        if (transfer->pairs[i].route == MBD_ROUTE_MIRROR)
            mirror(transfer, &transfer->pairs[i], first, end);
    for (int64_t begin = first, stop = 0; begin < end; begin = stop) {
        stop = end <= transfer->chunk ? end : begin + tile_length(begin, end, transfer->chunk);
        for (int i = 0; transfer->has_loners && i < transfer->pair_count; i++)
            if (transfer->pairs[i].route == MBD_ROUTE_ALONE)
                MBD_TRY(move_alone(at, &transfer->pairs[i], begin, stop));
        if (transfer->together_bytes)
            MBD_TRY(move_together(at, begin, stop));
    }
    return transfer->is_watched ? note_accesses(at, first, end) : MBD_OK;
}

static mbd_status run_records(const job *work, int64_t first, int64_t end, mbd_error *error) {
    const mbd_transfer *transfer = work->transfer;
    const int64_t list_bytes = work->together_tile * (int64_t)sizeof(int64_t);
    const int64_t sizes[] = {work->buffer_bytes, work->buffer_bytes,
                             transfer->stage_bytes * work->together_tile,
                             transfer->ends[MBD_FROM].listed ? list_bytes : 0,
                             transfer->ends[MBD_TO].listed ? list_bytes : 0};
    void *room[MBD_COUNT(sizes)];
    mbd_scratch scratch;
    mbd_status status = mbd_scratch_take(&scratch, MBD_COUNT(sizes), sizes, room, error);
    if (status == MBD_OK) {
        mbd_outlet outlet;
        const bool has_outlet =
            work->from_memory &&
            mbd_outlet_open(&outlet, transfer, work->kernels, work->together_tile);
        worker at; /* an initialiser would clear the tiles too, for a fifth of a small call */
        at.job = work;
        at.transfer = transfer;
        at.outlet = has_outlet ? &outlet : NULL;
        at.buffers[0] = room[0], at.buffers[1] = room[1], at.stage = room[2];
        at.lists[0] = room[3], at.lists[1] = room[4];
        at.error = error;
        status = move_records(&at, first, end);
        if (has_outlet)
            mbd_outlet_close(&outlet);
    }
    mbd_scratch_free(&scratch);
    return status;
}

static mbd_status run_chunks(const void *context, int64_t first_chunk, int64_t end_chunk,
                             mbd_error *error) {
    const job *work = context;
    const mbd_transfer *transfer = work->transfer;
    const int64_t chunk = transfer->chunk;
    const int64_t origin = transfer->first / chunk * chunk;
    const int64_t end = transfer->first + transfer->count;
    const int64_t last = origin + (end_chunk - 1) * chunk;
    return run_records(work, mbd_max(transfer->first, origin + first_chunk * chunk),
                       last + mbd_min(end - last, chunk), error);
}

/* From memory, very short tiles keep loads and stores flowing together, if each costs little.
 * Otherwise long ones let the processor foresee the columns, unless those are strided. */
static void choose_tile(job *work) {
    const mbd_transfer *transfer = work->transfer;
    const bool from_memory =
        mbd_min(transfer->count, CACHED_BYTES) * (transfer->record_bytes + 1) > CACHED_BYTES;
    const bool is_direct =
        transfer->buffered_pairs <= transfer->pair_count / 16 || transfer->blocks.lanes;
    work->from_memory = from_memory;
    work->prefetches =
        from_memory && (is_direct || transfer->has_strides || transfer->fills_planes);
    int64_t tile = from_memory ? MBD_LONGEST_TILE : 1024;
    while (tile > LEAST_TOGETHER_TILE &&
           tile * transfer->together_bytes > (from_memory ? L2_TILE_BYTES : L1_TILE_BYTES))
        tile /= 2;
    const bool is_short = transfer->together_bytes <= MBD_CACHE_LINE;
    const int64_t shortest = is_short ? 2 * MBD_TILE_STEP : MBD_TILE_STEP;
    if (work->prefetches)
        tile = is_direct || (transfer->fills_planes && is_short) ? shortest : LEAST_TOGETHER_TILE;
    /* A few records with very many fields should not need room for a whole tile. */
    while (tile > 1 && tile / 2 >= transfer->count)
        tile /= 2;
    work->together_tile = tile;
    work->buffer_bytes = mbd_max(MBD_TILE_BYTES, 8 * tile);
}

static mbd_status share_chunks(const job *work, mbd_error *error) {
    const mbd_transfer *transfer = work->transfer;
    const int64_t chunk = transfer->chunk;
    const int64_t end = transfer->first + transfer->count;
    if (transfer->count <= chunk && !(transfer->slice.count | transfer->slice.index))
        return run_records(work, transfer->first, end, error);
    const int64_t chunk_bytes = mbd_min(chunk, INT32_MAX) * transfer->record_bytes;
    /* Work that costs nothing stays on the calling thread, as the user's functions must. */
    return mbd_run_work((mbd_work){.run = run_chunks,
                                   .job = work,
                                   .items = (end - 1) / chunk - transfer->first / chunk + 1,
                                   .item_cost = transfer->calls_user ? 0 : chunk_bytes / 4,
                                   .slice = transfer->slice},
                        error);
}

mbd_status mbd_transfer_run(const mbd_transfer *transfer, mbd_error *error) {
    if (!transfer->count || !transfer->pair_count)
        return MBD_OK;
    job work = {.transfer = transfer, .kernels = mbd_current_kernels()->layout};
    choose_tile(&work);
    MBD_TRY(share_chunks(&work, error));
    const mbd_view *source = transfer->ends[MBD_FROM].view;
    return source ? mbd_view_check_file(source, error) : MBD_OK;
}
