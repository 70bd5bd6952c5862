/* The Table type: its lifetime, attributes and documentation. */
#include "table.h"

#include <structmember.h>

#include "moves.h"
#include "packing.h"
#include "site.h"
#include "tensor.h"

static PyTypeObject *table_type;

bool table_check(PyObject *object) {
    return Py_IS_TYPE(object, table_type);
}

PyObject *table_adopt(mbd_table *table) {
    PyObject *self = table_borrow(table, NULL);
    if (!self)
        mbd_table_close(table);
    return self;
}

PyObject *table_borrow(const mbd_table *table, PyObject *lender) {
    table_object *self = (table_object *)PyType_GenericAlloc(table_type, 0);
    if (self) {
        self->table = (mbd_table *)table;
        self->info = mbd_table_describe(table);
        self->device = mbd_table_device(table);
        self->slow = self->device || mbd_table_disk_stats(table, &(mbd_disk_stats){0});
        self->lender = Py_XNewRef(lender);
    }
    return (PyObject *)self;
}

static loan borrow(const view *open) {
    return (loan){Py_XNewRef(open->owner),
                  open->is_tensor && open->count > 0 ? open->array.data : NULL,
                  Py_XNewRef(open->on_device), open->count > 0 ? open->array.data : NULL};
}

PyObject *table_wrap(const view *rows, const mbd_array *array, PyObject *scale,
                     mbd_wrap_options options) {
    VIEW_AT(scales, "scale", rows->site);
    if (scale && !view_open(&scales, scale, USE_AS_TABLE))
        return NULL;
    options.scale = scale ? &scales.array : NULL;
    options.device = rows->on_device ? rows->site->device : NULL;
    mbd_table *table = NULL;
    mbd_error error;
    if (!succeeded(mbd_table_wrap(array, &options, &table, &error), &error))
        return NULL;
    table_object *self = (table_object *)table_adopt(table);
    if (self) {
        self->loans[0] = borrow(rows);
        self->loans[1] = borrow(&scales);
    }
    return (PyObject *)self;
}

const table_object *table_hold(PyObject *self) {
    const table_object *table = (table_object *)self;
    for (size_t i = 0; i < COUNT(table->loans); i++) {
        const loan *held = &table->loans[i];
        if (held->tensor_data && !tensor_expect_in_place(held->owner, held->tensor_data))
            return NULL;
    }
    PyObject *source = table->packed_from ? table->packed_from : table->moved_from;
    return !source || table_hold(source) ? table : NULL;
}

bool table_settle(const table_object *table, const site *where) {
    const loan *rows = &table->loans[0];
    if (!rows->on_device || !rows->device_data || site_queue(where))
        return true;
    void *stream = NULL;
    if (!site_find_stream(rows->on_device, table->device, &stream))
        return false;
    /* Reading a byte waits for the stream, and leaves other calls' faults for wait() to report. */
    char byte = 0;
    mbd_error error;
    PyThreadState *thread = begin_work(LONG_WORK);
    const mbd_status status =
        mbd_device_read(table->device, stream, &byte, rows->device_data, 1, &error);
    end_work(thread);
    return succeeded(status, &error);
}

const table_object *table_use(PyObject *self) {
    const table_object *table = table_hold(self);
    return table && table_settle(table, NULL) ? table : NULL;
}

static PyObject *table_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)type;
    static char *names[] = {"array", "format", "width", "scale", "scale_block", NULL};
    PyObject *array = NULL, *format = NULL, *width = NULL, *scale = NULL, *scale_block = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|OOOO:Table", names, &array, &format, &width,
                                     &scale, &scale_block))
        return NULL;
    if (PyUnicode_Check(array) || PyObject_HasAttrString(array, "__fspath__"))
        return PyErr_Format(PyExc_TypeError, "Table() takes an array; a file is opened with "
                                             "membound.open()");
    mbd_wrap_options options = MBD_WRAP_OPTIONS_INIT;
    __attribute__((cleanup(site_close))) site where = {.follows_arrays = true};
    VIEW_AT(rows, "array", &where);
    if (!parse_format(optional(format), "format", &options.format) ||
        !parse_integer(optional(width), "width", &options.width) ||
        !parse_scale_block(optional(scale_block), options.scale_block) ||
        !view_open(&rows, array, USE_AS_TABLE))
        return NULL;
    return table_wrap(&rows, &rows.array, optional(scale), options);
}

