#include "layout_job.h"

#include "io/number.h"
#include "paths.h"

#include <errno.h>
#include <stdlib.h>

static bool parse_extents(const job *work, mbd_extents *extents) {
    const char *list = work->given[OPTION_EXTENTS].text;
    extents->rank = 0;
    if (strcmp(list, "none") == 0)
        return true;
    for (const char *at = list; extents->rank < MBD_MAX_RANK; at++) {
        at += strspn(at, " ");
        const span word = {at, strcspn(at, ",x ")};
        int64_t *extent = &extents->extent[extents->rank++];
        at += word.length + strspn(at + word.length, " ");
        if (span_equals(word, "n"))
            *extent = MBD_DYNAMIC;
        else if (number_parse(word, MBD_I64, extent) || *extent < 0)
            break;
        if (!*at)
            return true;
        if (!strchr(",x", *at))
            break;
    }
    return FAIL_USAGE(work->command->name,
                      "--extents is a list of up to %d lengths, such as 64,64 or n,3, not '%s'",
                      MBD_MAX_RANK, list);
}

static bool read_options(layout_job *task) {
    const option_value *given = task->work->given;
    const char *command = task->work->command->name, *index = given[OPTION_INDEX_TYPE].text;
    mbd_extents *extents = &task->options.extents;
    extents->order = (mbd_index_order)given[OPTION_ORDER].integer;
    if (given[OPTION_RECORDS].text)
        extents->extent[0] = given[OPTION_RECORDS].integer;
    mbd_scalar *type = &task->options.index_type;
    if (index && strcmp(index, "size_t") != 0 &&
        (!mbd_scalar_from_name(index, type) || *type == MBD_SCALAR_BOOL ||
         mbd_scalar_describe(*type)->exponent_bits))
        return FAIL_USAGE(command, "--index is an integer type such as int or u32, not '%s'",
                          index);
    return !given[OPTION_EXTENTS].text || parse_extents(task->work, extents);
}

static size_t add_flags(const char **flags, size_t count, const job *work, option_id id) {
    for (const option_value *value = &work->given[id]; value && value->text; value = value->next) {
        flags[count++] = option_specs[id].letter;
        flags[count++] = value->text;
    }
    return count;
}

static bool read_struct(layout_job *task) {
    job *work = task->work;
    const char *flags[2 * (MOST_REPEATS + 2) + 1] = {0};
    add_flags(flags, add_flags(flags, 0, work, OPTION_INCLUDE_DIR), work, OPTION_DEFINE);
    if (!succeeded(mbd_declaration_read(work->given[OPTION_HEADER].text,
                                        work->given[OPTION_STRUCT].text, flags, &task->declaration,
                                        &work->error),
                   &work->error))
        return false;
    const char *name = work->given[OPTION_VIEW_NAME].text;
    phrase_add(&task->name, "%s%s", name ? name : task->declaration->root.name,
               name ? "" : "_view");
    task->options.name = task->name.text;
    return true;
}

bool layout_run(job *work, bool (*run)(layout_job *)) {
    layout_job task = {.work = work, .options = MBD_GENERATE_OPTIONS_INIT};
    const bool done = read_options(&task) && read_struct(&task) && run(&task);
    free(task.blob_bytes);
    free(task.segment_starts);
    mbd_layout_close(task.layout);
    mbd_declaration_free(task.declaration);
    return done;
}

bool layout_plan(layout_job *task, const char *text) {
    job *work = task->work;
    if (!succeeded(mbd_declaration_layout(task->declaration, text, &task->layout, &work->error),
                   &work->error))
        return false;
    task->plan = mbd_layout_plan(task->layout);
    if (task->plan->warning)
        report("note: %s", task->plan->warning);
    return true;
}

bool layout_measure(layout_job *task, int64_t records) {
    job *work = task->work;
    mbd_extents *extents = &task->options.extents;
    if (!work->given[OPTION_RECORDS].text && !work->given[OPTION_EXTENTS].text)
        extents->extent[0] = records;
    for (int axis = 0; axis < extents->rank; axis++)
        if (extents->extent[axis] == MBD_DYNAMIC)
            return FAIL_USAGE(work->command->name, "%s needs a number for each of --extents",
                              work->command->name);
    task->blob_bytes = resize(NULL, task->plan->blob_count + 1, sizeof *task->blob_bytes);
    task->segment_starts = resize(NULL, task->plan->segment_count + 1, sizeof(int64_t));
    if (!task->blob_bytes || !task->segment_starts ||
        !succeeded(mbd_extents_slots(extents, MBD_SCALAR_I64, &task->slots, &work->error),
                   &work->error) ||
        !succeeded(mbd_layout_measure(task->layout, task->slots, task->blob_bytes,
                                      task->segment_starts, &work->error),
                   &work->error))
        return false;
    task->records = task->slots != 0;
    for (int axis = 0; axis < extents->rank; axis++)
        task->records *= extents->extent[axis];
    for (int blob = 0; blob < task->plan->blob_count; blob++)
        if (__builtin_add_overflow(task->bytes, task->blob_bytes[blob], &task->bytes))
            return FAIL("the blobs would take over 2^63 bytes");
    return true;
}

int64_t layout_bit_of(const layout_job *task, int field, int64_t record) {
    const mbd_extents *extents = &task->options.extents;
    int64_t index[MBD_MAX_RANK] = {0};
    for (int axis = extents->rank - 1; axis >= 0; axis--) {
        index[axis] = record % extents->extent[axis];
        record /= extents->extent[axis];
    }
    return 8 * task->segment_starts[task->plan->fields[field].segment] +
           mbd_layout_bit_in_segment(task->layout, field, mbd_extents_slot(extents, index));
}

phrase layout_name(const char *name) {
    phrase shown;
    mbd_printable(shown.text, sizeof shown.text, name, strlen(name));
    return shown;
}

phrase layout_encoding(const mbd_plan *plan, const mbd_field *field) {
    phrase words = {0};
    if (field->segment < 0)
        phrase_add(&words, "nothing");
    else if (field->is_opaque)
        phrase_add(&words, "opaque");
    else if (field->is_plain)
        phrase_add(&words, "%s", mbd_scalar_describe(field->stored)->name);
    else if (field->exponent_bits)
        phrase_add(&words, "e%dm%d", field->exponent_bits, field->mantissa_bits);
    else
        phrase_add(&words, "%d bit%s", field->bits, field->bits == 1 ? "" : "s");
    if (field->segment >= 0 && !plan->segments[field->segment].word_bytes)
        phrase_add(&words, "%s%s", field->plane != 1 ? " bytesplit" : "",
                   field->byteswap ? " byteswap" : "");
    return words;
}

bool layout_check_output(const layout_job *task, option_id output) {
    const char *path = task->work->given[output].text;
    for (size_t i = 0; path && i < task->declaration->file_count; i++)
        if (same_file(path, task->declaration->files[i]))
            return FAIL("%s %s would overwrite the input %s: choose another name",
                        option_specs[output].name, path, task->declaration->files[i]);
    return !path || check_writable(path);
}
