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

#ifndef PAUSE_US
#define PAUSE_US 3000
#endif

/* A child sends a signal that is ignored, again and again. It kills a parent that never ends. */
static void pester(void) {
    pid_t parent = getpid();
    if (fork()) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int i = 0; i < 60000000 / PAUSE_US; i++) usleep(PAUSE_US), kill(parent, SIGWINCH);
    _exit(kill(parent, SIGKILL));
}
