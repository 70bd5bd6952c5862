#include "profile/occupants.h"

static uint64_t end_of(const mbd_occupant *occupant) {
    return occupant->region.start + occupant->region.extent;
}

static bool is_inner(const mbd_occupant *occupant) {
    return occupant->region.origin >= MBD_ORIGIN_SYMBOL;
}

mbd_occupant *mbd_space_holder(const mbd_space *space, mbd_occupant *occupant) {
    if (occupant->number || !occupant->borrowed)
        return occupant;
    mbd_occupant *const *lender = mbd_dictionary_find(&space->ledger->lent, occupant->borrowed);
    return lender ? *lender : occupant;
}

mbd_status mbd_occupant_state(mbd_space *space, mbd_occupant *occupant, mbd_error *error) {
    mbd_ledger *ledger = space->ledger;
    if (!occupant->number) {
        const mbd_span *around =
            is_inner(occupant) ? mbd_spans_find(&space->mappings, occupant->region.start) : NULL;
        mbd_occupant *outer = around ? mbd_space_holder(space, around->occupant) : NULL;
        if (outer && !outer->number)
            MBD_TRY(mbd_occupant_state(space, outer, error));
        if (ledger->regions == MBD_MAX_REGIONS)
            return MBD_OK; /* its samples go without a region */
        occupant->region.parent = outer ? outer->number : 0;
        occupant->number = ++ledger->regions;
    }
    occupant->changed = false;
    const mbd_sink *sink = ledger->sink;
    return sink->region ? sink->region(sink->context, occupant->number, &occupant->region, error)
                        : MBD_OK;
}

static bool is_news(const mbd_occupant *occupant) {
    return occupant->number ? occupant->changed
                            : occupant->region.extent >= MBD_LARGE_OCCUPANT && !occupant->inherited;
}

/* What an allocation needs to come back as the same region. */
typedef struct remains {
    uint32_t number;
    mbd_region region;
} remains;

static mbd_status bury(mbd_space *space, mbd_occupant *occupant, uint64_t time, mbd_error *error) {
    occupant->region.died = mbd_higher(time, occupant->region.born);
    occupant->changed = true;
    mbd_dictionary_remove(&space->ledger->lent, occupant->number);
    /* A size that was still growing, in an occupant that was still in use, says too little. */
    if (occupant->measured && occupant->sampled > occupant->measured)
        occupant->region.has_resident = false;
    /* Short-lived allocations come by the million, and matter only if they were sampled. */
    if (occupant->number || (is_news(occupant) && !occupant->site))
        MBD_TRY(mbd_occupant_state(space, occupant, error));
    if (occupant->site && occupant->number) {
        remains *kept = mbd_dictionary_add(&space->dead, occupant->site, sizeof *kept, error);
        if (!kept)
            return MBD_ERROR_MEMORY;
        *kept = (remains){occupant->number, occupant->region};
    }
    return MBD_OK;
}

void mbd_occupant_revive(const mbd_space *space, mbd_occupant *occupant) {
    const remains *before = mbd_dictionary_find(&space->dead, occupant->site);
    if (!before)
        return;
    occupant->number = before->number;
    occupant->region = before->region;
    occupant->region.name = occupant->name;
    occupant->region.died = 0;
    occupant->changed = true;
}

mbd_status mbd_occupy(mbd_spans *spans, mbd_span span, mbd_error *error) {
    mbd_occupant *occupant = span.occupant;
    const mbd_status status = mbd_spans_insert(spans, span, error);
    if (status != MBD_OK) {
        if (!occupant->bytes)
            free(occupant);
        return status;
    }
    const uint64_t start = mbd_lower(occupant->region.start, span.start);
    const uint64_t extent = mbd_higher(end_of(occupant), span.end) - start;
    occupant->changed |= extent != occupant->region.extent;
    occupant->region.start = start;
    occupant->region.extent = extent;
    occupant->bytes += span.end - span.start;
    occupant->most_bytes = mbd_higher(occupant->most_bytes, occupant->bytes);
    return MBD_OK;
}

mbd_status mbd_occupant_make(mbd_space *space, const mbd_region *like, mbd_occupant **made,
                             mbd_error *error) {
    const size_t name_bytes = strlen(like->name) + 1;
    mbd_occupant *occupant = *made = calloc(1, sizeof *occupant + name_bytes);
    if (!occupant)
        return MBD_FAIL_MEMORY(error, sizeof *occupant + name_bytes);
    occupant->region = (mbd_region){.name = memcpy(occupant->name, like->name, name_bytes),
                                    .start = like->start,
                                    .unit_bytes = 1,
                                    .origin = like->origin,
                                    .process = space->process,
                                    .born = like->born};
    occupant->serial = ++space->ledger->occupants;
    occupant->mapped = like->born;
    return MBD_OK;
}

/* A region cannot shrink. So what is left of one that has mostly gone starts afresh, or the part
 * that has gone would pass for idle data. */
static mbd_status renew(mbd_space *space, mbd_occupant *occupant, uint64_t time, mbd_error *error) {
    MBD_TRY(bury(space, occupant, time, error));
    uint64_t start = UINT64_MAX;
    uint64_t end = 0;
    for (const mbd_span *it = mbd_spans_after(&space->mappings, occupant->region.start);
         it && it->start < end_of(occupant); it = mbd_spans_after(&space->mappings, it->end))
        if (it->occupant == occupant) {
            start = mbd_lower(start, it->start);
            end = it->end;
        }
    mbd_region *region = &occupant->region;
    region->start = start;
    region->extent = end - start;
    region->born = region->died;
    region->died = region->resident_bytes = occupant->measured = occupant->number = 0;
    region->has_resident = false;
    occupant->most_bytes = occupant->bytes;
    return MBD_OK;
}

