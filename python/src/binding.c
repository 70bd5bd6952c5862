#include "binding.h"

void raise_wrong_type(const char *name, const char *wanted, PyObject *object) {
    OWNED *type = PyType_GetName(Py_TYPE(object));
    if (type)
        PyErr_Format(PyExc_TypeError, "%s must be %s, not %U", name, wanted, type);
}

static PyObject *exception_type(mbd_status status) {
    switch (status) {
    case MBD_ERROR_INDEX:
        return PyExc_IndexError;
    case MBD_ERROR_IO:
        return PyExc_OSError;
    case MBD_ERROR_MEMORY:
        return PyExc_MemoryError;
    case MBD_ERROR_DEVICE:
        return PyExc_RuntimeError;
    default:
        return PyExc_ValueError;
    }
}

void raise_error(const char *name, const mbd_error *error) {
    if (error->status == MBD_ERROR_CANCELLED && PyErr_Occurred())
        return;
    OWNED *message = name ? PyUnicode_FromFormat("%s: %s", name, error->message)
                          : PyUnicode_FromFormat("%s", error->message);
    if (!message)
        return;
    if (error->status != MBD_ERROR_IO || !error->system_error) {
        PyErr_SetObject(exception_type(error->status), message);
        return;
    }
    /* Given an errno, OSError's constructor picks the subclass, such as FileNotFoundError. */
    OWNED *exception = PyObject_CallFunction(PyExc_OSError, "iO", error->system_error, message);
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
}

PyObject *shape_tuple(int rank, const int64_t *shape) {
    OWNED *tuple = PyTuple_New(rank);
    for (int axis = 0; tuple && axis < rank; axis++) {
        PyObject *length = PyLong_FromLongLong(shape[axis]);
        if (!length || PyTuple_SetItem(tuple, axis, length) < 0)
            return NULL;
    }
    return Py_XNewRef(tuple);
}

bool add_type(PyObject *module, PyType_Spec *specification, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromSpec(specification);
    return *type && PyModule_AddType(module, *type) == 0;
}

bool add_record_type(PyObject *module, PyStructSequence_Desc *description, PyTypeObject **type) {
    *type = PyStructSequence_NewType(description);
    return *type && PyModule_AddType(module, *type) == 0;
}

void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

PyObject *import_from(const char *module, const char *name) {
    OWNED *imported = PyImport_ImportModule(module);
    return imported ? PyObject_GetAttrString(imported, name) : NULL;
}

static bool run_signal_handlers(void *context, uint64_t done, uint64_t total) {
    (void)done;
    (void)total;
    PyThreadState **thread = context;
    PyEval_RestoreThread(*thread);
    const bool go_on = !PyErr_Occurred() && PyErr_CheckSignals() == 0;
    *thread = PyEval_SaveThread();
    return go_on;
}

mbd_progress watch_signals(PyThreadState **thread) {
    return (mbd_progress){run_signal_handlers, thread};
}
