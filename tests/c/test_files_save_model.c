/* Saving whole models: what is converted, what is kept, and the metadata. */
#include <unistd.h>

#include "file_support.h"

#define IN "in.safetensors"
#define OUT "out.safetensors"

static float ramp[64];

static int fill_ramp(void **state) {
    (void)state;
    for (size_t i = 0; i < LENGTH(ramp); i++)
        ramp[i] = (float)i / 4 - 8;
    return 0;
}

static mbd_status try_save(const char *from, const char *to, const mbd_save_options *options,
                           mbd_file_summary *summary, mbd_error *error) {
    mbd_file *file = must_open_file(from);
    const mbd_status status = mbd_file_save(file, to, options, summary, error);
    mbd_file_close(file);
    return status;
}

static mbd_file_summary save(const char *from, const char *to, mbd_format format) {
    mbd_file_summary summary = {0};
    EXPECT_OK(try_save(from, to, SAVE_WITH(.format = format), &summary, &test_error));
    return summary;
}

static void expect_failure(const char *from, const char *to, mbd_format format, mbd_status wanted,
                           const char *words) {
    const int entries = count_entries(".");
    EXPECT_ERROR(try_save(from, to, SAVE_WITH(.format = format), NULL, &test_error), wanted, words);
    assert_int_equal(count_entries("."), entries);
}

/* The saved tensor is in `format`, with the values that converting the original alone gives. */
static void expect_tensor(const char *from, const char *to, const char *name, mbd_format format) {
    mbd_table *original = must_open_table(from, OPEN_WITH(.tensor = name));
    mbd_table *saved = must_open_table(to, OPEN_WITH(.tensor = name));
    assert_int_equal(mbd_table_describe(saved)->format, format);
    mbd_table *converted;
    assert_int_equal(mbd_table_convert(original, format, NULL, &converted, NULL), MBD_OK);
    expect_same_values(saved, converted);
    mbd_table_close(converted);
    mbd_table_close(saved);
    mbd_table_close(original);
}

TEST(only_suitable_tensors_are_converted) {
    write_safetensors(
        IN, "{\"format\":\"pt\"}",
        TENSORS({"mask", "BOOL", "3", U8S(1, 0, 1)}, {"a.weight", "F32", "2,32", ramp, 256},
                {"norm", "F32", "64", ramp, 256}, {"narrow", "F32", "2,5", ramp, 40},
                {"ids", "I32", "1,32", NULL, 128}, {"empty", "F32", "0,32", NULL, 0},
                {"b.weight", "F8_E4M3", "2,32", NULL, 64}, {"b.scale", "F32", "2", F32S(2, 3)},
                {"b.input_scale", "F32", "", F32S(0.1F)}, {"c.qweight", "I32", "1,32", NULL, 128},
                {"c.scales", "F32", "2,32", ramp, 256}, {"d.weight", "F4", "2,2", U8S(1, 2)},
                {"d.weight_scale", "F32", "2,32", ramp, 256}));
    mbd_file_summary summary = save(IN, OUT, MBD_Q8_0);
    assert_true(summary.converted == 2 && summary.kept == 10);
    size_t size;
    free(read_bytes(OUT, &size));
    assert_int_equal(summary.bytes, size);
    expect_tensor(IN, OUT, "a.weight", MBD_Q8_0);
    expect_tensor(IN, OUT, "b.weight", MBD_Q8_0);
    static const char *const kept[] = {"norm",          "narrow",   "empty",
                                       "b.input_scale", "c.scales", "d.weight_scale"};
    for (size_t i = 0; i < LENGTH(kept); i++)
        expect_tensor(IN, OUT, kept[i], MBD_F32);
    expect_refusal(OUT, OPEN_WITH(.tensor = "b.scale"), MBD_ERROR_NOT_FOUND, "no tensor");
    expect_refusal(OUT, OPEN_WITH(.tensor = "c.qweight"), MBD_ERROR_UNSUPPORTED, "c.scales");
    mbd_file *file = must_open_file(OUT);
    assert_string_equal(listed_tensor(file, "mask").stored_type, "BOOL");
    assert_string_equal(listed_tensor(file, "d.weight").stored_type, "F4");
    assert_string_equal(listed_metadata(file, "format"), "pt");
    mbd_file_close(file);

    assert_int_equal(save(IN, OUT, MBD_F16).converted, 4);
    expect_tensor(IN, OUT, "norm", MBD_F16);
    expect_tensor(IN, OUT, "ids", MBD_I32);
    expect_tensor(IN, OUT, "b.input_scale", MBD_F32);
    summary = save(IN, OUT, MBD_FORMAT_AUTO);
    assert_true(summary.converted == 0 && summary.kept == 13);
    expect_tensor(IN, OUT, "b.weight", MBD_FP8_E4M3);

    expect_failure(IN, "out.gguf", MBD_F16, MBD_ERROR_UNSUPPORTED,
                   "'d.weight': it is stored as F4");
    expect_failure(IN, "other.safetensors", MBD_Q4_K, MBD_ERROR_UNSUPPORTED, "q4_k");
}

