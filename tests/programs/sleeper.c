/* An allocator for torch's MemPool that can give its memory back while the tensors keep their addresses. */
#include <cuda.h>

#include "cuda_common.h"

static struct block { CUdeviceptr address; size_t size; CUmemGenericAllocationHandle handle; } blocks[64];
static const CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
static int count;

static void back(struct block *block) {
    CHECK(cuMemCreate(&block->handle, block->size, &on_device, 0));
    CHECK(cuMemMap(block->address, block->size, 0, block->handle, 0));
    CHECK(cuMemSetAccess(block->address, block->size, &(CUmemAccessDesc){on_device.location, 3}, 1));
}

static void unback(struct block *block) {
    CHECK(cuMemUnmap(block->address, block->size));
    CHECK(cuMemRelease(block->handle));
}

void *take(size_t size, int device, CUstream stream) {
    struct block *block = &blocks[count++];
    CHECK(cuMemAddressReserve(&block->address, block->size = size, 0, 0, 0));
    back(block);
    return (void *)block->address;
}

void give(void *address, size_t size, int device, CUstream stream) {
    for (int i = 0; i < count; i++)
        if (blocks[i].address == (CUdeviceptr)address) unback(&blocks[i]), blocks[i--] = blocks[--count];
    CHECK(cuMemAddressFree((CUdeviceptr)address, size));
}

void fall_asleep(void) { for (int i = 0; i < count; i++) unback(&blocks[i]); }
void wake_up(void) { for (int i = 0; i < count; i++) back(&blocks[i]); }
