/* Random records in random layouts, against a model that places one bit at a time. */
#include "layout_support.h"

static mbd_extents random_extents(void) {
    mbd_extents extents = {.rank = random_below(3) ? 1 : (int)random_below(4),
                           .order = (mbd_index_order)random_below(3)};
    const int64_t longest = extents.rank > 1 ? 9 : random_below(12) ? 150 : 2500;
    for (int d = 0; d < extents.rank; d++)
        extents.extent[d] = random_below(longest);
    return extents;
}

static int64_t slot_of_record(const mbd_extents *extents, int64_t record) {
    int64_t index[MBD_MAX_RANK];
    for (int d = extents->rank - 1; d >= 0; record /= extents->extent[d--])
        index[d] = record % extents->extent[d];
    return mbd_extents_slot(extents, index);
}

static uint8_t *copy_of(const uint8_t *bytes, int64_t count) {
    return memcpy(guarded(count, true), bytes, (size_t)count);
}

static void expect_same(const void *got, const void *wanted, int64_t bytes, const char *text) {
    for (int64_t i = 0; i < bytes; i++)
        if (((const uint8_t *)got)[i] != ((const uint8_t *)wanted)[i])
            fail_msg("byte %ld of %ld differs on %s under %s", i, bytes, mbd_isa(), text);
}

/* Checks every bit of the blobs, and turns the structs into what should be read back. */
static void expect_image(const mbd_view *view, uint8_t *structs) {
    const mbd_view_info *info = mbd_view_describe(view);
    const mbd_plan *plan = mbd_layout_plan(info->layout);
    int64_t *starts = guarded(info->slots * 8, true);
    uint8_t *images[MOST_TEST_LEAVES];
    for (int b = 0; b < info->blob_count; b++)
        images[b] = memset(guarded(info->blobs[b].bytes, true), 0, (size_t)info->blobs[b].bytes);
    for (int k = 0; k < plan->field_count; k++) {
        const mbd_field *field = &plan->fields[k];
        EXPECT_OK(
            mbd_layout_locate(info->layout, info->slots, k, 0, info->slots, starts, &test_error));
        for (int64_t i = 0; i < info->records; i++) {
            uint8_t *value = structs + i * plan->struct_bytes + field->struct_offset;
            const uint64_t code = model_encode(field, value);
            const int64_t start = starts[slot_of_record(&info->extents, i)];
            for (uint64_t rest = code; rest; rest &= rest - 1) {
                const int64_t at = model_bit(field, info->slots, start, __builtin_ctzll(rest));
                images[field->blob][at / 8] |= 1 << at % 8;
            }
            model_decode(field, code, value);
        }
    }
    for (int b = 0; b < info->blob_count; b++)
        expect_same(info->blobs[b].data, images[b], info->blobs[b].bytes, plan->text);
}

/* Loads in two parts, over structs whose gaps must keep their value. */
static void expect_structs(const mbd_view *view, const uint8_t *wanted) {
    const mbd_view_info *info = mbd_view_describe(view);
    const mbd_plan *plan = mbd_layout_plan(info->layout);
    const int64_t cut = random_below(info->records + 1);
    uint8_t *got = guarded(info->records * plan->struct_bytes, random_below(2));
    EXPECT_OK(
        mbd_view_load(view, cut, info->records - cut, got + cut * plan->struct_bytes, &test_error));
    EXPECT_OK(mbd_view_load(view, 0, cut, got, &test_error));
    expect_same(got, wanted, info->records * plan->struct_bytes, plan->text);
}

static mbd_view *random_view(const mbd_record *record, bool lossless, mbd_extents extents) {
    char text[LAYOUT_TEXT_BYTES];
    random_layout_text(record, lossless, text);
    mbd_layout *layout = NULL;
    if (random_below(10))
        layout = make_layout(record, text);
    else
        EXPECT_OK(mbd_layout_of_struct(record, &layout, &test_error));
    extents.order = random_below(2) ? extents.order : (mbd_index_order)random_below(3);
    mbd_view *view = guarded_view(layout, extents);
    mbd_layout_close(layout);
    return view;
}

