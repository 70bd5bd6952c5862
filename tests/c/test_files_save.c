/* Saving one table, and what becomes of the target when that fails. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "file_support.h"

static const char *const rich_paths[] = {"out.safetensors", "out.gguf"};

static mbd_table *wrap(mbd_array array, const mbd_array *scale) {
    mbd_wrap_options options = MBD_WRAP_OPTIONS_INIT;
    options.scale = scale;
    mbd_table *table;
    EXPECT_OK(mbd_table_wrap(&array, &options, &table, &test_error));
    return table;
}

static mbd_table *small_table(void) {
    static const float values[] = {1, 2, 3, 4.5F};
    return wrap(mbd_matrix(values, MBD_F32, 2, 2), NULL);
}

/* Saves `source`, and compares what reopens with `expected`. */
static void expect_round_trip(const mbd_table *source, const char *path,
                              const mbd_save_options *options, const mbd_table *expected) {
    EXPECT_OK(mbd_table_save(source, path, options, &test_error));
    mbd_table *saved = must_open_table(path, NULL);
    const mbd_table_info *found = mbd_table_describe(saved);
    const mbd_table_info *wanted = mbd_table_describe(expected);
    assert_int_equal(found->format, wanted->format);
    assert_int_equal(found->rank, wanted->rank);
    assert_memory_equal(found->shape, wanted->shape, (size_t)wanted->rank * sizeof(int64_t));
    expect_same_values(saved, expected);
    mbd_table_close(saved);
    assert_int_equal(unlink(path), 0);
}

TEST(every_format_reopens_to_the_same_values) {
    static const struct {
        int rank;
        int64_t shape[5];
    } shapes[] = {{2, {3, 256}}, {3, {2, 32, 8}}, {5, {2, 1, 2, 1, 128}}, {2, {3, 7}},
                  {1, {5}},      {0, {0}},        {2, {0, 256}},          {2, {4, 0}}};
    static uint8_t bytes[3 * 256 * 8];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = random_bits() & 0xb7; /* no f64 is too large for f32 */
    for (mbd_format format = MBD_F64; format < MBD_FORMAT_END; format++)
        for (size_t s = 0; s < LENGTH(shapes); s++) {
            int64_t width = 1;
            for (int axis = 1; axis < shapes[s].rank; axis++)
                width *= shapes[s].shape[axis];
            if (mbd_format_row_bytes(format, width) < 0)
                continue;
            mbd_table *table =
                wrap(mbd_array_dense(bytes, format, shapes[s].rank, shapes[s].shape), NULL);
            for (size_t p = 0; p < LENGTH(rich_paths); p++)
                expect_round_trip(table, rich_paths[p], NULL, table);
            const mbd_format_info *info = mbd_format_describe(format);
            if (info->plain && (info->kind == MBD_KIND_INTEGER || format <= MBD_F16))
                expect_round_trip(table, "out.npy", NULL, table);
            else
                assert_int_equal(mbd_table_save(table, "out.npy", NULL, NULL), MBD_ERROR_ARGUMENT);
            mbd_table_close(table);
        }
    assert_int_equal(count_entries("."), 0);
}

TEST(converting_on_the_way_equals_converting_first) {
    float values[5 * 96];
    for (size_t i = 0; i < LENGTH(values); i++)
        values[i] = (float)random_below(1000) / 64;
    mbd_table *table = wrap(mbd_array_dense(values, MBD_F32, 3, (const int64_t[]){5, 4, 24}), NULL);
    int compared = 0;
    for (mbd_format format = MBD_F64; format < MBD_FORMAT_END; format++)
        for (mbd_scaling scaling = MBD_SCALING_AUTO; scaling <= MBD_SCALING_BLOCK; scaling++) {
            const int64_t block = scaling == MBD_SCALING_BLOCK ? 64 : 0;
            const mbd_convert_options convert = {
                .size = sizeof convert, .scaling = scaling, .block = block};
            const mbd_save_options *save =
                SAVE_WITH(.format = format, .scaling = scaling, .block = block);
            mbd_table *converted;
            const mbd_status status = mbd_table_convert(table, format, &convert, &converted, NULL);
            if (status != MBD_OK) {
                assert_int_equal(mbd_table_save(table, rich_paths[0], save, NULL), status);
                continue;
            }
            for (size_t p = 0; p < LENGTH(rich_paths); p++) {
                expect_round_trip(table, rich_paths[p], save, converted);
                expect_round_trip(converted, rich_paths[p], NULL, converted);
            }
            mbd_table_close(converted);
            compared++;
        }
    assert_true(compared > 30);
    assert_int_equal(count_entries("."), 0);
    mbd_table_close(table);
}

