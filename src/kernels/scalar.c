/* The reference kernels: plain loops that run on any CPU and take any width. */
#define MBD_ISA scalar

#include <math.h>

#include "codec/codes.h"
#include "codec/converters.h"
#include "codec/rounding.h"
#include "kernels/engram.h"
#include "kernels/layout.h"
#include "kernels/variants.h"
#include "kernels/wide_loops.h"

/* What id_loops.h needs of an instruction set, with one lane. */
typedef uint64_t vids;
MBD_INLINE vids vids_load_i32(const void *at) {
    return (vids)(int64_t)(int32_t)mbd_load_u32(at);
}
MBD_INLINE vids vids_multiply(vids id, uint32_t factor) {
    return id * factor;
}
MBD_INLINE bool vids_any_negative(vids id) {
    return id >> 63;
}

MBD_INLINE void copy_eight_words(const uint8_t *words, const uint64_t picked[8], uint8_t *out) {
    for (int k = 0; k < 8; k++)
        memcpy(out + 4 * k, words + 4 * picked[k], 4);
}

#include "kernels/id_loops.h"

static void mbd_gather_f32_scalar(const mbd_lookup *lookup) {
    for (int64_t row = 0; row < lookup->sizes[0]; row++) {
        __builtin_prefetch(lookup->rows[row + MBD_LOOKAHEAD]);
        memcpy(lookup->out + row * lookup->columns,
               lookup->rows[row] + lookup->first_column * sizeof(float),
               (size_t)lookup->columns * sizeof(float));
    }
}

/* Results are gathered apart from the output, which may be the carry. */
enum { COLUMNS_AT_ONCE = 256 };

MBD_INLINE float larger(float best, float next) {
    return next > best || isnan(next) ? next : best;
}

MBD_INLINE void combine_bag(mbd_combine combine, const mbd_lookup *lookup, int64_t bag,
                            int64_t first_row, int64_t width) {
    const bool sum = combine == MBD_COMBINE_SUM;
    const float nothing = sum ? 0 : -INFINITY;
    const float scale = lookup->scales ? lookup->scales[bag] : 1;
    const float divisor = lookup->divisors ? lookup->divisors[bag] : 1;
    for (int64_t first = 0; first < width; first += COLUMNS_AT_ONCE) {
        const int64_t columns = mbd_min(COLUMNS_AT_ONCE, width - first);
        float results[COLUMNS_AT_ONCE];
        for (int64_t i = 0; i < columns; i++)
            results[i] = nothing;
        for (int64_t row = first_row; row < first_row + lookup->sizes[bag]; row++) {
            const uint8_t *values =
                lookup->rows[row] + (lookup->first_column + first) * sizeof(float);
            __builtin_prefetch(lookup->rows[row + MBD_LOOKAHEAD]);
            for (int64_t i = 0; i < columns; i++) {
                const float term = lookup->weights[row] * mbd_load_f32(values + i * sizeof(float));
                results[i] = sum ? results[i] + term : larger(results[i], term);
            }
        }
        const int64_t at = bag * width + first;
        for (int64_t i = 0; i < columns; i++) {
            const float carry = lookup->carry ? lookup->carry[at + i] : nothing;
            lookup->out[at + i] =
                sum ? (carry + scale * results[i]) / divisor : larger(results[i], carry);
        }
    }
}

MBD_INLINE void combine_rows(mbd_combine combine, const mbd_lookup *lookup, int64_t columns) {
    for (int64_t bag = 0, row = 0; bag < lookup->bags; row += lookup->sizes[bag++])
        combine_bag(combine, lookup, bag, row, columns);
}

/* Rows that are too short for any vector come here. With a constant width, sums stay in registers.
 */
