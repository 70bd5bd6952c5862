/* Making a layout from a record, and finding its fields. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/options.h"
#include "layout/plan.h"

static void destroy(mbd_owner *owner) {
    mbd_layout *layout = (mbd_layout *)owner;
    free(layout->fields);
    free(layout->segments);
    free(layout->members);
    free(layout->heatmap);
    free(layout->by_path);
    free(layout->by_rule);
    free(layout->rule_starts);
    free(layout->bindings);
    free(layout->strings);
    free(layout);
}

void mbd_layout_close(mbd_layout *layout) {
    mbd_owner_release((mbd_owner *)layout);
}

const mbd_plan *mbd_layout_plan(const mbd_layout *layout) {
    return &layout->plan;
}

const char *mbd_layout_keep(mbd_layout *layout, mbd_token text) {
    char *copy = memcpy(layout->unused_strings, text.start, (size_t)text.length);
    layout->unused_strings += text.length + 1;
    return copy;
}

static mbd_status check_record(const mbd_record *record, size_t *path_bytes, mbd_error *error) {
    enum { LONGEST_PATH = 4096 };
    MBD_REQUIRE(record, error);
    if (record->leaf_count < 1 || record->leaf_count > MBD_MAX_LEAVES)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the record has %d fields, not 1 to %d",
                        record->leaf_count, MBD_MAX_LEAVES);
    MBD_REQUIRE(record->leaves, error);
    for (int i = 0; i < record->leaf_count; i++) {
        const mbd_leaf *leaf = &record->leaves[i];
        const mbd_scalar_info *type = mbd_scalar_describe(leaf->type);
        const size_t length = leaf->path ? strlen(leaf->path) : 0;
        if (!length || length > LONGEST_PATH || !type)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "field %d needs a type, and a path of 1 to %d bytes", i, LONGEST_PATH);
        if (leaf->offset < 0 || record->bytes < type->bytes ||
            leaf->offset > record->bytes - type->bytes)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "'%.200s' at byte %" PRId64 " does not fit a struct of %" PRId64,
                            leaf->path, leaf->offset, record->bytes);
        *path_bytes += length + 1;
    }
    return MBD_OK;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp((*(const mbd_field *const *)a)->path, (*(const mbd_field *const *)b)->path);
}

static mbd_status take_leaves(mbd_layout *layout, const mbd_record *record, const bool *opaque,
                              mbd_error *error) {
    for (int i = 0; i < record->leaf_count; i++) {
        const mbd_leaf *leaf = &record->leaves[i];
        layout->fields[i] = (mbd_field){.path = mbd_layout_keep(layout, mbd_token_of(leaf->path)),
                                        .type = leaf->type,
                                        .struct_offset = leaf->offset,
                                        .rule = -1,
                                        .segment = -1,
                                        .blob = -1,
                                        .stored = leaf->type,
                                        .is_opaque = opaque && opaque[i]};
        layout->by_path[i] = &layout->fields[i];
    }
    qsort(layout->by_path, (size_t)record->leaf_count, sizeof(mbd_field *), compare_paths);
    for (int i = 1; i < record->leaf_count; i++)
        if (compare_paths(&layout->by_path[i - 1], &layout->by_path[i]) == 0)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the record has two fields named '%.200s'",
                            layout->by_path[i]->path);
    return MBD_OK;
}

static mbd_status plan_layout(mbd_layout *layout, const mbd_record *record, const char *text,
                              const mbd_rule *rules, int rule_count,
                              const mbd_layout_options *options, mbd_error *error) {
    size_t string_bytes = 2 * (strlen(text) + 1);
    MBD_TRY(check_record(record, &string_bytes, error));
    const size_t count = (size_t)record->leaf_count;
    layout->fields = calloc(count, sizeof *layout->fields);
    layout->segments = calloc(count, sizeof *layout->segments);
    layout->members = calloc(count, sizeof *layout->members);
    layout->heatmap = calloc(count, sizeof *layout->heatmap);
    layout->by_path = calloc(count, sizeof(mbd_field *));
    layout->by_rule = calloc(count, sizeof *layout->by_rule);
    layout->rule_starts = calloc((size_t)rule_count + 1, sizeof *layout->rule_starts);
    layout->bindings = calloc((size_t)rule_count, sizeof *layout->bindings);
    layout->unused_strings = layout->strings = calloc(string_bytes, 1);
    if (!layout->fields || !layout->segments || !layout->members || !layout->heatmap ||
        !layout->by_path || !layout->by_rule || !layout->rule_starts || !layout->bindings ||
        !layout->strings)
        return MBD_FAIL_MEMORY(error, count * sizeof *layout->fields + string_bytes);
    layout->plan = (mbd_plan){.text = mbd_layout_keep(layout, mbd_token_of(text)),
                              .fields = layout->fields,
                              .field_count = record->leaf_count,
                              .segments = layout->segments,
                              .heatmap = layout->heatmap,
                              .struct_bytes = record->bytes};
    MBD_TRY(take_leaves(layout, record, options->opaque, error));
    MBD_TRY(mbd_choose_codes(layout, rules, rule_count, options, error));
    return mbd_place_fields(layout, rules, rule_count, error);
}

static mbd_status check_functions(const mbd_layout_options *options, mbd_error *error) {
    for (int i = 0; i < options->map_count; i++)
        if (!options->maps || !options->maps[i].name || !options->maps[i].bytes ||
            !options->maps[i].offset)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "map %d needs a name and both functions", i);
    for (int i = 0; i < options->codec_count; i++)
        if (!options->codecs || !options->codecs[i].name || !options->codecs[i].store ||
            !options->codecs[i].load)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "codec %d needs a name and both functions",
                            i);
    return MBD_OK;
}

/* Hands over a layout, or closes it after a failure. */
static mbd_status deliver(mbd_status status, mbd_layout *made, mbd_layout **layout) {
    if (status == MBD_OK)
        *layout = made;
    else
        mbd_layout_close(made);
    return status;
}

