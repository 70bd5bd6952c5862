/* Spread tables against one process's results, on groups of 1 to 4 ranks within one run. With the
 * argument "large" it also moves more than 2^31 bytes in one call, which takes 7 GiB. */
#include <mpi.h>

#include <membound/mpi.h>
#include <membound/parts.h>

#include <dlfcn.h>
#include <errno.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROWS = 203, WIDTH = 64, IDS = 600, BAGS = 12, VECTORS = 3 };

static mbd_mpi_group *group;
static int rank, ranks;
static mbd_error error;
static const char *subject = "";

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == MBD_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(error.message, words))

static void check(bool holds, const char *text, int line) {
    if (holds)
        return;
    fprintf(stderr, "line %d, rank %d of %d, %s: %s\nlast error: %s\n", line, rank, ranks, subject,
            text, error.message);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static atomic_long live_allocations;
static long allocations_left = -1; /* before one fails */

// NOLINTBEGIN(bugprone-reserved-identifier)
#define WRAP_ALLOCATOR(name, parameters, arguments)           \
    void *__real_##name parameters;                           \
    void *__wrap_##name parameters;                           \
    void *__wrap_##name parameters {                          \
        if (allocations_left >= 0 && allocations_left-- == 0) \
            return NULL;                                      \
        live_allocations++;                                   \
        return __real_##name arguments;                       \
    }
WRAP_ALLOCATOR(malloc, (size_t size), (size))
WRAP_ALLOCATOR(calloc, (size_t count, size_t size), (count, size))
WRAP_ALLOCATOR(aligned_alloc, (size_t alignment, size_t size), (alignment, size))

void __real_free(void *memory);
void __wrap_free(void *memory);
void __wrap_free(void *memory) {
    live_allocations -= memory != NULL;
    __real_free(memory);
}
// NOLINTEND(bugprone-reserved-identifier)

static int64_t draw(uint64_t *state, int64_t limit) {
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (int64_t)(*state >> 33) % limit;
}

static int64_t statistic(const mbd_table *table, const char *name) {
    mbd_statistic all[MBD_MAX_STATISTICS];
    for (size_t i = mbd_table_statistics(table, all); i--;)
        if (strcmp(all[i].name, name) == 0)
            return all[i].integer;
    return -1;
}

/* Small whole numbers, so that for unscaled tables every order of summing gives the same bits. */
static mbd_table *make_whole(mbd_format format, mbd_scaling scaling) {
    static float values[ROWS * WIDTH];
    uint64_t state = format;
    for (int i = 0; i < ROWS * WIDTH; i++)
        values[i] = (float)(format == MBD_E8M0 ? 1 << draw(&state, 4) : draw(&state, 8));
    const mbd_array array = mbd_matrix(values, MBD_F32, ROWS, WIDTH);
    mbd_convert_options options = MBD_CONVERT_OPTIONS_INIT;
    options.scaling = scaling;
    mbd_table *plain = NULL, *whole = NULL;
    OK(mbd_table_wrap(&array, NULL, &plain, &error));
    OK(mbd_table_convert(plain, format, &options, &whole, &error));
    mbd_table_close(plain);
    return whole;
}

/* The shares are uneven, and among three or four ranks the second has none. */
static mbd_status spread(const mbd_table *whole, bool whole_rows, mbd_table **table) {
    static const int64_t starts[4][5] = {
        {0, ROWS}, {0, 150, ROWS}, {0, 1, 1, ROWS}, {0, 67, 67, 100, ROWS}};
    static uint8_t encoded[ROWS * WIDTH * 9];
    const int64_t first = starts[ranks - 1][rank], count = starts[ranks - 1][rank + 1] - first;
    int64_t ids[ROWS];
    for (int64_t i = 0; i < count; i++)
        ids[i] = first + i;
    mbd_table *own = NULL;
    mbd_mpi_options options = MBD_MPI_OPTIONS_INIT;
    options.whole_rows = whole_rows;
    mbd_status status = mbd_gather_encoded(whole, mbd_ids64(ids, count), encoded, &error);
    if (status == MBD_OK)
        status = mbd_table_wrap_encoded(whole, encoded, count, &own, &error);
    status = status == MBD_OK ? mbd_mpi_table_join(group, own, &options, table, &error)
                              : mbd_mpi_agree(group, status, &error);
    mbd_table_close(own);
    return status;
}

