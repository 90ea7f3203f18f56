#define _GNU_SOURCE
#include "spin.h"
#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

KEEP void mark(void) { __asm__ volatile(""); }

/* A child sends a signal that is ignored, again and again. It kills a parent that never ends. */
static void pester(void) {
    pid_t parent = getpid();
    if (fork()) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int i = 0; i < 20000; i++) usleep(3000), kill(parent, SIGWINCH);
    _exit(kill(parent, SIGKILL));
}
