/* Traces, perf.data and SPE: a sink gets only what trace.h promises, and a report can be made. */
#include "fuzz.h"

#include <membound/profile.h>
#include <membound/report.h>

#include <jansson.h>

#include "profile/perf_header.h"
#include "profile/spe.h"
#include "trace/layout.h"

/* A sink that sums up the samples, and passes everything on. */
typedef struct witness {
    mbd_sink next;
    uint64_t sum;
} witness;

#define PASS_ON(context, call, ...)                                                             \
    (((witness *)(context))->next.call                                                          \
         ? ((witness *)(context))->next.call(((witness *)(context))->next.context, __VA_ARGS__) \
         : MBD_OK)

static mbd_status see_source(void *context, const mbd_source *source, mbd_error *error) {
    CHECK(source->name && source->weight < MBD_WEIGHT_END);
    return PASS_ON(context, source, source, error);
}

static mbd_status see_region(void *context, uint32_t number, const mbd_region *region,
                             mbd_error *error) {
    CHECK(number >= 1 && number <= MBD_MAX_REGIONS && mbd_region_is_valid(region));
    (void)digest_text(0, region->name);
    return PASS_ON(context, region, number, region, error);
}

static mbd_status see_place(void *context, uint32_t number, const mbd_place *place,
                            mbd_error *error) {
    CHECK(number >= 1 && number <= MBD_MAX_REGIONS);
    return PASS_ON(context, place, number, place, error);
}

static mbd_status see_thread(void *context, uint32_t thread, const char *name, mbd_error *error) {
    (void)digest_text(0, name);
    return PASS_ON(context, thread, thread, name, error);
}

static mbd_status see_samples(void *context, const mbd_sample *samples, size_t count,
                              mbd_error *error) {
    witness *self = context;
    for (size_t i = 0; i < count; i++) {
        CHECK(samples[i].level < MBD_LEVEL_END);
        self->sum = digest(self->sum, &samples[i], offsetof(mbd_sample, translation) + 2);
    }
    return PASS_ON(context, samples, samples, count, error);
}

static mbd_status replay(const char *path, witness *seen) {
    const mbd_sink sink = {seen, see_source, see_region, see_place, see_thread, see_samples};
    return mbd_capture_replay(path, &sink, NULL, &failure);
}

/* Whatever can be read can be written as a trace, and read again. */
static void check_copy(const char *path, uint64_t sum) {
    const scratch_path copy = scratch("copy");
    mbd_trace *trace = NULL;
    MUST(mbd_trace_create(copy.text, &trace, &failure));
    MUST(replay(path, &(witness){.next = mbd_trace_sink(trace)}));
    MUST(mbd_trace_close(trace, &failure));
    witness seen = {0};
    MUST(replay(copy.text, &seen));
    CHECK(seen.sum == sum);
}

static void check_report(const mbd_analysis *analysis, mbd_report_format format) {
    mbd_report_options options = MBD_REPORT_OPTIONS_INIT;
    options.format = format;
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    CHECK(out);
    MUST(mbd_report_write(analysis, &options, out, &failure));
    CHECK(fclose(out) == 0 && strlen(text) == length && !strchr(text, '\x1b'));
    if (format == MBD_REPORT_JSON) {
        json_error_t fault;
        json_t *parsed = json_loadb(text, length, JSON_DECODE_INT_AS_REAL, &fault);
        if (!parsed)
            fuzz_fail(__FILE__, __LINE__, "the report is JSON", fault.text);
        json_decref(parsed);
    }
    free(text);
}

static void analyse(const char *path, mbd_report_format format) {
    mbd_analyser *analyser = NULL;
    const mbd_analysis *analysis = NULL;
    MUST(mbd_analyser_create(&analyser, &failure));
    if (accepted(replay(path, &(witness){.next = mbd_analyser_sink(analyser)})) &&
        accepted(mbd_analyser_finish(analyser, &analysis, &failure)))
        check_report(analysis, format);
    mbd_analyser_destroy(analyser);
}

/* A report takes far longer than reading, so only some inputs get one. */
static void use_capture(const uint8_t *data, size_t size) {
    const scratch_path path = scratch_file("input", data, size);
    witness seen = {0};
    if (!accepted(replay(path.text, &seen)))
        return;
    const uint64_t choice = digest(DIGEST_START, data, size) >> 58;
    if (choice < MBD_REPORT_END)
        analyse(path.text, (mbd_report_format)choice);
    else if (choice % 8 == 0)
        check_copy(path.text, seen.sum);
}

