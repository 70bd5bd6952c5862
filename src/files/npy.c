/* .npy: a magic, a version, a Python dictionary that describes one array, then its bytes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arith.h"
#include "files/container.h"

#define MAGIC "\x93NUMPY"
#define TENSOR_NAME "weight"
#define BOOLEAN "b1"

enum { MAGIC_BYTES = 6, MAX_HEADER_BYTES = 1 << 20, DATA_ALIGNMENT = 64 };

static const char *const codes[MBD_FORMAT_END] = {
    [MBD_F64] = "f8", [MBD_F32] = "f4", [MBD_F16] = "f2", [MBD_I64] = "i8",
    [MBD_U64] = "u8", [MBD_I32] = "i4", [MBD_U32] = "u4", [MBD_I16] = "i2",
    [MBD_U16] = "u2", [MBD_I8] = "i1",  [MBD_U8] = "u1",
};

/* The header's text ends with a NUL, so these need no bound. Each skips space first. */

static void skip_space(char **at) {
    *at += strspn(*at, " \t\r\n");
}

static bool accept(char **at, const char *token) {
    skip_space(at);
    if (strncmp(*at, token, strlen(token)) != 0)
        return false;
    *at += strlen(token);
    return true;
}

/* Ends the string in place. Python 2 marked some with a u. */
static const char *accept_string(char **at) {
    accept(at, "u");
    char *start = *at + 1;
    char *end = **at == '\'' || **at == '"' ? strchr(start, **at) : NULL;
    if (!end)
        return NULL;
    *end = '\0';
    *at = end + 1;
    return start;
}

/* Python 2 put an L after some. */
static bool accept_size(char **at, int64_t *size) {
    skip_space(at);
    const char *start = *at;
    for (*size = 0; **at >= '0' && **at <= '9'; ++*at)
        if (!mbd_multiply(*size, 10, size) || !mbd_add(*size, **at - '0', size))
            return false;
    const bool has_digits = *at > start;
    accept(at, "L");
    return has_digits;
}

/* After an item of a tuple or dictionary: a comma, or else the bracket that closes it. */
static bool accept_separator(char **at, char closing) {
    return accept(at, ",") || **at == closing;
}

static mbd_status malformed(const char *at, mbd_error *error) {
    return MBD_FAIL(error, MBD_ERROR_CONTENT, "the .npy header is malformed at \"%.24s\"", at);
}

static mbd_status parse_shape(char **at, mbd_tensor_info *info, mbd_error *error) {
    if (!accept(at, "("))
        return malformed(*at, error);
    for (info->rank = 0; !accept(at, ")"); info->rank++) {
        if (info->rank == MBD_MAX_RANK)
            return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "the array has more than %d axes",
                            MBD_MAX_RANK);
        if (!accept_size(at, &info->shape[info->rank]) || !accept_separator(at, ')'))
            return malformed(*at, error);
    }
    return MBD_OK;
}

static mbd_status parse_header(char **at, mbd_tensor *tensor, mbd_error *error) {
    bool has_order = false;
    tensor->info.rank = -1;
    if (!accept(at, "{"))
        return malformed(*at, error);
    while (!accept(at, "}")) {
        const char *key = accept_string(at);
        if (!key || !accept(at, ":"))
            return malformed(*at, error);
        if (strcmp(key, "descr") == 0) {
            if (accept(at, "[") || accept(at, "("))
                return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                                "it holds a structured array: save each field by itself");
            tensor->info.stored_type = accept_string(at);
        } else if (strcmp(key, "fortran_order") == 0) {
            tensor->column_major = accept(at, "True");
            has_order = tensor->column_major || accept(at, "False");
        } else if (strcmp(key, "shape") == 0) {
            MBD_TRY(parse_shape(at, &tensor->info, error));
        } else {
            return MBD_FAIL(error, MBD_ERROR_CONTENT, "the .npy header has an unknown key '%s'",
                            key);
        }
        if (!accept_separator(at, '}'))
            return malformed(*at, error);
    }
    skip_space(at);
    if (!tensor->info.stored_type || !has_order || tensor->info.rank < 0)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "the .npy header lacks one of descr, fortran_order and shape");
    return MBD_OK;
}

