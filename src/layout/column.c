#include "layout/column.h"

static void choose_access(mbd_column *column, bool listed) {
    const mbd_field *field = column->field;
    const mbd_segment *segment = column->segment;
    const int bytes = field->bytes;
    column->size = segment->word_bytes ? mbd_scalar_describe(field->stored)->bytes
                   : bytes <= 2        ? bytes
                   : bytes <= 4        ? 4
                                       : 8;
    column->slot_bytes = mbd_block_of(segment, segment->block);
    column->share = 64 * column->slot_bytes / segment->member_count;
    const bool is_split = bytes > 1 && field->plane != 1;
    const bool is_odd = bytes && bytes != column->size && !is_split;
    if (listed || is_odd || segment->map || segment->arrangement == MBD_ONE)
        column->access = MBD_ACCESS_EACH;
    else if (segment->word_bytes)
        column->access = segment->member_count == 1 ? MBD_ACCESS_STREAM : MBD_ACCESS_EACH;
    else if (is_split)
        column->access = MBD_ACCESS_PLANES;
    else
        column->access =
            segment->block == segment->lanes * bytes ? MBD_ACCESS_ARRAY : MBD_ACCESS_RUNS;
}

mbd_column mbd_column_of_view(const mbd_view *view, const mbd_field *field, bool listed) {
    mbd_column column = {.view = view, .field = field};
    if (field->segment < 0)
        return column;
    const int64_t start = view->segment_starts[field->segment];
    column.segment = &view->info.layout->segments[field->segment];
    column.start = (uint8_t *)view->blobs[field->blob].data + start;
    column.room = view->blobs[field->blob].bytes - start;
    column.plane = field->plane ? field->plane : view->info.slots;
    choose_access(&column, listed);
    return column;
}

mbd_column mbd_column_of_array(const mbd_segment *segment, const mbd_field *field) {
    mbd_column column = {.field = field, .segment = segment, .plane = 1};
    choose_access(&column, false);
    return column;
}

/* Everything below moves codes in either direction: into the column when `put` is true. */

MBD_INLINE void move_bytes(bool put, uint8_t *stored, uint8_t *codes, int64_t bytes) {
    memcpy(put ? stored : codes, put ? codes : stored, (size_t)bytes);
}

/* For elements of `size` bytes that lie `shift` bytes after the column's own. */
static void move_runs(bool put, const mbd_layout_kernels *kernels, const mbd_column *column,
                      int64_t shift, int size, mbd_tile tile, uint8_t *codes) {
    const int64_t lanes = column->segment->lanes;
    const int64_t block = column->segment->block;
    const int64_t head = mbd_min(
        tile.count, mbd_block_of(column->segment, tile.first + lanes - 1) * lanes - tile.first);
    const int64_t runs = mbd_block_of(column->segment, tile.count - head);
    const int64_t done = head + runs * lanes;
    if (head)
        move_bytes(put, mbd_column_at(column, tile.first) + shift, codes, head * size);
    if (runs) {
        uint8_t *stored = mbd_column_at(column, tile.first + head) + shift;
        if (put)
            kernels->copy_runs(stored, block, codes + head * size, lanes * size, lanes * size,
                               runs);
        else
            kernels->copy_runs(codes + head * size, lanes * size, stored, block, lanes * size,
                               runs);
    }
    if (done < tile.count)
        move_bytes(put, mbd_column_at(column, tile.first + done) + shift, codes + done * size,
                   (tile.count - done) * size);
}

/* The short planes of an aosoa pass through whole ones in `spare`. */
static void move_planes(bool put, const mbd_layout_kernels *kernels, const mbd_column *column,
                        mbd_tile tile, uint8_t *codes, uint8_t *spare) {
    const int bytes = column->field->bytes;
    const bool in_place = column->field->plane == 0;
    uint8_t *planes[8] = {0};
    for (int k = 0; k < bytes; k++)
        planes[column->field->byteswap ? bytes - 1 - k : k] =
            in_place ? column->start + k * column->plane + tile.first : spare + k * tile.count;
    if (put)
        kernels->split(planes, codes, column->size, bytes, tile.count);
    for (int k = 0; k < bytes && !in_place; k++)
        move_runs(put, kernels, column, k * column->plane, 1, tile, spare + k * tile.count);
    if (!put)
        kernels->join(codes, planes, column->size, bytes, tile.count);
}

MBD_INLINE mbd_status locate(const mbd_column *column, mbd_tile tile, int64_t i, int64_t *offset,
                             mbd_error *error) {
    const int64_t slot = tile.list ? tile.list[i] : tile.first + i;
    if (column->segment->map)
        return mbd_mapped_offset(column->view->info.layout, column->field, column->view->info.slots,
                                 column->room, slot, offset, error);
    *offset = mbd_offset_in_segment(column->segment, column->field, slot);
    return MBD_OK;
}

/* `size` and `plain` are constants; `plain` says that a code is `size` adjacent
 * bytes. The copies keep the compiler from reloading after each store. */