/* There is no tp_clear. As with a tuple, a cycle through a table also runs through something
 * mutable and is broken there, so a table never outlives its memory. */
static int table_traverse(PyObject *self, visitproc visit, void *arg) {
    const table_object *table = (table_object *)self;
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(table->opened_with);
    Py_VISIT(table->packed_from);
    Py_VISIT(table->moved_from);
    for (size_t i = 0; i < COUNT(table->loans); i++) {
        Py_VISIT(table->loans[i].owner);
        Py_VISIT(table->loans[i].on_device);
    }
    return 0;
}

static void table_dealloc(PyObject *self) {
    table_object *table = (table_object *)self;
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    if (table->weak_references)
        PyObject_ClearWeakRefs(self);
    if (!table->lender)
        mbd_table_close(table->table);
    Py_XDECREF(table->lender);
    Py_XDECREF(table->opened_with);
    Py_XDECREF(table->packed_from);
    Py_XDECREF(table->moved_from);
    Py_XDECREF(table->moved_with);
    for (size_t i = 0; i < COUNT(table->loans); i++) {
        Py_XDECREF(table->loans[i].owner);
        Py_XDECREF(table->loans[i].on_device);
    }
    PyObject_GC_Del(self);
    Py_DECREF((PyObject *)type);
}

static const mbd_table_info *info_of(PyObject *self) {
    return ((table_object *)self)->info;
}

static Py_ssize_t table_length(PyObject *self) {
    return info_of(self)->rows;
}

static PyObject *get_shape(PyObject *self, void *unused) {
    (void)unused;
    return shape_tuple(info_of(self)->rank, info_of(self)->shape);
}

static PyObject *get_width(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLongLong(info_of(self)->width);
}

static PyObject *get_format(PyObject *self, void *unused) {
    (void)unused;
    return PyUnicode_FromString(mbd_format_name(info_of(self)->format));
}

static PyObject *get_nbytes(PyObject *self, void *unused) {
    (void)unused;
    uint64_t bytes = 0;
    for (const mbd_table *part = ((table_object *)self)->table; part;) {
        const mbd_table_info *info = mbd_table_describe(part);
        bytes += (uint64_t)info->rows * (uint64_t)info->row_bytes;
        part = info->scale;
    }
    return PyLong_FromUnsignedLongLong(bytes);
}

static PyObject *get_packed(PyObject *self, void *unused) {
    (void)unused;
    return PyBool_FromLong(info_of(self)->packed);
}

static PyObject *get_scale_block(PyObject *self, void *unused) {
    (void)unused;
    return info_of(self)->scale ? shape_tuple(2, info_of(self)->scale_block) : none();
}

static PyObject *get_device(PyObject *self, void *unused) {
    (void)unused;
    return device_name(((table_object *)self)->device);
}

static PyObject *table_repr(PyObject *self) {
    const mbd_table_info *info = info_of(self);
    OWNED *shape = get_shape(self, NULL);
    if (!shape)
        return NULL;
    const mbd_device *device = ((table_object *)self)->device;
    return PyUnicode_FromFormat("<membound.Table %R %s%s%s%s%s>", shape,
                                mbd_format_name(info->format), info->scale ? ", scaled" : "",
                                info->packed ? ", packed" : "", device ? ", on " : "",
                                device ? mbd_device_describe(device)->name : "");
}

static PyObject *table_check_files(PyObject *self, PyObject *unused) {
    (void)unused;
    mbd_error error;
    const mbd_status status = mbd_table_check_files(((table_object *)self)->table, &error);
    return succeeded(status, &error) ? none() : NULL;
}

static PyObject *table_copy(PyObject *self, PyObject *unused) {
    (void)unused;
    return Py_NewRef(self);
}