static uint8_t *store_random(mbd_view *view, const mbd_record *record, bool narrow) {
    const int64_t count = mbd_view_describe(view)->records;
    const int64_t cut = random_below(count + 1);
    uint8_t *structs = guarded(count * record->bytes, random_below(2));
    fill_structs(record, structs, count, narrow);
    EXPECT_OK(mbd_view_store(view, cut, count - cut, structs + cut * record->bytes, &test_error));
    EXPECT_OK(mbd_view_store(view, 0, cut, structs, &test_error));
    return structs;
}

/* Packs new values into part of one field, and unpacks them again. */
static void repack_a_field(mbd_view *view, const mbd_record *record, uint8_t *structs) {
    const mbd_view_info *info = mbd_view_describe(view);
    const int k = (int)random_below(record->leaf_count);
    const mbd_leaf leaf = {"value", record->leaves[k].type, 0};
    const int64_t size = mbd_scalar_describe(leaf.type)->bytes;
    const int64_t first = random_below(info->records + 1);
    const int64_t count = random_below(info->records - first + 1);
    uint8_t *values = guarded(count * size, true);
    uint8_t *got = guarded(count * size, true);
    fill_structs(&(mbd_record){&leaf, 1, size}, values, count, false);
    EXPECT_OK(mbd_view_pack(view, k, first, count, values, &test_error));
    EXPECT_OK(mbd_view_unpack(view, k, first, count, got, &test_error));
    const mbd_plan *plan = mbd_layout_plan(info->layout);
    for (int64_t i = 0; i < count; i++) {
        uint8_t *value = values + i * size;
        memcpy(structs + (first + i) * record->bytes + record->leaves[k].offset, value,
               (size_t)size);
        model_decode(&plan->fields[k], model_encode(&plan->fields[k], value), value);
    }
    expect_same(got, values, count * size, plan->text);
}

static void check_images(void) {
    for (int round = 0; round < 150; round++) {
        test_record made;
        random_record(&made);
        const mbd_extents extents = random_extents();
        mbd_view *view = random_view(&made.record, false, extents);
        uint8_t *structs = store_random(view, &made.record, false);
        repack_a_field(view, &made.record, structs);
        expect_image(view, structs);
        expect_structs(view, structs);
        mbd_view_close(view);
        release_guarded();
    }
}

TEST(every_bit_lies_where_the_plan_says) {
    for_each_isa(check_images);
}

/* A code may have the bits of one plain type while it is held in the room of another. */
static void check_plain_codes(void) {
    static const mbd_scalar types[] = {MBD_SCALAR_F16, MBD_SCALAR_BF16, MBD_SCALAR_F32,
                                       MBD_SCALAR_F64};
    static const char *const rules[] = {"* soa as=f32 float=e5m10", "* soa as=f32 float=e8m7",
                                        "* soa as=f32 float=e8m23", "* soa as=f64 float=e5m10",
                                        "* soa as=f64 float=e8m7",  "* soa as=f64 float=e8m23",
                                        "* soa as=f64 float=e11m52"};
    for (size_t i = 0; i < LENGTH(types) * LENGTH(rules); i++) {
        const mbd_leaf leaf = {"value", types[i % LENGTH(types)], 0};
        const mbd_record record = {&leaf, 1, mbd_scalar_describe(leaf.type)->bytes};
        mbd_layout *layout = make_layout(&record, rules[i / LENGTH(types)]);
        mbd_view *view = guarded_view(layout, (mbd_extents){.rank = 1, .extent = {100}});
        expect_structs(view, store_random(view, &record, true));
        mbd_view_close(view);
        mbd_layout_close(layout);
        release_guarded();
    }
}

TEST(floats_come_back_from_the_code_of_any_plain_type) {
    for_each_isa(check_plain_codes);
}

