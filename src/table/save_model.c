/* Saving a whole model: which tensors are converted, and what becomes of scales and metadata. */
#include <stdlib.h>

#include "base/options.h"
#include "files/gguf.h"
#include "files/names.h"
#include "files/selection.h"
#include "table/file.h"
#include "table/save.h"

/* What happens to one of the model's tensors. */
typedef struct task {
    bool converts;
    bool is_folded; /* a scale that a converted tensor's values take in */
    bool is_needed; /* a scale that a kept tensor still needs */
    bool is_planned;
    mbd_table *table; /* NULL when the bytes are copied */
    mbd_conversion conversion;
    size_t entry;
} task;

typedef struct saver {
    const mbd_file *file;
    const mbd_model *model;
    mbd_save_options options;
    mbd_writer writer;
    mbd_arena arena;
    task *tasks; /* one for each of the model's tensors, absent ones too */
    mbd_contents contents;
    mbd_metadata *metadata;
    mbd_file_summary summary;
} saver;

static task *task_of(const saver *save, const mbd_tensor *tensor) {
    return &save->tasks[tensor - save->model->tensors];
}

static bool is_dropped(const task *job) {
    return job->is_folded && !job->is_needed;
}

/* Whether the tensor is the kind that is worth converting, and has a shape that the format fits. */
static bool suits(const saver *save, const mbd_tensor *tensor, bool is_for_llama) {
    const mbd_tensor_info *info = &tensor->info;
    const mbd_format format = save->options.format;
    const mbd_format_info *to = mbd_format_describe(format);
    mbd_piece_name piece;
    if ((info->bytes == 0 && !mbd_piece_parse(info->name, &piece)) ||
        mbd_ends_with(info->name, "scale") || mbd_ends_with(info->name, "scale_inv") ||
        (mbd_format_describe(info->format)->kind == MBD_KIND_INTEGER && !tensor->scale))
        return false;
    if (is_for_llama && format != MBD_F32 && mbd_gguf_needs_floats(info))
        return false;
    if (to->kind == MBD_KIND_FLOAT && to->block_bytes >= 2)
        return true;
    mbd_rows rows;
    if (info->rank < 2 || !mbd_shape_rows(format, info->rank, info->shape, &rows))
        return false;
    /* ggml's blocks may not run on from one line of the last axis to the next. */
    return save->writer.container != &mbd_gguf || mbd_ggml_type_of(format) < 0 ||
           info->shape[info->rank - 1] % to->block_values == 0;
}

static mbd_status choose_tensors(saver *save, mbd_error *error) {
    const mbd_model *model = save->model;
    const bool is_for_llama =
        save->writer.container == &mbd_gguf && mbd_model_metadata(model, 0, MBD_GGUF_ARCHITECTURE);
    size_t tables = 0;
    for (size_t i = 0; i < model->tensor_count; i++)
        tables += !model->tensors[i].is_accessory;
    mbd_selection only;
    if (mbd_select(model, NULL, NULL, &only, NULL) == MBD_OK && only.is_pieced)
        tables = 1;
    free(only.tensors);

    for (size_t i = 0; i < model->tensor_count; i++) {
        const mbd_tensor *tensor = &model->tensors[i];
        task *job = &save->tasks[i];
        const bool changes =
            save->options.format && (tensor->slots || tensor->info.format != save->options.format ||
                                     save->options.scaling != MBD_SCALING_AUTO);
        /* A file's only table is what the caller means, whatever kind it is. */
        if (changes && tensor->data && !tensor->is_accessory &&
            (tables == 1 || (tensor->info.format && suits(save, tensor, is_for_llama)))) {
            const mbd_status status =
                mbd_tensor_open(save->file, tensor, true, &job->table, tables == 1 ? error : NULL);
            if (status != MBD_OK && tables == 1)
                return status;
            if (status == MBD_ERROR_MEMORY)
                return MBD_FAIL_HEADER_MEMORY(error);
            job->converts = status == MBD_OK;
        }
        if (tensor->scale && job->converts)
            task_of(save, tensor->scale)->is_folded = true;
        else if (tensor->scale)
            task_of(save, tensor->scale)->is_needed = true;
    }
    return MBD_OK;
}

