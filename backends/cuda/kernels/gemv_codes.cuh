/* 4- and 8-bit rows times 8-bit vectors, on the tensor cores.
 *
 * Rows are read in their file's own layout. A warp takes 16 of them, and copies 256 columns at a
 * time to its own part of shared memory, several chunks ahead and with no barrier. There a lane can
 * pick out just the bytes that the tensor cores want from it, whatever their alignment, so no
 * repacked copy is needed. One instruction multiplies a group of 32 columns by 8 vectors, exactly;
 * the group's scales are then applied in f32. `slices` warps share a tile's chunks, and meet once
 * at the end. */
#ifndef MBD_CUDA_GEMV_CODES_CUH
#define MBD_CUDA_GEMV_CODES_CUH

#include "readers.cuh"
#include "vectors.cuh"

/* The sums start from the bits of this float, which leaves them a subtraction away from floats. */
constexpr float sum_pivot = 0x1.8p23F;

/* A lane's eight levels of one row's group. Their values are scale * (level - zero level) + bias.
 */
struct fragment {
    uint32_t low;
    uint32_t high;
    mbd_affine affine;
};

/* Four bytes from an even place in shared memory. */
DEVICE uint32_t word_at(const uint8_t *row, int offset) {
    const uint32_t *words = aligned<const uint32_t>(row + (offset & ~3));
    return offset & 2 ? __funnelshift_r(words[0], words[1], 16) : words[0];
}

DEVICE float f16_at(const uint8_t *at) {
    return mbd_narrow_decode(MBD_F16, *aligned<const uint16_t>(at));
}

/* The one step that differs between the families. `flip` turns four bytes of codes into levels. */
template <mbd_format family>
DEVICE fragment read_fragment(const uint8_t *row, int group, uint32_t flip) {
    constexpr uint32_t low_halves = 0x0f0f0f0f;
    const uint8_t *own = row + 4 * (lane_index() % 4);
    if constexpr (family == MBD_Q4_K) {
        const int at = 16 + group / 2 * 32, shift = group % 2 * 4;
        return {
            word_at(own, at) >> shift & low_halves, word_at(own, at + 16) >> shift & low_halves,
            mbd_k_affine(static_cast<const uint8_t *>(__builtin_assume_aligned(row, 16)), group)};
    } else {
        constexpr bool has_scale = family == MBD_Q4_0 || family == MBD_Q8_0;
        const int start = group * (FAMILY_BITS(family) * MBD_GROUP / 8 + 2 * has_scale);
        const mbd_affine affine = {has_scale ? f16_at(row + start) : 1, 0};
        const uint32_t word = word_at(own, start + 2 * has_scale) ^ flip;
        if constexpr (FAMILY_BITS(family) == 4)
            return {word & low_halves, word >> 4 & low_halves, affine};
        else
            return {word, word_at(own, start + 2 * has_scale + 16) ^ flip, affine};
    }
}

template <mbd_format family> struct code_layout {
    static constexpr int bits = FAMILY_BITS(family);
    static constexpr int pitch = CHUNK_PITCH(bits);
    static constexpr int stages = CHUNK_STAGES(bits);
    static constexpr int stage_bytes = TILE_ROWS * pitch;
    static constexpr int chunk_bytes =
        CHUNK_COLUMNS / mbd_formats[family].block_values * mbd_formats[family].block_bytes;
    /* The others have no scales among their codes, and stand for three formats each. */
    static constexpr bool is_one_format = family != MBD_U4 && family != MBD_U8;
};

/* Starts to copy a chunk of a tile. What lies outside the table arrives as zeros. */
template <mbd_format family, int unit>
DEVICE void copy_unit(uint8_t *stage, const uint8_t *from, int64_t stride, int rows, int bytes,
                      uint32_t index) {
    using layout = code_layout<family>;
    constexpr int units = layout::chunk_bytes / unit;
    const int row = (int)(index / units), offset = (int)(index % units) * unit;
    const int valid = row < rows ? min(max(bytes - offset, 0), unit) : 0;
    if (index < TILE_ROWS * units)
        copy_async<unit>(stage + row * layout::pitch + offset,
                         valid ? from + row * stride + offset : from, valid);
}

