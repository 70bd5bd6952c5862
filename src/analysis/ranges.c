/* From subjects and cells to objects and ranges. */
#include "analysis/study.h"

#include <math.h>

enum {
    PAGE_BYTES = 1 << MBD_PAGE_SHIFT,
    /* Addresses in no region are one object until a gap is this long, and so many times the usual
     * one, where there are enough to have one. */
    CLUSTER_GAP_BYTES = 16 << 20,
    CLUSTER_GAP_RATIO = 32,
};

/* What is known of an object while its ranges are made. */
typedef struct outline {
    const mbd_subject *subject;
    uint64_t step; /* addresses in a unit */
    mbd_piece whole;
    size_t first_child, next_sibling; /* 1 + an index */
    double resident;                  /* with its children */
} outline;

typedef struct stretch {
    uint64_t start, end;
} stretch;

typedef struct outliner {
    mbd_study *study;
    MBD_LIST(mbd_spot) spots;
    MBD_LIST(outline) outlines; /* by object */
    MBD_LIST(stretch) stretches;
    MBD_LIST(void *) order; /* of an object's ranges */
    mbd_pieces pieces;
} outliner;

static uint64_t end_of(const mbd_region *region) {
    return region->extent > UINT64_MAX - region->start ? UINT64_MAX
                                                       : region->start + region->extent;
}

static double bytes_of(const mbd_region *region) {
    return (double)region->extent * mbd_unit_bytes(region);
}

static uint64_t address_of(uint64_t unit, uint64_t step) {
    uint64_t address = 0;
    return __builtin_mul_overflow(unit, step, &address) ? UINT64_MAX : address;
}

static uint64_t units_up_to(uint64_t address, uint64_t step) {
    return address / step + (address % step != 0);
}

/* Splits the spots by the highest bit in which their units differ; no two are the same. With qsort
 * this would be the slowest step of a study. */
static void sort_spots(mbd_spot *spots, size_t count) {
    uint64_t differing = 0;
    for (size_t i = 1; i < count; i++)
        differing |= spots[i].unit ^ spots[0].unit;
    if (!differing)
        return;
    const int bit = 63 - __builtin_clzll(differing);
    size_t low = 0;
    for (size_t i = 0; i < count; i++) {
        const mbd_spot spot = spots[i];
        spots[i] = spots[low];
        spots[low] = spot;
        low += ~spot.unit >> bit & 1;
    }
    sort_spots(spots, low);
    sort_spots(spots + low, count - low);
}

static int by_start(const void *first, const void *second) {
    return MBD_ORDER(((const stretch *)first)->start, ((const stretch *)second)->start);
}

static mbd_status add_object(outliner *work, const mbd_subject *subject, const mbd_region *region,
                             uint64_t step, const mbd_spot *spots, size_t count, mbd_error *error) {
    const mbd_object object = {.region = *region, .number = subject->number};
    outline added = {
        .subject = subject,
        .step = step,
        .whole = {region->start / step, units_up_to(end_of(region), step), spots, .count = count}};
    if (count && spots[count - 1].unit >= added.whole.end) /* at the very last address */
        added.whole.end = spots[count - 1].unit + 1;
    MBD_APPEND(work->outlines, added, error);
    MBD_APPEND(work->study->objects, object, error);
    return MBD_OK;
}

/* A layout's heat map counts every so many bytes, at the first of them. */
static uint64_t find_blob_step(const mbd_region *blob, mbd_spot *spots, size_t count) {
    uint64_t step = blob->cell ? blob->cell : 1;
    for (size_t i = 0; i < count; i++)
        step = mbd_common_divisor(step, spots[i].unit);
    for (size_t i = 0; i < count; i++)
        spots[i].unit /= step;
    return step;
}

static mbd_status add_region(outliner *work, const mbd_subject *subject, mbd_spot *spots,
                             mbd_error *error) {
    mbd_region region = subject->region;
    uint64_t end = end_of(&region);
    if (subject->cells) { /* a source may be late to say that a region has grown */
        region.start = subject->lowest < region.start ? subject->lowest : region.start;
        end = subject->highest < end ? end : subject->highest + (subject->highest < UINT64_MAX);
    }
    region.extent = end - region.start;
    const uint64_t step = region.origin == MBD_ORIGIN_BLOB && !subject->shift
                              ? find_blob_step(&region, spots, subject->cells)
                              : (uint64_t)1 << subject->shift;
    return add_object(work, subject, &region, step, spots, subject->cells, error);
}

