/* membound.NgramHasher, and the functions that derive its constants. */
#include "engram.h"
#include "ids.h"
#include "moves.h"
#include "ndarray.h"

typedef struct hasher_object {
    PyObject ob_base;
    const mbd_ngram_hasher *hasher;
    PyObject *owner; /* NULL when the hasher is this object's own */
} hasher_object;

static PyTypeObject *hasher_type;

PyObject *hasher_borrow(const mbd_ngram_hasher *hasher, PyObject *owner) {
    hasher_object *self = (hasher_object *)PyType_GenericAlloc(hasher_type, 0);
    if (self) {
        self->hasher = hasher;
        self->owner = Py_XNewRef(owner);
    }
    return (PyObject *)self;
}

static PyObject *adopt(mbd_ngram_hasher *hasher) {
    PyObject *self = hasher_borrow(hasher, NULL);
    if (!self)
        mbd_ngram_hasher_close(hasher);
    return self;
}

static const mbd_ngram_hasher *hasher_of(PyObject *self) {
    return ((hasher_object *)self)->hasher;
}

static const mbd_ngram_spec *spec_of(PyObject *self) {
    return mbd_ngram_hasher_describe(hasher_of(self));
}

static bool open_sizes(view *sizes, PyObject *object, int64_t order) {
    if (!ids_open(sizes, object, PyExc_ValueError) || !view_make_dense(sizes, MBD_I64))
        return false;
    if (sizes->array.rank == 2 && sizes->array.shape[0] == order - 1)
        return true;
    OWNED *found = shape_tuple(sizes->array.rank, sizes->array.shape);
    return found &&
           RAISE(PyExc_ValueError,
                 "sizes must be [orders][heads], with one order fewer than the %lld multipliers, "
                 "not of shape %R",
                 (long long)order, found);
}

/* The library would take -1 for a token that was left out. */
static bool parse_token(PyObject *object, const char *name, int64_t *token) {
    return parse_integer(object, name, token) &&
           (!object || *token >= 0 ||
            RAISE(PyExc_ValueError, "%s is %S, not a token", name, object));
}

static PyObject *hasher_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)type;
    static char *names[] = {"multipliers", "sizes",      "pad_id", "eos_id",
                            "token_map",   "vocabulary", NULL};
    PyObject *given_multipliers = NULL, *given_sizes = NULL;
    PyObject *pad = NULL, *eos = NULL, *given_map = NULL, *vocabulary = NULL;
    mbd_ngram_spec spec = MBD_NGRAM_SPEC_INIT;
    VIEW(multipliers, "multipliers");
    VIEW(sizes, "sizes");
    VIEW(map, "token_map");
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OO|OOOO:NgramHasher", names,
                                     &given_multipliers, &given_sizes, &pad, &eos, &given_map,
                                     &vocabulary) ||
        !integers_open(&multipliers, given_multipliers) ||
        !open_sizes(&sizes, given_sizes, multipliers.count) ||
        !parse_token(optional(pad), "pad_id", &spec.pad_id) ||
        !parse_token(optional(eos), "eos_id", &spec.eos_id) ||
        !parse_integer(optional(vocabulary), "vocabulary", &spec.vocabulary))
        return NULL;
    if (optional(given_map)) {
        if (!integers_open(&map, given_map) ||
            (spec.vocabulary && !view_expect_shape(&map, 1, &spec.vocabulary)))
            return NULL;
        if (!map.count)
            return PyErr_Format(PyExc_ValueError, "token_map is empty");
        spec.token_map = map.array.data;
        spec.vocabulary = map.count;
    }
    spec.order = multipliers.count;
    spec.heads = sizes.array.shape[1];
    spec.multipliers = multipliers.array.data;
    spec.sizes = sizes.array.data;
    mbd_ngram_hasher *hasher = NULL;
    mbd_error error;
    return succeeded(mbd_ngram_hasher_new(&spec, &hasher, &error), &error) ? adopt(hasher) : NULL;
}

