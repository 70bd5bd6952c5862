/* Counting samples in cells, and keeping some of them. This is all that the analysis does for
 * each sample of a long trace. */
#include "analysis/census.h"

#include <math.h>

enum {
    FIRST_CAPACITY = 1 << 15, /* 4 MiB, which stays in the caches */
    /* Up to here the cells grow in number, rather than become wider than a block. */
    LARGE_CAPACITY = 1 << 19,
    BATCH = 32,
};

MBD_INLINE size_t home_of(const mbd_census *census, uint32_t subject, uint64_t unit) {
    return mbd_scatter(unit + ((uint64_t)subject << 43)) & (2 * census->cell_capacity - 1);
}

MBD_INLINE uint32_t *entry_for(const mbd_census *census, uint32_t subject, uint64_t unit) {
    for (size_t at = home_of(census, subject, unit);;
         at = (at + 1) & (2 * census->cell_capacity - 1)) {
        uint32_t *entry = &census->cell_index[at];
        if (!*entry)
            return entry;
        const mbd_cell *cell = &census->cells[*entry - 1];
        if (cell->unit == unit && cell->subject == subject)
            return entry;
    }
}

MBD_INLINE void add_count(uint32_t *count, uint32_t more) {
    *count = (uint32_t)mbd_min((int64_t)*count + more, UINT32_MAX);
}

static void absorb(mbd_cell *cell, const mbd_cell *other) {
    cell->keep = (uint32_t)mbd_min(cell->keep, other->keep);
    cell->samples += other->samples;
    cell->cost += other->cost;
    cell->store_cost += other->store_cost;
    for (size_t i = 0; i < MBD_COUNT(cell->levels); i++)
        add_count(&cell->levels[i], other->levels[i]);
    for (size_t i = 0; i < MBD_COUNT(cell->moves); i++)
        add_count(&cell->moves[i], other->moves[i]);
    mbd_slots_join(&cell->used, &other->used);
}

mbd_status mbd_census_grow(mbd_census *census, mbd_error *error) {
    const size_t capacity = census->cell_capacity ? 2 * census->cell_capacity : FIRST_CAPACITY;
    const size_t bytes = capacity * (sizeof(mbd_cell) + 2 * sizeof *census->cell_index);
    mbd_pages *pages;
    MBD_TRY(mbd_pages_allocate(mbd_round_up((int64_t)bytes, MBD_BLOCK_BYTES), &pages, error));
    mbd_cell *cells = (mbd_cell *)pages->data;
    if (census->cell_pages) {
        memcpy(cells, census->cells, census->cell_count * sizeof *cells);
        mbd_owner_release(&census->cell_pages->owner);
    }
    census->cell_pages = pages;
    census->cells = cells;
    census->cell_index = (uint32_t *)(cells + capacity);
    census->cell_capacity = capacity;
    for (size_t i = 0; i < census->cell_count; i++)
        *entry_for(census, cells[i].subject, cells[i].unit) = (uint32_t)i + 1;
    return MBD_OK;
}

/* By how many bits a subject's cells may widen. Two at a time halves the work of a fresh start, in
 * which pages become blocks. */
static unsigned allowed_widening(const mbd_census *census, const mbd_subject *subject) {
    const bool is_large = census->cell_capacity >= LARGE_CAPACITY;
    if (subject->cells < (is_large ? 3 : census->cell_capacity / 64))
        return 0;
    const double bytes = ldexp(mbd_unit_bytes(&subject->region), (int)subject->shift);
    return (is_large || bytes < MBD_BLOCK_BYTES) + (2 * bytes < MBD_BLOCK_BYTES);
}

/* Chooses the subjects that have the most cells. Returns false if none may widen. */
static bool choose_widening(mbd_census *census) {
    size_t candidates = 0;
    size_t cells = 0;
    mbd_subject *subjects = census->subjects.items;
    for (size_t i = 0; i < census->subjects.count; i++) {
        subjects[i].widening = allowed_widening(census, &subjects[i]);
        candidates += subjects[i].widening > 0;
        cells += subjects[i].widening ? subjects[i].cells : 0;
    }
    for (size_t i = 0; i < census->subjects.count; i++) {
        if (2 * candidates * subjects[i].cells < cells)
            subjects[i].widening = 0;
        subjects[i].shift += subjects[i].widening;
    }
    return candidates > 0;
}

/* Fetches together the cells that a batch of entries lead to, so that their cache misses overlap.
 */
MBD_INLINE void fetch_cells(const mbd_census *census, const uint32_t *const *homes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const mbd_cell *cell = &census->cells[*homes[i] - (*homes[i] > 0)];
        __builtin_prefetch(cell);
        __builtin_prefetch(&cell->used);
    }
}

