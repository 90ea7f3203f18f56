/* usage: pair PAGES. Starts a child, and prints "ready" with the ids of its two threads and of the
   child. When its input ends, `left`, `right` and `in_child` each use 0.1 s of CPU time, and
   `touch` faults so many pages in. */
#include "burn.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t both;
static int second_tid;

KEEP void left(void) { BURN(0.1); }
KEEP void right(void) { BURN(0.1); }
KEEP void in_child(void) { BURN(0.1); }

KEEP void touch(long pages) {
    long size = sysconf(_SC_PAGESIZE);
    char *memory = mmap(0, pages * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, pages * size, MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++) ((volatile char *)memory)[page * size] = 1;
}

static void *second(void *unused) {
    second_tid = gettid();
    pthread_barrier_wait(&both);
    pthread_barrier_wait(&both);
    right();
    return unused;
}

int main(int argc, char **argv) {
    int child = fork();
    if (!child) {
        while (getchar() != EOF) {}
        in_child();
        return 0;
    }
    pthread_t thread;
    pthread_barrier_init(&both, NULL, 2);
    pthread_create(&thread, NULL, second, NULL);
    pthread_barrier_wait(&both);
    printf("ready %d %d %d\n", getpid(), second_tid, child);
    fflush(stdout);
    while (getchar() != EOF) {}
    pthread_barrier_wait(&both);
    left();
    touch(argc > 1 ? atol(argv[1]) : 0);
    pthread_join(thread, NULL);
    wait(NULL);
    return 5;
}