template <mbd_format family>
DEVICE void copy_chunk(const mbd_cuda_table &table, int64_t first_row, int64_t chunk,
                       uint8_t *stage) {
    constexpr int chunk_bytes = code_layout<family>::chunk_bytes;
    const int64_t stride = table.values.only.stride;
    const uint8_t *from = table.values.only.first + first_row * stride + chunk * chunk_bytes;
    const int rows = (int)mbd_min(TILE_ROWS, table.rows - first_row);
    const int bytes =
        (int)mbd_min(chunk_bytes, mbd_column_bytes(family, table.width) - chunk * chunk_bytes);
    const auto lane = (uint32_t)opaque(lane_index());
    if (table.values.alignment >= 16) {
        UNROLL
        for (int first = 0; first < TILE_ROWS * chunk_bytes / 16; first += WARP)
            copy_unit<family, 16>(stage, from, stride, rows, bytes, first + lane % WARP);
    } else {
        ROLLED
        for (int first = 0; first < TILE_ROWS * chunk_bytes / 4; first += WARP)
            copy_unit<family, 4>(stage, from, stride, rows, bytes, first + lane % WARP);
    }
}

/* The bits of a value's separate scale. The planner sees to it that shifts find it, in one piece.
 */
DEVICE uint32_t fetch_scale_of(const mbd_cuda_table &table, int64_t row, int64_t column) {
    const mbd_cuda_piece &scales = table.scales.only;
    return fetch_scale(table.scales.format,
                       scales.first + (row >> table.scale_shift[0]) * scales.stride,
                       column >> table.scale_shift[1]);
}

/* What a warp has summed, as it lies in shared memory when the slices meet. */
template <int batches> struct tile_sums {
    uint32_t results[batches * TILE_VECTORS][TILE_ROWS]; /* the bits of floats or integers */
    float x_sums[batches * TILE_VECTORS];                /* for a row's bias */
};

DEVICE uint32_t add_results(bool integers, uint32_t a, uint32_t b) {
    return integers ? a + b : mbd_float_bits(mbd_bits_float(a) + mbd_bits_float(b));
}

