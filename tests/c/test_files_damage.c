/* Files that are cut short, corrupted, enormous, or shrink while they are in use. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "file_support.h"
#include "files/container.h"

static const char *const samples[] = {"a.safetensors", "a.gguf", "a.npy"};

/* Each ends with a tensor's last byte, so that any cut loses something. */
static void write_samples(void) {
    write_safetensors(samples[0],
                      "{\"n\":\"[[1],[2.5]]\",\"membound.version\":\"1\","
                      "\"membound.types\":\"{\\\"n\\\":[[\\\"u8\\\"],[\\\"f32\\\"]]}\","
                      "\"membound.tensors\":\"{\\\"q\\\":{\\\"format\\\":\\\"i4\\\","
                      "\\\"shape\\\":[2,3],\\\"scale\\\":\\\"s\\\",\\\"scale_block\\\":[1,3]}}\"}",
                      TENSORS({"q", "U8", "2,2", U8S(1, 2, 3, 4)}, {"s", "F32", "2", F32S(1, 2)},
                              {"p.shard_0", "F16", "1,2", U16S(1, 2)},
                              {"p.scale", "F32", "", F32S(3)}));
    write_gguf(samples[1],
               KEYS({"general.alignment", 4, U32S(8)}, TEXT_KEY("name", "text"),
                    {"nested", 9, U32S(9, 2, 0, 8, 1, 0, 4, 0, 0x64636261, 6, 1, 0, 0)}),
               TENSORS({"blocks", "2", "2,32", NULL, 36}, {"q2", "10", "256", NULL, 84},
                       {"cube", "0", "2,1,2", F32S(1, 2, 3, 4)}));
    write_npy(samples[2], 1, "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), } \n",
              U16S(1, 2, 3, 4, 5, 6));
}

/* A read past a mapping's end mostly finds zeros. On the heap, AddressSanitizer sees it. */
static mbd_status parse_on_heap(const char *path, const uint8_t *bytes, size_t size) {
    uint8_t *copy = malloc(size + !size);
    memcpy(copy, bytes, size);
    const mbd_mapping file = {.path = path, .data = copy, .size = (int64_t)size};
    mbd_model model = {0};
    const mbd_status status = mbd_container_named(path)->read(&file, &model, NULL);
    for (size_t i = 0; status == MBD_OK && i < model.tensor_count; i++) {
        const mbd_tensor *tensor = &model.tensors[i];
        assert_true(tensor->data >= copy && tensor->info.bytes >= 0);
        assert_true(tensor->info.bytes <= copy + size - tensor->data);
    }
    mbd_model_free(&model);
    free(copy);
    return status;
}

TEST(every_cut_is_refused) {
    write_samples();
    for (size_t i = 0; i < LENGTH(samples); i++) {
        mbd_file_close(must_open_file(samples[i]));
        size_t size;
        uint8_t *bytes = read_bytes(samples[i], &size);
        while (size--) {
            assert_int_equal(parse_on_heap(samples[i], bytes, size), MBD_ERROR_CONTENT);
            assert_int_equal(truncate(samples[i], (off_t)size), 0);
            expect_refusal(samples[i], NULL, MBD_ERROR_CONTENT, size ? "truncated" : "empty");
        }
        free(bytes);
    }
}

/* Whatever still opens must be readable, and a copy of it must open too. */
static bool exercise(const char *path, const char *copy) {
    mbd_file *file;
    if (mbd_file_open(path, &file, &test_error) != MBD_OK) {
        assert_non_null(strstr(test_error.message, path));
        return false;
    }
    mbd_tensor_info tensor;
    for (size_t i = 0; mbd_file_tensor_at(file, i, &tensor); i++) {
        mbd_table *table;
        if (mbd_file_table(file, OPEN_WITH(.tensor = tensor.name), &table, NULL) != MBD_OK)
            continue;
        static double values[4096];
        const mbd_table_info *info = mbd_table_describe(table);
        if (info->rows && info->width)
            assert_int_equal(mbd_table_read(table, 0, info->rows, MBD_FORMAT_AUTO, values, NULL),
                             MBD_OK);
        mbd_table_close(table);
    }
    if (mbd_file_save(file, copy, NULL, NULL, NULL) == MBD_OK) {
        mbd_file_close(must_open_file(copy));
        assert_int_equal(unlink(copy), 0);
    }
    mbd_file_close(file);
    return true;
}