static double got[IDS * WIDTH], wanted[IDS * WIDTH];

/* No term is negative, so a sum's size bounds its rounding. */
static void compare(mbd_result result, bool exactly) {
    const int64_t count = result.count * result.width;
    if (exactly || result.format != MBD_F32)
        CHECK(memcmp(got, wanted, (size_t)mbd_format_row_bytes(result.format, count)) == 0);
    for (int64_t i = 0; result.format == MBD_F32 && i < count; i++) {
        float a, b;
        memcpy(&a, (const char *)got + i * sizeof a, sizeof a);
        memcpy(&b, (const char *)wanted + i * sizeof b, sizeof b);
        CHECK(fabsf(a - b) <= 2e-5F * (1 + fabsf(b)));
    }
    memset(got, 0xff, sizeof got);
}

static bool has_exact_sums(const mbd_table *table) {
    const mbd_table_info *info = mbd_table_describe(table);
    return !info->scale && mbd_format_describe(info->format)->kind != MBD_KIND_QUANTISED;
}

static void check_bags(const mbd_table *whole, const mbd_table *table, mbd_ids ids, bool exactly,
                       uint64_t *state) {
    static float weights[IDS];
    int32_t offsets[BAGS + 1] = {0};
    for (int i = 0; i < IDS; i++)
        weights[i] = (float)draw(state, 4);
    for (int bag = 1; bag <= BAGS; bag++)
        offsets[bag] =
            offsets[bag - 1] + (bag % 5 ? (int32_t)draw(state, ids.count / BAGS + 1) : 0);
    for (mbd_bag_mode mode = MBD_BAG_SUM; mode <= MBD_BAG_MAX; mode++) {
        mbd_bag_options options = MBD_BAG_OPTIONS_INIT;
        options.mode = mode;
        options.bags = BAGS;
        if (draw(state, 3)) {
            options.offsets = mbd_ids32(offsets, BAGS + 1);
            options.include_last_offset = draw(state, 2);
        }
        options.weights = mode != MBD_BAG_MAX && draw(state, 2) ? weights : NULL;
        options.has_padding = draw(state, 2);
        options.padding_id = draw(state, 4);
        mbd_result result;
        OK(mbd_bag_result(table, ids, &options, &result, &error));
        OK(mbd_bag(whole, ids, &options, wanted, &error));
        OK(mbd_mpi_bag(table, ids, &options, got, &error));
        compare(result, exactly || mode == MBD_BAG_MAX || has_exact_sums(whole));
    }
}

/* Each rank draws its own ids: of either type, from few rows or from all, or none. */
static void check_lookups(const mbd_table *whole, const mbd_table *table, bool exactly,
                          uint64_t *state) {
    static int64_t long_ids[IDS];
    static int32_t short_ids[IDS];
    const int64_t count = draw(state, 5) ? IDS : 0;
    const int64_t stride = draw(state, 2) ? 1 : ROWS / 4;
    for (int i = 0; i < IDS; i++)
        long_ids[i] = short_ids[i] = (int32_t)(draw(state, ROWS / stride) * stride);
    const mbd_ids ids = draw(state, 2) ? mbd_ids64(long_ids, count) : mbd_ids32(short_ids, count);
    OK(mbd_gather(whole, ids, NULL, wanted, &error));
    OK(mbd_mpi_gather(table, ids, NULL, got, &error));
    compare((mbd_result){count, WIDTH, mbd_table_describe(whole)->value_format}, true);
    check_bags(whole, table, ids, exactly || ranks == 1, state);

    static float hidden[BAGS * WIDTH], gate[BAGS * WIDTH];
    for (int i = 0; i < BAGS * WIDTH; i++) {
        hidden[i] = (float)draw(state, 9) / 8;
        gate[i] = (float)(draw(state, 9) - 4) / 16;
    }
    const int64_t batch = count ? BAGS : 0;
    OK(mbd_gated_mean(whole, ids, batch, hidden, gate, NULL, (float *)wanted, &error));
    OK(mbd_mpi_gated_mean(table, ids, batch, hidden, gate, NULL, hidden, &error));
    memcpy(got, hidden, sizeof hidden);
    compare((mbd_result){batch, WIDTH, MBD_F32}, exactly);
}

