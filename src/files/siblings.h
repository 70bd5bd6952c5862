/* The tensors that change what another one's values mean, found by their names. */
#ifndef MBD_FILES_SIBLINGS_H
#define MBD_FILES_SIBLINGS_H

#include "files/model.h"

/* Finds every tensor's scale, and any sign of a quantisation that we do not decode. The model must
 * be indexed. */
mbd_status mbd_link_siblings(mbd_model *model, mbd_error *error);

/* Exponents were saved as bytes before containers had a type for them. */
static inline bool mbd_scale_is_exponents(mbd_format table, mbd_format scale) {
    return scale == MBD_U8 && (table == MBD_FP8_E4M3 || table == MBD_FP8_E5M2);
}

#endif
