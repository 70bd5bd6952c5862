/* Writes a timer's trace of a minute: trace-maker OUT SAMPLES MAPPINGS OBJECTS THREADS PROCESSES
 *
 * The processes share out the mappings, and those the objects, which are allocations of 1 MiB.
 * Earlier objects have more samples. */
#include <membound/trace.h>
#include <stdio.h>

#include "base/list.h"

enum { PLACES = 1000, BATCH = 1024, OBJECT_BYTES = 1 << 20 };

static const uint64_t SECOND = 1000000000, BASE = (uint64_t)1 << 44;

typedef struct sizes {
    uint32_t samples, mappings, objects, threads, processes;
} sizes;

static uint64_t mapping_bytes(sizes wanted) {
    return (uint64_t)mbd_divide_up(wanted.objects, wanted.mappings) * OBJECT_BYTES;
}

static uint64_t start_of(sizes wanted, uint32_t object) {
    return BASE + object % wanted.mappings * 2 * mapping_bytes(wanted) +
           (uint64_t)(object / wanted.mappings) * OBJECT_BYTES;
}

static mbd_status state_regions(const mbd_sink *sink, sizes wanted, mbd_error *error) {
    for (uint32_t i = 0; wanted.mappings && i < wanted.mappings + wanted.objects; i++) {
        const bool is_mapping = i < wanted.mappings;
        const uint32_t object = i - wanted.mappings;
        const uint32_t mapping = is_mapping ? i : object % wanted.mappings;
        const uint64_t bytes = is_mapping ? mapping_bytes(wanted) : OBJECT_BYTES;
        char name[64];
        snprintf(name, sizeof name, "make_%u (app.c:%u) < main (app.c:9)", i % PLACES, i % 97);
        const mbd_region region = {.name = is_mapping ? "[anonymous]" : name,
                                   .start = start_of(wanted, is_mapping ? mapping : object),
                                   .extent = bytes,
                                   .unit_bytes = 1,
                                   .origin =
                                       is_mapping ? MBD_ORIGIN_ANONYMOUS : MBD_ORIGIN_ALLOCATION,
                                   .process = 1 + mapping % wanted.processes,
                                   .parent = is_mapping ? 0 : 1 + mapping,
                                   .has_resident = true,
                                   .resident_bytes = bytes};
        MBD_TRY(sink->region(sink->context, i + 1, &region, error));
    }
    return MBD_OK;
}

static mbd_status give_samples(const mbd_sink *sink, sizes wanted, mbd_error *error) {
    for (uint64_t done = 0; done < wanted.samples;) {
        mbd_sample batch[BATCH];
        size_t count = 0;
        for (; count < BATCH && done < wanted.samples; done++) {
            const uint64_t bits = mbd_scatter(done + 1);
            const uint64_t more = mbd_scatter(bits);
            const double share = (double)(bits >> 11) * 0x1p-53;
            const uint32_t object = (uint32_t)(share * share * share * wanted.objects);
            const uint32_t place = (uint32_t)(more >> 48) % PLACES;
            batch[count++] = (mbd_sample){.time = SECOND + 60 * SECOND / wanted.samples * done,
                                          .code = 0x400000 + 16 * place,
                                          .address = start_of(wanted, object) + more % OBJECT_BYTES,
                                          .weight = SECOND / 1000,
                                          .thread = 1 + (uint32_t)(more >> 24) % wanted.threads,
                                          .region = 1 + wanted.mappings + object,
                                          .place = 1 + place};
        }
        MBD_TRY(sink->samples(sink->context, batch, count, error));
    }
    return MBD_OK;
}

static mbd_status fill(mbd_trace *trace, sizes wanted, mbd_error *error) {
    const mbd_sink sink = mbd_trace_sink(trace);
    const mbd_source source = {"timer", "1000 Hz", "generated", .weight = MBD_WEIGHT_TIME};
    MBD_TRY(sink.source(sink.context, &source, error));
    for (uint32_t i = 1; i <= PLACES; i++)
        MBD_TRY(sink.place(sink.context, i, &(mbd_place){"work", "app.c", "/bin/app", i}, error));
    for (uint32_t i = 1; i <= wanted.threads; i++)
        MBD_TRY(sink.thread(sink.context, i, "worker", error));
    MBD_TRY(state_regions(&sink, wanted, error));
    return give_samples(&sink, wanted, error);
}

int main(int argc, char **argv) {
    uint32_t counts[5] = {0};
    for (int i = 0; i < 5; i++)
        if (argc != 7 || !(counts[i] = (uint32_t)strtoul(argv[2 + i], NULL, 10))) {
            fputs("Usage: trace-maker OUT SAMPLES MAPPINGS OBJECTS THREADS PROCESSES\n", stderr);
            return 2;
        }
    const sizes wanted = {counts[0], counts[1], counts[2], counts[3], counts[4]};
    mbd_trace *trace = NULL;
    mbd_error error;
    const bool filled = mbd_trace_create(argv[1], &trace, &error) == MBD_OK &&
                        fill(trace, wanted, &error) == MBD_OK;
    if (mbd_trace_close(trace, filled ? &error : NULL) == MBD_OK && filled)
        return 0;
    fprintf(stderr, "trace-maker: %s\n", error.message);
    return 1;
}