TEST(a_value_that_does_not_fit_names_its_tensor) {
    write_safetensors(IN, NULL, TENSORS({"a", "F32", "1", F32S(1)}, {"b", "F32", "1", F32S(1e9F)}));
    expect_failure(IN, OUT, MBD_F16, MBD_ERROR_ARGUMENT, "tensor 'b'");
}

TEST(an_only_table_is_always_converted) {
    write_npy("in.npy", 1, "{'descr':'>i2','fortran_order':True,'shape':(2,2)}\n",
              U8S(0, 1, 0, 2, 0, 3, 0, 4));
    assert_int_equal(save("in.npy", OUT, MBD_I4).converted, 1);
    expect_file_values(OUT, NULL, F32S(1, 3, 2, 4));
    assert_int_equal(save("in.npy", "out.npy", MBD_FORMAT_AUTO).kept, 1);
    expect_file_values("out.npy", NULL, F32S(1, 3, 2, 4));
    expect_failure("in.npy", "out.gguf", MBD_Q8_0, MBD_ERROR_ARGUMENT, "32");

    /* One axis of blocks. */
    uint8_t block[34] = {0x00, 0x38, 127, 3, 0xf0};
    write_gguf("in.gguf", NULL, TENSORS({"t", "8", "32", block, sizeof block}));
    static const mbd_format formats[] = {MBD_Q8_0, MBD_Q4_0, MBD_I8, MBD_ROWWISE_U8, MBD_F32};
    for (size_t i = 0; i < LENGTH(formats); i++) {
        save("in.gguf", OUT, formats[i]);
        expect_tensor("in.gguf", OUT, "t", formats[i]);
    }
    mbd_file *file = must_open_file(OUT);
    assert_int_equal(listed_tensor(file, "t").rank, 1);
    mbd_file_close(file);
}

TEST(npy_loses_nothing_silently) {
    const raw_tensor tensor = {"a", "F32", "1", F32S(1)};
    write_safetensors(IN, "{\"format\":\"pt\"}", TENSORS(tensor));
    assert_int_equal(save(IN, "out.npy", MBD_FORMAT_AUTO).kept, 1);
    write_safetensors(IN, "{\"licence\":\"MIT\"}", TENSORS(tensor));
    expect_failure(IN, "b.npy", MBD_FORMAT_AUTO, MBD_ERROR_ARGUMENT, "'licence'");
    write_safetensors(IN, NULL, TENSORS(tensor, {"b", "F32", "1", F32S(1)}));
    expect_failure(IN, "b.npy", MBD_FORMAT_AUTO, MBD_ERROR_ARGUMENT, "one array, not 2");
}

TEST(new_scales_never_take_a_used_name) {
    write_safetensors(IN,
                      "{\"membound.version\":\"1\","
                      "\"membound.tensors\":\"{\\\"a\\\":{\\\"scale\\\":null}}\"}",
                      TENSORS({"a", "F32", "2,32", ramp, 256}, {"a_scale", "F32", "1", F32S(9)},
                              {"b", "F32", "2,32", ramp, 256}, {"b_scale", "F32", "1", F32S(2)}));
    save(IN, OUT, MBD_I8);
    mbd_file *file = must_open_file(OUT);
    assert_string_equal(listed_tensor(file, "a").scale, "a_scale.1");
    assert_string_equal(listed_tensor(file, "b").scale, "b_scale");
    mbd_file_close(file);
    expect_tensor(IN, OUT, "a", MBD_I8);
    expect_tensor(IN, OUT, "b", MBD_I8);
    save(OUT, "back.gguf", MBD_F32);
    expect_tensor(OUT, "back.gguf", "a", MBD_F32);
    expect_file_values("back.gguf", OPEN_WITH(.tensor = "a_scale"), F32S(9));
}

