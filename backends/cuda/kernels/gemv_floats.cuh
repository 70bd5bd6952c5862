/* Products in floating point, and exact ones that are too wide for the tensor cores. */
#ifndef MBD_CUDA_GEMV_FLOATS_CUH
#define MBD_CUDA_GEMV_FLOATS_CUH

#include "readers.cuh"
#include "vectors.cuh"

DEVICE const float *float_vectors(const mbd_cuda_gemv &call) {
    return static_cast<const float *>(call.prepared ? call.prepared : call.x.data);
}

/* As on the CPU, a sum in f32 that may have overflowed on its way is worked out again in f64. */
DEVICE bool needs_second_pass(const mbd_cuda_table &table, float total) {
    return !isfinite(total) && (has_scales(&table) || mbd_rounds_vectors(table.values.format));
}

template <typename reader>
DEVICE float row_in_doubles(const mbd_cuda_table &table, row_place place, const float *x) {
    double total = 0;
    ROLLED
    for (int64_t column = 0; column < table.width && !isnan(total); column += reader::columns) {
        const auto weights = reader::decode(table, reader::fetch(table, place, column), column);
        const auto values = reader::load(x, table.width, column);
        UNROLL
        for (int i = 0; i < reader::columns; i++)
            total += (double)weights.at[i] * values.at[i];
    }
    return (float)total;
}

DEVICE float column_in_doubles(const mbd_cuda_table &table, int64_t column, const float *x) {
    const int within = (int)(column % any_reader::columns);
    double total = 0;
    ROLLED
    for (int64_t row = 0; row < table.rows && !isnan(total); row++)
        total +=
            (double)pick(any_reader::fetch(table, locate(table, row), column - within), within) *
            x[row];
    return (float)total;
}

/* A warp takes a few rows and a few vectors, so that each load of either serves several products,
 * and `slices` warps share those rows' columns. Neighbouring items differ in their vectors, so rows
 * that are needed again come from the caches. */
template <typename reader> DEVICE void gemv_floats(const mbd_cuda_gemv &call) {
    constexpr int rows = reader::tuned ? FLOAT_ROWS : 1;
    constexpr int results = rows * FLOAT_VECTORS;
    const mbd_cuda_table &table = call.table;
    const team warp(WARP);
    const int slices = (int)call.slices, slice = warp_index() % slices;
    const int tiles = (int)blockDim.x / WARP / slices;
    const int64_t batches = mbd_divide_up(call.x.count, FLOAT_VECTORS);
    const int64_t items = mbd_divide_up(table.rows, rows) * batches;
    float *partial = aligned<float>(shared_memory()) + warp_index() * results;
    for (int64_t first = (int64_t)blockIdx.x * tiles; first < items;
         first += (int64_t)gridDim.x * tiles) {
        const int64_t item = first + warp_index() / slices;
        const int64_t first_row = item / batches * rows,
                      first_vector = item % batches * FLOAT_VECTORS;
        const int vectors = (int)mbd_min(FLOAT_VECTORS, call.x.count - first_vector);
        const float *x = float_vectors(call) + first_vector * table.width;
        /* Rows past the end repeat the last, so that no load needs a condition. */
        const row_place mine =
            locate<reader::scaled>(table, mbd_min(first_row + warp.lane % rows, table.rows - 1));
        row_place places[rows];
        UNROLL
        for (int r = 0; r < rows; r++)
            places[r] = place_from<reader>(warp, r, mine);

        float sums[FLOAT_VECTORS][rows] = {};
        ROLLED
        for (int64_t column = (slice * WARP + warp.lane) * reader::columns;
             item < items && column < table.width; column += slices * WARP * reader::columns) {
            typename reader::raw got[rows];
            floats<reader::columns> weights[rows];
            UNROLL
            for (int r = 0; r < rows; r++)
                got[r] = reader::fetch(table, places[r], column);
            UNROLL
            for (int r = 0; r < rows; r++)
                weights[r] = reader::decode(table, got[r], column);
            UNROLL
            for (int v = 0; v < FLOAT_VECTORS; v++) {
                if (v > 0 && v >= vectors)
                    break;
                const auto values = reader::load(x + v * table.width, table.width, column);
                UNROLL
                for (int r = 0; r < rows; r++) {
                    UNROLL
                    for (int i = 0; i < reader::columns; i++)
                        sums[v][r] = fmaf(weights[r].at[i], values.at[i], sums[v][r]);
                }
            }
        }

        /* At each step a lane hands half of its sums to another and takes half of that one's, until
         * lane k holds a share of result k alone. */
        float shares[results];
        memcpy(shares, sums, sizeof shares);
        UNROLL
        for (int half = results / 2; half > 0; half /= 2) {
            const bool upper = warp.lane & half;
            UNROLL
            for (int i = 0; i < results / 2; i++)
                if (i < half)
                    shares[i] =
                        (upper ? shares[half + i] : shares[i]) +
                        __shfl_xor_sync(all_lanes, upper ? shares[i] : shares[half + i], half);
        }
        UNROLL
        for (int distance = results; distance < WARP; distance *= 2)
            shares[0] += __shfl_xor_sync(all_lanes, shares[0], distance);
        if (warp.lane < results)
            partial[warp.lane] = shares[0];
        __syncthreads();
        const int64_t row = first_row + warp.lane % rows;
        if (slice == 0 && warp.lane / rows < vectors && row < table.rows) {
            float total = 0;
            ROLLED
            for (int other = 0; other < slices; other++)
                total += partial[other * results + warp.lane];
            if (!reader::bare_floats && needs_second_pass(table, total))
                total = row_in_doubles<reader>(table, mine, x + warp.lane / rows * table.width);
            static_cast<float *>(
                call.out)[(first_vector + warp.lane / rows) * call.out_stride + row] = total;
        }
        __syncthreads();
    }
}

