/* The command layout plan. */
#include "io/json.h"
#include "io/print.h"
#include "layout_job.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_OFFSETS = 1 << 24, LEAST_FOLDED = 5 /* lines that are shown as one */ };

static bool in_stream(const mbd_plan *plan, const mbd_field *field) {
    return field->segment >= 0 && plan->segments[field->segment].word_bytes;
}

static phrase arrangement_of(const mbd_plan *plan, const mbd_field *field) {
    static const char *const names[] = {
        [MBD_AOS] = "aos", [MBD_SOA] = "soa",    [MBD_AOSOA] = "aosoa",
        [MBD_ONE] = "one", [MBD_MAPPED] = "map", [MBD_NULL] = "null"};
    const mbd_segment *segment = field->segment < 0 ? NULL : &plan->segments[field->segment];
    phrase words = {0};
    phrase_add(&words, "%s", names[segment ? segment->arrangement : MBD_NULL]);
    if (segment && segment->arrangement == MBD_AOSOA)
        phrase_add(&words, "=%" PRId64, segment->lanes);
    return words;
}

static json_t *json_of_offsets(const layout_job *task, int field, int unit_bits) {
    if (task->plan->fields[field].segment < 0)
        return json_null();
    json_t *offsets = json_array();
    for (int64_t record = 0; record < task->records; record++)
        offsets =
            json_appended(offsets, json_integer(layout_bit_of(task, field, record) / unit_bits));
    return offsets;
}

static json_t *json_of_field(const layout_job *task, int index) {
    const mbd_field *field = &task->plan->fields[index];
    const bool with_offsets = task->work->given[OPTION_EACH_OFFSET].text != NULL;
    // clang-format off
    json_t *described = json_pack("{s:o, s:s, s:I, s:s, s:s, s:i, s:o}",
        "name", json_of_name(field->path),
        "type", mbd_scalar_describe(field->type)->name,
        "struct_offset", (json_int_t)field->struct_offset,
        "arrangement", arrangement_of(task->plan, field).text,
        "stored", layout_encoding(task->plan, field).text,
        "bits", field->segment < 0 ? 0 : field->bits,
        "blob", field->segment < 0 ? json_null() : json_integer(field->blob));
    // clang-format on
    if (with_offsets)
        described = json_with(described, "offsets", json_of_offsets(task, index, 8));
    if (with_offsets && in_stream(task->plan, field))
        described = json_with(described, "bit_offsets", json_of_offsets(task, index, 1));
    return described;
}

static json_t *json_of_plan(const layout_job *task) {
    json_t *fields = json_array();
    for (int field = 0; field < task->plan->field_count; field++)
        fields = json_appended(fields, json_of_field(task, field));
    // clang-format off
    return json_pack("{s:o, s:I, s:o, s:I, s:I, s:I, s:o, s:o}",
                     "struct", json_of_name(task->declaration->type),
                     "struct_bytes", (json_int_t)task->plan->struct_bytes,
                     "layout", json_of_name(task->plan->text),
                     "count", (json_int_t)task->records,
                     "slots", (json_int_t)task->slots,
                     "bytes", (json_int_t)task->bytes,
                     "blobs", json_of_shape(task->plan->blob_count, task->blob_bytes),
                     "fields", fields);
    // clang-format on
}

/* A bit field's offset is BYTE:BIT. */
static void print_offsets(const layout_job *task, int field, int64_t shown) {
    for (int64_t record = 0; record < shown; record++) {
        const int64_t bit = layout_bit_of(task, field, record);
        printf(" %" PRId64, bit / 8);
        if (in_stream(task->plan, &task->plan->fields[field]))
            printf(":%d", (int)(bit % 8));
    }
    fputs(shown < task->records ? " ..." : "", stdout);
}

/* "3" or "3..7". */
static phrase range_text(int64_t first, int64_t last) {
    phrase range = {0};
    phrase_add(&range, "%" PRId64, first);
    if (last != first)
        phrase_add(&range, "..%" PRId64, last);
    return range;
}

static void print_blobs(const layout_job *task) {
    const int count = task->plan->blob_count;
    printf("\n%-12s  bytes\n", "blob");
    for (int first = 0, end = 0; first < count; first = end) {
        for (end = first; end < count && task->blob_bytes[end] == task->blob_bytes[first];)
            end++;
        end = end - first < LEAST_FOLDED ? first + 1 : end;
        printf("%-12s  %" PRId64 "%s\n", range_text(first, end - 1).text, task->blob_bytes[first],
               end - first > 1 ? " each" : "");
    }
}

