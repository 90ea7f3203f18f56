/* A signal ends or restarts a system call as it does without a tracer, and the handler for a full
   stack is called where the program itself has filled it. It exits with 0 if all that is so. */
#include "spin.h"
#include <assert.h>
#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static int ends[2];
static volatile int fills_pipe;
static sigjmp_buf escape;

static void on_alarm(int signal) {
    if (fills_pipe) write(ends[1], "", 1);
}

static void on_overflow(int signal) { siglongjmp(escape, 1); }

KEEP int recurse(volatile char *outer) {
    volatile char local[64] = {1};
    return recurse(local) + *outer;
}

int main(void) {
    static char stack[1 << 16];
    sigset_t none;
    char byte;
    sigemptyset(&none);
    pipe(ends);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 50000}, {0, 50000}}, 0);
    assert(read(ends[0], &byte, 1) < 0 && errno == EINTR);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, 0);
    assert(sigsuspend(&none) < 0 && errno == EINTR);
    assert(nanosleep(&(struct timespec){1000}, 0) < 0 && errno == EINTR);
    fills_pipe = 1;
    assert(read(ends[0], &byte, 1) == 1);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, 0);

    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_overflow, .sa_flags = SA_ONSTACK}, 0);
    setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
    return sigsetjmp(escape, 1) ? 0 : 1 + !recurse(&byte);
}
