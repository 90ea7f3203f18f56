// Cancels threads as they begin to wait. Exits with 0 if each has run its destructor.
#include <pthread.h>
#include <sched.h>

#include <atomic>

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t never = PTHREAD_COND_INITIALIZER;
std::atomic<int> begun, cleaned;

struct Guard {
    Guard() { pthread_mutex_lock(&mutex), begun++; }
    ~Guard() { cleaned++, pthread_mutex_unlock(&mutex); }
};

void *idle(void *) {
    Guard guard;
    for (;;) pthread_cond_wait(&never, &mutex);
}

int main() {
    for (int round = 1; round <= 500; round++) {
        pthread_t thread;
        pthread_create(&thread, nullptr, idle, nullptr);
        while (begun != round) sched_yield();
        pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);
        pthread_cancel(thread);
        pthread_join(thread, nullptr);
        if (cleaned != round) return 1;
    }
}
