/* load and store, which move the records under a cursor to and from vectors. */
#include "layout/header.h"

/* A vector of bool is one of bytes. */
static const mbd_scalar_info *lane_of(const mbd_node *node) {
    const mbd_scalar scalar = mbd_member_scalar(node->member);
    return mbd_scalar_describe(scalar == MBD_SCALAR_BOOL ? MBD_SCALAR_U8 : scalar);
}

static mbd_code vector_type(const mbd_header *header, const mbd_node *node) {
    return node->member->kind == MBD_MEMBER_STRUCT
               ? mbd_code_of("%s_simd%s", header->options.name, node->name)
               : mbd_code_of("%s_%s", header->options.name, lane_of(node)->name);
}

/* Whether consecutive slots of a block hold the values themselves, side by side. */
static bool is_contiguous(const mbd_run *run) {
    const mbd_field *field = run->field;
    if (!mbd_stored_type(run->header, field) || field->codec || field->stored != field->type ||
        field->type == MBD_SCALAR_BOOL)
        return false;
    const mbd_segment *segment = &run->header->plan->segments[field->segment];
    return segment->arrangement == MBD_SOA || segment->lanes > 1;
}

/* The move of a whole vector, where the layout has one. */
static void emit_whole_move(const mbd_header *header, const mbd_node *node, bool store) {
    mbd_run run;
    if (!mbd_run_of_node(header, node, &run) || !is_contiguous(&run))
        return;
    const int64_t lanes = header->plan->segments[run.field->segment].lanes;
    mbd_emit(header, "    if (i.count == @_WIDTH");
    if (lanes > 1)
        mbd_emit(header, " && %s + @_WIDTH <= %" PRId64, mbd_run_lane(&run).text, lanes);
    mbd_emit(header, ") {\n");
    if (run.field->counted)
        mbd_emit(header, "        @_count(%s, %s, @_WIDTH);\n", mbd_run_field(&run).text,
                 mbd_truth(store));
    if (store)
        mbd_emit(header, "        @_%s_write(&%s, &value);\n        return true;\n    }\n",
                 lane_of(node)->name, mbd_run_lvalue(&run).text);
    else
        mbd_emit(header, "        return @_%s_read(&%s);\n    }\n", lane_of(node)->name,
                 mbd_run_lvalue(&run).text);
}

/* Unrolled, plain lanes stay in registers. Unrolling a codec would only slow the compiler. */
static const char *hint_of(const mbd_header *header, const mbd_node *node) {
    mbd_run run;
    const bool plain = mbd_run_of_node(header, node, &run) && mbd_stored_type(header, run.field);
    return plain ? "MBD_HINT_UNROLL" : "MBD_NO_HINT";
}

static void emit_struct_type(const mbd_header *header, const mbd_node *node) {
    mbd_emit(header, "typedef struct @_simd%s {\n", node->name);
    FOR_EACH_CHILD (child, header, node)
        mbd_emit(header, "    %s %s%s;\n", vector_type(header, child).text, child->member->name,
                 mbd_dimensions(child, node->rank).text);
    mbd_emit(header, "} @_simd%s;\n", node->name);
}

static void emit_node(const mbd_header *header, const mbd_node *node) {
    FOR_EACH_CHILD (child, header, node)
        emit_node(header, child);
    const bool is_struct = node->member->kind == MBD_MEMBER_STRUCT;
    const mbd_code type = vector_type(header, node);
    const mbd_code parameters = mbd_subscripts(node, 0, ", int k#");
    const mbd_code arguments = mbd_subscripts(node, 0, ", k#");
    if (is_struct)
        emit_struct_type(header, node);

    mbd_emit(header, "@_SIMD %s @_load%s(const @ *v, @_at i%s) {\n", type.text, node->name,
             parameters.text);
    if (is_struct) {
        mbd_emit_struct_load(header, node, type.text, "load");
    } else {
        emit_whole_move(header, node, false);
        mbd_emit(header, "    MBD_GATHER(@, %s, %s, %s, @_%s%s(v, @_lane(i, lane)%s));\n",
                 lane_of(node)->name, lane_of(node)->c_name, hint_of(header, node),
                 mbd_verb(node, false), node->name, arguments.text);
    }
    mbd_emit(header, "}\n@_SIMD bool @_store%s(%s@ *v, @_at i%s, %s value) {\n", node->name,
             mbd_store_qualifier(header), parameters.text, type.text);
    if (is_struct) {
        mbd_emit_struct_store(header, node, "store");
    } else {
        emit_whole_move(header, node, true);
        mbd_emit(header,
                 "    MBD_SCATTER(@, %s, @_%s%s(v, @_lane(i, lane)%s, (%s)@_LANE(value, lane)));\n",
                 hint_of(header, node), mbd_verb(node, true), node->name, arguments.text,
                 mbd_value_type(header, node).text);
    }
    mbd_emit(header, "}\n\n");
}

/* A vector type for each type in the record. */
static void emit_vector_types(const mbd_header *header, const char *macro) {
    unsigned done = 0;
    for (const mbd_node *node = header->nodes; node < header->nodes + header->node_count; node++) {
        if (node->member->kind == MBD_MEMBER_STRUCT)
            continue;
        const mbd_scalar scalar = mbd_member_scalar(node->member);
        const unsigned bit = 1U << (scalar == MBD_SCALAR_BOOL ? MBD_SCALAR_U8 : scalar);
        if (!(done & bit))
            mbd_emit(header, "%s(@, %s, %s)\n", macro, lane_of(node)->name, lane_of(node)->c_name);
        done |= bit;
    }
}

void mbd_emit_simd(const mbd_header *header) {
    mbd_emit(header, "#if @_WIDTH == 1\n"
                     "#define @_SIMD MBD_ACCESSOR\n"
                     "#define @_LANE(vector, lane) (vector)\n");
    emit_vector_types(header, "MBD_DEFINE_SCALAR");
    mbd_emit(header, "#else\n"
                     "#define @_SIMD MBD_HOST_ACCESSOR\n"
                     "#define @_LANE(vector, lane) (vector)[lane]\n"
                     "#define @_LANES_OF MBD_LANES(@_WIDTH)\n");
    emit_vector_types(header, "MBD_DEFINE_VECTOR");
    mbd_emit(header, "#endif\n\n");
    emit_node(header, header->nodes);
}