mbd_status mbd_layout_create(const mbd_record *record, const char *text,
                             const mbd_layout_options *options, mbd_layout **layout,
                             mbd_error *error) {
    MBD_REQUIRE(layout, error);
    *layout = NULL;
    MBD_REQUIRE(text, error);
    mbd_layout_options settings = MBD_LAYOUT_OPTIONS_INIT;
    MBD_READ_OPTIONS(settings, options, error);
    MBD_TRY(check_functions(&settings, error));
    mbd_layout *made = calloc(1, sizeof *made);
    if (!made)
        return MBD_FAIL_MEMORY(error, sizeof *made);
    mbd_owner_init(&made->owner, destroy);
    mbd_rule *rules = NULL;
    int rule_count = 0;
    mbd_status status = mbd_parse_rules(text, &rules, &rule_count, error);
    if (status == MBD_OK)
        status = plan_layout(made, record, text, rules, rule_count, &settings, error);
    free(rules);
    return deliver(status, made, layout);
}

static int compare_struct_offsets(const void *a, const void *b, void *context) {
    const mbd_field *fields = context;
    const int64_t first = fields[*(const int *)a].struct_offset;
    const int64_t second = fields[*(const int *)b].struct_offset;
    return (first > second) - (first < second);
}

/* Moves the fields of a packed aos to where the compiler put them. */
static mbd_status follow_struct(mbd_layout *layout, mbd_error *error) {
    layout->plan.text = "";
    layout->is_struct = true;
    layout->segments->block = layout->plan.struct_bytes;
    qsort_r(layout->members, (size_t)layout->plan.field_count, sizeof *layout->members,
            compare_struct_offsets, layout->fields);
    const mbd_field *previous = NULL;
    for (int i = 0; i < layout->plan.field_count; i++) {
        mbd_field *field = &layout->fields[layout->members[i]];
        field->member = i;
        field->offset = field->struct_offset;
        field->is_aligned = (field->offset | layout->plan.struct_bytes) % field->bytes == 0;
        if (previous && previous->offset + previous->bytes > field->offset)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "the fields '%.200s' and '%.200s' overlap",
                            previous->path, field->path);
        previous = field;
    }
    return MBD_OK;
}