MBD_INLINE mbd_status move_each_of(bool put, int size, int word_bytes, bool plain,
                                   const mbd_column *given, mbd_tile tile, uint8_t *codes,
                                   mbd_error *error) {
    const mbd_column column = *given;
    const mbd_field field = *column.field;
    const mbd_segment segment = *column.segment;
    for (int64_t i = 0; i < tile.count; i++, codes += size) {
        int64_t at = 0;
        if (segment.map)
            MBD_TRY(locate(given, tile, i, &at, error));
        else
            at = mbd_offset_in_segment(&segment, &field, tile.list ? tile.list[i] : tile.first + i);
        uint64_t code = put ? mbd_get_bytes(codes, size, 1, false) : 0;
        if (plain)
            move_bytes(put, column.start + at, codes, size);
        else if (word_bytes && put)
            mbd_put_bits(column.start, word_bytes, (uint64_t)at, field.bits,
                         code & mbd_low_bits(field.bits));
        else if (word_bytes)
            code = mbd_get_bits(column.start, word_bytes, (uint64_t)at, field.bits);
        else if (put)
            mbd_put_bytes(column.start + at, field.bytes, (size_t)column.plane, field.byteswap,
                          code);
        else
            code =
                mbd_get_bytes(column.start + at, field.bytes, (size_t)column.plane, field.byteswap);
        if (!put && !plain)
            mbd_put_bytes(codes, size, 1, false, code);
    }
    return MBD_OK;
}

MBD_INLINE mbd_status move_each(bool put, const mbd_column *column, mbd_tile tile, uint8_t *codes,
                                mbd_error *error) {
    const mbd_field *field = column->field;
    const int size = column->size;
    const int word_bytes = column->segment->word_bytes;
    const bool plain = field->bytes == size && column->plane == 1 && !field->byteswap;
    if (word_bytes == 4 && size == 4)
        return move_each_of(put, 4, 4, false, column, tile, codes, error);
    if (plain && size == 4)
        return move_each_of(put, 4, 0, true, column, tile, codes, error);
    if (plain && size == 8)
        return move_each_of(put, 8, 0, true, column, tile, codes, error);
    if (size <= 2)
        return size == 1 ? move_each_of(put, 1, word_bytes, false, column, tile, codes, error)
                         : move_each_of(put, 2, word_bytes, false, column, tile, codes, error);
    return size == 4 ? move_each_of(put, 4, word_bytes, false, column, tile, codes, error)
                     : move_each_of(put, 8, word_bytes, false, column, tile, codes, error);
}

static mbd_status get_each(const mbd_column *column, mbd_tile tile, uint8_t *codes,
                           mbd_error *error) {
    return move_each(false, column, tile, codes, error);
}

static mbd_status put_each(const mbd_column *column, mbd_tile tile, uint8_t *codes,
                           mbd_error *error) {
    return move_each(true, column, tile, codes, error);
}

static bool has_signed_codes(const mbd_field *field) {
    return !field->exponent_bits && mbd_scalar_describe(field->stored)->is_signed;
}

static void unpack_groups(const mbd_layout_kernels *kernels, const mbd_column *column,
                          uint8_t *codes, const uint8_t *stream, int64_t groups) {
    const mbd_field *field = column->field;
    if (column->decodes)
        kernels->unpack_floats(codes, stream, column->size,
                               (mbd_float_code){field->exponent_bits, field->mantissa_bits,
                                                field->rounding, field->overflow},
                               groups);
    else
        kernels->unpack(codes, stream, column->size, field->bits, has_signed_codes(field), groups);
}

/* The kernels take whole groups and read past the last, so a group that is wanted only in part, or
 * that lies at the end of the blob, passes through buffers. */
static void get_stream(const mbd_layout_kernels *kernels, const mbd_column *column, mbd_tile tile,
                       uint8_t *codes) {
    const int bits = column->field->bits;
    const int group_bytes = MBD_BIT_GROUP / 8 * bits;
    for (int64_t done = 0; tile.count;
         tile.first += done, tile.count -= done, codes += done * column->size) {
        const int64_t skipped = tile.first % 8;
        const int64_t offset = tile.first / 8 * bits;
        const int64_t room = column->room - offset;
        int64_t groups = skipped ? 0 : tile.count / MBD_BIT_GROUP;
        if (groups * group_bytes + MBD_BIT_SLACK > room)
            groups = mbd_max(room - MBD_BIT_SLACK, 0) / group_bytes;
        if (groups) {
            unpack_groups(kernels, column, codes, column->start + offset, groups);
            done = groups * MBD_BIT_GROUP;
            continue;
        }
        /* What is left then is less than two groups and the slack, which may hold 16 more. */
        uint8_t stream[2 * MBD_BIT_GROUP * 8 + 2 * MBD_BIT_SLACK];
        uint8_t values[(MBD_BIT_SLACK / 2 + 2) * MBD_BIT_GROUP * 8];
        done = skipped ? mbd_min(tile.count, MBD_BIT_GROUP - skipped) : tile.count;
        groups = mbd_divide_up(skipped + done, MBD_BIT_GROUP);
        const int64_t bytes = mbd_divide_up((skipped + done) * bits, 8);
        memcpy(stream, column->start + offset, (size_t)bytes);
        memset(stream + bytes, 0, (size_t)(groups * group_bytes + MBD_BIT_SLACK - bytes));
        unpack_groups(kernels, column, values, stream, groups);
        memcpy(codes, values + skipped * column->size, (size_t)(done * column->size));
    }
}

