/* A GPU for tests: a real one if the machine has a driver, and otherwise the stand-in. */
#ifndef TESTS_CUDA_FIXTURE_H
#define TESTS_CUDA_FIXTURE_H

#include <cuda.h>

#include "control.h"
#include "sample.h"

extern const mbd_device *gpu;
extern CUstream stream;      /* it does not wait for the legacy stream */
extern stand_in_state *fake; /* NULL on a real GPU */

int open_gpu(void **state);

/* Ends every test: frees what on_gpu gave, and sees that no fault is left. */
int tidy_up(void **state);

/* Skips the test on a real GPU. */
void require_stand_in(void);

/* A copy of `values`, or with NULL just room. */
void *on_gpu(const void *values, int64_t bytes);
void *from_gpu(const void *values, int64_t bytes);
mbd_ids ids_on_gpu(mbd_ids ids);

/* A queue on `stream`. */
mbd_queue queue_with(int64_t workspace_bytes);

/* `residence` may be NULL. */
mbd_table *moved(const mbd_table *table, const char *residence);
int64_t statistic(const mbd_table *table, const char *name);

/* The f32 table [[1, 2], [3, 4], [5, 6], [-7, -8]] on the CPU. It is closed by tidy_up. */
const mbd_table *small_table(void);

/* Tests call the driver only for what a user would: streams and graphs. */
void *driver_function(const char *symbol);
#define SYMBOL_OF(function) #function
#define DRIVER(function) \
    (__extension__(__typeof__(&(function))) driver_function(SYMBOL_OF(function)))
#define EXPECT_CUDA(call) assert_int_equal(call, CUDA_SUCCESS)

/* Makes the first GPU's context current, which it otherwise is not, for calls to the driver. */
void enter_context(void);
void leave_context(void);

#define GPU_TEST(name) void name(void **state __attribute__((unused)))
#define GPU_TESTS(X)                          \
    X(the_stand_in_is_strict)                 \
    X(nvidias_stub_has_every_symbol)          \
    X(every_format_agrees_with_the_cpu)       \
    X(tables_come_back_as_they_went)          \
    X(known_bags)                             \
    X(empty_tables_and_calls)                 \
    X(a_hot_tier_serves_its_rows)             \
    X(registrations_are_shared)               \
    X(the_owners_pinning_must_be_whole)       \
    X(wrapping_copies_nothing)                \
    X(hashing_agrees_with_the_cpu)            \
    X(queued_calls_neither_wait_nor_allocate) \
    X(faults_are_reported_at_the_next_wait)   \
    X(a_graph_replays_every_operation)        \
    X(other_calls_leave_a_capture_whole)      \
    X(requests_await_a_queue)                 \
    X(closing_waits_for_kernels)              \
    X(staging_is_chosen_where_it_wins)        \
    X(threads_keep_their_own_faults)          \
    X(a_forked_child_is_refused)              \
    X(any_failure_leaks_nothing)              \
    X(kernels_get_only_addresses_that_hold)   \
    X(wrong_places_are_refused)               \
    X(wrong_names_and_options_are_refused)

#define X(name) GPU_TEST(name);
GPU_TESTS(X)
#undef X

#endif
