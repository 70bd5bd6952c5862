/* What every C test needs: cmocka, seeded random numbers, guarded buffers and status checks. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>
#include <membound/membound.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* Pass this as the error of a call inside EXPECT_OK or EXPECT_ERROR. */
extern mbd_error test_error;

void expect_status(mbd_status got, mbd_status wanted, const char *words, const char *file,
                   int line);
#define EXPECT_OK(call) expect_status(call, MBD_OK, "", __FILE__, __LINE__)
#define EXPECT_ERROR(call, status, words) expect_status(call, status, words, __FILE__, __LINE__)

/* Waits for a forked child, which must exit with 0. */
void expect_success_of(pid_t child);

/* The seed is fixed and printed; MEMBOUND_TEST_SEED gives another. */
uint64_t random_bits(void);
int64_t random_below(int64_t bound);
float random_float(void); /* from -1 to 1 */

/* Memory that ends just before, or else begins just after, a page that cannot be touched. It is
 * filled with 0xff, which reads as NaN or -1, and lasts until release_guarded. */
void *guarded(int64_t bytes, bool guard_end);
void release_guarded(void);

/* Guarded room for `count` values of a plain format, and the same filled by random_float. */
void *room_for(mbd_format format, int64_t count);
float *random_floats(int64_t count);

/* Runs `check` for each format on each instruction set of the library's list of variants, with
 * that set chosen. Sets that this CPU lacks are reported as skipped. */
void for_each_variant(void (*check)(mbd_format format));

#define TEST(name) static void name(void **state __attribute__((unused)))
#define VARIANT_TEST(name, check) \
    TEST(name) {                  \
        for_each_variant(check);  \
    }

/* Whether `got` is within `tolerance` of `wanted`, or is the same infinity, or both are NaN. */
bool is_close(double got, double wanted, double tolerance);

#endif
