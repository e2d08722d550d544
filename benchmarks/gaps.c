/* Wakes every 100 us until its input ends, and prints the longest that it was kept from doing so, in ms. */
#define _GNU_SOURCE
#include <poll.h>
#include <stdio.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

int main(void) {
    struct pollfd input = {.fd = 0, .events = POLLIN};
    double longest = 0, last = now();
    puts("ready");
    fflush(stdout);
    while (ppoll(&input, 1, &(struct timespec){.tv_nsec = 100000}, NULL) <= 0) {
        double then = last;
        last = now();
        longest = last - then > longest ? last - then : longest;
    }
    printf("%f\n", longest);
    return 0;
}
