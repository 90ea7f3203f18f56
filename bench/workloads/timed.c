/* usage: timed CALLS [NANOSECONDS]. Calls `work`, at most once in that time, and writes the CPU time
 * of each round in nanoseconds to timed.txt. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

__attribute__((noipa)) long work(long round, int flags) {
    volatile long slot = round;
    return slot + flags;
}

static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

int main(int argc, char **argv) {
    long calls = atol(argv[1]), gap = argc > 2 ? atol(argv[2]) : 0;
    long began = now(CLOCK_MONOTONIC), used = now(CLOCK_THREAD_CPUTIME_ID);
    for (long round = 0; round < calls; round++) {
        while (gap && now(CLOCK_MONOTONIC) < began + round * gap) {}
        work(round, argc);
    }
    used = now(CLOCK_THREAD_CPUTIME_ID) - used;
    fprintf(fopen("timed.txt", "w"), "%f %f\n", (double)used / calls, (now(CLOCK_MONOTONIC) - began) / 1e9);
}
