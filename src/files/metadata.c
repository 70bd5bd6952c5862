#include "files/metadata.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/arith.h"
#include "files/json.h"

/* An array longer than either is shown by its type and length. */
enum { SHOWN_ITEMS = 32, SHOWN_BYTES = 1024 };

static const struct {
    const char *name;
    size_t size; /* 0 where it varies */
    bool is_signed;
} types[MBD_VALUE_END] = {
    [MBD_VALUE_U8] = {"u8", 1, false},       [MBD_VALUE_I8] = {"i8", 1, true},
    [MBD_VALUE_U16] = {"u16", 2, false},     [MBD_VALUE_I16] = {"i16", 2, true},
    [MBD_VALUE_U32] = {"u32", 4, false},     [MBD_VALUE_I32] = {"i32", 4, true},
    [MBD_VALUE_U64] = {"u64", 8, false},     [MBD_VALUE_I64] = {"i64", 8, true},
    [MBD_VALUE_F32] = {"f32", 4, true},      [MBD_VALUE_F64] = {"f64", 8, true},
    [MBD_VALUE_BOOL] = {"bool", 1, false},   [MBD_VALUE_STRING] = {"string", 0, false},
    [MBD_VALUE_ARRAY] = {"array", 0, false},
};

static bool is_float(mbd_value_type type) {
    return type == MBD_VALUE_F32 || type == MBD_VALUE_F64;
}

const uint8_t *mbd_cursor_take(mbd_cursor *cursor, uint64_t size) {
    cursor->overrun |= size > cursor->left;
    if (cursor->overrun)
        return NULL;
    cursor->at += size;
    cursor->left -= size;
    return cursor->at - size;
}

uint64_t mbd_cursor_number(mbd_cursor *cursor, size_t size) {
    uint64_t number = 0;
    const uint8_t *bytes = mbd_cursor_take(cursor, size);
    if (bytes)
        memcpy(&number, bytes, size);
    return number;
}

static mbd_cursor cursor_over(const mbd_metadata *entry) {
    return (mbd_cursor){.at = entry->value, .left = entry->size};
}

static mbd_status read_type(mbd_cursor *cursor, mbd_value_type *type, mbd_error *error) {
    const uint64_t number = mbd_cursor_number(cursor, 4);
    if (number >= MBD_VALUE_END)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "%" PRIu64 " is not a type of value", number);
    *type = (mbd_value_type)number;
    return MBD_OK;
}

static mbd_status skip_values(mbd_cursor *cursor, mbd_value_type type, uint64_t count, int depth,
                              mbd_error *error) {
    if (types[type].size) {
        mbd_cursor_take(cursor, count > cursor->left ? count : count * types[type].size);
        return MBD_OK;
    }
    if (type == MBD_VALUE_ARRAY && depth == MBD_MAX_ARRAY_DEPTH)
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "arrays are nested more than %d deep",
                        MBD_MAX_ARRAY_DEPTH);
    cursor->overrun |= count > cursor->left / 8; /* each item holds a length */
    for (uint64_t i = 0; i < count && !cursor->overrun; i++) {
        mbd_value_type item = MBD_VALUE_U8;
        if (type == MBD_VALUE_ARRAY)
            MBD_TRY(read_type(cursor, &item, error));
        MBD_TRY(skip_values(cursor, item, mbd_cursor_number(cursor, 8), depth + 1, error));
    }
    return MBD_OK;
}

mbd_status mbd_metadata_read(mbd_cursor *cursor, mbd_metadata *entry, mbd_error *error) {
    MBD_TRY(read_type(cursor, &entry->type, error));
    const uint8_t *start = cursor->at;
    MBD_TRY(skip_values(cursor, entry->type, 1, 0, error));
    if (entry->type == MBD_VALUE_STRING && !cursor->overrun)
        start += 8;
    entry->value = start;
    entry->size = (size_t)(cursor->at - start);
    return MBD_OK;
}

static int64_t widen(uint64_t bits, mbd_value_type type) {
    const size_t spare = 64 - 8 * types[type].size;
    return types[type].is_signed ? (int64_t)(bits << spare) >> spare
                                 : (int64_t)(bits << spare >> spare);
}

bool mbd_metadata_integer(const mbd_metadata *entry, int64_t *number) {
    const mbd_value_type type = entry->type;
    if (!types[type].size || is_float(type) || type == MBD_VALUE_BOOL)
        return false;
    mbd_cursor cursor = cursor_over(entry);
    *number = widen(mbd_cursor_number(&cursor, types[type].size), type);
    return *number >= 0 || types[type].is_signed;
}

