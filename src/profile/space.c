/* What mappings, allocations and samples mean for a space. */
#include "profile/occupants.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "platform/mapping.h"
#include "profile/allocation_ring.h"

enum { POOLED = 2 << 20 }; /* smaller anonymous mappings that touch are one: an allocator's */

#define ANONYMOUS_NAME "[anonymous]"
#define SHARED_NAME "[shared anonymous]"
#define HEAP_NAME "[heap]"

/* Variables */

static mbd_status add_variable(mbd_space *space, const mbd_occupant *module,
                               const mbd_symbol *symbol, mbd_error *error) {
    mbd_span span = {.start = symbol->start + module->image.bias,
                     .end = symbol->end + module->image.bias};
    const mbd_span *next = mbd_spans_after(&space->inner, span.start);
    if (span.start < module->image.start || span.end > module->image.end ||
        span.end <= span.start || (next && next->start < span.end))
        return MBD_OK;
    char name[MBD_MAX_REGION_NAME];
    mbd_symbol_name(symbol->name, name, sizeof name);
    const mbd_region like = {.name = name,
                             .start = span.start,
                             .origin = MBD_ORIGIN_SYMBOL,
                             .born = module->region.born};
    MBD_TRY(mbd_occupant_make(space, &like, &span.occupant, error));
    return mbd_occupy(&space->inner, span, error);
}

static mbd_status add_large_variables(mbd_space *space, const mbd_occupant *module,
                                      mbd_error *error) {
    const mbd_symbol *symbol = NULL;
    if (module->image.writable_bytes >= MBD_LARGE_OCCUPANT)
        for (size_t i = 0; (symbol = mbd_binary_variable_at(module->binary, i)); i++)
            if (symbol->end - symbol->start >= MBD_LARGE_OCCUPANT)
                MBD_TRY(add_variable(space, module, symbol, error));
    return MBD_OK;
}

/* Mappings */

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_shared(const char *name) {
    return strcmp(name, SHARED_NAME) == 0 || starts_with(name, "[anon_shmem:");
}

static mbd_region describe(const mbd_map_event *event) {
    mbd_region like = {.name = event->name, .origin = MBD_ORIGIN_ANONYMOUS, .born = event->time};
    if (!*like.name || starts_with(like.name, "//anon") || starts_with(like.name, "/anon_hugepage"))
        like.name = ANONYMOUS_NAME;
    else if (starts_with(like.name, "/dev/zero"))
        like.name = SHARED_NAME;
    else if (strcmp(like.name, HEAP_NAME) == 0)
        like.origin = MBD_ORIGIN_HEAP;
    else if (strcmp(like.name, "[stack]") == 0)
        like.origin = MBD_ORIGIN_STACK;
    else if (*like.name != '[')
        like.origin = MBD_ORIGIN_FILE;
    return like;
}

static bool is_alike(const mbd_occupant *occupant, const mbd_region *like) {
    const size_t length = strlen(occupant->name);
    return strncmp(occupant->name, like->name, length) == 0 &&
           (!like->name[length] || strcmp(like->name + length, " (deleted)") == 0);
}

/* Whether a span that is known is what a mapping describes. A program's zeroed variables are
 * mapped as anonymous memory, and some kernels call the start of the heap anonymous. */
static bool is_described(const mbd_span *span, uint64_t address, const mbd_region *like) {
    const mbd_occupant *occupant = span->occupant;
    if (like->origin == MBD_ORIGIN_FILE)
        return is_alike(occupant, like);
    if (occupant->region.origin == MBD_ORIGIN_FILE)
        return occupant->has_image && address >= occupant->image.zeros;
    /* The name that a program gives to anonymous memory is in /proc, but in no event. */
    if (strcmp(like->name, ANONYMOUS_NAME) == 0 && starts_with(occupant->name, "[anon:"))
        return true;
    if (strcmp(like->name, SHARED_NAME) == 0 && is_shared(occupant->name))
        return true;
    return occupant->region.origin == MBD_ORIGIN_HEAP || is_alike(occupant, like);
}

static bool is_young_heap(const mbd_span *span, const mbd_map_event *event,
                          const mbd_region *like) {
    return like->origin == MBD_ORIGIN_HEAP && span->occupant->region.start == event->start &&
           span->occupant->region.origin == MBD_ORIGIN_ANONYMOUS &&
           strcmp(span->occupant->name, ANONYMOUS_NAME) == 0;
}

