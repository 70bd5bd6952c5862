/* Layout text: a plan keeps fields apart and inside their blobs, and a view keeps what it holds. */
#include "fuzz.h"

#include <membound/view.h>

#include "base/arith.h"

enum { MOST_RECORDS = 19, MOST_BYTES = 1 << 16 };

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): layouts must cope with gaps
struct body {
    int32_t id;
    struct {
        float x, y;
    } pos;
    double mass;
    uint8_t tag[2];
    bool alive;
    struct {
        uint64_t time;
        int16_t cell;
    } hits[1];
    uint16_t heat;
};

static const mbd_leaf leaves[] = {
    MBD_LEAF(struct body, id, MBD_SCALAR_I32),
    MBD_LEAF(struct body, pos.x, MBD_SCALAR_F32),
    MBD_LEAF(struct body, pos.y, MBD_SCALAR_F32),
    MBD_LEAF(struct body, mass, MBD_SCALAR_F64),
    MBD_LEAF(struct body, tag[0], MBD_SCALAR_U8),
    MBD_LEAF(struct body, tag[1], MBD_SCALAR_U8),
    MBD_LEAF(struct body, alive, MBD_SCALAR_BOOL),
    MBD_LEAF(struct body, hits[0].time, MBD_SCALAR_U64),
    MBD_LEAF(struct body, hits[0].cell, MBD_SCALAR_I16),
    MBD_LEAF(struct body, heat, MBD_SCALAR_F16),
};

static const mbd_record record = {leaves, MBD_COUNT(leaves), sizeof(struct body)};

/* Zeros and ones, which nearly every encoding keeps. */
static void fill(struct body *bodies, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        struct body *body = &bodies[i];
        body->id = -(i % 2 == 0);
        body->pos.x = i % 3 == 0;
        body->pos.y = i % 3 == 1;
        body->mass = i % 2;
        body->tag[0] = body->alive = i % 4 == 0;
        body->tag[1] = i % 5 == 0;
        body->hits[0].time = i % 3 == 2;
        body->hits[0].cell = (int16_t) - (i % 4 == 1);
        body->heat = i % 2 ? 0x3c00 : 0;
    }
}

static void check_kept(const mbd_plan *plan, const struct body *stored, const struct body *loaded,
                       int64_t count) {
    for (const mbd_field *field = plan->fields; field < plan->fields + plan->field_count; field++) {
        const mbd_scalar_info *type = mbd_scalar_describe(field->type);
        const bool loses_sign = type->is_signed && !mbd_scalar_describe(field->stored)->is_signed;
        if (field->segment < 0 || plan->segments[field->segment].arrangement == MBD_ONE ||
            loses_sign || (!type->is_signed && field->bits == 1 && field->stored != field->type))
            continue;
        for (int64_t i = 0; i < count; i++)
            CHECK(memcmp((const char *)&stored[i] + field->struct_offset,
                         (const char *)&loaded[i] + field->struct_offset,
                         (size_t)type->bytes) == 0);
    }
}

/* Each blob is an allocation of its own, so that ASan knows its ends. */
static mbd_view *make_view(const mbd_layout *layout, const mbd_extents *extents, mbd_blob *blobs) {
    const int count = mbd_layout_plan(layout)->blob_count;
    int64_t bytes[MBD_COUNT(leaves)], slots = 0;
    CHECK(count <= (int)MBD_COUNT(leaves));
    MUST(mbd_extents_slots(extents, MBD_SCALAR_I64, &slots, &failure));
    if (!accepted(mbd_layout_measure(layout, slots, bytes, NULL, &failure)))
        return NULL;
    for (int i = 0; i < count; i++) {
        if (bytes[i] > MOST_BYTES)
            return NULL;
        blobs[i] = (mbd_blob){calloc((size_t)bytes[i], 1), bytes[i]};
    }
    mbd_view *view = NULL;
    return accepted(mbd_view_wrap(layout, extents, blobs, count, false, &view, &failure)) ? view
                                                                                          : NULL;
}

static void use_view(const mbd_layout *layout, mbd_view *view, int64_t count) {
    struct body stored[MOST_RECORDS] = {0}, loaded[MOST_RECORDS] = {0}, copied[MOST_RECORDS] = {0};
    fill(stored, count);
    if (!accepted(mbd_view_store(view, 0, count, stored, &failure)))
        return;
    MUST(mbd_view_load(view, 0, count, loaded, &failure));
    check_kept(mbd_layout_plan(layout), stored, loaded, count);

    static mbd_layout *plain;
    if (!plain)
        MUST(mbd_layout_of_struct(&record, &plain, &failure));
    mbd_view *copy = NULL;
    MUST(mbd_view_wrap(plain, &mbd_view_describe(view)->extents, &(mbd_blob){copied, sizeof copied},
                       1, false, &copy, &failure));
    MUST(mbd_view_copy(copy, view, NULL, &failure));
    CHECK(digest(0, copied, sizeof copied) == digest(0, loaded, sizeof loaded));
    mbd_view_close(copy);
}

void fuzz_layout(const uint8_t *data, size_t size) {
    char *text = text_copy(data, size);
    mbd_layout_options options = MBD_LAYOUT_OPTIONS_INIT;
    options.allow_unbound = size % 8;
    mbd_layout *layout = NULL;
    const bool planned = accepted(mbd_layout_create(&record, text, &options, &layout, &failure));
    free(text);
    if (!planned)
        return;
    const int64_t count = (int64_t)(size % (MOST_RECORDS + 1));
    mbd_blob blobs[MBD_COUNT(leaves)] = {0};
    mbd_view *view = make_view(layout, &(mbd_extents)MBD_EXTENTS_OF(count), blobs);
    if (view)
        use_view(layout, view, count);
    mbd_view_close(view);
    for (size_t i = 0; i < MBD_COUNT(blobs); i++)
        free(blobs[i].data);
    (void)accepted(mbd_layout_measure(layout, INT64_MAX >> size % 32, NULL, NULL, &failure));
    mbd_layout_close(layout);
}