/* One field, or elements of an array that fall under one rule. */
typedef struct row {
    int first, end;
    phrase name, in_struct, stored, blobs;
} row;

static row row_from(const layout_job *task, int first) {
    const mbd_plan *plan = task->plan;
    const mbd_field *field = &plan->fields[first];
    const char *subscript = strrchr(field->path, '[');
    const bool folds =
        subscript && !strchr(subscript, '.') && !task->work->given[OPTION_EACH_OFFSET].text;
    const int stem = folds ? (int)(subscript + 1 - field->path) : 0;
    int end = first + 1;
    while (folds && end < plan->field_count && plan->fields[end].rule == field->rule &&
           strncmp(plan->fields[end].path, field->path, (size_t)stem) == 0)
        end++;
    end = end - first < LEAST_FOLDED ? first + 1 : end;
    const mbd_field *last = &plan->fields[end - 1];
    phrase name = {0};
    if (last == field)
        phrase_add(&name, "%s", field->path);
    else
        phrase_add(&name, "%.*s..%s", (int)strlen(field->path) - 1, field->path, last->path + stem);
    return (row){first,
                 end,
                 layout_name(name.text),
                 range_text(field->struct_offset,
                            last->struct_offset + mbd_scalar_describe(last->type)->bytes - 1),
                 layout_encoding(plan, field),
                 range_text(field->blob, last->blob)};
}

static void widen(int *width, const phrase *text) {
    const int length = (int)strlen(text->text);
    *width = length > *width ? length : *width;
}

static void print_fields(const layout_job *task) {
    const mbd_plan *plan = task->plan;
    const row heading = {0, 0, {"field"}, {"in struct"}, {"stored"}, {"blob"}};
    int names = 0, places = 0, encodings = 0, blobs = 0;
    for (row line = heading;; line = row_from(task, line.end)) {
        widen(&names, &line.name);
        widen(&places, &line.in_struct);
        widen(&encodings, &line.stored);
        widen(&blobs, &line.blobs);
        if (line.end == plan->field_count)
            break;
    }
    const bool all = task->work->given[OPTION_EACH_OFFSET].text || task->records < 4;
    printf("\n%-*s  type  %-*s  %-*s  %-9s  %-*s  offsets\n", names, heading.name.text, places,
           heading.in_struct.text, encodings, heading.stored.text, "in", blobs, heading.blobs.text);
    for (row line = heading; line.end < plan->field_count;) {
        line = row_from(task, line.end);
        const mbd_field *field = &plan->fields[line.first];
        printf("%-*s  %-4s  %-*s  %-*s  ", names, line.name.text,
               mbd_scalar_describe(field->type)->name, places, line.in_struct.text, encodings,
               line.stored.text);
        if (field->segment >= 0) {
            printf("%-9s  %-*s ", arrangement_of(plan, field).text, blobs, line.blobs.text);
            print_offsets(task, line.first, all ? task->records : 4);
        }
        puts(field->segment >= 0 ? "" : "null");
    }
}

static void print_plan(const layout_job *task) {
    const mbd_plan *plan = task->plan;
    printf("%" PRId64 " record%s of %s in %d blob%s, %s", task->records, plural(task->records),
           layout_name(task->declaration->type).text, plan->blob_count, plural(plan->blob_count),
           size_text(task->bytes).text);
    if (task->records)
        printf(": %.4g B each, where the struct has %" PRId64,
               (double)task->bytes / (double)task->records, plan->struct_bytes);
    putchar('\n');
    print_blobs(task);
    print_fields(task);
}

static bool show_plan(layout_job *task) {
    if (!layout_plan(task, task->work->given[OPTION_LAYOUT].text) || !layout_measure(task, 1))
        return false;
    if (task->work->given[OPTION_EACH_OFFSET].text &&
        task->records > MOST_OFFSETS / task->plan->field_count)
        return FAIL("--offsets lists at most %d, which is %d records of this struct", MOST_OFFSETS,
                    MOST_OFFSETS / task->plan->field_count);
    if (task->work->given[OPTION_JSON].text)
        return json_print(stdout, json_of_plan(task));
    print_plan(task);
    return true;
}

bool run_layout_plan(job *work) {
    return layout_run(work, show_plan);
}
