/* A signal handler ends or replaces the process while the interrupted thread holds malloc's lock. */
#include "common.h"
#include <malloc.h>
#include <signal.h>

DEFINE_KEEPER(keep_before_signal)

static char self[PATH_MAX];

static void leave(int signal) {
    (void)signal;
    say_ok("inside_malloc _exit");
    _exit(0);
}

static void replace(int signal) {
    (void)signal;
    execl(self, self, "replaced", (char *)NULL);
    _exit(1);
}

static void *nothing(void *argument) { return argument; }

int main(int argc, char **argv) {
    if (mode_is(argc, argv, "replaced")) {
        say_ok("inside_malloc exec");
        return 0;
    }
    if (!mode_is(argc, argv, "_exit") && !mode_is(argc, argv, "exec"))
        return usage("inside_malloc _exit|exec");
    own_path(self);
    /* With one arena, every thread that allocates needs the interrupted thread's lock. */
    mallopt(M_ARENA_MAX, 1);
    join_thread(start_thread(nothing, NULL));
    keep_before_signal(123456);

    /* malloc_stats prints while it holds the lock, and printing to this pipe raises SIGPIPE. */
    int ends[2];
    CHECK(pipe(ends) == 0 && close(ends[0]) == 0 && dup2(ends[1], STDERR_FILENO) == STDERR_FILENO);
    signal(SIGPIPE, mode_is(argc, argv, "exec") ? replace : leave);
    malloc_stats();
    return 1;
}
