/* Uses about a millisecond and a half of CPU time. */
#include "burn.h"

KEEP void briefly(void) {
    for (double end = cpu_seconds() + 0.0015; cpu_seconds() < end;) SPIN(100000);
}

int main(void) { briefly(); }
