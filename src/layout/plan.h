/* The inside of a layout, and the steps that make one. */
#ifndef MBD_LAYOUT_PLAN_H
#define MBD_LAYOUT_PLAN_H

#include "base/arith.h"
#include "base/owner.h"
#include "layout/rules.h"

/* So that an offset in bits, plus a little, fits 63 bits. */
#define MBD_MAX_BLOB_BYTES (INT64_C(1) << 59)

/* The user's functions that one rule names. Their pointers are NULL where it has none. */
typedef struct mbd_binding {
    mbd_user_map map;
    mbd_user_codec codec;
} mbd_binding;

struct mbd_layout {
    mbd_owner owner;
    mbd_plan plan; /* points into the arrays below */
    mbd_field *fields;
    mbd_segment *segments;
    int *members;
    int64_t *heatmap;
    const mbd_field **by_path; /* sorted */
    int *by_rule;              /* the fields' numbers, in order within each rule */
    int *rule_starts;          /* in those, and then their end */
    mbd_binding *bindings;     /* by rule */
    char *strings;
    char *unused_strings;
    const char *unbound; /* the first name after map= or codec= that has no functions */
    bool calls_user;
    bool is_struct;       /* so what lies between its fields may be the user's */
    int64_t word_granule; /* the plan's granule, leaving `one` aside */
    mbd_error warning;
};

/* A copy that lives as long as the layout. There is room for the text twice. */
const char *mbd_layout_keep(mbd_layout *layout, mbd_token text);

/* Ends a message about a name that selects no field. */
mbd_hint mbd_nearest_path(const mbd_plan *plan, mbd_token typed);

/* The field with this path, or NULL. */
const mbd_field *mbd_layout_field(const mbd_layout *layout, const char *path);

mbd_status mbd_check_field(const mbd_layout *layout, int field, mbd_error *error);
mbd_status mbd_check_range(int64_t first, int64_t count, int64_t slots, mbd_error *error);

/* Gives each field its rule and its code. */
mbd_status mbd_choose_codes(mbd_layout *layout, const mbd_rule *rules, int rule_count,
                            const mbd_layout_options *options, mbd_error *error);

/* Then gives it its place. */
mbd_status mbd_place_fields(mbd_layout *layout, const mbd_rule *rules, int rule_count,
                            mbd_error *error);

/* The index whose slot this is. */
void mbd_index_of_slot(const mbd_extents *extents, int64_t slot, int64_t *index);

/* The slots under `extents` of `count` records from `first` on, as `walk` numbers them. It has the
 * same extents, in row- or column-major order. */
void mbd_list_slots(const mbd_extents *extents, const mbd_extents *walk, int64_t first,
                    int64_t count, int64_t *slots);

/* The bytes that a segment that is not mapped takes for this many slots. INT64_MAX on overflow. */
int64_t mbd_segment_bytes(const mbd_segment *segment, int64_t slots);

static inline int64_t mbd_common_divisor(int64_t a, int64_t b) {
    return b ? mbd_common_divisor(b, a % b) : a;
}

/* Lanes are nearly always a power of two, and a shift is much quicker than a division. */
MBD_INLINE int64_t mbd_block_of(const mbd_segment *segment, int64_t slot) {
    const int64_t lanes = segment->lanes;
    return lanes & (lanes - 1) ? slot / lanes : slot >> __builtin_ctzll((uint64_t)lanes);
}

/* A field's offset from the start of a segment that is not mapped, in the segment's unit. */
MBD_INLINE int64_t mbd_offset_in_segment(const mbd_segment *segment, const mbd_field *field,
                                         int64_t slot) {
    if (segment->arrangement == MBD_ONE)
        return field->offset;
    if (segment->lanes == 1)
        return field->offset + slot * (field->plane ? segment->block : 1);
    const int64_t block = mbd_block_of(segment, slot);
    return field->offset + block * segment->block + (slot - block * segment->lanes) * field->step;
}

/* Asks the user's mapping for an offset, and checks that the field lies within `blob_bytes`. */
mbd_status mbd_mapped_offset(const mbd_layout *layout, const mbd_field *field, int64_t slots,
                             int64_t blob_bytes, int64_t slot, int64_t *offset, mbd_error *error);

#endif
