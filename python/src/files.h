/* The module's functions on model files. */
#ifndef MBD_PYTHON_FILES_H
#define MBD_PYTHON_FILES_H

#include "binding.h"

bool files_add_to(PyObject *module);

#endif