/* A transposed product is a weighted bag of every row. A warp sums one tile of columns over one
 * slice of the rows, and transposed_total adds the slices in order. */
template <typename reader> DEVICE void transposed(const mbd_cuda_gemv &call) {
    const mbd_cuda_table &table = call.table;
    const team warp(WARP);
    const int64_t tiles = tiles_of(table.width, WARP * reader::columns);
    const int64_t batches = mbd_divide_up(call.x.count, FLOAT_VECTORS);
    for (int64_t item = warp.first_item(); item < call.slices * tiles * batches;
         item += warp.item_step()) {
        const int64_t first_vector = item % batches * FLOAT_VECTORS, slice = item / batches / tiles;
        const int64_t column = (item / batches % tiles * WARP + warp.lane) * reader::columns;
        const int vectors = (int)mbd_min(FLOAT_VECTORS, call.x.count - first_vector);
        floats<reader::columns> sums[FLOAT_VECTORS] = {};
        for (int64_t first = slice * WARP; first < table.rows; first += call.slices * WARP) {
            const int64_t row = first + warp.lane;
            const row_place mine =
                row < table.rows ? locate<reader::scaled>(table, row) : row_place{};
            float x[FLOAT_VECTORS];
            UNROLL
            for (int v = 0; v < FLOAT_VECTORS; v++)
                x[v] = v < vectors && row < table.rows
                           ? float_vectors(call)[(first_vector + v) * table.rows + row]
                           : 0;
            visit_rows<reader>(table, warp, mine, (int)mbd_min(WARP, table.rows - first), column,
                               [&](int source, bool, const auto &values) {
                                   UNROLL
                                   for (int v = 0; v < FLOAT_VECTORS; v++) {
                                       const float weight = warp.from(source, x[v]);
                                       UNROLL
                                       for (int i = 0; i < reader::columns; i++)
                                           sums[v].at[i] =
                                               fmaf(weight, values.at[i], sums[v].at[i]);
                                   }
                               });
        }
        UNROLL
        for (int v = 0; v < FLOAT_VECTORS; v++)
            if (v < vectors && column < table.width)
                reader::store(call.partial +
                                  (slice * call.x.count + first_vector + v) * table.width,
                              table.width, column, sums[v]);
    }
}

