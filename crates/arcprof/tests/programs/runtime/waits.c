/* Blocks all signals, before or after its first profiled call, and computes between waits that
 * unblock them or take them. Nobody sends any. Exits with 0 if every wait timed out. */
#define _GNU_SOURCE
#include "spin.h"
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <unistd.h>

KEEP void parse(void) { SPIN(4000000); }

KEEP void *loop(void *disturbed) {
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    pthread_sigmask(SIG_BLOCK, &all, 0);
    int events = epoll_create1(0), signals = signalfd(-1, &all, SFD_NONBLOCK);
    struct timespec brief = {0, 100000};
    for (int i = 0; i < 10; i++) {
        parse(), *(int *)disturbed += ppoll(0, 0, &brief, &none) != 0;
        parse(), *(int *)disturbed += pselect(0, 0, 0, 0, &brief, &none) != 0;
        parse(), *(int *)disturbed += epoll_pwait(events, &(struct epoll_event){0}, 1, 1, &none) != 0;
        parse(), *(int *)disturbed += sigtimedwait(&all, 0, &brief) != -1 || errno != EAGAIN;
        parse(), *(int *)disturbed += read(signals, &(struct signalfd_siginfo){0}, 128) != -1;
    }
    return 0;
}

int main(void) {
    int disturbed = 0;
    pthread_t thread;
    loop(&disturbed);
    pthread_create(&thread, 0, loop, &disturbed);
    pthread_join(thread, 0);
    return disturbed != 0;
}
