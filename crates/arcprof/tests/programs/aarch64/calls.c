/* Makes a known number of calls, from threads and a signal handler, with arguments in every kind
   of register. Exits with 0 only if all of them arrive unharmed. */
#include "spin.h"
#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>

typedef double pair __attribute__((vector_size(16)));
struct large {
    long words[5];
};

KEEP long integers(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
    NO_TAIL_CALL;
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i;
}
KEEP pair vectors(pair a, pair b, pair c, pair d, pair e, pair f, pair g, pair h) {
    NO_TAIL_CALL;
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h;
}
KEEP struct large indirect(long seed) {
    NO_TAIL_CALL;
    return (struct large){{seed, 0, 0, 0, -seed}};
}
KEEP double variadic(int count, ...) {
    va_list list;
    double sum = 0;
    NO_TAIL_CALL;
    va_start(list, count);
    while (count--) sum += va_arg(list, double);
    va_end(list);
    return sum;
}
KEEP void tick(void) { NO_TAIL_CALL; }
KEEP void handler(int signal) {
    if (signal) tick();
    NO_TAIL_CALL;
}
KEEP void *worker(void *unused) {
    for (int i = 0; i < 100000; i++) tick();
    return unused;
}

int main(void) {
    /* The first call of each takes the slow path, and the others the fast one. */
    for (volatile int i = 0; i < 3; i++) {
        pair one = {1, -1}, sum = vectors(one, one, one, one, one, one, one, 2 * one);
        assert(sum[0] == 44 && sum[1] == -44);
        assert(integers(1, 2, 3, 4, 5, 6, 7, 8, 9) == 285);
        assert(indirect(7).words[4] == -7);
        assert(variadic(3, 0.5, 1.5, 2.0) == 4);
    }
    signal(SIGUSR1, handler);
    for (int i = 0; i < 10; i++) raise(SIGUSR1);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, worker, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}
