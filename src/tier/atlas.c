#include "tier/atlas.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "platform/clock.h"

/* Some changes leave no sign, such as the kernel's own moves. So all is read again after so many
 * rounds, and one more for each so many cells. */
enum { STALE_ROUNDS = 8, STALE_CELLS_A_ROUND = 64 };
enum { COUNTING_SLACK = 4 << 20 }; /* the kernel sums resident sizes from each CPU only lazily */

static void close_pagemap(mbd_workshop *workshop) {
    if (workshop->pagemap_process)
        (void)close(workshop->pagemap);
    workshop->pagemap_process = 0;
}

/* Returns -1 with errno set on failure. */
static int pagemap_of(const mbd_atlas *atlas) {
    mbd_workshop *workshop = atlas->workshop;
    if (workshop->pagemap_process != atlas->member.process) {
        close_pagemap(workshop);
        workshop->pagemap = mbd_member_file(&atlas->member, O_RDONLY, "pagemap");
        workshop->pagemap_process = workshop->pagemap < 0 ? 0 : atlas->member.process;
    }
    return workshop->pagemap;
}

void mbd_atlas_close(mbd_atlas *atlas) {
    close_pagemap(atlas->workshop);
    (void)mbd_planner_forget(atlas->workshop->planner, (uint32_t)atlas->member.process, 0,
                             UINT64_MAX, NULL);
    mbd_member_close(&atlas->member);
    mbd_survey_free(&atlas->survey);
    mbd_dictionary_clear(&atlas->cells);
    free(atlas->areas.items);
    free(atlas->changed.items);
}

/* Telling the planner */

static mbd_status note_change(mbd_atlas *atlas, uint64_t address, mbd_error *error) {
    MBD_APPEND(atlas->changed, address & -atlas->workshop->block_bytes, error);
    return MBD_OK;
}

/* The next cell from `*address` on that starts before `end`, or NULL. It moves `*address` on. */
static mbd_cell *next_cell(const mbd_atlas *atlas, uint64_t *address, uint64_t end) {
    for (size_t i = 0; (i = mbd_areas_search(atlas, *address)) < atlas->areas.count;) {
        const uint64_t first = atlas->areas.items[i].start;
        const mbd_cell shape = mbd_cell_around(atlas, i, first > *address ? first : *address);
        if (shape.start >= end || *address >= end)
            break;
        *address = shape.end;
        mbd_cell *cell = mbd_dictionary_find(&atlas->cells, shape.start);
        if (cell)
            return cell;
    }
    return NULL;
}

