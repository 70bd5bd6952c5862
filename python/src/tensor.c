#include "tensor.h"

#include "dlpack.h"

/* A method without arguments, or an attribute. Finding one by name takes as long as using it, so
 * for tensors of no subclass the C function behind it is kept. */
typedef struct tensor_member {
    PyObject *name;
    PyObject *descriptor; /* or NULL, if it is not PyTorch's own */
    descrgetfunc get;
    PyCFunction method; /* known from the first call on */
} tensor_member;

static struct {
    PyObject *tensor_type; /* NULL until the rest has been filled in */
    PyObject *dtype_type;
    /* Some 20 ns a tensor, where __dlpack__ takes 3000. NULL for a PyTorch that is too old. */
    const dlpack_exchange *exchange;
    tensor_member is_neg, requires_grad, data_ptr;
} torch;

static PyObject *type_in(PyObject *module, const char *name) {
    OWNED *type = PyObject_GetAttrString(module, name);
    return type && PyType_Check(type) ? Py_NewRef(type) : NULL;
}

static bool intern(PyObject **name, const char *text) {
    if (!*name)
        *name = PyUnicode_InternFromString(text);
    return *name != NULL;
}

static bool find_member(PyObject *type, const char *name, tensor_member *member) {
    OWNED *found = intern(&member->name, name) ? PyObject_GetAttr(type, member->name) : NULL;
    if (found &&
        (Py_IS_TYPE(found, &PyMethodDescr_Type) || Py_IS_TYPE(found, &PyGetSetDescr_Type))) {
        member->descriptor = Py_NewRef(found);
        member->get = PyType_GetSlot(Py_TYPE(found), Py_tp_descr_get);
    }
    return found != NULL;
}

static bool is_plain(const tensor_member *member, PyObject *tensor) {
    return member->descriptor && Py_IS_TYPE(tensor, (PyTypeObject *)torch.tensor_type);
}

static PyObject *get_member(const tensor_member *member, PyObject *tensor) {
    return is_plain(member, tensor) ? member->get(member->descriptor, tensor, torch.tensor_type)
                                    : PyObject_GetAttr(tensor, member->name);
}

static PyObject *call_member(tensor_member *member, PyObject *tensor) {
    if (member->method && is_plain(member, tensor))
        return member->method(tensor, NULL);
    OWNED *bound = get_member(member, tensor);
    if (bound && is_plain(member, tensor) && PyCFunction_Check(bound) &&
        PyCFunction_GetFlags(bound) == METH_NOARGS)
        member->method = PyCFunction_GetFunction(bound);
    return bound ? PyObject_CallNoArgs(bound) : NULL;
}

static bool torch_is_loaded(void) {
    if (torch.tensor_type)
        return true;
    static PyObject *module_name;
    OWNED *module = intern(&module_name, "torch") ? PyImport_GetModule(module_name) : NULL;
    OWNED *tensor_type = module ? type_in(module, "Tensor") : NULL;
    OWNED *dtype_type = tensor_type ? type_in(module, "dtype") : NULL;
    if (!dtype_type || !find_member(tensor_type, "is_neg", &torch.is_neg) ||
        !find_member(tensor_type, "requires_grad", &torch.requires_grad) ||
        !find_member(tensor_type, "data_ptr", &torch.data_ptr)) {
        PyErr_Clear();
        return false;
    }
    torch.exchange = dlpack_find_exchange(tensor_type);
    torch.dtype_type = Py_NewRef(dtype_type);
    torch.tensor_type = Py_NewRef(tensor_type);
    return true;
}

bool tensor_check(PyObject *object) {
    return torch_is_loaded() && PyObject_TypeCheck(object, (PyTypeObject *)torch.tensor_type);
}

bool tensor_is_dtype(PyObject *object) {
    return torch_is_loaded() && Py_IS_TYPE(object, (PyTypeObject *)torch.dtype_type);
}

