/* usage: family CALLS. Four threads, a fork, a vfork and a new image each call `work` so often. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static long calls;

__attribute__((noinline)) void work(void) { __asm__ volatile("nop"); }

static void *repeat(void *unused) {
    for (long i = 0; i < calls; i++) work();
    return unused;
}

int main(int argc, char **argv) {
    calls = atol(argv[1]);
    if (argc > 2) {
        repeat(0);
        puts("done");
        return 0;
    }
    if (fork() == 0) {
        repeat(0);
        return 0;
    }
    wait(0);
    if (vfork() == 0) {
        repeat(0);
        _exit(0);
    }
    wait(0);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, repeat, 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
    execl(argv[0], argv[0], argv[1], "again", (char *)0);
    return 1;
}
