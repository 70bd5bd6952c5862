#include "dlpack.h"

#include <sys/mman.h>
#include <unistd.h>

#include "site.h"

enum {
    DEVICE_CPU = 1,
    DEVICE_CUDA = 2,
    DEVICE_CUDA_PINNED = 3,
    DEVICE_ROCM_PINNED = 11,
    DEVICE_CUDA_MANAGED = 13
};
enum { FLAG_READ_ONLY = 1, FLAG_COPIED = 2 };
enum { DATA_ALIGNMENT = 256, HUGE_RESULT = 4 << 20 };

#define VERSIONED_OWNER "membound.dlpack"
#define UNVERSIONED_OWNER "membound.dlpack_unversioned"

static const struct dlpack_type {
    mbd_format format;
    uint8_t code;
    uint8_t bits;
} types[] = {
    {MBD_F32, 2, 32},      {MBD_I64, 0, 64},      {MBD_I32, 0, 32},  {MBD_F64, 2, 64},
    {MBD_F16, 2, 16},      {MBD_BF16, 4, 16},     {MBD_I16, 0, 16},  {MBD_I8, 0, 8},
    {MBD_U64, 1, 64},      {MBD_U32, 1, 32},      {MBD_U16, 1, 16},  {MBD_U8, 1, 8},
    {MBD_FP8_E4M3, 10, 8}, {MBD_FP8_E5M2, 12, 8}, {MBD_E8M0, 14, 8},
};

const dlpack_exchange *dlpack_find_exchange(PyObject *type) {
    OWNED *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const dlpack_exchange *exchange =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    PyErr_Clear();
    while (exchange && exchange->major != DLPACK_MAJOR)
        exchange = exchange->older;
    return exchange && exchange->describe ? exchange : NULL;
}

static bool read_type(view *opened, const dlpack_tensor *tensor, PyObject *object) {
    for (size_t i = 0; i < COUNT(types) && tensor->type_lanes == 1; i++) {
        if (types[i].code == tensor->type_code && types[i].bits == tensor->type_bits) {
            opened->array.format = types[i].format;
            return true;
        }
    }
    OWNED *type = PyObject_HasAttrString(object, "dtype")
                      ? PyObject_GetAttrString(object, "dtype")
                      : PyUnicode_FromFormat("DLPack code %d with %d x %d bits", tensor->type_code,
                                             tensor->type_lanes, tensor->type_bits);
    raise_unsupported_values(opened->name, type);
    return false;
}

static bool is_gpu(int type) {
    return type == DEVICE_CUDA || type == DEVICE_CUDA_MANAGED;
}

bool dlpack_find_gpu(PyObject *object, int *index) {
    if (!PyObject_HasAttrString(object, "__dlpack_device__"))
        return true;
    OWNED *device = PyObject_CallMethod(object, "__dlpack_device__", NULL);
    int type = 0, id = 0;
    if (!device || !PyArg_Parse(device, "(ii)", &type, &id))
        return false;
    *index = is_gpu(type) ? id : -1;
    return true;
}

static bool expect_device(const view *opened, const dlpack_tensor *tensor) {
    const int type = tensor->device_type;
    if (opened->on_device)
        return is_gpu(type) ||
               RAISE(PyExc_TypeError,
                     "%s says that it is on a GPU, but gives memory of DLPack type %d",
                     opened->name, type);
    if (is_gpu(type))
        return RAISE(PyExc_TypeError,
                     "%s must be on the CPU here, not on cuda:%d; a table or layer takes GPU "
                     "arrays once to() has put it there",
                     opened->name, tensor->device_id);
    return type == DEVICE_CPU || type == DEVICE_CUDA_PINNED || type == DEVICE_ROCM_PINNED ||
           RAISE(PyExc_TypeError,
                 "%s must be on the CPU or an NVIDIA GPU, not on a device of DLPack type %d",
                 opened->name, type);
}

bool dlpack_describe(view *opened, const dlpack_tensor *tensor, PyObject *object) {
    if (!expect_device(opened, tensor) || !read_type(opened, tensor, object) ||
        !view_set_rank(opened, tensor->rank))
        return false;
    mbd_array *array = &opened->array;
    array->data = tensor->data ? (const char *)tensor->data + tensor->byte_offset : NULL;
    if (!tensor->strides) {
        *array = mbd_array_dense(array->data, array->format, tensor->rank, tensor->shape);
        return true;
    }
    for (int axis = 0; axis < array->rank; axis++) {
        array->shape[axis] = tensor->shape[axis];
        array->strides[axis] = (int64_t)((uint64_t)tensor->strides[axis] * (tensor->type_bits / 8));
    }
    return true;
}

static PyObject *export_capsule(const view *opened, PyObject *object) {
    OWNED *method = PyObject_GetAttrString(object, "__dlpack__");
    OWNED *nothing = method ? PyTuple_New(0) : NULL;
    OWNED *options =
        nothing ? Py_BuildValue("{s(ii)}", "max_version", DLPACK_MAJOR, DLPACK_MINOR) : NULL;
    if (!options)
        return NULL;
    if (opened->on_device) {
        OWNED *stream = PyLong_FromVoidPtr(opened->site->queue.stream);
        if (!stream || PyDict_SetItemString(options, "stream", stream) < 0)
            return NULL;
    }
    PyObject *capsule = PyObject_Call(method, nothing, options);
    if (capsule || !PyErr_ExceptionMatches(PyExc_TypeError))
        return capsule;
    /* The protocol's own way to meet a producer from before version 1. */
    PyErr_Clear();
    return PyDict_DelItemString(options, "max_version") == 0
               ? PyObject_Call(method, nothing, options)
               : NULL;
}

