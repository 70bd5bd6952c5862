#include "support.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

mbd_error test_error;

void expect_status(mbd_status got, mbd_status wanted, const char *words, const char *file,
                   int line) {
    if (got == wanted && (got == MBD_OK || strstr(test_error.message, words)))
        return;
    print_error("status %d \"%s\"; wanted %d \"%s\"\n", got,
                got == MBD_OK ? "" : test_error.message, wanted, words);
    _fail(file, line);
}

uint64_t random_bits(void) {
    static uint64_t state;
    static bool seeded;
    if (!seeded) {
        const char *given = getenv("MEMBOUND_TEST_SEED");
        state = given ? strtoull(given, NULL, 10) : 1;
        seeded = true;
        print_message("random seed %" PRIu64 "\n", state);
    }
    uint64_t bits = state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

int64_t random_below(int64_t bound) {
    return (int64_t)(random_bits() % (uint64_t)bound);
}

float random_float(void) {
    return (float)(random_below(1 << 24) - (1 << 23)) / (1 << 23);
}

static struct {
    void *start;
    size_t bytes;
} mappings[256];
static size_t mapping_count;

void *guarded(int64_t bytes, bool guard_end) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t inner = ((size_t)bytes + page - 1) / page * page;
    uint8_t *start = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mapping_count == LENGTH(mappings) ||
        mprotect(start + page, inner, PROT_READ | PROT_WRITE) != 0)
        abort();
    mappings[mapping_count].start = start;
    mappings[mapping_count++].bytes = inner + 2 * page;
    memset(start + page, 0xff, inner);
    return start + page + (guard_end ? inner - (size_t)bytes : 0);
}

void release_guarded(void) {
    for (; mapping_count > 0; mapping_count--)
        (void)munmap(mappings[mapping_count - 1].start, mappings[mapping_count - 1].bytes);
}

float *random_floats(int64_t count) {
    float *values = guarded(count * 4, true);
    for (int64_t i = 0; i < count; i++)
        values[i] = random_float();
    return values;
}

void *room_for(mbd_format format, int64_t count) {
    return guarded(count * mbd_format_describe(format)->block_bytes, random_below(2));
}

void for_each_variant(void (*check)(mbd_format format)) {
    const char *previous = "";
    mbd_variant variant;
    for (size_t i = 0; mbd_variant_at(i, &variant); i++, previous = variant.isa) {
        if (strcmp(variant.isa, previous) == 0)
            continue;
        if (!variant.available) {
            print_message("skipped: this CPU cannot run %s\n", variant.isa);
            continue;
        }
        /* Formats with no variant here still reach this set's f32 kernels. */
        EXPECT_OK(mbd_set_isa(variant.isa, &test_error));
        for (int format = MBD_FORMAT_AUTO + 1; format < MBD_FORMAT_END; format++)
            check((mbd_format)format);
    }
    EXPECT_OK(mbd_set_isa(NULL, &test_error));
}

bool is_close(double got, double wanted, double tolerance) {
    return isfinite(wanted) ? fabs(got - wanted) <= tolerance
           : isnan(wanted)  ? isnan(got)
                            : got == wanted;
}

void expect_success_of(pid_t child) {
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}
