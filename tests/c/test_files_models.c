/* Tables that are more than one tensor, and models that are more than one file. */
#include <sys/stat.h>
#include <unistd.h>

#include "file_support.h"

#define PATH "a.safetensors"
#define FP8_ONE 0x38
#define FP8_TWO 0x40

TEST(scales_apply_unasked) {
    static const char *const names[][2] = {
        {"x.weight", "x.weight_scale"},
        {"x.weight", "x.weight_scale_inv"},
        {"x.weight", "x.scale"},
        {"weight", "weight_scale"},
        {"weight", "scale"},
        {"table", "table.scale"},
        {"table", "table_scale"},
    };
    for (size_t i = 0; i < LENGTH(names); i++) {
        write_safetensors(PATH, NULL,
                          TENSORS({names[i][1], "BF16", "1", U16S(0x3f00)},
                                  {names[i][0], "F8_E4M3", "1,2", U8S(FP8_ONE, FP8_TWO)}));
        expect_file_values(PATH, NULL, F32S(0.5F, 1));
        expect_file_values(PATH, OPEN_WITH(.scale = ""), F32S(1, 2));
        expect_file_values(PATH, OPEN_WITH(.tensor = names[i][1]), F32S(0.5F));
        mbd_file *file = must_open_file(PATH);
        assert_string_equal(listed_tensor(file, names[i][0]).scale, names[i][1]);
        assert_null(listed_tensor(file, names[i][1]).scale);
        mbd_file_close(file);
    }
}

TEST(scales_come_in_every_shape) {
    const raw_tensor weight = {"x.weight", "I8", "2,4", U8S(1, 2, 3, 4, 5, 6, 7, 0xff)};
    write_safetensors(PATH, NULL, TENSORS(weight, {"x.scale", "F32", "", F32S(2)}));
    expect_file_values(PATH, NULL, F32S(2, 4, 6, 8, 10, 12, 14, -2));
    write_safetensors(PATH, NULL, TENSORS(weight, {"x.scale", "F32", "2,1", F32S(1, 10)}));
    expect_file_values(PATH, NULL, F32S(1, 2, 3, 4, 50, 60, 70, -10));
    write_safetensors(PATH, NULL, TENSORS(weight, {"x.scale", "F32", "2,2", F32S(1, 2, 3, 4)}));
    expect_file_values(PATH, NULL, F32S(1, 2, 6, 8, 15, 18, 28, -4));
    write_safetensors(PATH, NULL, TENSORS(weight, {"x.scale", "F32", "3,1", F32S(1, 2, 3)}));
    expect_refusal(PATH, NULL, MBD_ERROR_ARGUMENT, "its scale 'x.scale'");

    write_safetensors(PATH, NULL, TENSORS(weight, {"factors", "F32", "2", F32S(1, 10)}));
    expect_file_values(PATH, OPEN_WITH(.scale = "factors"), F32S(1, 2, 3, 4, 50, 60, 70, -10));
    expect_refusal(PATH, OPEN_WITH(.tensor = "x.weight", .scale = "factor"), MBD_ERROR_NOT_FOUND,
                   "nearest: 'factors'");

    write_safetensors(
        PATH, NULL,
        TENSORS(weight, {"x.scale", "F32", "", F32S(2)}, {"x.weight_scale", "F32", "", F32S(1)}));
    expect_refusal(PATH, NULL, MBD_ERROR_CONTENT, "both 'x.weight_scale' and 'x.scale'");
    expect_file_values(PATH, OPEN_WITH(.scale = "x.scale"), F32S(2, 4, 6, 8, 10, 12, 14, -2));
}

