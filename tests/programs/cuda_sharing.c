/* Maps and releases an imported handle just above memory of its own, and allocates from a pool on the host. */
#include <cuda.h>

#include "cuda_common.h"

static CUmemAllocationProp shareable = {
    .type = CU_MEM_ALLOCATION_TYPE_PINNED,
    .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
};
static CUdeviceptr range;
static int descriptor;

NAMED own(void) {
    CUmemGenericAllocationHandle handle;
    CHECK(cuMemCreate(&handle, 2 * MIB, &shareable, 0));
    CHECK(cuMemMap(range, 2 * MIB, 0, handle, 0));
    CHECK(cuMemExportToShareableHandle(&descriptor, handle, shareable.requestedHandleTypes, 0));
    CHECK(cuMemRelease(handle));
}

NAMED borrow(void) {
    CUmemGenericAllocationHandle imported, retained;
    CHECK(cuMemImportFromShareableHandle(&imported, (void *)(size_t)descriptor, shareable.requestedHandleTypes));
    CHECK(cuMemMap(range + 2 * MIB, 2 * MIB, 0, imported, 0));
    CHECK(cuMemRetainAllocationHandle(&retained, (void *)(range + 2 * MIB)));
    CHECK(cuMemRelease(retained));
    CHECK(cuMemUnmap(range + 2 * MIB, 2 * MIB));
    CHECK(cuMemRelease(imported));
}

/* Older drivers have no such pools. */
NAMED from_host_pool(void) {
    CUmemoryPool pool;
    CUdeviceptr block;
    CUmemPoolProps on_host = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location.type = 3 /* HOST_NUMA */};
    int refused = cuMemPoolCreate(&pool, &on_host);
    if (!refused) CHECK(cuMemAllocFromPoolAsync(&block, 6 * MIB, pool, 0));
    printf("%zu\n", refused ? 0 : 6 * MIB);
}

int main(void) {
    CUcontext context;
    CHECK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    CHECK(cuMemAddressReserve(&range, 4 * MIB, 0, 0, 0));
    own();
    borrow();
    from_host_pool();
    mark("held");
}
