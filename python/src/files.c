#include "files.h"

#include "ranks.h"
#include "table.h"

static PyTypeObject *tensor_info_type;

/* Names are a file's own bytes. Those that are not UTF-8 still find their way back to open(). */
static PyObject *name_or_none(const char *name) {
    return name ? PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "surrogateescape") : none();
}

/* The path from the root, so that a pickle means the same file in any working directory. */
static PyObject *resolve_path(PyObject *path) {
    OWNED *realpath = import_from("os.path", "realpath");
    OWNED *split = realpath ? import_from("os.path", "split") : NULL;
    OWNED *join = split ? import_from("os.path", "join") : NULL;
    /* The last part is left alone: a hub's cache links model.safetensors to a nameless blob. */
    OWNED *parts = join ? PyObject_CallFunctionObjArgs(split, path, NULL) : NULL;
    OWNED *folder =
        parts ? PyObject_CallFunctionObjArgs(realpath, PyTuple_GetItem(parts, 0), NULL) : NULL;
    return folder ? PyObject_CallFunctionObjArgs(join, folder, PyTuple_GetItem(parts, 1), NULL)
                  : NULL;
}

static PyObject *open_arguments(PyObject *path, const mbd_open_options *options) {
    OWNED *resolved = resolve_path(path);
    if (!resolved)
        return NULL;
    const char *format = options->format ? mbd_format_name(options->format) : NULL;
    return Py_BuildValue("((ONzLNN){s:(LL),s:N})", resolved, name_or_none(options->tensor), format,
                         (long long)options->width, name_or_none(options->scale),
                         options->memory ? PyLong_FromLongLong(options->memory) : none(),
                         "scale_block", (long long)options->scale_block[0],
                         (long long)options->scale_block[1], "hot_tier",
                         PyBool_FromLong(!options->no_hot_tier));
}

bool parse_cap(PyObject *memory, PyObject *hot_tier, mbd_open_options *options) {
    bool hot = true;
    if (!parse_integer(memory, "memory", &options->memory) ||
        !parse_flag(hot_tier, "hot_tier", &hot))
        return false;
    options->no_hot_tier = !hot;
    if (memory && options->memory <= 0)
        return RAISE(PyExc_ValueError, "memory is a positive number of bytes or None, not %R",
                     memory);
    return memory || hot || RAISE(PyExc_ValueError, "hot_tier=False goes with memory=");
}

PyObject *files_open_table(const spreading *spread, PyObject *const *args, Py_ssize_t nargs,
                           PyObject *keywords) {
    enum { PATH, TENSOR, FORMAT, WIDTH, SCALE, MEMORY, SCALE_BLOCK, HOT_TIER };
    static signature expected = {"open", 1, .positional = SCALE_BLOCK,
                                 .names = {"path", "tensor", "format", "width", "scale", "memory",
                                           "scale_block", "hot_tier"}};
    PyObject *given[MAX_PARAMETERS];
    mbd_open_options options = MBD_OPEN_OPTIONS_INIT;
    OWNED *path_holder = NULL;
    OWNED *tensor_holder = NULL;
    OWNED *scale_holder = NULL;
    const char *path = NULL;
    if (!parse_arguments(&expected, args, nargs, keywords, given) ||
        !parse_path(given[PATH], &path_holder, &path) ||
        !parse_name(given[TENSOR], "tensor", &tensor_holder, &options.tensor) ||
        !parse_format(given[FORMAT], "format", &options.format) ||
        !parse_integer(given[WIDTH], "width", &options.width) ||
        !parse_name(given[SCALE], "scale", &scale_holder, &options.scale) ||
        !parse_cap(given[MEMORY], given[HOT_TIER], &options) ||
        !parse_scale_block(given[SCALE_BLOCK], options.scale_block))
        return NULL;

    mbd_table *table = NULL;
    mbd_error error;
    PyThreadState *thread = begin_work(LONG_WORK);
    const mbd_status status =
        spread ? mbd_mpi_open(spread->group, path, &options, &spread->options, &table, &error)
               : mbd_table_open(path, &options, &table, &error);
    end_work(thread);
    OWNED *opened = succeeded(status, &error) ? table_adopt(table) : NULL;
    if (spread)
        return Py_XNewRef(opened);
    PyObject *arguments = opened ? open_arguments(path_holder, &options) : NULL;
    if (!arguments)
        return NULL;
    ((table_object *)opened)->opened_with = arguments;
    return Py_NewRef(opened);
}

static FAST_FUNCTION(open_table) {
    (void)self;
    return files_open_table(NULL, args, nargs, keywords);
}

static void close_file(mbd_file **file) {
    mbd_file_close(*file);
}

