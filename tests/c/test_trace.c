/* Trace files, and recording lookups in them. */
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "file_support.h"

#define PATH "run.trace"
enum { ROWS = 1000, MOST_SAMPLES = 200000 };

static mbd_sample samples[MOST_SAMPLES];
static bool complete;
static const float values[ROWS];

static mbd_status read_all(const char *path, size_t *count) {
    mbd_trace_reader *reader = NULL;
    mbd_status status = mbd_trace_reader_open(path, &reader, &test_error);
    size_t got = 1;
    for (*count = 0; status == MBD_OK && got; *count += got)
        status = mbd_trace_reader_next(reader, samples + *count, 77, &got, &test_error);
    complete = status == MBD_OK && mbd_trace_reader_complete(reader);
    mbd_trace_reader_close(reader);
    return status;
}

static size_t must_read(void) {
    size_t count = 0;
    EXPECT_OK(read_all(PATH, &count));
    return count;
}

static void expect_rows(const uint32_t *rows, size_t size) {
    assert_int_equal(must_read(), size / sizeof *rows);
    for (size_t i = 0; i < size / sizeof *rows; i++)
        assert_int_equal(samples[i].address, rows[i]);
}

static mbd_table *make_table(void) {
    const mbd_array array = mbd_matrix(values, MBD_F32, ROWS, 1);
    mbd_table *table = NULL;
    EXPECT_OK(mbd_table_wrap(&array, NULL, &table, &test_error));
    return table;
}

static mbd_trace *start(const mbd_table *table) {
    mbd_trace *trace = NULL;
    EXPECT_OK(mbd_trace_create(PATH, &trace, &test_error));
    if (table)
        EXPECT_OK(mbd_table_record(table, trace, "table", &test_error));
    return trace;
}

static mbd_status look_up(const mbd_table *table, int32_t id) {
    float out = 0;
    return mbd_gather(table, mbd_ids32(&id, 1), NULL, &out, NULL);
}

/* Small and large steps, and none, each often. */
static uint64_t drift(uint64_t from) {
    return random_below(2) ? from : from + (random_bits() >> random_below(64));
}

static mbd_sample *write_random(size_t count, size_t between_flushes) {
    mbd_trace *trace = start(NULL);
    uint32_t heap = 0;
    const mbd_region region = {.name = "heap \xff", .start = 4096, .extent = 100, .unit_bytes = 1};
    EXPECT_OK(mbd_trace_add_region(trace, &region, &heap, &test_error));
    mbd_sample *written = calloc(count, sizeof *written);
    mbd_sample next = {0};
    for (size_t i = 0; i < count; i++) {
        next = (mbd_sample){.time = next.time + (uint64_t)random_below(99),
                            .code = drift(next.code),
                            .address = drift(next.address),
                            .weight = drift(next.weight),
                            .thread = (uint32_t)drift(next.thread),
                            .region = random_below(2) ? heap : 0,
                            .level = drift(next.level) % MBD_LEVEL_END,
                            .flags = (uint16_t)drift(next.flags),
                            .issue = (uint16_t)drift(next.issue),
                            .translation = (uint16_t)drift(next.translation)};
        if (next.region)
            next.address = 4096 + (uint64_t)random_below(100);
        written[i] = next;
        EXPECT_OK(mbd_trace_add_samples(trace, &next, 1, &test_error));
        if (i % between_flushes == 0)
            EXPECT_OK(mbd_trace_flush(trace, &test_error));
    }
    EXPECT_OK(mbd_trace_close(trace, &test_error));
    return written;
}

static void expect_samples(const mbd_sample *written, size_t count) {
    for (size_t i = 0; i < count; i++)
        assert_memory_equal(&samples[i], &written[i], offsetof(mbd_sample, translation) + 2);
}

TEST(every_field_comes_back) {
    mbd_sample *written = write_random(30000, 30000);
    assert_int_equal(must_read(), 30000);
    assert_true(complete);
    expect_samples(written, 30000);
    free(written);
}

