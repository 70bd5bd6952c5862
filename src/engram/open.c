/* Making a layer from a checkpoint's tensors. */
#include <membound/pack.h>

#include <stdio.h>
#include <stdlib.h>

#include "engram/checkpoint.h"
#include "table/table.h"

/* Far above any model's, and low enough that no size below can overflow. */
enum { MAX_WIDTH = 1 << 24 };

static const mbd_setting epsilon = {"attention.layer_norm_rms_epsilon", "rms_norm_eps"};

static mbd_status name_table(mbd_checkpoint *checkpoint, const char **name, mbd_error *error) {
    *name = checkpoint->naming->table;
    return checkpoint->naming->table_has_no_prefix
               ? MBD_OK
               : mbd_checkpoint_name(checkpoint, *name, 0, name, error);
}

static mbd_status open_table(mbd_checkpoint *checkpoint, mbd_engram *engram, mbd_error *error) {
    mbd_open_options options = MBD_OPEN_OPTIONS_INIT;
    options.memory = checkpoint->options->memory;
    options.no_hot_tier = checkpoint->options->no_hot_tier;
    MBD_TRY(name_table(checkpoint, &options.tensor, error));
    if (checkpoint->options->table)
        engram->table = mbd_table_retain(checkpoint->options->table);
    else
        MBD_TRY(mbd_file_table(checkpoint->file, &options, &engram->table, error));

    const mbd_table_info *table = mbd_table_describe(engram->table);
    const mbd_ngram_spec *spec = mbd_ngram_hasher_describe(engram->hasher);
    int64_t rows = 0;
    for (int64_t head = 0; head < mbd_ngram_columns(spec); head++)
        rows += spec->sizes[head];
    if (table->rows < rows)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "'%s' has %" PRId64 " rows, but the heads' sizes add up to %" PRId64,
                        options.tensor, table->rows, rows);
    return mbd_check_range("the width of the table", table->width, 1, MAX_WIDTH, error);
}

/* Without the scale, such a tensor's codes would pass for its values. */
static mbd_status check_scaled(const mbd_table *table, const char *name, mbd_error *error) {
    const mbd_table_info *info = mbd_table_describe(table);
    if (info->value_format != MBD_F32 ||
        (mbd_format_describe(info->format)->kind == MBD_KIND_INTEGER && !info->scale))
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "'%s' is %s%s, but weights are floats of up to 32 bits, or codes with "
                        "their scales",
                        name, info->scale ? "" : "unscaled ", mbd_format_name(info->format));
    return MBD_OK;
}

static mbd_status add_projection(mbd_checkpoint *checkpoint, const char *name, mbd_engram *engram,
                                 mbd_error *error) {
    mbd_table **projection = &engram->projections[engram->projection_count++];
    MBD_TRY(mbd_checkpoint_table(checkpoint, name, projection, error));
    MBD_TRY(check_scaled(*projection, name, error));
    const mbd_table_info *info = mbd_table_describe(*projection);
    if (info->width != mbd_embedding_width(engram))
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "'%s' takes %" PRId64 " values, but a token's rows have %" PRId64, name,
                        info->width, mbd_embedding_width(engram));
    engram->info.projection_bytes += info->rows * info->row_bytes;
    return MBD_OK;
}

static mbd_status open_projections(mbd_checkpoint *checkpoint, mbd_engram *engram,
                                   mbd_error *error) {
    const mbd_engram_naming *naming = checkpoint->naming;
    const char *name;
    for (int64_t stream = 0; naming->keys && stream < MBD_MAX_STREAMS; stream++) {
        MBD_TRY(mbd_checkpoint_name(checkpoint, naming->keys, stream, &name, error));
        if (stream && !(strchr(naming->keys, '#') && mbd_checkpoint_find(checkpoint, name)))
            break;
        MBD_TRY(add_projection(checkpoint, name, engram, error));
    }
    MBD_TRY(mbd_checkpoint_name(checkpoint, naming->value, 0, &name, error));
    return add_projection(checkpoint, name, engram, error);
}

static int64_t projection_rows(const mbd_engram *engram, int64_t index) {
    return mbd_table_describe(engram->projections[index])->rows;
}