static void check_products(const mbd_table *whole, const mbd_table *table, uint64_t *state) {
    for (int kind = 0; kind < 4; kind++) {
        mbd_gemv_options options = MBD_GEMV_OPTIONS_INIT;
        options.transpose = kind & 1;
        options.exact = mbd_table_describe(whole)->format & 1;
        /* Sometimes ranks bring the same vectors. */
        uint64_t common = 1, *source = draw(state, 2) ? &common : state;
        static float floats[VECTORS * ROWS];
        static int8_t integers[VECTORS * ROWS];
        for (int i = 0; i < VECTORS * ROWS; i++)
            floats[i] = integers[i] = (int8_t)draw(source, 8);
        const mbd_vectors x = {kind & 2 ? (const void *)integers : floats,
                               draw(source, VECTORS + 1), options.transpose ? ROWS : WIDTH,
                               kind & 2 ? MBD_I8 : MBD_F32};
        mbd_result result;
        OK(mbd_gemv_result(table, x, &options, &result, &error));
        OK(mbd_gemv(whole, x, &options, wanted, &error));
        OK(mbd_mpi_gemv(table, x, &options, got, &error));
        compare(result, has_exact_sums(whole) && (kind || options.exact));
    }
}

static void check_format(mbd_format format, mbd_scaling scaling) {
    subject = mbd_format_name(format);
    uint64_t state = 1000 * format + 100 * scaling + 10 * ranks + rank;
    /* Joined rows make a table with a scale for each rank, which one process would not have. */
    const bool whole_rows =
        (format + ranks) % 3 == 0 && (scaling != MBD_SCALING_TABLE || ranks == 1);
    mbd_table *whole = make_whole(format, scaling), *table = NULL;
    OK(spread(whole, whole_rows, &table));
    check_lookups(whole, table, whole_rows, &state);
    check_products(whole, table, &state);
    CHECK(!whole_rows || statistic(table, "sums_fetched") == 0);
    mbd_table_close(table);
    mbd_table_close(whole);
}

/* Every format is tried on two sizes of group. */
static void test_formats(void) {
    for (mbd_format format = MBD_F64; format < MBD_FORMAT_END; format++)
        if (mbd_format_describe(format)->writable && (ranks == 4 || (int)format % 3 == ranks - 1))
            check_format(format, MBD_SCALING_AUTO);
    check_format(MBD_I8, MBD_SCALING_TABLE);
    check_format(MBD_I4, MBD_SCALING_ROW);
    check_format(MBD_FP8_E4M3, MBD_SCALING_BLOCK);
}

