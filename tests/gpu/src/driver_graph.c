/* Stream capture and graphs. A graph records no work, but a capture forbids what a real one does. */
#include <stdlib.h>

#include "driver.h"

#define MAX_CAPTURES 64

struct CUgraph_st { char unused; };

/* A stream is capturing while the slot of its capture still has that capture's id. */
static struct capture {
    uint64_t id;
    bool invalidated;
    CUstream origin;
    CUstreamCaptureMode mode;
    const void *thread;
    CUgraph graph;
} captures[MAX_CAPTURES];
static uint64_t last_id;
static __thread CUstreamCaptureMode thread_mode;
#define THIS_THREAD ((const void *)&thread_mode)

static struct capture *capture_of(CUstream stream)
{
    uint64_t id = stream_is_builtin(stream) ? 0 : stream->capture;
    return id && captures[id % MAX_CAPTURES].id == id ? &captures[id % MAX_CAPTURES] : NULL;
}

/* The rules are those in the comment on cuThreadExchangeStreamCaptureMode in cuda.h. */
CUresult unsafe_in_capture(void)
{
    CUresult result = CUDA_SUCCESS;
    for (struct capture *c = captures; c < captures + MAX_CAPTURES; c++) {
        if (!c->id || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED || c->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
        bool both_global = thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && c->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (c->thread != THIS_THREAD && !both_global) continue;
        c->invalidated = true;
        result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    return result;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    ENTER();
    if (stream_is_builtin(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (capture_of(stream) || captures[++last_id % MAX_CAPTURES].id) return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = last_id;
    captures[last_id % MAX_CAPTURES] =
        (struct capture){last_id, false, stream, mode, THIS_THREAD, malloc(sizeof(struct CUgraph_st))};
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    ENTER();
    struct capture *capture = capture_of(stream);
    if (!capture || capture->origin != stream) return CUDA_ERROR_ILLEGAL_STATE;
    capture->id = 0;
    if (capture->invalidated) free(capture->graph);
    *graph = capture->invalidated ? NULL : capture->graph;
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

/* The parameters that every version of cuStreamGetCaptureInfo starts with. */
CUresult capture_info(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id)
{
    ENTER();
    struct capture *capture = capture_of(stream);
    *status = !capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (capture && id) *id = capture->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) { return capture_info(stream, status, NULL); }

/* Waiting for an event that was recorded during a capture draws a stream into it. */
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    ENTER();
    if (event && !stream_is_builtin(stream) && !capture_of(stream)) stream->capture = event->capture;
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    return (*graph = malloc(sizeof **graph)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    free(graph);
    return CUDA_SUCCESS;
}

/* PyTorch only counts the nodes, and warns if there are none. */
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    REQUIRE(graph && count && !nodes);
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph graph, unsigned long long flags)
{
    ENTER_CONTEXT();
    REQUIRE(graph);
    return object_create(result, sizeof(struct object));
}

CUresult cuGraphExecDestroy(CUgraphExec graph)
{
    ENTER();
    return object_destroy(graph);
}