static mbd_status add_clusters(outliner *work, const mbd_subject *zone, const mbd_spot *spots,
                               mbd_error *error) {
    MBD_RESERVE(work->stretches, zone->cells, error);
    stretch *gaps = work->stretches.items;
    for (size_t i = 0; i < zone->cells; i++)
        gaps[i].start = i ? spots[i].unit - spots[i - 1].unit : 0;
    qsort(gaps, zone->cells, sizeof *gaps, by_start);
    const uint64_t step = (uint64_t)1 << zone->shift;
    const uint64_t usual = zone->cells < CLUSTER_GAP_RATIO ? 0 : gaps[zone->cells / 2].start;
    const double apart =
        fmax(CLUSTER_GAP_RATIO * (double)usual, 1 + CLUSTER_GAP_BYTES / (double)step);
    for (size_t first = 0, i = 1; i <= zone->cells; i++) {
        if (i < zone->cells && (double)(spots[i].unit - spots[i - 1].unit) <= apart)
            continue;
        /* The outermost cells may be wide, and the outermost samples are known. */
        const uint64_t start =
            first ? spots[first].unit * step : zone->lowest / PAGE_BYTES * PAGE_BYTES;
        const uint64_t end = i < zone->cells
                                 ? address_of(spots[i - 1].unit + 1, step)
                                 : address_of(zone->highest / PAGE_BYTES + 1, PAGE_BYTES);
        const mbd_region region = {
            .name = "", .start = start, .extent = end - start, .unit_bytes = 1};
        MBD_TRY(add_object(work, zone, &region, step, spots + first, i - first, error));
        first = i;
    }
    return MBD_OK;
}

/* Objects keep the order in which they were stated, so that a parent precedes its children. */
static mbd_status add_objects(outliner *work, mbd_error *error) {
    const mbd_census *census = work->study->census;
    MBD_RESERVE(work->spots, census->cell_count, error);
    mbd_subject *subjects = census->subjects.items;
    for (size_t i = 0, before = 0; i < census->subjects.count; before += subjects[i++].cells)
        subjects[i].spots_end = (uint32_t)before;
    for (const mbd_cell *cell = census->cells; cell < census->cells + census->cell_count; cell++)
        work->spots.items[subjects[cell->subject].spots_end++] =
            mbd_spot_of(cell, &census->timeline);
    for (size_t i = 0; i < census->subjects.count; i++) {
        mbd_subject *subject = &subjects[i];
        mbd_spot *spots = work->spots.items + subject->spots_end - subject->cells;
        sort_spots(spots, subject->cells);
        subject->object = (uint32_t)work->outlines.count;
        if (subject->number)
            MBD_TRY(add_region(work, subject, spots, error));
        else if (subject->cells)
            MBD_TRY(add_clusters(work, subject, spots, error));
    }
    return MBD_OK;
}

/* An object whose own resident size is not known is taken to be like its parent. */
static void link_family(outliner *work, size_t index) {
    const mbd_census *census = work->study->census;
    mbd_object *object = &work->study->objects.items[index];
    outline *self = &work->outlines.items[index];
    const mbd_region *region = &object->region;
    const bool has_no_pages = region->kind == MBD_REGION_TABLE || region->origin == MBD_ORIGIN_BLOB;
    object->has_resident = region->has_resident || has_no_pages;
    self->resident = region->has_resident ? fmin((double)region->resident_bytes, bytes_of(region))
                                          : has_no_pages * bytes_of(region);
    if (region->parent > MBD_MAX_REGIONS || !census->subject_of[region->parent])
        return;
    const size_t parent = census->subjects.items[census->subject_of[region->parent] - 1].object;
    if (parent >= index)
        return;
    outline *outer = &work->outlines.items[parent];
    object->parent = &work->study->objects.items[parent];
    self->next_sibling = outer->first_child;
    outer->first_child = index + 1;
    if (!object->has_resident && object->parent->has_resident) {
        object->has_resident = true;
        self->resident = bytes_of(region) *
                         fmin(1, outer->resident / fmax(1, bytes_of(&object->parent->region)));
    }
}

static void add_use(mbd_use *use, const mbd_piece *piece) {
    use->samples += piece->samples;
    use->cost += piece->cost;
    use->levels[MBD_LEVEL_UNKNOWN] += piece->samples;
    for (const mbd_spot *spot = piece->spots; spot < piece->spots + piece->count; spot++) {
        use->store_cost += spot->cell->store_cost;
        for (int level = 1; level < MBD_LEVEL_END; level++) {
            use->levels[level] += spot->cell->levels[level - 1];
            use->levels[MBD_LEVEL_UNKNOWN] -= spot->cell->levels[level - 1];
        }
    }
}

