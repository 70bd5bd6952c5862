/* N-gram hashing, against published constants and a reference that divides. */
#include "support.h"

enum { QWEN_EOS = 248044 };

static mbd_ngram_hasher *released_hasher(bool qwen, int64_t layer, int64_t earlier_layers) {
    const int64_t base = qwen ? 20000000 : 16000000;
    int64_t multipliers[4], sizes[24];
    mbd_ngram_spec spec = MBD_NGRAM_SPEC_INIT;
    spec.order = qwen ? 3 : 4;
    spec.heads = 8;
    spec.multipliers = multipliers;
    spec.sizes = sizes;
    spec.vocabulary = qwen ? 248320 : 99092;
    *(qwen ? &spec.eos_id : &spec.pad_id) = qwen ? QWEN_EOS : 2;
    EXPECT_OK(mbd_ngram_multipliers(qwen ? MBD_MULTIPLIERS_QWEN : MBD_MULTIPLIERS_DEEPSEEK,
                                    spec.vocabulary, spec.order, layer, qwen ? 1234 : 0,
                                    multipliers, &test_error));
    EXPECT_OK(mbd_ngram_sizes((int64_t[]){base, base, base}, spec.order, 8, earlier_layers, sizes,
                              &test_error));
    mbd_ngram_hasher *hasher = NULL;
    EXPECT_OK(mbd_ngram_hasher_new(&spec, &hasher, &test_error));
    return hasher;
}

static void expect_constants(mbd_ngram_hasher *hasher, const int64_t *multipliers, int64_t first,
                             int64_t rows) {
    const mbd_ngram_spec *spec = mbd_ngram_hasher_describe(hasher);
    assert_memory_equal(spec->multipliers, multipliers, spec->order * sizeof *multipliers);
    assert_int_equal(spec->sizes[0], first);
    for (int64_t head = 0; head < (spec->order - 1) * spec->heads; head++)
        rows -= spec->sizes[head];
    assert_int_equal(rows, 0);
    mbd_ngram_hasher_close(hasher);
}

TEST(released_constants_are_derived) {
    expect_constants(released_hasher(false, 1, 0),
                     (int64_t[]){76632096046245, 4839876093313, 35959672319349, 73987337458391},
                     16000057, 384006168);
    expect_constants(released_hasher(false, 14, 1),
                     (int64_t[]){67716810739261, 51510806800915, 30921347202721, 82619226485591},
                     16000477, 384016682);
    expect_constants(released_hasher(true, 0, 0),
                     (int64_t[]){23703573157769, 20109073645365, 8052911324071}, 20000003,
                     320001446);
}

TEST(rejected_drafts_leave_no_trace) {
    mbd_ngram_hasher *hasher = released_hasher(true, 0, 0);
    int64_t accepted[2], drafted[2], rows[32];
    mbd_tokens tokens = MBD_TOKENS_INIT;
    tokens.ids = mbd_ids32((int32_t[]){100, 200}, 2);
    EXPECT_OK(mbd_ngram_advance(hasher, &tokens, 0, accepted, &test_error));
    tokens.history = accepted;
    tokens.history_length = 2;
    tokens.ids = mbd_ids32((int32_t[]){7, 8}, 2);
    EXPECT_OK(mbd_ngram_rows(hasher, &tokens, rows, &test_error));
    EXPECT_OK(mbd_ngram_advance(hasher, &tokens, 0, drafted, &test_error));
    tokens.ids = mbd_ids32((int32_t[]){300}, 1);
    EXPECT_OK(mbd_ngram_rows(hasher, &tokens, rows, &test_error));
    const int64_t got[] = {rows[0], rows[7], rows[8], rows[15]};
    const int64_t wanted[] = {6129193, 149309416, 172664702, 311036336};
    assert_memory_equal(got, wanted, sizeof got);
    mbd_ngram_hasher_close(hasher);
}

/* `sequence` ends with the current token, and holds MBD_NO_TOKEN where one is masked. */
static void expect_rows(const mbd_ngram_spec *spec, const int64_t *sequence, int64_t length,
                        const int64_t *rows) {
    const bool pads = spec->pad_id >= 0;
    int64_t mix = 0, offset = 0;
    bool hidden = false;
    for (int64_t back = 0; back < spec->order; back++) {
        int64_t token = back < length ? sequence[length - 1 - back] : MBD_NO_TOKEN;
        hidden |= pads ? token < 0 : back > 0 && (token < 0 || token == spec->eos_id);
        if (hidden || token < 0)
            token = pads ? spec->pad_id : spec->eos_id;
        mix ^= (spec->token_map ? spec->token_map[token] : token) * spec->multipliers[back];
        for (int64_t head = (back - 1) * spec->heads; back && head < back * spec->heads; head++) {
            assert_int_equal(rows[head], offset + mix % spec->sizes[head]);
            offset += spec->sizes[head];
        }
    }
}

