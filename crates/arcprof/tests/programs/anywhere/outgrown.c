/* usage: outgrown CASE [COMMAND...]. Burns CPU time under stacks that the kernel's copy does not hold. */
#include "outgrow.h"
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

static char area[1 << 20];

KEEP void leaf_a(void) { SPIN(100000); }
KEEP void leaf_b(void) { SPIN(300000); }
KEEP void reader(void) {
    int zero = open("/dev/zero", O_RDONLY);
    if (read(zero, area, sizeof area) != sizeof area) exit(1);
    close(zero);
}
KEEP void descend(int depth, void (*leaf)(void)) {
    volatile char bytes[1000];
    bytes[0] = 1;
    if (depth) descend(depth - 1, leaf);
    else leaf();
    bytes[1] = bytes[0];
}
/* Their stacks are alike for all of the 100 KB below them. */
KEEP void job_a(void) { descend(100, leaf_a); NO_TAIL_CALL; }
KEEP void job_b(void) { descend(100, leaf_b); NO_TAIL_CALL; }
KEEP void jobs(void) {
    for (double end = cpu_seconds() + 0.4; cpu_seconds() < end;) job_a(), job_b();
}
KEEP void *brief(void *unused) {
    job_a(), job_b();
    return unused;
}
KEEP void *untouched(void *unused) {
    volatile char bytes[16384];
    bytes[0] = 1;
    for (double end = cpu_seconds() + 0.2; cpu_seconds() < end;) leaf_a();
    bytes[1] = bytes[0];
    return unused;
}
KEEP void handler(int signal) {
    (void)signal;
    for (double end = cpu_seconds() + 0.2; cpu_seconds() < end;) leaf_a();
}
KEEP void interrupted(void) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    sigfillset(&action.sa_mask);
    sigaltstack(&(stack_t){.ss_sp = area, .ss_size = 1 << 16}, NULL);
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
    NO_TAIL_CALL;
}
static void in_thread(void *(*work)(void *)) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL) || pthread_join(thread, NULL)) exit(1);
}

static void *idle(void *unused) {
    pause();
    return unused;
}
/* Executes itself so many times, each at another moment of its being seized, and from either thread. */
static void *race(void *argument) {
    char **argv = argument, left[16];
    int count = atoi(argv[2]);
    for (double end = cpu_seconds() + count % 50 * 0.0001; cpu_seconds() < end;) job_a();
    sprintf(left, "%d", count - 1);
    exit(count ? execl(argv[0], argv[0], argv[1], left, NULL) : 0);
}

int main(int argc, char **argv) {
    sigset_t signals;
    int status;
    (void)argc;
#define IS(name) !strcmp(argv[1], name)
    if (IS("shallow")) {
        BURN(0.3);
        return own_status("TracerPid:", 10) != 0;
    }
    if (IS("race")) {
        pthread_t thread;
        for (int i = 0; i < 8; i++) pthread_create(&thread, NULL, idle, NULL);
        if (atoi(argv[2]) % 3) race(argv);
        pthread_create(&thread, NULL, race, argv);
        pause();
    }
    sigfillset(&signals);
    if (IS("blocked")) sigprocmask(SIG_BLOCK, &signals, NULL);
    if (IS("server")) puts("ready"), fflush(stdout);
    outgrow();
    if (IS("shared") || IS("blocked")) jobs();
    if (IS("untouched")) in_thread(untouched);
    if (IS("altstack")) interrupted();
    if (IS("threads"))
        for (int i = 0; i < 1000; i++) in_thread(brief);
    if (IS("kernel"))
        for (double end = cpu_seconds() + 0.3; cpu_seconds() < end;) descend(100, reader);
    if (IS("server")) {
        puts("stopped"), fflush(stdout);
        while (!poll(&(struct pollfd){.events = POLLIN}, 1, 0)) job_a();
        puts("survived");
    }
    if (IS("exec")) {
        if (!fork()) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) != 0);
        if (wait(&status) < 0 || status) return 2;
        execv(argv[2], argv + 2);
    }
    sigpending(&signals);
    return sigisemptyset(&signals) ? 0 : 3;
}
