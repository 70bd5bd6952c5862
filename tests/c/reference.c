#include "reference.h"

/* `count` bits, from bit `first` of a little-endian string of bytes. */
static uint64_t bits_at(const uint8_t *bytes, int64_t first, int count) {
    uint64_t value = 0;
    for (int64_t byte = (first + count - 1) / 8; byte >= first / 8; byte--)
        value = value << 8 | bytes[byte];
    return count == 64 ? value : value >> first % 8 & ((UINT64_C(1) << count) - 1);
}

static double signed_at(const uint8_t *bytes, int64_t first, int count) {
    return (double)((int64_t)(bits_at(bytes, first, count) << (64 - count)) >> (64 - count));
}

static double float_at(const uint8_t *bytes, int exponent_bits, int mantissa_bits) {
    const uint64_t code = bits_at(bytes, 0, 1 + exponent_bits + mantissa_bits);
    const uint64_t one = UINT64_C(1) << mantissa_bits;
    const uint64_t mantissa = code % one;
    const int top = (1 << exponent_bits) - 1;
    const int exponent = (int)(code / one) & top;
    const int bias = top / 2;
    double magnitude = exponent ? ldexp((double)(one + mantissa), exponent - bias - mantissa_bits)
                                : ldexp((double)mantissa, 1 - bias - mantissa_bits);
    if (exponent == top && exponent_bits != 4)
        magnitude = mantissa ? NAN : INFINITY;
    if (exponent == top && exponent_bits == 4 && mantissa == one - 1)
        magnitude = NAN;
    return code >> (exponent_bits + mantissa_bits) ? -magnitude : magnitude;
}

static float half_at(const uint8_t *bytes) {
    return (float)float_at(bytes, 5, 10);
}

static int ggml_nibble(const uint8_t *bytes, int i) {
    return i < 16 ? bytes[i] % 16 : bytes[i - 16] / 16;
}

static int bit(const uint8_t *bytes, int i) {
    return (int)bits_at(bytes, i, 1);
}

static float k_quant(const uint8_t *block, int i, bool five_bits) {
    const uint8_t *six = block + 4;
    const int j = i / 32;
    const int scale = j < 4 ? six[j] % 64 : six[j + 4] % 16 + 16 * (six[j - 4] / 64);
    const int least = j < 4 ? six[j + 4] % 64 : six[j + 4] / 16 + 16 * (six[j] / 64);
    const uint8_t byte = block[(five_bits ? 48 : 16) + 32 * (j / 2) + i % 32];
    const int code =
        (j % 2 ? byte / 16 : byte % 16) + (five_bits ? 16 * bit(block + 16 + i % 32, j) : 0);
    return half_at(block) * (float)scale * (float)code - half_at(block + 2) * (float)least;
}

static float q6_k(const uint8_t *block, int i) {
    const int k = i % 128 / 32;
    const uint8_t byte = block[64 * (i / 128) + 32 * (k % 2) + i % 32];
    const int high = (int)bits_at(block + 128 + 32 * (i / 128) + i % 32, 2 * k, 2);
    const int code = (k < 2 ? byte % 16 : byte / 16) + 16 * high - 32;
    return half_at(block + 208) * (float)signed_at(block + 192 + i / 16, 0, 8) * (float)code;
}

static double block_value(mbd_format format, const uint8_t *block, int i) {
    static const float iq4[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                1,    13,   25,  38,  53,  69,  89,  113};
    const float d = half_at(block);
    switch (format) {
    case MBD_Q8_0:
        return d * signed_at(block + 2 + i, 0, 8);
    case MBD_Q4_0:
        return d * (float)(ggml_nibble(block + 2, i) - 8);
    case MBD_Q4_1:
        return d * (float)ggml_nibble(block + 4, i) + half_at(block + 2);
    case MBD_Q5_0:
        return d * (float)(ggml_nibble(block + 6, i) + 16 * bit(block + 2, i) - 16);
    case MBD_Q5_1:
        return d * (float)(ggml_nibble(block + 8, i) + 16 * bit(block + 4, i)) + half_at(block + 2);
    case MBD_IQ4_NL:
        return d * iq4[ggml_nibble(block + 2, i)];
    case MBD_Q4_K:
    case MBD_Q5_K:
        return k_quant(block, i, format == MBD_Q5_K);
    case MBD_Q6_K:
        return q6_k(block, i);
    default:
        return bit(block, i) + 2 * bit(block + 4, i) + 4 * bit(block + 8, i) +
               (format == MBD_BITPLANE_I4 ? -8 : 8) * bit(block + 12, i);
    }
}

double reference_value(mbd_format format, const uint8_t *row, int64_t width, int64_t column) {
    const mbd_format_info *info = mbd_format_describe(format);
    const uint8_t *block = row + column / info->block_values * info->block_bytes;
    switch (format) {
    case MBD_F64:
        return float_at(block, 11, 52);
    case MBD_F32:
        return float_at(block, 8, 23);
    case MBD_F16:
        return float_at(block, 5, 10);
    case MBD_BF16:
        return float_at(block, 8, 7);
    case MBD_FP8_E4M3:
        return float_at(block, 4, 3);
    case MBD_FP8_E5M2:
        return float_at(block, 5, 2);
    case MBD_E8M0:
        return *block == 255 ? NAN : ldexp(1, *block - 127);
    case MBD_I64:
    case MBD_I32:
    case MBD_I16:
    case MBD_I8:
        return signed_at(block, 0, 8 * info->block_bytes);
    case MBD_U64:
    case MBD_U32:
    case MBD_U16:
    case MBD_U8:
        return (double)bits_at(block, 0, 8 * info->block_bytes);
    case MBD_I4:
        return signed_at(row, 4 * column, 4);
    case MBD_U4:
        return (double)bits_at(row, 4 * column, 4);
    case MBD_ROWWISE_U8:
        return fmaf((float)float_at(row + width, 8, 23), row[column],
                    (float)float_at(row + width + 4, 8, 23));
    case MBD_ROWWISE_U4:
        return fmaf(half_at(row + (width + 1) / 2), (float)bits_at(row, 4 * column, 4),
                    half_at(row + (width + 1) / 2 + 2));
    default:
        return block_value(format, block, (int)(column % info->block_values));
    }
}

double reference_element(mbd_format format, const void *array, int64_t index) {
    return reference_value(format, array, 0, index);
}