/* Numbers that jansson cannot hold, the largest u64s and floats that are not finite, go as text. */
static json_t *number_to_json(uint64_t bits, mbd_value_type type) {
    if (type == MBD_VALUE_BOOL)
        return json_boolean(bits);
    if (type == MBD_VALUE_U64 && bits > INT64_MAX)
        return json_sprintf("%" PRIu64, bits);
    if (!is_float(type))
        return json_integer(widen(bits, type));
    const double number = type == MBD_VALUE_F32 ? mbd_load_f32(&bits) : mbd_load_f64(&bits);
    if (isfinite(number))
        return json_real(number);
    return json_string(isnan(number) ? "nan" : number < 0 ? "-inf" : "inf");
}

/* Reads a value as JSON, and appends its type's description to `described`: "u32" for a number,
 * ["u32"] for an array of them, and for an array of arrays a list of each one's. NULL if a string
 * is not UTF-8. The bytes lie in a mapped file, which may have changed since they were checked. */
static json_t *value_to_json(mbd_cursor *cursor, mbd_value_type type, int depth,
                             json_t *described) {
    if (type != MBD_VALUE_ARRAY) {
        const uint64_t bits = mbd_cursor_number(cursor, types[type].size ? types[type].size : 8);
        if (type != MBD_VALUE_STRING)
            return cursor->overrun ? NULL : number_to_json(bits, type);
        return json_stringn((const char *)mbd_cursor_take(cursor, bits), bits);
    }
    mbd_value_type item;
    if (depth == MBD_MAX_ARRAY_DEPTH || read_type(cursor, &item, NULL) != MBD_OK)
        return NULL;
    const uint64_t count = mbd_cursor_number(cursor, 8);
    json_t *inner = item == MBD_VALUE_ARRAY ? json_array() : json_pack("[s]", types[item].name);
    if (json_array_append_new(described, inner) != 0)
        return NULL;
    json_t *array = json_array();
    for (uint64_t i = 0; i < count; i++)
        if (json_array_append_new(array, value_to_json(cursor, item, depth + 1, inner)) != 0) {
            json_decref(array);
            return NULL;
        }
    return array;
}

static bool number_from_json(const json_t *value, mbd_value_type type, uint64_t *bits) {
    const char *text = json_string_value(value);
    if (type == MBD_VALUE_BOOL) {
        *bits = json_is_true(value);
        return json_is_boolean(value);
    }
    if (is_float(type)) {
        const double number = text ? strtod(text, NULL) : json_number_value(value);
        if (type == MBD_VALUE_F32)
            mbd_store_f32(bits, (float)number);
        else
            mbd_store_f64(bits, number);
        return text ? !isfinite(number) : json_is_number(value);
    }
    if (type == MBD_VALUE_U64 && text) {
        char *end;
        errno = 0;
        *bits = strtoull(text, &end, 10);
        return !errno && !*end && *text >= '0' && *text <= '9';
    }
    const int64_t number = json_integer_value(value);
    *bits = (uint64_t)number;
    return json_is_integer(value) && widen(*bits, type) == number &&
           (number >= 0 || types[type].is_signed);
}

/* MBD_VALUE_END for a description that is none. */
static mbd_value_type described_type(const json_t *description) {
    const char *name = json_string_value(description);
    for (mbd_value_type type = 0; name && type < MBD_VALUE_END; type++)
        if (type != MBD_VALUE_ARRAY && strcmp(name, types[type].name) == 0)
            return type;
    return json_is_array(description) ? MBD_VALUE_ARRAY : MBD_VALUE_END;
}

static bool value_from_json(const json_t *value, const json_t *description, mbd_value_type type,
                            int depth, mbd_buffer *out) {
    if (type == MBD_VALUE_STRING) {
        mbd_buffer_add_number(out, json_string_length(value), 8);
        mbd_buffer_add(out, json_string_value(value), json_string_length(value));
        return json_is_string(value);
    }
    if (type != MBD_VALUE_ARRAY) {
        uint64_t bits = 0;
        const bool fits = number_from_json(value, type, &bits);
        mbd_buffer_add_number(out, bits, types[type].size);
        return fits;
    }
    const json_t *first = json_array_get(description, 0);
    const mbd_value_type item = first ? described_type(first) : MBD_VALUE_ARRAY;
    if (!json_is_array(value) || item == MBD_VALUE_END || depth == MBD_MAX_ARRAY_DEPTH)
        return false;
    mbd_buffer_add_number(out, item, 4);
    mbd_buffer_add_number(out, json_array_size(value), 8);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!value_from_json(json_array_get(value, i), json_array_get(description, i), item,
                             depth + 1, out))
            return false;
    return true;
}

