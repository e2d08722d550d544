/* Runtime API: stream capture and graphs. The runtime's handles and enums are the driver's. */
#include "runtime.h"

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    return BEFORE_INIT(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *)mode);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    return IN_CONTEXT(cuStreamBeginCapture, stream, (CUstreamCaptureMode)mode);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) { return IN_CONTEXT(cuStreamEndCapture, stream, graph); }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
{
    return AFTER_INIT(cuStreamIsCapturing, stream, (CUstreamCaptureStatus *)status);
}

/* Every version of cudaStreamGetCaptureInfo starts with these three parameters. */
static cudaError_t capture_info(cudaStream_t stream, CUstreamCaptureStatus *status, unsigned long long *id)
{
    return DRIVER_CALL(NEEDS_INIT, capture_info, "simgpuCaptureInfo", CUDA_VERSION, stream, status, id);
}
__typeof__(capture_info) capture_info_v1 __asm__("cudaStreamGetCaptureInfo") __attribute__((alias("capture_info")));
__typeof__(capture_info) capture_info_v2 __asm__("cudaStreamGetCaptureInfo_v2") __attribute__((alias("capture_info")));

cudaError_t cudaGraphCreate(cudaGraph_t *graph, unsigned flags) { return IN_CONTEXT(cuGraphCreate, graph, flags); }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return AFTER_INIT(cuGraphDestroy, graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return AFTER_INIT(cuGraphExecDestroy, graph); }

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count)
{
    return AFTER_INIT(cuGraphGetNodes, graph, nodes, count);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *result, cudaGraph_t graph, unsigned long long flags)
{
    return IN_CONTEXT(cuGraphInstantiateWithFlags, result, graph, flags);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *result, cudaGraph_t graph, unsigned long long flags)
{
    return IN_CONTEXT(cuGraphInstantiateWithFlags, result, graph, flags);
}
