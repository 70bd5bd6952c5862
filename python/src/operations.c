/* The methods of Table that compute arrays. They deal in shapes and leave the rest to the library.
 */
#include "ids.h"
#include "request.h"
#include "site.h"
#include "table.h"
#include "tensor.h"

/* However short a row is, finding it costs as much as a cache line of values. */
static double lookup_work(const table_object *table, int64_t rows) {
    return table->slow ? LONG_WORK : (double)rows * ((double)table->info->width + 16);
}

/* What every operation that may run on a device keeps during its call. */
typedef struct operation {
    const table_object *table;
    site *where; /* NULL on the CPU */
    site site;
    PyObject *given[MAX_PARAMETERS];
    result made;
    mbd_error error;
} operation;

static inline void operation_close(operation *call) {
    result_close(&call->made);
    site_drop(&call->where);
}

static inline bool operation_open(operation *call, PyObject *self, signature *expected,
                                  PyObject *const *args, Py_ssize_t nargs, PyObject *keywords) {
    result_init(&call->made);
    call->made.out.site = call->where =
        site_init(&call->site, ((const table_object *)self)->device);
    call->table = table_hold(self);
    return call->table && parse_arguments(expected, args, nargs, keywords, call->given);
}

/* Begins a FAST_FUNCTION of Table, with the fields of its signature. It returns if that fails. */
#define OPERATION(call, ...)                                              \
    static signature expected = {__VA_ARGS__};                            \
    __attribute__((cleanup(operation_close))) operation call;             \
    if (!operation_open(&(call), self, &expected, args, nargs, keywords)) \
    return NULL

/* The last step before the library's, once the arrays are open. */
static inline bool choose_queue(const operation *call, const mbd_queue **queue) {
    /* For the CPU nothing is stored: so late a store would stall the library's copy of the options.
     */
    if (!call->where)
        return true;
    *queue = site_queue(call->where);
    return table_settle(call->table, call->where);
}

static void add_row_axes(result *made, const table_object *table) {
    result_add_axes(made, table->info->rank - 1, table->info->shape + 1);
}

/* Reads an array as [..., last]. */
static bool split_last_axis(const view *open, int64_t *leading, int64_t *last) {
    const mbd_array *array = &open->array;
    if (array->rank == 0)
        return RAISE(PyExc_ValueError, "%s must have at least one axis", open->name);
    *last = array->shape[array->rank - 1];
    *leading = 1;
    for (int axis = 0; axis < array->rank - 1; axis++)
        *leading *= array->shape[axis];
    return true;
}

static bool expect_one_axis(const view *open) {
    return open->array.rank == 1 ||
           RAISE(PyExc_ValueError, "%s must have one axis when bags are given by offsets, not %d",
                 open->name, open->array.rank);
}

static bool floats_open(view *opened, PyObject *object) {
    return view_open(opened, object, USE_AS_INPUT) && view_make_dense(opened, MBD_F32);
}

/* Makes the result of gather or read, whose type the caller may choose. */
static bool make_decoded(result *made, const table_object *table, PyObject *dtype, bool as_tensor,
                         mbd_format *format) {
    *format = made->format;
    if (!parse_format(dtype, "dtype", format))
        return false;
    if (*format == MBD_FORMAT_AUTO)
        *format = table->info->value_format;
    add_row_axes(made, table);
    return result_make(made, *format, as_tensor || (dtype && tensor_is_dtype(dtype)));
}

#define GATHER_NAMES .names = {"ids", "dtype", "out"}

static inline bool prepare_gather(operation *call, view *ids, mbd_gather_options *options) {
    enum { IDS, DTYPE, OUT };
    if (!ids_open(ids, call->given[IDS], PyExc_IndexError) ||
        !result_take_out(&call->made, call->given[OUT]))
        return false;
    result_add_axes(&call->made, ids->array.rank, ids->array.shape);
    return make_decoded(&call->made, call->table, call->given[DTYPE], ids->is_tensor,
                        &options->out_format) &&
           choose_queue(call, &options->queue);
}

