/* Holds memory of each of the driver's families at the mark "held", and none at "freed" and "reset". */
#include <cuda.h>

#include "cuda_common.h"

static CUdeviceptr plain, pitched, managed, async, pooled, range;
static void *host, *flagged, *registered;
static CUarray flat, deep;
static CUmipmappedArray mipmaps;
static CUmemoryPool pool;
static CUmemGenericAllocationHandle mapped, unmapped;
static const CUmemAllocationProp PHYSICAL = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE}};

NAMED by_alloc(void) { CHECK(cuMemAlloc(&plain, 1000001)); HOLDS("cuda:0", 1000001); }
NAMED by_managed(void) { CHECK(cuMemAllocManaged(&managed, 2 * MIB, CU_MEM_ATTACH_GLOBAL)); HOLDS("cuda:0", 2 * MIB); }
NAMED by_async(void) { CHECK(cuMemAllocAsync(&async, 3 * MIB, 0)); HOLDS("cuda:0", 3 * MIB); }
NAMED by_host(void) { CHECK(cuMemAllocHost(&host, 5 * MIB)); HOLDS("pinned", 5 * MIB); }
NAMED by_host_alloc(void) { CHECK(cuMemHostAlloc(&flagged, 6 * MIB, 0)); HOLDS("pinned", 6 * MIB); }
NAMED by_register(void) { CHECK(cuMemHostRegister(registered, 7 * MIB, 0)); HOLDS("pinned", 7 * MIB); }
NAMED by_create(void) { CHECK(cuMemCreate(&unmapped, 8 * MIB, &PHYSICAL, 0)); HOLDS("cuda:0", 8 * MIB); }

/* The reservation is no memory, and the mapping keeps what the handle no longer does. */
NAMED by_mapping(void) {
    CHECK(cuMemAddressReserve(&range, 1024 * MIB, 0, 0, 0));
    CHECK(cuMemCreate(&mapped, 10 * MIB, &PHYSICAL, 0));
    CHECK(cuMemMap(range, 10 * MIB, 0, mapped, 0));
    CHECK(cuMemRelease(mapped));
    HOLDS("cuda:0", 10 * MIB);
}

NAMED by_pitch(void) {
    size_t pitch;
    CHECK(cuMemAllocPitch(&pitched, &pitch, 1000, 300, 4));
    HOLDS("cuda:0", pitch * 300);
}

NAMED by_array(void) {
    CHECK(cuArrayCreate(&flat, &(CUDA_ARRAY_DESCRIPTOR){512, 256, CU_AD_FORMAT_HALF, 2}));
    HOLDS("cuda:0", 512 * 256 * 4);
}

NAMED by_3d_array(void) {
    CHECK(cuArray3DCreate(&deep, &(CUDA_ARRAY3D_DESCRIPTOR){64, 64, 16, CU_AD_FORMAT_UNSIGNED_INT8, 4, 0}));
    HOLDS("cuda:0", 64 * 64 * 16 * 4);
}

NAMED by_mipmaps(void) {
    CHECK(cuMipmappedArrayCreate(&mipmaps, &(CUDA_ARRAY3D_DESCRIPTOR){256, 256, 0, CU_AD_FORMAT_FLOAT, 1, 0}, 2));
    HOLDS("cuda:0", (256 * 256 + 128 * 128) * 4);
}

NAMED by_pool(void) {
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE}};
    CHECK(cuMemPoolCreate(&pool, &properties));
    CHECK(cuMemAllocFromPoolAsync(&pooled, 4 * MIB, pool, 0));
    HOLDS("cuda:0", 4 * MIB);
}

int main(void) {
    CUcontext context;
    CHECK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    registered = aligned_alloc(4096, 7 * MIB);
    by_alloc(), by_pitch(), by_array(), by_3d_array(), by_mipmaps(), by_managed(), by_async(), by_pool();
    by_create(), by_mapping(), by_host(), by_host_alloc(), by_register();
    CHECK(cuCtxSynchronize());
    mark("held");

    CHECK(cuMemFree(plain) || cuMemFree(pitched) || cuMemFree(managed));
    CHECK(cuArrayDestroy(flat) || cuArrayDestroy(deep) || cuMipmappedArrayDestroy(mipmaps));
    CHECK(cuMemFreeAsync(async, 0) || cuMemFreeAsync(pooled, 0) || cuCtxSynchronize() || cuMemPoolDestroy(pool));
    CHECK(cuMemRelease(unmapped) || cuMemUnmap(range, 10 * MIB));
    CHECK(cuMemFreeHost(host) || cuMemFreeHost(flagged) || cuMemHostUnregister(registered));
    mark("freed");

    by_alloc(), by_pitch(), by_array(), by_managed(), by_host();
    CHECK(cuDevicePrimaryCtxRelease(0));
    mark("reset");
}
