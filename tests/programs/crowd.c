/* crowd threads|children COUNT: each of them keeps 70,000 bytes. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t all_started;

__attribute__((noinline)) void *keep(void) { return malloc(70000); }

static void *work(void *unused) {
    pthread_barrier_wait(&all_started);
    for (int n = 0; n < 500; n++) free(malloc(n % 10 ? 64 : 100000));
    return keep();
}

int main(int argc, char **argv) {
    int count = argc == 3 ? atoi(argv[2]) : 1, status = 0;
    if (!strcmp(argv[1], "threads")) {
        pthread_t threads[count];
        pthread_barrier_init(&all_started, NULL, count);
        for (int n = 0; n < count; n++)
            if (pthread_create(&threads[n], NULL, work, NULL)) return 1;
        for (int n = 0; n < count; n++) pthread_join(threads[n], NULL);
        return 0;
    }
    for (int n = 0; n < count && !status; n++) {
        if (fork() == 0) _exit(!keep());
        wait(&status);
    }
    return status != 0;
}