/* The format allows whatever numpy.dtype takes, so some writers give a type's letter or name. */
static const char *usual_code(const char *code) {
    static const struct {
        const char *code, *letter, *name;
    } spellings[] = {
        {BOOLEAN, "?", "bool"}, {"f2", "e", "float16"}, {"f4", "f", "float32"},
        {"f8", "d", "float64"}, {"i1", "b", "int8"},    {"u1", "B", "uint8"},
        {"i2", "h", "int16"},   {"u2", "H", "uint16"},  {"i4", "i", "int32"},
        {"u4", "I", "uint32"},  {"i8", "q", "int64"},   {"u8", "Q", "uint64"},
    };
    for (size_t i = 0; i < MBD_COUNT(spellings); i++)
        if (strcmp(code, spellings[i].letter) == 0 || strcmp(code, spellings[i].name) == 0)
            return spellings[i].code;
    return code;
}

/* A type is a byte order, a letter and a size, as in "<f4". */
static mbd_status parse_type(mbd_tensor *tensor, int64_t *item_bytes, mbd_error *error) {
    const char *type = tensor->info.stored_type;
    const char *code = usual_code(type + (*type && strchr("<>=|", *type)));
    if (*code == 'O')
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "it holds Python objects, which are pickled: save an array of numbers");
    *item_bytes = *code ? strtoll(code + 1, NULL, 10) : 0;
    if (*item_bytes < 1 || *item_bytes > INT32_MAX)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "'%s' is not a NumPy type with a size, as '<f4' is", type);
    *item_bytes *= *code == 'U' ? 4 : 1;
    tensor->big_endian = *type == '>' && *item_bytes > 1;
    tensor->is_boolean = strcmp(code, BOOLEAN) == 0;
    for (mbd_format format = 0; format < MBD_FORMAT_END; format++)
        if (codes[format] && strcmp(tensor->is_boolean ? codes[MBD_U8] : code, codes[format]) == 0)
            tensor->info.format = format;
    /* NumPy saves types that are not its own, such as bfloat16 and FP8, as one of these. */
    if (strcmp(code, "V2") == 0)
        tensor->opaque = MBD_U16;
    if (strcmp(code, "V1") == 0 || strcmp(code, "f1") == 0)
        tensor->opaque = MBD_U8;
    return MBD_OK;
}

static mbd_status read_header(mbd_cursor *cursor, const uint8_t **text, size_t *length,
                              mbd_error *error) {
    const size_t size = cursor->left;
    const uint8_t *magic = mbd_cursor_take(cursor, MAGIC_BYTES);
    if (magic && memcmp(magic, MAGIC, MAGIC_BYTES) != 0)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "it does not start with the .npy magic");
    const int major = (int)mbd_cursor_number(cursor, 1);
    const int minor = (int)mbd_cursor_number(cursor, 1);
    if (!cursor->overrun && (major < 1 || major > 3 || minor != 0))
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "it is .npy version %d.%d, and membound reads 1.0, 2.0 and 3.0", major,
                        minor);
    *length = mbd_cursor_number(cursor, major == 1 ? 2 : 4);
    if (*length > MAX_HEADER_BYTES)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "the header claims %zu bytes, and the limit is %d", *length,
                        MAX_HEADER_BYTES);
    *text = mbd_cursor_take(cursor, *length);
    if (!*text)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "the header runs past the file's %zu bytes: it is truncated", size);
    return MBD_OK;
}

