/* membound.record, and the Recording that it returns. */
#ifndef MBD_PYTHON_RECORDING_H
#define MBD_PYTHON_RECORDING_H

#include "binding.h"

bool recording_add_to(PyObject *module);

#endif