static void widen_units(const mbd_census *census, mbd_cell *cells, size_t count) {
    const uint32_t *homes[BATCH];
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(&census->subjects.items[cells[i].subject].widening);
    for (size_t i = 0; i < count; i++) {
        cells[i].unit >>= census->subjects.items[cells[i].subject].widening;
        homes[i] = &census->cell_index[home_of(census, cells[i].subject, cells[i].unit)];
        __builtin_prefetch(homes[i]);
    }
    fetch_cells(census, homes, count);
}

/* `moved` has room for each cell's new index. */
static void widen(mbd_census *census, uint32_t *moved) {
    memset(census->cell_index, 0, 2 * census->cell_capacity * sizeof *census->cell_index);
    const size_t count = census->cell_count;
    census->cell_count = 0;
    for (size_t first = 0; first < count; first += BATCH) {
        const size_t end = count - first < BATCH ? count : first + BATCH;
        widen_units(census, census->cells + first, end - first);
        for (size_t i = first; i < end; i++) {
            const mbd_cell *cell = &census->cells[i];
            uint32_t *entry = entry_for(census, cell->subject, cell->unit);
            if (*entry) {
                absorb(&census->cells[*entry - 1], cell);
                census->subjects.items[cell->subject].cells--;
            } else {
                memmove(&census->cells[census->cell_count++], cell, sizeof *cell);
                *entry = (uint32_t)census->cell_count;
            }
            moved[i] = *entry - 1;
        }
    }
    for (size_t i = 0; i < census->kept_count; i++)
        census->kept[i].cell = moved[census->kept[i].cell];
}

static bool is_crowded(const mbd_census *census) {
    return census->cell_count > census->cell_capacity / 4 * 3;
}

static mbd_status make_room(mbd_census *census, mbd_error *error) {
    uint32_t *moved = calloc(census->cell_capacity, sizeof *moved);
    if (!moved)
        return MBD_FAIL_MEMORY(error, census->cell_capacity * sizeof *moved);
    while (is_crowded(census) && choose_widening(census))
        widen(census, moved);
    free(moved);
    return is_crowded(census) ? mbd_census_grow(census, error) : MBD_OK;
}

void mbd_census_renumber(mbd_census *census, const mbd_renumbering *renumbering) {
    for (size_t i = 0; i < census->cell_count; i++)
        mbd_slots_renumber(&census->cells[i].used, renumbering);
}

void mbd_census_sift(mbd_census *census) {
    size_t count = 0;
    for (size_t i = 0; i < census->kept_count; i++) {
        const mbd_drawn_sample *kept = &census->kept[i];
        if (i + 2 * BATCH < census->kept_count) {
            __builtin_prefetch(kept + 2 * BATCH);
            __builtin_prefetch(&census->cells[kept[BATCH].cell]);
        }
        census->kept[count] = *kept;
        count += kept->draw <= census->cells[kept->cell].keep;
    }
    census->kept_count = count;
}

static bool is_field(const mbd_subject *subject) {
    return subject->region.origin == MBD_ORIGIN_FIELD;
}

/* A cell keeps the same share of its samples as all others, or the same number if that is more,
 * so that rarely used data stays in view. A layout's fields have room of their own, since each of
 * their samples is a thread's whole count. This frees an eighth of the room at least. */
static void thin(mbd_census *census) {
    size_t fields = 0;
    const mbd_subject *subjects = census->subjects.items;
    for (size_t i = 0; i < census->subjects.count; i++)
        fields += is_field(&subjects[i]) ? subjects[i].cells : 0;
    const double room = MBD_MAX_KEPT_SAMPLES / 8.0;
    const double common_share = 3 * room / (double)census->samples;
    for (size_t i = 0; i < census->cell_count; i++) {
        mbd_cell *cell = &census->cells[i];
        const double quota = fields && is_field(&subjects[cell->subject])
                                 ? room / (double)fields
                                 : 3 * room / (double)census->cell_count;
        const double own_share = quota / (double)cell->samples;
        const double keep = (own_share > common_share ? own_share : common_share) * UINT32_MAX;
        cell->keep = keep < cell->keep ? (uint32_t)keep : cell->keep;
    }
    mbd_census_sift(census);
}

/* Each instruction of each thread is followed apart, since a loop may sweep several arrays. */
MBD_INLINE uint64_t sweep_hash(const mbd_sample *sample, uint32_t subject) {
    return mbd_scatter(sample->code + ((uint64_t)sample->thread << 40) + ((uint64_t)subject << 21));
}

