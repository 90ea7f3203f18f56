/* Holds the tracer while one thread forks and another starts a fifth thread, so that it hears of
 * the fork only after it has made room for that thread's counters. */
#include "spin.h"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t held;
static int status = -1, tracer;

KEEP int work(void) { return 0; }

static void *helper(void *role) {
    if (!role) return 0;
    pthread_barrier_wait(&held);
    pthread_barrier_wait(&held);
    if (*(char *)role == 'f') {
        usleep(50000); /* A fork holds locks that pthread_create needs. */
        if (!fork()) _exit(work());
        wait(&status);
    } else {
        usleep(200000);
        kill(tracer, SIGCONT);
    }
    return 0;
}

int main(void) {
    pthread_t forker, other;
    char line[256];
    FILE *own = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, own)) sscanf(line, "TracerPid: %d", &tracer);
    if (!tracer) return 1;
    /* A program's first system calls stop for the tracer. */
    for (int i = 0; i < 1000; i++) getppid();
    pthread_barrier_init(&held, 0, 4);
    pthread_create(&forker, 0, helper, "fork");
    pthread_create(&other, 0, helper, "wake");
    pthread_create(&other, 0, helper, "wake");
    pthread_barrier_wait(&held);
    kill(tracer, SIGSTOP);
    usleep(20000);
    pthread_barrier_wait(&held);
    pthread_create(&other, 0, helper, 0);
    pthread_join(forker, 0);
    return status != 0;
}
