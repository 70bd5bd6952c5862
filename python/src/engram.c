/* membound.Engram, its state, and a fetch that is under way. */
#include "engram.h"

#include "files.h"
#include "moves.h"
#include "placement.h"
#include "ranks.h"
#include "table.h"

typedef struct engram_object {
    PyObject ob_base;
    mbd_engram *engram;
    const mbd_engram_info *info;
} engram_object;

/* What a call knows once it has its tokens, and needs when it gets its hidden states. */
typedef struct pending_call {
    PyObject *layer;
    site *where; /* NULL on the CPU */
    site site;
    PyObject *past;    /* the caller's, or NULL */
    PyObject *history; /* the next one */
    int64_t past_spare;
    int64_t next_spare;
    bool as_tensor;
    int token_rank, sequence_rank;
    int64_t token_shape[MBD_MAX_RANK], sequence_shape[MBD_MAX_RANK];
} pending_call;

typedef struct fetch_object {
    PyObject ob_base;
    mbd_engram_fetch *fetch; /* NULL once it has ended */
    pending_call call;
} fetch_object;

static PyTypeObject *engram_type, *fetch_type, *state_type;

static const mbd_engram_info *info_of(PyObject *layer) {
    return ((engram_object *)layer)->info;
}

PyObject *engram_open(const spreading *spread, PyObject *args, PyObject *keywords) {
    static char *names[] = {"path",  "layer",    "token_map", "config", "memory", "hot_tier",
                            "exact", "in_place", "pack",      "trace",  NULL};
    PyObject *given_path = NULL, *given_layer = NULL, *given_map = NULL, *config = NULL;
    PyObject *memory = NULL, *hot_tier = NULL, *exact = NULL, *in_place = NULL;
    PyObject *pack = NULL, *trace = NULL;
    bool packs = false;
    mbd_pack_options packing = MBD_PACK_OPTIONS_INIT;
    PyThreadState *thread = NULL;
    SOURCE(used, "trace");
    mbd_engram_options options = MBD_ENGRAM_OPTIONS_INIT;
    OWNED *path_holder = NULL;
    OWNED *config_holder = NULL;
    const char *path = NULL;
    int64_t layer = 0;
    mbd_open_options cap = MBD_OPEN_OPTIONS_INIT;
    VIEW(map, "token_map");
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OO|$OOOOOOOO:Engram", names, &given_path,
                                     &given_layer, &given_map, &config, &memory, &hot_tier, &exact,
                                     &in_place, &pack, &trace) ||
        !parse_path(given_path, &path_holder, &path) ||
        !parse_integer(given_layer, "layer", &layer) ||
        (optional(given_map) && !integers_open(&map, given_map)) ||
        (optional(config) && !parse_path(config, &config_holder, &options.config)) ||
        !parse_cap(optional(memory), optional(hot_tier), &cap) ||
        !parse_flag(optional(exact), "exact", &options.exact) ||
        !parse_flag(optional(in_place), "in_place", &options.in_place) ||
        !parse_flag(optional(pack), "pack", &packs) ||
        (optional(trace) && !source_open(&used, trace, NULL, NULL, &thread)))
        return NULL;
    packing.lookups = optional(trace) ? &used.lookups : NULL;
    packing.progress = watch_signals(&thread);
    options.pack = packs || packing.lookups ? &packing : NULL;
    options.token_map = map.array.data;
    options.token_map_length = map.count;
    options.memory = cap.memory;
    options.no_hot_tier = cap.no_hot_tier;

    OWNED *self = PyType_GenericAlloc(engram_type, 0);
    if (!self)
        return NULL;
    engram_object *object = (engram_object *)self;
    mbd_error error;
    thread = begin_work(LONG_WORK);
    const mbd_status status = spread
                                  ? mbd_mpi_engram_open(spread->group, path, layer, &options,
                                                        &spread->options, &object->engram, &error)
                                  : mbd_engram_open(path, layer, &options, &object->engram, &error);
    end_work(thread);
    if (!succeeded(status, &error) || PyErr_Occurred())
        return NULL;
    object->info = mbd_engram_describe(object->engram);
    return Py_NewRef(self);
}

