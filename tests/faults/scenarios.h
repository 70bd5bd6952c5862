/* Short uses of each part of the C API, for the injector to spoil. They print digests of their
 * results, and report errors as the command does. cases.py makes the files that they read. */
#ifndef TESTS_FAULTS_SCENARIOS_H
#define TESTS_FAULTS_SCENARIOS_H

#include <membound/counters.h>
#include <membound/membound.h>

enum { DONE = 0, GAVE_UP = 1, STUCK = 3 }; /* exit statuses */

typedef struct scenario {
    const char *name; /* NULL ends a list */
    int (*run)(void);
} scenario;

extern const scenario table_scenarios[], other_scenarios[];

extern mbd_error error;
bool failed(mbd_status status);
void show(const void *result, size_t bytes);

/* A call that uses up what it works on. */
#define ONCE(call)          \
    do {                    \
        if (failed(call))   \
            return GAVE_UP; \
    } while (0)

/* A call that must leave everything fit for another try. */
#define AGAIN(call)                                  \
    do {                                             \
        for (int tries = 1; failed(call); tries++) { \
            if (tries == 2)                          \
                return STUCK;                        \
        }                                            \
    } while (0)

/* OWNED(table) t = NULL; declares a handle that is closed when it goes out of scope. */
#define OWNED(kind) __attribute__((cleanup(drop_##kind))) mbd_##kind *
#define CLOSED_BY(kind, close)                            \
    static inline void drop_##kind(mbd_##kind **handle) { \
        close(*handle);                                   \
    }

static inline void abandon_trace(mbd_trace *trace) {
    (void)mbd_trace_close(trace, NULL);
}

CLOSED_BY(table, mbd_table_close)
CLOSED_BY(file, mbd_file_close)
CLOSED_BY(trace, abandon_trace)
CLOSED_BY(request, mbd_request_cancel)
CLOSED_BY(array_writer, mbd_array_writer_discard)
CLOSED_BY(engram, mbd_engram_close)
CLOSED_BY(ngram_hasher, mbd_ngram_hasher_close)
CLOSED_BY(layout, mbd_layout_close)
CLOSED_BY(view, mbd_view_close)
CLOSED_BY(trace_reader, mbd_trace_reader_close)
CLOSED_BY(analyser, mbd_analyser_destroy)
CLOSED_BY(planner, mbd_planner_destroy)
CLOSED_BY(dpu_program, mbd_dpu_program_close)
CLOSED_BY(dpu_model, mbd_dpu_model_close)

/* Hands a handle to a call that ends it. */
#define TAKE(handle)                         \
    __extension__({                          \
        __typeof__(handle) taken = (handle); \
        (handle) = NULL;                     \
        taken;                               \
    })

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define WITH(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})

static const char *const counted_paths[] = {"x"};
static const unsigned char counted_bytes[] = {4};
static const int64_t counted_granules[] = {64};
static const mbd_probe counted_layout = {
    "view", "* aos count heatmap=64", 1, counted_paths, counted_bytes, 1, counted_granules};

static inline uint32_t digest(const void *data, size_t bytes) {
    uint32_t sum = 2166136261U;
    for (size_t i = 0; i < bytes; i++)
        sum = (sum ^ ((const uint8_t *)data)[i]) * 16777619U;
    return sum;
}

#endif
