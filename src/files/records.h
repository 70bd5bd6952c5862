/* The membound.* metadata, which records what a container has no words for. It is a stored format:
 * docs/files.md defines it. */
#ifndef MBD_FILES_RECORDS_H
#define MBD_FILES_RECORDS_H

#include "files/container.h"

/* Applies the records of the file that was just read, whose tensors and metadata start at these
 * positions in the model, and drops their keys. */
mbd_status mbd_records_apply(mbd_model *model, size_t first_tensor, size_t first_key,
                             mbd_error *error);

/* Makes an object of the keys, with string values, that a new file needs; often there are none.
 * `types` is NULL, or describes the metadata that has been turned into text. */
mbd_status mbd_records_make(const mbd_contents *contents, const json_t *types, json_t **keys,
                            mbd_error *error);

#endif