/* A lane's part of a warp's product with `batches` times eight vectors. */
template <mbd_format family, int batches> struct tile_product {
    using layout = code_layout<family>;

    const mbd_cuda_gemv &call;
    const coded_vectors &x;
    const int64_t first_row;
    const int64_t first_vector;
    uint32_t results[batches][4] = {};
    float x_sums[batches][2] = {};

    DEVICE mbd_format format() const {
        return layout::is_one_format ? family : call.table.values.format;
    }

    /* A lane loads the separate scales of its two rows for two of a chunk's groups. */
    DEVICE void fetch_scales(int64_t chunk, uint32_t (&bits)[2][2]) const {
        const mbd_cuda_table &table = call.table;
        UNROLL
        for (int half = 0; half < 2; half++) {
            const int64_t row = mbd_min(first_row + lane_index() / 4 + 8 * half, table.rows - 1);
            UNROLL
            for (int i = 0; i < 2; i++) {
                const int64_t column =
                    mbd_min(chunk * CHUNK_COLUMNS + (4 * i + lane_index() % 4) * MBD_GROUP,
                            table.width - 1);
                bits[i][half] = fetch_scale_of(table, row, column);
            }
        }
    }

    /* Where a lane's vector lies among a chunk's. Those past the last repeat an earlier one. */
    DEVICE int64_t place_of(int64_t chunk, int vector, int among) const {
        return chunk * CHUNK_GROUPS * x.vectors + mbd_min(first_vector + vector, x.vectors - among);
    }

    DEVICE void add_chunk(int64_t chunk, const uint8_t *stage, const uint32_t (&scale_bits)[2][2]) {
        const int g = lane_index() / 4, t = lane_index() % 4;
        const bool is_signed = format() == (layout::bits == 4 ? MBD_I4 : MBD_I8) ||
                               family == MBD_Q4_0 || family == MBD_Q8_0;
        const int zero_level = is_signed ? 1 << (layout::bits - 1) : 0;
        const uint32_t flip =
            family == MBD_Q4_0
                ? 0
                : (uint32_t)zero_level * (layout::bits == 4 ? 0x11111111U : 0x01010101U);
        const bool scaled = !layout::is_one_format && has_block_scales(&call.table);
        const auto vectors = (uint32_t)x.vectors;
        const uint2 *codes[batches];
        const group_terms *terms[batches];
        UNROLL
        for (int batch = 0; batch < batches; batch++) {
            codes[batch] = x.codes + 4 * place_of(chunk, TILE_VECTORS * batch + g, 1) + t;
            terms[batch] = x.terms + place_of(chunk, TILE_VECTORS * batch + 2 * t, 2);
        }
        /* Sums over one chunk stay below 2^24, so integers are exact in f32 too. */
        float sums[batches][4] = {};
        /* An even number, so that where ggml's codes lie within a word is known. */
        constexpr int at_once = 4 / batches;
        ROLLED
        for (int first = 0; first < CHUNK_GROUPS; first += at_once) {
            float scales[2] = {1, 1};
            UNROLL
            for (int half = 0; scaled && half < 2; half++)
                scales[half] = decode_scale(call.table.scales.format,
                                            first >= 4 ? scale_bits[1][half] : scale_bits[0][half]);
            UNROLL
            for (int i = 0; i < at_once; i++) {
                const int group = (first & (CHUNK_GROUPS - at_once)) | i;
                fragment rows[2];
                UNROLL
                for (int half = 0; half < 2; half++) {
                    rows[half] =
                        read_fragment<family>(stage + (g + 8 * half) * layout::pitch, group, flip);
                    if (!layout::is_one_format)
                        rows[half].affine.scale =
                            __shfl_sync(all_lanes, scales[half], group % 4, 4);
                }
                UNROLL
                for (int batch = 0; batch < batches; batch++) {
                    const uint2 b = codes[batch][4 * group * vectors];
                    const uint4 pair = *aligned<const uint4>(terms[batch] + group * vectors);
                    const float x_scales[2] = {mbd_bits_float(pair.x), mbd_bits_float(pair.z)};
                    const int32_t code_sums[2] = {(int32_t)pair.y, (int32_t)pair.w};
                    int32_t dots[4];
                    UNROLL
                    for (int k = 0; k < 4; k++)
                        dots[k] =
                            (int32_t)mbd_float_bits(sum_pivot) - zero_level * code_sums[k % 2];
                    multiply_tiles({rows[0].low, rows[1].low, rows[0].high, rows[1].high},
                                   {b.x, b.y}, dots);
                    UNROLL
                    for (int k = 0; k < 4; k++) {
                        const mbd_affine affine = rows[k / 2].affine;
                        float term = affine.scale * (mbd_bits_float((uint32_t)dots[k]) - sum_pivot);
                        if (family == MBD_Q4_K)
                            term = fmaf(affine.bias, mbd_small_to_float(code_sums[k % 2]), term);
                        sums[batch][k] = fmaf(x_scales[k % 2], term, sums[batch][k]);
                    }
                }
            }
        }
        const bool integers = !layout::is_one_format && call.out_format == MBD_I32;
        UNROLL
        for (int batch = 0; batch < batches; batch++) {
            UNROLL
            for (int k = 0; k < 4; k++)
                results[batch][k] = add_results(integers, results[batch][k],
                                                integers ? (uint32_t)(int32_t)sums[batch][k]
                                                         : mbd_float_bits(sums[batch][k]));
            UNROLL
            for (int k = 0; !layout::is_one_format && k < 2; k++) {
                const group_terms own = terms[batch][g * vectors + k];
                x_sums[batch][k] = fmaf(own.scale, mbd_small_to_float(own.sum), x_sums[batch][k]);
            }
        }
    }

    DEVICE void publish(tile_sums<batches> &to) {
        const int g = lane_index() / 4, t = lane_index() % 4;
        UNROLL
        for (int batch = 0; batch < batches; batch++) {
            UNROLL
            for (int k = 0; k < 4; k++)
                to.results[TILE_VECTORS * batch + 2 * t + k % 2][g + 8 * (k / 2)] =
                    results[batch][k];
            UNROLL
            for (int k = 0; !layout::is_one_format && k < 2; k++) {
                UNROLL
                for (int distance = 4; distance < WARP; distance *= 2)
                    x_sums[batch][k] += __shfl_xor_sync(all_lanes, x_sums[batch][k], distance);
                if (g == 0)
                    to.x_sums[TILE_VECTORS * batch + 2 * t + k] = x_sums[batch][k];
            }
        }
    }
};

