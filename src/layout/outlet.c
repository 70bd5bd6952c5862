#include "layout/outlet.h"

#include <stdlib.h>

enum { LINE = MBD_CACHE_LINE, MOST_WAITING_BYTES = 256 << 10 };

static bool goes_together(const mbd_pair *pair) {
    return pair->route >= MBD_ROUTE_TOGETHER;
}

/* A segment's run is counted with its first member. */
static bool begins_run(const mbd_pair *pair) {
    return goes_together(pair) && pair->ends[MBD_TO].field->member == 0;
}

/* A column of whole planes has a run for each. */
static int runs_of(const mbd_column *column) {
    return column->field->plane ? 1 : column->field->bytes;
}

/* 0 unless a tile fills runs of whole lines. */
static int64_t run_bytes(const mbd_column *column, int64_t tile) {
    const mbd_segment *segment = column->segment;
    if (segment->word_bytes || tile % segment->lanes)
        return 0;
    const int64_t bytes = mbd_segment_bytes(segment, tile) / runs_of(column);
    return bytes % LINE ? 0 : bytes;
}

/* Gives each segment its run, and points its columns there. `starts` is by segment. */
static void redirect_pairs(mbd_outlet *outlet, uint8_t *waiting, uint8_t **starts) {
    mbd_pair *pairs = outlet->stand_in->pairs;
    for (int i = 0; i < outlet->stand_in->pair_count; i++) {
        mbd_column *column = &pairs[i].ends[MBD_TO];
        if (!begins_run(&pairs[i]))
            continue;
        const int64_t bytes = run_bytes(column, outlet->tile);
        starts[column->field->segment] = waiting + LINE;
        for (int k = 0; k < runs_of(column); k++, waiting += LINE + bytes)
            outlet->runs[outlet->run_count++] =
                (mbd_outlet_run){column->start + k * column->plane, waiting + LINE, bytes};
        if (!column->field->plane)
            column->plane = LINE + bytes;
    }
    for (int i = 0; i < outlet->stand_in->pair_count; i++)
        if (goes_together(&pairs[i]))
            pairs[i].ends[MBD_TO].start = starts[pairs[i].ends[MBD_TO].field->segment];
}

bool mbd_outlet_open(mbd_outlet *outlet, const mbd_transfer *transfer,
                     const mbd_layout_kernels *kernels, int64_t tile) {
    if (!kernels->write_lines || !transfer->together_bytes || transfer->shares_target ||
        transfer->ends[MBD_TO].listed)
        return false;
    int64_t waiting = 0;
    int64_t segments = 0;
    int64_t runs = 0;
    for (int i = 0; i < transfer->pair_count; i++) {
        const mbd_column *column = &transfer->pairs[i].ends[MBD_TO];
        if (!begins_run(&transfer->pairs[i]))
            continue;
        const int64_t bytes = run_bytes(column, tile);
        if (!bytes || bytes > (MOST_WAITING_BYTES - waiting) / runs_of(column))
            return false;
        waiting += runs_of(column) * (LINE + bytes);
        runs += runs_of(column);
        segments = mbd_max(segments, column->field->segment + 1);
    }
    const size_t lists =
        (size_t)runs * sizeof(mbd_outlet_run) + (size_t)segments * sizeof(uint8_t *);
    /* It is zeroed, and the target's padding will come from there. */
    mbd_transfer *stand_in =
        mbd_transfer_new(transfer->pair_count, lists + LINE + (size_t)waiting, NULL);
    if (!stand_in)
        return false;
    memcpy(stand_in->ends, transfer->ends, sizeof transfer->ends);
    stand_in->walk = transfer->walk;
    stand_in->first = transfer->first;
    stand_in->count = transfer->count;
    stand_in->pair_count = transfer->pair_count;
    for (int i = 0; i < transfer->pair_count; i++) {
        memcpy(stand_in->pairs[i].ends, transfer->pairs[i].ends, sizeof transfer->pairs[i].ends);
        stand_in->pairs[i].route = transfer->pairs[i].route;
    }
    *outlet = (mbd_outlet){
        .stand_in = stand_in, .kernels = kernels, .runs = stand_in->extra, .tile = tile};
    uint8_t *end = (uint8_t *)stand_in->extra + lists;
    redirect_pairs(outlet, end + -(uintptr_t)end % LINE, (uint8_t **)(outlet->runs + runs));
    mbd_plan_routes(stand_in);
    return true;
}

/* Bytes of the line that lie before this address. */
static int64_t overhang(const uint8_t *at) {
    return (int64_t)((uintptr_t)at % LINE);
}

void mbd_outlet_send(mbd_outlet *outlet, int64_t slot) {
    for (mbd_outlet_run *run = outlet->runs; run < outlet->runs + outlet->run_count; run++) {
        uint8_t *to = run->target + (outlet->has_sent ? 0 : slot * run->bytes / outlet->tile);
        const int64_t over = overhang(to);
        /* The start of the very first line is not this thread's to write. */
        const int64_t first = over && !outlet->has_sent ? LINE - over : -over;
        if (first > 0)
            memcpy(to, run->waiting, (size_t)first);
        outlet->kernels->write_lines(to + first, run->waiting + first, run->bytes - over - first);
        if (over)
            memcpy(run->waiting - LINE, run->waiting + run->bytes - LINE, LINE);
        run->target = to + run->bytes;
    }
    outlet->has_sent = true;
}

void mbd_outlet_close(mbd_outlet *outlet) {
    for (int i = 0; i < outlet->run_count && outlet->has_sent; i++) {
        const mbd_outlet_run run = outlet->runs[i];
        const int64_t over = overhang(run.target);
        memcpy(run.target - over, run.waiting - over, (size_t)over);
    }
    outlet->kernels->finish_lines();
    free(outlet->stand_in);
}
