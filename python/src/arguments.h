/* Reading a call's arguments without building a tuple or a dict. */
#ifndef MBD_PYTHON_ARGUMENTS_H
#define MBD_PYTHON_ARGUMENTS_H

#include "binding.h"

#define MAX_PARAMETERS 8

/* Defines a function of Python's fast calling convention, and lists one in a method table. */
#define FAST_FUNCTION(name) \
    PyObject *name(PyObject *self, PyObject *const *args, Py_ssize_t nargs, PyObject *keywords)
#define FAST_METHOD(name, function, doc) \
    { name, (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS, doc }

/* Kept in static storage, since its names are interned at the first call that has keywords. */
typedef struct signature {
    const char *function;
    int required;
    int positional; /* if not 0, the parameters after this many are keyword-only */
    const char *names[MAX_PARAMETERS + 1];
    PyObject *interned[MAX_PARAMETERS];
} signature;

/* Fills `given` with borrowed references in the signature's order. An optional argument that is
 * missing or None becomes NULL. */
bool parse_arguments(signature *expected, PyObject *const *args, Py_ssize_t nargs,
                     PyObject *keywords, PyObject *given[MAX_PARAMETERS]);

static inline PyObject *optional(PyObject *argument) {
    return argument == Py_None ? NULL : argument;
}

/* Each of these leaves its result as it was when `object` is NULL. */
bool parse_integer(PyObject *object, const char *name, int64_t *value);
bool parse_flag(PyObject *object, const char *name, bool *value);

/* A format's name, or a NumPy or PyTorch type. */
bool parse_format(PyObject *object, const char *name, mbd_format *format);

/* The place of a string among `choices`, which end with NULL. */
bool parse_choice(PyObject *object, const char *name, const char *const *choices, int *index);

/* A tensor's name, as the bytes that a file would hold. `*holder` owns the text. */
bool parse_name(PyObject *object, const char *name, PyObject **holder, const char **text);

/* A str, bytes or os.PathLike. `*holder` owns the text. */
bool parse_path(PyObject *object, PyObject **holder, const char **text);

/* The rows and columns that share a scale. */
bool parse_scale_block(PyObject *object, int64_t block[2]);

#endif
