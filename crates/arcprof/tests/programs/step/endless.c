/* Calls `work` 1,000 times, says so, and then never ends. */
#include <stdio.h>
#include <unistd.h>

__attribute__((noinline)) void work(void) { __asm__ volatile("nop"); }

int main(void) {
    for (int i = 0; i < 1000; i++) work();
    printf("%d\n", getpid());
    fflush(stdout);
    for (;;) pause();
}