void fuzz_trace(const uint8_t *data, size_t size) {
    use_capture(data, size);
}

void fuzz_perf(const uint8_t *data, size_t size) {
    use_capture(data, size);
}

/* Decodes packets that arrive `step` bytes at a time. */
static uint64_t digest_packets(const uint8_t *data, size_t size, size_t step, size_t capacity) {
    static const uint64_t cores[] = {0, 0x413fd0c1, 0xc00fac40};
    mbd_spe_stream stream = {.midr = cores[size % MBD_COUNT(cores)]};
    mbd_bytes bytes = {.at = data};
    mbd_spe_access accesses[8];
    uint64_t sum = 0;
    for (size_t given = 0; given < size; given += step) {
        bytes.left += size - given < step ? size - given : step;
        for (size_t count; (count = mbd_spe_decode(&stream, &bytes, accesses, capacity));)
            for (size_t i = 0; i < count; i++) {
                CHECK(count <= capacity && accesses[i].level < MBD_LEVEL_END);
                sum = digest(sum, &accesses[i], offsetof(mbd_spe_access, flags) + 1);
            }
        CHECK(!bytes.overrun && bytes.left < 10);
    }
    return sum + stream.broken;
}

/* Records of a known shape take a short cut, which needs more bytes at once than the second gets.
 */
void fuzz_spe(const uint8_t *data, size_t size) {
    const uint64_t sum = digest_packets(data, size, size, 8);
    CHECK(sum == digest_packets(data, size, 1 + size % 50, 1));
}

/* Picks one of the records from `at` on, whose size is in the bytes 6 and 7 of each. */
static size_t pick_record(mutant *input, size_t at, size_t uncounted, size_t *size) {
    size_t picked = 0;
    for (size_t seen = 1; at + 8 <= input->size; seen++) {
        const size_t bytes = uncounted + mbd_load_u16(input->data + at + 6);
        if (bytes < 8 || bytes > input->size - at)
            break;
        if (roll(input, seen) == 0) {
            picked = at;
            *size = bytes;
        }
        at += bytes;
    }
    return picked;
}

/* Repeats or drops a record now and then. Returns whether it did. */
static bool repeat_or_drop(mutant *input, size_t at, size_t size) {
    const size_t choice = roll(input, 16);
    if (choice == 0 && size <= input->room - input->size) {
        memmove(input->data + at + size, input->data + at, input->size - at);
        input->size += size;
    } else if (choice == 1) {
        input->size -= size;
        memmove(input->data + at, input->data + at + size, input->size - at);
    }
    return choice <= 1;
}

void mutate_trace(mutant *input) {
    size_t size = 0;
    const size_t at = pick_record(input, MBD_TRACE_HEADER_BYTES, MBD_CHUNK_HEADER_BYTES, &size);
    if (!at) {
        (void)mutate_part(input, 0, input->size);
    } else if (!repeat_or_drop(input, at, size)) {
        uint8_t *chunk = input->data + at;
        size = mutate_part(input, at + MBD_CHUNK_HEADER_BYTES, size - MBD_CHUNK_HEADER_BYTES);
        mbd_store_u16(chunk + MBD_CHUNK_LENGTH_AT, (uint16_t)size);
        mbd_store_u32(chunk, mbd_chunk_checksum(chunk, MBD_CHUNK_HEADER_BYTES + size));
    }
}

/* Only the pipe form lets a record change its size and move nothing that is pointed at. */
void mutate_perf(mutant *input) {
    const bool is_pipe = input->size > MBD_PERF_PIPE_HEADER_BYTES &&
                         input->data[8] == MBD_PERF_PIPE_HEADER_BYTES && roll(input, 2);
    size_t size = 0;
    const size_t at = is_pipe ? pick_record(input, MBD_PERF_PIPE_HEADER_BYTES, 0, &size) : 0;
    if (!at) {
        mutant same_size = *input;
        same_size.room = input->size;
        (void)mutate_part(&same_size, 0, input->size);
    } else if (!repeat_or_drop(input, at, size)) {
        size = mutate_part(input, at + MBD_PERF_HEADER_BYTES, size - MBD_PERF_HEADER_BYTES);
        mbd_store_u16(input->data + at + 6, (uint16_t)(MBD_PERF_HEADER_BYTES + size));
    }
}
