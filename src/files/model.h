/* A model: the tensors and metadata of one or more mapped files, whatever their container. */
#ifndef MBD_FILES_MODEL_H
#define MBD_FILES_MODEL_H

#include <membound/parts.h>

#include "files/metadata.h"
#include "platform/mapping.h"

/* docs/files.md states these. */
enum {
    MBD_MAX_TENSORS = 4000000,
    MBD_MAX_KEYS = 1000000,
    MBD_MAX_SHARDS = 20000,
    MBD_MAX_JSON_BYTES = 100000000,
};

/* What a tensor of [rows, slot] bytes holds, when it is packed for disk. Each slot has a row, then
 * that row's scales if there are any, then zeros. */
typedef struct mbd_slots {
    mbd_format format;
    int rank;
    int64_t shape[MBD_MAX_RANK];
    int64_t width;
    mbd_format scale_format; /* MBD_FORMAT_AUTO for none */
    int64_t scale_block;     /* the columns that share a scale */
    bool scale_is_shared;    /* every slot has the same scales */
} mbd_slots;

typedef struct mbd_tensor {
    mbd_tensor_info info;
    const uint8_t *data; /* NULL if it lies in a shard that was not opened; info.path says which */
    uint32_t ggml_type;  /* in a GGUF file */
    mbd_format opaque;   /* for untyped elements, the unsigned format of their size */
    bool is_boolean;
    bool column_major;
    bool big_endian;
    const mbd_slots *slots; /* NULL for an ordinary tensor */

    /* The file records which scale applies (info.scale, or none), so names decide nothing. */
    bool states_scale;
    int64_t scale_block[2]; /* as recorded, or 0 */

    /* Set by mbd_link_siblings. */
    const struct mbd_tensor *scale;
    const struct mbd_tensor *second_scale;
    const struct mbd_tensor *sign; /* shows a quantisation that we do not decode */
    const struct mbd_tensor *second_sign;
    bool shares_scale;    /* the scale belongs to the table that this is a piece of */
    bool overrules_names; /* without its record, another sibling would be picked up */
    bool is_accessory;    /* it is another tensor's scale or sign */
} mbd_tensor;

typedef struct mbd_model {
    const char *path;
    const struct mbd_container *container;
    mbd_alarm alarm;
    mbd_arena arena;

    mbd_mapping *shards;
    size_t shard_count;
    mbd_identity *relatives; /* the index, and shards that were not opened */
    size_t relative_count;
    bool lacks_shards; /* some of `shards` are absent */

    /* While it loads: where absent shards are described, or else where present ones are to be. */
    mbd_outline given_outline;
    mbd_outline *made_outline;

    /* In the files' order. Those after the first `listed` lie in shards that were not opened. */
    mbd_tensor *tensors;
    size_t tensor_count;
    size_t listed;
    mbd_tensor **by_name;

    mbd_metadata *metadata;
    size_t metadata_count;

    int64_t tile[2]; /* the values that share a scale according to config.json, or 0 */
} mbd_model;

/* Reads the headers of a file, index or folder. The model must not move afterwards. On failure
 * there is nothing to free. */
mbd_status mbd_model_load(const char *path, mbd_outline outline, mbd_model *model,
                          mbd_error *error);
void mbd_model_free(mbd_model *model);

/* As in mbd_origin. */
mbd_status mbd_model_check(const mbd_model *model, bool look, mbd_error *error);
bool mbd_model_includes(const mbd_model *model, const char *path);

/* The tensors whose names begin with the same `matched` bytes, in order of name. */
typedef struct mbd_names {
    mbd_tensor **tensors;
    size_t count;
    size_t matched;
} mbd_names;

mbd_names mbd_model_names(const mbd_model *model);

/* Those that go on with the `length` bytes of `text`. */
mbd_names mbd_names_narrow(mbd_names names, const char *text, size_t length);

/* Those of all the names that begin as the one at `index` does. The search starts there, so its
 * time depends on how many it finds and not on how many there are. */
mbd_names mbd_names_around(mbd_names all, size_t index, size_t length);

/* The one whose name ends with `rest` after the matched bytes, or NULL. */
mbd_tensor *mbd_names_find(mbd_names names, const char *rest);

/* Searches the entries from `first` on. */
mbd_metadata *mbd_model_metadata(const mbd_model *model, size_t first, const char *key);

/* For the readers of containers. */

/* Appends a tensor that is blank but for a copy of its name. The pointer lasts until the next. */
mbd_status mbd_model_add_tensor(mbd_model *model, const char *name, size_t length, const char *path,
                                mbd_tensor **tensor, mbd_error *error);

/* Appends an entry, with a copy of its key, and of its value if that is a string. */
mbd_status mbd_model_add_metadata(mbd_model *model, const char *key, size_t length,
                                  mbd_metadata entry, mbd_error *error);

/* Sorts the names, refuses those that repeat, and merges the shards' metadata. An entry whose key
 * has been set to NULL is dropped. */
mbd_status mbd_model_index(mbd_model *model, mbd_error *error);

/* The values in an array, or -1 if an axis is negative or the axes that are not 0 overflow. */
int64_t mbd_shape_values(int rank, const int64_t *shape);

/* How a tensor's bytes divide into rows. The first axis counts them, except that a single axis of
 * blocks is one row. False if the format cannot have this shape. */
typedef struct mbd_rows {
    int64_t count;
    int64_t width;
    int64_t row_bytes;
    int64_t bytes;
} mbd_rows;

bool mbd_shape_rows(mbd_format format, int rank, const int64_t *shape, mbd_rows *rows);

#endif