/* A deleter may run Python code, and an owner is often dropped on the way out with an error. */
static void call_deleter(PyObject *owner) {
    PyObject *raised[3];
    PyErr_Fetch(&raised[0], &raised[1], &raised[2]);
    if (dlpack_is_unversioned(owner)) {
        dlpack_unversioned *managed = PyCapsule_GetPointer(owner, UNVERSIONED_OWNER);
        if (managed->deleter)
            managed->deleter(managed);
    } else {
        dlpack_managed *managed = PyCapsule_GetPointer(owner, VERSIONED_OWNER);
        if (managed->deleter)
            managed->deleter(managed);
    }
    PyErr_Restore(raised[0], raised[1], raised[2]);
}

bool dlpack_is_unversioned(PyObject *owner) {
    return PyCapsule_IsValid(owner, UNVERSIONED_OWNER);
}

bool dlpack_consume(view *opened, PyObject *capsule, PyObject *object) {
    const bool versioned = PyCapsule_IsValid(capsule, "dltensor_versioned");
    if (!versioned && !PyCapsule_IsValid(capsule, "dltensor"))
        return RAISE(PyExc_TypeError,
                     "%s.__dlpack__() returned no DLPack capsule, or one that has been used",
                     opened->name);
    void *pointer = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    opened->owner =
        PyCapsule_New(pointer, versioned ? VERSIONED_OWNER : UNVERSIONED_OWNER, call_deleter);
    if (!opened->owner)
        return false;
    /* The new name tells the producer, and any other consumer, that the deleter is ours to call. */
    (void)PyCapsule_SetName(capsule, versioned ? "used_dltensor_versioned" : "used_dltensor");
    if (!versioned) /* it cannot say whether it may be written */
        return dlpack_describe(opened, &((const dlpack_unversioned *)pointer)->tensor, object);
    const dlpack_managed *managed = pointer;
    if (managed->major != DLPACK_MAJOR)
        return RAISE(PyExc_TypeError, "%s uses DLPack %u, and membound reads version %d",
                     opened->name, managed->major, DLPACK_MAJOR);
    opened->writable = !(managed->flags & (FLAG_READ_ONLY | FLAG_COPIED));
    return dlpack_describe(opened, &managed->tensor, object);
}

bool dlpack_open(view *opened, PyObject *object) {
    OWNED *capsule = export_capsule(opened, object);
    return capsule && dlpack_consume(opened, capsule, object);
}

static void free_managed(dlpack_managed *managed) {
    free(managed);
}

static char *align_up(char *address, size_t alignment) {
    return address + (-(uintptr_t)address & (alignment - 1));
}

/* Without huge pages, the faults on a fresh large result take longer than filling it. */
static void prefer_huge_pages(char *data, size_t bytes) {
    char *first = align_up(data, (size_t)sysconf(_SC_PAGESIZE));
    madvise(first, bytes - (size_t)(first - data), MADV_HUGEPAGE);
}

dlpack_managed *dlpack_new(mbd_format format, int rank, const int64_t *shape, void **data) {
    const struct dlpack_type *type = types;
    while (type->format != format)
        type++;
    /* One block holds the struct, the shape, the strides and the values. */
    const size_t header = sizeof(dlpack_managed) + 2 * (size_t)rank * sizeof *shape;
    int64_t bytes = type->bits / 8;
    bool overflow = false;
    for (int axis = 0; axis < rank; axis++)
        overflow |= __builtin_mul_overflow(bytes, shape[axis], &bytes);
    dlpack_managed *managed = overflow ? NULL : malloc(header + DATA_ALIGNMENT + (size_t)bytes);
    if (!managed) {
        OWNED *wanted = shape_tuple(rank, shape);
        if (wanted)
            PyErr_Format(PyExc_MemoryError, "no memory for a result of shape %R", wanted);
        return NULL;
    }
    int64_t *lengths = (int64_t *)(managed + 1);
    *data = align_up((char *)managed + header, DATA_ALIGNMENT);
    *managed = (dlpack_managed){
        .major = DLPACK_MAJOR,
        .minor = DLPACK_MINOR,
        .deleter = free_managed,
        .tensor = {.data = bytes ? *data : NULL,
                   .device_type = DEVICE_CPU,
                   .rank = rank,
                   .type_code = type->code,
                   .type_bits = type->bits,
                   .type_lanes = 1,
                   .shape = lengths,
                   .strides = lengths + rank},
    };
    uint64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        managed->tensor.shape[axis] = shape[axis];
        managed->tensor.strides[axis] = (int64_t)stride;
        stride *= shape[axis] ? (uint64_t)shape[axis] : 1;
    }
    if (bytes >= HUGE_RESULT)
        prefer_huge_pages(*data, (size_t)bytes);
    return managed;
}
