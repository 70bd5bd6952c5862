/* Reads a struct's members from libclang into a tree. */
#include "layout/libclang.h"

#ifdef MBD_HAVE_LIBCLANG
#include "base/arith.h"

#include <stdio.h>
#include <stdlib.h>

/* Structs that each hold two of the last would otherwise make a small header take for ever. */
enum { MOST_MEMBERS_IN_ALL = 1 << 17 };

enum { ATOMIC_KIND = 177 }; /* CXType_Atomic. Before version 11 such a type is unexposed. */

typedef struct reader {
    const mbd_libclang *clang;
    int members;
    mbd_status status; /* of libclang's callbacks, which cannot return one */
    mbd_error *error;
} reader;

/* The struct or union whose fields are being visited. */
typedef struct scope {
    reader *from;
    mbd_status (*visit)(struct scope *in, CXCursor field);
    int depth;
    int members;
    mbd_member *parent;
    int64_t offset;  /* of an anonymous struct in the parent */
    int rank;        /* of the arrays around it */
    bool after_bits; /* so the parent's last member holds bit-fields, and can take another */
} scope;

static enum CXVisitorResult visit_field(CXCursor field, CXClientData data) {
    scope *in = data;
    in->from->status = in->visit(in, field);
    return in->from->status == MBD_OK ? CXVisit_Continue : CXVisit_Break;
}

static mbd_status visit_fields(scope in, CXType type) {
    in.from->clang->Type_visitFields(type, visit_field, &in);
    return in.from->status;
}

/* Empty if it has none. Newer versions describe an anonymous struct where older give no name. */
static mbd_clang_text name_of(const mbd_libclang *clang, CXCursor field) {
    const mbd_clang_text name = mbd_clang_take(clang, clang->getCursorSpelling(field));
    return strchr(name.chars, '(') ? (mbd_clang_text){""} : name;
}

static CXType type_of(const mbd_libclang *clang, CXCursor field) {
    return clang->getCanonicalType(clang->getCursorType(field));
}

static CXType element_of(const mbd_libclang *clang, CXType array) {
    return clang->getCanonicalType(clang->getArrayElementType(array));
}

static bool is_union(const mbd_libclang *clang, CXType type) {
    return clang->getTypeDeclaration(type).kind == CXCursor_UnionDecl;
}

static mbd_status refuse(const scope *in, CXCursor field, const char *what, const char *advice) {
    const mbd_libclang *clang = in->from->clang;
    const mbd_clang_text name = name_of(clang, field);
    return MBD_FAIL(in->from->error, MBD_ERROR_UNSUPPORTED, "%s: %s%s%s is %s: %s",
                    mbd_clang_place(clang, clang->getCursorLocation(field)).chars,
                    *name.chars ? "member '" : "this member", name.chars, *name.chars ? "'" : "",
                    what, advice);
}

/* To give one field's offset, libclang goes through all of its struct. So sizes are checked before
 * any is asked for. */
static mbd_status count_field(scope *in, CXCursor field) {
    const mbd_libclang *clang = in->from->clang;
    if (in->depth == MBD_MAX_MEMBER_DEPTH)
        return refuse(in, field, "nested too deeply", "the limit is 32 structs");
    if (++in->members > MBD_MAX_MEMBERS)
        return refuse(in, field, "one too many", "a struct may have 8192 members");
    if (++in->from->members > MOST_MEMBERS_IN_ALL)
        return refuse(in, field, "one too many", "the record is too large to lay out");
    CXType type = type_of(clang, field);
    while (type.kind == CXType_ConstantArray)
        type = element_of(clang, type);
    return type.kind == CXType_Record
               ? visit_fields((scope){in->from, count_field, .depth = in->depth + 1}, type)
               : MBD_OK;
}

static bool describe_scalar(enum CXTypeKind kind, mbd_member *member) {
    static const struct {
        enum CXTypeKind clang;
        mbd_member_kind kind;
        const char *name;
    } scalars[] = {
        {CXType_Bool, MBD_MEMBER_BOOL, "bool"},
        {CXType_Char_S, MBD_MEMBER_SIGNED, "char"},
        {CXType_Char_U, MBD_MEMBER_UNSIGNED, "char"},
        {CXType_SChar, MBD_MEMBER_SIGNED, "signed char"},
        {CXType_UChar, MBD_MEMBER_UNSIGNED, "unsigned char"},
        {CXType_Short, MBD_MEMBER_SIGNED, "short"},
        {CXType_UShort, MBD_MEMBER_UNSIGNED, "unsigned short"},
        {CXType_Int, MBD_MEMBER_SIGNED, "int"},
        {CXType_UInt, MBD_MEMBER_UNSIGNED, "unsigned"},
        {CXType_Long, MBD_MEMBER_SIGNED, "long"},
        {CXType_ULong, MBD_MEMBER_UNSIGNED, "unsigned long"},
        {CXType_LongLong, MBD_MEMBER_SIGNED, "long long"},
        {CXType_ULongLong, MBD_MEMBER_UNSIGNED, "unsigned long long"},
        {CXType_Float, MBD_MEMBER_FLOAT, "float"},
        {CXType_Double, MBD_MEMBER_FLOAT, "double"},
    };
    for (size_t i = 0; i < MBD_COUNT(scalars); i++)
        if (scalars[i].clang == kind) {
            member->kind = scalars[i].kind;
            member->scalar_type = scalars[i].name;
            return true;
        }
    return false;
}

