// Ends once a thread sleeps for a lock.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { FUTEX = 202, PRIVATE = 128 };
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
atomic_int waiter;

void *take(void *unused) { return waiter = gettid(), pthread_mutex_lock(&mutex), unused; }

int main(void) {
    pthread_t thread;
    char path[64];
    pthread_mutex_lock(&mutex), pthread_create(&thread, NULL, take, NULL);
    while (!waiter) usleep(1000);
    sprintf(path, "/proc/self/task/%d/syscall", waiter);
    for (unsigned call = 0, operation = 0; call != FUTEX || !(operation & PRIVATE); usleep(1000)) {
        FILE *file = fopen(path, "r");
        if (fscanf(file, "%u %*s %x", &call, &operation) != 2) call = 0;
        fclose(file);
    }
}
