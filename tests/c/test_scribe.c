/* Following address spaces: which region and process a sample belongs to. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/dictionary.h"
#include "platform/clock.h"
#include "profile/space.h"
#include "support.h"

#define MIB ((uint64_t)1 << 20)
enum { MOST = 4096 };

static mbd_region regions[MOST];
static char names[MOST][64];
static char function[64];
static mbd_scribe *scribe;
static uint64_t now;

static mbd_status keep_region(void *context, uint32_t number, const mbd_region *region,
                              mbd_error *error) {
    (void)context, (void)error;
    const mbd_region *old = &regions[number];
    assert_in_range(number, 1, MOST - 1);
    assert_true(!region->parent || regions[region->parent].extent);
    assert_true(!old->extent || (region->start <= old->start &&
                                 region->start + region->extent >= old->start + old->extent));
    regions[number] = *region;
    regions[number].name = names[number];
    snprintf(names[number], sizeof names[number], "%s", region->name);
    return MBD_OK;
}

static mbd_status keep_place(void *context, uint32_t number, const mbd_place *place,
                             mbd_error *error) {
    (void)context, (void)number, (void)error;
    snprintf(function, sizeof function, "%s", place->function);
    return MBD_OK;
}

static void begin(bool live) {
    static const mbd_sink sink = {.region = keep_region, .place = keep_place};
    memset(regions, 0, sizeof regions);
    mbd_scribe_destroy(scribe);
    EXPECT_OK(mbd_scribe_create(&sink, live, &scribe, &test_error));
}

static void map(uint32_t process, uint64_t start, uint64_t end, const char *name) {
    const mbd_map_event event = {.time = ++now,
                                 .process = process,
                                 .start = start,
                                 .length = end - start,
                                 .protection = PROT_READ,
                                 .name = name};
    EXPECT_OK(mbd_scribe_map(scribe, &event, &test_error));
}

static const mbd_region *touch(uint32_t process, uint64_t address, unsigned flags) {
    mbd_sample sample = {
        .time = ++now, .address = address, .code = (uintptr_t)begin, .flags = flags};
    EXPECT_OK(mbd_scribe_accesses(scribe, process, &sample, 1, &test_error));
    return sample.region ? &regions[sample.region] : NULL;
}

static const mbd_region *region_at(uint32_t process, uint64_t address) {
    const mbd_region *region = touch(process, address, MBD_SAMPLE_STORE);
    assert_true(!region ||
                (address - region->start < region->extent && region->process == process));
    return region;
}

TEST(merged_mappings_are_told_apart_and_small_ones_pooled) {
    begin(false);
    map(1, 100 * MIB, 110 * MIB, "//anon");
    map(1, 90 * MIB, 110 * MIB, "//anon");
    map(1, 89 * MIB, 110 * MIB, "//anon");
    map(1, 88 * MIB, 110 * MIB, "//anon");
    map(1, 2 * MIB, 3 * MIB, "[heap]");
    const mbd_region *heap = region_at(1, 2 * MIB);
    map(1, 2 * MIB, 50 * MIB, "[heap]");
    assert_ptr_equal(region_at(1, 49 * MIB), heap);
    assert_int_equal(region_at(1, 95 * MIB)->extent, 10 * MIB);
    assert_int_equal(region_at(1, 88 * MIB)->extent, 2 * MIB);
    assert_null(region_at(1, 60 * MIB));
    EXPECT_OK(mbd_scribe_flush(scribe, &test_error));
    assert_int_equal(regions[4].start, 100 * MIB); /* stated, though never sampled */
}

TEST(a_child_starts_with_its_parents_memory_and_exec_ends_it) {
    begin(false);
    EXPECT_OK(mbd_scribe_exec(scribe, ++now, 1, &test_error));
    map(1, MIB, 9 * MIB, "//anon");
    EXPECT_OK(mbd_scribe_fork(scribe, ++now, 1, 1, 2, &test_error));
    EXPECT_OK(mbd_scribe_fork(scribe, ++now, 1, 3, 3, &test_error));
    const mbd_region *copy = region_at(3, MIB);
    assert_string_equal(copy->name, "[anonymous]");
    EXPECT_OK(mbd_scribe_exec(scribe, ++now, 3, &test_error));
    assert_int_equal(copy->died, now);
    assert_null(region_at(3, MIB));
    EXPECT_OK(mbd_scribe_exit(scribe, ++now, 1, 1, &test_error));
    const mbd_region *original = region_at(1, MIB); /* its other thread is still there */
    assert_true(original != copy && !original->died);
    EXPECT_OK(mbd_scribe_exit(scribe, ++now, 1, 2, &test_error));
    assert_int_equal(original->died, now);
}

