/* The reference for the layout kernels that move bytes and bits between values. */
#include "kernels/value_loops.h"

MBD_INLINE void split_of(int size, uint8_t *const *planes, const uint8_t *from, int bytes,
                         int64_t count) {
    for (int k = 0; k < bytes; k++)
        copy_runs_of(1, planes[k], 1, from + k, size, count);
}

static void split(uint8_t *const *planes, const uint8_t *from, int size, int bytes, int64_t count) {
    FOR_SIZE(size, split_of, planes, from, bytes, count);
}

static void join(uint8_t *to, uint8_t *const *planes, int size, int bytes, int64_t count) {
    if (bytes < size)
        memset(to, 0, (size_t)(count * size));
    for (int k = 0; k < bytes; k++)
        copy_runs_of(1, to + k, size, planes[k], 1, count);
}

MBD_INLINE void pack_of(int size, uint8_t *stream, const uint8_t *from, int bits, int64_t groups) {
    uint64_t word = 0;
    int filled = 0;
    for (int64_t i = 0; i < groups * MBD_BIT_GROUP; i++) {
        const uint64_t code = mbd_get_bytes(from + i * size, size, 1, false) & mbd_low_bits(bits);
        word |= code << filled;
        filled += bits;
        if (filled >= 64) {
            mbd_store_u64(stream, word);
            stream += 8;
            filled -= 64;
            word = filled ? code >> (bits - filled) : 0;
        }
    }
    if (filled)
        mbd_store_u64(stream, word);
}

MBD_INLINE void unpack_of(int size, uint8_t *to, const uint8_t *stream, int bits, bool is_signed,
                          int64_t groups) {
    for (int64_t i = 0; i < groups * MBD_BIT_GROUP; i++) {
        const int64_t bit = i * bits;
        const uint64_t code = mbd_get_bits(stream + bit / 8, 8, (uint64_t)bit % 8, bits);
        const uint64_t value = is_signed ? (uint64_t)mbd_decode_signed(code, bits) : code;
        mbd_put_bytes(to + i * size, size, 1, false, value);
    }
}

static void pack(uint8_t *stream, const uint8_t *from, int size, int bits, int64_t groups) {
    FOR_SIZE(size, pack_of, stream, from, bits, groups);
}

static void unpack(uint8_t *to, const uint8_t *stream, int size, int bits, bool is_signed,
                   int64_t groups) {
    FOR_SIZE(size, unpack_of, to, stream, bits, is_signed, groups);
}

static void unpack_floats(uint8_t *to, const uint8_t *stream, int size, mbd_float_code code,
                          int64_t groups) {
    const int bits = 1 + code.exponent_bits + code.mantissa_bits;
    uint8_t codes[MBD_BIT_GROUP * 8];
    for (int64_t group = 0; group < groups; group++) {
        unpack(codes, stream + group * 2 * bits, size, bits, false, 1);
        decode(to + group * MBD_BIT_GROUP * size, codes, size, code, MBD_BIT_GROUP);
    }
}

static void move_window(bool writes, uint8_t *const *columns, uint8_t *records,
                        const mbd_window *window, mbd_blocks blocks, int64_t count) {
    const int64_t run = blocks.lanes ? blocks.lanes : count;
    for (int64_t i = 0, block = 0; i < count; i += run, block += blocks.bytes)
        for (int k = 0; k < window->columns; k++) {
            const int size = window->size[k];
            uint8_t *field = records + i * window->stride + window->at[k];
            if (!size || (k && columns[k] == columns[k - 1]))
                continue;
            const int bytes = size - (!window->is_woven && size == 4 &&
                                      window->to_words[4 * k + 3] == MBD_PICK_NONE);
            if (writes)
                copy_runs(field, window->stride, columns[k] + block, size, bytes, run);
            else
                copy_runs(columns[k] + block, size, field, window->stride, bytes, run);
        }
}

void mbd_finish_sheet(mbd_sheet *sheet) {
    const int words = sheet->stride / 4;
    const int longs = sheet->longs = words <= 4 ? 2 : words <= 8 ? 4 : 8;
    const int records = 8 / longs;
    sheet->contents = 0;
    for (int at = 0; at < sheet->stride; at++) {
        const int size = sheet->size[at];
        const int content = size == 8   ? MBD_WHOLE_LONG
                            : size == 4 ? MBD_WHOLE_WORD
                                        : MBD_NARROW_FIELDS;
        sheet->contents |= (uint64_t)(size > 0) << (MBD_SHEET_BYTES / 4 * content + at / 4);
    }
    sheet->filled = 0;
    for (int at = 0; at < records * sheet->stride; at++)
        sheet->filled |= ((UINT64_C(1) << sheet->size[at % sheet->stride]) - 1) << at;
    /* Spread out, two vectors of records are 16 longs: the even ones in one, the odd in another. */
    for (int n = 0; n < 16; n++) {
        for (int half = 0; half < 2; half++) {
            const int word = n % longs * 2 + half;
            const int closed = n % 8 / longs * words + word;
            const int spread = n / 2 * 2 + half;
            sheet->order[0][n % 2][spread] = (uint8_t)(n / 8 * 16 + closed);
            if (word < words)
                sheet->order[1][n / 8][closed] = (uint8_t)(n % 2 * 16 + spread);
        }
    }
}

const mbd_layout_kernels mbd_layout_kernels_scalar = {VALUE_KERNELS,
                                                      .split = split,
                                                      .join = join,
                                                      .pack = pack,
                                                      .unpack = unpack,
                                                      .unpack_floats = unpack_floats,
                                                      .move_window = move_window};
