/* Where a member lies, as C expressions that follow the plan. */
#include "layout/header.h"

typedef enum property { FIELD, BLOB, SEGMENT, MEMBER, OFFSET, PROPERTIES } property;

static int64_t property_of(const mbd_header *header, const mbd_field *field, property which) {
    const int64_t values[PROPERTIES] = {field - header->plan->fields, field->blob, field->segment,
                                        field->member, field->offset};
    return values[which];
}

static int64_t slope_of(const mbd_run *run, int term, property which) {
    return property_of(run->header, run->field + run->strides[term], which) -
           property_of(run->header, run->field, which);
}

static const mbd_segment *segment_of(const mbd_run *run) {
    return &run->header->plan->segments[run->field->segment];
}

int mbd_node_elements(const mbd_node *node) {
    int elements = 1;
    for (int axis = 0; axis < node->rank; axis++)
        elements *= node->extents[axis];
    return elements;
}

static const mbd_field *element_of(const mbd_header *header, const mbd_node *node, int element,
                                   int *subscripts) {
    const mbd_field *field = &header->plan->fields[node->first];
    for (int axis = node->rank - 1; axis >= 0; axis--) {
        subscripts[axis] = element % node->extents[axis];
        field += subscripts[axis] * node->strides[axis];
        element /= node->extents[axis];
    }
    return field;
}

/* Whether the run's code, with these values of its variables, reaches the field. */
static bool reaches(const mbd_run *run, const int *values, const mbd_field *field) {
    bool same = field->rule == run->field->rule && field->is_aligned == run->field->is_aligned;
    for (property which = 0; same && which < PROPERTIES; which++) {
        int64_t predicted = property_of(run->header, run->field, which);
        for (int term = 0; term < run->terms; term++)
            predicted += values[term] * slope_of(run, term, which);
        same = predicted == property_of(run->header, field, which);
    }
    return same;
}

bool mbd_run_of_node(const mbd_header *header, const mbd_node *node, mbd_run *run) {
    *run = (mbd_run){header, node, &header->plan->fields[node->first], .terms = node->rank};
    for (int axis = 0; axis < node->rank; axis++) {
        snprintf(run->variables[axis], sizeof run->variables[axis], "k%d", axis);
        run->strides[axis] = node->extents[axis] > 1 ? node->strides[axis] : 0;
    }
    int subscripts[MBD_MAX_MEMBER_RANK] = {0};
    for (int element = 1; element < mbd_node_elements(node); element++)
        if (!reaches(run, subscripts, element_of(header, node, element, subscripts)))
            return false;
    return true;
}

mbd_run mbd_run_from(const mbd_header *header, const mbd_node *node, int *element) {
    int subscripts[MBD_MAX_MEMBER_RANK] = {0};
    const int start = *element;
    mbd_run run = {header, node, element_of(header, node, start, subscripts), .terms = 1};
    snprintf(run.variables[0], sizeof run.variables[0], start ? "(k - %d)" : "k", start);
    for (++*element; *element < mbd_node_elements(node); ++*element) {
        const mbd_field *next = element_of(header, node, *element, subscripts);
        const int distance = *element - start;
        if (distance == 1)
            run.strides[0] = (int)(next - run.field);
        if (!reaches(&run, &distance, next))
            break;
    }
    run.terms = *element - start > 1;
    return run;
}

static void add_term(mbd_code *sum, int64_t factor, const char *variable) {
    if (factor == 0)
        return;
    mbd_code_add(sum, "%s%s", *sum->text ? " + " : "", variable);
    if (factor != 1 || !*variable)
        mbd_code_add(sum, "%s%" PRId64, *variable ? " * " : "", factor);
}

static mbd_code or_zero(mbd_code sum) {
    return *sum.text ? sum : mbd_code_of("0");
}

/* Empty for 0. */
static mbd_code affine(const mbd_run *run, property which, const char *cast) {
    mbd_code sum = {""};
    add_term(&sum, property_of(run->header, run->field, which), "");
    for (int term = 0; term < run->terms; term++)
        add_term(&sum, slope_of(run, term, which),
                 mbd_code_of("%s%s", cast, run->variables[term]).text);
    return sum;
}

mbd_code mbd_run_field(const mbd_run *run) {
    return or_zero(affine(run, FIELD, ""));
}

mbd_code mbd_run_blob(const mbd_run *run) {
    return or_zero(affine(run, BLOB, ""));
}

mbd_code mbd_run_segment(const mbd_run *run) {
    return mbd_code_of("%s_segment(v, %s)", run->header->options.name,
                       or_zero(affine(run, SEGMENT, "")).text);
}

/* Blocks that are a multiple of the loop's still give addresses that step evenly with i.lane. */
static mbd_code block_of(const mbd_run *run) {
    const int64_t lanes = segment_of(run)->lanes, looped = run->header->lanes;
    if (lanes == 1 || lanes == looped)
        return mbd_code_of(lanes == 1 ? "i.slot" : "i.block");
    return lanes % looped ? mbd_code_of("(i.slot / %" PRId64 ")", lanes)
                          : mbd_code_of("(i.block / %" PRId64 ")", lanes / looped);
}

mbd_code mbd_run_lane(const mbd_run *run) {
    const int64_t lanes = segment_of(run)->lanes, looped = run->header->lanes;
    if (lanes == looped)
        return mbd_code_of("i.lane");
    return lanes % looped ? mbd_code_of("(int)(i.slot %% %" PRId64 ")", lanes)
                          : mbd_code_of("((int)(i.block %% %" PRId64 ") * %" PRId64 " + i.lane)",
                                        lanes / looped, looped);
}

