/* The planner's blocks: an array in order of address, since neighbours share their evidence. News
 * of a block that is not there waits, so that many are merged in at once. */
#include <math.h>

#include "base/search.h"
#include "planner/planner.h"

enum { LEAST_ARRIVALS = 1 << 12 };

static const float HASTY = 4;          /* a stay is short if it is below so many holds */
static const float LONGEST_HOLD = 128; /* times the least */

MBD_INLINE bool is_before(const mbd_watched *block, uint32_t process, uint64_t address) {
    return block->process != process ? block->process < process : block->address < address;
}

size_t mbd_planner_search(const mbd_planner *planner, uint32_t process, uint64_t address) {
    size_t i = 0;
    MBD_SEARCH(i, planner->blocks.count, is_before(&planner->blocks.items[i], process, address));
    return i;
}

static bool is_at(const mbd_planner *planner, size_t index, const mbd_residence *wanted) {
    return index < planner->blocks.count &&
           planner->blocks.items[index].address == wanted->address &&
           planner->blocks.items[index].process == wanted->process;
}

/* Within one mapping, blocks are as far apart in the array as in memory. That spares most samples a
 * search, which among a million blocks misses the caches at every step. */
static size_t guess_index(const mbd_planner *planner, uint64_t address) {
    if (planner->cursor >= planner->blocks.count)
        return 0;
    const int64_t apart = (int64_t)(address - planner->blocks.items[planner->cursor].address);
    return planner->cursor + (size_t)(apart >> __builtin_ctzll(planner->options.block_bytes));
}

void mbd_planner_foresee(const mbd_planner *planner, uint64_t address) {
    const size_t index = guess_index(planner, address);
    if (index < planner->blocks.count) {
        __builtin_prefetch(&planner->blocks.items[index]);
        __builtin_prefetch(&planner->blocks.items[index].hold);
    }
}

static mbd_watched *find(mbd_planner *planner, const mbd_residence *wanted) {
    size_t index = guess_index(planner, wanted->address);
    if (!is_at(planner, index, wanted) && !is_at(planner, index = planner->cursor + 1, wanted)) {
        index = mbd_planner_search(planner, wanted->process, wanted->address);
        if (!is_at(planner, index, wanted))
            return NULL;
    }
    planner->cursor = index;
    return &planner->blocks.items[index];
}

bool mbd_planner_block(const mbd_planner *planner, uint32_t process, uint64_t address,
                       mbd_residence *block) {
    *block = (mbd_residence){.process = process, .address = address};
    const size_t index = mbd_planner_search(planner, process, address);
    if (is_at(planner, index, block)) {
        block->fast_bytes = planner->blocks.items[index].fast_bytes;
        block->slow_bytes = planner->blocks.items[index].slow_bytes;
    }
    return block->fast_bytes || block->slow_bytes;
}

void mbd_watched_hold(const mbd_planner *planner, mbd_watched *block) {
    const float least = (float)planner->options.settle_seconds;
    block->hold = block->moved && block->stayed < HASTY * block->hold
                      ? fminf(2 * block->hold, LONGEST_HOLD * least)
                      : least;
    block->stayed = 0;
    block->moved = true;
}

/* Faults are time in the kernel, which no sample shows. So they are counted from their effect. */
static void note_faults(mbd_planner *planner, mbd_watched *block, uint64_t bytes) {
    const double fault_ns = (double)bytes / MBD_FAULT_BYTES * planner->options.slow_ns;
    planner->fresh_fault_ns += fault_ns;
    if (block->sent && block->stayed < planner->options.settle_seconds)
        planner->window_wasted_ns += fault_ns;
    block->used = block->passed = true;
    if (block->sent)
        mbd_watched_hold(planner, block);
    block->sent = false;
}

static void note_residence(mbd_planner *planner, mbd_watched *block, const mbd_residence *seen) {
    const uint64_t bytes = seen->fast_bytes + seen->slow_bytes;
    if (!bytes) {
        *block = (mbd_watched){.process = block->process, .address = block->address};
        return;
    }
    if (!block->fast_bytes && !block->slow_bytes) {
        block->appeared = true;
        block->stayed = 0;
        block->hold = (float)planner->options.settle_seconds;
    }
    uint64_t fast = seen->fast_bytes;
    if (block->imagined)
        fast = block->sent ? 0 : bytes;
    else if (planner->options.kind == MBD_SLOW_PAGING && fast > block->fast_bytes &&
             seen->slow_bytes < block->slow_bytes)
        note_faults(planner, block,
                    (uint64_t)mbd_min((int64_t)(fast - block->fast_bytes),
                                      (int64_t)(block->slow_bytes - seen->slow_bytes)));
    block->fast_bytes = fast;
    block->slow_bytes = bytes - fast;
}