/* Random addresses would defeat any branch here. */
MBD_INLINE void follow(mbd_census *census, uint64_t hash, uint64_t address, mbd_cell *cell) {
    mbd_sweep *sweep = &census->sweeps[hash % MBD_SWEEPS];
    const uint32_t tag = (uint32_t)(hash >> 32) | 1;
    const bool follows = sweep->tag == tag;
    const uint32_t step = (address <= sweep->address) + (address == sweep->address);
    const bool counts = follows & (sweep->step != MBD_MOVE_END);
    const bool up = counts & (step == MBD_MOVE_UP) & (sweep->step == MBD_MOVE_UP);
    const bool down = counts & (step == MBD_MOVE_DOWN) & (sweep->step == MBD_MOVE_DOWN);
    add_count(&cell->moves[MBD_MOVE_UP], up);
    add_count(&cell->moves[MBD_MOVE_DOWN], down);
    add_count(&cell->moves[MBD_MOVE_OTHER], counts - up - down);
    *sweep = (mbd_sweep){address, tag, follows ? step : MBD_MOVE_END};
}

MBD_INLINE void count_time(mbd_census *census, uint64_t time, mbd_cell *cell) {
    mbd_timeline *timeline = &census->timeline;
    if (!time || census->source.traits & (MBD_SOURCE_UNTIMED | MBD_SOURCE_FIRST_TOUCH)) {
        census->untimed++;
        return;
    }
    if (time >= timeline->first && time >> timeline->shift <= timeline->last >> timeline->shift) {
        timeline->last = time > timeline->last ? time : timeline->last;
    } else {
        mbd_renumbering renumbering;
        if (mbd_timeline_reach(timeline, time, &renumbering))
            mbd_census_renumber(census, &renumbering);
    }
    const unsigned slot = mbd_timeline_slot(timeline, time);
    timeline->samples[slot]++;
    mbd_slots_add(&cell->used, slot);
}

MBD_INLINE void count_sample(mbd_census *census, const mbd_sample *sample, uint32_t index,
                             uint64_t unit, uint64_t sweep) {
    mbd_subject *subject = &census->subjects.items[index];
    uint32_t *entry = entry_for(census, index, unit);
    if (!*entry) {
        census->cells[census->cell_count++] =
            (mbd_cell){.unit = unit, .subject = index, .keep = UINT32_MAX};
        *entry = (uint32_t)census->cell_count;
        subject->cells++;
    }
    mbd_cell *cell = &census->cells[*entry - 1];
    subject->lowest = sample->address < subject->lowest ? sample->address : subject->lowest;
    subject->highest = sample->address > subject->highest ? sample->address : subject->highest;
    count_time(census, sample->time, cell);
    follow(census, sweep, sample->address, cell);
    if (sample->flags & MBD_SAMPLE_NEARBY)
        return;

    const double cost = mbd_sample_cost(&census->source, sample);
    cell->samples++;
    cell->cost += cost;
    cell->store_cost += cost * (sample->flags & MBD_SAMPLE_STORE);
    if (sample->level > MBD_LEVEL_UNKNOWN && sample->level < MBD_LEVEL_END)
        add_count(&cell->levels[sample->level - 1], 1);
    subject->cost += cost;
    subject->squared_cost += cost * cost;

    const uint32_t draw = (uint32_t)mbd_scatter(++census->samples);
    census->kept[census->kept_count] = (mbd_drawn_sample){*sample, *entry - 1, draw};
    census->kept_count += draw <= cell->keep; /* a branch on it could not be predicted */
}

static mbd_status count_batch(mbd_census *census, const mbd_sample *samples, size_t count,
                              mbd_error *error) {
    uint32_t subjects[BATCH];
    uint64_t units[BATCH];
    uint64_t sweeps[BATCH];
    const uint32_t *homes[BATCH];
    for (size_t i = 0; i < count; i++) {
        const uint32_t region = samples[i].region;
        if (region && region <= MBD_MAX_REGIONS && census->subject_of[region])
            subjects[i] = census->subject_of[region] - 1;
        else
            MBD_TRY(mbd_census_zone(census, &samples[i], &subjects[i], error));
        units[i] = samples[i].address >> census->subjects.items[subjects[i]].shift;
        homes[i] = &census->cell_index[home_of(census, subjects[i], units[i])];
        __builtin_prefetch(homes[i]);
        sweeps[i] = sweep_hash(&samples[i], subjects[i]);
        __builtin_prefetch(&census->sweeps[sweeps[i] % MBD_SWEEPS]);
    }
    fetch_cells(census, homes, count);
    for (size_t i = 0; i < count; i++)
        count_sample(census, &samples[i], subjects[i], units[i], sweeps[i]);
    return MBD_OK;
}

mbd_status mbd_census_count(void *context, const mbd_sample *samples, size_t count,
                            mbd_error *error) {
    mbd_census *census = context;
    MBD_TRY(mbd_census_check_open(census, error));
    for (size_t done = 0; done < count; done += BATCH) {
        const size_t batch = count - done < BATCH ? count - done : BATCH;
        if (census->cell_count + batch > census->cell_capacity)
            MBD_TRY(make_room(census, error));
        if (census->kept_count + batch > MBD_MAX_KEPT_SAMPLES)
            thin(census);
        MBD_TRY(count_batch(census, samples + done, batch, error));
    }
    return MBD_OK;
}
