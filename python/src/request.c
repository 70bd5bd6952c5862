#include "request.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A signal that lands on another thread does not interrupt this one's poll. */
enum { MILLISECONDS_BETWEEN_SIGNAL_CHECKS = 50 };

/* The garbage collector is not told of its references. It could otherwise release the memory
 * behind them, to break a cycle, while the library is still using it. */
typedef struct request_object {
    PyObject ob_base;
    mbd_request *running; /* NULL once it has ended, which happens under the GIL */
    PyObject *table;
    PyObject *result;
    PyObject *result_memory;
    /* A copy of the library's, which outlasts it, so that no event loop is left with a closed one.
     */
    int descriptor;
    pid_t descriptor_process;
    mbd_status status;
    mbd_error error;
} request_object;

static PyTypeObject *request_type;

static void cancel(mbd_request *running) {
    PyThreadState *thread = begin_work(running ? LONG_WORK : 0);
    mbd_request_cancel(running);
    end_work(thread);
}

PyObject *request_adopt(mbd_request *running, PyObject *table, const result *made) {
    request_object *self = (request_object *)PyType_GenericAlloc(request_type, 0);
    if (!self) {
        cancel(running);
        return NULL;
    }
    self->running = running;
    self->table = Py_NewRef(table);
    self->result = Py_NewRef(made->object);
    self->result_memory = Py_XNewRef(made->out.owner);
    self->descriptor = -1;
    return (PyObject *)self;
}

static void request_dealloc(PyObject *self) {
    request_object *request = (request_object *)self;
    cancel(request->running);
    if (request->descriptor >= 0)
        close(request->descriptor);
    Py_XDECREF(request->result_memory);
    Py_DECREF(request->result);
    Py_DECREF(request->table);
    free_object(self);
}

/* Ends the library's request if it is ready. */
static bool has_ended(request_object *request) {
    if (request->running && mbd_request_ready(request->running)) {
        request->status = mbd_request_wait(request->running, &request->error);
        request->running = NULL;
    }
    return !request->running;
}

static bool open_descriptor(request_object *request) {
    if (request->descriptor >= 0 && request->descriptor_process == getpid())
        return true;
    /* One that was inherited would tell of the parent's copy of the request. */
    if (request->descriptor >= 0)
        close(request->descriptor);
    request->descriptor = -1;
    int theirs = -1;
    mbd_error error;
    if (request->running &&
        !succeeded(mbd_request_descriptor(request->running, &theirs, &error), &error))
        return false;
    request->descriptor =
        request->running ? fcntl(theirs, F_DUPFD_CLOEXEC, 0) : eventfd(1, EFD_CLOEXEC);
    request->descriptor_process = getpid();
    if (request->descriptor < 0)
        PyErr_SetFromErrno(PyExc_OSError);
    return request->descriptor >= 0;
}

static PyObject *request_wait(PyObject *self, PyObject *unused) {
    (void)unused;
    request_object *request = (request_object *)self;
    while (!has_ended(request)) {
        if (!open_descriptor(request))
            return NULL;
        struct pollfd watched = {.fd = request->descriptor, .events = POLLIN};
        PyThreadState *thread = begin_work(LONG_WORK);
        (void)poll(&watched, 1, MILLISECONDS_BETWEEN_SIGNAL_CHECKS);
        end_work(thread);
        if (PyErr_CheckSignals() < 0)
            return NULL;
    }
    return succeeded(request->status, &request->error) ? Py_NewRef(request->result) : NULL;
}

static PyObject *request_ready(PyObject *self, PyObject *unused) {
    (void)unused;
    return PyBool_FromLong(has_ended((request_object *)self));
}

static PyObject *request_fileno(PyObject *self, PyObject *unused) {
    (void)unused;
    request_object *request = (request_object *)self;
    return open_descriptor(request) ? PyLong_FromLong(request->descriptor) : NULL;
}

static PyObject *request_await(PyObject *self) {
    OWNED *function = import_from("membound._awaiting", "result_of");
    OWNED *coroutine = function ? PyObject_CallFunctionObjArgs(function, self, NULL) : NULL;
    return coroutine ? PyObject_CallMethod(coroutine, "__await__", NULL) : NULL;
}

static PyMethodDef methods[] = {
    {"wait", request_wait, METH_NOARGS,
     "wait($self, /)\n--\n\n"
     "Return the rows once they are there, or raise what gather() would have.\n\n"
     "Other threads run meanwhile. It may be called again, after Ctrl-C too."},
    {"ready", request_ready, METH_NOARGS,
     "ready($self, /)\n--\n\nWhether wait() would return at once."},
    {"fileno", request_fileno, METH_NOARGS,
     "fileno($self, /)\n--\n\n"
     "A descriptor for select or poll, which is readable once the request is ready.\n\n"
     "It lasts as long as the request. Do not read or close it. After a fork, ask again."},
    {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, "For annotations."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A gather that is running, from Table.submit(). Call wait(), or await it.\n\n"
                "Dropping it cancels the gather."},
    {Py_tp_dealloc, request_dealloc},
    {Py_tp_methods, methods},
    {Py_am_await, request_await},
    {0},
};

bool request_add_type(PyObject *module) {
    static PyType_Spec specification = {
        .name = "membound.Request",
        .basicsize = sizeof(request_object),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    return add_type(module, &specification, &request_type);
}
