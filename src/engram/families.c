/* The models that have an Engram layer: their names for things, and where their hashes' constants
 * come from. A stored constant is preferred to a derived one, and none is ever assumed. */
#include <float.h>

#include "engram/checkpoint.h"

#define IN_JSON(key) ((mbd_setting){NULL, key})
#define IN_GGUF(key) ((mbd_setting){key, NULL})

/* Where this layer comes among those that have a table. */
typedef struct layer_place {
    int64_t index;
    int64_t count;
} layer_place;

static mbd_status find_place(mbd_checkpoint *checkpoint, mbd_setting setting, int64_t number,
                             layer_place *place, mbd_error *error) {
    mbd_numbers layers;
    MBD_TRY(mbd_setting_list(checkpoint, setting, &layers, error));
    *place = (layer_place){0, layers.count};
    for (; place->index < layers.count; place->index++)
        if (layers.values[place->index] == number)
            return MBD_OK;
    return MBD_FAIL(error, MBD_ERROR_CONTENT, "the setting '%s' does not list %" PRId64,
                    setting.json ? setting.json : setting.gguf, number);
}

static mbd_status read_shape(mbd_checkpoint *checkpoint, mbd_setting order, mbd_setting heads,
                             mbd_ngram_spec *spec, mbd_error *error) {
    MBD_TRY(mbd_setting_number(checkpoint, order, &spec->order, error));
    MBD_TRY(mbd_setting_number(checkpoint, heads, &spec->heads, error));
    return mbd_check_ngram_shape(spec->order, spec->heads, error);
}

/* Where a list of constants may be stored. Either may be NULL. */
typedef struct stored_list {
    const char *tensor;
    const char *metadata; /* has the lists of all layers, end to end */
} stored_list;

/* Leaves *values NULL if the checkpoint does not hold them. */
static mbd_status read_stored(mbd_checkpoint *checkpoint, stored_list stored, layer_place place,
                              int64_t count, const int64_t **values, mbd_error *error) {
    mbd_numbers list;
    *values = NULL;
    if (mbd_setting_exists(checkpoint, IN_GGUF(stored.metadata))) {
        MBD_TRY(mbd_setting_list(checkpoint, IN_GGUF(stored.metadata), &list, error));
        if (list.count != place.count * count)
            return MBD_FAIL(error, MBD_ERROR_CONTENT,
                            "the metadata '%s' has %" PRId64 " values, not %" PRId64,
                            stored.metadata, list.count, place.count * count);
        *values = list.values + place.index * count;
        return MBD_OK;
    }
    const char *name = NULL;
    if (stored.tensor)
        MBD_TRY(mbd_checkpoint_name(checkpoint, stored.tensor, 0, &name, error));
    const mbd_tensor *tensor = name ? mbd_checkpoint_find(checkpoint, name) : NULL;
    if (!tensor)
        return MBD_OK;
    const mbd_format_info *format = mbd_format_describe(tensor->info.format);
    if (format && format->kind != MBD_KIND_INTEGER)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "'%s' is stored as %s, which will have rounded its integers", name,
                        format->name);
    MBD_TRY(mbd_numbers_allocate(checkpoint, count, &list, error));
    *values = list.values;
    return mbd_checkpoint_read(checkpoint, name, count, MBD_I64, list.values, error);
}

static mbd_status derive_multipliers(mbd_checkpoint *checkpoint, mbd_multiplier_family family,
                                     int64_t vocabulary, int64_t layer, int64_t seed,
                                     mbd_ngram_spec *spec, mbd_error *error) {
    mbd_numbers list;
    MBD_TRY(mbd_numbers_allocate(checkpoint, spec->order, &list, error));
    spec->multipliers = list.values;
    return mbd_ngram_multipliers(family, vocabulary, spec->order, layer, seed, list.values, error);
}

static mbd_status derive_sizes(mbd_checkpoint *checkpoint, mbd_setting base, layer_place place,
                               mbd_ngram_spec *spec, mbd_error *error) {
    mbd_numbers given, list;
    MBD_TRY(mbd_setting_list(checkpoint, base, &given, error));
    if (given.count != 1 && given.count < spec->order - 1)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "the setting '%s' has %" PRId64 " sizes for %" PRId64 " orders", base.json,
                        given.count, spec->order - 1);
    int64_t bases[MBD_MAX_NGRAM_ORDER];
    for (int64_t n = 0; n < spec->order - 1; n++)
        bases[n] = given.values[given.count == 1 ? 0 : n];
    MBD_TRY(mbd_numbers_allocate(checkpoint, mbd_ngram_columns(spec), &list, error));
    spec->sizes = list.values;
    return mbd_ngram_sizes(bases, spec->order, spec->heads, place.index, list.values, error);
}

