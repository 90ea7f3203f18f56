// Waits for known times, and says whether it is traced. A rival keeps it from the CPU after the wait
// of `starved`, which is no waiting time.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, optimize("no-optimize-sibling-calls")))

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

APART void sleeper(void) { usleep(300000); }

APART void napper(void) {
    for (int i = 0; i < 100; i++) usleep(1500);
}

// Its callers lie far beyond what the kernel copies of a stack.
APART void under_buffer(void) {
    volatile char buffer[1 << 18];
    buffer[0] = 0;
    poll(NULL, 0, 200 + buffer[0]);
}

APART void deep(void) { under_buffer(); }

APART void *rival(void *unused) {
    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1});
    usleep(10000);
    for (double end = now() + 0.15; now() < end;) continue;
    return unused;
}

APART void starved(void) { usleep(50000); }

int main(void) {
    sleeper();
    napper();
    deep();
    pthread_t thread;
    pthread_create(&thread, NULL, rival, NULL);
    starved();
    pthread_join(thread, NULL);
    int tracer = -1;
    char line[256];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        sscanf(line, "TracerPid: %d", &tracer);
    printf("%s\n", tracer ? "traced" : "free");
    return 0;
}
