#include <float.h>

#include "codec/codec.h"
#include "codec/floats.h"
#include "kernel_tests.h"

static mbd_cuda_plan plan;

static int64_t results_of(const mbd_cuda_gemv *call) {
    return call->transpose ? call->table.width : call->table.rows;
}

/* `x` is the host's. */
static void *run_gemv(mbd_cuda_gemv *call, const void *x) {
    const mbd_cuda_gpu gpu = rig_gpu();
    const int64_t stride = call->out_stride ? call->out_stride : results_of(call);
    const int64_t bytes = call->x.count * stride * mbd_value_bytes(call->out_format);
    call->x.length = call->transpose ? call->table.rows : call->table.width;
    call->x.data = on_device(x, call->x.count * call->x.length * mbd_value_bytes(call->x.format));
    call->report = new_report();
    call->out = device_room(bytes);
    mbd_cuda_plan_gemv(&gpu, call, NULL, &plan);
    mbd_cuda_plan_gemv(&gpu, call, device_room(plan.scratch_bytes), &plan);
    rig_run(&plan);
    return from_device(call->out, bytes);
}

static void round_to_bytes(double *x, int64_t length) {
    for (int64_t first = 0; first < length; first += 32) {
        float largest = 0;
        for (int64_t i = first; i < mbd_min(first + 32, length); i++)
            largest = fmaxf(largest, fabsf((float)x[i]));
        for (int64_t i = first; largest > 0 && i < mbd_min(first + 32, length); i++)
            x[i] = largest / 127 * rintf((float)x[i] * (127 / largest));
    }
}

typedef enum form { USUAL, EXACT, INTEGERS, TRANSPOSED, TRANSPOSED_INTEGERS, FORMS } form;

static void check_product(const sample *made, form kind, int64_t vectors) {
    static const mbd_format float_types[] = {MBD_F32, MBD_F32, MBD_F32, MBD_F16, MBD_BF16, MBD_F64};
    static const mbd_format ranges[] = {MBD_I8, MBD_I8, MBD_U8, MBD_I4, MBD_U4};
    const bool integers = kind == INTEGERS || kind == TRANSPOSED_INTEGERS;
    mbd_cuda_gemv call = {.table = device_table(made->table), .transpose = kind >= TRANSPOSED};
    const int64_t length = call.transpose ? made->rows : made->width, results = results_of(&call);
    call.x = (mbd_vectors){NULL, vectors, length,
                           integers ? MBD_I16 : float_types[random_below(LENGTH(float_types))]};
    call.small_integers = integers ? ranges[random_below(LENGTH(ranges))] : MBD_FORMAT_AUTO;
    call.rounds = kind == USUAL && (mbd_has_small_codes(made->format) ||
                                    mbd_formats[made->format].kind == MBD_KIND_QUANTISED);
    call.out_stride = results + 3 * random_below(2);
    const mbd_gemv_options options = {
        .size = sizeof options, .x_format = call.small_integers, .transpose = call.transpose};
    mbd_result result;
    EXPECT_OK(mbd_gemv_result(made->table, call.x, &options, &result, &test_error));
    call.out_format = result.format;

    double *x = room_for(MBD_F64, vectors * length);
    void *stored = room_for(call.x.format, vectors * length);
    const mbd_codes codes = mbd_codes_of(integers ? call.small_integers : MBD_I8);
    for (int64_t i = 0; i < vectors * length; i++)
        x[i] = integers          ? (double)(mbd_code_min(codes) + random_below(1 << codes.bits))
               : i / 32 % 7 == 3 ? 0
                                 : random_float();
    EXPECT_OK(mbd_cast(MBD_F64, x, call.x.format, stored, vectors * length, &test_error));
    EXPECT_OK(mbd_cast(call.x.format, stored, MBD_F64, x, vectors * length, &test_error));
    const uint8_t *out = run_gemv(&call, stored);
    expect_no_fault(call.report);

    for (int64_t v = 0; v < vectors; v++, x += length) {
        if (call.rounds)
            round_to_bytes(x, length);
        for (int64_t i = 0; i < results; i++) {
            double wanted = 0, bound = 0;
            for (int64_t k = 0; k < length; k++) {
                wanted +=
                    x[k] * made->values[call.transpose ? k * made->width + i : i * made->width + k];
                bound += fabs(x[k]) * made->row_size[call.transpose ? k : i];
            }
            sample_expect(made, result.format, out, v * call.out_stride + i, wanted,
                          mbd_is_integer(result.format)
                              ? 0
                              : bound * (result.format == MBD_F32 ? 1e-6 : 1e-14));
        }
        if (call.out_stride > results)
            assert_int_equal(out[(v * call.out_stride + results) * mbd_value_bytes(result.format)],
                             0xff);
    }
}

