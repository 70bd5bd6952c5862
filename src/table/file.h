/* An open model, as the code that opens and saves tables sees it. */
#ifndef MBD_TABLE_FILE_H
#define MBD_TABLE_FILE_H

#include "files/model.h"
#include "table/origin.h"

struct mbd_file {
    mbd_origin origin;
    mbd_model model;
};

/* Opens one of the file's tensors as mbd_file_table does by default. Without `scaled`, it gives the
 * values as they are stored. */
mbd_status mbd_tensor_open(const mbd_file *file, const mbd_tensor *tensor, bool scaled,
                           mbd_table **table, mbd_error *error);

#endif
