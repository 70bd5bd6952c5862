/* From a name to the tensors that make up one table. */
#ifndef MBD_FILES_SELECTION_H
#define MBD_FILES_SELECTION_H

#include "files/model.h"

/* A tensor named like "P.shard_3.weight". */
typedef struct mbd_piece_name {
    size_t prefix; /* the length of "P" */
    size_t stem;   /* the length of "P.shard" */
    size_t number;
} mbd_piece_name;

bool mbd_piece_parse(const char *name, mbd_piece_name *piece);

typedef struct mbd_selection {
    const mbd_tensor **tensors; /* in the order of their rows; for the caller to free */
    size_t count;
    bool is_pieced; /* these are all the pieces of a table, even if there is one */
} mbd_selection;

/* Finds a tensor, or the pieces that have this prefix. With no name, finds the model's only table,
 * not counting scales nor the tensor named `except`, which may be NULL. */
mbd_status mbd_select(const mbd_model *model, const char *name, const char *except,
                      mbd_selection *selection, mbd_error *error);

#endif