static PyObject *engram_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)type;
    return engram_open(NULL, args, keywords);
}

static PyObject *engram_to(PyObject *self, PyObject *args, PyObject *keywords) {
    MOVE(asked);
    if (!move_parse(&asked, args, keywords))
        return NULL;
    if (move_is_needless(&asked, mbd_table_device(info_of(self)->table)))
        return Py_NewRef(self);
    OWNED *made = PyType_GenericAlloc(engram_type, 0);
    if (!made)
        return NULL;
    engram_object *moved = (engram_object *)made;
    mbd_error error;
    asked.thread = begin_work(LONG_WORK);
    const mbd_status status = mbd_engram_to(((engram_object *)self)->engram, asked.device,
                                            &asked.options, &moved->engram, &error);
    end_work(asked.thread);
    if (!succeeded(status, &error) || PyErr_Occurred())
        return NULL;
    moved->info = mbd_engram_describe(moved->engram);
    return Py_NewRef(made);
}

static void engram_dealloc(PyObject *self) {
    mbd_engram_close(((engram_object *)self)->engram);
    free_object(self);
}

static void call_close(pending_call *call) {
    site_drop(&call->where);
    Py_CLEAR(call->layer);
    Py_CLEAR(call->past);
    Py_CLEAR(call->history);
}

/* Opens the caller's past rows, as [sequences..., rows, streams * width]. */
static bool open_past(const pending_call *call, view *past) {
    const mbd_engram_info *info = info_of(call->layer);
    int64_t shape[MBD_MAX_RANK + 2];
    memcpy(shape, call->sequence_shape, sizeof call->sequence_shape);
    shape[call->sequence_rank] = info->past_rows + call->past_spare;
    shape[call->sequence_rank + 1] = info->streams * info->width;
    return view_open(past, call->past, USE_AS_INPUT) &&
           view_expect_shape(past, call->sequence_rank + 2, shape) &&
           view_make_dense(past, MBD_F32);
}

/* Finds how many rows the caller's past has beyond those that the layer needs. */
static bool measure_past(pending_call *call, const token_batch *batch) {
    const int64_t needed = info_of(call->layer)->past_rows;
    VIEW_AT(past, "the state's past", call->where);
    if (!view_open(&past, call->past, USE_AS_INPUT) || !token_batch_expect_state(batch, &past, 2))
        return false;
    call->past_spare = past.array.shape[batch->rank] - needed;
    return call->past_spare >= 0 ||
           RAISE(PyExc_ValueError, "the state has %lld past rows, but the layer needs %lld",
                 (long long)past.array.shape[batch->rank], (long long)needed);
}

typedef struct call_arguments {
    PyObject *tokens, *state, *mask, *offsets, *spare;
} call_arguments;

/* Close the call after a failure too. */
static bool call_begin(pending_call *call, PyObject *layer, call_arguments given,
                       token_batch *batch) {
    call->layer = Py_NewRef(layer);
    call->where = site_init(&call->site, mbd_table_device(info_of(layer)->table));
    token_batch_init(batch, call->where);
    PyObject *history = NULL;
    if (optional(given.state)) {
        if (!PyTuple_Check(given.state) || PyTuple_Size(given.state) != 2) {
            raise_wrong_type("state", "a pair (history, past), or None at the start", given.state);
            return false;
        }
        history = optional(PyTuple_GetItem(given.state, 0));
        call->past = Py_XNewRef(optional(PyTuple_GetItem(given.state, 1)));
    }
    if (!parse_integer(optional(given.spare), "spare", &call->next_spare) ||
        !token_batch_open(batch, (token_arguments){given.tokens, history, optional(given.mask),
                                                   optional(given.offsets)}) ||
        (call->past && !measure_past(call, batch)))
        return false;
    call->as_tensor = batch->ids.is_tensor;
    call->token_rank = batch->ids.array.rank;
    call->sequence_rank = batch->rank;
    memcpy(call->token_shape, batch->ids.array.shape, (size_t)call->token_rank * sizeof(int64_t));
    memcpy(call->sequence_shape, batch->shape, (size_t)batch->rank * sizeof(int64_t));
    call->history =
        token_batch_advance(batch, info_of(layer)->hasher, call->next_spare, NULL, call->as_tensor);
    return call->history != NULL;
}

