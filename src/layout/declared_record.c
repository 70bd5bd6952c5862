/* From a struct's tree of members to the planner's list of leaves. */
#include "layout/declared_record.h"

#include "base/options.h"

#include <membound/generate.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

mbd_scalar mbd_member_scalar(const mbd_member *member) {
    static const mbd_scalar integers[][2] = {{MBD_SCALAR_U8, MBD_SCALAR_I8},
                                             {MBD_SCALAR_U16, MBD_SCALAR_I16},
                                             {MBD_SCALAR_U32, MBD_SCALAR_I32},
                                             {MBD_SCALAR_U64, MBD_SCALAR_I64}};
    if (member->kind == MBD_MEMBER_BOOL)
        return MBD_SCALAR_BOOL;
    if (member->kind == MBD_MEMBER_FLOAT)
        return member->bytes == sizeof(float) ? MBD_SCALAR_F32 : MBD_SCALAR_F64;
    return integers[__builtin_ctzll(member->bytes)][member->kind == MBD_MEMBER_SIGNED];
}

int64_t mbd_member_elements(const mbd_member *member) {
    int64_t elements = 1;
    for (int axis = 0; axis < member->rank; axis++)
        elements *= member->extents[axis];
    return elements;
}

int64_t mbd_member_leaves(const mbd_member *member) {
    if (member->kind != MBD_MEMBER_STRUCT)
        return 1;
    int64_t leaves = 0;
    for (size_t i = 0; i < member->member_count; i++)
        leaves += mbd_member_elements(&member->members[i]) * mbd_member_leaves(&member->members[i]);
    return leaves;
}

typedef struct flattening {
    mbd_leaf *leaves;
    bool *opaque;
    int count;
    char path[MBD_LONGEST_PATH + 1];
    mbd_error *error;
} flattening;

/* Extends the path from `length` on with one element of a member, and returns the new length. */
static size_t extend_path(flattening *to, size_t length, const mbd_member *member,
                          int64_t element) {
    length += (size_t)snprintf(to->path + length, sizeof to->path - length, "%s%s",
                               length ? "." : "", member->name);
    int64_t stride = mbd_member_elements(member);
    for (int axis = 0; axis < member->rank && length < sizeof to->path; axis++) {
        stride /= member->extents[axis];
        length += (size_t)snprintf(to->path + length, sizeof to->path - length, "[%" PRId64 "]",
                                   element / stride % member->extents[axis]);
    }
    return length;
}

static mbd_status flatten(flattening *to, const mbd_member *parent, size_t length, int64_t offset) {
    for (const mbd_member *member = parent->members;
         member < parent->members + parent->member_count; member++)
        for (int64_t element = 0; element < mbd_member_elements(member); element++) {
            const size_t longer = extend_path(to, length, member, element);
            const int64_t at = offset + member->offset + element * member->bytes;
            if (longer > MBD_LONGEST_PATH)
                return MBD_FAIL(to->error, MBD_ERROR_UNSUPPORTED,
                                "%s: the path to this member is longer than %d bytes",
                                member->place, MBD_LONGEST_PATH);
            if (member->kind == MBD_MEMBER_STRUCT) {
                MBD_TRY(flatten(to, member, longer, at));
                continue;
            }
            if (to->count == MBD_MAX_LEAVES)
                return MBD_FAIL(to->error, MBD_ERROR_UNSUPPORTED,
                                "%s: with %s the record has more than %d values", member->place,
                                to->path, MBD_MAX_LEAVES);
            const char *path = strdup(to->path);
            if (!path)
                return MBD_FAIL_MEMORY(to->error, longer);
            to->opaque[to->count] = member->kind == MBD_MEMBER_OPAQUE;
            to->leaves[to->count++] = (mbd_leaf){path, mbd_member_scalar(member), at};
        }
    return MBD_OK;
}

mbd_status mbd_declaration_layout(const mbd_declaration *declaration, const char *text,
                                  mbd_layout **layout, mbd_error *error) {
    MBD_REQUIRE(layout, error);
    *layout = NULL;
    MBD_REQUIRE(declaration, error);
    const size_t room = (size_t)mbd_min(mbd_member_leaves(&declaration->root), MBD_MAX_LEAVES);
    flattening flat = {.leaves = calloc(room + 1, sizeof(mbd_leaf) + sizeof(bool)), .error = error};
    if (!flat.leaves)
        return MBD_FAIL_MEMORY(error, room * sizeof(mbd_leaf));
    flat.opaque = (bool *)(flat.leaves + room);
    mbd_status status = flatten(&flat, &declaration->root, 0, 0);
    if (status == MBD_OK) {
        const mbd_record record = {flat.leaves, flat.count, declaration->root.bytes};
        mbd_layout_options options = MBD_LAYOUT_OPTIONS_INIT;
        options.allow_unbound = true;
        options.opaque = flat.opaque;
        status = mbd_layout_create(&record, text, &options, layout, error);
    }
    for (int i = 0; i < flat.count; i++)
        free((char *)flat.leaves[i].path);
    free(flat.leaves);
    return status;
}
