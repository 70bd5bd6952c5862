/* Mistakes in layout text, and what views promise about memory, errors and the user's functions. */
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "file_support.h"
#include "layout_support.h"

typedef struct body {
    int32_t id;
    struct {
        float x, y;
    } pos;
    uint8_t tag[2];
} body;

static const mbd_leaf leaves[] = {
    MBD_LEAF(body, id, MBD_SCALAR_I32), MBD_LEAF(body, pos.x, MBD_SCALAR_F32),
    MBD_LEAF(body, pos.y, MBD_SCALAR_F32), MBD_LEAF(body, tag[0], MBD_SCALAR_U8),
    MBD_LEAF(body, tag[1], MBD_SCALAR_U8)};
static const mbd_record record = {leaves, LENGTH(leaves), sizeof(body)};

static mbd_view *make_view(const mbd_record *fields, const char *text, int64_t count) {
    mbd_layout *layout = make_layout(fields, text);
    mbd_view *view = NULL;
    EXPECT_OK(mbd_view_create(layout, &(mbd_extents)MBD_EXTENTS_OF(count), &view, &test_error));
    mbd_layout_close(layout);
    return view;
}

TEST(each_mistake_is_pointed_at) {
    static const char *const cases[][2] = {
        {" ; ", "has no rule"},
        {"soa", "a rule begins with a selector, as in '* soa'"},
        {"pos; * aos", "column 4, in 'pos': the selector needs words"},
        {"pos,, id soa", "column 5, in 'pos,, id soa': a selector is missing"},
        {"id aos; pso soa", "column 9, in 'pso soa': no field matches 'pso'; did you mean 'pos'?"},
        {"po soa; * aos", "no field matches 'po'"},
        {"tag[2] soa; * aos", "no field matches 'tag[2]'"},
        {"pos soa", "matches the field 'id'"},
        {"* soa bytespilt", "column 7, in '* soa bytespilt': unknown word 'bytespilt'; did you"},
        {"* aos soa", "'soa' conflicts with 'aos'"},
        {"* wrap saturate", "'saturate' conflicts with 'wrap'"},
        {"* packed packed", "given twice"},
        {"* packed=1", "takes no value"},
        {"* aosoa", "as in aosoa=8"},
        {"* aosoa=0", "from 1 to 65536"},
        {"* heatmap=99999999999999999999999", "from 1 to"},
        {"* order=decresing", "did you mean 'decreasing'?"},
        {"* as=flaot", "did you mean 'float'?"},
        {"* as=f32:i16", "needs a codec"},
        {"* bits=9", "'bits=9' is wider than 'tag[0]', which is u8"},
        {"* float=e9m3", "wider than 'pos.x'"},
        {"* float=e5m0", "NaN"},
        {"* float=5", "as in float=e5m10"},
        {"pos bits=5; * aos", "('pos.x' is f32): use float=eEmM"},
        {"id as=f16; * aos", "applies to none"},
        {"* map=a-b", "not a C identifier"},
        {"* map=mine", "no functions were given for 'mine'"},
        {"* map=mine packed", "conflicts"},
        {"id single-blob heatmap=8; * single-blob heatmap=4", "says heatmap=8"},
        {"* \x1b[2J", "\\x1b[2J"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        mbd_layout *layout = NULL;
        EXPECT_ERROR(mbd_layout_create(&record, cases[i][0], NULL, &layout, &test_error),
                     MBD_ERROR_ARGUMENT, cases[i][1]);
        assert_null(layout);
    }
}

TEST(the_first_match_wins) {
    mbd_layout *layout = make_layout(&record, "*.y, t*[1] null;\n\tpos soa; pos.x one; * aos;");
    const mbd_plan *plan = mbd_layout_plan(layout);
    const int rules[] = {3, 1, 0, 3, 0};
    for (int i = 0; i < plan->field_count; i++)
        assert_int_equal(plan->fields[i].rule, rules[i]);
    assert_non_null(strstr(plan->warning, "'pos.x' has no effect"));
    EXPECT_ERROR(mbd_layout_measure(layout, INT64_MAX, NULL, NULL, &test_error), MBD_ERROR_ARGUMENT,
                 "2^59");
    mbd_layout_close(layout);
}

TEST(extents_must_fit_their_index_type) {
    int64_t slots = 0;
    EXPECT_OK(mbd_extents_slots(&(mbd_extents){2, {15, 17}, MBD_ROW_MAJOR}, MBD_SCALAR_U8, &slots,
                                &test_error));
    EXPECT_ERROR(mbd_extents_slots(&(mbd_extents){2, {15, 17}, MBD_MORTON}, MBD_SCALAR_U8, &slots,
                                   &test_error),
                 MBD_ERROR_ARGUMENT, "1024 slots");
    EXPECT_ERROR(mbd_extents_slots(&(mbd_extents){2, {1, INT64_MAX}, MBD_MORTON}, MBD_SCALAR_I64,
                                   &slots, &test_error),
                 MBD_ERROR_ARGUMENT, "2^63");
}

TEST(an_integer_that_does_not_fit_is_named_whatever_the_threads) {
    enum { COUNT = 300000 };
    body *bodies = calloc(COUNT, sizeof *bodies);
    bodies[70001].id = -65;
    bodies[250000].tag[1] = 200;
    mbd_view *view = make_view(&record, "* soa bits=7", COUNT);
    for (int threads = 3; threads >= 0; threads--) {
        EXPECT_OK(mbd_set_threads(threads, &test_error));
        EXPECT_ERROR(mbd_view_store(view, 0, COUNT, bodies, &test_error), MBD_ERROR_ARGUMENT,
                     "record 70001: 'id' is -65, which does not fit 7 bits (-64 to 63)");
    }
    mbd_view_close(view);
    free(bodies);
}

TEST(bit_offsets_pass_32_bits) {
    const int64_t far = INT64_C(1) << 28;
    mbd_layout *layout = make_layout(&(mbd_record){leaves, 1, 4}, "* soa bits=16");
    const mbd_blob blob = {mmap(NULL, (size_t)(4 * far), PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                           4 * far};
    assert_true(blob.data != MAP_FAILED);
    mbd_view *view = NULL;
    EXPECT_OK(mbd_view_wrap(layout, &(mbd_extents)MBD_EXTENTS_OF(2 * far), &blob, 1, false, &view,
                            &test_error));
    int32_t values[99], got[99];
    for (int i = 0; i < 99; i++)
        values[i] = i + 1;
    EXPECT_OK(mbd_view_pack(view, 0, far, 99, values, &test_error));
    EXPECT_OK(mbd_view_unpack(view, 0, far, 99, got, &test_error));
    assert_memory_equal(got, values, sizeof got);
    const int16_t *codes = blob.data;
    assert_true(codes[0] == 0 && codes[98] == 0 && codes[far] == 1 && codes[far + 98] == 99);
    mbd_view_close(view);
    mbd_layout_close(layout);
    (void)munmap(blob.data, (size_t)blob.bytes);
}

/* cmocka's own comparison takes a byte at a time. */
static bool same_bytes(const void *a, const void *b, size_t bytes) {
    return memcmp(a, b, bytes) == 0;
}

TEST(large_copies_keep_every_value) {
    enum { COUNT = 1000003 }; /* more than the caches are taken to hold */
    body *bodies = calloc(COUNT, 2 * sizeof *bodies);
    for (int i = 0; i < COUNT; i++) {
        bodies[i].id = i;
        bodies[i].tag[1] = (uint8_t)i;
    }
    mbd_view *blocks = make_view(&record, "* aosoa=16", COUNT);
    mbd_view *planes = make_view(&record, "id bytesplit; * soa", COUNT);
    EXPECT_OK(mbd_view_store(planes, 0, COUNT, bodies, &test_error));
    EXPECT_OK(mbd_view_copy(blocks, planes, NULL, &test_error));
    EXPECT_OK(mbd_view_load(blocks, 0, COUNT, bodies + COUNT, &test_error));
    assert_true(same_bytes(bodies, bodies + COUNT, COUNT * sizeof *bodies));
    memset(bodies + COUNT, 0, COUNT * sizeof *bodies);
    EXPECT_OK(mbd_view_load(planes, 0, COUNT, bodies + COUNT, &test_error));
    assert_true(same_bytes(bodies, bodies + COUNT, COUNT * sizeof *bodies));
    mbd_view_close(blocks);
    mbd_view_close(planes);
    free(bodies);
}

TEST(copies_pair_fields_by_path) {
    const mbd_leaf others[] = {{"pos.y", MBD_SCALAR_F64, 0}, {"id", MBD_SCALAR_I64, 8}};
    mbd_view *from = make_view(&(mbd_record){others, 2, 16}, "* aos count", 2);
    mbd_view *to = make_view(&record, "id one; tag null; * soa", 2);
    EXPECT_OK(mbd_view_pack(from, 0, 0, 2, (double[]){0.5, 1.5}, &test_error));
    EXPECT_OK(mbd_view_pack(from, 1, 0, 2, (int64_t[]){7, 8}, &test_error));
    EXPECT_ERROR(mbd_view_copy(to, from, NULL, &test_error), MBD_ERROR_ARGUMENT, "'pos.x'");
    const mbd_copy_options partial = {.size = sizeof partial, .partial = true};
    EXPECT_OK(mbd_view_copy(to, from, &partial, &test_error));
    body got[2] = {{.tag = {9, 9}}};
    EXPECT_OK(mbd_view_load(to, 0, 2, got, &test_error));
    assert_true(got[0].id == 8 && got[0].pos.y == 0.5 && got[1].pos.y == 1.5 && !got[0].tag[1]);
    assert_true(mbd_view_counts(from)[1].reads == 2 && mbd_view_counts(from)[1].writes == 2);
    EXPECT_OK(mbd_view_pack(from, 1, 0, 1, (int64_t[]){INT64_C(1) << 31}, &test_error));
    EXPECT_ERROR(mbd_view_copy(to, from, &partial, &test_error), MBD_ERROR_ARGUMENT,
                 "record 0: 'id' is 2147483648");
    EXPECT_ERROR(mbd_view_load(to, 0, 1, mbd_view_describe(to)->blobs[1].data, &test_error),
                 MBD_ERROR_ARGUMENT, "share memory");
    mbd_view_close(from);
    mbd_view_close(to);
}

/* A new source may well lie where the last one did. */
TEST(a_view_does_not_take_one_source_for_another) {
    mbd_view *to = make_view(&record, "* aos", 3);
    for (int32_t round = 0; round < 40; round++) {
        mbd_view *from = make_view(&record, round % 3 ? "* soa" : "* aos byteswap", 3);
        for (int32_t id = round; id < round + 2; id++) {
            int32_t got = -1;
            EXPECT_OK(mbd_view_pack(from, 0, 2, 1, &id, &test_error));
            EXPECT_OK(mbd_view_copy(to, from, NULL, &test_error));
            EXPECT_OK(mbd_view_unpack(to, 0, 2, 1, &got, &test_error));
            assert_int_equal(got, id);
        }
        mbd_view_close(from);
    }
    mbd_view_close(to);
}

enum { THREADS = 4, EACH = 50 };

typedef struct part {
    mbd_view *view;
    int first;
    bool right;
} part;

static void *store_and_load(void *context) {
    part *own = context;
    body given[EACH] = {0}, got[EACH] = {0};
    for (int round = 0; own->right && round < 2000; round++) {
        const int count = 1 + round % EACH;
        given[count - 1].id = own->first + round;
        own->right = !mbd_view_store(own->view, own->first, count, given, NULL) &&
                     !mbd_view_load(own->view, own->first, count, got, NULL) &&
                     same_bytes(given, got, (size_t)count * sizeof *got);
    }
    return NULL;
}

TEST(threads_make_the_same_calls_on_one_view) {
    mbd_view *view = make_view(&record, "* soa", THREADS * EACH);
    pthread_t threads[THREADS];
    part parts[THREADS];
    for (int i = 0; i < THREADS; i++) {
        parts[i] = (part){view, i * EACH, true};
        assert_int_equal(pthread_create(&threads[i], NULL, store_and_load, &parts[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        assert_true(pthread_join(threads[i], NULL) == 0 && parts[i].right);
    mbd_view_close(view);
}

static int64_t four_bytes_each(void *context, int64_t slots) {
    (void)context;
    return 4 * slots;
}

static int64_t backwards(void *context, int64_t slots, int64_t slot, int member) {
    return 4 * (slots - 1 - slot) + member + *(const int64_t *)context;
}

TEST(a_users_mapping_is_followed_but_kept_within_its_blob) {
    int64_t shift = 0;
    mbd_layout_options options = MBD_LAYOUT_OPTIONS_INIT;
    options.maps = &(mbd_user_map){"backwards", four_bytes_each, backwards, &shift};
    options.map_count = 1;
    mbd_layout *layout = NULL;
    EXPECT_OK(
        mbd_layout_create(&record, "id map=backwards; * null", &options, &layout, &test_error));
    mbd_view *view = guarded_view(layout, (mbd_extents)MBD_EXTENTS_OF(3));
    const int32_t ids[] = {1, 2, 3}, reversed[] = {3, 2, 1};
    EXPECT_OK(mbd_view_pack(view, 0, 0, 3, ids, &test_error));
    assert_memory_equal(mbd_view_describe(view)->blobs[0].data, reversed, sizeof reversed);
    shift = 1;
    EXPECT_ERROR(mbd_view_pack(view, 0, 0, 3, ids, &test_error), MBD_ERROR_ARGUMENT, "at byte 9");
    mbd_view_close(view);
    mbd_layout_close(layout);
    release_guarded();
}

TEST(a_file_is_read_in_place_and_one_that_shrinks_is_reported) {
    write_bytes("ids", U8S(0xff, 0, 0, 0, 5, 0, 0, 1, 0));
    mbd_layout *layout = make_layout(&record, "id aos byteswap; * null");
    mbd_view *view = NULL;
    int32_t ids[2];
    EXPECT_ERROR(
        mbd_view_open(layout, &(mbd_extents)MBD_EXTENTS_OF(2), "ids", 2, &view, &test_error),
        MBD_ERROR_ARGUMENT, "ids holds 7 bytes");
    EXPECT_OK(mbd_view_open(layout, &(mbd_extents)MBD_EXTENTS_OF(2), "ids", 1, &view, &test_error));
    EXPECT_OK(mbd_view_unpack(view, 0, 0, 2, ids, &test_error));
    assert_true(ids[0] == 5 && ids[1] == 256);
    EXPECT_ERROR(mbd_view_pack(view, 0, 0, 2, ids, &test_error), MBD_ERROR_ARGUMENT, "read-only");
    assert_int_equal(truncate("ids", 4), 0);
    EXPECT_ERROR(mbd_view_unpack(view, 0, 0, 2, ids, &test_error), MBD_ERROR_IO, "shrank");
    mbd_view_close(view);
    mbd_layout_close(layout);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mistake_is_pointed_at),
        cmocka_unit_test(the_first_match_wins),
        cmocka_unit_test(extents_must_fit_their_index_type),
        cmocka_unit_test(an_integer_that_does_not_fit_is_named_whatever_the_threads),
        cmocka_unit_test(bit_offsets_pass_32_bits),
        cmocka_unit_test(large_copies_keep_every_value),
        cmocka_unit_test(copies_pair_fields_by_path),
        cmocka_unit_test(a_view_does_not_take_one_source_for_another),
        cmocka_unit_test(threads_make_the_same_calls_on_one_view),
        cmocka_unit_test(a_users_mapping_is_followed_but_kept_within_its_blob),
        FILE_TEST(a_file_is_read_in_place_and_one_that_shrinks_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
