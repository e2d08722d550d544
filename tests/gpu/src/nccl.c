/* NCCL: a communicator holds a stream, and buffers that a thread of its own allocates. Nothing is sent. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "client.h"
#include "machine.h"
#include "nccl_version.h"

#define BUFFER_BYTES (4 * MIB)

enum { SUCCESS, CUDA_FAILED, SYSTEM_FAILED, INTERNAL_ERROR, INVALID_ARGUMENT };
struct id { char bytes[128]; };
struct communicator { CUcontext context; CUstream stream; CUdeviceptr buffers; int count, rank, error; };

int ncclGetVersion(int *version)
{
    *version = NCCL_VERSION_CODE;
    return SUCCESS;
}

int ncclGetUniqueId(struct id *id)
{
    for (size_t i = 0; i < sizeof id->bytes; i++) id->bytes[i] = i;
    return SUCCESS;
}

static void *ncclProxyService(void *argument)
{
    struct communicator *made = argument;
    made->error = AFTER_INIT(cuCtxSetCurrent, made->context) ?: IN_CONTEXT(cuMemAlloc, &made->buffers, BUFFER_BYTES);
    return NULL;
}

int ncclCommDestroy(struct communicator *communicator)
{
    if (!communicator) return SUCCESS;
    AFTER_INIT(cuMemFree, communicator->buffers);
    if (communicator->stream) AFTER_INIT(cuStreamDestroy, communicator->stream);
    free(communicator);
    return SUCCESS;
}

int ncclCommAbort(struct communicator *communicator) { return ncclCommDestroy(communicator); }

/* The id is passed on the stack. It is checked, so that a wrapper which loses it is caught. */
int ncclCommInitRank(struct communicator **result, int count, struct id id, int rank)
{
    struct id expected;
    ncclGetUniqueId(&expected);
    if (memcmp(&id, &expected, sizeof id) || rank < 0 || rank >= count) return INVALID_ARGUMENT;
    struct communicator *made = calloc(1, sizeof *made);
    if (!made) return SYSTEM_FAILED;
    *made = (struct communicator){.count = count, .rank = rank};
    pthread_t proxy;
    if (IN_CONTEXT(cuCtxGetCurrent, &made->context) || IN_CONTEXT(cuStreamCreate, &made->stream, 0) ||
        pthread_create(&proxy, NULL, ncclProxyService, made) || pthread_join(proxy, NULL) || made->error) {
        ncclCommDestroy(made);
        return CUDA_FAILED;
    }
    *result = made;
    return SUCCESS;
}

int ncclCommInitRankConfig(struct communicator **result, int count, struct id id, int rank, void *config)
{
    return ncclCommInitRank(result, count, id, rank);
}

#define QUESTION(name, answer) int name(struct communicator *communicator, int *result) { *result = answer; return SUCCESS; }
QUESTION(ncclCommCount, communicator->count)
QUESTION(ncclCommUserRank, communicator->rank)
QUESTION(ncclCommGetAsyncError, SUCCESS)

const char *ncclGetErrorString(int status) { return status ? "NCCL failed" : "no error"; }
const char *ncclGetLastError(struct communicator *communicator) { return ""; }
