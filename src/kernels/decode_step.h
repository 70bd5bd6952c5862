/* One step for each format: LANES columns to floats. Include an instruction set's vector.h first.
 */
#ifndef MBD_KERNELS_DECODE_STEP_H
#define MBD_KERNELS_DECODE_STEP_H

#include "kernels/variants.h"

/* `at` is the start of a tile, which for a block format is the start of a block, and `column`
 * counts from there. The result still lacks the scale and bias that the format may have. */
MBD_INLINE vfloat load_codes(mbd_format format, const uint8_t *at, int column) {
    const int within = column % MBD_GROUP;
    const uint8_t *bytes =
        at + mbd_column_bytes(format, mbd_has_group_scales(format) ? column - within : column);
    switch (format) {
    case MBD_F32:
        return vf_load(bytes);
    case MBD_F16:
        return vf_load_f16(bytes);
    case MBD_BF16:
        return vf_load_bf16(bytes);
    case MBD_FP8_E4M3:
        return vf_load_e4m3(bytes);
    case MBD_FP8_E5M2:
        return vf_load_e5m2(bytes);
    case MBD_I8:
        return vf_from_int(vi_load_i8(bytes));
    case MBD_U8:
    case MBD_ROWWISE_U8:
        return vf_from_int(vi_load_u8(bytes));
    case MBD_I4:
        return vf_from_int(vi_load_i4(bytes));
    case MBD_U4:
    case MBD_ROWWISE_U4:
        return vf_from_int(vi_load_u4(bytes));
    case MBD_Q8_0:
        return vf_from_int(vi_load_i8(bytes + 2 + within));
    case MBD_Q4_0: {
        const vint both = vi_load_u8(bytes + 2 + within % 16);
        const vint levels = within < 16 ? vi_and(both, vi_all(15)) : vi_shift_right(both, 4);
        return vf_from_int(vi_add(levels, vi_all(-8)));
    }
    default:
        __builtin_unreachable();
    }
}

MBD_INLINE vfloat load_group_scale(mbd_format format, const uint8_t *at, int column) {
    return vf_all_f16(at + mbd_column_bytes(format, column - column % MBD_GROUP));
}

typedef struct vaffine {
    vfloat scale;
    vfloat bias;
} vaffine;

/* A row's own scale and bias, which are 1 and 0 unless the format is row-wise. */
MBD_INLINE vaffine load_affine(mbd_format format, const uint8_t *trailer) {
    vaffine affine = {vf_all(1), vf_all(0)};
    if (format == MBD_ROWWISE_U8)
        affine = (vaffine){vf_all(mbd_load_f32(trailer)), vf_all(mbd_load_f32(trailer + 4))};
    if (format == MBD_ROWWISE_U4)
        vf_all_f16_pair(trailer, &affine.scale, &affine.bias);
    return affine;
}

/* The values themselves, bit for bit as the codec gives them. */
MBD_INLINE vfloat load_values(mbd_format format, const uint8_t *at, int column, vaffine affine) {
    const vfloat codes = load_codes(format, at, column);
    if (mbd_is_rowwise(format))
        return vf_fma(affine.scale, codes, affine.bias);
    return mbd_has_group_scales(format) ? vf_multiply(load_group_scale(format, at, column), codes)
                                        : codes;
}

/* The fewest vectors that can be decoded by themselves. */
MBD_INLINE int step_vectors(mbd_format format) {
    return mbd_has_group_scales(format) ? MBD_GROUP / LANES : 1;
}

#endif
