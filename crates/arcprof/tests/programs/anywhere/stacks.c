/* usage: stacks CASE. Burns CPU time under a stack that is hard to unwind. */
#include "burn.h"
#include <ctype.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#ifndef SECONDS
#define SECONDS 0.15
#endif

char area[1 << 16];

KEEP void leaf(void) { SPIN(2000000); }
KEEP void parent(void) {
    for (double end = cpu_seconds() + SECONDS; cpu_seconds() < end;) leaf();
}
KEEP void filler(long size) {
    while (cpu_seconds() < SECONDS)
        for (int i = 0; i < 1000; i++) {
            memset(area, i, size);
            NO_TAIL_CALL;
        }
}
KEEP void *fat(void *unused) {
    volatile char bytes[70000];
    bytes[0] = 1;
    parent();
    bytes[1] = bytes[0];
    return unused;
}
KEEP void deep(int depth) {
    if (depth) deep(depth - 1);
    else parent();
    NO_TAIL_CALL;
}
KEEP void handler(int signal) {
    (void)signal;
    parent();
    NO_TAIL_CALL;
}
KEEP void interrupted(int flags) {
    stack_t other = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    sigaltstack(&other, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    raise(SIGUSR1);
    NO_TAIL_CALL;
}
KEEP void clock_reader(void) {
    struct timespec now;
    while (cpu_seconds() < SECONDS)
        for (int i = 0; i < 50000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}
KEEP void stub_user(void) {
    for (double end = cpu_seconds() + SECONDS; cpu_seconds() < end;)
        for (int i = 0; i < 50000; i++) {
            area[0] = (toascii)(area[0]);
            NO_TAIL_CALL;
        }
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (!strcmp(argv[1], "leaf")) parent();
    if (!strcmp(argv[1], "memset")) filler(sizeof area);
    if (!strcmp(argv[1], "fat")) fat(NULL);
    if (!strcmp(argv[1], "fat-thread") && !pthread_create(&thread, NULL, fat, NULL)) pthread_join(thread, NULL);
    if (!strcmp(argv[1], "deep")) deep(atoi(argv[argc - 1]));
    if (!strcmp(argv[1], "signal")) interrupted(0);
    if (!strcmp(argv[1], "altstack")) interrupted(SA_ONSTACK);
    if (!strcmp(argv[1], "plt")) stub_user();
    if (!strcmp(argv[1], "vdso")) clock_reader();
    NO_TAIL_CALL;
    return 0;
}