TEST(a_shared_scale_is_applied_once) {
    write_safetensors(IN, NULL,
                      TENSORS({"p.shard_0.weight", "I8", "1,2", U8S(1, 2)},
                              {"p.shard_1.weight", "I8", "1,2", U8S(3, 4)},
                              {"p.weight_scale", "F32", "1", F32S(2)}));
    const mbd_file_summary summary = save(IN, OUT, MBD_F16);
    assert_true(summary.converted == 2 && summary.kept == 0);
    expect_file_values(OUT, NULL, F32S(2, 4, 6, 8));

    /* An empty piece goes with the others, or they would no longer join. */
    write_safetensors(IN, NULL,
                      TENSORS({"p.shard_0.weight", "I8", "1,2", U8S(1, 2)},
                              {"p.shard_1.weight", "I8", "0,2", NULL, 0},
                              {"p.weight_scale", "F32", "1", F32S(2)},
                              {"other", "I8", "1", U8S(1)}));
    assert_int_equal(save(IN, OUT, MBD_F16).converted, 2);
    expect_file_values(OUT, OPEN_WITH(.tensor = "p"), F32S(2, 4));
    assert_int_equal(save(IN, OUT, MBD_U8).converted, 2);
    mbd_table *joined = NULL;
    assert_int_equal(mbd_table_open(OUT, OPEN_WITH(.tensor = "p"), &joined, NULL), MBD_OK);
    mbd_table_close(joined);
}

TEST(converted_pieces_still_join) {
    write_safetensors(IN, NULL,
                      TENSORS({"p.shard_0", "F32", "1,2", F32S(63.5F, -0.5F)},
                              {"p.shard_1", "F32", "1,2", F32S(0, 0)}));
    save(IN, OUT, MBD_I8);
    expect_file_values(OUT, NULL, F32S(63.5F, -0.5F, 0, 0));
}

/* The first tensor's scales are as many as are held at once, so the second's are made twice. */
TEST(scales_that_are_not_held_come_out_the_same) {
    write_safetensors(IN, NULL,
                      TENSORS({"large", "F16", "2048,4096", NULL, 16 << 20},
                              {"small", "F32", "2,1", F32S(63.5F, -254)}));
    EXPECT_OK(try_save(IN, OUT,
                       SAVE_WITH(.format = MBD_I8, .scaling = MBD_SCALING_BLOCK, .block = 1), NULL,
                       &test_error));
    expect_file_values(OUT, OPEN_WITH(.tensor = "small_scale"), F32S(0.5F, 2));
    expect_file_values(OUT, OPEN_WITH(.tensor = "small"), F32S(63.5F, -254));
}

static bool cut_the_input(void *context, uint64_t done, uint64_t total) {
    (void)context, (void)done, (void)total;
    return truncate(IN, 100) == 0;
}

TEST(an_input_that_shrinks_midway_is_named) {
    write_safetensors(
        IN, NULL, TENSORS({"a", "U8", "65536", NULL, 65536}, {"b", "U8", "65536", NULL, 65536}));
    EXPECT_ERROR(try_save(IN, OUT, SAVE_WITH(.progress = {cut_the_input, NULL}), NULL, &test_error),
                 MBD_ERROR_IO, IN " shrank");
    assert_int_equal(count_entries("."), 1);
}

TEST(llama_cpp_keeps_the_floats_that_it_needs) {
    static const char *const floats[] = {"blk.0.attn_q_norm.weight", "blk.0.ffn_gate_inp.weight",
                                         "blk.0.ssm_conv1d.weight",  "blk.0.ssm_a",
                                         "position_embd.weight",     "blk.0.ffn_up_exps.bias"};
    raw_tensor tensors[LENGTH(floats) + 6] = {{"token_embd.weight", "0", "64,32", NULL, 8192},
                                              {"output_norm.weight", "0", "32", ramp, 128},
                                              {"row.weight", "0", "1,32", ramp, 128},
                                              {"short.weight", "0", "2,2,16", ramp, 256},
                                              {"output.weight", "10", "1,256", NULL, 84}};
    for (size_t i = 0; i < LENGTH(floats); i++)
        tensors[5 + i] = (raw_tensor){floats[i], "0", "2,32", ramp, 256};
    write_gguf("in.gguf",
               KEYS(TEXT_KEY("general.architecture", "llama"), {"general.file_type", 4, U32S(0)}),
               tensors);
    static const struct {
        mbd_format format;
        size_t converted;
        const char *file_type;
    } cases[] = {{MBD_F16, 2, "1"}, {MBD_I4, 2, NULL}, {MBD_Q8_0, 1, "7"}, {MBD_Q4_0, 1, "2"}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_int_equal(save("in.gguf", "out.gguf", cases[i].format).converted,
                         cases[i].converted);
        mbd_file *file = must_open_file("out.gguf");
        assert_int_equal(listed_tensor(file, "token_embd.weight").format, cases[i].format);
        assert_string_equal(listed_tensor(file, "output.weight").stored_type, "Q2_K");
        if (cases[i].file_type)
            assert_string_equal(listed_metadata(file, "general.file_type"), cases[i].file_type);
        else
            assert_null(listed_metadata(file, "general.file_type"));
        assert_int_equal(listed_metadata(file, "general.quantization_version") != NULL, i >= 2);
        mbd_file_close(file);
    }
}

