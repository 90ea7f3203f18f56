/* Kills the process $VICTIM, and goes on with traps of every kind ahead of it. */
#include "spin.h"
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

KEEP void mark(void) { __asm__ volatile(""); }

int main(void) {
    pid_t victim = atoi(getenv("VICTIM"));
    mark();
    kill(victim, SIGKILL);
    while (kill(victim, 0) == 0) usleep(1000);
    for (int i = 0; i < 20; i++) {
        mark();
        dlclose(dlopen("libm.so.6", RTLD_NOW));
        usleep(10000);
    }
    puts("ok");
}
