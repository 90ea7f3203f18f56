/* Suspends the recorder while a child fills the buffer of its CPU to the last byte, and ends. */
#include "burn.h"
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    kill(getppid(), SIGSTOP);
    if (!fork()) {
        cpu_set_t here = {0};
        CPU_SET(sched_getcpu(), &here);
        sched_setaffinity(0, sizeof here, &here);
        BURN(0.1);
        for (int i = 0; i < 2000; i++) prctl(PR_SET_NAME, "small record");
        _exit(0);
    }
    wait(NULL);
    kill(getppid(), SIGCONT);
}
