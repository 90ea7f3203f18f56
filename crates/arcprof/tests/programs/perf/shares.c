/* Spends 3/4 of its time under `heavy` and 1/4 under `light`, all of it in `work`. */
#include "spin.h"

#ifndef ROUNDS
#define ROUNDS 20
#endif

KEEP void work(long n) { SPIN(n); }

KEEP void heavy(void) {
    work(9000000);
    NO_TAIL_CALL;
}

KEEP void light(void) {
    work(3000000);
    NO_TAIL_CALL;
}

int main(void) {
    for (int round = 0; round < ROUNDS; round++) {
        heavy();
        light();
    }
    return 0;
}
