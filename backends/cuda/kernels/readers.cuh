/* How a lane reads its columns of a row. A reader does so in two steps, so that a kernel can start
 * many loads before it waits for the first: `fetch` only loads, and `decode` only computes. */
#ifndef MBD_CUDA_READERS_CUH
#define MBD_CUDA_READERS_CUH

#include "values.cuh"

/* Loads `size` bytes that no kernel is writing, `unit` at a time. */
template <int size, int unit> DEVICE void load_words(const uint8_t *from, uint32_t *words) {
    if constexpr (unit == 16) {
        const uint4 four = __ldg(aligned<const uint4>(from));
        words[0] = four.x, words[1] = four.y, words[2] = four.z, words[3] = four.w;
    } else if constexpr (unit == 8) {
        const uint2 two = __ldg(aligned<const uint2>(from));
        words[0] = two.x, words[1] = two.y;
    } else if constexpr (unit == 4) {
        UNROLL
        for (int i = 0; i < size / 4; i++)
            words[i] = __ldg(aligned<const uint32_t>(from + 4 * i));
    } else {
        UNROLL
        for (int i = 0; i < size / 2; i++)
            words[i] = __ldg(aligned<const uint16_t>(from + 2 * i));
    }
}

/* The bits of an f32, f16, bf16 or e8m0 scale, and their value. Neither step branches. */
DEVICE uint32_t fetch_scale(mbd_format format, const uint8_t *scales, int64_t index) {
    if (format == MBD_F32)
        return __ldg(aligned<const uint32_t>(scales + 4 * index));
    return format == MBD_E8M0 ? __ldg(scales + index)
                              : __ldg(aligned<const uint16_t>(scales + 2 * index));
}

DEVICE float decode_scale(mbd_format format, uint32_t bits) {
    return format == MBD_F32    ? mbd_bits_float(bits)
           : format == MBD_E8M0 ? mbd_e8m0_decode(bits)
           : format == MBD_F16  ? mbd_narrow_decode(MBD_F16, bits)
                                : mbd_narrow_decode(MBD_BF16, bits);
}

/* One format, in the widest loads that it allows. The planner sees to it that the width is a
 * multiple of `count`, and that rows, scales and arrays of floats are aligned. */
template <mbd_format format, int count> struct tuned_reader {
    static constexpr int columns = count;
    static constexpr bool tuned = true;
    static constexpr bool scaled = TAKES_SCALES(format);
    static constexpr bool bare_floats = !scaled && mbd_formats[format].plain;

    static constexpr bool in_blocks = format == MBD_Q8_0 || format == MBD_Q4_0;
    static constexpr int bytes =
        in_blocks ? 8 : count * mbd_formats[format].block_bytes / mbd_formats[format].block_values;
    /* ggml's blocks keep their codes at even addresses only. */
    static constexpr int unit = in_blocks ? 2 : bytes;

    struct raw {
        uint32_t codes[in_blocks ? bytes / 2 : bytes / 4];
        uint32_t scale[2]; /* the block's, the row's with its bias, or a separate one */
    };

    static DEVICE raw fetch(const mbd_cuda_table &table, row_place place, int64_t column) {
        raw got = {};
        if constexpr (in_blocks) {
            const uint8_t *block =
                place.values + (uint64_t)column / MBD_GROUP * mbd_formats[format].block_bytes;
            load_words<2, 2>(block, got.scale);
            load_words<bytes, unit>(block + 2 + (column & (format == MBD_Q4_0 ? 8 : 24)),
                                    got.codes);
        } else {
            load_words<bytes, unit>(place.values + mbd_column_bytes(format, column), got.codes);
        }
        if constexpr (format == MBD_ROWWISE_U8 || format == MBD_ROWWISE_U4)
            load_words<mbd_formats[format].trailer_bytes, 4>(
                place.values + mbd_column_bytes(format, table.width), got.scale);
        if (scaled && has_scales(&table))
            got.scale[0] =
                fetch_scale(table.scales.format, place.scales, column >> table.scale_shift[1]);
        return got;
    }

    /* What was loaded is laid out as the start of a row, for the codec. */
    static DEVICE floats<count> decode(const mbd_cuda_table &table, const raw &got,
                                       int64_t column) {
        uint8_t row[2 + bytes], trailer[8];
        UNROLL
        for (int i = 0; i < bytes; i++)
            row[(in_blocks ? 2 : 0) + i] = (uint8_t)(in_blocks ? got.codes[i / 2] >> i % 2 * 8
                                                               : got.codes[i / 4] >> i % 4 * 8);
        floats<count> out;
        if constexpr (mbd_formats[format].plain) {
            UNROLL
            for (int i = 0; i < count; i++)
                out.at[i] = mbd_load_plain(format, reinterpret_cast<const uint8_t *>(got.codes), i);
        } else if constexpr (in_blocks) {
            mbd_store_u16(row, (uint16_t)got.scale[0]);
            mbd_decode_codes(format, row, {format == MBD_Q4_0 ? (int)column & 16 : 0, count}, count,
                             {1, 0}, out.at);
        } else {
            memcpy(trailer, got.scale, sizeof trailer);
            mbd_decode_codes(format, row, {0, count}, count, mbd_rowwise_affine(format, trailer),
                             out.at);
        }
        if constexpr (scaled) {
            const float scale =
                has_scales(&table) ? decode_scale(table.scales.format, got.scale[0]) : 1;
            UNROLL
            for (float &value : out.at)
                value *= scale;
        }
        return out;
    }

    static DEVICE floats<count> load(const float *row, int64_t, int64_t column) {
        floats<count> out;
        UNROLL
        for (int i = 0; i < count; i += 4) {
            const float4 four = *aligned<const float4>(row + column + i);
            out.at[i] = four.x, out.at[i + 1] = four.y, out.at[i + 2] = four.z,
            out.at[i + 3] = four.w;
        }
        return out;
    }

    /* The compiler may split a plain assignment into four stores. */
    static DEVICE void store(float *row, int64_t, int64_t column, const floats<count> &values) {
        UNROLL
        for (int i = 0; i < count; i += 4)
            __stwb(aligned<float4>(row + column + i),
                   float4{values.at[i], values.at[i + 1], values.at[i + 2], values.at[i + 3]});
    }
};

