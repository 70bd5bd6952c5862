/* The layout kernels that move bytes and bits, against loops that move one at a time. */
#include "checks.h"
#include "kernels/layout.h"
#include "platform/pages.h"

static uint8_t *copy_of(const uint8_t *bytes, int64_t count) {
    return memcpy(room_for(MBD_U8, count), bytes, (size_t)count);
}

static void check_runs(const mbd_layout_kernels *kernels, int64_t bytes) {
    begin_case("runs of %" PRId64 " bytes", bytes);
    const int64_t runs = 1 + random_below(9);
    const int64_t stride = bytes + random_below(5);
    const int64_t span = (runs - 1) * stride + bytes;
    const uint8_t *from = random_bytes(runs * bytes);
    uint8_t *got = random_bytes(span);
    uint8_t *wanted = copy_of(got, span);
    kernels->copy_runs(got, stride, from, bytes, bytes, runs);
    for (int64_t i = 0; i < runs; i++)
        memcpy(wanted + i * stride, from + i * bytes, (size_t)bytes);
    expect_bytes(got, wanted, span);
}

static void check_planes(const mbd_layout_kernels *kernels, int size, int64_t count) {
    const int bytes = size - (int)random_below(size / 2);
    begin_case("%d planes of %" PRId64 " values of %d bytes", bytes, count, size);
    const uint8_t *from = random_bytes(count * size);
    uint8_t *planes = room_for(MBD_U8, count * bytes);
    uint8_t *back = room_for(MBD_U8, count * size);
    uint8_t *starts[8];
    for (int k = 0; k < bytes; k++)
        starts[k] = planes + k * count;
    kernels->split(starts, from, size, bytes, count);
    kernels->join(back, starts, size, bytes, count);
    for (int64_t i = 0; i < count * size; i++) {
        const bool kept = i % size < bytes;
        EXPECT(!kept || planes[i % size * count + i / size] == from[i]);
        EXPECT(back[i] == (kept ? from[i] : 0));
    }
}

static bool bit_at(const uint8_t *bytes, int64_t bit) {
    return bytes[bit / 8] >> bit % 8 & 1;
}

static void check_bits(const mbd_layout_kernels *kernels, int size, int bits, bool is_signed) {
    const int64_t groups = 1 + random_below(3);
    const int64_t count = groups * MBD_BIT_GROUP;
    begin_case("%" PRId64 " codes of %d bits in %d bytes, signed %d", count, bits, size, is_signed);
    const uint8_t *from = random_bytes(count * size);
    uint8_t *stream = room_for(MBD_U8, count * bits / 8 + MBD_BIT_SLACK);
    uint8_t *back = room_for(MBD_U8, count * size);
    kernels->pack(stream, from, size, bits, groups);
    kernels->unpack(back, stream, size, bits, is_signed, groups);
    for (int64_t i = 0; i < count; i++) {
        for (int k = 0; k < 8 * size; k++) {
            const bool bit =
                (k < bits || is_signed) && bit_at(from + i * size, mbd_min(k, bits - 1));
            EXPECT(k >= bits || bit_at(stream, i * bits + k) == bit);
            EXPECT(bit_at(back + i * size, k) == bit);
        }
    }
}

/* Short exponents make zeros, subnormals, infinities and NaNs common among random codes. */
static void check_float_bits(const mbd_layout_kernels *kernels, int size) {
    const int e = 2 + (int)random_below(random_below(2) ? 2 : size == 8 ? 10 : 7);
    const int m = 1 + (int)random_below(size == 8 ? 52 : 23);
    const mbd_float_code code = {e, m, (mbd_rounding)random_below(2), MBD_OVERFLOW_ERROR};
    const int64_t groups = 1 + random_below(3);
    const int bits = 1 + e + m;
    begin_case("floats of %d bytes as e%dm%d, rounding %d", size, e, m, (int)code.rounding);
    const uint8_t *stream = random_bytes(groups * 2 * bits + MBD_BIT_SLACK);
    uint8_t *values = room_for(MBD_U8, groups * MBD_BIT_GROUP * size);
    kernels->unpack_floats(values, stream, size, code, groups);
    for (int64_t i = 0; i < groups * MBD_BIT_GROUP; i++) {
        const uint64_t stored = mbd_get_bits(stream, 8, (uint64_t)(i * bits), bits);
        const uint64_t wanted = size == 8
                                    ? mbd_double_bits(mbd_decode_f64(stored, e, m, code.rounding))
                                    : mbd_float_bits(mbd_decode_f32(stored, e, m, code.rounding));
        expect_bytes(values + i * size, &wanted, size);
    }
}

