/* cuda_steady STEPS: holds 1,000,001 bytes, and launches a kernel every 10 ms. Only for the stand-in GPU. */
#include <cuda_runtime_api.h>
#include <unistd.h>

#include "cuda_common.h"

int main(int argc, char **argv) {
    void *held, *scratch;
    CHECK(argc != 2 || cudaMalloc(&held, 1000001));
    mark("held");
    for (int step = 0; step < atoi(argv[1]); step++) {
        CHECK(cudaMalloc(&scratch, MIB));
        CHECK(cudaLaunchKernel(main, (dim3){1, 1, 1}, (dim3){1, 1, 1}, NULL, 0, 0));
        CHECK(cudaFree(scratch));
        free(malloc(100000));
        usleep(10000);
    }
}
