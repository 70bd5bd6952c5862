/* The header generator: checks what it is asked for, and puts the sections together. */
#include "layout/header.h"

#include "base/options.h"
#include "layout/plan.h"

#include <membound/text.h>

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

enum { LONGEST_NAME = 63 };

/* Why a view cannot have this name, or NULL. */
static const char *clash_of(const mbd_declaration *declaration, const char *name) {
    static const char keywords[] =
        " alignas alignof and asm auto bool break case catch char class const constexpr continue "
        "default delete do double else enum explicit export extern false float for friend goto if "
        "inline int long mutable namespace new not nullptr operator or private protected public "
        "register restrict return short signed sizeof static struct switch template this throw "
        "true try typedef typename typeof union unsigned using virtual void volatile while xor ";
    if (strstr(keywords, mbd_code_of(" %s ", name).text))
        return "it is a keyword of C or C++";
    if (strncasecmp(name, "mbd", 3) == 0 && (!name[3] || name[3] == '_'))
        return "that begins membound's own names";
    for (size_t i = 0; i < declaration->name_count; i++)
        if (strcmp(name, declaration->names[i]) == 0)
            return "the header declares that name";
    return NULL;
}

static mbd_status check_name(const mbd_header *header, mbd_error *error) {
    const char *name = header->options.name;
    MBD_REQUIRE(name, error);
    const size_t length = strlen(name);
    const char *allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    if (!length || length > LONGEST_NAME || isdigit((unsigned char)*name) ||
        strspn(name, allowed) != length)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a view's name is a C identifier of up to %d letters, not '%s'",
                        LONGEST_NAME, name);
    const char *clash = clash_of(header->declaration, name);
    if (clash)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the view cannot be named '%s': %s", name,
                        clash);
    for (const char *at = header->options.include; *at; at++)
        if (*at == '"' || *at == '\\' || iscntrl((unsigned char)*at))
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "C cannot #include a file named '%s'",
                            header->options.include);
    return MBD_OK;
}

/* Counts a dynamic extent as 1, so that the static ones are checked now. */
static mbd_status check_extents(mbd_header *header, mbd_error *error) {
    mbd_extents least = header->options.extents;
    header->is_static = true;
    for (int axis = 0; axis < least.rank && axis < MBD_MAX_RANK; axis++)
        if (least.extent[axis] == MBD_DYNAMIC) {
            least.extent[axis] = 1;
            header->is_static = false;
        }
    return mbd_extents_slots(&least, header->options.index_type, &header->slots, error);
}

/* Sharers are left out unless `all`. */
static int count_nodes(const mbd_member *member, bool all) {
    int count = 1;
    for (size_t i = 0; (all || member->kind == MBD_MEMBER_STRUCT) && i < member->member_count; i++)
        count += count_nodes(&member->members[i], all);
    return count;
}

/* C has no subscript for the words of an opaque member, so its path has none. */
static bool describe_node(mbd_node *node, const mbd_node *parent, const mbd_member *member,
                          int first) {
    *node = *parent;
    node->member = member;
    node->first = first;
    int stride = (int)(mbd_member_elements(member) * mbd_member_leaves(member));
    mbd_code path = mbd_code_of("%s%s%s", parent->path, *parent->path ? "." : "", member->name);
    for (int axis = 0; axis < member->rank; axis++, node->rank++) {
        node->extents[node->rank] = (int)member->extents[axis];
        node->strides[node->rank] = stride /= (int)member->extents[axis];
        if (axis < member->rank - (member->words > 1))
            mbd_code_add(&path, "[0]");
    }
    node->name = strdup(mbd_code_of("%s_%s", parent->name, member->name).text);
    node->path = strdup(path.text);
    return node->name && node->path;
}

/* `sharers` is the room for those. */
static bool add_children(mbd_header *header, mbd_node *parent, mbd_node *sharers) {
    int first = parent->first;
    for (size_t i = 0; i < parent->member->member_count; i++) {
        const mbd_member *member = &parent->member->members[i];
        mbd_node *node = &header->nodes[header->node_count++];
        if (!describe_node(node, parent, member, first))
            return false;
        first += (int)(mbd_member_elements(member) * mbd_member_leaves(member));
        node->end = header->node_count;
        node->sharers = sharers + header->sharer_count;
        if (member->kind == MBD_MEMBER_STRUCT && !add_children(header, node, sharers))
            return false;
        for (size_t k = 0; member->kind == MBD_MEMBER_OPAQUE && k < member->member_count; k++)
            if (!describe_node(&sharers[header->sharer_count++], parent, &member->members[k],
                               node->first))
                return false;
    }
    parent->end = header->node_count;
    return true;
}

