#include "results.h"

#include <jansson.h>
#include <stdio.h>

size_text size_to_text(int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 999.5 && unit + 1 < MBD_COUNT(units); unit++)
        size /= 1024;
    size_text out;
    (void)snprintf(out.text, sizeof out.text, "%.3g %s", size, units[unit]);
    return out;
}

static void print_json(json_t *value) {
    (void)json_dumpf(value, stdout, JSON_REAL_PRECISION(5));
    json_decref(value);
}

void print_start(const bench *run) {
    const mbd_machine *machine = &run->machine;
    if (run->request.json) {
        printf("{\"machine\": ");
        print_json(json_pack("{s:s, s:s, s:i, s:I, s:s, s:s, s:s}", "version", mbd_version(), "cpu",
                             machine->cpu, "cpus", machine->cpus, "l3_bytes",
                             (json_int_t)machine->cache_bytes[2], "huge_pages", machine->huge_pages,
                             "isa", mbd_isa(), "compiler", machine->compiler));
        printf(",\n \"results\": [");
        return;
    }
    printf("membound %s on %s: %d CPUs, %s kernels, %s of L3, huge pages: %s\n", mbd_version(),
           machine->cpu[0] ? machine->cpu : "this machine", machine->cpus, mbd_isa(),
           size_to_text(machine->cache_bytes[2]).text,
           machine->huge_pages[0] ? machine->huge_pages : "none");
    printf("Every answer is checked. The limit is the fastest way found, in this run, to only read "
           "the same bytes.\n");
}

void print_heading(const bench *run, const char *heading) {
    if (!run->request.json)
        printf("\n%s\n%-10s %-10s %-34s %3s %9s %6s %6s %6s %5s\n", heading, "operation", "format",
               "case", "thr", "median", "spread", "GB/s", "limit", "share");
    (void)fflush(stdout);
}

static json_t *real_or_null(bool present, double value) {
    return present ? json_real(value) : json_null();
}

void print_json_row(bench *run, json_t *row) {
    printf("%s\n  ", run->printed ? "," : "");
    print_json(row);
    run->printed = true;
}

static void print_json_result(bench *run, const result *measured) {
    const double seconds = measured->time.seconds;
    const bool limited = measured->limit.seconds > 0;
    print_json_row(
        run,
        json_pack("{s:s, s:s, s:s?, s:s, s:s, s:i, s:f, s:f, s:I, s:I, s:o, s:o, s:o, s:s?, s:o}",
                  "suite", run->suite, "operation", measured->operation, "format",
                  measured->format ? mbd_format_name(measured->format) : NULL, "case",
                  measured->detail, "isa", mbd_isa(), "threads", mbd_threads(), "seconds", seconds,
                  "spread", measured->time.spread, "bytes", (json_int_t)measured->bytes,
                  "working_set_bytes", (json_int_t)measured->working_set, "limit_seconds",
                  real_or_null(limited, measured->limit.seconds), "share_of_limit",
                  real_or_null(limited, measured->limit.seconds / seconds), "share_of_peak",
                  real_or_null(measured->peak.seconds > 0, measured->peak.seconds / seconds),
                  "peer", measured->peer, "peer_seconds",
                  real_or_null(measured->peer, measured->peer_time.seconds)));
}

static void print_text_result(const result *measured) {
    const double seconds = measured->time.seconds;
    const double unit = seconds < 1e-6 ? 1e-9 : seconds < 1e-3 ? 1e-6 : 1e-3;
    const double gigabytes = (double)measured->bytes / 1e9;
    printf("%-10s %-10s %-34s %3d %6.*f %s %5.0f%%", measured->operation,
           measured->format ? mbd_format_name(measured->format) : "", measured->detail,
           mbd_threads(), seconds / unit < 10 ? 2 : seconds / unit < 100, seconds / unit,
           unit == 1e-9   ? "ns"
           : unit == 1e-6 ? "us"
                          : "ms",
           100 * measured->time.spread);
    const int digits = gigabytes / seconds < 0.5 ? 3 : 1;
    if (measured->bytes)
        printf(" %6.*f", digits, gigabytes / seconds);
    if (measured->limit.seconds > 0)
        printf(" %6.*f %4.0f%%", digits, gigabytes / measured->limit.seconds,
               100 * measured->limit.seconds / seconds);
    if (measured->peak.seconds > 0)
        printf("  %.0f%% of the multiply-add peak", 100 * measured->peak.seconds / seconds);
    if (measured->peer)
        printf("%*s  %.2fx %s", measured->limit.seconds > 0 ? 0 : 13, "",
               measured->peer_time.seconds / seconds, measured->peer);
    printf("\n");
}

void print_result(bench *run, const result *measured) {
    run->results++;
    run->unsteady_results += measured->time.spread > 0.5 || measured->limit.spread > 0.5;
    if (run->request.json)
        print_json_result(run, measured);
    else
        print_text_result(measured);
    (void)fflush(stdout);
}

void print_end(const bench *run) {
    if (run->request.json)
        printf("\n]}\n");
    else if (run->unsteady_results)
        printf(
            "\nIn %d of %d cases the samples spread by over 50%%, so their figures say little. Is "
            "the machine busy?\n",
            run->unsteady_results, run->results);
}