TEST(a_cut_trace_is_read_up_to_the_cut_and_a_damaged_one_is_never_misread) {
    mbd_sample *written = write_random(24, 5);
    size_t size = 0;
    uint8_t *bytes = read_bytes(PATH, &size);
    size_t before = 0;
    for (size_t at = 12; at < size; at++) {
        size_t count = 0;
        write_bytes("cut", bytes, at);
        EXPECT_OK(read_all("cut", &count));
        assert_false(complete);
        assert_true(count >= before);
        expect_samples(written, before = count);

        const uint8_t flip = (uint8_t)(1 << random_below(8));
        bytes[at] ^= flip;
        write_bytes("flipped", bytes, size);
        bytes[at] ^= flip;
        assert_true(read_all("flipped", &count) == MBD_ERROR_CONTENT || !complete);
        expect_samples(written, count);
    }
    assert_int_equal(before, 24);
    bytes[8] = 3;
    write_bytes("newer", bytes, size);
    EXPECT_ERROR(read_all("newer", &size), MBD_ERROR_UNSUPPORTED, "version 3");
    write_text("text", "0 1 2 3 4 5 6 7 8");
    EXPECT_ERROR(read_all("text", &size), MBD_ERROR_CONTENT, "not a membound trace");
    free(bytes);
    free(written);
}

TEST(a_trace_is_private_and_replaces_only_a_trace) {
    write_text(PATH, "");
    assert_int_equal(chmod(PATH, 0666), 0);
    for (int round = 0; round < 2; round++) {
        EXPECT_OK(mbd_trace_close(start(NULL), &test_error));
        struct stat file;
        assert_int_equal(stat(PATH, &file), 0);
        assert_int_equal(file.st_mode & 0777, 0600);
    }
    mbd_trace *running = start(NULL);
    mbd_trace *trace = NULL;
    EXPECT_ERROR(mbd_trace_create(PATH, &trace, &test_error), MBD_ERROR_ARGUMENT, "still being");
    EXPECT_OK(mbd_trace_close(running, &test_error));
    write_text("ids.txt", "1 2 3");
    EXPECT_ERROR(mbd_trace_create("ids.txt", &trace, &test_error), MBD_ERROR_ARGUMENT,
                 "not a trace");
    EXPECT_ERROR(mbd_trace_create("no/such", &trace, &test_error), MBD_ERROR_IO, "no/such");
    assert_int_equal(count_entries("."), 2);
}

TEST(each_kind_of_lookup_is_recorded_once) {
    mbd_table *table = make_table();
    float out[8];
    EXPECT_OK(look_up(table, 999));
    mbd_trace *trace = start(table);
    mbd_gather_options slice = MBD_GATHER_OPTIONS_INIT;
    for (slice.slice.count = 3; slice.slice.index < 3; slice.slice.index++)
        EXPECT_OK(
            mbd_gather(table, mbd_ids32((int32_t[]){1, 2, 3, 4}, 4), &slice, out, &test_error));
    mbd_bag_options bag = MBD_BAG_OPTIONS_INIT;
    bag.offsets = mbd_ids32((int32_t[]){0, 3}, 2);
    bag.include_last_offset = bag.has_padding = true;
    bag.padding_id = -1;
    EXPECT_OK(mbd_bag(table, mbd_ids64((int64_t[]){5, -1, 6, 998}, 4), &bag, out, &test_error));
    EXPECT_OK(mbd_gated_mean(table, mbd_ids32((int32_t[]){7, 7}, 2), 1, values, values, NULL, out,
                             &test_error));
    assert_int_equal(look_up(table, ROWS), MBD_ERROR_INDEX);
    mbd_request *request = NULL;
    EXPECT_OK(
        mbd_gather_submit(table, mbd_ids32((int32_t[]){8}, 1), NULL, out, &request, &test_error));
    EXPECT_OK(mbd_request_wait(request, &test_error));
    EXPECT_ERROR(mbd_table_record(table, trace, "again", &test_error), MBD_ERROR_ARGUMENT,
                 "already");
    EXPECT_OK(mbd_table_record(table, NULL, NULL, &test_error));
    EXPECT_OK(look_up(table, 997));
    EXPECT_OK(mbd_table_record(table, trace, "again", &test_error));
    EXPECT_OK(look_up(table, 9));
    mbd_table_close(table);
    EXPECT_OK(mbd_trace_close(trace, &test_error));

    expect_rows(U32S(1, 2, 3, 4, 5, 6, 7, 7, 8, 9));
    assert_true(samples[4].time == samples[5].time && samples[5].time < samples[6].time);
    assert_true(samples[0].thread == (uint32_t)gettid() && samples[0].weight == 1);
    assert_true(samples[8].region == 1 && samples[9].region == 2);
}

enum { THREADS = 4, CALLS = 40, CALL_IDS = 700 };

