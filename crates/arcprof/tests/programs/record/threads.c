/* Four threads make 12,000,000 calls of tick. */
#include "spin.h"
#include <pthread.h>

KEEP void tick(void) { NO_TAIL_CALL; }

static void *worker(void *result) {
    for (int i = 0; i < 3000000; i++) tick();
    return result;
}

int main(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, worker, 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
    return 0;
}