/* Consumes the result of a call that gives a bool. */
static bool take_truth(PyObject *answer, bool *truth) {
    *truth = answer == Py_True;
    Py_XDECREF(answer);
    return answer != NULL;
}

/* Calls `module.name`, which is looked up once. `argument` may be NULL. */
static PyObject *call(PyObject **function, const char *module, const char *name,
                      PyObject *argument) {
    if (!*function)
        *function = import_from(module, name);
    return *function ? PyObject_CallFunctionObjArgs(*function, argument, NULL) : NULL;
}

/* A result that quietly left the graph would make every gradient upstream of it wrong. */
static bool refuse_gradient(PyObject *tensor, const char *name) {
    static PyObject *is_grad_enabled;
    bool wanted = false;
    if (!take_truth(get_member(&torch.requires_grad, tensor), &wanted))
        return false;
    if (wanted && !take_truth(call(&is_grad_enabled, "torch", "is_grad_enabled", NULL), &wanted))
        return false;
    return !wanted || RAISE(PyExc_RuntimeError,
                            "%s requires a gradient, and membound computes none: call it under "
                            "torch.no_grad(), or pass %s.detach()",
                            name, name);
}

/* Lets autograd notice that a tensor which it saved has been overwritten. */
static bool mark_written(PyObject *tensor) {
    static PyObject *increment;
    OWNED *done = call(&increment, "torch.autograd.graph", "increment_version", tensor);
    return done != NULL;
}

/* Replaces PyTorch's refusal to export a tensor, which is a C++ stack trace. */
static bool raise_not_exportable(PyObject *tensor, const char *name) {
    if (!PyErr_ExceptionMatches(PyExc_RuntimeError) && !PyErr_ExceptionMatches(PyExc_BufferError) &&
        !PyErr_ExceptionMatches(PyExc_ValueError))
        return false;
    PyErr_Clear();
    OWNED *device = PyObject_GetAttrString(tensor, "device");
    OWNED *layout = device ? PyObject_GetAttrString(tensor, "layout") : NULL;
    OWNED *dtype = layout ? PyObject_GetAttrString(tensor, "dtype") : NULL;
    return dtype &&
           RAISE(PyExc_TypeError,
                 "%s must be an ordinary dense tensor on the CPU or a GPU; this one has device %S, "
                 "layout %S and type %S",
                 name, device, layout, dtype);
}

/* A PyTorch without the exchange functions may also be too old to export FP8, except as bytes. */
static bool describe_by_capsule(view *opened) {
    mbd_format format = MBD_FORMAT_AUTO;
    OWNED *dtype = PyObject_GetAttrString(opened->owner, "dtype");
    if (!dtype || !tensor_dtype_format(dtype, opened->name, &format))
        return false;
    OWNED *exported_as =
        value_bytes(format) == 1 ? import_from("torch", "uint8") : Py_NewRef(dtype);
    OWNED *detached = exported_as ? PyObject_CallMethod(opened->owner, "detach", NULL) : NULL;
    OWNED *alias = detached ? PyObject_CallMethod(detached, "view", "O", exported_as) : NULL;
    /* Unlike __dlpack__, this orders no stream, and takes a tensor on any GPU. */
    static PyObject *to_dlpack;
    OWNED *capsule = alias ? call(&to_dlpack, "torch.utils.dlpack", "to_dlpack", alias) : NULL;
    VIEW_AT(exported, opened->name, opened->site);
    exported.on_device = Py_XNewRef(opened->on_device);
    if (!capsule || !dlpack_consume(&exported, capsule, alias))
        return raise_not_exportable(opened->owner, opened->name);
    opened->array = exported.array;
    opened->array.format = format;
    return true;
}

static bool describe(view *opened) {
    if (!torch.exchange)
        return describe_by_capsule(opened);
    dlpack_tensor described;
    if (torch.exchange->describe(opened->owner, &described) != 0)
        return raise_not_exportable(opened->owner, opened->name);
    return dlpack_describe(opened, &described, opened->owner);
}

