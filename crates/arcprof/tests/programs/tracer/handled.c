/* A call that a handler has ended must stay ended, though the thread stops again just where the
   handler returns to. */
#include "pester.h"
#include <sys/epoll.h>
#include <sys/time.h>

static void on_alarm(int number) {
    (void)number;
    /* It is ignored, and blocked until the return. */
    raise(SIGWINCH);
}

int main(void) {
    struct sigaction action = {.sa_handler = on_alarm};
    struct epoll_event event;
    int poller = epoll_create1(0), ends[2];
    char byte;
    mark();
    sigfillset(&action.sa_mask);
    sigaction(SIGALRM, &action, 0);
    assert(!pipe(ends));
    /* If the first comes before its call, another follows. */
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 50000}, {0, 50000}}, 0);
    for (int i = 0; i < 3; i++) {
        assert(epoll_wait(poller, &event, 1, 20000) == -1 && errno == EINTR);
        assert(read(ends[0], &byte, 1) == -1 && errno == EINTR);
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, 0);
    puts("ok");
}