TEST(pages_that_a_child_shares_are_one_region) {
    begin(false);
    EXPECT_OK(mbd_scribe_exec(scribe, ++now, 1, &test_error));
    map(1, 10 * MIB, 20 * MIB, "//anon");
    map(1, 30 * MIB, 40 * MIB, "/dev/zero (deleted)");
    EXPECT_OK(mbd_scribe_fork(scribe, ++now, 1, 2, 2, &test_error));
    EXPECT_OK(mbd_scribe_fork(scribe, ++now, 2, 3, 3, &test_error));
    const mbd_region *private = region_at(1, 10 * MIB);
    const mbd_region *shared = region_at(1, 30 * MIB);
    for (uint32_t child = 2; child <= 3; child++) {
        assert_ptr_equal(touch(child, 10 * MIB, 0), private);
        assert_ptr_equal(touch(child, 30 * MIB, MBD_SAMPLE_STORE), shared);
    }
    const mbd_region *written = region_at(2, 10 * MIB);
    assert_true(written != private && written->born == now);
    assert_ptr_equal(touch(2, 10 * MIB, 0), written);
    EXPECT_OK(mbd_scribe_exit(scribe, ++now, 2, 2, &test_error));
    assert_false(shared->died);
    EXPECT_OK(mbd_scribe_exit(scribe, ++now, 1, 1, &test_error));
    assert_false(region_at(3, 30 * MIB)->died);
}

TEST(the_heap_is_one_object_and_a_reservation_ends_what_was_there) {
    begin(false);
    map(1, MIB, 2 * MIB, "//anon");
    const mbd_region *heap = region_at(1, MIB);
    map(1, MIB, 3 * MIB, "[heap]");
    assert_ptr_equal(region_at(1, 2 * MIB), heap);
    assert_string_equal(heap->name, "[heap]");
    const mbd_map_event reserved = {
        .time = ++now, .process = 1, .start = MIB, .length = 2 * MIB, .name = "//anon"};
    EXPECT_OK(mbd_scribe_map(scribe, &reserved, &test_error));
    assert_int_equal(heap->died, now);
}

TEST(what_is_left_of_a_mapping_is_a_new_object) {
    begin(false);
    map(1, 10 * MIB, 20 * MIB, "//anon");
    const mbd_region *whole = region_at(1, 19 * MIB);
    map(1, 10 * MIB, 19 * MIB, "/other");
    assert_int_equal(whole->died, now);
    assert_int_equal(region_at(1, 19 * MIB)->extent, MIB);
}

TEST(each_address_has_the_name_that_was_last_mapped_there) {
    enum { PAGES = 64, PAGE = 1 << 18 };
    static const char *const choices[] = {"/a", "/b", "/c", "[anonymous]", "[stack]"};
    const char *wanted[PAGES] = {0};
    begin(false);
    for (int round = 0; round < 1000; round++) {
        const int64_t first = 1 + random_below(PAGES - 1);
        const int64_t end = first + 1 + random_below(PAGES - first) / (1 + random_below(8));
        const char *name = choices[random_below(LENGTH(choices))];
        map(1, first * PAGE, end * PAGE, name);
        for (int64_t page = first; page < end; page++)
            wanted[page] = name;
        const int64_t page = 1 + random_below(PAGES - 1);
        const mbd_region *found = region_at(1, page * PAGE + random_below(PAGE));
        assert_string_equal(found ? found->name : "", wanted[page] ? wanted[page] : "");
        assert_true(!found || !found->died);
    }
}

TEST(spans_agree_with_an_array) {
    enum { UNITS = 6000 };
    static mbd_occupant *wanted[UNITS + 1];
    mbd_occupant *owners[] = {(void *)&regions[0], (void *)&regions[1], (void *)&regions[2]};
    mbd_spans spans = {0};
    size_t hint = 0;
    size_t most_shelves = 0;
    for (int round = 0; round < 60000; round++) {
        const uint64_t at = round < 54000 ? (uint64_t)random_below(UNITS) : (uint64_t)round % UNITS;
        const mbd_span *found = mbd_spans_find_again(&spans, at, &hint);
        assert_ptr_equal(found ? found->occupant : NULL, wanted[at]);
        if (found) { /* it has been joined to all that continue it */
            assert_ptr_not_equal(wanted[found->end], wanted[at]);
            assert_true(!found->start || wanted[found->start - 1] != wanted[at]);
            EXPECT_OK(mbd_spans_cut(&spans, at, at + 1, &test_error));
        }
        wanted[at] = round < 54000 && random_below(4) ? owners[random_below(3)] : NULL;
        if (wanted[at])
            EXPECT_OK(mbd_spans_insert(&spans, (mbd_span){at, at + 1, wanted[at], 0}, &test_error));
        most_shelves = spans.count > most_shelves ? spans.count : most_shelves;
    }
    assert_true(most_shelves > 8 && spans.count == 0);
    mbd_spans_free(&spans);
}

