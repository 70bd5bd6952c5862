/* What the parts of the header generator share. */
#ifndef MBD_LAYOUT_HEADER_H
#define MBD_LAYOUT_HEADER_H

#include "base/arith.h"
#include "base/error.h"
#include "layout/declared_record.h"

#include <membound/generate.h>

#include <inttypes.h>
#include <stdio.h>

/* A member at any depth, for all the elements of the arrays around it: hits[k0].time. Each has its
 * own accessors. The first node is the record, and a node's descendants follow it. */
typedef struct mbd_node {
    const mbd_member *member;
    char *name; /* "_hits_time"; empty for the record */
    char *path; /* "hits[0].time" */
    int end;    /* the node after its descendants */
    int first;  /* the field of its first leaf, with every subscript 0 */
    int rank;
    int extents[MBD_MAX_MEMBER_RANK];
    int strides[MBD_MAX_MEMBER_RANK]; /* in fields */
    /* Of an opaque member, the members that share it. They have no fields of their own. */
    struct mbd_node *sharers;
} mbd_node;

typedef struct mbd_header {
    FILE *out;
    const mbd_declaration *declaration;
    mbd_generate_options options;
    const mbd_plan *plan;
    mbd_node *nodes;
    int node_count;
    int sharer_count; /* which follow the other nodes */
    int64_t lanes;    /* of the blocks that loops follow */
    int alignment;    /* that the blobs need */
    bool counts, has_heat, can_refuse;

    /* A static view has its blobs one after another. Its offsets are from the view's start. */
    bool is_static;
    int64_t slots, bytes;
    int64_t *blob_bytes, *blob_starts, *segment_starts;
} mbd_header;

#define FOR_EACH_CHILD(child, header, node)                                             \
    for (const mbd_node *(child) = (node) + 1; (child) < (header)->nodes + (node)->end; \
         (child) = (header)->nodes + (child)->end)

/* An expression. MBD_LONGEST_PATH and MBD_MAX_MEMBER_RANK keep every one inside its room. */
typedef struct mbd_code {
    char text[2048];
} mbd_code;

/* header_text.c */

/* Like printf, with the view's name in place of each @ in the format. */
MBD_PRINTF(2) void mbd_emit(const mbd_header *header, const char *format, ...);
MBD_PRINTF(1) mbd_code mbd_code_of(const char *format, ...);
MBD_PRINTF(2) void mbd_code_add(mbd_code *code, const char *format, ...);

/* A string literal that holds any bytes. */
void mbd_emit_string(const mbd_header *header, const char *text);

/* Goes before each item in braces, and starts a line for each `per_line` of them. */
void mbd_emit_separator(const mbd_header *header, int index, int per_line);

/* `pattern` for each of the node's subscripts from `first` on, with its number in place of #. */
mbd_code mbd_subscripts(const mbd_node *node, int first, const char *pattern);

/* Checks those subscripts, under MBD_LAYOUT_DEBUG. */
void mbd_emit_subscript_checks(const mbd_header *header, const mbd_node *node, int first);

/* "8 + k1 * 12 + k2 * 4", where `offset` is 8: an element's byte, by those subscripts. */
mbd_code mbd_element_offset(const mbd_node *node, int first, int64_t offset);

/* "[2][3]", for the node's subscripts from `first` on. */
mbd_code mbd_dimensions(const mbd_node *node, int first);

/* header_places.c */

/* Fields of one node that are stored alike and evenly spaced, so that one piece of code serves
 * them: the first, and for each variable how many fields on it moves. */
typedef struct mbd_run {
    const mbd_header *header;
    const mbd_node *node;
    const mbd_field *field;
    int terms;
    char variables[MBD_MAX_MEMBER_RANK][24];
    int strides[MBD_MAX_MEMBER_RANK];
} mbd_run;

/* False if the node's fields are not one run. */
bool mbd_run_of_node(const mbd_header *header, const mbd_node *node, mbd_run *run);

/* The longest run from the node's element `*element` on, which it advances. Its variable is k. */
mbd_run mbd_run_from(const mbd_header *header, const mbd_node *node, int *element);

int mbd_node_elements(const mbd_node *node);

/* The C type that lies in memory, or NULL where the field is a code that has to be taken apart. */
const char *mbd_stored_type(const mbd_header *header, const mbd_field *field);

/* These are expressions in the view v and the cursor i. */
mbd_code mbd_run_field(const mbd_run *run);
mbd_code mbd_run_blob(const mbd_run *run);
mbd_code mbd_run_segment(const mbd_run *run);
mbd_code mbd_run_offset(const mbd_run *run); /* in the segment: bytes, or bits of a stream */
mbd_code mbd_run_lane(const mbd_run *run);
mbd_code mbd_run_lvalue(const mbd_run *run); /* for a field with a stored type */

void mbd_emit_blocks(const mbd_header *header);

/* header_fields.c */

/* For an opaque member, that of its words. */
mbd_code mbd_value_type(const mbd_header *header, const mbd_node *node);
bool mbd_field_can_refuse(const mbd_field *field);

/* The statements that load, or store, `value` for a node that is not a struct. */
void mbd_emit_field_body(const mbd_header *header, const mbd_node *node, bool store);

/* header_opaque.c */

/* Its get and set, or those of its sharers, by way of its words. */
void mbd_emit_opaque_accessors(const mbd_header *header, const mbd_node *node);

/* header_accessors.c */

/* An opaque member's words have verbs of their own, which leaves get and set to the member. */
static inline const char *mbd_verb(const mbd_node *node, bool store) {
    static const char *const verbs[2][2] = {{"get", "set"}, {"peek", "poke"}};
    return verbs[node->member->kind == MBD_MEMBER_OPAQUE][store];
}

/* Declares the type of a member that has no name in C that is sure to last. */
void mbd_emit_typedef(const mbd_header *header, const mbd_node *node);

/* The two bodies for a struct, which call `verb` of each member. */
void mbd_emit_struct_load(const mbd_header *header, const mbd_node *node, const char *type,
                          const char *verb);
void mbd_emit_struct_store(const mbd_header *header, const mbd_node *node, const char *verb);

/* The sections of a header, in order. */
void mbd_emit_width(const mbd_header *header);
void mbd_emit_view(const mbd_header *header);
void mbd_emit_cursor(const mbd_header *header);
void mbd_emit_counters(const mbd_header *header);
void mbd_emit_lifetime(const mbd_header *header);
void mbd_emit_accessors(const mbd_header *header);
void mbd_emit_simd(const mbd_header *header);
void mbd_emit_bridge(const mbd_header *header);

static inline const char *mbd_truth(bool value) {
    return value ? "true" : "false";
}

/* The view's first parameter in a function that stores. */
static inline const char *mbd_store_qualifier(const mbd_header *header) {
    return header->is_static ? "" : "const ";
}

#endif
