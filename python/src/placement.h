/* The hot tier: its statistics, preloading it and predicting its hit rate. */
#ifndef MBD_PYTHON_PLACEMENT_H
#define MBD_PYTHON_PLACEMENT_H

#include "arguments.h"

bool placement_add_to(PyObject *module);

/* Methods of Table. */
FAST_FUNCTION(table_preload);
PyObject *table_disk_stats(PyObject *self, PyObject *unused);

#endif