static void mbd_sum_f32_scalar(const mbd_lookup *lookup) {
    enum { SHORT = 8 };
    MBD_UNROLL
    for (int64_t columns = 1; columns < SHORT; columns++)
        if (lookup->columns == columns)
            combine_rows(MBD_COMBINE_SUM, lookup, columns);
    if (lookup->columns >= SHORT)
        combine_rows(MBD_COMBINE_SUM, lookup, lookup->columns);
}

static void mbd_max_f32_scalar(const mbd_lookup *lookup) {
    combine_rows(MBD_COMBINE_MAX, lookup, lookup->columns);
}

static float dot(const void *row, const float *x, int64_t width) {
    double sum = 0;
    for (int64_t column = 0; column < width; column++)
        sum += (double)mbd_load_f32((const uint8_t *)row + column * sizeof(float)) * x[column];
    return (float)sum;
}

static void mbd_gates_scalar(const mbd_gates *gates, float out[MBD_GATES]) {
    for (int64_t p = 0; p < gates->positions; p++) {
        const float sum = dot(gates->hidden + p * gates->width,
                              gates->gate + p * gates->gate_stride, gates->width);
        out[p] = 1 / ((1 + expf(-(sum + gates->bias))) * gates->heads);
    }
}

static void mbd_gemv_exact_f32_scalar(const mbd_float_product *product) {
    const mbd_block_scales *scales = &product->scales;
    const int64_t block = scales->values ? scales->columns : product->width;
    for (int64_t r = 0; r < product->rows.count; r++) {
        const uint8_t *row = product->rows.first + r * product->rows.stride;
        for (int64_t v = 0; v < product->vectors; v++) {
            float total = 0;
            for (int64_t first = 0; first < product->width; first += block)
                total +=
                    (scales->values ? scales->values[r * scales->per_row + first / block] : 1) *
                    dot(row + first * sizeof(float), product->x + v * product->width + first,
                        mbd_min(block, product->width - first));
            product->out[v * product->out_stride + r] = total;
        }
    }
}

static void mbd_gemv_columns_f32_scalar(const mbd_column_product *product) {
    const mbd_block_scales *scales = &product->scales;
    for (int64_t r = 0; r < product->rows.count; r++) {
        const uint8_t *row = product->rows.first + r * product->rows.stride;
        for (int64_t v = 0; v < product->vectors; v++) {
            const float x = product->x[v * product->x_stride + r];
            float *out = product->out + v * product->out_stride;
            for (int64_t i = 0, column = product->first_column; i < product->columns; i++, column++)
                out[i] +=
                    mbd_load_f32(row + column * sizeof(float)) *
                    (scales->values ? scales->values[r * scales->per_row + column / scales->columns]
                                    : 1) *
                    x;
        }
    }
}

/* The zero level is taken off each code directly, so one arrangement serves every format. */
enum { X_GROUP_BYTES = sizeof(mbd_x_group) + MBD_GROUP * sizeof(int16_t) };

static bool mbd_prepare_x_scalar(const float *floats, const int16_t *integers, int64_t width,
                                 uint8_t *prepared) {
    uint8_t *group = prepared + sizeof(mbd_x_header);
    double sum = 0;
    for (int64_t first = 0; first < width; first += MBD_GROUP, group += X_GROUP_BYTES) {
        const int count = (int)mbd_min(MBD_GROUP, width - first);
        int32_t codes[MBD_GROUP] = {0};
        const float scale = floats ? mbd_round_x_group(floats + first, count, codes) : 1;
        if (!isfinite(scale))
            return false;
        for (int i = 0; !floats && i < count; i++)
            codes[i] = integers[first + i];
        int32_t code_sum = 0;
        for (size_t i = 0; i < MBD_GROUP; i++) {
            mbd_store_u16(group + sizeof(mbd_x_group) + 2 * i, (uint16_t)codes[i]);
            code_sum += codes[i];
        }
        memcpy(group, &(mbd_x_group){.scale = scale}, sizeof(mbd_x_group));
        sum += scale * (float)code_sum;
    }
    memcpy(prepared, &(mbd_x_header){.sum = (float)sum}, sizeof(mbd_x_header));
    return true;
}