/* Appending a number keeps the names that different tensors get apart. */
static const char *name_scale(saver *save, const mbd_tensor *tensor) {
    const char *name = mbd_arena_format(&save->arena, "%s" MBD_SCALE_ENDING, tensor->info.name);
    for (int attempt = 1; name; attempt++) {
        const mbd_tensor *holder = mbd_names_find(mbd_model_names(save->model), name);
        if (!holder || is_dropped(task_of(save, holder)))
            break;
        name =
            mbd_arena_format(&save->arena, "%s" MBD_SCALE_ENDING ".%d", tensor->info.name, attempt);
    }
    return name;
}

/* Left to choose, a piece whose values the integers hold exactly would get no scale, and would not
 * join the pieces that get one. */
static mbd_scaling choose_scaling(const mbd_save_options *options, const mbd_tensor *source) {
    const mbd_format_info *to = mbd_format_describe(options->format);
    mbd_piece_name piece;
    if (options->scaling == MBD_SCALING_AUTO && to->kind == MBD_KIND_INTEGER &&
        to->block_bytes <= to->block_values && mbd_piece_parse(source->info.name, &piece))
        return MBD_SCALING_ROW;
    return options->scaling;
}

static mbd_status plan(saver *save, const mbd_tensor *source, task *job, mbd_error *error) {
    mbd_save_options options = MBD_SAVE_OPTIONS_INIT;
    if (job->converts) {
        options = save->options;
        options.scaling = choose_scaling(&options, source);
    }
    MBD_TRY(mbd_writer_plan(&save->writer, job->table, &options, &job->conversion, error));
    job->is_planned = true;
    return MBD_OK;
}

static void drop_plan(task *job) {
    if (job->is_planned)
        mbd_conversion_free(&job->conversion);
    job->is_planned = false;
}

static mbd_status describe_converted(saver *save, const mbd_tensor *source, task *job,
                                     mbd_error *error) {
    MBD_TRY(mbd_writer_advance(&save->writer, 0, error));
    MBD_TRY(plan(save, source, job, error));
    mbd_entry *entries = &save->contents.entries[job->entry];
    mbd_tensor *tensor = &entries[0].tensor;
    tensor->is_boolean = false;
    if (source->slots) {
        tensor->info.rank = source->slots->rank;
        memcpy(tensor->info.shape, source->slots->shape, sizeof tensor->info.shape);
        tensor->slots = NULL;
    }
    tensor->states_scale =
        source->overrules_names || (source->scale && !is_dropped(task_of(save, source->scale)));
    tensor->info.scale = NULL;
    if (job->conversion.scale && !(tensor->info.scale = name_scale(save, source)))
        return MBD_FAIL_HEADER_MEMORY(error);
    MBD_TRY(mbd_entries_describe(&job->conversion, entries, error));
    if (!job->conversion.scale)
        return MBD_OK;
    save->contents.entry_count++;
    /* The header needs every new scale's shape, but their memory can wait for the tensor's turn. */
    if (job->conversion.scales_by_row)
        drop_plan(job);
    return MBD_OK;
}

static mbd_status describe_kept(saver *save, const mbd_tensor *source, task *job,
                                mbd_error *error) {
    const mbd_container *container = save->writer.container;
    if (!source->info.format && (container != save->model->container || container == &mbd_npy))
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "it is stored as %s, which membound cannot write to a %s file",
                        source->info.stored_type, container->ending);
    if (source->slots && container == &mbd_npy)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "it is packed for disk, which a .npy file cannot record");
    if (source->column_major || source->big_endian)
        return mbd_tensor_open(save->file, source, false, &job->table, error);

    /* The new file may have no config.json beside it, so it records the tile itself. */
    mbd_table *table;
    if (save->model->tile[0] && source->scale && !source->shares_scale &&
        mbd_tensor_open(save->file, source, true, &table, NULL) == MBD_OK) {
        mbd_tensor *tensor = &save->contents.entries[job->entry].tensor;
        tensor->states_scale = true;
        memcpy(tensor->scale_block, mbd_table_describe(table)->scale_block,
               sizeof tensor->scale_block);
        mbd_table_close(table);
    }
    return MBD_OK;
}