static mbd_status read_file(const mbd_mapping *file, mbd_model *model, mbd_error *error) {
    mbd_cursor cursor = {.at = file->data, .left = (size_t)file->size};
    const uint8_t *header;
    size_t length;
    MBD_TRY(read_header(&cursor, &header, &length, error));
    char *text = mbd_arena_copy(&model->arena, header, length);
    if (!text)
        return MBD_FAIL_MEMORY(error, length);
    mbd_tensor *tensor;
    MBD_TRY(
        mbd_model_add_tensor(model, TENSOR_NAME, strlen(TENSOR_NAME), file->path, &tensor, error));
    char *at = text;
    MBD_TRY(parse_header(&at, tensor, error));
    if (at != text + length)
        return malformed(at, error);

    mbd_tensor_info *info = &tensor->info;
    int64_t item_bytes;
    MBD_TRY(parse_type(tensor, &item_bytes, error));
    const int64_t values = mbd_shape_values(info->rank, info->shape);
    if (values < 0 || !mbd_multiply(values, item_bytes, &info->bytes))
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "the array's shape overflows 64 bits");
    MBD_TRY(mbd_check_rows(info, error));
    if ((size_t)info->bytes > cursor.left)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "the array takes %" PRId64 " bytes, but only %zu follow the header: the "
                        "file is truncated",
                        info->bytes, cursor.left);
    /* More may follow the array, and some writers omit the newline. Both at once mean that the
     * length stops short, inside the padding. */
    if (text[length - 1] != '\n' && (size_t)info->bytes != cursor.left)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "the header does not end after its %zu bytes",
                        length);
    tensor->data = cursor.at;
    return MBD_OK;
}

mbd_status mbd_npy_accepts(mbd_format format, mbd_error *error) {
    if (!mbd_format_describe(format) || !codes[format])
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a .npy file cannot record the format %s: write a .safetensors file, or "
                        "convert to f32",
                        mbd_format_name(format));
    return MBD_OK;
}

static mbd_status check_contents(const mbd_contents *contents, mbd_error *error) {
    if (contents->entry_count == 2 && contents->entries[0].tensor.info.scale)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a .npy file cannot record the table's scale: write a .safetensors file, "
                        "or convert to f32");
    if (contents->entry_count != 1)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a .npy file holds one array, not %zu: name a tensor, or write a "
                        ".safetensors file",
                        contents->entry_count);
    if (contents->metadata_count)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a .npy file cannot keep metadata such as '%s': name the tensor to save it "
                        "alone, or write a .safetensors file",
                        contents->metadata[0].key);
    return mbd_npy_accepts(contents->entries[0].tensor.info.format, error);
}

static mbd_status lay_out(const mbd_contents *contents, mbd_buffer *header, int64_t *size,
                          mbd_error *error) {
    MBD_TRY(check_contents(contents, error));
    const mbd_tensor *tensor = &contents->entries[0].tensor;
    const mbd_tensor_info *info = &tensor->info;
    const char *code = tensor->is_boolean ? BOOLEAN : codes[info->format];
    char text[80 + MBD_MAX_RANK * 24];
    int length = snprintf(text, sizeof text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                          code[1] == '1' ? '|' : '<', code);
    for (int axis = 0; axis < info->rank; axis++)
        length += snprintf(text + length, sizeof text - (size_t)length, "%s%" PRId64,
                           axis ? ", " : "", info->shape[axis]);
    length +=
        snprintf(text + length, sizeof text - (size_t)length, "%s), }", info->rank == 1 ? "," : "");

    enum { PREAMBLE = MAGIC_BYTES + 4 };
    const size_t padded = (size_t)mbd_round_up(PREAMBLE + length + 1, DATA_ALIGNMENT) - PREAMBLE;
    mbd_buffer_add(header, MAGIC "\1\0", MAGIC_BYTES + 2);
    mbd_buffer_add_number(header, padded, 2);
    mbd_buffer_add(header, text, (size_t)length);
    mbd_buffer_fill(header, ' ', padded - (size_t)length - 1);
    mbd_buffer_fill(header, '\n', 1);
    if (header->failed)
        return MBD_FAIL_HEADER_MEMORY(error);
    *size = (int64_t)header->size;
    return mbd_entry_place(&contents->entries[0], 1, size, error);
}

const mbd_container mbd_npy = {"npy", ".npy", read_file, lay_out};
