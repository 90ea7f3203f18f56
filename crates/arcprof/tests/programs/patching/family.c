// Calls `work` from threads, forks and further programs. Each caller's name says how often.
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))
// An emulator makes only a share of the millions.
#ifndef DIVISOR
#define DIVISOR 1
#endif
#define CALLER(name, times) \
    APART static void *name(void *unused) { for (int i = 0; i < times; i++) work(); return unused; }

extern char **environ;
APART void work(void) { __asm__ volatile("nop; nop"); }
CALLER(thread_2000000, 2000000 / DIVISOR)
CALLER(crowd_100, 100)
CALLER(fork_3000000, 3000000 / DIVISOR)
CALLER(killed_30, 30)
CALLER(program_7, 7)

static pthread_barrier_t all_there;
static void *in_crowd(void *unused) {
    crowd_100(unused);
    pthread_barrier_wait(&all_there);
    return unused;
}

static void run_threads(int count, void *(*body)(void *)) {
    pthread_t threads[count];
    for (int i = 0; i < count; i++) assert(pthread_create(&threads[i], 0, body, 0) == 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], 0);
}

static char *again[] = {0, "again", 0};
static void *execute(void *unused) {
    execv(again[0], again);
    return unused;
}

int main(int argc, char **argv) {
    if (argc > 1) return !!program_7(0);
    again[0] = argv[0];
    run_threads(4, thread_2000000);
    // More threads than there are tables.
    pthread_barrier_init(&all_there, 0, 300);
    run_threads(300, in_crowd);

    for (int i = 0; i < 3; i++)
        if (fork() == 0) _exit(!!fork_3000000(0));
    fork_3000000(0);
    if (fork() == 0) {
        killed_30(0);
        raise(SIGKILL);
    }

    // Five ways to start a program.
    pid_t child;
    assert(posix_spawn(&child, again[0], 0, 0, again, environ) == 0);
    if (vfork() == 0) _exit(execv(again[0], again));
    if (fork() == 0) _exit(syscall(SYS_execve, again[0], again, environ));
    if (fork() == 0) run_threads(1, execute);
    while (wait(0) > 0) {}
    assert(execl("./absent", "absent", NULL) == -1);
    execute(0);
}
