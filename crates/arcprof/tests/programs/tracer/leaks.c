/* With an argument it leaks 77 bytes. Another block is known only to a thread that still waits. */
#include "spin.h"
#include <pthread.h>
#include <sanitizer/lsan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

KEEP void mark(void) { __asm__ volatile(""); }

static void *hold(void *block) {
    void *volatile kept = block;
    pause();
    abort();
    return kept;
}

static void *leak(void *unused) {
    void *volatile block = malloc(77);
    block = unused;
    return block;
}

int main(int count, char **arguments) {
    pthread_t thread;
    pthread_create(&thread, 0, hold, malloc(55));
    mark();
    if (__lsan_do_recoverable_leak_check()) return 2;
    mark();
    if (count > 1) pthread_create(&thread, 0, leak, 0), pthread_join(thread, 0);
    puts("ok");
}