/* The streams may have an axis of their own, or lie end to end. */
static bool open_hidden(const pending_call *call, PyObject *object, view *hidden, result *made) {
    const mbd_engram_info *info = info_of(call->layer);
    if (!view_open(hidden, object, USE_AS_INPUT))
        return false;
    result_add_axes(made, call->token_rank, call->token_shape);
    if (hidden->array.rank == call->token_rank + 1)
        result_add_axes(made, 1, (int64_t[]){info->streams * info->width});
    else
        result_add_axes(made, 2, (int64_t[]){info->streams, info->width});
    return view_expect_shape(hidden, made->rank, made->shape) && view_make_dense(hidden, MBD_F32);
}

static bool expect_unfinished(const mbd_engram_fetch *fetch) {
    return fetch || RAISE(PyExc_ValueError, "this fetch has already ended");
}

/* Runs the layer on `tokens`, or else ends `*fetch`, unless an argument is wrong. */
static PyObject *call_finish(const pending_call *call, PyObject *given_hidden, PyObject *out,
                             const mbd_tokens *tokens, mbd_engram_fetch **fetch) {
    const mbd_engram_info *info = info_of(call->layer);
    VIEW_AT(hidden, "hidden", call->where);
    VIEW_AT(past, "the state's past", call->where);
    RESULT_AT(made, call->where);
    RESULT_AT(next, call->where);
    result_add_axes(&next, call->sequence_rank, call->sequence_shape);
    result_add_axes(&next, 2,
                    (int64_t[]){info->past_rows ? info->past_rows + call->next_spare : 0,
                                info->streams * info->width});
    if (!open_hidden(call, given_hidden, &hidden, &made) ||
        (call->past && !open_past(call, &past)) || !result_take_out(&made, out) ||
        !result_make(&made, MBD_F32, call->as_tensor || hidden.is_tensor) ||
        !result_make(&next, MBD_F32, call->as_tensor) || (fetch && !expect_unfinished(*fetch)))
        return NULL;
    mbd_engram_step step = MBD_ENGRAM_STEP_INIT;
    step.hidden = hidden.array.data;
    step.out = made.data;
    step.past = past.array.data;
    step.past_spare = call->past_spare;
    step.next_past = next.data;
    step.next_spare = call->next_spare;

    const mbd_engram *engram = ((engram_object *)call->layer)->engram;
    int64_t bytes = 0;
    mbd_error error;
    if (tokens && tokens->queue &&
        (!succeeded(mbd_engram_workspace(engram, tokens->ids.count, &bytes, &error), &error) ||
         !site_reserve(call->where, bytes)))
        return NULL;
    mbd_engram_fetch *taken = fetch ? *fetch : NULL;
    if (fetch)
        *fetch = NULL;
    PyThreadState *thread = begin_work(LONG_WORK);
    const mbd_status status = taken ? mbd_engram_finish(taken, &step, &error)
                                    : mbd_engram_run(engram, tokens, &step, &error);
    end_work(thread);
    if (!succeeded(status, &error))
        return NULL;
    return Py_BuildValue(
        "(ON)", made.object,
        PyObject_CallFunction((PyObject *)state_type, "((OO))", call->history, next.object));
}

static PyObject *engram_call(PyObject *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"tokens", "hidden", "state", "mask", "offsets", "out", "spare", NULL};
    call_arguments given = {0};
    PyObject *hidden = NULL, *out = NULL;
    __attribute__((cleanup(call_close))) pending_call call = {0};
    TOKEN_BATCH(batch, NULL);
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OOO|OOOO:Engram", names, &given.tokens,
                                     &hidden, &given.state, &given.mask, &given.offsets, &out,
                                     &given.spare) ||
        !call_begin(&call, self, given, &batch))
        return NULL;
    return call_finish(&call, hidden, optional(out), &batch.tokens, NULL);
}

