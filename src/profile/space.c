#include "profile/space.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "platform/mapping.h"
#include "profile/allocation_ring.h"

enum {
    LARGE = 1 << 20,  /* an object of this size is stated even if it is never sampled */
    POOLED = 2 << 20, /* smaller anonymous mappings that touch are one object: an allocator's */
};

#define ANONYMOUS_NAME "[anonymous]"
#define SHARED_NAME "[shared anonymous]"
#define HEAP_NAME "[heap]"

static uint64_t lower(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static uint64_t higher(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static uint64_t end_of(const mbd_object *object) {
    return object->region.start + object->region.extent;
}

static bool is_inner(const mbd_object *object) {
    return object->region.origin >= MBD_ORIGIN_SYMBOL;
}

/* Objects */

mbd_object *mbd_space_holder(const mbd_space *space, mbd_object *object) {
    if (object->number || !object->borrowed)
        return object;
    mbd_object *const *lender = mbd_dictionary_find(&space->ledger->lent, object->borrowed);
    return lender ? *lender : object;
}

static bool copies_on_write(const mbd_object *object) {
    return object->region.origin == MBD_ORIGIN_FILE ? object->has_image
                                                    : strcmp(object->name, SHARED_NAME) != 0;
}

static mbd_status state(mbd_space *space, mbd_object *object, mbd_error *error) {
    mbd_ledger *ledger = space->ledger;
    if (!object->number) {
        const mbd_range *around =
            is_inner(object) ? mbd_ranges_find(&space->mappings, object->region.start) : NULL;
        mbd_object *outer = around ? mbd_space_holder(space, around->object) : NULL;
        if (outer && !outer->number)
            MBD_TRY(state(space, outer, error));
        if (ledger->regions == MBD_MAX_REGIONS)
            return MBD_OK; /* its samples go without a region */
        object->region.parent = outer ? outer->number : 0;
        object->number = ++ledger->regions;
    }
    object->changed = false;
    const mbd_sink *sink = ledger->sink;
    return sink->region ? sink->region(sink->context, object->number, &object->region, error)
                        : MBD_OK;
}

static bool is_news(const mbd_object *object) {
    return object->number ? object->changed : object->region.extent >= LARGE && !object->inherited;
}

/* What an allocation needs to come back as the same region. */
typedef struct remains {
    uint32_t number;
    mbd_region region;
} remains;

static mbd_status bury(mbd_space *space, mbd_object *object, uint64_t time, mbd_error *error) {
    object->region.died = higher(time, object->region.born);
    object->changed = true;
    mbd_dictionary_remove(&space->ledger->lent, object->number);
    /* A size that was still growing, in an object that was still in use, says too little. */
    if (object->measured && object->sampled > object->measured)
        object->region.has_resident = false;
    /* Short-lived allocations come by the million, and matter only if they were sampled. */
    if (object->number || (is_news(object) && !object->site))
        MBD_TRY(state(space, object, error));
    if (object->site && object->number) {
        remains *kept = mbd_dictionary_add(&space->dead, object->site, sizeof *kept, error);
        if (!kept)
            return MBD_ERROR_MEMORY;
        *kept = (remains){object->number, object->region};
    }
    return MBD_OK;
}

static mbd_status add_range(mbd_ranges *ranges, mbd_range range, mbd_error *error) {
    mbd_object *object = range.object;
    const mbd_status status = mbd_ranges_insert(ranges, range, error);
    if (status != MBD_OK) {
        if (!object->bytes)
            free(object);
        return status;
    }
    const uint64_t start = lower(object->region.start, range.start);
    const uint64_t extent = higher(end_of(object), range.end) - start;
    object->changed |= extent != object->region.extent;
    object->region.start = start;
    object->region.extent = extent;
    object->bytes += range.end - range.start;
    object->most_bytes = higher(object->most_bytes, object->bytes);
    return MBD_OK;
}

/* It has no range yet: give it one with add_range. */
static mbd_status make_object(mbd_space *space, const mbd_region *like, mbd_object **made,
                              mbd_error *error) {
    const size_t name_bytes = strlen(like->name) + 1;
    mbd_object *object = *made = calloc(1, sizeof *object + name_bytes);
    if (!object)
        return MBD_FAIL_MEMORY(error, sizeof *object + name_bytes);
    object->region = (mbd_region){.name = memcpy(object->name, like->name, name_bytes),
                                  .start = like->start,
                                  .unit_bytes = 1,
                                  .origin = like->origin,
                                  .process = space->process,
                                  .born = like->born};
    object->serial = ++space->ledger->objects;
    object->mapped = like->born;
    return MBD_OK;
}

/* A region cannot shrink. So what is left of one that has mostly gone starts afresh, or the part
 * that has gone would pass for idle data. */
static mbd_status renew(mbd_space *space, mbd_object *object, uint64_t time, mbd_error *error) {
    MBD_TRY(bury(space, object, time, error));
    uint64_t start = UINT64_MAX;
    uint64_t end = 0;
    for (size_t i = 0; i < space->mappings.count; i++)
        if (space->mappings.all[i].object == object) {
            start = lower(start, space->mappings.all[i].start);
            end = space->mappings.all[i].end;
        }
    mbd_region *region = &object->region;
    region->start = start;
    region->extent = end - start;
    region->born = region->died;
    region->died = region->resident_bytes = object->measured = object->number = 0;
    region->has_resident = false;
    object->most_bytes = object->bytes;
    return MBD_OK;
}

static bool has_mostly_gone(const mbd_object *object) {
    return object->region.origin == MBD_ORIGIN_ANONYMOUS && !object->pooled &&
           object->bytes <= object->most_bytes / 4;
}

static mbd_status cut(mbd_space *space, mbd_ranges *ranges, size_t index, uint64_t start,
                      uint64_t end, uint64_t time, mbd_error *error) {
    mbd_object *object = ranges->all[index].object;
    MBD_TRY(mbd_ranges_cut(ranges, index, start, end, error));
    object->bytes -= end - start;
    if (object->bytes)
        return has_mostly_gone(object) ? renew(space, object, time, error) : MBD_OK;
    const mbd_status status = bury(space, object, time, error);
    free(object);
    return status;
}

/* No event tells of munmap, so it is noticed late. An object that has gone is taken to have lived
 * only as long as it is known to, or the delay would pass for an idle period. */
static uint64_t last_seen(const mbd_space *space, const mbd_object *object, uint64_t gone_by) {
    return space->ledger->live
               ? lower(gone_by, higher(space->surveyed, higher(object->mapped, object->sampled)))
               : gone_by;
}

/* Removes what was there at `time`, which is when it went, or `late`. */
static mbd_status clear(mbd_space *space, mbd_ranges *ranges, uint64_t start, uint64_t end,
                        uint64_t time, bool late, mbd_error *error) {
    while (start < end) {
        const size_t index = mbd_ranges_after(ranges, start);
        if (index == ranges->count || ranges->all[index].start >= end)
            break;
        const mbd_range it = ranges->all[index];
        if (it.object->mapped <= time)
            MBD_TRY(cut(space, ranges, index, higher(it.start, start), lower(it.end, end),
                        late ? last_seen(space, it.object, time) : time, error));
        start = it.end;
    }
    return MBD_OK;
}

mbd_status mbd_space_unmap(mbd_space *space, uint64_t start, uint64_t end, uint64_t time,
                           mbd_error *error) {
    MBD_TRY(clear(space, &space->inner, start, end, time, true, error));
    return clear(space, &space->mappings, start, end, time, true, error);
}

/* Variables */

static mbd_status add_variable(mbd_space *space, const mbd_object *module, const mbd_symbol *symbol,
                               mbd_error *error) {
    mbd_range range = {.start = symbol->start + module->image.bias,
                       .end = symbol->end + module->image.bias};
    const size_t next = mbd_ranges_after(&space->inner, range.start);
    if (range.start < module->image.start || range.end > module->image.end ||
        range.end <= range.start ||
        (next < space->inner.count && space->inner.all[next].start < range.end))
        return MBD_OK;
    char name[MBD_MAX_REGION_NAME];
    mbd_symbol_name(symbol->name, name, sizeof name);
    const mbd_region like = {.name = name,
                             .start = range.start,
                             .origin = MBD_ORIGIN_SYMBOL,
                             .born = module->region.born};
    MBD_TRY(make_object(space, &like, &range.object, error));
    return add_range(&space->inner, range, error);
}

static mbd_status add_large_variables(mbd_space *space, const mbd_object *module,
                                      mbd_error *error) {
    const mbd_symbol *symbol = NULL;
    if (module->image.writable_bytes >= LARGE)
        for (size_t i = 0; (symbol = mbd_binary_variable_at(module->binary, i)); i++)
            if (symbol->end - symbol->start >= LARGE)
                MBD_TRY(add_variable(space, module, symbol, error));
    return MBD_OK;
}

/* Mappings */

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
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

static bool is_alike(const mbd_object *object, const mbd_region *like) {
    const size_t length = strlen(object->name);
    return strncmp(object->name, like->name, length) == 0 &&
           (!like->name[length] || strcmp(like->name + length, " (deleted)") == 0);
}

/* Whether a range that is known is what a mapping describes. A program's zeroed variables are
 * mapped as anonymous memory, and some kernels call the start of the heap anonymous. */
static bool is_described(const mbd_range *range, uint64_t address, const mbd_region *like) {
    const mbd_object *object = range->object;
    if (like->origin == MBD_ORIGIN_FILE)
        return is_alike(object, like);
    if (object->region.origin == MBD_ORIGIN_FILE)
        return object->has_image && address >= object->image.zeros;
    return object->region.origin == MBD_ORIGIN_HEAP || is_alike(object, like);
}

static bool is_young_heap(const mbd_range *range, const mbd_map_event *event,
                          const mbd_region *like) {
    return like->origin == MBD_ORIGIN_HEAP && range->object->region.start == event->start &&
           range->object->region.origin == MBD_ORIGIN_ANONYMOUS &&
           strcmp(range->object->name, ANONYMOUS_NAME) == 0;
}

static bool can_widen(const mbd_range *neighbour, const mbd_range *range, const mbd_region *like) {
    if (!neighbour || !is_alike(neighbour->object, like))
        return false;
    if (like->origin == MBD_ORIGIN_ANONYMOUS)
        return neighbour->object->pooled && range->end - range->start < POOLED;
    return !neighbour->object->has_image;
}

static mbd_status fill_gap(mbd_space *space, mbd_range range, mbd_region like, mbd_error *error) {
    const mbd_range *below = mbd_ranges_find(&space->mappings, range.start - 1);
    const mbd_range *above = mbd_ranges_find(&space->mappings, range.end);
    if (can_widen(below, &range, &like)) {
        range.object = below->object;
    } else if (can_widen(above, &range, &like)) {
        range.object = above->object;
    } else {
        like.start = range.start;
        MBD_TRY(make_object(space, &like, &range.object, error));
        range.object->pooled = range.end - range.start < POOLED;
    }
    range.object->mapped = higher(range.object->mapped, like.born);
    range.object->borrowed = 0;
    return add_range(&space->mappings, range, error);
}

/* Gives part of the address space to an object that is there already. */
static mbd_status hand_over(mbd_space *space, mbd_range range, mbd_error *error) {
    range.object->bytes++; /* it must not die meanwhile */
    mbd_status status = MBD_OK;
    for (uint64_t at = range.start; status == MBD_OK && at < range.end;) {
        const size_t index = mbd_ranges_after(&space->mappings, at);
        if (index == space->mappings.count || space->mappings.all[index].start >= range.end)
            break;
        const mbd_range it = space->mappings.all[index];
        status = cut(space, &space->mappings, index, higher(it.start, at), lower(it.end, range.end),
                     range.object->mapped, error);
        at = it.end;
    }
    range.object->bytes--;
    return status == MBD_OK ? add_range(&space->mappings, range, error) : status;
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

/* A program or a library becomes one object, from its headers to its zeroed variables. */
static mbd_status add_code(mbd_space *space, const mbd_map_event *event, mbd_error *error) {
    const mbd_range *range = mbd_ranges_find(&space->mappings, event->start);
    if (!range || range->object->region.origin != MBD_ORIGIN_FILE)
        return MBD_OK;
    mbd_object *module = range->object;
    if (!module->binary) {
        module->binary = find_binary(space, event->name);
        module->has_image =
            module->binary && mbd_binary_locate(module->binary, event, &module->image);
        if (!module->has_image && event->build_id_bytes)
            module->binary = NULL;
        if (module->has_image) {
            /* The variables of a library that was here before look like this one's. */
            MBD_TRY(clear(space, &space->inner, module->image.start, module->image.end, event->time,
                          true, error));
            MBD_TRY(hand_over(space, (mbd_range){module->image.start, module->image.end, module, 0},
                              error));
            MBD_TRY(add_large_variables(space, module, error));
        }
    }
    const mbd_range code = {event->start, event->start + event->length, module,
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
        const size_t index = mbd_ranges_after(&space->mappings, at);
        const mbd_range *known = mbd_ranges_find(&space->mappings, at);
        if (!known) {
            const uint64_t next =
                index < space->mappings.count ? space->mappings.all[index].start : end;
            const mbd_range gap = {.start = at, .end = lower(next, end)};
            MBD_TRY(fill_gap(space, gap, like, error));
            at = gap.end;
        } else if (is_young_heap(known, event, &like)) {
            known->object->region.origin = MBD_ORIGIN_HEAP;
            known->object->changed = true;
            memcpy(known->object->name, HEAP_NAME, sizeof HEAP_NAME); /* which is shorter */
        } else if (is_described(known, at, &like) || known->object->mapped > event->time) {
            known->object->mapped = higher(known->object->mapped, event->time);
            at = known->end;
        } else {
            MBD_TRY(mbd_space_unmap(space, at, lower(known->end, end), event->time, error));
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
    mbd_range range = {.start = start, .end = end};
    MBD_TRY(mbd_space_free(space, start, end, time, error));
    MBD_TRY(make_object(space, &like, &range.object, error));
    mbd_object *object = range.object;
    object->mapped = 0; /* so that whatever comes next can replace it */
    object->site = mbd_mix_text(mbd_mix_key(start, end), name);
    /* A buffer that a loop frees and makes again is one region, not thousands. */
    const remains *before = mbd_dictionary_find(&space->dead, object->site);
    if (before) {
        object->number = before->number;
        object->region = before->region;
        object->region.name = object->name;
        object->region.died = 0;
        object->changed = true;
    }
    return add_range(&space->inner, range, error);
}

mbd_status mbd_space_free(mbd_space *space, uint64_t start, uint64_t end, uint64_t time,
                          mbd_error *error) {
    const mbd_range *range = mbd_ranges_find(&space->inner, start);
    if (end == start && range && range->start == start)
        end = range->end;
    return clear(space, &space->inner, start, end, time, false, error);
}

/* The whole */

void mbd_space_foresee(const mbd_space *space, mbd_sample *samples, size_t count) {
    enum { TOGETHER = 8 };
    const mbd_range *all = space->mappings.all;
    for (; count >= TOGETHER; count -= TOGETHER, samples += TOGETHER) {
        size_t first[TOGETHER] = {0};
        for (size_t left = space->mappings.count; left > 1; left -= left / 2)
#pragma GCC unroll 8
            for (size_t i = 0; i < TOGETHER; i++)
                first[i] += (all[first[i] + left / 2 - 1].end <= samples[i].address) * (left / 2);
        for (size_t i = 0; i < TOGETHER; i++)
            samples[i].region = (uint32_t)first[i];
    }
}

mbd_status mbd_space_attribute(mbd_space *space, mbd_sample *sample, bool *mapped,
                               mbd_error *error) {
    const mbd_range *range = mbd_ranges_find(&space->inner, sample->address);
    size_t guess = sample->region;
    if (!range && (range = mbd_ranges_find_again(&space->mappings, sample->address, &guess)) &&
        range->object->has_image) {
        const mbd_object *module = range->object;
        const mbd_symbol *symbol =
            mbd_binary_variable(module->binary, sample->address - module->image.bias);
        if (symbol)
            MBD_TRY(add_variable(space, module, symbol, error));
        const mbd_range *variable = symbol ? mbd_ranges_find(&space->inner, sample->address) : NULL;
        range = variable ? variable : range;
    }
    *mapped = range != NULL;
    sample->region = 0;
    if (!range)
        return MBD_OK;
    mbd_object *object = range->object;
    if (object->borrowed && !object->number) {
        /* If it comes to have a region, the samples that went elsewhere must leave no gap there. */
        object->region.born = sample->time;
        if (sample->flags & MBD_SAMPLE_STORE && copies_on_write(object))
            object->borrowed = 0;
        object = mbd_space_holder(space, object);
    }
    if (!object->number || object->changed)
        MBD_TRY(state(space, object, error));
    /* Only live objects are measured. The store would hold up the next sample's search. */
    if (space->ledger->live)
        object->sampled = sample->time;
    sample->region = object->number;
    return MBD_OK;
}

mbd_status mbd_space_flush(mbd_space *space, mbd_error *error) {
    const mbd_ranges *both[] = {&space->mappings, &space->inner};
    for (int i = 0; i < 2; i++)
        for (size_t k = 0; k < both[i]->count; k++)
            if (is_news(both[i]->all[k].object))
                MBD_TRY(state(space, both[i]->all[k].object, error));
    return MBD_OK;
}

static mbd_status lend(mbd_ledger *ledger, mbd_object *holder, mbd_object *copy, mbd_error *error) {
    if (!holder->number || holder->region.extent < LARGE)
        return MBD_OK;
    mbd_object **lender = mbd_dictionary_add(&ledger->lent, holder->number, sizeof(void *), error);
    if (!lender)
        return MBD_ERROR_MEMORY;
    *lender = holder;
    copy->borrowed = holder->number;
    return MBD_OK;
}

static mbd_status copy_ranges(const mbd_ranges *from, mbd_space *child, mbd_ranges *to,
                              uint64_t time, mbd_error *error) {
    for (size_t i = 0; i < from->count; i++)
        from->all[i].object->copy = NULL;
    for (size_t i = 0; i < from->count; i++) {
        mbd_range range = from->all[i];
        mbd_object *object = range.object;
        if (!object->copy) {
            mbd_region like = object->region;
            like.born = time;
            MBD_TRY(make_object(child, &like, &object->copy, error));
            mbd_object *copy = object->copy;
            copy->inherited = true;
            copy->pooled = object->pooled;
            copy->serial = object->serial;
            copy->mapped = object->mapped;
            copy->site = object->site;
            copy->binary = object->binary;
            copy->has_image = object->has_image;
            copy->image = object->image;
        }
        range.object = object->copy;
        MBD_TRY(add_range(to, range, error));
        MBD_TRY(lend(child->ledger, mbd_space_holder(child, object), range.object, error));
    }
    return MBD_OK;
}

mbd_status mbd_space_fork(mbd_space *parent, mbd_space *child, uint64_t time, mbd_error *error) {
    MBD_TRY(mbd_space_flush(parent, error));
    MBD_TRY(copy_ranges(&parent->mappings, child, &child->mappings, time, error));
    return copy_ranges(&parent->inner, child, &child->inner, time, error);
}

mbd_status mbd_space_end(mbd_space *space, uint64_t time, mbd_error *error) {
    MBD_TRY(mbd_space_flush(space, error));
    mbd_ranges *both[] = {&space->inner, &space->mappings};
    for (int i = 0; i < 2; i++)
        while (both[i]->count) {
            const mbd_range last = both[i]->all[both[i]->count - 1];
            MBD_TRY(cut(space, both[i], both[i]->count - 1, last.start, last.end, time, error));
        }
    mbd_space_discard(space);
    return MBD_OK;
}

static void discard_ranges(mbd_ranges *ranges) {
    for (size_t i = 0; i < ranges->count; i++) {
        const mbd_range *it = &ranges->all[i];
        it->object->bytes -= it->end - it->start; // NOLINT(clang-analyzer-unix.Malloc): counted
        if (!it->object->bytes)
            free(it->object);
    }
    free(ranges->all);
    *ranges = (mbd_ranges){0};
}

void mbd_space_discard(mbd_space *space) {
    discard_ranges(&space->inner);
    discard_ranges(&space->mappings);
    mbd_dictionary_clear(&space->dead);
}