/* Reads or derives the sizes, and checks that any stored offsets follow from them. */
static mbd_status find_sizes(mbd_checkpoint *checkpoint, stored_list sizes, stored_list offsets,
                             mbd_setting base, layer_place place, mbd_ngram_spec *spec,
                             mbd_error *error) {
    const int64_t columns = mbd_ngram_columns(spec);
    MBD_TRY(read_stored(checkpoint, sizes, place, columns, &spec->sizes, error));
    if (!spec->sizes)
        MBD_TRY(derive_sizes(checkpoint, base, place, spec, error));
    const int64_t *starts;
    MBD_TRY(read_stored(checkpoint, offsets, place, columns, &starts, error));
    uint64_t end = 0;
    for (int64_t head = 0; starts && head < columns; end += (uint64_t)spec->sizes[head++])
        if ((uint64_t)starts[head] != end)
            return MBD_FAIL(error, MBD_ERROR_CONTENT,
                            "head %" PRId64 " is stored as starting at row %" PRId64
                            ", but the sizes before it add up to %" PRIu64,
                            head, starts[head], end);
    return MBD_OK;
}

/* transformers sorts the layers and counts them from 1; GGUF counts from 0. */
static mbd_status find_qwen_place(mbd_checkpoint *checkpoint, layer_place *place,
                                  mbd_error *error) {
    if (mbd_setting_exists(checkpoint, IN_GGUF("ple.layers"))) {
        MBD_TRY(find_place(checkpoint, IN_GGUF("ple.layers"), checkpoint->layer, place, error));
    } else {
        mbd_numbers layers;
        MBD_TRY(
            find_place(checkpoint, IN_JSON("ple_layer_ids"), checkpoint->layer + 1, place, error));
        MBD_TRY(mbd_setting_list(checkpoint, IN_JSON("ple_layer_ids"), &layers, error));
        place->index = 0;
        for (int64_t i = 0; i < layers.count; i++)
            place->index += layers.values[i] <= checkpoint->layer;
    }
    if (place->count > 1 && checkpoint->naming->table_has_no_prefix)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "%" PRId64 " layers are listed, but the file has a name for only one table",
                        place->count);
    return MBD_OK;
}

static mbd_status make_qwen_hasher(mbd_checkpoint *checkpoint, mbd_ngram_hasher **hasher,
                                   mbd_error *error) {
    const mbd_setting vocabulary = {"vocab_size", "vocab_size"};
    mbd_ngram_spec spec = MBD_NGRAM_SPEC_INIT;
    layer_place place;
    mbd_numbers ends;
    if (checkpoint->options->token_map)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "Qwen's layer takes no token map");
    MBD_TRY(find_qwen_place(checkpoint, &place, error));
    MBD_TRY(read_shape(checkpoint, (mbd_setting){"ple.ngram_size", "ngram_size"},
                       (mbd_setting){"ple.heads_per_ngram", "heads_per_ngram"}, &spec, error));
    MBD_TRY(mbd_setting_list(checkpoint, (mbd_setting){"ple.eos_token_id", "eos_token_id"}, &ends,
                             error));
    spec.eos_id = ends.values[0];
    MBD_TRY(read_stored(
        checkpoint, (stored_list){"ple.ple_embedding.layer_multipliers", "ple.layer_multipliers"},
        place, spec.order, &spec.multipliers, error));
    const mbd_tensor *words = mbd_checkpoint_find(checkpoint, "token_embd.weight");
    if (!spec.multipliers || mbd_setting_exists(checkpoint, vocabulary))
        MBD_TRY(mbd_setting_number(checkpoint, vocabulary, &spec.vocabulary, error));
    else if (words)
        spec.vocabulary = words->info.shape[0];
    if (!spec.multipliers) {
        int64_t seed;
        MBD_TRY(mbd_setting_number(checkpoint, IN_JSON("seed"), &seed, error));
        MBD_TRY(derive_multipliers(checkpoint, MBD_MULTIPLIERS_QWEN, spec.vocabulary, place.index,
                                   seed, &spec, error));
    }
    MBD_TRY(find_sizes(
        checkpoint,
        (stored_list){"ple.ple_embedding.ngram_heads_vocab_sizes", "ple.head_vocab_sizes"},
        (stored_list){"ple.ple_embedding.ngram_heads_offsets", "ple.head_offsets"},
        IN_JSON("ngram_vocab_size_base"), place, &spec, error));
    return mbd_ngram_hasher_new(&spec, hasher, error);
}

