// Writes to uncontended.txt the nanoseconds of CPU time that locking and unlocking a free mutex takes.
#include <pthread.h>
#include <stdio.h>
#include <time.h>

enum { ROUNDS = 50000000 };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

// In a second thread, since glibc takes a short cut while there is only one.
static void *work(void *unused) {
    struct timespec time;
    for (int round = 0; round < ROUNDS; round++) {
        pthread_mutex_lock(&mutex);
        pthread_mutex_unlock(&mutex);
    }
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    fprintf(fopen("uncontended.txt", "w"), "%f\n", (time.tv_sec * 1e9 + time.tv_nsec) / ROUNDS);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
}