MBD_INLINE void multiply_code_row(mbd_format format, const mbd_code_product *product, int64_t r,
                                  int64_t v) {
    const uint8_t *row = product->rows.first + r * product->rows.stride;
    const uint8_t *x = product->x + v * mbd_x_bytes(product->width);
    int64_t whole = 0;
    float total = 0;
    for (int64_t group = 0; group * MBD_GROUP < product->width; group++) {
        const uint8_t *bytes = row + mbd_column_bytes(format, group * MBD_GROUP);
        const uint8_t *x_group = x + sizeof(mbd_x_header) + group * X_GROUP_BYTES;
        uint8_t levels[MBD_GROUP];
        if (product->width - group * MBD_GROUP >= MBD_GROUP)
            mbd_read_levels(format, bytes, MBD_GROUP, levels);
        else
            mbd_read_levels(format, bytes, (int)(product->width % MBD_GROUP), levels);
        int32_t dot = 0;
        for (int i = 0; i < MBD_GROUP; i++)
            dot += (int16_t)(levels[i] - mbd_zero_level(format)) *
                   (int16_t)mbd_load_u16(x_group + sizeof(mbd_x_group) + 2 * i);
        float scale = mbd_load_f32(x_group + offsetof(mbd_x_group, scale));
        if (mbd_has_group_scales(format))
            scale *= mbd_load_f16(bytes);
        if (product->scales.values)
            scale *= product->scales.values[r * product->scales.per_row +
                                            group * MBD_GROUP / product->scales.columns];
        whole += dot;
        total += scale * (float)dot;
    }
    if (mbd_is_rowwise(format)) {
        const mbd_affine affine =
            mbd_rowwise_affine(format, row + mbd_column_bytes(format, product->width));
        total = affine.scale * total + affine.bias * mbd_load_f32(x + offsetof(mbd_x_header, sum));
    }
    if (product->integer)
        ((int32_t *)product->out)[v * product->out_stride + r] = (int32_t)whole;
    else
        ((float *)product->out)[v * product->out_stride + r] = total;
}

#define CODE_FORMATS(X) MBD_VECTOR_CODE_FORMATS(X) MBD_VECTOR_PLANE_FORMATS(X)

#define X(format, name)                                                     \
    static void mbd_gemv_##name##_scalar(const mbd_code_product *product) { \
        for (int64_t r = 0; r < product->rows.count; r++)                   \
            for (int64_t v = 0; v < product->vectors; v++)                  \
                multiply_code_row(format, product, r, v);                   \
    }
CODE_FORMATS(X)
#undef X

static const mbd_lookup_kernels lookup_kernels[MBD_FORMAT_END] = {
    [MBD_F32] = {{mbd_gather_f32_scalar, mbd_sum_f32_scalar, mbd_max_f32_scalar}},
};

#define X(format, name) \
    [format] = {.prepare_x = mbd_prepare_x_scalar, .codes = mbd_gemv_##name##_scalar},
static const mbd_gemv_kernels gemv_kernels[MBD_FORMAT_END] = {
    [MBD_F32] = {.floats = mbd_gemv_exact_f32_scalar, .columns = mbd_gemv_columns_f32_scalar},
    CODE_FORMATS(X)};
#undef X

const mbd_isa_kernels mbd_scalar_kernels = {.name = "scalar",
                                            .lanes = 1,
                                            .ids = &id_kernels,
                                            .gates = mbd_gates_scalar,
                                            .wide = mbd_wide_scalar,
                                            .lookup = lookup_kernels,
                                            .gemv = gemv_kernels,
                                            .encode = (const mbd_encoder[MBD_FORMAT_END]){0},
                                            .converters = &mbd_portable_converters,
                                            .engram = &mbd_engram_kernels_scalar,
                                            .layout = &mbd_layout_kernels_scalar};