FAST_FUNCTION(table_gather) {
    OPERATION(call, "gather", 1, GATHER_NAMES);
    mbd_gather_options options = MBD_GATHER_OPTIONS_INIT;
    VIEW_AT(ids, "ids", call.where);
    if (!prepare_gather(&call, &ids, &options))
        return NULL;

    PyThreadState *thread = begin_work(lookup_work(call.table, ids.count));
    const mbd_status status =
        mbd_gather(call.table->table, ids_of(&ids), &options, call.made.data, &call.error);
    end_work(thread);
    return result_finish(&call.made, status, &call.error);
}

FAST_FUNCTION(table_submit) {
    OPERATION(call, "submit", 1, GATHER_NAMES);
    mbd_gather_options options = MBD_GATHER_OPTIONS_INIT;
    VIEW_AT(ids, "ids", call.where);
    if (!prepare_gather(&call, &ids, &options))
        return NULL;

    mbd_request *running = NULL;
    PyThreadState *thread = begin_work((double)ids.count);
    const mbd_status status = mbd_gather_submit(call.table->table, ids_of(&ids), &options,
                                                call.made.data, &running, &call.error);
    end_work(thread);
    return succeeded(status, &call.error) ? request_adopt(running, self, &call.made) : NULL;
}

/* Says where the bags lie among the ids. `given` is the offsets argument, or NULL. */
static bool find_bags(const view *ids, PyObject *given, view *offsets, mbd_bag_options *options) {
    if (!given) {
        int64_t bag_size = 0;
        return split_last_axis(ids, &options->bags, &bag_size);
    }
    if (!ids_open(offsets, given, PyExc_ValueError) || !expect_one_axis(offsets) ||
        !expect_one_axis(ids))
        return false;
    options->offsets = ids_of(offsets);
    return true;
}

/* Weights that are f32 already serve any table as they are. */
static bool open_weights(const table_object *table, const view *ids, PyObject *given, view *weights,
                         mbd_bag_options *options) {
    if (!view_open(weights, given, USE_AS_INPUT))
        return false;
    options->weight_format =
        weights->array.format == MBD_F32 ? MBD_F32 : mbd_bag_weight_format(table->table);
    if (!view_make_dense(weights, options->weight_format))
        return false;
    options->weights = weights->array.data;
    return view_expect_shape(weights, ids->array.rank, ids->array.shape);
}

FAST_FUNCTION(table_bag) {
    enum { IDS, OFFSETS, MODE, WEIGHTS, PADDING_ID, INCLUDE_LAST_OFFSET, OUT };
    OPERATION(
        call, "bag", 1,
        .names = {"ids", "offsets", "mode", "weights", "padding_id", "include_last_offset", "out"});
    static const char *const modes[] = {
        [MBD_BAG_SUM] = "sum", [MBD_BAG_MEAN] = "mean", [MBD_BAG_MAX] = "max", NULL};
    mbd_bag_options options = MBD_BAG_OPTIONS_INIT;
    int mode = MBD_BAG_SUM;
    VIEW_AT(ids, "ids", call.where);
    VIEW_AT(offsets, "offsets", call.where);
    VIEW_AT(weights, "weights", call.where);
    if (!parse_choice(call.given[MODE], "mode", modes, &mode) ||
        !parse_integer(call.given[PADDING_ID], "padding_id", &options.padding_id) ||
        !parse_flag(call.given[INCLUDE_LAST_OFFSET], "include_last_offset",
                    &options.include_last_offset) ||
        !ids_open(&ids, call.given[IDS], PyExc_IndexError) ||
        !find_bags(&ids, call.given[OFFSETS], &offsets, &options))
        return NULL;
    if (call.given[WEIGHTS] &&
        !open_weights(call.table, &ids, call.given[WEIGHTS], &weights, &options))
        return NULL;
    options.mode = (mbd_bag_mode)mode;
    options.has_padding = call.given[PADDING_ID] != NULL;

    mbd_result planned;
    if (!succeeded(mbd_bag_result(call.table->table, ids_of(&ids), &options, &planned, &call.error),
                   &call.error))
        return NULL;
    if (call.given[OFFSETS])
        result_add_axes(&call.made, 1, &planned.count);
    else
        result_add_axes(&call.made, ids.array.rank - 1, ids.array.shape);
    add_row_axes(&call.made, call.table);
    if (!result_take_out(&call.made, call.given[OUT]) ||
        !result_make(&call.made, planned.format, ids.is_tensor) ||
        !choose_queue(&call, &options.queue))
        return NULL;

    PyThreadState *thread = begin_work(lookup_work(call.table, ids.count + planned.count));
    const mbd_status status =
        mbd_bag(call.table->table, ids_of(&ids), &options, call.made.data, &call.error);
    end_work(thread);
    return result_finish(&call.made, status, &call.error);
}

