#include "ndarray.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/ndarrayobject.h>

bool ndarray_import(void) {
    return PyArray_ImportNumPyAPI() == 0;
}

bool ndarray_check(PyObject *object) {
    return PyArray_Check(object);
}

bool ndarray_is_scalar(PyObject *object) {
    return PyObject_TypeCheck(object, &PyGenericArrType_Type);
}

static bool descr_format(PyArray_Descr *descr, const char *name, mbd_format *format) {
    if (PyTypeNum_ISUSERDEF(descr->type_num)) {
        OWNED *type = PyType_GetName(descr->typeobj);
        const char *text = type ? PyUnicode_AsUTF8AndSize(type, NULL) : NULL;
        if (!text)
            return false;
        *format = dtype_format(text);
    } else {
        *format = plain_format(descr->kind, PyDataType_ELSIZE(descr));
    }
    if (*format != MBD_FORMAT_AUTO && value_bytes(*format) == PyDataType_ELSIZE(descr))
        return true;
    raise_unsupported_values(name, (PyObject *)descr);
    return false;
}

static bool take_shape(view *opened, PyArrayObject *array) {
    if (!view_set_rank(opened, PyArray_NDIM(array)))
        return false;
    for (int axis = 0; axis < opened->array.rank; axis++) {
        opened->array.shape[axis] = PyArray_DIM(array, axis);
        opened->array.strides[axis] = PyArray_STRIDE(array, axis);
    }
    return true;
}

bool ndarray_open(view *opened, PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    opened->owner = Py_NewRef(object);
    opened->writable = PyArray_ISWRITEABLE(array);
    opened->array.data = PyArray_DATA(array);
    opened->array.big_endian = PyArray_ISBYTESWAPPED(array);
    return descr_format(PyArray_DESCR(array), opened->name, &opened->array.format) &&
           take_shape(opened, array);
}

PyObject *ndarray_from(PyObject *object, const char *name) {
    OWNED *array = PyArray_FROM_O(object);
    if (!array)
        return NULL;
    const int type = PyArray_TYPE((PyArrayObject *)array);
    if (PyArray_NDIM((PyArrayObject *)array) == 0 &&
        (PyTypeNum_ISOBJECT(type) || PyTypeNum_ISFLEXIBLE(type))) {
        raise_wrong_type(name, "an array", object);
        return NULL;
    }
    return Py_NewRef(array);
}

PyObject *ndarray_flatten(PyObject *object, view *opened) {
    OWNED *array = PyArray_FROM_OT(object, NPY_OBJECT);
    if (!array || !take_shape(opened, (PyArrayObject *)array))
        return NULL;
    OWNED *flat = PyArray_Ravel((PyArrayObject *)array, NPY_CORDER);
    return flat ? PyArray_ToList((PyArrayObject *)flat) : NULL;
}

bool ndarray_dtype_format(PyObject *dtype, const char *name, mbd_format *format) {
    PyArray_Descr *descr = NULL;
    if (!PyArray_DescrConverter(dtype, &descr))
        return false;
    OWNED *held = (PyObject *)descr;
    if (!PyArray_ISNBO(descr->byteorder))
        return RAISE(PyExc_ValueError, "%s must be little-endian, not %S", name, held);
    return descr_format(descr, name, format);
}

/* A borrowed reference. */
static PyArray_Descr *format_descr(mbd_format format) {
    static PyArray_Descr *known[MBD_FORMAT_END];
    if (known[format])
        return known[format];
    const bool numpy_has_it = mbd_format_describe(format)->kind == MBD_KIND_INTEGER ||
                              format == plain_format('f', value_bytes(format));
    OWNED *type = import_from(numpy_has_it ? "numpy" : "ml_dtypes", dtype_name(format));
    if (!type && PyErr_ExceptionMatches(PyExc_ModuleNotFoundError))
        PyErr_Format(PyExc_ModuleNotFoundError,
                     "NumPy arrays of %s need the ml_dtypes package: pip install ml_dtypes",
                     dtype_name(format));
    return type && PyArray_DescrConverter(type, &known[format]) ? known[format] : NULL;
}

PyObject *ndarray_new(mbd_format format, int rank, const int64_t *shape, void **data) {
    _Static_assert(sizeof(npy_intp) == sizeof *shape, "shapes are passed to NumPy as they are");
    PyArray_Descr *descr = format_descr(format);
    if (!descr)
        return NULL;
    Py_INCREF((PyObject *)descr);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, descr, rank, (const npy_intp *)shape,
                                           NULL, NULL, 0, NULL);
    if (array)
        *data = PyArray_DATA((PyArrayObject *)array);
    return array;
}