/* Two to four fields, in any order of address and sometimes with gaps. */
static mbd_window random_window(void) {
    mbd_window window = {.columns = MBD_WINDOW_WORDS};
    memset(window.to_words, MBD_PICK_NONE, MBD_WINDOW_BYTES);
    memset(window.to_window, MBD_PICK_NONE, MBD_WINDOW_BYTES);
    int sizes[MBD_WINDOW_WORDS];
    int offsets[MBD_WINDOW_WORDS];
    int fields = 0;
    int bytes = 0;
    const int like_size = random_below(4) ? 0 : 4;
    for (int words = 0; words < MBD_WINDOW_WORDS && (fields < 2 || random_below(4)); fields++) {
        sizes[fields] = like_size ? like_size : 1 << random_below(words <= 2 ? 4 : 3);
        words += 1 + sizes[fields] / 8;
        bytes += sizes[fields];
    }
    int spare = random_below(2) ? MBD_WINDOW_BYTES - bytes : 0;
    for (int i = 0; i < fields; window.stride += sizes[i++]) {
        const int gap = (int)random_below(spare + 1);
        spare -= gap;
        offsets[i] = (int)(window.stride += gap);
    }
    window.stride += random_below(2) * random_below(20);
    window.is_full = bytes == mbd_min(window.stride, MBD_WINDOW_BYTES);
    int order[MBD_WINDOW_WORDS] = {0};
    for (int size = 8, placed = 0; size >= 1; size /= 2)
        for (int i = 0; i < fields; i++)
            if (sizes[i] == size)
                order[placed++] = i;
    for (int word = 0, placed = 0; word < MBD_WINDOW_WORDS; placed += placed + 1 < fields) {
        const int i = order[placed];
        window.size[word] = (uint8_t)sizes[i];
        window.at[word] = (uint8_t)offsets[i];
        for (int byte = 0; byte < sizes[i]; byte++) {
            window.to_words[4 * word + byte] = (uint8_t)(offsets[i] + byte);
            window.to_window[offsets[i] + byte] = (uint8_t)(4 * word + byte);
        }
        word += 1 + sizes[i] / 8;
    }
    return window;
}

static mbd_window woven_window(int size, int fields) {
    mbd_window window = {.stride = size * fields, .columns = fields, .is_woven = true};
    for (int k = 0; k < fields; k++) {
        window.size[k] = (uint8_t)size;
        window.at[k] = (uint8_t)(k * size);
    }
    return window;
}

static void check_window(const mbd_layout_kernels *kernels, mbd_window window, bool writes) {
    const int64_t lanes = window.stride >= MBD_WINDOW_BYTES ? 8 * random_below(3) : 0;
    const int64_t count = lanes ? lanes * (1 + random_below(3)) : 1 + random_below(50);
    begin_case("%s %" PRId64 " records of %" PRId64 " bytes in blocks of %" PRId64
               ", woven %d, sizes %08x at %08x",
               writes ? "writing" : "reading", count, window.stride, lanes, window.is_woven,
               mbd_load_u32(window.size), mbd_load_u32(window.at));
    /* The columns follow one another in each block. Plain arrays are one block. */
    const int64_t run = lanes ? lanes : count;
    int64_t starts[MBD_MOST_COLUMNS] = {0};
    int64_t block_bytes = 0;
    for (int k = 0; k < window.columns; k++) {
        const bool repeats =
            k && (!window.size[k] || (window.size[k - 1] && window.at[k] == window.at[k - 1]));
        starts[k] = repeats ? starts[k - 1] : block_bytes;
        block_bytes += repeats ? 0 : run * window.size[k];
    }
    const int64_t column_bytes = count / run * block_bytes;
    uint8_t *records = random_bytes(count * window.stride);
    uint8_t *values = random_bytes(column_bytes);
    uint8_t *wanted_records = copy_of(records, count * window.stride);
    uint8_t *wanted_values = copy_of(values, column_bytes);
    uint8_t *columns[MBD_MOST_COLUMNS];
    for (int k = 0; k < window.columns; k++) {
        columns[k] = values + starts[k];
        for (int64_t i = 0; i < count; i++) {
            uint8_t *field = wanted_records + i * window.stride + window.at[k];
            uint8_t *value =
                wanted_values + starts[k] + i / run * block_bytes + i % run * window.size[k];
            memcpy(writes ? field : value, writes ? value : field, window.size[k]);
        }
    }
    kernels->move_window(writes, columns, records, &window,
                         (mbd_blocks){lanes, lanes ? block_bytes : 0}, count);
    expect_bytes(records, wanted_records, count * window.stride);
    expect_bytes(values, wanted_values, column_bytes);
}