static bool parse_bias(PyObject *object, float *bias) {
    if (!object)
        return true;
    const double value = PyFloat_AsDouble(object);
    if (value == -1 && PyErr_Occurred()) {
        if (PyErr_ExceptionMatches(PyExc_TypeError)) {
            PyErr_Clear();
            raise_wrong_type("bias", "a number", object);
        }
        return false;
    }
    mbd_error error;
    if (mbd_cast(MBD_F64, &value, MBD_F32, bias, 1, &error) == MBD_OK)
        return true;
    raise_error("bias", &error);
    return false;
}

static bool is_one_row(const view *open, int64_t width) {
    const mbd_array *array = &open->array;
    return array->rank > 0 && array->shape[array->rank - 1] == width && open->count == width;
}

FAST_FUNCTION(table_gated_mean) {
    enum { IDS, HIDDEN, GATE, BIAS, OUT };
    OPERATION(call, "gated_mean", 3, .names = {"ids", "hidden", "gate", "bias", "out"});
    mbd_gated_mean_options options = MBD_GATED_MEAN_OPTIONS_INIT;
    int64_t batch = 0, heads = 0;
    VIEW_AT(ids, "ids", call.where);
    VIEW_AT(hidden, "hidden", call.where);
    VIEW_AT(gate, "gate", call.where);
    if (!parse_bias(call.given[BIAS], &options.bias) ||
        !ids_open(&ids, call.given[IDS], PyExc_IndexError) ||
        !split_last_axis(&ids, &batch, &heads) || !floats_open(&hidden, call.given[HIDDEN]) ||
        !floats_open(&gate, call.given[GATE]))
        return NULL;
    result_add_axes(&call.made, ids.array.rank - 1, ids.array.shape);
    result_add_axes(&call.made, 1, &call.table->info->width);
    options.shared_gate = is_one_row(&gate, call.table->info->width);
    if (!view_expect_shape(&hidden, call.made.rank, call.made.shape) ||
        (!options.shared_gate && !view_expect_shape(&gate, call.made.rank, call.made.shape)) ||
        !result_take_out(&call.made, call.given[OUT]) ||
        !result_make(&call.made, MBD_F32, ids.is_tensor || hidden.is_tensor) ||
        !choose_queue(&call, &options.queue))
        return NULL;

    PyThreadState *thread = begin_work(lookup_work(call.table, ids.count + batch));
    const mbd_status status =
        mbd_gated_mean(call.table->table, ids_of(&ids), batch, hidden.array.data, gate.array.data,
                       &options, call.made.data, &call.error);
    end_work(thread);
    return result_finish(&call.made, status, &call.error);
}

