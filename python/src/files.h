/* The module's functions on model files. */
#ifndef MBD_PYTHON_FILES_H
#define MBD_PYTHON_FILES_H

#include "binding.h"

bool files_add_to(PyObject *module);

/* The arguments memory and hot_tier, either of which may be NULL. */
bool parse_cap(PyObject *memory, PyObject *hot_tier, mbd_open_options *options);

#endif