TEST(scales_and_pieces_survive) {
    static const uint8_t codes[] = {0x38, 0x40, 0x44, 0x48};
    static const uint8_t factors[] = {3, 5};
    const mbd_array first_scale = mbd_matrix(factors, MBD_U8, 1, 1);
    const mbd_array second_scale = mbd_matrix(factors + 1, MBD_U8, 1, 1);
    mbd_table *parts[] = {wrap(mbd_matrix(codes, MBD_FP8_E4M3, 2, 2), &first_scale),
                          wrap(mbd_matrix(codes, MBD_FP8_E4M3, 1, 2), &second_scale)};
    mbd_table *joined;
    assert_int_equal(mbd_table_join((const mbd_table *const *)parts, 2, &joined, NULL), MBD_OK);
    for (size_t p = 0; p < LENGTH(rich_paths); p++) {
        expect_round_trip(parts[0], rich_paths[p], SAVE_WITH(.tensor = "x.weight_packed"),
                          parts[0]);
        expect_round_trip(joined, rich_paths[p], NULL, joined);
    }
    mbd_table_close(joined);
    mbd_table_close(parts[0]);
    mbd_table_close(parts[1]);
}

TEST(what_a_container_cannot_hold_is_refused) {
    mbd_table *table = small_table();
    const struct {
        const char *path;
        const mbd_save_options *options;
        mbd_status status;
        const char *words;
    } cases[] = {
        {"out.npy", SAVE_WITH(.format = MBD_BF16), MBD_ERROR_ARGUMENT,
         "bf16: write a .safetensors"},
        {"out.npy", SAVE_WITH(.format = MBD_I8), MBD_ERROR_ARGUMENT, "scale: write a .safetensors"},
        {"out.bin", NULL, MBD_ERROR_ARGUMENT, "must end in"},
        {"out.safetensors", SAVE_WITH(.tensor = "__metadata__"), MBD_ERROR_ARGUMENT, "is taken"},
        {"out.safetensors", SAVE_WITH(.tensor = "\xff"), MBD_ERROR_UNSUPPORTED, "not UTF-8"},
        {"absent/out.npy", NULL, MBD_ERROR_IO, "cannot write absent/out.npy"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        EXPECT_ERROR(mbd_table_save(table, cases[i].path, cases[i].options, &test_error),
                     cases[i].status, cases[i].words);
    }
    assert_int_equal(count_entries("."), 0);
    mbd_table_close(table);
}

TEST(an_input_is_refused_under_any_name) {
    write_safetensors("in.safetensors", NULL, TENSORS({"t", "F32", "1", F32S(7)}));
    assert_int_equal(link("in.safetensors", "hard.gguf") || symlink("in.safetensors", "soft.npy"),
                     0);
    mbd_table *table = must_open_table("in.safetensors", NULL);
    mbd_file *file = must_open_file("in.safetensors");
    static const char *const paths[] = {"./in.safetensors", "hard.gguf", "soft.npy"};
    for (size_t i = 0; i < LENGTH(paths); i++) {
        EXPECT_ERROR(mbd_table_save(table, paths[i], NULL, &test_error), MBD_ERROR_ARGUMENT,
                     "input");
        EXPECT_ERROR(mbd_file_save(file, paths[i], NULL, NULL, &test_error), MBD_ERROR_ARGUMENT,
                     "input");
        expect_file_values(paths[i], NULL, F32S(7));
    }
    mbd_file_close(file);
    mbd_table_close(table);
}

static mode_t mode_of(const char *path) {
    struct stat status;
    assert_int_equal(lstat(path, &status), 0);
    return status.st_mode;
}

TEST(links_and_permissions_stay) {
    mbd_table *table = small_table();
    const mode_t mask = umask(027);
    assert_int_equal(
        mkdir("far", 0700) || symlink("real", "far/link") || symlink("far/link", "out.npy"), 0);
    assert_int_equal(mbd_table_save(table, "out.npy", NULL, NULL), MBD_OK);
    assert_int_equal(mode_of("far/real"), S_IFREG | 0640);
    assert_int_equal(chmod("far/real", 0604), 0);
    assert_int_equal(mbd_table_save(table, "out.npy", SAVE_WITH(.format = MBD_F16), NULL), MBD_OK);
    assert_int_equal(mode_of("far/real"), S_IFREG | 0604);
    assert_true(S_ISLNK(mode_of("out.npy")) && S_ISLNK(mode_of("far/link")));
    assert_int_equal(count_entries("far"), 2);
    expect_file_values("far/real", NULL, F32S(1, 2, 3, 4.5F));
    umask(mask);

    assert_int_equal(symlink("loop.npy", "loop.npy") || mkdir("folder.npy", 0700) ||
                         mkfifo("pipe.npy", 0600),
                     0);
    static const char *const refused[] = {"loop.npy", "folder.npy", "pipe.npy"};
    for (size_t i = 0; i < LENGTH(refused); i++) {
        const mode_t before = mode_of(refused[i]);
        assert_int_equal(mbd_table_save(table, refused[i], NULL, NULL), MBD_ERROR_IO);
        assert_int_equal(mode_of(refused[i]), before);
    }
    mbd_table_close(table);
}

TEST(a_replaced_file_keeps_its_access_control_list) {
    static const char of_file[] = "system.posix_acl_access";
    /* The version, then tags, permissions and ids: user 1234 may read, and the group may not. */
    static const uint16_t list[] = {2,      0,      0x01, 6, 0xffff, 0xffff, 0x02, 4,
                                    1234,   0,      0x04, 0, 0xffff, 0xffff, 0x10, 4,
                                    0xffff, 0xffff, 0x20, 0, 0xffff, 0xffff};
    write_text("listed.npy", "old");
    write_text("plain.npy", "old");
    if (setxattr("listed.npy", of_file, list, sizeof list, 0) != 0)
        skip();
    mbd_table *table = small_table();
    uint16_t found[LENGTH(list)];
    EXPECT_OK(mbd_table_save(table, "listed.npy", NULL, &test_error));
    assert_int_equal(getxattr("listed.npy", of_file, found, sizeof found), sizeof list);
    assert_memory_equal(found, list, sizeof list);
    assert_int_equal(setxattr(".", "system.posix_acl_default", list, sizeof list, 0), 0);
    EXPECT_OK(mbd_table_save(table, "plain.npy", NULL, &test_error));
    assert_true(getxattr("plain.npy", of_file, found, sizeof found) < 0 && errno == ENODATA);
    mbd_table_close(table);
}

TEST(a_read_only_file_is_not_replaced) {
    write_text("out.npy", "old");
    assert_int_equal(chmod("out.npy", 0444), 0);
    if (access("out.npy", W_OK) == 0)
        skip(); /* root may write anything */
    mbd_table *table = small_table();
    assert_int_equal(mbd_table_save(table, "out.npy", NULL, &test_error), MBD_ERROR_IO);
    assert_int_equal(test_error.system_error, EACCES);
    mbd_table_close(table);
}

/* Copies of the null and full devices, so that a fault here cannot replace the system's own. */
TEST(devices_are_written_and_never_replaced) {
    if (mknod("null.npy", S_IFCHR | 0600, makedev(1, 3)) != 0 ||
        mknod("full.npy", S_IFCHR | 0600, makedev(1, 7)) != 0 ||
        close(open("null.npy", O_WRONLY)) != 0)
        skip();
    mbd_table *table = small_table();
    assert_int_equal(mbd_table_save(table, "null.npy", NULL, &test_error), MBD_OK);
    assert_int_equal(mbd_table_save(table, "full.npy", NULL, &test_error), MBD_ERROR_IO);
    assert_int_equal(test_error.system_error, ENOSPC);
    assert_true(S_ISCHR(mode_of("null.npy")) && S_ISCHR(mode_of("full.npy")));
    mbd_table_close(table);
}

static void expect_only_the_old_file(void) {
    size_t size;
    uint8_t *bytes = read_bytes("out.npy", &size);
    assert_int_equal(size, 3);
    assert_memory_equal(bytes, "old", 3);
    free(bytes);
    assert_int_equal(count_entries("."), 1);
}

TEST(a_full_disk_spoils_nothing) {
    write_text("out.npy", "old");
    mbd_table *table = small_table();
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){130, usual.rlim_max}), 0);
    const mbd_status status = mbd_table_save(table, "out.npy", NULL, &test_error);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    EXPECT_ERROR(status, MBD_ERROR_IO, "144 bytes of out.npy");
    assert_int_equal(test_error.system_error, EFBIG);
    expect_only_the_old_file();
    mbd_table_close(table);
}

