/* Fails if a system call, a signal or job control behaves as it would not without a tracer. */
#include "burn.h"
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

/* For a slow machine. */
#ifndef SHRINK
#define SHRINK 1
#endif

static unsigned buffer[1 << 20];
static volatile sig_atomic_t handled;
static void count(int signal) { handled += signal != 0; }

static void timeouts(void) {
    struct epoll_event event;
    sigset_t none;
    sigemptyset(&none);
    int poller = epoll_create1(0);
    for (int i = 0; i < 1500 / SHRINK; i++) {
        SPIN(20000);
        assert(epoll_pwait(poller, &event, 1, i % 50 == 0, NULL) == 0);
        assert(sigtimedwait(&none, NULL, &(struct timespec){0, 1000}) < 0 && errno == EAGAIN);
    }
    /* The child's end raises a signal that is ignored. */
    if (!fork()) _exit(usleep(10000));
    assert(epoll_wait(poller, &event, 1, 60) == 0);
    wait(NULL);
    /* One that is handled does interrupt. */
    signal(SIGALRM, count);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
    assert(epoll_wait(poller, &event, 1, 20000) < 0 && errno == EINTR);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

KEEP void long_transfers(void) {
    enum { ROUNDS = 10 / SHRINK, COUNT = sizeof buffer / sizeof *buffer };
    int zero = open("/dev/zero", O_RDONLY), ends[2], status;
    for (int i = 0; i < 100 / SHRINK; i++) assert(read(zero, buffer, sizeof buffer) == sizeof buffer);
    assert(getrandom(buffer, sizeof buffer / SHRINK, 0) == sizeof buffer / SHRINK);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    int is_writer = fork();
    for (unsigned round = 0; round < ROUNDS; round++) {
        if (is_writer) {
            for (unsigned i = 0; i < COUNT; i++) buffer[i] = i + round;
            assert(write(ends[0], buffer, sizeof buffer) == sizeof buffer);
        } else {
            assert(recv(ends[1], buffer, sizeof buffer, MSG_WAITALL) == sizeof buffer);
            for (unsigned i = 0; i < COUNT; i++) assert(buffer[i] == i + round);
        }
    }
    if (!is_writer) _exit(0);
    assert(wait(&status) > 0 && status == 0);
}

/* Huge pages fail it for any pending signal, even if there are none to be had. So does tmpfs before
   Linux 6.11, which also frees what it has got. */
KEEP void allocations(void) {
    int huge = memfd_create("huge", MFD_HUGETLB), plain = memfd_create("plain", 0);
    for (int i = 0; i < 100000 / SHRINK; i++) assert(!fallocate(huge, 0, 0, 1) || errno != EINTR);
    assert(!fallocate(plain, 0, 0, (16 << 20) / SHRINK));
    close(huge), close(plain);
}

static void signals(void) {
    handled = 0;
    signal(SIGRTMIN + 1, count);
    signal(SIGTRAP, count);
    for (int i = 0; i < 200 / SHRINK; i++) raise(i % 2 ? SIGRTMIN + 1 : SIGTRAP);
    assert(handled == 200 / SHRINK);
}

static void job_control(void) {
    int status;
    pid_t child = fork();
    if (!child) _exit(raise(SIGSTOP) + 5);
    assert(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    usleep(30000);
    assert(waitpid(child, &status, WNOHANG) == 0);
    kill(child, SIGCONT);
    assert(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 5);
}

int main(void) {
    timeouts();
    long_transfers();
    allocations();
    signals();
    job_control();
    puts("undisturbed");
}
