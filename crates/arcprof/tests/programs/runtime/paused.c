/* usage: paused [PROGRAM]. Profiling is on only around `inside`, here and in a child that is forked
 * during a pause. At the end, still paused, it becomes PROGRAM. */
#include "spin.h"
#include <sys/wait.h>
#include <unistd.h>

void moncontrol(int is_on);

KEEP void outside(void) { SPIN(60000000); }
KEEP void inside(void) { SPIN(60000000); }

void run(void) {
    moncontrol(0);
    int child = fork();
    outside();
    moncontrol(1);
    inside();
    moncontrol(0);
    outside();
    if (!child) _exit(0);
    wait(0);
}

#ifndef LIBRARY
int main(int argc, char **argv) {
    run();
    return argc > 1 ? execv(argv[1], argv + 1) : 0;
}
#endif