/* Takes the token map that is given or stored. One is needed unless the settings show that no two
 * tokens are merged. `hashed` receives the number of tokens after the map. */
static mbd_status find_token_map(mbd_checkpoint *checkpoint, mbd_ngram_spec *spec, int64_t *hashed,
                                 mbd_error *error) {
    const mbd_setting compressed = {"engram.compressed_vocab_size", "engram_compressed_vocab_size"};
    int64_t stated = 0;
    if (mbd_setting_exists(checkpoint, compressed))
        MBD_TRY(mbd_setting_number(checkpoint, compressed, &stated, error));
    spec->token_map = checkpoint->options->token_map;
    spec->vocabulary = checkpoint->options->token_map_length;
    if (!spec->token_map && mbd_setting_exists(checkpoint, IN_GGUF("engram.token_map"))) {
        mbd_numbers stored;
        MBD_TRY(mbd_setting_list(checkpoint, IN_GGUF("engram.token_map"), &stored, error));
        spec->token_map = stored.values;
        spec->vocabulary = stored.count;
    }
    if (!spec->token_map) {
        if (mbd_setting_exists(checkpoint, IN_JSON("vocab_size")))
            MBD_TRY(mbd_setting_number(checkpoint, IN_JSON("vocab_size"), hashed, error));
        spec->vocabulary = stated;
        if (stated && stated == *hashed)
            return MBD_OK;
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "it hashes compressed tokens, and the checkpoint does not hold the map: "
                        "give token_map (--token-map), which membound.compress_tokens in Python "
                        "makes from the model's tokenizer.json");
    }
    for (int64_t token = 0; token < spec->vocabulary; token++) {
        MBD_TRY(mbd_check_range("an entry of the token map", spec->token_map[token], 0,
                                spec->vocabulary - 1, error));
        *hashed = mbd_max(*hashed, spec->token_map[token] + 1);
    }
    if (stated && stated != *hashed)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the token map leaves %" PRId64 " tokens, but the model's '%s' is %" PRId64,
                        *hashed, compressed.json, stated);
    return MBD_OK;
}

static mbd_status find_v41_pad(mbd_checkpoint *checkpoint, mbd_ngram_spec *spec, mbd_error *error) {
    if (!mbd_setting_exists(checkpoint, IN_GGUF("engram.pad_id"))) {
        const bool older = mbd_setting_exists(checkpoint, IN_JSON("engram_pad_id"));
        return mbd_setting_number(checkpoint,
                                  IN_JSON(older ? "engram_pad_id" : "engram_pad_token_id"),
                                  &spec->pad_id, error);
    }
    /* GGUF stores it after the map, so any token that maps to it will do. */
    int64_t mapped;
    MBD_TRY(mbd_setting_number(checkpoint, IN_GGUF("engram.pad_id"), &mapped, error));
    for (spec->pad_id = 0; spec->pad_id < spec->vocabulary; spec->pad_id++)
        if ((spec->token_map ? spec->token_map[spec->pad_id] : spec->pad_id) == mapped)
            return MBD_OK;
    return MBD_FAIL(error, MBD_ERROR_CONTENT, "no token maps to 'engram.pad_id', %" PRId64, mapped);
}

static mbd_status make_v41_hasher(mbd_checkpoint *checkpoint, mbd_ngram_hasher **hasher,
                                  mbd_error *error) {
    mbd_ngram_spec spec = MBD_NGRAM_SPEC_INIT;
    layer_place place;
    int64_t hashed = 0;
    MBD_TRY(find_place(checkpoint, (mbd_setting){"engram.layer_ids", "engram_layer_ids"},
                       checkpoint->layer, &place, error));
    MBD_TRY(read_shape(checkpoint, (mbd_setting){"engram.max_ngram_size", "engram_max_ngram_size"},
                       (mbd_setting){"engram.head_count", "engram_n_heads"}, &spec, error));
    MBD_TRY(find_token_map(checkpoint, &spec, &hashed, error));
    MBD_TRY(find_v41_pad(checkpoint, &spec, error));
    MBD_TRY(read_stored(checkpoint, (stored_list){NULL, "engram.multipliers"}, place, spec.order,
                        &spec.multipliers, error));
    if (!spec.multipliers)
        MBD_TRY(derive_multipliers(checkpoint, MBD_MULTIPLIERS_DEEPSEEK, hashed, checkpoint->layer,
                                   0, &spec, error));
    MBD_TRY(find_sizes(
        checkpoint, (stored_list){NULL, "engram.primes"}, (stored_list){NULL, "engram.offsets"},
        (mbd_setting){"engram.vocab_size", "engram_vocab_size"}, place, &spec, error));
    return mbd_ngram_hasher_new(&spec, hasher, error);
}