TEST(mutated_headers_never_crash) {
    enum { ROUNDS = 3000 };
    static const uint8_t telling[] = {0,    1,   2,   8,   9,   0x7f, 0x80,
                                      0xff, '0', '1', '9', '-', ',',  '"'};
    write_samples();
    for (size_t i = 0; i < LENGTH(samples); i++) {
        size_t size;
        uint8_t *original = read_bytes(samples[i], &size);
        uint8_t *bytes = malloc(size);
        const int descriptor = open(samples[i], O_WRONLY);
        int opened = 0;
        for (int round = 0; round < ROUNDS; round++) {
            memcpy(bytes, original, size);
            for (int changes = 1 + (int)random_below(3); changes > 0; changes--) {
                const size_t at = random_bits() % size;
                const size_t choice = random_bits();
                bytes[at] =
                    choice % 3 ? telling[choice / 3 % sizeof telling] : (uint8_t)(choice / 3);
            }
            (void)parse_on_heap(samples[i], bytes, size);
            assert_int_equal(pwrite(descriptor, bytes, size, 0), size);
            opened += exercise(samples[i], round % 2 ? "copy.gguf" : "copy.safetensors");
        }
        assert_in_range(opened, 1, ROUNDS - 1);
        close(descriptor);
        free(bytes);
        free(original);
    }
}

TEST(sparse_tables_reach_past_4_gib) {
    const int64_t rows = 3000000000; /* of 8 bytes: both row numbers and offsets pass 2^31 */
    const size_t size = (size_t)rows * 8;
    write_safetensors(samples[0], NULL, TENSORS({"t", "F32", "3000000000,2", NULL, size}));
    write_gguf(samples[1], NULL, TENSORS({"t", "0", "3000000000,2", NULL, size}));
    write_npy(samples[2], 1, "{'descr':'<f4','fortran_order':False,'shape':(3000000000,2)}\n", NULL,
              size);
    for (size_t i = 0; i < LENGTH(samples); i++) {
        const int descriptor = open(samples[i], O_WRONLY);
        assert_true(lseek(descriptor, -8, SEEK_END) > 0);
        assert_int_equal(write(descriptor, F32S(5, 6)), 8);
        close(descriptor);
        mbd_table *table = must_open_table(samples[i], NULL);
        const int64_t ids[] = {rows - 1, (rows - 1) % (1 << 29)};
        float out[4];
        assert_int_equal(mbd_gather(table, mbd_ids64(ids, 2), NULL, out, NULL), MBD_OK);
        assert_memory_equal(out, ((const float[]){5, 6, 0, 0}), sizeof out);
        mbd_table_close(table);
    }
}

TEST(open_models_hold_no_descriptor) {
    write_samples();
    const int before = count_entries("/proc/self/fd");
    mbd_file *file = must_open_file(samples[0]);
    assert_int_equal(count_entries("/proc/self/fd"), before);
    mbd_file_close(file);
}

enum { ROWS = 65536, PASSED = 42 };

static mbd_table *open_long_table(const char *path) {
    write_safetensors(path, NULL, TENSORS({"t", "F32", "65536,4", NULL, (size_t)ROWS * 16}));
    return must_open_table(path, NULL);
}

TEST(a_cut_inside_the_last_page_is_found_by_looking) {
    mbd_table *table = open_long_table(samples[0]);
    assert_int_equal(mbd_table_check_files(table, NULL), MBD_OK);
    mbd_file *file = must_open_file(samples[0]);
    size_t size;
    free(read_bytes(samples[0], &size));
    assert_int_equal(truncate(samples[0], (off_t)size - 1), 0);
    EXPECT_ERROR(mbd_table_check_files(table, &test_error), MBD_ERROR_IO, "shrank from");
    EXPECT_ERROR(mbd_table_save(table, "b.npy", NULL, &test_error), MBD_ERROR_IO, "shrank");
    EXPECT_ERROR(mbd_file_save(file, "b.npy", NULL, NULL, &test_error), MBD_ERROR_IO, "shrank");
    assert_int_equal(count_entries("."), 1);

    /* The table keeps the old file's bytes when another takes its name. */
    mbd_table *kept = open_long_table("old.safetensors");
    assert_int_equal(rename(samples[0], "old.safetensors"), 0);
    assert_int_equal(mbd_table_check_files(kept, NULL), MBD_OK);
    mbd_table_close(kept);
    mbd_table_close(table);
    mbd_file_close(file);
}

