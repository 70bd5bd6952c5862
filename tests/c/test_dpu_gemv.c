/* GEMV on modelled DPUs, against sums worked out here. */
#include <membound/device.h>
#include <pthread.h>
#include <unistd.h>

#include "support.h"

typedef struct kind {
    mbd_format format;
    int least, most;
} kind;

/* The first four are also the kinds of vector. */
enum { I8, U8, I4, U4, VECTOR_KINDS };
static const kind kinds[] = {{MBD_I8, -128, 127},      {MBD_U8, 0, 255},
                             {MBD_I4, -8, 7},          {MBD_U4, 0, 15},
                             {MBD_BITPLANE_I4, -8, 7}, {MBD_BITPLANE_U4, 0, 15}};
static const char *const kernels[] = {"auto", "paper", "baseline"};

static int16_t *draw(kind of, int64_t count) {
    int16_t *values = room_for(MBD_I16, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = (int16_t)(of.least + random_below(of.most - of.least + 1));
    return values;
}

static kind only(kind of, int value) {
    return (kind){of.format, value, value};
}

typedef struct matrix {
    int64_t rows, width;
    const int16_t *values;
    mbd_table *table;
} matrix;

static mbd_status try_move(const mbd_table *table, const char *dpus, const char *name,
                           const char *value, mbd_table **moved) {
    const mbd_device *device = NULL;
    EXPECT_OK(mbd_device_open("dpu-model", &device, &test_error));
    const mbd_device_option chosen[] = {{name, value}, {"dpus", dpus}};
    mbd_move_options options = MBD_MOVE_OPTIONS_INIT;
    options.options = chosen;
    options.option_count = dpus ? 2 : 1;
    return mbd_table_to(table, device, &options, moved, &test_error);
}

static matrix place(kind of, int64_t rows, int64_t width, const char *dpus, const char *name,
                    const char *value) {
    matrix made = {rows, width, draw(of, rows * width), NULL};
    const mbd_array array = mbd_matrix(made.values, MBD_I16, rows, width);
    mbd_table *wide = NULL, *narrow = NULL;
    EXPECT_OK(mbd_table_wrap(&array, NULL, &wide, &test_error));
    EXPECT_OK(mbd_table_convert(wide, of.format, NULL, &narrow, &test_error));
    EXPECT_OK(try_move(narrow, dpus, name, value, &made.table));
    mbd_table_close(wide);
    mbd_table_close(narrow);
    return made;
}

static void discard(matrix used) {
    mbd_table_close(used.table);
    release_guarded();
}

static mbd_statistic statistic(matrix of, const char *name) {
    mbd_statistic all[MBD_MAX_STATISTICS];
    for (size_t i = mbd_table_statistics(of.table, all); i-- > 0;)
        if (strcmp(all[i].name, name) == 0)
            return all[i];
    fail_msg("there is no statistic %s", name);
    return all[0];
}

static bool multiplies(matrix by, const int16_t *x, mbd_format format, int64_t batch, int32_t *y) {
    mbd_gemv_options options = MBD_GEMV_OPTIONS_INIT;
    options.x_format = format;
    mbd_error error;
    if (mbd_gemv(by.table, (mbd_vectors){x, batch, by.width, MBD_I16}, &options, y, &error)) {
        print_error("%s\n", error.message);
        return false;
    }
    for (int64_t i = 0; i < batch * by.rows; i++) {
        const int16_t *row = by.values + i % by.rows * by.width,
                      *vector = x + i / by.rows * by.width;
        int64_t sum = 0;
        for (int64_t column = 0; column < by.width; column++)
            sum += (int64_t)row[column] * vector[column];
        if (y[i] != sum)
            return false;
    }
    return true;
}

static void check(matrix by, kind x, int64_t batch) {
    if (!multiplies(by, draw(x, batch * by.width), x.format, batch,
                    room_for(MBD_I32, batch * by.rows)))
        fail_msg("%s is wrong on %d x %d %s times %s", statistic(by, "kernel").text, (int)by.rows,
                 (int)by.width, mbd_format_name(mbd_table_describe(by.table)->format),
                 mbd_format_name(x.format));
}

TEST(every_format_times_every_vector) {
    for (size_t w = 0; w < LENGTH(kinds); w++)
        for (size_t k = 0; k < LENGTH(kernels); k++) {
            const matrix placed = place(kinds[w], 1 + random_below(40), 1 + random_below(150), "3",
                                        "kernel", kernels[k]);
            for (int x = 0; x < VECTOR_KINDS; x++)
                check(placed, kinds[x], 1 + random_below(2));
            discard(placed);
        }
}

/* One value, fewer rows than tasklets, many chunks, many groups in a load, sums that fill WRAM. */
TEST(shapes_at_the_edges) {
    static const int64_t shapes[][2] = {{1, 1},     {1, 9001}, {2, 4100}, {3, 2049}, {7, 2500},
                                        {17, 1025}, {50, 520}, {4001, 3}, {1921, 9}};
    for (size_t s = 0; s < LENGTH(shapes); s++)
        for (size_t k = 0; k < 4; k++) {
            const kind weights = kinds[k / 2 ? I4 + random_below(4) : random_below(2)];
            const matrix placed =
                place(weights, shapes[s][0], shapes[s][1], "1", "kernel", kernels[k % 2]);
            check(placed, kinds[random_below(VECTOR_KINDS)], 2);
            discard(placed);
        }
}

TEST(grouped_columns) {
    static const struct {
        int kind;
        int64_t rows, width;
    } cases[] = {{I8, 481, 3001}, {U8, 110, 5001}, {I4, 961, 1700}, {U4 + 1, 250, 2503}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const matrix placed =
            place(kinds[cases[i].kind], cases[i].rows, cases[i].width, "1", "kernel", "auto");
        assert_string_equal(statistic(placed, "kernel").text, "grouped_columns");
        check(placed, kinds[i % 2 ? U8 : I8], 1);
        check(placed, only(kinds[I8], 0), 1);
        discard(placed);
    }
}

/* The widths pass the points at which a 16-bit sum of the largest weights is full. */
TEST(extreme_values) {
    for (int w = 0; w < VECTOR_KINDS; w++)
        for (int grouped = 0; grouped < 2; grouped++) {
            const kind weights = only(kinds[w], grouped || w % 2 ? kinds[w].most : kinds[w].least);
            const matrix placed = place(weights, grouped ? 120 * (1 + w / 2) : 2, 4500, "1",
                                        "kernel", kernels[!grouped]);
            assert_int_equal(strcmp(statistic(placed, "kernel").text, "grouped_columns") == 0,
                             grouped);
            check(placed, only(kinds[I8], -128), 1);
            check(placed, only(kinds[U8], 255), 1);
            discard(placed);
        }
    const matrix longest = place(only(kinds[I8], -128), 1, 131071, "1", "kernel", "auto");
    check(longest, only(kinds[I8], -128), 1);
    discard(longest);
}

TEST(rows_are_split_over_ranks) {
    matrix placed = place(kinds[I8], 139, 20, "70", "residence", "host");
    check(placed, kinds[I8], 2);
    assert_int_equal(statistic(placed, "ranks").integer, 2);
    assert_int_equal(statistic(placed, "launches").integer, 2);
    assert_int_equal(statistic(placed, "matrix_bytes_per_dpu").integer, 2 * 24);
    discard(placed);

    placed = place(kinds[I4], 3, 20, NULL, "residence", "device");
    check(placed, kinds[I4], 1);
    assert_int_equal(statistic(placed, "dpus").integer, 3);
    assert_int_equal(statistic(placed, "matrix_bytes_per_dpu").integer, 0);
    discard(placed);
}

TEST(empty_matrices) {
    for (int rows = 0; rows < 4; rows += 3) {
        const matrix placed = place(kinds[I8], rows, 3 - rows, NULL, "kernel", "auto");
        check(placed, kinds[I8], 2);
        discard(placed);
    }
}

/* Cycles are counted, not timed, so they are the same on any machine. */
TEST(the_chosen_kernel_takes_fewer_cycles) {
    for (int w = I8; w <= I4; w += I4) {
        int64_t cycles[2];
        for (int k = 0; k < 2; k++) {
            const matrix placed = place(kinds[w], 2, 16384, "1", "kernel", kernels[k]);
            check(placed, kinds[w], 1);
            cycles[k] = statistic(placed, "cycles").integer;
            discard(placed);
        }
        assert_in_range(cycles[0], 1, cycles[1] / 2);
    }
}

typedef struct caller {
    matrix by;
    const int16_t *x;
    mbd_format format;
    int32_t y[20];
    bool right;
} caller;

static void *call(void *context) {
    caller *self = context;
    self->right = true;
    for (int i = 0; i < 5; i++)
        self->right &= multiplies(self->by, self->x, self->format, 1, self->y);
    return NULL;
}

TEST(threads_and_forks) {
    const matrix placed = place(kinds[I8], 20, 100, "2", "hazard_rule", "H2");
    caller callers[] = {{placed, draw(kinds[I8], 100), .format = MBD_I8},
                        {placed, draw(kinds[U8], 100), .format = MBD_U8}};
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, call, &callers[1]), 0);
    (void)call(&callers[0]);
    assert_int_equal(pthread_join(other, NULL), 0);
    assert_true(callers[0].right && callers[1].right);
    const pid_t child = fork();
    if (!child)
        _exit(call(&callers[0]) || !callers[0].right);
    expect_success_of(child);
    discard(placed);
}