DEVICE float scale_of(const mbd_cuda_table &table, int64_t row, int64_t column) {
    return decode_scale(table.scales.format, fetch_scale_of(table, row, column));
}

/* For a result that is not finite. Codes cannot say which of infinity and NaN it is, or with what
 * sign, and it may only have overflowed on its way. */
template <mbd_format format>
DEVICE float dot_in_doubles(const mbd_cuda_gemv &call, int64_t row, int64_t vector) {
    const mbd_cuda_table &table = call.table;
    const uint8_t *values = table.values.only.first + row * table.values.only.stride;
    double total = 0;
    ROLLED
    for (int64_t column = 0; column < table.width && !isnan(total); column++) {
        float value;
        if constexpr (mbd_formats[format].plain)
            value = mbd_load_plain(format, values, column);
        else
            value = pick(decode_eight<format>(values, table.width, column & ~7), (int)column & 7);
        if (mbd_is_integer(format) && has_scales(&table))
            value *= scale_of(table, row, column);
        total +=
            (double)value * plain_float(call.x.format, call.x.data, vector * table.width + column);
    }
    return (float)total;
}

template <mbd_format family>
DEVICE float finish_result(const mbd_cuda_gemv &call, int64_t row, int64_t vector, float total,
                           float x_sum) {
    const mbd_cuda_table &table = call.table;
    if constexpr (code_layout<family>::is_one_format) {
        return isfinite(total) ? total : dot_in_doubles<family>(call, row, vector);
    } else {
        constexpr mbd_format rowwise = family == MBD_U4 ? MBD_ROWWISE_U4 : MBD_ROWWISE_U8;
        constexpr mbd_format with_sign = family == MBD_U4 ? MBD_I4 : MBD_I8;
        const mbd_format format = table.values.format;
        if (format == rowwise) {
            const mbd_affine affine = mbd_rowwise_affine(
                rowwise, table.values.only.first + row * table.values.only.stride +
                             mbd_column_bytes(rowwise, table.width));
            total = affine.scale * total + affine.bias * x_sum;
        } else if (has_scales(&table) && !has_block_scales(&table)) {
            total *= scale_of(table, row, 0);
        }
        return isfinite(total)       ? total
               : format == rowwise   ? dot_in_doubles<rowwise>(call, row, vector)
               : format == with_sign ? dot_in_doubles<with_sign>(call, row, vector)
                                     : dot_in_doubles<family>(call, row, vector);
    }
}

