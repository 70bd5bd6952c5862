#include "input.h"

#include "print.h"
#include "report.h"
#include "text.h"

#include <membound/file.h>

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const char npy_magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof npy_magic - 1 };

static bool fail_reading(const input *numbers) {
    return FAIL("cannot read %s: %s", numbers->name, strerror(errno));
}

/* Reports the library's error about `path` under the name by which the user knows the input. */
static bool fail_npy(const input *numbers, const char *path, const mbd_error *error) {
    const char *mention = strstr(error->message, path);
    if (!mention)
        return FAIL("%s: %s", numbers->name, error->message);
    return FAIL("%.*s%s%s", (int)(mention - error->message), error->message, numbers->name,
                mention + strlen(path));
}

static bool copy_table(input *numbers, const char *path, const mbd_table *table) {
    const mbd_table_info *info = mbd_table_describe(table);
    if (!numbers->format)
        numbers->format = mbd_format_describe(info->format)->plain ? info->format : MBD_F32;
    numbers->count = info->rows * info->width;
    numbers->rank = info->rank;
    memcpy(numbers->shape, info->shape, sizeof numbers->shape);
    numbers->rows = 1;
    for (int axis = 0; axis + 1 < info->rank; axis++)
        if (__builtin_mul_overflow(numbers->rows, info->shape[axis], &numbers->rows))
            return FAIL("%s: the shape %s is too large", numbers->name,
                        shape_text(info->rank, info->shape).text);
    numbers->values = resize(NULL, numbers->count, mbd_format_row_bytes(numbers->format, 1));
    if (!numbers->values)
        return false;
    mbd_error error;
    if (mbd_table_read(table, 0, info->rows, numbers->format, numbers->values, &error) != MBD_OK ||
        mbd_table_check_files(table, &error) != MBD_OK)
        return fail_npy(numbers, path, &error);
    return true;
}

static bool read_npy(input *numbers, const char *path) {
    mbd_table *table = NULL;
    mbd_error error;
    if (mbd_table_open(path, NULL, &table, &error) != MBD_OK)
        return fail_npy(numbers, path, &error);
    const bool read = copy_table(numbers, path, table);
    mbd_table_close(table);
    return read;
}

/* The library maps files, so bytes from a pipe go into a file that lives in memory. */
static bool read_npy_bytes(input *numbers, span bytes) {
    const int descriptor = memfd_create("input.npy", MFD_CLOEXEC);
    if (descriptor < 0)
        return fail_reading(numbers);
    ssize_t written = 0;
    while (bytes.length &&
           (written = TEMP_FAILURE_RETRY(write(descriptor, bytes.start, bytes.length))) > 0)
        bytes = (span){bytes.start + written, bytes.length - (size_t)written};
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    const bool read = bytes.length ? fail_reading(numbers) : read_npy(numbers, path);
    close(descriptor);
    return read;
}

static bool is_npy(span bytes) {
    return bytes.length >= MAGIC_BYTES && memcmp(bytes.start, npy_magic, MAGIC_BYTES) == 0;
}

static bool is_binary(span bytes) {
    return !is_npy(bytes) && memchr(bytes.start, 0, bytes.length);
}

/* `path` is NULL for a stream that cannot be opened again and mapped. */
static bool read_stream(input *numbers, FILE *stream, const char *path, int64_t limit) {
    char *buffer = NULL;
    span bytes = {0};
    /* Stop early at a file that will be mapped, or that is a model given by mistake. */
    for (size_t capacity = 4096;; capacity *= 2) {
        char *grown = resize(buffer, (int64_t)capacity + 1, 1);
        if (!grown) {
            free(buffer);
            return false;
        }
        bytes.start = buffer = grown;
        bytes.length += fread(buffer + bytes.length, 1, capacity - bytes.length, stream);
        if (bytes.length < capacity || (path && is_npy(bytes)) || is_binary(bytes))
            break;
    }
    buffer[bytes.length] = '\0';

    bool read = false;
    if (ferror(stream))
        read = fail_reading(numbers);
    else if (is_npy(bytes))
        read = path ? read_npy(numbers, path) : read_npy_bytes(numbers, bytes);
    else if (is_binary(bytes))
        read = FAIL("%s is neither a .npy file nor UTF-8 text", numbers->name);
    else
        read = text_read(numbers, buffer, limit);
    free(buffer);
    return read;
}

/* Whether an argument that names no file is made of numbers, and so is no mistyped path. */
static bool is_typed_in(const char *source) {
    const span first = {source, strcspn(source, ",; \t\n")};
    return source[0] == '[' || is_number(first) || (source[0] == '(' && !strchr(source, '/'));
}

bool input_read(input *numbers, const char *option, const char *source, mbd_format format,
                int64_t limit) {
    *numbers = (input){.name = source, .format = format};
    if (strcmp(source, "-") == 0) {
        numbers->name = "standard input";
        return read_stream(numbers, stdin, NULL, limit);
    }
    FILE *stream = fopen(source, "rb");
    if (!stream) {
        if ((errno != ENOENT && errno != ENAMETOOLONG) || !is_typed_in(source))
            return fail_reading(numbers);
        numbers->name = option;
        return text_read(numbers, source, limit);
    }
    struct stat status;
    const bool regular = fstat(fileno(stream), &status) == 0 && S_ISREG(status.st_mode);
    const bool read = read_stream(numbers, stream, regular ? source : NULL, limit);
    fclose(stream);
    return read;
}

void input_free(input *numbers) {
    free(numbers->values);
    free(numbers->starts);
    free(numbers->lines);
    *numbers = (input){0};
}

int64_t input_row_length(const input *numbers, int64_t row) {
    if (numbers->ragged)
        return numbers->starts[row + 1] - numbers->starts[row];
    return numbers->rank ? numbers->shape[numbers->rank - 1] : 1;
}

axes input_row_axes(const input *numbers) {
    if (numbers->ragged)
        return (axes){1, &numbers->rows};
    return (axes){numbers->rank ? numbers->rank - 1 : 0, numbers->shape};
}

phrase input_row_place(const input *numbers, int64_t row) {
    phrase place = {0};
    phrase_add(&place, "%s", numbers->name);
    if (numbers->lines && row < numbers->rows)
        phrase_add(&place, ": line %" PRId64, numbers->lines[row]);
    return place;
}

phrase input_value_place(const input *numbers, int64_t position) {
    int64_t row = 0;
    while (numbers->starts && numbers->starts[row + 1] <= position)
        row++;
    return input_row_place(numbers, row);
}

void input_flatten_column(input *numbers) {
    if (numbers->bare && numbers->rank == 2 && numbers->shape[1] == 1)
        numbers->rank = 1;
}

bool input_as_vectors(input *numbers, int64_t length, const char *meaning) {
    if (length > 1 && numbers->bare && numbers->count == length && numbers->rows == length) {
        input_flatten_column(numbers);
        numbers->rows = 1;
        return true;
    }
    for (int64_t row = 0; row < (numbers->ragged ? numbers->rows : 1); row++) {
        const int64_t found = input_row_length(numbers, row);
        if (found != length)
            return FAIL("%s: a vector has %" PRId64 " value%s, but %s is %" PRId64 "%s",
                        input_row_place(numbers, row).text, found, plural(found), meaning, length,
                        input_count_advice(numbers));
    }
    return true;
}

const char *input_count_advice(const input *numbers) {
    return numbers->tight_commas && numbers->format != MBD_I64
               ? " (a comma separates values: write 1.5, not 1,5)"
               : "";
}
