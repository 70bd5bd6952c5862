/* From a generated view to a run-time one. Only a program that calls this needs the library. */
#include "layout/header.h"

#include <ctype.h>

static mbd_code scalar_constant(mbd_scalar scalar) {
    mbd_code constant = mbd_code_of("MBD_SCALAR_%s", mbd_scalar_describe(scalar)->name);
    for (char *at = constant.text; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    return constant;
}

static const char *map_of(const mbd_plan *plan, int field) {
    const int segment = plan->fields[field].segment;
    return segment < 0 ? NULL : plan->segments[segment].map;
}

static const char *codec_of(const mbd_plan *plan, int field) {
    return plan->fields[field].codec;
}

typedef const char *function_name(const mbd_plan *plan, int field);

/* Whether no earlier field has this one's function, or with `typed` has it for the same types. */
static bool is_first_use(const mbd_plan *plan, int field, function_name *name_of, bool typed) {
    const char *name = name_of(plan, field);
    for (int i = field - 1; name && i >= 0; i--)
        if (name_of(plan, i) && strcmp(name_of(plan, i), name) == 0 &&
            (!typed || (plan->fields[i].type == plan->fields[field].type &&
                        plan->fields[i].stored == plan->fields[field].stored)))
            return false;
    return name != NULL;
}

static void emit_map(const mbd_header *header, const char *name) {
    mbd_emit(header,
             "MBD_HOST int64_t @_map_bytes_%s(void *context, int64_t slots) {\n"
             "    (void)context;\n"
             "    return (int64_t)%s_bytes((size_t)slots);\n"
             "}\n"
             "MBD_HOST int64_t @_map_offset_%s(void *context, int64_t slots, int64_t slot, int "
             "member) {\n"
             "    (void)context;\n"
             "    return (int64_t)%s_offset((size_t)slots, (size_t)slot, member);\n"
             "}\n\n",
             name, name, name, name);
}

static void emit_codec(const mbd_header *header, const char *name, bool store) {
    const mbd_plan *plan = header->plan;
    const char *verb = store ? "store" : "load";
    mbd_emit(
        header,
        "MBD_HOST bool @_codec_%s_%s(void *context, const mbd_field *field, const void *from,\n"
        "                            void *to, int64_t count) {\n"
        "    (void)context;\n",
        verb, name);
    for (int i = 0; i < plan->field_count; i++) {
        const mbd_field *field = &plan->fields[i];
        if (!field->codec || strcmp(field->codec, name) != 0 ||
            !is_first_use(plan, i, codec_of, true))
            continue;
        const char *from = mbd_scalar_describe(store ? field->type : field->stored)->c_name;
        const char *to = mbd_scalar_describe(store ? field->stored : field->type)->c_name;
        mbd_emit(header,
                 "    if (field->type == %s && field->stored == %s)\n"
                 "        for (int64_t k = 0; k < count; k++)\n"
                 "            ((%s *)to)[k] = (%s)%s_%s(((const %s *)from)[k]);\n",
                 scalar_constant(field->type).text, scalar_constant(field->stored).text, to, to,
                 name, verb, from);
    }
    mbd_emit(header, "    return true;\n}\n\n");
}

/* Sets options.KINDs and options.KIND_count. */
static void emit_bindings(const mbd_header *header, const char *kind, function_name *name_of,
                          const char *first, const char *second) {
    int count = 0;
    for (int i = 0; i < header->plan->field_count; i++) {
        if (!is_first_use(header->plan, i, name_of, false))
            continue;
        const char *name = name_of(header->plan, i);
        if (count == 0)
            mbd_emit(header, "    static const mbd_user_%s %ss[] = {", kind, kind);
        mbd_emit_separator(header, count++, 1);
        mbd_emit(header, "{\"%s\", @_%s_%s_%s, @_%s_%s_%s, NULL}", name, kind, first, name, kind,
                 second, name);
    }
    if (count)
        mbd_emit(header, "};\n    options.%ss = %ss;\n    options.%s_count = %d;\n", kind, kind,
                 kind, count);
}

static void emit_opaque(const mbd_header *header) {
    const mbd_plan *plan = header->plan;
    int end = plan->field_count;
    while (end && !plan->fields[end - 1].is_opaque)
        end--;
    if (!end)
        return;
    mbd_emit(header, "    static const bool opaque[@_FIELDS] = {");
    for (int i = 0; i < end; i++) {
        mbd_emit_separator(header, i, 24);
        mbd_emit(header, "%d", plan->fields[i].is_opaque);
    }
    mbd_emit(header, "};\n    options.opaque = opaque;\n");
}

static void emit_layout(const mbd_header *header) {
    const mbd_plan *plan = header->plan;
    mbd_emit(header, "/* This layout for the library, for the caller to close. */\n"
                     "MBD_HOST mbd_status @_layout(mbd_layout **layout, mbd_error *error) {\n"
                     "    static const mbd_leaf leaves[] = {");
    for (int i = 0; i < plan->field_count; i++) {
        mbd_emit_separator(header, i, 2);
        mbd_emit(header, "{");
        mbd_emit_string(header, plan->fields[i].path);
        mbd_emit(header, ", %s, %" PRId64 "}", scalar_constant(plan->fields[i].type).text,
                 plan->fields[i].struct_offset);
    }
    mbd_emit(header,
             "};\n"
             "    const mbd_record record = {leaves, @_FIELDS, %" PRId64 "};\n"
             "    mbd_layout_options options;\n"
             "    memset(&options, 0, sizeof options);\n"
             "    options.size = sizeof options;\n",
             plan->struct_bytes);
    emit_opaque(header);
    emit_bindings(header, "map", map_of, "bytes", "offset");
    emit_bindings(header, "codec", codec_of, "store", "load");
    mbd_emit(header,
             "    return mbd_layout_create(&record, @_TEXT, &options, layout, error);\n}\n\n");
}

void mbd_emit_bridge(const mbd_header *header) {
    static const char *const orders[] = {[MBD_ROW_MAJOR] = "MBD_ROW_MAJOR",
                                         [MBD_COLUMN_MAJOR] = "MBD_COLUMN_MAJOR",
                                         [MBD_MORTON] = "MBD_MORTON"};
    const mbd_plan *plan = header->plan;
    for (int i = 0; i < plan->field_count; i++) {
        if (is_first_use(plan, i, map_of, false))
            emit_map(header, map_of(plan, i));
        for (int store = 0; store < 2 && is_first_use(plan, i, codec_of, false); store++)
            emit_codec(header, codec_of(plan, i), store);
    }
    emit_layout(header);
    mbd_emit(
        header,
        "/* A run-time view of the same memory, for mbd_view_copy and its kin. Close it before "
        "that goes. */\n"
        "MBD_HOST mbd_status @_share(%s@ *v, mbd_view **view, mbd_error *error) {\n"
        "    mbd_extents extents = {@_RANK, {0}, %s};\n"
        "    for (int axis = 0; axis != @_RANK; axis++)\n"
        "        extents.extent[axis] = (int64_t)@_extent(v, axis);\n"
        "    mbd_blob blobs[@_BLOBS + 1] = {{NULL, 0}};\n"
        "    for (int blob = 0; blob != @_BLOBS; blob++) {\n"
        "        blobs[blob].data = @_blob(v, blob);\n"
        "        blobs[blob].bytes = (int64_t)@_blob_bytes(v, blob);\n"
        "    }\n"
        "    mbd_layout *layout = NULL;\n"
        "    mbd_status status = @_layout(&layout, error);\n"
        "    if (status == MBD_OK)\n"
        "        status = mbd_view_wrap(layout, &extents, blobs, @_BLOBS, false, view, error);\n"
        "    mbd_layout_close(layout);\n"
        "    return status;\n"
        "}\n\n",
        mbd_store_qualifier(header), orders[header->options.extents.order]);
}
