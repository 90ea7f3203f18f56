/* With library_host.c: 90% of the time and 90 calls are lib_hot's. */
#include "spin.h"

KEEP static void lib_hot(void) { SPIN(3000000); }

void lib_entry(void) {
    for (int i = 0; i < 10; i++) lib_hot();
}

#ifdef SELF_START
#include <sys/gmon.h>
#pragma GCC visibility push(hidden)
extern char _init[], _fini[];
#pragma GCC visibility pop

__attribute__((constructor, no_instrument_function)) static void up(void) {
    monstartup((unsigned long)_init, (unsigned long)_fini);
}

__attribute__((destructor, no_instrument_function)) static void down(void) { _mcleanup(); }
#endif