TEST(bytes_beside_fp8_are_exponents) {
    const raw_tensor scale = {"x.scale", "U8", "1,2", U8S(126, 129)};
    write_safetensors(PATH, NULL,
                      TENSORS({"x.weight", "F8_E4M3", "1,2", U8S(FP8_ONE, FP8_TWO)}, scale));
    expect_file_values(PATH, NULL, F32S(0.5F, 8));
    write_safetensors(PATH, NULL, TENSORS({"x.weight", "U8", "1,2", U8S(FP8_ONE, FP8_TWO)}, scale));
    expect_file_values(PATH, OPEN_WITH(.format = MBD_FP8_E4M3), F32S(0.5F, 8));
    write_safetensors(PATH, NULL, TENSORS({"x.weight", "I8", "1,32", NULL, 32}, scale));
    expect_refusal(PATH, NULL, MBD_ERROR_UNSUPPORTED, "MXFP4");
}

TEST(scales_of_stacked_matrices) {
    const raw_tensor experts = {"w", "I8", "1,4,2", U8S(1, 1, 1, 1, 1, 1, 1, 1)};
    write_safetensors(PATH, NULL, TENSORS(experts, {"w_scale", "F32", "1,4,1", F32S(1, 2, 3, 4)}));
    expect_file_values(PATH, NULL, F32S(1, 1, 2, 2, 3, 3, 4, 4));
    write_safetensors(PATH, NULL, TENSORS(experts, {"w_scale", "F32", "1,2,2", F32S(1, 2, 3, 4)}));
    expect_refusal(PATH, NULL, MBD_ERROR_ARGUMENT, "does not fit");
}

TEST(config_settles_the_tile) {
    /* Two scales over six columns could cover three each, or four and two. */
    write_safetensors(PATH, NULL,
                      TENSORS({"x.weight", "I8", "1,6", U8S(1, 1, 1, 1, 1, 1)},
                              {"x.weight_scale_inv", "F32", "1,2", F32S(2, 3)}));
    write_text("config.json", "{\"quantization_config\": {\"weight_block_size\": [4, 4]}}");
    expect_file_values(PATH, NULL, F32S(2, 2, 2, 2, 3, 3));
    expect_file_values(PATH, OPEN_WITH(.scale_block = {1, 5}), F32S(2, 2, 2, 2, 2, 3));

    mbd_file *file = must_open_file(PATH);
    assert_int_equal(mbd_file_save(file, "copy.safetensors", NULL, NULL, NULL), MBD_OK);
    mbd_file_close(file);
    write_text("config.json", "{\"quantization_config\": {\"weight_block_size\": [128, 128]}}");
    expect_file_values(PATH, NULL, F32S(2, 2, 2, 3, 3, 3));
    expect_file_values("copy.safetensors", NULL, F32S(2, 2, 2, 2, 3, 3));
}

TEST(other_quantisations_are_refused_by_name) {
    static const char *const names[][2] = {
        {"x.qweight", "x.qzeros"},
        {"x.qweight", "x.g_idx"},
        {"x.weight", "x.biases"},
        {"x.weight", "x.scales"},
        {"x.weight", "x.weight_zero_point"},
        {"x.weight", "x.weight_scale_2"},
        {"x.weight", "x.SCB"},
        {"x.weight", "x.weight.absmax"},
        {"x.weight", "x.weight.quant_state.bitsandbytes__nf4"},
        {"x.up_blocks", "x.up_scales"},
    };
    for (size_t i = 0; i < LENGTH(names); i++) {
        write_safetensors(
            PATH, NULL,
            TENSORS({names[i][0], "U8", "1,2", U8S(1, 2)}, {names[i][1], "F32", "1", F32S(3)}));
        expect_refusal(PATH, NULL, MBD_ERROR_UNSUPPORTED, names[i][1]);
        expect_file_values(PATH, OPEN_WITH(.scale = ""), F32S(1, 2));
    }
    write_safetensors(
        PATH, NULL,
        TENSORS({"a.weight_packed", "I32", "1,1", U32S(1)}, {"a.weight_scale", "F32", "1", F32S(3)},
                {"b.weight", "U8", "1,1", U8S(2)}, {"b.scales", "F32", "1", F32S(3)},
                {"c.weight", "U8", "1,1", U8S(2)}, {"c.scales", "F32", "1", F32S(3)},
                {"c.biases", "F32", "1", F32S(3)}, {"d.weight", "U8", "1,1", U8S(2)},
                {"d.bias", "F32", "1", F32S(3)}, {"d.input_scale", "F32", "1", F32S(3)}));
    expect_refusal(PATH, OPEN_WITH(.tensor = "a.weight_packed"), MBD_ERROR_UNSUPPORTED, "shows");
    expect_file_values(PATH, OPEN_WITH(.tensor = "b.weight", .scale = "b.scales"), F32S(6));
    expect_refusal(PATH, OPEN_WITH(.tensor = "c.weight", .scale = "c.scales"),
                   MBD_ERROR_UNSUPPORTED, "c.biases");
    expect_refusal(PATH, OPEN_WITH(.tensor = "c.weight", .scale = "c.biases"),
                   MBD_ERROR_UNSUPPORTED, "c.scales");
    expect_file_values(PATH, OPEN_WITH(.tensor = "d.weight"), F32S(2));
}