static PyMethodDef methods[] = {
    FAST_METHOD("gather", table_gather,
                "gather($self, /, ids, dtype=None, out=None)\n--\n\n"
                "Look up rows. The result's shape is that of ids, then that of a row.\n\n"
                "Its type is dtype, or out's, or else float32; f64 tables and those of 32- and\n"
                "64-bit integers keep their own. An id outside the table, a negative one too,\n"
                "raises IndexError."),
    FAST_METHOD(
        "submit", table_submit,
        "submit($self, /, ids, dtype=None, out=None)\n--\n\n"
        "Start gather() on a thread of the library's, and return a Request at once.\n\n"
        "The ids are checked and copied first. Leave out alone until the request is ready."),
    FAST_METHOD("bag", table_bag,
                "bag($self, /, ids, offsets=None, mode='sum', weights=None, padding_id=None,\n"
                "    include_last_offset=False, out=None)\n--\n\n"
                "Reduce each bag of rows to their 'sum', 'mean' or 'max'.\n\n"
                "Without offsets, the last axis of ids runs over one bag. With them, ids has one\n"
                "axis and each offset starts a bag; with include_last_offset, the final offset\n"
                "ends the last bag instead. weights has the shape of ids and multiplies each row.\n"
                "Ids equal to padding_id are left out, and an empty bag gives zeros."),
    FAST_METHOD("gated_mean", table_gated_mean,
                "gated_mean($self, /, ids, hidden, gate, bias=0.125, out=None)\n--\n\n"
                "The fused Engram kernel, in float32. For each position p:\n\n"
                "    hidden[p] + sigmoid(hidden[p] @ gate[p] + bias) * mean(table[ids[p]])\n\n"
                "ids is [..., heads] and hidden is [..., width]. gate has the shape of hidden, or\n"
                "is one row for all positions. out may be hidden itself."),
    FAST_METHOD("gemv", table_gemv,
                "gemv($self, /, x, exact=False, x_format=None, transpose=False, out=None)\n--\n\n"
                "Multiply the table by vectors: x is [..., width] and the result [..., rows].\n\n"
                "A 4- to 8-bit table rounds float vectors to 8 bits in blocks of 32, unless exact\n"
                "is true. An unscaled integer table times integers gives exact integers; x_format\n"
                "('i8', 'u8', 'i4', 'u4' or 'f32') says what the vectors' values are. With\n"
                "transpose, x is [..., rows] and the result [..., width]. pack() makes it faster."),
    FAST_METHOD("read", table_read,
                "read($self, /, start=0, stop=None, dtype=None, out=None)\n--\n\n"
                "Decode the rows from start up to stop: by default, the whole table.\n\n"
                "The type is chosen as in gather(). A torch dtype gives a tensor."),
    FAST_METHOD("convert", table_convert,
                "convert($self, /, format, scaling=None, block=None)\n--\n\n"
                "Make a table of the same shape in another format.\n\n"
                "For 8- and 4-bit integers and FP8, scaling asks for 'none', or for a scale per\n"
                "'table', 'row' or 'block' of `block` columns. A finite value that the format\n"
                "cannot hold raises ValueError."),
    FAST_METHOD("pack", table_pack,
                "pack($self, /, purpose='gemv', trace=None, *, hot_bytes=None, table=None,\n"
                "     padding_id=None)\n--\n\n"
                "Copy the table to huge pages, laid out for 'gemv' or for 'lookup'.\n\n"
                "The format and values stay the same, and every operation works on the copy.\n"
                "'lookup' puts each row on as few cache lines as can hold it. trace, a path or\n"
                "ids as in rank_rows(), adds copies of the most used rows that lie together; ids\n"
                "stay the same. Unless hot_bytes gives their room, they are kept only if timed\n"
                "bags gain by them. packing says what was done.\n"
                "'disk' copies nothing: saving its result, as .safetensors, puts each row beside\n"
                "its scale and inside as few disk sectors as can hold it."),
    {"to", (PyCFunction)(void (*)(void))table_to, METH_VARARGS | METH_KEYWORDS,
     "to($self, /, device, *, hot_lookups=None, hot_bytes=None, **options)\n--\n\n"
     "The same table on 'cpu', 'cuda', 'cuda:1' or another of devices().\n\n"
     "For cuda, residence='pinned' or 'registered' leaves the rows in host memory, and up\n"
     "to hot_bytes of those that hot_lookups (ids or a trace) uses most are then also kept\n"
     "on the GPU. A call with GPU arrays is queued on the current stream, and a bad id in\n"
     "it is raised by membound.wait(). A call with host arrays waits for its result."},
    {"device_stats", table_device_stats, METH_NOARGS,
     "device_stats($self, /)\n--\n\n"
     "A dict of what the table's device has chosen and counted; None on the CPU."},
    FAST_METHOD("save", table_save,
                "save($self, /, path, tensor=None, format=None, scaling=None, block=None)\n--\n\n"
                "Write the table to a .safetensors, .gguf or .npy file, named tensor or\n"
                "'weight'.\n\n"
                "With a format it is converted on the way, as by convert(). A failure leaves no\n"
                "half file and spoils no old one."),
    FAST_METHOD("preload", table_preload,
                "preload($self, /, lookups, *, table=None, padding_id=None)\n--\n\n"
                "Fill the hot tier with the rows that a trace, or a list of ids, uses most.\n\n"
                "The table must have been opened with memory=. The arguments are those of\n"
                "rank_rows(); tables of another length in a trace are passed over."),
    {"disk_stats", table_disk_stats, METH_NOARGS,
     "disk_stats($self, /)\n--\n\n"
     "A DiskStats of lookups, hits and reads so far; None unless opened with memory=."},
    {"stored_rows", table_stored_rows, METH_NOARGS,
     "stored_rows($self, /)\n--\n\n"
     "A copy of the rows' bytes in the table's format: uint8, [rows, bytes in a row]."},
    {"check_files", table_check_files, METH_NOARGS,
     "check_files($self, /)\n--\n\n"
     "Raise OSError if one of the table's files is shorter than when it was opened."},
    FAST_METHOD("__array__", table_as_array,
                "__array__($self, /, dtype=None, copy=None)\n--\n\nDecode the whole table."),
    {"__reduce__", table_reduce, METH_NOARGS, NULL},
    {"__copy__", table_copy, METH_NOARGS, NULL},
    {"__deepcopy__", table_deepcopy, METH_O, NULL},
    {0},
};

