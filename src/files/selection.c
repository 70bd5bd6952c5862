#include "files/selection.h"

#include <stdlib.h>

#include "base/arith.h"
#include "files/names.h"

#define WEIGHT ".weight"

enum { MAX_NUMBER_DIGITS = 9 };

static size_t without_weight(const char *name) {
    return strlen(name) - (mbd_ends_with(name, WEIGHT) ? strlen(WEIGHT) : 0);
}

static size_t without_separator(const char *name, size_t length) {
    return length - (length && (name[length - 1] == '.' || name[length - 1] == '_'));
}

bool mbd_piece_parse(const char *name, mbd_piece_name *piece) {
    const size_t end = without_weight(name);
    size_t digits = end;
    while (digits && name[digits - 1] >= '0' && name[digits - 1] <= '9')
        digits--;
    if (digits == end || end - digits > MAX_NUMBER_DIGITS)
        return false;
    piece->number = strtoul(name + digits, NULL, 10);
    piece->stem = without_separator(name, digits);

    static const char *const words[] = {"shard", "part", "piece", "chunk", "split"};
    const size_t singular = piece->stem - (piece->stem && name[piece->stem - 1] == 's');
    for (size_t i = 0; i < MBD_COUNT(words); i++) {
        const size_t length = strlen(words[i]);
        if (singular < length || memcmp(name + singular - length, words[i], length) != 0)
            continue;
        piece->prefix = without_separator(name, singular - length);
        return singular == length || piece->prefix < singular - length;
    }
    return false;
}

static bool is_piece_of(const mbd_tensor *tensor, size_t prefix, mbd_piece_name *piece) {
    return mbd_piece_parse(tensor->info.name, piece) &&
           (piece->prefix == prefix || piece->stem == prefix);
}

static mbd_status order_pieces(mbd_names names, const char *name, mbd_selection *selection,
                               mbd_error *error) {
    size_t last = 0;
    for (size_t i = 0; i < names.count; i++) {
        const mbd_tensor *tensor = names.tensors[i];
        mbd_piece_name piece;
        if (!is_piece_of(tensor, names.matched, &piece))
            continue;
        last = piece.number > last ? piece.number : last;
        if (piece.number >= selection->count)
            continue; /* so a lower number is missing */
        if (selection->tensors[piece.number])
            return MBD_FAIL(error, MBD_ERROR_CONTENT, "both '%s' and '%s' are piece %zu",
                            selection->tensors[piece.number]->info.name, tensor->info.name,
                            piece.number);
        selection->tensors[piece.number] = tensor;
    }
    for (size_t i = 0; i < selection->count; i++)
        if (!selection->tensors[i])
            return MBD_FAIL(error, MBD_ERROR_CONTENT,
                            "piece %zu of '%.*s' is missing; the pieces run from 0 to %zu", i,
                            (int)names.matched, name, last);
    return MBD_OK;
}

static mbd_status allocate(mbd_selection *selection, size_t count, mbd_error *error) {
    selection->tensors = calloc(count, sizeof(const mbd_tensor *));
    selection->count = count;
    return selection->tensors ? MBD_OK : MBD_FAIL_MEMORY(error, count * sizeof(const mbd_tensor *));
}

/* Leaves the selection empty if there are none. */
static mbd_status select_pieces(const mbd_model *model, const char *name, size_t length,
                                mbd_selection *selection, mbd_error *error) {
    const mbd_names names = mbd_names_narrow(mbd_model_names(model), name, length);
    size_t count = 0;
    mbd_piece_name piece;
    for (size_t i = 0; i < names.count; i++)
        count += is_piece_of(names.tensors[i], length, &piece);
    if (count == 0)
        return MBD_OK;
    selection->is_pieced = true;
    MBD_TRY(allocate(selection, count, error));
    return order_pieces(names, name, selection, error);
}

static mbd_status select_one(const mbd_tensor *tensor, mbd_selection *selection, mbd_error *error) {
    MBD_TRY(allocate(selection, 1, error));
    selection->tensors[0] = tensor;
    return MBD_OK;
}

static mbd_status select_named(const mbd_model *model, const char *name, mbd_selection *selection,
                               mbd_error *error) {
    const mbd_tensor *tensor = mbd_names_find(mbd_model_names(model), name);
    if (tensor)
        return select_one(tensor, selection, error);
    MBD_TRY(select_pieces(model, name, without_separator(name, strlen(name)), selection, error));
    if (!selection->count)
        MBD_TRY(select_pieces(model, name, without_weight(name), selection, error));
    if (selection->count)
        return MBD_OK;
    return MBD_FAIL(error, MBD_ERROR_NOT_FOUND, "%s has no tensor '%.200s'; nearest: %s",
                    model->path, name, mbd_nearest_names(model, name).text);
}

static mbd_status select_only(const mbd_model *model, const char *except, mbd_selection *selection,
                              mbd_error *error) {
    mbd_name_list list = {0};
    const mbd_tensor *first = &model->tensors[0];
    size_t prefix = 0;
    bool is_pieced = true;
    for (size_t i = 0; i < model->listed; i++) {
        const mbd_tensor *tensor = &model->tensors[i];
        const char *name = tensor->info.name;
        if (tensor->is_accessory || (except && strcmp(name, except) == 0))
            continue;
        mbd_piece_name piece = {0};
        is_pieced &= mbd_piece_parse(name, &piece);
        if (list.count == 0) {
            first = tensor;
            prefix = piece.prefix;
        }
        is_pieced &= piece.prefix == prefix && strncmp(name, first->info.name, prefix) == 0;
        mbd_name_list_add(&list, name);
    }
    if (list.count == 1 || model->listed == 1)
        return select_one(first, selection, error);
    if (list.count && is_pieced)
        return select_pieces(model, first->info.name, prefix, selection, error);
    for (size_t i = 0; list.count == i && i < model->listed; i++)
        mbd_name_list_add(&list, model->tensors[i].info.name);
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%s holds %zu tensors, so name one: %s", model->path,
                    model->listed, list.text);
}

mbd_status mbd_select(const mbd_model *model, const char *name, const char *except,
                      mbd_selection *selection, mbd_error *error) {
    *selection = (mbd_selection){0};
    if (model->listed == 0)
        return MBD_FAIL(error, MBD_ERROR_NOT_FOUND, "%s holds no tensors", model->path);
    const mbd_status status = name ? select_named(model, name, selection, error)
                                   : select_only(model, except, selection, error);
    if (status != MBD_OK) {
        free(selection->tensors);
        *selection = (mbd_selection){0};
    }
    return status;
}
