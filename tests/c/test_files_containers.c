/* Reading single safetensors, GGUF and .npy files, sound and unsound. */
#include <errno.h>
#include <sys/stat.h>

#include "file_support.h"

static void patch(const char *path, size_t offset, const void *data, size_t length) {
    size_t size;
    uint8_t *bytes = read_bytes(path, &size);
    memcpy(bytes + offset, data, length);
    write_bytes(path, bytes, size);
    free(bytes);
}

TEST(safetensors_data_may_start_anywhere) {
    for (int length = 57; length < 65; length++) {
        char header[80];
        (void)snprintf(header, sizeof header, "%-*s", length,
                       "{\"t\":{\"dtype\":\"F32\",\"shape\":[2,2],\"data_offsets\":[0,16]}}");
        assert_int_equal(strlen(header), length);
        write_safetensors_header("a.safetensors", header, F32S(1, 2, 3, -4.5F));
        expect_file_values("a.safetensors", NULL, F32S(1, 2, 3, -4.5F));
    }
}

TEST(safetensors_types_and_shapes) {
    const char *path = "a.safetensors";
    write_safetensors(path, "{\"format\":\"pt\"}",
                      TENSORS({"one", "F32", "", F32S(42)}, {"none", "F32", "0,3", NULL, 0},
                              {"mask", "BOOL", "3", U8S(1, 0, 1)},
                              {"cube", "BF16", "2,1,2", U16S(0x3f80, 0x4000, 0x4040, 0xc080)},
                              {"e4m3", "F8_E4M3", "1,7", U8S(0, 1, 0x38, 0x7e, 0x7f, 0x80, 0xff)},
                              {"e8m0", "F8_E8M0", "4", U8S(0, 127, 134, 255)},
                              {"nibbles", "F4", "2,2", U8S(1, 2)}));
    expect_file_values(path, OPEN_WITH(.tensor = "one"), F32S(42));
    expect_file_values(path, OPEN_WITH(.tensor = "none"), NULL, 0);
    expect_file_values(path, OPEN_WITH(.tensor = "mask"), F32S(1, 0, 1));
    expect_file_values(path, OPEN_WITH(.tensor = "cube"), F32S(1, 2, 3, -4));
    expect_file_values(path, OPEN_WITH(.tensor = "e4m3"),
                       F32S(0, 0x1p-9F, 1, 448, NAN, -0.0F, NAN));
    expect_file_values(path, OPEN_WITH(.tensor = "e8m0"), F32S(0x1p-127F, 1, 128, NAN));
    expect_refusal(path, OPEN_WITH(.tensor = "nibbles"), MBD_ERROR_UNSUPPORTED, "stored as F4");

    mbd_file *file = must_open_file(path);
    assert_string_equal(mbd_file_container(file), "safetensors");
    assert_string_equal(listed_metadata(file, "format"), "pt");
    const mbd_tensor_info cube = listed_tensor(file, "cube");
    assert_true(cube.format == MBD_BF16 && cube.rank == 3 && cube.shape[2] == 2 && cube.bytes == 8);
    assert_string_equal(cube.path, path);
    assert_string_equal(listed_tensor(file, "mask").stored_type, "BOOL");
    assert_int_equal(listed_tensor(file, "nibbles").format, MBD_FORMAT_AUTO);

    mbd_table *table;
    assert_int_equal(mbd_file_table(file, OPEN_WITH(.tensor = "cube"), &table, NULL), MBD_OK);
    mbd_file_close(file);
    assert_int_equal(mbd_table_describe(table)->width, 2);
    expect_table_values(table, F32S(1, 2, 3, -4));
    mbd_table_close(table);
}

TEST(safetensors_headers_may_be_any_json) {
    write_safetensors_header(
        "a.safetensors",
        "{ \"__metadata__\" : null ,\r\n\t\"\\u00e9\\\"\" : {\"data_offsets\": [ 0 , 8 ], \"new\": "
        "[{\"a\":-1.5e3,\"b\":[]},NaN,true,\"]\",{}], \"sh\\u0061pe\":[2],\"dtype\":\"F32\"} }",
        F32S(1, 2));
    expect_file_values("a.safetensors", OPEN_WITH(.tensor = "\xc3\xa9\""), F32S(1, 2));
}

#define ENTRY(name, shape, offsets) \
    "\"" name "\":{\"dtype\":\"F32\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

