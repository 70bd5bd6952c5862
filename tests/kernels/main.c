/* Usage: kernel_checks [--chosen SET] [SET...]
 *
 * Checks the named instruction sets, or all that this CPU can run. A kernel that a set shares with
 * a lower one counts as that one's. With --chosen, the library must also pick SET by itself. */
#include <signal.h>
#include <stdarg.h>
#include <unistd.h>

#include "checks.h"

static char current_case[256];
static int64_t cases;
static bool is_asked_for;

bool is_due(void (*kernel)(void)) {
    static void (*seen[4096])(void);
    static size_t count;
    for (size_t i = 0; i < count; i++)
        if (seen[i] == kernel)
            return false;
    EXPECT(count < LENGTH(seen));
    seen[count++] = kernel;
    return kernel && is_asked_for;
}

void begin_case(const char *format, ...) {
    release_guarded();
    cases++;
    const int start = snprintf(current_case, sizeof current_case, "FAILED on %s: ", mbd_isa());
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(current_case + start, sizeof current_case - (size_t)start, format, arguments);
    va_end(arguments);
}

void expect(bool holds, const char *text) {
    if (holds)
        return;
    printf("%s: expected %s\n", current_case, text);
    exit(1);
}

void expect_close(int64_t index, double got, double wanted, double tolerance) {
    if (is_close(got, wanted, tolerance))
        return;
    printf("%s: result %" PRId64 " is %.9g, not %.9g +- %.3g\n", current_case, index, got, wanted,
           tolerance);
    exit(1);
}

void expect_bytes(const void *got, const void *wanted, int64_t bytes) {
    if (memcmp(got, wanted, (size_t)bytes) != 0)
        for (int64_t i = 0; i < bytes; i++)
            expect_close(i, ((const uint8_t *)got)[i], ((const uint8_t *)wanted)[i], 0);
}

/* Names the case that touched a guard page or met an instruction that this CPU lacks. */
static void name_the_case(int number) {
    static const char cause[] = ": the kernel crashed\n";
    if (write(STDOUT_FILENO, current_case, strlen(current_case)) > 0)
        (void)!write(STDOUT_FILENO, cause, sizeof cause - 1);
    _exit(128 + number);
}

static void check_set(const char *name) {
    if (mbd_set_isa(name, NULL) != MBD_OK) {
        if (is_asked_for)
            printf("%s: skipped, because this CPU cannot run it\n", name);
        return;
    }
    cases = 0;
    check_ids();
    check_lookups();
    check_wide_lookups();
    check_gates();
    check_float_products();
    check_code_products();
    check_plane_products();
    check_encoders();
    check_engram();
    check_values();
    check_moves();
    if (is_asked_for)
        printf("%s: %" PRId64 " cases passed\n", name, cases);
}

int main(int count, char **arguments) {
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    (void)signal(SIGSEGV, name_the_case);
    (void)signal(SIGILL, name_the_case);
    int first_name = 1;
    if (count > 2 && strcmp(arguments[1], "--chosen") == 0) {
        begin_case("the library's own choice");
        expect(strcmp(mbd_isa(), arguments[2]) == 0, arguments[2]);
        first_name = 3;
    }
    for (int i = first_name; i < count; i++) {
        mbd_error error;
        if (mbd_set_isa(arguments[i], &error) != MBD_OK) {
            printf("FAILED: %s\n", error.message);
            return 1;
        }
    }
    /* The list of variants has the best set first. */
    const char *sets[16];
    size_t set_count = 0;
    mbd_variant variant;
    for (size_t i = 0; mbd_variant_at(i, &variant); i++)
        if (set_count == 0 || strcmp(sets[set_count - 1], variant.isa) != 0)
            sets[set_count++] = variant.isa;
    while (set_count-- > 0) {
        is_asked_for = first_name == count;
        for (int i = first_name; i < count; i++)
            is_asked_for |= strcmp(arguments[i], sets[set_count]) == 0;
        check_set(sets[set_count]);
    }
    return 0;
}
