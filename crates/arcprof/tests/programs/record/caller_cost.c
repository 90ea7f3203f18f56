/* many_cheap makes 99 of the calls of work, and one_dear the one that takes all the time. */
#include "spin.h"

KEEP void work(long n) { SPIN(n); }

KEEP void many_cheap(void) {
    for (int i = 0; i < 99; i++) work(1);
}

KEEP void one_dear(void) { work(200000000); }

int main(void) {
    many_cheap();
    one_dear();
    return 0;
}
