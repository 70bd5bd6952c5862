#include "arguments.h"

#include "ndarray.h"
#include "tensor.h"

static bool intern_names(signature *expected, int count) {
    for (int i = 0; i < count; i++) {
        if (!expected->interned[i])
            expected->interned[i] = PyUnicode_InternFromString(expected->names[i]);
        if (!expected->interned[i])
            return false;
    }
    return true;
}

static int find_keyword(const signature *expected, int count, PyObject *keyword) {
    /* Keywords written in source code are interned, so their addresses nearly always match. */
    for (int i = 0; i < count; i++)
        if (keyword == expected->interned[i])
            return i;
    for (int i = 0; i < count; i++)
        if (PyUnicode_CompareWithASCIIString(keyword, expected->names[i]) == 0)
            return i;
    return -1;
}

static bool place_keywords(signature *expected, int count, PyObject *keywords,
                           PyObject *const *values, PyObject **given) {
    if (!intern_names(expected, count))
        return false;
    const Py_ssize_t total = PyTuple_Size(keywords);
    for (Py_ssize_t i = 0; i < total; i++) {
        PyObject *keyword = PyTuple_GetItem(keywords, i);
        const int place = find_keyword(expected, count, keyword);
        if (place < 0)
            return RAISE(PyExc_TypeError, "%s() got an unexpected keyword argument %R",
                         expected->function, keyword);
        if (given[place])
            return RAISE(PyExc_TypeError, "%s() got multiple values for argument %R",
                         expected->function, keyword);
        given[place] = values[i];
    }
    return true;
}

bool parse_arguments(signature *expected, PyObject *const *args, Py_ssize_t nargs,
                     PyObject *keywords, PyObject *given[MAX_PARAMETERS]) {
    int count = 0;
    for (; expected->names[count]; count++)
        given[count] = count < nargs ? args[count] : NULL;
    const int most = expected->positional ? expected->positional : count;
    if (nargs > most)
        return RAISE(PyExc_TypeError, "%s() takes at most %d %sargument%s (%zd given)",
                     expected->function, most, most < count ? "positional " : "",
                     most == 1 ? "" : "s", nargs);
    if (keywords && !place_keywords(expected, count, keywords, args + nargs, given))
        return false;
    for (int i = 0; i < count; i++) {
        if (i < expected->required && !given[i])
            return RAISE(PyExc_TypeError, "%s() is missing its argument '%s'", expected->function,
                         expected->names[i]);
        if (i >= expected->required)
            given[i] = optional(given[i]);
    }
    return true;
}

bool parse_integer(PyObject *object, const char *name, int64_t *value) {
    if (!object)
        return true;
    if (PyBool_Check(object) || !PyIndex_Check(object)) {
        raise_wrong_type(name, "an integer", object);
        return false;
    }
    int overflow = 0;
    *value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow)
        return RAISE(PyExc_ValueError, "%s is %S, which does not fit in 64 bits", name, object);
    return *value != -1 || !PyErr_Occurred();
}

bool parse_flag(PyObject *object, const char *name, bool *value) {
    if (!object)
        return true;
    /* Anything has a truth value, so an argument in the wrong place would otherwise pass. */
    if (!PyLong_Check(object) && !ndarray_is_scalar(object)) {
        raise_wrong_type(name, "a bool", object);
        return false;
    }
    const int truth = PyObject_IsTrue(object);
    *value = truth > 0;
    return truth >= 0;
}

bool parse_format(PyObject *object, const char *name, mbd_format *format) {
    if (!object)
        return true;
    if (tensor_is_dtype(object))
        return tensor_dtype_format(object, name, format);
    if (!PyUnicode_Check(object))
        return ndarray_dtype_format(object, name, format);
    Py_ssize_t length = 0;
    const char *text = PyUnicode_AsUTF8AndSize(object, &length);
    if (!text)
        return false;
    if (strlen(text) != (size_t)length)
        return RAISE(PyExc_ValueError, "%s is %R, which is no format", name, object);
    mbd_error error;
    return succeeded(mbd_format_parse(text, format, &error), &error);
}

bool parse_choice(PyObject *object, const char *name, const char *const *choices, int *index) {
    if (!object)
        return true;
    if (!PyUnicode_Check(object)) {
        raise_wrong_type(name, "a str", object);
        return false;
    }
    for (int i = 0; choices[i]; i++) {
        if (PyUnicode_CompareWithASCIIString(object, choices[i]) == 0) {
            *index = i;
            return true;
        }
    }
    OWNED *listed = PyUnicode_FromFormat("'%s'", choices[0]);
    for (int i = 1; listed && choices[i]; i++)
        PyUnicode_AppendAndDel(
            &listed, PyUnicode_FromFormat(choices[i + 1] ? ", '%s'" : " or '%s'", choices[i]));
    return listed && RAISE(PyExc_ValueError, "%s must be %U, not %R", name, listed, object);
}

static bool bytes_text(PyObject *bytes, const char **text) {
    /* With no place for the length, a NUL inside the bytes is a ValueError. */
    return bytes && PyBytes_AsStringAndSize(bytes, (char **)text, NULL) == 0;
}

bool parse_name(PyObject *object, const char *name, PyObject **holder, const char **text) {
    if (!object)
        return true;
    if (!PyUnicode_Check(object)) {
        raise_wrong_type(name, "a str", object);
        return false;
    }
    *holder = PyUnicode_AsEncodedString(object, "utf-8", "surrogateescape");
    return bytes_text(*holder, text);
}

bool parse_path(PyObject *object, PyObject **holder, const char **text) {
    return PyUnicode_FSConverter(object, holder) && bytes_text(*holder, text);
}

bool parse_scale_block(PyObject *object, int64_t block[2]) {
    if (!object)
        return true;
    if (!PyTuple_Check(object) && !PyList_Check(object)) {
        raise_wrong_type("scale_block", "a pair (rows, columns)", object);
        return false;
    }
    OWNED *pair = PySequence_Tuple(object);
    if (!pair)
        return false;
    if (PyTuple_Size(pair) != 2)
        return RAISE(PyExc_ValueError, "scale_block must be a pair (rows, columns), not %R", pair);
    return parse_integer(PyTuple_GetItem(pair, 0), "scale_block[0]", &block[0]) &&
           parse_integer(PyTuple_GetItem(pair, 1), "scale_block[1]", &block[1]);
}
