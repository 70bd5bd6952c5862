#include "recording.h"

#include "table.h"

typedef struct recording_object {
    PyObject ob_base;
    mbd_trace *trace; /* NULL once closed; the GIL is held throughout, so one thread closes it */
} recording_object;

static PyTypeObject *recording_type;

static PyObject *recording_close(PyObject *self, PyObject *unused) {
    (void)unused;
    recording_object *recording = (recording_object *)self;
    mbd_error error;
    const mbd_status status = mbd_trace_close(recording->trace, &error);
    recording->trace = NULL;
    return succeeded(status, &error) ? none() : NULL;
}

static PyObject *recording_flush(PyObject *self, PyObject *unused) {
    (void)unused;
    mbd_trace *trace = ((recording_object *)self)->trace;
    mbd_error error;
    if (!trace)
        return PyErr_Format(PyExc_ValueError, "the recording is closed");
    return succeeded(mbd_trace_flush(trace, &error), &error) ? none() : NULL;
}

static PyObject *recording_enter(PyObject *self, PyObject *unused) {
    (void)unused;
    return Py_NewRef(self);
}

static void recording_dealloc(PyObject *self) {
    PyObject *raised[3];
    PyErr_Fetch(&raised[0], &raised[1], &raised[2]);
    OWNED *closed = recording_close(self, NULL);
    if (!closed)
        PyErr_WriteUnraisable((PyObject *)Py_TYPE(self));
    PyErr_Restore(raised[0], raised[1], raised[2]);
    free_object(self);
}

/* A list of (name, table), checked before any file is touched. */
static PyObject *named_tables(PyObject *given) {
    if (table_check(given))
        return Py_BuildValue("[(sO)]", "table", given);
    if (!PyDict_Check(given)) {
        raise_wrong_type("tables", "a Table, or a dict of them by name", given);
        return NULL;
    }
    OWNED *items = PyDict_Items(given);
    for (Py_ssize_t i = 0; items && i < PyList_Size(items); i++) {
        PyObject *name = PyTuple_GetItem(PyList_GetItem(items, i), 0);
        PyObject *table = PyTuple_GetItem(PyList_GetItem(items, i), 1);
        if (!PyUnicode_Check(name) || !table_check(table))
            return PyErr_Format(PyExc_TypeError,
                                "tables must map each str to a Table, and %R does not", name);
    }
    return Py_XNewRef(items);
}

static bool add_table(mbd_trace *trace, PyObject *item) {
    OWNED *holder = NULL;
    const char *name = NULL;
    const mbd_table *table = ((table_object *)PyTuple_GetItem(item, 1))->table;
    mbd_error error;
    return parse_name(PyTuple_GetItem(item, 0), "a name", &holder, &name) &&
           succeeded(mbd_table_record(table, trace, name, &error), &error);
}

static FAST_FUNCTION(record) {
    (void)self;
    enum { PATH, TABLES };
    static signature expected = {"record", 2, .names = {"path", "tables"}};
    PyObject *given[MAX_PARAMETERS];
    OWNED *holder = NULL;
    const char *path = NULL;
    if (!parse_arguments(&expected, args, nargs, keywords, given) ||
        !parse_path(given[PATH], &holder, &path))
        return NULL;
    OWNED *tables = named_tables(given[TABLES]);
    OWNED *made = tables ? PyType_GenericAlloc(recording_type, 0) : NULL;
    recording_object *recording = (recording_object *)made;
    mbd_error error;
    if (!made || !succeeded(mbd_trace_create(path, &recording->trace, &error), &error))
        return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(tables); i++)
        if (!add_table(recording->trace, PyList_GetItem(tables, i)))
            return NULL;
    return Py_NewRef(made);
}

static PyMethodDef methods[] = {
    {"close", recording_close, METH_NOARGS,
     "close($self, /)\n--\n\n"
     "Stop recording. Raise OSError if any part of the trace could not be written."},
    {"flush", recording_flush, METH_NOARGS,
     "flush($self, /)\n--\n\n"
     "Write out the lookups so far. Raise OSError if any could not be written."},
    {"__enter__", recording_enter, METH_NOARGS, NULL},
    {"__exit__", recording_close, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A trace that is being written, from record(). Dropping it closes it."},
    {Py_tp_dealloc, recording_dealloc},
    {Py_tp_methods, methods},
    {0},
};

static PyMethodDef functions[] = {
    FAST_METHOD("record", record,
                "record(path, tables)\n--\n\n"
                "Record the rows that are looked up in a Table, or in a dict of them by name.\n\n"
                "    with membound.record('run.trace', table):\n"
                "        serve()\n\n"
                "Lookups from every thread and forked child go into the trace until it is closed.\n"
                "path may replace an earlier trace, but no other file."),
    {0},
};

bool recording_add_to(PyObject *module) {
    static PyType_Spec specification = {
        .name = "membound.Recording",
        .basicsize = sizeof(recording_object),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    return add_type(module, &specification, &recording_type) &&
           PyModule_AddFunctions(module, functions) == 0;
}