static bool can_widen(const mbd_span *neighbour, const mbd_span *span, const mbd_region *like) {
    if (!neighbour || !is_alike(neighbour->occupant, like))
        return false;
    if (like->origin == MBD_ORIGIN_ANONYMOUS)
        return neighbour->occupant->pooled && span->end - span->start < POOLED;
    return !neighbour->occupant->has_image;
}

static mbd_status fill_gap(mbd_space *space, mbd_span span, mbd_region like, mbd_error *error) {
    const mbd_span *below = mbd_spans_find(&space->mappings, span.start - 1);
    const mbd_span *above = mbd_spans_find(&space->mappings, span.end);
    if (can_widen(below, &span, &like)) {
        span.occupant = below->occupant;
    } else if (can_widen(above, &span, &like)) {
        span.occupant = above->occupant;
    } else {
        like.start = span.start;
        MBD_TRY(mbd_occupant_make(space, &like, &span.occupant, error));
        span.occupant->pooled = span.end - span.start < POOLED;
    }
    span.occupant->mapped = mbd_higher(span.occupant->mapped, like.born);
    span.occupant->borrowed = 0;
    return mbd_occupy(&space->mappings, span, error);
}

/* Gives part of the address space to an occupant that is there already. */
static mbd_status hand_over(mbd_space *space, mbd_span span, mbd_error *error) {
    span.occupant->bytes++; /* it must not die meanwhile */
    const mbd_status status = mbd_vacate(space, &space->mappings, span.start, span.end,
                                         span.occupant->mapped, false, error);
    span.occupant->bytes--;
    return status == MBD_OK ? mbd_occupy(&space->mappings, span, error) : status;
}

static mbd_binary *find_binary(mbd_space *space, const char *path) {
    mbd_binaries *all = &space->ledger->binaries;
    char inside[PATH_MAX + 32];
    (void)snprintf(inside, sizeof inside, "/proc/%u/root", space->process);
    /* A process in a container has files of its own. */
    mbd_identity its_root;
    mbd_identity our_root;
    if (!space->ledger->live || !mbd_identify(inside, &its_root) || !mbd_identify("/", &our_root) ||
        mbd_same_file(its_root, our_root))
        return mbd_binary_find(all, path);
    (void)snprintf(inside, sizeof inside, "/proc/%u/root%s", space->process, path);
    return mbd_binary_find(all, inside);
}

/* A program or a library becomes one occupant, from its headers to its zeroed variables. */
static mbd_status add_code(mbd_space *space, const mbd_map_event *event, mbd_error *error) {
    const mbd_span *span = mbd_spans_find(&space->mappings, event->start);
    if (!span || span->occupant->region.origin != MBD_ORIGIN_FILE)
        return MBD_OK;
    mbd_occupant *module = span->occupant;
    if (!module->binary) {
        module->binary = find_binary(space, event->name);
        module->has_image =
            module->binary && mbd_binary_locate(module->binary, event, &module->image);
        if (!module->has_image && event->build_id_bytes)
            module->binary = NULL;
        if (module->has_image) {
            /* The variables of a library that was here before look like this one's. */
            MBD_TRY(mbd_vacate(space, &space->inner, module->image.start, module->image.end,
                               event->time, true, error));
            MBD_TRY(hand_over(space, (mbd_span){module->image.start, module->image.end, module, 0},
                              error));
            MBD_TRY(add_large_variables(space, module, error));
        }
    }
    const mbd_span code = {event->start, event->start + event->length, module,
                           event->start - event->offset};
    return hand_over(space, code, error);
}

mbd_status mbd_space_map(mbd_space *space, const mbd_map_event *event, mbd_error *error) {
    const mbd_region like = describe(event);
    const uint64_t end = event->start + event->length;
    if (end <= event->start)
        return MBD_OK;
    /* A reservation holds no data, and is how some allocators give memory back. It is reported
     * again if it is ever opened up. */
    if (!event->protection && like.origin != MBD_ORIGIN_FILE)
        return mbd_space_unmap(space, event->start, end, event->time, error);
    if (starts_with(like.name, "/memfd:" MBD_RING_NAME))
        return MBD_OK; /* the profiler's own */
    for (uint64_t at = event->start; at < end;) {
        const mbd_span *known = mbd_spans_after(&space->mappings, at);
        if (!known || known->start > at) {
            const mbd_span gap = {.start = at, .end = known ? mbd_lower(known->start, end) : end};
            MBD_TRY(fill_gap(space, gap, like, error));
            at = gap.end;
        } else if (is_young_heap(known, event, &like)) {
            known->occupant->region.origin = MBD_ORIGIN_HEAP;
            known->occupant->changed = true;
            memcpy(known->occupant->name, HEAP_NAME, sizeof HEAP_NAME); /* which is shorter */
        } else if (is_described(known, at, &like) || known->occupant->mapped > event->time) {
            known->occupant->mapped = mbd_higher(known->occupant->mapped, event->time);
            at = known->end;
        } else {
            MBD_TRY(mbd_space_unmap(space, at, mbd_lower(known->end, end), event->time, error));
        }
    }
    return event->protection & PROT_EXEC ? add_code(space, event, error) : MBD_OK;
}

