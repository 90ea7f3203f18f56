/* Counts 1 + 100 calls of `work`; a snapshot after the first is kept as snapshot.out. */
#include "spin.h"
#include <arcprof.h>
#include <stdlib.h>
#include <unistd.h>

void moncontrol(int);

KEEP void work(void) { NO_TAIL_CALL; }
KEEP void while_paused(void) { SPIN(50000000); }

int main(int argc, char **argv) {
    work();
    if (arcprof_snapshot() != 0 || link("gmon.out", "snapshot.out") != 0) return 1;
    arcprof_pause();
    work();
    while_paused();
    arcprof_resume();
    moncontrol(0);
    work();
    moncontrol(1);
    for (int i = 0; i < 100; i++) work();
    if (argc > 1) _exit(0);
    return 0;
}