static FAST_FUNCTION(engram_submit) {
    static signature expected = {"submit", 2,
                                 .names = {"tokens", "state", "mask", "offsets", "spare"}};
    PyObject *given[MAX_PARAMETERS];
    TOKEN_BATCH(batch, NULL);
    OWNED *made = PyType_GenericAlloc(fetch_type, 0);
    fetch_object *object = (fetch_object *)made;
    if (!made || !parse_arguments(&expected, args, nargs, keywords, given) ||
        !call_begin(&object->call, self,
                    (call_arguments){given[0], given[1], given[2], given[3], given[4]}, &batch))
        return NULL;
    mbd_error error;
    PyThreadState *thread = begin_work(32.0 * (double)batch.ids.count);
    const mbd_status status =
        mbd_engram_submit(((engram_object *)self)->engram, &batch.tokens, &object->fetch, &error);
    end_work(thread);
    return succeeded(status, &error) ? Py_NewRef(made) : NULL;
}

static FAST_FUNCTION(fetch_finish) {
    static signature expected = {"finish", 1, .names = {"hidden", "out"}};
    PyObject *given[MAX_PARAMETERS];
    fetch_object *object = (fetch_object *)self;
    if (!parse_arguments(&expected, args, nargs, keywords, given))
        return NULL;
    return call_finish(&object->call, given[0], given[1], NULL, &object->fetch);
}

static PyObject *fetch_ready(PyObject *self, PyObject *unused) {
    (void)unused;
    const mbd_engram_fetch *fetch = ((fetch_object *)self)->fetch;
    return PyBool_FromLong(!fetch || mbd_request_ready(mbd_engram_request(fetch)));
}

static PyObject *fetch_fileno(PyObject *self, PyObject *unused) {
    (void)unused;
    const mbd_engram_fetch *fetch = ((fetch_object *)self)->fetch;
    int descriptor = -1;
    mbd_error error;
    if (!expect_unfinished(fetch) ||
        !succeeded(mbd_request_descriptor(mbd_engram_request(fetch), &descriptor, &error), &error))
        return NULL;
    return PyLong_FromLong(descriptor);
}

static void cancel(fetch_object *object) {
    mbd_engram_fetch *fetch = object->fetch;
    object->fetch = NULL;
    PyThreadState *thread = begin_work(fetch ? LONG_WORK : 0);
    mbd_engram_cancel(fetch);
    end_work(thread);
}

static PyObject *fetch_cancel(PyObject *self, PyObject *unused) {
    (void)unused;
    cancel((fetch_object *)self);
    return none();
}

static void fetch_dealloc(PyObject *self) {
    cancel((fetch_object *)self);
    call_close(&((fetch_object *)self)->call);
    free_object(self);
}

static PyObject *get_family(PyObject *self, void *unused) {
    (void)unused;
    return PyUnicode_FromString(info_of(self)->family);
}

static PyObject *get_streams(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLongLong(info_of(self)->streams);
}

static PyObject *get_width(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLongLong(info_of(self)->width);
}

static PyObject *get_hasher(PyObject *self, void *unused) {
    (void)unused;
    return hasher_borrow(info_of(self)->hasher, self);
}

static PyObject *get_table(PyObject *self, void *unused) {
    (void)unused;
    return table_borrow(info_of(self)->table, self);
}

static PyObject *get_device(PyObject *self, void *unused) {
    (void)unused;
    return device_name(mbd_table_device(info_of(self)->table));
}

static PyObject *engram_repr(PyObject *self) {
    const mbd_engram_info *info = info_of(self);
    return PyUnicode_FromFormat("<membound.Engram: %s, %lld streams of %lld>", info->family,
                                (long long)info->streams, (long long)info->width);
}

static PyMethodDef engram_methods[] = {
    {"to", (PyCFunction)(void (*)(void))engram_to, METH_VARARGS | METH_KEYWORDS,
     "to($self, /, device, *, hot_lookups=None, hot_bytes=None, **options)\n--\n\n"
     "The same layer on a device. The options are for its table, as in Table.to()."},
    FAST_METHOD("submit", engram_submit,
                "submit($self, /, tokens, state, mask=None, offsets=None, spare=0)\n--\n\n"
                "Hash the tokens and start to fetch their rows. The result's finish(hidden) does\n"
                "the rest of the call, and reads the state's past rows then."),
    {0},
};

