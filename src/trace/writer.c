/* Writing a trace. Each chunk is one write to a file in append mode, so forked children can share
 * it, and a recording that is killed loses only its last chunk. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/options.h"
#include "base/owner.h"
#include "platform/clock.h"
#include "platform/output.h"
#include "trace/statement.h"
#include "trace/tap.h"

enum { SECOND = 1000000000 };

/* In memory that forked children share. */
typedef struct family {
    atomic_uint regions;
    atomic_int failure; /* the errno of the first failed write */
    atomic_bool closed;
    /* Of each region, by its number. Only the pages that are used take memory. */
    struct range {
        uint64_t start, extent;
    } ranges[MBD_MAX_REGIONS + 1];
} family;

struct mbd_trace {
    mbd_owner owner; /* the caller, and each tap */
    char *path;
    family *family;
    int descriptor;     /* -1 once this process has closed it */
    atomic_uint places; /* the highest number so far */
    unsigned created_at_depth;
    unsigned filled_at_depth;
    uint64_t first_time; /* in the chunk */
    mbd_run_state state;
    size_t used;
    uint8_t chunk[MBD_CHUNK_MOST_BYTES];
};

/* Guards every trace and tap. A fork need not wait for it, since the child drops the chunk that was
 * being filled. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned fork_depth;
static _Thread_local uint32_t thread_id;

static void enter_child(void) {
    (void)pthread_mutex_init(&lock, NULL);
    fork_depth++;
    thread_id = 0;
}

/* The priority puts this before any other handler in the child, which may start lookups again. */
__attribute__((constructor(101))) static void watch_forks(void) {
    (void)pthread_atfork(NULL, NULL, enter_child);
}

static bool is_inherited(const mbd_trace *trace) {
    return trace->created_at_depth != fork_depth;
}

static bool is_recording(const mbd_trace *trace) {
    return trace->descriptor >= 0 && !trace->family->closed && !trace->family->failure;
}

static void note_failure(mbd_trace *trace, int failure) {
    int none = 0;
    (void)atomic_compare_exchange_strong(&trace->family->failure, &none, failure);
}

static mbd_status check_writes(const mbd_trace *trace, mbd_error *error) {
    const int failure = trace->family->failure;
    return failure ? MBD_FAIL_IO(error, failure, "cannot write all of the trace %s", trace->path)
                   : MBD_OK;
}