static FAST_FUNCTION(hasher_to) {
    static signature expected = {"to", 1, .names = {"device"}};
    PyObject *given[MAX_PARAMETERS];
    const mbd_device *device = NULL;
    if (!parse_arguments(&expected, args, nargs, keywords, given) ||
        !parse_device(given[0], &device))
        return NULL;
    if (device == mbd_ngram_hasher_device(hasher_of(self)))
        return Py_NewRef(self);
    mbd_ngram_hasher *moved = NULL;
    mbd_error error;
    return succeeded(mbd_ngram_hasher_to(hasher_of(self), device, &moved, &error), &error)
               ? adopt(moved)
               : NULL;
}

static PyObject *get_device(PyObject *self, void *unused) {
    (void)unused;
    return device_name(mbd_ngram_hasher_device(hasher_of(self)));
}

static void hasher_dealloc(PyObject *self) {
    hasher_object *object = (hasher_object *)self;
    if (!object->owner)
        mbd_ngram_hasher_close((mbd_ngram_hasher *)object->hasher);
    Py_XDECREF(object->owner);
    free_object(self);
}

enum { TOKENS, HISTORY, MASK, OFFSETS, OUT, SPARE };

static bool open_batch(token_batch *batch, PyObject *const *given) {
    return token_batch_open(batch, (token_arguments){given[TOKENS], optional(given[HISTORY]),
                                                     given[MASK], given[OFFSETS]});
}

static FAST_FUNCTION(hasher_rows) {
    static signature expected = {"rows", 2,
                                 .names = {"tokens", "history", "mask", "offsets", "out"}};
    PyObject *given[MAX_PARAMETERS];
    SITE(where, mbd_ngram_hasher_device(hasher_of(self)));
    TOKEN_BATCH(batch, where);
    RESULT_AT(made, where);
    if (!parse_arguments(&expected, args, nargs, keywords, given) || !open_batch(&batch, given))
        return NULL;
    const int64_t columns = (spec_of(self)->order - 1) * spec_of(self)->heads;
    result_add_axes(&made, batch.ids.array.rank, batch.ids.array.shape);
    result_add_axes(&made, 1, &columns);
    if (!result_take_out(&made, given[OUT]) || !result_make(&made, MBD_I64, batch.ids.is_tensor))
        return NULL;
    mbd_error error;
    PyThreadState *thread =
        begin_work(where ? LONG_WORK : (double)batch.ids.count * (double)columns);
    const mbd_status status = mbd_ngram_rows(hasher_of(self), &batch.tokens, made.data, &error);
    end_work(thread);
    return result_finish(&made, status, &error);
}

static FAST_FUNCTION(hasher_advance) {
    static signature expected = {"advance", 2,
                                 .names = {"tokens", "history", "mask", "offsets", "out", "spare"}};
    PyObject *given[MAX_PARAMETERS];
    int64_t spare = 0;
    SITE(where, mbd_ngram_hasher_device(hasher_of(self)));
    TOKEN_BATCH(batch, where);
    if (!parse_arguments(&expected, args, nargs, keywords, given) || !open_batch(&batch, given) ||
        !parse_integer(given[SPARE], "spare", &spare))
        return NULL;
    return token_batch_advance(&batch, hasher_of(self), spare, given[OUT], batch.ids.is_tensor);
}

static PyObject *copy_integers(const int64_t *values, int rank, const int64_t *shape) {
    void *data = NULL;
    PyObject *array = ndarray_new(MBD_I64, rank, shape, &data);
    if (array)
        memcpy(data, values, (size_t)(shape[0] * (rank > 1 ? shape[1] : 1)) * sizeof *values);
    return array;
}

static PyObject *token_or_none(int64_t token) {
    return token == MBD_NO_TOKEN ? none() : PyLong_FromLongLong(token);
}

/* The attributes are the constructor's arguments, in its order. */
enum { MULTIPLIERS, SIZES, PAD_ID, EOS_ID, TOKEN_MAP, VOCABULARY, ARGUMENTS };
static int places[ARGUMENTS] = {MULTIPLIERS, SIZES, PAD_ID, EOS_ID, TOKEN_MAP, VOCABULARY};