static mbd_status add_extent(const scope *in, CXCursor field, mbd_member *member, int64_t extent) {
    if (in->rank + member->rank == MBD_MAX_MEMBER_RANK)
        return refuse(in, field, "inside too many arrays", "a value has at most 8 subscripts");
    member->extents[member->rank++] = extent;
    return MBD_OK;
}

/* Into the widest words that fill it exactly. */
static void cut_into_words(mbd_member *member) {
    static const char *const types[] = {"uint8_t", "uint16_t", "uint32_t", "uint64_t"};
    const int shift = __builtin_ctzll((uint64_t)member->bytes | 8);
    member->scalar_type = types[shift];
    member->words = member->bytes >> shift;
    member->bytes = 1 << shift;
    if (member->words > 1)
        member->extents[member->rank++] = member->words;
}

/* Cuts a struct's opaque members, once it is complete. Bit-fields take in the padding after them
 * where that makes fewer words. */
static mbd_status finish_struct(const scope *in) {
    mbd_member *end = in->parent->members + in->parent->member_count;
    for (mbd_member *member = in->parent->members; member < end; member++) {
        if (member->kind != MBD_MEMBER_OPAQUE)
            continue;
        const int64_t room =
            (member + 1 < end ? member[1].offset : in->parent->bytes) - member->offset;
        for (int word = 4; member->member_count && word <= 8; word *= 2)
            if (member->bytes > word / 2 && mbd_round_up(member->bytes, word) <= room)
                member->bytes = mbd_round_up(member->bytes, word);
        const bool is_one_word = member->bytes <= 8 && !(member->bytes & (member->bytes - 1));
        if (!is_one_word && in->rank + member->rank == MBD_MAX_MEMBER_RANK)
            return MBD_FAIL(in->from->error, MBD_ERROR_UNSUPPORTED,
                            "%s: the words of '%s' would need more than 8 subscripts",
                            member->place, member->name);
        cut_into_words(member);
    }
    return MBD_OK;
}

static mbd_status read_field(scope *in, CXCursor field);

static mbd_status read_struct(reader *from, CXType type, mbd_member *member, int rank) {
    const scope in = {from, read_field, .parent = member, .rank = rank};
    MBD_TRY(visit_fields(in, type));
    return member->member_count ? finish_struct(&in) : MBD_OK;
}

static mbd_status read_type(const scope *in, CXCursor field, CXType type, mbd_member *member) {
    const mbd_libclang *clang = in->from->clang;
    member->is_const |= clang->isConstQualifiedType(type) != 0;
    if (type.kind == CXType_IncompleteArray ||
        (type.kind == CXType_ConstantArray && clang->getArraySize(type) == 0))
        return refuse(in, field, "an array without a length", "every record must have one size");
    if (type.kind == CXType_ConstantArray) {
        MBD_TRY(add_extent(in, field, member, clang->getArraySize(type)));
        return read_type(in, field, element_of(clang, type), member);
    }
    member->bytes = clang->Type_getSizeOf(type);
    if ((int)type.kind == ATOMIC_KIND)
        return refuse(in, field, "atomic", "accessors would not keep it so");
    if (type.kind == CXType_Unexposed)
        return refuse(in, field, "of a type that libclang does not describe", "choose another");
    if (member->bytes <= 0)
        return refuse(in, field, "empty", "remove it");
    if (type.kind == CXType_Record && !is_union(clang, type) &&
        in->parent->kind == MBD_MEMBER_STRUCT) {
        MBD_TRY(read_struct(in->from, type, member, in->rank + member->rank));
        return member->member_count ? MBD_OK : refuse(in, field, "empty", "remove it");
    }
    member->is_enum = type.kind == CXType_Enum;
    if (member->is_enum)
        type =
            clang->getCanonicalType(clang->getEnumDeclIntegerType(clang->getTypeDeclaration(type)));
    if (!describe_scalar(type.kind, member))
        member->kind = MBD_MEMBER_OPAQUE;
    return MBD_OK;
}

