/* cache_shadow KIB: a cache fills for 400 of 500 steps, and unseen memory grows by 256 KiB a step beside it.
   After that come one straggler, and KIB a step. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (int step = 0; step < 500 && argc == 2; step++) {
        if (step < 400) memset(malloc(96 << 10), 1, 96 << 10);
        int straggler = step == 450 ? 6144 : 0;
        int unseen = (step < 400 ? 256 : atoi(argv[1]) + straggler) << 10;
        memset(sbrk(unseen), 1, unseen);
        free(malloc(20000));
        free(malloc(40000));
        usleep(10000);
    }
}
