/* usage: crowd THREADS SECONDS. Each thread uses that much CPU time. */
#include "burn.h"
#include <pthread.h>
#include <stdlib.h>

KEEP void *busy(void *seconds) {
    BURN(*(double *)seconds);
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    double seconds = atof(argv[argc - 1]);
    pthread_t threads[count];
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, busy, &seconds);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
