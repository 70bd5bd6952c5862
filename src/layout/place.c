/* Where each field lies. Nothing else decides an offset. */
#include <inttypes.h>

#include "base/options.h"
#include "layout/plan.h"

typedef struct placer {
    mbd_layout *layout;
    int members; /* that are taken */
    const mbd_rule *rule;
    int rule_index;
    int word_bytes; /* of the rule's bit streams */
} placer;

/* Codes that are split, swapped or mapped take whole bytes. */
static bool needs_stream(const mbd_rule *rule, const mbd_field *field) {
    return !field->is_plain && rule->arrangement != MBD_MAPPED &&
           !mbd_rule_says(rule, MBD_WORD_BYTESPLIT) && !mbd_rule_says(rule, MBD_WORD_BYTESWAP);
}

static int alignment_of(const mbd_rule *rule, const mbd_field *field) {
    const int bytes = (field->bits + 7) / 8;
    return mbd_rule_says(rule, MBD_WORD_BYTESPLIT) || (bytes & (bytes - 1)) ? 1 : bytes;
}

/* Lists the rule's fields after the members that are taken, in order of address. Fields of equal
 * alignment keep their declared order, and so do all that have blobs of their own. */
static int list_members(const placer *at, bool own_blobs) {
    const int order = own_blobs ? 0 : at->rule->order;
    const int *starts = at->layout->rule_starts + at->rule_index;
    int *members = at->layout->members + at->members;
    int count = 0;
    for (int pass = 0; pass < (order ? 4 : 1); pass++) {
        const int alignment = order > 0 ? 1 << pass : 8 >> pass;
        for (int i = starts[0]; i < starts[1]; i++) {
            const int number = at->layout->by_rule[i];
            if (!order || alignment_of(at->rule, &at->layout->fields[number]) == alignment)
                members[count++] = number;
        }
    }
    return count;
}

static void place_in_block(const mbd_rule *rule, mbd_segment *segment, mbd_field *fields) {
    const bool packed = mbd_rule_says(rule, MBD_WORD_PACKED) || segment->word_bytes;
    const bool split = mbd_rule_says(rule, MBD_WORD_BYTESPLIT);
    int64_t end = 0;
    segment->alignment = segment->word_bytes ? segment->word_bytes : 1;
    for (int i = 0; i < segment->member_count; i++) {
        mbd_field *field = &fields[segment->members[i]];
        const int alignment = packed ? 1 : alignment_of(rule, field);
        field->bytes = segment->word_bytes ? 0 : (field->bits + 7) / 8;
        const int size = segment->word_bytes ? field->bits : field->bytes;
        end = mbd_round_up(end, alignment);
        field->offset = segment->map ? 0 : end * segment->lanes;
        field->step = split ? 1 : size;
        field->plane = !split ? 1 : segment->arrangement == MBD_SOA ? 0 : segment->lanes;
        end += size;
        segment->alignment = (int)mbd_max(segment->alignment, alignment);
    }
    if (!packed && segment->arrangement != MBD_ONE)
        end = mbd_round_up(end, segment->alignment);
    segment->block = end * segment->lanes;
}

static bool is_aligned(const mbd_segment *segment, bool begins_blob, const mbd_field *field) {
    const int size = mbd_scalar_describe(field->stored)->bytes;
    if (field->bytes != size || segment->map || field->plane != 1 || field->step != size)
        return false;
    return (begins_blob || segment->alignment % size == 0) && field->offset % size == 0 &&
           (segment->arrangement == MBD_ONE || segment->block % size == 0);
}

static void note_granule(mbd_layout *layout, const mbd_segment *segment) {
    const int64_t word = 8 * segment->word_bytes;
    int64_t *granule = &layout->word_granule;
    if (word && *granule) {
        const int64_t slots = segment->lanes * (word / mbd_common_divisor(segment->block, word));
        if (!mbd_multiply(*granule / mbd_common_divisor(*granule, slots), slots, granule))
            *granule = 0;
    }
    layout->plan.granule = layout->plan.granule && segment->arrangement != MBD_ONE ? *granule : 0;
}

