#include "stats.h"

#include "devices.h"
#include "io/text_file.h"
#include "packing.h"
#include "progress.h"

#include <membound/mpi.h>

static json_t *describe_disk(const mbd_table *table) {
    const mbd_table *own_rows = mbd_mpi_own_rows(table, NULL);
    mbd_disk_stats disk;
    if (!mbd_table_disk_stats(own_rows ? own_rows : table, &disk))
        return json_null();
    // clang-format off
    return json_pack("{s:s, s:b, s:I, s:I, s:I, s:I, s:I, s:I, s:I}",
                     "method", disk.method,
                     "direct", disk.direct,
                     "memory", (json_int_t)disk.memory,
                     "hot_rows", (json_int_t)disk.hot_rows,
                     "hot_row_bytes", (json_int_t)disk.hot_row_bytes,
                     "lookups", (json_int_t)disk.lookups,
                     "hits", (json_int_t)disk.hits,
                     "reads", (json_int_t)disk.reads,
                     "read_bytes", (json_int_t)disk.read_bytes);
    // clang-format on
}

static json_t *describe(const job *work) {
    int64_t input_bytes = 0;
    for (const input *numbers = work->inputs; numbers < work->inputs + OPTION_COUNT; numbers++)
        if (numbers->values)
            input_bytes += mbd_format_row_bytes(numbers->format, 1) * numbers->count;
    const int64_t moved = work->table_bytes + input_bytes + work->output_bytes;
    // clang-format off
    return json_pack("{s:s, s:s, s:o, s:o, s:o, s:s, s:i, s:f, s:f, s:I, s:I, s:I, s:I, s:f, s:o, s:o, s:o}",
                     "version", mbd_version(),
                     "command", work->command->name,
                     "file", json_of_name(work->given[OPTION_FILE].text),
                     "tensor", json_of_name(work->given[OPTION_TENSOR].text),
                     "table", work->info ? json_of_table(work->info) : json_null(),
                     "isa", mbd_isa(),
                     "threads", mbd_threads(),
                     "seconds", work->seconds,
                     "total_seconds", clock_seconds() - work->created,
                     "table_bytes", (json_int_t)work->table_bytes,
                     "input_bytes", (json_int_t)input_bytes,
                     "output_bytes", (json_int_t)work->output_bytes,
                     "bytes_moved", (json_int_t)moved,
                     "bytes_per_second", work->seconds > 0 ? (double)moved / work->seconds : 0.0,
                     "disk", describe_disk(work->table),
                     "packing", json_of_packing(work->table),
                     "device", json_of_table_device(work->table));
    // clang-format on
}

static bool print_stats(FILE *out, const void *work) {
    json_t *stats = describe(work);
    /* A model's answer to `seconds` stands beside it, as it does for `membound dpu run`. */
    static const char *const modelled[] = {"cycles", "hazard_rule"};
    for (size_t i = 0; i < COUNT_OF(modelled); i++) {
        json_t *value = json_object_get(json_object_get(stats, "device"), modelled[i]);
        if (value)
            (void)json_object_set(stats, modelled[i], value);
    }
    return json_print(out, stats);
}

bool stats_write(const job *work) {
    const char *path = work->given[OPTION_STATS].text;
    return !path || text_file_write(path, print_stats, work);
}