FAST_FUNCTION(table_gemv) {
    enum { X, EXACT, X_FORMAT, TRANSPOSE, OUT };
    OPERATION(call, "gemv", 1, .names = {"x", "exact", "x_format", "transpose", "out"});
    mbd_gemv_options options = MBD_GEMV_OPTIONS_INIT;
    mbd_vectors vectors = {0};
    VIEW_AT(x, "x", call.where);
    if (!parse_flag(call.given[EXACT], "exact", &options.exact) ||
        !parse_format(call.given[X_FORMAT], "x_format", &options.x_format) ||
        !parse_flag(call.given[TRANSPOSE], "transpose", &options.transpose) ||
        !view_open(&x, call.given[X], USE_AS_INPUT) ||
        !split_last_axis(&x, &vectors.count, &vectors.length) ||
        !view_make_dense(&x, x.array.format))
        return NULL;
    vectors.data = x.array.data;
    vectors.format = x.array.format;

    mbd_result planned;
    if (!succeeded(mbd_gemv_result(call.table->table, vectors, &options, &planned, &call.error),
                   &call.error))
        return NULL;
    result_add_axes(&call.made, x.array.rank - 1, x.array.shape);
    result_add_axes(&call.made, 1, &planned.width);
    if (!result_take_out(&call.made, call.given[OUT]) ||
        !result_make(&call.made, planned.format, x.is_tensor) ||
        !choose_queue(&call, &options.queue))
        return NULL;
    int64_t bytes = 0;
    if (options.queue &&
        (!succeeded(mbd_gemv_workspace(call.table->table, vectors, &options, &bytes, &call.error),
                    &call.error) ||
         !site_reserve(call.where, bytes)))
        return NULL;

    PyThreadState *thread =
        begin_work(call.where ? LONG_WORK : (double)x.count * (double)planned.width);
    const mbd_status status =
        mbd_gemv(call.table->table, vectors, &options, call.made.data, &call.error);
    end_work(thread);
    return result_finish(&call.made, status, &call.error);
}

/* `whole` gives the table's own shape, which may have no axis for the rows. */
static PyObject *read_rows(const table_object *table, int64_t start, int64_t stop, bool whole,
                           PyObject *dtype, PyObject *out) {
    if (start < 0 || start > stop || stop > table->info->rows)
        return PyErr_Format(PyExc_IndexError, "cannot read rows %lld up to %lld of %lld",
                            (long long)start, (long long)stop, (long long)table->info->rows);
    const int64_t count = stop - start;
    mbd_format format = MBD_FORMAT_AUTO;
    RESULT(made);
    if (!whole || table->info->rank > 0)
        result_add_axes(&made, 1, &count);
    if (!result_take_out(&made, out) || !make_decoded(&made, table, dtype, false, &format))
        return NULL;

    mbd_error error;
    PyThreadState *thread = begin_work(lookup_work(table, count));
    const mbd_status status = mbd_table_read(table->table, start, count, format, made.data, &error);
    end_work(thread);
    return result_finish(&made, status, &error);
}

FAST_FUNCTION(table_read) {
    enum { START, STOP, DTYPE, OUT };
    static signature expected = {"read", 0, .names = {"start", "stop", "dtype", "out"}};
    PyObject *given[MAX_PARAMETERS];
    const table_object *table = table_use(self);
    if (!table || !parse_arguments(&expected, args, nargs, keywords, given))
        return NULL;
    int64_t start = 0, stop = table->info->rows;
    if (!parse_integer(given[START], "start", &start) || !parse_integer(given[STOP], "stop", &stop))
        return NULL;
    return read_rows(table, start, stop, start == 0 && !given[STOP], given[DTYPE], given[OUT]);
}

FAST_FUNCTION(table_as_array) {
    enum { DTYPE, COPY };
    static signature expected = {"__array__", 0, .names = {"dtype", "copy"}};
    PyObject *given[MAX_PARAMETERS];
    const table_object *table = table_use(self);
    bool may_copy = true;
    if (!table || !parse_arguments(&expected, args, nargs, keywords, given) ||
        !parse_flag(given[COPY], "copy", &may_copy))
        return NULL;
    if (!may_copy)
        return PyErr_Format(PyExc_ValueError, "a table becomes an array only by being copied");
    /* NumPy casts the result to the type that it asked for, by its own rules. */
    return read_rows(table, 0, table->info->rows, true, NULL, NULL);
}