static int compare_names(const void *a, const void *b) {
    const mbd_node *first = a, *second = b;
    const int order = strcmp(first->name, second->name);
    return order ? order : first->first - second->first;
}

/* pos.x and pos_x would have the same accessors. */
static mbd_status check_distinct(const mbd_header *header, mbd_error *error) {
    const int count = header->node_count + header->sharer_count;
    const size_t bytes = (size_t)count * sizeof(mbd_node);
    mbd_node *sorted = malloc(bytes);
    if (!sorted)
        return MBD_FAIL_MEMORY(error, bytes);
    qsort(memcpy(sorted, header->nodes, bytes), (size_t)count, sizeof *sorted, compare_names);
    mbd_status status = MBD_OK;
    for (int i = 1; status == MBD_OK && i < count; i++)
        if (strcmp(sorted[i - 1].name, sorted[i].name) == 0)
            status = MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                              "%s: %s and %s would both be read by %s_get%s: rename one",
                              sorted[i].member->place, sorted[i].path, sorted[i - 1].path,
                              header->options.name, sorted[i].name);
    free(sorted);
    return status;
}

static mbd_status make_nodes(mbd_header *header, mbd_error *error) {
    const mbd_member *root = &header->declaration->root;
    const size_t count = (size_t)count_nodes(root, true);
    header->nodes = calloc(count, sizeof(mbd_node));
    if (header->nodes)
        header->nodes[header->node_count++] = (mbd_node){.member = root, .name = "", .path = ""};
    if (!header->nodes ||
        !add_children(header, header->nodes, header->nodes + count_nodes(root, false)))
        return MBD_FAIL_MEMORY(error, count * sizeof(mbd_node));
    return check_distinct(header, error);
}

/* Loops follow blocks whose lanes divide every aosoa's, or failing that the first aosoa's. */
static int64_t loop_lanes(const mbd_plan *plan) {
    int64_t first = 0, divisor = 0;
    for (int i = 0; i < plan->segment_count; i++) {
        const int64_t lanes = plan->segments[i].lanes;
        if (lanes == 1)
            continue;
        first = first ? first : lanes;
        divisor = mbd_common_divisor(divisor, lanes);
    }
    return divisor >= 4 ? divisor : mbd_max(first, 1);
}

static int alignment_of(const mbd_plan *plan, const mbd_segment *segment) {
    int alignment = (int)mbd_max(segment->alignment, segment->word_bytes);
    for (int i = 0; i < segment->member_count; i++)
        if (plan->fields[segment->members[i]].is_aligned)
            alignment = (int)mbd_max(
                alignment, mbd_scalar_describe(plan->fields[segment->members[i]].stored)->bytes);
    return alignment;
}

static void survey_plan(mbd_header *header) {
    const mbd_plan *plan = header->plan;
    header->lanes = loop_lanes(plan);
    header->alignment = 1;
    for (int i = 0; i < plan->segment_count; i++)
        header->alignment = (int)mbd_max(header->alignment, alignment_of(plan, &plan->segments[i]));
    for (int i = 0; i < plan->blob_count; i++)
        header->has_heat |= plan->heatmap[i] != 0;
    for (int i = 0; i < plan->field_count; i++) {
        header->counts |= plan->fields[i].counted;
        header->can_refuse |= mbd_field_can_refuse(&plan->fields[i]);
    }
}

