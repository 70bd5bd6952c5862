/* Files that other programs wrote, with the values that those programs give. */
#include "file_support.h"

TEST(numpy_arrays) {
    static const char *const types[] = {"float32", "int64", "int8"};
    for (size_t i = 0; i < LENGTH(types); i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "public/npyio/data_%s_2x3_corder.npy", types[i]);
        expect_file_values(shared_file(name), NULL, F32S(0, 1, 2, 3, 4, 5));
        (void)snprintf(name, sizeof name, "public/npyio/data_%s_2x3_forder.npy", types[i]);
        expect_file_values(shared_file(name), NULL, F32S(0, 2, 4, 1, 3, 5));
    }
    expect_file_values(shared_file("public/npyio/data_float32_scalar_corder.npy"), NULL, F32S(42));
    expect_file_values(shared_file("public/npyio/nans_inf.npy"), NULL,
                       F32S(NAN, -INFINITY, 0, INFINITY));
}

TEST(gguf_with_wide_alignment) {
    static const char *const names[] = {"tensor1", "tensor2", "tensor3"};
    for (size_t i = 0; i < LENGTH(names); i++) {
        float values[96];
        for (size_t j = 0; j < LENGTH(values); j++)
            values[j] = (float)(100 + i);
        expect_file_values(shared_file("public/gguf/test-le-v3.gguf"),
                           OPEN_WITH(.tensor = names[i]), values, 32 * (i + 1) * sizeof *values);
    }
}

TEST(real_embeddings) {
    float row[2];
    mbd_table *table = must_open_table(shared_file("public/model2vec/float16.safetensors"), NULL);
    assert_int_equal(mbd_table_read(table, 6598, 1, MBD_F32, row, NULL), MBD_OK);
    assert_true(row[0] == -9.359375F && row[1] == -7.06640625F);
    mbd_table_close(table);

    table = must_open_table(shared_file("public/model2vec/float32.safetensors"), NULL);
    assert_int_equal(mbd_bag(table, mbd_ids32((const int32_t[]){6598, 1094}, 2), NULL, row, NULL),
                     MBD_OK);
    assert_true(fabsf(row[0] / hypotf(row[0], row[1]) + 0.3934547F) < 1e-6F);
    assert_true(fabsf(row[1] / hypotf(row[0], row[1]) + 0.9193440F) < 1e-6F);
    mbd_table_close(table);
}

static void expect_match(mbd_table *table, mbd_table *expected) {
    expect_same_values(table, expected);
    mbd_table_close(table);
    mbd_table_close(expected);
}

TEST(ggml_blocks) {
    static const char *const names[] = {"Q8_0",   "Q4_0", "Q4_1", "Q5_0", "Q5_1",
                                        "IQ4_NL", "Q4_K", "Q5_K", "Q6_K"};
    for (size_t i = 0; i < LENGTH(names); i++) {
        const mbd_open_options *options = OPEN_WITH(.tensor = names[i]);
        mbd_table *table = must_open_table(shared_file("generated/quants.gguf"), options);
        expect_match(
            table, must_open_table(shared_file("generated/quants.expected.safetensors"), options));
    }
}

TEST(fbgemm_rows) {
    const char *path = shared_file("generated/fbgemm_rowwise.safetensors");
    expect_match(
        must_open_table(path, OPEN_WITH(.tensor = "byte.packed", .format = MBD_ROWWISE_U8)),
        must_open_table(path, OPEN_WITH(.tensor = "byte.expected")));
    expect_match(
        must_open_table(path, OPEN_WITH(.tensor = "4bit.packed", .format = MBD_ROWWISE_U4)),
        must_open_table(path, OPEN_WITH(.tensor = "4bit.expected")));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numpy_arrays),    cmocka_unit_test(gguf_with_wide_alignment),
        cmocka_unit_test(real_embeddings), cmocka_unit_test(ggml_blocks),
        cmocka_unit_test(fbgemm_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