static mbd_status add_member(const scope *in, CXCursor field, const char *suffix, int64_t offset,
                             mbd_member **member) {
    const mbd_libclang *clang = in->from->clang;
    mbd_member *parent = in->parent;
    const size_t count = parent->member_count;
    if ((count & (count - 1)) == 0) { /* the room doubles at each power of two */
        const size_t bytes = (count ? 2 * count : 1) * sizeof *parent->members;
        mbd_member *grown = realloc(parent->members, bytes);
        if (!grown)
            return MBD_FAIL_MEMORY(in->from->error, bytes);
        parent->members = grown;
    }
    char name[sizeof(mbd_clang_text) + 8];
    snprintf(name, sizeof name, "%s%s", name_of(clang, field).chars, suffix);
    *member = &parent->members[parent->member_count++];
    **member =
        (mbd_member){.name = strdup(name),
                     .place = strdup(mbd_clang_place(clang, clang->getCursorLocation(field)).chars),
                     .offset = offset};
    return (*member)->name && (*member)->place ? MBD_OK
                                               : MBD_FAIL_MEMORY(in->from->error, sizeof name);
}

/* Makes a member for the bytes that others share, from `field` on. */
static mbd_status begin_sharing(const scope *in, CXCursor field, int64_t offset) {
    mbd_member *shared = NULL;
    MBD_TRY(add_member(in, field, "_etc", offset, &shared));
    shared->kind = MBD_MEMBER_OPAQUE;
    return MBD_OK;
}

static mbd_status read_member(const scope *in, CXCursor field, int64_t bit) {
    const mbd_libclang *clang = in->from->clang;
    mbd_member *member = NULL;
    MBD_TRY(add_member(in, field, "", bit / 8, &member));
    member->first_bit = (int)(bit % 8);
    member->bits = (int)mbd_max(clang->getFieldDeclBitWidth(field), 0);
    MBD_TRY(read_type(in, field, type_of(clang, field), member));
    return member->bits && member->kind == MBD_MEMBER_OPAQUE
               ? refuse(in, field, "a bit-field of another type", "give it one of up to 64 bits")
               : MBD_OK;
}

static mbd_status read_bit_field(scope *in, CXCursor field, int64_t bit, int width) {
    if (!in->after_bits)
        MBD_TRY(begin_sharing(in, field, bit / 8));
    in->after_bits = true;
    mbd_member *shared = &in->parent->members[in->parent->member_count - 1];
    bit -= 8 * shared->offset;
    shared->bytes = mbd_divide_up(bit + width, 8);
    return read_member(&(scope){in->from, .parent = shared, .rank = in->rank}, field, bit);
}

/* It is named after the first of its members, which it has to read first. */
static mbd_status read_anonymous_union(const scope *in, CXCursor field, int64_t offset) {
    const CXType type = type_of(in->from->clang, field);
    MBD_TRY(begin_sharing(in, field, offset));
    mbd_member *shared = &in->parent->members[in->parent->member_count - 1];
    shared->bytes = in->from->clang->Type_getSizeOf(type);
    MBD_TRY(visit_fields((scope){in->from, read_field, .parent = shared, .rank = in->rank}, type));
    if (!shared->member_count)
        return refuse(in, field, "empty", "remove it");
    char *name = NULL;
    if (asprintf(&name, "%s%s", shared->members->name, shared->name) < 0)
        return MBD_FAIL_MEMORY(in->from->error, strlen(shared->members->name));
    free((char *)shared->name);
    shared->name = name;
    return MBD_OK;
}

static mbd_status read_field(scope *in, CXCursor field) {
    const mbd_libclang *clang = in->from->clang;
    const CXType type = type_of(clang, field);
    const int64_t bit_in_type = clang->Cursor_getOffsetOfField(field);
    if (bit_in_type < 0)
        return refuse(in, field, "nowhere", "libclang cannot give its offset");
    const int64_t bit = 8 * in->offset + bit_in_type;
    const int width = clang->getFieldDeclBitWidth(field); /* -1 unless it is a bit-field */
    const bool is_named = *name_of(clang, field).chars;
    const bool is_shared = in->parent->kind == MBD_MEMBER_OPAQUE;
    in->after_bits &= width > 0;
    if (is_named)
        return width > 0 && !is_shared ? read_bit_field(in, field, bit, width)
                                       : read_member(in, field, bit);
    if (width >= 0)
        return MBD_OK;
    if (is_union(clang, type) && !is_shared)
        return read_anonymous_union(in, field, bit / 8);
    return visit_fields(
        (scope){in->from, read_field, .parent = in->parent, .offset = bit / 8, .rank = in->rank},
        type);
}

mbd_status mbd_read_members(const mbd_libclang *clang, CXType type, mbd_member *root,
                            mbd_error *error) {
    reader from = {.clang = clang, .error = error};
    MBD_TRY(visit_fields((scope){&from, count_field, .depth = 0}, type));
    return read_struct(&from, type, root, 0);
}
#endif