static PyObject *get_argument(PyObject *self, void *place) {
    const mbd_ngram_spec *spec = spec_of(self);
    switch (*(int *)place) {
    case MULTIPLIERS:
        return copy_integers(spec->multipliers, 1, &spec->order);
    case SIZES:
        return copy_integers(spec->sizes, 2, (int64_t[]){spec->order - 1, spec->heads});
    case PAD_ID:
        return token_or_none(spec->pad_id);
    case EOS_ID:
        return token_or_none(spec->eos_id);
    case TOKEN_MAP:
        return spec->token_map ? copy_integers(spec->token_map, 1, &spec->vocabulary) : none();
    default:
        return PyLong_FromLongLong(spec->vocabulary);
    }
}

static PyObject *hasher_reduce(PyObject *self, PyObject *unused) {
    (void)unused;
    if (mbd_ngram_hasher_device(hasher_of(self)))
        return Py_BuildValue("(N(NN))", PyObject_GetAttrString((PyObject *)hasher_type, "to"),
                             PyObject_CallMethod(self, "to", "s", "cpu"), get_device(self, NULL));
    OWNED *arguments = PyTuple_New(ARGUMENTS);
    for (int place = 0; arguments && place < ARGUMENTS; place++) {
        PyObject *argument = get_argument(self, &place);
        if (!argument || PyTuple_SetItem(arguments, place, argument) < 0)
            return NULL;
    }
    return arguments ? PyTuple_Pack(2, Py_TYPE(self), arguments) : NULL;
}

static PyObject *hasher_repr(PyObject *self) {
    const mbd_ngram_spec *spec = spec_of(self);
    return PyUnicode_FromFormat("<membound.NgramHasher: orders 2 to %d, %d heads each>",
                                (int)spec->order, (int)spec->heads);
}

static FAST_FUNCTION(derive_multipliers) {
    (void)self;
    static signature expected = {"ngram_multipliers", 4,
                                 .names = {"family", "vocabulary", "order", "layer", "seed"}};
    static const char *const families[] = {
        [MBD_MULTIPLIERS_DEEPSEEK] = "deepseek", [MBD_MULTIPLIERS_QWEN] = "qwen", NULL};
    PyObject *given[MAX_PARAMETERS];
    int family = 0;
    if (!parse_arguments(&expected, args, nargs, keywords, given) ||
        !parse_choice(given[0], "family", families, &family))
        return NULL;
    int64_t vocabulary = 0, order = 0, layer = 0, multipliers[MBD_MAX_NGRAM_ORDER];
    int64_t seed = family == MBD_MULTIPLIERS_QWEN ? 1234 : 0;
    mbd_error error;
    if (!parse_integer(given[1], "vocabulary", &vocabulary) ||
        !parse_integer(given[2], "order", &order) || !parse_integer(given[3], "layer", &layer) ||
        !parse_integer(given[4], "seed", &seed) ||
        !succeeded(mbd_ngram_multipliers((mbd_multiplier_family)family, vocabulary, order, layer,
                                         seed, multipliers, &error),
                   &error))
        return NULL;
    return copy_integers(multipliers, 1, &order);
}

static FAST_FUNCTION(derive_sizes) {
    (void)self;
    static signature expected = {"ngram_sizes", 3,
                                 .names = {"base", "order", "heads", "earlier_layers"}};
    PyObject *given[MAX_PARAMETERS];
    int64_t order = 0, heads = 0, earlier_layers = 0;
    VIEW(base, "base");
    if (!parse_arguments(&expected, args, nargs, keywords, given) ||
        !ids_open(&base, given[0], PyExc_ValueError) || !view_make_dense(&base, MBD_I64) ||
        !parse_integer(given[1], "order", &order) || !parse_integer(given[2], "heads", &heads) ||
        !parse_integer(given[3], "earlier_layers", &earlier_layers) ||
        (base.array.rank && order > 1 && !view_expect_shape(&base, 1, (int64_t[]){order - 1})))
        return NULL;
    int64_t bases[MBD_MAX_NGRAM_ORDER] = {0}, sizes[MBD_MAX_NGRAM_ORDER * MBD_MAX_NGRAM_HEADS];
    for (int64_t n = 0; n < MBD_MAX_NGRAM_ORDER && n + 1 < order; n++)
        bases[n] = ((const int64_t *)base.array.data)[base.array.rank ? n : 0];
    mbd_error error;
    if (!succeeded(mbd_ngram_sizes(bases, order, heads, earlier_layers, sizes, &error), &error))
        return NULL;
    return copy_integers(sizes, 2, (int64_t[]){order - 1, heads});
}