/* Makes a segment of the next `count` members, at the end of the last blob. */
static void add_segment(placer *at, int count) {
    mbd_layout *layout = at->layout;
    const int index = layout->plan.segment_count++;
    mbd_segment *segment = &layout->segments[index];
    *segment = (mbd_segment){.arrangement = at->rule->arrangement,
                             .rule = at->rule_index,
                             .blob = layout->plan.blob_count - 1,
                             .lanes = at->rule->lanes,
                             .members = layout->members + at->members,
                             .member_count = count,
                             .map = layout->bindings[at->rule_index].map.name};
    at->members += count;
    for (int i = 0; i < count; i++)
        if (needs_stream(at->rule, &layout->fields[segment->members[i]]))
            segment->word_bytes = at->word_bytes;
    place_in_block(at->rule, segment, layout->fields);
    const bool begins_blob = index == 0 || segment[-1].blob != segment->blob;
    for (int i = 0; i < count; i++) {
        mbd_field *field = &layout->fields[segment->members[i]];
        field->segment = index;
        field->blob = segment->blob;
        field->member = i;
        field->is_aligned = is_aligned(segment, begins_blob, field);
    }
    note_granule(layout, segment);
}

/* `blob_is_open` says whether the rule continues the last blob, and is set once it has a field. */
static mbd_status place_rule(placer *at, bool *blob_is_open, mbd_error *error) {
    const mbd_rule *rule = at->rule;
    mbd_layout *layout = at->layout;
    const bool soa = rule->arrangement == MBD_SOA;
    const bool own_blobs = soa && !mbd_rule_says(rule, MBD_WORD_SINGLE_BLOB);
    const int count = rule->arrangement == MBD_NULL ? 0 : list_members(at, own_blobs);
    at->word_bytes = 4;
    for (int i = 0; i < count; i++) {
        const mbd_field *field = &layout->fields[layout->members[at->members + i]];
        if (mbd_scalar_describe(field->stored)->bytes > 4 && (!soa || needs_stream(rule, field)))
            at->word_bytes = 8;
    }
    for (int done = 0; done < count; done += soa ? 1 : count) {
        layout->plan.blob_count += own_blobs || !*blob_is_open;
        *blob_is_open = true;
        int64_t *heatmap = &layout->heatmap[layout->plan.blob_count - 1];
        if (rule->heatmap && *heatmap && *heatmap != rule->heatmap)
            return MBD_FAIL_AT(error, rule, rule->words[MBD_WORD_HEATMAP],
                               "this rule shares its blob with one that says heatmap=%" PRId64,
                               *heatmap);
        *heatmap = mbd_max(*heatmap, rule->heatmap);
        add_segment(at, soa ? 1 : count);
    }
    return MBD_OK;
}

static bool share_blob(const mbd_rule *a, const mbd_rule *b) {
    return a == b ||
           (mbd_rule_says(a, MBD_WORD_SINGLE_BLOB) && mbd_rule_says(b, MBD_WORD_SINGLE_BLOB) &&
            mbd_same_token(a->blob_name, b->blob_name));
}

mbd_status mbd_place_fields(mbd_layout *layout, const mbd_rule *rules, int rule_count,
                            mbd_error *error) {
    placer at = {.layout = layout};
    layout->plan.granule = layout->word_granule = 1;
    for (int leader = 0; leader < rule_count; leader++) {
        const bool shares = mbd_rule_says(&rules[leader], MBD_WORD_SINGLE_BLOB);
        int first = shares ? 0 : leader;
        while (!share_blob(&rules[first], &rules[leader]))
            first++;
        bool blob_is_open = false;
        for (int i = leader; i < (shares ? rule_count : leader + 1) && first == leader; i++) {
            at.rule = &rules[i];
            at.rule_index = i;
            if (share_blob(&rules[leader], at.rule))
                MBD_TRY(place_rule(&at, &blob_is_open, error));
        }
    }
    return MBD_OK;
}

int64_t mbd_segment_bytes(const mbd_segment *segment, int64_t slots) {
    const int64_t blocks =
        segment->arrangement == MBD_ONE ? 1 : mbd_divide_up(slots, segment->lanes);
    const int64_t word = segment->word_bytes;
    int64_t size = 0;
    if (!mbd_multiply(blocks, segment->block, &size))
        return INT64_MAX;
    return word ? mbd_divide_up(size, 8 * word) * word : size;
}

