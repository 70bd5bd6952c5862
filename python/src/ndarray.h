/* NumPy's arrays. They are reached through its C API, which is several times quicker than the
 * buffer protocol and, unlike it, can describe the types of ml_dtypes. */
#ifndef MBD_PYTHON_NDARRAY_H
#define MBD_PYTHON_NDARRAY_H

#include "view.h"

bool ndarray_import(void);

/* These two never raise. */
bool ndarray_check(PyObject *object);
bool ndarray_is_scalar(PyObject *object);

bool ndarray_open(view *opened, PyObject *array);

/* numpy.asarray, for an object that holds numbers. */
PyObject *ndarray_from(PyObject *object, const char *name);

/* Returns the leaves of nested sequences, unconverted, as one list, and gives `opened` their
 * shape. Sequences of uneven lengths are left as leaves. */
PyObject *ndarray_flatten(PyObject *object, view *opened);

bool ndarray_dtype_format(PyObject *dtype, const char *name, mbd_format *format);

/* A contiguous array whose values are not yet set. */
PyObject *ndarray_new(mbd_format format, int rank, const int64_t *shape, void **data);

#endif