static int by_address(const void *a, const void *b) {
    return MBD_ORDER(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* What can never move is kept from the planner, and taken off its budget instead. */
static mbd_status tell_planner(mbd_atlas *atlas, mbd_error *error) {
    const uint64_t *blocks = atlas->changed.items;
    const size_t count = atlas->changed.count;
    if (!count)
        return MBD_OK;
    qsort(atlas->changed.items, count, sizeof *blocks, by_address);
    atlas->changed.count = 0;
    for (size_t i = 0; i < count; i++) {
        if (i && blocks[i] == blocks[i - 1])
            continue;
        mbd_residence block = {.process = (uint32_t)atlas->member.process, .address = blocks[i]};
        const uint64_t end = blocks[i] + atlas->workshop->block_bytes;
        const mbd_cell *cell = NULL;
        for (uint64_t at = blocks[i]; (cell = next_cell(atlas, &at, end));)
            if (!cell->obstacle) {
                block.fast_bytes += (uint64_t)cell->fast;
                block.slow_bytes += (uint64_t)cell->slow;
            }
        MBD_TRY(mbd_planner_observe(atlas->workshop->planner, &block, 1, error));
    }
    return MBD_OK;
}

/* Measuring */

static mbd_spot spot_of(mbd_atlas *atlas, mbd_cell *cell) {
    return (mbd_spot){&atlas->member, atlas->vitals.cpu, &atlas->areas.items[cell->area], cell,
                      &atlas->workshop->pages};
}

static void set_own(mbd_atlas *atlas, mbd_cell *cell, int64_t own) {
    atlas->own_bytes += cell->is_hugetlb ? 0 : own - cell->own;
    cell->own = own;
}

/* Leaves the cell as it was, and returns false, once the address space has gone. */
static bool measure(mbd_atlas *atlas, int pagemap, mbd_cell *cell, bool exactly) {
    mbd_workshop *workshop = atlas->workshop;
    const mbd_spot spot = spot_of(atlas, cell);
    const int64_t page = spot.area->page_bytes;
    if (!mbd_pagemap_read(pagemap, cell->start, cell->end, page, &workshop->pages))
        return false;
    cell->looked = workshop->round;
    cell->shared = (int64_t)workshop->pages.shared * page;
    workshop->tier->locate(workshop->tier, &spot, exactly);
    set_own(atlas, cell, (int64_t)workshop->pages.own * page);
    if ((uint64_t)page > workshop->block_bytes && !cell->obstacle)
        cell->obstacle = "its hugetlb pages are larger than a block";
    return true;
}

/* Measures, and notes what has happened since the last look. */
static mbd_status look(mbd_atlas *atlas, int pagemap, mbd_cell *cell, bool exactly, bool *seen,
                       mbd_error *error) {
    const mbd_cell before = *cell;
    *seen = measure(atlas, pagemap, cell, exactly);
    atlas->workshop->returned_bytes +=
        mbd_max(0, mbd_min(cell->fast - before.fast, before.slow - cell->slow));
    const bool same =
        cell->fast == before.fast && cell->slow == before.slow && cell->obstacle == before.obstacle;
    return same ? MBD_OK : note_change(atlas, cell->start, error);
}

static bool can_afford(mbd_effort *effort) {
    return effort->cells-- > 0 || mbd_time_worked() < effort->until;
}

static bool is_stale(const mbd_atlas *atlas, uint64_t round) {
    return atlas->workshop->round - round > STALE_ROUNDS + atlas->cells.count / STALE_CELLS_A_ROUND;
}

/* A process gains pages only by faults, and loses none without its resident size falling. */
static bool may_have_changed(const mbd_atlas *atlas, const mbd_cell *cell) {
    const bool is_full = (uint64_t)cell->own == cell->end - cell->start;
    return (!is_full && cell->looked < atlas->faulted) ||
           (cell->own && cell->looked < atlas->shrank) || is_stale(atlas, cell->looked);
}

/* Goes round the cells, from where it stopped last time. */
static mbd_status revisit(mbd_atlas *atlas, int pagemap, mbd_effort effort, mbd_error *error) {
    bool seen = true;
    for (size_t left = atlas->cells.count; left && seen;) {
        size_t next = atlas->revisit_at;
        mbd_cell *cell = mbd_dictionary_next(&atlas->cells, &next);
        if (cell && may_have_changed(atlas, cell)) {
            if (!can_afford(&effort))
                break;
            MBD_TRY(look(atlas, pagemap, cell, false, &seen, error));
        }
        atlas->revisit_at = cell ? next : 0;
        left -= cell != NULL;
    }
    return MBD_OK;
}

static mbd_status add_cell(mbd_atlas *atlas, int pagemap, mbd_cell shape, mbd_error *error) {
    if (!measure(atlas, pagemap, &shape, false) || !(shape.fast || shape.slow || shape.shared))
        return MBD_OK;
    mbd_cell *cell = mbd_dictionary_add(&atlas->cells, shape.start, sizeof *cell, error);
    if (!cell)
        return MBD_ERROR_MEMORY;
    *cell = shape;
    return note_change(atlas, cell->start, error);
}

/* Looks for pages where there is no cell, in passes over the areas that may take many rounds. */
static mbd_status explore(mbd_atlas *atlas, int pagemap, mbd_effort effort, mbd_error *error) {
    if (!atlas->explore_at) {
        if (atlas->explored >= atlas->faulted && atlas->explored >= atlas->reshaped &&
            !is_stale(atlas, atlas->explored))
            return MBD_OK;
        atlas->explored = atlas->workshop->round;
    }
    for (size_t i = mbd_areas_search(atlas, atlas->explore_at); i < atlas->areas.count; i++) {
        const mbd_area *area = &atlas->areas.items[i];
        if (atlas->explore_at < area->start)
            atlas->explore_at = area->start;
        while (atlas->explore_at < area->end) {
            const mbd_cell shape = mbd_cell_around(atlas, i, atlas->explore_at);
            if (mbd_dictionary_find(&atlas->cells, shape.start)) {
                atlas->explore_at = shape.end;
                continue;
            }
            if (!can_afford(&effort))
                return MBD_OK;
            const uint64_t first = mbd_pagemap_skip(pagemap, shape.start, area->end);
            if (first < shape.end)
                MBD_TRY(add_cell(atlas, pagemap, shape, error));
            atlas->explore_at = first < shape.end ? shape.end : first;
        }
    }
    atlas->explore_at = 0;
    return MBD_OK;
}

/* Following the mappings */

/* Whether the cell is still a cell of the new areas. One that has only grown is. */
static bool fit(const mbd_atlas *atlas, mbd_cell *cell) {
    const size_t area = mbd_areas_search(atlas, cell->start);
    if (area == atlas->areas.count || atlas->areas.items[area].start > cell->start)
        return false;
    const mbd_cell shape = mbd_cell_around(atlas, area, cell->start);
    if (shape.start != cell->start || shape.backing != cell->backing || shape.end < cell->end ||
        shape.is_hugetlb != cell->is_hugetlb)
        return false;
    cell->area = area;
    cell->end = shape.end;
    return true;
}

static mbd_status drop_lost_cells(mbd_atlas *atlas, mbd_error *error) {
    /* They are listed first, since removing one reorders the rest. */
    const size_t first = atlas->changed.count;
    mbd_cell *cell = NULL;
    for (size_t at = 0; (cell = mbd_dictionary_next(&atlas->cells, &at));)
        if (!fit(atlas, cell)) {
            set_own(atlas, cell, 0);
            MBD_APPEND(atlas->changed, cell->start, error);
        }
    for (size_t i = first; i < atlas->changed.count; i++) {
        mbd_dictionary_remove(&atlas->cells, atlas->changed.items[i]);
        atlas->changed.items[i] &= -atlas->workshop->block_bytes;
    }
    return MBD_OK;
}

static mbd_status follow(mbd_atlas *atlas, const mbd_vitals *now, mbd_error *error) {
    const uint64_t round = atlas->workshop->round;
    if (now->faults != atlas->vitals.faults)
        atlas->faulted = round;
    if (atlas->faulted == round || now->mapped_bytes != atlas->vitals.mapped_bytes)
        atlas->remapped = round;
    atlas->vitals = *now;
    const bool is_due = atlas->surveyed < atlas->remapped || round - atlas->surveyed > STALE_ROUNDS;
    if (is_due && mbd_now() >= atlas->next_survey) {
        bool changed = false;
        atlas->surveyed = round;
        MBD_TRY(mbd_areas_read(atlas, &changed, error));
        if (changed) {
            atlas->reshaped = round;
            MBD_TRY(drop_lost_cells(atlas, error));
        }
    }
    if (now->resident_bytes + COUNTING_SLACK < atlas->own_bytes - atlas->own_bytes / 64)
        atlas->shrank = round;
    return MBD_OK;
}

mbd_status mbd_atlas_update(mbd_atlas *atlas, mbd_effort effort, mbd_error *error) {
    mbd_vitals now;
    if (!atlas->is_sampled || !mbd_member_vitals(&atlas->member, &now))
        return MBD_OK;
    /* It is opened anew each round, since it stays with the address space that an exec leaves. */
    close_pagemap(atlas->workshop);
    const int pagemap = pagemap_of(atlas);
    /* The files of one that has just begun to exit are root's too. */
    atlas->is_forbidden = pagemap < 0 && (errno == EACCES || errno == EPERM) &&
                          mbd_member_vitals(&atlas->member, &now) && now.mapped_bytes;
    if (pagemap < 0)
        return MBD_OK;
    mbd_status status = follow(atlas, &now, error);
    const uint64_t began = mbd_time_worked();
    const mbd_effort half = {effort.cells, effort.until > began ? (began + effort.until) / 2 : 0};
    if (status == MBD_OK)
        status = revisit(atlas, pagemap, half, error);
    if (status == MBD_OK)
        status = explore(atlas, pagemap, effort, error);
    return status == MBD_OK ? tell_planner(atlas, error) : status;
}

/* Moving */

static mbd_status move_cell(mbd_atlas *atlas, int pagemap, mbd_cell *cell, bool promote,
                            mbd_move_result *result, mbd_error *error) {
    mbd_slow_tier *tier = atlas->workshop->tier;
    bool seen = false;
    MBD_TRY(look(atlas, pagemap, cell, true, &seen, error));
    const int64_t wanted = promote ? cell->slow : cell->fast;
    if (!seen || !wanted || cell->obstacle)
        return MBD_OK;
    const mbd_spot spot = spot_of(atlas, cell);
    const mbd_refusal refusal = tier->move(tier, &spot, promote);
    if (refusal.reason)
        result->refusal = refusal;
    /* Both calls report success for pages that they left where they were. */
    if (!measure(atlas, pagemap, cell, true))
        return MBD_OK;
    result->wanted += wanted;
    result->moved += mbd_max(0, wanted - (promote ? cell->slow : cell->fast));
    return note_change(atlas, cell->start, error);
}

mbd_status mbd_atlas_move(mbd_atlas *atlas, uint64_t block, bool promote, mbd_move_result *result,
                          mbd_error *error) {
    *result = (mbd_move_result){0};
    const int pagemap = pagemap_of(atlas);
    if (pagemap < 0)
        return MBD_OK;
    mbd_cell *cell = NULL;
    const uint64_t end = block + atlas->workshop->block_bytes;
    for (uint64_t at = block; (cell = next_cell(atlas, &at, end));)
        MBD_TRY(move_cell(atlas, pagemap, cell, promote, result, error));
    return tell_planner(atlas, error);
}
