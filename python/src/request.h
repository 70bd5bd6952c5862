/* membound.Request: a gather that is running. */
#ifndef MBD_PYTHON_REQUEST_H
#define MBD_PYTHON_REQUEST_H

#include "result.h"

bool request_add_type(PyObject *module);

/* Takes over `running`, on failure too, and keeps the table and the result alive for it. */
PyObject *request_adopt(mbd_request *running, PyObject *table, const result *made);

#endif