/* Returns an errno. */
static int append(int descriptor, const uint8_t *bytes, size_t size) {
    /* Passing this limit would not just fail: SIGXFSZ would end the process. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY &&
        (rlim_t)lseek(descriptor, 0, SEEK_END) + size > limit.rlim_cur)
        return EFBIG;
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(descriptor, bytes + done, size - done);
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            return written == 0 ? ENOSPC : errno;
    }
    return 0;
}

static void write_chunk(mbd_trace *trace, mbd_chunk_kind kind, uint8_t *chunk, size_t size) {
    if (!is_recording(trace))
        return;
    mbd_store_u16(chunk + MBD_CHUNK_KIND_AT, (uint16_t)kind);
    mbd_store_u16(chunk + MBD_CHUNK_LENGTH_AT, (uint16_t)(size - MBD_CHUNK_HEADER_BYTES));
    mbd_store_u32(chunk, mbd_chunk_checksum(chunk, size));
    note_failure(trace, append(trace->descriptor, chunk, size));
}

/* What a child finds in the chunk is its parent's to write. */
static void write_samples(mbd_trace *trace) {
    if (trace->used > MBD_CHUNK_HEADER_BYTES && trace->filled_at_depth == fork_depth)
        write_chunk(trace, MBD_CHUNK_SAMPLES, trace->chunk, trace->used);
    trace->used = MBD_CHUNK_HEADER_BYTES;
    trace->state = (mbd_run_state){0};
    trace->filled_at_depth = fork_depth;
}

static void add_run(mbd_trace *trace, const mbd_sample *like, const uint64_t *addresses,
                    size_t count) {
    const size_t most_bytes = (1 + MBD_RUN_FIELDS + count) * MBD_VARINT_MOST_BYTES;
    if (trace->filled_at_depth != fork_depth || trace->used + most_bytes > sizeof trace->chunk)
        write_samples(trace);
    if (trace->used == MBD_CHUNK_HEADER_BYTES)
        trace->first_time = like->time;
    const uint64_t fields[MBD_RUN_FIELDS] = {[MBD_RUN_TIME] = like->time,
                                             [MBD_RUN_THREAD] = like->thread,
                                             [MBD_RUN_CODE] = like->code,
                                             [MBD_RUN_REGION] = like->region,
                                             [MBD_RUN_WEIGHT] = like->weight,
                                             [MBD_RUN_LEVEL] = like->level,
                                             [MBD_RUN_LENGTH] = count,
                                             [MBD_RUN_PLACE] = like->place,
                                             [MBD_RUN_FLAGS] = like->flags,
                                             [MBD_RUN_ISSUE] = like->issue,
                                             [MBD_RUN_TRANSLATION] = like->translation};
    mbd_run_state state = trace->state;
    unsigned changed = 0;
    for (int field = 0; field < MBD_RUN_FIELDS; field++)
        changed |= (unsigned)(fields[field] != state.fields[field]) << field;
    uint8_t *out = mbd_put_varint(trace->chunk + trace->used, changed);
    for (; changed; changed &= changed - 1) {
        const int field = __builtin_ctz(changed);
        out = mbd_put_step(out, &state.fields[field], fields[field]);
    }
    for (size_t i = 0; i < count; i++)
        out = mbd_put_step(out, &state.address, addresses[i]);
    trace->used = (size_t)(out - trace->chunk);
    trace->state = state;
}

/* A child usually leaves by _exit, without closing anything, so it keeps nothing back. */
static void end_addition(mbd_trace *trace) {
    if (is_inherited(trace) || trace->state.fields[MBD_RUN_TIME] > trace->first_time + SECOND)
        write_samples(trace);
}

static void destroy(mbd_owner *owner) {
    mbd_trace *trace = (mbd_trace *)owner;
    if (trace->descriptor >= 0)
        close(trace->descriptor);
    if (trace->family != MAP_FAILED)
        munmap(trace->family, sizeof *trace->family);
    free(trace->path);
    free(trace);
}

mbd_status mbd_trace_check_path(const char *path, mbd_error *error) {
    MBD_REQUIRE(path, error);
    struct stat old;
    if (stat(path, &old) != 0 || !S_ISREG(old.st_mode) || old.st_size == 0)
        return MBD_OK;
    bool is_trace = false;
    MBD_TRY(mbd_is_trace(path, &is_trace, error));
    if (!is_trace)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "%s exists and is not a trace, so it is not replaced: choose another name",
                        path);
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return MBD_FAIL_IO(error, errno, "cannot read %s", path);
    const bool in_use = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(descriptor);
    return in_use ? MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                             "%s is still being recorded: choose another name", path)
                  : MBD_OK;
}

/* The file takes its name as soon as it has a header, and then grows in place. */
static mbd_status start_file(mbd_trace *trace, mbd_output *output, mbd_error *error) {
    uint8_t header[MBD_TRACE_HEADER_BYTES] = MBD_TRACE_MAGIC;
    mbd_store_u32(header + MBD_TRACE_MAGIC_BYTES, MBD_TRACE_VERSION);
    MBD_TRY(mbd_output_open(trace->path, output, error));
    /* A device keeps its permissions, and some file systems have none. */
    if (output->folder >= 0)
        (void)fchmod(output->descriptor, S_IRUSR | S_IWUSR);
    trace->descriptor = fcntl(output->descriptor, F_DUPFD_CLOEXEC, 0);
    if (trace->descriptor < 0 || fcntl(trace->descriptor, F_SETFL, O_APPEND) != 0)
        return MBD_FAIL_IO(error, errno, "cannot write %s", trace->path);
    (void)flock(trace->descriptor, LOCK_EX | LOCK_NB); /* for mbd_trace_check_path */
    note_failure(trace, append(trace->descriptor, header, sizeof header));
    MBD_TRY(check_writes(trace, error));
    return mbd_output_commit(output, error);
}

mbd_status mbd_trace_create(const char *path, mbd_trace **trace, mbd_error *error) {
    MBD_REQUIRE(trace, error);
    *trace = NULL;
    MBD_TRY(mbd_trace_check_path(path, error));
    mbd_trace *made = calloc(1, sizeof *made);
    if (!made)
        return MBD_FAIL_MEMORY(error, sizeof *made);
    mbd_owner_init(&made->owner, destroy);
    made->path = strdup(path);
    made->family = mmap(NULL, sizeof(family), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    made->descriptor = -1;
    made->created_at_depth = made->filled_at_depth = fork_depth;
    made->used = MBD_CHUNK_HEADER_BYTES;
    mbd_output output = MBD_NO_OUTPUT;
    const mbd_status status = made->path && made->family != MAP_FAILED
                                  ? start_file(made, &output, error)
                                  : MBD_FAIL_MEMORY(error, strlen(path) + sizeof(family));
    mbd_output_close(&output);
    if (status == MBD_OK)
        *trace = made;
    else
        destroy(&made->owner);
    return status;
}

static mbd_status write_statement(mbd_trace *trace, const mbd_statement *statement,
                                  mbd_error *error) {
    uint8_t chunk[MBD_CHUNK_HEADER_BYTES + MBD_STATEMENT_MOST_BYTES];
    const uint8_t *end = mbd_put_statement(chunk + MBD_CHUNK_HEADER_BYTES, statement);
    write_chunk(trace, statement->kind, chunk, (size_t)(end - chunk));
    return check_writes(trace, error);
}

static mbd_status check_region(const mbd_trace *trace, const mbd_region *region, mbd_error *error) {
    MBD_REQUIRE(region->name, error);
    if (!mbd_region_is_valid(region))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the region '%s' is neither memory nor a table whose rows start at 0",
                        region->name);
    if (region->parent > trace->family->regions)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the region '%s' lies in region %u, which has not been added", region->name,
                        region->parent);
    return MBD_OK;
}