static bool has_mostly_gone(const mbd_occupant *occupant) {
    return occupant->region.origin == MBD_ORIGIN_ANONYMOUS && !occupant->pooled &&
           occupant->bytes <= occupant->most_bytes / 4;
}

static mbd_status cut(mbd_space *space, mbd_spans *spans, mbd_span part, uint64_t time,
                      mbd_error *error) {
    mbd_occupant *occupant = part.occupant;
    MBD_TRY(mbd_spans_cut(spans, part.start, part.end, error));
    occupant->bytes -= part.end - part.start;
    if (occupant->bytes)
        return has_mostly_gone(occupant) ? renew(space, occupant, time, error) : MBD_OK;
    const mbd_status status = bury(space, occupant, time, error);
    free(occupant);
    return status;
}

/* No event tells of munmap, so it is noticed late. An occupant that has gone is taken to have lived
 * only as long as it is known to, or the delay would pass for an idle period. */
static uint64_t last_seen(const mbd_space *space, const mbd_occupant *occupant, uint64_t gone_by) {
    return space->ledger->live
               ? mbd_lower(gone_by, mbd_higher(space->surveyed,
                                               mbd_higher(occupant->mapped, occupant->sampled)))
               : gone_by;
}

mbd_status mbd_vacate(mbd_space *space, mbd_spans *spans, uint64_t start, uint64_t end,
                      uint64_t time, bool late, mbd_error *error) {
    while (start < end) {
        const mbd_span *next = mbd_spans_after(spans, start);
        if (!next || next->start >= end)
            break;
        const mbd_span part = {mbd_higher(next->start, start), mbd_lower(next->end, end),
                               next->occupant, 0};
        if (!late || part.occupant->mapped <= time)
            MBD_TRY(cut(space, spans, part, late ? last_seen(space, part.occupant, time) : time,
                        error));
        start = part.end;
    }
    return MBD_OK;
}

mbd_status mbd_space_unmap(mbd_space *space, uint64_t start, uint64_t end, uint64_t time,
                           mbd_error *error) {
    MBD_TRY(mbd_vacate(space, &space->inner, start, end, time, true, error));
    return mbd_vacate(space, &space->mappings, start, end, time, true, error);
}

mbd_status mbd_space_flush(mbd_space *space, mbd_error *error) {
    const mbd_spans *both[] = {&space->mappings, &space->inner};
    for (int i = 0; i < 2; i++)
        MBD_FOR_EACH_SPAN (it, both[i])
            if (is_news(it->occupant))
                MBD_TRY(mbd_occupant_state(space, it->occupant, error));
    return MBD_OK;
}

static mbd_status lend(mbd_ledger *ledger, mbd_occupant *holder, mbd_occupant *copy,
                       mbd_error *error) {
    if (!holder->number || holder->region.extent < MBD_LARGE_OCCUPANT)
        return MBD_OK;
    mbd_occupant **lender =
        mbd_dictionary_add(&ledger->lent, holder->number, sizeof(void *), error);
    if (!lender)
        return MBD_ERROR_MEMORY;
    *lender = holder;
    copy->borrowed = holder->number;
    return MBD_OK;
}

static mbd_status copy_spans(const mbd_spans *from, mbd_space *child, mbd_spans *to, uint64_t time,
                             mbd_error *error) {
    MBD_FOR_EACH_SPAN (it, from)
        it->occupant->copy = NULL;
    MBD_FOR_EACH_SPAN (it, from) {
        mbd_span span = *it;
        mbd_occupant *occupant = span.occupant;
        if (!occupant->copy) {
            mbd_region like = occupant->region;
            like.born = time;
            MBD_TRY(mbd_occupant_make(child, &like, &occupant->copy, error));
            mbd_occupant *copy = occupant->copy;
            copy->inherited = true;
            copy->pooled = occupant->pooled;
            copy->serial = occupant->serial;
            copy->mapped = occupant->mapped;
            copy->site = occupant->site;
            copy->binary = occupant->binary;
            copy->has_image = occupant->has_image;
            copy->image = occupant->image;
        }
        span.occupant = occupant->copy;
        MBD_TRY(mbd_occupy(to, span, error));
        MBD_TRY(lend(child->ledger, mbd_space_holder(child, occupant), span.occupant, error));
    }
    return MBD_OK;
}

mbd_status mbd_space_fork(mbd_space *parent, mbd_space *child, uint64_t time, mbd_error *error) {
    MBD_TRY(mbd_space_flush(parent, error));
    MBD_TRY(copy_spans(&parent->mappings, child, &child->mappings, time, error));
    return copy_spans(&parent->inner, child, &child->inner, time, error);
}

mbd_status mbd_space_end(mbd_space *space, uint64_t time, mbd_error *error) {
    MBD_TRY(mbd_space_flush(space, error));
    MBD_TRY(mbd_vacate(space, &space->inner, 0, UINT64_MAX, time, false, error));
    MBD_TRY(mbd_vacate(space, &space->mappings, 0, UINT64_MAX, time, false, error));
    mbd_space_discard(space);
    return MBD_OK;
}

static void discard_spans(mbd_spans *spans) {
    MBD_FOR_EACH_SPAN (it, spans) {
        it->occupant->bytes -= it->end - it->start; // NOLINT(clang-analyzer-unix.Malloc): counted
        if (!it->occupant->bytes)
            free(it->occupant);
    }
    mbd_spans_free(spans);
}

void mbd_space_discard(mbd_space *space) {
    discard_spans(&space->inner);
    discard_spans(&space->mappings);
    mbd_dictionary_clear(&space->dead);
}
