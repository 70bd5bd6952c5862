/* Finding that an object is an array of records, of which a few fields have the cost.
 *
 * Two samples in such an array are far more often a multiple of the record's size apart than chance
 * would have it. A multiple of that size does no better, and a divisor does worse. */
#include "analysis/study.h"

#include <math.h>

enum {
    LINE_BYTES = 64,
    FIELD_BYTES = 8, /* samples do not say how wide an access is */
    LEAST_WITNESSES = 48,
    MOST_WITNESSES = 128,
    MOST_CANDIDATES = 16 * MOST_WITNESSES,
};

static const double CLEARLY_BETTER = 1.25;
static const double LEAST_FIELD_SHARE = 0.01;
static const double LEAST_SHARE = 0.9; /* of the object's cost, in the fields together */
static const double NEARLY_ALL = 0.99;

typedef struct evidence {
    const mbd_source *source;
    const mbd_kept_sample *kept;
    size_t count;
    uint64_t start;
} evidence;

static uint64_t offset_of(const evidence *seen, size_t index) {
    return seen->kept[index].sample.address - seen->start;
}

/* One sample to a page, since a few hot variables would fit any size of record. */
static size_t choose_witnesses(const evidence *seen, uint64_t offsets[MOST_WITNESSES]) {
    size_t count = 0;
    for (size_t i = 0; i < MOST_CANDIDATES && count < MOST_WITNESSES; i++) {
        const uint64_t offset = offset_of(seen, mbd_scatter(i) % seen->count);
        bool is_new = true;
        for (size_t k = 0; k < count; k++)
            is_new &= offsets[k] >> MBD_PAGE_SHIFT != offset >> MBD_PAGE_SHIFT;
        if (is_new)
            offsets[count++] = offset;
    }
    return count;
}

static double pairs_alike(const uint64_t *offsets, size_t count, uint64_t size) {
    uint8_t earlier[MBD_MAX_RECORD_BYTES];
    memset(earlier, 0, size);
    unsigned pairs = 0;
    for (size_t i = 0; i < count; i++)
        pairs += earlier[offsets[i] % size]++;
    return pairs;
}

/* A larger size must win by more than three standard errors. */
static uint64_t find_size(const uint64_t *offsets, size_t count) {
    uint64_t step = 0;
    for (size_t i = 1; i < count; i++)
        step = mbd_common_divisor(mbd_distance(offsets[i], offsets[0]), step);
    uint64_t best = 0;
    double best_score = 0;
    for (uint64_t size = step; size <= MBD_MAX_RECORD_BYTES; size += step) {
        const double pairs = pairs_alike(offsets, count, size);
        if ((pairs - 3 * sqrt(pairs)) * (double)size > CLEARLY_BETTER * best_score) {
            best = size;
            best_score = pairs * (double)size;
        }
    }
    return best;
}

/* Of the samples of one instruction, or with 0 of all. */
static void share_by_offset(const evidence *seen, uint64_t size, uint64_t code, double *shares) {
    memset(shares, 0, size * sizeof *shares);
    double all = 0;
    for (size_t i = 0; i < seen->count; i++) {
        const mbd_kept_sample *kept = &seen->kept[i];
        if (code && kept->sample.code != code)
            continue;
        const double cost = mbd_sample_cost(seen->source, &kept->sample) * kept->stands_for;
        shares[offset_of(seen, i) % size] += cost;
        all += cost;
    }
    for (uint64_t offset = 0; offset < size && all > 0; offset++)
        shares[offset] /= all;
}

static bool list_fields(const double *shares, mbd_records *records) {
    for (uint32_t offset = 0; offset < records->bytes; offset++) {
        if (shares[offset] < LEAST_FIELD_SHARE)
            continue;
        if (records->field_count == MBD_MAX_COSTLY_FIELDS)
            return false;
        records->fields[records->field_count++] = (mbd_costly_field){offset, shares[offset]};
        records->cost_share += shares[offset];
    }
    return records->cost_share >= LEAST_SHARE;
}

/* Plain arrays also have their cost in a few places: where a vector, a line or a page begins. */
static bool leaves_much_unused(const evidence *seen, const mbd_records *records) {
    const uint32_t size = records->bytes;
    const mbd_costly_field *fields = records->fields;
    int64_t used = 0;
    int64_t longest_gap = 0;
    for (size_t i = 0; i < records->field_count; i++) {
        const uint32_t next =
            i + 1 < records->field_count ? fields[i + 1].offset : fields[0].offset + size;
        used += mbd_min(next - fields[i].offset, FIELD_BYTES);
        longest_gap = mbd_max(longest_gap, next - fields[i].offset);
    }
    if (2 * used > size || size == MBD_MAX_RECORD_BYTES)
        return false;
    if (size == LINE_BYTES)
        return !(seen->source->traits & MBD_SOURCE_MISSES_ONLY) &&
               records->cost_share >= NEARLY_ALL && longest_gap > LINE_BYTES / 2 &&
               (seen->start + fields[0].offset) % LINE_BYTES != 0;
    return size < LINE_BYTES ? LINE_BYTES % size != 0
                             : size % LINE_BYTES != 0 || longest_gap > LINE_BYTES;
}

/* A loop along a row waits mostly for the row's start, but its instruction is seen elsewhere too.
 */
static bool keeps_to_fields(const double *shares, const mbd_records *records) {
    double share = 0;
    for (size_t i = 0; i < records->field_count; i++)
        share += shares[records->fields[i].offset];
    return share >= NEARLY_ALL;
}

void mbd_find_records(const mbd_source *source, const mbd_region *region,
                      const mbd_kept_sample *kept, size_t count, mbd_details *details) {
    const evidence seen = {source, kept, count, region->start};
    uint64_t offsets[MOST_WITNESSES];
    const size_t witnesses = count >= LEAST_WITNESSES ? choose_witnesses(&seen, offsets) : 0;
    if (witnesses < LEAST_WITNESSES)
        return;
    mbd_records records = {.bytes = (uint32_t)find_size(offsets, witnesses)};
    if (records.bytes < 2 * FIELD_BYTES)
        return;
    double shares[MBD_MAX_RECORD_BYTES];
    share_by_offset(&seen, records.bytes, 0, shares);
    if (!list_fields(shares, &records) || !leaves_much_unused(&seen, &records))
        return;
    share_by_offset(&seen, records.bytes, details->sites[0].code, shares);
    if (!details->sites[0].code || keeps_to_fields(shares, &records))
        details->records = records;
}