static PyMethodDef functions[] = {
    FAST_METHOD("ngram_multipliers", derive_multipliers,
                "ngram_multipliers(family, vocabulary, order, layer, seed=None)\n--\n\n"
                "Derive a layer's multipliers as 'deepseek' or 'qwen' does.\n\n"
                "vocabulary counts the tokens after any token map. For DeepSeek, layer is the\n"
                "layer's number and the seed is 0 by default. For Qwen, layer counts only the\n"
                "layers that have a table, from 0, and the seed is 1234 by default."),
    FAST_METHOD("ngram_sizes", derive_sizes,
                "ngram_sizes(base, order, heads, earlier_layers=0)\n--\n\n"
                "Derive a layer's sizes, as [order - 1, heads].\n\n"
                "Each is the least prime from base on that no earlier head has, here or in the\n"
                "earlier layers that have a table. base is one number, or one for each order."),
    {0},
};

static PyMethodDef methods[] = {
    FAST_METHOD("rows", hasher_rows,
                "rows($self, /, tokens, history, mask=None, offsets=None, out=None)\n--\n\n"
                "Hash tokens, [..., length], to int64 rows, [..., length, orders * heads].\n\n"
                "history is [..., any length]: the tokens before these, with -1 for a masked one,\n"
                "or None at the sequences' start. mask is false at padding and images. With\n"
                "offsets, tokens is one list, and sequences of any lengths start at those places."),
    FAST_METHOD("advance", hasher_advance,
                "advance($self, /, tokens, history, mask=None, offsets=None, out=None, spare=0)\n"
                "--\n\n"
                "The history for the call after rows() with these arguments.\n\n"
                "It is `spare` tokens longer than it need be, so that as many can be dropped."),
    FAST_METHOD("to", hasher_to,
                "to($self, /, device)\n--\n\nThe same hasher on a device, as in Table.to()."),
    {"__reduce__", hasher_reduce, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef attributes[] = {
    {"device", get_device, NULL, "Where it hashes, such as 'cpu' or 'cuda:0'.", NULL},
    {"multipliers", get_argument, NULL, "One for each place back.", places + MULTIPLIERS},
    {"sizes", get_argument, NULL, "Each head's rows, as [orders, heads].", places + SIZES},
    {"pad_id", get_argument, NULL, "The filler under DeepSeek's rule, or None.", places + PAD_ID},
    {"eos_id", get_argument, NULL, "The filler under Qwen's rule, or None.", places + EOS_ID},
    {"token_map", get_argument, NULL, "What each token is hashed as, or None.", places + TOKEN_MAP},
    {"vocabulary", get_argument, NULL, "Every token lies below this.", places + VOCABULARY},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc,
     "NgramHasher(multipliers, sizes, pad_id=None, eos_id=None, token_map=None, vocabulary=None)\n"
     "--\n\n"
     "Turns tokens into the rows of an n-gram table.\n\n"
     "sizes is [orders][heads], for n-grams from 2 tokens to as many as there are multipliers.\n"
     "Give pad_id for DeepSeek's rule at boundaries, or eos_id for Qwen's. token_map says what\n"
     "is hashed in place of each token. Tokens from vocabulary on are refused."},
    {Py_tp_new, hasher_new},
    {Py_tp_dealloc, hasher_dealloc},
    {Py_tp_repr, hasher_repr},
    {Py_tp_methods, methods},
    {Py_tp_getset, attributes},
    {0},
};

bool hasher_add_to(PyObject *module) {
    static PyType_Spec specification = {
        .name = "membound.NgramHasher",
        .basicsize = sizeof(hasher_object),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
        .slots = slots,
    };
    return add_type(module, &specification, &hasher_type) &&
           PyModule_AddFunctions(module, functions) == 0;
}