static mbd_status write_region(mbd_trace *trace, uint32_t number, const mbd_region *region,
                               mbd_error *error) {
    trace->family->ranges[number] = (struct range){region->start, region->extent};
    const mbd_statement statement = mbd_state_region(number, region);
    return write_statement(trace, &statement, error);
}

static mbd_status add_region(mbd_trace *trace, const mbd_region *region, uint32_t *number,
                             mbd_error *error) {
    MBD_TRY(check_region(trace, region, error));
    if (strlen(region->name) > MBD_MAX_REGION_NAME)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "a name in a trace has at most %d bytes, and this one has %zu",
                        MBD_MAX_REGION_NAME, strlen(region->name));
    *number = ++trace->family->regions;
    if (*number > MBD_MAX_REGIONS) {
        trace->family->regions--;
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "a trace has at most %d regions",
                        MBD_MAX_REGIONS);
    }
    return write_region(trace, *number, region, error);
}

mbd_status mbd_trace_add_region(mbd_trace *trace, const mbd_region *region, uint32_t *number,
                                mbd_error *error) {
    MBD_REQUIRE(trace, error);
    MBD_REQUIRE(region, error);
    MBD_REQUIRE(number, error);
    (void)pthread_mutex_lock(&lock);
    const mbd_status status = add_region(trace, region, number, error);
    (void)pthread_mutex_unlock(&lock);
    return status;
}

/* A reader would refuse the whole trace for any of these. */
static mbd_status check_samples(const mbd_trace *trace, const mbd_sample *samples, size_t count,
                                mbd_error *error) {
    for (size_t i = 0; i < count; i++) {
        if (samples[i].region > trace->family->regions)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "sample %zu is in region %u, which has not been added", i,
                            samples[i].region);
        const struct range *range = &trace->family->ranges[samples[i].region];
        if (samples[i].region && samples[i].address - range->start >= range->extent)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "sample %zu has the address 0x%" PRIx64 ", outside its region %u", i,
                            samples[i].address, samples[i].region);
        if (samples[i].place > trace->places || samples[i].level >= MBD_LEVEL_END)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "sample %zu has a place that has not been stated, or no mbd_level", i);
    }
    return MBD_OK;
}

mbd_status mbd_trace_add_samples(mbd_trace *trace, const mbd_sample *samples, size_t count,
                                 mbd_error *error) {
    MBD_REQUIRE(trace, error);
    MBD_REQUIRE(samples || count == 0, error);
    (void)pthread_mutex_lock(&lock);
    const mbd_status status = check_samples(trace, samples, count, error);
    for (size_t i = 0; status == MBD_OK && i < count; i++)
        add_run(trace, &samples[i], &samples[i].address, 1);
    end_addition(trace);
    (void)pthread_mutex_unlock(&lock);
    return status == MBD_OK ? check_writes(trace, error) : status;
}

mbd_status mbd_trace_flush(mbd_trace *trace, mbd_error *error) {
    MBD_REQUIRE(trace, error);
    (void)pthread_mutex_lock(&lock);
    write_samples(trace);
    (void)pthread_mutex_unlock(&lock);
    return check_writes(trace, error);
}

static mbd_status state(mbd_trace *trace, mbd_statement statement, mbd_error *error) {
    (void)pthread_mutex_lock(&lock);
    const mbd_status status = write_statement(trace, &statement, error);
    (void)pthread_mutex_unlock(&lock);
    return status;
}

static mbd_status use_number(atomic_uint *highest, uint32_t number, mbd_error *error) {
    if (number < 1 || number > MBD_MAX_REGIONS)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "regions and places are numbered from 1 to %d, not %u", MBD_MAX_REGIONS,
                        number);
    for (unsigned seen = *highest; seen < number;)
        if (atomic_compare_exchange_weak(highest, &seen, number))
            break;
    return MBD_OK;
}