static PyGetSetDef engram_attributes[] = {
    {"family", get_family, NULL, "'deepseek_v41', 'qwen4' or 'demo'.", NULL},
    {"streams", get_streams, NULL, "The number of hidden streams.", NULL},
    {"width", get_width, NULL, "The number of values in one stream.", NULL},
    {"device", get_device, NULL, "Where it runs, such as 'cpu' or 'cuda:0'.", NULL},
    {"hasher", get_hasher, NULL, "The layer's NgramHasher.", NULL},
    {"table", get_table, NULL, "The layer's n-gram Table.", NULL},
    {0},
};

static PyType_Slot engram_slots[] = {
    {Py_tp_doc,
     "Engram(path, layer, *, token_map=None, config=None, memory=None, hot_tier=True, "
     "exact=False, in_place=False, pack=False, trace=None)\n--\n\n"
     "The Engram layer of a model folder or GGUF file. layer counts from 0.\n\n"
     "    hidden, state = engram(tokens, hidden, state, mask=None, offsets=None, out=None,\n"
     "                           spare=0)\n\n"
     "tokens, mask and offsets are as in NgramHasher.rows(). hidden has the tokens' shape and\n"
     "then [streams, width] or [streams * width]; the result has the layer's output added, as\n"
     "float32. state is None at the sequences' start, and is never changed. The new one has\n"
     "`spare` more positions than it needs, so that as many can be dropped from its end.\n\n"
     "token_map and config, a JSON file, give what the checkpoint does not hold. memory caps the\n"
     "table's RAM, and exact is as in Table.gemv(). in_place makes no copy of the projections.\n"
     "pack copies the table as Table.pack('lookup', trace) does; a trace implies it."},
    {Py_tp_new, engram_new},
    {Py_tp_dealloc, engram_dealloc},
    {Py_tp_call, engram_call},
    {Py_tp_repr, engram_repr},
    {Py_tp_methods, engram_methods},
    {Py_tp_getset, engram_attributes},
    {0},
};

static PyMethodDef fetch_methods[] = {
    FAST_METHOD("finish", fetch_finish,
                "finish($self, /, hidden, out=None)\n--\n\n"
                "Wait for the rows, run the layer, and return the hidden states and the state."),
    {"ready", fetch_ready, METH_NOARGS, "ready($self, /)\n--\n\nWhether the rows have arrived."},
    {"fileno", fetch_fileno, METH_NOARGS,
     "fileno($self, /)\n--\n\n"
     "A descriptor that becomes readable when they have. It is closed when the fetch ends."},
    {"cancel", fetch_cancel, METH_NOARGS, "cancel($self, /)\n--\n\nEnd the fetch with no result."},
    {0},
};

static PyType_Slot fetch_slots[] = {
    {Py_tp_doc, "Rows on their way to an Engram layer, from Engram.submit()."},
    {Py_tp_dealloc, fetch_dealloc},
    {Py_tp_methods, fetch_methods},
    {0},
};

bool engram_add_to(PyObject *module) {
    enum { FLAGS = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE };
    static PyType_Spec engram = {"membound.Engram", sizeof(engram_object), 0, FLAGS, engram_slots};
    static PyType_Spec fetch = {"membound.EngramFetch", sizeof(fetch_object), 0,
                                FLAGS | Py_TPFLAGS_DISALLOW_INSTANTIATION, fetch_slots};
    static PyStructSequence_Field fields[] = {
        {"history", "The last tokens, as [sequences..., places], with -1 where there is none."},
        {"past", "The convolution's last inputs, as [sequences..., rows, streams * width]."},
        {0},
    };
    static PyStructSequence_Desc state = {
        "membound.EngramState", "What sequences carry from one call to the next.", fields, 2};
    return add_type(module, &engram, &engram_type) && add_type(module, &fetch, &fetch_type) &&
           add_record_type(module, &state, &state_type);
}
