/* Holds memory of each of the runtime's families at the mark "held", and none at "freed" and "reset". */
#include <cuda_runtime_api.h>

#include "cuda_common.h"

static void *plain, *pitched, *managed, *async, *pooled, *host, *flagged, *registered;
static struct cudaPitchedPtr volume;
static cudaArray_t flat, deep;
static cudaMipmappedArray_t mipmaps;
static cudaMemPool_t pool;
static const struct cudaChannelFormatDesc FLOAT = {32, 0, 0, 0, cudaChannelFormatKindFloat};

NAMED by_malloc(void) { CHECK(cudaMalloc(&plain, 1000001)); HOLDS("cuda:0", 1000001); }
NAMED by_managed(void) { CHECK(cudaMallocManaged(&managed, 2 * MIB, cudaMemAttachGlobal)); HOLDS("cuda:0", 2 * MIB); }
NAMED by_async(void) { CHECK(cudaMallocAsync(&async, 3 * MIB, 0)); HOLDS("cuda:0", 3 * MIB); }
NAMED by_host(void) { CHECK(cudaMallocHost(&host, 5 * MIB)); HOLDS("pinned", 5 * MIB); }
NAMED by_host_alloc(void) { CHECK(cudaHostAlloc(&flagged, 6 * MIB, cudaHostAllocPortable)); HOLDS("pinned", 6 * MIB); }
NAMED by_register(void) { CHECK(cudaHostRegister(registered, 7 * MIB, 0)); HOLDS("pinned", 7 * MIB); }
NAMED by_array(void) { CHECK(cudaMallocArray(&flat, &FLOAT, 512, 256, 0)); HOLDS("cuda:0", 512 * 256 * 4); }

NAMED by_pitch(void) {
    size_t pitch;
    CHECK(cudaMallocPitch(&pitched, &pitch, 1000, 300));
    HOLDS("cuda:0", pitch * 300);
}

NAMED by_3d(void) {
    CHECK(cudaMalloc3D(&volume, (struct cudaExtent){1000, 20, 30}));
    HOLDS("cuda:0", volume.pitch * 20 * 30);
}

NAMED by_3d_array(void) {
    CHECK(cudaMalloc3DArray(&deep, &FLOAT, (struct cudaExtent){64, 64, 16}, 0));
    HOLDS("cuda:0", 64 * 64 * 16 * 4);
}

NAMED by_mipmaps(void) {
    CHECK(cudaMallocMipmappedArray(&mipmaps, &FLOAT, (struct cudaExtent){256, 256, 0}, 2, 0));
    HOLDS("cuda:0", (256 * 256 + 128 * 128) * 4);
}

NAMED by_pool(void) {
    struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned, .location = {cudaMemLocationTypeDevice}};
    CHECK(cudaMemPoolCreate(&pool, &properties));
    CHECK(cudaMallocFromPoolAsync(&pooled, 4 * MIB, pool, 0));
    HOLDS("cuda:0", 4 * MIB);
}

int main(void) {
    registered = aligned_alloc(4096, 7 * MIB);
    by_malloc(), by_pitch(), by_3d(), by_array(), by_3d_array(), by_mipmaps(), by_managed();
    by_async(), by_pool(), by_host(), by_host_alloc(), by_register();
    CHECK(cudaDeviceSynchronize());
    mark("held");

    CHECK(cudaFree(plain) || cudaFree(pitched) || cudaFree(volume.ptr) || cudaFree(managed));
    CHECK(cudaFreeArray(flat) || cudaFreeArray(deep) || cudaFreeMipmappedArray(mipmaps));
    CHECK(cudaFreeAsync(async, 0) || cudaFreeAsync(pooled, 0) || cudaDeviceSynchronize() || cudaMemPoolDestroy(pool));
    CHECK(cudaFreeHost(host) || cudaFreeHost(flagged) || cudaHostUnregister(registered));
    mark("freed");

    by_malloc(), by_pitch(), by_array(), by_managed(), by_host();
    CHECK(cudaDeviceReset());
    mark("reset");
}
