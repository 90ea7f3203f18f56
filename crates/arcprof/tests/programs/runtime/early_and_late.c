/* A library that is called before any constructor has run, and in the last destructor. */
#include "spin.h"

KEEP static void counted(void) { NO_TAIL_CALL; }
KEEP static int implementation(void) { return 0; }

static void *resolver(void) {
    counted();
    return implementation;
}
static int chosen(void) __attribute__((ifunc("resolver")));

__attribute__((constructor)) static void up(void) {
    for (int i = 0; i < 10; i++) counted();
}

__attribute__((destructor)) static void down(void) {
    for (int i = 0; i < 100; i++) counted();
}

void lib_entry(void) { chosen(); }
