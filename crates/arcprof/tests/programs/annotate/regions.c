/* Two hot loops with cold code between them; the later loop takes three times as long. */
#include "spin.h"

volatile long sink, few = 3, rounds = 50000000;

KEEP void often(void) { sink++; }
KEEP void seldom(void) { sink--; }

KEEP void work(void) {
    SPIN(rounds); /* warm loop */
    sink = 1;
    sink = 2;
    sink = 3;
    sink = 4;
    sink = 5; /* cold middle */
    sink = 6;
    sink = 7;
    sink = 8;
    sink = 9;
    SPIN(3 * rounds); /* hot loop */
}

KEEP void caller(void) {
    for (int i = 0; i < 1200; i++) often();
    for (int i = 0; i < few; i++) seldom();
    often();
    NO_TAIL_CALL;
}

int main(void) {
    work();
    caller();
}