static mbd_status describe_tensor(saver *save, const mbd_tensor *source, task *job,
                                  mbd_error *error) {
    job->entry = save->contents.entry_count++;
    save->contents.entries[job->entry] = (mbd_entry){.tensor = *source};
    save->summary.converted += job->converts;
    save->summary.kept += !job->converts;
    return job->converts ? describe_converted(save, source, job, error)
                         : describe_kept(save, source, job, error);
}

static mbd_status write_tensor(saver *save, const mbd_tensor *source, task *job, mbd_error *error) {
    const mbd_entry *entries = &save->contents.entries[job->entry];
    if (!job->table)
        return mbd_writer_copy(&save->writer, entries, error);
    if (!job->is_planned)
        MBD_TRY(plan(save, source, job, error));
    if (!job->conversion.scale != !entries->tensor.info.scale)
        return MBD_FAIL_IO(error, 0, "%s changed while it was being read", source->info.path);
    MBD_TRY(mbd_writer_convert(&save->writer, &job->conversion, entries, error));
    drop_plan(job);
    return MBD_OK;
}

static mbd_status
for_each_tensor(saver *save, mbd_status (*step)(saver *, const mbd_tensor *, task *, mbd_error *),
                mbd_error *error) {
    for (size_t i = 0; i < save->model->listed; i++) {
        const mbd_tensor *tensor = &save->model->tensors[i];
        task *job = &save->tasks[i];
        const mbd_status status = is_dropped(job) ? MBD_OK : step(save, tensor, job, error);
        if (status != MBD_OK) {
            mbd_error_prefix(error, "tensor '%s'", tensor->info.name);
            return status;
        }
    }
    return MBD_OK;
}

/* Whether tensors were converted, and most values are now in the new format. */
static bool is_mostly_converted(const saver *save) {
    double margin = 0;
    for (size_t i = 0; i < save->model->listed; i++) {
        const mbd_tensor *tensor = &save->model->tensors[i];
        const double values = (double)mbd_shape_values(tensor->info.rank, tensor->info.shape);
        if (save->tasks[i].converts || tensor->info.format == save->options.format)
            margin += values;
        else if (!tensor->is_accessory)
            margin -= values;
    }
    return save->summary.converted && margin >= 0;
}

static mbd_status add_number(saver *save, const char *key, uint32_t number, mbd_error *error) {
    mbd_metadata *entry = &save->metadata[save->contents.metadata_count++];
    *entry = (mbd_metadata){.key = key, .type = MBD_VALUE_U32, .size = sizeof number};
    entry->value = mbd_arena_copy(&save->arena, &number, sizeof number);
    return entry->value ? MBD_OK : MBD_FAIL_HEADER_MEMORY(error);
}

/* Keys that describe the old file and not the model, which a bare array can do without. */
static bool is_bookkeeping(const char *key) {
    return strcmp(key, "format") == 0 || strcmp(key, MBD_GGUF_ALIGNMENT) == 0 ||
           strcmp(key, MBD_GGUF_FILE_TYPE) == 0 || strcmp(key, MBD_GGUF_QUANTISATION_VERSION) == 0;
}

