/* Eight threads use about 0.5 s of CPU time each, and it prints how much. Meanwhile the main thread
 * sleeps, and has a profiling timer and a SIGURG handler of its own. Exits with 0 if none of that
 * was disturbed. */
#include "spin.h"
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <time.h>

static volatile int finished, own_ticks, urgent;
static double seconds[8];
static __thread volatile int ticks_here;

static void on_tick(int signal) { own_ticks++, ticks_here++; }
static void on_urgent(int signal) { urgent++; }

static void mask_ticks(int how) {
    sigset_t ticks;
    sigemptyset(&ticks);
    sigaddset(&ticks, SIGPROF);
    pthread_sigmask(how, &ticks, 0);
}

/* Timers fire only at the kernel's tick, which a thread on a busy machine may miss many times in a
 * row. So a worker ends just after one, which it knows by the host's own timer. */
#define WORKER(n)                                                                                  \
    KEEP void *worker_##n(void *result) {                                                          \
        struct timespec used = {0};                                                                \
        mask_ticks(SIG_UNBLOCK);                                                                   \
        while (used.tv_sec == 0 && used.tv_nsec < 500000000) {                                     \
            for (int before = ticks_here; ticks_here == before;) SPIN(1000);                       \
            clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);                                         \
        }                                                                                          \
        seconds[n] = used.tv_sec + used.tv_nsec / 1e9;                                             \
        __sync_fetch_and_add(&finished, 1);                                                        \
        return result;                                                                             \
    }
WORKER(0) WORKER(1) WORKER(2) WORKER(3) WORKER(4) WORKER(5) WORKER(6) WORKER(7)

int main(void) {
    void *(*workers[])(void *) = {worker_0, worker_1, worker_2, worker_3, worker_4, worker_5, worker_6, worker_7};
    mask_ticks(SIG_BLOCK);
    signal(SIGPROF, on_tick);
    signal(SIGURG, on_urgent);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 10000}}, 0);
    for (int i = 0; i < 8; i++) pthread_create(&(pthread_t){0}, 0, workers[i], 0);
    while (finished < 8) {
        SPIN(100000);
        if (poll(0, 0, 1) != 0) return 1;
    }
    for (int i = 0; i < 8; i++) printf("%f\n", seconds[i]);
    return own_ticks < 100 ? 2 : urgent ? 3 : 0;
}