/* Rank 0 asks for rows of the last rank's, while the others serve. */
static void test_traffic(const mbd_table *table) {
    const int64_t row_bytes = mbd_table_describe(table)->row_bytes;
    if (rank == 0) {
        int64_t ids[IDS];
        for (int i = 0; i < IDS; i++)
            ids[i] = ROWS - 1 - i % 50;
        OK(mbd_mpi_gather(table, mbd_ids64(ids, 0), NULL, got, &error));
        int64_t before = statistic(table, "bytes_received");
        OK(mbd_mpi_gather(table, mbd_ids64(ids, 0), NULL, got, &error));
        const int64_t notes = statistic(table, "bytes_received") - before;
        before += notes;
        OK(mbd_mpi_gather(table, mbd_ids64(ids, IDS), NULL, got, &error));
        CHECK(statistic(table, "bytes_received") - before == notes + 50 * row_bytes);

        /* As rows, n distinct ids cost n * 40 bytes. As one sum they cost n * 4 + 260. */
        OK(mbd_mpi_bag(table, mbd_ids64(ids, 7), NULL, got, &error));
        CHECK(statistic(table, "rows_fetched") == 57 && statistic(table, "sums_fetched") == 0);
        OK(mbd_mpi_bag(table, mbd_ids64(ids, 8), NULL, got, &error));
        CHECK(statistic(table, "rows_fetched") == 57 && statistic(table, "sums_fetched") == 1);
        OK(mbd_mpi_bag(table, mbd_ids64(ids, IDS), NULL, got, &error));
        CHECK(statistic(table, "rows_fetched") == 107 && statistic(table, "sums_fetched") == 1);
    }
    OK(mbd_mpi_serve(group, &error));
}

static void test_refusals(const mbd_table *table, const mbd_table *other) {
    const bool last = rank == ranks - 1;
    const int64_t ids[] = {0, last ? ROWS : 1};
    const mbd_ids one = mbd_ids64(ids, 1);
    char words[80];
    (void)snprintf(words, sizeof words, "rank %d: id 203 at position 1 is out", ranks - 1);
    FAILS(mbd_mpi_gather(table, mbd_ids64(ids, 2), NULL, got, &error), MBD_ERROR_INDEX, words);
    CHECK(mbd_mpi_bag(table, mbd_ids64(ids, 2), NULL, got, NULL) == MBD_ERROR_INDEX);
    FAILS(last ? mbd_mpi_bag(table, mbd_ids64(ids, 2), NULL, got, &error)
               : mbd_mpi_serve(group, &error),
          MBD_ERROR_INDEX, words);
    FAILS(mbd_mpi_gather(table, one, NULL, last ? NULL : got, &error), MBD_ERROR_ARGUMENT,
          "the output is NULL");
    FAILS((last ? mbd_mpi_bag(table, one, NULL, got, &error)
                : mbd_mpi_gather(table, one, NULL, got, &error)),
          MBD_ERROR_ARGUMENT, "rank 0 called gather, but rank");
    FAILS(mbd_mpi_gather(last ? other : table, one, NULL, got, &error), MBD_ERROR_ARGUMENT,
          "on another table");
    static const float x[WIDTH];
    mbd_gemv_options options = MBD_GEMV_OPTIONS_INIT;
    options.exact = last;
    FAILS(mbd_mpi_gemv(table, mbd_vectors_f32(x, 1, WIDTH), &options, got, &error),
          MBD_ERROR_ARGUMENT, "rank 0 has f32 vectors rounded to 8 bits, but");
    mbd_table *opened = NULL;
    FAILS(mbd_mpi_open(group, "/absent.npy", NULL, NULL, &opened, &error), MBD_ERROR_IO, "absent");
    CHECK(!opened && error.system_error == ENOENT);

    mbd_request *request = NULL;
    FAILS(mbd_gather_submit(table, one, NULL, got, &request, &error), MBD_ERROR_UNSUPPORTED, "mpi");
    FAILS(mbd_table_read(table, 0, 1, MBD_F32, got, &error), MBD_ERROR_UNSUPPORTED, "mpi");
    FAILS(mbd_table_read_stored(table, got, &error), MBD_ERROR_UNSUPPORTED, "mpi");
    FAILS(mbd_table_to(table, NULL, NULL, &opened, &error), MBD_ERROR_UNSUPPORTED, "mpi");
    FAILS(mbd_table_pack(table, MBD_FOR_GEMV, &opened, &error), MBD_ERROR_UNSUPPORTED, "mpi");
    OK(mbd_mpi_gather(table, one, NULL, got, &error));
}