/* A wait for slow memory is longer than it would be in fast memory. Taken as it is, it would make
 * whatever is demoted look costlier than what stayed. */
static float as_if_fast(const mbd_planner *planner, const mbd_watched *block, float cost) {
    if (!block->slow_bytes || block->imagined || planner->replaying ||
        planner->options.kind != MBD_SLOW_MEMORY)
        return cost;
    const double slow = (double)block->slow_bytes / (double)(block->fast_bytes + block->slow_bytes);
    return (float)(cost / (1 + slow * mbd_slow_penalty(&planner->options)));
}

static void apply(mbd_planner *planner, mbd_watched *block, const mbd_news *news) {
    if (news->kind == MBD_NEWS_RESIDENCE) {
        note_residence(planner, block, &news->block);
        if (!news->block.used)
            return;
    }
    block->used = true;
    block->passed |= news->kind != MBD_NEWS_SAMPLE;
    const float cost = as_if_fast(planner, block, news->cost);
    block->cost += cost;
    planner->fresh.delay += news->cost - cost;
    if (block->imagined && block->sent && planner->options.kind == MBD_SLOW_PAGING) {
        note_faults(planner, block, block->slow_bytes);
        block->fast_bytes += block->slow_bytes;
        block->slow_bytes = 0;
    }
}

mbd_status mbd_planner_tell(mbd_planner *planner, const mbd_news *news, mbd_error *error) {
    mbd_watched *block = find(planner, &news->block);
    if (block) {
        apply(planner, block, news);
        return MBD_OK;
    }
    MBD_APPEND(planner->arrivals, *news, error);
    return planner->arrivals.count < LEAST_ARRIVALS + planner->blocks.count / 4
               ? MBD_OK
               : mbd_planner_admit(planner, error);
}

static int by_place(const void *first, const void *second) {
    const mbd_watched *a = first;
    const mbd_watched *b = second;
    return is_before(b, a->process, a->address) - is_before(a, b->process, b->address);
}

/* Makes a block for each place that has news, in order, and returns how many. */
static size_t make_blocks(const mbd_planner *planner, mbd_watched *made) {
    const size_t count = planner->arrivals.count;
    bool sorted = true;
    for (size_t i = 0; i < count; i++) {
        const mbd_residence *place = &planner->arrivals.items[i].block;
        made[i] = (mbd_watched){.process = place->process, .address = place->address};
        sorted &= !i || by_place(&made[i - 1], &made[i]) <= 0;
    }
    if (!sorted)
        qsort(made, count, sizeof *made, by_place);
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++)
        if (!distinct || by_place(&made[distinct - 1], &made[i]))
            made[distinct++] = made[i];
    return distinct;
}

static mbd_status merge(mbd_planner *planner, const mbd_watched *made, size_t count,
                        mbd_error *error) {
    size_t old = planner->blocks.count;
    if (old + count > MBD_MAX_PLANNED_BLOCKS)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "there are more than %d blocks to plan: use larger ones",
                        MBD_MAX_PLANNED_BLOCKS);
    MBD_RESERVE(planner->blocks, old + count, error);
    planner->blocks.count += count;
    mbd_watched *blocks = planner->blocks.items;
    while (count) {
        mbd_watched *last = &blocks[old + count - 1];
        *last =
            old && by_place(&blocks[old - 1], &made[count - 1]) > 0 ? blocks[--old] : made[--count];
    }
    return MBD_OK;
}

mbd_status mbd_planner_admit(mbd_planner *planner, mbd_error *error) {
    const size_t count = planner->arrivals.count;
    if (!count)
        return MBD_OK;
    mbd_watched *made = malloc(count * sizeof *made);
    const mbd_status status = made ? merge(planner, made, make_blocks(planner, made), error)
                                   : MBD_FAIL_MEMORY(error, count * sizeof *made);
    free(made);
    MBD_TRY(status);
    for (size_t i = 0; i < count; i++) {
        const mbd_news *news = &planner->arrivals.items[i];
        mbd_watched *block = find(planner, &news->block);
        if (block)
            apply(planner, block, news);
    }
    planner->arrivals.count = 0;
    return MBD_OK;
}
