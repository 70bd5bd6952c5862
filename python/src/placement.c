#include "placement.h"

#include "ids.h"
#include "ndarray.h"
#include "table.h"

static PyTypeObject *disk_stats_type;
static PyTypeObject *hit_rate_type;

static bool is_path(PyObject *object) {
    return PyUnicode_Check(object) || PyBytes_Check(object) ||
           PyObject_HasAttrString(object, "__fspath__");
}

bool source_open(lookups_argument *opened, PyObject *object, PyObject *table, PyObject *padding_id,
                 PyThreadState **thread) {
    mbd_lookups *lookups = &opened->lookups;
    lookups->progress = watch_signals(thread);
    lookups->has_padding = padding_id != NULL;
    if (!parse_name(table, "table", &opened->table_holder, &lookups->table) ||
        !parse_integer(padding_id, "padding_id", &lookups->padding_id))
        return false;
    if (is_path(object))
        return parse_path(object, &opened->path_holder, &lookups->trace);
    if (!ids_open(&opened->ids, object, PyExc_IndexError))
        return false;
    lookups->ids = ids_of(&opened->ids);
    return true;
}

/* For the functions whose arguments are just these. */
#define LOOKUPS_SIGNATURE(function)                                                 \
    {                                                                               \
        function, 1, .positional = 1, .names = { "lookups", "table", "padding_id" } \
    }

static bool parse_lookups(signature *expected, PyObject *const *args, Py_ssize_t nargs,
                          PyObject *keywords, lookups_argument *used, PyThreadState **thread) {
    PyObject *given[MAX_PARAMETERS];
    return parse_arguments(expected, args, nargs, keywords, given) &&
           source_open(used, given[0], given[1], given[2], thread);
}

FAST_FUNCTION(table_preload) {
    static signature expected = LOOKUPS_SIGNATURE("preload");
    PyThreadState *thread = NULL;
    SOURCE(used, "lookups");
    if (!parse_lookups(&expected, args, nargs, keywords, &used, &thread))
        return NULL;
    mbd_error error;
    thread = begin_work(LONG_WORK);
    const mbd_status status =
        mbd_table_preload_used(((table_object *)self)->table, &used.lookups, &error);
    end_work(thread);
    return succeeded(status, &error) ? none() : NULL;
}

PyObject *table_disk_stats(PyObject *self, PyObject *unused) {
    (void)unused;
    mbd_disk_stats stats;
    if (!mbd_table_disk_stats(((table_object *)self)->table, &stats))
        return none();
    return PyObject_CallFunction((PyObject *)disk_stats_type, "((sNLLLLLLL))", stats.method,
                                 PyBool_FromLong(stats.direct), (long long)stats.memory,
                                 (long long)stats.hot_rows, (long long)stats.hot_row_bytes,
                                 (long long)stats.lookups, (long long)stats.hits,
                                 (long long)stats.reads, (long long)stats.read_bytes);
}

static bool warn_if_cut(const mbd_ranking *ranking) {
    return !ranking->cut_short ||
           PyErr_WarnEx(PyExc_RuntimeWarning,
                        "the recording was not finished; its trace was read up to the cut", 1) == 0;
}

static PyObject *array_of(const int64_t *values, int64_t count) {
    void *data = NULL;
    PyObject *array = ndarray_new(MBD_I64, 1, &count, &data);
    if (array && count)
        memcpy(data, values, (size_t)count * sizeof *values);
    return array;
}

static FAST_FUNCTION(rank_rows) {
    (void)self;
    static signature expected = LOOKUPS_SIGNATURE("rank_rows");
    PyThreadState *thread = NULL;
    SOURCE(used, "lookups");
    if (!parse_lookups(&expected, args, nargs, keywords, &used, &thread))
        return NULL;
    __attribute__((cleanup(mbd_ranking_free))) mbd_ranking ranking = {0};
    mbd_error error;
    thread = begin_work(LONG_WORK);
    const mbd_status status = mbd_rank_rows(&used.lookups, &ranking, &error);
    end_work(thread);
    if (!succeeded(status, &error) || !warn_if_cut(&ranking))
        return NULL;
    OWNED *rows = array_of(ranking.rows, ranking.count);
    OWNED *uses = rows ? array_of(ranking.uses, ranking.count) : NULL;
    return uses ? PyTuple_Pack(2, rows, uses) : NULL;
}

static PyObject *list_points(const mbd_curve *curve) {
    const double lookups = (double)curve->ranking.lookups;
    if (lookups == 0)
        return PyErr_Format(PyExc_ValueError, "there are no lookups, and so no hit rate");
    OWNED *list = warn_if_cut(&curve->ranking) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < curve->count; i++) {
        const mbd_hits *point = &curve->points[i];
        OWNED *described = PyObject_CallFunction(
            (PyObject *)hit_rate_type, "((LNddd))", (long long)point->cache_rows,
            curve->row_bytes ? PyLong_FromLongLong(point->cache_bytes) : none(),
            (double)point->cold / lookups, (double)point->preloaded / lookups,
            (double)point->best_fixed / lookups);
        if (!described || PyList_Append(list, described) < 0)
            return NULL;
    }
    return Py_XNewRef(list);
}