TEST(every_format_multiplies_in_every_form) {
    static const int64_t widths[] = {288, 64, 37};
    FOR_EACH_FORMAT (format) {
        for (int round = 0; round < 3; round++) {
            sample made = round ? device_sample(format, 1 + random_below(6), widths[round],
                                                round == 1 || random_below(2))
                                : sample_make(format, 5, widths[0], LAYOUT_DENSE, SCALE_NONE);
            for (form kind = USUAL; kind < FORMS; kind++) {
                /* A warp for each result is slow in the harness. */
                const bool slow =
                    kind >= TRANSPOSED && (mbd_is_wide(format) ||
                                           (kind == TRANSPOSED_INTEGERS && mbd_is_integer(format)));
                if (!slow || round)
                    check_product(&made, kind, slow ? 1 + random_below(2) : 1 + random_below(6));
            }
            rig_release(&made);
        }
    }
}

TEST(the_tensor_cores_take_every_shape_and_scale) {
    static const mbd_format formats[] = {MBD_I4,         MBD_U4,   MBD_ROWWISE_U4, MBD_I8,  MBD_U8,
                                         MBD_ROWWISE_U8, MBD_Q4_0, MBD_Q8_0,       MBD_Q4_K};
    static const struct {
        int64_t rows, width, vectors;
        sample_scale scale;
    } shapes[] = {
        {1, 1024, 1, SCALE_NONE},   {33, 64, 2, SCALE_TABLE},  {96, 320, 1, SCALE_ROW},
        {17, 3584, 1, SCALE_BLOCK}, {21, 576, 8, SCALE_TILE},  {18, 512, 9, SCALE_BLOCK},
        {3, 256, 16, SCALE_NONE},   {5, 1280, 19, SCALE_NONE}, {290, 64, 1, SCALE_NONE},
    };
    for (size_t f = 0; f < LENGTH(formats); f++) {
        for (size_t i = 0; i < LENGTH(shapes); i++) {
            const bool ragged = mbd_formats[formats[f]].width_step == 1 && i % 2;
            sample made =
                sample_make(formats[f], shapes[i].rows, shapes[i].width - 8 * ragged,
                            random_below(2) ? LAYOUT_DENSE : LAYOUT_REVERSED, shapes[i].scale);
            check_product(&made, USUAL, shapes[i].vectors);
            assert_non_null(
                strstr(mbd_cuda_kernel_name(plan.launches[plan.count - 1].kernel), "mbd_codes_"));
            if (i % 3 == 0)
                check_product(&made, INTEGERS, shapes[i].vectors);
            rig_release(&made);
        }
    }
}

TEST(floats_take_long_rows_and_many_of_them) {
    static const int64_t shapes[][3] = {{3, 2056, 1}, {150, 40, 16}, {70, 520, 5}};
    for (size_t i = 0; i < 3 * LENGTH(shapes); i++) {
        static const mbd_format formats[] = {MBD_F32, MBD_BF16, MBD_FP8_E4M3};
        sample made = sample_make(formats[i % 3], shapes[i / 3][0], shapes[i / 3][1], LAYOUT_PIECES,
                                  i % 3 == 2 ? SCALE_TILE : SCALE_NONE);
        check_product(&made, USUAL, shapes[i / 3][2]);
        check_product(&made, TRANSPOSED, shapes[i / 3][2]);
        rig_release(&made);
    }
}