/* The bound is near a Poisson count's upper 95% limit: 3 for a count of 0. */
static void set_shares(const mbd_study *study, double whole_cost, mbd_use *use) {
    if (whole_cost <= 0) {
        use->cost_share_most = 1;
        return;
    }
    use->cost_share = use->cost / whole_cost;
    const double doubt = study->census->source.weight == MBD_WEIGHT_COUNT
                             ? 0
                             : 1.7 * sqrt(use->cost / study->sample_cost) + 3;
    use->cost_share_most = fmin(1, use->cost_share + doubt * study->sample_cost / whole_cost);
}

/* Adds the ranges of a part of an object. Where a child lies, only what was sampled is listed. */
static mbd_status add_ranges(outliner *work, size_t index, const mbd_cutting *cutting,
                             const mbd_piece *part, bool under_child, mbd_error *error) {
    mbd_study *study = work->study;
    mbd_object *object = &study->objects.items[index];
    outline *self = &work->outlines.items[index];
    MBD_TRY(mbd_cut(cutting, part, &work->pieces, error));
    for (size_t i = 0; i < work->pieces.count; i++) {
        const mbd_piece *piece = &work->pieces.items[i];
        if (under_child && !piece->samples)
            continue;
        mbd_range range = {.object = object,
                           .start = address_of(piece->start, self->step),
                           .end = address_of(piece->end, self->step)};
        range.start = range.start > object->region.start ? range.start : object->region.start;
        range.end = range.end < end_of(&object->region) ? range.end : end_of(&object->region);
        range.bytes = (double)(range.end - range.start) * mbd_unit_bytes(&object->region);
        range.resident_bytes = under_child ? 0 : range.bytes;
        add_use(&range.use, piece);
        add_use(&object->use, piece);
        add_use(&study->analysis.use, piece);
        set_shares(study, cutting->whole_cost, &range.use);
        mbd_timeline_judge(cutting->timeline, &piece->used, cutting->life, &range.use);
        mbd_slots_join(&self->whole.used, &piece->used);
        if (!(study->census->source.traits & MBD_SOURCE_UNTIMED))
            mbd_find_pattern(piece, &range);
        for (const mbd_spot *spot = piece->spots; spot < piece->spots + piece->count; spot++)
            study->range_of.items[spot->cell - study->census->cells] =
                (uint32_t)study->ranges.count;
        MBD_APPEND(study->ranges, range, error);
    }
    return MBD_OK;
}

/* Lists in order the units of an object that lie wholly in its children; they may overlap. */
static mbd_status find_children(outliner *work, const outline *self, mbd_error *error) {
    work->stretches.count = 0;
    for (size_t child = self->first_child; child;
         child = work->outlines.items[child - 1].next_sibling) {
        const mbd_region *region = &work->study->objects.items[child - 1].region;
        stretch units = {units_up_to(region->start, self->step), end_of(region) / self->step};
        units.start = units.start > self->whole.start ? units.start : self->whole.start;
        units.end = units.end < self->whole.end ? units.end : self->whole.end;
        if (units.start < units.end)
            MBD_APPEND(work->stretches, units, error);
    }
    if (work->stretches.count)
        qsort(work->stretches.items, work->stretches.count, sizeof(stretch), by_start);
    return MBD_OK;
}

/* Takes the units below `end` off the front of `rest`. */
static mbd_piece take_until(mbd_piece *rest, uint64_t end) {
    mbd_piece front = {.start = rest->start, .end = end, .spots = rest->spots};
    front.count = mbd_spots_below(rest->spots, rest->count, end);
    *rest =
        (mbd_piece){end, rest->end, rest->spots + front.count, .count = rest->count - front.count};
    return front;
}

static mbd_status cut_object(outliner *work, size_t index, const mbd_cutting *cutting,
                             mbd_error *error) {
    const outline *self = &work->outlines.items[index];
    MBD_TRY(find_children(work, self, error));
    const stretch *children = work->stretches.items;
    const size_t count = work->stretches.count;
    mbd_piece rest = self->whole;
    for (size_t next = 0; rest.start < rest.end;) {
        const mbd_piece own = take_until(&rest, next < count ? children[next].start : rest.end);
        /* A unit beside a child is mostly that child's. */
        if (own.count || own.end - own.start > (count > 0))
            MBD_TRY(add_ranges(work, index, cutting, &own, false, error));
        uint64_t end = rest.start;
        for (; next < count && children[next].start <= end; next++)
            end = children[next].end > end ? children[next].end : end;
        const mbd_piece covered = take_until(&rest, end);
        if (covered.count)
            MBD_TRY(add_ranges(work, index, cutting, &covered, true, error));
    }
    return MBD_OK;
}

