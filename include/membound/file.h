/* Model files: opening their tensors in place as tables, and saving tables.
 *
 * A path is a .safetensors, .gguf or .npy file, a shard index, or a model folder. Files are mapped
 * and never changed. Output is written beside its target and then renamed, so a failure leaves no
 * half file and spoils no old one. */
#ifndef MEMBOUND_FILE_H
#define MEMBOUND_FILE_H

#include <membound/table.h>

MBD_BEGIN_DECLS

typedef struct mbd_open_options {
    size_t size;
    /* A tensor's name, or the common prefix of numbered pieces. NULL when there is only one. */
    const char *tensor;
    mbd_format format; /* as in mbd_wrap_options */
    int64_t width;     /* as in mbd_wrap_options */
    /* The scale tensor's name. NULL finds the one beside the tensor, and "" applies none. */
    const char *scale;
    int64_t scale_block[2]; /* as in mbd_wrap_options */
    /* If not 0, rows are read from disk as they are needed, in at most this many bytes of RAM. */
    int64_t memory;
    bool no_hot_tier; /* under `memory`, keep no rows from one lookup to the next */
} mbd_open_options;
#define MBD_OPEN_OPTIONS_INIT \
    { .size = sizeof(mbd_open_options) }

/* Opens one table. Only headers are read. A name that is not found lists the nearest ones. */
MBD_API mbd_status mbd_table_open(const char *path, const mbd_open_options *options,
                                  mbd_table **table, mbd_error *error);

/* An open model, for listing it or taking many tables from it. Safe to share between threads. */
typedef struct mbd_file mbd_file;

MBD_API mbd_status mbd_file_open(const char *path, mbd_file **file, mbd_error *error);

/* Accepts NULL. Tables taken from the file stay valid. */
MBD_API void mbd_file_close(mbd_file *file);

MBD_API mbd_status mbd_file_table(const mbd_file *file, const mbd_open_options *options,
                                  mbd_table **table, mbd_error *error);

/* Strings belong to the file. Names are the file's own bytes: show them with mbd_printable. */
typedef struct mbd_tensor_info {
    const char *name;
    const char *stored_type; /* in the container's words, such as "BF16", "Q2_K" or "<f4" */
    mbd_format format;       /* MBD_FORMAT_AUTO for a type that membound does not decode */
    int rank;
    int64_t shape[MBD_MAX_RANK]; /* in values, rows first */
    int64_t bytes;
    const char *scale; /* the name of the tensor that scales this one, or NULL */
    const char *path;  /* the shard that holds it */
} mbd_tensor_info;

/* "safetensors", "gguf" or "npy". */
MBD_API const char *mbd_file_container(const mbd_file *file);

/* These list a file: each returns false when `index` is past the last. A metadata value comes as
 * text, with a long array shortened to its type and length. */
MBD_API bool mbd_file_tensor_at(const mbd_file *file, size_t index, mbd_tensor_info *tensor);
MBD_API bool mbd_file_metadata_at(const mbd_file *file, size_t index, const char **key,
                                  const char **value);

/* Whether `path` is, under any name or link, one of the files that make up this model. */
MBD_API bool mbd_file_includes(const mbd_file *file, const char *path);

typedef struct mbd_save_options {
    size_t size;
    const char *tensor; /* its name in the new file; default "weight" */
    /* Convert on the way, a few rows at a time; MBD_FORMAT_AUTO keeps the format. */
    mbd_format format;
    mbd_scaling scaling; /* as in mbd_convert_options */
    int64_t block;       /* as in mbd_convert_options */
    mbd_progress progress;
} mbd_save_options;
#define MBD_SAVE_OPTIONS_INIT \
    { .size = sizeof(mbd_save_options) }

/* Writes a table, with its format, width and scale, in the container that the path's ending names.
 * A path that is one of the files of the model that the table came from is refused. To know them, a
 * converted or packed copy keeps those files mapped. */
MBD_API mbd_status mbd_table_save(const mbd_table *table, const char *path,
                                  const mbd_save_options *options, mbd_error *error);

typedef struct mbd_file_summary {
    size_t converted; /* tensors written in the new format */
    size_t kept;      /* tensors copied as they were */
    int64_t bytes;    /* the size of the new file */
} mbd_file_summary;

/* Writes every tensor and the metadata of a model to one file. Tensors that do not suit
 * options->format are kept as they are; docs/files.md has the rule. `summary` may be NULL. */
MBD_API mbd_status mbd_file_save(const mbd_file *file, const char *path,
                                 const mbd_save_options *options, mbd_file_summary *summary,
                                 mbd_error *error);

/* Reading a mapped file that has shrunk raises SIGBUS. After this call, an operation that meets
 * such a page fails with MBD_ERROR_IO instead, as do later ones on that table. A SIGBUS from any
 * other address goes to the handler that was there before. Calling it again changes nothing. */
MBD_API mbd_status mbd_guard_mapped_files(mbd_error *error);

/* Fails if one of the table's files is now shorter than when it was opened. A cut inside a file's
 * last page raises no signal, so this is the only way to notice one. */
MBD_API mbd_status mbd_table_check_files(const mbd_table *table, mbd_error *error);

MBD_END_DECLS
#endif