TEST(infinity_and_nan_reach_the_results) {
    static const mbd_format formats[] = {MBD_I4,   MBD_U8,   MBD_I8,   MBD_ROWWISE_U8,
                                         MBD_Q4_0, MBD_Q4_K, MBD_Q6_K, MBD_F16};
    for (size_t i = 0; i < 2 * LENGTH(formats); i++) {
        sample made =
            sample_make(formats[i / 2], 9, 256, LAYOUT_DENSE, i % 2 ? SCALE_BLOCK : SCALE_NONE);
        float *x = random_floats(2 * 256);
        x[3] = INFINITY, x[9] = -INFINITY, x[256 + 200] = NAN;
        mbd_cuda_gemv call = {.table = device_table(made.table),
                              .x = {.count = 1 + (int64_t)i % 2, .format = MBD_F32},
                              .rounds = made.format != MBD_F16,
                              .out_format = MBD_F32};
        const void *out = run_gemv(&call, x);
        for (int64_t r = 0; r < call.x.count * made.rows; r++)
            sample_expect(&made, MBD_F32, out, r,
                          r < made.rows
                              ? made.values[r * 256 + 3] * x[3] + made.values[r * 256 + 9] * x[9]
                              : NAN,
                          0);
        rig_release(&made);
    }
}

/* Every row and column meets 2, 2, -2 and -1 with the largest floats in x: the sums overflow,
 * though the results fit. */
TEST(a_result_that_fits_survives_overflow_on_its_way) {
    enum { SIZE = 128, APART = 32 };
    static const mbd_format formats[] = {MBD_I8, MBD_I4, MBD_BITPLANE_I4, MBD_FP8_E4M3};
    static const float signs[] = {2, 2, -2, -1}, one = 1;
    float *values = room_for(MBD_F32, SIZE * SIZE), x[SIZE] = {0};
    for (int i = 0; i < SIZE * SIZE; i++)
        values[i] = signs[(i / SIZE / APART + i % SIZE / APART) % 4];
    for (int i = 0; i < SIZE; i += APART)
        x[i] = FLT_MAX;
    for (size_t f = 0; f < LENGTH(formats); f++) {
        uint8_t *stored = guarded(SIZE * SIZE, true);
        assert_int_equal(
            mbd_cast_row(MBD_F32, (const uint8_t *)values, formats[f], stored, SIZE * SIZE),
            SIZE * SIZE);
        mbd_cuda_table table = table_of(stored, formats[f], SIZE, SIZE);
        table.scales = table_of(&one, MBD_F32, 1, 1).values;
        table.scale_block[0] = table.scale_block[1] = SIZE;
        for (int way = 0; way < 3; way++) {
            mbd_cuda_gemv call = {.table = table,
                                  .x = {.count = 1, .format = MBD_F32},
                                  .rounds = way == 0 && formats[f] != MBD_FP8_E4M3,
                                  .transpose = way == 2,
                                  .out_format = MBD_F32};
            const float *out = run_gemv(&call, x);
            for (int i = 0; i < SIZE; i++)
                assert_true(out[i] == FLT_MAX);
        }
    }
    rig_release(NULL);
}