static mbd_status measure_segment(const mbd_layout *layout, const mbd_segment *segment,
                                  int64_t slots, int64_t *bytes, mbd_error *error) {
    if (segment->map) {
        const mbd_user_map *map = &layout->bindings[segment->rule].map;
        if (!map->bytes)
            return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                            "only the functions of map=%s know where its fields lie", map->name);
        *bytes = map->bytes(map->context, slots);
        if (*bytes < 0)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "map=%s asks for %" PRId64 " bytes",
                            map->name, *bytes);
        return MBD_OK;
    }
    *bytes = mbd_segment_bytes(segment, slots);
    return MBD_OK;
}

/* Measures segments `first` to `last`, of which the first begins a blob. */
static mbd_status measure_segments(const mbd_layout *layout, int64_t slots, int first, int last,
                                   int64_t *blob_bytes, int64_t *starts, int64_t extent[2],
                                   mbd_error *error) {
    if (slots < 0)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "there cannot be %" PRId64 " records", slots);
    for (int i = first; i <= last; i++) {
        const mbd_segment *segment = &layout->segments[i];
        const bool continues = i > first && segment[-1].blob == segment->blob;
        int64_t bytes = 0;
        MBD_TRY(measure_segment(layout, segment, slots, &bytes, error));
        extent[0] = continues ? mbd_round_up(extent[1], segment->alignment) : 0;
        if (bytes > MBD_MAX_BLOB_BYTES - extent[0])
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "%" PRId64 " records would make blob %d larger than 2^59 bytes", slots,
                            segment->blob);
        extent[1] = extent[0] + bytes;
        if (starts)
            starts[i] = extent[0];
        if (blob_bytes)
            blob_bytes[segment->blob] = extent[1];
    }
    return MBD_OK;
}

mbd_status mbd_layout_measure(const mbd_layout *layout, int64_t slots, int64_t *blob_bytes,
                              int64_t *segment_starts, mbd_error *error) {
    MBD_REQUIRE(layout, error);
    int64_t extent[2] = {0};
    return measure_segments(layout, slots, 0, layout->plan.segment_count - 1, blob_bytes,
                            segment_starts, extent, error);
}

mbd_status mbd_mapped_offset(const mbd_layout *layout, const mbd_field *field, int64_t slots,
                             int64_t blob_bytes, int64_t slot, int64_t *offset, mbd_error *error) {
    const mbd_user_map *map = &layout->bindings[field->rule].map;
    *offset = map->offset(map->context, slots, slot, field->member);
    if (*offset < 0 || *offset > blob_bytes - field->bytes)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "map=%s puts '%.200s' of slot %" PRId64 " at byte %" PRId64
                        ", which does not fit its blob of %" PRId64,
                        map->name, field->path, slot, *offset, blob_bytes);
    return MBD_OK;
}

int64_t mbd_layout_bit_in_segment(const mbd_layout *layout, int field, int64_t slot) {
    const mbd_field *leaf = &layout->fields[field];
    const mbd_segment *segment = leaf->segment < 0 ? NULL : &layout->segments[leaf->segment];
    if (!segment || segment->map)
        return -1;
    return mbd_offset_in_segment(segment, leaf, slot) * (segment->word_bytes ? 1 : 8);
}

mbd_status mbd_layout_locate(const mbd_layout *layout, int64_t slots, int field, int64_t first,
                             int64_t count, int64_t *bit_offsets, mbd_error *error) {
    MBD_REQUIRE(layout, error);
    MBD_TRY(mbd_check_field(layout, field, error));
    MBD_TRY(mbd_check_range(first, count, slots, error));
    if (count)
        MBD_REQUIRE(bit_offsets, error);
    const mbd_field *leaf = &layout->fields[field];
    if (leaf->segment < 0) {
        for (int64_t i = 0; i < count; i++)
            bit_offsets[i] = -1;
        return MBD_OK;
    }
    const mbd_segment *segment = &layout->segments[leaf->segment];
    int leader = leaf->segment;
    while (leader > 0 && layout->segments[leader - 1].blob == leaf->blob)
        leader--;
    int64_t extent[2] = {0};
    MBD_TRY(measure_segments(layout, slots, leader, leaf->segment, NULL, NULL, extent, error));
    for (int64_t i = 0; i < count; i++) {
        int64_t offset = 0;
        if (segment->map)
            MBD_TRY(mbd_mapped_offset(layout, leaf, slots, extent[1], first + i, &offset, error));
        bit_offsets[i] = segment->map
                             ? 8 * offset
                             : 8 * extent[0] + mbd_layout_bit_in_segment(layout, field, first + i);
    }
    return MBD_OK;
}
