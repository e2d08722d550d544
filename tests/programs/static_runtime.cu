// Starts NVIDIA's runtime, which looks the driver's functions up before it finds that there is no device.
// Prints its error, and how many of the pointers that it now keeps lead into leakline.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

extern void *__bss_start[], *_end[];

int main() {
    void *block;
    cudaError_t error = cudaMalloc(&block, 1 << 20);
    int wrappers = 0;
    Dl_info about;
    for (void **word = (void **)((size_t)__bss_start & ~7ul); word < _end; word++)
        wrappers += dladdr(*word, &about) && strstr(about.dli_fname, "libleakline") && !about.dli_sname;
    printf("{\"error\": \"%s\", \"wrappers\": %d}\n", cudaGetErrorName(error), wrappers);
}
