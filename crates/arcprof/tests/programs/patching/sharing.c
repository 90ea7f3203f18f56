// Calls `work` with its own id from tasks that have one thread pointer, and from a signal handler.
#define _GNU_SOURCE
#include <assert.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) int work(int id) { return id; }
__attribute__((noipa)) int counted(void) { return 1; }
__attribute__((noipa)) int through_one_site(void) { return counted() + 1; }

static int in_clone(void *unused) { return !work(gettid()); }

static volatile int ticks;
static void on_alarm(int signal) { ticks += through_one_site() - 1; }

int main(void) {
    static char stack[1 << 16] __attribute__((aligned(16)));
    work(gettid());
    if (vfork() == 0) _exit(!work(gettid()));
    work(gettid());
    if (vfork() == 0) kill(work(gettid()), SIGKILL);
    work(gettid());
    assert(clone(in_clone, stack + sizeof stack, CLONE_VM | SIGCHLD, 0) > 0);
    while (wait(0) > 0) {}
    work(gettid());

    long rounds = 0;
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 211}, {0, 211}}, 0);
    for (; ticks < 100; rounds++) through_one_site();
    signal(SIGALRM, SIG_IGN);
    fprintf(stderr, "made %ld\n", rounds + ticks);
}