bool tensor_find_gpu(PyObject *tensor, int *index) {
    bool on_gpu = false;
    if (!take_truth(PyObject_GetAttrString(tensor, "is_cuda"), &on_gpu))
        return false;
    OWNED *number = on_gpu ? PyObject_CallMethod(tensor, "get_device", NULL) : NULL;
    return !on_gpu || (number && PyArg_Parse(number, "i", index));
}

bool tensor_open(view *opened, PyObject *tensor, view_use use) {
    /* DLPack shows the stored values, and says nothing of a negation that is still pending. */
    bool negated = false;
    if (!take_truth(call_member(&torch.is_neg, tensor), &negated))
        return false;
    if (use == USE_AS_OUTPUT && negated)
        return RAISE(PyExc_ValueError, "%s has its negative bit set", opened->name);
    OWNED *resolved =
        negated ? PyObject_CallMethod(tensor, "resolve_neg", NULL) : Py_NewRef(tensor);
    if (!resolved)
        return false;
    /* An alias keeps the storage when the tensor is given another, as Module.half() does. */
    opened->owner =
        use == USE_AS_TABLE ? PyObject_CallMethod(resolved, "detach", NULL) : Py_NewRef(resolved);
    opened->is_tensor = opened->writable = true;
    if (!opened->owner || !describe(opened))
        return false;
    const bool is_float = mbd_format_describe(opened->array.format)->kind == MBD_KIND_FLOAT;
    if (use != USE_AS_TABLE && is_float && !refuse_gradient(tensor, opened->name))
        return false;
    return use != USE_AS_OUTPUT || mark_written(tensor);
}

bool tensor_expect_in_place(PyObject *tensor, const void *data) {
    OWNED *address = call_member(&torch.data_ptr, tensor);
    return address && (PyLong_AsVoidPtr(address) == data ||
                       RAISE(PyExc_BufferError,
                             "the tensor under this table has moved in memory, as it does in "
                             "resize_() and share_memory_(): make the table again"));
}

bool tensor_dtype_format(PyObject *dtype, const char *name, mbd_format *format) {
    /* A model names the same type on every call, and PyTorch never frees its types. */
    static PyObject *last_dtype;
    static mbd_format last_format;
    if (dtype == last_dtype) {
        *format = last_format;
        return true;
    }
    OWNED *shown = PyObject_Str(dtype);
    const char *text = shown ? PyUnicode_AsUTF8AndSize(shown, NULL) : NULL;
    if (!text)
        return false;
    const char *dot = strrchr(text, '.');
    *format = dtype_format(dot ? dot + 1 : text);
    if (*format == MBD_FORMAT_AUTO) {
        raise_unsupported_values(name, dtype);
        return false;
    }
    last_dtype = dtype;
    last_format = *format;
    return true;
}

static PyObject *call_empty(mbd_format format, int rank, const int64_t *shape, void **data) {
    OWNED *empty = import_from("torch", "empty");
    OWNED *dtype = empty ? import_from("torch", dtype_name(format)) : NULL;
    OWNED *arguments = dtype ? Py_BuildValue("(N)", shape_tuple(rank, shape)) : NULL;
    OWNED *options = arguments ? Py_BuildValue("{sOss}", "dtype", dtype, "device", "cpu") : NULL;
    OWNED *tensor = options ? PyObject_Call(empty, arguments, options) : NULL;
    VIEW(made, "the result");
    if (!tensor || !view_open(&made, tensor, USE_AS_INPUT))
        return NULL;
    *data = (void *)made.array.data;
    return Py_NewRef(tensor);
}

PyObject *tensor_new(mbd_format format, int rank, const int64_t *shape, void **data) {
    if (!torch.exchange)
        return call_empty(format, rank, shape, data);
    /* Handing PyTorch a block of our own takes under half the time of torch.empty. */
    dlpack_managed *managed = dlpack_new(format, rank, shape, data);
    if (!managed)
        return NULL;
    void *tensor = NULL;
    return torch.exchange->import_managed(managed, &tensor) == 0 ? tensor : NULL;
}