/* The kernels write past their last group, so the last few pass through a buffer. */
static void put_groups(const mbd_layout_kernels *kernels, const mbd_column *column, int64_t first,
                       int64_t groups, const uint8_t *codes) {
    const int bits = column->field->bits;
    const int group_bytes = MBD_BIT_GROUP / 8 * bits;
    const int64_t direct = mbd_max(groups - mbd_divide_up(MBD_BIT_SLACK, group_bytes), 0);
    uint8_t *stream = column->start + first / 8 * bits;
    uint8_t buffer[MBD_BIT_GROUP * 8 + 2 * MBD_BIT_SLACK];
    if (direct)
        kernels->pack(stream, codes, column->size, bits, direct);
    kernels->pack(buffer, codes + direct * MBD_BIT_GROUP * column->size, column->size, bits,
                  groups - direct);
    memcpy(stream + direct * group_bytes, buffer, (size_t)((groups - direct) * group_bytes));
}

static void put_stream(const mbd_layout_kernels *kernels, const mbd_column *column, mbd_tile tile,
                       uint8_t *codes) {
    const int64_t head = mbd_min(tile.count, -tile.first & 7);
    const int64_t groups = (tile.count - head) / MBD_BIT_GROUP;
    const int64_t done = head + groups * MBD_BIT_GROUP;
    if (head)
        (void)put_each(column, (mbd_tile){tile.first, head, NULL}, codes, NULL);
    if (groups)
        put_groups(kernels, column, tile.first + head, groups, codes + head * column->size);
    if (done < tile.count)
        (void)put_each(column, (mbd_tile){tile.first + done, tile.count - done, NULL},
                       codes + done * column->size, NULL);
}

static mbd_status move(bool put, const mbd_layout_kernels *kernels, const mbd_column *column,
                       mbd_tile tile, uint8_t *codes, uint8_t *spare, mbd_error *error) {
    switch (column->access) {
    case MBD_ACCESS_NONE:
        break;
    case MBD_ACCESS_ARRAY:
        move_bytes(put, column->start + tile.first * column->size, codes,
                   tile.count * column->size);
        break;
    case MBD_ACCESS_RUNS:
        move_runs(put, kernels, column, 0, column->size, tile, codes);
        break;
    case MBD_ACCESS_PLANES:
        move_planes(put, kernels, column, tile, codes, spare);
        break;
    case MBD_ACCESS_STREAM:
        (put ? put_stream : get_stream)(kernels, column, tile, codes);
        break;
    case MBD_ACCESS_EACH:
        return put ? put_each(column, tile, codes, error) : get_each(column, tile, codes, error);
    }
    return MBD_OK;
}

mbd_status mbd_column_get(const mbd_layout_kernels *kernels, const mbd_column *column,
                          mbd_tile tile, uint8_t *codes, uint8_t *spare, mbd_error *error) {
    return move(false, kernels, column, tile, codes, spare, error);
}

mbd_status mbd_column_put(const mbd_layout_kernels *kernels, const mbd_column *column,
                          mbd_tile tile, const uint8_t *codes, uint8_t *spare, mbd_error *error) {
    return move(true, kernels, column, tile, (uint8_t *)codes, spare, error);
}

static uint64_t *heat_of(const mbd_column *column) {
    return column->segment ? column->view->heat[column->field->blob] : NULL;
}

bool mbd_column_is_watched(const mbd_column *column) {
    return column->view && (column->field->counted || heat_of(column));
}

mbd_status mbd_column_note(const mbd_column *column, mbd_tile tile, bool is_write,
                           mbd_error *error) {
    const mbd_view *view = column->view;
    const mbd_field *field = column->field;
    mbd_access_counts *counts = &view->counts[field - view->info.layout->fields];
    if (field->counted)
        __atomic_fetch_add(is_write ? &counts->writes : &counts->reads, tile.count,
                           __ATOMIC_RELAXED);
    uint64_t *heat = heat_of(column);
    if (!heat)
        return MBD_OK;
    const int64_t granularity = view->info.layout->heatmap[field->blob];
    const int bytes = (field->bits + 7) / 8;
    const bool is_split = field->bytes && field->step == 1;
    const int64_t counters = is_split ? bytes : mbd_divide_up(bytes, granularity);
    for (int64_t i = 0; i < tile.count; i++) {
        int64_t at = 0;
        MBD_TRY(locate(column, tile, i, &at, error));
        at = view->segment_starts[field->segment] + (field->bytes ? at : at / 8);
        for (int64_t k = 0; k < counters; k++)
            __atomic_fetch_add(
                &heat[is_split ? (at + k * column->plane) / granularity : at / granularity + k], 1,
                __ATOMIC_RELAXED);
    }
    return MBD_OK;
}
