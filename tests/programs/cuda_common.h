#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define MIB ((size_t)1 << 20)
#define NAMED __attribute__((noinline)) void
#define CHECK(call)                                                    \
    do {                                                               \
        int status = (call);                                           \
        if (status) fprintf(stderr, "%s: %d\n", #call, status), exit(1); \
    } while (0)

static inline void mark(const char *name) {
    void (*function)(const char *) = (void (*)(const char *))dlsym(RTLD_DEFAULT, "leakline_mark");
    if (function) function(name);
}

/* Tells the test what the calling function holds. */
#define HOLDS(space, bytes) printf("%s %s %zu\n", __func__, space, (size_t)(bytes))
