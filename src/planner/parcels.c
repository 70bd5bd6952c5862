#include "planner/parcels.h"

#include <math.h>

#include "analysis/census.h"

static bool has_pages(const mbd_range *range) {
    return mbd_has_pages(&range->object->region) && range->end > range->start &&
           (range->resident_bytes > 0 || range->use.samples);
}

double mbd_parcelled_bytes(const mbd_analysis *analysis) {
    double bytes = 0;
    for (size_t i = 0; i < analysis->range_count; i++)
        bytes += has_pages(&analysis->ranges[i]) ? analysis->ranges[i].resident_bytes : 0;
    return bytes;
}

/* A range that is mostly not in RAM is cut more widely, so that its parcels are not all tiny. */
static mbd_wrapping cut(const mbd_range *range, uint64_t block_bytes, size_t first) {
    const double addresses =
        (double)block_bytes * (double)(range->end - range->start) / range->resident_bytes;
    const unsigned shift = (unsigned)fmin(fmax(log2(addresses), 0), 63);
    const uint64_t count = ((range->end - 1) >> shift) - (range->start >> shift) + 1;
    return (mbd_wrapping){(uint32_t)first, (uint32_t)count, shift};
}

mbd_status mbd_parcels_make(const mbd_analysis *analysis, uint64_t least_bytes, size_t most,
                            mbd_parcels *parcels, mbd_error *error) {
    *parcels = (mbd_parcels){.analysis = analysis, .block_bytes = least_bytes};
    const double all_bytes = mbd_parcelled_bytes(analysis);
    if (all_bytes > MBD_MOST_PLANNED_BYTES)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the trace has %g bytes of data, and at most 128 TiB can be planned",
                        all_bytes);
    while ((double)parcels->block_bytes * (double)most < all_bytes)
        parcels->block_bytes *= 2;
    const double block = (double)parcels->block_bytes;
    MBD_RESERVE(parcels->wrappings, analysis->range_count, error);
    size_t shared = 0;
    double room = -1; /* in that parcel */
    for (size_t i = 0; i < analysis->range_count; i++) {
        const mbd_range *range = &analysis->ranges[i];
        mbd_wrapping *wrapping = &parcels->wrappings.items[i];
        if (!has_pages(range)) {
            *wrapping = (mbd_wrapping){0};
        } else if (range->resident_bytes >= block / 4) {
            *wrapping = cut(range, parcels->block_bytes, parcels->count);
            parcels->count += wrapping->count;
        } else {
            if (range->resident_bytes > room) {
                shared = parcels->count++;
                room = block;
            }
            room -= range->resident_bytes;
            *wrapping = (mbd_wrapping){(uint32_t)shared, 1, 0};
        }
    }
    return MBD_OK;
}

mbd_placed mbd_parcel_part(const mbd_parcels *parcels, size_t index, uint32_t nth, double *bytes) {
    const mbd_range *range = &parcels->analysis->ranges[index];
    const mbd_wrapping *wrapping = &parcels->wrappings.items[index];
    const uint64_t step = (range->start >> wrapping->shift) + nth;
    const mbd_placed part = {range, nth ? step << wrapping->shift : range->start,
                             nth + 1 < wrapping->count ? (step + 1) << wrapping->shift
                                                       : range->end};
    *bytes = range->resident_bytes * (double)(part.end - part.start) /
             (double)(range->end - range->start);
    return part;
}

bool mbd_parcel_of(const mbd_parcels *parcels, const mbd_kept_sample *kept, size_t *parcel) {
    const mbd_wrapping *wrapping = &parcels->wrappings.items[kept->range];
    const uint64_t nth = (kept->sample.address >> wrapping->shift) -
                         (parcels->analysis->ranges[kept->range].start >> wrapping->shift);
    *parcel = wrapping->first + (nth < wrapping->count ? nth : 0);
    return wrapping->count > 0;
}
