#include "profile/merge.h"

#include <stdlib.h>

#include "base/list.h"
#include "platform/pages.h"

/* One huge page: on small ones, faults took a third of an import's time. */
enum { BLOCK_BYTES = 2 << 20 };

/* It begins its own pages, and runs follow it. It is used again when the last of them is gone. */
typedef struct mbd_block {
    mbd_pages *pages;
    struct mbd_block *next_spare;
    size_t used, runs;
} block;

MBD_INLINE bool before(const mbd_merge_entry *a, const mbd_merge_entry *b) {
    if (__builtin_expect(a->time == b->time, 0))
        return a->run->order < b->run->order;
    return a->time < b->time;
}

mbd_status mbd_merge_seal(mbd_merge *merge, mbd_error *error) {
    mbd_run *run = merge->open;
    if (!run)
        return MBD_OK;
    MBD_TRY(mbd_list_reserve(&merge->heap, &merge->capacity, merge->count + 1, sizeof *merge->heap,
                             error));
    merge->open = NULL;
    run->block->used += sizeof *run + run->size;
    run->block->runs++;

    const mbd_merge_entry entry = {mbd_load_u64(run->items), run};
    size_t place = merge->count++;
    for (; place > 0 && before(&entry, &merge->heap[(place - 1) / 2]); place = (place - 1) / 2)
        merge->heap[place] = merge->heap[(place - 1) / 2];
    merge->heap[place] = entry;
    return MBD_OK;
}

mbd_status mbd_merge_start_run(mbd_merge *merge, uint32_t tag, size_t size, mbd_error *error) {
    MBD_TRY(mbd_merge_seal(merge, error));
    block *into = merge->block;
    if (!into || sizeof(mbd_run) + size > BLOCK_BYTES - into->used) {
        mbd_pages *pages;
        if (merge->spare_blocks) {
            pages = merge->spare_blocks->pages;
            merge->spare_blocks = merge->spare_blocks->next_spare;
        } else {
            MBD_TRY(mbd_pages_allocate(BLOCK_BYTES, &pages, error));
        }
        into = merge->block = (block *)pages->data;
        *into = (block){.pages = pages, .used = sizeof *into};
        merge->held += BLOCK_BYTES;
    }
    merge->open = (mbd_run *)((uint8_t *)into + into->used);
    *merge->open = (mbd_run){.order = merge->runs++, .block = into, .tag = tag};
    merge->room = BLOCK_BYTES - into->used - sizeof(mbd_run);
    return MBD_OK;
}

static void set_aside(mbd_merge *merge, block *unused) {
    if (merge->block == unused)
        merge->block = NULL;
    merge->held -= BLOCK_BYTES;
    unused->next_spare = merge->spare_blocks;
    merge->spare_blocks = unused;
}

static void end_run(mbd_merge *merge, const mbd_run *run) {
    if (--run->block->runs == 0)
        set_aside(merge, run->block);
}

void mbd_merge_drop(mbd_merge *merge, size_t size) {
    mbd_merge_entry *heap = merge->heap;
    mbd_merge_entry entry = heap[0];
    mbd_run *run = entry.run;
    run->at += (uint32_t)size;
    if (run->at < run->size) {
        entry.time = mbd_load_u64(run->items + run->at);
        /* There are more runs under way than a hardware prefetcher follows. */
        __builtin_prefetch(run->items + mbd_min(run->at + 256, run->size));
    } else {
        end_run(merge, run);
        entry = heap[--merge->count];
    }
    const size_t count = merge->count;
    size_t place = 0;
    for (size_t child = 1; child < count; child = 2 * place + 1) {
        child += child + 1 < count && before(&heap[child + 1], &heap[child]);
        if (!before(&heap[child], &entry))
            break;
        heap[place] = heap[child];
        place = child;
    }
    heap[place] = entry;
}

void mbd_merge_free(mbd_merge *merge) {
    for (size_t i = 0; i < merge->count; i++)
        end_run(merge, merge->heap[i].run);
    if (merge->block)
        set_aside(merge, merge->block);
    for (block *it = merge->spare_blocks, *next; it; it = next) {
        next = it->next_spare;
        mbd_owner_release(&it->pages->owner);
    }
    free(merge->heap);
}
