#define _GNU_SOURCE
#include "spin.h"
#include <time.h>

static inline __attribute__((always_inline)) double seconds_of(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

#define cpu_seconds() seconds_of(CLOCK_THREAD_CPUTIME_ID)

/* Uses that much CPU time in the enclosing function, however busy the machine is. */
#define BURN(seconds)                                                                              \
    for (double end_ = cpu_seconds() + (seconds); cpu_seconds() < end_;) SPIN(500000)