/* The value's matrix has one stream's width. Where it also holds the keys, the norms show it. */
static mbd_status find_streams(mbd_checkpoint *checkpoint, mbd_engram *engram, mbd_error *error) {
    int64_t width = projection_rows(engram, engram->projection_count - 1);
    if (!checkpoint->naming->keys) {
        const char *name;
        mbd_table *norms;
        MBD_TRY(mbd_checkpoint_name(checkpoint, checkpoint->naming->key_norms, 0, &name, error));
        MBD_TRY(mbd_checkpoint_table(checkpoint, name, &norms, error));
        width -= mbd_table_describe(norms)->rows * mbd_table_describe(norms)->width;
        mbd_table_close(norms);
    }
    MBD_TRY(
        mbd_check_range("the number of rows that project the value", width, 1, MAX_WIDTH, error));
    engram->info.width = width;
    engram->info.streams = -1;
    for (int64_t i = 0; i < engram->projection_count; i++) {
        if (projection_rows(engram, i) % width)
            return MBD_FAIL(error, MBD_ERROR_CONTENT,
                            "a projection has %" PRId64
                            " rows, which are not whole streams of %" PRId64,
                            projection_rows(engram, i), width);
        engram->info.streams += projection_rows(engram, i) / width;
    }
    return mbd_check_range("the number of streams", engram->info.streams, 1, MBD_MAX_STREAMS,
                           error);
}

/* Only the integer kernels gain from a copy. Floats stream as fast from the file. */
static mbd_status pack_projections(mbd_engram *engram, mbd_error *error) {
    for (int64_t i = 0; i < engram->projection_count; i++) {
        if (!mbd_current_kernels()
                 ->gemv[mbd_table_describe(engram->projections[i])->format]
                 .write_panel)
            continue;
        mbd_table *packed;
        MBD_TRY(mbd_table_pack(engram->projections[i], MBD_FOR_GEMV, &packed, error));
        mbd_table_close(engram->projections[i]);
        engram->projections[i] = packed;
    }
    return MBD_OK;
}

static mbd_status pack_table(mbd_engram *engram, const mbd_engram_options *options,
                             mbd_error *error) {
    if (options->memory)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "packing copies the table to RAM, so it does not go with a cap on memory");
    mbd_table *packed = NULL;
    MBD_TRY(mbd_table_pack_with(engram->table, MBD_FOR_LOOKUP, options->pack, &packed, error));
    mbd_table_close(engram->table);
    engram->table = packed;
    return MBD_OK;
}

static mbd_status allocate_floats(int64_t count, float **floats, mbd_error *error) {
    *floats = calloc((size_t)count, sizeof **floats);
    return *floats ? MBD_OK : MBD_FAIL_MEMORY(error, (size_t)count * sizeof **floats);
}

/* Reads `count` values from one tensor, or an equal part of them from each stream's. */
static mbd_status read_floats(mbd_checkpoint *checkpoint, const char *pattern, int64_t streams,
                              int64_t count, float *out, mbd_error *error) {
    const int64_t parts = strchr(pattern, '#') ? streams : 1;
    for (int64_t part = 0; part < parts; part++) {
        const char *name;
        MBD_TRY(mbd_checkpoint_name(checkpoint, pattern, part, &name, error));
        MBD_TRY(mbd_checkpoint_read(checkpoint, name, count / parts, MBD_F32,
                                    out + part * (count / parts), error));
    }
    return MBD_OK;
}

static mbd_status read_norms(mbd_checkpoint *checkpoint, const char *pattern,
                             const mbd_engram_info *info, float **weights, mbd_error *error) {
    const int64_t count = info->streams * info->width;
    MBD_TRY(allocate_floats(count, weights, error));
    MBD_TRY(read_floats(checkpoint, pattern, info->streams, count, *weights, error));
    for (int64_t i = 0; i < count; i++)
        (*weights)[i] += checkpoint->naming->norm_offset;
    return MBD_OK;
}

