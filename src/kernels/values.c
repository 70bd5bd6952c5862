/* The codec's work on rows, done by kernels where a set has them. */
#include "codec/converters.h"
#include "kernels/kernels.h"

enum { LONG_ROW = 4096 };

void mbd_decode_values(const mbd_isa_kernels *isa, mbd_format format, const uint8_t *row,
                       int64_t width, float *out) {
    /* A short last block of bit planes is the codec's, and the whole ones are still a kernel's. */
    const int64_t whole = width - width % MBD_GROUP;
    if (mbd_is_bit_planes(format) && whole < width) {
        mbd_decode_row(format, row + mbd_column_bytes(format, whole), width - whole, out + whole);
        width = whole;
    }
    isa = mbd_kernels_for_width(isa, width);
    if (!mbd_has_float_kernels(isa, format, width)) {
        mbd_decode_row(format, row, width, out);
        return;
    }
    /* A long row is a stream, which the CPU follows better without a lookup's prefetches. */
    if (width >= LONG_ROW && width == whole && isa->gemv[format].decode) {
        isa->gemv[format].decode(row, width, 0, width, out);
        return;
    }
    const uint8_t *rows[1 + MBD_LOOKAHEAD];
    rows[0] = row;
    /* The kernel prefetches the later rows, and what follows this one is likely to come next. */
    for (size_t i = 1; i < MBD_COUNT(rows); i++)
        rows[i] = (const uint8_t *)((uintptr_t)row + 2048); /* NOLINT(performance-no-int-to-ptr) */
    isa->lookup[format].combine[MBD_COMBINE_NONE](&(mbd_lookup){.rows = rows,
                                                                .sizes = (int32_t[]){1},
                                                                .bags = 1,
                                                                .width = width,
                                                                .columns = width,
                                                                .out = out});
}

int64_t mbd_cast_values(const mbd_isa_kernels *isa, mbd_format from, const void *values,
                        mbd_format to, uint8_t *out, int64_t count) {
    enum { CHUNK = 1024 };
    const mbd_encoder encode = isa->encode[to];
    if (from == MBD_F64 && to == MBD_F32)
        return isa->converters->narrow(values, count, out);
    if (from == MBD_F32 && to == MBD_F64) {
        isa->converters->widen(values, count, out);
        return count;
    }
    if (to == MBD_F32 && from != to && !mbd_is_wide(from) && (uintptr_t)out % sizeof(float) == 0) {
        mbd_decode_values(isa, from, values, count, (float *)out);
        return count;
    }
    if (from == MBD_F32 && (uintptr_t)values % sizeof(float) == 0)
        return encode ? encode(values, count, out) : mbd_encode_row(to, values, count, out);
    if (from == to || mbd_is_wide(from) || (!encode && !mbd_has_group_scales(to)))
        return mbd_cast_row(from, values, to, out, count);
    for (int64_t first = 0; first < count; first += CHUNK) {
        const int64_t size = mbd_min(CHUNK, count - first);
        float floats[CHUNK];
        mbd_decode_values(isa, from, (const uint8_t *)values + mbd_column_bytes(from, first), size,
                          floats);
        const int64_t good =
            mbd_cast_values(isa, MBD_F32, floats, to, out + mbd_column_bytes(to, first), size);
        if (good < size)
            return first + good;
    }
    return count;
}
