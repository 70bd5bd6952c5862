/* Layouts as capsules. membound/_layout.py gives them their classes, and keeps alive the functions
 * that are only borrowed here. */
#include "layouts.h"

int parse_layout(PyObject *object, void *layout) {
    *(mbd_layout **)layout = PyCapsule_GetPointer(object, LAYOUT_CAPSULE);
    return *(mbd_layout **)layout != NULL;
}

int parse_extents(PyObject *object, void *parsed) {
    mbd_extents *extents = parsed;
    PyObject *shape = NULL;
    int order = 0;
    if (!PyArg_ParseTuple(object, "O!i", &PyTuple_Type, &shape, &order))
        return false;
    if (PyTuple_Size(shape) > MBD_MAX_RANK)
        return RAISE(PyExc_ValueError, "the shape has more than %d extents", MBD_MAX_RANK);
    *extents = (mbd_extents){.rank = (int)PyTuple_Size(shape), .order = (mbd_index_order)order};
    for (int d = 0; d < extents->rank; d++)
        if (!parse_integer(PyTuple_GetItem(shape, d), "an extent", &extents->extent[d]))
            return false;
    return true;
}

/* The library calls these on the thread that called it, which may have given up the GIL. An
 * exception stays set, and fails the call. */

static int64_t call_map(void *functions, int which, int64_t slots, int64_t slot, int member) {
    const PyGILState_STATE held = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(PyTuple_GetItem(functions, which), which ? "LLi" : "L",
                                             (long long)slots, (long long)slot, member);
    const int64_t number = result ? PyLong_AsLongLong(result) : -1;
    Py_XDECREF(result);
    PyGILState_Release(held);
    return number;
}

static int64_t map_bytes(void *functions, int64_t slots) {
    return call_map(functions, 0, slots, 0, 0);
}

static int64_t map_offset(void *functions, int64_t slots, int64_t slot, int member) {
    return call_map(functions, 1, slots, slot, member);
}

/* The function takes bytes and the names of both types, and returns bytes. */
static bool convert_values(PyObject *function, mbd_scalar from, const void *in, mbd_scalar to,
                           void *out, int64_t count) {
    const mbd_scalar_info *source = mbd_scalar_describe(from);
    const mbd_scalar_info *target = mbd_scalar_describe(to);
    OWNED *result = PyObject_CallFunction(function, "y#ss", in, (Py_ssize_t)(count * source->bytes),
                                          source->name, target->name);
    char *data = NULL;
    Py_ssize_t size = 0;
    if (!result || PyBytes_AsStringAndSize(result, &data, &size) < 0)
        return false;
    if (size != count * target->bytes)
        return RAISE(PyExc_ValueError, "a codec returned %zd values for %lld", size / target->bytes,
                     (long long)count);
    memcpy(out, data, (size_t)size);
    return true;
}

static bool call_codec(void *functions, int which, mbd_scalar from, const void *in, mbd_scalar to,
                       void *out, int64_t count) {
    const PyGILState_STATE held = PyGILState_Ensure();
    const bool done = convert_values(PyTuple_GetItem(functions, which), from, in, to, out, count);
    PyGILState_Release(held);
    return done;
}

static bool codec_store(void *functions, const mbd_field *field, const void *values, void *stored,
                        int64_t count) {
    return call_codec(functions, 0, field->type, values, field->stored, stored, count);
}

static bool codec_load(void *functions, const mbd_field *field, const void *stored, void *values,
                       int64_t count) {
    return call_codec(functions, 1, field->stored, stored, field->type, values, count);
}

static bool read_leaves(PyObject *list, mbd_leaf *leaves) {
    for (Py_ssize_t i = 0; i < PyList_Size(list); i++) {
        const char *type = NULL;
        long long offset = 0;
        if (!PyArg_ParseTuple(PyList_GetItem(list, i), "ssL", &leaves[i].path, &type, &offset))
            return false;
        leaves[i].offset = offset;
        if (!mbd_scalar_from_name(type, &leaves[i].type))
            return RAISE(PyExc_ValueError, "there is no type %s", type);
    }
    return true;
}

/* Each item is (name, (function, function)). */
static bool read_functions(PyObject *list, Py_ssize_t i, const char **name, void **functions) {
    return PyArg_ParseTuple(PyList_GetItem(list, i), "sO!", name, &PyTuple_Type, functions);
}

static void close_layout(PyObject *capsule) {
    mbd_layout_close(PyCapsule_GetPointer(capsule, LAYOUT_CAPSULE));
}

static void free_memory(void *pointer) {
    PyMem_Free(*(void **)pointer);
}

#define FREED __attribute__((cleanup(free_memory)))