DEVICE void transposed_total(const mbd_cuda_gemv &call) {
    const int64_t width = call.table.width, results = call.x.count * width;
    FOR_EACH_ITEM (index, results) {
        float total = 0;
        UNROLL_BY_4
        for (int64_t slice = 0; slice < call.slices; slice++)
            total += call.partial[slice * results + index];
        if (needs_second_pass(call.table, total))
            total = column_in_doubles(call.table, index % width,
                                      float_vectors(call) + index / width * call.table.rows);
        static_cast<float *>(call.out)[index / width * call.out_stride + index % width] = total;
    }
}

/* A sum of 128-bit products that notices when it wraps. */
struct exact_sum {
    big_int value = 0;
    int32_t wraps = 0;

    DEVICE void add(big_int term) {
        __extension__ const auto sum =
            (big_int)((unsigned __int128)value + (unsigned __int128)term);
        wraps += (term > 0 && sum < value) - (term < 0 && sum > value);
        value = sum;
    }

    DEVICE void add_lanes() {
        ROLLED
        for (int distance = WARP / 2; distance > 0; distance /= 2) {
            const int64_t high = __shfl_xor_sync(all_lanes, (int64_t)(value >> 64), distance);
            const uint64_t low = __shfl_xor_sync(all_lanes, (uint64_t)value, distance);
            wraps += __shfl_xor_sync(all_lanes, wraps, distance);
            add(high * ((big_int)1 << 64) + low);
        }
    }
};

DEVICE int64_t integer_x(const mbd_cuda_gemv &call, int64_t index) {
    if (call.small_integers != MBD_FORMAT_AUTO)
        return (int64_t)checked_x(call, index);
    const big_int value = plain_integer(call.x.format, call.x.data, index);
    if (value > INT64_MAX)
        report_value(call.report, MBD_CUDA_BAD_X, index, roughly(value));
    return (int64_t)value;
}

DEVICE big_int integer_value(const mbd_cuda_table &table, row_place place, int64_t column) {
    const mbd_format format = table.values.format;
    if (mbd_formats[format].plain)
        return plain_integer(format, place.values, column);
    return (int32_t)pick(decode_any_eight(format, place.values, table.width, column & ~7),
                         (int)column & 7);
}

/* Results in f64 or exact integers, transposed or not. A warp takes one. */
DEVICE void gemv_wide(const mbd_cuda_gemv &call) {
    const mbd_cuda_table &table = call.table;
    const team warp(WARP);
    const int64_t results = call.transpose ? table.width : table.rows;
    for (int64_t item = warp.first_item(); item < call.x.count * results;
         item += warp.item_step()) {
        const int64_t vector = item / results, result = item % results;
        double real = 0;
        exact_sum whole;
        ROLLED
        for (int64_t k = warp.lane; k < call.x.length; k += WARP) {
            const row_place place = locate(table, call.transpose ? k : result);
            const int64_t column = call.transpose ? result : k, index = vector * call.x.length + k;
            if (call.out_format == MBD_F64)
                real += wide_value(table, place, column) * checked_x(call, index);
            else
                whole.add(integer_value(table, place, column) * integer_x(call, index));
        }
        const int64_t index = vector * call.out_stride + result;
        if (call.out_format == MBD_F64) {
            real = warp_sum(real);
            if (warp.lane == 0)
                static_cast<double *>(call.out)[index] = real;
            continue;
        }
        whole.add_lanes();
        if (warp.lane == 0 &&
            (!store_integer(call.out_format, call.out, index, whole.value) || whole.wraps))
            report_value(call.report, MBD_CUDA_OVERFLOW, item,
                         roughly(whole.value) + 0x1p128 * whole.wraps);
    }
}

#endif
