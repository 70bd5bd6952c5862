/* What each container provides: reading a header into a model, and making one for a new file. */
#ifndef MBD_FILES_CONTAINER_H
#define MBD_FILES_CONTAINER_H

#include "files/model.h"

/* A tensor that is about to be written. */
typedef struct mbd_entry {
    /* Of its info, only the name, format, rank, shape, bytes and scale count. A tensor with no
     * format is a copy, and keeps its stored_type or ggml_type. */
    mbd_tensor tensor;
    /* Set by the container. */
    int64_t offset;    /* in the file */
    bool is_disguised; /* stored as another type or shape, so a record must tell the true ones */
} mbd_entry;

typedef struct mbd_contents {
    mbd_entry *entries;
    size_t entry_count;
    const mbd_metadata *metadata;
    size_t metadata_count;
} mbd_contents;

typedef struct mbd_container {
    const char *name;
    const char *ending;
    /* Appends a file's tensors and metadata to the model. */
    mbd_status (*read)(const mbd_mapping *file, mbd_model *model, mbd_error *error);
    /* Makes the header, places each entry after it and gives the file's size. Gaps are zeros. */
    mbd_status (*lay_out)(const mbd_contents *contents, mbd_buffer *header, int64_t *size,
                          mbd_error *error);
} mbd_container;

extern const mbd_container mbd_safetensors;
extern const mbd_container mbd_gguf;
extern const mbd_container mbd_npy;

/* By the path's ending, or NULL. */
const mbd_container *mbd_container_named(const char *path);

/* By the file's first bytes, or failing that its ending. JSON gives NULL: it may be a shard index.
 * Other files that people mistake for models are refused with advice. */
mbd_status mbd_container_recognise(const mbd_mapping *file, const mbd_container **container,
                                   mbd_error *error);

/* A tensor with no rows takes no bytes, however long one would be. That length must fit too. */
mbd_status mbd_check_rows(const mbd_tensor_info *info, mbd_error *error);

/* Puts the entry at *end and moves that past it, and on to a multiple of `alignment`. */
mbd_status mbd_entry_place(mbd_entry *entry, int64_t alignment, int64_t *end, mbd_error *error);

/* Moves the entries, and *end, to after a header of this size. */
mbd_status mbd_contents_shift(const mbd_contents *contents, size_t header_size, int64_t *end,
                              mbd_error *error);

/* Lists the tensors from `first` on by where their bytes start, then by size. The caller frees the
 * list. NULL when memory runs out. */
mbd_tensor **mbd_tensors_by_address(const mbd_model *model, size_t first);

/* Whether a .npy file can hold the format, and why not. */
mbd_status mbd_npy_accepts(mbd_format format, mbd_error *error);

#endif
