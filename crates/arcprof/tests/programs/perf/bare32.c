/* Needs no C library, so that it builds for 32 bits anywhere. */
#include "spin.h"

KEEP void work(void) { SPIN(100000000); }

KEEP void outer(void) {
    work();
    NO_TAIL_CALL;
}

void _start(void) {
    outer();
    __asm__ volatile("int $0x80" ::"a"(1), "b"(0));
}