/* The guard cannot be removed, and cmocka has a handler of its own, so each case gets a process. */
static int status_of_child(bool (*run)(void), const struct sigaction *earlier) {
    (void)fflush(NULL);
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        const bool ready = sigaction(SIGBUS, earlier, NULL) == 0 &&
                           mbd_guard_mapped_files(NULL) == MBD_OK &&
                           mbd_guard_mapped_files(NULL) == MBD_OK;
        _exit(ready && run() ? PASSED : 1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static bool read_past_the_cut(void) {
    mbd_table *table = open_long_table(samples[0]);
    mbd_table *other = open_long_table("other.safetensors");
    static int32_t ids[ROWS];
    static float out[ROWS * 4];
    for (int i = 0; i < ROWS; i++)
        ids[i] = ROWS - 1 - i;
    return truncate(samples[0], 1000) == 0 && mbd_set_threads(2, NULL) == MBD_OK &&
           mbd_gather(table, mbd_ids32(ids, ROWS), NULL, out, &test_error) == MBD_ERROR_IO &&
           strstr(test_error.message, "a.safetensors shrank") &&
           mbd_table_read(table, 0, 1, MBD_F32, out, NULL) == MBD_ERROR_IO &&
           mbd_gemv(table, mbd_vectors_f32(out, 1, 4), NULL, out + 4, NULL) == MBD_ERROR_IO &&
           mbd_table_save(table, "b.npy", NULL, NULL) == MBD_ERROR_IO && count_entries(".") == 2 &&
           mbd_gather(other, mbd_ids32(ids, ROWS), NULL, out, NULL) == MBD_OK;
}

TEST(the_guard_turns_a_fault_into_an_error) {
    assert_int_equal(status_of_child(read_past_the_cut, &(struct sigaction){.sa_handler = SIG_DFL}),
                     PASSED);
}

/* The mapping will often take the place of the table that has just been closed. */
static bool fault_elsewhere(void) {
    mbd_table_close(open_long_table(samples[0]));
    const int descriptor = open(samples[0], O_RDWR);
    const size_t size = (size_t)lseek(descriptor, 0, SEEK_END);
    const volatile char *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0);
    return ftruncate(descriptor, 0) == 0 && bytes[0] == 1;
}

static bool send_signal(void) {
    return raise(SIGBUS) == 0;
}

static void leave(int number) {
    _exit(number == SIGBUS ? PASSED + 1 : 1);
}

static void leave_with_info(int number, siginfo_t *info, void *context) {
    _exit(number == SIGBUS && info->si_code == BUS_ADRERR && context ? PASSED + 2 : 1);
}

static void do_nothing(int number) {
    (void)number;
}

TEST(other_faults_go_where_they_went_before) {
    static const struct {
        bool (*run)(void);
        struct sigaction earlier;
        int status;
    } cases[] = {
        {fault_elsewhere, {.sa_handler = SIG_DFL}, -SIGBUS},
        {fault_elsewhere, {.sa_handler = SIG_IGN}, -SIGBUS},
        {fault_elsewhere, {.sa_handler = leave}, PASSED + 1},
        {fault_elsewhere, {.sa_sigaction = leave_with_info, .sa_flags = SA_SIGINFO}, PASSED + 2},
        {fault_elsewhere, {.sa_handler = do_nothing, .sa_flags = (int)SA_RESETHAND}, -SIGBUS},
        {send_signal, {.sa_handler = SIG_DFL}, -SIGBUS},
        {send_signal, {.sa_handler = SIG_IGN}, PASSED},
        {send_signal, {.sa_handler = do_nothing}, PASSED},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_int_equal(status_of_child(cases[i].run, &cases[i].earlier), cases[i].status);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(the_guard_turns_a_fault_into_an_error),
        FILE_TEST(other_faults_go_where_they_went_before),
        FILE_TEST(a_cut_inside_the_last_page_is_found_by_looking),
        FILE_TEST(every_cut_is_refused),
        FILE_TEST(mutated_headers_never_crash),
        FILE_TEST(sparse_tables_reach_past_4_gib),
        FILE_TEST(open_models_hold_no_descriptor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