TEST(safetensors_headers_that_lie) {
    static const struct {
        const char *header;
        const char *words;
    } cases[] = {
        {"{" ENTRY("a", "2", "0,8") "," ENTRY("a", "2", "8,16") "}", "duplicate"},
        {"{" ENTRY("a", "3", "0,12") "," ENTRY("b", "2", "8,16") "}", "'a' and 'b' overlap"},
        {"{" ENTRY("a", "1", "0,4") "," ENTRY("b", "2", "8,16") "}", "4 bytes before tensor 'b'"},
        {"{" ENTRY("a", "3", "0,12") "}", "the last 4 bytes"},
        {"{" ENTRY("a", "5", "0,16") "}", "takes 20 bytes, but its data_offsets span 16"},
        {"{" ENTRY("a", "5", "0,20") "}", "truncated"},
        {"{" ENTRY("a", "4", "16,0") "}", "data_offsets"},
        {"{" ENTRY("a", "4", "-16,0") "}", "data_offsets"},
        {"{" ENTRY("a", "4", "0,16,16") "}", "data_offsets"},
        {"{" ENTRY("a", "-4", "0,16") "}", "shape"},
        {"{" ENTRY("a", "4.0", "0,16") "}", "shape"},
        {"{" ENTRY("a", "4611686018427387905,4", "0,16") "}", "overflows"},
        {"{" ENTRY("a", "0,4294967296,4294967296", "0,0") "}", "overflows"},
        {"{" ENTRY("a", "4", "0,18446744073709551632") "}", "data_offsets"},
        {"{" ENTRY("a", "04", "0,16") "}", "not valid JSON at its byte 29: this is no value"},
        {"{" ENTRY("a", "4,", "0,16") "}", "not valid JSON"},
        {"{" ENTRY("a", "2 2", "0,16") "}", "a comma"},
        {"{" ENTRY("a", "4", "0,16") ",}", "a name in double quotes"},
        {"{" ENTRY("a", "4", "0,16") "}}", "more follows"},
        {"{" ENTRY("a", "4", "0,16"), "ends too soon"},
        {"{" ENTRY("\xff", "4", "0,16") "}", "not UTF-8"},
        {"{" ENTRY("\\ud800", "4", "0,16") "}", "a wrong escape"},
        {"{" ENTRY("a\\u0000b", "4", "0,16") "}", "NUL"},
        {"{\"a\\\"", "never ends"},
        {"{\"a\":{\"dtype\":\"F32\\u0000\"}}", "no dtype"},
        {"{\"a\":{\"shape\":[4],\"shape\":[2,2]}}", "duplicate key 'shape'"},
        {"{\"__metadata__\":null,\"__metadata__\":{}}", "duplicate key"},
        {"{\"a\":7}", "tensor 'a': it has no dtype"},
        {"{\"__metadata__\":{\"n\":1}}", "'n' is not a string"},
        {"[]", "not a JSON object"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        write_safetensors_header("a.safetensors", cases[i].header, F32S(1, 2, 3, 4));
        expect_refusal("a.safetensors", NULL, MBD_ERROR_CONTENT, cases[i].words);
    }
    write_safetensors("a.safetensors", NULL,
                      TENSORS({"a", "F32", "1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1", F32S(1)}));
    expect_refusal("a.safetensors", NULL, MBD_ERROR_UNSUPPORTED, "17 axes");
    patch("a.safetensors", 0, VALUES_OF(uint64_t, UINT64_MAX));
    expect_refusal("a.safetensors", NULL, MBD_ERROR_CONTENT, "claims 18446744073709551615 bytes");
    write_safetensors_header("a.safetensors", "{}", NULL, 200000000);
    expect_refusal("a.safetensors", NULL, MBD_ERROR_CONTENT, "belong to no tensor");
    write_safetensors_header("a.safetensors", "{}", NULL, 0);
    expect_refusal("a.safetensors", NULL, MBD_ERROR_NOT_FOUND, "holds no tensors");

    static char deep[100000] = "{\"a\":";
    memset(deep + 5, '[', sizeof deep - 6);
    write_safetensors_header("a.safetensors", deep, NULL, 0);
    expect_refusal("a.safetensors", NULL, MBD_ERROR_CONTENT, "depth");
}

TEST(raw_bytes_take_a_format) {
    write_safetensors(
        "a.safetensors", NULL,
        TENSORS({"t", "U8", "1,12", U8S(0, 1, 2, 255, 0, 0, 0x80, 0x3f, 0, 0, 0, 0)}));
    expect_file_values("a.safetensors", OPEN_WITH(.format = MBD_ROWWISE_U8), F32S(0, 1, 2, 255));
    expect_refusal("a.safetensors", OPEN_WITH(.format = MBD_Q8_0), MBD_ERROR_ARGUMENT,
                   "tensor 't'");
}

TEST(gguf_tensors_and_metadata) {
    uint8_t block[34] = {0x00, 0x38}; /* d = 0.5 */
    float decoded[32];
    for (int i = 0; i < 32; i++) {
        block[2 + i] = (uint8_t)(i - 16);
        decoded[i] = 0.5F * (float)(i - 16);
    }
    static const uint8_t many[12 + 100] = {0, 0, 0, 0, 100};
    write_gguf("a.gguf",
               KEYS({"general.alignment", 4, U32S(128)}, TEXT_KEY("name", "caf\xc3\xa9"),
                    {"small", 1, U8S(0xfe)}, {"epsilon", 6, F32S(0.1F)}, {"flag", 7, U8S(1)},
                    {"huge", 10, VALUES_OF(uint64_t, UINT64_MAX)}, {"list", 9, U32S(5, 2, 0, 7, 8)},
                    {"many", 9, many, sizeof many}),
               TENSORS({"matrix", "0", "3,2", F32S(1, 2, 3, 4, 5, 6)},
                       {"line", "8", "32", block, sizeof block}, {"q2", "10", "2,256", NULL, 168},
                       {"future", "99", "7", NULL, 100}, {"last", "26", "1", U32S(9)}));
    mbd_file *file = must_open_file("a.gguf");
    assert_string_equal(mbd_file_container(file), "gguf");
    static const char *const shown[][2] = {{"name", "caf\xc3\xa9"},
                                           {"small", "-2"},
                                           {"epsilon", "0.1"},
                                           {"flag", "true"},
                                           {"huge", "18446744073709551615"},
                                           {"list", "[7, 8]"},
                                           {"many", "[100 x u8]"}};
    for (size_t i = 0; i < LENGTH(shown); i++)
        assert_string_equal(listed_metadata(file, shown[i][0]), shown[i][1]);
    assert_int_equal(listed_tensor(file, "matrix").shape[0], 3);
    assert_int_equal(listed_tensor(file, "q2").bytes, 168);
    assert_int_equal(listed_tensor(file, "future").bytes, 128);
    mbd_file_close(file);

    expect_file_values("a.gguf", OPEN_WITH(.tensor = "matrix"), F32S(1, 2, 3, 4, 5, 6));
    expect_file_values("a.gguf", OPEN_WITH(.tensor = "last"), F32S(9));
    mbd_table *line = must_open_table("a.gguf", OPEN_WITH(.tensor = "line"));
    assert_int_equal(mbd_table_describe(line)->rows, 1);
    expect_table_values(line, decoded, sizeof decoded);
    mbd_table_close(line);
    expect_refusal("a.gguf", OPEN_WITH(.tensor = "q2"), MBD_ERROR_UNSUPPORTED, "stored as Q2_K");
    expect_refusal("a.gguf", OPEN_WITH(.tensor = "future"), MBD_ERROR_UNSUPPORTED, "type 99");
}

TEST(gguf_headers_that_lie) {
    /* After 24 bytes come two records of 33: length 8, name 1, rank 4, size 8, type 4, offset 8. */
    const struct {
        size_t offset;
        const void *data;
        size_t size;
        mbd_status status;
        const char *words;
    } cases[] = {
        {0, "GGML", 4, MBD_ERROR_CONTENT, "magic"},
        {4, U32S(1), MBD_ERROR_UNSUPPORTED, "version 1"},
        {4, U32S(4), MBD_ERROR_UNSUPPORTED, "version 4"},
        {4, U8S(0, 0, 0, 3), MBD_ERROR_UNSUPPORTED, "big-endian"},
        {8, U32S(0, 1), MBD_ERROR_CONTENT, "claims 4294967296 tensors"},
        {8, U32S(1000000), MBD_ERROR_CONTENT, "truncated"},
        {16, U32S(~0U, ~0U), MBD_ERROR_CONTENT, "18446744073709551615 keys"},
        {24, U32S(~0U, ~0U), MBD_ERROR_CONTENT, "truncated"},
        {32, "b", 1, MBD_ERROR_CONTENT, "duplicate tensor name 'b'"},
        {32, "", 1, MBD_ERROR_CONTENT, "NUL"},
        {33, U32S(17), MBD_ERROR_CONTENT, "17 axes"},
        {37, U32S(9), MBD_ERROR_CONTENT, "'a' and 'b' overlap"},
        {37, U32S(0, 1U << 30), MBD_ERROR_CONTENT, "overflows"},
        {37, U32S(0, 1U << 31), MBD_ERROR_CONTENT, "overflows"},
        {45, U32S(8), MBD_ERROR_CONTENT, "Q8_0 comes in blocks of 32"},
        {49, U32S(4), MBD_ERROR_CONTENT, "offset 4, not a multiple of 32"},
        {82, U32S(64), MBD_ERROR_CONTENT, "truncated"},
        {82, U32S(~31U, ~0U), MBD_ERROR_CONTENT, "offset is 18446744073709551584"},
    };
    const raw_tensor *tensors = TENSORS({"a", "0", "2", F32S(1, 2)}, {"b", "0", "1", F32S(3)});
    for (size_t i = 0; i < LENGTH(cases); i++) {
        write_gguf("a.gguf", NULL, tensors);
        patch("a.gguf", cases[i].offset, cases[i].data, cases[i].size);
        expect_refusal("a.gguf", NULL, cases[i].status, cases[i].words);
    }
    write_gguf("a.gguf", NULL, tensors);
    patch("a.gguf", 4, U32S(2));
    expect_file_values("a.gguf", OPEN_WITH(.tensor = "b"), F32S(3));

    write_gguf("a.gguf", NULL, TENSORS({"a", "0", "0,4611686018427387904", NULL, 0}));
    expect_refusal("a.gguf", NULL, MBD_ERROR_CONTENT, "overflows");

    uint32_t nested[3 * 40] = {0};
    for (size_t level = 0; level < 39; level++)
        memcpy(&nested[3 * level], U32S(9, 1, 0));
    const struct {
        const raw_key *keys;
        const char *words;
    } keys[] = {
        {KEYS({"general.alignment", 4, U32S(0)}), "general.alignment is '0'"},
        {KEYS({"general.alignment", 4, U32S(12)}), "general.alignment is '12'"},
        {KEYS({"k", 13, U32S(0)}), "metadata 'k': 13 is not a type"},
        {KEYS({"k", 9, U32S(10, 1, 1U << 29)}), "truncated"},
        {KEYS({"k", 9, U32S(8, ~0U, ~0U)}), "truncated"},
        {KEYS({"k", 9, nested, sizeof nested}), "nested more than 16"},
        {KEYS({"k", 0, U8S(1)}, {"k", 0, U8S(1)}), "duplicate metadata key 'k'"},
    };
    for (size_t i = 0; i < LENGTH(keys); i++) {
        write_gguf("a.gguf", keys[i].keys, tensors);
        expect_refusal("a.gguf", NULL, MBD_ERROR_CONTENT, keys[i].words);
    }
}

#define NPY(descr, order, shape) \
    "{'descr': " descr ", 'fortran_order': " order ", 'shape': " shape ", }  \n"

TEST(npy_headers_as_writers_make_them) {
    static const char *const headers[] = {
        NPY("'<f4'", "False", "(2, 3)"),
        NPY("u'<f4'", "False", "(2L, 3L)"),
        NPY("'=f4'", "False", "(6,)"),
        NPY("'f4'", "True", "(6)"),
        "{\"shape\":(1,2,3,),\"fortran_order\":False,\"descr\":\"<f4\"}",
    };
    for (size_t i = 0; i < LENGTH(headers); i++)
        for (int version = 1; version <= 3; version++) {
            write_npy("a.npy", version, headers[i], F32S(1, 2, 3, 4, 5, 6));
            expect_file_values("a.npy", NULL, F32S(1, 2, 3, 4, 5, 6));
        }
    write_npy("a.npy", 1, NPY("'>i2'", "True", "(2, 2, 2)"),
              U8S(0, 0, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 1, 0, 0xff, 0xfe));
    expect_file_values("a.npy", NULL, F32S(0, 4, 2, 256, 1, 5, 3, -2));
    write_npy("a.npy", 1, NPY("'|b1'", "False", "()"), U8S(1));
    expect_file_values("a.npy", NULL, F32S(1));
    write_npy("a.npy", 1, NPY("'<V2'", "False", "(1, 2)"), U16S(0x3f80, 0xc000));
    expect_refusal("a.npy", NULL, MBD_ERROR_UNSUPPORTED, "name their format");
    expect_file_values("a.npy", OPEN_WITH(.format = MBD_BF16), F32S(1, -2));
}

TEST(npy_files_that_are_refused) {
    static const struct {
        const char *header;
        mbd_status status;
        const char *words;
    } cases[] = {
        {NPY("'|O'", "False", "(2,)"), MBD_ERROR_UNSUPPORTED, "pickled"},
        {NPY("[('x', '<f4')]", "False", "(2,)"), MBD_ERROR_UNSUPPORTED, "structured"},
        {NPY("'<c8'", "False", "(1,)"), MBD_ERROR_UNSUPPORTED, "stored as <c8"},
        {NPY("''", "False", "(1,)"), MBD_ERROR_CONTENT, "not a NumPy type"},
        {NPY("'<f4'", "False", "(3,)"), MBD_ERROR_CONTENT, "takes 12 bytes, but only 8"},
        {NPY("'<f4'", "False", "(-2,)"), MBD_ERROR_CONTENT, "malformed at \"-2"},
        {NPY("'<f4'", "False", "(1 2)"), MBD_ERROR_CONTENT, "malformed"},
        {NPY("'<f4'", "Maybe", "(2,)"), MBD_ERROR_CONTENT, "malformed at \"Maybe"},
        {NPY("'<f4'", "False", "(99999999999999999999,)"), MBD_ERROR_CONTENT, "malformed"},
        {NPY("'<f4'", "False", "(4611686018427387906,)"), MBD_ERROR_CONTENT, "overflows"},
        {NPY("'<f4'", "False", "(0, 4611686018427387904)"), MBD_ERROR_CONTENT, "overflows"},
        {"{'descr': '<f4', 'shape': (2,)}\n", MBD_ERROR_CONTENT, "lacks"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': ()} ", MBD_ERROR_CONTENT, "not end"},
        {"", MBD_ERROR_CONTENT, "malformed"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        write_npy("a.npy", 1, cases[i].header, F32S(1, 2));
        expect_refusal("a.npy", NULL, cases[i].status, cases[i].words);
    }
    write_npy("a.npy", 4, NPY("'<f4'", "False", "(2,)"), F32S(1, 2));
    expect_refusal("a.npy", NULL, MBD_ERROR_UNSUPPORTED, "version 4.0");
}

TEST(content_decides_the_container) {
    write_gguf("blob", NULL, TENSORS({"t", "0", "1", F32S(1)}));
    expect_file_values("blob", NULL, F32S(1));
    write_npy("wrong.gguf", 1, NPY("'<f4'", "False", "(1,)"), F32S(2));
    expect_file_values("wrong.gguf", NULL, F32S(2));
    /* These lengths make the file start like JSON and like a pickle. */
    static const int lengths[] = {'{', 0x0280};
    for (size_t i = 0; i < LENGTH(lengths); i++) {
        char header[1024];
        (void)snprintf(header, sizeof header, "%-*s", lengths[i], "{" ENTRY("t", "1", "0,4") "}");
        write_safetensors_header("blob", header, F32S(3));
        expect_file_values("blob", NULL, F32S(3));
    }
}

TEST(other_files_get_advice) {
    static const char *const cases[][3] = {
        {"a.safetensors", "", "a.safetensors is empty"},
        {"a.safetensors", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
        {"a.gguf", "<!DOCTYPE html>", "web page"},
        {"a.bin", "PK\3\4..........................archive/data.pkl", "PyTorch"},
        {"a.pt", "\x80\2\x8a\n", "PyTorch"},
        {"a.npz", "PK\3\4..........................arr_0.npy", "unzip"},
        {"config.json", "{\"vocab_size\": 7}", "no weight_map"},
        {"notes", "plain text", "not a safetensors, GGUF or .npy file"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        write_text(cases[i][0], cases[i][1]);
        expect_refusal(cases[i][0], NULL, MBD_ERROR_CONTENT, cases[i][2]);
    }
    assert_int_equal(mkfifo("pipe.npy", 0600), 0);
    expect_refusal("pipe.npy", NULL, MBD_ERROR_IO, "is a pipe");
    mbd_file *file;
    EXPECT_ERROR(mbd_file_open("absent\n", &file, &test_error), MBD_ERROR_IO, "absent\\x0a");
    assert_int_equal(test_error.system_error, ENOENT);
    expect_refusal(NULL, NULL, MBD_ERROR_ARGUMENT, "path is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(safetensors_data_may_start_anywhere),
        FILE_TEST(safetensors_types_and_shapes),
        FILE_TEST(safetensors_headers_may_be_any_json),
        FILE_TEST(safetensors_headers_that_lie),
        FILE_TEST(raw_bytes_take_a_format),
        FILE_TEST(gguf_tensors_and_metadata),
        FILE_TEST(gguf_headers_that_lie),
        FILE_TEST(npy_headers_as_writers_make_them),
        FILE_TEST(npy_files_that_are_refused),
        FILE_TEST(content_decides_the_container),
        FILE_TEST(other_files_get_advice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