static mbd_status sink_source(void *trace, const mbd_source *source, mbd_error *error) {
    MBD_TRY(mbd_trace_flush(trace, error));
    return state(trace, mbd_state_source(source), error);
}

static mbd_status sink_region(void *context, uint32_t number, const mbd_region *region,
                              mbd_error *error) {
    mbd_trace *trace = context;
    MBD_TRY(check_region(trace, region, error));
    MBD_TRY(use_number(&trace->family->regions, number, error));
    (void)pthread_mutex_lock(&lock);
    const mbd_status status = write_region(trace, number, region, error);
    (void)pthread_mutex_unlock(&lock);
    return status;
}

static mbd_status sink_place(void *context, uint32_t number, const mbd_place *place,
                             mbd_error *error) {
    mbd_trace *trace = context;
    MBD_TRY(use_number(&trace->places, number, error));
    return state(trace, mbd_state_place(number, place), error);
}

static mbd_status sink_thread(void *trace, uint32_t thread, const char *name, mbd_error *error) {
    return state(trace, mbd_state_thread(thread, name), error);
}

static mbd_status sink_samples(void *trace, const mbd_sample *samples, size_t count,
                               mbd_error *error) {
    return mbd_trace_add_samples(trace, samples, count, error);
}

mbd_sink mbd_trace_sink(mbd_trace *trace) {
    return (mbd_sink){trace, sink_source, sink_region, sink_place, sink_thread, sink_samples};
}

mbd_status mbd_trace_close(mbd_trace *trace, mbd_error *error) {
    if (!trace)
        return MBD_OK;
    (void)pthread_mutex_lock(&lock);
    write_samples(trace);
    if (!is_inherited(trace)) {
        uint8_t end[MBD_CHUNK_HEADER_BYTES];
        write_chunk(trace, MBD_CHUNK_END, end, sizeof end);
        trace->family->closed = true;
        (void)flock(trace->descriptor, LOCK_UN); /* children would otherwise keep it */
    }
    const int descriptor = trace->descriptor;
    trace->descriptor = -1;
    (void)pthread_mutex_unlock(&lock);
    /* Network file systems report failed writes on closing. */
    if (close(descriptor) != 0)
        note_failure(trace, errno);
    const mbd_status status = check_writes(trace, error);
    mbd_owner_release(&trace->owner);
    return status;
}

static void detach(mbd_tap *tap) {
    mbd_trace *trace = atomic_exchange(&tap->trace, NULL);
    if (trace)
        mbd_owner_release(&trace->owner);
}

/* NULL if the tap is off. One whose trace has ended is switched off here. */
static mbd_trace *live_trace(mbd_tap *tap) {
    mbd_trace *trace = tap->trace;
    if (trace && is_recording(trace))
        return trace;
    detach(tap);
    return NULL;
}

mbd_status mbd_tap_start(mbd_tap *tap, mbd_trace *trace, const mbd_region *region,
                         mbd_error *error) {
    (void)pthread_mutex_lock(&lock);
    const mbd_trace *current = live_trace(tap);
    const mbd_status status =
        current ? MBD_FAIL(error, MBD_ERROR_ARGUMENT, "'%s' is already being recorded into %s",
                           region->name, current->path)
                : add_region(trace, region, &tap->region, error);
    if (status == MBD_OK)
        tap->trace = (mbd_trace *)mbd_owner_retain(&trace->owner);
    (void)pthread_mutex_unlock(&lock);
    return status;
}

void mbd_tap_stop(mbd_tap *tap) {
    if (!mbd_tap_is_on(tap))
        return;
    (void)pthread_mutex_lock(&lock);
    detach(tap);
    (void)pthread_mutex_unlock(&lock);
}

/* Readers tell one call from the next by its time, so a coarse clock must not repeat itself. */
static uint64_t distinct_time(void) {
    static uint64_t last;
    last = (uint64_t)mbd_max((int64_t)mbd_now(), (int64_t)last + 1);
    return last;
}

void mbd_tap_record(mbd_tap *tap, size_t (*next)(void *context, uint64_t *addresses),
                    void *context) {
    if (!thread_id)
        thread_id = (uint32_t)gettid();
    (void)pthread_mutex_lock(&lock);
    mbd_trace *trace = live_trace(tap);
    if (trace) {
        const mbd_sample like = {
            .time = distinct_time(), .weight = 1, .thread = thread_id, .region = tap->region};
        uint64_t addresses[MBD_TAP_RUN];
        for (size_t count = 0; (count = next(context, addresses)) > 0;)
            add_run(trace, &like, addresses, count);
        end_addition(trace);
    }
    (void)pthread_mutex_unlock(&lock);
}