TEST(gguf_comes_back_from_safetensors_byte_for_byte) {
    uint8_t blocks[2 * 144];
    for (size_t i = 0; i < sizeof blocks; i++)
        blocks[i] = (uint8_t)(i * 7);
    write_gguf(
        "in.gguf",
        KEYS({"general.alignment", 4, U32S(64)}, TEXT_KEY("text", "12"), TEXT_KEY("nul", "a\0b"),
             {"u8", 0, U8S(255)}, {"i16", 3, U16S(0x8000)}, {"bool", 7, U8S(0)},
             {"f32", 6, F32S(1.00000012F)}, {"zero", 6, F32S(-0.0F)}, {"inf", 6, F32S(-INFINITY)},
             {"f64", 12, VALUES_OF(double, 0.1 + 0.2)}, {"u64", 10, U32S(~0U, ~0U)},
             {"i64", 11, U32S(0, 1U << 31)}, {"none", 9, U32S(5, 0, 0)},
             {"floats", 9, U32S(6, 3, 0, 1, 0x7f7fffff, 0x7fc00000)},
             {"nested", 9, U32S(9, 2, 0, 8, 1, 0, 4, 0, 0x00225c0a, 10, 1, 0, 5, 1U << 31)}),
        TENSORS({"k", "12", "2,256", blocks, sizeof blocks}, {"f", "0", "2,2,16", ramp, 256}));
    save("in.gguf", OUT, MBD_FORMAT_AUTO);
    save(OUT, "back.gguf", MBD_FORMAT_AUTO);
    size_t sizes[2];
    uint8_t *original = read_bytes("in.gguf", &sizes[0]);
    uint8_t *back = read_bytes("back.gguf", &sizes[1]);
    assert_int_equal(sizes[0], sizes[1]);
    assert_memory_equal(original, back, sizes[0]);
    free(original);
    free(back);

    write_gguf("in.gguf", KEYS(TEXT_KEY("bytes", "\xff")), NULL);
    expect_failure("in.gguf", "b.safetensors", MBD_FORMAT_AUTO, MBD_ERROR_UNSUPPORTED, "'bytes'");
}

TEST(records_are_checked) {
    static const struct {
        const char *version;
        const char *record;
        mbd_status status;
        const char *words;
    } cases[] = {
        {"2", "{}", MBD_ERROR_UNSUPPORTED, "membound.version is '2'"},
        {"1", "{'format':'q1','shape':[1,8]}", MBD_ERROR_UNSUPPORTED, "no format 'q1'"},
        {"1", "{'format':'i4','shape':[2,8]}", MBD_ERROR_CONTENT, "describes 8 bytes"},
        {"1", "{'format':'q4_0','shape':[1,8]}", MBD_ERROR_CONTENT, "shape"},
        {"1", "{'shape':[1,8]}", MBD_ERROR_CONTENT, "no format"},
        {"1", "{'scale':'gone'}", MBD_ERROR_CONTENT, "'gone', is missing"},
        {"1", "{'scale':'t'}", MBD_ERROR_CONTENT, "is missing"},
        {"1", "{'scale':7}", MBD_ERROR_CONTENT, "must be a name"},
        {"1", "{", MBD_ERROR_CONTENT, "membound.tensors is not valid JSON"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        char records[80];
        const size_t length =
            (size_t)snprintf(records, sizeof records, "{'t':%s}", cases[i].record);
        for (char *quote = records; (quote = strchr(quote, '\''));)
            *quote = '"';
        write_gguf("in.gguf",
                   KEYS({"membound.version", 8, cases[i].version, 1},
                        {"membound.tensors", 8, records, length}),
                   TENSORS({"t", "24", "1,4", NULL, 4}));
        expect_refusal("in.gguf", NULL, cases[i].status, cases[i].words);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(only_suitable_tensors_are_converted),
        FILE_TEST(a_value_that_does_not_fit_names_its_tensor),
        FILE_TEST(an_only_table_is_always_converted),
        FILE_TEST(npy_loses_nothing_silently),
        FILE_TEST(new_scales_never_take_a_used_name),
        FILE_TEST(a_shared_scale_is_applied_once),
        FILE_TEST(converted_pieces_still_join),
        FILE_TEST(scales_that_are_not_held_come_out_the_same),
        FILE_TEST(an_input_that_shrinks_midway_is_named),
        FILE_TEST(llama_cpp_keeps_the_floats_that_it_needs),
        FILE_TEST(gguf_comes_back_from_safetensors_byte_for_byte),
        FILE_TEST(records_are_checked),
    };
    return cmocka_run_group_tests(tests, fill_ramp, NULL);
}
