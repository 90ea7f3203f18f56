/* 3,000 threads, one after another, each on a stack at a new address. Prints by how many pages
 * the process grew over the last 2,000. */
#include "spin.h"
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

enum { THREADS = 3000, STACK = 1 << 17 };

KEEP void *brief(void *result) { return result; }

static long pages(void) {
    long size = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    fscanf(file, "%ld", &size);
    fclose(file);
    return size;
}

int main(void) {
    char *stacks = mmap(0, (long)THREADS * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    long before = 0;
    for (long i = 0; i < THREADS; i++) {
        if (i == 1000) before = pages();
        pthread_t thread;
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, stacks + i * STACK, STACK);
        if (pthread_create(&thread, &attributes, brief, 0)) return 1;
        pthread_join(thread, 0);
    }
    printf("%ld\n", pages() - before);
    return 0;
}