static void *call_often(void *table) {
    static _Atomic int32_t next_row;
    const int32_t row = next_row++ % ROWS;
    int32_t ids[CALL_IDS];
    float out[CALL_IDS];
    for (int i = 0; i < CALL_IDS; i++)
        ids[i] = row;
    for (int call = 0; call < CALLS; call++)
        (void)mbd_gather(table, mbd_ids32(ids, CALL_IDS), NULL, out, NULL);
    return NULL;
}

TEST(calls_from_many_threads_stay_whole_even_if_the_trace_closes_meanwhile) {
    mbd_table *table = make_table();
    for (int early = 0; early < 2; early++) {
        mbd_trace *trace = start(table);
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, call_often, table), 0);
        for (int i = 0; i < THREADS; i++) {
            assert_int_equal(pthread_join(threads[i], NULL), 0);
            if (i == (early ? 0 : THREADS - 1))
                EXPECT_OK(mbd_trace_close(trace, &test_error));
        }
        const size_t count = must_read();
        assert_true(complete && count % CALL_IDS == 0);
        assert_true(early || count == THREADS * CALLS * CALL_IDS);
        for (size_t i = 0; i < count; i++) {
            const mbd_sample *first = &samples[i / CALL_IDS * CALL_IDS];
            assert_true(samples[i].address == first->address && samples[i].time == first->time);
        }
    }
    mbd_table_close(table);
}

TEST(a_forked_child_adds_its_own_lookups_and_not_its_parents) {
    mbd_table *table = make_table();
    mbd_table *other = make_table();
    mbd_trace *trace = start(table);
    EXPECT_OK(look_up(table, 1));
    const pid_t child = fork();
    if (child == 0)
        _exit(look_up(table, 2) || mbd_table_record(other, trace, "child's", NULL) ||
              look_up(other, 3) || mbd_trace_close(trace, NULL) || look_up(table, 999));
    expect_success_of(child);
    EXPECT_OK(mbd_table_record(other, trace, "parent's", &test_error));
    EXPECT_OK(look_up(other, 4));
    EXPECT_OK(mbd_trace_close(trace, &test_error));
    expect_rows(U32S(2, 3, 1, 4));
    assert_true(complete && samples[0].thread == (uint32_t)child);
    assert_true(samples[1].region == 2 && samples[3].region == 3);
    mbd_table_close(other);
    mbd_table_close(table);
}

TEST(a_write_that_fails_in_a_child_fails_no_lookup_and_is_reported_on_closing) {
    mbd_table *table = make_table();
    mbd_trace *trace = start(table);
    const pid_t child = fork();
    if (child == 0) {
        int failed = setrlimit(RLIMIT_FSIZE, &(struct rlimit){200, 200});
        for (int id = 0; id < 100; id++)
            failed |= (int)look_up(table, id);
        _exit(failed);
    }
    expect_success_of(child);
    EXPECT_OK(look_up(table, 0));
    EXPECT_ERROR(mbd_trace_flush(trace, &test_error), MBD_ERROR_IO, "File too large");
    EXPECT_ERROR(mbd_trace_close(trace, &test_error), MBD_ERROR_IO, PATH);
    assert_in_range(must_read(), 1, 99);
    assert_false(complete);
    mbd_table_close(table);
}

TEST(samples_are_kept_back_for_no_more_than_a_second_of_the_trace) {
    mbd_trace *trace = start(NULL);
    const mbd_sample apart[] = {{.time = 5}, {.time = 2000000000}};
    EXPECT_OK(mbd_trace_add_samples(trace, apart, 2, &test_error));
    assert_int_equal(must_read(), 2);
    EXPECT_ERROR(mbd_trace_add_samples(trace, &(mbd_sample){.region = 1}, 1, &test_error),
                 MBD_ERROR_ARGUMENT, "region 1");
    mbd_sample outside = {.address = 16};
    const mbd_region region = {.name = "heap", .start = 8, .extent = 8, .unit_bytes = 1};
    EXPECT_OK(mbd_trace_add_region(trace, &region, &outside.region, &test_error));
    EXPECT_ERROR(mbd_trace_add_samples(trace, &outside, 1, &test_error), MBD_ERROR_ARGUMENT,
                 "0x10, outside its region 1");
    EXPECT_OK(mbd_trace_close(trace, &test_error));
}

static char replayed[1024];
#define NOTE(...) \
    (snprintf(strchr(replayed, 0), 200, __VA_ARGS__), (void)context, (void)error, MBD_OK)

