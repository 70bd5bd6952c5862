#include "devices.h"
#include "io/print.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { LABEL_COLUMN = 17, WIDEST_NAME_COLUMN = 72, LONGEST_METADATA = 100 };

PRINTF_LIKE(2) static void print_fact(const char *label, const char *format, ...) {
    phrase fact;
    va_list values;
    va_start(values, format);
    (void)vsnprintf(fact.text, sizeof fact.text, format, values);
    va_end(values);
    printf("%-*s", LABEL_COLUMN, label);
    print_wrapped(stdout, LABEL_COLUMN, fact.text);
}

/* The libclang that reads headers, or what to install. */
static phrase header_parser(void) {
    const char *version = NULL;
    mbd_error error;
    phrase line = {0};
    phrase_add(&line, "%s",
               mbd_declaration_parser(&version, &error) == MBD_OK ? version : error.message);
    return line;
}

static json_t *json_of_machine(const mbd_machine *machine) {
    json_t *kernels = json_array();
    mbd_variant variant;
    for (size_t i = 0; mbd_variant_at(i, &variant); i++)
        kernels = json_appended(kernels, json_pack("{s:s, s:s, s:b}", "isa", variant.isa, "format",
                                                   mbd_format_name(variant.format), "available",
                                                   variant.available));
    json_t *formats = json_array();
    for (mbd_format format = MBD_FORMAT_AUTO + 1; format < MBD_FORMAT_END; format++)
        formats =
            json_appended(formats, json_pack("{s:s, s:b}", "name", mbd_format_name(format),
                                             "writable", mbd_format_describe(format)->writable));
    const char *libclang = NULL;
    (void)mbd_declaration_parser(&libclang, NULL);
    // clang-format off
    return json_pack("{s:s, s:o, s:o, s:i, s:I, s:o, s:o, s:s, s:s, s:s?, s:s, s:i, s:o, s:o, s:o}",
                     "version", mbd_version(),
                     "compiler", json_of_name(machine->compiler),
                     "cpu", json_of_name(machine->cpu),
                     "cpus", machine->cpus,
                     "memory_bytes", (json_int_t)machine->memory_bytes,
                     "cache_bytes", json_of_shape(3, machine->cache_bytes),
                     "huge_pages", json_of_name(machine->huge_pages),
                     "disk_reads", machine->disk_reads,
                     "missing", machine->missing,
                     "libclang", libclang,
                     "isa", mbd_isa(),
                     "threads", mbd_threads(),
                     "kernels", kernels,
                     "devices", json_of_devices(),
                     "formats", formats);
    // clang-format on
}

/* A line for each instruction set, with the formats that have kernels of their own. */
static void print_kernels(void) {
    mbd_variant first;
    for (size_t i = 0; mbd_variant_at(i, &first); i++) {
        phrase formats = {0};
        mbd_variant other;
        bool listed = false;
        for (size_t j = 0; !listed && mbd_variant_at(j, &other); j++)
            if (strcmp(other.isa, first.isa) == 0) {
                listed = j < i;
                phrase_add(&formats, " %s", mbd_format_name(other.format));
            }
        if (!listed)
            print_fact(i ? "" : "kernels", "%s%s:%s", first.isa,
                       first.available ? "" : " (not on this CPU)", formats.text);
    }
}

static void print_devices(void) {
    json_t *devices = json_of_devices();
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        const char *absence = json_string_value(json_object_get(device, "unavailable"));
        const char *label = json_string_value(json_object_get(device, "label"));
        const int64_t bytes = json_integer_value(json_object_get(device, "memory_bytes"));
        phrase fact = {0};
        phrase_add(&fact, "%s: %s", json_string_value(json_object_get(device, "name")),
                   absence ? absence : json_string_value(json_object_get(device, "model")));
        if (bytes)
            phrase_add(&fact, ", %s", size_text(bytes).text);
        if (label)
            phrase_add(&fact, " (%s)", label);
        print_fact(i ? "" : "devices", "%s", fact.text);
    }
    json_decref(devices);
}

static const char *known(const char *text) {
    return text && *text ? text : "unknown";
}

static bool show_machine(bool as_json) {
    mbd_machine machine;
    mbd_machine_describe(&machine);
    if (as_json)
        return json_print(stdout, json_of_machine(&machine));
    phrase caches = {0};
    for (size_t level = 0; level < COUNT_OF(machine.cache_bytes); level++)
        if (machine.cache_bytes[level])
            phrase_add(&caches, "%sL%zu %s", caches.text[0] ? ", " : "", level + 1,
                       size_text(machine.cache_bytes[level]).text);
    print_fact("version", "%s, built with %s", mbd_version(), known(machine.compiler));
    print_fact("processor", "%s", known(machine.cpu));
    print_fact("threads", "%d, on %d usable CPU%s", mbd_threads(), machine.cpus,
               plural(machine.cpus));
    print_fact("memory", "%s",
               known(machine.memory_bytes ? size_text(machine.memory_bytes).text : ""));
    print_fact("caches", "%s", known(caches.text));
    print_fact("huge pages", "%s", known(machine.huge_pages));
    print_fact("disk reads", "%s", machine.disk_reads);
    print_fact("C headers", "%s", header_parser().text);
    if (*machine.missing)
        print_fact("built without", "%s", machine.missing);
    print_fact("instruction set", "%s", mbd_isa());
    print_kernels();
    print_devices();
    print_fact("reads", "%s", choices_joined(option_specs[OPTION_FORMAT].choices, " ").text);
    print_fact("writes", "%s", choices_joined(option_specs[OPTION_TO].choices, " ").text);
    return true;
}

