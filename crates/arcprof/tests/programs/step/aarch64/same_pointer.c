/* Three threads without storage of their own call `work`: 20 times each with their creator's thread
   pointer, and then 100,000 times each with none, like Go's. */
#define _GNU_SOURCE
#include "spin.h"
#include <sched.h>
#include <stdlib.h>

static int done, calls;

KEEP void work(void) { __asm__ volatile("nop"); }

static int repeat(void *unused) {
    for (int i = 0; i < calls; i++) work();
    return __atomic_add_fetch(&done, 1, __ATOMIC_SEQ_CST);
}

int main(void) {
    int flags = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD;
    for (int round = 0; round < 2; round++) {
        calls = round ? 100000 : 20;
        for (int i = 0; i < 3; i++)
            clone(repeat, (char *)malloc(1 << 16) + (1 << 16), flags | (round ? CLONE_SETTLS : 0), 0, 0, 0);
        while (__atomic_load_n(&done, __ATOMIC_SEQ_CST) < 3 * (round + 1)) sched_yield();
    }
}
