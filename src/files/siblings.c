#include "files/siblings.h"

#include "base/arith.h"
#include "files/selection.h"

typedef struct endings {
    const char *const *scales;
    const char *const *signs;
} endings;

/* What follows a tensor's whole name. The dotted signs are bitsandbytes'. */
static const endings own = {
    (const char *const[]){"_scale", "_scale_inv", ".scale", NULL},
    (const char *const[]){"_zero_point", "_zeros", "_scales", "_scale_2", "_global_scale", "_g_idx",
                          ".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map",
                          ".quant_state", ".quant_state.bitsandbytes__nf4",
                          ".quant_state.bitsandbytes__fp4", NULL},
};

/* What stands in place of "weight" in the same module. */
static const endings module = {
    (const char *const[]){"scale", "weight_scale", "weight_scale_inv", "scale_weight", NULL},
    (const char *const[]){"qzeros", "g_idx", "biases", "scales", "zeros", "zero", "zero_point",
                          "scales_and_zeros", "SCB", "codebooks", "weight_packed",
                          "weight_zero_point", "weight_g_idx", "weight_offset", "weight_scale_2",
                          "weight_global_scale", NULL},
};

/* What stands in place of optimum-quanto's "_data", and of the "_data._data" that holds packed
 * codes. */
static const endings quanto = {(const char *const[]){"_scale", NULL},
                               (const char *const[]){"_shift", NULL}};
static const endings quanto_packed = {(const char *const[]){NULL},
                                      (const char *const[]){"_shift", "_scale", NULL}};

typedef struct search {
    mbd_tensor *tensor;
    mbd_names all;
    size_t index;     /* the tensor's among them */
    const char *rest; /* what follows each ending */
} search;

/* The names that share the first `length` bytes of the tensor's. */
static mbd_names names_like(const search *in, size_t length) {
    return mbd_names_around(in->all, in->index, length);
}

static mbd_tensor *find_sibling(const search *in, mbd_names names, const char *ending) {
    names = mbd_names_narrow(names, ending, strlen(ending));
    mbd_tensor *found = names.count ? mbd_names_find(names, in->rest) : NULL;
    if (!found || found == in->tensor)
        return NULL;
    found->is_accessory |= !in->tensor->states_scale;
    return found;
}

static void note(const mbd_tensor *found, const mbd_tensor **first, const mbd_tensor **second) {
    if (!*first)
        *first = found;
    else if (found && found != *first)
        *second = found;
}

static void search_endings(const search *in, mbd_names names, const endings *wanted) {
    mbd_tensor *tensor = in->tensor;
    if (names.count == 0 || (names.count == 1 && names.tensors[0] == tensor))
        return;
    for (const char *const *ending = wanted->scales; *ending; ending++)
        note(find_sibling(in, names, *ending), &tensor->scale, &tensor->second_scale);
    for (const char *const *ending = wanted->signs; *ending; ending++)
        note(find_sibling(in, names, *ending), &tensor->sign, &tensor->second_sign);
}

/* Whether the first `length` bytes of a name end with a leaf, which follows `separator` unless it
 * is all there is. */
static bool has_leaf(const char *name, size_t length, char separator, const char *leaf) {
    const size_t size = strlen(leaf);
    return length >= size && memcmp(name + length - size, leaf, size) == 0 &&
           (length == size || name[length - size - 1] == separator);
}

/* Searches as if the tensor's name stopped after `length` bytes. */
static void search_name(const search *in, size_t length) {
    const char *name = in->tensor->info.name;
    search_endings(in, names_like(in, length), &own);
    static const struct {
        char separator;
        const char *leaf;
        const endings *siblings;
    } weights[] = {{'.', "weight", &module},        {'.', "qweight", &module},
                   {'.', "weight_packed", &module}, {'.', "W_q", &module},
                   {'.', "blocks", &module},        {'_', "blocks", &module},
                   {'.', "_data", &quanto},         {'.', "_data._data", &quanto_packed}};
    for (size_t i = 0; i < MBD_COUNT(weights); i++)
        if (has_leaf(name, length, weights[i].separator, weights[i].leaf))
            search_endings(in, names_like(in, length - strlen(weights[i].leaf)),
                           weights[i].siblings);
}

/* The piece "P.shard_3.weight" may have "P_scale.shard_3.weight" and the like to itself, and it
 * shares whatever a tensor named "P" or "P.weight" would have, unless there is one. */
static void search_piece(search *in, size_t prefix) {
    mbd_tensor *tensor = in->tensor;
    const char *name = tensor->info.name;
    in->rest = name + prefix;
    search_name(in, prefix);
    in->rest = "";

    const bool had_scale = tensor->scale != NULL;
    const mbd_names inside = names_like(in, prefix ? prefix + 1 : 0);
    if (!mbd_names_find(names_like(in, prefix), "") && !mbd_names_find(inside, "weight")) {
        search_name(in, prefix);
        search_endings(in, inside, &module);
    }
    tensor->shares_scale = tensor->scale && !had_scale;
}

static mbd_status follow_record(mbd_tensor *tensor, mbd_names all, mbd_error *error) {
    const char *name = tensor->info.scale;
    mbd_tensor *scale = name ? mbd_names_find(all, name) : NULL;
    if (name && (!scale || scale == tensor))
        return MBD_FAIL(error, MBD_ERROR_CONTENT, "%s: the scale of '%s', '%s', is missing",
                        tensor->info.path, tensor->info.name, name);
    if (scale)
        scale->is_accessory = true;
    tensor->overrules_names =
        (tensor->scale && tensor->scale != scale) || tensor->second_scale || tensor->sign;
    tensor->shares_scale &= tensor->scale == scale;
    tensor->scale = scale;
    tensor->second_scale = tensor->sign = tensor->second_sign = NULL;
    return MBD_OK;
}

mbd_status mbd_link_siblings(mbd_model *model, mbd_error *error) {
    for (size_t i = 0; i < model->tensor_count; i++) {
        mbd_tensor *tensor = model->by_name[i];
        const char *name = tensor->info.name;
        search in = {tensor, mbd_model_names(model), i, ""};
        search_name(&in, strlen(name));
        mbd_piece_name piece;
        if (mbd_piece_parse(name, &piece))
            search_piece(&in, piece.prefix);
        /* Its elements each hold several codes, so its scale is not theirs. */
        if (tensor->scale && !tensor->sign && has_leaf(name, strlen(name), '.', "weight_packed"))
            tensor->sign = tensor;
        if (tensor->states_scale)
            MBD_TRY(follow_record(tensor, in.all, error));
        tensor->info.scale = tensor->scale && !tensor->sign ? tensor->scale->info.name : NULL;
    }
    return MBD_OK;
}
