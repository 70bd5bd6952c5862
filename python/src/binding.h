/* What every file of the extension uses: references, exceptions and the GIL. */
#ifndef MBD_PYTHON_BINDING_H
#define MBD_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <membound/membound.h>

/* Unless it says otherwise, a function that returns false or NULL has set an exception. */

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline void drop_reference(PyObject **object) {
    Py_XDECREF(*object);
}

/* Declares a reference, possibly NULL, that is dropped when its scope ends. */
#define OWNED __attribute__((cleanup(drop_reference))) PyObject

/* Newer headers assume in Py_RETURN_NONE that None is immortal, which in Python 3.11 it is not. */
static inline PyObject *none(void) {
    return Py_NewRef(Py_None);
}

/* Takes PyErr_Format's arguments, and is false. */
#define RAISE(type, ...) (PyErr_Format(type, __VA_ARGS__), false)

/* Raises TypeError: "`name` must be `wanted`, not <the object's type>". */
void raise_wrong_type(const char *name, const char *wanted, PyObject *object);

/* Raises the exception that stands for a library error. A `name` goes before the message. */
void raise_error(const char *name, const mbd_error *error);

static inline bool succeeded(mbd_status status, const mbd_error *error) {
    if (status != MBD_OK)
        raise_error(NULL, error);
    return status == MBD_OK;
}

PyObject *shape_tuple(int rank, const int64_t *shape);

/* Each makes a type, keeps it in `type` for good, and adds it to the module. */
bool add_type(PyObject *module, PyType_Spec *specification, PyTypeObject **type);
bool add_record_type(PyObject *module, PyStructSequence_Desc *description, PyTypeObject **type);

/* Ends the dealloc of a type that the garbage collector does not track. */
void free_object(PyObject *self);

/* Returns `module.name`, importing the module if need be. */
PyObject *import_from(const char *module, const char *name);

/* Taking the GIL back from a busy thread can cost a whole 5 ms switch interval, so it is given up
 * only for work that touches enough values to last some microseconds. */
#define LONG_WORK 32768.0

/* Pass the result to end_work. No Python object may be touched between the two. */
static inline PyThreadState *begin_work(double values) {
    return values >= LONG_WORK ? PyEval_SaveThread() : NULL;
}

static inline void end_work(PyThreadState *thread) {
    if (thread)
        PyEval_RestoreThread(thread);
}

/* A progress callback that cancels the work when a signal handler raises, as Ctrl-C's does.
 * `thread` is where the result of begin_work(LONG_WORK) is kept. */
mbd_progress watch_signals(PyThreadState **thread);

#endif
