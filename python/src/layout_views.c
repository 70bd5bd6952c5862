/* Views as capsules. membound/_layout.py keeps alive the memory that they wrap. */
#include "layouts.h"

#define VIEW_CAPSULE "membound.view"

static int parse_view(PyObject *object, void *view) {
    *(mbd_view **)view = PyCapsule_GetPointer(object, VIEW_CAPSULE);
    return *(mbd_view **)view != NULL;
}

static void close_view(PyObject *capsule) {
    mbd_view_close(PyCapsule_GetPointer(capsule, VIEW_CAPSULE));
}

/* Each item is (address, bytes). */
static mbd_status wrap_buffers(const mbd_layout *layout, const mbd_extents *extents,
                               PyObject *buffers, bool read_only, mbd_view **view,
                               mbd_error *error) {
    const Py_ssize_t count = PyList_Size(buffers);
    mbd_blob *blobs = PyMem_Calloc((size_t)count, sizeof *blobs);
    bool read = blobs != NULL;
    if (!read)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; read && i < count; i++) {
        PyObject *address = NULL;
        long long bytes = 0;
        read = PyArg_ParseTuple(PyList_GetItem(buffers, i), "O!L", &PyLong_Type, &address, &bytes);
        blobs[i] = (mbd_blob){read ? PyLong_AsVoidPtr(address) : NULL, bytes};
    }
    const mbd_status status =
        read ? mbd_view_wrap(layout, extents, blobs, (int)count, read_only, view, error)
             : MBD_ERROR_ARGUMENT;
    PyMem_Free(blobs);
    return status;
}

/* The memory is None, a list of buffers with whether they are read-only, or a path and offset. */
static PyObject *create_view(PyObject *self, PyObject *arguments) {
    (void)self;
    mbd_layout *layout = NULL;
    mbd_extents extents;
    PyObject *memory = NULL;
    long long detail = 0;
    if (!PyArg_ParseTuple(arguments, "O&O&OL", parse_layout, &layout, parse_extents, &extents,
                          &memory, &detail))
        return NULL;
    OWNED *holder = NULL;
    const char *path = NULL;
    mbd_view *view = NULL;
    mbd_error error;
    mbd_status status = MBD_ERROR_ARGUMENT;
    if (memory == Py_None)
        status = mbd_view_create(layout, &extents, &view, &error);
    else if (PyList_Check(memory))
        status = wrap_buffers(layout, &extents, memory, detail, &view, &error);
    else if (parse_path(memory, &holder, &path))
        status = mbd_view_open(layout, &extents, path, detail, &view, &error);
    PyObject *capsule = layout_call_succeeded(status, &error)
                            ? PyCapsule_New(view, VIEW_CAPSULE, close_view)
                            : NULL;
    if (!capsule)
        mbd_view_close(view);
    return capsule;
}

/* For each blob (address, bytes, address of its heat map, counters), then the counts' address. */
static PyObject *describe_view(PyObject *self, PyObject *capsule) {
    (void)self;
    mbd_view *view = NULL;
    if (!parse_view(capsule, &view))
        return NULL;
    const mbd_view_info *info = mbd_view_describe(view);
    OWNED *blobs = PyList_New(info->blob_count);
    for (int i = 0; blobs && i < info->blob_count; i++) {
        int64_t counters = 0;
        void *heat = (void *)mbd_view_heat(view, i, &counters);
        PyObject *item = Py_BuildValue("NLNL", PyLong_FromVoidPtr(info->blobs[i].data),
                                       (long long)info->blobs[i].bytes, PyLong_FromVoidPtr(heat),
                                       (long long)counters);
        if (!item || PyList_SetItem(blobs, i, item) < 0)
            return NULL;
    }
    return blobs ? Py_BuildValue("ON", blobs, PyLong_FromVoidPtr((void *)mbd_view_counts(view)))
                 : NULL;
}

