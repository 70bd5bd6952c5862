/* The command layout plan. */
#include "io/json.h"
#include "io/print.h"
#include "layout_job.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_OFFSETS = 1 << 24 };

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
    json_t *described = json_pack("{s:o, s:s, s:s, s:s, s:i, s:o}",
        "name", json_of_name(field->path),
        "type", mbd_scalar_describe(field->type)->name,
        "arrangement", arrangement_of(task->plan, field).text,
        "stored", layout_encoding(task->plan, field).text,
        "bits", field->segment < 0 ? 0 : field->bits,
        "blob", field->segment < 0 ? json_null() : json_integer(field->blob));
    // clang-format on
    if (with_offsets &&
        (json_object_set_new(described, "offsets", json_of_offsets(task, index, 8)) != 0 ||
         (in_stream(task->plan, field) &&
          json_object_set_new(described, "bit_offsets", json_of_offsets(task, index, 1)) != 0))) {
        json_decref(described);
        return NULL;
    }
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

static void print_plan(const layout_job *task) {
    const mbd_plan *plan = task->plan;
    printf("%" PRId64 " record%s of %s in %d blob%s, %s", task->records, plural(task->records),
           task->declaration->type, plan->blob_count, plural(plan->blob_count),
           size_text(task->bytes).text);
    if (task->records)
        printf(": %.4g B each, where the struct has %" PRId64,
               (double)task->bytes / (double)task->records, plan->struct_bytes);
    fputs("\n\nblob  bytes\n", stdout);
    for (int blob = 0; blob < plan->blob_count; blob++)
        printf("%4d  %" PRId64 "\n", blob, task->blob_bytes[blob]);

    int names = (int)strlen("field"), encodings = (int)strlen("stored");
    for (const mbd_field *field = plan->fields; field < plan->fields + plan->field_count; field++) {
        const int name = (int)strlen(field->path);
        const int encoding = (int)strlen(layout_encoding(plan, field).text);
        names = name > names ? name : names;
        encodings = encoding > encodings ? encoding : encodings;
    }
    const bool all = task->work->given[OPTION_EACH_OFFSET].text || task->records < 4;
    printf("\n%-*s  type  %-*s  %-9s  blob  offsets\n", names, "field", encodings, "stored", "in");
    for (int i = 0; i < plan->field_count; i++) {
        const mbd_field *field = &plan->fields[i];
        printf("%-*s  %-4s  %-*s  ", names, field->path, mbd_scalar_describe(field->type)->name,
               encodings, layout_encoding(plan, field).text);
        if (field->segment >= 0) {
            printf("%-9s  %4d ", arrangement_of(plan, field).text, field->blob);
            print_offsets(task, i, all ? task->records : 4);
        }
        puts(field->segment >= 0 ? "" : "null");
    }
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
