/* Holds 20,000 blocks of 512 bytes, frees them, and then works on with a few at a time. */
#include <cuda_runtime_api.h>

#include "cuda_common.h"

static void *blocks[20000];

NAMED fill(int count) {
    for (int i = 0; i < count; i++) CHECK(cudaMalloc(&blocks[i], 512));
}

NAMED empty(int count) {
    while (count--) CHECK(cudaFree(blocks[count]));
}

int main(void) {
    fill(20000);
    mark("held");
    empty(20000);
    for (int step = 0; step < 1000; step++) {
        fill(20);
        empty(20);
    }
}
