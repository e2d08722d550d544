/* Launches kernels until one fails, and reports that as programs do. It allocates nothing. */
#include <cuda_runtime_api.h>

#include "cuda_common.h"

int main(void) {
    cudaError_t error = cudaSetDevice(0); /* site: context */
    while (!error) error = cudaLaunchKernel(main, (dim3){1, 1, 1}, (dim3){1, 1, 1}, NULL, 0, 0);
    puts(cudaGetErrorString(error)); /* site: reported */
    return 1;
}