typedef struct watcher {
    int calls;
    int last_call; /* cancels here, unless it is 0 */
    uint64_t done;
    uint64_t total;
} watcher;

static bool watch(void *context, uint64_t done, uint64_t total) {
    watcher *seen = context;
    assert_in_range(done, seen->done, total);
    seen->done = done;
    seen->total = total;
    return ++seen->calls != seen->last_call;
}

TEST(long_saves_report_and_can_be_cancelled) {
    enum { ROWS = 10001, WIDTH = 250 };
    float *values = malloc(sizeof(float[ROWS][WIDTH]));
    for (int i = 0; i < ROWS * WIDTH; i++)
        values[i] = (float)i;
    mbd_table *table = wrap(mbd_matrix(values, MBD_F32, ROWS, WIDTH), NULL);
    watcher whole = {0};
    expect_round_trip(table, "out.npy", SAVE_WITH(.progress = {watch, &whole}), table);
    assert_true(whole.calls > 2 && whole.done == whole.total);

    write_text("out.npy", "old");
    watcher impatient = {.last_call = 2};
    EXPECT_ERROR(
        mbd_table_save(table, "out.npy", SAVE_WITH(.progress = {watch, &impatient}), &test_error),
        MBD_ERROR_CANCELLED, "cancelled");
    assert_int_equal(impatient.calls, 2);
    expect_only_the_old_file();
    EXPECT_ERROR(mbd_table_save(table, "out.npy", SAVE_WITH(.format = MBD_F16), &test_error),
                 MBD_ERROR_ARGUMENT, "row 262");
    expect_only_the_old_file();
    mbd_table_close(table);
    free(values);
}

static bool die(void *context, uint64_t done, uint64_t total) {
    (void)context, (void)done, (void)total;
    return raise(SIGKILL);
}

TEST(a_killed_process_leaves_nothing) {
    if (close(open(".", O_TMPFILE | O_WRONLY, 0600)) != 0)
        skip();
    write_text("out.npy", "old");
    const pid_t child = fork();
    if (child == 0)
        _exit(mbd_table_save(small_table(), "out.npy", SAVE_WITH(.progress = {die, NULL}), NULL));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
    expect_only_the_old_file();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(every_format_reopens_to_the_same_values),
        FILE_TEST(converting_on_the_way_equals_converting_first),
        FILE_TEST(scales_and_pieces_survive),
        FILE_TEST(what_a_container_cannot_hold_is_refused),
        FILE_TEST(an_input_is_refused_under_any_name),
        FILE_TEST(links_and_permissions_stay),
        FILE_TEST(a_replaced_file_keeps_its_access_control_list),
        FILE_TEST(a_read_only_file_is_not_replaced),
        FILE_TEST(devices_are_written_and_never_replaced),
        FILE_TEST(a_full_disk_spoils_nothing),
        FILE_TEST(long_saves_report_and_can_be_cancelled),
        FILE_TEST(a_killed_process_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