template <mbd_format family, int batches> DEVICE void gemv_codes(const mbd_cuda_gemv &call) {
    using layout = code_layout<family>;
    constexpr int warp_bytes = layout::stages * layout::stage_bytes;
    constexpr int tile_vectors = batches * TILE_VECTORS;
    const mbd_cuda_table &table = call.table;
    const int warps = (int)blockDim.x / WARP, slices = (int)call.slices,
              slice = warp_index() % slices;
    const int block_rows = warps / slices * TILE_ROWS;
    const int chunks = (int)mbd_divide_up(table.width, CHUNK_COLUMNS);
    const int64_t vector_tiles = batches == 1 ? 1 : mbd_divide_up(call.x.count, tile_vectors);
    const int64_t items = mbd_divide_up(table.rows, block_rows) * vector_tiles;
    uint8_t *stages = shared_memory() + warp_index() * warp_bytes;
    const coded_vectors x(call,
                          call.prepared ? call.prepared : shared_memory() + warps * warp_bytes);

    for (int64_t item = blockIdx.x; item < items; item += gridDim.x) {
        const int64_t first_row =
            item / vector_tiles * block_rows + warp_index() / slices * TILE_ROWS;
        tile_product<family, batches> product = {call, x, first_row,
                                                 item % vector_tiles * tile_vectors};
        const int end = first_row < table.rows ? chunks : 0;
        /* Each round starts one chunk and, after the first few, multiplies the oldest. */
        int stage = 0;
        ROLLED
        for (int chunk = slice - (layout::stages - 1) * slices; chunk < end || chunk < 0;
             chunk += slices) {
            const int ahead = chunk + (layout::stages - 1) * slices;
            if (ahead < end)
                copy_chunk<family>(table, first_row, ahead, stages + stage * layout::stage_bytes);
            commit_copies();
            stage = stage + 1 == layout::stages ? 0 : stage + 1;

            /* One vector is rounded here, which saves a launch: after the first chunk has set out,
             * but before the others, behind which its loads would wait. */
            if (batches == 1 && !call.prepared && item == blockIdx.x && ahead == slice) {
                ROLLED
                for (int64_t group = threadIdx.x / 4; group < chunks * CHUNK_GROUPS;
                     group += blockDim.x / 4) {
                    code_quarter(call, x, group, 0, [&](int64_t index) {
                        return __ldg(static_cast<const float *>(call.x.data) + index);
                    });
                    if (lane_index() % 4 == 0)
                        x.terms[2 * group + 1] = {};
                }
                __syncthreads();
            }
            if (chunk < 0 || chunk >= end)
                continue;
            uint32_t scale_bits[2][2] = {};
            if (!layout::is_one_format && has_block_scales(&table))
                product.fetch_scales(chunk, scale_bits);
            await_copies<layout::stages - 1>();
            __syncwarp();
            product.add_chunk(chunk, stages + stage * layout::stage_bytes, scale_bits);
            __syncwarp();
        }

        product.publish(*aligned<tile_sums<batches>>(stages));
        __syncthreads();
        const bool integers = !layout::is_one_format && call.out_format == MBD_I32;
        const int vectors = (int)mbd_min(tile_vectors, call.x.count - product.first_vector);
        ROLLED
        for (int index = slice * WARP + lane_index(); index < vectors * TILE_ROWS;
             index += slices * WARP) {
            const int v = index / TILE_ROWS, r = index % TILE_ROWS;
            uint32_t result = 0;
            float x_sum = 0;
            ROLLED
            for (int other = 0; other < slices; other++) {
                const auto &sums =
                    *aligned<const tile_sums<batches>>(stages + (other - slice) * warp_bytes);
                result = add_results(integers, result, sums.results[v][r]);
                x_sum += layout::is_one_format ? 0 : sums.x_sums[v];
            }
            const int64_t row = first_row + r, vector = product.first_vector + v;
            if (row < table.rows)
                static_cast<uint32_t *>(call.out)[vector * call.out_stride + row] =
                    integers ? result
                             : mbd_float_bits(finish_result<family>(call, row, vector,
                                                                    mbd_bits_float(result), x_sum));
        }
        __syncthreads();
    }
}

#endif
