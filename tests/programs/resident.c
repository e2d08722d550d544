/* resident fragments|hides [N]: RSS grows for five seconds while the blocks that are alive hardly do.
   With N, the process starts at 180 MiB and fills a small buffer in its first N steps. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void keep(size_t size) {
    memset(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, size);
}

int main(int argc, char **argv) {
    if (argc == 3) keep(180 << 20);
    for (int step = 0; step < 500 && argc >= 2; step++) {
        if (argc == 3 && step < atoi(argv[2])) keep(1 << 14);
        if (!strcmp(argv[1], "fragments")) {
            /* Each round is a little too large for the holes of the last, which a tiny block keeps apart. */
            static char *last[4];
            for (int n = 0; n < 4; n++) {
                size_t size = 66000 + 96 * step;
                char *block = memset(malloc(size), 1, size);
                /* It has to be cut from the top of the heap, behind the block, so it starts out large. */
                if (!realloc(malloc(size), 1)) return 1;
                free(last[n]);
                last[n] = block;
            }
        } else {
            /* As a private allocator would, behind malloc's back. */
            void *pages = sbrk(1 << 18);
            memset(pages, 1, 1 << 18);
            free(malloc(100000));
            free(malloc(200000));
        }
        usleep(10000);
    }
}
