/* dear and cheap both call work, but the time is all in dear's one call. */
#include <time.h>

#define KEEP __attribute__((noinline))

volatile unsigned long sink;

KEEP void work(int milliseconds) {
    if (milliseconds == 0)
        return;
    for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)
        for (int i = 0; i < 100000; i++)
            sink++;
}

KEEP void dear(void) { work(300); }

KEEP void cheap(void) {
    for (int i = 0; i < 99; i++)
        work(0);
}

int main(void) {
    cheap();
    dear();
    return 0;
}