static int most_sampled_first(const void *first, const void *second) {
    const mbd_range *a = *(void *const *)first;
    const mbd_range *b = *(void *const *)second;
    const double lead = (double)a->use.samples * b->bytes - (double)b->use.samples * a->bytes;
    return lead != 0 ? MBD_ORDER(0, lead) : MBD_ORDER(a, b);
}

/* Shares out what is in RAM: first to the most densely sampled ranges, and what is left evenly to
 * those that were never sampled. */
static mbd_status share_resident(outliner *work, size_t index, mbd_error *error) {
    mbd_object *object = &work->study->objects.items[index];
    const outline *self = &work->outlines.items[index];
    MBD_RESERVE(work->order, object->range_count, error);
    void **order = work->order.items;
    double unsampled = 0;
    for (size_t i = 0; i < object->range_count; i++) {
        mbd_range *range = order[i] = &work->study->ranges.items[object->first_range + i];
        unsampled += range->use.samples ? 0 : range->resident_bytes;
    }
    qsort(order, object->range_count, sizeof *order, most_sampled_first);
    double left = self->resident;
    for (size_t child = self->first_child; child;
         child = work->outlines.items[child - 1].next_sibling)
        left -= work->outlines.items[child - 1].resident;
    left = fmax(left, (double)self->whole.count * PAGE_BYTES);
    for (size_t i = 0; i < object->range_count; i++) {
        mbd_range *range = order[i];
        if (!range->use.samples) {
            range->resident_bytes *= object->has_resident ? fmin(1, left / fmax(1, unsampled)) : 0;
        } else if (object->has_resident) {
            range->resident_bytes = fmin(range->resident_bytes, left);
            left -= range->resident_bytes;
        }
        object->resident_bytes += range->resident_bytes;
    }
    return MBD_OK;
}

static double sample_cost(const mbd_census *census, double cost, double squared_cost) {
    return census->source.weight != MBD_WEIGHT_COUNT ? mbd_cost_of_one_sample(cost, squared_cost)
                                                     : 1;
}

static mbd_status study_objects(outliner *work, mbd_error *error) {
    mbd_study *study = work->study;
    const mbd_census *census = study->census;
    MBD_RESERVE(study->range_of, census->cell_count, error);
    MBD_RESERVE(study->ranges, census->subjects.count, error);
    MBD_RESERVE(work->outlines, census->subjects.count, error);
    MBD_TRY(add_objects(work, error));
    mbd_cutting cutting = {.timeline = &census->timeline};
    double squared_cost = 0;
    for (size_t i = 0; i < census->subjects.count; i++) {
        cutting.whole_cost += census->subjects.items[i].cost;
        squared_cost += census->subjects.items[i].squared_cost;
    }
    study->sample_cost = sample_cost(census, cutting.whole_cost, squared_cost);
    for (size_t i = 0; i < study->objects.count; i++)
        link_family(work, i);
    for (size_t i = 0; i < study->objects.count; i++) {
        mbd_object *object = &study->objects.items[i];
        const outline *self = &work->outlines.items[i];
        cutting.life =
            mbd_timeline_life(cutting.timeline, object->region.born, object->region.died);
        cutting.unit_bytes = (double)self->step * mbd_unit_bytes(&object->region);
        cutting.sample_cost = sample_cost(census, self->subject->cost, self->subject->squared_cost);
        object->life_share = mbd_timeline_share(cutting.timeline, cutting.life);
        object->first_range = study->ranges.count;
        MBD_TRY(cut_object(work, i, &cutting, error));
        object->range_count = study->ranges.count - object->first_range;
        set_shares(study, cutting.whole_cost, &object->use);
        mbd_timeline_judge(cutting.timeline, &self->whole.used, cutting.life, &object->use);
        MBD_TRY(share_resident(work, i, error));
    }
    set_shares(study, cutting.whole_cost, &study->analysis.use);
    return MBD_OK;
}

mbd_status mbd_study_ranges(mbd_study *study, mbd_error *error) {
    outliner work = {.study = study};
    const mbd_status status = study_objects(&work, error);
    free(work.spots.items);
    free(work.outlines.items);
    free(work.stretches.items);
    free(work.order.items);
    free(work.pieces.items);
    return status;
}
