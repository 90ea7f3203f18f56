/* Coroutines that take turns on one stack, which is copied away and back. It switches with
   builtins, so nothing that the program imports gives that away. */
#include <stdlib.h>
#include <string.h>

#include "spin.h"

enum { COUNT = 3, SIZE = 1 << 14 };
static char stack[SIZE] __attribute__((aligned(16))), saved[COUNT][SIZE];
static void *scheduler[5], *coroutines[COUNT][5];
static int current, sum;

KEEP static void jump(void **to) { __builtin_longjmp(to, 1); }

KEEP static void yield(void) {
    if (!__builtin_setjmp(coroutines[current])) jump(scheduler);
}

KEEP long fetch(long id) {
    yield();
    return id * 10;
}

KEEP static void body(void) {
    long id = current + 1, result = fetch(id);
    sum += result * id;
    jump(scheduler);
}

KEEP static void enter(int is_new) {
    if (__builtin_setjmp(scheduler)) return;
    if (!is_new) jump(coroutines[current]);
    __asm__ volatile("mov %0, %%rsp; call *%1" : : "r"(stack + SIZE - 256), "r"(body) : "memory");
}

int main(void) {
    for (current = 0; current < COUNT; current++) {
        enter(1);
        memcpy(saved[current], stack, SIZE);
    }
    for (current = 0; current < COUNT; current++) {
        memcpy(stack, saved[current], SIZE);
        enter(0);
    }
    return sum != 140;
}
