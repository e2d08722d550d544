/* Loses 1 MiB of device memory on each of 200 steps. nvcc builds it too, with its static runtime. */
#include <cuda_runtime_api.h>

#include "cuda_common.h"

NAMED lose(void) {
    void *block;
    CHECK(cudaMalloc(&block, MIB)); /* site: lose */
}

NAMED work(void) {
    void *scratch;
    CHECK(cudaMalloc(&scratch, 4 * MIB));
    CHECK(cudaFree(scratch));
}

int main(void) {
    for (int step = 0; step < 200; step++) {
        work();
        lose();
    }
}
