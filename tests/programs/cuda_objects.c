/* cuda_objects KIND: makes one of each kind of object on every step, and never destroys those of this kind.
 * `block` loses a little more than 2 MiB of device memory in their place, and `crumb` 1 KiB. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <string.h>
#include <unistd.h>

#include "cuda_common.h"

struct id { char bytes[128]; };
int ncclGetUniqueId(struct id *), ncclCommInitRank(void **, int, struct id, int), ncclCommDestroy(void *);

static const char *kept;
#define UNLESS_KEPT(kind, destroy) if (strcmp(kept, kind)) CHECK(destroy)

NAMED step(cudaGraph_t graph, struct id id) {
    cudaStream_t stream;
    cudaEvent_t event;
    cudaGraphExec_t instance;
    CUmodule module;
    void *communicator, *block, *crumb;
    CHECK(cudaStreamCreate(&stream)); /* site: stream */
    CHECK(cudaEventCreate(&event)); /* site: event */
    CHECK(cudaGraphInstantiateWithFlags(&instance, graph, 0)); /* site: graph */
    CHECK(cuModuleLoadData(&module, "")); /* site: module */
    CHECK(ncclCommInitRank(&communicator, 2, id, 1)); /* site: communicator */
    CHECK(cudaMalloc(&block, 2 * MIB + 4096)); /* site: block */
    CHECK(cudaMalloc(&crumb, 1024)); /* site: crumb */
    UNLESS_KEPT("stream", cudaStreamDestroy(stream));
    UNLESS_KEPT("event", cudaEventDestroy(event));
    UNLESS_KEPT("graph", cudaGraphExecDestroy(instance));
    UNLESS_KEPT("module", cuModuleUnload(module));
    UNLESS_KEPT("communicator", ncclCommDestroy(communicator));
    UNLESS_KEPT("block", cudaFree(block));
    UNLESS_KEPT("crumb", cudaFree(crumb));
}

int main(int argc, char **argv) {
    cudaGraph_t graph;
    struct id id;
    kept = argv[1];
    CHECK(cudaGraphCreate(&graph, 0) || ncclGetUniqueId(&id));
    for (int turn = 0; turn < 300; turn++) {
        step(graph, id);
        usleep(10000);
    }
}