static void test_between_ranks(void) {
    subject = "between ranks";
    mbd_table *whole = make_whole(MBD_Q4_0, MBD_SCALING_AUTO), *table = NULL, *other = NULL;
    OK(spread(whole, false, &table));
    OK(spread(whole, false, &other));
    test_traffic(table);
    test_refusals(table, other);
    if (rank == 0)
        mbd_table_close(other);
    FAILS(rank == 1 ? mbd_mpi_gemv(other, mbd_vectors_f32(NULL, 0, WIDTH), NULL, got, &error)
                    : mbd_mpi_serve(group, &error),
          MBD_ERROR_ARGUMENT, "rank 0: it has closed the table");
    if (rank != 0)
        mbd_table_close(other);
    mbd_table_close(table);
    mbd_table_close(whole);
}

static mbd_status use_everything(const mbd_table *whole) {
    int64_t ids[ROWS];
    static const float x[ROWS];
    for (int i = 0; i < ROWS; i++)
        ids[i] = i;
    mbd_gemv_options options = MBD_GEMV_OPTIONS_INIT;
    options.transpose = true;
    mbd_table *table = NULL;
    mbd_status status = spread(whole, false, &table);
    if (status == MBD_OK)
        status =
            mbd_mpi_gated_mean(table, mbd_ids64(ids, ROWS), 1, x, x, NULL, (float *)got, &error);
    if (status == MBD_OK)
        status = mbd_mpi_gather(table, mbd_ids64(ids, ROWS), NULL, got, &error);
    if (status == MBD_OK)
        status = mbd_mpi_gemv(table, mbd_vectors_f32(x, 1, ROWS), &options, got, &error);
    mbd_table_close(table);
    return status;
}

/* Each allocation of the last rank's fails in turn. A new group has none of its buffers yet. */
static void test_allocations(MPI_Comm communicator) {
    subject = "allocations";
    mbd_table *whole = make_whole(MBD_I8, MBD_SCALING_ROW);
    mbd_mpi_group *usual = group;
    long failing = 0;
    for (mbd_status status = MBD_ERROR_MEMORY; status != MBD_OK; failing++) {
        const long live = live_allocations;
        OK(mbd_mpi_join(communicator, &group, &error));
        allocations_left = rank == ranks - 1 ? failing : -1;
        status = use_everything(whole);
        CHECK(rank < ranks - 1 || (status == MBD_OK) == (allocations_left >= 0));
        allocations_left = -1;
        if (status != MBD_OK)
            FAILS(status, MBD_ERROR_MEMORY, "rank 1: out of memory");
        mbd_mpi_leave(group);
        CHECK(live_allocations == live);
    }
    CHECK(failing > 15);
    group = usual;
    mbd_table_close(whole);
}

/* Rank 0 fetches every row of rank 1's. They overlap in memory, a byte apart, to save room. */
static void test_long_transfer(int64_t rows) {
    subject = "a long transfer";
    enum { BYTES = 1000 };
    uint8_t *bytes = malloc((size_t)rows + BYTES);
    int32_t *ids = malloc((size_t)rows * sizeof *ids);
    uint8_t *out = malloc(rank == 0 ? (size_t)rows * BYTES : 1);
    CHECK(bytes && ids && out);
    uint64_t state = 5;
    for (int64_t i = 0; i < rows + BYTES; i++)
        bytes[i] = (uint8_t)draw(&state, 256);
    for (int64_t i = 0; i < rows; i++)
        ids[i] = (int32_t)(rows - 1 - i);
    mbd_array array = mbd_matrix(bytes, MBD_U8, rank == 1 ? rows : 0, BYTES);
    array.strides[0] = 1;
    mbd_table *own = NULL, *table = NULL;
    mbd_gather_options options = MBD_GATHER_OPTIONS_INIT;
    options.out_format = MBD_U8;
    OK(mbd_table_wrap(&array, NULL, &own, &error));
    OK(mbd_mpi_table_join(group, own, NULL, &table, &error));
    OK(mbd_mpi_gather(table, mbd_ids32(ids, rank == 0 ? rows : 0), &options, out, &error));
    for (int64_t i = 0; rank == 0 && i < rows; i++)
        CHECK(memcmp(out + i * BYTES, bytes + ids[i], BYTES) == 0);
    mbd_table_close(table);
    mbd_table_close(own);
    free(bytes);
    free(ids);
    free(out);
}