/* Every format, scale, width and alignment. Columns past a row's end are zeros. */
struct any_reader {
    static constexpr int columns = ANY_COLUMNS;
    static constexpr bool tuned = false;
    static constexpr bool scaled = true;
    static constexpr bool bare_floats = false;

    using raw = floats<columns>;

    static DEVICE raw fetch(const mbd_cuda_table &table, row_place place, int64_t column) {
        const mbd_format format = table.values.format;
        const bool wide = mbd_is_wide(format);
        const int valid = (int)mbd_min(columns, table.width - column);
        raw out = decode_any_eight(format, place.values, table.width, column);
        if (!wide && (!place.scales || table.scale_shift[1] >= 3)) {
            const float scale = place.scales ? (float)scale_at(table, place, column) : 1;
            UNROLL
            for (int i = 0; i < columns; i++)
                out.at[i] = i < valid ? out.at[i] * scale : 0;
            return out;
        }
        /* Values go round the registers, so that this loop indexes none by a variable. */
        ROLLED
        for (int i = 0; i < columns; i++) {
            const float value = i >= valid ? 0
                                : wide     ? (float)wide_value(table, place, column + i)
                                           : out.at[0] * (float)scale_at(table, place, column + i);
            UNROLL
            for (int k = 0; k + 1 < columns; k++)
                out.at[k] = out.at[k + 1];
            out.at[columns - 1] = value;
        }
        return out;
    }

    static DEVICE raw decode(const mbd_cuda_table &, const raw &got, int64_t) {
        return got;
    }

    static DEVICE raw load(const float *row, int64_t width, int64_t column) {
        raw out;
        UNROLL
        for (int i = 0; i < columns; i++)
            out.at[i] = column + i < width ? row[column + i] : 0;
        return out;
    }

    static DEVICE void store(float *row, int64_t width, int64_t column, const raw &values) {
        UNROLL
        for (int i = 0; i < columns; i++)
            if (column + i < width)
                row[column + i] = values.at[i];
    }
};

template <typename reader>
DEVICE row_place place_from(const team &lanes, int source, row_place mine) {
    return {lanes.from(source, mine.values),
            reader::scaled ? lanes.from(source, mine.scales) : nullptr};
}

/* Each of a team's lanes has located one row, or none. This calls use(lane, found, values) for the
 * rows of the first `count` lanes and perhaps a few more, in order, with `depth` loads in flight. A
 * lane whose column is past the end finds none, but must still come along. */
template <typename reader, int depth = reader::tuned ? ROWS_IN_FLIGHT : 1, typename function>
DEVICE void visit_rows(const mbd_cuda_table &table, const team &lanes, row_place mine, int count,
                       int64_t column, function use) {
    ROLLED
    for (int first = 0; first < count; first += depth) {
        typename reader::raw got[depth] = {};
        bool found[depth];
        UNROLL
        for (int i = 0; i < depth; i++) {
            const row_place place = place_from<reader>(lanes, first + i, mine);
            found[i] = place.values && column < table.width;
            if (found[i])
                got[i] = reader::fetch(table, place, column);
        }
        UNROLL
        for (int i = 0; i < depth; i++)
            use(first + i, found[i], reader::decode(table, got[i], column));
    }
}

#endif