static void check_chains(void) {
    for (int round = 0; round < 60; round++) {
        test_record made;
        random_record(&made);
        const mbd_extents extents = random_extents();
        mbd_view *view = random_view(&made.record, true, extents);
        const uint8_t *structs = store_random(view, &made.record, true);
        for (int link = 0; link < 4; link++) {
            const mbd_view_info *info = mbd_view_describe(view);
            mbd_view *next = random_below(5) ? random_view(&made.record, true, extents)
                                             : guarded_view(info->layout, info->extents);
            EXPECT_OK(mbd_view_copy(next, view, NULL, &test_error));
            expect_image(next, copy_of(structs, info->records * made.record.bytes));
            mbd_view_close(view);
            view = next;
        }
        expect_structs(view, structs);
        mbd_view_close(view);
        release_guarded();
    }
}

TEST(a_chain_of_lossless_copies_returns_the_data) {
    for_each_isa(check_chains);
}

static void check_widths(void) {
    for (mbd_scalar type = MBD_SCALAR_I8; type <= MBD_SCALAR_U64; type++) {
        const int bytes = mbd_scalar_describe(type)->bytes;
        const mbd_record record = {&(mbd_leaf){"a", type, 0}, 1, bytes};
        for (int bits = 1; bits <= 8 * bytes; bits++) {
            char text[32];
            (void)snprintf(text, sizeof text, "a bits=%d wrap", bits);
            mbd_layout *layout = make_layout(&record, text);
            mbd_view *view = guarded_view(layout, (mbd_extents)MBD_EXTENTS_OF(400 + bits));
            uint8_t *structs = store_random(view, &record, false);
            expect_image(view, structs);
            expect_structs(view, structs);
            mbd_view_close(view);
            mbd_layout_close(layout);
            release_guarded();
        }
    }
}

TEST(every_integer_type_packs_at_every_width) {
    for_each_isa(check_widths);
}

static void check_like_fields(void) {
    static const char *const names[] = {"a", "b", "c", "d", "e", "f", "g", "h", "i"};
    static const char *const texts[] = {"* soa", "* aosoa=8", "* aosoa=32", "* aos byteswap"};
    for (int round = 0; round < 2 * 8 * 4; round++) {
        const int64_t size = round % 2 ? 8 : 4;
        const int fields = 2 + round / 2 % 8;
        mbd_leaf leaves[LENGTH(names)];
        for (int k = 0; k < fields; k++)
            leaves[k] = (mbd_leaf){names[k], size == 8 ? MBD_SCALAR_U64 : MBD_SCALAR_U32, k * size};
        const mbd_record record = {leaves, fields, fields * size};
        mbd_layout *layout = make_layout(&record, texts[round / 16]);
        const mbd_extents extents = MBD_EXTENTS_OF(round % 3 ? 96 : 64 + random_below(32));
        mbd_view *view = guarded_view(layout, extents);
        const uint8_t *structs = store_random(view, &record, false);
        uint8_t *got = guarded(extents.extent[0] * record.bytes, true);
        EXPECT_OK(mbd_view_load(view, 0, extents.extent[0], got, &test_error));
        expect_same(got, structs, extents.extent[0] * record.bytes, texts[round / 16]);
        expect_structs(view, structs);
        mbd_view_close(view);
        mbd_layout_close(layout);
        release_guarded();
    }
}

TEST(records_of_like_fields_are_put_together) {
    for_each_isa(check_like_fields);
}

/* Taking a field or two out of the records leaves strips of every length on either side. */
static void check_splits(void) {
    enum { FIELDS = 150 };
    static char names[FIELDS][16];
    mbd_leaf leaves[FIELDS];
    for (int k = 0; k < FIELDS; k++) {
        (void)snprintf(names[k], sizeof names[k], "a[%d]", k);
        leaves[k] = (mbd_leaf){names[k], MBD_SCALAR_U8, k};
    }
    for (int fields = 5; fields <= FIELDS; fields += 1 + fields / 12) {
        char text[64];
        (void)snprintf(text, sizeof text, "a[%d], a[%d] soa; * %s", (int)random_below(fields),
                       (int)random_below(3), random_below(4) ? "aos" : "single-blob");
        const mbd_record record = {leaves, fields, fields + random_below(2)};
        mbd_layout *layout = make_layout(&record, text);
        mbd_view *view = guarded_view(layout, (mbd_extents)MBD_EXTENTS_OF(random_below(100)));
        expect_structs(view, store_random(view, &record, false));
        mbd_view_close(view);
        mbd_layout_close(layout);
        release_guarded();
    }
}

