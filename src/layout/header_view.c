/* The view's type, its blobs, and making and freeing it. */
#include "layout/header.h"

static bool is_dynamic(const mbd_header *header, int axis) {
    return header->options.extents.extent[axis] == MBD_DYNAMIC;
}

/* C has no empty arrays, so each of these has at least one item. */
static void emit_table(const mbd_header *header, const char *name, const int64_t *values,
                       int count) {
    mbd_emit(header, "    static const size_t %s[] = {", name);
    for (int i = 0; i == 0 || i < count; i++) {
        mbd_emit_separator(header, i, 10);
        mbd_emit(header, "%" PRId64, count ? values[i] : 0);
    }
    mbd_emit(header, "};\n");
}

static void emit_static_storage(const mbd_header *header) {
    const mbd_plan *plan = header->plan;
    mbd_emit(header,
             "/* The view is its data, and nothing more. */\n"
             "typedef struct @ {\n"
             "    unsigned char data[%" PRId64 "] __attribute__((aligned(@_ALIGNMENT)));\n"
             "} @;\n\n"
             "MBD_ACCESSOR @_size @_slots(const @ *v) {\n"
             "    (void)v;\n"
             "    return %" PRId64 ";\n"
             "}\n\n"
             "MBD_ACCESSOR void *@_segment(const @ *v, int segment) {\n",
             mbd_max(header->bytes, 1), header->slots);
    emit_table(header, "starts", header->segment_starts, plan->segment_count);
    mbd_emit(header, "    return (unsigned char *)v->data + starts[segment];\n}\n\n"
                     "MBD_ACCESSOR void *@_blob(const @ *v, int blob) {\n");
    emit_table(header, "starts", header->blob_starts, plan->blob_count);
    mbd_emit(header, "    return (unsigned char *)v->data + starts[blob];\n}\n\n"
                     "MBD_HOST size_t @_blob_bytes(const @ *v, int blob) {\n");
    emit_table(header, "bytes", header->blob_bytes, plan->blob_count);
    mbd_emit(header, "    (void)v;\n    return bytes[blob];\n}\n\n");
}

static void emit_shapes(const mbd_header *header) {
    const mbd_plan *plan = header->plan;
    mbd_emit(header,
             "enum { @_SEGMENTS = %d };\n\n"
             "MBD_HOST const mbd_segment_shape *@_shapes(void) {\n"
             "    static const mbd_segment_shape shapes[] = {",
             plan->segment_count);
    for (int i = 0; i < plan->segment_count; i++) {
        const mbd_segment *segment = &plan->segments[i];
        mbd_emit_separator(header, i, 3);
        mbd_emit(header, "{%d, %d, %d, %" PRId64 ", %" PRId64 ", %s%s}", segment->blob,
                 segment->alignment, segment->word_bytes,
                 segment->arrangement == MBD_ONE ? 0 : segment->lanes, segment->block,
                 segment->map ? segment->map : "NULL", segment->map ? "_bytes" : "");
    }
    mbd_emit(header,
             "%s};\n    return shapes;\n}\n\n"
             "MBD_ACCESSOR int @_first_segment(int blob) {\n"
             "    static const int first[] = {",
             plan->segment_count ? "" : "{0, 1, 0, 1, 1, NULL}");
    for (int i = 0; i < plan->segment_count; i++)
        if (i == 0 || plan->segments[i].blob != plan->segments[i - 1].blob) {
            mbd_emit_separator(header, plan->segments[i].blob, 16);
            mbd_emit(header, "%d", i);
        }
    mbd_emit(header, "%s};\n    return first[blob];\n}\n\n", plan->segment_count ? "" : "0");
}

static void emit_dynamic_storage(const mbd_header *header) {
    mbd_emit(header,
             "/* A copy of a view shares its data. */\n"
             "typedef struct @ {\n"
             "    unsigned char *segments[%d];\n"
             "    void *owned;\n"
             "    @_size slots",
             (int)mbd_max(header->plan->segment_count, 1));
    for (int axis = 0; axis < header->options.extents.rank; axis++)
        if (is_dynamic(header, axis))
            mbd_emit(header, ", extent%d", axis);
    mbd_emit(header, ";\n} @;\n\n");
    emit_shapes(header);
    mbd_emit(header, "MBD_ACCESSOR @_size @_slots(const @ *v) {\n"
                     "    return v->slots;\n"
                     "}\n\n"
                     "MBD_ACCESSOR void *@_segment(const @ *v, int segment) {\n"
                     "    return v->segments[segment];\n"
                     "}\n\n"
                     "MBD_ACCESSOR void *@_blob(const @ *v, int blob) {\n"
                     "    return v->segments[@_first_segment(blob)];\n"
                     "}\n\n"
                     "MBD_HOST size_t @_blob_bytes(const @ *v, int blob) {\n"
                     "    return mbd_place_blob(@_shapes(), @_SEGMENTS, @_first_segment(blob), "
                     "(size_t)v->slots, NULL, NULL);\n"
                     "}\n\n");
}

