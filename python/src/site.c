#include "site.h"

#include "dlpack.h"
#include "ndarray.h"
#include "tensor.h"

enum { WORKSPACE_ALIGNMENT = 256 };

PyObject *site_call(const char *function, const char *format, ...) {
    static PyObject *helpers;
    if (!helpers && !(helpers = PyImport_ImportModule("membound._devices")))
        return NULL;
    va_list values;
    va_start(values, format);
    OWNED *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    OWNED *callable = arguments ? PyObject_GetAttrString(helpers, function) : NULL;
    return callable ? PyObject_CallObject(callable, arguments) : NULL;
}

static bool open_device(const char *name, const mbd_device **device) {
    mbd_error error;
    PyThreadState *thread = begin_work(LONG_WORK);
    const mbd_status status = mbd_device_open(name, device, &error);
    end_work(thread);
    return succeeded(status, &error);
}

bool parse_device(PyObject *object, const mbd_device **device) {
    if (!PyUnicode_Check(object) && !PyObject_HasAttrString(object, "type")) {
        raise_wrong_type("device", "a name such as 'cuda:0', or a torch.device", object);
        return false;
    }
    OWNED *name = PyObject_Str(object);
    const char *text = NULL;
    return name && PyArg_Parse(name, "s", &text) && open_device(text, device);
}

bool site_find_stream(PyObject *array, const mbd_device *device, void **stream) {
    OWNED *address = site_call("stream_of", "(Oi)", array, mbd_device_describe(device)->index);
    *stream = address ? PyLong_AsVoidPtr(address) : NULL;
    return !PyErr_Occurred();
}

/* Gives -1 for anything that is not on an NVIDIA GPU. */
static bool find_gpu(PyObject *object, int *index) {
    *index = -1;
    if (ndarray_check(object))
        return true;
    return tensor_check(object) ? tensor_find_gpu(object, index) : dlpack_find_gpu(object, index);
}

static bool decide(site *where, const char *name, PyObject *object, int index) {
    where->first = name;
    if (index < 0)
        return true;
    char device[32];
    (void)snprintf(device, sizeof device, "cuda:%d", index);
    if (where->follows_arrays && !open_device(device, &where->device))
        return false;
    const char *wanted = mbd_device_describe(where->device)->name;
    if (strcmp(device, wanted) != 0)
        return RAISE(PyExc_ValueError, "%s is on %s, but the work is for %s: move one with to()",
                     name, device, wanted);
    where->like = Py_NewRef(object);
    return site_find_stream(object, where->device, &where->queue.stream);
}

bool site_admit(view *opened, PyObject *object) {
    site *where = opened->site;
    int index = -1;
    if (!find_gpu(object, &index) || (!where->first && !decide(where, opened->name, object, index)))
        return false;
    const mbd_device_info *first = mbd_device_describe(where->like ? where->device : NULL);
    if (index != (where->like ? first->index : -1)) {
        OWNED *place =
            index < 0 ? PyUnicode_FromString("cpu") : PyUnicode_FromFormat("cuda:%d", index);
        return place && RAISE(PyExc_ValueError,
                              "%s is on %U, but %s is on %s: a call's arrays must lie together",
                              opened->name, place, where->first, first->name);
    }
    if (index < 0)
        return true;
    /* Each library has its own current stream. */
    if (tensor_check(object) != tensor_check(where->like))
        return RAISE(PyExc_TypeError,
                     "%s and %s are on the GPU, so both or neither must be PyTorch's", where->first,
                     opened->name);
    opened->on_device = Py_NewRef(object);
    return true;
}

bool site_open(view *opened, view_use use) {
    if (tensor_check(opened->on_device))
        return tensor_open(opened, opened->on_device, use);
    if (!dlpack_open(opened, opened->on_device))
        return false;
    if (use != USE_AS_OUTPUT || opened->writable || !dlpack_is_unversioned(opened->owner))
        return true;
    OWNED *writable = site_call("is_writable", "(O)", opened->on_device);
    opened->writable = writable == Py_True;
    return writable != NULL;
}

static bool reopen(view *open, PyObject *array) {
    Py_CLEAR(open->owner);
    Py_CLEAR(open->on_device);
    return array && view_open(open, array, USE_AS_INPUT) &&
           (view_is_dense(open) ||
            RAISE(PyExc_TypeError, "the library of %s made an array that is not contiguous",
                  open->site->first));
}

bool site_make_dense(view *open, mbd_format format) {
    OWNED *copy = site_call("dense", "(Os)", open->on_device, dtype_name(format));
    return reopen(open, copy);
}

PyObject *site_new(view *opened, mbd_format format, int rank, const int64_t *shape) {
    OWNED *array = site_call("empty", "(ONs)", opened->site->like, shape_tuple(rank, shape),
                             dtype_name(format));
    return reopen(opened, array) ? Py_NewRef(array) : NULL;
}

/* It is dropped while the work is still queued, as the library's own temporaries are: its allocator
 * gives the memory only to later work on the same stream. */
bool site_reserve(site *where, int64_t bytes) {
    if (bytes == 0)
        return true;
    VIEW_AT(room, "the workspace", where);
    where->workspace = site_new(&room, MBD_U8, 1, (int64_t[]){bytes + WORKSPACE_ALIGNMENT});
    if (!where->workspace)
        return false;
    char *start = (char *)room.array.data;
    where->queue.workspace = start + (-(uintptr_t)start & (WORKSPACE_ALIGNMENT - 1));
    where->queue.workspace_bytes = bytes;
    return true;
}
