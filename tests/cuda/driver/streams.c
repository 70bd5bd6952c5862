/* Streams that put their work off, events, and graphs. */
#include "driver.h"

typedef struct work_list {
    operation *first;
    operation **end;
} work_list;

struct CUstream_st {
    CUstream next;
    CUcontext context;
    bool blocking; /* it and the legacy stream wait for each other */
    bool destroyed;
    work_list queued;
    bool timing;  /* a timed event was recorded, and its partner not yet */
    double clock; /* in modelled milliseconds */

    CUstreamCaptureStatus capture;
    CUstreamCaptureMode mode;
    pthread_t capturer;
    work_list captured;
};

struct CUevent_st {
    CUcontext context;
    bool timed;
    CUstream stream; /* NULL until it is recorded */
    int64_t number;
    double clock;
};

struct CUgraph_st {
    operation *first;
};

struct CUgraphExec_st {
    work_list work;
};

static CUstream streams;
static int64_t queued_so_far;
static _Thread_local CUstream per_thread[MOST_GPUS];
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static void append(work_list *list, operation work) {
    operation *copy = must_allocate(sizeof *copy);
    *copy = work;
    copy->next = NULL;
    *(list->first ? list->end : &list->first) = copy;
    list->end = &copy->next;
}

static void free_list(operation *first) {
    for (operation *next = NULL; first; first = next) {
        next = first->next;
        free(first);
    }
}

static CUstream make_stream(bool blocking) {
    CUstream made = must_allocate(sizeof *made);
    *made =
        (struct CUstream_st){.next = streams, .context = current_context(), .blocking = blocking};
    return streams = made;
}

