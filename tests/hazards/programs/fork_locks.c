/* Allocates and forks while other threads hold locks: the loader's, or one that an atfork handler takes. */
#include "common.h"
#include <dlfcn.h>
#include <link.h>
#include <semaphore.h>
#include <sys/mman.h>

DEFINE_KEEPER(keep_beside_lock)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t holding, forking;
static int guards_forks;

static void lock_for_fork(void) {
    if (guards_forks) {
        sem_post(&forking);
        pthread_mutex_lock(&mutex);
    }
}

static void unlock_after_fork(void) {
    if (guards_forks)
        pthread_mutex_unlock(&mutex);
}

/* Runs before any library's constructor, so this prepare handler runs after all of theirs. */
static void register_first(void) { pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork); }
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = register_first;

static void *allocate_under_mutex(void *unused) {
    pthread_mutex_lock(&mutex);
    sem_post(&holding);
    sem_wait(&forking);
    keep_beside_lock(100000);
    pthread_mutex_unlock(&mutex);
    return unused;
}

/* As a callback that is written in Python waits for the GIL. */
static int wait_for_mutex(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)info, (void)size, (void)unused;
    sem_post(&holding);
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    return 1;
}

static void *list_libraries(void *unused) {
    dl_iterate_phdr(wait_for_mutex, NULL);
    return unused;
}

static void fork_and_allocate(void) {
    pid_t child = fork();
    if (child == 0) {
        keep_beside_lock(200000);
        void *pages = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(pages != MAP_FAILED && munmap(pages, 1 << 20) == 0);
        /* A recorder that looks for an interpreter now has to search every library. */
        CHECK(dlsym(RTLD_DEFAULT, "Py_Initialize") == NULL);
        _exit(0);
    }
    CHECK(exit_code_of(child) == 0);
}

int main(int argc, char **argv) {
    CHECK(sem_init(&holding, 0, 0) == 0 && sem_init(&forking, 0, 0) == 0);
    pthread_t thread;
    if (mode_is(argc, argv, "atfork")) {
        guards_forks = 1;
        thread = start_thread(allocate_under_mutex, NULL);
        sem_wait(&holding);
        fork_and_allocate();
    } else if (mode_is(argc, argv, "loader") || mode_is(argc, argv, "callback")) {
        char library[PATH_MAX];
        path_beside_program(library, "libstorm_0.so");
        CHECK(dlopen(library, RTLD_NOW) != NULL);
        pthread_mutex_lock(&mutex);
        thread = start_thread(list_libraries, NULL);
        sem_wait(&holding);
        if (mode_is(argc, argv, "loader"))
            fork_and_allocate();
        else
            keep_beside_lock(100000);
        pthread_mutex_unlock(&mutex);
    } else {
        return usage("fork_locks atfork|loader|callback");
    }
    join_thread(thread);
    say_ok("fork_locks");
    return 0;
}