static bool open_file(signature *expected, PyObject *const *args, Py_ssize_t nargs,
                      PyObject *keywords, mbd_file **file) {
    PyObject *given[MAX_PARAMETERS];
    OWNED *holder = NULL;
    const char *path = NULL;
    if (!parse_arguments(expected, args, nargs, keywords, given) ||
        !parse_path(given[0], &holder, &path))
        return false;
    mbd_error error;
    PyThreadState *thread = begin_work(LONG_WORK);
    const mbd_status status = mbd_file_open(path, file, &error);
    end_work(thread);
    return succeeded(status, &error);
}

static PyObject *describe_tensor(const mbd_tensor_info *tensor) {
    const char *format = tensor->format ? mbd_format_name(tensor->format) : NULL;
    return PyObject_CallFunction(
        (PyObject *)tensor_info_type, "((NNzNLNN))", name_or_none(tensor->name),
        shape_tuple(tensor->rank, tensor->shape), format, name_or_none(tensor->stored_type),
        (long long)tensor->bytes, name_or_none(tensor->scale),
        PyUnicode_DecodeFSDefault(tensor->path));
}

static FAST_FUNCTION(list_tensors) {
    (void)self;
    static signature expected = {"tensors", 1, .names = {"path"}};
    __attribute__((cleanup(close_file))) mbd_file *file = NULL;
    OWNED *listing = open_file(&expected, args, nargs, keywords, &file) ? PyDict_New() : NULL;
    mbd_tensor_info tensor;
    for (size_t i = 0; listing && mbd_file_tensor_at(file, i, &tensor); i++) {
        OWNED *entry = describe_tensor(&tensor);
        if (!entry || PyDict_SetItem(listing, PyStructSequence_GetItem(entry, 0), entry) < 0)
            return NULL;
    }
    return Py_XNewRef(listing);
}

static FAST_FUNCTION(list_metadata) {
    (void)self;
    static signature expected = {"metadata", 1, .names = {"path"}};
    __attribute__((cleanup(close_file))) mbd_file *file = NULL;
    OWNED *listing = open_file(&expected, args, nargs, keywords, &file) ? PyDict_New() : NULL;
    const char *key_text = NULL, *value_text = NULL;
    for (size_t i = 0; listing && mbd_file_metadata_at(file, i, &key_text, &value_text); i++) {
        OWNED *key = name_or_none(key_text);
        OWNED *value = key ? name_or_none(value_text) : NULL;
        if (!value || PyDict_SetItem(listing, key, value) < 0)
            return NULL;
    }
    return Py_XNewRef(listing);
}

static PyObject *guard_mapped_files(PyObject *self, PyObject *unused) {
    (void)self;
    (void)unused;
    mbd_error error;
    return succeeded(mbd_guard_mapped_files(&error), &error) ? none() : NULL;
}

static PyMethodDef functions[] = {
    FAST_METHOD("open", open_table,
                "open(path, tensor=None, format=None, width=None, scale=None, memory=None, *,\n"
                "     scale_block=None, hot_tier=True)\n--\n\n"
                "Open a tensor as a Table, in place: only headers are read.\n\n"
                "path is a .safetensors, .gguf or .npy file, a shard index or a model folder.\n"
                "tensor is a name, or the common prefix of numbered pieces, and may be left out\n"
                "when there is only one. A scale stored beside the tensor is applied; scale names\n"
                "another, or with '' none. format, width and scale_block are those of Table.\n\n"
                "With memory, the table stays on disk and is read in at most that many bytes of\n"
                "RAM. Much of it keeps the rows in most use, unless hot_tier is false."),
    FAST_METHOD("tensors", list_tensors,
                "tensors(path)\n--\n\nA dict of the tensors in a model: a TensorInfo by name."),
    FAST_METHOD("metadata", list_metadata,
                "metadata(path)\n--\n\n"
                "A dict of a model's metadata, as text. Long arrays are shortened."),
    {"guard_mapped_files", guard_mapped_files, METH_NOARGS,
     "guard_mapped_files()\n--\n\n"
     "Make reading a file that has shrunk raise OSError, where it would end the process.\n\n"
     "This installs a SIGBUS handler, which passes other faults on to the one before it."},
    {0},
};

bool files_add_to(PyObject *module) {
    static PyStructSequence_Field fields[] = {
        {"name", "The tensor's name."},
        {"shape", "Its shape in values, rows first."},
        {"format", "Its format, or None for a type that membound does not decode."},
        {"stored_type", "Its type in the container's words, such as 'BF16' or 'Q2_K'."},
        {"nbytes", "Its size in the file."},
        {"scale", "The name of the tensor that scales it, or None."},
        {"path", "The file that holds it."},
        {0},
    };
    static PyStructSequence_Desc description = {"membound.TensorInfo", "A tensor in a model file.",
                                                fields, COUNT(fields) - 1};
    return add_record_type(module, &description, &tensor_info_type) &&
           PyModule_AddFunctions(module, functions) == 0;
}