static PyObject *clear_counts(PyObject *self, PyObject *capsule) {
    (void)self;
    mbd_view *view = NULL;
    if (!parse_view(capsule, &view))
        return NULL;
    mbd_view_clear_counts(view);
    return none();
}

/* The calls that move records may be many and small, so they take their arguments as they lie. */
static bool has_arguments(Py_ssize_t given, Py_ssize_t wanted) {
    return given == wanted || RAISE(PyExc_TypeError, "it takes %zd arguments", wanted);
}

/* (to, source, partial) */
static PyObject *copy_view(PyObject *self, PyObject *const *arguments, Py_ssize_t given) {
    (void)self;
    mbd_view *to = NULL;
    mbd_view *from = NULL;
    if (!has_arguments(given, 3) || !parse_view(arguments[0], &to) ||
        !parse_view(arguments[1], &from))
        return NULL;
    const int partial = PyObject_IsTrue(arguments[2]);
    if (partial < 0)
        return NULL;
    const mbd_view_info *info = mbd_view_describe(to);
    const mbd_copy_options options = {.size = sizeof options, .partial = partial};
    mbd_error error;
    PyThreadState *thread =
        begin_work((double)info->records * mbd_layout_plan(info->layout)->field_count);
    const mbd_status status = mbd_view_copy(to, from, &options, &error);
    end_work(thread);
    return layout_call_succeeded(status, &error) ? none() : NULL;
}

static mbd_status move_records(mbd_view *view, bool stores, int field, int64_t first, int64_t count,
                               void *data, mbd_error *error) {
    if (field < 0)
        return stores ? mbd_view_store(view, first, count, data, error)
                      : mbd_view_load(view, first, count, data, error);
    return stores ? mbd_view_pack(view, field, first, count, data, error)
                  : mbd_view_unpack(view, field, first, count, data, error);
}

/* (view, stores, field, first, array). Stores or loads all of a contiguous array: one field's
 * values, or for field -1 structs. */
static PyObject *move_array(PyObject *self, PyObject *const *arguments, Py_ssize_t given) {
    (void)self;
    mbd_view *view = NULL;
    int64_t field = 0;
    int64_t first = 0;
    if (!has_arguments(given, 5) || !parse_view(arguments[0], &view) ||
        !parse_integer(arguments[2], "the field", &field) ||
        !parse_integer(arguments[3], "first", &first))
        return NULL;
    const bool stores = arguments[1] == Py_True;
    const mbd_plan *plan = mbd_layout_plan(mbd_view_describe(view)->layout);
    if (field >= plan->field_count)
        return PyErr_Format(PyExc_IndexError, "there is no field %lld", (long long)field);
    Py_buffer buffer;
    if (PyObject_GetBuffer(arguments[4], &buffer, stores ? PyBUF_SIMPLE : PyBUF_WRITABLE) < 0)
        return NULL;
    const int64_t count =
        buffer.len /
        (field < 0 ? plan->struct_bytes : mbd_scalar_describe(plan->fields[field].type)->bytes);
    mbd_error error;
    PyThreadState *thread = begin_work((double)count * (field < 0 ? plan->field_count : 1));
    const mbd_status status =
        move_records(view, stores, (int)field, first, count, buffer.buf, &error);
    end_work(thread);
    PyBuffer_Release(&buffer);
    return layout_call_succeeded(status, &error) ? none() : NULL;
}

bool layout_views_add_to(PyObject *module) {
    static PyMethodDef functions[] = {
        {"_view_create", create_view, METH_VARARGS, "Give a layout memory."},
        {"_view_describe", describe_view, METH_O, "The addresses of its blobs and counters."},
        {"_view_clear_counts", clear_counts, METH_O, "Zero its counters."},
        {"_view_copy", (PyCFunction)(void (*)(void))copy_view, METH_FASTCALL,
         "Copy one view into another."},
        {"_view_move", (PyCFunction)(void (*)(void))move_array, METH_FASTCALL,
         "Store or load an array."},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0;
}