static mbd_status describe_metadata(saver *save, mbd_error *error) {
    const mbd_model *model = save->model;
    const mbd_container *container = save->writer.container;
    const mbd_format format = save->options.format;
    const bool changes_type = is_mostly_converted(save);
    for (size_t i = 0; i < model->metadata_count; i++) {
        const char *key = model->metadata[i].key;
        if (mbd_gguf_is_split_key(key) || (container == &mbd_npy && is_bookkeeping(key)))
            continue;
        if (!changes_type || strcmp(key, MBD_GGUF_FILE_TYPE) != 0)
            save->metadata[save->contents.metadata_count++] = model->metadata[i];
        else if (mbd_gguf_file_type(format) >= 0)
            MBD_TRY(add_number(save, key, (uint32_t)mbd_gguf_file_type(format), error));
    }
    if (container == &mbd_gguf && save->summary.converted && mbd_ggml_type_of(format) >= 0 &&
        !mbd_format_describe(format)->plain &&
        !mbd_model_metadata(model, 0, MBD_GGUF_QUANTISATION_VERSION))
        return add_number(save, MBD_GGUF_QUANTISATION_VERSION, MBD_GGML_BLOCK_VERSION, error);
    return MBD_OK;
}

static mbd_status write_model(saver *save, mbd_error *error) {
    const mbd_model *model = save->model;
    save->tasks = calloc(model->tensor_count + 1, sizeof *save->tasks);
    save->contents.entries = calloc(2 * model->listed + 1, sizeof *save->contents.entries);
    save->metadata = calloc(model->metadata_count + 1, sizeof *save->metadata);
    save->contents.metadata = save->metadata;
    if (!save->tasks || !save->contents.entries || !save->metadata)
        return MBD_FAIL_HEADER_MEMORY(error);
    MBD_TRY(choose_tensors(save, error));
    MBD_TRY(for_each_tensor(save, describe_tensor, error));
    MBD_TRY(describe_metadata(save, error));
    MBD_TRY(mbd_writer_begin(&save->writer, &save->contents, error));
    return for_each_tensor(save, write_tensor, error);
}

static void free_saver(saver *save) {
    for (size_t i = 0; save->tasks && i < save->model->listed; i++) {
        drop_plan(&save->tasks[i]);
        mbd_table_close(save->tasks[i].table);
    }
    free(save->tasks);
    free(save->contents.entries);
    free(save->metadata);
    mbd_arena_free(&save->arena);
}

mbd_status mbd_file_save(const mbd_file *file, const char *path, const mbd_save_options *given,
                         mbd_file_summary *summary, mbd_error *error) {
    MBD_REQUIRE(file, error);
    MBD_REQUIRE(path, error);
    if (file->model.lacks_shards)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "this host lacks some of the shards of %s",
                        file->model.path);
    saver save = {.file = file, .model = &file->model, .options = MBD_SAVE_OPTIONS_INIT};
    MBD_READ_OPTIONS(save.options, given, error);
    if (save.options.tensor)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a whole model keeps its tensors' names, so it cannot be saved as '%s'",
                        save.options.tensor);
    const mbd_format_info *format = mbd_format_describe(save.options.format);
    if (save.options.format && (!format || !format->writable))
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "membound cannot convert to %s",
                        mbd_format_name(save.options.format));
    if (!format && save.options.scaling != MBD_SCALING_AUTO)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "a scaling needs a format to convert to");
    uint64_t total = 0;
    for (size_t i = 0; i < save.model->listed; i++)
        total += (uint64_t)save.model->tensors[i].info.bytes;

    mbd_status status = mbd_writer_open(&save.writer, path, mbd_file_includes(file, path),
                                        save.options.progress, total, error);
    if (status == MBD_OK)
        status = write_model(&save, error);
    /* A file that shrank is the cause of whatever else went wrong, and may have gone unnoticed. */
    const mbd_status source = mbd_model_check(save.model, true, error);
    status = mbd_writer_close(&save.writer, source != MBD_OK ? source : status, error);
    save.summary.bytes = save.writer.size;
    if (status == MBD_OK && summary)
        *summary = save.summary;
    free_saver(&save);
    return status;
}
