/* get and set, for each member and for the whole record. */
#include "layout/header.h"

/* Opens a loop for each of the member's own subscripts, and indents the statement inside. */
static void emit_element_loops(const mbd_header *header, const mbd_node *parent,
                               const mbd_node *child) {
    int indent = 4;
    for (int axis = parent->rank; axis < child->rank; axis++, indent += 4)
        mbd_emit(header, "%*sfor (int k%d = 0; k%d < %d; k%d++)\n", indent, "", axis, axis,
                 child->extents[axis], axis);
    mbd_emit(header, "%*s", indent, "");
}

void mbd_emit_struct_load(const mbd_header *header, const mbd_node *node, const char *type,
                          const char *verb) {
    mbd_emit(header, "    %s value;\n", type);
    FOR_EACH_CHILD (child, header, node) {
        emit_element_loops(header, node, child);
        mbd_emit(header, "value.%s%s = @_%s%s(v, i%s);\n", child->member->name,
                 mbd_subscripts(child, node->rank, "[k#]").text, verb, child->name,
                 mbd_subscripts(child, 0, ", k#").text);
    }
    mbd_emit(header, "    return value;\n");
}

static void emit_member_store(const mbd_header *header, const mbd_node *parent,
                              const mbd_node *child, const char *verb) {
    emit_element_loops(header, parent, child);
    mbd_emit(header, "stored &= @_%s%s(v, i%s, value.%s%s);\n", verb, child->name,
             mbd_subscripts(child, 0, ", k#").text, child->member->name,
             mbd_subscripts(child, parent->rank, "[k#]").text);
}

void mbd_emit_struct_store(const mbd_header *header, const mbd_node *node, const char *verb) {
    mbd_emit(header, "    bool stored = true;\n");
    FOR_EACH_CHILD (child, header, node)
        emit_member_store(header, node, child, verb);
    mbd_emit(header, "    return stored;\n");
}

/* Whether a struct can be filled by assigning to each of its members. */
static bool is_assignable(const mbd_header *header, const mbd_node *node) {
    for (const mbd_node *inner = node + 1; inner < header->nodes + node->end; inner++)
        if (inner->member->is_const || inner->member->kind == MBD_MEMBER_OPAQUE)
            return false;
    return true;
}

static void emit_struct_get(const mbd_header *header, const mbd_node *node, const char *type) {
    if (is_assignable(header, node)) {
        mbd_emit_struct_load(header, node, type, "get");
        return;
    }
    mbd_emit(header, "    MBD_IMAGE(%s);\n", type);
    FOR_EACH_CHILD (child, header, node) {
        emit_element_loops(header, node, child);
        mbd_emit(header, "MBD_FILL_IMAGE(%s, %s, @_%s%s(v, i%s));\n",
                 mbd_element_offset(child, node->rank, child->member->offset).text,
                 mbd_value_type(header, child).text, mbd_verb(child, false), child->name,
                 mbd_subscripts(child, 0, ", k#").text);
    }
    mbd_emit(header, "    return image.value;\n");
}

static void emit_struct_set(const mbd_header *header, const mbd_node *node) {
    mbd_emit(header, "    bool stored = true;\n");
    FOR_EACH_CHILD (child, header, node) {
        if (child->member->kind != MBD_MEMBER_OPAQUE) {
            emit_member_store(header, node, child, "set");
            continue;
        }
        emit_element_loops(header, node, child);
        mbd_emit(header, "@_poke%s(v, i%s, MBD_WORD_AT(%s, &value, %s));\n", child->name,
                 mbd_subscripts(child, 0, ", k#").text, child->member->scalar_type,
                 mbd_element_offset(child, node->rank, child->member->offset).text);
    }
    mbd_emit(header, "    return stored;\n");
}

void mbd_emit_typedef(const mbd_header *header, const mbd_node *node) {
    mbd_emit(header, "typedef MBD_TYPE_OF(((%s *)0)->%s) @_type%s;\n", header->declaration->type,
             node->path, node->name);
}

