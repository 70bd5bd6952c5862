/* --set, --scatter and --get: SYMBOL[+BYTES][:TYPE[:COUNT]][=FILE] */
#include "dpu_job.h"
#include "io/number.h"
#include "io/print.h"
#include "io/text_file.h"
#include "progress.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

static const char *option_of(const dpu_place *place) {
    return option_specs[place->option].name;
}

static int64_t value_bytes(const dpu_place *place) {
    return mbd_format_row_bytes(place->format, 1);
}

/* Ends `text` at the first `mark`, and gives what follows that, or NULL. */
static char *cut(char *text, char mark) {
    char *at = text ? strchr(text, mark) : NULL;
    if (at)
        *at++ = '\0';
    return at;
}

static bool read_number(const char *text, int64_t least, int64_t *number) {
    return !text || (!number_parse(span_of(text), MBD_I64, number) && *number >= least);
}

static bool parse_place(const job *work, const char *typed, dpu_place *place) {
    const char *command = work->command->name;
    place->name = place->text = strdup(typed);
    if (!place->text)
        return FAIL("out of memory");
    place->file = cut(place->text, '=');
    char *type = cut(place->text, ':');
    const char *count = cut(type, ':'), *offset = cut(place->text, '+');
    const bool gets = place->option == OPTION_DPU_GET;
    if (!*place->name || (place->file ? !*place->file : !gets) || (count && !gets) ||
        !read_number(offset, 0, &place->offset) || !read_number(count, 1, &place->count))
        return FAIL_USAGE(command, "%s takes SYMBOL[+BYTES]%s, not '%s'", option_of(place),
                          gets ? "[:TYPE[:COUNT]][=OUT]" : "[:TYPE]=VALUES", typed);
    place->raw = type && strcmp(type, "raw") == 0;
    if (place->raw)
        place->format = MBD_U8;
    else if (type && (mbd_format_parse(type, &place->format, NULL) != MBD_OK ||
                      !mbd_format_describe(place->format)->plain))
        return FAIL_USAGE(
            command, "the type in '%s' is neither raw nor a format such as i8, u32 or f32", typed);
    /* A .npy file has a type of its own. */
    const char *suffix = gets ? NULL : strrchr(place->file, '.');
    if (!type && !(suffix && strcmp(suffix, ".npy") == 0))
        place->format = MBD_I32;
    return true;
}

bool dpu_parse_places(dpu_job *dpu) {
    static const option_id options[] = {OPTION_DPU_SET, OPTION_DPU_SCATTER, OPTION_DPU_GET};
    dpu->places = resize(NULL, MOST_REPEATS + COUNT_OF(options), sizeof *dpu->places);
    if (!dpu->places)
        return false;
    for (size_t i = 0; i < COUNT_OF(options); i++)
        FOR_EACH_VALUE (value, dpu->work, options[i]) {
            dpu_place *place = &dpu->places[dpu->place_count++];
            *place = (dpu_place){.option = options[i]};
            if (!parse_place(dpu->work, value->text, place))
                return false;
        }
    return true;
}

static int64_t room_of(const dpu_place *place) {
    return place->symbol->bytes > place->offset ? place->symbol->bytes - place->offset : 0;
}

static bool check_fit(const dpu_place *place) {
    if (place->count <= room_of(place) / value_bytes(place))
        return true;
    return FAIL("%s %s: %" PRId64 " value%s of %s from byte %" PRId64 " cannot fit its %" PRIu32
                " bytes",
                option_of(place), place->name, place->count, plural(place->count),
                mbd_format_name(place->format), place->offset, place->symbol->bytes);
}

bool dpu_find_places(dpu_job *dpu) {
    mbd_error *error = &dpu->work->error;
    for (dpu_place *place = dpu->places; place < dpu->places + dpu->place_count; place++) {
        if (!succeeded(mbd_dpu_program_find(dpu->program, place->name, &place->symbol, error),
                       error))
            return false;
        if (place->symbol->space != MBD_DPU_WRAM && place->symbol->space != MBD_DPU_MRAM)
            return FAIL("%s %s: that is no data in WRAM or MRAM", option_of(place), place->name);
        if (place->option != OPTION_DPU_GET)
            continue;
        /* Rounding up lets a symbol that ends inside a value be refused, not cut short. */
        if (!place->count)
            place->count = room_of(place) ? (room_of(place) - 1) / value_bytes(place) + 1 : 1;
        if (!check_fit(place))
            return false;
    }
    return true;
}

uint8_t *dpu_place_memory(const dpu_job *dpu, const dpu_place *place, int index) {
    return mbd_dpu_model_memory(dpu->model, index, place->symbol->space) + place->symbol->address +
           place->offset;
}

static double transfer_seconds(const dpu_job *dpu, const dpu_place *place, mbd_dpu_transfer kind) {
    return mbd_dpu_transfer_seconds(kind, dpu->dpus, place->count * value_bytes(place));
}

/* ---- In ---- */