/* Allocations */

mbd_status mbd_space_allocate(mbd_space *space, uint64_t start, uint64_t end, uint64_t time,
                              const char *name, mbd_error *error) {
    if (end <= start)
        return MBD_OK;
    const mbd_region like = {
        .name = name, .start = start, .origin = MBD_ORIGIN_ALLOCATION, .born = time};
    mbd_span span = {.start = start, .end = end};
    MBD_TRY(mbd_space_free(space, start, end, time, error));
    MBD_TRY(mbd_occupant_make(space, &like, &span.occupant, error));
    mbd_occupant *occupant = span.occupant;
    occupant->mapped = 0; /* so that whatever comes next can replace it */
    occupant->site = mbd_mix_text(mbd_mix_key(start, end), name);
    /* A buffer that a loop frees and makes again is one region, not thousands. */
    mbd_occupant_revive(space, occupant);
    return mbd_occupy(&space->inner, span, error);
}

mbd_status mbd_space_free(mbd_space *space, uint64_t start, uint64_t end, uint64_t time,
                          mbd_error *error) {
    const mbd_span *span = mbd_spans_find(&space->inner, start);
    if (end == start && span && span->start == start)
        end = span->end;
    return mbd_vacate(space, &space->inner, start, end, time, false, error);
}

/* Samples */

static bool copies_on_write(const mbd_occupant *occupant) {
    return occupant->region.origin == MBD_ORIGIN_FILE ? occupant->has_image
                                                      : !is_shared(occupant->name);
}

void mbd_space_foresee(const mbd_space *space, mbd_sample *samples, size_t count) {
    enum { TOGETHER = 8 };
    if (space->mappings.count != 1)
        return;
    const mbd_shelf *shelf = space->mappings.items;
    const mbd_span *all = shelf->items;
    for (; count >= TOGETHER; count -= TOGETHER, samples += TOGETHER) {
        size_t first[TOGETHER] = {0};
        for (size_t left = shelf->count; left > 1; left -= left / 2)
#pragma GCC unroll 8
            for (size_t i = 0; i < TOGETHER; i++)
                first[i] += (all[first[i] + left / 2 - 1].end <= samples[i].address) * (left / 2);
        for (size_t i = 0; i < TOGETHER; i++)
            samples[i].region = (uint32_t)first[i];
    }
}

mbd_status mbd_space_attribute(mbd_space *space, mbd_sample *sample, bool *mapped,
                               mbd_error *error) {
    const mbd_span *span = mbd_spans_find(&space->inner, sample->address);
    size_t guess = sample->region;
    if (!span && (span = mbd_spans_find_again(&space->mappings, sample->address, &guess)) &&
        span->occupant->has_image) {
        const mbd_occupant *module = span->occupant;
        const mbd_symbol *symbol =
            mbd_binary_variable(module->binary, sample->address - module->image.bias);
        if (symbol)
            MBD_TRY(add_variable(space, module, symbol, error));
        const mbd_span *variable = symbol ? mbd_spans_find(&space->inner, sample->address) : NULL;
        span = variable ? variable : span;
    }
    *mapped = span != NULL;
    sample->region = 0;
    if (!span)
        return MBD_OK;
    mbd_occupant *occupant = span->occupant;
    if (occupant->borrowed && !occupant->number) {
        /* If it comes to have a region, the samples that went elsewhere must leave no gap there. */
        occupant->region.born = sample->time;
        if (sample->flags & MBD_SAMPLE_STORE && copies_on_write(occupant))
            occupant->borrowed = 0;
        occupant = mbd_space_holder(space, occupant);
    }
    if (!occupant->number || occupant->changed)
        MBD_TRY(mbd_occupant_state(space, occupant, error));
    /* Only live occupants are measured. The store would hold up the next sample's search. */
    if (space->ledger->live)
        occupant->sampled = sample->time;
    sample->region = occupant->number;
    return MBD_OK;
}