TEST(hot_and_cold_parts_of_long_records_come_back) {
    for_each_isa(check_splits);
}

/* A call that outgrows the caches writes past them. It must leave what smaller calls leave. */
TEST(a_large_call_does_what_small_ones_do) {
    enum { COUNT = 560000, PERIOD = 997 };
    static const char *const texts[] = {"b, c bytesplit; * soa", "b aosoa=16; * aos"};
    const mbd_leaf leaves[] = {{"a", MBD_SCALAR_U64, 0},  {"b", MBD_SCALAR_U64, 8},
                               {"c", MBD_SCALAR_U32, 16}, {"d", MBD_SCALAR_U16, 20},
                               {"e", MBD_SCALAR_U8, 22},  {"f", MBD_SCALAR_U8, 23}};
    const mbd_record record = {leaves, LENGTH(leaves), 24};
    const size_t bytes = COUNT * (size_t)record.bytes;
    uint8_t *structs = guarded((int64_t)bytes, true);
    uint8_t *got = guarded((int64_t)bytes, true);
    fill_structs(&record, structs, PERIOD, false);
    for (int64_t i = PERIOD; i < COUNT; i += PERIOD)
        memcpy(structs + i * 24, structs, 24 * (size_t)(i + PERIOD < COUNT ? PERIOD : COUNT - i));
    for (size_t t = 0; t < LENGTH(texts); t++) {
        mbd_layout *layout = make_layout(&record, texts[t]);
        const int64_t first = 1 + random_below(200);
        const mbd_extents extents = MBD_EXTENTS_OF(first + COUNT + random_below(3));
        mbd_view *views[2] = {guarded_view(layout, extents), guarded_view(layout, extents)};
        EXPECT_OK(mbd_set_threads(1 + 2 * (int)t, &test_error));
        EXPECT_OK(mbd_view_store(views[0], first, COUNT, structs, &test_error));
        for (int64_t i = 0; i < COUNT; i += COUNT / 4)
            EXPECT_OK(
                mbd_view_store(views[1], first + i, COUNT / 4, structs + i * 24, &test_error));
        const mbd_view_info *info = mbd_view_describe(views[0]);
        for (int b = 0; b < info->blob_count; b++)
            assert_true(memcmp(info->blobs[b].data, mbd_view_describe(views[1])->blobs[b].data,
                               (size_t)info->blobs[b].bytes) == 0);
        EXPECT_OK(mbd_view_load(views[0], first, COUNT, memset(got, 0, bytes), &test_error));
        assert_true(memcmp(got, structs, bytes) == 0);
        mbd_view_close(views[0]);
        mbd_view_close(views[1]);
        mbd_layout_close(layout);
    }
    release_guarded();
    EXPECT_OK(mbd_set_threads(0, &test_error));
}

/* Marks each bit with its owner. No word of a stream may have owners on both sides of a granule. */
static void expect_no_overlap(const mbd_layout *layout, int64_t slots) {
    const mbd_plan *plan = mbd_layout_plan(layout);
    int64_t sizes[MOST_TEST_LEAVES];
    int16_t *owners[MOST_TEST_LEAVES];
    int64_t *starts = guarded(slots * 8, true);
    EXPECT_OK(mbd_layout_measure(layout, slots, sizes, NULL, &test_error));
    for (int b = 0; b < plan->blob_count; b++)
        owners[b] = guarded(sizes[b] * 8 * 2, true);
    for (int k = 0; k < plan->field_count; k++) {
        const mbd_field *field = &plan->fields[k];
        const int word = 8 * plan->segments[field->segment].word_bytes;
        EXPECT_OK(mbd_layout_locate(layout, slots, k, 0, slots, starts, &test_error));
        for (int64_t i = 0; i < slots; i++) {
            assert_true(!field->is_aligned || starts[i] % (8 * field->bytes) == 0);
            for (int bit = 0; bit < (word ? field->bits : 8 * field->bytes); bit++) {
                const int64_t at = model_bit(field, slots, starts[i], bit);
                int16_t *owner = owners[field->blob];
                if (at >= 8 * sizes[field->blob] || owner[at] >= 0)
                    fail_msg("%s of slot %ld collides under %s", field->path, i, plan->text);
                owner[at] = (int16_t)(i / plan->granule);
                if (word && owner[at / word * word] >= 0 && owner[at / word * word] != owner[at])
                    fail_msg("a granule ends inside a word under %s", plan->text);
            }
        }
    }
}