static void emit_node(const mbd_header *header, const mbd_node *node) {
    FOR_EACH_CHILD (child, header, node)
        emit_node(header, child);
    const mbd_member *member = node->member;
    const bool is_struct = member->kind == MBD_MEMBER_STRUCT;
    const mbd_code type = mbd_value_type(header, node);
    const mbd_code subscripts = mbd_subscripts(node, 0, ", int k#");
    if (*node->name && (is_struct || member->is_enum))
        mbd_emit_typedef(header, node);
    /* This stops a build whose struct is not the one that was planned, as with other macros. */
    if (!is_struct && member->kind != MBD_MEMBER_OPAQUE)
        mbd_emit(header, "@_CHECK(%s, %" PRId64 ", %" PRId64 ", %s);\n", node->path,
                 header->plan->fields[node->first].struct_offset, member->bytes,
                 mbd_truth(member->kind == MBD_MEMBER_FLOAT));

    mbd_emit(header, "MBD_ACCESSOR %s @_%s%s(const @ *v, @_at i%s) {\n", type.text,
             mbd_verb(node, false), node->name, subscripts.text);
    if (is_struct)
        emit_struct_get(header, node, type.text);
    else
        mbd_emit_field_body(header, node, false);
    mbd_emit(header, "}\nMBD_ACCESSOR bool @_%s%s(%s@ *v, @_at i%s, %s value) {\n",
             mbd_verb(node, true), node->name, mbd_store_qualifier(header), subscripts.text,
             type.text);
    if (is_struct)
        emit_struct_set(header, node);
    else
        mbd_emit_field_body(header, node, true);
    mbd_emit(header, "}\n\n");
    if (member->kind == MBD_MEMBER_OPAQUE)
        mbd_emit_opaque_accessors(header, node);
}

static void emit_refusals(const mbd_header *header) {
    if (header->can_refuse)
        mbd_emit(header, "extern unsigned long long @_refusals;\n"
                         "__attribute__((weak, visibility(\"default\"))) unsigned long long "
                         "@_refusals;\n"
                         "#ifdef __CUDACC__\n"
                         "static __device__ unsigned long long @_device_refusals;\n"
                         "#endif\n"
                         "MBD_ACCESSOR bool @_refuse(void) {\n"
                         "#ifdef __CUDA_ARCH__\n"
                         "    atomicAdd(&@_device_refusals, 1ULL);\n"
                         "#else\n"
                         "    __atomic_fetch_add(&@_refusals, 1, __ATOMIC_RELAXED);\n"
                         "#endif\n"
                         "    return false;\n"
                         "}\n\n");
    mbd_emit(header,
             "/* A store of an integer that does not fit changes nothing and returns false. "
             "This counts those\n * since it was last called, in every thread. */\n"
             "MBD_HOST unsigned long long @_refused(void) {\n");
    if (header->can_refuse)
        mbd_emit(
            header,
            "    unsigned long long in_kernels = 0;\n"
            "#ifdef __CUDACC__\n"
            "    const unsigned long long none = 0;\n"
            "    if (cudaMemcpyFromSymbol(&in_kernels, @_device_refusals, sizeof none) == "
            "cudaSuccess)\n"
            "        cudaMemcpyToSymbol(@_device_refusals, &none, sizeof none);\n"
            "#endif\n"
            "    return in_kernels + __atomic_exchange_n(&@_refusals, 0, __ATOMIC_RELAXED);\n");
    else
        mbd_emit(header, "    return 0;\n");
    mbd_emit(header, "}\n\n");
}

void mbd_emit_accessors(const mbd_header *header) {
    const char *type = header->declaration->type;
    emit_refusals(header);
    mbd_emit(header,
             "#define @_STALE \"%s has changed, or has other macros: generate @ again\"\n"
             "#define @_CHECK(member, offset, bytes, is_float) \\\n"
             "    MBD_CHECK_MEMBER(%s, member, offset, bytes, is_float, @_STALE)\n"
             "MBD_ASSERT(sizeof(%s) == %" PRId64 ", @_STALE);\n\n",
             type, type, type, header->plan->struct_bytes);
    emit_node(header, header->nodes);
}