TEST(pieces_join_in_order_of_number) {
    enum { COUNT = 12 };
    static const char *const spellings[][2] = {
        {"p.shard_", ".weight"}, {"p.shards.", ".weight"}, {"p_part", ""}};
    for (size_t s = 0; s < LENGTH(spellings); s++) {
        char names[COUNT][32];
        float values[COUNT];
        raw_tensor tensors[COUNT + 1] = {0};
        for (int i = 0; i < COUNT; i++) {
            (void)snprintf(names[i], sizeof names[i], "%s%d%s", spellings[s][0], i,
                           spellings[s][1]);
            values[i] = (float)i;
            tensors[i * 5 % COUNT] = (raw_tensor){names[i], "F32", "1,1", &values[i], 4};
        }
        write_safetensors(PATH, NULL, tensors);
        const char *prefixes[] = {NULL, "p", "p.", "p.weight", spellings[s][0]};
        for (size_t i = 0; i < LENGTH(prefixes); i++)
            expect_file_values(PATH, OPEN_WITH(.tensor = prefixes[i]), values, sizeof values);
        expect_file_values(PATH, OPEN_WITH(.tensor = names[10]), F32S(10));
        tensors[COUNT - 1].name = NULL; /* piece 7 */
        write_safetensors(PATH, NULL, tensors);
        expect_refusal(PATH, OPEN_WITH(.tensor = "p"), MBD_ERROR_CONTENT,
                       "piece 7 of 'p' is missing");
    }
    const raw_tensor first = {"p.shard_0", "F32", "1,1", F32S(1)};
    write_safetensors(PATH, NULL, TENSORS(first, {"p.shard_00", "F32", "1,1", F32S(1)}));
    expect_refusal(PATH, NULL, MBD_ERROR_CONTENT, "are piece 0");
    write_safetensors(PATH, NULL, TENSORS(first, {"p.shard_1", "F32", "1,2", F32S(1, 2)}));
    expect_refusal(PATH, NULL, MBD_ERROR_ARGUMENT, "p.shard_0");
    write_safetensors(PATH, NULL, TENSORS(first, {"q.shard_1", "F32", "1,1", F32S(1)}));
    expect_refusal(PATH, NULL, MBD_ERROR_ARGUMENT, "name one: 'p.shard_0', 'q.shard_1'");
}

