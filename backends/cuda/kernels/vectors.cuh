/* Getting a product's vectors ready: checking, converting and rounding them as the CPU does. */
#ifndef MBD_CUDA_VECTORS_CUH
#define MBD_CUDA_VECTORS_CUH

#include "values.cuh"

#include "codec/rounding.h"

/* Element `index` of all the vectors. One that is not what the call says counts as 0. */
DEVICE double checked_x(const mbd_cuda_gemv &call, int64_t index) {
    const double value = plain_double(call.x.format, call.x.data, index);
    bool good = call.out_format == MBD_F64 || isinf((float)value) == isinf(value);
    if (call.small_integers != MBD_FORMAT_AUTO) {
        const mbd_codes codes = mbd_codes_of(call.small_integers);
        good = value >= (double)mbd_code_min(codes) && value <= (double)mbd_code_max(codes) &&
               value == trunc(value);
    }
    if (!good)
        report_value(call.report, MBD_CUDA_BAD_X, index, value);
    return good ? value : 0;
}

/* The largest magnitude that a run of `lanes` lanes holds. NaN and infinity are above all. */
template <int lanes> DEVICE float largest_among(const float *values, int count) {
    uint32_t largest = mbd_largest_magnitude(values, count);
    UNROLL
    for (int distance = 1; distance < lanes; distance *= 2)
        largest = (uint32_t)mbd_max(largest, __shfl_xor_sync(all_lanes, largest, distance));
    return mbd_bits_float(largest);
}

/* As f32, with the values that rounding leaves. A warp takes a group. */
DEVICE void prepare_floats(const mbd_cuda_gemv &call) {
    const int64_t groups = mbd_divide_up(call.x.length, MBD_GROUP);
    FOR_EACH_ITEM (item, call.x.count * groups * WARP) {
        const int64_t column = item % (groups * WARP);
        const int64_t index = item / (groups * WARP) * call.x.length + column;
        float value = column < call.x.length ? (float)checked_x(call, index) : 0;
        const float largest = largest_among<WARP>(&value, 1);
        if (call.rounds && isfinite(largest)) {
            value = largest / 127 * (float)mbd_x_code(mbd_x_rounding_for(largest), value);
            /* 127 steps of the very largest floats round up past them. */
            value = isinf(value) ? copysignf(largest, value) : value;
        }
        if (column < call.x.length)
            static_cast<float *>(call.prepared)[index] = value;
    }
}

struct alignas(8) group_terms {
    float scale; /* not finite if one of the values is not */
    int32_t sum; /* of the codes */
};

/* Vectors as the tensor cores take them. Four lanes share a group, each with eight codes. */
struct coded_vectors {
    uint2 *codes;       /* [groups, vectors, 4] */
    group_terms *terms; /* [groups, vectors] */
    int64_t vectors;

    DEVICE coded_vectors(const mbd_cuda_gemv &call, void *memory)
        : codes(aligned<uint2>(memory)),
          terms(aligned<group_terms>(codes + 4 * prepared_groups(&call) * prepared_vectors(&call))),
          vectors(prepared_vectors(&call)) {}
};

/* Codes one lane's share of a group; the whole warp must call it. Where a byte holds two
 * neighbouring columns, a lane has the even ones of eight and then the odd ones. Elsewhere it has
 * four from each half of the group. */
template <typename function>
DEVICE void code_quarter(const mbd_cuda_gemv &call, const coded_vectors &to, int64_t group,
                         int64_t vector, function value_at) {
    const int quarter = lane_index() % 4;
    const bool evens_first = family_of(call.table.values.format) == MBD_U4;
    float values[8];
    UNROLL
    for (int i = 0; i < 8; i++) {
        const int64_t column = group * MBD_GROUP + (evens_first ? 8 * quarter + i % 4 * 2 + i / 4
                                                                : 4 * quarter + i % 4 + i / 4 * 16);
        values[i] = column < call.x.length && vector < call.x.count
                        ? value_at(vector * call.x.length + column)
                        : 0;
    }
    const float largest = largest_among<4>(values, 8);
    const mbd_x_rounding rounding =
        call.rounds ? mbd_x_rounding_for(largest) : mbd_x_rounding{1, 1};
    uint32_t words[2] = {};
    int32_t sum = 0;
    UNROLL
    for (int i = 0; i < 8; i++) {
        const auto code = (int8_t)mbd_x_code(rounding, values[i]);
        words[i / 4] |= (uint32_t)(uint8_t)code << i % 4 * 8;
        sum += code;
    }
    sum += __shfl_xor_sync(all_lanes, sum, 1);
    sum += __shfl_xor_sync(all_lanes, sum, 2);
    const int64_t place = group * to.vectors + vector;
    to.codes[4 * place + quarter] = {words[0], words[1]};
    if (quarter == 0)
        to.terms[place] = {call.rounds ? largest / 127 : 1, sum};
}

DEVICE void prepare_codes(const mbd_cuda_gemv &call) {
    const coded_vectors to(call, call.prepared);
    const int64_t groups = prepared_groups(&call);
    FOR_EACH_ITEM (item, 4 * groups * to.vectors) {
        code_quarter(call, to, item / 4 % groups, item / 4 / groups,
                     [&](int64_t index) { return (float)checked_x(call, index); });
    }
}

#endif
