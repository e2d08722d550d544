/* Leaks like cuda_leak.c, but reaches the driver only through dlopen and cuGetProcAddress. */
#include "cuda_common.h"

static int (*look_up)(const char *, void **, int, unsigned long long, void *);
static int (*allocate)(void **, size_t), (*release)(void *);

static void *find(const char *name) {
    void *function;
    CHECK(look_up(name, &function, 12000, 0, NULL));
    return function;
}

NAMED lose(void) {
    void *block;
    CHECK(allocate(&block, MIB)); /* site: lose */
}

int main(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *scratch;
    CHECK(!driver);
    look_up = dlsym(driver, "cuGetProcAddress_v2");
    CHECK(((int (*)(unsigned))find("cuInit"))(0));
    CHECK(((int (*)(void **, int))find("cuDevicePrimaryCtxRetain"))(&context, 0));
    CHECK(((int (*)(void *))find("cuCtxSetCurrent"))(context));
    allocate = find("cuMemAlloc");
    release = find("cuMemFree");
    for (int step = 0; step < 200; step++) {
        CHECK(allocate(&scratch, 4 * MIB));
        CHECK(release(scratch));
        lose();
    }
}
