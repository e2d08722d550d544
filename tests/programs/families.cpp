// Keeps a different number of bytes through each way of getting host memory.
#include <malloc.h>
#include <sys/mman.h>

#include <cstdlib>
#include <initializer_list>

#define KEEP extern "C" __attribute__((noinline)) void *

const int ACCESS = PROT_READ | PROT_WRITE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS;

KEEP by_malloc() { return malloc(1001); }
KEEP by_calloc() { return calloc(2, 1001); }
KEEP by_realloc() { return realloc(malloc(5), 3003); }
KEEP by_aligned_alloc() { return aligned_alloc(64, 4096); }
KEEP by_memalign() { return memalign(64, 5005); }
KEEP by_new() { return new char[6006]; }
KEEP by_large_malloc() { return malloc(40 << 20); }
KEEP by_mmap() { return mmap(nullptr, 1 << 20, ACCESS, PRIVATE, -1, 0); }
KEEP by_mremap() { return mremap(mmap(nullptr, 1 << 20, ACCESS, PRIVATE, -1, 0), 1 << 20, 3 << 20, MREMAP_MAYMOVE); }

KEEP by_partial_munmap() {
    char *start = static_cast<char *>(mmap(nullptr, 5 << 20, ACCESS, PRIVATE, -1, 0));
    munmap(start + (1 << 20), 1 << 20);
    return start;
}

namespace store {
template <class T> __attribute__((noinline)) T *grow(int count) { return new T[count]; }  // site: template
}  // namespace store

void *volatile kept;

int main() {
    for (auto keep : {by_malloc, by_calloc, by_realloc, by_aligned_alloc, by_memalign, by_new, by_large_malloc, by_mmap,
                      by_mremap, by_partial_munmap})
        kept = keep();
    kept = store::grow<double>(1000);
}