TEST(pieces_have_a_scale_each_or_share_one) {
    const raw_tensor a = {"p.shard_0.weight", "I8", "2,1", U8S(1, 2)};
    const raw_tensor b = {"p.shard_1.weight", "I8", "1,1", U8S(3)};
    const raw_tensor a_scale = {"p.shard_0.weight_scale", "F32", "1", F32S(10)};
    write_safetensors(PATH, NULL,
                      TENSORS(a, b, a_scale, {"p.shard_1.weight_scale", "F32", "1", F32S(100)}));
    expect_file_values(PATH, NULL, F32S(10, 20, 300));
    write_safetensors(PATH, NULL,
                      TENSORS(a, b, {"p.scale.shard_0.weight", "F32", "2", F32S(2, 3)},
                              {"p.scale.shard_1.weight", "F32", "1", F32S(4)}));
    expect_file_values(PATH, NULL, F32S(2, 6, 12));
    expect_file_values(PATH, OPEN_WITH(.scale = "p.scale"), F32S(2, 6, 12));
    write_safetensors(PATH, NULL, TENSORS(a, b, a_scale));
    expect_refusal(PATH, NULL, MBD_ERROR_CONTENT, "only one has a scale");

    write_safetensors(PATH, NULL, TENSORS(a, b, {"p.weight_scale", "F32", "1", F32S(2)}));
    expect_file_values(PATH, NULL, F32S(2, 4, 6));
    expect_file_values(PATH, OPEN_WITH(.tensor = b.name), F32S(6));
    write_safetensors(PATH, NULL, TENSORS(a, b, {"p.scale", "F32", "3,1", F32S(1, 2, 3)}));
    expect_file_values(PATH, NULL, F32S(1, 4, 9));
    expect_refusal(PATH, OPEN_WITH(.tensor = b.name), MBD_ERROR_ARGUMENT, "common prefix");
    write_safetensors(PATH, NULL, TENSORS(a, b, {"p.biases", "F32", "1", F32S(1)}));
    expect_refusal(PATH, NULL, MBD_ERROR_UNSUPPORTED, "p.biases");
}

#define FIRST "model-00001-of-00002.safetensors"
#define SECOND "model-00002-of-00002.safetensors"
#define INDEX "model.safetensors.index.json"

static void write_shards(const char *first, const char *second, const char *index) {
    write_safetensors(first, "{\"format\":\"pt\",\"step\":\"1\"}",
                      TENSORS({"x.weight", "I8", "1,2", U8S(1, 2)}, {"y", "F32", "1", F32S(7)}));
    write_safetensors(second, "{\"format\":\"pt\",\"step\":\"2\"}",
                      TENSORS({"x.weight_scale", "F32", "1", F32S(3)}));
    write_text(index, "{\"weight_map\": {\"x.weight\": \"" FIRST "\", \"y\": \"" FIRST
                      "\", \"x.weight_scale\": \"" SECOND "\"}}");
}

TEST(an_index_joins_shards) {
    write_shards(FIRST, SECOND, INDEX);
    write_safetensors("consolidated.safetensors", NULL, TENSORS({"y", "F32", "1", F32S(0)}));
    const mbd_open_options *x = OPEN_WITH(.tensor = "x.weight");
    expect_file_values(INDEX, x, F32S(3, 6));
    expect_file_values(".", x, F32S(3, 6));
    expect_file_values(FIRST, OPEN_WITH(.tensor = "y"), F32S(7));
    expect_refusal(FIRST, x, MBD_ERROR_NOT_FOUND, "lies in another shard, " SECOND);
    expect_file_values("consolidated.safetensors", NULL, F32S(0));

    const char *paths[] = {FIRST, INDEX};
    for (size_t i = 0; i < LENGTH(paths); i++) {
        mbd_file *file = must_open_file(paths[i]);
        mbd_tensor_info info;
        assert_int_equal(mbd_file_tensor_at(file, 2, &info), i == 1);
        assert_true(mbd_file_includes(file, INDEX) && mbd_file_includes(file, "./" SECOND));
        assert_false(mbd_file_includes(file, "consolidated.safetensors"));
        assert_string_equal(listed_metadata(file, "step"), "1");
        assert_int_equal(listed_metadata(file, "step@" SECOND) != NULL, i == 1);
        assert_null(listed_metadata(file, "format@" SECOND));
        mbd_file_close(file);
    }

    write_text("other.json", "{\"weight_map\": {\"x.weight\": \"" FIRST
                             "\", \"y\": \"consolidated.safetensors\"}}");
    expect_file_values("other.json", OPEN_WITH(.tensor = "y"), F32S(0));
    write_text("other.json", "{\"weight_map\": {\"z\": \"" FIRST "\"}}");
    expect_refusal("other.json", x, MBD_ERROR_CONTENT, "places 'z' in " FIRST);
    write_text("other.json", "{\"weight_map\": {\"y\": \"../" FIRST "\"}}");
    expect_refusal("other.json", x, MBD_ERROR_CONTENT, "not a file in its folder");
    write_text("other.json", "{\"weight_map\": {\"y\": \"other.json\"}}");
    expect_refusal("other.json", x, MBD_ERROR_CONTENT, "not a safetensors file");
    assert_int_equal(unlink(SECOND), 0);
    expect_refusal(".", x, MBD_ERROR_IO, SECOND);
}

