/* usage: bare_child [unshare]. A child that has run no fork handler pauses and never resumes. Then
 * its parent has profiling on only around `inside`. */
#define _GNU_SOURCE
#include "spin.h"
#include <arcprof.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

KEEP void outside(void) { SPIN(60000000); }
KEEP void inside(void) { SPIN(60000000); }

int main(int argc, char **argv) {
    if (argc > 1 && unshare(CLONE_NEWPID) != 0) return 1;
    if (_Fork() == 0) {
        arcprof_pause();
        _exit(0);
    }
    wait(0);
    arcprof_pause();
    outside();
    arcprof_resume();
    inside();
}
