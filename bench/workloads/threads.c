// Shares 600 million calls of one function among as many threads as its argument says.
#include <pthread.h>
#include <stdlib.h>

__attribute__((noinline)) long next(long n) {
    __asm__ volatile("");
    return n + 1;
}

static void *count(void *calls) {
    for (long n = 0; n < (long)calls;) n = next(n);
    return 0;
}

int main(int argc, char **argv) {
    long all = atol(argv[1]);
    pthread_t threads[all];
    for (long i = 0; i < all; i++) pthread_create(&threads[i], 0, count, (void *)(600000000 / all));
    for (long i = 0; i < all; i++) pthread_join(threads[i], 0);
}