TEST(a_download_cache_links_each_file) {
    assert_int_equal(mkdir("blobs", 0700) || mkdir("snapshot", 0700), 0);
    write_shards("blobs/1", "blobs/2", "blobs/3");
    assert_int_equal(symlink("../blobs/1", "snapshot/" FIRST) ||
                         symlink("../blobs/2", "snapshot/" SECOND) ||
                         symlink("../blobs/3", "snapshot/" INDEX),
                     0);
    expect_file_values("snapshot/", OPEN_WITH(.tensor = "x.weight"), F32S(3, 6));
    expect_file_values("snapshot/" INDEX, OPEN_WITH(.tensor = "x.weight"), F32S(3, 6));
}

TEST(folders_give_their_one_model) {
    expect_refusal(".", NULL, MBD_ERROR_CONTENT, "holds no .safetensors");
    write_text("pytorch_model.bin", "\x80\2");
    expect_refusal(".", NULL, MBD_ERROR_CONTENT, "PyTorch");
    write_npy("ids.npy", 1, "{'descr':'<f4','fortran_order':False,'shape':()}\n", F32S(1));
    expect_file_values(".", NULL, F32S(1));
    write_gguf("q8.gguf", NULL, TENSORS({"t", "0", "1", F32S(2)}));
    write_text("._q8.gguf", "left by a file manager");
    expect_file_values(".", NULL, F32S(2));
    write_gguf("q4.gguf", NULL, NULL);
    expect_refusal(".", NULL, MBD_ERROR_ARGUMENT, "2 models, so name one: 'q4.gguf', 'q8.gguf'");
    assert_int_equal(unlink("q4.gguf") || unlink("q8.gguf"), 0);

    write_shards(FIRST, SECOND, "unused");
    expect_file_values(".", OPEN_WITH(.tensor = "x.weight"), F32S(3, 6));
    write_safetensors("old.safetensors", NULL, TENSORS({"y", "F32", "1", F32S(0)}));
    expect_refusal(".", NULL, MBD_ERROR_CONTENT, "hold a tensor named 'y'");
    assert_int_equal(unlink(SECOND), 0);
    expect_refusal(".", NULL, MBD_ERROR_IO, SECOND " is missing");
    write_safetensors("model.safetensors", NULL, TENSORS({"t", "F32", "1", F32S(4)}));
    expect_file_values(".", NULL, F32S(4));
}

static void write_part(const char *path, uint16_t number, const raw_tensor *tensors) {
    write_gguf(path,
               KEYS({"split.no", 2, U16S(number)}, {"split.count", 2, U16S(3)},
                    {"split.tensors.count", 5, U32S(2)},
                    TEXT_KEY(number ? NULL : "general.name", "small")),
               tensors);
}