void mbd_emit_view(const mbd_header *header) {
    const mbd_extents *extents = &header->options.extents;
    const mbd_scalar index = header->options.index_type;
    mbd_emit(header,
             "typedef %s @_size;\n"
             "enum { @_RANK = %d, @_FIELDS = %d, @_BLOBS = %d, @_ALIGNMENT = %d };\n\n",
             index == MBD_SCALAR_U64 ? "size_t" : mbd_scalar_describe(index)->c_name, extents->rank,
             header->plan->field_count, header->plan->blob_count, header->alignment);
    mbd_emit_blocks(header);
    if (header->is_static)
        emit_static_storage(header);
    else
        emit_dynamic_storage(header);
    mbd_emit(header, "MBD_ACCESSOR @_size @_extent(const @ *v, int axis) {\n"
                     "    (void)v, (void)axis;\n"
                     "    return (@_size)(");
    for (int axis = 0; axis < extents->rank; axis++)
        if (is_dynamic(header, axis))
            mbd_emit(header, "axis == %d ? v->extent%d : ", axis, axis);
        else
            mbd_emit(header, "axis == %d ? %" PRId64 " : ", axis, extents->extent[axis]);
    mbd_emit(header, "1);\n}\n\n");
}

/* The dynamic extents, as parameters or arguments. */
static mbd_code extent_list(const mbd_header *header, const char *type) {
    mbd_code list = {""};
    for (int axis = 0; axis < header->options.extents.rank; axis++)
        if (is_dynamic(header, axis))
            mbd_code_add(&list, "%s%sextent%d", *list.text ? ", " : "", type, axis);
    return list;
}

static void emit_sizing(const mbd_header *header) {
    const mbd_extents *extents = &header->options.extents;
    const mbd_scalar_info *index = mbd_scalar_describe(header->options.index_type);
    mbd_emit(header,
             "/* Empties the view and gives it extents. Returns its slots, or MBD_TOO_LARGE. */\n"
             "MBD_HOST size_t @_shape(@ *v, %s) {\n"
             "    const size_t extents[] = {",
             extent_list(header, "size_t ").text);
    for (int axis = 0; axis < extents->rank; axis++)
        mbd_emit(header, "%s%s%" PRId64, axis ? ", " : "", is_dynamic(header, axis) ? "extent" : "",
                 is_dynamic(header, axis) ? axis : extents->extent[axis]);
    mbd_emit(header,
             "};\n"
             "    const size_t slots = mbd_count_slots(extents, @_RANK, %s, %sINT%d_MAX);\n"
             "    memset(v, 0, sizeof *v);\n"
             "    v->slots = (@_size)slots;\n",
             mbd_truth(extents->order == MBD_MORTON), index->is_signed ? "" : "U",
             8 * index->bytes);
    for (int axis = 0; axis < extents->rank; axis++)
        if (is_dynamic(header, axis))
            mbd_emit(header, "    v->extent%d = (@_size)extent%d;\n", axis, axis);
    mbd_emit(header,
             "    return slots;\n"
             "}\n\n"
             "MBD_HOST bool @_finish(@ *v, bool made) {\n"
             "    if (!made)\n"
             "        memset(v, 0, sizeof *v);\n"
             "%s"
             "    return made;\n"
             "}\n\n",
             header->has_heat
                 ? mbd_code_of("    else\n        %s_watch(v);\n", header->options.name).text
                 : "");
}

void mbd_emit_lifetime(const mbd_header *header) {
    if (header->is_static)
        return;
    const mbd_code parameters = extent_list(header, "size_t ");
    const mbd_code arguments = extent_list(header, "");
    emit_sizing(header);
    mbd_emit(header,
             "/* The three ways to make a view leave it empty, and return false, when it is too "
             "large or the\n * memory will not do. This one owns zeroed memory until @_free. */\n"
             "MBD_HOST bool @_alloc(@ *v, %s) {\n"
             "    const size_t slots = @_shape(v, %s);\n"
             "    v->owned = mbd_allocate_blobs(@_shapes(), @_SEGMENTS, slots, v->segments);\n"
             "    return @_finish(v, v->owned != NULL);\n"
             "}\n\n",
             parameters.text, arguments.text);
    mbd_emit(header,
             "/* What @_wrap needs, or MBD_TOO_LARGE. */\n"
             "MBD_HOST size_t @_bytes(%s) {\n"
             "    @ v;\n"
             "    return mbd_place_blobs(@_shapes(), @_SEGMENTS, @_shape(&v, %s), false, NULL, "
             "NULL);\n"
             "}\n\n",
             parameters.text, arguments.text);
    mbd_emit(
        header,
        "/* Over the caller's memory or a mapped file. Each blob starts a multiple of 64 "
        "bytes in. */\n"
        "MBD_HOST bool @_wrap(@ *v, void *memory, size_t bytes, %s) {\n"
        "    const size_t slots = @_shape(v, %s);\n"
        "    return @_finish(v, mbd_wrap_memory(@_shapes(), @_SEGMENTS, slots, memory, bytes,\n"
        "                                       @_ALIGNMENT, v->segments));\n"
        "}\n\n",
        parameters.text, arguments.text);
    mbd_emit(header,
             "/* Over @_BLOBS pieces of the caller's memory, of these sizes. */\n"
             "MBD_HOST bool @_wrap_blobs(@ *v, void *const *blobs, const size_t *bytes, %s) {\n"
             "    const size_t slots = @_shape(v, %s);\n"
             "    return @_finish(v, mbd_wrap_blobs(@_shapes(), @_SEGMENTS, slots, blobs, bytes,\n"
             "                                      @_ALIGNMENT, v->segments));\n"
             "}\n\n"
             "/* Frees what the view owns, if anything, and empties it. */\n"
             "MBD_HOST void @_free(@ *v) {\n"
             "    @_collect();\n"
             "    free(v->owned);\n"
             "    memset(v, 0, sizeof *v);\n"
             "}\n\n",
             parameters.text, arguments.text);
}