static bool is_captured(CUstream stream) {
    return stream->capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

static CUresult spoil(CUstream stream, CUresult result) {
    stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return result;
}

static CUstream implied_stream(CUstream *kept) {
    if (!*kept)
        *kept = make_stream(true);
    return *kept;
}

/* Gives the stream that a handle stands for in the current context. */
static CUresult resolve(CUstream *stream) {
    CUcontext context = current_context();
    if (!*stream || *stream == CU_STREAM_LEGACY)
        *stream = implied_stream(&context->legacy);
    else if (*stream == CU_STREAM_PER_THREAD)
        *stream = implied_stream(&per_thread[context - contexts]);
    if ((*stream)->destroyed)
        misuse("a stream was used after it was destroyed");
    return (*stream)->context == context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static bool wait_for_each_other(CUstream a, CUstream b) {
    return a != b && a->context == b->context && a->blocking && b->blocking &&
           (a == a->context->legacy || b == a->context->legacy);
}

/* The captured stream that using this one would wait for. */
static CUstream implied_capture(CUstream stream) {
    CUstream other = streams;
    while (other && !(is_captured(other) && wait_for_each_other(stream, other)))
        other = other->next;
    return other;
}

static void drain(CUstream stream, int64_t last) {
    for (operation *work; (work = stream->queued.first) && work->number <= last;) {
        stream->queued.first = work->next;
        for (CUstream other = streams; other; other = other->next)
            if (wait_for_each_other(stream, other))
                drain(other, work->number);
        work->run(work, stream->context);
        free(work);
    }
}

void drain_context(CUcontext context) {
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream->context == context)
            drain(stream, INT64_MAX);
}

void for_each_queued(void (*visit)(const operation *work, const void *data), const void *data) {
    for (CUstream stream = streams; stream; stream = stream->next)
        for (const operation *work = stream->queued.first; work; work = work->next)
            visit(work, data);
}

CUresult enqueue(CUstream stream, operation work) {
    TRY(resolve(&stream));
    if (implied_capture(stream))
        return spoil(implied_capture(stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    REQUIRE(stream->capture != CU_STREAM_CAPTURE_STATUS_INVALIDATED,
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    work.number = ++queued_so_far;
    work.timed = stream->timing;
    stream->clock += stream->timing ? modelled_milliseconds(&work) : 0;
    append(is_captured(stream) ? &stream->captured : &stream->queued, work);
    return CUDA_SUCCESS;
}

CUresult refuse_if_captured(CUstream stream) {
    TRY(resolve(&stream));
    return is_captured(stream) ? spoil(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
                               : CUDA_SUCCESS;
}

CUresult check_capture_mode(void) {
    for (CUstream stream = streams; stream; stream = stream->next) {
        if (!is_captured(stream) || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
            continue;
        if (pthread_equal(stream->capturer, pthread_self())
                ? stream->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                : stream->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == stream->mode)
            return spoil(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CALL(NEEDS_INIT);
    const CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CALL(NEEDS_CONTEXT | MAY_FAIL);
    *stream = make_stream(!(flags & CU_STREAM_NON_BLOCKING));
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    CALL(NEEDS_CONTEXT);
    TRY(resolve(&stream));
    stream->destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    CALL(NEEDS_CONTEXT);
    TRY(resolve(&stream));
    *status = stream->capture;
    return implied_capture(stream) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS;
}

static void do_nothing(const operation *work, CUcontext context) {
    (void)work;
    (void)context;
}

CUresult cuStreamSynchronize(CUstream stream) {
    CALL(NEEDS_CONTEXT | UNSAFE);
    TRY(resolve(&stream));
    TRY(refuse_if_captured(stream));
    drain(stream, INT64_MAX);
    stream->timing = false;
    return stream->context->broken;
}

CUresult cuCtxSynchronize(void) {
    CALL(NEEDS_CONTEXT | UNSAFE);
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream->context == current_context() && is_captured(stream))
            return spoil(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    drain_context(current_context());
    return current_context()->broken;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CALL(NEEDS_CONTEXT | MAY_FAIL);
    *event = must_allocate(sizeof **event);
    **event = (struct CUevent_st){current_context(), .timed = !(flags & CU_EVENT_DISABLE_TIMING)};
    state.resources++;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    CALL(NEEDS_CONTEXT);
    free(event);
    state.resources--;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    CALL(NEEDS_CONTEXT | MAY_FAIL);
    TRY(resolve(&stream));
    TRY(refuse_if_captured(stream));
    REQUIRE(event->context == stream->context, CUDA_ERROR_INVALID_HANDLE);
    event->clock = stream->clock;
    TRY(enqueue(stream, (operation){.run = do_nothing}));
    event->stream = stream;
    event->number = queued_so_far;
    stream->timing ^= event->timed;
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    CALL(NEEDS_CONTEXT | UNSAFE);
    if (event->stream)
        drain(event->stream, event->number);
    return event->context->broken;
}

/* Drivers before CUDA 12.8 have only the first version of this. */
#undef cuEventElapsedTime
MBD_API CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent stop);

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent stop) {
    CALL(NEEDS_CONTEXT | MAY_FAIL);
    REQUIRE(start->timed && stop->timed && start->stream && stop->stream,
            CUDA_ERROR_INVALID_HANDLE);
    const operation *pending = stop->stream->queued.first;
    REQUIRE(!pending || pending->number > stop->number, CUDA_ERROR_NOT_READY);
    *milliseconds = (float)(stop->clock - start->clock);
    return CUDA_SUCCESS;
}

static void run_wait(const operation *work, CUcontext context) {
    (void)context;
    drain(work->awaited.stream, work->awaited.number);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    CALL(NEEDS_CONTEXT);
    REQUIRE(flags == 0 && event->stream, CUDA_ERROR_INVALID_VALUE);
    TRY(refuse_if_captured(stream));
    return enqueue(stream, (operation){.run = run_wait, .awaited = {event->stream, event->number}});
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    CALL(NEEDS_CONTEXT);
    TRY(resolve(&stream));
    REQUIRE(stream != stream->context->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!is_captured(stream), CUDA_ERROR_ILLEGAL_STATE);
    stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->mode = mode;
    stream->capturer = pthread_self();
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    CALL(NEEDS_CONTEXT);
    TRY(resolve(&stream));
    REQUIRE(is_captured(stream), CUDA_ERROR_ILLEGAL_STATE);
    *graph =
        stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE ? must_allocate(sizeof **graph) : NULL;
    if (*graph)
        (*graph)->first = stream->captured.first;
    else
        free_list(stream->captured.first);
    stream->captured.first = NULL;
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags) {
    CALL(NEEDS_CONTEXT);
    REQUIRE(flags == 0, CUDA_ERROR_NOT_SUPPORTED);
    *ready = must_allocate(sizeof **ready);
    for (const operation *work = graph->first; work; work = work->next)
        append(&(*ready)->work, *work);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
    CALL(NEEDS_CONTEXT);
    for (const operation *work = ready->work.first; work; work = work->next)
        TRY(enqueue(stream, *work));
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    free_list(graph->first);
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec ready) {
    free_list(ready->work.first);
    free(ready);
    return CUDA_SUCCESS;
}