static mbd_status note_source(void *context, const mbd_source *it, mbd_error *error) {
    return NOTE("%s,%s,%s,%d,%u,%lu,%lu,%lu,%lu;", it->name, it->settings, it->command, it->weight,
                it->traits, it->began, it->ended, it->taken, it->lost);
}

static mbd_status note_region(void *context, uint32_t number, const mbd_region *it,
                              mbd_error *error) {
    return NOTE("%u:%s,%lu,%lu,%d,%u,%u,%lu,%lu,%d,%lu;", number, it->name, it->start, it->extent,
                it->origin, it->process, it->parent, it->born, it->died, it->has_resident,
                it->resident_bytes);
}

static mbd_status note_place(void *context, uint32_t number, const mbd_place *it,
                             mbd_error *error) {
    return NOTE("%u:%s,%s,%s,%u;", number, it->function, it->file, it->binary, it->line);
}

static mbd_status note_thread(void *context, uint32_t thread, const char *name, mbd_error *error) {
    return NOTE("%u:%s;", thread, name);
}

static mbd_status note_samples(void *context, const mbd_sample *it, size_t count,
                               mbd_error *error) {
    return NOTE("%zu at %lu in %u from %u;", count, it->address, it->region, it->place);
}

TEST(what_a_sink_is_told_is_replayed) {
    mbd_trace *trace = start(NULL);
    const mbd_sink sink = mbd_trace_sink(trace);
    const mbd_source source = {"spe", "fast", "app -x", MBD_WEIGHT_LATENCY, 3, 10, 20, 30, 40};
    mbd_region heap = {.name = "[heap]",
                       .start = 100,
                       .extent = 50,
                       .origin = MBD_ORIGIN_HEAP,
                       .process = 7,
                       .born = 11};
    const mbd_region inner = {
        .name = "a", .start = 100, .extent = 8, .parent = 5, .has_resident = true};
    EXPECT_OK(sink.source(trace, &source, &test_error));
    EXPECT_OK(sink.region(trace, 5, &heap, &test_error));
    EXPECT_OK(sink.region(trace, 2, &inner, &test_error));
    EXPECT_OK(sink.place(trace, 9, &(mbd_place){"main", "a.c", "app", 12}, &test_error));
    EXPECT_OK(sink.thread(trace, 8, "worker", &test_error));
    heap.extent = 90;
    heap.died = 19;
    heap.has_resident = true;
    heap.resident_bytes = 64;
    EXPECT_OK(sink.region(trace, 5, &heap, &test_error));
    EXPECT_OK(sink.samples(trace, &(mbd_sample){.address = 189, .region = 5, .place = 9}, 1,
                           &test_error));
    EXPECT_OK(mbd_trace_flush(trace, &test_error));

    const mbd_sink notes = {NULL, note_source, note_region, note_place, note_thread, note_samples};
    EXPECT_OK(mbd_trace_replay(PATH, &notes, &complete, &test_error));
    assert_false(complete);
    assert_string_equal(replayed, "spe,fast,app -x,3,3,10,20,30,40;5:[heap],100,50,2,7,0,11,0,0,0;"
                                  "2:a,100,8,0,0,5,0,0,1,0;9:main,a.c,app,12;8:worker;5:[heap],100,"
                                  "90,2,7,0,11,19,1,64;1 at 189 in 5 from 9;");

    heap.extent = 89;
    EXPECT_OK(sink.region(trace, 5, &heap, &test_error));
    EXPECT_OK(mbd_trace_close(trace, &test_error));
    EXPECT_ERROR(mbd_trace_replay(PATH, &(mbd_sink){0}, NULL, &test_error), MBD_ERROR_CONTENT,
                 "impossible region");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(every_field_comes_back),
        FILE_TEST(what_a_sink_is_told_is_replayed),
        FILE_TEST(a_cut_trace_is_read_up_to_the_cut_and_a_damaged_one_is_never_misread),
        FILE_TEST(a_trace_is_private_and_replaces_only_a_trace),
        FILE_TEST(each_kind_of_lookup_is_recorded_once),
        FILE_TEST(calls_from_many_threads_stay_whole_even_if_the_trace_closes_meanwhile),
        FILE_TEST(a_forked_child_adds_its_own_lookups_and_not_its_parents),
        FILE_TEST(a_write_that_fails_in_a_child_fails_no_lookup_and_is_reported_on_closing),
        FILE_TEST(samples_are_kept_back_for_no_more_than_a_second_of_the_trace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
