/* Makes two million blocks out of memory that it has already, with no address space left for anyone else. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static int fill(int count) {
    while (count-- > 0)
        if (!malloc(16))
            return 0;
    return 1;
}

int main(void) {
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    free(malloc(80 << 20));
    /* By now the table of live blocks is so large that no reserve could hold the next one. */
    if (!fill(800000) || setrlimit(RLIMIT_AS, &(struct rlimit){1 << 20, 1 << 20}) || !fill(1200000))
        return 1;
    int status;
    if (fork() == 0)
        _exit(!fill(1000));
    if (wait(&status) < 0 || status != 0)
        return 2;
    puts("done");
}
