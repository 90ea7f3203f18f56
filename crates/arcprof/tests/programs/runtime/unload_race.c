/* usage: unload_race LIBRARY. Loads and unloads it 100 times, while threads that have run it
 * stay busy, so that their timers keep firing. */
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

static void (*volatile run)(int, long);
static volatile int round, arrived;

static void *busy(void *result) {
    for (int seen = 0; seen < 100; seen++) {
        while (round == seen) sched_yield();
        run(1, 100000);
        __sync_fetch_and_add(&arrived, 1);
    }
    return result;
}

int main(int argc, char **argv) {
    for (int i = 0; i < 2; i++) pthread_create(&(pthread_t){0}, 0, busy, 0);
    while (round < 100) {
        void *library = dlopen(argv[1], RTLD_NOW);
        run = dlsym(library, "plugin_run");
        round++;
        while (arrived < 2 * round) sched_yield();
        dlclose(library);
    }
    /* A fork handler that was left behind would crash the child. */
    int status = 1;
    if (fork() == 0) _exit(0);
    wait(&status);
    return status != 0;
}
