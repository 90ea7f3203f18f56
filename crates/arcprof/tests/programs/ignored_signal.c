/* Fails if a signal that it ignores interrupts a wait, or if one that it handles does not. */
#include "spin.h"
#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

static void handler(int signal) { (void)signal; }

/* The call is made here, so that it lies in the scope. */
KEEP long await(long poller) {
    struct epoll_event event;
    long result;
    register long forever __asm__("r10") = -1;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(SYS_epoll_wait), "D"(poller), "S"(&event), "d"(1), "r"(forever)
                     : "rcx", "r11", "memory");
    return result;
}

/* A child sends the signal again and again, and then ends the wait. */
static long wait_through(int signal) {
    int ends[2], poller = epoll_create1(0);
    assert(pipe(ends) == 0);
    epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){.events = EPOLLIN});
    pid_t parent = getpid(), child = fork();
    if (!child) {
        for (int i = 0; i < 10 || signal == SIGUSR1; i++) usleep(20000), kill(parent, signal);
        _exit(write(ends[1], "", 1));
    }
    long result = await(poller);
    kill(child, SIGKILL);
    return result;
}

int main(void) {
    assert(wait_through(SIGWINCH) == 1);
    signal(SIGUSR1, handler);
    assert(wait_through(SIGUSR1) == -EINTR);
}