static mbd_status read_biases(mbd_checkpoint *checkpoint, mbd_engram *engram, mbd_error *error) {
    const mbd_engram_naming *naming = checkpoint->naming;
    const int64_t streams = engram->info.streams, width = engram->info.width;
    MBD_TRY(allocate_floats((streams + 1) * width, &engram->biases, error));
    MBD_TRY(read_floats(checkpoint, naming->key_biases, streams, streams * width, engram->biases,
                        error));
    return read_floats(checkpoint, naming->value_bias, streams, width,
                       engram->biases + streams * width, error);
}

static mbd_status read_gate(mbd_checkpoint *checkpoint, mbd_engram *engram, mbd_error *error) {
    const mbd_engram_naming *naming = checkpoint->naming;
    engram->zero_has_sign = naming->family->zero_has_sign;
    engram->gate_epsilon = naming->family->gate_epsilon;
    if (engram->gate_epsilon == 0)
        MBD_TRY(mbd_setting_positive(checkpoint, epsilon, &engram->gate_epsilon, error));
    MBD_TRY(
        read_norms(checkpoint, naming->query_norms, &engram->info, &engram->gate_weights, error));
    float *keys = NULL;
    const mbd_status status =
        read_norms(checkpoint, naming->key_norms, &engram->info, &keys, error);
    for (int64_t i = 0; status == MBD_OK && i < engram->info.streams * engram->info.width; i++)
        engram->gate_weights[i] *= keys[i];
    free(keys);
    return status;
}

/* The file has each channel's taps together, and kernels want each tap's channels. */
static mbd_status read_taps(const mbd_table *stored, const char *name, mbd_engram *engram,
                            mbd_error *error) {
    const int64_t width = engram->info.width, channels = engram->info.streams * width;
    const int64_t taps = engram->taps = mbd_table_describe(stored)->width;
    if (mbd_table_describe(stored)->rows != channels || taps < 1 || taps > MBD_MAX_TAPS)
        return MBD_FAIL(error, MBD_ERROR_CONTENT,
                        "'%s' has %" PRId64 " rows of %" PRId64 " taps, not %" PRId64
                        " rows of 1 to %d",
                        name, mbd_table_describe(stored)->rows, taps, channels, MBD_MAX_TAPS);
    MBD_TRY(allocate_floats(channels * taps, &engram->tap_weights, error));
    for (int64_t channel = 0; channel < channels; channel++) {
        float row[MBD_MAX_TAPS];
        MBD_TRY(mbd_table_read(stored, channel, 1, MBD_F32, row, error));
        for (int64_t tap = 0; tap < taps; tap++)
            engram->tap_weights[(channel / width * taps + tap) * width + channel % width] =
                row[tap];
    }
    return MBD_OK;
}

static mbd_status read_convolution(mbd_checkpoint *checkpoint, mbd_engram *engram,
                                   mbd_error *error) {
    const mbd_engram_naming *naming = checkpoint->naming;
    const char *name;
    mbd_table *stored;
    MBD_TRY(mbd_checkpoint_name(checkpoint, naming->convolution, 0, &name, error));
    MBD_TRY(mbd_checkpoint_table(checkpoint, name, &stored, error));
    const mbd_status status = read_taps(stored, name, engram, error);
    mbd_table_close(stored);
    MBD_TRY(status);
    engram->dilation = mbd_ngram_hasher_describe(engram->hasher)->order;
    engram->info.past_rows = (engram->taps - 1) * engram->dilation;
    engram->norm_epsilon =
        naming->family->norm_epsilon > 0 ? naming->family->norm_epsilon : engram->gate_epsilon;
    return read_norms(checkpoint, naming->convolution_norms, &engram->info, &engram->norm_weights,
                      error);
}