static mbd_status place_static_blobs(mbd_header *header, const mbd_layout *layout,
                                     mbd_error *error) {
    const mbd_plan *plan = header->plan;
    for (int i = 0; i < plan->segment_count; i++)
        if (plan->segments[i].map)
            return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                            "map=%s gives its size at run time, so an extent must be dynamic",
                            plan->segments[i].map);
    const size_t count = 2 * (size_t)plan->blob_count + (size_t)plan->segment_count + 1;
    header->blob_bytes = calloc(count, sizeof(int64_t));
    if (!header->blob_bytes)
        return MBD_FAIL_MEMORY(error, count * sizeof(int64_t));
    header->blob_starts = header->blob_bytes + plan->blob_count;
    header->segment_starts = header->blob_starts + plan->blob_count;
    MBD_TRY(mbd_layout_measure(layout, header->slots, header->blob_bytes, header->segment_starts,
                               error));
    for (int blob = 0, first = 0, end = 0; blob < plan->blob_count; blob++) {
        int64_t alignment = 1;
        for (; end < plan->segment_count && plan->segments[end].blob == blob; end++)
            alignment = mbd_max(alignment, alignment_of(plan, &plan->segments[end]));
        header->blob_starts[blob] = mbd_round_up(header->bytes, alignment);
        header->bytes = header->blob_starts[blob] + header->blob_bytes[blob];
        if (header->bytes > MBD_MAX_BLOB_BYTES)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the view would take over 2^59 bytes");
        for (; first < end; first++)
            header->segment_starts[first] += header->blob_starts[blob];
    }
    return MBD_OK;
}

static void emit_opening(const mbd_header *header) {
    mbd_emit(header,
             "/* " MBD_GENERATED_MARK ": change the struct or the layout text, not this file.\n"
             " * @ is a view of %s. */\n\n"
             "/* `membound layout tune` puts its candidates here. */\n"
             "#ifdef __has_include\n"
             "#if __has_include(<membound-tune/@.h>)\n"
             "#include <membound-tune/@.h>\n"
             "#endif\n"
             "#endif\n\n"
             "#ifndef MEMBOUND_GENERATED_@\n"
             "#define MEMBOUND_GENERATED_@\n\n"
             "#include \"%s\"\n\n"
             "#include <membound/accessors.h>\n",
             header->declaration->type, header->options.include);
    if (header->counts || header->has_heat)
        mbd_emit(header, "#include <membound/counters.h>\n#include <stdio.h>\n");
    mbd_emit(header,
             "\n#if MBD_ACCESSORS_VERSION != 1\n"
             "#error \"@ was generated by another version of membound: generate it again\"\n"
             "#endif\n\n");
    mbd_emit_width(header);
    mbd_emit(header, "/* The names of parameters here cannot avoid all of a program's own. */\n"
                     "#pragma GCC diagnostic push\n#pragma GCC diagnostic ignored \"-Wshadow\"\n\n"
                     "#define @_TEXT ");
    mbd_emit_string(header, header->plan->text);
    mbd_emit(header, "\n\n");
}

static mbd_status emit_sections(FILE *out, void *context, mbd_error *error) {
    (void)error;
    mbd_header *header = context;
    header->out = out;
    emit_opening(header);
    mbd_emit_view(header);
    mbd_emit_cursor(header);
    mbd_emit_counters(header);
    mbd_emit_lifetime(header);
    mbd_emit_accessors(header);
    mbd_emit_simd(header);
    mbd_emit_bridge(header);
    mbd_emit(header, "#pragma GCC diagnostic pop\n#endif\n");
    return MBD_OK;
}

static mbd_status write_header(mbd_header *header, const mbd_layout *layout, char **text,
                               mbd_error *error) {
    header->plan = mbd_layout_plan(layout);
    survey_plan(header);
    MBD_TRY(make_nodes(header, error));
    if (header->is_static)
        MBD_TRY(place_static_blobs(header, layout, error));
    return mbd_text_make(emit_sections, header, text, NULL, error);
}

mbd_status mbd_generate_header(const mbd_declaration *declaration, const char *text,
                               const mbd_generate_options *options, char **header,
                               mbd_error *error) {
    MBD_REQUIRE(header, error);
    *header = NULL;
    MBD_REQUIRE(declaration, error);
    mbd_header made = {.declaration = declaration, .options = MBD_GENERATE_OPTIONS_INIT};
    MBD_READ_OPTIONS(made.options, options, error);
    if (!made.options.include)
        made.options.include = declaration->files[0];
    MBD_TRY(check_name(&made, error));
    MBD_TRY(check_extents(&made, error));
    mbd_layout *layout = NULL;
    MBD_TRY(mbd_declaration_layout(declaration, text, &layout, error));
    const mbd_status status = write_header(&made, layout, header, error);
    const int nodes = made.nodes ? count_nodes(&declaration->root, true) : 0;
    for (int i = 1; i < nodes; i++) {
        free(made.nodes[i].name);
        free(made.nodes[i].path);
    }
    free(made.nodes);
    free(made.blob_bytes);
    mbd_layout_close(layout);
    return status;
}