static mbd_status make_demo_hasher(mbd_checkpoint *checkpoint, mbd_ngram_hasher **hasher,
                                   mbd_error *error) {
    mbd_ngram_spec spec = MBD_NGRAM_SPEC_INIT;
    layer_place place;
    int64_t hashed = 0, seed;
    MBD_TRY(find_place(checkpoint, IN_JSON("layer_ids"), checkpoint->layer, &place, error));
    MBD_TRY(read_shape(checkpoint, IN_JSON("max_ngram_size"), IN_JSON("n_head_per_ngram"), &spec,
                       error));
    MBD_TRY(find_token_map(checkpoint, &spec, &hashed, error));
    MBD_TRY(mbd_setting_number(checkpoint, IN_JSON("pad_id"), &spec.pad_id, error));
    MBD_TRY(mbd_setting_number(checkpoint, IN_JSON("seed"), &seed, error));
    MBD_TRY(derive_multipliers(checkpoint, MBD_MULTIPLIERS_DEEPSEEK, hashed, checkpoint->layer,
                               seed, &spec, error));
    MBD_TRY(find_sizes(checkpoint, (stored_list){0},
                       (stored_list){"engram.multi_head_embedding.offsets", NULL},
                       IN_JSON("engram_vocab_size"), place, &spec, error));
    return mbd_ngram_hasher_new(&spec, hasher, error);
}

static const mbd_engram_family qwen = {"qwen4", make_qwen_hasher, 0, 0, false};
static const mbd_engram_family v41 = {"deepseek_v41", make_v41_hasher, 0, 0, true};
/* Its gate leaves epsilon to PyTorch, which takes that of f32. */
static const mbd_engram_family demo = {"demo", make_demo_hasher, FLT_EPSILON, 1e-5F, false};

const mbd_engram_naming mbd_engram_namings[] = {
    {
        .family = &qwen,
        .layers = "layers.",
        .table = "ple.ple_embedding.ngram_embedding.weight",
        .keys = "ple.key_proj.weight",
        .value = "ple.value_proj.weight",
        .query_norms = "ple.norm_query.weight",
        .key_norms = "ple.norm_key.weight",
        .convolution = "ple.conv1d.weight",
        .convolution_norms = "ple.norm_conv.weight",
        .norm_offset = 1,
    },
    {
        /* llama.cpp's converter has already added 1 to the norms. */
        .family = &qwen,
        .layers = "blk.",
        .table = "per_layer_token_embd.weight",
        .table_has_no_prefix = true,
        .keys = "ple_key.weight",
        .value = "ple_value.weight",
        .query_norms = "ple_norm_query.weight",
        .key_norms = "ple_norm_key.weight",
        .convolution = "ple_conv1d.weight",
        .convolution_norms = "ple_norm_conv.weight",
    },
    {
        .family = &v41,
        .layers = "layers.",
        .table = "engram.embed.weight",
        .value = "engram.wkv.weight",
        .query_norms = "engram.q_weight",
        .key_norms = "engram.k_weight",
    },
    {
        .family = &v41,
        .layers = "blk.",
        .table = "engram_embd.weight",
        .value = "engram_wkv.weight",
        .query_norms = "engram_q.weight",
        .key_norms = "engram_k.weight",
    },
    {
        .family = &demo,
        .layers = "layers.",
        .table = "engram.multi_head_embedding.embedding.weight",
        .keys = "engram.key_projs.#.weight",
        .value = "engram.value_proj.weight",
        .key_biases = "engram.key_projs.#.bias",
        .value_bias = "engram.value_proj.bias",
        .query_norms = "engram.norm2.#.weight",
        .key_norms = "engram.norm1.#.weight",
        .convolution = "engram.short_conv.conv.weight",
        .convolution_norms = "engram.short_conv.norms.#.weight",
    },
    {0},
};