static int64_t *random_values(int64_t count, int64_t least, int64_t bound) {
    int64_t *values = room_for(MBD_I64, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = least + random_below(bound - least);
    return values;
}

/* Sizes lie at both ends of the vector kernels' range and beyond, and products reach 2^63. */
static mbd_ngram_spec random_spec(void) {
    static const int64_t sizes[][2] = {{1, 20},        {16, 40},
                                       {16, 1 << 25},  {INT32_MAX - 9, INT32_MAX + 1LL},
                                       {1, 1LL << 33}, {1, 1LL << 55}};
    const int64_t *range = sizes[random_below(LENGTH(sizes))];
    const int64_t hashed = random_below(2) ? 9 : 1LL << 32;
    mbd_ngram_spec spec = MBD_NGRAM_SPEC_INIT;
    spec.order = 2 + random_below(random_below(4) ? 3 : MBD_MAX_NGRAM_ORDER - 1);
    spec.heads = 1 + random_below(20);
    spec.multipliers = random_values(spec.order, 1, INT64_MAX / (hashed - 1));
    spec.sizes = random_values((spec.order - 1) * spec.heads, range[0], range[1]);
    spec.token_map = random_below(2) ? random_values(20, 0, hashed) : NULL;
    spec.vocabulary = spec.token_map ? 20 : hashed;
    *(random_below(2) ? &spec.pad_id : &spec.eos_id) = random_below(spec.vocabulary);
    return spec;
}

static void check_random_batch(int64_t longest) {
    const mbd_ngram_spec spec = random_spec();
    const int64_t columns = (spec.order - 1) * spec.heads;
    const int64_t sequences = 1 + random_below(4), before = random_below(6);
    int64_t *starts = room_for(MBD_I64, sequences + 1);
    starts[0] = 0;
    for (int64_t s = 0; s < sequences; s++)
        starts[s + 1] = starts[s] + random_below(longest);
    const int64_t count = starts[sequences];
    const int64_t *ids = random_values(count, 0, spec.vocabulary);
    uint8_t *mask = room_for(MBD_U8, count);
    for (int64_t i = 0; i < count; i++)
        mask[i] = random_below(9) > 0;

    mbd_tokens tokens = MBD_TOKENS_INIT;
    tokens.ids = mbd_ids64(ids, count);
    tokens.sequences = sequences;
    tokens.offsets = starts;
    tokens.mask = random_below(2) ? mask : NULL;
    tokens.history = before ? random_values(sequences * before, -1, spec.vocabulary) : NULL;
    tokens.history_length = before;
    mbd_ngram_hasher *hasher = NULL;
    int64_t *rows = room_for(MBD_I64, count * columns);
    EXPECT_OK(mbd_ngram_hasher_new(&spec, &hasher, &test_error));
    EXPECT_OK(mbd_ngram_rows(hasher, &tokens, rows, &test_error));
    int64_t *sequence = room_for(MBD_I64, before + longest);
    for (int64_t s = 0; s < sequences; s++) {
        int64_t length = 0;
        for (; length < before; length++)
            sequence[length] = tokens.history[s * before + length];
        for (int64_t p = starts[s]; p < starts[s + 1]; p++) {
            sequence[length++] = !tokens.mask || mask[p] ? ids[p] : MBD_NO_TOKEN;
            expect_rows(&spec, sequence, length, rows + p * columns);
        }
    }
    mbd_ngram_hasher_close(hasher);
    release_guarded();
}

static void check_rows(mbd_format format) {
    for (int round = 0; format == MBD_F32 && round < 400; round++)
        check_random_batch(round % 40 ? 150 : 5000);
}
VARIANT_TEST(rows_match_the_formula, check_rows)

TEST(bad_calls_are_refused) {
    mbd_ngram_hasher *hasher = released_hasher(true, 0, 0);
    int64_t ids[] = {1, 2, 248320, -1}, rows[64] = {0};
    mbd_tokens tokens = MBD_TOKENS_INIT;
    tokens.ids = mbd_ids64(ids, 4);
    EXPECT_ERROR(mbd_ngram_rows(hasher, &tokens, rows, &test_error), MBD_ERROR_INDEX,
                 "token 248320 at position 2 ");
    tokens.mask = (uint8_t[]){1, 1, 0, 0};
    EXPECT_OK(mbd_ngram_rows(hasher, &tokens, rows, &test_error));
    tokens.sequences = 3;
    EXPECT_ERROR(mbd_ngram_rows(hasher, &tokens, rows, &test_error), MBD_ERROR_ARGUMENT,
                 "3 sequences of one length");
    tokens.offsets = (int64_t[]){0, 3, 2};
    EXPECT_ERROR(mbd_ngram_rows(hasher, &tokens, rows, &test_error), MBD_ERROR_ARGUMENT,
                 "offset 2 is 2");
    tokens.sequences = 2;
    tokens.history = rows;
    tokens.history_length = 2;
    EXPECT_ERROR(mbd_ngram_advance(hasher, &tokens, 0, rows, &test_error), MBD_ERROR_ARGUMENT,
                 "overlaps the history");
    EXPECT_ERROR(mbd_ngram_rows(NULL, &tokens, rows, &test_error), MBD_ERROR_ARGUMENT, "NULL");
    EXPECT_ERROR(mbd_ngram_rows(hasher, NULL, rows, &test_error), MBD_ERROR_ARGUMENT, "i32 or i64");
    mbd_ngram_hasher_close(hasher);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(released_constants_are_derived),
        cmocka_unit_test(rejected_drafts_leave_no_trace),
        cmocka_unit_test(rows_match_the_formula),
        cmocka_unit_test(bad_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
