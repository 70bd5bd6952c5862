/* Arrays that are written a part at a time. */
#include "file_support.h"

static const float values[] = {1, 2, 3, 4, 5, 6};

static mbd_array_writer *start(const char *path) {
    mbd_array_writer *writer = NULL;
    EXPECT_OK(
        mbd_array_writer_open(path, MBD_F32, 2, (int64_t[]){3, 2}, NULL, &writer, &test_error));
    EXPECT_OK(mbd_array_writer_add(writer, values, 1, &test_error));
    return writer;
}

TEST(parts_make_a_whole_in_each_container) {
    const char *const paths[] = {"a.npy", "a.safetensors", "a.gguf"};
    for (size_t i = 0; i < LENGTH(paths); i++) {
        mbd_array_writer *writer = start(paths[i]);
        EXPECT_ERROR(mbd_array_writer_add(writer, values, 6, &test_error), MBD_ERROR_ARGUMENT,
                     "room for 5");
        EXPECT_OK(mbd_array_writer_add(writer, values + 1, 5, &test_error));
        EXPECT_OK(mbd_array_writer_finish(writer, &test_error));
        expect_file_values(paths[i], NULL, values, sizeof values);
    }
}

TEST(an_unfinished_array_leaves_no_file) {
    mbd_array_writer_discard(start("a.npy"));
    EXPECT_ERROR(mbd_array_writer_finish(start("a.npy"), &test_error), MBD_ERROR_ARGUMENT,
                 "last 5");
    mbd_array_writer *writer = NULL;
    EXPECT_ERROR(
        mbd_array_writer_open("a.npy", MBD_F32, 1, (int64_t[]){-1}, NULL, &writer, &test_error),
        MBD_ERROR_ARGUMENT, "shape [-1]");
    EXPECT_ERROR(
        mbd_array_writer_open("a.gguf", MBD_Q4_0, 1, (int64_t[]){32}, NULL, &writer, &test_error),
        MBD_ERROR_ARGUMENT, "plain");
    assert_int_equal(count_entries("."), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(parts_make_a_whole_in_each_container),
        FILE_TEST(an_unfinished_array_leaves_no_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
