/* Keeps small blocks whose sizes say which they are. It pauses where its argument says, to vary the timing. */
#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) void *keep(size_t size) { return malloc(size); }

int main(int argc, char **argv) {
    int pause_at = argc > 1 ? atoi(argv[1]) : -1;
    /* A young process has its blocks recorded exactly. */
    for (int i = 0; i < 20000; i++)
        free(malloc(1));
    for (int i = 0; i < 1000; i++) {
        keep(16 + i);
        if (i == pause_at)
            usleep(100000);
    }
}
