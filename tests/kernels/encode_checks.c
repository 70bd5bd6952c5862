/* The encoders must give the codec's bytes, and refuse the same value. */
#include "checks.h"
#include "codec/scaling.h"

/* Values that round at a limit of f16 or bf16, or that an instruction would treat differently. */
static const uint32_t edges[] = {0,          1,          0x00008000, 0x00018000, 0x007fffff,
                                 0x00800000, 0x33000000, 0x33000001, 0x387fe000, 0x3f801000,
                                 0x3f803000, 0x3f808000, 0x3f818000, 0x477fefff, 0x477ff000,
                                 0x7f7f7fff, 0x7f7f8000, 0x7f800000, 0x7f800001, 0x7fffffff};

/* Half the rows have few distinct values, so that there are ties, and zeros of both signs. */
static float *values_with(int64_t width, uint32_t edge) {
    float *values = guarded(width * 4, true);
    const bool coarse = random_below(2);
    for (int64_t i = 0; i < width; i++)
        values[i] = coarse ? truncf(random_float() * 4) : random_float();
    values[random_below(width)] = mbd_bits_float(edge | (uint32_t)random_below(2) << 31);
    return values;
}

static void check_row(mbd_format format, mbd_encoder encode, int64_t width, uint32_t edge) {
    begin_case("encode %s, width %" PRId64 ", with %#x", mbd_format_name(format), width, edge);
    const float *values = values_with(width, edge);
    const int64_t bytes = mbd_format_row_bytes(format, width);
    uint8_t *got = guarded(bytes, true);
    uint8_t *wanted = guarded(bytes, true);
    const int64_t good = mbd_encode_row(format, values, width, wanted);
    EXPECT(encode(values, width, got) == good);
    if (good == width)
        expect_bytes(got, wanted, bytes);
}

static void check_scaled(const mbd_converters *own, mbd_format format, int64_t block,
                         uint32_t edge) {
    const int64_t width = random_below(2) ? block * (1 + random_below(20)) : 1 + random_below(700);
    begin_case("scale %s, width %" PRId64 " in blocks of %" PRId64 ", with %#x",
               mbd_format_name(format), width, block, edge);
    float *values = values_with(width, edge);
    for (int64_t i = 1; mbd_is_integer(format) && !mbd_codes_of(format).is_signed && i < width; i++)
        values[i] = fabsf(values[i]);
    const int64_t blocks = mbd_divide_up(width, block);
    const mbd_scaled_row row = {format, values, width, block, guarded(blocks * 4, true)};
    mbd_scaled_row reference = row;
    reference.scales = guarded(blocks * 4, true);
    const int64_t good = mbd_portable_converters.measure(&reference);
    EXPECT(own->measure(&row) == good);
    if (good < width)
        return;
    expect_bytes(row.scales, reference.scales, blocks * 4);
    for (int64_t i = 0; i < blocks; i++)
        row.scales[i] = mbd_scale_for(row.scales[i], mbd_largest_code(format));
    const int64_t bytes = mbd_format_row_bytes(format, width);
    uint8_t *got = guarded(bytes, true);
    uint8_t *wanted = guarded(bytes, true);
    own->encode_scaled(&row, got);
    mbd_portable_converters.encode_scaled(&row, wanted);
    expect_bytes(got, wanted, bytes);
}

static void check_doubles(const mbd_converters *own, int64_t width, uint32_t edge) {
    begin_case("f64, width %" PRId64 ", with %#x", width, edge);
    const float *values = values_with(width, edge == 0x7f800001 ? 0 : edge); /* is made quiet */
    double *wide = guarded(width * 8, true);
    uint8_t *back = guarded(width * 4, true);
    own->widen((const uint8_t *)values, width, (uint8_t *)wide);
    for (int64_t i = 0; i < width; i++)
        EXPECT(wide[i] == values[i] || isnan(values[i]));
    EXPECT(own->narrow((uint8_t *)wide, width, back) == width);
    expect_bytes(back, values, width * 4);
    const int64_t too_large = random_below(width);
    wide[too_large] = -0x1.ffffffp127;
    EXPECT(own->narrow((uint8_t *)wide, width, back) == too_large);
}

static void check_converters(const mbd_converters *own) {
#define X(format) format,
    static const mbd_format formats[] = {MBD_SMALL_INTEGERS(X) MBD_FP8_E4M3, MBD_FP8_E5M2};
#undef X
    static const int64_t blocks[] = {1, 5, 32, 48, 64, 160, 700};
    for (size_t i = 0; i < LENGTH(edges); i++) {
        check_doubles(own, 1 + random_below(1100), edges[i]);
        for (size_t f = 0; f < LENGTH(formats); f++)
            check_scaled(own, formats[f], blocks[(i + f) % LENGTH(blocks)], edges[i]);
    }
}

void check_encoders(void) {
    if (IS_DUE(mbd_current_kernels()->converters->measure))
        check_converters(mbd_current_kernels()->converters);
    const mbd_encoder *encoders = mbd_current_kernels()->encode;
    for (mbd_format format = 0; format < MBD_FORMAT_END; format++) {
        if (!IS_DUE(encoders[format]))
            continue;
        if (format == MBD_F16 && getenv("MEMBOUND_TEST_NO_F16_ROUNDING")) {
            printf("skipped: encoding f16, which this emulator rounds wrongly\n");
            continue;
        }
        size_t count = 0;
        for (int64_t width = 0; (width = next_width(format, width));)
            check_row(format, encoders[format], width, edges[count++ % LENGTH(edges)]);
        for (size_t i = 0; i < LENGTH(edges); i++)
            check_row(format, encoders[format], 608, edges[i]);
    }
}
