/* SIGTRAP must stay handled, ignored or blocked through calls of `mark` and the loading of a library. */
#include "spin.h"
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

KEEP void mark(void) { __asm__ volatile(""); }

static volatile sig_atomic_t handled;
static void on_trap(int number) { handled += number == SIGTRAP; }

static void *work_blocked(void *blocked) {
    sigset_t before, after;
    pthread_sigmask(SIG_BLOCK, blocked, &before);
    mark();
    dlclose(dlopen("libm.so.6", RTLD_NOW));
    pthread_sigmask(SIG_SETMASK, &before, &after);
    assert(sigismember(&after, SIGTRAP));
    return 0;
}

int main(void) {
    sigset_t all, trap;
    sigfillset(&all);
    sigemptyset(&trap);
    sigaddset(&trap, SIGTRAP);
    work_blocked(&all);

    signal(SIGTRAP, on_trap);
    work_blocked(&trap);
    raise(SIGTRAP);
    pthread_t thread;
    pthread_create(&thread, 0, work_blocked, &all);
    pthread_join(thread, 0);
    raise(SIGTRAP);
    assert(handled == 2);

    signal(SIGTRAP, SIG_IGN);
    mark();
    raise(SIGTRAP);
    assert(signal(SIGTRAP, SIG_DFL) == SIG_IGN);
    mark();
    assert(signal(SIGTRAP, SIG_DFL) == SIG_DFL);
    puts("ok");
}
