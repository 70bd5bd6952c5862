/* The hot tier: its statistics, preloading it and predicting its hit rate. */
#ifndef MBD_PYTHON_PLACEMENT_H
#define MBD_PYTHON_PLACEMENT_H

#include "arguments.h"
#include "view.h"

/* An argument that is a trace's path, or ids. */
typedef struct lookups_argument {
    mbd_lookups lookups;
    PyObject *path_holder;
    PyObject *table_holder;
    view ids;
} lookups_argument;

static inline void source_close(lookups_argument *open) {
    Py_XDECREF(open->path_holder);
    Py_XDECREF(open->table_holder);
    view_close(&open->ids);
}

#define SOURCE_INIT(argument) \
    { .lookups = MBD_LOOKUPS_INIT, .ids.name = (argument) }
#define SOURCE(variable, argument) \
    __attribute__((cleanup(source_close))) lookups_argument variable = SOURCE_INIT(argument)

/* `thread` is where the result of begin_work will be kept. */
bool source_open(lookups_argument *opened, PyObject *object, PyObject *table, PyObject *padding_id,
                 PyThreadState **thread);

bool placement_add_to(PyObject *module);

/* Methods of Table. */
FAST_FUNCTION(table_preload);
PyObject *table_disk_stats(PyObject *self, PyObject *unused);

#endif