static PyObject *create_layout(PyObject *self, PyObject *arguments) {
    (void)self;
    PyObject *lists[3];
    long long bytes = 0;
    const char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "O!LzO!O!", &PyList_Type, &lists[0], &bytes, &text,
                          &PyList_Type, &lists[1], &PyList_Type, &lists[2]))
        return NULL;
    FREED mbd_leaf *leaves = PyMem_Calloc((size_t)PyList_Size(lists[0]), sizeof *leaves);
    FREED mbd_user_map *maps = PyMem_Calloc((size_t)PyList_Size(lists[1]), sizeof *maps);
    FREED mbd_user_codec *codecs = PyMem_Calloc((size_t)PyList_Size(lists[2]), sizeof *codecs);
    if (!leaves || !maps || !codecs)
        return PyErr_NoMemory();
    const mbd_record record = {leaves, (int)PyList_Size(lists[0]), bytes};
    const mbd_layout_options options = {.size = sizeof options,
                                        .maps = maps,
                                        .map_count = (int)PyList_Size(lists[1]),
                                        .codecs = codecs,
                                        .codec_count = (int)PyList_Size(lists[2])};
    bool read = read_leaves(lists[0], leaves);
    for (int i = 0; read && i < options.map_count; i++) {
        maps[i] = (mbd_user_map){.bytes = map_bytes, .offset = map_offset};
        read = read_functions(lists[1], i, &maps[i].name, &maps[i].context);
    }
    for (int i = 0; read && i < options.codec_count; i++) {
        codecs[i] = (mbd_user_codec){.store = codec_store, .load = codec_load};
        read = read_functions(lists[2], i, &codecs[i].name, &codecs[i].context);
    }
    mbd_layout *layout = NULL;
    mbd_error error;
    if (!read || !succeeded(text ? mbd_layout_create(&record, text, &options, &layout, &error)
                                 : mbd_layout_of_struct(&record, &layout, &error),
                            &error))
        return NULL;
    PyObject *capsule = PyCapsule_New(layout, LAYOUT_CAPSULE, close_layout);
    if (!capsule)
        mbd_layout_close(layout);
    return capsule;
}

static PyObject *describe_layout(PyObject *self, PyObject *capsule) {
    (void)self;
    mbd_layout *layout = NULL;
    if (!parse_layout(capsule, &layout))
        return NULL;
    const mbd_plan *plan = mbd_layout_plan(layout);
    OWNED *fields = PyList_New(plan->field_count);
    for (int i = 0; fields && i < plan->field_count; i++) {
        const mbd_field *field = &plan->fields[i];
        PyObject *item = Py_BuildValue("isi", field->blob, mbd_scalar_describe(field->stored)->name,
                                       field->bits);
        if (!item || PyList_SetItem(fields, i, item) < 0)
            return NULL;
    }
    return fields ? Py_BuildValue("OLz", fields, (long long)plan->granule, plan->warning) : NULL;
}

static PyObject *find_field(PyObject *self, PyObject *arguments) {
    (void)self;
    mbd_layout *layout = NULL;
    const char *path = NULL;
    int field = 0;
    mbd_error error;
    if (!PyArg_ParseTuple(arguments, "O&s", parse_layout, &layout, &path))
        return NULL;
    if (mbd_layout_find(layout, path, &field, &error) != MBD_OK)
        return PyErr_Format(PyExc_ValueError, "%s", error.message);
    return PyLong_FromLong(field);
}

static PyObject *measure_layout(PyObject *self, PyObject *arguments) {
    (void)self;
    mbd_layout *layout = NULL;
    mbd_extents extents;
    int64_t slots = 0;
    int64_t whole = 0;
    mbd_error error;
    if (!PyArg_ParseTuple(arguments, "O&O&", parse_layout, &layout, parse_extents, &extents) ||
        !succeeded(mbd_extents_slots(&extents, MBD_SCALAR_I64, &slots, &error), &error))
        return NULL;
    const int count = mbd_layout_plan(layout)->blob_count;
    FREED int64_t *sizes = PyMem_Calloc((size_t)count, 8);
    if (!sizes)
        return PyErr_NoMemory();
    if (!layout_call_succeeded(mbd_layout_measure(layout, slots, sizes, NULL, &error), &error) ||
        !layout_call_succeeded(mbd_view_measure(layout, &extents, &whole, &error), &error))
        return NULL;
    return Py_BuildValue("NL", shape_tuple(count, sizes), (long long)whole);
}

static PyObject *locate_field(PyObject *self, PyObject *arguments) {
    (void)self;
    mbd_layout *layout = NULL;
    int field = 0;
    PyObject *array = NULL;
    Py_buffer out;
    if (!PyArg_ParseTuple(arguments, "O&iO", parse_layout, &layout, &field, &array) ||
        PyObject_GetBuffer(array, &out, PyBUF_WRITABLE) < 0)
        return NULL;
    mbd_error error;
    const int64_t count = out.len / 8;
    const mbd_status status = mbd_layout_locate(layout, count, field, 0, count, out.buf, &error);
    PyBuffer_Release(&out);
    return layout_call_succeeded(status, &error) ? none() : NULL;
}

bool layouts_add_to(PyObject *module) {
    static PyMethodDef functions[] = {
        {"_layout_create", create_layout, METH_VARARGS, "Plan a layout."},
        {"_layout_describe", describe_layout, METH_O, "Its fields, granule and warning."},
        {"_layout_find", find_field, METH_VARARGS, "The number of the field with a path."},
        {"_layout_measure", measure_layout, METH_VARARGS, "Each blob's size, and one buffer's."},
        {"_layout_locate", locate_field, METH_VARARGS, "A field's offsets in bits."},
        {0},
    };
    return PyModule_AddFunctions(module, functions) == 0 && layout_views_add_to(module);
}