/* A table that outlives its group can only be closed. */
static void leave_before_closing(void) {
    mbd_table *whole = make_whole(MBD_F16, MBD_SCALING_AUTO), *table = NULL;
    OK(spread(whole, false, &table));
    mbd_mpi_leave(group);
    FAILS(mbd_mpi_gather(table, mbd_ids64(NULL, 0), NULL, got, &error), MBD_ERROR_DEVICE, "left");
    mbd_table_close(table);
    mbd_table_close(whole);
}

/* The last rank gives up while the others are in a call on the second of two groups. */
static void test_giving_up(MPI_Comm communicator) {
    subject = "giving up";
    mbd_mpi_group *groups[2];
    for (int i = 0; i < 2; i++)
        OK(mbd_mpi_join(communicator, &groups[i], &error));
    for (int call = 0; rank < ranks - 1 && call < 2; call++)
        FAILS(mbd_mpi_serve(groups[1], &error), MBD_ERROR_ARGUMENT, "is leaving the group");
    if (rank == ranks - 1 && ranks > 1) {
        CHECK(!mbd_mpi_try_leave(groups[0]));
        FAILS(mbd_mpi_serve(groups[0], &error), MBD_ERROR_DEVICE, "left");
    }
    for (; groups[0] || groups[1]; usleep(1000))
        for (int i = 0; i < 2; i++)
            groups[i] = mbd_mpi_try_leave(groups[i]) ? NULL : groups[i];
}

static void test_group(MPI_Comm communicator, bool large) {
    OK(mbd_mpi_join(communicator, &group, &error));
    rank = mbd_mpi_describe(group)->rank;
    ranks = mbd_mpi_describe(group)->ranks;
    test_formats();
    if (ranks > 1)
        test_between_ranks();
    if (ranks == 2)
        test_allocations(communicator);
    if (ranks == 3)
        test_long_transfer(large ? 2200000 : 2500);
    test_giving_up(communicator);
    leave_before_closing();
}

/* This program is linked against its MPI, and so holds Open MPI's handles itself. */
static void test_loading(void) {
    subject = "loading";
    mbd_mpi_calls calls;
    Dl_info library;
    CHECK(dladdr(dlsym(RTLD_NEXT, "MPI_Isend"), &library));
    OK(mbd_mpi_load(library.dli_fname, &calls, NULL, &error));
    CHECK(calls.comm_world == (uintptr_t)MPI_COMM_WORLD && calls.byte == (uintptr_t)MPI_BYTE &&
          calls.errors_return == (uintptr_t)MPI_ERRORS_RETURN);
    CHECK(setenv("MEMBOUND_MPI_LIBRARY", library.dli_fname, 1) == 0);
    FAILS(mbd_mpi_start(&group, &error), MBD_ERROR_ARGUMENT, "only once");
    FAILS(mbd_mpi_join(MPI_COMM_NULL, &group, &error), MBD_ERROR_ARGUMENT, "MPI_COMM_NULL");
}

int main(int argc, char **argv) {
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &(int){0});
    int own = 0, all = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &own);
    MPI_Comm_size(MPI_COMM_WORLD, &all);
    CHECK(all == 4);
    OK(mbd_set_threads(1, &error));
    test_loading();
    /* Groups of 4, of 3 and 1, and of 2 and 2. */
    for (int boundary = 0; boundary < 3; boundary++) {
        MPI_Comm communicator;
        MPI_Comm_split(MPI_COMM_WORLD, own < boundary, own, &communicator);
        test_group(communicator, argc > 1 && strcmp(argv[1], "large") == 0);
        MPI_Comm_free(&communicator);
        /* A barrier at which no rank spins. */
        OK(mbd_mpi_join(MPI_COMM_WORLD, &group, &error));
        mbd_mpi_leave(group);
    }
    MPI_Finalize();
    return 0;
}
