// Cancels threads as they begin to wait. Exits with 0 if each has cleaned up. With -fexceptions,
// glibc finds the handler by unwinding, as it does destructors.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t never = PTHREAD_COND_INITIALIZER;
atomic_int begun, cleaned;

void clean(void *unused) { cleaned++, pthread_mutex_unlock(&mutex); }

void *idle(void *unused) {
    pthread_mutex_lock(&mutex), begun++;
    pthread_cleanup_push(clean, NULL);
    for (;;) pthread_cond_wait(&never, &mutex);
    pthread_cleanup_pop(0);
}

int main(void) {
    for (int round = 1; round <= 500; round++) {
        pthread_t thread;
        pthread_create(&thread, NULL, idle, NULL);
        while (begun != round) sched_yield();
        pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);
        pthread_cancel(thread);
        pthread_join(thread, NULL);
        if (cleaned != round) return 1;
    }
}