static bool read_raw(const dpu_place *place, int64_t most, input *bytes) {
    const bool is_stdin = strcmp(place->file, "-") == 0;
    FILE *file = is_stdin ? stdin : fopen(place->file, "rb");
    if (!file)
        return FAIL("cannot read %s: %s", place->file, strerror(errno));
    *bytes = (input){.name = place->file, .format = MBD_U8};
    bool done = true;
    for (int64_t room = 1 << 16; done && !feof(file); room *= 2) {
        uint8_t *grown = resize(bytes->values, room, 1);
        done = grown != NULL;
        if (!done)
            break;
        bytes->values = grown;
        bytes->count +=
            (int64_t)fread(grown + bytes->count, 1, (size_t)(room - bytes->count), file);
        if (ferror(file))
            done = FAIL("cannot read %s: %s", place->file, strerror(errno));
        else if (bytes->count > most)
            done = FAIL("%s is longer than the %" PRId64 " bytes that fit %s", place->file, most,
                        place->name);
    }
    if (!is_stdin)
        fclose(file);
    return done;
}

static bool read_values(const dpu_place *place, int parts, input *values) {
    if (place->raw)
        return read_raw(place, room_of(place) * parts, values);
    mbd_format widest = MBD_FORMAT_AUTO;
    if (place->format)
        widest = mbd_format_describe(place->format)->kind == MBD_KIND_INTEGER ? MBD_I64 : MBD_F64;
    if (!input_read(values, option_of(place), place->file, widest, INT64_MAX))
        return false;
    return place->format || !values->starts ||
           FAIL("%s holds text, not an array: give its type, as in %s:i32", place->file,
                place->name);
}

static bool write_values(dpu_job *dpu, dpu_place *place, input *values) {
    const bool scatters = place->option == OPTION_DPU_SCATTER;
    const int parts = scatters ? dpu->dpus : 1;
    if (!read_values(place, parts, values))
        return false;
    if (!values->count)
        return FAIL("%s %s: %s holds no values", option_of(place), place->name, values->name);
    if (values->count % parts)
        return FAIL("%s %s: %" PRId64 " values cannot be shared among %d DPU%s", option_of(place),
                    place->name, values->count, dpu->dpus, plural(dpu->dpus));
    place->format = place->format ? place->format : values->format;
    place->count = values->count / parts;
    mbd_error *error = &dpu->work->error;
    if (!check_fit(place) ||
        !succeeded(mbd_dpu_model_check_room(dpu->model, place->count * value_bytes(place), error),
                   error))
        return false;
    const int64_t stride = scatters ? mbd_format_row_bytes(values->format, place->count) : 0;
    for (int i = 0; i < dpu->dpus; i++)
        if (mbd_cast(values->format, (uint8_t *)values->values + i * stride, place->format,
                     dpu_place_memory(dpu, place, i), place->count, error) != MBD_OK)
            return FAIL("%s %s: %s", option_of(place), place->name, error->message);
    dpu->seconds_in += transfer_seconds(dpu, place, scatters ? MBD_DPU_TO_DPUS : MBD_DPU_BROADCAST);
    return true;
}

bool dpu_write_inputs(dpu_job *dpu) {
    bool done = true;
    for (dpu_place *place = dpu->places; done && place < dpu->places + dpu->place_count; place++) {
        input values = {0};
        done = place->option == OPTION_DPU_GET || write_values(dpu, place, &values);
        input_free(&values);
    }
    return done;
}

/* ---- Out ---- */

typedef struct output {
    const dpu_job *dpu;
    const dpu_place *place;
} output;

static bool put_bytes(FILE *out, const void *subject) {
    const output *what = subject;
    for (int i = 0; i < what->dpu->dpus; i++)
        fwrite(dpu_place_memory(what->dpu, what->place, i), 1, (size_t)what->place->count, out);
    return true;
}

/* With --dpus there is an axis for them, even for one. */
static bool save_array(dpu_job *dpu, const dpu_place *place) {
    mbd_error *error = &dpu->work->error;
    const int rank = dpu->work->given[OPTION_DPU_COPIES].text ? 2 : 1;
    const int64_t shape[] = {dpu->dpus, place->count};
    mbd_save_options options = MBD_SAVE_OPTIONS_INIT;
    options.tensor = place->name;
    mbd_array_writer *writer = NULL;
    signals_hold();
    mbd_status status = mbd_array_writer_open(place->file, place->format, rank, shape + 2 - rank,
                                              &options, &writer, error);
    for (int i = 0; status == MBD_OK && i < dpu->dpus; i++)
        status = mbd_array_writer_add(writer, dpu_place_memory(dpu, place, i), place->count, error);
    if (status == MBD_OK)
        status = mbd_array_writer_finish(writer, error);
    else
        mbd_array_writer_discard(writer);
    signals_release();
    return succeeded(status, error);
}

bool dpu_save_outputs(dpu_job *dpu) {
    for (const dpu_place *place = dpu->places; place < dpu->places + dpu->place_count; place++) {
        if (place->option != OPTION_DPU_GET)
            continue;
        dpu->seconds_out += transfer_seconds(dpu, place, MBD_DPU_FROM_DPUS);
        if (place->file &&
            !(place->raw ? text_file_write(place->file, put_bytes, &(output){dpu, place})
                         : save_array(dpu, place)))
            return false;
    }
    return true;
}