/* Sets `encoded` to the value that `text` spells, if it spells one of this type. */
static bool encode(const char *text, size_t length, const json_t *description,
                   mbd_buffer *encoded) {
    const mbd_value_type type = described_type(description);
    if (type == MBD_VALUE_END || type == MBD_VALUE_STRING)
        return false;
    json_t *value = NULL;
    /* A lone number that goes as text has no quotes. */
    if (mbd_json_load(text, length, &value) == MBD_ERROR_CONTENT)
        value = json_stringn_nocheck(text, length);
    encoded->failed |= !value;
    const bool fits = value_from_json(value, description, type, 0, encoded);
    json_decref(value);
    return fits;
}

/* JSON text, with the fewest digits that keep the floats as they are. NULL if memory ran out. */
static char *spell(const json_t *value, const json_t *description, const mbd_metadata *entry) {
    static const int digits[] = {FLT_DIG, FLT_DIG + 1, FLT_DECIMAL_DIG, DBL_DIG, DBL_DECIMAL_DIG};
    char *text = NULL;
    bool exact = false;
    for (size_t i = 0; i < MBD_COUNT(digits) && !exact; i++) {
        free(text);
        text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits[i]));
        mbd_buffer again = {0};
        exact = text && encode(text, strlen(text), description, &again) && again.data &&
                again.size == entry->size && memcmp(again.data, entry->value, again.size) == 0;
        free(again.data);
        if (!text || again.failed) {
            free(text);
            errno = ENOMEM;
            return NULL;
        }
    }
    return text;
}

mbd_status mbd_metadata_to_text(const mbd_metadata *entry, json_t **text, json_t **type,
                                mbd_error *error) {
    *type = NULL;
    errno = 0;
    if (entry->type == MBD_VALUE_STRING) {
        *text = json_stringn(entry->value, entry->size);
    } else {
        mbd_cursor cursor = cursor_over(entry);
        json_t *described = json_array();
        *text = value_to_json(&cursor, entry->type, 0, described);
        *type = entry->type == MBD_VALUE_ARRAY ? json_incref(json_array_get(described, 0))
                                               : json_string(types[entry->type].name);
        json_decref(described);
        if (!*type) {
            json_decref(*text);
            *text = NULL;
        } else if (*text && !json_is_string(*text)) {
            char *spelled = spell(*text, *type, entry);
            json_decref(*text);
            *text = json_string(spelled);
            free(spelled);
        }
    }
    if (*text)
        return MBD_OK;
    json_decref(*type);
    if (errno == ENOMEM)
        return MBD_FAIL_HEADER_MEMORY(error);
    return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                    "the value of '%s' is not UTF-8, so only a .gguf file can hold it", entry->key);
}

bool mbd_metadata_describe(mbd_metadata *entry, mbd_arena *arena) {
    if (entry->type == MBD_VALUE_STRING) {
        entry->value = entry->text = mbd_arena_copy(arena, entry->value, entry->size);
        return entry->text;
    }
    mbd_cursor cursor = cursor_over(entry);
    mbd_value_type item = entry->type;
    uint64_t count = 1;
    if (entry->type == MBD_VALUE_ARRAY && read_type(&cursor, &item, NULL) == MBD_OK)
        count = mbd_cursor_number(&cursor, 8);
    json_t *text;
    json_t *type;
    const mbd_status status = count <= SHOWN_ITEMS && entry->size <= SHOWN_BYTES
                                  ? mbd_metadata_to_text(entry, &text, &type, NULL)
                                  : MBD_ERROR_UNSUPPORTED;
    if (status == MBD_ERROR_MEMORY)
        return false;
    if (status == MBD_OK) {
        entry->text = mbd_arena_copy(arena, json_string_value(text), json_string_length(text));
        json_decref(text);
        json_decref(type);
    } else {
        entry->text = mbd_arena_format(arena, "[%" PRIu64 " x %s]", count, types[item].name);
    }
    return entry->text;
}

mbd_status mbd_metadata_restore(mbd_metadata *entry, const json_t *type, mbd_arena *arena,
                                mbd_error *error) {
    mbd_buffer encoded = {0};
    bool has_memory = true;
    if (entry->type == MBD_VALUE_STRING && encode(entry->value, entry->size, type, &encoded)) {
        entry->type = described_type(type);
        entry->value = encoded.failed ? NULL : mbd_arena_copy(arena, encoded.data, encoded.size);
        entry->size = encoded.size;
        has_memory = entry->value && mbd_metadata_describe(entry, arena);
    }
    free(encoded.data);
    return has_memory && !encoded.failed ? MBD_OK : MBD_FAIL_HEADER_MEMORY(error);
}