static PyGetSetDef attributes[] = {
    {"shape", get_shape, NULL, "The shape, in values. The first axis is the rows.", NULL},
    {"width", get_width, NULL, "The number of values in a row.", NULL},
    {"format", get_format, NULL, "How the values are stored, such as 'f16' or 'q4_0'.", NULL},
    {"nbytes", get_nbytes, NULL, "The size of the rows and their scale, in bytes.", NULL},
    {"device", get_device, NULL, "Where operations run, such as 'cpu' or 'cuda:0'.", NULL},
    {"packed", get_packed, NULL, "Whether the rows are laid out for gemv().", NULL},
    {"packing", table_packing, NULL, "A Packing, if pack() copied the table; else None.", NULL},
    {"scale", table_scale, NULL, "A decoded copy of the separate scale, or None.", NULL},
    {"scale_block", get_scale_block, NULL, "The rows and columns that share a scale, or None.",
     NULL},
    {0},
};

static PyMemberDef members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(table_object, weak_references), READONLY, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc,
     "Table(array, format=None, width=None, scale=None, scale_block=None)\n--\n\n"
     "Rows of values in some format, over an array that is not copied.\n\n"
     "array is a NumPy array, a PyTorch tensor, or any buffer or DLPack array, on the\n"
     "CPU or a GPU. Its first axis is the rows. format names what an integer array's bytes\n"
     "really hold, such as 'q4_0', and width the values in a row. scale multiplies the\n"
     "values: one for the table, for each row, or for each block or tile, whose rows\n"
     "and columns scale_block gives where the shapes leave them in doubt.\n\n"
     "Results are tensors when the ids or vectors are, and otherwise NumPy arrays.\n"
     "Any number of threads may use a table at once."},
    {Py_tp_new, table_new},
    {Py_tp_dealloc, table_dealloc},
    {Py_tp_traverse, table_traverse},
    {Py_tp_repr, table_repr},
    {Py_mp_length, table_length},
    {Py_tp_methods, methods},
    {Py_tp_getset, attributes},
    {Py_tp_members, members},
    {0},
};

bool table_add_type(PyObject *module) {
    static PyType_Spec specification = {
        .name = "membound.Table",
        .basicsize = sizeof(table_object),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
        .slots = slots,
    };
    return add_type(module, &specification, &table_type);
}