static bool choose_sizes(view *sizes, PyObject *rows, PyObject *bytes, mbd_curve_options *options) {
    if (rows && bytes)
        return RAISE(PyExc_ValueError, "give cache_rows or cache_bytes, not both");
    if (!rows && !bytes)
        return true;
    sizes->name = rows ? "cache_rows" : "cache_bytes";
    if (!ids_open(sizes, rows ? rows : bytes, PyExc_ValueError) || !view_make_dense(sizes, MBD_I64))
        return false;
    options->sizes = sizes->array.data;
    options->size_count = (size_t)sizes->count;
    options->sizes_in_bytes = bytes != NULL;
    return sizes->count > 0 || RAISE(PyExc_ValueError, "%s is empty", sizes->name);
}

static FAST_FUNCTION(hit_rates) {
    (void)self;
    enum { LOOKUPS, CACHE_ROWS, CACHE_BYTES, ROW_BYTES, BATCH, PRELOAD, TABLE, PADDING_ID };
    static signature expected = {"hit_rates", 1, .positional = 2,
                                 .names = {"lookups", "cache_rows", "cache_bytes", "row_bytes",
                                           "batch", "preload", "table", "padding_id"}};
    PyObject *given[MAX_PARAMETERS];
    PyThreadState *thread = NULL;
    mbd_curve_options options = MBD_CURVE_OPTIONS_INIT;
    SOURCE(used, "lookups");
    SOURCE(earlier, "preload");
    VIEW(sizes, "cache_rows");
    if (!parse_arguments(&expected, args, nargs, keywords, given) ||
        !source_open(&used, given[LOOKUPS], given[TABLE], given[PADDING_ID], &thread) ||
        !choose_sizes(&sizes, given[CACHE_ROWS], given[CACHE_BYTES], &options) ||
        !parse_integer(given[ROW_BYTES], "row_bytes", &options.row_bytes) ||
        !parse_integer(given[BATCH], "batch", &used.lookups.batch))
        return NULL;
    if (given[PRELOAD]) {
        if (!source_open(&earlier, given[PRELOAD], given[TABLE], given[PADDING_ID], &thread))
            return NULL;
        options.preload = &earlier.lookups;
        /* The name is for whichever of the two is a trace. */
        if (!used.lookups.trace != !earlier.lookups.trace)
            (used.lookups.trace ? &earlier : &used)->lookups.table = NULL;
    }
    mbd_curve curve;
    mbd_error error;
    thread = begin_work(LONG_WORK);
    const mbd_status status = mbd_predict_hits(&used.lookups, &options, &curve, &error);
    end_work(thread);
    PyObject *points = succeeded(status, &error) ? list_points(&curve) : NULL;
    mbd_ranking_free(&curve.ranking);
    return points;
}

static PyMethodDef functions[] = {
    FAST_METHOD(
        "rank_rows", rank_rows,
        "rank_rows(lookups, *, table=None, padding_id=None)\n--\n\n"
        "The rows that were looked up, the most used first, and how often: two arrays.\n\n"
        "lookups is a trace's path, or ids. table names one of a trace's tables, if it has\n"
        "several. Ids equal to padding_id are left out."),
    FAST_METHOD(
        "hit_rates", hit_rates,
        "hit_rates(lookups, cache_rows=None, *, cache_bytes=None, row_bytes=None,\n"
        "          batch=None, preload=None, table=None, padding_id=None)\n--\n\n"
        "Predict the hot tier's hit rate at each size: a list of HitRate, smallest first.\n\n"
        "lookups, table and padding_id are as in rank_rows(). By default the sizes double\n"
        "until every row fits; cache_bytes needs a trace, or row_bytes. batch is the most\n"
        "lookups that are made together: by default 1 for ids, and for a trace each call,\n"
        "up to 4096. preload is the trace or ids to preload from, by default the same."),
    {0},
};

bool placement_add_to(PyObject *module) {
    static PyStructSequence_Field stats_fields[] = {
        {"method", "How rows are read: 'io_uring' or 'threads'."},
        {"direct", "Whether reads bypass the page cache."},
        {"memory", "The cap, in bytes."},
        {"hot_rows", "The rows that the hot tier has room for."},
        {"hot_row_bytes", "What each of them takes, with its scale and bookkeeping."},
        {"lookups", "The ids looked up so far, without padding."},
        {"hits", "Of those, the ones found in the hot tier."},
        {"reads", "The reads made so far, for preloading too."},
        {"read_bytes", "Their size."},
        {0},
    };
    static PyStructSequence_Field rate_fields[] = {
        {"cache_rows", "The rows that the cache holds."},
        {"cache_bytes", "Its size with bookkeeping, or None if that of a row is not known."},
        {"cold", "The share of lookups that the hot tier serves, starting empty."},
        {"preloaded", "The same, after preloading."},
        {"best_fixed", "The same for the most used rows, chosen with hindsight."},
        {0},
    };
    static PyStructSequence_Desc stats = {"membound.DiskStats",
                                          "What a table under a cap on memory has done.",
                                          stats_fields, COUNT(stats_fields) - 1};
    static PyStructSequence_Desc rate = {"membound.HitRate",
                                         "Predicted hit rates for a cache of one size.",
                                         rate_fields, COUNT(rate_fields) - 1};
    return add_record_type(module, &stats, &disk_stats_type) &&
           add_record_type(module, &rate, &hit_rate_type) &&
           PyModule_AddFunctions(module, functions) == 0;
}
