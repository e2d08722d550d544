/* Arrays and mipmapped arrays: device memory known by a handle, with no address to read or write. */
#include <stdlib.h>

#include "driver.h"

#define MAX_EXTENT (1 << 17)
#define MAX_LEVELS 18

/* Its address is the handle. A level's handle points into `levels` and owns nothing. */
struct array { uint64_t bytes; unsigned level_count; char levels[MAX_LEVELS]; };

static unsigned channel_bytes(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8: case CU_AD_FORMAT_SIGNED_INT8: return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16: case CU_AD_FORMAT_SIGNED_INT16: case CU_AD_FORMAT_HALF: return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32: case CU_AD_FORMAT_SIGNED_INT32: case CU_AD_FORMAT_FLOAT: return 4;
    default: return 0;
    }
}

static bool has_layers(const CUDA_ARRAY3D_DESCRIPTOR *d) { return d->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP); }

static bool is_valid(const CUDA_ARRAY3D_DESCRIPTOR *d)
{
    if (d->NumChannels != 1 && d->NumChannels != 2 && d->NumChannels != 4) return false;
    if (!d->Width || d->Width > MAX_EXTENT || d->Height > MAX_EXTENT || d->Depth > MAX_EXTENT) return false;
    bool layered = d->Flags & CUDA_ARRAY3D_LAYERED;
    if (d->Flags & CUDA_ARRAY3D_CUBEMAP)
        return d->Width == d->Height && (layered ? d->Depth && d->Depth % 6 == 0 : d->Depth == 6);
    return layered ? d->Depth > 0 : d->Height || !d->Depth;
}

/* Each level halves every extent, except a depth that counts layers. Stops once all are down to 1. */
static struct array measure(const CUDA_ARRAY3D_DESCRIPTOR *d, unsigned wanted_levels)
{
    struct array array = {0};
    uint64_t width = d->Width, height = d->Height, depth = d->Depth;
    do {
        uint64_t planes = has_layers(d) ? d->Depth : depth ?: 1;
        array.bytes += (width ?: 1) * (height ?: 1) * planes * d->NumChannels * channel_bytes(d->Format);
        width /= 2, height /= 2, depth /= 2;
    } while (++array.level_count < wanted_levels && (width || height || depth));
    if (d->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) array.bytes = 0;
    return array;
}

static CUresult create(void *handle, const CUDA_ARRAY3D_DESCRIPTOR *d, unsigned levels, enum kind kind, int gpu)
{
    REQUIRE(handle && d);
    if (!channel_bytes(d->Format)) return CUDA_ERROR_NOT_SUPPORTED;
    REQUIRE(is_valid(d));
    struct array *array = malloc(sizeof *array);
    if (!array || !block_add((struct block){(uintptr_t)array, 1, kind, gpu, array, current_context()})) {
        free(array);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *array = measure(d, levels);
    CUresult error = array->bytes ? ledger_alloc_rounded(gpu, (uintptr_t)array, array->bytes) : CUDA_SUCCESS;
    if (error) {
        block_remove(block_at((uintptr_t)array, kind));
        free(array);
        return error;
    }
    *(void **)handle = array;
    return CUDA_SUCCESS;
}

void array_destroy(struct block *block)
{
    struct array *array = block->owner;
    if (array->bytes) ledger_free_rounded(block->gpu, block->base, array->bytes);
    block_remove(block);
    free(array);
}

static CUresult destroy(void *handle, enum kind kind)
{
    struct block *block = block_at((uintptr_t)handle, kind);
    if (!block) return CUDA_ERROR_INVALID_HANDLE;
    array_destroy(block);
    return CUDA_SUCCESS;
}

CUresult cuArrayCreate(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *d)
{
    ENTER_CONTEXT();
    REQUIRE(d);
    return create(array, &(CUDA_ARRAY3D_DESCRIPTOR){d->Width, d->Height, 0, d->Format, d->NumChannels}, 1, ARRAY, gpu);
}

CUresult cuArray3DCreate(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *d)
{
    ENTER_CONTEXT();
    return create(array, d, 1, ARRAY, gpu);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *d, unsigned levels)
{
    ENTER_CONTEXT();
    return create(array, d, levels, MIPMAP, gpu);
}

CUresult cuMipmappedArrayGetLevel(CUarray *result, CUmipmappedArray handle, unsigned level)
{
    ENTER();
    struct block *block = block_at((uintptr_t)handle, MIPMAP);
    if (!block) return CUDA_ERROR_INVALID_HANDLE;
    struct array *array = block->owner;
    REQUIRE(result && level < array->level_count);
    *result = (CUarray)&array->levels[level];
    return CUDA_SUCCESS;
}

CUresult cuArrayDestroy(CUarray array)
{
    ENTER();
    return destroy(array, ARRAY);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array)
{
    ENTER();
    return destroy(array, MIPMAP);
}