/* Aligned fields, with gaps, or else nothing but words. */
static mbd_sheet random_sheet(void) {
    mbd_sheet sheet = {.stride = 4 + 4 * (int)random_below(random_below(2) ? 8 : 16)};
    const bool only_words = !random_below(4);
    for (int at = 0, size = 0; at < sheet.stride; at += size) {
        size = only_words ? 4 : 1 << random_below(4);
        while (at % size || at + size > sheet.stride)
            size /= 2;
        sheet.size[at] = (uint8_t)(only_words || random_below(4) ? size : 0);
    }
    mbd_finish_sheet(&sheet);
    return sheet;
}

static void check_sheet(const mbd_layout_kernels *kernels, mbd_sheet sheet, bool writes) {
    const int64_t count = MBD_SHEET_RECORDS + random_below(40);
    const int64_t bytes = count * sheet.stride;
    begin_case("%s %" PRId64 " sheets of %d bytes, filled %016" PRIx64,
               writes ? "writing" : "reading", count, sheet.stride, sheet.filled);
    uint8_t *records = random_bytes(bytes);
    uint8_t *values = random_bytes(bytes);
    uint8_t *wanted_records = copy_of(records, bytes);
    uint8_t *wanted_values = copy_of(values, bytes);
    uint8_t *columns[MBD_SHEET_BYTES];
    for (int at = 0; at < sheet.stride; at++) {
        columns[at] = sheet.size[at] ? values + at * count : NULL;
        for (int64_t i = 0; i < count; i++) {
            uint8_t *field = wanted_records + i * sheet.stride + at;
            uint8_t *value = wanted_values + at * count + i * sheet.size[at];
            memcpy(writes ? field : value, writes ? value : field, sheet.size[at]);
        }
    }
    kernels->move_sheet(writes, columns, records, &sheet, count);
    expect_bytes(records, wanted_records, bytes);
    expect_bytes(values, wanted_values, bytes);
}

static void check_lines(const mbd_layout_kernels *kernels) {
    enum { BYTES = 5 * MBD_CACHE_LINE };
    begin_case("lines written past the caches");
    const uint8_t *from = random_bytes(BYTES + 1) + 1;
    uint8_t *to = room_for(MBD_U8, BYTES);
    kernels->write_lines(to, from, BYTES);
    kernels->finish_lines();
    expect_bytes(to, from, BYTES);
}

void check_moves(void) {
    const mbd_layout_kernels *kernels = mbd_current_kernels()->layout;
    if (IS_DUE(kernels->copy_runs))
        for (int64_t bytes = 1; bytes <= 70; bytes++)
            check_runs(kernels, bytes);
    if (IS_DUE(kernels->split))
        for (int64_t count = 1; count <= 140; count++)
            check_planes(kernels, 2 << random_below(3), count);
    if (IS_DUE(kernels->pack))
        for (int size = 1; size <= 8; size *= 2)
            for (int i = 2; i < 2 * (8 * size + 1); i++)
                check_bits(kernels, size, i / 2, i % 2);
    if (IS_DUE(kernels->unpack_floats))
        for (int round = 0; round < 400; round++)
            check_float_bits(kernels, round % 2 ? 8 : 4);
    if (IS_DUE(kernels->move_window)) {
        for (int round = 0; round < 800; round++)
            check_window(kernels, random_window(), round % 2);
        for (int round = 0; round < 63; round++)
            check_window(kernels, woven_window(round % 3 ? 8 : 4, 2 + round % 7), round % 3 < 2);
    }
    if (IS_DUE(kernels->move_sheet))
        for (int round = 0; round < 600; round++)
            check_sheet(kernels, random_sheet(), round % 2);
    if (IS_DUE(kernels->write_lines))
        check_lines(kernels);
}
