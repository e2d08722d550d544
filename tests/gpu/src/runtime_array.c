/* Runtime API: arrays. The runtime's handles and flags are the driver's. */
#include "runtime.h"

struct cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, enum cudaChannelFormatKind kind)
{
    return (struct cudaChannelFormatDesc){x, y, z, w, kind};
}

/* Channels must be of one size and number 1, 2 or 4. */
static int describe(CUDA_ARRAY3D_DESCRIPTOR *result, const struct cudaChannelFormatDesc *c, struct cudaExtent extent,
                    unsigned flags)
{
    static const CUarray_format formats[][3] = {
        [cudaChannelFormatKindSigned] = {CU_AD_FORMAT_SIGNED_INT8, CU_AD_FORMAT_SIGNED_INT16, CU_AD_FORMAT_SIGNED_INT32},
        [cudaChannelFormatKindUnsigned] = {CU_AD_FORMAT_UNSIGNED_INT8, CU_AD_FORMAT_UNSIGNED_INT16,
                                           CU_AD_FORMAT_UNSIGNED_INT32},
        [cudaChannelFormatKindFloat] = {0, CU_AD_FORMAT_HALF, CU_AD_FORMAT_FLOAT},
    };
    if (!c) return client_leave(cudaErrorInvalidValue);
    if (c->f > cudaChannelFormatKindNone) return client_leave(cudaErrorNotSupported);
    bool sized = c->x == 8 || c->x == 16 || c->x == 32;
    bool even = (!c->y || c->y == c->x) && c->z == c->w && (!c->z || c->z == c->y);
    CUarray_format format = sized && even && c->f != cudaChannelFormatKindNone ? formats[c->f][c->x / 16] : 0;
    if (!format) return client_leave(cudaErrorInvalidChannelDescriptor);
    *result = (CUDA_ARRAY3D_DESCRIPTOR){extent.width, extent.height, extent.depth, format, c->z ? 4 : c->y ? 2 : 1, flags};
    return cudaSuccess;
}

cudaError_t cudaMallocArray(cudaArray_t *array, const struct cudaChannelFormatDesc *channels, size_t width,
                            size_t height, unsigned flags)
{
    CUDA_ARRAY3D_DESCRIPTOR description;
    TRY(describe(&description, channels, (struct cudaExtent){width, height, 0}, flags));
    return IN_CONTEXT(cuArray3DCreate, (CUarray *)array, &description);
}

cudaError_t cudaMalloc3DArray(cudaArray_t *array, const struct cudaChannelFormatDesc *channels,
                              struct cudaExtent extent, unsigned flags)
{
    CUDA_ARRAY3D_DESCRIPTOR description;
    TRY(describe(&description, channels, extent, flags));
    return IN_CONTEXT(cuArray3DCreate, (CUarray *)array, &description);
}

cudaError_t cudaMallocMipmappedArray(cudaMipmappedArray_t *array, const struct cudaChannelFormatDesc *channels,
                                     struct cudaExtent extent, unsigned levels, unsigned flags)
{
    CUDA_ARRAY3D_DESCRIPTOR description;
    TRY(describe(&description, channels, extent, flags));
    return IN_CONTEXT(cuMipmappedArrayCreate, (CUmipmappedArray *)array, &description, levels);
}

cudaError_t cudaGetMipmappedArrayLevel(cudaArray_t *result, cudaMipmappedArray_const_t array, unsigned level)
{
    return IN_CONTEXT(cuMipmappedArrayGetLevel, (CUarray *)result, (CUmipmappedArray)array, level);
}

cudaError_t cudaFreeArray(cudaArray_t array) { return array ? IN_CONTEXT(cuArrayDestroy, (CUarray)array) : cudaSuccess; }

cudaError_t cudaFreeMipmappedArray(cudaMipmappedArray_t array)
{
    return array ? IN_CONTEXT(cuMipmappedArrayDestroy, (CUmipmappedArray)array) : cudaSuccess;
}
