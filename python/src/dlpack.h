/* DLPack 1.x: the parts of its binary interface that membound uses, and arrays that offer it.
 * Distributions still ship headers from before version 1, so the layouts are declared here. */
#ifndef MBD_PYTHON_DLPACK_H
#define MBD_PYTHON_DLPACK_H

#include "view.h"

#define DLPACK_MAJOR 1
#define DLPACK_MINOR 1 /* the first with FP8 types */

/* DLTensor. */
typedef struct dlpack_tensor {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t rank;
    uint8_t type_code;
    uint8_t type_bits;
    uint16_t type_lanes;
    int64_t *shape;
    int64_t *strides; /* in values; before version 1.2, NULL for a contiguous array */
    uint64_t byte_offset;
} dlpack_tensor;

/* DLManagedTensor, from before version 1. */
typedef struct dlpack_unversioned {
    dlpack_tensor tensor;
    void *context;
    void (*deleter)(struct dlpack_unversioned *self);
} dlpack_unversioned;

/* DLManagedTensorVersioned. */
typedef struct dlpack_managed {
    uint32_t major;
    uint32_t minor;
    void *context;
    void (*deleter)(struct dlpack_managed *self);
    uint64_t flags;
    dlpack_tensor tensor;
} dlpack_managed;

/* DLPackExchangeAPI: C functions that a tensor type offers in place of __dlpack__. Each returns 0,
 * or -1 with an exception set. */
typedef struct dlpack_exchange {
    uint32_t major;
    uint32_t minor;
    const struct dlpack_exchange *older;
    void (*allocate)(void);
    void (*export_managed)(void);
    int (*import_managed)(dlpack_managed *stolen, void **object);
    int (*describe)(void *object, dlpack_tensor *tensor); /* may be NULL */
} dlpack_exchange;

_Static_assert(sizeof(dlpack_tensor) == 48 && sizeof(dlpack_managed) == 80 &&
                   offsetof(dlpack_exchange, describe) == 40,
               "DLPack fixes these layouts");

/* A type's exchange functions, or NULL, with no exception, if it has none that serve. */
const dlpack_exchange *dlpack_find_exchange(PyObject *type);

/* Fills in a view's array. `object` is the tensor's producer, for messages. */
bool dlpack_describe(view *opened, const dlpack_tensor *tensor, PyObject *object);

/* Sets `index` if the object says that it is on an NVIDIA GPU. */
bool dlpack_find_gpu(PyObject *object, int *index);

/* Takes over the tensor in a capsule from `object`. The view's owner will call its deleter. */
bool dlpack_consume(view *opened, PyObject *capsule, PyObject *object);

/* Whether such an owner's tensor is too old to say if it may be written. Never raises. */
bool dlpack_is_unversioned(PyObject *owner);

/* Opens an object through its __dlpack__ method. One on a GPU is made ready for the site's stream.
 */
bool dlpack_open(view *opened, PyObject *object);

/* A contiguous tensor whose values are not yet set. Its deleter frees it, and needs no GIL. */
dlpack_managed *dlpack_new(mbd_format format, int rank, const int64_t *shape, void **data);

#endif