/* Every row is the same memory, and none of it is read. */
static mbd_table *vast(int64_t rows, int64_t width) {
    static const int8_t zero;
    const mbd_array array = {&zero, MBD_I8, 2, .shape = {rows, width}};
    mbd_table *table = NULL;
    EXPECT_OK(mbd_table_wrap(&array, NULL, &table, &test_error));
    return table;
}

static void expect_no_room(mbd_table *table, const char *dpus, const char *words) {
    mbd_table *moved = NULL;
    EXPECT_ERROR(try_move(table, dpus, "kernel", "auto", &moved), MBD_ERROR_ARGUMENT, words);
    mbd_table_close(table);
}

TEST(too_large_for_mram) {
    /* Exactly ten DPUs' worth leaves no room for x and y. */
    expect_no_room(vast(40960, 16384), "2", "of 2 DPUs, at 64 MiB each: it needs 11 DPUs");
    expect_no_room(vast(INT64_C(1) << 40, 1024), NULL, "too large for the MRAM of 8192 DPUs");
    expect_no_room(vast(2, 40 << 20), NULL, "one row of 41943040 i8 values");
}

TEST(what_is_refused) {
    const matrix placed = place(kinds[I8], 4, 4, NULL, "kernel", "auto");
    float floats[4] = {0}, out[4];
    EXPECT_ERROR(mbd_gemv(placed.table, mbd_vectors_f32(floats, 1, 4), NULL, out, &test_error),
                 MBD_ERROR_UNSUPPORTED, "not by floats");
    mbd_gemv_options options = MBD_GEMV_OPTIONS_INIT;
    options.transpose = true;
    EXPECT_ERROR(mbd_gemv(placed.table, (mbd_vectors){placed.values, 1, 4, MBD_I16}, &options, out,
                          &test_error),
                 MBD_ERROR_UNSUPPORTED, "no transposed GEMV");
    mbd_table *moved = NULL;
    static const char *const counts[] = {"0", "8193", "2x", "", "99999999999999999999"};
    for (size_t i = 0; i < LENGTH(counts); i++)
        EXPECT_ERROR(try_move(placed.table, counts[i], "kernel", "auto", &moved),
                     MBD_ERROR_ARGUMENT, "from 1 to 8192");
    EXPECT_ERROR(try_move(placed.table, NULL, "kernel", "best", &moved), MBD_ERROR_ARGUMENT,
                 "kernel must be auto, baseline or paper on this device, not 'best'");
    discard(placed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_times_every_vector),
        cmocka_unit_test(shapes_at_the_edges),
        cmocka_unit_test(grouped_columns),
        cmocka_unit_test(extreme_values),
        cmocka_unit_test(rows_are_split_over_ranks),
        cmocka_unit_test(empty_matrices),
        cmocka_unit_test(the_chosen_kernel_takes_fewer_cycles),
        cmocka_unit_test(threads_and_forks),
        cmocka_unit_test(too_large_for_mram),
        cmocka_unit_test(what_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