static bool show_table(const mbd_table_info *info, bool as_json) {
    if (as_json)
        return json_print(stdout, json_of_table(info));
    print_fact("format", "%s", mbd_format_name(info->format));
    print_fact("shape", "%s", shape_text(info->rank, info->shape).text);
    print_fact("rows", "%" PRId64 ", of %" PRId64 " value%s and %s each", info->rows, info->width,
               plural(info->width), size_text(info->row_bytes).text);
    print_fact("size", "%s in %zu piece%s", size_text(info->rows * info->row_bytes).text,
               info->pieces, plural((int64_t)info->pieces));
    if (info->scale)
        print_fact("scale", "one %s for each %s values",
                   mbd_format_name(mbd_table_describe(info->scale)->format),
                   shape_text(2, info->scale_block).text);
    print_fact("lookups give", "%s", mbd_format_name(info->value_format));
    return true;
}

static json_t *json_of_tensor(const mbd_tensor_info *tensor) {
    // clang-format off
    return json_pack("{s:o, s:s?, s:o, s:o, s:I, s:o, s:o}",
                     "name", json_of_name(tensor->name),
                     "format", tensor->format ? mbd_format_name(tensor->format) : NULL,
                     "stored_type", json_of_name(tensor->stored_type),
                     "shape", json_of_shape(tensor->rank, tensor->shape),
                     "bytes", (json_int_t)tensor->bytes,
                     "scale", json_of_name(tensor->scale),
                     "path", json_of_name(tensor->path));
    // clang-format on
}

static json_t *json_of_metadata(const mbd_file *file) {
    json_t *metadata = json_object();
    const char *key = NULL;
    const char *value = NULL;
    for (size_t i = 0; metadata && mbd_file_metadata_at(file, i, &key, &value); i++) {
        json_t *name = json_of_name(key);
        metadata = json_with(metadata, json_string_value(name), json_of_name(value));
        json_decref(name);
    }
    return metadata;
}

static json_t *json_of_file(const mbd_file *file) {
    json_t *tensors = json_array();
    mbd_tensor_info tensor;
    for (size_t i = 0; mbd_file_tensor_at(file, i, &tensor); i++)
        tensors = json_appended(tensors, json_of_tensor(&tensor));
    return json_pack("{s:s, s:o, s:o}", "container", mbd_file_container(file), "tensors", tensors,
                     "metadata", json_of_metadata(file));
}

/* The columns that a name from a file takes, counting one for each character. */
static int shown_width(const char *name) {
    char shown[4 * WIDEST_NAME_COLUMN];
    mbd_printable(shown, sizeof shown, name, strlen(name));
    int width = 0;
    for (const char *at = shown; *at; at++)
        width += (*at & 0xc0) != 0x80;
    return width;
}

/* Prints a name from a file, padded to `width`. */
static bool print_name(const char *name, int width) {
    char *shown = printable_copy(name);
    if (!shown)
        return false;
    const int padding = width - shown_width(name);
    printf("%s%*s", shown, padding > 0 ? padding : 0, "");
    free(shown);
    return true;
}

static void widen(int *column, const char *text) {
    const int width = shown_width(text) + 2;
    if (width > *column && width <= WIDEST_NAME_COLUMN)
        *column = width;
}

static const char *type_of(const mbd_tensor_info *tensor) {
    return tensor->format ? mbd_format_name(tensor->format) : tensor->stored_type;
}

static bool print_tensors(const mbd_file *file) {
    int columns[3] = {0};
    size_t count = 0;
    int64_t bytes = 0;
    mbd_tensor_info tensor;
    for (; mbd_file_tensor_at(file, count, &tensor); count++) {
        widen(&columns[0], tensor.name);
        widen(&columns[1], type_of(&tensor));
        widen(&columns[2], shape_text(tensor.rank, tensor.shape).text);
        bytes += tensor.bytes;
    }
    printf("%s, %zu tensor%s, %s\n", mbd_file_container(file), count, plural((int64_t)count),
           size_text(bytes).text);
    for (size_t i = 0; mbd_file_tensor_at(file, i, &tensor); i++) {
        const phrase shape = shape_text(tensor.rank, tensor.shape);
        const char *cells[] = {tensor.name, type_of(&tensor), shape.text};
        for (size_t cell = 0; cell < COUNT_OF(cells); cell++) {
            fputs("  ", stdout);
            if (!print_name(cells[cell], columns[cell] - 2))
                return false;
        }
        printf(" %10s%s%s", size_text(tensor.bytes).text, tensor.format ? "" : "  not decoded",
               tensor.scale ? "  scaled by " : "");
        if (tensor.scale && !print_name(tensor.scale, 0))
            return false;
        putchar('\n');
    }
    return true;
}

static bool print_metadata(const mbd_file *file) {
    const char *key = NULL;
    const char *value = NULL;
    for (size_t i = 0; mbd_file_metadata_at(file, i, &key, &value); i++) {
        fputs(i ? "  " : "metadata\n  ", stdout);
        if (!print_name(key, 0))
            return false;
        char shown[LONGEST_METADATA];
        const bool cut = mbd_printable(shown, sizeof shown, value, strlen(value)) >= sizeof shown;
        printf(" = %s%s\n", shown, cut ? "..." : "");
    }
    return true;
}

bool run_info(job *work) {
    const bool as_json = work->given[OPTION_JSON].text != NULL;
    if (!work->given[OPTION_FILE].text)
        return job_names_table(work) ? FAIL_USAGE("info", "options about a tensor need a FILE")
                                     : show_machine(as_json);
    if (job_names_table(work))
        return job_open_table(work) && show_table(work->info, as_json);
    if (!job_open_file(work))
        return false;
    return as_json ? json_print(stdout, json_of_file(work->file))
                   : print_tensors(work->file) && print_metadata(work->file);
}