TEST(memory_that_a_program_has_named_outlasts_events_without_the_name) {
    begin(false);
    map(1, 10 * MIB, 20 * MIB, "[anon:arena]");
    map(1, 30 * MIB, 40 * MIB, "[anon_shmem:ring]");
    const mbd_region *named[] = {region_at(1, 10 * MIB), region_at(1, 30 * MIB)};
    map(1, 10 * MIB, 20 * MIB, "//anon");
    map(1, 30 * MIB, 40 * MIB, "/dev/zero (deleted)");
    assert_ptr_equal(region_at(1, 10 * MIB), named[0]);
    EXPECT_OK(mbd_scribe_fork(scribe, ++now, 1, 2, 2, &test_error));
    assert_ptr_equal(touch(2, 30 * MIB, MBD_SAMPLE_STORE), named[1]);
}

TEST(a_mapping_that_no_event_told_of_is_found_under_its_own_name) {
    static const char *const wanted[] = {"plain", "a\nb\n", "\n", "last"};
    char *memory[LENGTH(wanted)];
    begin(true);
    const uint32_t self = (uint32_t)getpid();
    map(self, MIB, 2 * MIB, "//anon");
    for (size_t i = 0; i < LENGTH(wanted); i++) {
        const int file = memfd_create(wanted[i], 0);
        memory[i] = mmap(NULL, MIB, PROT_READ, MAP_SHARED, file, 0);
        close(file);
    }
    now = mbd_now();
    for (size_t i = 0; i < LENGTH(wanted); i++) {
        char name[64];
        snprintf(name, sizeof name, "/memfd:%s (deleted)", wanted[i]);
        now--; /* so that one look serves them all */
        assert_string_equal(region_at(self, (uintptr_t)memory[i] + i * (MIB - 1) / 3)->name, name);
        assert_int_equal(munmap(memory[i], MIB), 0);
    }
    assert_null(touch(self, 1, 0));
}

static void settle(void) {
    mbd_scribe_survey(scribe);
    EXPECT_OK(mbd_scribe_settle(scribe, now = mbd_now(), &test_error));
}

TEST(a_live_process_shows_its_variables_and_what_is_resident) {
    char *memory = mmap(NULL, 32 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const uint32_t self = (uint32_t)getpid();
    assert_int_equal(madvise(memory, 32 * MIB, MADV_NOHUGEPAGE), 0);
    memset(memory, 1, 8 * MIB);
    begin(true);
    EXPECT_OK(mbd_scribe_adopt(scribe, now = mbd_now(), self, &test_error));
    settle();
    const mbd_region *shared = region_at(self, (uintptr_t)memory);
    assert_true(shared->has_resident && shared->resident_bytes == 8 * MIB &&
                shared->extent == 32 * MIB);
    const uint64_t freed = mbd_now();
    assert_int_equal(munmap(memory, 32 * MIB), 0);
    while (!shared->died)
        settle();
    assert_in_range(shared->died, shared->born, freed); /* not when it was noticed */

    mbd_machine machine;
    mbd_machine_describe(&machine);
    if (strstr(machine.missing, "libdw"))
        skip();
    const mbd_region *variable = region_at(self, (uintptr_t)names[9]);
    assert_string_equal(variable->name, "names");
    assert_true(variable->start == (uintptr_t)names &&
                regions[variable->parent].origin == MBD_ORIGIN_FILE);
    assert_string_equal(function, "begin");
}

TEST(a_dictionary_agrees_with_an_array) {
    bool present[200] = {0};
    mbd_dictionary dictionary = {0};
    for (int round = 0; round < 20000; round++) {
        const uint64_t key = (uint64_t)random_below(LENGTH(present));
        const uint64_t *record = mbd_dictionary_find(&dictionary, key << 40);
        assert_true(present[key] ? record && *record == key : !record);
        present[key] = random_below(2);
        if (present[key])
            *(uint64_t *)mbd_dictionary_add(&dictionary, key << 40, sizeof key, NULL) = key;
        else
            mbd_dictionary_remove(&dictionary, key << 40);
    }
    mbd_dictionary_clear(&dictionary);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merged_mappings_are_told_apart_and_small_ones_pooled),
        cmocka_unit_test(a_child_starts_with_its_parents_memory_and_exec_ends_it),
        cmocka_unit_test(pages_that_a_child_shares_are_one_region),
        cmocka_unit_test(the_heap_is_one_object_and_a_reservation_ends_what_was_there),
        cmocka_unit_test(what_is_left_of_a_mapping_is_a_new_object),
        cmocka_unit_test(each_address_has_the_name_that_was_last_mapped_there),
        cmocka_unit_test(spans_agree_with_an_array),
        cmocka_unit_test(memory_that_a_program_has_named_outlasts_events_without_the_name),
        cmocka_unit_test(a_mapping_that_no_event_told_of_is_found_under_its_own_name),
        cmocka_unit_test(a_live_process_shows_its_variables_and_what_is_resident),
        cmocka_unit_test(a_dictionary_agrees_with_an_array),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    mbd_scribe_destroy(scribe);
    return failures;
}