TEST(a_split_gguf_opens_from_any_part) {
    const char *paths[] = {"m-00001-of-00003.gguf", "m-00002-of-00003.gguf",
                           "m-00003-of-00003.gguf", "."};
    write_part(paths[0], 0, NULL);
    write_part(paths[1], 1, TENSORS({"t.shard_1", "0", "1,2", F32S(3, 4)}));
    write_part(paths[2], 2, TENSORS({"t.shard_0", "0", "1,2", F32S(1, 2)}));
    for (size_t i = 0; i < LENGTH(paths); i++)
        expect_file_values(paths[i], NULL, F32S(1, 2, 3, 4));

    mbd_file *file = must_open_file(paths[2]);
    assert_int_equal(mbd_file_save(file, paths[0], NULL, NULL, NULL), MBD_ERROR_ARGUMENT);
    assert_int_equal(mbd_file_save(file, "whole.gguf", NULL, NULL, NULL), MBD_OK);
    mbd_file_close(file);
    file = must_open_file("whole.gguf");
    const char *key;
    const char *value;
    assert_string_equal(listed_metadata(file, "general.name"), "small");
    assert_false(mbd_file_metadata_at(file, 1, &key, &value));
    mbd_file_close(file);
    expect_file_values("whole.gguf", NULL, F32S(1, 2, 3, 4));

    write_part(paths[2], 2, NULL);
    expect_refusal(paths[0], NULL, MBD_ERROR_CONTENT, "split.tensors.count is 2");
    write_part(paths[2], 1, NULL);
    expect_refusal(paths[0], NULL, MBD_ERROR_CONTENT, "named as part 3 of 3");
    assert_int_equal(rename(paths[2], "renamed.gguf"), 0);
    expect_refusal(paths[1], NULL, MBD_ERROR_IO, paths[2]);
    expect_refusal("renamed.gguf", NULL, MBD_ERROR_CONTENT, "one of 3 parts");
}

/* Work that grew with the square of this many would not finish within the test's time limit. */
TEST(many_tensors_and_their_nearest_names) {
    enum { COUNT = 100000 };
    char(*names)[48] = calloc(COUNT, sizeof *names);
    raw_tensor *tensors = calloc(COUNT + 1, sizeof *tensors);
    static const float two = 2;
    for (int i = 0; i < COUNT; i++) {
        (void)snprintf(names[i], sizeof names[i], "layers.%d.mlp.%s", i / 2,
                       i % 2 ? "weight_scale" : "weight");
        tensors[i] = (raw_tensor){names[i], "0", "1", &two, sizeof two};
    }
    tensors[0].name = "model.embed_tokens.weight";
    write_gguf("a.gguf", NULL, tensors);
    free(tensors);
    free(names);

    mbd_file *file = must_open_file("a.gguf");
    size_t scaled = 0;
    mbd_tensor_info info;
    for (size_t i = 0; mbd_file_tensor_at(file, i, &info); i++)
        scaled += info.scale != NULL;
    assert_int_equal(scaled, COUNT / 2 - 1);
    static const char *const guesses[][2] = {
        {"embed_tokens", "nearest: 'model.embed_tokens.weight'"},
        {"Model.Embed_Token.weights", "nearest: 'model.embed_tokens.weight'"},
        {"layer.31415.mlp.weight", "nearest: 'layers.31415.mlp.weight'"},
    };
    mbd_table *table;
    for (size_t i = 0; i < LENGTH(guesses); i++)
        EXPECT_ERROR(mbd_file_table(file, OPEN_WITH(.tensor = guesses[i][0]), &table, &test_error),
                     MBD_ERROR_NOT_FOUND, guesses[i][1]);
    EXPECT_ERROR(mbd_file_table(file, NULL, &table, &test_error), MBD_ERROR_ARGUMENT, " more");
    mbd_file_close(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(scales_apply_unasked),
        FILE_TEST(scales_come_in_every_shape),
        FILE_TEST(bytes_beside_fp8_are_exponents),
        FILE_TEST(scales_of_stacked_matrices),
        FILE_TEST(config_settles_the_tile),
        FILE_TEST(other_quantisations_are_refused_by_name),
        FILE_TEST(pieces_join_in_order_of_number),
        FILE_TEST(pieces_have_a_scale_each_or_share_one),
        FILE_TEST(an_index_joins_shards),
        FILE_TEST(a_download_cache_links_each_file),
        FILE_TEST(folders_give_their_one_model),
        FILE_TEST(a_split_gguf_opens_from_any_part),
        FILE_TEST(many_tensors_and_their_nearest_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
