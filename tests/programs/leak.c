/* leak SIZE COUNT STEPS: each step loses COUNT blocks of SIZE bytes, amid blocks that it frees. */
#include <stdlib.h>
#include <string.h>

__attribute__((noinline)) void lose(size_t size) {
    char *block = malloc(size); /* site: lose */
    memset(block, 1, size);
}

__attribute__((noinline)) void work(size_t size) {
    char *scratch = malloc(size);
    memset(scratch, 1, size);
    free(scratch);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    for (long step = 0; step < atol(argv[3]); step++) {
        work(100000);
        for (long n = atol(argv[2]); n > 0; n--) lose(atol(argv[1])); /* site: call */
    }
}