TEST(integer_products_are_exact_at_the_extremes) {
    enum { WIDTH = 4096 };
    int8_t *least = memset(guarded(WIDTH, true), 0x80, WIDTH);
    mbd_cuda_gemv call = {.table = table_of(least, MBD_I8, 1, WIDTH),
                          .x = {.count = 1, .format = MBD_I8},
                          .small_integers = MBD_I8,
                          .out_format = MBD_I32};
    assert_int_equal(*(int32_t *)run_gemv(&call, least), WIDTH * 128 * 128);
    call.table = table_of(memset(guarded(WIDTH, true), 0xff, WIDTH), MBD_U8, 1, WIDTH);
    least[0] = 127;
    assert_int_equal(*(int32_t *)run_gemv(&call, least), 255 * (127 - 128 * (WIDTH - 1)));

    const int64_t rows[2][4] = {{INT64_MAX, -INT64_MAX, 1, 0},
                                {INT64_MIN, INT64_MIN, INT64_MIN, INT64_MIN}};
    call = (mbd_cuda_gemv){.table = table_of(rows, MBD_I64, 2, 4),
                           .x = {.count = 1, .format = MBD_I64},
                           .out_format = MBD_I64};
    assert_int_equal(*(int64_t *)run_gemv(&call, rows[1]), INT64_MIN);
    /* The second sum wraps to exactly 0 in 128 bits. */
    expect_fault(call.report, MBD_CUDA_OVERFLOW, 1, (int64_t)mbd_double_bits(0x1p128));
    rig_release(NULL);
}

TEST(a_vector_out_of_range_is_named) {
    static const mbd_format formats[] = {MBD_I4, MBD_BITPLANE_I4, MBD_F16};
    for (size_t i = 0; i < LENGTH(formats); i++) {
        sample made = sample_make(formats[i], 2, 64, LAYOUT_DENSE, SCALE_NONE);
        float x[128] = {[70] = i ? 8 : 0.5F, [99] = -9};
        mbd_cuda_gemv call = {.table = device_table(made.table),
                              .x = {.count = 2, .format = MBD_F32},
                              .small_integers = MBD_I4,
                              .out_format = made.format == MBD_F16 ? MBD_F32 : MBD_I32};
        run_gemv(&call, x);
        expect_fault(call.report, MBD_CUDA_BAD_X, 70, (int64_t)mbd_double_bits(x[70]));
        rig_release(&made);
    }
}

TEST(an_empty_sum_is_zero) {
    const float nothing[1] = {0};
    for (int i = 0; i < 4; i++) {
        mbd_cuda_gemv call = {.table = table_of(nothing, MBD_I8, i % 2 ? 0 : 3, i % 2 ? 3 : 0),
                              .x = {.count = 1, .format = MBD_F32},
                              .transpose = i % 2,
                              .rounds = i == 0,
                              .small_integers = i < 2 ? MBD_FORMAT_AUTO : MBD_I8,
                              .out_format = i < 2 ? MBD_F32 : MBD_I32};
        assert_memory_equal(run_gemv(&call, nothing), (int32_t[3]){0}, 3 * sizeof(int32_t));
        rig_release(NULL);
    }
}

TEST(one_vector_on_an_h100_is_one_launch_of_one_round) {
    const mbd_cuda_gpu h100 = {132, 227 << 10, INT32_MAX};
    for (mbd_format format = MBD_Q8_0; format <= MBD_Q4_0; format++) {
        const mbd_cuda_gemv call = {.table = {8192, 8192, .values = {format, 16, 1}},
                                    .x = {NULL, 1, 8192, MBD_F32},
                                    .rounds = true,
                                    .out_format = MBD_F32};
        mbd_cuda_plan_gemv(&h100, &call, NULL, &plan);
        assert_true(plan.count == 1 && plan.scratch_bytes == 0);
        assert_true(plan.launches[0].blocks == 128 && plan.launches[0].threads == 512);
    }
}

int run_gemv_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_multiplies_in_every_form),
        cmocka_unit_test(the_tensor_cores_take_every_shape_and_scale),
        cmocka_unit_test(floats_take_long_rows_and_many_of_them),
        cmocka_unit_test(infinity_and_nan_reach_the_results),
        cmocka_unit_test(a_result_that_fits_survives_overflow_on_its_way),
        cmocka_unit_test(integer_products_are_exact_at_the_extremes),
        cmocka_unit_test(a_vector_out_of_range_is_named),
        cmocka_unit_test(an_empty_sum_is_zero),
        cmocka_unit_test(one_vector_on_an_h100_is_one_launch_of_one_round),
    };
    return cmocka_run_group_tests_name("products", tests, NULL, NULL);
}