static mbd_status load(mbd_checkpoint *checkpoint, mbd_engram *engram, mbd_error *error) {
    const mbd_engram_naming *naming = checkpoint->naming;
    MBD_TRY(naming->family->make_hasher(checkpoint, &engram->hasher, error));
    MBD_TRY(open_table(checkpoint, engram, error));
    MBD_TRY(check_scaled(engram->table, naming->table, error));
    MBD_TRY(open_projections(checkpoint, engram, error));
    MBD_TRY(find_streams(checkpoint, engram, error));
    MBD_TRY(read_gate(checkpoint, engram, error));
    if (naming->value_bias)
        MBD_TRY(read_biases(checkpoint, engram, error));
    if (naming->convolution)
        MBD_TRY(read_convolution(checkpoint, engram, error));
    if (checkpoint->options->pack)
        MBD_TRY(pack_table(engram, checkpoint->options, error));
    engram->info.family = naming->family->name;
    engram->info.hasher = engram->hasher;
    engram->info.table = engram->table;
    engram->kernels = mbd_current_kernels()->engram;
    engram->exact = checkpoint->options->exact;
    /* Exact products read rows, which panels would slow, and a cap shows that RAM is short. */
    const mbd_engram_options *options = checkpoint->options;
    const bool in_place = options->in_place || options->exact || options->memory;
    return in_place ? MBD_OK : pack_projections(engram, error);
}

mbd_status mbd_file_engram(const mbd_file *file, int64_t layer, const mbd_engram_options *given,
                           mbd_engram **engram, mbd_error *error) {
    MBD_REQUIRE(engram, error);
    *engram = NULL;
    MBD_REQUIRE(file, error);
    mbd_engram_options options = MBD_ENGRAM_OPTIONS_INIT;
    MBD_READ_OPTIONS(options, given, error);
    MBD_TRY(mbd_check_range("the layer", layer, 0, INT32_MAX, error));
    mbd_engram *made = calloc(1, sizeof *made);
    if (!made)
        return MBD_FAIL_MEMORY(error, sizeof *made);
    mbd_checkpoint checkpoint;
    mbd_status status = mbd_checkpoint_open(file, layer, &options, &checkpoint, error);
    if (status == MBD_OK)
        status = load(&checkpoint, made, error);
    mbd_checkpoint_close(&checkpoint);
    /* A file that shrank was read as zeros. That causes any other failure, and may cause none. */
    const mbd_status source = mbd_model_check(&file->model, true, error);
    status = source != MBD_OK ? source : status;
    if (status != MBD_OK) {
        mbd_engram_close(made);
        mbd_error_prefix(error, "layer %" PRId64 " of %s", layer, file->model.path);
        return status;
    }
    *engram = made;
    return MBD_OK;
}

mbd_status mbd_file_engram_table_name(const mbd_file *file, int64_t layer,
                                      char name[MBD_MAX_ENGRAM_NAME], mbd_error *error) {
    MBD_REQUIRE(file, error);
    MBD_REQUIRE(name, error);
    mbd_checkpoint checkpoint = {.file = file, .layer = layer};
    const char *found = NULL;
    mbd_status status = mbd_checkpoint_find_layer(&checkpoint, error);
    if (status == MBD_OK)
        status = name_table(&checkpoint, &found, error);
    if (status == MBD_OK)
        status = mbd_check_range("the length of the table's name",
                                 snprintf(name, MBD_MAX_ENGRAM_NAME, "%s", found), 1,
                                 MBD_MAX_ENGRAM_NAME - 1, error);
    mbd_checkpoint_close(&checkpoint);
    if (status != MBD_OK)
        mbd_error_prefix(error, "layer %" PRId64 " of %s", layer, file->model.path);
    return status;
}

mbd_status mbd_engram_open(const char *path, int64_t layer, const mbd_engram_options *options,
                           mbd_engram **engram, mbd_error *error) {
    MBD_REQUIRE(engram, error);
    *engram = NULL;
    mbd_file *file;
    MBD_TRY(mbd_file_open(path, &file, error));
    const mbd_status status = mbd_file_engram(file, layer, options, engram, error);
    mbd_file_close(file);
    return status;
}

void mbd_engram_close(mbd_engram *engram) {
    if (!engram)
        return;
    if (engram->device_memory)
        mbd_device_free(engram->hasher->device, engram->device_memory);
    mbd_ngram_hasher_close(engram->hasher);
    mbd_table_close(engram->table);
    for (int64_t i = 0; i < engram->projection_count; i++)
        mbd_table_close(engram->projections[i]);
    free(engram->biases);
    free(engram->gate_weights);
    free(engram->tap_weights);
    free(engram->norm_weights);
    free(engram);
}

const mbd_engram_info *mbd_engram_describe(const mbd_engram *engram) {
    return &engram->info;
}
