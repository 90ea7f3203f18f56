/* Calls `early` 100 times at once, `middle` 200 times after 1.5 s, and `late` 300 times after 3 s. */
#include "burn.h"

KEEP void early(void) { SPIN(100000); }
KEEP void middle(void) { SPIN(100000); }
KEEP void late(void) { SPIN(100000); }

int main(void) {
    struct timespec start;
    clock_gettime(CLOCK_MONOTONIC, &start);
    void (*phases[])(void) = {early, middle, late};
    for (int phase = 0; phase < 3; phase++) {
        long nanoseconds = start.tv_nsec + phase * 1500000000L;
        struct timespec due = {start.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        for (int i = 0; i < 100 * (phase + 1); i++) phases[phase]();
    }
    return 4;
}