TEST(no_two_fields_overlap) {
    for (int round = 0; round < 300; round++) {
        test_record made;
        char text[LAYOUT_TEXT_BYTES];
        random_record(&made);
        random_layout_text(&made.record, false, text);
        mbd_layout *layout = make_layout(&made.record, text);
        expect_no_overlap(layout, random_below(100));
        mbd_layout_close(layout);
        release_guarded();
    }
}

/* The last part first, so that one which strays into its successor is caught. */
static void run_backwards(void *context, int count, void (*task)(void *job, int index), void *job) {
    *(int *)context += 1;
    while (count--)
        task(job, count);
}

TEST(threads_and_slices_change_no_byte) {
    enum { PERIOD = 997, COUNT = 50 * PERIOD };
    int teams = 0;
    const mbd_executor backwards = {run_backwards, &teams};
    for (int round = 0; round < 12; round++) {
        test_record made;
        random_record(&made);
        const int64_t period_bytes = PERIOD * made.record.bytes;
        uint8_t *structs = guarded(COUNT * made.record.bytes, true);
        fill_structs(&made.record, structs, PERIOD, true);
        for (int i = 1; i < COUNT / PERIOD; i++)
            memcpy(structs + i * period_bytes, structs, (size_t)period_bytes);
        const mbd_extents extents = round % 4 ? (mbd_extents)MBD_EXTENTS_OF(COUNT)
                                              : (mbd_extents){2, {PERIOD, 50}, MBD_COLUMN_MAJOR};
        mbd_view *from = random_view(&made.record, true, extents);
        mbd_view *whole = random_view(&made.record, true, extents);
        const mbd_view_info *info = mbd_view_describe(whole);
        mbd_view *sliced = guarded_view(info->layout, info->extents);
        EXPECT_OK(mbd_set_threads(2 + round % 3, &test_error));
        mbd_set_executor(round % 2 ? &backwards : NULL);
        EXPECT_OK(mbd_view_store(from, 0, COUNT, structs, &test_error));
        EXPECT_OK(mbd_view_copy(whole, from, NULL, &test_error));
        mbd_copy_options options = MBD_COPY_OPTIONS_INIT;
        for (options.slice = (mbd_slice){4, 5}; options.slice.index >= 0; options.slice.index--)
            EXPECT_OK(mbd_view_copy(sliced, from, &options, &test_error));
        for (int b = 0; b < info->blob_count; b++)
            assert_true(memcmp(info->blobs[b].data, mbd_view_describe(sliced)->blobs[b].data,
                               (size_t)info->blobs[b].bytes) == 0);
        expect_structs(whole, structs);
        mbd_view_close(sliced);
        mbd_view_close(whole);
        mbd_view_close(from);
        release_guarded();
    }
    mbd_set_executor(NULL);
    EXPECT_OK(mbd_set_threads(0, &test_error));
    assert_true(teams > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_two_fields_overlap),
        cmocka_unit_test(every_integer_type_packs_at_every_width),
        cmocka_unit_test(every_bit_lies_where_the_plan_says),
        cmocka_unit_test(floats_come_back_from_the_code_of_any_plain_type),
        cmocka_unit_test(a_chain_of_lossless_copies_returns_the_data),
        cmocka_unit_test(records_of_like_fields_are_put_together),
        cmocka_unit_test(hot_and_cold_parts_of_long_records_come_back),
        cmocka_unit_test(a_large_call_does_what_small_ones_do),
        cmocka_unit_test(threads_and_slices_change_no_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