mbd_status mbd_layout_of_struct(const mbd_record *record, mbd_layout **layout, mbd_error *error) {
    MBD_REQUIRE(layout, error);
    *layout = NULL;
    mbd_layout *made = NULL;
    MBD_TRY(mbd_layout_create(record, "* aos packed", NULL, &made, error));
    return deliver(follow_struct(made, error), made, layout);
}

/* Whether `typed` is the start of the path with subscripts left out or empty, as in hits.time and
 * hits[].time. If so, the hint has [*] for those. */
static bool hint_at_stars(mbd_hint *hint, const char *path) {
    char starred[sizeof hint->text / 2];
    size_t length = 0;
    const char *typed = hint->typed.start, *end = typed + hint->typed.length;
    while (typed < end && length + sizeof "[*]" <= sizeof starred) {
        const bool is_empty = end - typed >= 2 && typed[0] == '[' && typed[1] == ']';
        if (*path == '[' && strchr(path, ']') && (is_empty || *typed == '.')) {
            length = (size_t)(stpcpy(starred + length, "[*]") - starred);
            typed += is_empty ? 2 : 0;
            path = strchr(path, ']') + 1;
        } else if (*typed++ == *path) {
            starred[length++] = *path++;
        } else {
            return false;
        }
    }
    if (typed < end || !strchr(".[", *path))
        return false;
    (void)snprintf(hint->text, sizeof hint->text, "; did you mean '%.*s'?", (int)length, starred);
    return true;
}

mbd_hint mbd_nearest_path(const mbd_plan *plan, mbd_token typed) {
    mbd_hint hint = {.typed = typed};
    for (int i = 0; i < plan->field_count && !hint_at_stars(&hint, plan->fields[i].path); i++) {
        const mbd_token path = mbd_token_of(plan->fields[i].path);
        for (int end = 1; end <= path.length; end++)
            if (strchr(".[", path.start[end]))
                mbd_hint_offer(&hint, (mbd_token){path.start, end});
    }
    return hint;
}

const mbd_field *mbd_layout_field(const mbd_layout *layout, const char *path) {
    const mbd_field *wanted = &(mbd_field){.path = path};
    const mbd_field **found = bsearch(&wanted, layout->by_path, (size_t)layout->plan.field_count,
                                      sizeof(mbd_field *), compare_paths);
    return found ? *found : NULL;
}

mbd_status mbd_layout_find(const mbd_layout *layout, const char *path, int *field,
                           mbd_error *error) {
    MBD_REQUIRE(layout, error);
    MBD_REQUIRE(path, error);
    MBD_REQUIRE(field, error);
    const mbd_field *found = mbd_layout_field(layout, path);
    if (found) {
        *field = (int)(found - layout->fields);
        return MBD_OK;
    }
    mbd_hint hint = {.typed = mbd_token_of(path)};
    for (int i = 0; i < layout->plan.field_count; i++)
        mbd_hint_offer(&hint, mbd_token_of(layout->fields[i].path));
    return MBD_FAIL(error, MBD_ERROR_NOT_FOUND, "the record has no field '%.200s'%s", path,
                    hint.text);
}

mbd_status mbd_check_field(const mbd_layout *layout, int field, mbd_error *error) {
    if (field < 0 || field >= layout->plan.field_count)
        return MBD_FAIL(error, MBD_ERROR_INDEX, "there is no field %d among %d", field,
                        layout->plan.field_count);
    return MBD_OK;
}

mbd_status mbd_check_range(int64_t first, int64_t count, int64_t slots, mbd_error *error) {
    if (first < 0 || count < 0 || slots < count || first > slots - count)
        return MBD_FAIL(error, MBD_ERROR_INDEX,
                        "%" PRId64 " records from %" PRId64 " on do not lie among %" PRId64, count,
                        first, slots);
    return MBD_OK;
}