mbd_code mbd_run_offset(const mbd_run *run) {
    const mbd_segment *segment = segment_of(run);
    if (segment->arrangement == MBD_MAPPED)
        return mbd_code_of("%s_offset((size_t)%s_slots(v), (size_t)i.slot, %s)", segment->map,
                           run->header->options.name, or_zero(affine(run, MEMBER, "")).text);
    if (!segment->word_bytes && run->field->plane == 0)
        return mbd_code_of("(size_t)i.slot");
    mbd_code sum = affine(run, OFFSET, "(size_t)");
    if (segment->arrangement != MBD_ONE)
        add_term(&sum, segment->block, mbd_code_of("(size_t)%s", block_of(run).text).text);
    if (segment->lanes > 1)
        add_term(&sum, run->field->step, mbd_code_of("(size_t)%s", mbd_run_lane(run).text).text);
    return or_zero(sum);
}

const char *mbd_stored_type(const mbd_header *header, const mbd_field *field) {
    const bool has_type = field->stored != MBD_SCALAR_F16 && field->stored != MBD_SCALAR_BF16;
    if (field->segment < 0 || !field->is_plain || !field->is_aligned || field->byteswap ||
        field->rounding != MBD_ROUND_NEAREST || header->plan->heatmap[field->blob] || !has_type ||
        (field->exponent_bits && field->overflow == MBD_OVERFLOW_SATURATE) ||
        header->plan->segments[field->segment].arrangement == MBD_MAPPED)
        return NULL;
    /* A file may hold any byte, and reading that as a bool would be undefined. */
    return field->stored == MBD_SCALAR_BOOL ? "uint8_t"
                                            : mbd_scalar_describe(field->stored)->c_name;
}

/* Whether the run is all of its node, laid out as `type name[...][lanes]` in a block. Compilers
 * optimise members of a real struct better than sums of bytes, and debuggers print them. */
static bool is_block_member(const mbd_run *run) {
    const mbd_node *node = run->node;
    if (!mbd_stored_type(run->header, run->field) || run->terms != node->rank ||
        (run->terms && strcmp(run->variables[0], "k0") != 0))
        return false;
    const mbd_segment *segment = segment_of(run);
    bool member = segment->arrangement == MBD_AOS || segment->arrangement == MBD_AOSOA;
    int64_t spacing = segment->lanes * run->field->bytes;
    for (int axis = node->rank - 1; member && axis >= 0; axis--) {
        member = node->extents[axis] == 1 || slope_of(run, axis, OFFSET) == spacing;
        spacing *= node->extents[axis];
    }
    return member;
}

mbd_code mbd_run_lvalue(const mbd_run *run) {
    const char *type = mbd_stored_type(run->header, run->field);
    const mbd_segment *segment = segment_of(run);
    if (segment->arrangement == MBD_SOA)
        return mbd_code_of("((%s *)%s)[i.slot]", type, mbd_run_segment(run).text);
    if (!is_block_member(run))
        return mbd_code_of("*(%s *)(void *)((unsigned char *)%s + %s)", type,
                           mbd_run_segment(run).text, mbd_run_offset(run).text);
    mbd_code lvalue =
        mbd_code_of("((%s_block%d *)%s)[%s].%s_%s", run->header->options.name, run->field->segment,
                    mbd_run_segment(run).text, block_of(run).text, run->node->name + 1,
                    mbd_subscripts(run->node, 0, "[k#]").text);
    if (segment->lanes > 1)
        mbd_code_add(&lvalue, "[%s]", mbd_run_lane(run).text);
    return lvalue;
}

/* The member of a block struct that begins with this field, or NULL. */
static const mbd_node *block_member_at(const mbd_header *header, int field) {
    /* Nodes are in the order of their first fields, and a struct comes before its first member. */
    int low = 0;
    for (int high = header->node_count; high - low > 1;) {
        const int middle = low + (high - low) / 2;
        *(header->nodes[middle].first <= field ? &low : &high) = middle;
    }
    const mbd_node *node = &header->nodes[low];
    mbd_run run;
    return node->first == field && mbd_run_of_node(header, node, &run) && is_block_member(&run)
               ? node
               : NULL;
}

static void emit_gap(const mbd_header *header, int64_t start, int64_t end) {
    if (start < end)
        mbd_emit(header, "    unsigned char mbd_bytes_%" PRId64 "[%" PRId64 "];\n", start,
                 end - start);
}

static void emit_block(const mbd_header *header, int number) {
    const mbd_segment *segment = &header->plan->segments[number];
    int64_t end = 0;
    for (int i = 0; i < segment->member_count; i++) {
        const mbd_node *node = block_member_at(header, segment->members[i]);
        if (!node)
            continue;
        const mbd_field *field = &header->plan->fields[node->first];
        if (end == 0)
            mbd_emit(header, "typedef struct @_block%d {\n", number);
        emit_gap(header, end, field->offset);
        /* The last underscore keeps st.mtime from becoming the macro st_mtime. */
        mbd_emit(header, "    %s %s_%s%s;\n", mbd_stored_type(header, field), node->name + 1,
                 mbd_dimensions(node, 0).text,
                 segment->lanes > 1 ? mbd_code_of("[%" PRId64 "]", segment->lanes).text : "");
        end = field->offset + mbd_node_elements(node) * segment->lanes * field->bytes;
    }
    if (end == 0)
        return;
    emit_gap(header, end, segment->block);
    /* With every gap spelled out, the right size proves every offset. */
    mbd_emit(header,
             "} @_block%d;\n"
             "MBD_ASSERT(sizeof(@_block%d) == %" PRId64 ", \"a block differs from the plan\");\n\n",
             number, number, segment->block);
}

void mbd_emit_blocks(const mbd_header *header) {
    for (int segment = 0; segment < header->plan->segment_count; segment++)
        emit_block(header, segment);
}
