/* Starts threads for ever, which call work as fast as they can and check its answers. */
#include "spin.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct job {
    long number;
    const char *name;
};

KEEP long triple(long n) { return n * 3; }
KEEP long work(struct job *job) { return job->number & 1 ? triple(job->number) : job->number * 3; }

static void *run(void *unused) {
    for (long n = 0; n < 20000; n++) {
        /* The large ones are mapped and unmapped. */
        struct job *job = malloc(n % 500 ? sizeof *job : 64 << 20);
        *job = (struct job){n, "churn"};
        if (work(job) != n * 3) abort();
        free(job);
    }
    return unused;
}

int main(void) {
    pthread_t threads[3];
    alarm(120);
    puts("ready");
    fflush(stdout);
    for (;;) {
        for (int i = 0; i < 3; i++) pthread_create(&threads[i], 0, run, 0);
        for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
    }
}
